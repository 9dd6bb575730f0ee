"""One trivial model.py on cotenant and on Triton: the highest rate with 99% of requests on time."""

from dataclasses import replace
from functools import cache, partial

from bench.peers import servers, workloads
from bench.peers.engine import CORES
from bench.peers.options import NATIVE_TRITON, OURS, PYTHON_TRITON, Options
from bench.peers.rounds import in_turns, ratio, spread
from bench.peers.search import search
from bench.peers.servers import Running, Settings
from bench.peers.traffic import Flow, send
from bench.peers.tuning import tuned_peers
from harness.figures import print_target, table

SLO_MS = 20.0
LARGEST_BATCH = 128  # cotenant chooses its batches within this.
LEAD_S = 1.5  # For cotenant to follow a new rate, and for a queue that grows to show.
TRIAL_S = 2.0
FIRST_RATE = 6000.0 * CORES
CANDIDATES = [
    Settings(CORES),
    Settings(1, batch=LARGEST_BATCH),
    Settings(CORES, batch=LARGEST_BATCH),
    Settings(1, batch=LARGEST_BATCH, delay_us=3000),
    Settings(CORES, batch=32, delay_us=2000),
    Settings(CORES, batch=64, delay_us=5000),
    Settings(CORES, batch=32, delay_us=2000, http_threads=1),
    Settings(CORES + 1, batch=16, delay_us=2000),
]

_model = cache(workloads.trivial_in_python)


def _holds(server: Running, seed: int, lead_s: float, seconds: float, rate: float) -> bool:
    """With a connection for each request that can be on its way and still on time."""
    flow = Flow(_model(), 32 + round(rate * SLO_MS / 1000), rate, SLO_MS)
    return send(server, [flow], seconds, lead_s, seed=seed)[0].attainment >= 0.99


def _score(server: Running) -> float:
    """Triton's settings do not change, so it needs little lead."""
    return max(search(partial(_holds, server, 0, 0.3, TRIAL_S), FIRST_RATE))


def python_model(options: Options) -> None:
    if NATIVE_TRITON in options.servers:
        options = replace(options, servers=options.servers | {PYTHON_TRITON})
    label = "a trivial Python model, highest rate"
    starts = tuned_peers(options, label, [_model()], {PYTHON_TRITON: CANDIDATES}, _score)
    if OURS in options.servers:
        starts.insert(0, servers.cotenant_on_repository(options, _model(), LARGEST_BATCH, SLO_MS))
    with servers.together(starts) as running:
        highest: dict[str, list[float]] = {server.name: [] for server in running}
        for seed in range(1, options.rounds + 1):
            searches = {}
            for server in running:
                holds = partial(_holds, server, seed, LEAD_S, options.seconds or TRIAL_S)
                start = max(highest[server.name][-1:], default=0) or FIRST_RATE
                searches[server.name] = search(holds, start)
            for name, rate in in_turns(searches).items():
                highest[name].append(rate)
    rows = [[name, spread(found).text(digits=0)] for name, found in highest.items()]
    print(table([["", f"requests a second, 99% within {SLO_MS:g} ms"], *rows]))
    if OURS in highest and all(highest.get(PYTHON_TRITON, [0])):
        gain = ratio(highest[OURS], highest[PYTHON_TRITON])
        print_target(gain.value >= 1.2, f"{gain.text()} times {PYTHON_TRITON}", "1.2")
