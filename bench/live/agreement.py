"""The simulator against the live server, on the same plan and the very same arrivals.

Each round profiles afresh and serves. The simulator then runs twice: from that profile, as a
forecast; and with each model's profile scaled to the mean batch time that the live run had, which
leaves only the simulator's own error.
"""

import csv
import json
import math
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from harness import models
from harness.colocation import alone_ms, load_prefix, model_config, rates_for
from harness.figures import print_target
from harness.product import Server, cotenant, cotenant_json

ROUNDS = 5
SECONDS = 15
LOAD = 0.4
SIMULATION = {"jitter": 0.15, "request_overhead_ms": 0.1, "batch_overhead_ms": 0.1}


def _scaled_to_live(profiles: Path, server: Server) -> str:
    with profiles.open() as file:
        rows = [row for row in csv.DictReader(file) if row.get("streams", "1") == "1"]
    lines = ["model,units,batch,latency_ms"]
    for name in dict.fromkeys(row["model"] for row in rows):
        own = [row for row in rows if row["model"] == name]
        sizes, times = ([float(row[key]) for row in own] for key in ("batch", "latency_ms"))
        batches, rows_run, seconds = (
            server.metric(metric, model=name)
            for metric in ("batches_total", "batch_rows_total", "batch_seconds_total")
        )
        factor = 1000 * seconds / batches / np.interp(rows_run / batches, sizes, times)
        lines += [f"{name},2,{n:g},{ms * factor}" for n, ms in zip(sizes, times, strict=True)]
    return "\n".join(lines)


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
        scaled = _scaled_to_live(folder / "profiles.csv", server)
    (folder / "plan.json").write_text(json.dumps(live))
    simulate = ["simulate", file, "--plan", folder / "plan.json", *run[:4]]
    forecast = cotenant_json(*simulate)
    (folder / "profiles.csv").write_text(scaled)
    return live["models"], forecast["models"], cotenant_json(*simulate)["models"]


def _compare(label: str, pairs: list[tuple[Any, Any]]) -> None:
    errors = sorted(100 * (sim["p99_ms"] / live["p99_ms"] - 1) for live, sim in pairs)
    median = statistics.median(errors)
    found = f"{label}: p99 off by {median:+.1f}% ({errors[0]:+.1f} to {errors[-1]:+.1f})"
    print_target(abs(median) <= 15, found, "within 15%")
    gap = 100 * statistics.mean(sim["attainment"] - live["attainment"] for live, sim in pairs)
    print_target(abs(gap) <= 1, f"{label}: attainment off by {gap:+.2f} points", "within 1")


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

    for name in (model.name for model in served):
        for side, label in ((1, "from the profile"), (2, "at the live mean batch time")):
            _compare(f"{name}, {label}", [(each[0][name], each[side][name]) for each in rounds])
