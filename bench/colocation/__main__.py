"""Inference beside training: cotenant's policies against the alternatives, on this machine."""

import argparse
import tempfile
from pathlib import Path

from bench.colocation import comparison, overheads
from harness import models
from harness.product import unwind_on_termination

SECTIONS = {
    "burst": comparison.with_bursts,
    "azure": comparison.with_azure_arrivals,
    "solo": comparison.on_an_idle_server,
    "pause": overheads.pause_delay,
    "idle": overheads.idle_cost,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench colocation", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--requests", type=int, default=10_000, help="for each arm")
    parser.add_argument("--arms", help="only those whose names hold one of these, comma-separated")
    options = parser.parse_args()
    for name in options.sections:
        if name not in SECTIONS:
            parser.error(f"there is no section '{name}'")
    unwind_on_termination()
    served = models.obtain(models.SMALL)
    for name in options.sections or SECTIONS:
        print(f"\n== {name} (measured)\n", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            SECTIONS[name](comparison.Setup(served, Path(folder), options.requests, options.arms))


main()
