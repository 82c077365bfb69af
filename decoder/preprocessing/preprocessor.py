"""An epoch in volts to what the experts read, by the whitener that is in force for its trial."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from cogstream.decoder.model import POOLED, Model
from cogstream.decoder.preprocessing.adaptation import MIN_CALIBRATION_TRIALS, Baseline, FirstTrials, Noise
from cogstream.decoder.preprocessing.filters import Resampler, Signal
from cogstream.decoder.preprocessing.repair import FAR_LEVEL, Whitened, Whitener, passed_through
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Header
from cogstream.stream.timing.epocher import Drop, Epoch
from cogstream.stream.timing.trials import EpochShape, Trial

DEFAULT_CALIBRATION = 30.0  # seconds, for a model that has no whitener
_SESSIONS_IN_FLIGHT = 8  # whose noise is kept, since trials of earlier ones may still be open


class Prepared(NamedTuple):
    """One window of a trial, before and after whitening."""

    resampled: Signal  # (channels, times), in volts
    whitened: Whitened
    whitener: Whitener | None  # the session's first, before it adapted; None for a signal that came whitened


class Preprocessor:
    """Preprocesses one signal's epochs for `model`.

    With `calibrate`, the whitener adapts however far the noise has moved, and with 0 it stays training's.
    A model that has no whitener spends each session's first so many seconds of trials on one.
    """

    def __init__(self, model: Model, calibrate: float | None = None) -> None:
        self._model = model
        self._seconds = calibrate or DEFAULT_CALIBRATION
        self._reach = _reach(model, calibrate)
        self._fitted: Noise | None = None
        self._noises: dict[tuple[int, str | None], Noise] = {}  # by session, and the training session that it names
        self._spent: set[int] = set()  # open trials that began during a calibration
        self._resampler: Resampler | None = None

    def connect(self, header: Header) -> EpochShape:
        """Refuse a signal that does not fit the model, or say how to cut it."""
        self._resampler = Resampler(self._model.contract, header)
        return self._resampler.shape

    def noise(self, session: int, recorded_in: str | None) -> Noise | None:
        """The noise in a session. None while there is no signal, or if it comes whitened."""
        if self._resampler is None or self._resampler.header.preprocessed:
            return None
        if self._fitted:
            return self._fitted
        key = (session, recorded_in)
        if key not in self._noises:
            if len(self._noises) >= _SESSIONS_IN_FLIGHT:
                del self._noises[next(iter(self._noises))]
            model = self._model
            is_new = model.contract.learns_new_people and recorded_in not in model.covariances and self._reach > 1
            self._noises[key] = Noise(model, self._baseline(recorded_in), self._seconds, self._reach, is_new)
        return self._noises[key]

    def prepare(self, epoch: Epoch[Trial]) -> Prepared | Drop[Trial] | None:
        """Preprocess an epoch. During a calibration its trial is dropped, and its early windows give None."""
        trial, noise = epoch.trial, self._noise_of(epoch.trial)
        if noise and (trial.number in self._spent or not noise.ready_at(trial.elapsed)):
            return self._spend(epoch, noise)
        return self.preview(epoch)

    def preview(self, epoch: Epoch[Trial]) -> Prepared | None:
        """As `prepare`, but nothing is changed that an answer could show. The epoch may lack its last samples."""
        assert self._resampler, "connect comes first"
        resampled = self._resampler.resample(epoch.window, epoch.samples, epoch.trial)
        noise = self._noise_of(epoch.trial)
        if noise is None:
            return Prepared(resampled, passed_through(resampled, self._model.levels[epoch.window]), None)
        if noise.whitener is None:
            return None
        return Prepared(resampled, noise.whitener(epoch.window, resampled, epoch.samples), noise.first)

    def observe(self, trial: Trial, prepared: Prepared) -> None:
        """Take a final window, after it has been answered."""
        if noise := self._noise_of(trial):
            noise.observe(prepared.resampled, prepared.whitened)

    def catch_up(self) -> None:
        """Do now, while no answer is due, what a later trial would have to wait for."""
        for noise in self._noises.values():
            noise.catch_up()

    def calibrate_on(self, epochs: Iterable[Epoch[Trial]]) -> None:
        """Fit one whitener on all these final windows, for every later trial."""
        calibration, signals = FirstTrials(0.0), []
        for epoch in epochs:
            signals.append(self._give(calibration, epoch))
        if len(calibration) < MIN_CALIBRATION_TRIALS:
            raise InputError(f"Fitting a whitener takes {MIN_CALIBRATION_TRIALS} epochs with signal. Give more.")
        trained = None if self._model.contract.learns_new_people else self._baseline(None)
        self._fitted = Noise(self._model, trained or calibration.baseline(), 0.0)
        self._fitted.settle_on(signals)

    def _noise_of(self, trial: Trial) -> Noise | None:
        return self.noise(trial.session.number, trial.recorded_in)

    def _baseline(self, recorded_in: str | None) -> Baseline | None:
        covariances = self._model.covariances
        name = recorded_in if recorded_in and recorded_in in covariances else POOLED
        return Baseline(covariances[name], self._model.plain_covariances.get(name)) if covariances else None

    def _spend(self, epoch: Epoch[Trial], noise: Noise) -> Drop[Trial] | None:
        if not epoch.final:
            self._spent.add(epoch.trial.number)
            return None
        self._spent.discard(epoch.trial.number)
        if noise.whitener is None:
            self._give(noise.calibration, epoch)
        return Drop(epoch.trial, "calibrating")

    def _give(self, calibration: FirstTrials, epoch: Epoch[Trial]) -> Signal:
        """Add a final window to `calibration`, and return it resampled."""
        assert self._resampler, "connect comes first"
        resampled = self._resampler.resample(epoch.window, epoch.samples)
        calibration.add(self._resampler.for_noise(epoch.samples), resampled)
        return resampled


def _reach(model: Model, calibrate: float | None) -> float:
    """By default, adapt only within 25× of the training power, so that a detached cap stays flagged."""
    if calibrate is None:
        return FAR_LEVEL if model.contract.follows_noise else 1.0
    return math.inf if calibrate else 1.0
