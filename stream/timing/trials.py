"""From markers to trials: which markers are stimuli, and which samples they cut. Everything cuts its trials here.

Each stimulus marker opens one `Trial`, which ends in exactly one final `Epoch` or one `Drop`. Each `Question` comes out
once, after its last trial. Markers are taken in the order of their samples, so as long as none comes after its sample,
the outcomes and their order do not depend on how the signal was chunked. No I/O.
"""

import heapq
import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cogstream.stream.markers import Marker, StimulusFilter
from cogstream.stream.signal import Block, Event, Header, Recording, Samples
from cogstream.stream.terminal import listing
from cogstream.stream.timing.epocher import Drop, Epoch, Epocher
from cogstream.stream.timing.experiment import Experiment, Question, Session
from cogstream.stream.timing.retiming import HELD, Retimer, Timing

log = logging.getLogger(__name__)

DROP_ADVICE = {
    "ambiguous": "Stimuli share a time, or candidates a marker: name the stimuli with --events, or rename them.",
    "clock": "The markers and the EEG are on different clocks: stamp both with LSL's local_clock().",
    "nan": "Too many channels hold samples that are not numbers: check the amplifier's link.",
    "gap": "Samples were lost, or marked as bad: check the link and the declared rate.",
    "incomplete": "The signal does not cover the markers' windows: check that they belong to this recording.",
    "no-onset": "No marker has an edge on the --onsets channel: check the photodiode, or name another channel.",
    "artefact": "The signal is not like EEG: check the cap, and which channels were recorded.",
    "calibrating": "The whitener's calibration took them all: give more trials, or a shorter --calibrate.",
    "no cue": "An attention model is scored on questions with cues, cogstream/ask/CUE: record some.",
}


