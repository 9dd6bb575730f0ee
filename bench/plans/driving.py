"""Runs `profile`, `plan` and `load` as a user does."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.plans.workloads import Served, configuration
from harness.colocation import load_prefix
from harness.figures import Estimate, ratio_of_sums
from harness.models import write_input_data
from harness.product import Server, cotenant, cotenant_json

NO_PLAN = 3
LEAST_RATE = 1.0
PRECISION = 1.03
BLOCK_S = 1.0


def _write(config: dict[str, Any], folder: Path) -> Path:
    file = folder / "plan.yaml"
    file.write_text(json.dumps(config, indent=1, default=str))
    return file


def profile(served: Sequence[Served], folder: Path) -> None:
    """Writes the samples, and profiles the models unless an earlier run has."""
    for model in served:
        write_input_data(model.samples, model.input_data(folder))
    if (folder / "profiles.csv").exists():
        return
    file = _write(configuration(served, 0, folder), folder)
    result = cotenant("profile", file, "-o", folder / "profiles.csv")
    if result.returncode != 0:
        raise RuntimeError(result.stderr)


def profiled(served: Sequence[Served], rate: float, folder: Path) -> dict[str, Any]:
    return configuration(served, rate, folder) | {"profiles": folder / "profiles.csv"}


def highest_accepted(served: Sequence[Served], folder: Path) -> tuple[float, Any]:
    """The highest rate in all, to 3%, for which `plan` finds a plan; and that plan's JSON."""
    accepted, refused, plan = 0.0, float("inf"), None
    rate, step = LEAST_RATE, PRECISION
    while refused > accepted * PRECISION * (1 + 1e-9):
        result = cotenant("plan", _write(profiled(served, rate, folder), folder), "--json")
        if result.returncode not in (0, NO_PLAN) or (result.returncode and not accepted):
            raise RuntimeError(result.stderr)
        answer = json.loads(result.stdout)
        # A refusal takes the longest, so the search comes from below, by the plan's own estimate.
        if result.returncode == 0:
            accepted, plan = rate, answer
            forecast = answer["forecast"]
            room = min(forecast[model.name]["headroom"] for model in served if model.slo_ms)
            rate *= max(1 + room, step)
            step = step**2 if 1 + room < step else step
        else:
            refused = rate
            rate *= min(each["rate_factor"] or 0 for each in answer["obstacles"])
        if not accepted * PRECISION <= rate < refused:
            rate = (accepted * refused) ** 0.5
        rate = max(accepted * PRECISION, min(rate, refused / PRECISION))
    _write(profiled(served, accepted, folder), folder)
    return accepted, plan


@dataclass(frozen=True)
class Tally:
    """One model's requests and those of them that were on time, by blocks of a second."""

    on_time: list[int]
    requests: list[int]

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.on_time + other.on_time, self.requests + other.requests)

    def attainment(self) -> Estimate:
        return ratio_of_sums(self.on_time, self.requests)


def send(
    server: Server,
    served: Sequence[Served],
    rate: float,
    seconds: float,
    lead_s: float = 0,
    seed: int = 1,
) -> dict[str, Tally]:
    """Poisson arrivals of the samples. The requests of the first `lead_s` are not counted."""
    folder = server.config.parent
    log = folder / "requests.csv"
    arguments: list[object] = ["--url", server.url, "--log", log, "--seconds", lead_s + seconds]
    for model in served:
        arguments += ["--model", model.name, "--rate", model.share * rate]
        arguments += ["--input-data", model.input_data(folder)]
    # A request that is given up leaves its queue, so an overload ends soon after its trial.
    cotenant_json("load", *arguments, "--seed", seed, "--timeout", 2, prefix=load_prefix())

    blocks = max(1, round(seconds / BLOCK_S))
    tallies = {model.name: Tally([0] * blocks, [0] * blocks) for model in served}
    slos_ms = {model.name: model.slo_ms or float("inf") for model in served}
    with log.open() as rows:
        for row in csv.DictReader(rows):
            due_s = float(row["due_s"]) - lead_s
            if due_s < 0:
                continue
            tally, block = tallies[row["model"]], min(blocks - 1, int(due_s / seconds * blocks))
            tally.requests[block] += 1
            in_time = float(row["latency_ms"]) <= slos_ms[row["model"]]
            tally.on_time[block] += row["status"] == "200" and in_time
    return tallies
