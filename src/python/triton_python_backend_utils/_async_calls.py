"""Calls that overlap. Those that an event loop's tasks start together go to the server together."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

from cotenant_model.messages import Call, Response

from ._calls import call_all

# A task's call can be a few turns of the loop behind its siblings', as under `wait_for`.
_QUIET_TURNS = 3


class _Started(NamedTuple):
    call: Call
    convert: Callable[[Response], Any]
    future: asyncio.Future[Any]


class _Queue:
    """One loop's calls. It lasts while any is unanswered."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.waiting: list[_Started] = []
        self._loop = loop
        self.task = loop.create_task(self._send_all())
        self.task.add_done_callback(lambda _: self._close())

    def _close(self) -> None:
        if _queues.get(self._loop) is self:
            del _queues[self._loop]

    async def _send_all(self) -> None:
        while self.waiting:
            count = 0
            while count < len(self.waiting):
                count = len(self.waiting)
                for _ in range(_QUIET_TURNS):
                    await asyncio.sleep(0)
            group, self.waiting = self.waiting, []
            await self._send(group)
        self._close()

    async def _send(self, group: list[_Started]) -> None:
        calls = [started.call for started in group]
        try:
            responses = await self._loop.run_in_executor(None, call_all, calls)
        except Exception as error:
            for started in group:
                if not started.future.done():
                    started.future.set_exception(error)
            return
        for started, response in zip(group, responses):
            if not started.future.done():
                started.future.set_result(started.convert(response))


_queues: dict[asyncio.AbstractEventLoop, _Queue] = {}


def start(call: Call, convert: Callable[[Response], Any]) -> asyncio.Future[Any]:
    loop = asyncio.get_running_loop()
    if loop not in _queues:
        _queues[loop] = _Queue(loop)
    future = loop.create_future()
    _queues[loop].waiting.append(_Started(call, convert, future))
    return future


def finish_calls(loop: asyncio.AbstractEventLoop) -> None:
    """Waits for the calls that the model did not await, since none may outlast its batch."""
    while loop in _queues:
        loop.run_until_complete(asyncio.wait([_queues[loop].task]))
