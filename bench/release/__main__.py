"""This build beside another release of cotenant, in turns, with the same files and load."""

import argparse
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from bench.peers import saturation, servers, small, workloads
from bench.peers.options import OURS, Options
from bench.peers.rounds import interleave, ratio, spread
from bench.peers.servers import Running
from bench.peers.traffic import Flow, send
from bench.peers.tuning import tuned_engine
from harness.figures import print_target, table
from harness.models import Model
from harness.product import COTENANT, unwind_on_termination
from harness.sections import parse_with_sections

OTHER = "other release"
SETTLE_S = 3  # A server starts with no word of the rate.

Programs = Mapping[str, Path]


def _serving(programs: Programs, model: Model) -> AbstractContextManager[list[Running]]:
    return servers.together([servers.release(*each, model) for each in programs.items()])


def trivial(programs: Programs, rounds: int) -> None:
    model = workloads.trivial()
    for transport in small.TRANSPORTS:
        with _serving(programs, model) as running:
            for server in running:
                send(server, [Flow(model, small.CLIENTS)], SETTLE_S, transport=transport)
            measure = partial(small.closed_loop_rate, model, transport)
            rates = interleave({each.name: partial(measure, each) for each in running}, rounds)
        rows = [[name, spread(found).text(digits=0)] for name, found in rates.items()]
        print(table([[transport, "requests a second"], *rows]))
        part = ratio(rates[OURS], rates[OTHER])
        print_target(part.value >= 0.85, f"over {transport}, {part.text()} of its rate", "0.85")
        print()


def latency(programs: Programs, rounds: int) -> None:
    model = workloads.trivial()
    for transport in small.TRANSPORTS:
        with _serving(programs, model) as running:
            added = small.added_us(model, transport, running, rounds)
        times = ratio(added[OURS], added[OTHER])
        found = f"over {transport}, {times.text()} times what it adds"
        print_target(times.value <= 1.15, found, "1.15 at most")
        print()


def saturated(programs: Programs, rounds: int) -> None:
    for model, clients in zip(workloads.pretrained(), saturation.CLIENTS, strict=True):
        form = tuned_engine(Options(rounds), model)
        with _serving(programs, model) as running:
            saturation.compare_with_engine(model, Flow(model, clients), form, running, rounds)


SECTIONS = {"trivial": trivial, "latency": latency, "saturated": saturated}


def program_in(given: str) -> Path:
    folder = Path(os.environ.get("CALLER_DIR", "."), given).resolve()
    for program in (folder / "build/bin/cotenant", folder / "bin/cotenant"):
        if program.is_file():
            return program
    raise argparse.ArgumentTypeError(f"{folder} has neither build/bin/cotenant nor bin/cotenant")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench release", description=__doc__)
    parser.add_argument(
        "--against",
        type=program_in,
        metavar="DIR",
        help="a built checkout or an installation; only `saturated` runs without one",
    )
    parser.add_argument("--rounds", type=int, default=7, help="of each measurement")
    given = parse_with_sections(parser, SECTIONS)
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    programs = {OURS: COTENANT}
    if given.against:
        programs[OTHER] = given.against
        print(f"The other release is {given.against}.")
    elif "saturated" in given.sections:
        print("Without --against DIR, this build is compared only with the bare engine.")
        given.sections = ["saturated"]
    else:
        parser.error(f"{given.sections[0]} needs another release: give --against DIR")
    print(f"Each figure is the median of {given.rounds} rounds, with the least and the most.")
    unwind_on_termination()
    for name in given.sections:
        print(f"\n== {name} (measured)\n", flush=True)
        SECTIONS[name](programs, given.rounds)


main()
