"""Notices when answers stop bearing out their probabilities, and looks for the cause.

For a trial whose marker names its stimulus y, let L(t) = log p(y) with the evidence multiplied by an inverse
temperature t. At 1 that is the model's own p, at 0 it is guessing by the classes' frequencies, and below 0 the evidence
points the wrong way. Page's CUSUM,

    statistic = max(0, statistic + L(broken) - L(sound))

has a mean time to a false alarm of at least exp(`_ALARM`) trials while p is right (Lorden, 1971), however long it runs.
While the alarm stands, the same test runs the other way round, and t is the likeliest one for the recent trials. Those
trials are also scored again with each likely fault undone, such as a shift of the markers or an inverted polarity.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from cogstream.decoder.outputs import Answer
from cogstream.decoder.preprocessing.adaptation import likeliest_swaps, swapped
from cogstream.decoder.preprocessing.filters import Signal
from cogstream.decoder.preprocessing.repair import Whitener
from cogstream.decoder.runtime.scheduler import Scheduler
from cogstream.decoder.scoring.scorer import Scorer
from cogstream.decoder.stimuli import in_blocks

_INVERSE_TEMPERATURES = np.array([-0.5, 0.0, 0.02, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0], np.float32)
_BROKEN = [0, 1]  # places in that list: the evidence is inverted, or there is none
_SOUND = 7  # 0.75, so that a p that is only a little too sure, as on any new day, raises no alarm
_USABLE = slice(2, None)  # those above 0, which keep the ranking
_ARTEFACTS = 0.02  # the share of trials that may say anything even on a sound rig
_ALARM, _ALL_CLEAR = 11.0, 6.0  # nats: a false alarm in 60,000 trials at most, and a false all-clear in 400
_MEMORY = 100  # trials over which the inverse temperature is fitted, about a minute
_CONVINCING = 6.0  # nats by which a fault must beat both guessing and no fault, since some 50 are tried
_SHIFTS_MS = range(-240, 241, 20)  # of the markers; a response is too far out of its window beyond that
_KEPT, _LEAST = 120, 30  # trials to diagnose on: fewer show no fault, and more take longer than they help
_UNKNOWN = "Check the markers, the cap and the reference, and that this is the model's own person and task."


class Reliability:
    """The test of a session's probabilities. While its `alarm` stands, `inverse_temperature` lowers them."""

    def __init__(self) -> None:
        self.alarm = False
        self.inverse_temperature = 1.0
        self.suspect = 0  # how many of the latest trials came since the change, as far as can be told
        self._cusums = np.zeros(len(_BROKEN))
        self._reverse_cusum = 0.0
        self._recent = np.zeros(len(_INVERSE_TEMPERATURES))  # L, summed over the suspect trials as they fade

    def add(self, evidence: NDArray[np.float32], log_prior: NDArray[np.float32], truth: int) -> None:
        """Take a trial after it has been answered: its p was softmax(`evidence` + `log_prior`)."""
        likelihoods = _log_likelihoods(evidence, log_prior, truth)
        against = likelihoods[_BROKEN] - likelihoods[_SOUND]
        self._recent += likelihoods - self._recent / _MEMORY
        self.suspect += 1
        if self.alarm:
            self._reverse_cusum = max(0.0, self._reverse_cusum - against[-1])
            self.alarm = self._reverse_cusum < _ALL_CLEAR
        else:
            self._cusums = np.maximum(self._cusums + against, 0)
            self.alarm = bool(self._cusums.max() > _ALARM)
        if self.alarm:
            self._cusums[:] = 0
            self.inverse_temperature = float(_INVERSE_TEMPERATURES[_USABLE][self._recent[_USABLE].argmax()])
        elif not self._cusums.any():
            self.inverse_temperature, self.suspect, self._reverse_cusum = 1.0, 0, 0.0
            self._recent[:] = 0


def _log_likelihoods(evidence: NDArray[np.float32], log_prior: NDArray[np.float32], truth: int) -> NDArray[np.float64]:
    """L for each of `_INVERSE_TEMPERATURES`, allowing for artefacts."""
    logits = _INVERSE_TEMPERATURES[:, None] * evidence + log_prior
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    p = odds[:, truth] / odds.sum(axis=1, dtype=np.float64)
    return np.asarray(np.log((1 - _ARTEFACTS) * p + _ARTEFACTS * p[1]))


class Suspect(NamedTuple):
    """A trial's final window before whitening, and the id that its marker names."""

    resampled: Signal
    id: str


class Cause(NamedTuple):
    """A possible fault: what to tell the operator, and how to undo it."""

    sentence: str
    undo: Callable[[Signal], Signal]  # on (n, channels, times)
    shift_ms: int = 0