@dataclass(frozen=True, slots=True)
class Trial:
    """One stimulus, and what the experiment had said when it was shown."""

    number: int
    marker: Marker | None  # None for a trial on the timer
    sample: int
    onset: float  # seconds, on the signal's clock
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
    """Cuts the trials of one signal after another.

    Parameters
    ----------
    events, known
        Choose the stimuli, as in `StimulusFilter`.
    every_ms : int, optional
        Open a trial this often, and none at markers.

    Attributes
    ----------
    header : Header or None
        The signal that is being cut, with the timing that its markers are given. None until `connect`.
    """

    def __init__(self, events: str | None = None, known: Container[str] = (), every_ms: int | None = None) -> None:
        self.experiment = Experiment()
        self.is_stimulus = StimulusFilter(events, known)
        self.header: Header | None = None
        self._every_ms = every_ms
        self._n_trials = 0
        self._elapsed = 0.0
        self._waiting: list[tuple[int, int, Event | None]] = []  # a heap of (sample, order, event or timer)
        self._order = itertools.count()

    @property
    def n_samples(self) -> int:
        """How many samples of this signal have been pushed."""
        return self._epocher.n_samples if self.header else 0

    @property
    def next_end(self) -> int | None:
        """How many samples there must be in all before the next epoch is whole."""
        return self._epocher.next_end if self.header else None

    def end_of(self, trial: Trial, window: int) -> int:
        """How many samples there are in all when this window of `trial` is whole."""
        return trial.sample + self._epocher.lengths[window]

    def due(self) -> Iterator[Epoch[Trial]]:
        """What has come so far of the epochs that will be whole first."""
        return self._epocher.due() if self.header else iter(())

    def recent(self, seconds: float) -> Samples:
        """The latest samples of the columns that are cut."""
        return self._epocher.recent(round(seconds * self._sfreq))

    def connect(
        self, header: Header, shape: EpochShape, timing: Timing, time_of: Callable[[int], float] | None = None
    ) -> list[Cut]:
        """Start a new signal from its sample 0, and return the outcomes of what the last one left open.

        `time_of` gives a sample's time in seconds, by default from that start.
        """
        ended = self.end("stalled")
        self._elapsed += self.n_samples / self.header.sfreq if self.header else 0.0
        self._retimer = Retimer(header, timing, self.is_stimulus)
        self.header, self._sfreq, self._is_epochs = self._retimer.header, header.sfreq, header.span is not None
        self._time_of = time_of or (lambda sample: sample / header.sfreq)
        n_columns = len(shape.columns)
        are_leading = list(shape.columns) == list(range(n_columns))
        self._columns = slice(n_columns) if are_leading else np.array(shape.columns)  # a slice copies nothing
        self._epocher = Epocher[Trial](n_columns, header.sfreq, shape.before, shape.lengths, shape.repairable)
        self._n_ticks, self._last_onset = 0, -math.inf
        return ended

    def push(self, block: Block) -> Iterator[Cut]:
        """Yield every outcome that `block` settles. Exhaust the iterator."""
        samples, events, gaps = self._retimer.push(block)
        epocher = self._epocher
        self._wait_for(events)
        for start in range(0, max(len(samples), 1), epocher.most_at_once):
            epocher.write(samples[start : start + epocher.most_at_once, self._columns], () if start else gaps)
            if self._every_ms:
                self._set_timer(self._every_ms)
            while self._waiting and self._waiting[0][0] <= epocher.n_samples:
                yield from self._with_questions(epocher.cut(self._waiting[0][0]))
                yield from self._take_next()
            yield from self._with_questions(epocher.cut(epocher.n_samples))

    def give_up(self, reason: str) -> list[Cut]:
        """Drop every trial that waits for samples, and close the open question."""
        outcomes: list[Cut] = []
        if self.header is None:
            return outcomes
        self._wait_for(self._retimer.finish())
        while self._waiting:
            outcomes += self._take_next()
        outcomes += self._with_questions(self._epocher.flush(reason))
        if question := self.experiment.close_question():
            outcomes.append(question)
        return outcomes

    def end(self, reason: str) -> list[Cut]:
        """The signal is over: so are its trials, its question, and what it said of its origin."""
        outcomes = self.give_up(reason)
        self.experiment.recorded_in = None
        if self.header:
            self._epocher.start = self.n_samples
        return outcomes

    def read(self, recording: Recording, shape: EpochShape, timing: Timing) -> Iterator[Cut]:
        """Yield every outcome of a whole recording."""
        yield from self.connect(recording.header, shape, timing)
        self.experiment.recorded_in = recording.session
        for block in recording.blocks():
            yield from self.push(block)
        yield from self.end("incomplete")

    def _wait_for(self, events: Iterable[Event]) -> None:
        for event in events:
            heapq.heappush(self._waiting, (event.sample, next(self._order), event))

    def _set_timer(self, every_ms: int) -> None:
        interval = every_ms * self._sfreq / 1000
        while (sample := self._epocher.before + round(self._n_ticks * interval)) < self.n_samples:
            heapq.heappush(self._waiting, (sample, next(self._order), None))
            self._n_ticks += 1

    def _take_next(self) -> Iterable[Cut]:
        """The signal has reached the next marker, or the next tick of the timer."""
        sample, _, event = heapq.heappop(self._waiting)
        if event is None:
            return self._open(None, sample, self._time_of(sample), None)
        if marker := self._stimulus(event):
            return self._open(marker, sample, event.time, event.problem or self._ambiguity(sample))
        refusal = self.experiment.refusal
        closed = self.experiment.obey(event.text)
        if self.experiment.refusal not in (None, refusal):
            log.warning("%s Until then, trials are dropped as `ambiguous`.", self.experiment.refusal)
        return [closed] if closed and closed.over else ()

    def _stimulus(self, event: Event | None) -> Marker | None:
        if event is None or self._every_ms or event.problem == HELD:
            return None
        return self.is_stimulus(event.text, self.experiment.candidates, self._is_epochs)

    def _ambiguity(self, sample: int) -> str | None:
        """`ambiguous` if the markers do not say what was shown at `sample`.

        Stimuli that share a time were stamped after a stall, and one epoch cannot answer them all. In a question among
        candidates, they may be a row that is flashed together.
        """
        is_shared, self._last_onset = abs(sample - self._last_onset) <= 1, sample
        if self._waiting and self._waiting[0][0] <= sample + 1:
            beside = (event for at, _, event in self._waiting if at <= sample + 1 and event and not event.problem)
            is_shared = is_shared or any(map(self._stimulus, beside))
        is_row = self.experiment.question and self.experiment.candidates
        return "ambiguous" if self.experiment.refusal or (is_shared and not is_row) else None

    def _open(self, marker: Marker | None, sample: int, time: float, problem: str | None) -> Iterable[Cut]:
        experiment = self.experiment
        trial = Trial(
            number=self._n_trials,
            marker=marker,
            sample=sample,
            onset=time,
            elapsed=self._elapsed + sample / self._sfreq,
            session=experiment.session,
            recorded_in=experiment.recorded_in,
            candidates=experiment.candidates,
            question=experiment.question,
        )
        self._n_trials += 1
        trial.session.stimuli += 1
        if trial.question:
            trial.question.open_trials += 1
        drop = Drop(trial, problem) if problem else self._epocher.mark(sample, trial)
        return self._with_questions([drop]) if drop else ()

    @staticmethod
    def _with_questions(outcomes: Iterable[Epoch[Trial] | Drop[Trial]]) -> Iterator[Cut]:
        """Each of `outcomes`, followed by its question if that is now over."""
        for outcome in outcomes:
            yield outcome
            question = outcome.trial.question
            if question and (isinstance(outcome, Drop) or outcome.final):
                question.open_trials -= 1
                if question.over:
                    yield question


def why_no_trials(drops: Counter[str], ignored: Counter[str]) -> str:
    """The cause and the fix, from the reasons for the drops and the markers that were no stimuli."""
    if drops:
        commonest = drops.most_common(1)[0][0]
        return f"Every trial was dropped: {listing(drops)}. {DROP_ADVICE.get(commonest, '')}".strip()
    if ignored:
        return f"No marker is a stimulus; there are {listing(ignored)}. Name the stimuli with --events."
    return "There are no markers. If a channel holds the codes, name it with --markers. Otherwise record the markers."
