"""A model with an SLO, alone and beside a client that sends 64 rows at a time.

The bulk client waits for each reply. Its work is measured against what is left: the rows that it
would get from the CPU time which the small requests leave idle, at the cost of a row when it has
the server to itself.
"""

import os
import resource
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench.plans import driving, workloads
from bench.plans.driving import Tally
from bench.plans.workloads import Served
from harness import sentences
from harness.figures import print_target, table
from harness.product import Server

ROWS = 64
LOAD = 0.5  # Of the highest rate that `plan` accepts.
ROUNDS = 4
BULK_ALONE_S = 3


def _cpu_s(server: Server) -> float:
    """The time that the server and the load generators have run for."""
    ticks = 0
    for pid in server.pids():
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        ticks += int(fields[11]) + int(fields[12])
    generators = resource.getrusage(resource.RUSAGE_CHILDREN)
    return ticks / os.sysconf("SC_CLK_TCK") + generators.ru_utime + generators.ru_stime


@dataclass
class Arm:
    name: str
    bulk_model: str | None
    tally: Tally = field(default_factory=lambda: Tally([], []))
    rows: float = 0
    seconds: float = 0
    cpu_s: float = 0

    @contextmanager
    def turn(self, server: Server) -> Iterator[None]:
        """The bulk client runs meanwhile. Its last request counts by its part within the turn."""
        request = sentences.in_bulk(ROWS)
        over = threading.Event()

        def send_in_bulk() -> list[float]:
            times = [time.monotonic()]
            while self.bulk_model and not over.is_set():
                server.infer(self.bulk_model, request)
                times.append(time.monotonic())
            return times

        with ThreadPoolExecutor(1) as pool:
            start, cpu_s = time.monotonic(), _cpu_s(server)
            client = pool.submit(send_in_bulk)
            try:
                yield
                end = time.monotonic()
                self.cpu_s += _cpu_s(server) - cpu_s
            finally:
                over.set()
        times = client.result()
        self.seconds += end - start
        for sent, answered in zip(times, times[1:], strict=False):
            self.rows += ROWS * max(0.0, min(answered, end) - sent) / (answered - sent)


def run(folder: Path, seconds: float) -> None:
    (small,) = workloads.varying()
    served = [small, Served("bulk", small.path, [sentences.in_bulk(ROWS)], None)]
    driving.profile(served, folder)
    rate = LOAD * driving.highest_accepted(served, folder)[0]
    print(f"{small.name}: {rate:.1f} sentences a second, with an SLO of {small.slo_ms:g} ms\n")

    config = driving.profiled(served, rate, folder)
    bulk_alone = Arm("bulk alone", "bulk")
    alone, *shared = arms = [
        Arm("alone", None),
        Arm("bulk to a model with no SLO", "bulk"),
        Arm("bulk to the same model", small.name),
    ]
    with Server(folder, config) as server:
        with bulk_alone.turn(server):
            time.sleep(BULK_ALONE_S)
        turn_s = seconds / ROUNDS / len(arms)
        for number in range(ROUNDS):
            for arm in arms[:: -1 if number % 2 else 1]:
                with arm.turn(server):
                    arm.tally += driving.send(server, [small], rate, turn_s, seed=number)[
                        small.name
                    ]

    idle_cores = len(config["devices"][0]["cores"]) - alone.cpu_s / alone.seconds
    left = idle_cores * bulk_alone.rows / bulk_alone.cpu_s
    print(
        f"Alone, it leaves {idle_cores:.2f} cores, which are worth {left:.0f} bulk rows a second."
    )
    rows = [["arm", "requests", "on time % (95%)", "bulk rows/s"]]
    for arm in arms:
        on_time = arm.tally.attainment().text(100)
        rows.append(
            [arm.name, str(sum(arm.tally.requests)), on_time, f"{arm.rows / arm.seconds:.0f}"]
        )
    print(table(rows), end="\n\n")
    for arm in shared:
        lost = 100 * (alone.tally.attainment().value - arm.tally.attainment().value)
        print_target(lost <= 1, f"{arm.name} costs {lost:.2f} points", "at most 1")
        part = arm.rows / arm.seconds / left
        print_target(part >= 0.7, f"{arm.name} gets {100 * part:.0f}% of what is left", "70%")
