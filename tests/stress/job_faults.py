"""Jobs that misbehave, and jobs that have things done to them."""

import asyncio
import json
import os
import signal
import socket

from jobs import Job
from rig import eventually
from watching import parent_of

EVICTED = 75


async def order(rig, verb, job):
    await asyncio.to_thread(rig.server.jobs, verb, job.name)


async def pause(rig, job):
    kills = rig.kills

    async def has_stopped():
        return rig.kills != kills or await job.is_stopped()

    with rig.unless_killed():
        await order(rig, "pause", job)
        await eventually(has_stopped, f"{job.name} to stop")


async def wait_until_listed(rig, *names):
    """Waits until the server has just these jobs."""

    async def are_listed():
        status = json.loads((await rig.call("/cotenant/status"))[1])
        return {job["name"] for job in status["jobs"]} == set(names)

    await eventually(are_listed, f"the jobs to be {names}")


async def forking_job(rig, rng):
    async with Job(rig.server, "forking") as job:
        await pause(rig, job)
        with rig.unless_killed():
            await order(rig, "resume", job)
        await asyncio.sleep(rng.uniform(0, 0.5))
        assert await job.end() == 0


async def crashing_job(rig, _rng):
    async with Job(rig.server, "crashing") as job:
        assert await job.end() == -signal.SIGSEGV


async def eating_job(rig, _rng):
    async with Job(rig.server, "eating", "--memory", "48M") as job:
        assert await job.ended() == EVICTED
        assert "over its --memory" in job.log.read_text()


async def evicted_job(rig, _rng):
    async with Job(rig.server, "forking") as job:
        await pause(rig, job)
        await order(rig, "evict", job)
        assert await job.ended() == EVICTED


async def killed_run(rig, rng):
    async with Job(rig.server, "forking") as job:
        if rng.random() < 0.7:
            await pause(rig, job)
        job.run.kill()
        assert await job.end() == -signal.SIGKILL


async def killed_keeper(rig, rng):
    async with Job(rig.server, "forking") as job:
        if rng.random() < 0.7:
            await pause(rig, job)
        parents = [parent_of(pid) for pid in job.pids]
        keeper = next(pid for pid in parents if parent_of(pid) == job.run.pid)
        os.kill(keeper, signal.SIGKILL)
        assert await job.end() == 0


async def malformed_caller(rig, rng):
    for message in (b"", rng.randbytes(40), rng.randbytes(60_000), None):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as caller:
            caller.connect(str(rig.server.socket))
            if message is not None:
                caller.send(message)
            await asyncio.sleep(0.01)


FAULTS = [forking_job, crashing_job, eating_job, evicted_job, killed_run, killed_keeper]
FAULTS += [malformed_caller]
