"""Measures how long the proof that rows are independent takes for DistilBERT."""

import statistics
import subprocess
import tempfile
from pathlib import Path

import torch
import transformers

from harness.exporters import export_both_ways
from harness.figures import print_target
from harness.product import ROOT

SOURCE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ROUNDS = 5


def main() -> None:
    network = transformers.AutoModelForSequenceClassification.from_pretrained(SOURCE)
    ids = torch.randint(1000, (2, 16))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    with tempfile.TemporaryDirectory() as scratch:
        files = export_both_ways(
            network, inputs, {0: "batch", 1: "length"}, Path(scratch, "distilbert")
        )
        times: dict[Path, list[float]] = {file: [] for file in files}
        for file in files * ROUNDS:
            times[file].append(float(subprocess.check_output([ROOT / "build/bench/proof", file])))
    print(f"Measured: reading and proving, median and range of {ROUNDS} runs.")
    for file, found in times.items():
        median = statistics.median(found)
        spread = f"{median:.3f} s ({min(found):.3f} to {max(found):.3f})"
        print_target(median < 2, f"{file.stem} in {spread}", "2 s")


main()
