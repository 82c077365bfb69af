"""What the audit keeps of recordings: every stimulus marker, and the signal of a bounded random sample of trials."""

from bisect import bisect_right
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.channels import canonical
from cogstream.stream.markers import StimulusFilter
from cogstream.stream.signal import Event, Recording, Samples
from cogstream.train.audit.design import Run, concept_of

BEFORE, AFTER = 0.2, 0.44  # seconds; the latter is the paper's window
MAX_SFREQ = 160.0  # enough for the paper's band
MAX_CLASSES, MAX_TRIALS = 40, 2000

Windows = NDArray[np.float32]  # (..., n_channels, n_times), with no baseline subtracted


class Trial(NamedTuple):
    rank: float  # the lowest are kept; from 1 up, the trial's class is not among those decoded
    run: int
    place: int  # among the run's stimuli
    before: Windows | None
    after: Windows


class Sample:
    def __init__(self, events: str | None, stimuli: Stimuli | None, rng: np.random.Generator) -> None:
        self.stimuli = stimuli
        self.concepts = stimuli.concept_of if stimuli else {}
        self.runs: list[Run] = []
        self.subjects: list[str | None] = []
        self.trials: list[Trial] = []
        self.ignored: Counter[str] = Counter()
        self.n_broken = 0
        self.sfreq = 0.0
        self.simulated = self.preprocessed = False
        self._channels: list[list[str]] = []
        self._classes: set[str] = set()
        self._filter, self._rng = StimulusFilter(events), rng

    def add(self, recording: Recording) -> None:
        header, events, ids = recording.header, [], []
        for event in recording.events:
            marker = self._filter(event.text)
            if marker and (self.stimuli is None or marker.id in self.concepts):
                events.append(event)
                ids.append(marker.id)
            else:
                self.ignored[event.text] += 1
        picks = {canonical(name): column for column, name in enumerate(header.ch_names) if name not in header.auxiliary}
        self.sfreq = self.sfreq or min(header.sfreq, MAX_SFREQ)
        self.simulated |= header.simulated
        self.preprocessed |= header.preprocessed is not None
        self._channels.append(list(picks))
        self.subjects.append(recording.session and recording.session.partition("/")[0])
        self.runs.append(Run(header.name, [event.time for event in events], ids, recording.ordered))
        self._keep(recording, list(picks.values()), events, self._ranks(ids))

    def channels(self) -> list[str]:
        """Those that every recording with trials has."""
        lists = [self._channels[run] for run in sorted({trial.run for trial in self.trials})]
        return [name for name in lists[0] if all(name in names for names in lists)] if lists else []

    def stack(self, windows: list[Windows]) -> Windows:
        """One window for each trial, on the shared channels and cut to the shortest."""
        shared, n_times = self.channels(), min(window.shape[1] for window in windows)
        rows = {run: [self._channels[run].index(name) for name in shared] for run in {t.run for t in self.trials}}
        return np.stack([window[rows[t.run], :n_times] for t, window in zip(self.trials, windows, strict=True)])

    def _ranks(self, ids: list[str]) -> NDArray[np.float64]:
        concepts = [concept_of(id_, self.concepts) for id_ in ids]
        new = [concept for concept, _ in Counter(concepts).most_common() if concept not in self._classes]
        self._classes.update(new[: MAX_CLASSES - len(self._classes)])
        return np.add(self._rng.random(len(ids)), [concept not in self._classes for concept in concepts], dtype=float)

    def _keep(self, recording: Recording, columns: list[int], events: list[Event], ranks: NDArray[np.float64]) -> None:
        sfreq, span = recording.header.sfreq, recording.header.span
        before, after = round(BEFORE * sfreq), round(AFTER * sfreq)
        if span:
            before, after = before if span[0] >= before else 0, min(after, span[1])
        limit = np.sort(np.concatenate(([trial.rank for trial in self.trials], ranks, [2])))[:MAX_TRIALS][-1]
        starts = [gap.start for gap in recording.gaps]
        reach = np.maximum.accumulate([0, *(gap.stop for gap in recording.gaps)])
        for place in np.flatnonzero(ranks <= limit).tolist():
            start, stop = events[place].sample - before, events[place].sample + after
            whole = start >= reach[bisect_right(starts, stop - 1)] and stop <= recording.n_samples
            samples = recording.read(start, stop)[:, columns] if whole and not events[place].problem else None
            if samples is None or not np.isfinite(samples).all():
                self.n_broken += 1
                continue
            early = _resample(samples[:before], BEFORE * self.sfreq) if before else None
            late = _resample(samples[before:], (AFTER if after == round(AFTER * sfreq) else after / sfreq) * self.sfreq)
            self.trials.append(Trial(ranks[place], len(self.runs) - 1, place, early, late))
        self.trials = sorted((t for t in self.trials if t.rank <= limit), key=lambda t: (t.run, t.place))


def _resample(samples: Samples, n_times: float) -> Windows:
    """Means over equal stretches, which keep the offset exactly and take nothing from outside the window."""
    edges = np.linspace(0, len(samples), max(1, round(n_times)) + 1).astype(int)
    means = np.add.reduceat(samples, edges[:-1]) / np.maximum(np.diff(edges), 1)[:, None]
    return np.ascontiguousarray(means.T, dtype=np.float32)
