import asyncio
import math
import time

import pytest
from host_faults import file_size_limit, killed_server
from mix import Mix
from model_faults import LAYOUTS, new_slices
from rig import Rig
from settings import CORES
from vitals import holdings_at_rest, pace_beside
from zoo import Zoo

TOLERANCE = 0.05


@pytest.fixture
def zoo(tmp_path):
    made = Zoo(tmp_path / "models", tmp_path.parent / "profiled")
    if not made.cache.exists():
        made.fill_cache()
    return made


def report(rig):
    for title, counts in [("Faults", rig.faults), ("Requests", rig.replies)]:
        print(f"{title}:", ", ".join(f"{name} {count}" for name, count in counts.most_common()))


def test_servers_that_are_killed_amid_faults_give_no_wrong_answer_and_strand_no_job(
    tmp_path, zoo, settings
):
    async def scenario():
        async with Rig(tmp_path / "killed", zoo, settings) as rig:
            await Mix(rig, host=([killed_server], 0.5)).run(0.15 * settings.seconds)
            report(rig)
            assert rig.server.metric("queued_requests") == 0

    asyncio.run(scenario())


@pytest.mark.skipif(len(CORES) < 2, reason="one core can be sliced in only one way")
def test_slices_that_are_cut_anew_amid_faults_lose_no_request(tmp_path, zoo, settings):
    plan = tmp_path / "plan.json"
    zoo.write_plan(plan, LAYOUTS[0])

    async def scenario():
        async with Rig(tmp_path / "sliced", zoo, settings, plan=plan) as rig:
            lanes = {"models": ([new_slices], 0.1), "host": ([file_size_limit], 1)}
            await Mix(rig, **lanes).run(0.1 * settings.seconds)
            report(rig)
            assert rig.server.metric("queued_requests") == 0

    asyncio.run(scenario())


def test_a_server_that_lives_through_faults_ends_as_it_settled(tmp_path, zoo, settings):
    turns = 300 if settings.is_long else 12

    async def stretch(mix, control, seconds):
        await mix.run(seconds)
        if settings.sanitizer:  # It has its own heap and speed, and looks for leaks at the exit.
            return None, None
        print(time.strftime("%T"), "measuring", flush=True)
        return await holdings_at_rest(mix.rig), await pace_beside(mix.rig, control, turns)

    async def scenario():
        async with (
            Rig(tmp_path / "control", zoo, settings) as control,
            Rig(tmp_path / "survivor", zoo, settings, log_on_disk=True) as rig,
        ):
            mix = Mix(rig)
            settled = await stretch(mix, control, 0.2 * settings.seconds)
            ended = await stretch(mix, control, 0.55 * settings.seconds)
            report(rig)
            assert rig.server.metric("queued_requests") == 0
            return settled, ended

    (held, pace), (held_at_end, pace_at_end) = asyncio.run(scenario())
    if settings.sanitizer:
        return
    change = pace_at_end.log_ratio - pace.log_ratio
    error = math.sqrt(pace.variance + pace_at_end.variance)
    print(f"Settled: {held}, {pace.rate:.0f} on time a second")
    print(f"Ended: {held_at_end}, {pace_at_end.rate:.0f} on time a second")
    print(f"Throughput beside the control: {math.expm1(change):+.1%}, standard error {error:.1%}")
    assert held_at_end.memory_mib <= (1 + TOLERANCE) * held.memory_mib
    assert held_at_end.descriptors <= (1 + TOLERANCE) * held.descriptors
    # A few seconds on a busy machine can show only a fall that is far beyond their noise.
    assert change + (0 if settings.is_long else 4 * error) >= math.log(1 - TOLERANCE)
