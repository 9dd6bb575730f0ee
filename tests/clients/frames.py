"""A gRPC client that says exactly which HTTP/2 frames to send, and when."""

import socket
import struct
from collections import defaultdict
from dataclasses import dataclass, field
from urllib.parse import unquote

import h2.config
import h2.connection
import h2.events
from stock import raw_connection

GOAWAY = 7
SERVICE = "/inference.GRPCInferenceService/"


def prefixed(message, compressed=False):
    return struct.pack(">?I", compressed, len(message)) + message


def unknown_frame(size):
    """A server must read it, and ignore it."""
    return size.to_bytes(3) + b"\x7f" + bytes(5 + size)


@dataclass
class Heard:
    fields: dict = field(default_factory=dict)
    data: bytearray = field(default_factory=bytearray)
    has_ended: bool = False
    reset: int | None = None

    @property
    def status(self):
        return int(self.fields["grpc-status"]), unquote(self.fields.get("grpc-message", ""))

    @property
    def messages(self):
        found, at = [], 0
        while at < len(self.data):
            size = int.from_bytes(self.data[at + 1 : at + 5])
            found.append(bytes(self.data[at + 5 : at + 5 + size]))
            at += 5 + size
        return found


class Frames:
    def __init__(self, server):
        self.socket = raw_connection(server, "grpc")
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.http2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="utf-8"))
        self.http2.initiate_connection()
        self.calls = defaultdict(Heard)
        self.takes_data = True  # Otherwise the server gets no room for more.
        self.pings = self.pongs = 0
        self.goodbyes = []  # The last call that each says will be served.
        self.unread = b""
        self.is_closed = False
        self.catch_up()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def open(self, method, more=(), **changes):
        path = method if method.startswith("/") else SERVICE + method
        fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "s"}
        fields |= {"content-type": "application/grpc", "te": "trailers"}
        fields |= {name.replace("_", "-"): value for name, value in changes.items()}
        call = self.http2.get_next_available_stream_id()
        self.http2.send_headers(call, [*fields.items(), *more])
        return call

    def send(self, call, data, step=16_384, end=True, **padding):
        for at in range(0, len(data), step):
            self.http2.send_data(call, data[at : at + step], **padding)
        if end:
            self.http2.end_stream(call)

    def flush(self):
        self.socket.sendall(self.http2.data_to_send())

    def listen(self):
        """Takes in what comes next, and sends nothing."""
        data = self.socket.recv(1 << 16)
        self.is_closed = not data
        self.unread += data
        while len(self.unread) >= (size := 9 + int.from_bytes(self.unread[:3])):
            frame, self.unread = self.unread[:size], self.unread[size:]
            # The library would take nothing more after one.
            if frame[3] == GOAWAY:
                assert frame[13:17] == bytes(4), frame
                self.goodbyes.append(int.from_bytes(frame[9:13]))
            else:
                self._take(frame)

    def _take(self, frame):
        for event in self.http2.receive_data(frame):
            match event:
                case h2.events.ResponseReceived() | h2.events.TrailersReceived():
                    self.calls[event.stream_id].fields |= dict(event.headers)
                case h2.events.DataReceived():
                    self.calls[event.stream_id].data += event.data
                    if self.takes_data:
                        self.http2.acknowledge_received_data(len(event.data), event.stream_id)
                case h2.events.StreamEnded():
                    self.calls[event.stream_id].has_ended = True
                case h2.events.StreamReset():
                    self.calls[event.stream_id].reset = event.error_code
                case h2.events.PingReceived():
                    self.pings += 1
                case h2.events.PingAckReceived():
                    self.pongs += 1

    def until(self, condition):
        while not condition():
            assert not self.is_closed
            self.flush()
            self.listen()

    def catch_up(self):
        """Returns when the server has read all that was sent."""
        wanted = self.pongs + 1
        self.http2.ping(bytes(8))
        self.until(lambda: self.pongs == wanted)

    def outcome(self, call):
        self.until(lambda: self.calls[call].has_ended)
        return self.calls[call]

    def call(self, method, data, **changes):
        self.send(call := self.open(method, **changes), data)
        return self.outcome(call)
