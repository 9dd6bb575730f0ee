"""Prepares the process in which a model is to run, and then serves the model."""

from __future__ import annotations

import faulthandler
import io
import os
import signal
import sys

from cotenant_model import descriptors, notices, thread_pools
from cotenant_model.environment import interpreter_for
from cotenant_model.messages import Opening, Refusal

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main(is_packed: bool) -> None:
    try:
        opening = _read_opening()
        if not is_packed and (packed := interpreter_for(opening)):
            _enter(*packed)
        _prepare_process()
        _require_numpy(is_packed)
        from cotenant_model.serving import Worker

        Worker(descriptors.CHANNEL).serve(opening)
    except Refusal as refusal:
        notices.send(notices.REFUSED, str(refusal))
        sys.stdout.flush()
        os._exit(2)


def _read_opening() -> Opening:
    texts = os.fsdecode(
        os.pread(descriptors.DESCRIPTION, os.fstat(descriptors.DESCRIPTION).st_size, 0)
    ).split("\0")
    context = dict(zip(texts[::2], texts[1::2]))
    source, device = context.pop("source"), context.pop("device")
    return Opening(f"/proc/self/fd/{descriptors.CODE}", source, context, device == "gpu")


def _enter(interpreter: str, environment: dict[str, str]) -> None:
    try:
        os.execve(interpreter, [interpreter, sys.argv[0], "--packed"], environment)
    except OSError as error:
        raise Refusal(f"the interpreter of its packed environment cannot run: {error}") from None


def _prepare_process() -> None:
    os.close(descriptors.DESCRIPTION)
    for descriptor in (descriptors.CHANNEL, descriptors.NOTICES, descriptors.CODE):
        os.set_inheritable(descriptor, False)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    faulthandler.enable()

    # A service manager signals every process of the server, whose drain needs its models. Unlike an
    # ignored signal, a handled one still ends the programs that the model starts.
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)
    # They are blocked meanwhile, or a fork that is terminated at once would lose its signal.
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS),
        after_in_parent=_unblock_stop_signals,
        after_in_child=_restore_stop_signals,
    )

    thread_pools.limit_to(int(os.environ["PYTHON_CPU_COUNT"]))


def _unblock_stop_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)


def _restore_stop_signals() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    _unblock_stop_signals()


def _require_numpy(is_packed: bool) -> None:
    try:
        import numpy  # noqa: F401
    except ImportError as error:
        cause = str(error).strip().splitlines()[-1]
        advice = (
            "add it to the packed environment"
            if is_packed
            else f"run `{sys.executable} -m pip install numpy`, or set $COTENANT_PYTHON to an "
            "interpreter that has it"
        )
        raise Refusal(
            f"it needs NumPy, which {sys.executable} cannot import ({cause}); {advice}"
        ) from None
