"""./dev bench fleet [traces | scale]"""

import argparse
from pathlib import Path

from bench.fleet import scale, traces
from bench.fleet.running import POLICIES
from harness.product import SHARED_DATA


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench fleet")
    parser.add_argument("section", nargs="?", choices=["traces", "scale"], help="by default both")
    parser.add_argument("--data", type=Path, default=SHARED_DATA / "fleet", help="Alibaba's traces")
    parser.add_argument("--policy", action="append", choices=POLICIES, help="for scale")
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 10), help="for scale")
    options = parser.parse_args()
    if options.section != "scale":
        traces.run(options.data)
    if options.section != "traces":
        scale.run(options.policy or POLICIES, options.runs)


main()
