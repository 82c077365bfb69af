"""How a session's noise differs from training's, and the matrix G that makes it the same again. No marker is read.

With S0 and S the covariances of then and now, G = S0^1/2 S^-1/2, and the experts read W @ G @ X. Neither covariance is
shrunk: shrinkage would smear a new source of noise over every channel, where G could no longer single it out.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cogstream.decoder.preprocessing.whitening import Matrix, inverse_root

_RIDGE = 1e-4  # of each channel's variance; it keeps channels that are all but copies from counting as a change
_LEFT_AFTER_SWAP = 0.7
_RANGE = 1e8  # the most by which a variance is taken to have changed

# The change in log variance that one sitting shows anyway: a part that stays, and parts that more trials average away.
_USUAL, _BY_CHANCE, _BY_CHANNEL = 0.4, 1.5, 0.2
_IN_ONE_DIRECTION = 5.0  # how many times larger it is in the direction that has changed most
_FULL_AT = 1.5  # times the usual change, from which on it is followed in full


class Change(NamedTuple):
    shift: float  # the typical factor in amplitude, over all directions; 1 is none
    level: float  # the median direction's factor in power
    correction: Matrix | None  # G, or None if the change is no more than usual


class Follower:
    """Compares covariances with training's `covariance`, both after the model's reference, the matrix `subtract`."""

    def __init__(self, covariance: Matrix, subtract: Matrix) -> None:
        self.covariance, self._subtract = covariance, subtract
        self._then = self._referenced(covariance)
        whitener = inverse_root(self._then)
        self._root = self._then @ whitener
        kept, directions = np.linalg.eigh(whitener @ self._root)  # 0 for a dead channel and for the reference, else 1
        self._whitener = directions[:, kept > 0.5].T @ whitener
        self._precision = subtract.T @ self._whitener.T @ self._whitener @ subtract

    def typical(self, covariances: Sequence[Matrix]) -> Matrix:
        """The mean shape of `covariances` at their median size, so that a bout of movement is passed over."""
        sizes = np.maximum(np.tensordot(covariances, self._precision), 1 / _RANGE)
        return np.asarray(np.tensordot(1 / sizes, covariances, 1) * np.median(sizes) / len(sizes))

    def change(self, covariance: Matrix, n_trials: int) -> Change:
        """What is within the usual is left alone, direction by direction, unless the whole has moved beyond it."""
        logs, directions = self._log_ratios(covariance)
        distance = _root_mean_square(logs)
        usual = _USUAL + (_BY_CHANCE + _BY_CHANNEL * np.sqrt(len(logs))) / np.sqrt(n_trials)
        unusual = np.maximum(distance, np.abs(logs) / _IN_ONE_DIRECTION) / usual
        followed = logs * np.clip((unusual - 1) / (_FULL_AT - 1), 0, 1)
        correction = self._correction(directions, followed) if followed.any() else None
        return Change(float(np.exp(distance / 2)), float(np.exp(logs[len(logs) // 2])), correction)

    def swap_behind(self, change: Change, covariance: Matrix) -> tuple[int, int] | None:
        """Two channels whose exchange undoes most of the `change` to `covariance`. That is a fault, not new noise."""
        for first, second in likeliest_swaps(self._precision, covariance, 1):
            order = swapped(len(covariance), first, second)
            left = _root_mean_square(self._log_ratios(covariance[np.ix_(order, order)])[0])
            if left < _LEFT_AFTER_SWAP * 2 * np.log(change.shift):
                return first, second
        return None

    def _log_ratios(self, covariance: Matrix) -> tuple[Matrix, Matrix]:
        """The log of now's variance over then's along each of their common axes, rising; and those axes, whitened."""
        ratios, directions = np.linalg.eigh(self._whitener @ self._referenced(covariance) @ self._whitener.T)
        return np.log(ratios.clip(1 / _RANGE, _RANGE)), directions

    def _correction(self, directions: Matrix, logs: Matrix) -> Matrix:
        patterns = self._then @ self._whitener.T @ directions
        now = patterns * np.exp(logs) @ patterns.T
        return np.asarray(self._root @ inverse_root(now) @ self._subtract)

    def _referenced(self, covariance: Matrix) -> Matrix:
        covariance = covariance + _RIDGE * np.diag(np.diag(covariance))
        return np.asarray(self._subtract @ covariance @ self._subtract.T)


def _root_mean_square(values: Matrix) -> float:
    return float(np.sqrt(np.mean(values**2)))


def likeliest_swaps(precision: Matrix, covariance: Matrix, count: int) -> list[tuple[int, int]]:
    """The pairs of channels whose exchange leaves the least whitened energy, trace(P S), best first.

    With v = e_i - e_j an exchange is I - v v', and it adds (v' P v)(v' S v) - 2 v' P S v.
    """

    def between_pairs(matrix: Matrix) -> Matrix:
        return np.asarray(np.diag(matrix)[:, None] + np.diag(matrix) - matrix - matrix.T)

    added = between_pairs(precision) * between_pairs(covariance) - 2 * between_pairs(precision @ covariance)
    firsts, seconds = np.triu_indices(len(added), 1)
    return [(int(firsts[k]), int(seconds[k])) for k in added[firsts, seconds].argsort()[:count]]


def swapped(n_channels: int, first: int, second: int) -> NDArray[np.intp]:
    """The channels' numbers in order, but for these two."""
    order = np.arange(n_channels)
    order[[first, second]] = second, first
    return order


def filled_in(covariance: Matrix, bad: Sequence[int], expected: Matrix) -> Matrix:
    """`covariance`, had the `bad` channels followed the others as `expected`: their regression, plus its residual."""
    if not bad:
        return covariance
    good = np.setdiff1d(np.arange(len(expected)), bad)
    regression = np.linalg.lstsq(expected[np.ix_(good, good)], expected[good], rcond=None)[0].T
    return np.asarray(expected + regression @ (covariance - expected)[np.ix_(good, good)] @ regression.T)
