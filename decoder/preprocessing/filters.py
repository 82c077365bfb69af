"""Everything that is done to an epoch along time: mains, drift and the baseline are removed, and the rest is resampled.

The steps are linear, so together they are one matrix R, of shape (samples, times), and an epoch X becomes X @ R. No
filter has a memory. So an epoch comes out the same live, offline and ready-cut, and no step or gap rings through later
trials. Loud mains and steep drift are measured by further columns of the same product, and removed only where found.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from cogstream.decoder.preprocessing.contract import Contract, samples_before, samples_from_onset
from cogstream.stream import channels
from cogstream.stream.signal import Header, Samples
from cogstream.stream.timing.trials import EpochShape

Matrix = NDArray[np.float64]

Signal = NDArray[np.float32]  # (..., channels, times)

MAINS = (50.0, 60.0)  # Hz
_HARMONICS = (1, 2, 3)  # higher ones are too weak to matter after the low-pass
_LOUD_MAINS = 30e-6  # volts; less is no larger than the EEG, and the paper's steps leave it in
_PARABOLA = 2  # the degree of the polynomial that drift is taken for; mains may wander within an epoch by as much
_STEEP = 2.0  # drift's power over that of the rest of an epoch, at which half is removed; quiet EEG has less
_KERNEL_SECONDS = 0.1  # of the low-pass, to either side: its transition band is then about 13 Hz wide
_TAIL_SECONDS = 0.05  # at an epoch's end, which a preview may lack: several chunks of most amplifiers


class Grid(NamedTuple):
    """The samples of an epoch: `before` the onset, and `length` from the onset on."""

    sfreq: float
    before: int
    length: int

    @property
    def size(self) -> int:
        """How many there are."""
        return self.before + self.length

    @property
    def times(self) -> NDArray[np.float64]:
        """Their times in seconds."""
        return (np.arange(self.size) - self.before) / self.sfreq


class Steps(NamedTuple):
    """`n_times` samples come out at `sfreq`: by a low-pass at `cutoff` Hz, or with none as MNE resamples."""

    sfreq: float
    n_times: int
    cutoff: float | None = None
    without_drift: bool = False
    without_mains: bool = False
    is_centred: bool = False  # whether an epoch with no baseline has its own mean subtracted


@lru_cache(maxsize=32)
def time_operator(grid: Grid, steps: Steps) -> NDArray[np.float32]:
    """R. The baseline is the mean of the samples before the onset, with the onset's, as in MNE."""
    operator = _as_mne(grid, steps) if steps.cutoff is None else _interpolating(grid, steps, steps.cutoff)
    if grid.before:
        operator[: grid.before + 1] -= operator.sum(axis=0) / (grid.before + 1)
    elif steps.is_centred:
        operator -= operator.mean(axis=0)
    if steps.without_drift:
        operator = _without_drift(operator, grid)
    if steps.without_mains:
        waves, weights = mains_fit(grid, _HARMONICS, _PARABOLA)
        operator -= weights @ (waves.T @ operator)
    return operator.astype(np.float32)


def mains_fit(grid: Grid, harmonics: tuple[int, ...] = (1,), wander: int = 0) -> tuple[Matrix, Matrix]:
    """The waves that mains is made of, and the weights that give their amplitudes in an epoch: both (samples, waves).

    The fit is by least squares, together with a parabola, so that an offset or a drift is not taken for mains.
    """
    hertz = [k * mains for mains in MAINS for k in harmonics if k * mains <= grid.sfreq / 2]
    phases = 2 * np.pi * np.outer(grid.times, hertz)
    carriers = np.concatenate([np.cos(phases), np.sin(phases)], axis=1)
    waves = np.einsum("tc,te->tce", carriers, _polynomials(grid, wander)).reshape(grid.size, -1)
    weights = np.linalg.pinv(np.concatenate([waves, _polynomials(grid, _PARABOLA)], axis=1), rtol=1e-3).T
    return waves, weights[:, : waves.shape[1]]


