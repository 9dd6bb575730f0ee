"""Models and plans change under traffic. No request may fail, and no memory may be left behind."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gpu_check.answers import check_answers
from gpu_check.colocation import rate_of
from gpu_check.rig import Rig
from gpu_check.slices import slos_ms
from harness.product import Server

MOST_GROWTH = 0.05


def gpu_memory_mib(rig: Rig) -> float:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return float(subprocess.check_output([*query, f"--id={rig.uuid}"]))


def reload(server: Server, name: str) -> None:
    for verb in ("unload", "load"):
        status, _, body = server.request(f"/v2/repository/models/{name}/{verb}", b"")
        if status != 200:
            raise RuntimeError(f"{verb} {name}: {status}: {body.decode()}")


def reload_often(rig: Rig, server: Server) -> list[float]:
    """Returns the GPU's memory in use after each time."""
    used = []
    for _ in range(rig.settings.reloads):
        reload(server, rig.models[-1].name)
        used.append(gpu_memory_mib(rig) if rig.settings.on_gpu else 0)
    return used


def check_changes(rig: Rig) -> None:
    # The first model is sent many times the rate that it declares, so the plan must follow.
    pairs = zip(rig.models, slos_ms(rig), strict=True)
    entries = [rig.entry(model, slo_ms=2 * slo, rate=1) for model, slo in pairs]
    loads: list[Any] = []
    with rig.serve("changes", entries, {"replan": True}) as server, ThreadPoolExecutor(1) as pool:
        reloading = pool.submit(reload_often, rig, server)
        while not reloading.done():
            loads.append(rig.load(server, rig.models[0], 2 * rate_of(rig), 1, seed=len(loads)))
        used = reloading.result()
        moves = server.metric("replans_total")
        check_answers(rig, server, "afterwards")
    sent, errors = (sum(load[key] for load in loads) for key in ("requests", "errors"))
    print(
        f"{rig.models[-1].name} was reloaded {len(used)} times; slices changed {moves:.0f} times."
    )
    worst = max(load["p99_ms"] for load in loads)
    print(f"{errors} of {sent} other requests failed; the worst second's p99 was {worst:.1f} ms.")
    if errors:
        raise RuntimeError("requests failed during a change")
    if rig.settings.on_gpu:
        early, late = max(used[: len(used) // 2]), max(used[len(used) // 2 :])
        print(f"GPU memory was at most {early:.0f} MiB in the first half, and then {late:.0f}.")
        if late > (1 + MOST_GROWTH) * early:
            raise RuntimeError(f"the GPU's memory in use keeps growing: {used} MiB")
