import os
from dataclasses import dataclass
from pathlib import Path

CORES = sorted(os.sched_getaffinity(0))[:2]

# How long anything may take before it counts as lost. Only a failing test waits for it.
PATIENCE_S = 90


@dataclass(frozen=True)
class Settings:
    seconds: float
    seed: int
    sanitizer: str | None
    small_disk: Path | None

    @property
    def is_long(self):
        return self.seconds >= 600
