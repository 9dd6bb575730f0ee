"""Runs trainee.py as a job, and sees that none of it is left stopped."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import trainee
from rig import Inexcusable
from settings import PATIENCE_S
from watching import state_of

_numbers = count()


def command_of(habit):
    return [sys.executable, "-I", "-S", trainee.__file__, habit]


class Job:
    def __init__(self, server, habit, *options, prefix=(), within=()):
        self.name = f"{habit}-{next(_numbers)}"
        self.habit = habit
        self.log = server.socket.with_name(f"{self.name}.log")
        options = ["--name", self.name, *options]
        command = server.run_command(*within, *command_of(habit), options=options)
        with self.log.open("w") as log:
            self.run = subprocess.Popen(
                [*prefix, *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self.pids = []

    async def __aenter__(self):
        self.output = asyncio.StreamReader()
        self.pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(self.output), self.run.stdout
        )
        try:
            async with asyncio.timeout(PATIENCE_S):
                while len(self.pids) < trainee.PROCESSES[self.habit]:
                    line = await self.output.readline()
                    assert line, self.log.read_text()
                    self.pids.append(int(line))
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_):
        self.run.stdin.close()
        self.run.kill()
        self.run.wait()
        self.pipe.close()
        for pid in self.pids:
            with suppress(FileNotFoundError, ProcessLookupError):
                if os.fsencode(trainee.__file__) in Path(f"/proc/{pid}/cmdline").read_bytes():
                    os.kill(pid, signal.SIGKILL)

    def states(self):
        return [state_of(pid) for pid in self.pids]

    async def is_stopped(self):
        return set(self.states()) == {"T"}

    async def end(self):
        """Tells all of its processes to end, and returns the status of `run` when they have."""
        self.run.stdin.close()
        return await self.ended()

    async def ended(self):
        try:
            await asyncio.wait_for(self.output.read(), PATIENCE_S)
        except TimeoutError:
            raise Inexcusable(
                f"{self.name} is left as {self.states()}:\n{self.log.read_text()}"
            ) from None
        return await asyncio.to_thread(self.run.wait, PATIENCE_S)
