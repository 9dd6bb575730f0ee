"""Runs faults of every family side by side."""

import asyncio
import random
import time
from contextlib import nullcontext

import client_faults
import host_faults
import job_faults
import model_faults
from jobs import Job
from settings import PATIENCE_S


class Mix:
    """Each lane deals its faults one at a time, from a deck that the seed shuffles."""

    def __init__(self, rig, kills_server):
        def usable(faults):
            has_grpc = "grpc" in rig.settings.transports
            return [fault for fault in faults if has_grpc or not fault.__name__.startswith("grpc")]

        host = host_faults.faults(rig.settings)
        self.rig = rig
        # With the mean rest after each fault, in seconds.
        self.lanes = {
            "bystanders": (usable(client_faults.BYSTANDERS), 0.01),
            "clients": (usable(client_faults.FAULTS), 0.2),
            "rates": ([client_faults.http_surge], 5),
            "models": (model_faults.FAULTS, 0.5),
            "jobs": (job_faults.FAULTS[::2], 0.1),
            "more jobs": (job_faults.FAULTS[1::2], 0.1),
            "host": ([host_faults.killed_server] if kills_server else host, 0.5),
        }
        self.rngs = {name: random.Random(f"{rig.settings.seed} {name}") for name in self.lanes}

    async def run(self, seconds):
        """Goes on for that long, and until every lane has been through its deck."""
        self.end = time.monotonic() + seconds
        self.unfinished = set(self.lanes)
        async with Job(self.rig.server, "forking") as veteran:
            async with asyncio.TaskGroup() as group:
                for name in self.lanes:
                    group.create_task(self._run_lane(name))
            await job_faults.wait_until_listed(self.rig, veteran.name)
            assert await veteran.end() == 0
        await job_faults.wait_until_listed(self.rig)

    def _is_over(self):
        return not self.unfinished and time.monotonic() > self.end

    async def _run_lane(self, name):
        (faults, rest_s), rng = self.lanes[name], self.rngs[name]
        while True:
            for fault in rng.sample(faults, len(faults)):
                if self._is_over():
                    return
                await self._inflict(fault, random.Random(rng.random()))
                rested = time.monotonic() + rng.expovariate(1 / rest_s)
                if self.rig.faults.keys() >= {each.__name__ for each in faults}:
                    self.unfinished.discard(name)
                while time.monotonic() < rested and not self._is_over():
                    await asyncio.sleep(0.02)

    async def _inflict(self, fault, rng):
        await self.rig.up.wait()
        with nullcontext() if fault is host_faults.killed_server else self.rig.unless_killed():
            async with asyncio.timeout(2 * PATIENCE_S):
                await fault(self.rig, rng)
            self.rig.faults[fault.__name__] += 1
