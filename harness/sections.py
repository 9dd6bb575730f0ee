"""The command line of a benchmark that has several sections."""

import argparse
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path


def parse_with_sections(
    parser: argparse.ArgumentParser, names: Collection[str]
) -> argparse.Namespace:
    """The options, whose `sections` are those that were named, or else all."""
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(names))
    options = parser.parse_args()
    for name in options.sections:
        if name not in names:
            parser.error(f"there is no section '{name}'")
    options.sections = options.sections or list(names)
    return options


def each_with_a_folder(
    names: Iterable[str], note: str = " (measured)"
) -> Iterator[tuple[str, Path]]:
    """Prints each one's heading, and gives it a temporary folder until the next."""
    for name in names:
        print(f"\n== {name}{note}\n", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            yield name, Path(folder)
