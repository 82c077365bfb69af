"""Two hours of faulty signal, accelerated, and then ten times the usual load in real time."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from cogstream.stream.messages import Dropped
from cogstream.stream.signal import Samples
from cogstream.stream.terminal import listing
from cogstream.tools.bench.load import Load
from cogstream.tools.bench.models import random_model
from cogstream.tools.bench.rig import Entry, run, serve_command
from cogstream.tools.bench.timing import Row
from cogstream.tools.bench.trace import Timeline


def bench_soak(hours: float = 2.0, seconds: float = 20.0) -> Iterator[Row]:
    load = Load(3600 * hours, chunk=100, shown=20, speed=60)
    model = random_model("live", load)
    (trace,) = run(Entry(model, serve_command(), load, with_faults))
    settled = trace.memory[len(trace.memory) // 10 :]  # by then the pools are full
    about = f"{len(load.events):,} stimuli in {hours:g} h; dropped: {listing(drops(trace))}"
    yield Row(f"soak: unaccounted for, of {about}", None, unaccounted(trace), "", limit=0)
    yield Row("soak: range of memory after the first tenth", None, max(settled) - min(settled), "MB", limit=20)
    (trace,) = run(Entry(model, serve_command(), Load(seconds, per_second=50)))
    yield Row("50 stimuli a second: dropped or lost", None, drops(trace).total() + unaccounted(trace), "", limit=0)
    yield Row.from_samples(f"50 stimuli a second ({trace.cpu:.0f}% of a core)", None, trace.latencies())


def with_faults(start: int, samples: Samples, stamp: float) -> tuple[Samples, float]:
    """In each minute at 1000 Hz: 300 ms lost, a sample that is NaN, a stall of 400 ms, and a stamp 50 ms early."""
    ms = start % 60_000
    if 10_000 <= ms < 10_300:
        samples = samples[:0]
    elif ms == 25_000:
        samples = samples.copy()
        samples[3] = np.nan
    elif 40_000 <= ms < 40_400:
        stamp += (40_400 - ms) / 1000
    elif ms == 50_000:
        stamp -= 0.05
    return samples, stamp


def unaccounted(trace: Timeline) -> int:
    """Stimuli that did not get exactly one outcome, under their own marker."""
    expected = Counter(enumerate(event.text for event in trace.load.events))
    found = Counter((outcome.trial, outcome.marker or "") for outcome in trace.outcomes())
    return (expected - found).total() + (found - expected).total()


def drops(trace: Timeline) -> Counter[str]:
    return Counter(outcome.reason for outcome in trace.outcomes() if isinstance(outcome, Dropped))
