"""The controls of Ahmed et al. (2022), and decoding from before the stimulus. They never change the verdict.

They run on a bounded random sample of the trials. Each trains once and tests on held-out trials, so that the hits can
be counted as the binomial assumes.
"""

import heapq
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from cogstream.decoder.stimuli import Labelling, Stimuli, label_of
from cogstream.stream.channels import canonical
from cogstream.stream.signal import Recording, Samples
from cogstream.stream.terminal import track
from cogstream.stream.timing.epocher import Drop
from cogstream.stream.timing.experiment import Question
from cogstream.stream.timing.retiming import Timing
from cogstream.stream.timing.trials import EpochShape, TrialCutter
from cogstream.train.audit.classifiers import Classifier, Problem, Windows
from cogstream.train.audit.design import Labels, Run, concept_of
from cogstream.train.audit.result import ClassifierScore, Control, ControlResults

BEFORE, AFTER = 0.2, 0.44  # seconds: the usual baseline, and the paper's window
BAND = (14.0, 71.0)  # Hz, the paper's
MAX_CLASSES, MAX_TRIALS = 40, 2000  # as in the data set that the paper examines
MIN_SIDE = 20  # trials on each side of a split: with fewer, an accuracy says nothing

Mask = NDArray[np.bool_]


class _Sampled(NamedTuple):
    priority: float  # the highest are kept; under 0, the trial's class is not among those decoded
    run: int
    onset: float
    label: str
    ch_names: tuple[str, ...]
    before: Windows | None  # (channels, times), with no baseline subtracted
    after: Windows


class Sample:
    """What the audit keeps of recordings: every stimulus marker, and the signal of up to `MAX_TRIALS` random trials."""

    def __init__(self, events: str | None, stimuli: Stimuli | None, labelling: Labelling, seed: int = 0) -> None:
        self.concepts, self.rng = stimuli.concept_of if stimuli else {}, np.random.default_rng(seed)
        self.runs, self.subjects, self.trials = list[Run](), list[str](), list[_Sampled]()  # `trials` is a heap
        self.ignored, self.n_broken, self.sfreq = Counter[str](), 0, 0.0
        self.simulated = self.preprocessed = False
        self._events, self._labelling, self._classes = events, labelling, set[str]()

    def add(self, recording: Recording, timing: Timing | None = None) -> None:
        """Take the good EEG channels of the next recording. Of stored epochs that are too short, what they have."""
        header, cutter, shown = recording.header, TrialCutter(self._events, self.concepts), []
        self.sfreq = self.sfreq or min(header.sfreq, 160.0)  # enough for `BAND`
        self.simulated |= header.simulated
        self.preprocessed |= header.preprocessed is not None
        columns = [column for column, name in enumerate(header.ch_names) if name not in header.left_out]
        ch_names = tuple(canonical(header.ch_names[column]) for column in columns)
        before, after = round(BEFORE * header.sfreq), round(AFTER * header.sfreq)
        seconds = AFTER
        if header.span:
            before, after = before if header.span[0] >= before else 0, min(after, header.span[1])
            seconds = min(AFTER, header.span[1] / header.sfreq)
        for cut in cutter.read(recording, EpochShape(columns, before, [after]), timing or Timing()):
            if isinstance(cut, Question) or not cut.trial.marker:
                continue
            label = label_of(cut.trial, self._labelling, self.concepts)
            if label is None or (self.concepts and label not in self.concepts):
                self.ignored[cut.trial.marker.id] += 1
                continue
            shown.append((cut.trial.number, cut.trial.onset, label))
            if isinstance(cut, Drop):
                self.n_broken += 1
            elif (priority := self._make_room(label)) is not None:
                early = _resample(cut.samples[:before], BEFORE * self.sfreq) if before else None
                late = _resample(cut.samples[before:], seconds * self.sfreq)
                trial = _Sampled(priority, len(self.runs), cut.trial.onset, label, ch_names, early, late)
                heapq.heappush(self.trials, trial)
        self.ignored += cutter.experiment.session.ignored
        shown.sort()
        self.runs.append(Run(header.name, [each[1] for each in shown], [each[2] for each in shown], recording.ordered))
        self.subjects.append(recording.subject or "")

    def _make_room(self, label: str) -> float | None:
        """Reservoir sampling: draw a trial's priority, and give it if it is among the `MAX_TRIALS` highest.

        The first `MAX_CLASSES` concepts to be shown are the classes to decode, and their trials come first.
        """
        concept = concept_of(label, self.concepts)
        if len(self._classes) < MAX_CLASSES:
            self._classes.add(concept)
        priority = self.rng.random() - (concept not in self._classes)
        if len(self.trials) == MAX_TRIALS:
            if priority < self.trials[0].priority:
                return None
            heapq.heappop(self.trials)
        return priority


