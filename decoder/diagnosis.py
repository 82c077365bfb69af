"""Why have the answers become unreliable? Recent trials are scored again, with each likely fault undone."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from cogstream.decoder.labels import in_blocks
from cogstream.decoder.preprocessing.following import likeliest_swaps, swapped
from cogstream.decoder.preprocessing.repair import Cleaner
from cogstream.decoder.preprocessing.resampling import Signal
from cogstream.decoder.scoring import Scorer

_STEP_MS, _FINE_MS, _FARTHEST_MS = 20, 10, 240
_SWAPS = 4  # how many pairs of channels are tried
_CONVINCING = 6.0  # nats above both guessing and the trials as they are, which allows for the many faults tried
_TRUSTS = np.array([0.25, 0.5, 0.75, 1.0])


class Suspect(NamedTuple):
    """A trial's final window before whitening, and the gallery row that its marker names."""

    resampled: Signal
    row: int


class Cause(NamedTuple):
    sentence: str
    undo: Callable[[Signal], Signal]  # on (n, channels, times)
    shift_ms: int = 0


def diagnose(scorer: Scorer, cleaner: Cleaner | None, trials: Sequence[Suspect], delay_ms: float) -> str | None:
    """The likely cause as a sentence, if any convinces. `delay_ms` is in force. Whitened trials have no `cleaner`."""
    signals = np.nan_to_num(np.stack([trial.resampled for trial in trials]))
    rows, sfreq = np.array([trial.row for trial in trials]), scorer.model.contract.sfreq
    if in_blocks(rows):  # some fault would fit their drift
        return None

    def fit_of(fault: Cause) -> float:
        undone = np.ascontiguousarray(fault.undo(signals))
        return _log_likelihood(scorer, cleaner.whiten(undone) if cleaner else undone, rows)

    faults = [Cause("The polarity seems inverted: check the amplifier's sign and reference.", np.negative)]
    faults += [_shift(ms, sfreq, delay_ms) for ms in range(-_FARTHEST_MS, _FARTHEST_MS + 1, _STEP_MS) if ms]
    if cleaner:
        faults += _swaps(cleaner, signals)
    if cleaner and not scorer.model.contract.subtracts:  # or else the reference makes no difference
        faults.append(_reference(cleaner))
    fits = {fault: fit_of(fault) for fault in faults}
    if rough := max(fits, key=fits.__getitem__).shift_ms:
        finer = [_shift(rough + step, sfreq, delay_ms) for step in (-_FINE_MS, _FINE_MS)]
        fits |= {fault: fit_of(fault) for fault in finer}
    best = max(fits, key=fits.__getitem__)
    guessing = float(_log_softmax(scorer.log_prior)[rows].sum())
    is_convincing = fits[best] > max(guessing, fit_of(Cause("", np.asarray))) + _CONVINCING
    return best.sentence if is_convincing else None


def _log_likelihood(scorer: Scorer, whitened: Signal, rows: NDArray[np.intp]) -> float:
    """Σ log p(truth), at the trust in the evidence that makes it highest."""
    evidence = scorer.score(-1, whitened).fused - scorer.log_prior
    scale = scorer.confidence(-1, 1, len(scorer.gallery)).scale
    log_p = (_log_softmax(scale * trust * evidence + scorer.log_prior) for trust in _TRUSTS)
    return max(float(each[np.arange(len(rows)), rows].sum()) for each in log_p)


def _log_softmax(log_odds: NDArray[np.floating]) -> NDArray[np.floating]:
    return torch.from_numpy(log_odds).log_softmax(dim=-1).numpy()


def _shift(ms: int, sfreq: float, delay_ms: float) -> Cause:
    """Markers that come `ms` before their stimuli, so that the response lies that much later in the window."""

    def undo(signals: Signal) -> Signal:
        times = np.arange(signals.shape[-1]) + round(ms * sfreq / 1000)
        return signals[..., times.clip(0, signals.shape[-1] - 1)]

    sentence = f"The markers seem {abs(ms)} ms {'early' if ms > 0 else 'late'}: try --delay {delay_ms + ms:g}."
    return Cause(sentence, undo, ms)


def _reference(cleaner: Cleaner) -> Cause:
    """Another reference adds one time course to every channel. The likeliest one, given the noise, is taken off."""
    common = cleaner.matrix.sum(axis=1)  # what whitening makes of the same value on every channel
    weights = (common @ cleaner.matrix / (common @ common)).astype(np.float32)
    sentence = "The reference seems to differ from training's: use the same reference electrode or average."
    return Cause(sentence, lambda signals: signals - (weights @ signals)[:, None])


def _swaps(cleaner: Cleaner, signals: Signal) -> Iterator[Cause]:
    """The pairs of channels whose exchange makes the noise most like training's: it has the least whitened energy."""
    centred = signals - signals.mean(axis=-1, keepdims=True)
    covariance = np.tensordot(centred, centred, axes=([0, 2], [0, 2])).astype(np.float64)
    for first, second in likeliest_swaps(cleaner.matrix.T @ cleaner.matrix, covariance, _SWAPS):
        order = swapped(len(covariance), first, second)
        names = f"{cleaner.ch_names[first]} and {cleaner.ch_names[second]}"
        yield Cause(f"The channels {names} seem swapped: check their leads.", partial(np.take, indices=order, axis=1))
