"""Cuts overlapping epochs from the latest samples. No I/O.

Each marked trial yields its windows in order and ends in exactly one final `Epoch` or one `Drop`. An epoch holds
unbroken samples, with no more than `repairable` channels NaN at once. What comes out, and in which order, does not
depend on how the samples were chunked.
"""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from cogstream.stream.signal import Gap, Samples

T = TypeVar("T")

HISTORY_SECONDS = 20.0  # how late a marker may come: twice the longest that the sample clock holds one
MAX_OPEN = 1000  # trials that wait for their samples: far more than any screen can show in one window


class Epoch(NamedTuple, Generic[T]):
    """One window of a trial.

    `samples`, of shape (times, channels), is a view of the ring buffer: use or copy it before asking for the next.
    """

    trial: T
    window: int
    final: bool
    samples: Samples


class Drop(NamedTuple, Generic[T]):
    """A trial that gets no final epoch, and why."""

    trial: T
    reason: str


class Epocher(Generic[T]):
    """Cuts the windows of the trials that are marked.

    Parameters
    ----------
    before : int
        Samples before the onset at which every window starts.
    lengths : sequence of int
        For each window, the samples from the onset on. The last is the final window.
    repairable : int
        How many channels may be NaN at once.

    Attributes
    ----------
    start : int
        The first sample of the present source. A window that begins before it is `incomplete`.
    most_at_once : int
        The samples that one `write` may bring.
    """

    def __init__(self, n_channels: int, sfreq: float, before: int, lengths: Sequence[int], repairable: int = 0) -> None:
        self.n_samples = self.start = 0
        self.most_at_once = round(2 * sfreq)
        self.before, self.lengths, self._repairable = before, tuple(lengths), repairable
        self._history = round(HISTORY_SECONDS * sfreq) + before + lengths[-1]
        self._ring = np.zeros((self._history + self.most_at_once, n_channels))
        self._open: list[tuple[int, int, int, int, T]] = []  # a heap of (end, order, window, onset, trial)
        self._order = itertools.count()
        self._faults: deque[tuple[str, int, int]] = deque()  # the reason, start and stop of each gap or run of NaN

    @property
    def next_end(self) -> int | None:
        """How many samples there must be in all before the next epoch is whole."""
        return self._open[0][0] if self._open else None

    def due(self) -> Iterator[Epoch[T]]:
        """What has come so far of the epochs that will be whole first. The very first comes last."""
        for stop, _, window, onset, trial in reversed(self._open[:3]):
            if stop == self._open[0][0] and onset < self.n_samples < stop:
                yield Epoch(trial, window, False, self._read(onset - self.before, self.n_samples))

    def recent(self, n_samples: int) -> Samples:
        """The latest `n_samples`, or all that there are."""
        return self._read(max(self.n_samples - n_samples, 0), self.n_samples)

    def mark(self, onset: int, trial: T) -> Drop[T] | None:
        """Open a trial at sample `onset`, or say at once why not."""
        if onset - self.before < self.start:
            return Drop(trial, "incomplete")
        if onset - self.before < self.n_samples - self._history:
            return Drop(trial, "late")
        if len(self._open) >= MAX_OPEN:
            return Drop(trial, "overload")
        heapq.heappush(self._open, (onset + self.lengths[0], next(self._order), 0, onset, trial))
        return None

    def write(self, samples: Samples, gaps: Sequence[Gap] = ()) -> None:
        """Add up to `most_at_once` samples. `cut` must have been exhausted since the last call."""
        while self._faults and self._faults[0][2] < self.n_samples - self._history:
            self._faults.popleft()
        if gaps:
            self._faults.extend(("gap", gap.start, gap.stop) for gap in gaps)
        if not math.isfinite(samples.sum()):
            is_broken = np.count_nonzero(~np.isfinite(samples), axis=1) > self._repairable
            edges = np.flatnonzero(np.diff(is_broken, prepend=False, append=False)) + self.n_samples
            self._faults.extend(("nan", start, stop) for start, stop in edges.reshape(-1, 2).tolist())
        at = self.n_samples % len(self._ring)
        fits = min(len(samples), len(self._ring) - at)
        self._ring[at : at + fits] = samples[:fits]
        if fits < len(samples):
            self._ring[: len(samples) - fits] = samples[fits:]
        self.n_samples += len(samples)

    def cut(self, until: int) -> Iterator[Epoch[T] | Drop[T]]:
        """Yield the outcome of each window that ends by sample `until`, which has been written."""
        while self._open and self._open[0][0] <= until:
            stop, order, window, onset, trial = heapq.heappop(self._open)
            start = onset - self.before
            if reasons := [reason for reason, first, last in self._faults if start < last and first < stop]:
                yield Drop(trial, "gap" if "gap" in reasons else "nan")
                continue
            final = window == len(self.lengths) - 1
            if not final:
                heapq.heappush(self._open, (onset + self.lengths[window + 1], order, window + 1, onset, trial))
            yield Epoch(trial, window, final, self._read(start, stop))

    def flush(self, reason: str) -> list[Drop[T]]:
        """Give up every open trial."""
        drops = [Drop(entry[-1], reason) for entry in sorted(self._open)]
        self._open.clear()
        return drops

    def _read(self, start: int, stop: int) -> Samples:
        at = start % len(self._ring)
        samples = self._ring[at : at + stop - start]
        n_wrapped = stop - start - len(samples)
        return np.concatenate((samples, self._ring[:n_wrapped])) if n_wrapped else samples
