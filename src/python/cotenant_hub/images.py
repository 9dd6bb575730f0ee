"""Turns image files into pixel values, as the model's own library does."""

from __future__ import annotations

import base64
import binascii
import io
import warnings
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
MAX_PIXELS = 64_000_000
# Scaling a thin image's short side up makes its long side enormous.
MAX_ASPECT = 200

_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class _BadImage(Exception):
    """The message continues "the image"."""


def _open(data: bytes) -> Image.Image:
    """Reads only the header."""
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        if data.startswith((b"http://", b"https://", b"file:")):
            raise _BadImage("is a URL, which is never fetched; send the image itself") from None
    if data.startswith(b"data:"):
        data = data.partition(b",")[2]
    try:
        text = data.translate(_URL_SAFE, b" \t\r\n=")
        data = base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except (binascii.Error, UnidentifiedImageError):
        raise _BadImage(
            "is not a JPEG, PNG, WebP, GIF, BMP or TIFF file, as raw bytes, base64 or a data: URL"
        ) from None


def _refuse_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise _BadImage(f"is too large: {width} x {height} pixels, over {MAX_PIXELS:,}")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise _BadImage(f"is too thin: {width} x {height} pixels, over {MAX_ASPECT} to 1")


def _decode(data: bytes, mode: str) -> Image.Image:
    """Turns the image upright and drops any transparency, as `load_image` of transformers does."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            image = _open(data)
            _refuse_size(*image.size)
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return image if image.mode == mode else image.convert(mode)
        except _BadImage:
            raise
        except Image.DecompressionBombError:
            raise _BadImage(f"is too large: over {MAX_PIXELS:,} pixels") from None
        except Exception as error:  # Pillow's decoders raise many kinds.
            raise _BadImage(f"is broken: {error}") from None


class Images:
    """`settings` is what processors.py wrote. Its sizes are a width and a height."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._scale = np.array(settings["scale"], np.float32).reshape(-1, 1, 1)
        self._offset = np.array(settings["offset"], np.float32).reshape(-1, 1, 1)
        self._mode = "L" if len(self._scale) == 1 else "RGB"

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        rule, (to_width, to_height) = self._settings["resize"], self._settings["resize_to"]
        if rule == "stretch":
            return to_width, to_height
        if rule == "short side":
            long = int(to_width * max(width, height) / min(width, height))
            return (to_width, long) if width <= height else (long, to_width)
        ratio = (min if rule == "cover" else max)(width / to_width, height / to_height)
        return max(1, round(width / ratio)), max(1, round(height / ratio))

    def _margin(self, length: int, kept: int) -> int:
        """What is cut from the start of an axis. It is below 0 if the axis is padded."""
        if length < kept:
            return -((kept - length) // 2)
        return round((length - kept) / 2) if self._settings["rounds_crop"] else (length - kept) // 2

    def _pixels(self, image: Image.Image) -> np.ndarray:
        settings = self._settings
        if settings["resize"]:
            image = image.resize(self._resized(*image.size), settings["resample"])
        width, height = settings["size"]
        canvas = Image.new(self._mode, (width, height), tuple(settings["fill"]))
        canvas.paste(
            image, (-self._margin(image.width, width), -self._margin(image.height, height))
        )
        pixels = np.asarray(canvas).reshape(height, width, -1).transpose(2, 0, 1)
        return pixels[::-1] if settings["flips_channels"] else pixels

    def prepare(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """Raises ValueError for a bad image."""
        width, height = self._settings["size"]
        values = np.empty((len(images), len(self._scale), height, width), np.float32)
        for row, data in enumerate(images):
            try:
                values[row] = self._pixels(_decode(data, self._mode))
            except _BadImage as error:
                raise ValueError(f"row {row}: the image {error}") from None
        values *= self._scale
        values += self._offset
        return {"pixel_values": values}
