"""Asynchronous clients of the protocol, which can also misbehave."""

import asyncio
import json
import re
import socket
import struct
from dataclasses import dataclass

import grpc
import h2.connection
import numpy as np
from tritonclient.grpc import service_pb2

from harness.product import datatype_of

SERVICE = "/inference.GRPCInferenceService/"
HTTP_STATUS = {
    grpc.StatusCode.INVALID_ARGUMENT: 400,
    grpc.StatusCode.NOT_FOUND: 404,
    grpc.StatusCode.UNAVAILABLE: 503,
}


@dataclass
class Reply:
    status: int | None  # As in HTTP. An error on a stream has none.
    error: str = ""
    id: str = ""
    y: np.ndarray | None = None


def http_request(path, body=None, headers=""):
    method, body = ("GET", b"") if body is None else ("POST", body)
    head = f"{method} {path} HTTP/1.1\r\nHost: s\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def http_question(question, binary=True):
    tensor = question.tensor
    described = {"name": question.name, "shape": tensor.shape, "datatype": datatype_of(tensor)}
    fields = {"id": question.id, "inputs": [described], "outputs": [{"name": "y"}]}
    fields["parameters"] = {"binary_data_output": binary, "timeout": question.timeout_us}
    path = f"/v2/models/{question.model}/infer"
    if not binary:
        described["data"] = tensor.tolist()
        return http_request(path, json.dumps(fields).encode())
    described["parameters"] = {"binary_data_size": tensor.nbytes}
    head = json.dumps(fields).encode()
    length = f"Inference-Header-Content-Length: {len(head)}\r\n"
    return http_request(path, head + tensor.tobytes(), length)


class Connection:
    """One TCP connection to a port of the server."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.writer.transport.abort()

    def send(self, data):
        self.writer.write(data)

    def reset_on_closing(self):
        if not self.writer.is_closing():
            own = self.writer.get_extra_info("socket")
            own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async def receive(self):
        """The status, the JSON or text, and the bytes that follow it."""
        head = await self.reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 "), head
        lengths = dict(re.findall(rb"\r\n(\S*)Content-Length: (\d+)", head))
        body = await self.reader.readexactly(int(lengths[b""]))
        text_length = int(lengths.get(b"Inference-Header-", len(body)))
        return int(head[9:12]), body[:text_length], body[text_length:]

    async def reply(self):
        status, text, binary = await self.receive()
        fields = json.loads(text)
        if status != 200:
            return Reply(status, fields["error"])
        (y,) = fields["outputs"]
        values = np.frombuffer(binary, np.float32) if binary else np.float32(y["data"])
        return Reply(200, id=fields["id"], y=values.reshape(y["shape"]))


async def connect(address):
    host, port = address.rsplit(":", 1)
    return Connection(*await asyncio.open_connection(host, int(port)))


def grpc_question(question):
    tensor = question.tensor
    message = service_pb2.ModelInferRequest(model_name=question.model, id=question.id)
    message.inputs.add(name=question.name, datatype=datatype_of(tensor), shape=tensor.shape)
    message.outputs.add(name="y")
    message.raw_input_contents.append(tensor.tobytes())
    message.parameters["timeout"].int64_param = question.timeout_us
    return message.SerializeToString()


def grpc_frames(messages):
    """All that a client sends for a call, a stream of the messages, and a cancelled watch."""
    http2 = h2.connection.H2Connection()
    http2.initiate_connection()
    for call, path, sent in [
        (1, SERVICE + "ModelInfer", messages[:1]),
        (3, SERVICE + "ModelStreamInfer", messages),
        (5, "/grpc.health.v1.Health/Watch", [b""]),
    ]:
        fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "s"}
        http2.send_headers(call, [*fields.items(), ("content-type", "application/grpc")])
        data = b"".join(struct.pack(">?I", False, len(each)) + each for each in sent)
        http2.send_data(call, data, end_stream=True)
    http2.reset_stream(5)
    return http2.data_to_send()


def _reply_of(message):
    values = np.frombuffer(message.raw_output_contents[0], np.float32)
    return Reply(200, id=message.id, y=values.reshape(message.outputs[0].shape))


def _streamed_reply_of(data):
    message = service_pb2.ModelStreamInferResponse.FromString(data)
    if message.error_message:
        return Reply(None, message.error_message, message.infer_response.id)
    return _reply_of(message.infer_response)


class Channel:
    """One gRPC connection."""

    def __init__(self, address, compressed=False):
        options = {"use_local_subchannel_pool": 1, "enable_http_proxy": 0, "enable_retries": 0}
        options["max_receive_message_length"] = -1
        self.channel = grpc.aio.insecure_channel(
            address,
            [(f"grpc.{key}", value) for key, value in options.items()],
            grpc.Compression.Gzip if compressed else None,
        )
        self.start_call = self.channel.unary_unary(SERVICE + "ModelInfer")
        self.start_stream = self.channel.stream_stream(
            SERVICE + "ModelStreamInfer", response_deserializer=_streamed_reply_of
        )

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.channel.close()

    async def infer(self, data):
        try:
            return _reply_of(service_pb2.ModelInferResponse.FromString(await self.start_call(data)))
        except grpc.aio.AioRpcError as error:
            return Reply(HTTP_STATUS.get(error.code(), 500), error.details())
