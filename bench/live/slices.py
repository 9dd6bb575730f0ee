"""A small model with a tight SLO beside a heavy one: planned slices against taking turns."""

import math
from contextlib import ExitStack
from pathlib import Path

from harness import models
from harness.colocation import Arm, Arrangement, alone_ms, model_config
from harness.figures import percentile, ratio_of_sums, table

TURNS = 6
TURN_S = 3.0


def run(cores: list[int], folder: Path) -> None:
    served = [models.obtain(models.Sizes(320, 8))[0], models.obtain(models.SMALL)[1]]
    heavy_ms, small_ms = alone_ms(served, folder / "time")
    # The small model could not wait for one request of the heavy one, even on both cores.
    slos = [math.ceil(12 * heavy_ms), math.ceil(small_ms + 0.6 * heavy_ms)]
    rates = [round(200 / heavy_ms, 1), round(100 / small_ms, 1)]
    entries = [
        model_config(model, slo_ms=slo, rate=rate)
        for model, slo, rate in zip(served, slos, rates, strict=True)
    ]
    for entry, ms in zip(entries, (heavy_ms, small_ms), strict=True):
        print(f"{entry['name']}: {ms:.1f} ms alone, {entry['rate']}/s, SLO {entry['slo_ms']} ms")

    with ExitStack() as stack:
        arms = []
        for policy in ("best", "turns"):
            config = {
                "devices": [{"kind": "cpu", "cores": cores}],
                "models": entries,
                "planning": {"policy": policy, "replan": False},
            }
            arm = Arm.start(Arrangement(policy, trains=False), served, config, folder / policy)
            arms.append(stack.enter_context(arm))
        for turn in range(TURNS):
            for arm in arms[:: 1 if turn % 2 else -1]:
                arm.take_turn(["--seed", turn, "--rate", rates[0], "--rate", rates[1]], TURN_S)

        rows = [["policy (measured)", "slices", "model", "p99 ms", "on time, % (95% interval)"]]
        for arm in arms:
            cut = "+".join(str(s["units"]) for s in arm.server.status()["devices"][0]["slices"])
            for model, slo in zip(served, slos, strict=True):
                turns = [
                    [r.latency_ms for r in t.replies if r.model == model.name] for t in arm.turns
                ]
                on_time = ratio_of_sums(
                    [sum(ms <= slo for ms in t) for t in turns], list(map(len, turns))
                )
                p99 = percentile(sum(turns, []), 99)
                rows.append(
                    [arm.arrangement.name, cut, model.name, f"{p99:.1f}", on_time.text(100, 1)]
                )
    print("\n" + table(rows))
