"""What only gRPC has: typed contents, streams, deadlines, health checks and reflection."""

import json
import queue
import socket
import subprocess
import time
from contextlib import suppress

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2
from google.protobuf.json_format import ParseDict
from serving import ONE_STREAM, blocked
from stock import ROW, Client, address, channel_to, raw_connection, run, stub_on
from tritonclient.grpc import service_pb2

from harness.product import COTENANT, Server, cotenant, wait_until

SERVICE = "inference.GRPCInferenceService"
X = {"name": "x", "datatype": "FP32", "shape": [1, 4], "contents": {"fp32_contents": [1, 2, 3, 4]}}
BARE = {key: value for key, value in X.items() if key != "contents"}


def request(*inputs, model="double", raw=(), **fields):
    message = service_pb2.ModelInferRequest(model_name=model, raw_input_contents=raw)
    return ParseDict({"inputs": list(inputs), **fields}, message)


@pytest.fixture(scope="module")
def server(tmp_path_factory, onnx_files):
    names = ["double", "echo", "spin", "ragged"]
    config = {
        "models": [{"name": name, "path": onnx_files[name]} for name in names],
        "planning": ONE_STREAM,
    }
    with Server(tmp_path_factory.mktemp("grpc"), config) as started:
        yield started


@pytest.fixture
def channel(server):
    with channel_to(server) as opened:
        yield opened


def typed(name, datatype, key, values):
    contents = {f"{key}_contents": values}
    return {"name": name, "datatype": datatype, "shape": [len(values)], "contents": contents}


ECHOED = [
    typed("b", "BOOL", "bool", [True, False]),
    typed("u", "UINT8", "uint", [0, 255]),
    typed("i", "INT64", "int64", [-(2**63)]),
    {"name": "h", "datatype": "FP16", "shape": [0]},
    typed("d", "FP64", "fp64", [0.1]),
    typed("s", "BYTES", "bytes", ["", "/wA="]),
]


def test_typed_contents_are_taken_and_answered_raw(channel):
    reply = stub_on(channel).ModelInfer(request(*ECHOED, model="echo"))
    assert list(reply.raw_output_contents) == [
        b"\1\0",
        b"\0\xff",
        np.int64(-(2**63)).tobytes(),
        b"",
        np.float64(0.1).tobytes(),
        b"\0\0\0\0\2\0\0\0\xff\0",
    ]


