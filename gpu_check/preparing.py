"""The first stages: build the plug-in, export the models, and run `doctor`."""

import ctypes
import json
import os
import subprocess
import sys
from contextlib import ExitStack

import numpy as np

from gpu_check.rig import Rig
from harness.models import Model
from harness.product import COTENANT, cotenant, cotenant_json

WITHOUT_GPU = "--cpu checks without a GPU"


def need_driver() -> None:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise RuntimeError(f"there is no NVIDIA driver ({error}); {WITHOUT_GPU}") from error


def build_and_export(rig: Rig) -> None:
    if rig.settings.on_gpu:
        need_driver()
    engines = rig.folder / "engines"
    os.environ["COTENANT_TORCH_ENGINE"] = str(engines / "engine-torch.so")
    commands = {
        "build": [COTENANT.with_name("cotenant-build-torch"), sys.executable, engines],
        "export": [sys.executable, "-m", "gpu_check.networks", rig.settings.device, rig.folder],
    }
    with ExitStack() as stack:
        running = {}
        for name, command in commands.items():
            log = stack.enter_context((rig.folder / f"{name}.log").open("w"))
            running[name] = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
            stack.callback(running[name].terminate)
        for name, process in running.items():
            if process.wait() != 0:
                raise RuntimeError((rig.folder / f"{name}.log").read_text())

    images = np.load(rig.folder / "answers.npz")["images"]
    samples = [{"image": image[None]} for image in images]
    for name, source in json.loads((rig.folder / "sources.json").read_text()).items():
        model = Model(name, rig.folder / f"{name}.pt", source, samples)
        content = {"content": images[0].ravel().tolist(), "shape": images[0].shape}
        model.input_data.write_text(json.dumps({"data": [{"image": content}]}))
        rig.models.append(model)
    built = next(x for x in (rig.folder / "build.log").read_text().split("\n") if "PyTorch" in x)
    print(f"The plug-in is built against {built.removeprefix('-- ')}.")
    print("Models:", ", ".join(f"{model.name} ({model.source})" for model in rig.models))


def doctor(rig: Rig) -> None:
    result = cotenant("doctor", "--json", "--socket", rig.folder / "doctor.sock")
    (rig.folder / "doctor.json").write_text(result.stdout)
    if not result.stdout:
        raise RuntimeError(result.stderr)
    report = json.loads(result.stdout)
    print(f"cuda: {json.dumps(report['cuda'])}")
    for name, found in report.items():
        if isinstance(found, dict) and "ok" in found:
            print(f"{name}: {'ok' if found['ok'] else 'NO'}: {found['summary']}")
    if not rig.settings.on_gpu:
        rig.units = min(2, len(os.sched_getaffinity(0)))
        return
    if not report["cuda"]["available"]:
        raise RuntimeError(f"{report['cuda']['reason']}; {WITHOUT_GPU}")
    rig.mps_works = report["mps"]["ok"]
    gpu = report["cuda"]["gpus"][0]
    if "problem" in gpu:
        # A daemon that cannot serve its clients hides the GPU from them.
        print("Asking again without MPS.")
        rig.mps_works = False
        again = cotenant_json("doctor", env={**rig.environment(), "PATH": str(rig.folder)})
        gpu = again["cuda"]["gpus"][0]
    if "problem" in gpu:
        raise RuntimeError(gpu["problem"])
    rig.uuid, rig.units = gpu["uuid"], gpu["units"]
