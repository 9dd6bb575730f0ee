"""Checks the planner and the simulator against a real server on two cores."""

import argparse
import os

from bench.live import agreement, slices
from harness.product import unwind_on_termination
from harness.sections import each_with_a_folder, parse_with_sections

SECTIONS = {"agreement": agreement.run, "slices": slices.run}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench live", description=__doc__)
    options = parse_with_sections(parser, SECTIONS)
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        print("skipped: this needs two cores")
        return
    unwind_on_termination()
    for name, folder in each_with_a_folder(options.sections, note=""):
        SECTIONS[name](cores, folder)


main()