@pytest.mark.parametrize(
    ("message", "named"),
    [
        (request(), "'x' is missing"),
        (request(BARE), "fp32_contents: has 0 elements"),
        (request({**X, "contents": {"int_contents": [1, 2, 3, 4]}}), "go in fp32_contents"),
        (request({**X, "datatype": "FP16"}), "raw_input_contents"),
        (request({**X, "datatype": "FLOAT"}), "datatype"),
        (request({**X, "shape": [-1, 4]}), "shape"),
        (request({**X, "shape": [2**62, 2**62]}), "shape"),
        (request({**X, "shape": [1] * 40}), "shape"),
        (request(X, raw=[bytes(16)]), "either"),
        (request(BARE, raw=[bytes(15)]), "15 bytes"),
        (request(BARE, raw=[bytes(16)] * 2), "2 entries"),
        (request(typed("u", "UINT8", "uint", [256]), model="echo"), "256"),
        (request({"name": "s", "datatype": "BYTES", "shape": [1]}, raw=[b"\xff" * 5]), "length"),
        (request(X, outputs=[{"name": "why"}]), "why"),
        (request(X, parameters={"priority": {"int64_param": -1}}), "priority"),
        (request(X, parameters={"timeout": {"string_param": "1"}}), "timeout"),
        (request({**X, "name": "é" * 100_000}), "no input"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_is_invalid_and_names_the_field(channel, message, named):
    with pytest.raises(grpc.RpcError) as caught:
        stub_on(channel).ModelInfer(message)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert named in caught.value.details()


@pytest.mark.parametrize("method", ["ModelInfer", "ModelMetadata", "RepositoryModelLoad"])
def test_what_is_not_a_message_is_invalid(channel, method):
    with pytest.raises(grpc.RpcError, match="not a valid inference") as caught:
        channel.unary_unary(f"/{SERVICE}/{method}")(b"\xff\xff\xff")
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_call_with_no_message_fails_alone(channel):
    with pytest.raises(grpc.RpcError):
        channel.stream_unary(f"/{SERVICE}/ModelInfer")(iter([]), timeout=10)
    assert stub_on(channel).ModelInfer(request(X)).model_name == "double"


def test_a_stream_answers_in_order_and_outlives_its_errors(channel):
    sent = [request(X, model="nothing" if i % 7 == 3 else "double", id=str(i)) for i in range(3000)]
    replies = list(stub_on(channel).ModelStreamInfer(iter(sent)))
    assert [reply.infer_response.id for reply in replies] == [message.id for message in sent]
    doubled = np.array([2, 4, 6, 8], np.float32).tobytes()
    for message, reply in zip(sent, replies, strict=True):
        if message.model_name == "nothing":
            assert "no model 'nothing'" in reply.error_message
        else:
            assert reply.infer_response.raw_output_contents == [doubled]


def test_tritonclients_stream(server):
    results = queue.Queue()
    large = np.arange(50_000, dtype=np.float32).reshape(1, -1)
    with Client(server, "grpc") as client:
        client.start_stream(lambda result, error: results.put(error or result))
        client.async_stream_infer(
            "ragged", client.inputs({"x": large}), enable_empty_final_response=True
        )
        result = results.get(timeout=10)
    assert (result.as_numpy("y") == 2 * large).all() and (result.as_numpy("z") == -large).all()
    assert result.get_response().parameters["triton_final_response"].bool_param


def test_a_request_that_nobody_waits_for_is_counted_and_never_runs(server, channel, pool):
    def count(*outcomes):
        return sum(server.metric("requests_total", model="double", outcome=o) for o in outcomes)

    def waiting():
        return server.metric("queued_requests", model="double")

    served, dropped = count("served"), count("expired", "abandoned")
    stub, more = stub_on(channel), queue.Queue()
    with blocked(server, pool, 2):
        with pytest.raises(grpc.RpcError) as caught:
            stub.ModelInfer(request(X), timeout=0.1)
        assert caught.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        wait_until(lambda: waiting() == 0, "the request to expire")
        more.put(request(X))
        calls = [stub.ModelInfer.future(request(X)), stub.ModelStreamInfer(iter(more.get, None))]
        wait_until(lambda: waiting() == 2, "the requests to queue")
        assert all(call.cancel() for call in calls)
        more.put(None)
    wait_until(lambda: count("expired", "abandoned") == dropped + 3, "all to be counted")
    assert count("served") == served


def test_a_timeout_ends_the_wait_while_the_stream_is_blocked(server, connect, pool):
    client = connect(server)
    with blocked(server, pool, 1.5) as blocker:
        start = time.monotonic()
        with client.refused(503, "Request timeout expired"):
            client.infer("double", ROW, timeout=100_000)
        assert time.monotonic() - start >= 0.1 and not blocker.done()


def test_priority_1_goes_first_and_0_last(server, transport, pool):
    order = []

    def call(priority):
        with Client(server, transport) as client:
            client.infer("spin", {"turns": np.array([300])}, priority=priority)
        order.append(priority)

    with blocked(server, pool, 1.5):
        calls = []
        for priority in (0, 5, 1):
            calls.append(pool.submit(call, priority))
            wait_until(lambda: server.metric("queued_requests") == len(calls), "it to queue")
    assert [call.result() for call in calls] and order == [1, 5, 0]


def test_a_full_queue_tells_clients_not_to_retry(serve, pool):
    server = serve("spin", {"name": "double", "max_queue": 1}, planning=ONE_STREAM)
    retries = {"maxAttempts": 3, "initialBackoff": "0.01s", "maxBackoff": "0.01s"}
    retries |= {"backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE"]}
    config = json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": retries}]})
    with channel_to(server, service_config=config) as channel, blocked(server, pool):
        first = stub_on(channel).ModelInfer.future(request(X))
        wait_until(lambda: server.metric("queued_requests") == 1, "the queue to fill")
        with pytest.raises(grpc.RpcError, match="Exceeds maximum queue size") as caught:
            stub_on(channel).ModelInfer(request(X))
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
        first.result()
    assert server.status()["models"]["double"]["requests"] == 2


def test_grpcurl_finds_the_services_and_checks_health(server):
    def grpcurl(*words, data=None):
        body = [] if data is None else ["-d", json.dumps(data)]
        return run("grpcurl", "-plaintext", *body, address(server, "grpc"), *words)

    assert {SERVICE, "grpc.health.v1.Health"} <= set(grpcurl("list").stdout.split())
    for name in ("", "liveness", "readiness", SERVICE):
        reply = grpcurl("grpc.health.v1.Health/Check", data={"service": name})
        assert json.loads(reply.stdout) == {"status": "SERVING"}
    assert "NotFound" in grpcurl("grpc.health.v1.Health/Check", data={"service": "x"}).stderr


def test_our_descriptors_agree_with_those_that_tritonclient_ships(server, tmp_path):
    def fields(messages, prefix=""):
        for message in messages:
            for f in message.field:
                in_oneof = f.HasField("oneof_index")
                yield (
                    prefix + message.name,
                    f.name,
                    f.number,
                    f.type,
                    f.type_name,
                    f.label,
                    in_oneof,
                )
            yield from fields(message.nested_type, f"{prefix}{message.name}.")

    def methods(file):
        return {
            (file.package, s.name, m.name, m.input_type, m.output_type)
            + (m.client_streaming, m.server_streaming)
            for s in file.service
            for m in s.method
        }

    saved = tmp_path / "set"
    run("grpcurl", "-plaintext", "-protoset-out", saved, address(server, "grpc"), "describe")
    files = descriptor_pb2.FileDescriptorSet.FromString(saved.read_bytes()).file
    [ours] = [file for file in files if file.name == "grpc_service.proto"]
    theirs = descriptor_pb2.FileDescriptorProto.FromString(service_pb2.DESCRIPTOR.serialized_pb)
    assert methods(ours) <= methods(theirs)
    lacking = [method[2] for method in methods(theirs) - methods(ours)]
    assert all("SharedMemory" in name or "Setting" in name for name in lacking)

    our_fields, their_fields = set(fields(ours.message_type)), set(fields(theirs.message_type))
    for_kserve = {"RepositoryModelLoadResponse", "RepositoryModelUnloadResponse"}
    assert {field[0] for field in our_fields - their_fields} == for_kserve
    # Of what a client can send, no field is missing.
    sent = {field[0] for field in our_fields if "Request" in field[0] or "Parameter" in field[0]}
    assert not {f for f in their_fields - our_fields if f[0] in sent | {"InferTensorContents"}}


def test_replies_are_compressed_by_option(serve, pool):
    server = serve("ragged", arguments=["--grpc-infer-response-compression-level", "low"])

    def pump(source, sink):
        total = 0
        with suppress(OSError):
            while data := source.recv(1 << 16):
                total += len(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
        return total

    def relay(listener):
        with listener.accept()[0] as near, raw_connection(server, "grpc") as far:
            pool.submit(pump, near, far)
            return pump(far, near)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        replied = pool.submit(relay, listener)
        with grpc.insecure_channel(f"127.0.0.1:{listener.getsockname()[1]}") as channel:
            zeros = request({**BARE, "shape": [1, 100_000]}, model="ragged", raw=[bytes(400_000)])
            assert stub_on(channel).ModelInfer(zeros).raw_output_contents[0] == bytes(400_000)
        assert replied.result(30) < 50_000


def test_a_port_that_was_asked_for_is_never_shared(server):
    port = address(server, "grpc").split(":")[1]
    socket_path = server.socket.with_name("other.sock")
    options = ["--http-port", 0, "--grpc-port", port, "--socket", socket_path]
    result = cotenant("serve", server.config, *options, timeout=30)
    assert result.returncode == 1 and f"port {port}: Address already in use" in result.stderr


def test_servers_that_differ_only_in_their_http_port_run_side_by_side(server, tmp_path, stack):
    logs = []
    for name in ("first", "second"):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = ["--http-port", port, "--socket", tmp_path / f"{name}.sock"]
        logs.append(tmp_path / f"{name}.log")
        process = subprocess.Popen(
            map(str, [COTENANT, "serve", server.config, *options]),
            stderr=stack.enter_context(logs[-1].open("w")),
        )
        stack.enter_context(process)
        stack.callback(process.terminate)
        wait_until(lambda: "ready at" in logs[-1].read_text(), "the server")
    assert "gRPC is not served: cannot listen on 127.0.0.1 port 8001" in logs[1].read_text()
