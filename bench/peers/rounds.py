"""Interleaved measurements, and their medians."""

import random
import statistics
from collections.abc import Callable, Mapping, Sequence

from harness.figures import Estimate


def interleave[Key, T](arms: Mapping[Key, Callable[[], T]], rounds: int) -> dict[Key, list[T]]:
    """Each round runs every arm once, in a new order."""
    found: dict[Key, list[T]] = {key: [] for key in arms}
    shuffler = random.Random(1)
    for _ in range(rounds):
        for key in shuffler.sample(list(arms), len(arms)):
            found[key].append(arms[key]())
    return found


def spread(values: Sequence[float]) -> Estimate:
    """The median, with the least and the most."""
    return Estimate(statistics.median(values), min(values), max(values))


def ratio(above: Sequence[float], below: Sequence[float]) -> Estimate:
    """Round by round."""
    return spread([top / bottom for top, bottom in zip(above, below, strict=True)])
