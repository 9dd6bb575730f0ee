"""Real text of many lengths, as BERT models take it."""

import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness.models import FOLDER, Inputs
from harness.product import ROOT


def licence_clauses() -> list[str]:
    """The licence's clauses, which are real text and do not change."""
    clauses = re.split(r"(?<=[.;:,])\s", " ".join((ROOT / "LICENSE").read_text().split()))
    return [clause for clause in clauses if len(clause.split()) >= 4]


def _tokenizer(folder: Path) -> Any:
    """It pads the rows of a request to their longest, and no further."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding()
    return tokenizer


def _request(rows: Sequence[Any]) -> Inputs:
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
    }


def tokenised() -> list[Inputs]:
    """A request for each clause. MiniLM must be there."""
    tokenizer = _tokenizer(FOLDER / "minilm")
    return [_request([tokenizer.encode(clause)]) for clause in licence_clauses()]


def in_bulk(rows: int) -> Inputs:
    """One request of that many clauses, each cut to 32 tokens. MiniLM must be there."""
    tokenizer = _tokenizer(FOLDER / "minilm")
    tokenizer.enable_truncation(32)
    return _request(tokenizer.encode_batch(licence_clauses()[:rows]))


def to_rerank(reranker: Path, requests: int, least_rows: int, most_rows: int) -> list[Inputs]:
    """Each request pairs one short query with several passages, a row for each."""
    tokenizer = _tokenizer(reranker.parent)
    clauses, draw = licence_clauses(), random.Random(1)
    made = []
    for index in range(requests):
        query = " ".join(draw.choice(clauses).split()[:6])
        passages = draw.sample(clauses, least_rows + index % (most_rows - least_rows + 1))
        made.append(_request(tokenizer.encode_batch([(query, text) for text in passages])))
    return made