def _resample(samples: Samples, n_times: float) -> Windows:
    """Means over equal stretches, which keep the offset exactly and take nothing from outside the window."""
    edges = np.linspace(0, len(samples), max(1, round(n_times)) + 1).astype(int)
    means = np.add.reduceat(samples, edges[:-1]) / np.maximum(np.diff(edges), 1)[:, None]
    return np.ascontiguousarray(means.T, dtype=np.float32)


class _Plan(NamedTuple):
    """One question for the classifiers. A trial of class -1 takes no part."""

    labels: str
    split: str
    classes: Labels
    held_out: Mask
    shown: NDArray[np.str_] | None = None  # each trial's picture

    def sides(self) -> tuple[Labels, Labels]:
        """The training and the test trials, of the classes that have both."""
        shared = np.intersect1d(self.classes[self.held_out], self.classes[~self.held_out])
        is_used = np.isin(self.classes, shared[shared >= 0])
        return np.flatnonzero(is_used & ~self.held_out), np.flatnonzero(is_used & self.held_out)

    def can_run(self) -> bool:
        train, test = self.sides()
        return len(np.unique(self.classes[test])) > 1 and min(len(train), len(test)) >= MIN_SIDE


def run_controls(sample: Sample, classifiers: Mapping[str, Classifier]) -> ControlResults:
    """Every control that the trials of `sample` allow, without and with the band-pass, for each of `classifiers`."""
    trials, rng = sorted(sample.trials, key=lambda trial: (trial.run, trial.onset)), sample.rng
    if len(trials) < 3 * MIN_SIDE or not classifiers:
        why = f"they need a classifier and {3 * MIN_SIDE} whole trials, and there are {len(trials)}"
        return ControlResults(notes=(f"No control can run: {why}.",))
    layouts = {trial.ch_names for trial in trials}
    shared = [name for name in trials[0].ch_names if all(name in names for names in layouts)]
    if not shared:
        return ControlResults(notes=("No control can run: the recordings share no EEG channel. See --channels.",))
    rows = {names: [names.index(name) for name in shared] for names in layouts}

    def stacked(windows: Sequence[Windows]) -> Windows:
        n_times = min(window.shape[1] for window in windows)
        return np.stack([window[rows[t.ch_names], :n_times] for t, window in zip(trials, windows, strict=True)])

    is_ordered, raw = all(run.ordered for run in sample.runs), stacked([trial.after for trial in trials])
    plans, band = list(_plans(sample, trials, is_ordered)), (BAND[0], min(BAND[1], 0.45 * sample.sfreq))
    sections = scipy.signal.butter(2, band, "bandpass", fs=sample.sfreq, output="sos")
    band_pass = scipy.signal.sosfiltfilt(sections, np.eye(raw.shape[2]), padlen=raw.shape[2] - 1).astype(np.float32)
    windows = {False: raw, True: (raw - raw[..., :1]) @ band_pass}
    jobs = track([(plan, filtered) for plan in plans if plan.can_run() for filtered in windows], "Running the controls")
    after = tuple(_run(plan, windows[filtered], filtered, classifiers, rng) for plan, filtered in jobs)
    early, before = [trial.before for trial in trials if trial.before is not None], None
    why = f"it needs {MIN_SIDE} trials of two classes or more on each side of the split"
    notes = [f"Cannot run the control ({plan.labels}, {plan.split}): {why}." for plan in plans if not plan.can_run()]
    if not is_ordered:
        notes.append("Cannot run without the order of the trials: across blocks, block numbers, before the stimulus.")
    elif len(early) < len(trials):
        notes.append("Cannot decode from before the stimulus: the epochs start less than 200 ms before it.")
    elif plans[0].can_run():
        before = _run(plans[0], stacked(early), False, classifiers, rng, _histories(sample, trials))
    if sample.preprocessed:
        notes.append("The epochs come with a baseline subtracted, which hides most drift. Audit the raw recordings.")
    if sample.n_broken:
        notes.append(f"Trials left out of the controls for a gap, a NaN, a bad time or an edge: {sample.n_broken}.")
    return ControlResults(len(trials), len(shared), band, after, before, (*_readings(after, before), *notes))


