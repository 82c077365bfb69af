"""Knows a training trial by its signal, so that no renaming, shift, filter or cleaning makes it a test.

A trial's fingerprint is a coarse copy of it. All channels are mixed into four, with weights that sum to zero and so
ignore the reference. They are filtered to about 5-17 Hz, which ordinary filters leave alone, and sampled every 24 ms.

Fingerprints are compared after whitening the four mixtures. A source that has been removed, such as a loud electrode
that was marked as bad or a component of ICA, then counts for a quarter at most, however large it was.
"""

import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cogstream.decoder import legacy
from cogstream.decoder.preprocessing.contract import Contract
from cogstream.decoder.preprocessing.filters import Resampler, Signal
from cogstream.decoder.runtime.tensors import subsample
from cogstream.stream.channels import canonical
from cogstream.stream.errors import InputError
from cogstream.stream.markers import Marker
from cogstream.stream.signal import Recording
from cogstream.stream.timing.epocher import Epoch
from cogstream.stream.timing.retiming import Timing
from cogstream.stream.timing.trials import TrialCutter

Prints = NDArray[Any]  # a row for each trial: the values, the slot of their peak, the tick of their grid, the marker
Rows = NDArray[np.intp]

# Model files fix these: a fingerprint has 4 mixtures at 22 slots, each slot 12 ticks of 2 ms after the one before.
_MIXES, _SLOTS, _TICKS_PER_SLOT, _TICK_MS = 4, 22, 12, 2
_WAVELET_MS, _MARGIN_MS = 22.0, 80  # the standard deviation of the Ricker wavelet that filters, and its reach

_CLOSER = 1.5  # a match is so many times closer than any other trial; among unrelated ones, the best two are alike
_LEAST_OVERLAP = 8  # slots; fewer match by chance
_NEAR_MS = 160  # at larger shifts, a trial may be a training trial's neighbour that shares some of its samples
_LEAST_RUN, _LEAST_FAR_RUN = 6, 20  # matches in the same order, which chance does not give


class Excerpt(NamedTuple):
    """What is kept of a trial, to make its fingerprint or to look for it among others."""

    values: Signal  # the mixtures, (4, times); for a model of format 1, its exact fingerprint
    marker: int  # a checksum


def excerpt_of(resampled: Signal, contract: Contract, marker: Marker | None) -> Excerpt:
    """The excerpt of a final window (channels, times) before whitening."""
    if not np.isfinite(resampled.sum()):
        resampled = np.nan_to_num(resampled, posinf=0, neginf=0)
    checksum = zlib.crc32(marker.id.encode(errors="replace")) % 128 if marker else 0
    if contract.fingerprints == "exact":
        return Excerpt(legacy.exact_fingerprint(resampled, contract.picks), checksum)
    has_all = len(resampled) == len(contract.ch_names)
    names = contract.ch_names if has_all else tuple(contract.ch_names[k] for k in contract.picks)
    return Excerpt(_mixes(names) @ resampled, checksum)


def fingerprints_of(excerpts: Sequence[Excerpt], contract: Contract) -> Prints:
    """The fingerprints that a model stores. Each one's grid runs through its highest peak."""
    if contract.fingerprints == "exact":
        return np.stack([excerpt.values for excerpt in excerpts])
    filtered = _filtered(excerpts, contract.sfreq)
    slots, ticks = np.divmod(np.square(filtered).sum(axis=2).argmax(axis=1), _TICKS_PER_SLOT)
    values = filtered[np.arange(len(excerpts))[:, None], ticks[:, None] + _TICKS_PER_SLOT * np.arange(_SLOTS)]
    values = np.rint(values * (127 / np.abs(values).max(axis=(1, 2), keepdims=True).clip(1e-30)))
    return np.column_stack([values.reshape(len(excerpts), -1), slots, ticks, [t.marker for t in excerpts]]).astype(
        np.int8
    )


