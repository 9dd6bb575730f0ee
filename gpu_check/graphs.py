"""Models must answer rightly whether or not their runs can be replayed as CUDA graphs."""

import re

import numpy as np

from gpu_check.rig import Rig


def check_graphs(rig: Rig) -> None:
    answers = dict(np.load(rig.folder / "awkward.npz"))
    inputs = answers.pop("inputs")
    declared = [{"name": "x", "datatype": "FP32", "shape": list(inputs.shape[1:])}]
    entries = [
        {"name": name, "path": rig.folder / f"{name}.pt", "max_batch": 1, "inputs": declared}
        for name in answers
    ]
    with rig.serve("graphs", entries, {}) as server:
        for name, expected in answers.items():
            found = [next(iter(server.infer(name, {"x": one}).values())) for one in inputs]
            error = np.abs(np.stack(found) - expected).max() / np.abs(expected).max()
            if not error <= rig.settings.tolerance:
                raise RuntimeError(f"{name} is {error:.1e} from PyTorch")
            why_not = re.search(rf"{name}\.pt is (launched .*)", server.log.read_text())
            print(f"{name} agrees with PyTorch" + (f", and is {why_not[1]}" if why_not else ""))
