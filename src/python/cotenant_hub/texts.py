"""Turns texts into token ids, as the model's own tokenizer does when it truncates."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

# Only the end of a long text that will be kept is tokenised, in windows that grow until one holds
# enough tokens that the rest of the text cannot change.
_CHARACTERS_A_TOKEN = 8  # It sizes the first window.
_UNSURE_TOKENS = 128  # So many tokens before a window's edge may be wrong.
_LONGEST_WORD = 1 << 17  # A window of this many characters may end in the word that is kept last.
_LAST_WINDOW = 1 << 21


class _Reading:
    """The tokens of a text, so far as it has been read."""

    def __init__(self, tokenizer: Tokenizer, text: str, wanted: int, keeps_end: bool) -> None:
        self.ids: list[int] = []
        self.is_whole = False
        self.window = 0
        self.characters = len(text)
        self._windows = self._read(tokenizer, text, wanted, keeps_end)
        self.read_on()

    def read_on(self) -> None:
        next(self._windows)

    def _read(
        self, tokenizer: Tokenizer, text: str, wanted: int, keeps_end: bool
    ) -> Iterator[None]:
        self.window = (wanted + _UNSURE_TOKENS) * _CHARACTERS_A_TOKEN
        while True:
            part = text[-self.window :] if keeps_end else text[: self.window]
            encoding = tokenizer.encode(part, add_special_tokens=False)
            self.ids = encoding.ids
            self.is_whole = len(part) == len(text) or self.window >= _LAST_WINDOW
            if self.is_whole:
                yield
            elif len(self.ids) >= wanted + _UNSURE_TOKENS:
                words = encoding.word_ids[:: -1 if keeps_end else 1]
                if words[wanted - 1] != words[-1] or self.window >= _LONGEST_WORD:
                    yield
            self.window = min(4 * self.window, _LAST_WINDOW)


def _is_longer(first: _Reading, second: _Reading) -> bool:
    """Whether `first` has more tokens. Two enormous texts are compared by their characters."""
    while True:
        if first.is_whole and second.is_whole:
            return len(first.ids) > len(second.ids)
        for whole, rest in ((first, second), (second, first)):
            if whole.is_whole and len(rest.ids) > len(whole.ids) + _UNSURE_TOKENS:
                return rest is first
        behind = min((r for r in (first, second) if not r.is_whole), key=lambda r: r.window)
        if behind.window >= _LONGEST_WORD:
            return first.characters > second.characters
        behind.read_on()


class Texts:
    """`settings` is what tokenizing.py wrote."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.encode_special_tokens = settings["splits_special_tokens"]
        self._prompt = settings["prompt"]
        self._keeps_end = settings["keeps_end"]
        # Each piece is a special token's id or a text's place in the row, with its token type.
        self._template = settings["template"]
        self._room = settings["max_tokens"] - sum("id" in piece for piece in self._template)

    def _share_room(self, readings: list[_Reading]) -> list[int]:
        """How many tokens each text may keep, by the rule `longest_first`."""
        if len(readings) == 1:
            return [self._room]
        first, second = (len(reading.ids) for reading in readings)
        half, odd = divmod(self._room, 2)
        if min(first, second) <= half:
            return [first, self._room - first] if first <= second else [self._room - second, second]
        return [half + 1, half] if odd and _is_longer(*readings) else [half, half + odd]

    def _read(self, text: bytes, prompt: str, row: int) -> _Reading:
        try:
            decoded = text.decode()
        except UnicodeDecodeError as error:
            raise ValueError(
                f"row {row}: the text is not valid UTF-8, at byte {error.start}"
            ) from None
        return _Reading(self._tokenizer, prompt + decoded, self._room, self._keeps_end)

    def prepare(self, texts: np.ndarray) -> dict[str, np.ndarray]:
        """Takes a text or a pair in each row. Raises ValueError for a bad one."""
        ids: list[int] = []
        types: list[int] = []
        lengths = []
        queries: dict[bytes, _Reading] = {}  # A reranker gets the same query in many rows.
        for row, (first, *rest) in enumerate(texts.tolist() if texts.ndim == 2 else zip(texts)):
            if first not in queries:
                queries[first] = self._read(first, self._prompt, row)
            readings = [queries[first], *(self._read(text, "", row) for text in rest)]
            kept = [
                reading.ids[max(0, len(reading.ids) - count) :]
                if self._keeps_end
                else reading.ids[:count]
                for reading, count in zip(readings, self._share_room(readings))
            ]
            start = len(ids)
            for piece in self._template:
                part = [piece["id"]] if "id" in piece else kept[piece["text"]]
                ids += part
                types += itertools.repeat(piece["type"], len(part))
            if len(ids) == start:
                raise ValueError(
                    f"row {row}: the text has no tokens, and this model needs at least one"
                )
            lengths.append(len(ids) - start)
        return {
            "input_ids": np.array(ids, np.int64),
            "token_type_ids": np.array(types, np.int64),
            "lengths": np.array(lengths, np.int64),
        }
