"""Checks that a real server keeps what `plan` promises, and that bulk work blocks no small work."""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.plans import bulk, promise, workloads
from harness.product import unwind_on_termination
from harness.sections import each_with_a_folder, parse_with_sections

SECONDS = 40
QUICK_SECONDS = 12
SECTIONS: dict[str, Callable[[Path, float], None]] = {
    "fixed": partial(promise.run, workloads.fixed),
    "sentences": partial(promise.run, workloads.varying),
    "reranker": partial(promise.run, workloads.reranking),
    "three": partial(promise.run, workloads.three),
    "bulk": bulk.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench plans", description=__doc__)
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--seconds", type=float, default=SECONDS, help="of traffic in each section (%(default)s)"
    )
    length.add_argument(
        "--quick",
        action="store_const",
        dest="seconds",
        const=QUICK_SECONDS,
        help=f"the same as --seconds {QUICK_SECONDS}",
    )
    parser.add_argument(
        "--keep",
        type=Path,
        metavar="FOLDER",
        help="keep each section's files there, and use the profiles that an earlier run left",
    )
    options = parse_with_sections(parser, SECTIONS)
    unwind_on_termination()
    for name, folder in each_with_a_folder(options.sections):
        if options.keep:
            folder = Path(os.environ.get("CALLER_DIR", "."), options.keep, name).resolve()
            folder.mkdir(parents=True, exist_ok=True)
        try:
            SECTIONS[name](folder, options.seconds)
        except workloads.OutOfReachError as error:
            print(f"skipped: {error}")


main()
