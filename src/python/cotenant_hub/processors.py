"""Records how a model's library prepares images, so that images.py can do it with Pillow alone."""

from __future__ import annotations

import io
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cotenant_hub import kinds, samples
from cotenant_hub.graph import FLOAT, Graph
from cotenant_hub.images import Images
from cotenant_hub.layout import Layout
from cotenant_hub.messages import Refusal

Tensors = dict[str, np.ndarray]
Settings = dict[str, Any]
Library = Callable[[Image.Image], Any]


def _unsupported(what: str) -> Refusal:
    return Refusal(f"{what} is not supported; serve this as a Python model (a model.py)")


def _normalising(factor: float, shift: float, mean: Any, deviation: Any) -> Settings:
    """Each value becomes (value * factor + shift - mean) / deviation."""
    mean, deviation = np.broadcast_arrays(np.asarray(mean, float), np.asarray(deviation, float))
    if mean.ndim == 0:
        mean, deviation = np.full(3, mean), np.full(3, deviation)
    if len(mean) not in (1, 3):
        raise _unsupported(f"an image of {len(mean)} channels")
    return {
        "scale": (factor / deviation).tolist(),
        "offset": ((shift - mean) / deviation).tolist(),
        "fill": [0] * len(mean),
    }


def _from_timm(config: dict[str, Any]) -> tuple[Settings, Library]:
    import timm.data

    data = timm.data.resolve_data_config(pretrained_cfg=config.get("pretrained_cfg", config))
    _, height, width = data["input_size"]
    scaled = [math.floor(side / data["crop_pct"]) for side in (width, height)]
    settings = {
        **_normalising(1 / 255, 0, data["mean"], data["std"]),
        "resize": "stretch" if data["crop_mode"] == "squash" else "short side",
        "resize_to": scaled,
        "resample": Image.Resampling[data["interpolation"].upper()].value,
        "size": [width, height],
        "rounds_crop": True,
        "flips_channels": False,
    }
    if data["crop_mode"] == "border":
        settings.update(resize="fit", fill=[round(255 * value) for value in data["mean"]])
    elif data["crop_mode"] != "squash" and scaled[0] != scaled[1]:
        settings.update(resize="cover", resample=Image.Resampling.BILINEAR.value)
    return settings, timm.data.create_transform(**data)


def timm_labels(config: dict[str, Any]) -> list[str]:
    """As the pipeline of transformers names them."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    settings = {**config.get("pretrained_cfg", {}), **config}
    if names := settings.get("label_names") or settings.get("labels"):
        return [str(name) for name in names]
    if subset := infer_imagenet_subset(settings):
        return list(ImageNetInfo(subset).label_descriptions())
    return [f"LABEL_{index}" for index in range(settings["num_classes"])]


def _geometry(family: str, options: dict[str, Any]) -> Settings:
    size, crop = options.get("size") or {}, options.get("crop_size") or {}
    kept = [crop["width"], crop["height"]] if options.get("do_center_crop") else None
    if not options.get("do_resize"):
        rule, scaled = "", [0, 0]
    elif {key for key, value in size.items() if value} == {"shortest_edge"}:
        rule, scaled = "short side", [size["shortest_edge"]] * 2
    elif size.get("width") and size.get("height"):
        rule, scaled = "stretch", [size["width"], size["height"]]
    else:
        raise _unsupported(f"preprocessor_config.json: the size {size}")
    if family == "ConvNext" and rule == "short side":
        kept = kept or scaled
        if scaled[0] < 384:
            scaled = [int(side / options["crop_pct"]) for side in scaled]
        else:
            rule = "stretch"
    elif family == "PoolFormer" and rule and options.get("crop_pct"):
        rule = "short side" if scaled[0] == scaled[1] else rule
        scaled = [int(side / options["crop_pct"]) for side in scaled]
    elif family == "Levit" and rule == "short side":
        scaled = [int(256 / 224 * side) for side in scaled]
    if not kept and rule != "stretch":
        raise _unsupported(
            "preprocessor_config.json: leaving images of many sizes (do_center_crop)"
        )
    return {"resize": rule, "resize_to": scaled, "size": kept or scaled}


def _from_transformers(files: Path) -> tuple[Settings, Library]:
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(
        files, use_fast=False, trust_remote_code=False
    )
    options = json.loads(processor.to_json_string())
    family = type(processor).__name__.partition("ImageProcessor")[0]
    mean, deviation = 0, 1
    if options.get("do_normalize") and family != "MobileViT":
        mean, deviation = options["image_mean"], options["image_std"]
    rescales = options.get("do_rescale")
    shift = -1 if rescales and options.get("rescale_offset") else 0
    normalising = _normalising(options["rescale_factor"] if rescales else 1, shift, mean, deviation)
    if options.get("include_top"):  # EfficientNet's divides twice.
        for key in ("scale", "offset"):
            normalising[key] = np.divide(normalising[key], options["image_std"]).tolist()
    settings = {
        **normalising,
        **_geometry(family, options),
        "resample": options.get("resample", Image.Resampling.BILINEAR.value),
        "rounds_crop": False,
        "flips_channels": bool(options.get("do_flip_channel_order")),
    }
    return settings, lambda image: processor(images=image)["pixel_values"][0]


class ImagePreparation:
    input_names = ["pixel_values"]
    max_tokens = pad_id = prompt_tokens = 0

    def __init__(self, files: Path, layout: Layout, folder: Path) -> None:
        """Reads the settings in `files`, and writes what prepare.py needs in `folder`."""
        is_timm = kinds.is_timm(layout.config)
        settings, self._library = (
            _from_timm(layout.config) if is_timm else _from_transformers(files)
        )
        (folder / "images.json").write_text(json.dumps(settings))
        self._ours = Images(settings)
        self._shape = [len(settings["scale"]), *reversed(settings["size"])]
        self.samples = samples.photographs()

    def declare(self, g: Graph) -> None:
        g.input("pixel_values", FLOAT, ["batch", *self._shape])

    def checked_rows(self) -> tuple[list[Tensors], str]:
        """Compares our pixel values with the library's. Returns rows to try."""
        rows = []
        for size in ((403, 301), (97, 150), (517, 333)):
            file = samples.photograph(*size)
            ours = self._ours.prepare(np.array([file], object))["pixel_values"]
            image = Image.open(io.BytesIO(file)).convert("L" if self._shape[0] == 1 else "RGB")
            theirs = np.asarray(self._library(image))[None]
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-4, atol=1e-4):
                raise _unsupported("what preprocessor_config.json has its image processor do")
            rows.append({"pixel_values": ours})
        return rows, f"{len(rows)} images, alone and in a batch"

    def join(self, rows: list[Tensors]) -> Tensors:
        return {"pixel_values": np.concatenate([row["pixel_values"] for row in rows])}
