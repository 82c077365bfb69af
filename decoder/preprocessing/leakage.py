"""Knows a trial by its signal, so that no renaming, shift, filter, resampling or new reference makes it a test.

A print is a coarse copy of the trial. All channels are mixed into four, with weights that sum to zero and so ignore the
reference. They are filtered to about 5-17 Hz, which ordinary filters leave alone, and sampled every 24 ms on a grid
through their highest peak. That peak moves with the signal, so two prints are compared at one alignment only.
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
from cogstream.stream.channels import canonical
from cogstream.stream.errors import InputError
from cogstream.stream.markers import Marker
from cogstream.stream.signal import Recording
from cogstream.stream.timing.epocher import Epoch
from cogstream.stream.timing.retiming import Timing
from cogstream.stream.timing.trials import TrialCutter

Prints = NDArray[Any]  # a row for each trial: the values, then the peak's slot, its tick within that, and the marker
Rows = NDArray[np.intp]

_MIXES, _SLOTS = 4, 22
_TICK_MS, _TICKS_PER_SLOT = 2, 12
_WAVELET_MS = 22.0  # a Ricker wavelet's standard deviation
_MARGIN_MS = 80  # that the wavelet needs to either side

_IDENTICAL, _UNCHANGED, _ALIKE = 0.99999, 0.9995, 0.9  # correlations
_CLOSER = 3.0  # how many times closer a match is than any other trial, so that a strong response makes none
_NEIGHBOURS = 8  # trials that may overlap a match, and so are not other trials
_LEAST_OVERLAP = 8  # slots
_JITTER_MS = 12
_NEAR_MS = 160  # farther off, a trial may be a neighbour of a training trial that shares some of its samples
_LEAST_RUN, _LEAST_FAR_RUN = 6, 20  # matches in a row at one shift
_LONGEST_STEP = 32  # trials, from one of them to the next
_SAME_MARKERS = 0.95
_AT_ONCE = 256


def fingerprint(resampled: Signal, contract: Contract, marker: Marker | None) -> Prints:
    """The print of a final window, (channels, times), of the kind that the contract's model keeps."""
    if not np.isfinite(resampled.sum()):
        resampled = np.nan_to_num(resampled, posinf=0, neginf=0)
    if contract.fingerprints == "exact":
        return legacy.exact_fingerprint(resampled, contract.picks)
    has_all = len(resampled) == len(contract.ch_names)
    names = contract.ch_names if has_all else tuple(contract.ch_names[k] for k in contract.picks)
    mixed = _mixes(names) @ resampled @ _band_pass(resampled.shape[1], contract.sfreq)
    slot, tick = divmod(int(np.square(mixed).sum(axis=0).argmax()), _TICKS_PER_SLOT)
    values = mixed[:, tick::_TICKS_PER_SLOT].T.ravel()
    row = np.zeros(_SLOTS * _MIXES + 3, np.int8)
    row[: len(values)] = np.rint(values * (127 / max(float(np.abs(values).max()), 1e-30)))
    row[-3:] = slot, tick, zlib.crc32(marker.id.encode(errors="replace")) % 128 if marker else 0
    return row


def joined(own: Prints, inherited: Prints) -> Prints:
    """The prints of two models, which are of one kind, in the order of their trials."""
    return np.concatenate([inherited, own])


def count_known(prints: Prints, known: Prints) -> int:
    return int(which_known(prints, known).sum())


def which_known(prints: Prints, known: Prints) -> NDArray[np.bool_]:
    """How many of `prints` are surely among `known`. Both are in the order of their trials.

    An unchanged trial counts alone. Changed ones count if six match in order at one shift; beyond 160 ms it takes
    20, with the same markers. Some of those go unseen, so the count is a lower bound.
    """
    if prints.shape[1] != known.shape[1]:
        return np.zeros(len(prints), bool)
    if known.shape[1] == legacy.EXACT_SIZE:
        return legacy.exactly_known(prints, known)
    ours, theirs = _Unpacked.of(prints), _Unpacked.of(known)
    best, rival = _nearest(ours, theirs)
    likeness = _correlations(ours, theirs, best)
    shifts = ours.peak_ms - theirs.peak_ms[best]
    stands_out = (likeness > _ALIKE) & (_CLOSER * (1 - likeness) < 1 - _correlations(ours, theirs, rival))
    is_unchanged = likeness > np.where(stands_out, _UNCHANGED, _IDENTICAL)
    is_known = is_unchanged & (np.abs(shifts) <= _TICK_MS)
    for shift in np.unique(shifts[stands_out]):
        for run in _runs(np.flatnonzero(stands_out & (np.abs(shifts - shift) <= _JITTER_MS)), best):
            same_markers = np.mean(ours.markers[run] == theirs.markers[best[run]])
            if abs(shift) <= _NEAR_MS or (len(run) >= _LEAST_FAR_RUN and same_markers >= _SAME_MARKERS):
                is_known[run] = True
    return np.asarray(is_known & ours.is_lively)


