"""The arithmetic of an evaluation: ranks, shares with their intervals, the AUC and its permutation test.

A tie always counts against the model. Every interval is at 95%.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from cogstream.train.evaluation.results import Bin, Estimate

Floats = NDArray[np.floating]
Rows = NDArray[np.intp]

PERMUTATIONS = 1999  # with the true order that makes 2,000, so the least p is 0.0005
MIN_CLUSTERS = 20  # a bootstrap over fewer stimuli gives intervals that are too narrow


def ranks(scores: Floats, truth: Rows) -> Rows:
    """The rank from 1 of each row's `truth`, along the last axis of `scores` (n, ..., gallery)."""
    own = np.take_along_axis(scores, truth.reshape(-1, *[1] * (scores.ndim - 1)), axis=-1)
    return np.asarray(np.count_nonzero(~(scores < own), axis=-1))


def wilson(n_right: int, n: int) -> Estimate:
    """The share of `n` independent answers that are right, with Wilson's interval."""
    low, high = stats.binomtest(n_right, n).proportion_ci(method="wilson")
    return Estimate(n_right / n, float(low), float(high))


def proportion(values: NDArray[np.bool_] | Floats, stimuli: Rows) -> Estimate:
    """The mean of answers' `values`, each from 0 to 1, where `stimuli` says what each answer was about.

    Answers about one stimulus are not independent, so the interval is the wider of Wilson's and a bootstrap over
    stimuli. Values between 0 and 1 vary less than hits and misses do, and so count as more answers in Wilson's.
    """
    mean, variance = float(values.mean()), float(values.var())
    n = round(len(values) * (mean * (1 - mean) / variance if variance > 1e-9 else 1))
    independent = wilson(round(mean * n), n)
    low, high = independent.low, independent.high
    cluster = np.unique(stimuli, return_inverse=True)[1]
    if cluster.max() + 1 >= MIN_CLUSTERS:
        right, shown = np.bincount(cluster, values), np.bincount(cluster)
        draws = np.random.default_rng(0).integers(len(shown), size=(500, len(shown)))
        spread = np.percentile(right[draws].sum(axis=1) / shown[draws].sum(axis=1), [2.5, 97.5])
        low, high = min(low, spread[0]), max(high, spread[1])
    return Estimate(mean, float(low), float(high))


def mean_of_folds(folds: Sequence[Estimate]) -> Estimate:
    """The mean of k folds' estimates of a share. That of a single fold is its own.

    Folds share training data, so Student's interval takes the variance s² (1 / k + 1 / (k − 1)) (Nadeau and Bengio,
    2003). It is never narrower than the folds' own intervals allow, or folds that happen to agree would claim
    certainty.
    """
    if (k := len(folds)) == 1:
        return folds[0]
    values, lows, highs = np.array([(fold.value, fold.low, fold.high) for fold in folds]).T
    margin = float(special.stdtrit(k - 1, 0.975) * np.sqrt(np.var(values, ddof=1) * (1 / k + 1 / (k - 1))))
    below, above = (max(margin, float(np.linalg.norm(values - ends)) / k) for ends in (lows, highs))
    mean = float(values.mean())
    return Estimate(mean, max(mean - below, 0.0), min(mean + above, 1.0))


def chance(truth: Rows, size: float, k: int = 1) -> float:
    """The top-`k` accuracy to be had without EEG, among `size` candidates.

    It is the better of guessing, k / size, and of always naming the `k` commonest stimuli in `truth`.
    """
    commonest = np.sort(np.bincount(truth))[-k:]
    return max(k / size, float(commonest.sum() / len(truth)))


def balanced_accuracy(hits: NDArray[np.bool_], truth: Rows) -> float:
    """The mean, over the stimuli that were shown, of each one's share of `hits`."""
    shown, right = np.bincount(truth), np.bincount(truth, hits)
    return float(np.mean(right[shown > 0] / shown[shown > 0]))


