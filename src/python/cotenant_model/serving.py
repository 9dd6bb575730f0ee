"""The interpreter's main loop, and the model's way to its server."""

from __future__ import annotations

import json
import os
import signal
import threading
from dataclasses import dataclass
from typing import Any

from cotenant_model import channel, notices
from cotenant_model.channel import Channel, Writer
from cotenant_model.instance import Instance
from cotenant_model.messages import Call, Opening, Request, Response

_INTERRUPT = signal.SIGRTMAX - 1  # As in worker/engines/python/process.cpp.

# gRPC's status codes.
_CANCELLED = 1
_UNAVAILABLE = 14

# For the threads that a model leaves behind, and for its handlers at exit.
_SECONDS_TO_EXIT = 2


@dataclass
class _Waiting:
    """One thread's calls."""

    calls: list[Call]
    message: list[Any]  # For a round that has only these.
    responses: list[Response] | None = None


class Worker:
    """A messages.Server. Its channel is free for calls only while a batch runs."""

    def __init__(self, descriptor: int) -> None:
        self._channel = Channel(descriptor)
        self._is_forked = False
        self._is_running = False
        self._turn = threading.Lock()  # Held for a round of calls, and to end a batch.
        self._waiting: list[_Waiting] = []
        self._main_thread_calls = False
        os.register_at_fork(after_in_child=self._leave)
        signal.signal(_INTERRUPT, self._interrupt)

    def serve(self, opening: Opening) -> None:
        """Returns once the model is finalised. Raises Refusal."""
        instance = Instance(opening, self)
        try:
            writer = Writer(channel.OPENED)
            writer.put_opened(json.dumps(instance.config), instance.config)
            self._send(writer)
            while self._answer_batch(instance):
                pass
        except ConnectionError:
            os._exit(1)
        instance.finalize()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS_TO_EXIT)

    def _answer_batch(self, instance: Instance) -> bool:
        message = self._channel.receive()
        if message.kind == channel.FINALIZE:
            return False
        requests, refusals = message.take_requests()
        responses = self._execute(instance, requests) if requests else []
        for position, refusal in refusals.items():
            responses.insert(position, refusal)
        writer = Writer(channel.RESPONSES)
        writer.put_responses(responses)
        self._send(writer)
        return True

    def _execute(self, instance: Instance, requests: list[Request]) -> list[Response]:
        count = len(requests)
        try:
            self._is_running = True
            responses = instance.execute(requests)
            self._is_running = False
        except KeyboardInterrupt:
            self._is_running = False
            responses = [Response({}, _CANCELLED, "the run was stopped")] * count
        with self._turn:  # A thread that the model has left behind may be in a call.
            return responses

    def _send(self, writer: Writer) -> None:
        # A child that the model has forked may return from the model's code too.
        if self._is_forked:
            os._exit(0)
        self._channel.send(writer.finish())

    def _interrupt(self, *_: object) -> None:
        """The worker repeats its signal, so one that comes in the midst of a call can be let go."""
        if self._is_running and not self._main_thread_calls:
            raise KeyboardInterrupt

    def _leave(self) -> None:
        self._is_forked = True
        self._is_running = False
        self._turn = threading.Lock()
        self._channel.close()

    def log(self, level: str, text: str) -> None:
        notices.log(level, text)

    def call(self, calls: list[Call]) -> list[Response]:
        """The calls that threads make while a round is under way go together in the next."""
        try:
            own = _Waiting(calls, _message_of(calls))
        except (channel.Unsendable, OverflowError, TypeError) as error:
            if len(calls) > 1:
                return [self.call([call])[0] for call in calls]
            return [Response({}, channel.INVALID_ARGUMENT, f"the call cannot be made: {error}")]
        is_main = threading.current_thread() is threading.main_thread()
        try:
            if is_main:
                self._main_thread_calls = True
            self._waiting.append(own)
            with self._turn:
                while own.responses is None:
                    self._make_round([self._waiting.pop(0) for _ in range(len(self._waiting))])
        finally:
            if is_main:
                self._main_thread_calls = False
        return own.responses

    def _make_round(self, waiting: list[_Waiting]) -> None:
        calls = [call for each in waiting for call in each.calls]
        message = waiting[0].message if len(waiting) == 1 else _message_of(calls)
        responses = iter(self._exchange(calls, message))
        for each in waiting:
            each.responses = [next(responses) for _ in each.calls]

    def _exchange(self, calls: list[Call], message: list[Any]) -> list[Response]:
        if not self._is_running:
            why = "other models can be called only during execute, and not from a child process"
            return [Response({}, _UNAVAILABLE, why) for _ in calls]
        try:
            self._channel.send(message)
            return self._channel.receive().take_responses()
        except BaseException as error:  # The two ends would no longer agree on whose turn it is.
            notices.log("error", f"a call to another model broke off: {error!r}")
            os._exit(1)


def _message_of(calls: list[Call]) -> list[Any]:
    writer = Writer(channel.CALLS)
    writer.put_calls(calls)
    return writer.finish()
