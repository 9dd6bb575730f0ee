"""The demo's results, as a table and as a page."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.colocation import Arm
from harness.figures import percentile
from harness.product import cotenant

WINDOW_S = 0.5


def summary(arms: Sequence[Arm], slos: Mapping[str, float]) -> list[list[str]]:
    heading = [cell for name in slos for cell in (f"{name} p99 ms", "on time")]
    rows = [["", *heading, "training steps/s"], ["SLO"]]
    for slo in slos.values():
        rows[-1] += [f"{slo:g}", "99%"]
    rows[-1].append("")
    for arm in arms:
        rows.append([arm.arrangement.name])
        for name, slo in slos.items():
            latencies = [reply.latency_ms for reply in arm.replies(name)]
            on_time = sum(ms <= slo for ms in latencies) / len(latencies)
            rows[-1] += [f"{percentile(latencies, 99):.1f}", f"{100 * on_time:.1f}%"]
        rows[-1].append(f"{arm.steps_a_second():.1f}" if arm.trainer else "-")
    return rows


def _timeline(arm: Arm, slos: Mapping[str, float]) -> dict[str, Any]:
    """The arm's turns, end to end."""
    windows = [
        (turn, index * WINDOW_S)
        for turn in arm.turns
        for index in range(int(turn.seconds / WINDOW_S))
    ]
    series: dict[str, list[float | None]] = {name: [] for name in [*slos, "share", "sleep"]}
    for turn, start in windows:
        replies = [reply for reply in turn.replies if 0 <= reply.due_s - start < WINDOW_S]
        for name in slos:
            slowest = max((r.latency_ms for r in replies if r.model == name), default=math.inf)
            series[name].append(slowest if math.isfinite(slowest) else None)
        share, sleep = turn.governed_between(start, start + WINDOW_S)
        series["share"].append(share)
        series["sleep"].append(sleep)
    jobs = [{"device": "cpu", "share": series["share"], "sleep": series["sleep"]}]
    return {
        "name": arm.arrangement.name,
        "time_s": [(index + 1) * WINDOW_S for index in range(len(windows))],
        "models": [{"name": n, "slo_ms": slo, "latency_ms": series[n]} for n, slo in slos.items()],
        "jobs": jobs if arm.trainer else [],
    }


def write_page(
    page: Path, arms: Sequence[Arm], slos: Mapping[str, float], devices: Any, conclusion: str
) -> None:
    timeline = arms[0].server.config.with_name("timeline.json")
    content = {
        "title": "Two models beside a training job",
        "subtitle": f"Measured on CPU cores. {conclusion}",
        "summary": summary(arms, slos),
        "latency_label": "slowest request in each half second",
        "arms": [_timeline(arm, slos) for arm in arms],
        "devices": [{"units": device["units"], "slices": device["slices"]} for device in devices],
    }
    timeline.write_text(json.dumps(content))
    result = cotenant("report", timeline, "-o", page)
    if result.returncode != 0:
        raise RuntimeError(result.stderr)
