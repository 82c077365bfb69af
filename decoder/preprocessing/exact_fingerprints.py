"""The fingerprints in a model of format 1. They know a trial only as it was: neither shifted nor filtered."""

import numpy as np
from numpy.typing import NDArray

from cogstream.decoder.preprocessing.filters import Signal

SIZE = 12
_SAME = 2e-3  # between unit vectors; rounding a file to 16 bits moves them less


def fingerprint(resampled: Signal, picks: tuple[int, ...]) -> NDArray[np.float32]:
    """A few steps of the signal, spread over the picked channels and the window, at unit length."""
    rows = np.arange(SIZE) * 7 % len(picks)
    channels = rows if len(resampled) == len(picks) else np.take(picks, rows)
    times = np.linspace(2, resampled.shape[1] - 4, SIZE).astype(int)
    steps = resampled[channels, times + 2] - resampled[channels, times]
    return np.asarray(steps / max(float(np.linalg.norm(steps)), 1e-30), np.float32)


def count_known(prints: NDArray[np.float32], known: NDArray[np.float32]) -> int:
    """How many of `prints` are among `known`. A print of a flat signal matches nothing."""
    from scipy.spatial import KDTree

    lively = prints[np.count_nonzero(np.abs(prints) > 10 * _SAME, axis=1) >= SIZE // 2]
    return int(np.isfinite(KDTree(known).query(lively, distance_upper_bound=_SAME)[0]).sum())
