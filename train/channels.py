"""What the training trials show of the channels: which are dead or carry the markers, and if the reference matters."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from cogstream.decoder.preprocessing.contract import ALL_CHANNELS, Contract
from cogstream.decoder.preprocessing.filters import Signal
from cogstream.decoder.preprocessing.health import DEAD_SHARE, DEAD_VOLTS
from cogstream.decoder.preprocessing.whitening import Matrix, inverse_root, live_channels
from cogstream.decoder.stimuli import Labelling, label_of
from cogstream.stream.timing.trials import Trial

_TELLING = 6.0  # a squared distance between classes, in standard deviations: AUC 0.96. Real electrodes stay under 4
_APART = 10.0  # times the next channel's. The scalp spreads a response, so an electrode's neighbours are near it
_MANY_CHANNELS = 16  # with fewer, what all channels have in common is a large part of the response
_NEGLIGIBLE_SHARE = 0.15  # of the response's whitened energy: less than a tenth of its amplitude


def marker_columns(epochs: Signal, trials: Sequence[Trial], sfreq: float) -> list[int]:
    """The channels of `epochs` (trials, channels, times) that alone give the labels away as no electrode could.

    However a trigger line was filtered, resampled or scaled, it separates the labels far better than the channels that
    come next. That is tested on the whole window, and on its first 40 ms, in which a brain has not yet responded.
    """
    length = round(0.04 * sfreq)
    stretches = epochs[:2000, :, : epochs.shape[2] // length * length]
    amplitudes = np.nan_to_num(stretches.reshape(*stretches.shape[:2], -1, length).mean(axis=3, dtype=np.float64))
    found = set[int]()
    for labels in {
        tuple(label_of(trial, labelling) or "" for trial in trials[:2000]) for labelling in get_args(Labelling)
    }:
        for features in (amplitudes, amplitudes[..., :1]):
            distances = _distances(features, np.array(labels))
            best = distances.argsort()[::-1][: len(distances) // 2 + 1]
            stands_apart = distances[best[:-1]] > np.maximum(_APART * distances[best[1:]], _TELLING)
            found.update(best[: 1 + max(np.flatnonzero(stands_apart), default=-1)].tolist())
    return sorted(found)


def _distances(features: Matrix, labels: NDArray[np.str_]) -> Matrix:
    """For each channel of (trials, channels, features), the mean squared Mahalanobis distance between two labels."""
    _, numbers, counts = np.unique(labels, return_inverse=True, return_counts=True)
    n_spare, n_features = len(labels) - len(counts), features.shape[2]
    is_repeated = counts >= 3
    if is_repeated.sum() < 2 or n_spare < n_features + 8:
        return np.zeros(features.shape[1])
    means = np.tensordot((numbers == np.arange(len(counts))[:, None]) / counts[:, None], features, 1)
    residuals = (features - means[numbers]).transpose(1, 0, 2)
    deviations = (means[is_repeated] - means[is_repeated].mean(axis=0)).transpose(1, 2, 0)
    within = residuals.mT @ residuals / (n_spare - n_features - 1)  # so that its inverse is unbiased
    within += (1e-6 * np.square(features).mean(axis=(0, 2))[:, None, None] + 1e-30) * np.eye(n_features)
    return np.asarray(2 * (deviations * np.linalg.solve(within, deviations)).sum(axis=(1, 2)) / (is_repeated.sum() - 1))


def dead_channels(covariance: Matrix) -> NDArray[np.bool_]:
    """Which channels have only the amplifier's noise: faint, and unlike faint EEG, shared with no other."""
    variances = np.diag(covariance)
    shared = np.square(covariance - np.diag(variances)) / np.maximum(np.outer(variances, variances), 1e-60)
    return np.asarray(
        (variances < min(DEAD_VOLTS**2, DEAD_SHARE * variances.max())) & (shared.max(axis=1) < DEAD_SHARE)
    )


def without_channels(contract: Contract, rows: Sequence[int]) -> Contract:
    """`contract` without these of its channels."""
    kept = [row for row in range(len(contract.ch_names)) if row not in rows]
    picks = tuple(place for place, row in enumerate(kept) if row in contract.picks)
    return replace(contract, ch_names=tuple(contract.ch_names[row] for row in kept), picks=picks)


def without_reference(contract: Contract, covariance: Matrix, epochs: Signal, markers: Sequence[str]) -> Contract:
    """`contract`, indifferent to the reference if these final windows show that this costs nothing.

    A reference adds one time course to every channel. Ignoring it gives up the part of the response that all channels
    have in common, which on a large cap is usually next to nothing beside the noise that they share.
    """
    preparation = contract.preparation
    if preparation is None or preparation.subtracts or live_channels(covariance).sum() < _MANY_CHANNELS:
        return contract
    whitener = inverse_root(covariance)
    common = whitener.sum(axis=1) / np.linalg.norm(whitener.sum(axis=1))
    whitened = whitener.astype(np.float32) @ np.nan_to_num(epochs)
    whitened /= np.maximum(whitened.std(axis=(1, 2), keepdims=True), 1)  # so that no artefact outweighs the rest
    in_common = common[None].astype(np.float32) @ whitened
    if _evoked_energy(in_common, markers) > _NEGLIGIBLE_SHARE * _evoked_energy(whitened, markers):
        return contract
    return replace(contract, preparation=replace(preparation, subtracts=ALL_CHANNELS))


def _evoked_energy(epochs: Signal, markers: Sequence[str]) -> float:
    """The energy of what repeats, among all `epochs` and among those of each marker.

    For a group of n it is (|Σx|² − Σ|x|²) / n: only products of different trials, so noise adds nothing on average.
    """
    rows = defaultdict[str, list[int]](list)
    for row, marker in enumerate(markers):
        rows[marker].append(row)
    groups = [epochs, *(epochs[each] for each in rows.values())]
    return sum(float(np.square(group.sum(axis=0)).sum() - np.square(group).sum()) / len(group) for group in groups)