def _plans(sample: Sample, trials: Sequence[_Sampled], is_ordered: bool) -> Iterator[_Plan]:
    """The first is the stimuli under a shuffled split. The classes are concepts, or ids if all are of one concept."""
    rng, runs, shown = sample.rng, np.array([t.run for t in trials]), np.array([t.label for t in trials])
    names = [concept_of(trial.label, sample.concepts) for trial in trials]
    names = names if len(set(names)) > 1 else shown.tolist()
    counts = Counter(name for name, trial in zip(names, trials, strict=True) if trial.priority >= 0)
    numbers = {name: number for number, (name, _) in enumerate(counts.most_common(MAX_CLASSES))}
    classes = np.array([numbers.get(name, -1) for name in names])
    yield _Plan("stimuli", "shuffled", classes, _random_third(classes, rng), shown)
    if is_ordered:
        yield _Plan("stimuli", "across blocks", classes, _last_third(classes, runs), shown)
    for split, groups in (("across runs", runs), ("across subjects", np.array(sample.subjects)[runs])):
        if len(present := np.unique(groups)) > 1:
            yield _Plan("stimuli", split, classes, np.isin(groups, present[len(present) * 2 // 3 :]), shown)
    if is_ordered:
        tenths = np.arange(len(trials)) * 10 // len(trials)
        yield _Plan("block numbers", "shuffled", tenths, _random_third(tenths, rng))
    order = rng.permutation(len(trials))
    yield _Plan("randomised", "shuffled", classes[order], _random_third(classes[order], rng), shown[order])


def _random_third(classes: Labels, rng: np.random.Generator) -> Mask:
    members = [rng.permutation(np.flatnonzero(classes == label)) for label in np.unique(classes)]
    return np.isin(np.arange(len(classes)), np.concatenate([each[: round(len(each) / 3)] for each in members]))


def _last_third(classes: Labels, runs: Labels) -> Mask:
    """The end of each run, from a change of class on, so that no block is on both sides."""
    held_out = np.zeros(len(classes), dtype=bool)
    for run in np.unique(runs):
        members = np.flatnonzero((runs == run) & (classes >= 0))
        if len(changes := np.flatnonzero(np.diff(classes[members])) + 1):
            held_out[members[changes[np.argmin(abs(changes - len(members) * 2 / 3))] :]] = True
    return held_out


def _histories(sample: Sample, trials: Sequence[_Sampled]) -> Labels:
    """Equal for trials that follow the same stimuli within a second, which is as long as a response lasts.

    The history goes back only as far as leaves groups of about 15 trials to permute in.
    """
    histories = []
    for trial in trials:
        times, labels = sample.runs[trial.run].times, sample.runs[trial.run].labels
        recent = labels[bisect_left(times, trial.onset - 1.0) : bisect_left(times, trial.onset)]
        histories.append([concept_of(label, sample.concepts) for label in reversed(recent[-20:])])
    for depth in range(max(1, *map(len, histories)), 0, -1):
        groups = np.unique([repr(history[:depth]) for history in histories], return_inverse=True)[1]
        if groups.max() < len(histories) / 15:
            break
    return groups


def _run(
    plan: _Plan,
    windows: Windows,
    band_pass: bool,
    classifiers: Mapping[str, Classifier],
    rng: np.random.Generator,
    strata: Labels | None = None,
) -> Control:
    """Train and test every classifier. With `strata`, guesses are permuted only among trials of one stratum."""
    train, test = plan.sides()
    counts = np.bincount(plan.classes[train])
    # The commonest class is cut to the size of the next, or it would be every classifier's only guess.
    commonest = rng.permutation(np.flatnonzero(plan.classes[train] == counts.argmax()))
    train = np.delete(train, commonest[np.sort(counts)[-2] :])
    present, labels = np.unique(plan.classes[train], return_inverse=True)
    windows = windows - windows[train].mean(axis=(0, 2), keepdims=True, dtype=np.float64).astype(np.float32)
    spread = windows[train].std(axis=(0, 2), keepdims=True)
    windows /= np.where(spread > 0, spread, np.inf)  # a flat channel becomes zero
    shown = None if plan.shown is None else plan.shown[train]
    problem = Problem(windows[train], labels, windows[test], int(rng.integers(2**31)), shown)
    truth = np.searchsorted(present, plan.classes[test])
    is_even = strata is None and bool(np.bincount(truth).max() <= 1.15 * np.bincount(truth).min())
    groups = np.zeros_like(truth) if strata is None else strata[test]
    guesses = {name: classify(problem) for name, classify in classifiers.items()}
    scores = [
        ClassifierScore(name, *(_binomial(truth, each) if is_even else _permuted(truth, each, groups, problem.seed)))
        for name, each in guesses.items()
    ]
    return Control(plan.labels, plan.split, band_pass, len(present), len(test), not is_even, tuple(scores))


def _binomial(truth: Labels, guesses: Labels) -> tuple[float, float, float]:
    """The accuracy, that of always naming the commonest class, and the p of the difference."""
    right, chance = int(np.sum(truth == guesses)), float(np.bincount(truth).max() / len(truth))
    return right / len(truth), chance, float(scipy.stats.binom.sf(right - 1, len(truth), chance))


def _permuted(truth: Labels, guesses: Labels, strata: Labels, seed: int) -> tuple[float, float, float]:
    """The balanced accuracy, that of the same guesses dealt anew 1,999 times within each stratum, and the p."""
    order = np.argsort(strata, kind="stable")
    truth, guesses, counts = truth[order], guesses[order], np.bincount(truth)
    weights = 1 / (counts[truth] * np.count_nonzero(counts))
    dealt = guesses[np.argsort(strata[order] + np.random.default_rng(seed).random((1999, len(truth))), axis=1)]
    seen, null = float((guesses == truth) @ weights), (dealt == truth) @ weights
    chance = float(null.mean()) if strata.any() else 1 / int(np.count_nonzero(counts))
    return seen, chance, float(1 + np.sum(null >= seen - 1e-9)) / (1 + len(null))


def _readings(after: Sequence[Control], before: Control | None) -> Iterator[str]:
    """What the scores mean, in words."""
    drift = [score for control in after if control.labels == "block numbers" for score in control.scores]
    if (best := max(drift, key=lambda score: score.accuracy, default=None)) and best.starred:
        yield (
            f"The EEG tells which tenth of the trials it is from in {best.accuracy:.0%} of cases (chance "
            f"{best.chance:.0%}). Such drift is normal: it inflates accuracy only where time gives the label away."
        )
    if before is None:
        return
    chance = 1 / before.n_classes
    by_luck = chance + 4 * np.sqrt(chance * (1 - chance) / before.n_test)  # four standard errors
    if any(score.starred for score in before.scores):
        yield (
            "The labels can be decoded from before the stimulus, beyond what earlier stimuli explain. Look for "
            "blocks, a predictable order, a cue, markers sent late, or a filter run backwards in time."
        )
    elif max(score.chance for score in before.scores) > by_luck:
        yield "The EEG before a stimulus gives its label away, because the label follows from the ones before it."
