"""ONNX Runtime as the peers and the bare engine all open it."""

from typing import Any

import onnxruntime


def open_session(path: str, threads: int, spin: bool = True) -> Any:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
