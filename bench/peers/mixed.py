"""Three unlike models on the same cores, by themselves and beside a trainer."""

import functools
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from bench.peers import servers, workloads
from bench.peers.engine import CORES
from bench.peers.rounds import interleave, ratio, spread
from bench.peers.servers import OURS, Ours, Running, Settings
from bench.peers.traffic import Flow, Result, send
from bench.peers.tuning import Options, tuned_peers
from bench.peers.workloads import MIXED_SLOS_MS
from harness.colocation import SETTLE_S, TRAIN, Trainer
from harness.figures import Estimate, print_target, ratio_of_sums, table

# Of the requests. Alone, each model's then take about a third of the engine's time.
SHARES = (0.02, 0.03, 0.95)
LEAD_S = 4  # For cotenant to follow a new rate.
TRIAL_S = 4
LOWEST, HIGHEST = 80.0 * CORES, 1600.0 * CORES  # Requests a second, in all.
HALVINGS = 6
BATCH_WAIT_MS = 4  # What Triton's best setting waits.
WAITING = f"{OURS}, batch_wait_ms: {BATCH_WAIT_MS}"
CANDIDATES = {
    "Triton": [
        Settings(1, batch=16),
        Settings(CORES),
        Settings(CORES, batch=16),
        Settings(1, batch=16, delay_us=3000),
        Settings(1, batch=32, delay_us=7000),
        Settings(CORES, batch=32, delay_us=5000),
        Settings(1, CORES, batch=16, spin=False),
        Settings(1, CORES, batch=32, delay_us=5000, spin=False),
    ],
    "Triton by model": [
        Settings(1, batch=32, delay_us=4000, first=large)
        for large in [
            (Settings(CORES), Settings(CORES, batch=4)),
            (Settings(1, CORES, spin=False), Settings(1, CORES, batch=8, spin=False)),
            (Settings(1), Settings(1, batch=8)),
        ]
    ],
    "MLServer": [
        Settings(CORES, transport="grpc"),
        Settings(2 * CORES, batch=16, delay_us=3000, transport="grpc"),
    ],
}

_models = functools.cache(workloads.mixed)


def _offer(server: Running, rate: float, seed: int, lead_s: float) -> list[Result]:
    """With connections enough for a third of a second without a reply."""
    flows = [
        Flow(model, 32 + round(share * rate / 3), share * rate, slo_ms)
        for model, share, slo_ms in zip(_models(), SHARES, MIXED_SLOS_MS, strict=True)
    ]
    return send(server, flows, TRIAL_S, lead_s, seed=seed)


@dataclass
class Search:
    """Bisects for the highest total rate at which every model has 99% of its requests on time."""

    server: Running
    seed: int
    held: float = LOWEST
    failed: float = HIGHEST

    def step(self) -> float:
        rate = (self.held * self.failed) ** 0.5
        # The peers' settings do not change, so they have nothing to adjust to.
        results = _offer(self.server, rate, self.seed, LEAD_S if self.server.name == OURS else 0.5)
        if all(result.attainment >= 0.99 for result in results):
            self.held = rate
        else:
            self.failed = rate
        return self.held


def _score(server: Running) -> float:
    search = Search(server, seed=0)
    return max(search.step() for _ in range(HALVINGS))


def _ours(**sections: object) -> AbstractContextManager[Ours]:
    return servers.cotenant(_models(), [{"slo_ms": ms} for ms in MIXED_SLOS_MS], **sections)


@contextmanager
def _servers(options: Options) -> Iterator[dict[str, Running]]:
    label = "three models, highest total rate"
    peers = tuned_peers(options, label, _models(), CANDIDATES, _score)
    with servers.together([_ours(), *peers]) as running:
        yield {server.name: server for server in running}


_highest: dict[str, list[float]] = {}  # Both sections need them.


def _highest_rates(running: Sequence[Running], searches: int) -> dict[str, list[float]]:
    for seed in range(1, 1 if _highest else searches + 1):
        steps = {server.name: Search(server, seed).step for server in running}
        for name, held in interleave(steps, HALVINGS).items():
            _highest.setdefault(name, []).append(held[-1])
    return _highest


def _best_peer(rates: dict[str, list[float]]) -> str:
    return max(CANDIDATES, key=lambda name: spread(rates[name]).value)


def mixed(options: Options) -> None:
    with _servers(options) as running:
        rates = _highest_rates(list(running.values()), (options.rounds + 1) // 2)
    rows = [[name, spread(found).text(digits=0)] for name, found in rates.items()]
    print(table([["", f"highest total rate, or {LOWEST:g} if none held"], *rows]))
    best = _best_peer(rates)
    gain = ratio(rates[OURS], rates[best])
    print_target(gain.value >= 1.25, f"{gain.text()} times {best}", "1.25")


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
        results = _offer(self.server, rate, self.turns, lead_s=1)
        self._set_training(False)
        return results, self.trainer.steps_between(start, start + TRIAL_S)


def _attainment(turns: Sequence[tuple[list[Result], int]]) -> list[float]:
    """Of each turn, with the three models counted alike."""
    return [sum(one.attainment for one in results) / len(results) for results, _ in turns]


def _print_at_least(what: str, found: Estimate, peer: str) -> None:
    print_target(
        found.high >= 1, f"{what} {found.text(digits=4)} of {peer}'s", "1, in the interval"
    )


def training(options: Options) -> None:
    with _servers(options) as running, ExitStack() as stack:
        rates = _highest_rates([running[name] for name in CANDIDATES], 1)
        best = _best_peer(rates)
        rate = 0.7 * spread(rates[best]).value
        running[WAITING] = stack.enter_context(_ours(training={"batch_wait_ms": BATCH_WAIT_MS}))
        arms = {
            name: partial(Trained(running[name], stack).take_turn, rate)
            for name in (OURS, WAITING, best)
        }
        interleave(arms, 1)  # For the plan and the governor to settle.
        turns = interleave(arms, 2 * options.rounds)
    on_time = {name: _attainment(found) for name, found in turns.items()}
    steps = {name: [count for _, count in found] for name, found in turns.items()}
    ones = [1] * len(steps[OURS])
    rows = [
        [
            name,
            ratio_of_sums(on_time[name], ones).text(100),
            ratio_of_sums(steps[name], ones).text(1 / TRIAL_S, 1),
        ]
        for name in turns
    ]
    print(table([[f"{rate:.0f} requests a second", "on time, %", "steps a second"], *rows]))
    for name in (OURS, WAITING):
        _print_at_least(f"{name}: attainment", ratio_of_sums(on_time[name], on_time[best]), best)
        _print_at_least(f"{name}: steps", ratio_of_sums(steps[name], steps[best]), best)
