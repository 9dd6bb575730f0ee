"""cotenant beside Triton and MLServer, on the same cores, with the same files and the same load."""

import argparse
import math
import os
from contextlib import suppress
from pathlib import Path

from bench.peers import mixed, python_model, saturation, scaling, small
from bench.peers.options import (
    MLSERVER,
    NATIVE_TRITON,
    ONNX_BACKEND,
    OURS,
    PYTHON_TRITON,
    Options,
    path_at,
    program_at,
)
from harness.product import COTENANT, unwind_on_termination
from harness.sections import parse_with_sections

SECTIONS = {
    "trivial": small.trivial,
    "latency": small.latency,
    "python": python_model.python_model,
    "saturated": saturation.saturated,
    "mixed": mixed.mixed,
    "training": mixed.training,
    "overload": saturation.overload,
    "scaling": scaling.scaling,
}
SERVERS = ("cotenant", "triton", "mlserver")


def _backends(given: str) -> Path:
    folder = path_at(given)
    if not os.path.isfile(folder / ONNX_BACKEND):
        raise argparse.ArgumentTypeError(f"{folder} has no {ONNX_BACKEND}")
    return folder


def _positive(given: str) -> float:
    with suppress(ValueError):
        if 0 < float(given) < math.inf:
            return float(given)
    raise argparse.ArgumentTypeError(f"'{given}' is not a number above 0")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev bench peers", description=__doc__)
    add = parser.add_argument
    add("--rounds", type=int, default=5, help="of each measurement")
    add("--tune", action="store_true", help="sweep the peers' settings again, into sweep.json")
    add(
        "--triton-backends",
        type=_backends,
        metavar="DIR",
        help=f"a folder with {ONNX_BACKEND}, which Triton runs in place of its Python back end",
    )
    add("--server", action="append", choices=SERVERS, help="run only this one; may be repeated")
    add("--program", type=program_at, default=COTENANT, help="another build of cotenant")
    add(
        "--rate",
        action="append",
        type=_positive,
        help="for mixed and training: try this total rate in place of a search; may be repeated",
    )
    add("--seconds", type=_positive, help="for mixed and python: how long a rate must hold")
    return parser


def main() -> None:
    parser = _parser()
    given = parse_with_sections(parser, SECTIONS)
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    triton = NATIVE_TRITON if given.triton_backends else PYTHON_TRITON
    names = dict(zip(SERVERS, (OURS, triton, MLSERVER), strict=True))
    options = Options(
        rounds=given.rounds,
        tune=given.tune,
        servers=frozenset(names[word] for word in given.server or SERVERS),
        triton_backends=given.triton_backends,
        program=given.program,
        rates=tuple(given.rate or ()),
        seconds=given.seconds,
    )
    if PYTHON_TRITON in options.servers and set(given.sections) != {"python"}:
        print(
            "This Triton runs its Python back end, which is slower than its native one, so no\n"
            "ONNX target is judged against it. Give --triton-backends DIR for the native one."
        )
    unwind_on_termination()
    for name in given.sections:
        print(f"\n== {name} (measured)\n", flush=True)
        SECTIONS[name](options)


main()
