"""What a signal's columns hold: which of them are EEG, in what unit, and against which reference. No I/O.

What the source says is checked against the samples. A trigger column that is trained on decodes pure noise perfectly,
and amplifiers often type such columns as EEG.
"""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cogstream.stream import channels
from cogstream.stream.signal import Header, Samples

log = logging.getLogger(__name__)

UNKNOWN_REFERENCE = "unknown"
STEPS = "steps between levels, like a trigger line"

_TRIGGER_LINE = "a trigger line"
_TRIGGER_TYPE = re.compile(r"stim|trig|marker", re.IGNORECASE)
_SINGLE_LINE = re.compile(r"sti ?0(0[1-9]|1[0-35-6])")  # Neuromag's 5 V channel for each bit; STI 014 is a sum
_SUM_OF_LINES = ("sti101", "sti 014", "sti014")
_MOST_STEPS = 50  # a second, on a trigger line: up and down for 25 stimuli
_LONGEST_EDGE = 8  # successive samples at which a trigger line changes; an electrode goes on changing
_EEG_VOLTS = (2e-8, 0.3)  # real EEG lies well inside, and EEG that is off by a factor of a million outside


def by_label(header: Header, types: Sequence[str]) -> Header:
    """`header` with the columns marked whose name or type is not EEG's. `types` is empty where it does not object."""
    reasons = {}
    for name, kind in zip(header.ch_names, types, strict=True):
        if _TRIGGER_TYPE.match(kind) or channels.is_trigger(name):
            reasons[name] = _TRIGGER_LINE
        elif kind or not channels.is_eeg(name):
            reasons[name] = f"its type is {kind}" if kind else "not an electrode's name"
    # Some amplifiers call every electrode ExG. Others call their few spare inputs so.
    remaining = [name for name in header.ch_names if name not in reasons]
    spare = [name for name in remaining if channels.is_exg(name)]
    if len(spare) <= len(remaining) / 2:
        reasons.update(dict.fromkeys(spare, "a spare input"))
    triggers = tuple(name for name, reason in reasons.items() if reason == _TRIGGER_LINE)
    return replace(header.with_auxiliary(reasons), triggers=triggers)


def by_content(header: Header, columns: Mapping[str, NDArray[Any]]) -> Header:
    """`header` with the counters, clocks and trigger lines marked that are among its EEG `columns`, in any unit.

    A column that bears an electrode's name stays EEG but becomes bad, so that a model that needs it repairs it. A flat
    column may be a dead electrode, and is left as it is. If no column could be EEG, this is a test signal and stays.
    """
    found = {name: content_of(columns[name], header.sfreq) for name in header.eeg_names if name in columns}
    contents = {name: content for name, content in found.items() if content}
    if header.preprocessed or len(contents) == len(header.eeg_names):
        return header
    others = {name: content for name, content in contents.items() if not channels.is_electrode(name)}
    triggers = header.triggers or tuple(name for name, content in others.items() if content == STEPS)
    return replace(header.with_auxiliary(others).with_bads(contents), triggers=triggers)


def content_of(values: NDArray[Any], sfreq: float) -> str | None:
    """What a column holds, in words, if that cannot be EEG. Less than half a second shows nothing."""
    values = values[np.isfinite(values)].astype(np.float64)
    changes = np.diff(values)
    n_rises, n_falls = np.count_nonzero(changes > 0), np.count_nonzero(changes < 0)
    if not n_rises + n_falls or len(values) < sfreq / 2:
        return None
    if n_falls < 0.1 * len(changes) and _is_clock(values, sfreq):
        return "a clock"
    goes_up_and_down = min(n_rises, n_falls) > 0.35 * len(changes)
    if not goes_up_and_down and _is_counter(changes[changes != 0]):
        return "a counter"
    if _is_stepwise(changes != 0, sfreq):
        return None if _is_railed(values) else STEPS
    return "square pulses, like a photodiode's" if _is_pulsed(values) else None


