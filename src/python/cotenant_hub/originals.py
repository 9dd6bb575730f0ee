"""The original network, in PyTorch: loaded from safetensors, and with no code but its library's."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from cotenant_hub import kinds
from cotenant_hub.graph import OPSET
from cotenant_hub.layout import Layout
from cotenant_hub.messages import Refusal

Tensors = dict[str, np.ndarray]

# Those of a pretrained_cfg that shape the network.
_TIMM_KEYS = ("num_classes", "input_size", "fixed_input_size", "first_conv", "classifier")


def _load_timm(folder: Path, config: dict[str, Any]) -> Any:
    import safetensors.torch
    import timm

    name = config["architecture"]
    if not timm.is_model(name) or ":" in name:
        raise Refusal(f"timm {timm.__version__} has no architecture {name}; upgrade timm")
    arguments = config.get("model_args") or {}
    for key in arguments:
        # Such an argument can name a pickle or a download.
        if "checkpoint" in key or "pretrained" in key:
            raise Refusal(f"config.json: the setting model_args.{key} is not supported")
    # Given a folder, some releases of timm would unpickle its files.
    weights: dict[str, Any] = {}
    for file in folder.glob("*.safetensors"):
        weights.update(safetensors.torch.load_file(file))
    stated = {**config.get("pretrained_cfg", {}), **config}
    settings = {key: stated[key] for key in _TIMM_KEYS if key in stated}
    settings["state_dict"] = weights
    return timm.create_model(name, pretrained=True, pretrained_cfg=settings, **arguments)


def _load_transformers(folder: Path, layout: Layout) -> Any:
    import transformers

    if layout.takes_images:
        loader = transformers.AutoModelForImageClassification
    elif not layout.pooling:
        loader = transformers.AutoModelForSequenceClassification
    elif layout.config.get("model_type") in ("t5", "mt5", "umt5"):
        loader = transformers.AutoModelForTextEncoding
    else:
        loader = transformers.AutoModel
    model, report = loader.from_pretrained(
        folder,
        use_safetensors=True,
        trust_remote_code=False,
        attn_implementation="eager",
        dtype=torch.float32,
        output_loading_info=True,
    )
    # transformers would make them up.
    missing = [key for key in report["missing_keys"] if not (layout.pooling and "pooler." in key)]
    if missing:
        raise Refusal(f"its weights lack {min(missing)}, which {type(model).__name__} needs")
    model.config.use_cache = False
    return model


class Original(torch.nn.Module):
    """Gives the tokens' states if the model pools them, or else logits."""

    def __init__(self, folder: Path, layout: Layout, input_names: list[str]) -> None:
        super().__init__()
        self._is_timm = kinds.is_timm(layout.config)
        self._output = "last_hidden_state" if layout.pooling else "logits"
        self.model = (
            _load_timm(folder, layout.config)
            if self._is_timm
            else _load_transformers(folder, layout)
        )
        taken = inspect.signature(self.model.forward).parameters
        self._names = [name for name in input_names if name != "token_type_ids" or name in taken]
        self.eval().requires_grad_(False)

    def forward(self, *inputs: Any) -> Any:
        if self._is_timm:
            return self.model(*inputs)
        return self.model(**dict(zip(self._names, inputs)), return_dict=True)[self._output]

    def _arguments(self, inputs: Tensors) -> tuple[Any, ...]:
        return tuple(torch.from_numpy(inputs[name]) for name in self._names)

    def run(self, inputs: Tensors) -> np.ndarray:
        with torch.no_grad():
            return self(*self._arguments(inputs)).numpy()

    def export(self, inputs: Tensors, folder: Path, by_tracing: bool) -> Any:
        """Tracing takes seconds. torch.export takes much longer, and follows more models."""
        axes = {0: "batch"} if "pixel_values" in inputs else {0: "batch", 1: "length"}
        options: dict[str, Any]
        if by_tracing:
            options = {"opset_version": OPSET, "dynamic_axes": dict.fromkeys(self._names, axes)}
        else:
            free = dict.fromkeys(axes, torch.export.Dim.AUTO)
            options = {"opset_version": 18, "dynamic_shapes": ((free,) * len(self._names),)}
        folder.mkdir()
        with torch.no_grad():
            torch.onnx.export(
                self,
                self._arguments(inputs),
                str(folder / "model.onnx"),
                input_names=self._names,
                output_names=[self._output],
                dynamo=not by_tracing,
                verbose=False,
                **options,
            )
        return onnx.load(folder / "model.onnx")
