"""A model's own metrics. They keep their values in its process, and are not exported."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from enum import Enum

from ._errors import TritonModelException


class MetricKind(Enum):
    COUNTER = 0
    GAUGE = 1
    HISTOGRAM = 2


class Metric:
    def __init__(self, kind: MetricKind) -> None:
        self._kind = kind
        self._value = 0.0
        self._lock = threading.Lock()

    def _require(self, method: str, *kinds: MetricKind) -> None:
        if self._kind not in kinds:
            raise TritonModelException(f"a {self._kind.name} metric has no {method}()")

    def increment(self, value: float) -> None:
        self._require("increment", MetricKind.COUNTER, MetricKind.GAUGE)
        if value < 0 and self._kind is MetricKind.COUNTER:
            raise TritonModelException("a COUNTER metric cannot decrease")
        with self._lock:
            self._value += float(value)

    def set(self, value: float) -> None:
        self._require("set", MetricKind.GAUGE)
        with self._lock:
            self._value = float(value)

    def observe(self, value: float) -> None:
        """Nothing can read a histogram back, so it keeps nothing."""
        self._require("observe", MetricKind.HISTOGRAM)

    def value(self) -> float:
        self._require("value", MetricKind.COUNTER, MetricKind.GAUGE)
        return self._value


class MetricFamily:
    COUNTER = MetricKind.COUNTER
    GAUGE = MetricKind.GAUGE
    HISTOGRAM = MetricKind.HISTOGRAM

    def __init__(self, name: str, description: str, kind: MetricKind) -> None:
        self._kind = MetricKind(kind)
        self._metrics: dict[frozenset[tuple[str, str]], Metric] = {}

    def Metric(
        self, labels: Mapping[str, str] | None = None, buckets: Sequence[float] | None = None
    ) -> Metric:
        """Metrics with the same labels share their value."""
        return self._metrics.setdefault(frozenset((labels or {}).items()), Metric(self._kind))
