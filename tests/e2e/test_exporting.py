"""The code of docs/guides/exporting.md, and the models that it makes."""

import os
import re

import pytest
import torch
from transformers import BertTokenizer, DistilBertConfig, DistilBertForQuestionAnswering

from harness.documents import blocks_of, run_in_shell, script_of
from harness.product import COTENANT, ROOT

BLOCKS = blocks_of(ROOT / "docs/guides/exporting.md")
READER = "distilbert/distilbert-base-cased-distilled-squad"


def save_small_reader(folder):
    """The guide's model takes most of a minute to download and export."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
    config = DistilBertConfig(vocab_size=30_000, n_layers=1, n_heads=2, dim=8, hidden_dim=8)
    DistilBertForQuestionAnswering(config).save_pretrained(folder)


@pytest.mark.filterwarnings("ignore")
def test_the_guides_models_are_exported_checked_and_served(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_small_reader(READER)
    names = {}
    for block in BLOCKS:
        if block.language == "python" and not block.file_name and "skl2onnx" not in block.text:
            exec(block.text, names)
    made = {"net.onnx.data", "net.pt2", "same.onnx", "whole.onnx", "model.onnx.data"}
    assert made < set(os.listdir())

    env = {**os.environ, "PATH": f"{COTENANT.parent}:{os.environ['PATH']}"}
    printed = run_in_shell(script_of(BLOCKS), tmp_path, env)
    logits = [float(value) for value in re.search(r'"data": ?\[(.*?)\]', printed)[1].split(",")]
    assert logits == pytest.approx(names["net"](torch.tensor([1.0, 2, 3, 4])).tolist(), abs=1e-5)
    for model, verdict in {"net": "batched", "reader": "batched", "iris": "not batched"}.items():
        assert re.search(rf"^{model} .* \d+  {verdict}", printed, re.MULTILINE), printed
