"""The tables that turn scores into probabilities, shortlists and evidence. `train.calibration` fits them.

Held-out `scores` are always (trials, candidates), with the stimulus that was shown first.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

COVERAGE = 0.9  # how often a shortlist holds the truth
MAX_MODALITIES = 6  # there is a table for every subset of them, so 63 at most
_SIZE_REACH = 4  # a gallery of up to this many times the largest one fitted is not flagged: the scale is flat by then
_MOST_GAIN = 3.0  # an answer gets at most this many times surer than at the most repetitions that were fitted
_NEW_DAY = 0.85  # evidence is taken to be this strong later, relative to held-out trials of the training day


class Confidence(NamedTuple):
    """p = softmax(scale × score). The shortlist is the best candidate and every one whose p reaches `threshold`."""

    scale: float
    threshold: float
    extrapolated: bool


@dataclass(frozen=True)
class Fusion:
    """The modalities' weights, and tables of `Confidence` by (repetitions, gallery sizes), for one window."""

    modalities: list[str]
    weights: list[float]
    repetitions: list[int]
    sizes: list[int]
    scales: list[list[float]]
    thresholds: list[list[float]]

    def confidence(self, repetitions: int, size: int) -> Confidence:
        """Interpolate the tables, or extrapolate them and say so."""
        sizes, counts = np.log(self.sizes), np.array(self.repetitions)
        scales = np.array([np.interp(math.log(size), sizes, row) for row in self.scales])
        thresholds = [_threshold_at(math.log(size), sizes, np.log(row)) for row in self.thresholds]
        scale = float(np.interp(repetitions, counts, scales))
        if repetitions > counts[-1] > 1:
            scale = _scale_beyond(repetitions, counts, scales)
        beyond = repetitions > counts[-1] or size > _SIZE_REACH * self.sizes[-1]
        return Confidence(scale, math.exp(np.interp(repetitions, counts, thresholds)), bool(beyond))


@dataclass(frozen=True)
class Accumulation:
    """How evidence grows over the trials of a question. The defaults are cautious, for a model with too few to fit.

    The mean score of k trials gives a candidate the log-likelihood ratio

        caution × scale × k / (1 + (k - 1) × correlation) × (score - bar)

    where `scale` is a single trial's. The fraction is the effective number of independent trials (Kish, 1965).
    """

    caution: float = 0.7  # the evidence shrinkage
    correlation: float = 0.25  # between the errors of two trials of one question
    bar: float | None = None  # the decision offset: the score that says as much for a candidate as against it

    def gain(self, repetitions: int) -> float:
        """By how much the log-likelihood ratio of the mean of so many trials exceeds that of one."""
        return self.caution * repetitions / (1 + (repetitions - 1) * self.correlation)


def shortlist_threshold(log_odds: Tensor) -> float:
    """The highest threshold of `p` whose shortlists hold the truth in `COVERAGE` of these held-out trials."""
    p = log_odds.double().softmax(dim=1).numpy()
    highest_listing = np.where(p.argmax(axis=1) == 0, 1.0, p[:, 0])  # the best candidate is listed at any threshold
    return max(float(np.quantile(highest_listing, 1 - COVERAGE, method="lower")), 1e-12)


def margins(scores: Tensor) -> Tensor:
    """By how much the stimulus that was shown beats each distractor."""
    return scores[:, :1] - scores[:, 1:]


def evidence_shrinkage(scores: Tensor, truth: Tensor) -> float:
    """`Accumulation.caution`. The mean margin is taken to be one standard error smaller, so at chance it is 0."""
    each, n_trials = margins(scores).mean(dim=1), len(scores)
    if scores.shape[1] == 2:  # the rarer of two classes limits what is known
        n_trials = min(n_trials, 2 * int(truth.unique(return_counts=True)[1].min()))  # type: ignore[no-untyped-call]
    mean, error = float(each.mean()), float(each.std()) / math.sqrt(n_trials)
    return _NEW_DAY * (1 - error / mean) if mean > error else 0.0


def decision_offset(scores: Tensor, truth: Tensor) -> float:
    """`Accumulation.bar`: midway between a stimulus's score when it is shown and when it is not. All count alike."""
    weights = 1 / truth.bincount()[truth]
    midpoints = (scores[:, 0] + scores[:, 1:].mean(dim=1)) / 2
    return float(weights @ midpoints / weights.sum())


def _threshold_at(size: float, sizes: NDArray[np.float64], thresholds: NDArray[np.float64]) -> float:
    """All in logarithms. Past the largest size, the threshold goes on falling as it did before it."""
    slope = (thresholds[-1] - thresholds[-2]) / (sizes[-1] - sizes[-2]) if len(sizes) > 1 else -1.0
    return float(np.interp(size, sizes, thresholds) + np.clip(slope, -1, 0) * max(size - sizes[-1], 0))


def _scale_beyond(repetitions: int, counts: NDArray[np.int64], scales: NDArray[np.float64]) -> float:
    """Repetition averages out the EEG's noise but not the model's error, so 1 / scale = error + noise / repetitions."""
    inverse = 1 / np.maximum(scales, 1e-9)
    error = np.clip(np.polyfit(1 / counts, inverse, 1)[1], inverse[-1] / _MOST_GAIN, inverse[-1])
    return float(1 / (error + (inverse[-1] - error) * counts[-1] / repetitions))
