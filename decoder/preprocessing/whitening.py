"""Multivariate noise normalisation (Guggenmos et al., 2018): W is the noise covariance to the power -1/2."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from cogstream.decoder.preprocessing.contract import ALL_CHANNELS
from cogstream.decoder.preprocessing.filters import Signal

Matrix = NDArray[np.float64]

_GROSS_ON_ONE = 300.0  # times a channel's usual variance; blinks reach half of this
_GROSS_ON_MOST = 15.0
_AT_ONCE = 512  # epochs
_FLAT = 1e-18  # V²: a variance under (1 nV)² is no signal
_FLOOR = 1e-6  # of the median eigenvalue; an average reference leaves one at zero


def noise_covariance(epochs: Signal) -> Matrix:
    """The mean over `epochs` (n, channels, times) of each one's Ledoit-Wolf covariance.

    As with scikit-learn's `shrinkage="auto"`, channels are standardised, shrunk and scaled back. A channel that is
    flat or NaN in an epoch takes no part in that epoch's estimate.
    """
    total = sum(_summed_covariances(epochs[start : start + 16]) for start in range(0, len(epochs), 16))
    return np.asarray(total / len(epochs))


def plain_covariance(epochs: Signal) -> Matrix:
    """As `noise_covariance`, without shrinkage."""
    epochs = _finite(epochs)
    centred = epochs - epochs.mean(axis=-1, keepdims=True)
    side_by_side = centred.transpose(1, 0, 2).reshape(epochs.shape[1], -1).astype(np.float64)
    return np.asarray(side_by_side @ side_by_side.T / side_by_side.shape[1])


def robust_covariance(
    epochs: Sequence[Signal] | Signal, estimator: Callable[[Signal], Matrix] = noise_covariance
) -> Matrix:
    """The `estimator`'s covariance of `epochs`, each (channels, times), unswayed by gross artefacts.

    Where a channel's variance in an epoch is r > 1 times its limit, or the median channel's is, that stretch is divided
    by r first. So it counts for limit / r: the grosser, the less. Ordinary epochs are left exactly as they are.
    """
    starts = range(0, len(epochs), _AT_ONCE)
    with np.errstate(invalid="ignore", over="ignore"):
        variances = np.concatenate([np.var(epochs[start : start + _AT_ONCE], axis=-1) for start in starts])
        ratios = np.nan_to_num(variances / _usual(variances))
        excess = np.maximum(ratios / _GROSS_ON_ONE, np.median(ratios, axis=1, keepdims=True) / _GROSS_ON_MOST).clip(1)
        total = np.zeros((variances.shape[1],) * 2)
        for start in starts:
            batch = epochs[start : start + _AT_ONCE] / excess[start : start + _AT_ONCE, :, None]
            total += len(batch) * estimator(batch)
    return np.asarray(total / len(epochs))


def _usual(variances: Signal) -> Signal:
    """Each channel's median of `variances` (n, channels), over the epochs in which it has a signal."""
    has_signal = variances > _FLAT
    ranked = np.sort(np.where(has_signal, variances, np.inf), axis=0)
    return np.asarray(ranked[has_signal.sum(axis=0) // 2, np.arange(variances.shape[1])])


def _finite(epochs: Signal) -> Signal:
    if np.isfinite(epochs.sum()):
        return epochs
    return np.where(np.isfinite(epochs).all(axis=-1, keepdims=True), epochs, 0)


def _summed_covariances(epochs: Signal) -> Matrix:
    epochs, n_times = _finite(epochs), epochs.shape[-1]
    centred = epochs - epochs.mean(axis=-1, keepdims=True, dtype=np.float64)
    covariance = centred @ centred.transpose(0, 2, 1) / n_times
    variance = np.einsum("ncc->nc", covariance)
    weight = np.where(variance > _FLAT, 1 / np.maximum(variance, _FLAT), 0.0)
    n_channels = np.count_nonzero(weight, axis=1)
    squared_norm = (weight[:, None] @ np.square(covariance) @ weight[:, :, None])[:, 0, 0]  # of the correlations
    fourth_moment = np.square(weight[:, None] @ np.square(centred, out=centred)).mean(axis=(1, 2))
    error, distance = (fourth_moment - squared_norm) / n_times, squared_norm - n_channels
    shrinkage = np.clip(error / np.maximum(distance, 1e-12), 0, 1)
    return np.asarray(np.tensordot(1 - shrinkage, covariance, 1) + np.diag(shrinkage @ variance))


def live_channels(covariance: Matrix) -> NDArray[np.bool_]:
    variance = np.diag(covariance)
    return np.asarray(variance > max(_FLAT, 1e-6 * float(np.median(variance))))


def inverse_root(covariance: Matrix) -> Matrix:
    """W. A flat channel gets a row and a column of zeros."""
    whitener, live = np.zeros_like(covariance), live_channels(covariance)
    if live.any():
        values, vectors = np.linalg.eigh(covariance[np.ix_(live, live)])
        floor = _FLOOR * max(float(np.median(values)), 1e-3 * values.mean())
        whitener[np.ix_(live, live)] = vectors / np.sqrt(np.maximum(values, floor)) @ vectors.T
    return whitener


def subtraction(covariance: Matrix, ch_names: Sequence[str], reference: str | None) -> Matrix:
    """The matrix that gives a signal the `reference`: `ALL_CHANNELS`, an electrode or none. Dead channels stay zero."""
    live = live_channels(covariance)
    electrodes = live if reference == ALL_CHANNELS else np.array([name == reference for name in ch_names])
    return np.asarray((np.eye(len(live)) - electrodes / max(electrodes.sum(), 1)) * live[:, None])


def whitener_for(covariance: Matrix, ch_names: Sequence[str], reference: str | None) -> Matrix:
    """W, with the `reference` in it. Given one, W @ 1 = 0, so a signal's own reference changes nothing."""
    subtract = subtraction(covariance, ch_names, reference)
    return np.asarray(inverse_root(subtract @ covariance @ subtract.T) @ subtract)


def without(whitener: Matrix, bad: tuple[int, ...]) -> Matrix:
    """W for a signal whose `bad` channels are replaced by their regression on the others.

    That regression is the replacement with the least whitened energy, so it is a projection of W's output.
    """
    columns = whitener[:, bad]
    repaired: Matrix = whitener - columns @ np.linalg.lstsq(columns, whitener, rcond=None)[0]
    repaired[:, bad] = 0
    return repaired
