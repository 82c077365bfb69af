"""What the audit keeps of recordings: every stimulus marker, and the signal of a bounded random sample of trials."""

import heapq
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cogstream.decoder.stimuli import Labelling, Stimuli, label_of
from cogstream.stream.channels import canonical
from cogstream.stream.signal import Header, Recording, Samples
from cogstream.stream.timing.epocher import Drop, Epoch
from cogstream.stream.timing.experiment import Question
from cogstream.stream.timing.retiming import Timing
from cogstream.stream.timing.trials import EpochShape, Trial, TrialCutter
from cogstream.train.audit.design import Run, concept_of

BEFORE, AFTER = 0.2, 0.44  # seconds; the latter is the paper's window
MAX_SFREQ = 160.0  # enough for the paper's band
MAX_CLASSES, MAX_TRIALS = 40, 2000

Windows = NDArray[np.float32]  # (..., n_channels, n_times), with no baseline subtracted


class SampledTrial(NamedTuple):
    priority: float  # the highest are kept; under 0, the trial's class is not among those decoded
    run: int
    number: int  # the cutter's
    before: Windows | None
    after: Windows


class Sample:
    def __init__(
        self, events: str | None, stimuli: Stimuli | None, labelling: Labelling, rng: np.random.Generator
    ) -> None:
        self.stimuli = stimuli
        self.concepts = stimuli.concept_of if stimuli else {}
        self.runs: list[Run] = []
        self.subjects: list[str | None] = []
        self.ignored: Counter[str] = Counter()
        self.n_broken = 0
        self.sfreq = 0.0
        self.simulated = self.preprocessed = False
        self._events, self._labelling, self._rng = events, labelling, rng
        self._kept: list[SampledTrial] = []  # a heap
        self._places: list[dict[int, int]] = []  # for each run, where each trial stands among its stimuli
        self._channels: list[list[str]] = []
        self._classes: set[str] = set()

    @property
    def trials(self) -> list[SampledTrial]:
        """In the order shown."""
        return sorted(self._kept, key=lambda trial: (trial.run, trial.number))

    def place_of(self, trial: SampledTrial) -> int:
        """Where `trial` stands in its run's `times` and `labels`."""
        return self._places[trial.run][trial.number]

    def add(self, recording: Recording) -> None:
        header, cutter = recording.header, TrialCutter(self._events, self.concepts)
        self.sfreq = self.sfreq or min(header.sfreq, MAX_SFREQ)
        self.simulated |= header.simulated
        self.preprocessed |= header.preprocessed is not None
        self.subjects.append(recording.subject)
        shape = _shape(header)
        self._channels.append([canonical(header.ch_names[column]) for column in shape.columns])
        shown: dict[int, tuple[float, str]] = {}
        for cut in cutter.read(recording, shape, Timing()):
            if isinstance(cut, Question) or (id_ := self._id_of(cut.trial)) is None:
                continue
            shown[cut.trial.number] = (cut.trial.onset, id_)
            if isinstance(cut, Drop):
                self.n_broken += 1
            else:
                self._offer(cut, id_, shape, header.sfreq)
        self.ignored += cutter.experiment.session.ignored
        numbers = sorted(shown)
        self._places.append({number: place for place, number in enumerate(numbers)})
        times, ids = [shown[number][0] for number in numbers], [shown[number][1] for number in numbers]
        self.runs.append(Run(header.name, times, ids, recording.ordered))

    def channels(self) -> list[str]:
        """Those that every recording with trials has."""
        lists = [self._channels[run] for run in sorted({trial.run for trial in self._kept})]
        return [name for name in lists[0] if all(name in names for names in lists)] if lists else []

    def stack(self, windows: list[Windows]) -> Windows:
        """One window for each of `trials`, on the shared channels and cut to the shortest."""
        shared, n_times = self.channels(), min(window.shape[1] for window in windows)
        rows = {run: [self._channels[run].index(name) for name in shared] for run in {t.run for t in self._kept}}
        return np.stack([window[rows[t.run], :n_times] for t, window in zip(self.trials, windows, strict=True)])

    def _id_of(self, trial: Trial) -> str | None:
        """None, and counted as ignored, for a trial with no label or one that the stimulus file does not know."""
        assert trial.marker
        label = label_of(trial, self._labelling, self.concepts)
        if label is None or (self.stimuli and label not in self.concepts):
            self.ignored[trial.marker.id] += 1
            return None
        return label

    def _offer(self, epoch: Epoch[Trial], id_: str, shape: EpochShape, sfreq: float) -> None:
        """Reservoir sampling: each trial draws a priority, and the `MAX_TRIALS` highest stay.

        The first `MAX_CLASSES` concepts to be shown are the classes to decode, and their trials come first.
        """
        priority, concept = self._rng.random(), concept_of(id_, self.concepts)
        if len(self._classes) < MAX_CLASSES:
            self._classes.add(concept)
        if concept not in self._classes:
            priority -= 1
        if len(self._kept) == MAX_TRIALS:
            if priority < self._kept[0].priority:
                return
            heapq.heappop(self._kept)
        is_whole = shape.lengths[0] == round(AFTER * sfreq)
        seconds_after = AFTER if is_whole else shape.lengths[0] / sfreq
        before = _resample(epoch.samples[: shape.before], BEFORE * self.sfreq) if shape.before else None
        after = _resample(epoch.samples[shape.before :], seconds_after * self.sfreq)
        heapq.heappush(self._kept, SampledTrial(priority, len(self.runs), epoch.trial.number, before, after))


def _shape(header: Header) -> EpochShape:
    """The good EEG channels, from `BEFORE` to `AFTER`. Of stored epochs that are shorter, what they have."""
    columns = [column for column, name in enumerate(header.ch_names) if name not in header.left_out]
    before, after = round(BEFORE * header.sfreq), round(AFTER * header.sfreq)
    if header.span:
        before = before if header.span[0] >= before else 0
        after = min(after, header.span[1])
    return EpochShape(columns, before, [after])


def _resample(samples: Samples, n_times: float) -> Windows:
    """Means over equal stretches, which keep the offset exactly and take nothing from outside the window."""
    edges = np.linspace(0, len(samples), max(1, round(n_times)) + 1).astype(int)
    means = np.add.reduceat(samples, edges[:-1]) / np.maximum(np.diff(edges), 1)[:, None]
    return np.ascontiguousarray(means.T, dtype=np.float32)