class SeenTrials(NamedTuple):
    """The trials that a model has learned from, in their order, and the contract by which they were cut."""

    contract: Contract
    prints: Prints

    def among(self, excerpts: Sequence[Excerpt]) -> NDArray[np.bool_]:
        """Which of `excerpts`, in the order of their trials, are surely among these.

        An unchanged trial counts alone. Changed ones count if six match in order at one shift. Beyond 160 ms it takes
        20, with the same markers. Some changed trials go unseen, so this is a lower bound.
        """
        if not excerpts:
            return np.zeros(0, bool)
        if self.contract.fingerprints == "exact":
            return legacy.exactly_known(fingerprints_of(excerpts, self.contract), self.prints)
        comparison, markers = (
            _Comparison(_filtered(excerpts, self.contract.sfreq), self.prints),
            np.array([t.marker for t in excerpts]),
        )
        is_known = np.zeros(len(excerpts), bool)
        for shift in {0, comparison.likeliest_shift()}:
            best, distance, next_distance = comparison.nearest(shift)
            stands_out = _CLOSER * distance < next_distance
            is_known |= stands_out & (distance < comparison.by_rounding) & (shift == 0)
            for run in _runs(np.flatnonzero(stands_out), best):
                has_same_markers = np.mean(markers[run] == self.prints[best[run], -1]) >= 0.95
                is_known[run] |= abs(shift) * _TICK_MS <= _NEAR_MS or (len(run) >= _LEAST_FAR_RUN and has_same_markers)
        return is_known

    def count_in(self, recording: Recording) -> int:
        """How many of `recording`'s trials are among these, when it is cut as they were."""
        contract, header = self.contract, recording.header
        try:
            resampler, timing = Resampler(contract, header), Timing.of(header).otherwise(contract.timing)
            cuts = TrialCutter(contract.events, {}).read(recording, resampler.shape, timing)
            epochs = (cut for cut in cuts if isinstance(cut, Epoch) and cut.final)
            excerpts = [excerpt_of(resampler.resample(e.window, e.samples), contract, e.trial.marker) for e in epochs]
        except InputError:  # that model could not have been trained on it
            return 0
        return int(self.among(excerpts).sum())


def gathered(own: SeenTrials, inherited: Iterable[SeenTrials]) -> list[SeenTrials]:
    """Join `own` with those of `inherited` that have its channels, and then the rest by their contracts."""
    channels, by_contract = set(map(canonical, own.contract.ch_names)), {own.contract: [own.prints]}
    for contract, prints in inherited:
        is_alike = set(map(canonical, contract.ch_names)) == channels and contract.fingerprints == "tolerant"
        by_contract.setdefault(own.contract if is_alike else contract, []).append(prints)
    return [SeenTrials(contract, _each_once(np.concatenate(parts))) for contract, parts in by_contract.items()]


def _each_once(prints: Prints) -> Prints:
    """In their order. Two source models may have a source in common."""
    return prints[np.sort(np.unique(prints, axis=0, return_index=True)[1])]


@lru_cache(maxsize=4)
def _mixes(ch_names: tuple[str, ...]) -> Signal:
    """(4, channels), orthonormal. A name always draws the same weights, so a missing channel matters little."""
    drawn = [zlib.crc32(f"{k}{canonical(name)}".encode()) for name in ch_names for k in range(_MIXES)]
    weights = np.sin(np.reshape(drawn, (-1, _MIXES)).T)
    if len(ch_names) > 1:
        weights -= weights.mean(axis=1, keepdims=True)
    left, sizes, right = np.linalg.svd(weights, full_matrices=False)
    return np.asarray(left * (sizes > 1e-9) @ right, np.float32)


def _filtered(excerpts: Sequence[Excerpt], sfreq: float) -> Signal:
    """The wavelet's output at every tick, (trials, ticks, mixtures). It is blind to an offset and a slope.

    A short window keeps its margins, and has zeros after its end.
    """
    mixed = np.stack([excerpt.values for excerpt in excerpts])
    times = np.arange(mixed.shape[2]) * 1000 / sfreq
    margin = _MARGIN_MS if times[-1] > 5 * _MARGIN_MS else 0
    ticks = margin + _TICK_MS * np.arange(_SLOTS * _TICKS_PER_SLOT)
    lags = (times[:, None] - ticks) / _WAVELET_MS
    wavelets = (1 - lags**2) * np.exp(-(lags**2) / 2) * (ticks < times[-1] - margin)
    line = np.linalg.qr(np.vander(times, 2))[0]
    return np.asarray((mixed @ (wavelets - line @ (line.T @ wavelets)).astype(np.float32)).mT)