@lru_cache(maxsize=4)
def _mixes(ch_names: tuple[str, ...]) -> Signal:
    """(4, channels), orthonormal. A name always draws the same weights, so a missing channel matters little."""
    drawn = [zlib.crc32(f"{k}{canonical(name)}".encode()) for name in ch_names for k in range(_MIXES)]
    weights = np.sin(np.reshape(drawn, (-1, _MIXES)).T)
    if len(ch_names) > 1:
        weights -= weights.mean(axis=1, keepdims=True)
    left, sizes, right = np.linalg.svd(weights, full_matrices=False)
    return np.asarray(left * (sizes > 1e-9) @ right, np.float32)


@lru_cache(maxsize=4)
def _band_pass(n_times: int, sfreq: float) -> Signal:
    """(times, ticks): the wavelet at each tick, blind to an offset and a slope. A short window keeps its margins."""
    times = np.arange(n_times) * 1000 / sfreq
    margin = _MARGIN_MS if times[-1] > 5 * _MARGIN_MS else 0
    ticks = np.arange(margin, times[-1] - margin, _TICK_MS)[: _SLOTS * _TICKS_PER_SLOT]
    lags = (times[:, None] - ticks) / _WAVELET_MS
    wavelets = (1 - lags**2) * np.exp(-(lags**2) / 2)
    line = np.linalg.qr(np.vander(times, 2))[0]
    return np.asarray(wavelets - line @ (line.T @ wavelets), np.float32)


class _Unpacked(NamedTuple):
    values: Signal  # (n, slots, mixes)
    peak_slots: Rows
    peak_ms: Rows
    markers: NDArray[np.int8]

    @classmethod
    def of(cls, prints: Prints) -> "_Unpacked":
        slots, ticks = prints[:, -3].astype(np.intp), prints[:, -2]
        values = prints[:, :-3].reshape(-1, _SLOTS, _MIXES).astype(np.float32)
        return cls(values, slots, (slots * _TICKS_PER_SLOT + ticks) * _TICK_MS, prints[:, -1])

    @property
    def is_lively(self) -> NDArray[np.bool_]:
        """A flat signal, or one with a single spike, looks like any other such."""
        return np.asarray(np.count_nonzero(np.abs(self.values).max(axis=2) > 2, axis=1) >= _LEAST_OVERLAP)

    def from_the_peak(self) -> tuple[Signal, Rows]:
        """Each print turned round so that it starts at its peak, at unit length; and that peak's signs as a number."""
        slots = (self.peak_slots[:, None] + np.arange(_SLOTS)) % _SLOTS
        turned = self.values[np.arange(len(slots))[:, None], slots].reshape(len(slots), -1)
        turned /= np.maximum(np.linalg.norm(turned, axis=1, keepdims=True), 1)
        return turned, (turned[:, :3] > 0) @ np.array([1, 2, 4])


