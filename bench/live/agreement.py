"""The simulator against the live server, on the same plan and the very same arrivals.

The machine's speed drifts, so each round profiles afresh just before it serves. The simulator is
given that profile and a stated jitter, and nothing from the run that it predicts.
"""

import json
import math
import statistics
from pathlib import Path
from typing import Any

from harness import models
from harness.colocation import alone_ms, load_prefix, model_config, rates_for
from harness.figures import print_target, table
from harness.product import Server, cotenant, cotenant_json

ROUNDS = 5
SECONDS = 15
LOAD = 0.4
SIMULATION = {"jitter": 0.15, "request_overhead_ms": 0.1, "batch_overhead_ms": 0.1}


def _round(config: dict[str, Any], served: list[models.Model], seed: int, folder: Path) -> Any:
    folder.mkdir()
    file = folder / "cotenant.yaml"
    file.write_text(json.dumps(config, default=str))
    cotenant("profile", file, "-o", folder / "profiles.csv", check=True)
    run = ["--seconds", SECONDS, "--seed", seed]
    with Server(folder, config) as server:
        for model, entry in zip(served, config["models"], strict=True):
            run += [
                "--model",
                model.name,
                "--rate",
                entry["rate"],
                "--input-data",
                model.input_data,
            ]
        cotenant_json("load", "--url", server.url, *run, prefix=load_prefix())
        live = server.status()
    (folder / "plan.json").write_text(json.dumps(live))
    simulated = cotenant_json("simulate", file, "--plan", folder / "plan.json", *run[:4])
    return live["models"], simulated["models"]


def run(cores: list[int], folder: Path) -> None:
    served = models.obtain()
    times_ms = alone_ms(served, folder / "time")
    config = {
        "devices": [{"kind": "cpu", "cores": cores, "slice_sizes": [2]}],
        "profiles": "profiles.csv",
        "models": [
            model_config(model, rate=rate, slo_ms=math.ceil(ms + 4 * max(times_ms)), max_batch=4)
            for model, rate, ms in zip(served, rates_for(times_ms, LOAD), times_ms, strict=True)
        ],
        "planning": {"policy": "turns", "replan": False},
        "simulation": SIMULATION,
    }
    rounds = [_round(config, served, seed, folder / str(seed)) for seed in range(ROUNDS)]

    rows = [["model", "round", "live p99 ms", "simulated", "live on time", "simulated"]]
    for model in served:
        pairs = [(live[model.name], simulated[model.name]) for live, simulated in rounds]
        for index, pair in enumerate(pairs):
            tails = [f"{side['p99_ms']:.1f}" for side in pair]
            rows.append(
                [model.name, str(index + 1), *tails, *(f"{s['attainment']:.2%}" for s in pair)]
            )
        errors = sorted(100 * (sim["p99_ms"] / live["p99_ms"] - 1) for live, sim in pairs)
        gap = 100 * statistics.mean(sim["attainment"] - live["attainment"] for live, sim in pairs)
        median = statistics.median(errors)
        spread = f"{errors[0]:+.1f} to {errors[-1]:+.1f}"
        found = f"{model.name}: simulated p99 off by {median:+.1f}% ({spread})"
        print_target(abs(median) <= 15, found, "within 15%")
        print_target(
            abs(gap) <= 1, f"{model.name}: attainment off by {gap:+.2f} points", "within 1"
        )
    print("\n" + table(rows))
