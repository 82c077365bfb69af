"""Two hours of faulty signal, accelerated, and then ten times the usual load in real time."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from cogstream.stream.messages import Dropped
from cogstream.stream.text import listing
from cogstream.tools.bench.models import random_model
from cogstream.tools.bench.rig import Entry, run, serve_command
from cogstream.tools.bench.timing import Row
from cogstream.tools.bench.trace import Load, Trace


def _faults(start: int, samples: Any, stamp: float) -> tuple[Any, float]:
    """In each minute: 300 ms lost, a NaN, a stall of 400 ms, and a chunk stamped 50 ms early."""
    ms = start % 60_000
    if 10_000 <= ms < 10_300:
        return samples[:0], stamp
    if ms == 25_000:
        samples = samples.copy()
        samples[3, 7] = np.nan
    return samples, stamp + (40_400 - ms) / 1000 * (40_000 <= ms < 40_400) - 0.05 * (ms == 50_000)


def _unaccounted(trace: Trace) -> int:
    """Stimuli that did not get exactly one outcome, under their own marker."""
    expected = Counter((trial, str(trial % trace.load.shown + 1)) for trial in range(len(trace.load.onsets())))
    found = Counter((outcome.trial, outcome.marker or "") for outcome in trace.outcomes())
    return (expected - found).total() + (found - expected).total()


def _drops(trace: Trace) -> Counter[str]:
    return Counter(outcome.reason for outcome in trace.outcomes() if isinstance(outcome, Dropped))


def bench_soak(hours: float = 2.0, seconds: float = 20.0) -> Iterator[Row]:
    model = random_model("live")
    (trace,) = run(Entry(model, serve_command(), Load(3600 * hours, chunk=100, shown=20, speed=60), _faults))
    settled = trace.memory[len(trace.memory) // 10 :]  # by then the pools are full
    about = f"{len(trace.load.onsets()):,} stimuli in {hours:g} h; dropped: {listing(_drops(trace))}"
    yield Row(f"soak: unaccounted for, of {about}", None, _unaccounted(trace), "", limit=0)
    yield Row("soak: range of memory after the first tenth", None, max(settled) - min(settled), "MB", limit=20)
    (trace,) = run(Entry(model, serve_command(), Load(seconds, per_second=50)))
    yield Row("50 stimuli a second: dropped or lost", None, _drops(trace).total() + _unaccounted(trace), "", limit=0)
    yield Row.from_samples(f"50 stimuli a second ({trace.cpu:.0%} of a core)", None, trace.latencies(700))
