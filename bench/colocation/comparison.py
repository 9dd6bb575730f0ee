"""Attainment and training progress under each way of sharing."""

import csv
import math
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from harness.colocation import (
    MEAN_OVER_CALM,
    Arm,
    Arrangement,
    alone_ms,
    burst_traffic,
    load_prefix,
    model_config,
    rates_for,
)
from harness.figures import Estimate, percentile, print_target, ratio_of_sums, table
from harness.models import Model
from harness.product import SHARED_DATA

TURN_S = 5.0
CALIBRATION_TURNS = 6
# Each SLO is this percentile of latency in a calibration run alone, which is no part of the result.
SLO_PERCENTILE = 99.5
# The machine's speed drifts between that run and the comparison.
SLO_MARGIN = 1.5

ALONE = Arrangement("inference alone", trains=False)
NO_CONTROL = Arrangement("no control")
CHRT = Arrangement("chrt --idle", prefix=["chrt", "--idle", "0"])
SLO = Arrangement("slo", {"policy": "slo"})
# With the least pace that each must keep, against CHRT's.
SLO_ARMS = [
    (SLO, 0.95),
    (Arrangement("slo, os_priority off", {"os_priority": False}), 0.85),
    (Arrangement("slo, other session", {"policy": "slo"}, own_session=True), 0.95),
]
ARRANGEMENTS = [
    ALONE,
    NO_CONTROL,
    Arrangement("static split", {"policy": "static", "os_priority": False}),
    CHRT,
    # The paper's periods, 4 s and 100 s, would never come round within a turn.
    Arrangement(
        "gpucolo",
        {"policy": "gpucolo", "os_priority": False, "inner_period_s": 1.5, "outer_period_s": 25},
    ),
    *(arrangement for arrangement, _ in SLO_ARMS),
]

# The arguments of `cotenant load` for a numbered turn, given each model's rate.
Traffic = Callable[[Sequence[float], int], list[object]]


@dataclass(frozen=True)
class Setup:
    models: list[Model]
    folder: Path
    requests: int
    only_arms: str | None