def _interpolating(grid: Grid, steps: Steps, cutoff: float) -> Matrix:
    """A sinc under a Kaiser window (β = 4), centred on each wanted time. Both ends of the epoch are mirrored."""
    cutoff = min(cutoff, 0.42 * grid.sfreq)  # so that the filter has closed by half of the input's rate
    wanted, times = np.arange(steps.n_times) / steps.sfreq, grid.times
    first, last = times[0] - 0.5 / grid.sfreq, times[-1] + 0.5 / grid.sfreq
    mirrored = (times, 2 * first - times, 2 * last - times)
    operator = np.sum([_lowpass_kernel(each[:, None] - wanted, cutoff) for each in mirrored], axis=0)
    return np.asarray(operator / operator.sum(axis=0))


def _lowpass_kernel(lags: Matrix, cutoff: float) -> Matrix:
    """The impulse response at `lags` seconds, up to a factor. It halves the amplitude at `cutoff` Hz."""
    kernel, inside = np.zeros_like(lags), np.abs(lags) < _KERNEL_SECONDS
    window = np.i0(4 * np.sqrt(1 - (lags[inside] / _KERNEL_SECONDS) ** 2))
    kernel[inside] = np.sinc(2 * cutoff * lags[inside]) * window
    return kernel


def _as_mne(grid: Grid, steps: Steps) -> Matrix:
    """`mne.Epochs.resample`, cropped. It rounds its padding to whole samples, which moves its grid with the rate."""
    from mne.filter import resample

    slabs = (np.eye(min(500, grid.size - row), grid.size, row) for row in range(0, grid.size, 500))
    if steps.sfreq != grid.sfreq:
        slabs = (resample(slab, steps.sfreq, grid.sfreq, npad="auto", pad="edge", verbose=False) for slab in slabs)
    operator = np.concatenate(list(slabs))
    short = max(0, steps.n_times - operator.shape[1])
    first = min(round(grid.before * steps.sfreq / grid.sfreq), operator.shape[1] + short - steps.n_times)
    return np.pad(operator, ((0, 0), (0, short)), "edge")[:, first : first + steps.n_times]


def _without_drift(operator: Matrix, grid: Grid) -> Matrix:
    """Stands in for a high-pass, which needs seconds of the future. Within an epoch, drift is nearly a parabola."""
    slow = np.linalg.qr(_polynomials(grid, _PARABOLA))[0]
    return np.asarray(operator - slow @ (slow.T @ operator))


def _polynomials(grid: Grid, degree: int) -> Matrix:
    return np.asarray(legendre.legvander(np.linspace(-1, 1, grid.size), degree))


