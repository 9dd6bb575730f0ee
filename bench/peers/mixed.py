"""Three unlike models on the same cores, by themselves and beside a trainer."""

import functools
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from bench.peers import servers, workloads
from bench.peers.engine import CORES
from bench.peers.options import MLSERVER, NATIVE_TRITON, OURS, PYTHON_TRITON, Options
from bench.peers.rounds import in_turns, interleave, ratio, spread
from bench.peers.search import confirm, search
from bench.peers.servers import Ours, Running, Settings
from bench.peers.traffic import Flow, Result, send
from bench.peers.tuning import tuned_peers
from bench.peers.workloads import MIXED_SLOS_MS
from harness.colocation import SETTLE_S, TRAIN, Trainer
from harness.figures import Estimate, print_target, ratio_of_sums, table

# Of the requests. Alone, each model's then take about a third of the engine's time.
SHARES = (0.02, 0.03, 0.95)
LEAD_S = 4  # For cotenant to follow a new rate, and for a queue that grows to show.
TRIAL_S = 4
# A server that is a little overloaded passes a short trial, so the rate found must hold this long.
CONFIRM_S = 20
FIRST_RATE = 900.0 * CORES  # Requests a second, in all.


def _by_model(image: Settings, text: Settings, ranker: Settings) -> Settings:
    return replace(ranker, first=(image, text))


CANDIDATES = {
    NATIVE_TRITON: [
        Settings(1, batch=32, delay_us=4000),
        Settings(1, batch=32, delay_us=7000),
        Settings(1, batch=64, delay_us=10000),
        Settings(CORES, batch=32, delay_us=7000),
        Settings(CORES, batch=32, delay_us=7000, http_threads=8),
        Settings(CORES, batch=32, delay_us=5000),
        Settings(CORES, batch=64, delay_us=10000),
        Settings(CORES + 1, batch=32, delay_us=7000),
        Settings(1, CORES, batch=32, delay_us=7000, one_pool=True),
        *(
            _by_model(image, text, Settings(1, batch=64, delay_us=7000))
            for image, text in [
                (Settings(1), Settings(1, batch=8, delay_us=20000)),
                (Settings(CORES), Settings(CORES, batch=8)),
                (Settings(CORES, batch=4), Settings(CORES, batch=16, delay_us=7000)),
                (Settings(CORES), Settings(CORES, batch=8, delay_us=15000)),
                (Settings(1, CORES, batch=8), Settings(1, batch=16)),
                (Settings(1, batch=8, delay_us=20000), Settings(1, batch=16, delay_us=20000)),
            ]
        ),
    ],
    PYTHON_TRITON: [
        Settings(1, batch=16),
        Settings(CORES),
        Settings(CORES, batch=16),
        Settings(1, batch=16, delay_us=3000),
        Settings(1, batch=32, delay_us=7000),
        Settings(CORES, batch=32, delay_us=5000),
        Settings(1, CORES, batch=16, spin=False),
        Settings(1, CORES, batch=32, delay_us=5000, spin=False),
        *(
            _by_model(*large, Settings(1, batch=32, delay_us=4000))
            for large in [
                (Settings(CORES), Settings(CORES, batch=4)),
                (Settings(1, CORES, spin=False), Settings(1, CORES, batch=8, spin=False)),
                (Settings(1), Settings(1, batch=8)),
            ]
        ),
    ],
    MLSERVER: [
        Settings(CORES, transport="grpc"),
        Settings(2 * CORES, batch=16, delay_us=3000, transport="grpc"),
    ],
}

_models = functools.cache(workloads.mixed)


def _offer(server: Running, rate: float, seed: int, lead_s: float, seconds: float) -> list[Result]:
    """With connections enough for a third of a second without a reply."""
    flows = [
        Flow(model, 32 + round(share * rate / 3), share * rate, slo_ms)
        for model, share, slo_ms in zip(_models(), SHARES, MIXED_SLOS_MS, strict=True)
    ]
    return send(server, flows, seconds, lead_s, seed=seed)


def _holds(server: Running, seed: int, lead_s: float, seconds: float, rate: float) -> bool:
    """Whether every model has 99% of its requests on time."""
    return all(one.attainment >= 0.99 for one in _offer(server, rate, seed, lead_s, seconds))


def _score(server: Running) -> float:
    """A peer's settings do not change, so it needs little lead."""
    return max(search(partial(_holds, server, 0, 0.5, TRIAL_S), FIRST_RATE))


@contextmanager
def _servers(options: Options) -> Iterator[dict[str, Running]]:
    label = "three models, highest total rate"
    peers = tuned_peers(options, label, _models(), CANDIDATES, _score)
    ours = servers.cotenant_if_chosen(options, _models(), [{"slo_ms": ms} for ms in MIXED_SLOS_MS])
    with servers.together([*ours, *peers]) as running:
        yield {server.name: server for server in running}


def _trials(server: Running, seed: int, start: float, confirm_s: float) -> Iterator[float]:
    """Yields after each trial. The last value is the highest rate that held for `confirm_s`."""
    found = 0.0
    for found in search(partial(_holds, server, seed, LEAD_S, TRIAL_S), start):
        yield found
    yield from confirm(partial(_holds, server, seed, LEAD_S, confirm_s), found)


