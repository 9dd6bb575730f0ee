"""Makes a server's requests wait together, whatever else the machine is doing."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from serving import ONE_CORE, ONE_STREAM, blocked, metric


def favouring_batches(folder, *models):
    """Configuration for one stream, with a profile in which a batch costs what one row does."""
    rows = [f"{model},1,{batch},1\n" for model in models for batch in (1, 32)]
    profiles = folder / "profiles.csv"
    profiles.write_text("model,units,batch,latency_ms\n" + "".join(rows))
    return {"devices": ONE_CORE, "profiles": profiles, "planning": ONE_STREAM}


def in_one_queue(server, model, send, requests):
    """What `send` returns for each request, and the number of batches that they took."""
    before = metric(server, "batches_total", model=model)
    with ThreadPoolExecutor(len(requests) + 1) as pool, blocked(server, pool):
        replies = [pool.submit(send, model, request) for request in requests]
    # A batch is counted after its replies are sent, and before the stream takes another.
    server.infer("spin", {"turns": np.array([1])})
    return [r.result() for r in replies], metric(server, "batches_total", model=model) - before
