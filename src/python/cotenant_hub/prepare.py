"""The Python model that turns a hub model's texts or images into the inputs of its network.

The folder that it is opened in is the converted model's.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import triton_python_backend_utils as pb_utils


def _task(folder: Path) -> str:
    return json.loads((folder / "hub.json").read_bytes())["task"]


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config: Any) -> Any:
        folder = Path(pb_utils.get_model_dir())
        config.set_max_batch_size(0)
        if _task(folder) == "image-classification":
            settings = json.loads((folder / "images.json").read_bytes())
            dims = [-1, len(settings["scale"]), *reversed(settings["size"])]
            config.add_input({"name": "image", "data_type": "TYPE_STRING", "dims": [-1]})
            config.add_output({"name": "pixel_values", "data_type": "TYPE_FP32", "dims": dims})
            return config
        dims = [-1, 2] if _task(folder) == "reranking" else [-1]
        config.add_input({"name": "text", "data_type": "TYPE_STRING", "dims": dims})
        for name in ("input_ids", "token_type_ids", "lengths"):
            config.add_output({"name": name, "data_type": "TYPE_INT64", "dims": [-1]})
        return config

    def initialize(self, arguments: dict[str, str]) -> None:
        folder = Path(pb_utils.get_model_dir())
        self._preparer: Any
        if _task(folder) == "image-classification":
            from cotenant_hub.images import Images

            self._preparer = Images(json.loads((folder / "images.json").read_bytes()))
        else:
            from cotenant_hub.texts import Texts

            self._preparer = Texts(folder, json.loads((folder / "texts.json").read_bytes()))

    def _answer(self, request: Any) -> Any:
        (rows,) = request.inputs()
        try:
            outputs = self._preparer.prepare(rows.as_numpy())
        except ValueError as error:
            refusal = pb_utils.TritonError(str(error), pb_utils.TritonError.INVALID_ARG)
            return pb_utils.InferenceResponse([], refusal)
        return pb_utils.InferenceResponse([pb_utils.Tensor(*item) for item in outputs.items()])

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]
