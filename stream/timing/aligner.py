"""Gives stamped samples and stamped markers their sample numbers, live or from a file. No I/O.

Samples are held until the clock confirms them. Every marker comes out exactly once: at its sample, or with a problem.
Markers are compared with the EEG's stamps only; `now`, the caller's own clock, just limits how long one waits.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cogstream.stream.signal import Block, Event, Gap, Header, Samples, Stamps
from cogstream.stream.timing.clock import MAX_DOUBT, SampleClock
from cogstream.stream.timing.triggers import Triggers

log = logging.getLogger(__name__)

Mark = tuple[str, float]  # a marker's text and its stamp

MAX_WAITING = 10_000  # markers: ten seconds of a flood of a thousand a second
MAX_SILENCE = 3.0  # seconds that a marker waits for EEG that has stopped; a restarted source takes 2.4 s
_MAX_AHEAD = 600.0  # seconds after the newest sample beyond which a marker is on another clock, without waiting
_SMALLEST_STEP = 0.1  # seconds by which a file's stamps step back; the clock follows smaller steps like jitter


class _Waiting(NamedTuple):
    time: float
    text: str
    arrival: int  # how many samples had come before it
    since: float  # the caller's clock when it came


class Aligner:
    """Turns one source's stamped samples and markers into blocks.

    Attributes
    ----------
    trigger : int or None
        The column from which markers are read too.
    pulses : int
        How many markers that column has given.
    apart : float or None
        The seconds from the EEG to the last marker, if that was on another clock.
    """

    def __init__(self, header: Header, *, trigger: int | None = None) -> None:
        self.clock = SampleClock(header.sfreq)
        self.trigger = trigger
        self.pulses = 0
        self.apart: float | None = None
        self._held: Samples = np.empty((0, len(header.ch_names)))
        self._triggers = Triggers(header.sfreq)
        self._waiting: list[_Waiting] = []
        self._refused: list[Event] = []
        self._newest: float | None = None  # the last stamp
        self._heard = -math.inf

    @property
    def received(self) -> int:
        """How many samples have been pushed."""
        return self.clock.received

    def mark(self, text: str, time: float, now: float = 0.0) -> None:
        """Take a marker. It comes out of a later `push`."""
        if not math.isfinite(time):
            self._refused.append(Event(self.clock.confirmed, text, 0.0, "clock"))
        elif len(self._waiting) >= MAX_WAITING:
            self._refused.append(Event(self.clock.confirmed, text, time, "overload"))
        else:
            self._waiting.append(_Waiting(time, text, self.clock.received, now))

    def push(self, samples: Samples, stamps: Stamps, now: float = 0.0) -> Block:
        """Take the next samples, if any, and return what is settled."""
        if len(stamps):
            self._held = np.concatenate((self._held, samples)) if len(self._held) else samples
            self._newest, self._heard = float(stamps[-1]), now
        return self._release(self.clock.push(stamps), now)

    def restart(self, now: float = 0.0) -> Block:
        """The source is gone. Its next sample, if it comes back, does not follow the last."""
        self._newest = None
        block = self._release(self.clock.interrupt(), now)
        self.clock.forget()
        return block

    def finish(self, reason: str) -> Block:
        """Give up every marker that still waits."""
        block = self.restart(-math.inf)
        left = [Event(self.received, marker.text, marker.time, reason) for marker in self._waiting]
        self._waiting.clear()
        return Block(block.samples, [*block.events, *left], block.gaps if len(block.samples) else ())

    def _release(self, gaps: Sequence[Gap], now: float) -> Block:
        first = self.clock.received - len(self._held)
        count = self.clock.confirmed - first
        samples, self._held = self._held[:count], self._held[count:]
        waiting, self._waiting, events = self._waiting, [], []
        for marker in sorted(waiting, key=lambda marker: marker.time):
            if place := self._locate(marker, now):
                events.append(Event(place[0], marker.text, marker.time, place[1]))
            else:
                self._waiting.append(marker)
        if self.trigger is not None:
            for at, code in self._triggers.push(samples[:, self.trigger]):
                events.append(Event(first + at, code, self.clock.time_of(first + at)))
                self.pulses += first + at > 0  # a level left on the port from before shows no task at work
        events, self._refused = events + self._refused, []
        return Block(samples, events, gaps)

    def _locate(self, marker: _Waiting, now: float) -> tuple[int, str | None] | None:
        """The marker's sample and any problem with it, or None if it is to wait."""
        place = self.clock.locate(marker.time, marker.arrival)
        if place and place[1] in (None, "gap"):
            self.apart = None
            return place
        age, silence = now - marker.since, now - self._heard
        if place is None and silence > MAX_SILENCE:
            return (self.clock.confirmed, "stalled") if age > MAX_SILENCE else None
        if self._newest is None:
            return place
        ahead = marker.time - self._newest
        is_far_behind = place is not None and ahead < -2 * MAX_DOUBT
        is_far_ahead = place is None and (age > MAX_DOUBT or (ahead > _MAX_AHEAD and age > silence))
        if is_far_behind or is_far_ahead:
            self.apart = ahead
            return self.clock.confirmed, "clock"
        return place


