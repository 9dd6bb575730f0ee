"""What ten times the models, the connections or the payload costs cotenant."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from bench.peers import engine, servers, workloads
from bench.peers.options import OURS, Options
from bench.peers.rounds import interleave, ratio, spread
from bench.peers.servers import Ours
from bench.peers.traffic import Flow, send
from harness.figures import print_target, table

ABOUT_TEN = 12
Costs = dict[str, float]


def _peak_mib(ours: Ours) -> float:
    return ours.server.total("VmHWM") / 1024


def _models(options: Options, count: int) -> Costs:
    one = workloads.trivial()
    models = [replace(one, name=f"model{number}") for number in range(count)]
    start = time.monotonic()
    with servers.cotenant(options, models, [{"slo_ms": 100}] * count) as ours:
        ready = time.monotonic() - start
        rate = sum(result.rate for result in send(ours, [Flow(m, 1) for m in models], 0.5))
        return {
            "start, s": ready,
            "a request to each, ms": 1000 * count / rate,
            "memory, MiB": _peak_mib(ours),
        }


def _connections(transport: str, options: Options, count: int) -> Costs:
    model = workloads.trivial()
    with servers.cotenant(options, [model], [{"max_queue": count}]) as ours:
        before = _peak_mib(ours)
        rate = send(ours, [Flow(model, count)], 0.7, transport=transport)[0].rate
        return {
            "a request on each, ms": 1000 * count / rate,
            "memory added, MiB": _peak_mib(ours) - before,
        }


def _payload(transport: str, options: Options, mib: int) -> Costs:
    model = workloads.trivial(mib << 18)
    with servers.cotenant(options, [model], [{"max_batch": 1}]) as ours:
        latency_ms = send(ours, [Flow(model, 1)], 0.7, transport=transport)[0].p50_ms
        return {"latency, ms": latency_ms, "memory, MiB": _peak_mib(ours)}


def _bare_engine(_: Options, mib: int) -> Costs:
    return {"latency, ms": engine.median_ms(workloads.trivial(mib << 18), 0.5)}


CONTROL = "MiB in the bare engine"  # What the processor's caches alone make of ten times as much.
CASES: dict[str, tuple[Callable[[Options, int], Costs], int]] = {
    "models": (_models, 20),
    "HTTP connections": (partial(_connections, "http"), 100),
    "gRPC connections": (partial(_connections, "grpc"), 100),
    "MiB over HTTP": (partial(_payload, "http"), 1),
    "MiB over gRPC": (partial(_payload, "grpc"), 1),
    CONTROL: (_bare_engine, 1),
}


def scaling(options: Options) -> None:
    if OURS not in options.servers:
        return print(f"Only {OURS} has this section.")
    rows, worst = [["", "fewer", "ten times as many", "ratio"]], (0.0, "")
    for what, (measure, count) in CASES.items():
        arms = {size: partial(measure, options, size) for size in (count, 10 * count)}
        few, many = interleave(arms, (options.rounds + 1) // 2).values()
        for cost in few[0]:
            low, high = ([costs[cost] for costs in found] for found in (few, many))
            label, growth = f"{count} {what}: {cost}", ratio(high, low)
            rows.append([label, spread(low).text(), spread(high).text(), growth.text(digits=1)])
            if what != CONTROL:
                worst = max(worst, (growth.value, label))
    print(table(rows))
    found = f"at worst {worst[0]:.1f} times, for {worst[1]}"
    print_target(worst[0] <= ABOUT_TEN, found, f"about 10, taken as {ABOUT_TEN} at most")