_highest: dict[str, list[float]] = {}  # Both sections need them.


def _search_once(options: Options, running: Sequence[Running], seed: int) -> None:
    """Adds a rate to each server's in `_highest`. A search starts where the last one ended."""
    searches = {}
    for server in running:
        last = _highest.setdefault(server.name, [])[-1:]
        start = last[0] if any(last) else FIRST_RATE
        searches[server.name] = _trials(server, seed, start, options.seconds or CONFIRM_S)
    for name, rate in in_turns(searches).items():
        _highest[name].append(rate)


def _try_rates(options: Options, running: Sequence[Running]) -> None:
    rows = [["", "rate", *(f"{model.name}: on time, p50, p99" for model in _models())]]
    for rate in options.rates:
        for server in running:
            results = _offer(server, rate, 1, LEAD_S, options.seconds or CONFIRM_S)
            cells = [f"{r.attainment:.2%}, {r.p50_ms:.1f} ms, {r.p99_ms:.1f} ms" for r in results]
            rows.append([server.name, f"{rate:g}", *cells])
    print(table(rows))


def mixed(options: Options) -> None:
    with _servers(options) as running:
        if options.rates:
            return _try_rates(options, list(running.values()))
        for seed in range(1, (options.rounds + 1) // 2 + 1):
            _search_once(options, list(running.values()), seed)
    rows = [[name, spread(found).text(digits=0)] for name, found in _highest.items()]
    print(table([["", "highest total rate"], *rows]))
    if {OURS, NATIVE_TRITON} <= options.servers and all(_highest[NATIVE_TRITON]):
        gain = ratio(_highest[OURS], _highest[NATIVE_TRITON])
        print_target(gain.value >= 1.3, f"{gain.text()} times {NATIVE_TRITON}", "1.3")


class Trained:
    """A server with a trainer, which runs only during its turns."""

    def __init__(self, server: Running, stack: ExitStack) -> None:
        self.server = server
        self.turns = 0
        command = ["chrt", "--idle", "0", *TRAIN]
        if isinstance(server, Ours):
            command = server.server.run_command(*TRAIN)
        self.trainer = Trainer(command, server.folder / "train.log")
        stack.callback(self.trainer.stop)
        self.trainer.wait_for_every_worker()
        self._set_training(False)

    def _set_training(self, running: bool) -> None:
        if isinstance(self.server, Ours):
            self.server.server.jobs("resume" if running else "pause", "--all")
        else:
            self.trainer.signal(signal.SIGCONT if running else signal.SIGSTOP)
        time.sleep(SETTLE_S)

    def take_turn(self, rate: float) -> tuple[list[Result], int]:
        """The models' results, and the trainer's steps meanwhile."""
        self.turns += 1
        self._set_training(True)
        start = time.monotonic() + 1
        results = _offer(self.server, rate, self.turns, 1, TRIAL_S)
        self._set_training(False)
        return results, self.trainer.steps_between(start, start + TRIAL_S)


def _attainment(turns: Sequence[tuple[list[Result], int]]) -> list[float]:
    """Of each turn, with the three models counted alike."""
    return [sum(one.attainment for one in results) / len(results) for results, _ in turns]


def _print_at_least(what: str, found: Estimate) -> None:
    text = f"{what} {found.text(digits=4)} of those of {NATIVE_TRITON}"
    print_target(found.high >= 1, text, "1, in the interval")


def _train_beside(arms: dict[str, Trained], rate: float, rounds: int) -> None:
    at_rate = {name: partial(arm.take_turn, rate) for name, arm in arms.items()}
    interleave(at_rate, 1)  # For the plan and the governor to settle.
    turns = interleave(at_rate, 2 * rounds)
    on_time = {name: _attainment(found) for name, found in turns.items()}
    steps = {name: [count for _, count in found] for name, found in turns.items()}
    ones = [1] * 2 * rounds
    rows = [
        [
            name,
            ratio_of_sums(on_time[name], ones).text(100),
            ratio_of_sums(steps[name], ones).text(1 / TRIAL_S, 1),
        ]
        for name in turns
    ]
    print(table([[f"{rate:.0f} requests a second", "on time, %", "steps a second"], *rows]))
    if {OURS, NATIVE_TRITON} <= arms.keys():
        _print_at_least("requests on time", ratio_of_sums(on_time[OURS], on_time[NATIVE_TRITON]))
        _print_at_least("steps", ratio_of_sums(steps[OURS], steps[NATIVE_TRITON]))


def training(options: Options) -> None:
    """At 0.7 of Triton's highest rate. MLServer, which holds far less, runs only if alone."""
    if options.servers != {MLSERVER}:
        options = replace(options, servers=options.servers - {MLSERVER})
    with _servers(options) as running, ExitStack() as stack:
        reference = next((name for name in running if name != OURS), OURS)
        if not options.rates and reference not in _highest:
            _search_once(options, [running[reference]], seed=1)
        rates = options.rates or [0.7 * spread(_highest[reference]).value]
        if not all(rates):
            return print(f"{reference} held no rate.")
        arms = {name: Trained(server, stack) for name, server in running.items()}
        for rate in rates:
            _train_beside(arms, rate, options.rounds)
