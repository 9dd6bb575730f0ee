"""Tiny models in the hub's layout, awkward inputs, and a way to run a converted model here."""

import io
import json
import string
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from cotenant_hub import check, samples
from cotenant_hub.images import Images
from cotenant_hub.texts import Texts

TEXTS = [
    "The ferry was cancelled, so we walked along the cliffs instead.",
    "",
    " \t\n",
    "  Spaces around, and CAPITALS  ",
    "今日は雨が降っています。Сегодня идёт дождь. إنها تمطر 🌧",
    "A [SEP] and a [PAD] in the text, a NUL\0 and a soft\u00adhyphen",
    "It goes on and on, and never says anything new. " * 200,
]
WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase, *"ABCS.,:"]
WORDS += [f"##{letter}" for letter in string.ascii_lowercase]
POSITIONS = 48


def word_pieces(lower_case=True):
    tokenizer = Tokenizer(models.WordPiece({word: i for i, word in enumerate(WORDS)}))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lower_case)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer


def save_text_model(folder, model_class=transformers.BertModel, tokenizer=None, **settings):
    """`tokenizer` has settings for tokenizer_config.json, and `settings` those for config.json."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 24, "max_position_embeddings": POSITIONS}
    config = model_class.config_class(
        vocab_size=len(WORDS), pad_token_id=1, initializer_range=0.4, **{**sizes, **settings}
    )
    torch.manual_seed(0)
    model = model_class(config)
    with torch.no_grad():  # Biases start at 0 and norms at 1, which would hide their misuse.
        for weights in model.parameters():
            weights += 0.1 * torch.randn_like(weights)
    model.save_pretrained(folder)
    stale = word_pieces()
    stale.enable_truncation(7)
    stale.enable_padding(length=7)
    stale.save(str(folder / "tokenizer.json"))
    usual = {"tokenizer_class": "BertTokenizer", "model_max_length": 40}
    write(folder / "tokenizer_config.json", usual | (tokenizer or {}))
    return folder


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def amend(path, **settings):
    write(path, json.loads(path.read_text()) | settings)


def add_modules(folder, *modules, first=""):
    """Writes the older layout of sentence-transformers. A module is a kind and its settings."""
    listed = [{"name": "0", "path": first, "type": "sentence_transformers.models.Transformer"}]
    for index, (kind, settings) in enumerate(modules, 1):
        path = f"{index}_{kind}"
        listed.append({"name": path, "path": path, "type": f"sentence_transformers.models.{kind}"})
        write(folder / path / "config.json", settings)
    write(folder / "modules.json", listed)
    return folder


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def awkward_images():
    photograph = Image.open(io.BytesIO(samples.photograph(331, 250)))
    grey = photograph.convert("L")
    clear = photograph.convert("RGBA")
    clear.putalpha(Image.linear_gradient("L").resize(clear.size))
    turned = Image.Exif()
    turned[0x0112] = 6
    return {
        "plain": encoded(photograph, "JPEG"),
        "rotated": encoded(photograph, "JPEG", exif=turned),
        "grey": encoded(grey, "JPEG"),
        "transparent": encoded(clear, "PNG"),
        "grey and transparent": encoded(clear.convert("LA"), "PNG"),
        "palette": encoded(photograph.convert("P"), "GIF", transparency=0),
        "16-bit": encoded(Image.fromarray(np.asarray(grey).astype(np.uint16) * 2), "PNG"),
        "CMYK": encoded(photograph.convert("CMYK"), "TIFF"),
        "tall": encoded(photograph.resize((45, 700)), "WEBP"),
        "one pixel": encoded(photograph.resize((1, 1)), "BMP"),
    }


def as_loaded(file):
    return transformers.image_utils.load_image(Image.open(io.BytesIO(file)))


def as_bytes(texts):
    return np.vectorize(str.encode, otypes=[object])(np.array(texts, object))


def answers(facts, rows):
    """The outputs of a converted model for texts, pairs or image files, as one padded batch."""
    folder = Path(facts["folder"])
    session = check.open_session(folder / "model.onnx")
    if facts["task"] == "image-classification":
        images = Images(json.loads((folder / "images.json").read_text()))
        inputs = images.prepare(np.array(rows, object))
    else:
        texts = Texts(folder, json.loads((folder / "texts.json").read_text()))
        prepared = texts.prepare(as_bytes(rows))
        mask = np.arange(prepared["lengths"].max()) < prepared["lengths"][:, None]
        inputs = {"attention_mask": mask.astype(np.int64)}
        for name, fill in (("input_ids", facts["pad_id"]), ("token_type_ids", 0)):
            inputs[name] = np.full(mask.shape, fill)
            inputs[name][mask] = prepared[name]
    results = session.run(None, {value.name: inputs[value.name] for value in session.get_inputs()})
    return {
        value.name: result for value, result in zip(session.get_outputs(), results, strict=True)
    }


def assert_classified_as(found, ranked, labels, tolerance=1e-4):
    """`ranked` is what a pipeline of transformers gives: all labels of each row, the best first."""
    assert list(found["label"]) == [row[0]["label"] for row in ranked]
    np.testing.assert_allclose(found["score"], [row[0]["score"] for row in ranked], atol=tolerance)
    scores = [[{e["label"]: e["score"] for e in row}[label] for label in labels] for row in ranked]
    np.testing.assert_allclose(found["scores"], scores, atol=tolerance)
