"""Adaptive whitening: how a session's noise differs from training's, and the whitener that makes up for it.

With S0 and S the covariances of then and now, G = S0^1/2 S^-1/2, and the experts read W @ G @ X. Neither covariance is
shrunk, since that would smear a new source of noise over every channel, where G could no longer single it out.

The whitener changes only after a fixed count of trials, and owes nothing to their markers, the clock or the chunks.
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
_LEFT_AFTER_SWAP = 0.7  # of the change; by chance, no exchange of two channels undoes as much as the rest
_RANGE = 1e8  # the most by which a variance is taken to have changed, so that a flat one has a logarithm
# The change in log variance that real recordings show within one sitting: a part that stays, and parts that shrink
# with the root of the number of trials. In the direction that has changed most, it is five times larger.
_USUAL, _BY_CHANCE, _BY_CHANNEL, _IN_ONE_DIRECTION = 0.4, 1.5, 0.2, 5.0
MIN_CALIBRATION_TRIALS = 20  # to fit a whitener: 1,400 samples
_MOST_CALIBRATION_TRIALS = 320  # more change a new person's whitener little
FAR = 2.0  # a factor in amplitude that is worth a warning; within one sitting, real recordings reach about 1.8
_BATCH, _MEMORY = 10, 10  # trials between two updates, and batches remembered: about half a minute in all


class Change(NamedTuple):
    """How a covariance differs from training's."""

    shift: float  # the typical factor in amplitude, over all directions; 1 is none
    level: float  # the median direction's factor in power
    correction: Matrix | None  # G, or None if the change is no more than usual


class NoiseComparison:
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
        """Compare the `covariance` of `n_trials` with training's.

        A change of the usual size is left alone, and one of 1.5 times that is corrected in full. That is judged for
        each direction, and for all of them together.
        """
        logs, directions = self._log_ratios(covariance)
        distance = _root_mean_square(logs)
        usual = _USUAL + (_BY_CHANCE + _BY_CHANNEL * np.sqrt(len(logs))) / np.sqrt(n_trials)
        unusual = np.maximum(distance, np.abs(logs) / _IN_ONE_DIRECTION) / usual
        corrected = logs * np.clip(2 * (unusual - 1), 0, 1)
        correction = self._correction(directions, corrected) if corrected.any() else None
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


class Baseline(NamedTuple):
    """The noise that a session starts from."""

    covariance: Matrix  # the whitener's
    plain: Matrix | None  # the same without shrinkage, which a model of format 1 lacks


