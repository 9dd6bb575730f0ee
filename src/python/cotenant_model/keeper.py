"""Sees to it that neither the interpreter nor anything that it starts outlives the worker."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import select
import signal
from typing import NoReturn

from cotenant_model import descriptors, notices

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def fork_interpreter() -> None:
    """Returns in the child. This process stays behind as the parent of all orphans."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > descriptors.CODE:
            with contextlib.suppress(OSError):
                os.close(descriptor)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    interpreter = os.fork()
    if interpreter == 0:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        notices.send(notices.STARTED, str(os.getpid()))
    else:
        os.close(descriptors.CHANNEL)
        _keep(interpreter)


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _keep(interpreter: int) -> NoReturn:
    status = _wait(interpreter)
    # The children of each that dies come here in their turn.
    with contextlib.suppress(ChildProcessError):
        while True:
            for child in _children():
                with contextlib.suppress(OSError):
                    os.kill(child, signal.SIGKILL)
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0] != 0:
                pass
    notices.send(notices.ENDED, str(status))
    os._exit(0)


def _wait(interpreter: int) -> int:
    """Returns the interpreter's status. It is killed when the worker's end of the socket closes."""
    woken, waker = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        child, status = os.waitpid(-1, os.WNOHANG)
        if child == interpreter:
            return status
        if child != 0:
            continue
        if descriptors.NOTICES in select.select([descriptors.NOTICES, woken], [], [])[0]:
            os.kill(interpreter, signal.SIGKILL)
            return os.waitpid(interpreter, 0)[1]
        os.read(woken, 4096)


def _children() -> list[int]:
    children = []
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError), open(path, "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(path.split("/")[2]))
    return children
