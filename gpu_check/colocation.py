"""One model beside a trainer: under cotenant, and alone, time-sliced and under plain MPS."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from gpu_check.rig import Rig
from gpu_check.trainers import CheckTrainer, mps_daemon
from harness.colocation import Arm, Arrangement
from harness.figures import percentile, table
from harness.product import Server

BUSY = 0.3  # The fraction of the time that requests would take, one by one.
# SLOs, as multiples of the model's p99 alone.
USUAL = 2.0
TIGHT = 1.1
WHOLE_DEVICE = {"policy": "turns"}


def rate_of(rig: Rig) -> float:
    return round(1000 * BUSY / rig.whole_device_ms(rig.models[0])[1], 1)


def p99_ms(arm: Arm) -> float:
    return percentile([reply.latency_ms for reply in arm.replies()], 99)


def attainment(arm: Arm, slo_ms: float) -> float:
    replies = arm.replies()
    return 100 * sum(reply.latency_ms <= slo_ms for reply in replies) / len(replies)


def start_arms(rig: Rig, stack: ExitStack, mps: Path | None) -> tuple[dict[str, Arm], float]:
    """With the model's p99 alone. Plain trainers know nothing of any server."""
    model, rate = rig.models[0], rate_of(rig)

    def serve(name: str, slo_ms: float, pipes: Path | None) -> Server:
        entry = rig.entry(model, slo_ms=slo_ms, rate=rate)
        return stack.enter_context(rig.serve(name, [entry], WHOLE_DEVICE, mps=pipes))

    plain = serve("alone", 1000, None)
    rig.load(plain, model, rate, 0.5, seed=98)  # The first requests are slower.
    alone_ms = rig.load(plain, model, rate, 2 * rig.settings.turn_s, seed=99)["p99_ms"]
    with ThreadPoolExecutor() as pool:
        starting = {
            "cotenant": pool.submit(serve, "usual", USUAL * alone_ms, mps),
            "cotenant, tight SLO": pool.submit(serve, "tight", TIGHT * alone_ms, mps),
        }
        if mps:
            starting = {"plain MPS": pool.submit(serve, "plain-mps", 1000, mps), **starting}
    servers = {"time slicing": plain} | {name: each.result() for name, each in starting.items()}

    arms = {"alone": Arm(Arrangement("alone", trains=False), [model], plain)}
    trainers = {}
    for index, (name, server) in enumerate(servers.items()):
        governed = name.startswith("cotenant")
        trainers[name] = stack.enter_context(
            CheckTrainer(
                rig, f"arm{index}", server if governed else None, None if server is plain else mps
            )
        )
        arms[name] = Arm(
            Arrangement(name, {} if governed else None), [model], server, trainers[name]
        )
    for name, trainer in trainers.items():
        trainer.wait_until_warm()
        arms[name].set_training(False)
        stack.callback(arms[name].set_training, True)
    return arms, alone_ms


@dataclass
class Yardsticks:
    """What a trainer could get at best."""

    busy_s: float = 0
    served_s: float = 0
    solo_steps: int = 0
    solo_s: float = 0

    def idle(self) -> float:
        return 1 - self.busy_s / self.served_s

    def share_of_idle_time(self, arm: Arm) -> float:
        return 100 * arm.steps_a_second() / (self.idle() * self.solo_steps / self.solo_s)


def take_turns(rig: Rig, arms: dict[str, Arm]) -> Yardsticks:
    found = Yardsticks()
    seconds = rig.settings.turn_s
    for seed in range(rig.settings.rounds):
        arms["time slicing"].take_turn([], seconds / 2)
        solo = arms["time slicing"].turns.pop()
        found.solo_steps += solo.steps
        found.solo_s += solo.seconds
        for name, arm in list(arms.items())[:: 1 if seed % 2 else -1]:
            time.sleep(0.2)  # The last trainer finishes its step.
            before = arm.server.metric("batch_seconds_total")
            turn = arm.take_turn(["--seed", seed, "--rate", rate_of(rig)], seconds)
            if name == "alone":
                found.busy_s += arm.server.metric("batch_seconds_total") - before
                found.served_s += turn.seconds
    return found


def compare_colocation(rig: Rig) -> None:
    with ExitStack() as stack:
        arms, alone_ms = start_arms(rig, stack, stack.enter_context(mps_daemon(rig)))
        found = take_turns(rig, arms)
        (job,) = arms["cotenant"].server.jobs("list")
    slo_ms = USUAL * alone_ms
    print(
        f"{rig.models[0].name} at {rate_of(rig)} req/s leaves {found.idle():.0%} of the time idle."
    )
    print(f"SLO {slo_ms:.1f} ms, or tight {TIGHT * alone_ms:.1f} ms.", end=" ")
    print(f"Each arm had {len(arms['alone'].replies())} requests.")
    if rig.settings.on_gpu:
        print(f"The job under cotenant: {json.dumps(job.get('gpu'))}")
    rows = [["", "p99 ms", f"within {slo_ms:.1f} ms, %", "steps/s", "of idle time, %"]]
    for name, arm in arms.items():
        training = (arm.steps_a_second(), found.share_of_idle_time(arm))
        figures = (p99_ms(arm), attainment(arm, slo_ms), *training)
        rows.append([name, *(f"{figure:.1f}" for figure in figures)])
    print(table(rows))

    lost = attainment(arms["alone"], slo_ms) - attainment(arms["cotenant"], slo_ms)
    rig.target(lost <= 1, f"beside training, attainment falls by {lost:.2f} points", "at most 1")
    ratio = p99_ms(arms["cotenant, tight SLO"]) / p99_ms(arms["alone"])
    rig.target(ratio <= TIGHT, f"with a tight SLO, p99 is {ratio:.2f}x alone", f"at most {TIGHT}x")
    share = found.share_of_idle_time(arms["cotenant"])
    rig.target(share >= 80, f"the trainer gets {share:.0f}% of the idle time", "at least 80%")
