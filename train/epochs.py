"""The very samples that decoding would cut, as `mne.Epochs`."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import mne
import numpy as np

from cogstream.decoder.preprocessing.contract import samples_before, samples_from_onset
from cogstream.decoder.preprocessing.filters import repairable
from cogstream.decoder.runtime.settings import refuse_unknown
from cogstream.stream import channels
from cogstream.stream.errors import InputError
from cogstream.stream.readers import Given, read_recordings
from cogstream.stream.signal import Header, Recording
from cogstream.stream.timing.epocher import Drop, Epoch
from cogstream.stream.timing.retiming import Retimer, Timing
from cogstream.stream.timing.trials import EpochShape, TrialCutter, why_no_trials
from cogstream.train.presets import TrainingSettings, contract_for


def read_epochs(recordings: Given | Iterable[Given], *, split: str = "test", **options: Any) -> "mne.Epochs":
    """Unfiltered volts from -200 ms to the end of the preset's final window, with the markers as event names.

    The `options` are `preset`, `events`, `delay_ms` and `onsets`, as in `fit`. `drop_log` has an entry for each
    stimulus, which for a dropped one is its reason. With several recordings, the events' samples count on through them.
    """
    refuse_unknown(options, ["preset", "events", "delay_ms", "onsets"])
    collected = _Collected(TrainingSettings(**options))
    for recording in read_recordings(recordings, split, events=options.get("events")):
        collected.add(recording)
    return collected.as_epochs()


class _Collected:
    def __init__(self, settings: TrainingSettings) -> None:
        self._settings = settings
        self._cutter = TrialCutter(settings.events)
        self._first: tuple[Header, EpochShape] | None = None
        self._epochs: dict[int, tuple[int, str, np.ndarray]] = {}  # by trial: its sample, marker and (channels, times)
        self._drops: dict[int, str] = {}
        self._n_samples = 0

    def add(self, recording: Recording) -> None:
        timing = Timing(self._settings.delay_ms, self._settings.onsets)
        header = Retimer(recording.header, timing, bool).header
        self._first = self._first or (header, self._shape(header))
        first, shape = self._first
        if header.sfreq != first.sfreq:
            raise InputError(f"{header.name} and {first.name} differ in rate. Read them apart.")
        shape = shape._replace(columns=channels.pick(first.eeg_names, header.ch_names, header.name))
        for cut in self._cutter.read(recording, shape, timing):
            if isinstance(cut, Drop):
                self._drops[cut.trial.number] = cut.reason
            elif isinstance(cut, Epoch) and cut.trial.marker:
                sample = self._n_samples + cut.trial.sample
                self._epochs[cut.trial.number] = (sample, cut.trial.marker.id, cut.samples.T.copy())
        self._n_samples += recording.n_samples

    def as_epochs(self) -> "mne.Epochs":
        if self._first is None or not self._epochs:
            why = why_no_trials(Counter(self._drops.values()), self._cutter.experiment.session.ignored)
            raise InputError(f"There is no epoch. {why}")
        (header, shape), trials = self._first, sorted(self._epochs)
        samples, markers, data = zip(*(self._epochs[trial] for trial in trials), strict=True)
        if len(set(samples)) < len(samples):
            raise InputError("Two stimuli share a sample, which mne.Epochs cannot hold. Choose among them with events.")
        codes = {marker: code for code, marker in enumerate(sorted(set(markers)), 1)}
        info = mne.create_info(list(header.eeg_names), header.sfreq, "eeg")
        info["bads"] = list(header.bads)
        n_stimuli = len(trials) + len(self._drops)
        return mne.EpochsArray(
            np.stack(data),
            info,
            np.array([(sample, 0, codes[marker]) for sample, marker in zip(samples, markers, strict=True)]),
            tmin=-shape.before / header.sfreq,
            event_id=codes,
            selection=trials,
            drop_log=tuple((self._drops[trial],) if trial in self._drops else () for trial in range(n_stimuli)),
            verbose=False,
        )

    def _shape(self, header: Header) -> EpochShape:
        if header.preprocessed:
            raise InputError(f"{header.name} is whitened already, so it has no volts to cut. Give the raw files.")
        contract = contract_for(header, self._settings.preset, pictures=False)
        lengths = [samples_from_onset(header, contract.windows_ms[-1])]
        n_channels = len(header.eeg_names)
        return EpochShape(
            range(n_channels), samples_before(header, contract.baseline_ms), lengths, repairable(n_channels)
        )
