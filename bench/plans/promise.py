"""Serves at the highest rate that `plan` accepts, and then looks for the highest that holds."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bench.plans import driving
from bench.plans.workloads import Served
from harness.figures import print_target, table
from harness.product import Server

GOAL = 0.99
LEAST_OF_HIGHEST = 0.75
TRIALS = 4
LEAD_S = 1.5  # For the server to follow a new rate.


def _slices(devices: Any) -> str:
    return "; ".join(
        f"{each['units']} units, {each['streams']} streams: "
        + ", ".join(f"{model['name']} (cap {model['batch']})" for model in each["models"])
        for device in devices
        for each in device["slices"]
    )


def _highest_held(
    server: Server, served: Sequence[Served], accepted: float, holds: bool, trial_s: float
) -> tuple[float, float]:
    """Factors on the accepted rate: the highest that held or 0, and the lowest that did not."""
    held, missed = (1.0, float("inf")) if holds else (0.0, 1.0)
    for trial in range(TRIALS):
        if not held:
            factor = missed * LEAST_OF_HIGHEST
        else:
            factor = held / LEAST_OF_HIGHEST if missed == float("inf") else (held * missed) ** 0.5
        tallies = driving.send(server, served, factor * accepted, trial_s, LEAD_S, seed=2 + trial)
        worst = min(tally.attainment().value for tally in tallies.values())
        print(f"at {factor * accepted:.1f} requests a second, {100 * worst:.2f}% were on time")
        held, missed = (factor, missed) if worst >= GOAL else (held, factor)
    return held, missed


def run(workload: Callable[[], list[Served]], folder: Path, seconds: float) -> None:
    served = workload()
    driving.profile(served, folder)
    accepted, plan = driving.highest_accepted(served, folder)
    print(f"`plan` accepts {accepted:.1f} requests a second: {_slices(plan['devices'])}")
    with Server(folder, driving.profiled(served, accepted, folder)) as server:
        tallies = driving.send(server, served, accepted, seconds / 2)
        status = server.status()
        print(f"`serve` ends with, after {status['replans']} moves: {_slices(status['devices'])}\n")
        rows = [["model", "SLO ms", "requests", "rows a batch", "promised %", "on time % (95%)"]]
        for model in served:
            name, tally = model.name, tallies[model.name]
            batch = server.metric("batch_rows_total", model=name)
            batch /= server.metric("batches_total", model=name)
            promised = 100 * plan["forecast"][name]["attainment"]
            counts = [f"{model.slo_ms:g}", str(sum(tally.requests)), f"{batch:.1f}"]
            rows.append([name, *counts, f"{promised:.2f}", tally.attainment().text(100)])
        print(table(rows), end="\n\n", flush=True)
        found = [tally.attainment() for tally in tallies.values()]
        holds = all(each.value >= GOAL for each in found)
        held, missed = _highest_held(server, served, accepted, holds, seconds / 2 / TRIALS)

    worst = min(found, key=lambda each: each.high)
    on_time = f"{worst.text(100)}% on time at the accepted rate"
    print_target(worst.high >= GOAL, on_time, "99%, within the interval")
    if not held:
        print_target(False, f"even {missed * accepted:.1f} requests a second did not hold", "some")
        return
    ratio = f"the accepted rate is {1 / held:.2f} of the highest that held, {held * accepted:.1f}"
    if missed < float("inf"):
        ratio += f", and {1 / missed:.2f} of the lowest that did not"
    print_target(held * LEAST_OF_HIGHEST < 1, ratio, f"at least {LEAST_OF_HIGHEST}")
