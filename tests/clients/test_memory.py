"""The memory budget: what large, slow and greedy clients get, and what the others still get."""

import gzip
import json
import os
import re
import socket
import ssl
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

import grpc
import numpy as np
import onnx
import pytest
from frames import Frames, prefixed
from stock import ROW, Client, address, channel_to, raw_connection, stub_on
from test_exposure import make_certificate
from test_grpc import X, request

from harness.product import Server, datatype_of, wait_until

MIB = 1 << 20
BUDGET = 32 * MIB
EXHAUSTED = grpc.StatusCode.RESOURCE_EXHAUSTED
TEXTS = {
    "sink": "(float[1, L] x) => (float[1] y) { y = ReduceMax<axes = [1], keepdims = 0>(x) }",
    "fill": "(int64[1] n) => (float[M] y) { y = ConstantOfShape<value = float[1] {0.5}>(n) }",
    "same": "(float[1, L] x) => (float[1, L] y) { y = Identity(x) }",
    "count": "(float[M] y) => (int64[1] size) { size = Shape(y) }",
}
PIPELINE = {
    "name": "fill_and_count",
    "stages": [{"model": "fill"}, {"model": "count", "inputs": {"y": "fill/y"}}],
}
RELAY = {
    "name": "relay",
    "stages": [{"model": "same"}, {"model": "sink", "inputs": {"x": "same/y"}}],
}


@pytest.fixture(scope="module")
def models(tmp_path_factory, onnx_files):
    folder = tmp_path_factory.mktemp("memory-models")
    for name, text in TEXTS.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {name} {text}')
        onnx.save(model, folder / f"{name}.onnx")
    paths = {name: folder / f"{name}.onnx" for name in TEXTS} | {"double": onnx_files["double"]}
    return [{"name": name, "path": path} for name, path in paths.items()]


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory, models):
    config = {"models": models, "pipelines": [PIPELINE, RELAY], "server": {"memory_budget": BUDGET}}
    with Server(tmp_path_factory.mktemp("memory"), config) as started:
        yield started


@pytest.fixture
def server(shared_server):
    yield shared_server
    wait_until(lambda: memory(shared_server)["used_bytes"] == 0, "the budget to be given back")
    assert "error" not in shared_server.log.read_text()


def memory(server):
    return server.status()["memory"]


def refusals(server, reason):
    return server.metric("memory_refusals_total", reason=reason)


def peak_mib(server):
    """Since the last call."""
    folder = Path(f"/proc/{server.process.pid}")
    peak = int(re.search(r"VmHWM:\s+(\d+)", (folder / "status").read_text())[1]) / 1024
    (folder / "clear_refs").write_text("5")
    return peak


def growth_mib(server, work):
    peak_mib(server)
    before = peak_mib(server)
    work()
    return peak_mib(server) - before


