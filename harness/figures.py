"""Intervals and tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def text(self, scale: float = 1, digits: int = 2) -> str:
        value, low, high = (f"{x * scale:.{digits}f}" for x in (self.value, self.low, self.high))
        return f"{value} ({low} to {high})"


def ratio_of_sums(above: Sequence[float], below: Sequence[float]) -> Estimate:
    """With a 95% interval from resampling whole turns, since misses come in runs."""
    tops, bottoms = np.array(above, float), np.array(below, float)
    picks = np.random.default_rng(1).integers(len(tops), size=(4000, len(tops)))
    ratios = tops[picks].sum(axis=1) / np.maximum(bottoms[picks].sum(axis=1), 1e-9)
    low, high = np.quantile(ratios, [0.025, 0.975])
    return Estimate(float(tops.sum() / bottoms.sum()), float(low), float(high))


def percentile(values: Sequence[float], percent: float) -> float:
    """By nearest rank, so that an infinite value is no trouble."""
    return sorted(values)[max(0, math.ceil(len(values) * percent / 100) - 1)]


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]
    return "\n".join(lines)


def print_target(met: bool, found: str, target: str) -> None:
    print(f"{'met' if met else 'MISSED'}: {found} (target: {target})", flush=True)
