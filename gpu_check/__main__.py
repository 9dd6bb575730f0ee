"""Checks cotenant on this host's first GPU, and prints its targets as met or missed."""

import argparse
import os
import signal
import sys
import tarfile
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from gpu_check.changes import check_changes
from gpu_check.colocation import compare_colocation
from gpu_check.faults import check_faults
from gpu_check.gating import check_gating
from gpu_check.graphs import check_graphs
from gpu_check.preparing import build_and_export, doctor
from gpu_check.restart import check_restart
from gpu_check.rig import Rig
from gpu_check.settings import CPU, GPU
from gpu_check.slices import compare_slices
from harness.product import unwind_on_termination

Stage = tuple[str, Callable[[Rig], None]]

# The trials need all of these, and not each other.
PREPARATIONS: list[Stage] = [
    ("Building the LibTorch plug-in, and exporting models", build_and_export),
    ("doctor", doctor),
    ("Profiling", Rig.profile),
]
TRIALS: dict[str, Stage] = {
    "slices": ("Answers, and slices against taking turns (measured)", compare_slices),
    "training": ("Beside training (measured)", compare_colocation),
    "restart": ("The outer tier (measured)", check_restart),
    "gate": ("A job's results behind the gate", check_gating),
    "graphs": ("Models that a CUDA graph could get wrong", check_graphs),
    "changes": ("Changes of models and plans (measured)", check_changes),
    "faults": ("Faults (measured)", check_faults),
}
TO_END_IN_S = 20  # What is left for servers and trainers to end, when time runs out.
KEPT = (".log", ".json", ".csv", ".yaml")


class OutOfTime(BaseException):
    pass


def out_of_time(*_: object) -> None:
    raise OutOfTime


def run_stage(rig: Rig, stage: Stage, started: float) -> bool:
    title, work = stage
    print(f"\n== {title}, at {time.monotonic() - started:.0f} s")
    try:
        work(rig)
    except Exception as error:
        with (rig.folder / "failures.log").open("a") as log:
            traceback.print_exc(file=log)
        print(f"FAILED: {type(error).__name__}: {str(error).strip()[-2000:]}")
        return False
    return True


def run_stages(rig: Rig, trials: list[str], limit_s: int) -> bool:
    started = time.monotonic()
    signal.signal(signal.SIGALRM, out_of_time)
    signal.alarm(max(1, limit_s - TO_END_IN_S))
    try:
        if not all(run_stage(rig, stage, started) for stage in PREPARATIONS):
            return False
        return sum(run_stage(rig, TRIALS[name], started) for name in trials) == len(trials)
    except OutOfTime:
        print(f"FAILED: the check may take {limit_s} s, and ran out of time")
        return False
    finally:
        signal.alarm(0)
        print(f"\nThe check took {time.monotonic() - started:.0f} s.")


def keep_logs(folder: Path, archive: Path) -> None:
    with tarfile.open(archive, "w:gz") as logs:
        for file in sorted(folder.rglob("*")):
            if file.suffix in KEPT and ".inputs-" not in file.name:
                logs.add(file, Path("logs") / file.relative_to(folder))
    print(f"Logs, profiles and plans are in {archive}.")


def main() -> int:
    parser = argparse.ArgumentParser("check", description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="run every stage, briefly, on two cores")
    parser.add_argument("--out", type=Path, default=Path(), metavar="FOLDER", help="for the logs")
    parser.add_argument("--limit", type=int, default=480, metavar="SECONDS", help="default: 480")
    parser.add_argument("--only", nargs="+", choices=TRIALS, help="the trials to run, in order")
    options = parser.parse_args()
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=options.out).close()
    except OSError as error:
        parser.error(f"--out: cannot write to {options.out}: {error.strerror}")
    unwind_on_termination()
    if options.cpu:
        print("CPU mode shows that the check works. Its figures say nothing of the H100's targets.")
    with tempfile.TemporaryDirectory(prefix="cotenant-") as folder:
        rig = Rig(CPU if options.cpu else GPU, Path(folder))
        os.environ["COTENANT_CACHE"] = str(rig.folder / "cache")
        try:
            ran = run_stages(rig, options.only or list(TRIALS), options.limit)
        except KeyboardInterrupt:
            ran = False
        keep_logs(rig.folder, options.out / "gpu-check-logs.tar.gz")
    if not ran:
        return 1
    return 3 if rig.missed and not options.cpu else 0


if __name__ == "__main__":
    sys.exit(main())
