"""Sizes the thread pools that no environment variable reaches."""

from __future__ import annotations

import functools
import os
import sys
from importlib import util
from importlib.machinery import ModuleSpec
from typing import Any

_SESSIONS = "onnxruntime.capi.onnxruntime_inference_collection"


def limit_to(cores: int) -> None:
    os.cpu_count = lambda: cores  # Python 3.13 does this by itself.
    sys.meta_path.insert(0, _OnnxRuntimeFinder(cores))


class _OnnxRuntimeFinder:
    """Left alone, ONNX Runtime pins a spinning thread to each core of the machine."""

    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._is_finding = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != _SESSIONS or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec: Any = util.find_spec(name)
        finally:
            self._is_finding = False
        if spec is not None:
            spec.loader.exec_module = functools.partial(self._load, spec.loader.exec_module)
        return spec

    def _load(self, exec_module: Any, module: Any) -> None:
        exec_module(module)
        original = module.InferenceSession.__init__

        @functools.wraps(original)
        def sized(
            session: Any, path_or_bytes: Any, sess_options: Any = None, *more: Any, **named: Any
        ) -> None:
            options = sess_options or module.C.SessionOptions()
            options.intra_op_num_threads = options.intra_op_num_threads or self._cores
            original(session, path_or_bytes, options, *more, **named)

        module.InferenceSession.__init__ = sized