def balanced_estimate(hits: NDArray[np.bool_], truth: Rows) -> Estimate:
    """`balanced_accuracy`, with Wilson's interval for as many trials as even classes would need to be as precise."""
    counts, value = np.unique(truth, return_counts=True)[1], balanced_accuracy(hits, truth)
    n = round(len(counts) ** 2 / np.sum(1 / counts))
    interval = wilson(round(value * n), n)
    return Estimate(value, interval.low, interval.high)


def wolpaw_bits(accuracy: float, size: float) -> float:
    """The bits in one choice among N = `size` that is right with P = `accuracy` (Wolpaw et al., 2002); 0 up to chance.

    log₂ N + P log₂ P + (1 − P) log₂((1 − P) / (N − 1))
    """
    if accuracy <= 1 / size:
        return 0.0
    nats = np.log(size) + special.xlogy(accuracy, accuracy) + special.xlogy(1 - accuracy, (1 - accuracy) / (size - 1))
    return float(nats / np.log(2))


def reliability(p: Floats, hits: NDArray[np.bool_], n_bins: int = 10) -> tuple[float, list[Bin]]:
    """The expected calibration error over equal-width bins of `p`, and the bins that are not empty."""
    which = np.minimum((p * n_bins).astype(int), n_bins - 1)
    bins = [
        Bin(float(p[which == k].mean()), float(hits[which == k].mean()), int(np.sum(which == k)))
        for k in np.unique(which)
    ]
    return sum(abs(each.p - each.accuracy) * each.n for each in bins) / len(p), bins