def _nearest(ours: _Unpacked, theirs: _Unpacked) -> tuple[Rows, Rows]:
    """For each of `ours`, the row of `theirs` that is most like it, and the best of the others. -1 stands for none.

    Only prints whose peaks have the same signs are compared, which saves most of the work.
    """
    (our_vectors, our_signs), (their_vectors, their_signs) = ours.from_the_peak(), theirs.from_the_peak()
    best, rival = np.full((2, len(our_vectors)), -1)
    for signs in np.intersect1d(our_signs, their_signs):
        asked, rows = np.flatnonzero(our_signs == signs), np.flatnonzero(their_signs == signs)
        candidates = their_vectors[rows].T
        for part in np.array_split(asked, -(-len(asked) // _AT_ONCE)):
            likeness, each = our_vectors[part] @ candidates, np.arange(len(part))
            first = likeness.argmax(axis=1)
            best[part] = rows[first]
            beside = (first[:, None] + np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)).clip(0, len(rows) - 1)
            overlaps = np.abs(rows[beside] - rows[first, None]) <= _NEIGHBOURS
            likeness[each[:, None], np.where(overlaps, beside, first[:, None])] = -np.inf
            second = likeness.argmax(axis=1)
            rival[part] = np.where(np.isfinite(likeness[each, second]), rows[second], -1)
    return best, rival


def _correlations(ours: _Unpacked, theirs: _Unpacked, rows: Rows) -> Signal:
    """Of each of `ours` with its row of `theirs`, peak on peak, over the time that both cover. 0 if that is short."""
    slots = np.arange(_SLOTS) + (theirs.peak_slots[rows] - ours.peak_slots)[:, None]
    other = theirs.values[rows[:, None], slots.clip(0, _SLOTS - 1)]
    shared = (slots >= 0) & (slots < _SLOTS) & other.any(axis=2) & ours.values.any(axis=2)
    own, other = (np.reshape(values * shared[..., None], (len(rows), -1)) for values in (ours.values, other))
    sizes = np.sqrt(np.vecdot(own, own) * np.vecdot(other, other))
    correlations = np.vecdot(own, other) / np.maximum(sizes, 1)
    return np.where((rows >= 0) & (shared.sum(axis=1) >= _LEAST_OVERLAP), correlations, 0)


def _runs(matches: Rows, best: Rows) -> list[Rows]:
    """The stretches of `matches` that are too long for an accident, and whose `best` rows follow each other too."""
    steps = np.diff(best[matches])
    is_break = (np.diff(matches) > _LONGEST_STEP) | (steps > _LONGEST_STEP) | (steps < 1)
    return [run for run in np.split(matches, np.flatnonzero(is_break) + 1) if len(run) >= _LEAST_RUN]


# MERGED: The training trials of the models that a model started from.
#
# A trial's print depends on the channels and on the release that took it. Prints that cannot be compared with a model's
# own are kept with their contract, and a recording is cut again by that contract to look for them.


class SeenTrials(NamedTuple):
    contract: Contract
    prints: Prints

    def compares_with(self, ch_names: Sequence[str]) -> bool:
        """Whether a new model of these channels takes the same prints."""
        has_same_channels = set(map(canonical, ch_names)) == set(map(canonical, self.contract.ch_names))
        return has_same_channels and self.contract.fingerprints == "tolerant"

    def count_in(self, recording: Recording) -> int:
        """How many of `recording`'s trials are among these."""
        contract, header = self.contract, recording.header
        try:
            resampler, timing = Resampler(contract, header), Timing.of(header).otherwise(contract.timing)
            cuts = TrialCutter(contract.events, {}).read(recording, resampler.shape, timing)
            epochs = (cut for cut in cuts if isinstance(cut, Epoch) and cut.final)
            prints = [fingerprint(resampler.resample(e.window, e.samples), contract, e.trial.marker) for e in epochs]
        except InputError:  # that model could not have been trained on it
            return 0
        return count_known(np.stack(prints), self.prints) if prints else 0


def gathered(own: SeenTrials, inherited: Iterable[SeenTrials]) -> list[SeenTrials]:
    """`own` with all of `inherited` that compare with it, and then the rest, one for each contract."""
    prints, rest = own.prints, dict[Contract, Prints]()
    for each in inherited:
        if each.compares_with(own.contract.ch_names):
            prints = _once(joined(prints, each.prints))
        else:
            rest[each.contract] = _once(joined(each.prints, rest.get(each.contract, each.prints[:0])))
    return [SeenTrials(own.contract, prints), *(SeenTrials(*each) for each in rest.items())]


def _once(prints: Prints) -> Prints:
    """In their order, without repeats: two starts may have a start in common."""
    return prints[np.sort(np.unique(prints, axis=0, return_index=True)[1])]