class _Comparison:
    """Correlations between `filtered` excerpts and stored `prints`, over the time that both cover."""

    def __init__(self, filtered: Signal, prints: Prints) -> None:
        values = prints[:, :-3].reshape(-1, _SLOTS, _MIXES).astype(np.float32)
        is_lively = np.count_nonzero(np.abs(values).max(axis=2) > 2, axis=1) >= _LEAST_OVERLAP  # all spikes look alike
        rows = subsample(values, at_most=1000).reshape(-1, _MIXES)
        powers, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        is_signal = powers > 1  # the stored values are whole numbers, and few channels leave a direction empty
        whitener = axes / np.sqrt(powers.clip(1)) * is_signal
        self.by_rounding = float(np.sum(1 / powers[is_signal])) / 6  # ten times or so what rounding gives to 1 - r
        self._theirs, self._ticks = values @ whitener * is_lively[:, None, None], prints[:, -2]
        self._is_covered = np.asarray(values.any(axis=(0, 2)))  # the slots within their window
        self._ours = filtered @ whitener / np.abs(filtered).max(axis=(1, 2), keepdims=True).clip(1e-30)

    def likeliest_shift(self) -> int:
        """The shift in ticks, up to 300 ms either way, at which most of a sample of the excerpts match best."""
        ours, offsets = subsample(self._ours, at_most=48), range(-150, 150, 4)
        scores, shifts = [], []
        for offset in offsets:
            correlations, n_slots = self._correlations(ours, offset, slice(None))
            scores.append(np.arctanh(correlations.max(axis=1).clip(0, 0.999)) * np.sqrt(n_slots))
            shifts.append(offset - self._ticks[correlations.argmax(axis=1)].astype(int))
        best = np.take_along_axis(np.array(shifts), np.argmax(scores, axis=0)[None], axis=0)[0]
        agreeing = np.abs(best[:, None] - best) <= 3
        return round(float(np.median(best[agreeing[agreeing.sum(axis=1).argmax()]])))

    def nearest(self, shift: int) -> tuple[Rows, Signal, Signal]:
        """Each excerpt's nearest fingerprint at `shift`, and 1 - r for that one and for the next nearest."""
        found = []
        by_tick = [np.flatnonzero(self._ticks == tick) for tick in range(_TICKS_PER_SLOT)]
        order = np.concatenate(by_tick)
        for ours in np.array_split(self._ours, 1 + len(self._ours) * len(order) // 2**24):
            parts = [self._correlations(ours, shift + tick, rows)[0] for tick, rows in enumerate(by_tick)]
            correlations = np.column_stack([*parts, np.zeros(len(ours), np.float32)])
            each, best = np.arange(len(ours)), correlations[:, :-1].argmax(axis=1)
            nearest = 1 - correlations[each, best]
            correlations[each, best] = 0
            found.append((order[best], nearest, 1 - correlations.max(axis=1)))
        best, nearest, next_nearest = map(np.concatenate, zip(*found, strict=True))
        return best, nearest, next_nearest

    def _correlations(self, ours: Signal, offset: int, rows: Rows | slice) -> tuple[Signal, int]:
        """Of `ours`, sampled from the tick `offset` on, with these `rows` of theirs; and the slots that overlap."""
        ticks = offset + _TICKS_PER_SLOT * np.arange(_SLOTS)
        slots = np.flatnonzero((ticks >= 0) & (ticks < ours.shape[1]))
        slots = slots[ours[:, ticks[slots]].any(axis=(0, 2)) & self._is_covered[slots]]
        pair = [
            each.reshape(len(each), len(slots) * _MIXES)
            for each in (ours[:, ticks[slots]], self._theirs[rows][:, slots])
        ]
        own, other = (each / np.sqrt(np.vecdot(each, each)).clip(1e-30)[:, None] for each in pair)
        return own @ other.T * np.float32(len(slots) >= _LEAST_OVERLAP), len(slots)


def _runs(matches: Rows, best: Rows) -> list[Rows]:
    """The stretches of `matches` that follow each other within 32 trials, as do their `best` fingerprints."""
    steps = np.diff(best[matches])
    is_break = (np.diff(matches) > 32) | (steps > 32) | (steps < 1)
    return [run for run in np.split(matches, np.flatnonzero(is_break) + 1) if len(run) >= _LEAST_RUN]