def groups_of(labels: Rows) -> list[Rows]:
    """For each distinct label in rising order, the places at which it stands."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def disjoint_sets(truth: Rows, k: int) -> Rows:
    """Each stimulus's trials in the order shown, `k` at a time: (n, k). What is left over is not used."""
    return np.concatenate([trials[: len(trials) // k * k].reshape(-1, k) for trials in groups_of(truth)])


def rotated(labels: Rows, runs: Sequence[Rows], rng: np.random.Generator) -> Rows:
    """`labels`, with those of each of `runs` moved on by a random number of trials.

    Unlike a shuffle, a rotation keeps blocks and the spacing of targets, so drift cannot pass for a response.
    """
    moved = labels.copy()
    for trials in runs:
        moved[trials] = np.roll(labels[trials], rng.integers(len(trials)))
    return moved


class RankedScores:
    """The AUC of single trials. The scores are ranked once, so that the AUC of any other labelling is a quick sum.

    The AUC is the mean over the stimuli shown of Mann and Whitney's U / (m (n − m)), where U compares a stimulus's
    score on its own m trials with its score on the others. Guessing gives 0.5, however uneven the classes.

    Parameters
    ----------
    scores : array, shape (n_trials, gallery)
        In the order shown.
    truth, runs : array, shape (n_trials,)
        Each trial's column in `scores`, and the number of its recording.
    concepts : array, shape (gallery,), optional
        For pictures that are new to the model: a number for each, shared by those that are not independent.
    """

    def __init__(self, scores: Floats, truth: Rows, runs: Rows, concepts: Rows | None = None) -> None:
        shown, self._labels, self._counts = np.unique(truth, return_inverse=True, return_counts=True)
        self.is_defined = len(shown) > 1
        relative = scores[:, shown] - scores.mean(axis=1, keepdims=True)  # for two classes, half of the margin
        self._ranks = stats.rankdata(relative.T, axis=1).T - (len(truth) + 1) / 2
        self._weights = 1 / (self._counts * np.maximum(len(truth) - self._counts, 1) * len(shown))
        self._runs, self.concepts = groups_of(runs), None if concepts is None else concepts[shown]

    def auc(self) -> float:
        """The AUC of the true labels."""
        return 0.5 + float(self._ranks[np.arange(len(self._labels)), self._labels] @ self._weights[self._labels])

    def estimate(self) -> Estimate:
        """The AUC with its interval: Hanley and McNeil's for two stimuli, and for more the spread of `null_aucs`."""
        area = self.auc()
        if len(self._counts) == 2:
            m, n = sorted(self._counts.tolist())  # the wider of the two ways round
            a = min(max(area, 1 / (m + 2)), 1 - 1 / (m + 2))  # or a perfect score would claim certainty
            variance = (a * (1 - a) + (m - 1) * (a / (2 - a) - a**2) + (n - 1) * (2 * a**2 / (1 + a) - a**2)) / (m * n)
        else:
            variance = self.null_aucs(np.random.default_rng(0)).var()
        margin = 1.96 * math.sqrt(max(variance, 0))
        return Estimate(area, max(0.0, area - margin), min(1.0, area + margin))

    def null_aucs(self, rng: np.random.Generator) -> Floats:
        """`PERMUTATIONS` draws of the AUC that a model without skill would have."""
        return 0.5 + (self._of_rotated_runs(rng) if self.concepts is None else self._of_swapped(self.concepts, rng))

    def _of_rotated_runs(self, rng: np.random.Generator) -> Floats:
        """Each run's labels are rotated as by `rotated`. All rotations at once are a circular cross-correlation."""
        sums = np.zeros(PERMUTATIONS)
        for trials in self._runs:
            shown, labels = np.unique(self._labels[trials], return_inverse=True)
            weights = (labels == np.arange(len(shown))[:, None]) * self._weights[shown, None]
            spectrum = np.fft.rfft(self._ranks[np.ix_(trials, shown)].T).conj() * np.fft.rfft(weights)
            sums += rng.choice(np.fft.irfft(spectrum.sum(axis=0), len(trials)), PERMUTATIONS)
        return sums

    def _of_swapped(self, concepts: Rows, rng: np.random.Generator) -> Floats:
        """Pictures swap their embeddings, each with all its trials, and those of a concept stay together.

        A picture evokes the same response each time. If that happens to suit its embedding, it does so on every
        repetition, and a test that moved single trials would take one lucky picture for many.
        """
        sums = np.stack([self._ranks[trials].sum(axis=0) for trials in groups_of(self._labels)])
        sums *= self._weights[:, None]
        concepts = np.unique(concepts, return_inverse=True)[1]
        places = rng.permuted(np.tile(np.arange(concepts.max() + 1), (PERMUTATIONS, 1)), axis=1)[:, concepts]
        swapped = np.argsort(places + rng.random(places.shape), axis=1)
        return np.asarray(sums[np.argsort(concepts), swapped].sum(axis=1))


def two_classes(margins: Floats, positive: NDArray[np.bool_]) -> RankedScores:
    """For trials of two classes, where `margins` say by how much the `positive` one leads."""
    return RankedScores(np.column_stack((-margins, margins)), positive.astype(int), np.zeros(len(margins), int))


def auc(margins: Floats, positive: NDArray[np.bool_]) -> Estimate | None:
    """The AUC of `two_classes`, or None if only one of them was shown."""
    ranked = two_classes(margins, positive)
    return ranked.estimate() if ranked.is_defined else None


def p_value(folds: Sequence[RankedScores], seed: int = 0) -> float:
    """How often a model without skill has as high a mean AUC over the test sets of `folds`.

    For one test set this is exact. In a cross-validation each fold's test labels also trained the other folds, so a
    chance likeness of two folds counts twice, and that doubles the variance of the mean. The null is widened by √2.
    """
    rng = np.random.default_rng(seed)
    seen = float(np.mean([fold.auc() for fold in folds]))
    null = np.mean([fold.null_aucs(rng) for fold in folds], axis=0)
    if len(folds) > 1:
        null = null.mean() + math.sqrt(2) * (null - null.mean())
    return float(1 + np.sum(null >= seen - 1e-9)) / (1 + PERMUTATIONS)