def _is_clock(values: NDArray[np.float64], sfreq: float) -> bool:
    """A clock gains a power of ten each second, whatever its unit and its jitter. A drifting electrode does not."""
    lag = min(round(sfreq), len(values) // 2)
    gain = float(np.median(values[lag:] - values[:-lag])) * sfreq / lag
    return gain > 0 and math.isclose(gain, 10.0 ** round(math.log10(gain)), rel_tol=0.02)


def _is_counter(steps: NDArray[np.float64]) -> bool:
    """Most steps of a counter are one and the same. A signal that goes up and down has half of them at most."""
    return len(steps) >= 8 and bool(np.isclose(steps, np.median(steps), rtol=0.01, atol=0).mean() > 0.65)


def _is_stepwise(has_changed: NDArray[np.bool_], sfreq: float) -> bool:
    at = np.flatnonzero(has_changed)
    keeps_changing = (at[_LONGEST_EDGE:] - at[:-_LONGEST_EDGE] == _LONGEST_EDGE).any()
    return bool(has_changed.mean() <= min(0.2, _MOST_STEPS / sfreq) and not keeps_changing)


def _is_railed(values: NDArray[np.float64]) -> bool:
    """An electrode at its rail leaves it only for zeros, for the other rail, or for values that never come again."""
    _, counts = np.unique(np.abs(values[values != 0]), return_counts=True)
    return bool(counts[-1] > len(values) / 2 and counts[:-1].max(initial=0) < 2)


def _is_pulsed(values: NDArray[np.float64]) -> bool:
    """Several pulses of one sign, far above the noise, with steep flanks. Blinks and pops have gentle ones."""
    ranked, half = np.sort(values), (len(values) - 1) // 2
    narrowest_half = (ranked[half:] - ranked[: len(ranked) - half]).min()
    if ranked[-1] - ranked[0] < 10 * narrowest_half:  # nothing is far above the noise, as on most electrodes
        return False
    deviations = values - np.median(values)
    noise = 1.48 * np.median(np.abs(deviations))  # the standard deviation, were it Gaussian
    is_high = np.abs(deviations) > 20 * noise
    n_high, n_pulses = np.count_nonzero(is_high), np.count_nonzero(is_high[1:] & ~is_high[:-1])
    n_on_flanks = np.count_nonzero(np.abs(deviations) > 5 * noise) - n_high
    are_pulses = n_pulses >= 4 and n_high >= 2 * n_pulses  # single wild samples are glitches
    has_one_sign = len(np.unique(np.sign(deviations[is_high]))) == 1
    return bool(noise and are_pulses and has_one_sign and n_on_flanks < 0.2 * n_high)


def trigger_lines(header: Header) -> list[str]:
    """The columns that may carry the codes. A sum of single lines stands for them all."""
    lines = [name for name in header.ch_names if name in header.triggers or channels.is_trigger(name)]
    sums = [name for known in _SUM_OF_LINES for name in lines if channels.canonical(name) == known]
    return sums[:1] or lines


def trigger_channel(header: Header, name: str | None) -> int | None:
    """The position of the channel called `name`, or by default of the first that can carry whole codes."""
    if name is None:
        lines = trigger_lines(header)
        fitting = [line for line in lines if len(lines) == 1 or bit_of(line) is None]
    else:
        fitting = [line for line in header.ch_names if channels.canonical(line) == channels.canonical(name)]
    return header.ch_names.index(fitting[0]) if fitting else None


def bit_of(name: str) -> int | None:
    """The bit that a single trigger line carries, from 0, if its name says so."""
    single = _SINGLE_LINE.fullmatch(channels.canonical(name))
    return int(single[1]) - 1 if single else None


class Scaler:
    """Turns what a source sends into volts. Channels that are not EEG, and whitened ones, stay as they are.

    Parameters
    ----------
    scales : sequence of float
        The volts that the source claims for a unit of each channel.
    check : bool
        Let the first samples that move decide whether `scales` can be believed.

    Attributes
    ----------
    finding : str or None
        A sentence for the user, if the unit had to be corrected.
    """

    def __init__(self, header: Header, scales: Sequence[float], *, check: bool = True) -> None:
        self.finding: str | None = None
        self._name = header.name
        self._is_eeg = np.array([name not in header.auxiliary and not header.preprocessed for name in header.ch_names])
        self._scales = np.where(self._is_eeg, scales, 1.0)
        self._is_settled = not check or not self._is_eeg.any()
        self._latest: Samples = np.empty((0, self._is_eeg.sum()))  # kept while they are too few to judge

    def __call__(self, raw: NDArray[Any]) -> Samples:
        """A new array of the shape of `raw`, (samples, channels)."""
        if not self._is_settled:
            self._check((raw * self._scales)[:, self._is_eeg])
        volts: Samples = raw * self._scales
        return volts

    def _check(self, volts: Samples) -> None:
        volts = np.concatenate((self._latest, volts[np.isfinite(volts).any(axis=1)]))
        self._latest = volts[-8:]
        if len(volts) < 8:
            return
        amplitudes = np.ma.masked_invalid(volts - volts[0]).std(axis=0).filled(0)
        self._is_settled = amplitudes.any()
        amplitude = float(np.median(amplitudes[amplitudes > 0])) if self._is_settled else 0.0
        if self._is_settled and not _EEG_VOLTS[0] < amplitude < _EEG_VOLTS[1]:
            factor = 1e6 if amplitude <= _EEG_VOLTS[0] else 1e-6
            self._scales[self._is_eeg] *= factor
            self.finding = (
                f"By its stated unit {self._name} has an amplitude of {amplitude:.1e} V, which is not EEG; "
                f"reading it as {amplitude * factor * 1e6:.1f} µV."
            )
            log.warning("%s", self.finding)


def reference_of(header: Header, volts: Samples) -> str | None:
    """A recording's reference, as its samples show it. Files seldom name it, and those that do may be out of date.

    Re-referencing subtracts the mean of some channels from all, and so leaves the sum of those at zero. The average is
    recognised wherever it is. One electrode or a pair is looked for only if the header says that there is a new but
    unknown reference, since an electrode that is merely dead is zero too.
    """
    changes = np.diff(volts, axis=0)  # free of offsets and drift
    is_usable = np.isfinite(changes).all(axis=0) & np.isin(header.ch_names, header.eeg_names)
    if header.reference not in (None, UNKNOWN_REFERENCE) or is_usable.sum() < 3 or len(changes) < 2:
        return header.reference
    names, changes = np.array(header.ch_names)[is_usable], changes[:, is_usable]
    sizes = changes.std(axis=0)
    limit = 0.01 * np.median(sizes)  # rounding to 16 bits leaves less
    with_and_without_bads = (changes, changes[:, ~np.isin(names, header.bads)])
    if any(summed.sum(axis=1).std() < limit * np.sqrt(summed.shape[1]) for summed in with_and_without_bads):
        return "average"
    if header.reference is None:
        return None
    is_zero = sizes < limit
    if np.count_nonzero(is_zero) == 1:
        return str(names[is_zero][0])
    covariance = np.atleast_2d(np.cov(changes[:, ~is_zero].T))
    variance_of_sums = np.add.outer(covariance.diagonal(), covariance.diagonal()) + 2 * covariance
    pairs = np.argwhere(np.triu(variance_of_sums < limit**2, 1))
    return "+".join(names[~is_zero][pairs[0]]) if len(pairs) == 1 else UNKNOWN_REFERENCE
