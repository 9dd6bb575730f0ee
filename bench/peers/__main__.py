"""cotenant beside Triton and MLServer, on the same cores, with the same files and the same load."""

import argparse

from bench.peers import mixed, saturation, scaling, small
from bench.peers.tuning import Options
from harness.product import unwind_on_termination

PARTS = {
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
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--rounds", type=int, default=5, help="of each measurement")
    parser.add_argument(
        "--tune", action="store_true", help="sweep the peers' settings again, into sweep.json"
    )
    given = parser.parse_args()
    for name in given.parts:
        if name not in PARTS:
            parser.error(f"there is no part '{name}'")
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    unwind_on_termination()
    for name in given.parts or PARTS:
        print(f"\n== {name} (measured)\n", flush=True)
        PARTS[name](Options(given.rounds, given.tune))


main()
