"""How a session's noise differs from training's, and the matrix G that makes it the same again. No marker is read.

With S0 and S the covariances of then and now, G = S0^1/2 S^-1/2, and the experts read W @ G @ X. Neither covariance is
shrunk: shrinkage would smear a new source of noise over every channel, where G could no longer single it out.
"""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cogstream.decoder.model import Model
from cogstream.decoder.preprocessing.filters import Signal, repairable
from cogstream.decoder.preprocessing.repair import FAR_LEVEL, Whitened, Whitener
from cogstream.decoder.preprocessing.whitening import (
    Matrix,
    inverse_root,
    live_channels,
    noise_covariance,
    plain_covariance,
    robust_covariance,
    subtraction,
)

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


# MERGED: The noise of one session: how far it has moved from training's, and the whitener that follows it.
#
# The whitener changes only after a fixed count of trials, and owes nothing to their markers, the clock or the chunks.

MIN_CALIBRATION_TRIALS = 20
FAR = 2.0  # within one sitting, real recordings reach about 1.8

_BATCH = 10  # trials, for up to 64 channels
_MEMORY = 10  # batches
_TO_REPORT = 3  # batches


class Baseline(NamedTuple):
    """The noise that a session starts from."""

    covariance: Matrix  # the whitener's
    plain: Matrix | None  # the same without shrinkage, which a model of format 1 lacks


class FirstTrials:
    """A baseline for a model that has none, from `seconds` of trials."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._began: float | None = None
        self._lasted = 0.0
        self._for_whitener: list[Signal] = []
        self._resampled: list[Signal] = []

    @property
    def progress(self) -> str:
        return f"{min(self._lasted, self._seconds):.0f} of {self._seconds:.0f} s"

    @property
    def has_enough_trials(self) -> bool:
        return len(self._resampled) >= MIN_CALIBRATION_TRIALS

    def is_over_at(self, elapsed: float) -> bool:
        if self._began is None:
            self._began = elapsed
        self._lasted = elapsed - self._began
        return self._lasted >= self._seconds and self.has_enough_trials

    def add(self, for_whitener: Signal, resampled: Signal) -> None:
        """Take a final window at the rate of the training files' whitener, and at the model's."""
        if live_channels(plain_covariance(resampled[None])).mean() > 0.5:  # an amplifier that is off teaches nothing
            self._for_whitener.append(for_whitener)
            self._resampled.append(resampled)

    def baseline(self) -> Baseline:
        return Baseline(robust_covariance(self._for_whitener), robust_covariance(self._resampled, plain_covariance))


class _Observed(NamedTuple):
    bad: tuple[int, ...]
    signal: Signal


class Noise:
    """The whitener in force is `whitener`, and `first` is the one that the session began with.

    It follows noise of up to `reach` times more or less power than the baseline's, and so with 1 it never moves.
    Without a `baseline`, there is none until `seconds` of trials have been given to `calibration`.
    """

    def __init__(self, model: Model, baseline: Baseline | None, seconds: float, reach: float = FAR_LEVEL) -> None:
        self._model, self._baseline, self._reach = model, baseline, reach
        self.calibration = FirstTrials(seconds)
        self.first = self.whitener = self._cleaner_for(None) if baseline else None
        self.shift: float | None = None  # the factor by which the noise's amplitude differs from the baseline's
        self._batch_size = max(_BATCH, len(model.contract.ch_names) // 6)
        self._batch: list[_Observed] = []
        self._covariances: deque[Matrix] = deque(maxlen=_MEMORY)
        self._next: tuple[Whitener | None, float | None] | None = None

    @property
    def progress(self) -> str:
        """How far the calibration has come."""
        return self.calibration.progress

    def ready_at(self, elapsed: float) -> bool:
        """Whether a trial at this time can be whitened. It ends a calibration that has had enough."""
        if self.whitener is None and self.calibration.is_over_at(elapsed):
            self._baseline, self.calibration = self.calibration.baseline(), FirstTrials(0.0)
            self.first = self.whitener = self._cleaner_for(None)
        return self.whitener is not None

    def observe(self, signal: Signal, whitened: Whitened) -> None:
        """Take an answered final window. A full batch takes effect one trial later, which leaves time to `catch_up`."""
        self.catch_up()
        if self._next:
            (self.whitener, self.shift), self._next = self._next, None
        # Past what can be repaired, the noisy channels that were named are no worse than others that were not.
        bad = [channel for channel, fault in whitened.faults.items() if not (whitened.is_loud and fault == "noisy")]
        if len(bad) <= repairable(len(signal)):
            self._batch.append(_Observed(tuple(sorted(bad)), signal))

    def catch_up(self) -> None:
        """Work out the next whitener, if a batch is full. Calling it or not changes no answer."""
        if len(self._batch) < self._batch_size:
            return
        self._covariances.append(self._covariance_of(self._batch))
        self._batch = []
        n_batches = len(self._covariances)
        covariance = self._follower.typical(self._covariances)
        change = self._follower.change(covariance, n_batches * self._batch_size)
        follows = change.correction is not None and 1 / self._reach < change.level < self._reach
        if follows and self._reach < math.inf:  # following crossed leads would only hide them from the diagnosis
            follows = self._follower.swap_behind(change, covariance) is None
        whitener = self._cleaner_for(change.correction) if follows else self.first
        self._next = (whitener, round(change.shift, 2) if n_batches >= _TO_REPORT else None)

    def settle_on(self, signals: Sequence[Signal]) -> None:
        """Follow the noise of all these final windows at once, and no other."""
        covariance = self._covariance_of([_Observed((), signal) for signal in signals])
        n_trials = min(len(signals), _MEMORY * self._batch_size)
        self.first = self.whitener = self._cleaner_for(self._follower.change(covariance, n_trials).correction)
        self._reach = 1.0

    def warnings(self) -> list[str]:
        if self.shift is None or self.shift < FAR:
            return []
        differs = f"The noise differs from training's by a factor of {self.shift:.1f}."
        if self.whitener is self.first:
            return [f"{differs} Check the electrodes and the gain. If they are right, follow it with --calibrate 30."]
        return [f"{differs} The whitener follows it, but check the electrodes."]

    @cached_property
    def _follower(self) -> Follower:
        assert self._baseline
        covariance, plain = self._baseline
        contract = self._model.contract
        subtract = subtraction(covariance, contract.ch_names, contract.subtracts)
        return Follower(covariance if plain is None else plain, subtract)

    def _cleaner_for(self, correction: Matrix | None) -> Whitener:
        assert self._baseline
        if correction is not None and self.first:
            return self.first.corrected(correction)
        return Whitener(self._model.contract, self._baseline.covariance, self._model.levels)

    def _covariance_of(self, batch: Sequence[_Observed]) -> Matrix:
        assert self._baseline
        estimator = noise_covariance if self._baseline.plain is None else plain_covariance  # like is compared with like
        alike = defaultdict[tuple[int, ...], list[Signal]](list)
        for bad, signal in batch:
            alike[bad].append(signal)
        covariances = [
            filled_in(robust_covariance(signals, estimator), bad, self._follower.covariance)
            for bad, signals in alike.items()
        ]
        return np.asarray(np.average(covariances, 0, [len(signals) for signals in alike.values()]))
