"""Serves two models through bursts of traffic, alone and beside a training script, and compares."""

import argparse
import math
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnxruntime

from demo.report import summary, write_page
from harness import models
from harness.colocation import Arm, Arrangement, alone_ms, burst_traffic, model_config, rates_for
from harness.figures import table
from harness.product import ROOT, Server, unwind_on_termination

TURN_S = 5.0
# Each SLO leaves room for this many of the slower model's requests to be ahead in a burst.
QUEUE_ALLOWED = 4.0

ARRANGEMENTS = [
    Arrangement("inference alone", trains=False),
    Arrangement("uncontrolled sharing"),
    Arrangement("cotenant", {"policy": "slo"}),
]


def say(line: str) -> None:
    print(line, flush=True)


def check_answers(server: Server, served: Sequence[models.Model]) -> None:
    for model in served:
        bare = onnxruntime.InferenceSession(model.path)
        names = [output.name for output in bare.get_outputs()]
        for sample in model.samples:
            answer = server.infer(model.name, sample)
            for name, expected in zip(names, bare.run(names, sample), strict=True):
                np.testing.assert_allclose(answer[name], expected, rtol=1e-3, atol=1e-4)
        say(f"  {model.name}: {len(model.samples)} answers match bare ONNX Runtime")


def verdict(arms: Sequence[Arm], slos: Mapping[str, float], solo_pace: float) -> str:
    ours = arms[-1]
    on_time = {
        name: sum(r.latency_ms <= slo for r in ours.replies(name)) / len(ours.replies(name))
        for name, slo in slos.items()
    }
    missed = [f"{name} ({100 * share:.1f}%)" for name, share in on_time.items() if share < 0.99]
    held = f"missed the 99% objective of {' and '.join(missed)}" if missed else "held both SLOs"
    return (
        f"cotenant {held}, while training made {sum(turn.steps for turn in ours.turns)} steps: "
        f"{100 * ours.steps_a_second() / solo_pace:.0f}% of its pace with no traffic."
    )


def run(options: argparse.Namespace, folder: Path) -> None:
    say("Preparing the models")
    served = models.obtain(offline=options.offline)
    say("Profiling them, to scale the traffic to this machine")
    times_ms = alone_ms(served, folder / "time")
    rates = rates_for(times_ms)
    slos, entries = {}, []
    for model, ms, rate in zip(served, times_ms, rates, strict=True):
        slo = slos[model.name] = math.ceil(ms + QUEUE_ALLOWED * max(times_ms))
        entries.append(model_config(model, rate=rate, slo_ms=slo))
        say(f"  {model.name} ({model.source}): {ms:.1f} ms alone, {rate:.0f} req/s, SLO {slo} ms")

    with ExitStack() as stack:
        say("Starting the servers and the training script, demo/train.py")
        arms = [
            stack.enter_context(Arm.start(each, served, {"models": entries}, folder / str(index)))
            for index, each in enumerate(ARRANGEMENTS)
        ]
        check_answers(arms[-1].server, served)
        idle_turns = []
        for turn in range(options.rounds):
            say(f"Round {turn + 1} of {options.rounds}: the same traffic and 2.5x burst for each")
            for arm in arms:
                arm.take_turn(burst_traffic(rates, TURN_S, turn), TURN_S)
            # The same trainer, straight afterwards, since the machine's speed drifts.
            idle_turns.append(arms[-1].take_turn([], 2))
            arms[-1].turns.pop()
        devices = arms[-1].server.status()["devices"]

    say(f"\nMeasured on {len(os.sched_getaffinity(0))} CPU cores:\n")
    say(table(summary(arms, slos)))
    solo_pace = sum(turn.steps for turn in idle_turns) / sum(turn.seconds for turn in idle_turns)
    conclusion = verdict(arms, slos, solo_pace)
    say(f"\n{conclusion}")
    write_page(options.report, arms, slos, devices, conclusion)
    say(f"The report is in {options.report}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("--offline", action="store_true", help="use generated models")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 101), metavar="N")
    parser.add_argument("--report", type=Path, default=ROOT / "build" / "demo.html")
    options = parser.parse_args()
    unwind_on_termination()
    try:
        with tempfile.TemporaryDirectory() as folder:
            run(options, Path(folder))
    except KeyboardInterrupt:
        sys.exit(130)


main()