def zeros(mib):
    return {"x": np.zeros((1, int(mib * MIB) // 4), np.float32)}


def reply_of(mib):
    return {"n": np.array([int(mib * MIB) // 4])}


def described(inputs):
    ((name, tensor),) = inputs.items()
    return {"name": name, "shape": list(tensor.shape), "datatype": datatype_of(tensor)}, tensor


def http_body(inputs, binary_reply=True):
    head, tensor = described(inputs)
    head["parameters"] = {"binary_data_size": tensor.nbytes}
    text = json.dumps({"inputs": [head], "parameters": {"binary_data_output": binary_reply}})
    return text.encode() + tensor.tobytes(), {"Inference-Header-Content-Length": str(len(text))}


def http_bytes(model, inputs):
    body, headers = http_body(inputs)
    lines = [f"{name}: {value}\r\n" for name, value in headers.items()]
    head = f"POST /v2/models/{model}/infer HTTP/1.1\r\nContent-Length: {len(body)}\r\n"
    return (head + "".join(lines) + "\r\n").encode() + body


def grpc_message(model, inputs):
    head, tensor = described(inputs)
    return request(head, model=model, raw=[tensor.tobytes()])


def attempt(server, transport, model, inputs, compresses=False):
    """None if it is served. Otherwise the status, which must name the budget."""
    if transport == "http":
        body, headers = http_body(inputs)
        if compresses:
            body, headers = gzip.compress(body, 1), {**headers, "Content-Encoding": "gzip"}
        status, _, reply = server.request(f"/v2/models/{model}/infer", body, headers)
        assert status == 200 or b"server.memory_budget" in reply, reply
        return None if status == 200 else status
    with channel_to(server) as channel:
        coding = grpc.Compression.Gzip if compresses else None
        try:
            stub_on(channel).ModelInfer(grpc_message(model, inputs), compression=coding)
        except grpc.RpcError as error:
            assert "server.memory_budget" in error.details(), error
            return error.code()
    return None


def stalled_request(server, transport, stack, mib):
    """Announces a request to `sink` and sends its start. Gives a function that reads its end."""
    if transport == "http":
        raw = stack.enter_context(raw_connection(server, "http"))
        raw.sendall(http_bytes("sink", zeros(mib))[:20_000])

        def http_end():
            (reply := HTTPResponse(raw)).begin()
            return reply.status, reply.read().decode()

        return http_end
    frames = stack.enter_context(Frames(server))
    message = prefixed(grpc_message("sink", zeros(mib)).SerializeToString())
    frames.send(call := frames.open("ModelInfer"), message[:20_000], end=False)
    frames.flush()
    return lambda: frames.outcome(call).status


def leave_reply_unread(server, transport, stack, mib):
    if transport == "http":
        raw = stack.enter_context(raw_connection(server, "http"))
        raw.sendall(http_bytes("fill", reply_of(mib)))
        return
    frames = stack.enter_context(Frames(server))
    message = grpc_message("fill", reply_of(mib)).SerializeToString()
    frames.send(frames.open("ModelInfer"), prefixed(message))
    frames.flush()


def test_the_default_is_a_quarter_of_what_the_process_may_use(tmp_path, models):
    limit = ["prlimit", f"--as={3 << 30}"]
    with Server(tmp_path, {"models": models[-1:]}, prefix=limit) as server:
        assert memory(server)["budget_bytes"] == server.metric("memory_budget_bytes") <= 3 << 28
        assert (server.infer("double", ROW)["y"] == 2 * ROW["x"]).all()


def test_a_burst_of_large_bodies_is_held_back_and_gets_statuses(server, transport):
    inputs, outcomes = zeros(6), []

    def burst():
        with ThreadPoolExecutor(40) as pool:
            outcomes.extend(
                pool.map(lambda _: attempt(server, transport, "sink", inputs), range(40))
            )

    assert growth_mib(server, burst) < 100  # Of the 240 that were sent.
    assert None in outcomes and set(outcomes) <= {None, 503, EXHAUSTED}


@pytest.mark.parametrize(
    ("model", "inputs", "compresses"),
    [("sink", zeros(30), False), ("sink", zeros(30), True), ("fill", reply_of(30), False)],
    ids=["body", "inflated", "reply"],
)
def test_what_could_never_fit_is_told_the_key(server, transport, model, inputs, compresses):
    before = refusals(server, "too_large")
    assert attempt(server, transport, model, inputs, compresses) in (413, EXHAUSTED)
    assert refusals(server, "too_large") == memory(server)["refusals"]["too_large"] == before + 1


def test_one_request_may_have_most_of_the_budget(server, transport):
    assert attempt(server, transport, "sink", zeros(24)) is None
    assert attempt(server, transport, "sink", zeros(24), compresses=True) is None
    assert attempt(server, transport, "fill", reply_of(24)) is None


def test_a_pipelines_inner_tensors_count(server):
    assert attempt(server, "http", "fill_and_count", reply_of(8)) is None
    assert attempt(server, "http", "fill_and_count", reply_of(30)) == 413


@pytest.mark.parametrize("model", ["sink", "relay"])
def test_a_burst_of_calls_on_one_connection_is_slowed_and_not_refused(server, model):
    message = grpc_message(model, zeros(0.57))
    with channel_to(server) as channel:
        calls = [stub_on(channel).ModelInfer.future(message) for _ in range(200)]
        assert [call.details() for call in calls if call.exception()] == []


def test_computed_replies_wait_for_room(server, transport):
    with ThreadPoolExecutor(8) as pool:
        outcomes = pool.map(lambda _: attempt(server, transport, "fill", reply_of(6)), range(16))
        assert set(outcomes) == {None}


def test_a_reply_that_could_never_fit_is_not_taken_in(server):
    def ask():
        assert attempt(server, "http", "fill", reply_of(100)) == 413

    assert growth_mib(server, ask) < 30


def test_an_upstreams_reply_that_could_never_fit_is_not_taken_in(server, tmp_path):
    models = [{"name": "fill", "upstream": server.url}]
    with Server(tmp_path, {"models": models, "server": {"memory_budget": MIB}}) as front:
        assert attempt(front, "http", "fill", reply_of(0.1)) is None
        status, _, reply = front.request("/v2/models/fill/infer", *http_body(reply_of(20)))
        assert status == 413 and b"the reply is larger than" in reply


def send_in_chunks(server, mib):
    body, headers = http_body(zeros(mib))
    with closing(HTTPConnection(address(server, "http"))) as connection:
        connection.request("POST", "/v2/models/sink/infer", iter([body]), headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def test_a_chunked_body_counts_as_any_other(server):
    assert send_in_chunks(server, 27)[0] == 200
    status, text = send_in_chunks(server, 30)
    assert status == 413 and "needs 28.0 MiB" not in text


def test_chunked_bodies_take_turns(server):
    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(lambda _: send_in_chunks(server, 4)[0], range(24))) == {200}


def test_of_two_members_with_one_name_the_first_counts_in_a_long_body_too(server):
    count = 300_000
    head, data = f'"name":"x","shape":[1,{count}],"datatype":"FP32"', f'"data":{[1] * count}'
    for inputs in (
        f'[{{{head},"data":[1],{data}}}]',
        f'[{{{head},"data":[1]}}],"inputs":[{{{data}}}]',
    ):
        status, _, reply = server.request(
            "/v2/models/sink/infer", f'{{"inputs":{inputs}}}'.encode()
        )
        assert status == 400 and b"has 1 elements" in reply


def test_what_protobuf_would_expand_counts(server):
    message = request({**X, "datatype": "INT64", "contents": {}}, model="sink")
    message.inputs[0].contents.int64_contents.extend([0] * (4 * MIB))
    with channel_to(server) as channel, pytest.raises(grpc.RpcError, match="memory_budget"):
        stub_on(channel).ModelInfer(message)


def test_stalled_senders_keep_no_one_out(server, transport):
    before = refusals(server, "stalled")
    with ExitStack() as stack:
        read_end = stalled_request(server, transport, stack, 24)
        wait_until(lambda: memory(server)["used_bytes"] > 24 * MIB, "the first to be let in")
        for _ in range(5):
            stalled_request(server, transport, stack, 24)
        wait_until(lambda: memory(server)["waiting"] == 5, "the others to wait")
        assert server.metric("model_memory_used_bytes", model="sink") < BUDGET
        with Client(server, transport) as client:
            assert client.is_server_ready()
            client.infer("double", ROW)
            client.infer("sink", zeros(0.01))
        assert attempt(server, transport, "sink", zeros(16)) is None
        status, text = read_end()
        assert status in (503, EXHAUSTED.value[0]) and "too slowly" in text
    assert refusals(server, "stalled") > before


def test_a_client_that_reads_no_replies_loses_them(server, transport):
    full, stalled = refusals(server, "full"), refusals(server, "stalled")
    with ExitStack() as stack:
        for _ in range(10):
            leave_reply_unread(server, transport, stack, 12)
        wait_until(lambda: refusals(server, "full") > full, "some to be refused")
        assert BUDGET / 3 < memory(server)["used_bytes"] < BUDGET
        assert attempt(server, transport, "double", ROW) is None
        wait_until(lambda: refusals(server, "stalled") > stalled, "one to be cut off")
        wait_until(lambda: not attempt(server, transport, "fill", reply_of(12)), "room for a reply")


def test_json_costs_its_text_and_its_tensor(server):
    count = 3 * MIB // 2
    head = f'{{"inputs":[{{"name":"x","shape":[1,{count}],"datatype":"FP32","data":['
    body = (head + "0," * (count - 1) + "7]}]}").encode()

    def send():
        status, _, reply = server.request("/v2/models/sink/infer", body)
        assert status == 200 and json.loads(reply)["outputs"][0]["data"] == [7]

    def receive():
        status, _, reply = server.request("/v2/models/fill/infer", *http_body(reply_of(6), False))
        assert status == 200 and reply.count(b"0.5") == count

    assert growth_mib(server, send) < 30  # A parser of the whole text would take 40 more.
    assert growth_mib(server, receive) < 30


def test_free_memory_goes_back_and_the_allocator_then_sleeps(serve):
    server = serve("ragged")
    folder = Path(f"/proc/{server.process.pid}")
    (purger,) = [t for t in folder.glob("task/*") if "jemalloc" in (t / "comm").read_text()]

    def figure(task, key):
        return int(re.search(rf"\n{key}:\s+(\d+)", (task / "status").read_text())[1])

    def has_slept_through():
        before = figure(purger, "voluntary_ctxt_switches")
        time.sleep(0.5)
        return figure(purger, "voluntary_ctxt_switches") == before

    resident, mapped = figure(folder, "RssAnon"), figure(folder, "VmSize")
    with ExitStack() as stack:
        for _ in range(30):
            raw = stack.enter_context(raw_connection(server, "http"))
            raw.sendall(http_bytes("ragged", zeros(2))[:-1])
        wait_until(lambda: figure(folder, "RssAnon") > resident + 50_000, "the bodies to be read")
    wait_until(lambda: figure(folder, "RssAnon") < resident + 10_000, "the memory to go back", 15)
    wait_until(lambda: figure(folder, "VmSize") < mapped + 30_000, "its addresses to go back", 15)
    wait_until(has_slept_through, "the allocator's thread to sleep")


def test_large_work_runs_behind_inference_and_off_the_network_threads(server):
    def ticks_by_thread():
        ticks = {}
        for task in Path(f"/proc/{server.process.pid}/task").iterdir():
            name, fields = re.match(r"\d+ \((.*)\) (.*)", (task / "stat").read_text()).groups()
            ticks[name] = ticks.get(name, 0) + int((task / "schedstat").read_text().split()[0])
            if name == "codec-large":
                assert int(fields.split()[16]) > min(18, os.nice(0))
        return ticks

    before = ticks_by_thread()
    body, headers = http_body(reply_of(8), False)
    headers["Accept-Encoding"] = "gzip"
    assert server.request("/v2/models/fill/infer", body, headers)[1]["Content-Encoding"] == "gzip"
    spent = {name: ticks - before.get(name, 0) for name, ticks in ticks_by_thread().items()}
    assert spent["codec-large"] > 5 * (spent["http"] + spent["codec"])
    assert spent["codec-large"] == max(spent.values())


@pytest.mark.parametrize("has_tls", [False, True])
def test_a_client_that_has_gone_is_told_from_one_that_only_ended_its_sending(
    serve, tmp_path, stack, has_tls
):
    certificate, key = make_certificate(tmp_path, "server")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    flags = ["--metrics-port", port, *(["--tls-cert", certificate, "--tls-key", key] * has_tls)]
    server = serve("spin", arguments=flags, planning={"policy": "turns", "replan": False})
    context = ssl.create_default_context(cafile=certificate)

    def ask(turns):
        raw = raw_connection(server, "http")
        if has_tls:
            raw = context.wrap_socket(raw, server_hostname="localhost")
        raw.settimeout(60)
        raw.sendall(http_bytes("spin", {"turns": np.array([turns])}))
        return stack.enter_context(raw)

    blocker = ask(1500)
    waiting, closed, reset = ask(1), ask(1), ask(1)
    # A reset would discard a request that the server has yet to read.
    server.url = f"http://127.0.0.1:{port}"
    wait_until(lambda: server.metric("queued_requests") == 3, "three to wait")
    socket.socket.shutdown(waiting, socket.SHUT_WR)
    closed.close()
    reset.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    reset.close()
    for raw in (blocker, waiting):
        (reply := HTTPResponse(raw)).begin()
        assert reply.status == 200
    wait_until(lambda: server.metric("requests_total", outcome="abandoned") == 2, "two to go")


def test_a_flood_of_resets_is_cut_off(server):
    path = b"/inference.GRPCInferenceService/ModelInfer"
    fields = b"\x83\x86\x04%c%s\x0f\x10\x10application/grpc" % (len(path), path)

    def frame(kind, flags, stream, payload):
        return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload

    flood = b"".join(
        frame(1, 4, stream, fields) + frame(3, 0, stream, (8).to_bytes(4))
        for stream in range(1, 60_000, 2)
    )
    with Frames(server) as frames:
        with suppress(ConnectionError):
            frames.socket.sendall(flood)
        received = b""
        while data := frames.socket.recv(1 << 16):
            received += data
    assert received[-17:-8] == frame(7, 0, 0, bytes(8))[:9]
    assert received[-4:] == (11).to_bytes(4)  # ENHANCE_YOUR_CALM
    assert attempt(server, "grpc", "double", ROW) is None