def diagnose(scorer: Scorer, whitener: Whitener | None, trials: Sequence[Suspect], delay_ms: float) -> str | None:
    """The likely cause as a sentence, if any convinces. `delay_ms` is in force. Whitened trials have no `whitener`."""
    trials = [trial for trial in trials if trial.id in scorer.gallery.rows]  # the gallery may have changed
    signals = np.nan_to_num(np.stack([trial.resampled for trial in trials]))
    rows, sfreq = np.array([scorer.gallery.rows[trial.id] for trial in trials]), scorer.model.contract.sfreq
    if in_blocks(rows):  # some fault would fit their drift
        return None

    def fit_of(fault: Cause) -> float:
        undone = np.ascontiguousarray(fault.undo(signals))
        return _log_likelihood(scorer, whitener.whiten(undone) if whitener else undone, rows)

    faults = [Cause("The polarity seems inverted: check the amplifier's sign and reference.", np.negative)]
    faults += [_shift(ms, sfreq, delay_ms) for ms in _SHIFTS_MS if ms]
    if whitener:
        faults += _swaps(whitener, signals)
    if whitener and not scorer.model.contract.subtracts:  # or else the reference makes no difference
        faults.append(_reference(whitener))
    fits = {fault: fit_of(fault) for fault in faults}
    if rough := max(fits, key=fits.__getitem__).shift_ms:
        finer = [_shift(rough + step, sfreq, delay_ms) for step in (-_SHIFTS_MS.step // 2, _SHIFTS_MS.step // 2)]
        fits |= {fault: fit_of(fault) for fault in finer}
    best = max(fits, key=fits.__getitem__)
    guessing = float(_log_softmax(scorer.log_prior)[rows].sum())
    is_convincing = fits[best] > max(guessing, fit_of(Cause("", np.asarray))) + _CONVINCING
    return best.sentence if is_convincing else None


def _log_likelihood(scorer: Scorer, whitened: Signal, rows: NDArray[np.intp]) -> float:
    """Σ log p(truth), at the inverse temperature that makes it highest."""
    evidence = scorer.score(-1, whitened).fused - scorer.log_prior
    scale = scorer.confidence(-1, 1, len(scorer.gallery)).scale
    tried = _INVERSE_TEMPERATURES[_INVERSE_TEMPERATURES >= 0.2]
    log_p = (_log_softmax(factor * scale * evidence + scorer.log_prior) for factor in tried)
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


def _reference(whitener: Whitener) -> Cause:
    """Another reference adds one time course to every channel. The likeliest one, given the noise, is taken off."""
    common = whitener.matrix.sum(axis=1)  # what whitening makes of the same value on every channel
    weights = (common @ whitener.matrix / (common @ common)).astype(np.float32)
    sentence = "The reference seems to differ from training's: use the same reference electrode or average."
    return Cause(sentence, lambda signals: signals - (weights @ signals)[:, None])


def _swaps(whitener: Whitener, signals: Signal) -> Iterator[Cause]:
    """The pairs of channels whose exchange makes the noise most like training's: it has the least whitened energy."""
    centred = signals - signals.mean(axis=-1, keepdims=True)
    covariance = np.tensordot(centred, centred, axes=([0, 2], [0, 2])).astype(np.float64)
    for first, second in likeliest_swaps(whitener.matrix.T @ whitener.matrix, covariance, count=4):
        order = swapped(len(covariance), first, second)
        names = f"{whitener.ch_names[first]} and {whitener.ch_names[second]}"
        yield Cause(f"The channels {names} seem swapped: check their leads.", partial(np.take, indices=order, axis=1))


class Monitor:
    """One session's watch over its answers. Diagnoses run on `scheduler`, and change only `warning`."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.reliability = Reliability()
        self._scheduler = scheduler
        self._recent: deque[Suspect] = deque(maxlen=_KEPT)
        self._cause = _UNKNOWN
        self._running: Future[str | None] | None = None
        self._due_in = 0

    @property
    def warning(self) -> str | None:
        """While the alarm stands, a sentence that says so, with the likely cause."""
        if not self.reliability.alarm:
            return None
        self._collect()
        return f"Answers are unreliable: recent trials have not borne out their probabilities. {self._cause}"

    def add(self, answer: Answer, delay_ms: float) -> None:
        """Take a final answer that has gone out."""
        scorer, truth, rows = answer.scorer, answer.truth, answer.ranking.rows
        if truth is None or not answer.familiar or (place := answer.ranking.place_of(truth)) is None:
            return
        among = slice(None) if rows is None else rows
        scale, log_prior = answer.ranking.confidence.scale, scorer.log_prior[among]
        self.reliability.add(scale * (answer.scores.fused[0, among] - log_prior), log_prior, place)
        self._recent.append(Suspect(answer.prepared.resampled, truth))
        if not self.reliability.alarm:
            self._cause, self._due_in = _UNKNOWN, 0
        elif self._due_in > 0:
            self._due_in -= 1
        else:
            suspects = list(self._recent)[-max(self.reliability.suspect, _LEAST) :]
            self._start(lambda: diagnose(scorer, answer.prepared.whitener, suspects, delay_ms))

    def _start(self, diagnosis: Callable[[], str | None]) -> None:
        """It is tried often at first, and ever more seldom while the fault lasts."""
        self._collect()
        if self._running is None:
            self._running = self._scheduler.submit("The search for a cause", diagnosis)
        pause = self.reliability.suspect // 4 if self._cause is _UNKNOWN else self.reliability.suspect
        self._due_in = min(max(pause, _LEAST // 3), 4 * _KEPT)

    def _collect(self) -> None:
        if self._running and self._scheduler.has_result(self._running):
            self._cause, self._running = self._running.result() or self._cause, None
