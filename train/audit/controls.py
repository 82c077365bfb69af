"""The controls of Ahmed et al. (2022), and decoding from before the stimulus. They never change the verdict.

Each trains once and tests on held-out trials, so the test trials' hits can be counted as the binomial assumes.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cogstream.stream.terminal import track
from cogstream.train.audit import scoring
from cogstream.train.audit.classifiers import Classifier, Problem
from cogstream.train.audit.design import concept_of
from cogstream.train.audit.patterns import Labels
from cogstream.train.audit.result import Control, ControlResults
from cogstream.train.audit.windows import MAX_CLASSES, Sample, Windows

BAND = (14.0, 71.0)  # Hz
N_BLOCKS = 10
MIN_SIDE = 20  # trials on each side of a split
RESPONSE_SECONDS = 1.0  # how long an earlier stimulus may show in the EEG

Mask = NDArray[np.bool_]


class ControlPlan(NamedTuple):
    """One question for the classifiers. A trial of class -1 takes no part."""

    labels: str
    split: str
    classes: Labels
    held_out: Mask
    shown: NDArray[np.str_] | None = None  # each trial's picture

    def sides(self) -> tuple[Mask, Mask]:
        """The training and the test trials, of the classes that have both."""
        shared = np.intersect1d(self.classes[self.held_out], self.classes[~self.held_out])
        used = np.isin(self.classes, shared[shared >= 0])
        return used & ~self.held_out, used & self.held_out

    def obstacle(self) -> str | None:
        train, test = self.sides()
        if len(np.unique(self.classes[test])) < 2:
            return "fewer than two classes are on both sides of the split"
        if min(train.sum(), test.sum()) < MIN_SIDE:
            return f"a side has under {MIN_SIDE} trials"
        return None


def run_controls(sample: Sample, classifiers: Mapping[str, Classifier], rng: np.random.Generator) -> ControlResults:
    trials = sample.trials
    if not classifiers:
        return ControlResults()
    if len(trials) < 3 * MIN_SIDE:
        return ControlResults(notes=(f"No control can run: they need {3 * MIN_SIDE} whole trials, not {len(trials)}.",))
    if not sample.channels():
        return ControlResults(
            notes=("No control can run: the recordings share no EEG channel. Name them with --channels.",)
        )
    ordered = all(run.ordered for run in sample.runs)
    plans = list(_plans(sample, ordered, rng))
    notes = [
        f"Cannot run the control ({plan.labels}, {plan.split}): {why}." for plan in plans if (why := plan.obstacle())
    ]
    raw = sample.stack([trial.after for trial in trials])
    band = (BAND[0], min(BAND[1], 0.45 * sample.sfreq))
    windows = {False: raw, True: _band_pass(raw, band, sample.sfreq)}
    jobs = [(plan, filtered) for plan in plans if not plan.obstacle() for filtered in windows]
    after = tuple(
        _run(plan, windows[filtered], filtered, classifiers, rng)
        for plan, filtered in track(jobs, "Running the controls")
    )
    before = None
    early = [trial.before for trial in trials if trial.before is not None]
    if not ordered:
        notes.append("Cannot run without the order of the trials: across blocks, block numbers, before the stimulus.")
    elif len(early) < len(trials):
        notes.append("Cannot decode from before the stimulus: the epochs start less than 200 ms before it.")
    elif not plans[0].obstacle():
        before = _run(plans[0], sample.stack(early), False, classifiers, rng, _histories(sample))
    if sample.preprocessed:
        notes.append("The epochs come with a baseline subtracted, which hides most drift. Audit the raw recordings.")
    if sample.n_broken:
        notes.append(f"Trials left out of the controls for a gap, a NaN, a bad time or an edge: {sample.n_broken}.")
    return ControlResults(len(trials), raw.shape[1], band, after, before, (*_readings(after, before), *notes))


def _plans(sample: Sample, ordered: bool, rng: np.random.Generator) -> Iterator[ControlPlan]:
    """The first is the stimuli under a shuffled split."""
    trials, runs = sample.trials, np.array([trial.run for trial in sample.trials])
    ids = [sample.runs[trial.run].labels[sample.place_of(trial)] for trial in trials]
    classes, shown = _classes(sample, ids), np.array(ids)
    yield ControlPlan("stimuli", "shuffled", classes, _random_third(classes, rng), shown)
    if ordered:
        yield ControlPlan("stimuli", "across blocks", classes, _last_third(classes, runs), shown)
    subjects = np.unique([sample.subjects[run] or "" for run in runs], return_inverse=True)[1]
    for split, groups in (("across runs", runs), ("across subjects", subjects)):
        if len(present := np.unique(groups)) > 1:
            yield ControlPlan("stimuli", split, classes, np.isin(groups, present[len(present) * 2 // 3 :]), shown)
    if ordered:
        blocks = np.arange(len(trials)) * N_BLOCKS // len(trials)
        yield ControlPlan("block numbers", "shuffled", blocks, _random_third(blocks, rng))
    order = rng.permutation(len(trials))
    dealt = classes[order]
    yield ControlPlan("randomised", "shuffled", dealt, _random_third(dealt, rng), shown[order])


def _classes(sample: Sample, ids: list[str]) -> Labels:
    """Concepts, or ids if all are of one concept. Only the commonest are decoded."""
    names = [concept_of(id_, sample.concepts) for id_ in ids]
    names = names if len(set(names)) > 1 else ids
    counts = Counter(name for name, trial in zip(names, sample.trials, strict=True) if trial.priority >= 0)
    numbers = {name: number for number, (name, _) in enumerate(counts.most_common(MAX_CLASSES))}
    return np.array([numbers.get(name, -1) for name in names])


def _random_third(classes: Labels, rng: np.random.Generator) -> Mask:
    held_out = np.zeros(len(classes), dtype=bool)
    for label in np.unique(classes):
        members = rng.permutation(np.flatnonzero(classes == label))
        held_out[members[: round(len(members) / 3)]] = True
    return held_out


def _last_third(classes: Labels, runs: Labels) -> Mask:
    """The end of each run, from a change of class on, so that no block is on both sides."""
    held_out = np.zeros(len(classes), dtype=bool)
    for run in np.unique(runs):
        members = np.flatnonzero((runs == run) & (classes >= 0))
        changes = np.flatnonzero(np.diff(classes[members])) + 1
        if len(changes):
            nearest = changes[np.argmin(abs(changes - len(members) * 2 / 3))]
            held_out[members[nearest:]] = True
    return held_out


def _histories(sample: Sample) -> Labels:
    """Equal for trials that follow the same stimuli: as many of the last second's as leave groups to permute in."""
    histories = []
    for trial in sample.trials:
        run, place = sample.runs[trial.run], sample.place_of(trial)
        places = range(place - 1, max(-1, place - 21), -1)
        recent = (at for at in places if run.times[place] - run.times[at] <= RESPONSE_SECONDS)
        histories.append([concept_of(run.labels[at], sample.concepts) for at in recent])
    for depth in range(max(1, *map(len, histories)), 0, -1):
        groups = np.unique([repr(history[:depth]) for history in histories], return_inverse=True)[1]
        if groups.max() < len(histories) / 15:
            break
    return groups


