"""Starts and ends the check's trainers, and the MPS daemon that some of them share."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpu_check.rig import Rig
from harness.colocation import Trainer
from harness.product import Server, wait_until

WARM_STEPS = 5


class CheckTrainer(Trainer):
    """It is never stopped or killed with work on the GPU, which could harm MPS's other clients."""

    def __init__(
        self, rig: Rig, name: str, governor: Server | None = None, mps: Path | None = None
    ) -> None:
        checkpoint = rig.folder / f"{name}.checkpoint"
        command = [sys.executable, "-m", "gpu_check.train", rig.settings.device, str(checkpoint)]
        if governor:
            command = governor.run_command(*command, options=["--name", name, "--restartable"])
        pipes = rig.environment(mps)["CUDA_MPS_PIPE_DIRECTORY"]
        log = rig.folder / f"{name}.train.log"
        super().__init__(["env", f"CUDA_MPS_PIPE_DIRECTORY={pipes}", *command], log)

    def __enter__(self) -> "CheckTrainer":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def steps(self) -> list[tuple[float, int]]:
        """When each step ended, and the step that its process had started from."""
        lines = (line.split() for line in self.log.read_text().split("\n")[:-1])
        return [(float(words[1]), int(words[3])) for words in lines]

    def wait_until_warm(self) -> None:
        def warm() -> bool:
            if self.process.poll() is not None:
                raise RuntimeError(f"the trainer of {self.log.name} exited")
            return len(self.steps()) >= WARM_STEPS

        wait_until(warm, "the trainer to start", 90)

    def signal(self, number: int) -> None:
        self.process.send_signal(signal.SIGUSR1 if number == signal.SIGSTOP else signal.SIGUSR2)

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(15)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


@contextmanager
def mps_daemon(rig: Rig) -> Iterator[Path | None]:
    """The folder of a private daemon's pipes, or None where there can be none."""
    control = shutil.which("nvidia-cuda-mps-control")
    if not rig.mps_works or not control:
        print("There is no MPS here, so this goes without it.")
        yield None
        return
    pipes = rig.folder / "mps"
    pipes.mkdir(exist_ok=True)
    environment = {**rig.environment(pipes), "CUDA_MPS_LOG_DIRECTORY": str(pipes)}
    with (rig.folder / "mps.log").open("a") as log:
        daemon = subprocess.Popen(
            [control, "-f"], stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
        )

    def ask(command: str) -> bool:
        asked = subprocess.run(
            [control],
            input=f"{command}\n".encode(),
            capture_output=True,
            env=environment,
            timeout=10,
        )
        return asked.returncode == 0

    try:
        wait_until(lambda: daemon.poll() is not None or ask("get_server_list"), "MPS", 10)
        if daemon.poll() is not None:
            print("The MPS daemon would not start, so this goes without it; see mps.log.")
        yield pipes if daemon.poll() is None else None
    finally:
        with suppress(subprocess.TimeoutExpired):
            ask("quit -t 5")
            daemon.wait(10)
        daemon.terminate()