def repairable(n_channels: int) -> int:
    """How many bad channels the others can stand in for."""
    return max(1, n_channels // 4) if n_channels > 2 else 0


class Resampler:
    """One signal's way to a model's windows: which samples to cut, and R for its rate."""

    def __init__(self, contract: Contract, header: Header) -> None:
        contract.check(header)
        self.header = header
        columns = channels.pick(contract.needed(header), header.ch_names, header.name)
        before = samples_before(header, contract.baseline_ms)
        lengths = [samples_from_onset(header, window) for window in contract.windows_ms]
        self.shape = EpochShape(columns, before, lengths, 0 if header.preprocessed else repairable(len(columns)))
        self._bads = [row for row, column in enumerate(columns) if header.ch_names[column] in header.bads]

        grids = [Grid(header.sfreq, before, length) for length in lengths]
        mains = "kept" if header.preprocessed else contract.mains
        drifts = bool(contract.preparation and contract.preparation.lacks_highpass(header) and not header.preprocessed)
        minds_drift = contract.drift == "removed if steep" and not header.preprocessed
        steps = Steps(contract.sfreq, 0, contract.cutoff, drifts, mains == "removed", is_centred=minds_drift)
        self._windows = [
            _Operator(
                grid,
                steps._replace(n_times=contract.n_times(window)),
                mains == "removed if loud",
                minds_drift,
                bool(contract.subtracts),
            )
            for grid, window in zip(grids, contract.windows_ms, strict=True)
        ]
        self._for_noise = self._windows[-1]
        if contract.preprocessed and not header.preprocessed:  # as the training files' own whitener was fitted
            n_times = round(contract.windows_ms[-1] * contract.noise_sfreq / 1000)
            self._for_noise = _Operator(grids[-1], Steps(contract.noise_sfreq, n_times), mains != "kept", False, False)

    def resample(self, window: int, samples: Samples, trial: object = None) -> Signal:
        """X @ R: (channels, times), not yet whitened. A channel that the file marks as bad comes out flat.

        The last samples may be lacking. If the same `trial` then comes again, whole, most of its work is done already.
        """
        return self._apply(samples, self._windows[window], trial)

    def for_noise(self, samples: Samples) -> Signal:
        """The final window as the noise covariance is taken from it."""
        return self._apply(samples, self._for_noise)

    def _apply(self, samples: Samples, operator: "_Operator", trial: object = None) -> Signal:
        # R ignores an offset, but float32 does not: 30 mV of it would cost 0.2% of error.
        offset = 0.0 if self.header.preprocessed else samples[0]
        with np.errstate(all="ignore"):  # a channel that is not finite is repaired later
            resampled = operator(samples, offset, trial)
        if self._bads:
            resampled[self._bads] = 0
        return resampled


class _Operator:
    """R for one window.

    With `minds_mains`, an epoch in which mains is loud gets the R that removes it instead. With `minds_drift`, the
    parabola through an epoch is removed as far as it outweighs the rest, in the median channel. All channels lose the
    same share of theirs, so the whitener still cancels what they have in common. Quiet epochs keep their slow waves,
    of which the P300 is one.

    The product is always head + tail, split at the same sample, so keeping a preview's head changes no digit.
    """

    def __init__(self, grid: Grid, steps: Steps, minds_mains: bool, minds_drift: bool, is_bipolar: bool) -> None:
        self._is_bipolar = is_bipolar  # whether drift is judged between channels, so that the reference plays no part
        self._n_times, self._split = steps.n_times, max(grid.size - round(_TAIL_SECONDS * grid.sfreq), 0)
        self._matrix, self._without_mains, self._drift_waves = time_operator(grid, steps), None, None
        if minds_mains:
            self._matrix = np.concatenate([self._matrix, mains_fit(grid)[1]], axis=1, dtype=np.float32)
            self._without_mains = time_operator(grid, steps._replace(without_mains=True))
        elif minds_drift:
            waves = np.linalg.qr(_polynomials(grid, _PARABOLA))[0][:, 1:] * np.sqrt(grid.size)  # of unit power
            self._drift_waves = (waves.T @ self._matrix).astype(np.float32)
            self._matrix = np.concatenate([self._matrix, waves / grid.size], axis=1, dtype=np.float32)
        self._previewed: tuple[object, Signal] | None = None  # a trial and its head

    def __call__(self, samples: Samples, offset: Samples | float, trial: object) -> Signal:
        """(samples, channels) to (channels, times)."""
        split = self._split
        if trial is not None and self._previewed and self._previewed[0] is trial:
            head = self._previewed[1]
        else:
            head = _product(samples[:split], offset, self._matrix)
            self._previewed = (trial, head) if len(samples) >= split else None
        resampled = head + _product(samples[split:], offset, self._matrix[split:])
        signal, measured = resampled[:, : self._n_times], resampled[:, self._n_times :]
        if self._without_mains is not None and (np.abs(measured) > _LOUD_MAINS).any():
            return _product(samples, offset, self._without_mains)
        if self._drift_waves is None:
            return np.ascontiguousarray(signal)
        drift = measured @ self._drift_waves
        rest = signal - drift
        judged = (np.diff(each, axis=0) for each in (measured, rest)) if self._is_bipolar else (measured, rest)
        of_drift, of_rest = (np.vecdot(each, each) for each in judged)
        ratios = np.fmax(of_drift / of_rest, 0)  # 0 for a flat or NaN channel
        steepness = float(np.sort(ratios)[len(ratios) // 2]) * self._n_times / _STEEP
        return np.asarray(rest + drift / (1 + steepness * steepness))


def _product(samples: Samples, offset: Samples | float, matrix: Signal) -> Signal:
    centred = np.subtract(samples, offset, out=np.empty(samples.shape, np.float32))
    return np.asarray(centred.T @ matrix[: len(samples)])
