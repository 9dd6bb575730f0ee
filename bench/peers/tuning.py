"""Finds each peer's best settings, and the bare engine's. sweep.json records every one tried."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from pathlib import Path

from bench.peers import engine, servers
from bench.peers.options import Options
from bench.peers.rounds import interleave, spread
from bench.peers.servers import Running, Settings
from bench.peers.traffic import LoadFailed
from harness.models import Model

RECORD = Path(__file__).with_name("sweep.json")


def best[T](
    options: Options,
    measure: str,
    who: str,
    candidates: Sequence[T],
    score: Callable[[T], float],
    file: Path = RECORD,
) -> T:
    """The candidate with the highest score. One that the record lacks is tried now."""
    record = json.loads(file.read_text()) if file.exists() else {}
    known = {} if options.tune else record.get(measure, {}).get(who, {})
    scores = {str(one): known.get(str(one)) for one in candidates}
    for candidate in candidates:
        if scores[str(candidate)] is None:
            scores[str(candidate)] = float(f"{score(candidate):.4g}")
            print(f"  tuning {who}: {candidate}: {scores[str(candidate)]:g}", flush=True)
            record.setdefault(measure, {})[who] = {k: v for k, v in scores.items() if v is not None}
            file.write_text(json.dumps(record, indent=1) + "\n")
    chosen = max(candidates, key=lambda one: scores[str(one)] or 0)
    print(f"{who}, for {measure}: {chosen}", flush=True)
    return chosen


def tuned_engine(options: Options, model: Model) -> engine.Form:
    """Its forms differ by less than the machine's speed drifts, so they are tried in turns."""

    @cache
    def rates() -> dict[engine.Form, list[float]]:
        arms = {form: partial(engine.rows_a_second, model, form, 0.7) for form in engine.FORMS}
        return interleave(arms, 3)

    measure = f"{model.name}, requests a second"
    return best(options, measure, "engine", engine.FORMS, lambda form: spread(rates()[form]).value)


def tuned_peers(
    options: Options,
    measure: str,
    models: Sequence[Model],
    candidates: dict[str, list[Settings]],
    score: Callable[[Running], float],
) -> list[AbstractContextManager[Running]]:
    """Each chosen peer at the best of its candidates, ready to be started."""

    def settings_of(name: str) -> Settings:
        def attempt(settings: Settings, tries: int = 3) -> float:
            try:
                with servers.peer(options, name, models, settings) as running:
                    return score(running)
            except LoadFailed as error:  # Triton's Python back end now and then stops answering.
                if tries == 1:
                    raise
                print(f"  {name} is started again: {error}".rstrip(), flush=True)
                return attempt(settings, tries - 1)

        return best(options, measure, name, candidates[name], attempt)

    chosen = [name for name in candidates if name in options.servers]
    return [servers.peer(options, name, models, settings_of(name)) for name in chosen]
