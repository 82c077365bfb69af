"""From the experts' scores to one ranking, its probabilities and its shortlist. `train.confidence` fits the tables."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

COVERAGE = 0.9  # how often a shortlist holds the truth
MAX_MODALITIES = 6  # there is a table for every subset of them

_SIZE_REACH = 4  # a gallery up to this many times the largest one fitted is not flagged
_MOST_GAIN = 3.0  # how much surer than at the most repetitions fitted an answer may get


class Confidence(NamedTuple):
    """p = softmax(scale × score). The shortlist is the best candidate and every one whose p reaches `threshold`."""

    scale: float
    threshold: float
    extrapolated: bool


@dataclass(frozen=True)
class Fusion:
    """For one window and one set of modalities. The tables are (repetitions, sizes)."""

    modalities: list[str]
    weights: list[float]
    repetitions: list[int]
    sizes: list[int]
    scales: list[list[float]]
    thresholds: list[list[float]]

    def confidence(self, repetitions: int, size: int) -> Confidence:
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

    caution: float = 0.7
    correlation: float = 0.25  # between the errors of two trials of one question
    bar: float | None = None  # the score that says as much for a candidate as against it

    def gain(self, repetitions: int) -> float:
        return self.caution * repetitions / (1 + (repetitions - 1) * self.correlation)


def shortlist_threshold(p: NDArray[np.float64]) -> float:
    """The highest threshold whose shortlists hold the truth in `COVERAGE` of trials. `p` is (n, size), truth first."""
    highest_listing = np.where(p.argmax(axis=1) == 0, 1.0, p[:, 0])  # the best candidate is listed at any threshold
    return max(float(np.quantile(highest_listing, 1 - COVERAGE, method="lower")), 1e-12)


def _threshold_at(size: float, sizes: NDArray[np.float64], thresholds: NDArray[np.float64]) -> float:
    """All in logarithms. Past the largest size, the threshold goes on falling as it did before it."""
    slope = (thresholds[-1] - thresholds[-2]) / (sizes[-1] - sizes[-2]) if len(sizes) > 1 else -1.0
    return float(np.interp(size, sizes, thresholds) + np.clip(slope, -1, 0) * max(size - sizes[-1], 0))


def _scale_beyond(repetitions: int, counts: NDArray[np.int64], scales: NDArray[np.float64]) -> float:
    """Repetition averages out the EEG's noise but not the model's error, so 1 / scale = error + noise / repetitions."""
    inverse = 1 / np.maximum(scales, 1e-9)
    error = np.clip(np.polyfit(1 / counts, inverse, 1)[1], inverse[-1] / _MOST_GAIN, inverse[-1])
    return float(1 / (error + (inverse[-1] - error) * counts[-1] / repetitions))
