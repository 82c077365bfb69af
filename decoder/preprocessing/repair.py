"""Whitens an epoch, and keeps a bad channel from poisoning the rest.

Each epoch is judged alone, so the verdict is the same live and offline, and owes nothing to later samples.
"""

import copy
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from cogstream.decoder.preprocessing.contract import Contract
from cogstream.decoder.preprocessing.filters import Signal, repairable
from cogstream.decoder.preprocessing.health import flat_below, railed
from cogstream.decoder.preprocessing.whitening import Matrix, live_channels, whitener_for, without
from cogstream.stream.channels import canonical, is_over_eyes
from cogstream.stream.signal import Samples

Fault = Literal["flat", "railed", "noisy", "nan"]
UNFAMILIAR = "unfamiliar"
FAR_LEVEL = 25.0  # times more or less whitened power than in training; days and people differ by less
_NOISY = 100.0  # times the whitened power of the quieter channels; blinks and muscles stay under it
_BLINK = 70e-6  # volts, peak to peak, at every channel over the eyes; EEG alone seldom reaches it there


class Whitened(NamedTuple):
    """An epoch as the experts read it, with its bad channels and its flags."""

    signal: Signal  # (picks, times), whitened
    faults: dict[int, Fault]
    flags: list[str]
    is_loud: bool = False  # whether a channel is still far louder than the rest


def _power(signal: Signal) -> Signal:
    return np.asarray(np.vecdot(signal, signal))


class Whitener:
    """Whitens by the noise `covariance`. `levels` is a whitened channel's median energy in each window of training."""

    def __init__(self, contract: Contract, covariance: Matrix, levels: tuple[float, ...] | None = None) -> None:
        self.ch_names, self.matrix = contract.ch_names, whitener_for(covariance, contract.ch_names, contract.subtracts)
        self._live = live_channels(covariance)
        self._dead = len(covariance) - int(np.count_nonzero(self._live))
        self.covariance = covariance
        self._flat = flat_below(np.diag(covariance) * self._live).astype(np.float32)
        self._picks = np.array(contract.picks)
        self._levels = levels or tuple(float(contract.n_times(window)) for window in contract.windows_ms)
        eyes = [k for k, name in enumerate(contract.ch_names) if is_over_eyes(name)]
        self._eyes = np.array([k for k in eyes if canonical(contract.ch_names[k])[0] == "f"] or eyes, int)
        self._without = lru_cache(maxsize=32)(self._matrix_without)

    def __call__(self, window: int, signal: Signal, samples: Samples | None = None) -> Whitened:
        """Whiten `signal` (channels, times). The raw `samples` tell a railed channel from a flat or noisy one."""
        level, most_faults = self._levels[window], repairable(len(signal))
        signal, faults = self._without_nan_or_flat(signal)
        while True:
            whitened = self._without(tuple(sorted(faults))) @ signal
            power = _power(whitened)
            ranked = np.sort(power)[self._dead :]
            is_loud = ranked[-1] > _NOISY * max(level, ranked[len(ranked) // 4])
            if not is_loud or len(faults) >= most_faults:
                break
            loudest = int(power.argmax())
            if loudest in faults:
                break
            faults[loudest] = "noisy"
        if faults and samples is not None:
            faults |= {channel: "railed" for channel in np.flatnonzero(railed(samples)).tolist() if channel in faults}
        flags: list[str] = sorted(set(faults.values()))
        if self._has_blink(signal):
            flags.append("blink")
        is_far = not level / FAR_LEVEL < ranked[len(ranked) // 2] < level * FAR_LEVEL
        if is_loud or is_far or len(faults) > most_faults:
            flags.append(UNFAMILIAR)
        return Whitened(whitened[self._picks], faults, flags, bool(is_loud))

    def corrected(self, correction: Matrix) -> "Whitener":
        """A whitener that multiplies a signal by `correction` first. The same channels count as flat."""
        other = copy.copy(self)
        other.matrix = self.matrix @ correction
        other._without = lru_cache(maxsize=32)(other._matrix_without)
        return other

    def whiten(self, signals: Signal) -> Signal:
        """(n, channels, times) to (n, picks, times), with no channel judged or repaired."""
        return np.asarray(self._without(())[self._picks] @ signals)

    def level(self, signals: Signal) -> float:
        """The median whitened energy of a channel in `signals` (n, channels, times)."""
        return float(np.median(_power(self._without(()) @ np.nan_to_num(signals))[:, self._live]))

    def _without_nan_or_flat(self, signal: Signal) -> tuple[Signal, dict[int, Fault]]:
        """`signal` with zeros for its channels that are not numbers, and the channels that carry nothing."""
        power = _power(signal)
        is_nan, is_flat = ~np.isfinite(power), power < self._flat * signal.shape[1]
        faults: dict[int, Fault] = {}
        for channel in np.flatnonzero((is_nan | is_flat) & self._live).tolist():
            faults[channel] = "nan" if is_nan[channel] else "flat"
        return (np.where(is_nan[:, None], np.float32(0), signal) if is_nan.any() else signal), faults

    def _has_blink(self, signal: Signal) -> bool:
        return len(self._eyes) > 0 and min(max(row) - min(row) for row in signal[self._eyes].tolist()) > _BLINK

    def _matrix_without(self, bad: tuple[int, ...]) -> Signal:
        return (without(self.matrix, bad) if bad else self.matrix).astype(np.float32)


def passed_through(signal: Signal, level: float) -> Whitened:
    """An epoch that came whitened is left as it is, but flagged if its scale is not the model's."""
    familiar = level / FAR_LEVEL < np.median(_power(signal)) < level * FAR_LEVEL
    return Whitened(signal, {}, [] if familiar else [UNFAMILIAR])
