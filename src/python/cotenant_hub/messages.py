"""What the converter tells the model's owner."""

import sys


class Refusal(Exception):
    """The model cannot be served. The message says why and what to do, without the model's name."""


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def summary(error: BaseException) -> str:
    """An exception as one short line."""
    text = " ".join(str(error).split())
    if not isinstance(error, Refusal):
        text = f"{type(error).__name__}: {text[:300]}".removesuffix(": ")
    return text
