"""Converts a model unless the cache has it, and prints one line of JSON: its facts, or an error."""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path

from cotenant_hub import packages
from cotenant_hub.messages import Refusal, summary
from cotenant_hub.revisions import obtain

_QUIET_LIBRARIES = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_VERBOSITY": "error",
    "TRANSFORMERS_VERBOSITY": "error",
    "TOKENIZERS_PARALLELISM": "false",
    "TQDM_MININTERVAL": "2",
    "TQDM_BAR_FORMAT": "downloading {desc}: {n_fmt}B of {total_fmt}B",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="cotenant_hub", description=__doc__)
    parser.add_argument("source", nargs="?", help="hf://ORG/NAME[@REVISION], or a folder")
    parser.add_argument("--cache", type=Path, help="the folder for converted models")
    parser.add_argument("--packages", action="store_true", help="only list the missing packages")
    arguments = parser.parse_args()
    if not arguments.packages and not (arguments.source and arguments.cache):
        parser.error("a source and --cache are required")
    for name, value in _QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)

    # Whatever a library prints goes to the log.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        line = (
            packages.survey() if arguments.packages else obtain(arguments.source, arguments.cache)
        )
    except (Refusal, OSError) as error:
        line = {"error": summary(error)}
    except Exception as error:  # A library's, or ours, over a file that is not what it should be.
        line = {"error": f"it cannot be converted: {summary(error)}"}
    print(json.dumps(line), file=answer, flush=True)
    sys.stdout.flush()
    # Unloading PyTorch takes a second, and a look-up may still be waiting for the hub.
    os._exit(1 if "error" in line else 0)


if __name__ == "__main__":
    main()
