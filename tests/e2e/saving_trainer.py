"""A trainer that saves at its stop signal, and needs its data loaders to do so.

Arguments: a folder, the signal's name, and `plain` for forked stand-ins or else the start method of
real DataLoader workers. It makes `up-RANK` in the folder once it trains. `saved-RANK`
holds the number of signals that it got.
"""

import os
import signal
import sys
import time
from pathlib import Path


def plain_batches():
    reading, writing = os.pipe()
    if os.fork() == 0:
        os.close(reading)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        while True:
            os.write(writing, b".")
    os.close(writing)
    while os.read(reading, 1 << 16):
        yield
    raise RuntimeError("the loader has died")


def real_batches(method):
    from torch.utils.data import DataLoader

    return DataLoader(range(10**7), num_workers=1, multiprocessing_context=method)


def main(folder, name, loader):
    rank = os.environ.get("RANK", "0")
    batches = iter(plain_batches() if loader == "plain" else real_batches(loader))
    next(batches)
    signals = []
    signal.signal(signal.Signals[name], lambda *_: signals.append(time.monotonic()))
    Path(folder, f"up-{rank}").write_text(str(os.getpid()))
    end = time.monotonic() + 120
    while time.monotonic() < (signals[0] + 0.5 if signals else end):
        next(batches)
        time.sleep(0.01)
    print("saving", flush=True)
    Path(folder, f"saved-{rank}").write_text(str(len(signals)))


if __name__ == "__main__":
    main(*sys.argv[1:])
