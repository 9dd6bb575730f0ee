"""Three models on planned slices, against the same three taking turns on the whole device."""

import csv
import json
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from gpu_check.answers import check_answers
from gpu_check.rig import Rig
from harness.figures import table
from harness.product import Server, cotenant

POLICIES = {"slices": "best", "taking turns": "turns"}
TARGET_RATIO = 1.6
ON_TIME = 0.99


@dataclass
class Search:
    """For the highest rate that holds: by steps until one holds and one fails, then by halves."""

    rate: float
    step: float
    held: float = 0
    failed: float = math.inf

    def record(self, holds: bool) -> None:
        if holds:
            self.held = self.rate
        else:
            self.failed = self.rate
        if self.held and self.failed < math.inf:
            self.rate = math.sqrt(self.held * self.failed)
        else:
            self.rate *= self.step if holds else 1 / self.step

    def run(self, holds: Callable[[float], bool], trials: int) -> float:
        for _ in range(trials):
            self.record(holds(self.rate))
        return self.held


def slos_ms(rig: Rig) -> list[float]:
    """Twice a model's largest batch, but never so tight that one round of turns would miss it."""
    profiles = [rig.whole_device_ms(model) for model in rig.models]
    round_ms = sum(profile[1] for profile in profiles)
    return [round(max(2 * profile[max(profile)], 2.5 * round_ms), 1) for profile in profiles]


def entries_at(rig: Rig, rate: float) -> list[dict[str, object]]:
    pairs = zip(rig.models, slos_ms(rig), strict=True)
    return [rig.entry(model, slo_ms=slo, rate=rate) for model, slo in pairs]


def fullest_plan(rig: Rig, policy: str) -> tuple[float, Path]:
    """The highest rate, for each model, that the planner fits on a modelled twin of the device."""
    profiles = rig.folder / f"modelled-{policy}.csv"
    with profiles.open("w") as file:
        columns = [column for column in rig.rows[0] if column != "device"]
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rig.rows)
    device = {"kind": "modelled", "count": 1, "units": rig.units, "slice_sizes": rig.slice_sizes}
    saved = rig.folder / f"plan-{policy}.json"

    def fits(rate: float) -> bool:
        config = {"devices": [device], "profiles": profiles, "planning": {"policy": policy}}
        file = rig.write_config(f"plan-{policy}", {**config, "models": entries_at(rig, rate)})
        result = cotenant("plan", file, "--json")
        if result.returncode not in (0, 3):
            raise RuntimeError(result.stderr)
        # Taking turns has a plan for any rate, however late it would be.
        if result.returncode == 3 or any(
            forecast["attainment"] < ON_TIME
            for forecast in json.loads(result.stdout)["forecast"].values()
        ):
            return False
        saved.write_text(result.stdout)
        return True

    rate = Search(1000 / min(slos_ms(rig)), step=4).run(fits, 9)
    if not rate:
        raise RuntimeError(f"policy {policy} has no plan at any rate")
    return rate, saved


def holds(rig: Rig, server: Server, rate: float, seed: int) -> bool:
    """Each model has a load generator of its own, since one could not keep a GPU busy."""
    with ThreadPoolExecutor() as pool:
        loads = [
            pool.submit(rig.load, server, model, rate, rig.settings.trial_s, seed)
            for model in rig.models
        ]
    seen = [str(load.exception()) if load.exception() else load.result() for load in loads]
    with server.log.with_name("trials.log").open("a") as log:
        print(json.dumps({"rate": rate, "loads": seen, "status": server.status()}), file=log)
    return all(not load.exception() and load.result()["attainment"] >= ON_TIME for load in loads)


def compare_slices(rig: Rig) -> None:
    print("SLOs, ms:", ", ".join(map(str, slos_ms(rig))))
    with ExitStack() as stack:

        def start(policy: str) -> tuple[float, Server]:
            rate, plan = fullest_plan(rig, policy)
            server = rig.serve(policy, entries_at(rig, rate), {"plan": plan})
            return rate, stack.enter_context(server)

        with ThreadPoolExecutor() as pool:
            started = dict(zip(POLICIES, pool.map(start, POLICIES.values()), strict=True))
        servers, searches = {}, {}
        for label, (rate, servers[label]) in started.items():
            searches[label] = Search(rate, step=2 if rig.settings.on_gpu else 3)
            check_answers(rig, servers[label], label)
        for trial in range(rig.settings.trials):
            for label in list(POLICIES)[:: 1 if trial % 2 else -1]:
                searches[label].record(holds(rig, servers[label], searches[label].rate, trial))

        rows = [["", "units x streams", "planned req/s", "99% on time at", "but not at"]]
        for label, search in searches.items():
            slices = servers[label].status()["devices"][0]["slices"]
            cut = " + ".join(f"{each['units']}x{each['streams']}" for each in slices)
            rates = (started[label][0], search.held, search.failed)
            rows.append([label, cut, *(f"{len(rig.models) * rate:.0f}" for rate in rates)])
    print(table(rows))
    sliced, turns = (search.held for search in searches.values())
    found = f"{sliced / turns:.2f}x" if turns else "an unknown multiple of"
    rig.target(
        sliced >= TARGET_RATIO * turns > 0,
        f"slices carry {found} the rate of taking turns",
        f"at least {TARGET_RATIO}x",
    )
