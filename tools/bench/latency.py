"""From the last sample pushed to the answer received, over real LSL and ZeroMQ."""

import math
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from cogstream.stream.errors import InputError
from cogstream.tools.bench.models import random_model
from cogstream.tools.bench.rig import Entry, run, serve_command, stock_command
from cogstream.tools.bench.timing import Row
from cogstream.tools.bench.trace import Load, Trace

_TURN = 5.0  # seconds
_UNPOOLED = serve_command("--pool", 0, "--device", "cpu")


def bench_latency(seconds: float) -> Iterator[Row]:
    """The stock pipeline does not pool repetitions, so ours is compared with `--pool 0`, then timed with pooling."""
    if find_spec("mne_lsl") is None:
        raise InputError("The stock pipeline needs mne-lsl. Install cogstream with its `bench` extra.")
    turns = math.ceil(seconds / _TURN)
    load, for_paper, for_live = Load(seconds / turns, turns), random_model("paper"), random_model("live")
    stock, paper, live, pooling = run(
        Entry(for_paper, stock_command, load),
        Entry(for_paper, _UNPOOLED, load),
        Entry(for_live, _UNPOOLED, load),
        Entry(for_live, serve_command("--device", "cpu"), replace(load, shown=2)),
    )
    slow, first = stock.latencies(1000), (_from_stimulus(stock, 1000), _from_stimulus(live, 300))
    yield Row.from_samples("last sample → concepts, paper", slow, paper.latencies(1000), target=4)
    yield Row("  its scores' largest difference from stock's", None, _difference(stock, paper), "", limit=1e-4)
    yield Row.from_samples("last sample → concepts, live", slow, live.latencies(700), target=15, target_p99=8)
    yield Row.from_samples("stimulus → first answer, live", *first, limit=315)
    yield Row.from_samples("last sample → concepts, live, pooling", slow, pooling.latencies(700))
    yield Row("CPU of serve, live, pooling", 100 * stock.cpu, 100 * pooling.cpu, "% of a core", limit=8)


def _difference(stock: Trace, ours: Trace) -> float:
    scores = [[[c.score for c in m.top] for _, m in trace.answers(1000)] for trace in (stock, ours)]
    return float(np.abs(np.subtract(scores[0], scores[1])).max())


def _from_stimulus(trace: Trace, window_ms: int) -> list[float]:
    """Each onset is the first sample of a chunk, so this includes the longest wait for a chunk to fill."""
    load = trace.load
    wait = load.chunk - (load.onsets()[0] + round(window_ms * load.sfreq / 1000)) % load.chunk
    return [window_ms + 1000 * wait / load.sfreq + latency for latency in trace.latencies(window_ms)]


def bench_sizes(seconds: float) -> Iterator[Row]:
    """`live` with one thing changed from the reference case at a time."""
    cases = [
        *((f"{n} channels", Load(seconds, n_channels=n), 200) for n in (4, 63, 256)),
        *((f"{rate} Hz", Load(seconds, sfreq=rate, chunk=max(2, rate // 100)), 200) for rate in (250, 5000)),
        *((f"chunks of {size}", Load(seconds, chunk=size), 200) for size in (1, 100)),
        *((f"gallery of {size:,}", Load(seconds, shown=min(size, 200)), size) for size in (2, 1854, 16540)),
    ]
    for name, load, gallery in cases:
        (trace,) = run(Entry(random_model("live", load.n_channels, gallery, load.sfreq), _UNPOOLED, load))
        yield Row.from_samples(f"live, {name} ({trace.cpu:.1%} of a core)", None, trace.latencies(700))