def _config(setup: Setup, keys: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    models = [model_config(model, **own) for model, own in zip(setup.models, keys, strict=True)]
    return {"models": models, "planning": {"policy": "turns", "replan": False}}


def _calibrate(
    setup: Setup, rates: Sequence[float], times_ms: Sequence[float], traffic: Traffic
) -> dict[str, float]:
    """Deadlines shape the order of service, so SLOs are settled in two rounds."""
    slos = {m.name: 3 * max(times_ms) + ms for m, ms in zip(setup.models, times_ms, strict=True)}
    for turns in (1, CALIBRATION_TURNS):
        keys = [{"rate": r, "slo_ms": s} for r, s in zip(rates, slos.values(), strict=True)]
        with Arm.start(
            ALONE, setup.models, _config(setup, keys), setup.folder / "calibrate"
        ) as arm:
            for turn in range(turns):
                arm.take_turn(traffic(rates, 1000 + turn), TURN_S)
        for name in slos:
            latencies = [reply.latency_ms for reply in arm.replies(name)]
            slos[name] = math.ceil(SLO_MARGIN * percentile(latencies, SLO_PERCENTILE))
    return slos


def _attainment(arm: Arm, slos: Mapping[str, float], less: Arm | None = None) -> Estimate:
    on_time = [turn.on_time(slos) for turn in arm.turns]
    if less:
        on_time = [n - turn.on_time(slos) for n, turn in zip(on_time, less.turns, strict=True)]
    return ratio_of_sums(on_time, [len(turn.replies) for turn in arm.turns])


def _pace_against(arm: Arm, other: Arm) -> Estimate:
    ours, theirs = ([turn.steps / turn.seconds for turn in a.turns] for a in (arm, other))
    return ratio_of_sums(ours, theirs)


def _report(arms: Mapping[str, Arm], slos: Mapping[str, float]) -> None:
    alone = arms[ALONE.name]
    rows = [["arm", "on time, %", "points from alone", *(f"{m} p99" for m in slos), "steps/s"]]
    for name, arm in arms.items():
        tails = [percentile([r.latency_ms for r in arm.replies(model)], 99) for model in slos]
        steps = ratio_of_sums([t.steps for t in arm.turns], [t.seconds for t in arm.turns])
        rows.append(
            [
                name,
                _attainment(arm, slos).text(100),
                "-" if arm is alone else _attainment(arm, slos, alone).text(100),
                *(f"{ms:.1f}" for ms in tails),
                steps.text(digits=1) if arm.trainer else "-",
            ]
        )
    print(f"{len(alone.replies())} requests an arm in {len(alone.turns)} turns; 95% intervals\n")
    print(table(rows), end="\n\n")

    attained = _attainment(alone, slos)
    print_target(attained.value >= 0.99, f"alone attains {attained.text(100)}%", "99%")
    if NO_CONTROL.name in arms:
        lost = _attainment(arms[NO_CONTROL.name], slos, alone)
        print_target(lost.value <= -0.02, f"no control: {lost.text(100)} points", "loses 2 or more")
    for arrangement, least_pace in SLO_ARMS:
        if (name := arrangement.name) not in arms:
            continue
        gap = _attainment(arms[name], slos, alone)
        print_target(gap.value >= -0.005, f"{name}: {gap.text(100)} points", "within 0.5 of alone")
        if CHRT.name in arms:
            pace = _pace_against(arms[name], arms[CHRT.name])
            found = f"{name}: {pace.text(digits=3)} of the steps under chrt --idle"
            print_target(pace.value >= least_pace, found, str(least_pace))


def _compare(setup: Setup, traffic: Traffic) -> None:
    times_ms = alone_ms(setup.models, setup.folder / "time")
    rates = rates_for(times_ms)
    slos = _calibrate(setup, rates, times_ms, traffic)
    keys = []
    for (name, slo), rate, ms in zip(slos.items(), rates, times_ms, strict=True):
        print(f"{name}: {ms:.2f} ms alone, {rate} requests a second, SLO {slo} ms")
        # gpucolo steers the mean batch, so it is told how little that may grow.
        keys.append({"rate": rate, "slo_ms": slo, "set_point_ms": 1.15 * ms})
    print("the load generator runs", "at real-time priority" if load_prefix() else "as any process")

    wanted = (setup.only_arms or "").split(",")
    chosen = [a for a in ARRANGEMENTS if a is ALONE or any(word in a.name for word in wanted)]
    with ExitStack() as stack:
        arms = {
            a.name: stack.enter_context(
                Arm.start(a, setup.models, _config(setup, keys), setup.folder / str(index))
            )
            for index, a in enumerate(chosen)
        }
        turn = 0
        while (sent := len(arms[ALONE.name].replies())) < setup.requests:
            print(f"turn {turn + 1}: {sent} of {setup.requests} requests", file=sys.stderr)
            for arm in random.Random(turn).sample(list(arms.values()), len(arms)):
                arm.take_turn(traffic(rates, turn), TURN_S)
            turn += 1
    _report(arms, slos)


def with_bursts(setup: Setup) -> None:
    _compare(setup, lambda rates, turn: burst_traffic(rates, TURN_S, turn))


def with_azure_arrivals(setup: Setup) -> None:
    log = SHARED_DATA / "arrivals" / "AzureLLMInferenceTrace_conv.csv"
    if not log.exists():
        print(f"skipped: there is no {log}")
        return
    with log.open() as rows:
        stamps = [
            datetime.fromisoformat(row["TIMESTAMP"]).timestamp() for row in csv.DictReader(rows)
        ]
    times = [stamp - stamps[0] for stamp in stamps]

    def traffic(rates: Sequence[float], turn: int) -> list[object]:
        """Each model replays its own part of the log, sped up until the log's mean rate is that
        of the traffic with bursts."""
        arguments: list[object] = []
        for index, rate in enumerate(rates):
            speed = MEAN_OVER_CALM * rate * times[-1] / len(times)
            # The golden ratio spreads the turns over the whole log, however many there are.
            start = (0.618034 * turn + index / len(rates)) % 1 * (times[-1] - TURN_S * speed)
            part = [(t - start) / speed for t in times if 0 <= t - start < TURN_S * speed]
            file = setup.folder / f"arrivals-{index}.txt"
            file.write_text("".join(f"{t:.6f}\n" for t in part or [0]))
            arguments += ["--trace", file]
        return arguments

    _compare(setup, traffic)


def on_an_idle_server(setup: Setup) -> None:
    config = _config(setup, [{"slo_ms": 100}] * len(setup.models))
    with (
        Arm.start(NO_CONTROL, setup.models, config, setup.folder / "solo") as solo,
        Arm.start(SLO, setup.models, config, setup.folder / "job") as governed,
    ):
        for turn in range(12):
            for arm in (solo, governed) if turn % 2 else (governed, solo):
                arm.take_turn([], 2)
    pace = _pace_against(governed, solo)
    found = f"a job makes {pace.text(digits=3)} of the {solo.steps_a_second():.1f} steps/s solo"
    print_target(pace.value >= 0.97, found, "0.97")
