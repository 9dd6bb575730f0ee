"""Finds the highest rate that a server holds, with no upper limit."""

import math
from collections.abc import Callable, Iterator

RESOLUTION = 1.05  # The search ends when the rates that held and failed are this close.
FIRST_STRIDE = 1.2
LOWEST = 20.0  # Requests a second.


def search(holds: Callable[[float], bool], start: float) -> Iterator[float]:
    """Yields after each trial the highest rate that has held, or 0. Strides away from `start`
    grow until one rate has held and one has failed, and then it bisects."""
    held, failed, rate, stride = 0.0, math.inf, start, FIRST_STRIDE
    while failed > max(LOWEST, RESOLUTION * held):
        if holds(rate):
            held = rate
        else:
            failed = rate
        yield held
        if failed == math.inf:
            rate = held * stride
        elif held == 0:
            rate = max(failed / stride, LOWEST)
        else:
            rate = math.sqrt(held * failed)
        stride = min(stride * FIRST_STRIDE, 2)


def confirm(holds: Callable[[float], bool], start: float) -> Iterator[float]:
    """Steps down from `start` until a rate holds. Yields 0 after each failure, then that rate."""
    rate, stride = start, RESOLUTION
    while rate >= LOWEST:
        if holds(rate):
            yield rate
            return
        yield 0
        rate /= stride
        stride *= RESOLUTION**0.5
    yield 0
