"""SIGTERM drains both transports."""

import http.client
import queue
import time

import grpc
import pytest
from frames import Frames, prefixed
from serving import ONE_STREAM, blocked
from stock import ROW, TRANSPORTS, Client, address, channel_to, raw_connection, stub_on
from test_grpc import X, request

from harness.product import wait_until

SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"


def test_accepted_requests_finish_and_late_ones_are_told_to_go_elsewhere(serve, pool, stack):
    server = serve("spin", "double", planning=ONE_STREAM, server={"unready_delay_s": 0.5})
    channel = stack.enter_context(channel_to(server))
    clients = [stack.enter_context(Client(server, transport)) for transport in TRANSPORTS]
    health = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
    assert next(health) == SERVING

    def call(transport):
        with Client(server, transport) as client:
            return client.infer("double", ROW).as_numpy("y")

    more = queue.Queue()
    stack.callback(more.put, None)
    with blocked(server, pool, 3):
        server.process.terminate()
        assert next(health) == NOT_SERVING
        accepted = [pool.submit(call, transport) for transport in TRANSPORTS]
        more.put(request(X))
        stream = stub_on(channel).ModelStreamInfer(iter(more.get, None))
        wait_until(lambda: not clients[1].is_model_ready("double"), "the delay to end")
        for client in clients:
            assert client.is_server_live() and not client.is_server_ready()
            for model in ("double", "nothing"):
                with client.refused(503, "stopping"):
                    client.infer(model, ROW)
    assert all((call.result() == 2 * ROW["x"]).all() for call in accepted)
    assert next(stream).infer_response.raw_output_contents
    assert server.process.wait(10) == 0
    with pytest.raises(grpc.RpcError) as caught:
        next(stream)
    assert caught.value.code() == grpc.StatusCode.UNAVAILABLE


def test_clients_are_sent_away_while_their_requests_are_still_served(serve, stack):
    server = serve("double", server={"unready_delay_s": 600})
    stack.callback(server.process.kill)
    kept = http.client.HTTPConnection(address(server, "http"), timeout=10)
    stack.callback(kept.close)

    def connection_header():
        kept.request("GET", "/v2/models/double")
        with kept.getresponse() as reply:
            assert reply.status == 200 and reply.read()
            return reply.headers["Connection"]

    assert connection_header() == "keep-alive"
    frames = stack.enter_context(Frames(server))
    server.process.terminate()
    frames.until(lambda: frames.goodbyes)
    assert connection_header() == "close"
    # It goes out before the acknowledgement of the GOAWAY would, as a call that crossed it does.
    acknowledgement = frames.http2.data_to_send()
    frames.send(call := frames.open("ModelInfer"), prefixed(request(X).SerializeToString()))
    frames.socket.sendall(frames.http2.data_to_send() + acknowledgement)
    assert frames.outcome(call).status == (0, "")


def test_idle_connections_and_streams_do_not_delay_the_exit(serve, stack):
    server = serve("double")
    for transport in TRANSPORTS:
        stack.enter_context(Client(server, transport)).infer("double", ROW)
        stack.enter_context(raw_connection(server, transport))
    channel = stack.enter_context(channel_to(server))
    more = queue.Queue()
    stack.callback(more.put, None)
    more.put(request(X))
    stream = stub_on(channel).ModelStreamInfer(iter(more.get, None))
    health = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
    assert next(stream).infer_response.model_name == "double" and next(health) == SERVING
    start = time.monotonic()
    assert server.stop() == 0
    assert time.monotonic() - start < 5  # The drain would wait for 30.
