"""Jobs that show whether they are running, and ways to watch them."""

import os
import sys
import time
from pathlib import Path

from harness.product import wait_until

# Writes its pid to the file, then a byte every few milliseconds. It ends by itself once the file
# is gone, or after two minutes, wherever in the process tree it has got to.
BEAT = """
import os, sys, time
end = time.monotonic() + 120
with open(sys.argv[1], "wb", buffering=0) as out:
    out.write(b"%d\\n" % os.getpid())
    while os.path.exists(sys.argv[1]) and time.monotonic() < end:
        out.write(b".")
        time.sleep(0.003)
"""


class Beat:
    def __init__(self, file):
        self.file = file
        script = file.with_suffix(".py")
        script.write_text(BEAT)
        self.command = [sys.executable, "-S", str(script), str(file)]
        self.shell = " ".join(self.command)

    @property
    def pid(self):
        wait_until(
            lambda: self.file.exists() and b"." in self.file.read_bytes(), "the job to start"
        )
        return int(self.file.read_bytes().split()[0])

    def moves_within(self, seconds):
        before = self.file.stat().st_size
        time.sleep(seconds)
        return self.file.stat().st_size > before

    def wait_running(self):
        wait_until(lambda: self.pid and self.moves_within(0.05), "the job to run", 10)

    def wait_stopped(self):
        wait_until(lambda: state_of(self.pid) == "T", "the job to stop", 10)

    def end(self):
        self.file.unlink(missing_ok=True)


def _stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()


def state_of(pid):
    try:
        return _stat(pid)[0]
    except (FileNotFoundError, ProcessLookupError):
        return "gone"


def parent_of(pid):
    return int(_stat(pid)[1])


def cpu_seconds(pid):
    return sum(map(int, _stat(pid)[11:13])) / os.sysconf("SC_CLK_TCK")
