"""Runs `cotenant_hub` for a server: run_converter.py SERVER_PID ARGUMENT...

As a script, this has its own folder on the path, and not the working one, which may be a model's.
"""

import ctypes
import os
import runpy
import signal
import sys
from contextlib import suppress
from pathlib import Path

PR_SET_PDEATHSIG = 1

# As for a trial worker: when memory runs out, the kernel takes this before a worker that serves.
OOM_SCORE = 500


def isolate_from_server(server: int) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != server and not Path(f"/proc/{server}").exists():
        sys.exit(1)
    # The server's ports are not closed on exec.
    os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    with suppress(OSError):
        score = Path("/proc/self/oom_score_adj")
        score.write_text(str(min(int(score.read_text()) + OOM_SCORE, 1000)))


if __name__ == "__main__":
    isolate_from_server(int(sys.argv.pop(1)))
    sys.path.insert(0, str(Path(__file__).resolve().parent))  # PYTHONSAFEPATH leaves it out.
    runpy.run_module("cotenant_hub", run_name="__main__", alter_sys=True)
