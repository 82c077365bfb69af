"""From markers to trials: which markers are stimuli, and which samples they cut. Everything cuts its trials here.

Each stimulus marker opens one `Trial`, which ends in exactly one final `Epoch` or one `Drop`. Each `Question` comes out
once, after its last trial. Markers are taken in the order of their samples, so as long as none comes after its sample,
the outcomes and their order do not depend on how the signal was chunked. No I/O.
"""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cogstream.stream.markers import Marker, StimulusFilter
from cogstream.stream.signal import Block, Event, Gap, Header, Recording, Samples
from cogstream.stream.terminal import listing
from cogstream.stream.timing.aligner import HELD
from cogstream.stream.timing.epocher import Drop, Epoch, Epocher
from cogstream.stream.timing.experiment import Experiment, Question, Session
from cogstream.stream.timing.retiming import Retimer, Timing

_DROP_ADVICE = {
    "clock": "The markers and the EEG are on different clocks: stamp both with LSL's local_clock().",
    "nan": "Too many channels hold samples that are not numbers: check the amplifier's link.",
    "gap": "Samples were lost, or marked as bad, in every window: check the link and the declared rate.",
    "incomplete": "The signal does not cover the markers' windows: check that they belong to this recording.",
    "no-onset": "No marker has an edge on the --onsets channel: check the photodiode, or name another channel.",
    "artefact": "The signal is not like EEG: check the cap, and which channels were recorded.",
    "calibrating": "The whitener's calibration took them all: give more trials, or a shorter --calibrate.",
    "no cue": "An attention model is scored on questions with cues, cogstream/ask/CUE: record some.",
}


@dataclass(frozen=True, slots=True)
class Trial:
    number: int
    marker: Marker | None  # None for a trial on the timer
    sample: int
    onset: float
    elapsed: float  # seconds of signal before it, over all sources
    session: Session
    recorded_in: str | None = None
    candidates: tuple[str, ...] | None = None
    question: Question | None = None


class EpochShape(NamedTuple):
    """Which columns to cut, from `before` samples before the onset up to each of `lengths` samples from it on."""

    columns: Sequence[int]
    before: int
    lengths: Sequence[int]
    repairable: int = 0  # how many channels may be NaN at once


Cut = Epoch[Trial] | Drop[Trial] | Question


