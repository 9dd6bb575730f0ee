"""A job that spins, and writes the time into a shared file as often as it can.

usage: heartbeat.py FILE WORKERS
"""

import mmap
import os
import sys
import time

SLOT = 8  # Doubles between workers, so that each has a cache line of its own.


def main() -> None:
    with open(sys.argv[1], "r+b") as file:
        beats = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
    worker = 0
    while worker + 1 < int(sys.argv[2]) and os.fork() == 0:
        worker += 1
    while True:
        beats[worker * SLOT] = time.monotonic()


if __name__ == "__main__":
    main()