def clocks_apart(seconds: float) -> str:
    """The warning for markers that are stamped `seconds` after the EEG."""
    return (
        f"The markers and the EEG are on different clocks: markers are stamped {abs(seconds):.0f} s "
        f"{'after' if seconds > 0 else 'before'} the EEG. Stamp both with LSL's local_clock()."
    )


def align_file(header: Header, stamps: Stamps, marks: Sequence[Mark]) -> tuple[list[Event], list[Gap], float]:
    """Put a file's markers at their samples, and find its gaps, by the same clock as a live stream's.

    Where the EEG's stamps step back, the markers' must be seen to do so too. Otherwise the two clocks may have parted,
    and the markers from there on are given the problem `clock`.

    Parameters
    ----------
    stamps : array of shape (n_samples,)
        In seconds.
    marks : sequence of (str, float)
        In the order of their arrival.

    Returns
    -------
    events, gaps : list
    lateness_ms : float
        How far the stamps lie after the samples, on average.
    """
    events, gaps, lateness = [], [], []
    if marks and not any(stamps.min() <= time <= stamps.max() for _, time in marks):
        log.warning("%s: %s", header.name, clocks_apart(marks[0][1] - stamps[0]))
        events, marks = [Event(0, text, 0.0, "clock") for text, _ in marks], []
    steps = _steps_back(stamps, header.sfreq)
    for start, stop in zip([0, *steps], [*steps, len(stamps)], strict=True):
        n_placed = n_taken = len(marks)
        if stop < len(stamps):
            n_placed, n_taken = _split_at_step(header, marks, before=stamps[stop - 1], after=stamps[stop])
            gaps.append(Gap(stop, stop))
        aligner = Aligner(header)
        for block in _replayed(aligner, header, stamps[start:stop], marks[:n_placed]):
            events += [event._replace(sample=start + event.sample) for event in block.events]
            gaps += [Gap(start + gap.start, start + gap.stop) for gap in block.gaps]
        events += [Event(stop, text, time, "clock") for text, time in marks[n_placed:n_taken]]
        lateness.append(aligner.clock.lateness_ms)
        marks = marks[n_taken:]
    return [event._replace(time=event.sample / header.sfreq) for event in events], gaps, lateness[0]


def _steps_back(stamps: Stamps, sfreq: float) -> list[int]:
    """The samples from which the stamps stay earlier than the last five seconds allow. A backlog's never do."""
    lateness = stamps - np.arange(len(stamps)) / sfreq
    second = round(sfreq)
    steps: list[int] = []
    for sample in (np.flatnonzero(np.diff(stamps) < -_SMALLEST_STEP / 2) + 1).tolist():
        is_settled = sample >= max(steps, default=0) + second  # the first stamps are often those of a backlog
        earliest = lateness[max(sample - 5 * second, 0) : sample].min()
        if is_settled and np.median(lateness[sample : sample + second]) < earliest - _SMALLEST_STEP:
            steps.append(sample)
    return steps


def _split_at_step(header: Header, marks: Sequence[Mark], before: float, after: float) -> tuple[int, int]:
    """How many `marks` surely come before a step of the EEG's stamps, and how many cannot be put after it."""
    times = [time for _, time in marks]
    for k in range(1, len(times)):
        if after - _SMALLEST_STEP <= times[k] < times[k - 1] <= before + _SMALLEST_STEP:
            return k, k
    n_sure = next((k for k, time in enumerate(times) if time >= after), len(times))
    if n_sure < len(marks):
        log.warning(
            "In %s the EEG's stamps step back by %.2f s, and the markers' are not seen to. The last %d markers are "
            "dropped as `clock`. If a trigger channel has them, name it with --markers.",
            header.name,
            before - after,
            len(marks) - n_sure,
        )
    return n_sure, len(marks)


def _replayed(aligner: Aligner, header: Header, stamps: Stamps, marks: Sequence[Mark]) -> Iterator[Block]:
    """Feed the stamps and the markers as they arrived, a second at a time."""
    size, n_sent = round(header.sfreq), 0
    for start in range(0, len(stamps), size):
        piece = stamps[start : start + size]
        until = stamps[start + size] if start + size < len(stamps) else np.inf
        while n_sent < len(marks) and not marks[n_sent][1] > until:
            aligner.mark(*marks[n_sent])
            n_sent += 1
        yield aligner.push(np.empty((len(piece), 0)), piece)
    yield aligner.finish("incomplete")
