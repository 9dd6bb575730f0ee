"""Preparing texts and images: the same tokens at a bounded cost, and quick refusals."""

import base64
import json
import os
import random
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hub_folders import TEXTS, as_bytes, awkward_images, encoded, word_pieces
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from cotenant_hub import samples
from cotenant_hub.images import Images
from cotenant_hub.texts import Texts
from harness.product import ROOT

LIMIT = 32
ONE = [{"id": 2, "type": 0}, {"text": 0, "type": 0}, {"id": 3, "type": 0}]
TWO = [*ONE, {"text": 1, "type": 1}, {"id": 3, "type": 1}]


def trained(model, trainer, splitter):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = splitter
    tokenizer.train_from_iterator([samples.long_text(1), *TEXTS[:-1], "a" * 30], trainer)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer


@pytest.fixture(scope="module", params=["WordPiece", "BPE", "Unigram"])
def tokenizer(request):
    options = {"vocab_size": 400, "show_progress": False, "special_tokens": ["<unk>"]}
    if request.param == "BPE":
        return trained(models.BPE(), trainers.BpeTrainer(**options), pre_tokenizers.ByteLevel())
    if request.param == "Unigram":
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **options)
        return trained(models.Unigram(), trainer, pre_tokenizers.Metaspace())
    return word_pieces()


def texts_for(tokenizer, folder, template, side="right"):
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"max_tokens": LIMIT, "keeps_end": side == "left", "template": template}
    return Texts(folder, {**settings, "prompt": "", "splits_special_tokens": False})


def random_text(draw):
    """Runs of words, spaces, one letter and Japanese, which a window may cut anywhere."""
    runs = [samples.long_text(1), " ", "a", "今日は雨", "é, "]
    lengths = (0, 3, 20, 99, 101, 1270, 3000)
    return "".join((draw.choice(runs) * 3000)[: draw.choice(lengths)] for _ in range(3))


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_text_gets_the_tokens_that_truncating_all_of_it_gives(tokenizer, tmp_path, side):
    draw = random.Random(1)
    texts = texts_for(tokenizer, tmp_path, ONE, side)
    for text in (random_text(draw) for _ in range(60)):
        ids = tokenizer.encode(text, add_special_tokens=False).ids
        kept = ids[: LIMIT - 2] if side == "right" else ids[2 - LIMIT :]
        assert texts.prepare(as_bytes([text]))["input_ids"].tolist() == [2, *kept, 3]


def test_a_pair_is_truncated_longest_first(tokenizer, tmp_path):
    draw = random.Random(2)
    texts = texts_for(tokenizer, tmp_path, TWO)
    for pair in ((random_text(draw), random_text(draw)) for _ in range(60)):
        first, second = (tokenizer.encode(text, add_special_tokens=False).ids for text in pair)
        loser_of_ties = second if len(second) < len(first) else first
        while len(first) + len(second) > LIMIT - 3:
            (loser_of_ties if len(first) == len(second) else max(first, second, key=len)).pop()
        prepared = texts.prepare(as_bytes([pair]))
        assert prepared["input_ids"].tolist() == [2, *first, 3, *second, 3]
        assert prepared["token_type_ids"].sum() == len(second) + 1


@pytest.mark.parametrize("text, most", [("some words ", 2000), (" ", 4_000_000)])
def test_a_long_text_is_not_read_whole(tmp_path, text, most):
    class Counting:
        characters = 0

        def encode(self, part, **options):
            self.characters += len(part)
            return word_pieces().encode(part[:2000], **options)

    texts = texts_for(word_pieces(), tmp_path, ONE)
    texts._tokenizer = Counting()
    texts.prepare(as_bytes([text * 5_000_000]))
    assert texts._tokenizer.characters < most


def test_a_bad_text_is_named(tmp_path):
    with pytest.raises(ValueError, match="^row 1: the text is not valid UTF-8, at byte 2"):
        rows = np.array([[b"a", b"b"], [b"a", b"ab\xff"]], object)
        texts_for(word_pieces(), tmp_path, TWO).prepare(rows)
    with pytest.raises(ValueError, match="^row 1: the text has no tokens"):
        texts_for(word_pieces(), tmp_path, ONE[1:2]).prepare(as_bytes(["a", ""]))


SETTINGS = {"resize": "short side", "resize_to": [9, 9], "size": [8, 8], "resample": 2}
SETTINGS |= {"scale": [1] * 3, "offset": [0] * 3, "fill": [0] * 3}
SETTINGS |= {"rounds_crop": False, "flips_channels": False}
FILES = awkward_images()


def pixels(*files):
    return Images(SETTINGS).prepare(np.array(files, object))["pixel_values"]


def png_header(width, height):
    """A PNG that claims this size, and whose pixels cannot be decoded."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


@pytest.mark.parametrize("name", FILES)
def test_an_image_may_be_sent_as_text(name):
    file = FILES[name]
    found = pixels(
        file,
        base64.b64encode(file),
        base64.encodebytes(file),
        base64.urlsafe_b64encode(file).rstrip(b"="),
        b"data:image/jpeg;base64," + base64.b64encode(file),
    )
    assert (found == found[0]).all()


@pytest.mark.parametrize(
    "file, words",
    [
        (b"", "is not a JPEG"),
        (b"\xff" * 100, "is not a JPEG"),
        (encoded(Image.new("RGB", (8, 8)), "EPS"), "is not a JPEG"),
        (b"http://127.0.0.1/cat.jpg", "is a URL, which is never fetched"),
        (FILES["plain"][:3000], "is broken"),
        (FILES["transparent"][:3000], "is broken"),
        (png_header(8000, 8000), "is broken"),
        (png_header(8001, 8000), "is too large: 8001 x 8000 pixels, over 64,000,000"),
        (png_header(100_000, 100_000), "is too large"),
        (png_header(1, 60_000), "is too thin"),
    ],
    ids=range(10),
)
def test_a_bad_image_is_named(file, words):
    with pytest.raises(ValueError, match=f"^row 1: the image {words}"):
        pixels(FILES["plain"], file)


def test_a_path_is_not_read(tmp_path):
    (tmp_path / "cat.jpg").write_bytes(FILES["plain"])
    with pytest.raises(ValueError, match="is not a JPEG"):
        pixels(bytes(tmp_path / "cat.jpg"))


def test_a_damaged_image_is_refused_or_decoded():
    draw = random.Random(3)
    refused = 0
    for file in list(FILES.values()) * 30:
        damaged = bytearray(file)
        for _ in range(3):
            damaged[draw.randrange(min(len(file), 200))] = draw.randrange(256)
        try:
            assert pixels(bytes(damaged)).shape == (1, 3, 8, 8)
        except ValueError as error:
            assert str(error).startswith("row 0: the image is ")
            refused += 1
    assert refused > 30


def test_preparing_imports_no_heavy_package():
    code = "import json, sys, cotenant_hub.prepare, cotenant_hub.texts, cotenant_hub.images\n"
    printed = subprocess.check_output(
        [sys.executable, "-c", code + "print(json.dumps(list(sys.modules)))"],
        env={**os.environ, "PYTHONPATH": str(ROOT / "src/python")},
    )
    assert not {"torch", "transformers", "onnx", "huggingface_hub"} & set(json.loads(printed))
