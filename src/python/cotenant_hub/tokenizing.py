"""Records what AutoTokenizer does for a model, so that texts.py can do it without transformers."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from tokenizers import Tokenizer, normalizers

from cotenant_hub import kinds, samples
from cotenant_hub.graph import INT64, Graph
from cotenant_hub.layout import Layout
from cotenant_hub.messages import Refusal
from cotenant_hub.texts import Texts

Tensors = dict[str, np.ndarray]

_USUAL_LIMIT = 512  # For a model whose files state none.
# Attention's time and memory grow with the square of the length.
_LONGEST_CHECKED = 2048
# Their positions start after the padding token's id.
_OFFSET_POSITIONS = (
    *("roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "camembert"),
    *("mpnet", "longformer", "data2vec-text", "xmod", "luke"),
)


def _limit(layout: Layout, tokenizer: Any) -> int:
    config = layout.config
    positions = config.get("max_position_embeddings") or config.get("n_positions") or -1
    if config.get("model_type") in _OFFSET_POSITIONS:
        positions -= (config.get("pad_token_id") or 1) + 1
    limits = (layout.max_tokens or tokenizer.model_max_length, positions)
    return int(min((limit for limit in limits if 0 < limit < 1e9), default=_USUAL_LIMIT))


def _lower_case(backend: Any) -> None:
    present = [] if backend.normalizer is None else [backend.normalizer]
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *present])


class TextPreparation:
    def __init__(self, files: Path, layout: Layout, folder: Path) -> None:
        """Reads the tokenizer in `files`, and writes what prepare.py needs in `folder`."""
        self._library = transformers.AutoTokenizer.from_pretrained(files, trust_remote_code=False)
        self._layout = layout
        self._takes_pairs = layout.task == kinds.RERANKING
        if not self._library.is_fast:
            raise Refusal(
                f"its tokenizer, {type(self._library).__name__}, is written in Python, which is "
                "not supported; serve this as a Python model (a model.py)"
            )
        if layout.lower_case:
            _lower_case(self._library.backend_tokenizer)
        backend = Tokenizer.from_str(self._library.backend_tokenizer.to_str())
        backend.no_padding()
        backend.no_truncation()
        backend.save(str(folder / "tokenizer.json"), pretty=False)

        self.max_tokens = _limit(layout, self._library)
        pad_ids = (layout.config.get("pad_token_id"), self._library.pad_token_id, 0)
        self.pad_id = next(i for i in pad_ids if isinstance(i, int) and i >= 0)
        template = self._template(backend)
        if self.max_tokens < len(template):
            raise Refusal(f"its limit of {self.max_tokens} tokens leaves no room for a text")
        self.input_names = ["input_ids", "attention_mask"]
        # To a network such as GPT-2, types of 0 are not the same as none.
        if "token_type_ids" in self._library.model_input_names:
            self.input_names.append("token_type_ids")
        settings = {
            "max_tokens": self.max_tokens,
            "keeps_end": self._library.truncation_side == "left",
            "splits_special_tokens": bool(self._library.split_special_tokens),
            "prompt": layout.prompt,
            "template": template,
        }
        (folder / "texts.json").write_text(json.dumps(settings))
        self._ours = Texts(folder, settings)
        self.samples = samples.rerankings() if self._takes_pairs else samples.sentences()

    def _template(self, backend: Any) -> list[dict[str, int]]:
        each = len(backend.encode("a", add_special_tokens=False))
        encoding = backend.encode("a", "a" if self._takes_pairs else None)
        has_types = "token_type_ids" in self._library.model_input_names
        pieces = []
        ordinary = 0
        for token, kind, is_added in zip(
            encoding.ids, encoding.type_ids, encoding.special_tokens_mask
        ):
            text, place = divmod(ordinary, each)
            if is_added or place == 0:
                piece = {"id": token} if is_added else {"text": text}
                pieces.append({**piece, "type": kind if has_types else 0})
            ordinary += not is_added
        return pieces

    @property
    def prompt_tokens(self) -> int:
        """How many tokens sentence-transformers counts as the prompt's."""
        if not self._layout.prompt:
            return 0
        ids = self._library([self._layout.prompt])["input_ids"][0]
        return len(ids) - (ids[-1] in self._library.all_special_ids)

    def declare(self, g: Graph) -> None:
        for name in self.input_names:
            g.input(name, INT64, ["batch", "length"])

    def _compare(self, row: tuple[str, ...]) -> Tensors:
        """One row's inputs, if both ways give the same."""
        texts = [[self._layout.prompt + row[0]], *([text] for text in row[1:])]
        theirs = self._library(*texts, truncation="longest_first", max_length=self.max_tokens)
        ids = theirs["input_ids"][0]
        types = theirs.get("token_type_ids", [[0] * len(ids)])[0]
        ours = self._ours.prepare(np.array([[text.encode() for text in row]], object))
        if ours["input_ids"].tolist() != ids or ours["token_type_ids"].tolist() != types:
            raise Refusal(
                f"its tokenizer, {type(self._library).__name__}, does more than its tokenizer.json "
                f"says (to {row[0][:30]!r}); serve this as a Python model (a model.py)"
            )
        inputs = {"input_ids": ids, "attention_mask": [1] * len(ids), "token_type_ids": types}
        return {name: np.array([inputs[name]], np.int64) for name in self.input_names}

    def checked_rows(self) -> tuple[list[Tensors], str]:
        """Compares our tokens with the library's. Returns rows to try, the longest last."""
        long = samples.long_text(self.max_tokens)
        texts = list(samples.AWKWARD_TEXTS)
        if self._library([self._layout.prompt])["input_ids"][0]:
            texts.append("")
        rows: list[tuple[str, ...]] = [(text,) for text in (*texts, long)]
        if self._takes_pairs:
            rows = [*zip(texts, reversed(texts)), (texts[0], long)]
        inputs = [self._compare(row) for row in rows]
        inputs[-1] = {name: ids[:, :_LONGEST_CHECKED] for name, ids in inputs[-1].items()}
        longest = inputs[-1]["input_ids"].shape[1]
        return inputs, f"{len(rows)} texts of up to {longest} tokens, alone and in a padded batch"

    def join(self, rows: list[Tensors]) -> Tensors:
        length = max(row["input_ids"].shape[1] for row in rows)
        batch = {name: np.zeros((len(rows), length), np.int64) for name in self.input_names}
        batch["input_ids"][:] = self.pad_id
        for index, row in enumerate(rows):
            for name, values in row.items():
                batch[name][index, : values.shape[1]] = values[0]
        return batch
