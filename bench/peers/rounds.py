"""Interleaved measurements, and their medians."""

import random
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence

from harness.figures import Estimate


def interleave[Key, T](arms: Mapping[Key, Callable[[], T]], rounds: int) -> dict[Key, list[T]]:
    """Each round runs every arm once, in a new order."""
    found: dict[Key, list[T]] = {key: [] for key in arms}
    shuffler = random.Random(1)
    for _ in range(rounds):
        for key in shuffler.sample(list(arms), len(arms)):
            found[key].append(arms[key]())
    return found


def in_turns[Key, T](arms: Mapping[Key, Iterator[T]]) -> dict[Key, T]:
    """Advances the arms a step each in turn, until all have ended. Gives each one's last value."""
    last: dict[Key, T] = {}
    left = list(arms)
    while left:
        for key in list(left):
            try:
                last[key] = next(arms[key])
            except StopIteration:
                left.remove(key)
    return {key: last[key] for key in arms}


def spread(values: Sequence[float]) -> Estimate:
    """The median, with the least and the most."""
    return Estimate(statistics.median(values), min(values), max(values))


def ratio(above: Sequence[float], below: Sequence[float]) -> Estimate:
    """Round by round."""
    return spread([top / bottom for top, bottom in zip(above, below, strict=True)])
