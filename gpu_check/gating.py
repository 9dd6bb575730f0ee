"""A job computes the same behind the launch gate, while traffic pauses it, as on its own."""

import subprocess
import sys
from contextlib import ExitStack
from typing import Any

from gpu_check.colocation import WHOLE_DEVICE, rate_of
from gpu_check.rig import Rig
from gpu_check.trainers import mps_daemon


def check_gating(rig: Rig) -> None:
    model, rate = rig.models[0], rate_of(rig)
    workout = [sys.executable, "-m", "gpu_check.workout", rig.settings.device]
    with ExitStack() as stack:

        def start(command: list[str]) -> "subprocess.Popen[str]":
            job = subprocess.Popen(
                command, stdout=subprocess.PIPE, text=True, env=rig.environment()
            )
            stack.callback(job.terminate)
            return job

        alone = start(workout)
        mps = stack.enter_context(mps_daemon(rig))
        # With no SLO, every request pauses the job.
        entry = rig.entry(model, rate=rate)
        server = stack.enter_context(rig.serve("gating", [entry], WHOLE_DEVICE, mps=mps))
        gated = start(server.run_command(*workout))
        seen: list[Any] = []
        while gated.poll() is None:
            rig.load(server, model, rate, 0.5, seed=len(seen))
            seen += server.jobs("list")
        asleep_s = server.metric("governor_asleep_seconds_total")
        expected, found = (job.communicate()[0].strip() for job in (alone, gated))
    if alone.returncode != 0 or gated.returncode != 0 or found != expected:
        raise RuntimeError(f"the job gave '{expected}' alone, and '{found}' under cotenant")
    print(f"The job slept for {asleep_s:.1f} s, and computed just what it does alone.")
    if rig.settings.on_gpu:
        gpu = seen[-1]["gpu"]
        print(f"It was paused by {gpu['pausing']}, and made at least {gpu['launches']} launches.")
