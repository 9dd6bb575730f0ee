"""Time and memory for a synthetic trace of the size of GPUColo's study."""

from statistics import median

from bench.fleet.running import Run, fleet, print_table
from harness.figures import print_target

DAYS = 57
GPUS = 6500
MOST_SECONDS = 60
MOST_GIB = 2
MOST_GROWTH = 1.25  # Of the time for one day, from an eighth of the trace to all of it.


def measure(policy: str, days: float, runs: int) -> list[Run]:
    shape = ["--synthetic-days", days, "--synthetic-gpus", GPUS]
    return [fleet("--synthetic", *shape, "--policy", policy) for _ in range(runs)]


def run(policies: list[str], runs: int) -> None:
    rows = [["Policy", "Seconds: median (range)", "Peak GiB", "Time over 8x that of an eighth"]]
    seconds, peaks, growths = [], [], []
    for policy in policies:
        eighth = median(one.seconds for one in measure(policy, DAYS / 8, runs))
        whole = measure(policy, DAYS, runs)
        times = [one.seconds for one in whole]
        seconds.append(median(times))
        peaks.append(max(one.peak_gib for one in whole))
        growths.append(seconds[-1] / (8 * eighth))
        spread = f"{seconds[-1]:.1f} ({min(times):.1f} to {max(times):.1f})"
        rows.append([policy, spread, f"{peaks[-1]:.2f}", f"{growths[-1]:.2f}"])
    jobs = sum(whole[0].study["trace"][f"{kind}_jobs"] for kind in ("inference", "training"))
    print(f"\n== {DAYS} days, {GPUS:,} GPUs, {jobs:,} jobs: measured, {runs} runs each\n")
    print_table(rows)
    for figures, most, found in [
        (seconds, MOST_SECONDS, "the slowest policy takes {:.1f} s"),
        (peaks, MOST_GIB, "the most memory is {:.2f} GiB"),
        (growths, MOST_GROWTH, "a day of the whole trace takes {:.2f} times one of an eighth"),
    ]:
        print_target(max(figures) < most, found.format(max(figures)), f"under {most}")