class FirstTrials:
    """The noise of a session's own first `seconds` of trials."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._began: float | None = None
        self._lasted = 0.0
        self._for_whitener: list[Signal] = []
        self._resampled: list[Signal] = []

    @property
    def progress(self) -> str:
        """How far it has come."""
        return f"{min(self._lasted, self._seconds):.0f} of {self._seconds:.0f} s"

    def __len__(self) -> int:
        return len(self._resampled)

    def is_over_at(self, elapsed: float) -> bool:
        """Whether it has had enough by a trial at `elapsed` seconds."""
        if self._began is None:
            self._began = elapsed
        self._lasted = elapsed - self._began
        return self._lasted >= self._seconds and len(self) >= MIN_CALIBRATION_TRIALS

    def add(self, for_whitener: Signal, resampled: Signal) -> None:
        """Take a final window at the rate of the training files' whitener, and at the model's."""
        if live_channels(plain_covariance(resampled[None])).mean() > 0.5:  # an amplifier that is off teaches nothing
            self._for_whitener.append(for_whitener)
            self._resampled.append(resampled)

    def baseline(self) -> Baseline:
        """The noise of the trials so far."""
        return Baseline(robust_covariance(self._for_whitener), robust_covariance(self._resampled, plain_covariance))


class _Observed(NamedTuple):
    bad: tuple[int, ...]
    signal: Signal


class Noise:
    """One session's noise. The whitener in force is `whitener`, and `first` is that of the baseline.

    Parameters
    ----------
    model : Model
        The model that is to read the signal.
    baseline : Baseline, optional
        Training's noise. Without one, there is no whitener until `seconds` of trials have been given to `calibration`.
    reach : float
        It adapts to noise of up to so many times more or less power than the baseline's. With 1 it never does.
    is_new_person : bool
        Whether the `baseline` is only other people's. The session's own trials then replace it, however far off they
        are, after 20 trials and again each time that their number has doubled.
    """

    def __init__(
        self,
        model: Model,
        baseline: Baseline | None,
        seconds: float,
        reach: float = FAR_LEVEL,
        is_new_person: bool = False,
    ) -> None:
        self._own_trials_due = MIN_CALIBRATION_TRIALS if is_new_person else None
        self._model, self._baseline, self._reach = model, baseline, reach
        self.calibration = FirstTrials(seconds)
        self.first = self.whitener = self._whitener_for(None) if baseline else None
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
            self.first = self.whitener = self._whitener_for(None)
        return self.whitener is not None

    def observe(self, signal: Signal, whitened: Whitened) -> None:
        """Take an answered final window. A full batch takes effect one trial later, which leaves time to `catch_up`."""
        if self._own_trials_due:
            self._learn_new_person(signal, self._own_trials_due)
            return
        self.catch_up()
        if self._next:
            (self.whitener, self.shift), self._next = self._next, None
        # If more channels are loud than can be repaired, that is the session's noise and no fault of theirs.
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
        covariance = self._comparison.typical(self._covariances)
        change = self._comparison.change(covariance, n_batches * self._batch_size)
        adapts = change.correction is not None and 1 / self._reach < change.level < self._reach
        if adapts and self._reach < math.inf:  # adapting to crossed leads would only hide them from the diagnosis
            adapts = self._comparison.swap_behind(change, covariance) is None
        whitener = self._whitener_for(change.correction) if adapts else self.first
        self._next = (whitener, round(change.shift, 2) if n_batches >= 3 else None)

    def settle_on(self, signals: Sequence[Signal]) -> None:
        """Adapt to the noise of all these final windows at once, and then stay fixed."""
        covariance = self._covariance_of([_Observed((), signal) for signal in signals])
        n_trials = min(len(signals), _MEMORY * self._batch_size)
        self.first = self.whitener = self._whitener_for(self._comparison.change(covariance, n_trials).correction)
        self._reach = 1.0

    def warnings(self) -> list[str]:
        """One sentence if the noise has moved far. It holds whether or not the whitener adapts just now."""
        if self.shift is None or self.shift < FAR:
            return []
        differs = f"The noise differs from training's by a factor of {self.shift:.1f}. Check the electrodes and gain."
        if self._reach == math.inf:
            return [differs]
        return [f"{differs} If they are right, --calibrate 30 lets the whitener adapt without limit."]

    def _learn_new_person(self, signal: Signal, due: int) -> None:
        self.calibration.add(signal, signal)
        if len(self.calibration) >= due:
            self._baseline = self.calibration.baseline()
            self.first = self.whitener = self._whitener_for(None)
            self._own_trials_due = 2 * due if due < _MOST_CALIBRATION_TRIALS else None

    @cached_property
    def _comparison(self) -> NoiseComparison:
        assert self._baseline
        covariance, plain = self._baseline
        contract = self._model.contract
        subtract = subtraction(covariance, contract.ch_names, contract.subtracts)
        return NoiseComparison(covariance if plain is None else plain, subtract)

    def _whitener_for(self, correction: Matrix | None) -> Whitener:
        assert self._baseline
        if correction is not None and self.first:
            return self.first.corrected(correction)
        return Whitener(self._model.contract, self._baseline.covariance, self._model.levels)

    def _covariance_of(self, batch: Sequence[_Observed]) -> Matrix:
        assert self._baseline
        estimator = noise_covariance if self._baseline.plain is None else plain_covariance  # the same as the baseline's
        alike = defaultdict[tuple[int, ...], list[Signal]](list)
        for bad, signal in batch:
            alike[bad].append(signal)
        covariances = [
            filled_in(robust_covariance(signals, estimator), bad, self._comparison.covariance)
            for bad, signals in alike.items()
        ]
        return np.asarray(np.average(covariances, 0, [len(signals) for signals in alike.values()]))
