"""How long to block on an inlet, so that an epoch is answered as soon as its last sample comes.

A core that has slept for 10 ms has lost its caches, and then takes three times as long over an answer. So the pacer
wakes a little before an epoch ends, times one chunk, and lets the caller rehearse just before the last chunk is due.
"""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from cogstream.stream.lsl.inlets import Inlet
from cogstream.stream.timing.clock import Stamps

TICK = 0.1  # the longest that a pull blocks, and so the longest that a marker goes unseen
_APPROACH = 0.03  # seconds before an epoch's end at which the pacer starts to watch the chunks
_SPARE = 1.25  # a rehearsal starts this many of its usual lengths before the chunk is due
_LONGEST = 0.02  # cold caches are a small part of an answer that takes longer, so it is not rehearsed

Pulled = tuple[NDArray[Any], Stamps]


class _Chunk(NamedTuple):
    size: int
    arrival: float


class Pacer:
    def __init__(self, inlet: Inlet, warm_up: Callable[[], object] | None) -> None:
        self._inlet, self._rehearse, self._sfreq = inlet, warm_up, inlet.source.sfreq
        self._most = round(self._sfreq)
        self._timed: _Chunk | None = None  # the chunk of the last pull, if that was made to time it
        self._rehearsal = 0.002  # how many seconds one usually takes

    def pull(self, lacking: int, backlog: int) -> Pulled:
        """At most a second of samples, of which the next epoch lacks `lacking`; `backlog` are there already."""
        timed, self._timed = self._timed, None
        approach = round((_APPROACH + 2 * self._rehearsal) * self._sfreq) if self._rehearse else 0
        is_near = lacking <= approach
        if backlog >= lacking or (backlog and is_near):
            return self._inlet.pull(min(backlog, self._most))
        if not is_near:
            return self._inlet.pull(self._most, TICK, least=min(lacking - approach, self._most // 4))
        if timed is None:
            return self._time_a_chunk(lacking)
        return self._await_last_chunk(lacking, timed)

    def _time_a_chunk(self, lacking: int) -> Pulled:
        samples, stamps = self._inlet.pull(self._most, TICK, least=1)
        if 0 < len(stamps) < lacking:
            self._timed = _Chunk(len(stamps), time.perf_counter())
        return samples, stamps

    def _await_last_chunk(self, lacking: int, timed: _Chunk) -> Pulled:
        due = timed.arrival + math.ceil(lacking / timed.size) * timed.size / self._sfreq
        wait = due - _SPARE * self._rehearsal - time.perf_counter()
        if self._rehearsal >= _LONGEST:
            self._rehearsal *= 0.99  # one slow rehearsal must not end them for good
        elif wait > 0:
            samples, stamps = self._inlet.pull(lacking, wait)
            if len(stamps) < lacking and self._rehearse:
                began = time.perf_counter()
                self._rehearse()
                self._rehearsal += (time.perf_counter() - began - self._rehearsal) / 4
            if len(stamps):
                return samples, stamps
        return self._inlet.pull(lacking, TICK)
