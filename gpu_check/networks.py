"""Exports the networks that the check serves, with PyTorch's own answers for a few images.

usage: python -m gpu_check.networks DEVICE FOLDER

The weights are random, since the host is offline. That changes nothing about their speed.
"""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from gpu_check.awkward import export_awkward
from gpu_check.settings import BY_DEVICE, Settings

IMAGES = 4


class FromBytes(nn.Module):
    """Takes images as bytes, so that the network's speed is measured and not the socket's."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Any) -> Any:
        return self.network(image.float() / 128 - 1)


def stand_in(depth: int, width: int) -> Any:
    layers = [nn.Conv2d(3, width, 7, stride=4, padding=3, bias=False)]
    for index in range(depth):
        stride = 2 if index in (depth // 3, 2 * depth // 3) else 1
        convolution = nn.Conv2d(width, width, 3, stride, padding=1, bias=False)
        nn.init.kaiming_normal_(convolution.weight)
        layers += [convolution, nn.BatchNorm2d(width), nn.ReLU()]
    pooled = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000, bias=False)]
    return nn.Sequential(*layers, *pooled)


def network(name: str) -> tuple[Any, str]:
    """With its source: torchvision, or a plain stack of convolutions where that is absent."""
    if name == "stand-in":
        return stand_in(3, 16), "stand-in"
    try:
        import torchvision
    except (ImportError, RuntimeError):
        sizes = {"resnet50": (40, 128), "densenet121": (100, 64), "mobilenet_v2": (50, 32)}
        return stand_in(*sizes.get(name, (8, 32))), "stand-in"
    made = torchvision.models.get_model(name, weights=None)
    # In an untrained network the last bias can drown all that depends on the image.
    nn.init.zeros_([m for m in made.modules() if getattr(m, "bias", None) is not None][-1].bias)
    return made, "torchvision"


def export(settings: Settings, folder: Path) -> None:
    torch.manual_seed(1)
    side = settings.image_side
    noise = torch.rand(IMAGES, 3, side, side) * 2 - 1
    # Random networks tell little apart but contrast.
    contrast = 127 / 2 ** torch.arange(IMAGES).view(-1, 1, 1, 1)
    images = (128 + noise * contrast).to(torch.uint8)
    sources = {}
    answers: dict[str, Any] = {}
    for name in settings.networks:
        made, sources[name] = network(name)
        model = FromBytes(made).eval()
        with torch.no_grad():
            torch.jit.trace(model, images[:1], check_trace=False).save(folder / f"{name}.pt")
            answers[name] = model.to(settings.device)(images.to(settings.device)).cpu().numpy()
    export_awkward(folder)
    np.savez(folder / "answers.npz", images=images.numpy(), **answers)
    (folder / "sources.json").write_text(json.dumps(sources))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    export(BY_DEVICE[sys.argv[1]], Path(sys.argv[2]))
