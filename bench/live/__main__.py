"""Checks the planner and the simulator against a real server on two cores."""

import argparse
import os
import tempfile
from pathlib import Path

from bench.live import agreement, slices
from harness.product import unwind_on_termination

SECTIONS = {"agreement": agreement.run, "slices": slices.run}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench live", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    options = parser.parse_args()
    for name in options.sections:
        if name not in SECTIONS:
            parser.error(f"there is no section '{name}'")
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        print("skipped: this needs two cores")
        return
    unwind_on_termination()
    for name in options.sections or SECTIONS:
        print(f"\n== {name}\n", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            SECTIONS[name](cores, Path(folder))


main()
