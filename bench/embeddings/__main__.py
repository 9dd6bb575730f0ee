"""cotenant beside Infinity: the most sentences a second that each embeds with 99% on time."""

import argparse
from functools import cache, partial
from pathlib import Path

import numpy as np

from bench.embeddings import servers
from bench.embeddings.servers import PEER, Running, Settings
from bench.embeddings.traffic import Case, attainment, vectors
from bench.peers.engine import CORES
from bench.peers.options import OURS, Options, program_at
from bench.peers.rounds import in_turns, ratio, spread
from bench.peers.search import search
from bench.peers.tuning import best
from harness.figures import print_target, table
from harness.product import COTENANT, unwind_on_termination
from harness.sections import parse_with_sections

CASES = {"single": Case(1, 50), "several": Case(4, 150)}
CANDIDATES = [
    Settings("torch", 1, CORES, 16),
    Settings("optimum", CORES, 1, 4),
    Settings("optimum", 1, CORES, 8, spin=False),
    *(Settings("optimum", 1, CORES, batch) for batch in (4, 8, 32)),
]
RECORD = Path(__file__).with_name("sweep.json")
FIRST_RATE = 75.0 * CORES  # Sentences a second.
SETTLE_S = 5  # For cotenant to learn the rate, and for both servers' engines to warm.
LEAD_S = 1
TUNING_S = 2.5
TOLERANCE = 1e-4  # Between the servers' vectors, which have length 1.


def _holds(
    server: Running, case: Case, seconds: float, lead_s: float, seed: int, rate: float
) -> bool:
    on_time = attainment(server, case, rate, seconds, lead_s, seed)
    print(f"  {server.name}: {rate:.0f} sentences a second, {on_time:.1%} on time", flush=True)
    return on_time >= 0.99


@cache
def _scores(settings: Settings) -> dict[Case, float]:
    """A peer's settings do not change, so it needs little lead."""
    with servers.infinity(settings) as server:
        vectors(server, CASES["single"])  # To warm it.
        return {
            case: max(search(partial(_holds, server, case, TUNING_S, 0.3, 0), FIRST_RATE))
            for case in CASES.values()
        }


def _compare(options: Options, case: Case, seconds: float) -> None:
    measure = f"sentences a second, {case}"
    settings = best(options, measure, PEER, CANDIDATES, lambda one: _scores(one)[case], RECORD)
    with servers.cotenant(options.program, case.slo_ms) as ours, servers.infinity(settings) as peer:
        running = {server.name: server for server in (ours, peer)}
        difference = np.abs(vectors(ours, case) - vectors(peer, case)).max()
        print(f"The two servers' vectors differ by at most {difference:.1e}.", flush=True)
        if not difference <= TOLERANCE:
            raise RuntimeError("the servers do not give the same vectors")
        for server in running.values():
            attainment(server, case, FIRST_RATE, SETTLE_S, 0, 0)
        rates: dict[str, list[float]] = {name: [] for name in running}
        starts = dict.fromkeys(running, FIRST_RATE)
        for seed in range(1, options.rounds + 1):
            searches = {
                name: search(partial(_holds, server, case, seconds, LEAD_S, seed), starts[name])
                for name, server in running.items()
            }
            for name, rate in in_turns(searches).items():
                rates[name].append(rate)
                starts[name] = rate or FIRST_RATE
    rows = [[name, spread(found).text(digits=0)] for name, found in rates.items()]
    print(table([["", measure], *rows]))
    if not all(rates[PEER]):
        return print(f"{PEER} held no rate in some round.")
    gain = ratio(rates[OURS], rates[PEER])
    print_target(gain.value >= 1.5, f"{gain.text()} times {PEER}", "1.5")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench embeddings", description=__doc__)
    add = parser.add_argument
    add("--rounds", type=int, default=3, help="of the search")
    add("--seconds", type=float, default=4, help="for which a rate must hold")
    add("--tune", action="store_true", help=f"sweep {PEER}'s settings again, into sweep.json")
    add("--program", type=program_at, default=COTENANT, help="another build of cotenant")
    given = parse_with_sections(parser, CASES)
    if given.rounds < 1 or not given.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")
    unwind_on_termination()
    for name in given.sections:
        print(f"\n== {name} (measured)\n", flush=True)
        options = Options(given.rounds, given.tune, program=given.program)
        _compare(options, CASES[name], given.seconds)


if __name__ == "__main__":
    main()