def _band_pass(windows: Windows, band: tuple[float, float], sfreq: float) -> Windows:
    from scipy.signal import butter, sosfiltfilt

    sections = butter(2, band, "bandpass", fs=sfreq, output="sos")
    operator = sosfiltfilt(sections, np.eye(windows.shape[2]), padlen=windows.shape[2] - 1).astype(np.float32)
    return np.asarray((windows - windows[..., :1]) @ operator)


def _run(
    plan: ControlPlan,
    windows: Windows,
    band_pass: bool,
    classifiers: Mapping[str, Classifier],
    rng: np.random.Generator,
    strata: Labels | None = None,
) -> Control:
    """Train and test every classifier. With `strata`, guesses are permuted only among trials of one stratum."""
    train, test = map(np.flatnonzero, plan.sides())
    train = _thinned(train, plan.classes, rng)
    present, labels = np.unique(plan.classes[train], return_inverse=True)
    shown = None if plan.shown is None else plan.shown[train]
    train_windows, test_windows = _standardised(windows[train], windows[test])
    problem = Problem(train_windows, labels, test_windows, int(rng.integers(2**31)), shown)
    truth = np.searchsorted(present, plan.classes[test])
    balanced = strata is not None or not scoring.is_even(truth)
    groups = np.zeros_like(truth) if strata is None else strata[test]
    scores = []
    for name, classify in classifiers.items():
        guesses = classify(problem)
        if balanced:
            scores.append(scoring.permuted(name, truth, guesses, groups, np.random.default_rng(problem.seed)))
        else:
            scores.append(scoring.binomial(name, truth, guesses))
    return Control(plan.labels, plan.split, band_pass, len(present), len(test), balanced, tuple(scores))


def _thinned(trials: Labels, classes: Labels, rng: np.random.Generator) -> Labels:
    """`trials` with the commonest class cut to the size of the next, or it would be every classifier's only guess."""
    counts = np.bincount(classes[trials])
    commonest = rng.permutation(np.flatnonzero(classes[trials] == counts.argmax()))
    second_largest = np.sort(counts)[-2]
    return np.delete(trials, commonest[second_largest:])


def _standardised(train: Windows, test: Windows) -> tuple[Windows, Windows]:
    """Both, by each channel's mean and standard deviation in `train`. A flat channel becomes zero."""
    mean = train.mean(axis=(0, 2), keepdims=True, dtype=np.float64).astype(np.float32)
    spread = (train - mean).std(axis=(0, 2), keepdims=True)
    spread[spread == 0] = np.inf
    return (train - mean) / spread, (test - mean) / spread


def _luck(control: Control) -> float:
    """The most that guessing scores: chance and four standard errors."""
    chance = 1 / control.n_classes
    return chance + 4 * math.sqrt(chance * (1 - chance) / control.n_test)


def _readings(after: tuple[Control, ...], before: Control | None) -> Iterator[str]:
    drift = [score for control in after if control.labels == "block numbers" for score in control.scores]
    best = max(drift, key=lambda score: score.accuracy, default=None)
    if best and best.starred:
        yield (
            f"The EEG tells which tenth of the trials it is from in {best.accuracy:.0%} of cases (chance "
            f"{best.chance:.0%}). Such drift is normal: it inflates accuracy only where time gives the label away."
        )
    if before and any(score.starred for score in before.scores):
        yield (
            "The labels can be decoded from before the stimulus, beyond what earlier stimuli explain. Look for "
            "blocks, a predictable order, a cue, markers sent late, or a filter run backwards in time."
        )
    elif before and max(score.chance for score in before.scores) > _luck(before):
        yield "The EEG before a stimulus gives its label away, because the label follows from the ones before it."
