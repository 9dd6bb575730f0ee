"""An ordinary PyTorch training script. It knows nothing of cotenant.

Each worker trains a small convolutional network on made-up images with one thread, and prints a
line for each step.
"""

import argparse
import multiprocessing
import time

import torch
from torch import nn


def train(worker: int, steps: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(worker)
    network = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )
    optimiser = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
    patterns = torch.randn(10, 3, 1, 1)
    for step in range(1, steps + 1):
        labels = torch.randint(10, (16,))
        images = patterns[labels] + torch.randn(16, 3, 32, 32)
        loss = nn.functional.cross_entropy(network(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        line = f"time {time.monotonic():.4f} worker {worker} step {step} loss {loss.item():.3f}\n"
        print(line, end="", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--steps", type=int, default=1_000_000, help="for each worker")
    options = parser.parse_args()
    workers = [
        multiprocessing.Process(target=train, args=(worker, options.steps))
        for worker in range(options.workers)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    main()