class TrialCutter:
    """`events` and `known` choose the stimuli, as in `StimulusFilter`. With `every_ms`, a timer opens the trials."""

    def __init__(self, events: str | None = None, known: Container[str] = (), every_ms: int | None = None) -> None:
        self.experiment = Experiment()
        self.is_stimulus = StimulusFilter(events, known)
        self._every_ms = every_ms
        self._n_trials = 0
        self._elapsed = 0.0
        self._waiting: list[tuple[int, int, Event | None]] = []  # a heap of (sample, order, event or timer)
        self._order = itertools.count()
        self._source: _Source | None = None

    @property
    def header(self) -> Header | None:
        """The signal that is being cut, with the timing that its markers are given."""
        return self._source.retimer.header if self._source else None

    @property
    def n_samples(self) -> int:
        return self._source.epocher.n_samples if self._source else 0

    @property
    def next_end(self) -> int | None:
        """How many samples there must be in all before the next epoch is whole."""
        return self._source.epocher.next_end if self._source else None

    def end_of(self, trial: Trial, window: int) -> int:
        """How many samples there are in all when this window of `trial` is whole."""
        assert self._source, "connect comes first"
        return trial.sample + self._source.lengths[window]

    def due(self) -> Iterator[Epoch[Trial]]:
        """What has come so far of the epochs that will be whole first."""
        return self._source.epocher.due() if self._source else iter(())

    def recent(self, seconds: float) -> Samples:
        """The latest samples of the columns that are cut."""
        assert self._source, "connect comes first"
        return self._source.epocher.recent(round(seconds * self._source.sfreq))

    def connect(
        self, header: Header, shape: EpochShape, timing: Timing, time_of: Callable[[int], float] | None = None
    ) -> list[Cut]:
        """A new signal starts from its sample 0. `time_of` gives a sample's time, by default from that start."""
        ended = self.end("stalled")
        if self._source:
            self._elapsed += self._source.epocher.n_samples / self._source.sfreq
        self._source = _Source(header, shape, Retimer(header, timing, self.is_stimulus), time_of)
        return ended

    def push(self, block: Block) -> Iterator[Cut]:
        """Every outcome that `block` settles. Exhaust the iterator."""
        source = self._source
        assert source, "connect comes first"
        block = source.retimer.push(block)
        samples, gaps, epocher = block.samples[:, source.columns], block.gaps, source.epocher
        stop = epocher.n_samples + len(samples)
        self._wait_for(block.events)
        if self._every_ms:
            for sample in source.ticks(self._every_ms, stop):
                heapq.heappush(self._waiting, (sample, next(self._order), None))
        while self._waiting and self._waiting[0][0] <= stop:
            sample, _, event = heapq.heappop(self._waiting)
            n_before = max(sample - epocher.n_samples, 0)
            yield from self._cut(source, samples[:n_before], gaps)
            samples, gaps = samples[n_before:], ()
            yield from self._take(source, sample, event)
        yield from self._cut(source, samples, gaps)

    def give_up(self, reason: str) -> list[Cut]:
        """Drop every trial that waits for samples, and close the open question."""
        source, outcomes = self._source, list[Cut]()
        if source is None:
            return outcomes
        self._wait_for(source.retimer.finish())
        while self._waiting:
            sample, _, event = heapq.heappop(self._waiting)
            outcomes += self._take(source, sample, event)
        for drop in source.epocher.flush(reason):
            outcomes += self._ended(drop)
        if question := self.experiment.close_question():
            outcomes.append(question)
        return outcomes

    def end(self, reason: str) -> list[Cut]:
        """The signal is over: so are its trials, its question, and what it said of its origin."""
        outcomes = self.give_up(reason)
        self.experiment.recorded_in = None
        return outcomes

    def read(self, recording: Recording, shape: EpochShape, timing: Timing) -> Iterator[Cut]:
        """Every outcome of a whole recording."""
        yield from self.connect(recording.header, shape, timing)
        self.experiment.recorded_in = recording.session
        for block in recording.blocks():
            yield from self.push(block)
        yield from self.end("incomplete")

    def _wait_for(self, events: Iterable[Event]) -> None:
        for event in events:
            heapq.heappush(self._waiting, (event.sample, next(self._order), event))

    def _cut(self, source: "_Source", samples: Samples, gaps: Sequence[Gap]) -> Iterator[Cut]:
        for outcome in source.epocher.push(samples, gaps):
            if isinstance(outcome, Drop) or outcome.final:
                yield from self._ended(outcome)
            else:
                yield outcome

    def _take(self, source: "_Source", sample: int, event: Event | None) -> Iterator[Cut]:
        """The signal has reached a marker, or with no `event` a tick of the timer."""
        if event is None:
            yield from self._open(source, None, Event(sample, "", source.time_of(sample)))
        elif marker := self._stimulus(event):
            yield from self._open(source, marker, event)
        elif (closed := self.experiment.obey(event.text)) and closed.over:
            yield closed

    def _stimulus(self, event: Event) -> Marker | None:
        if self._every_ms or event.problem == HELD:
            return None
        return self.is_stimulus(event.text)

    def _open(self, source: "_Source", marker: Marker | None, event: Event) -> Iterator[Cut]:
        experiment = self.experiment
        trial = Trial(
            number=self._n_trials,
            marker=marker,
            sample=event.sample,
            onset=event.time,
            elapsed=self._elapsed + event.sample / source.sfreq,
            session=experiment.session,
            recorded_in=experiment.recorded_in,
            candidates=experiment.candidates,
            question=experiment.question,
        )
        self._n_trials += 1
        trial.session.stimuli += 1
        if trial.question:
            trial.question.open_trials += 1
        drop = Drop(trial, event.problem) if event.problem else source.epocher.mark(event.sample, trial)
        if drop:
            yield from self._ended(drop)

    @staticmethod
    def _ended(outcome: Epoch[Trial] | Drop[Trial]) -> Iterator[Cut]:
        yield outcome
        if question := outcome.trial.question:
            question.open_trials -= 1
            if question.over:
                yield question


class _Source:
    """All that belongs to one signal."""

    def __init__(
        self, header: Header, shape: EpochShape, retimer: Retimer, time_of: Callable[[int], float] | None
    ) -> None:
        self.sfreq, self.lengths, self.retimer = header.sfreq, shape.lengths, retimer
        self.time_of = time_of or (lambda sample: sample / header.sfreq)
        n_columns = len(shape.columns)
        are_leading = list(shape.columns) == list(range(n_columns))
        self.columns = slice(n_columns) if are_leading else np.array(shape.columns)  # a slice copies nothing
        self.epocher = Epocher[Trial](n_columns, header.sfreq, shape.before, shape.lengths, shape.repairable)
        self._first_tick, self._n_ticks = shape.before, 0

    def ticks(self, every_ms: int, stop: int) -> Iterator[int]:
        """The timer's next samples, up to `stop`."""
        while (sample := self._first_tick + round(self._n_ticks * every_ms * self.sfreq / 1000)) < stop:
            self._n_ticks += 1
            yield sample


def why_no_trials(drops: Counter[str], ignored: Counter[str]) -> str:
    """The cause and the fix, from the reasons for the drops and the markers that were no stimuli."""
    if drops:
        commonest = drops.most_common(1)[0][0]
        return f"Every trial was dropped: {listing(drops)}. {_DROP_ADVICE.get(commonest, '')}".strip()
    if ignored:
        return f"No marker is a stimulus; there are {listing(ignored)}. Name the stimuli with --events."
    return "There are no markers. Record the marker stream or the trigger channel with the EEG."
