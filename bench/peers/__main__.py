"""cotenant beside Triton and MLServer, on the same cores, with the same files and the same load."""

import argparse

from bench.peers import mixed, saturation, scaling, small
from bench.peers.tuning import Options
from harness.product import unwind_on_termination
from harness.sections import parse_with_sections

SECTIONS = {
    "trivial": small.trivial,
    "latency": small.latency,
    "saturated": saturation.saturated,
    "mixed": mixed.mixed,
    "training": mixed.training,
    "overload": saturation.overload,
    "scaling": scaling.scaling,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench peers", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="of each measurement")
    parser.add_argument(
        "--tune", action="store_true", help="sweep the peers' settings again, into sweep.json"
    )
    given = parse_with_sections(parser, SECTIONS)
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    unwind_on_termination()
    for name in given.sections:
        print(f"\n== {name} (measured)\n", flush=True)
        SECTIONS[name](Options(given.rounds, given.tune))


main()
