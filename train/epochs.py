"""The very samples that decoding would cut, as `mne.Epochs`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import mne
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cogstream.decoder.preprocessing.contract import Contract, samples_before, samples_from_onset
from cogstream.decoder.preprocessing.filters import Resampler, repairable
from cogstream.decoder.preprocessing.repair import Whitener
from cogstream.decoder.preprocessing.whitening import live_channels, robust_covariance
from cogstream.decoder.runtime.settings import refuse_unknown
from cogstream.decoder.stimuli import ATTENDED, IGNORED, label_of
from cogstream.stream import channels
from cogstream.stream.errors import InputError
from cogstream.stream.readers import Given, read_recordings
from cogstream.stream.signal import Header
from cogstream.stream.timing.epocher import Drop, Epoch
from cogstream.stream.timing.retiming import Retimer, Timing
from cogstream.stream.timing.trials import EpochShape, Trial, TrialCutter, why_no_trials
from cogstream.train.presets import TrainingSettings, contract_for, with_preprocessing


def read_epochs(recordings: Given | Iterable[Given], *, split: str = "test", **options: Any) -> "mne.Epochs":
    """Cut the trials that decoding would, for an analysis of your own.

    Parameters
    ----------
    recordings : path, mne.io.Raw, mne.Epochs, or a list of them
        With several, the events' samples count on through them.
    split : {"test", "train"}
        Which files of a THINGS-EEG2 folder to read.
    **options
        `preset`, `events`, `delay_ms` and `onsets`, as in `fit`.

    Returns
    -------
    mne.Epochs
        Unfiltered volts from -200 ms to the end of the preset's final window, with the markers as event names.
        `drop_log` has an entry for each stimulus, which for a dropped one is its reason. The montage is the first
        recording's, or else the standard places of the channels' names. `metadata` has the columns

        - `marker`, `question`, `cue`: what the markers said;
        - `attended`: whether the trial flashed its question's cue, or None if there is no cue;
        - `flags`: faults such as `blink` or `flat`, with spaces between, judged against the other epochs.
    """
    refuse_unknown(options, ["preset", "events", "delay_ms", "onsets"])
    settings, first, n_samples = TrainingSettings(**options), None, 0
    cutter, timing = TrialCutter(settings.events), Timing(settings.delay_ms, settings.onsets)
    kept, drops = dict[int, tuple[int, Trial, NDArray[np.float64]]](), dict[int, str]()
    for recording in read_recordings(recordings, split, events=settings.events):
        header = Retimer(recording.header, timing, bool).header
        first = first or header
        if header.preprocessed:
            raise InputError(f"{header.name} is whitened already, so it has no volts to cut. Give the raw files.")
        if header.sfreq != first.sfreq:
            raise InputError(f"{header.name} and {first.name} differ in rate. Read them apart.")
        contract = contract_for(first, settings.preset, pictures=False)
        columns = channels.pick(first.eeg_names, header.ch_names, header.name)
        before, after = samples_before(first, contract.baseline_ms), samples_from_onset(first, contract.windows_ms[-1])
        for cut in cutter.read(recording, EpochShape(columns, before, [after], repairable(len(columns))), timing):
            if isinstance(cut, Drop):
                drops[cut.trial.number] = cut.reason
            elif isinstance(cut, Epoch):
                kept[cut.trial.number] = n_samples + cut.trial.sample, cut.trial, cut.samples.T.copy()
        n_samples += recording.n_samples
    if first is None or not kept:
        raise InputError(
            f"There is no epoch. {why_no_trials(Counter(drops.values()), cutter.experiment.session.ignored)}"
        )
    samples, trials, data = zip(*(kept[number] for number in sorted(kept)), strict=True)
    if len(set(samples)) < len(samples):
        raise InputError("Two stimuli share a sample, which mne.Epochs cannot hold. Choose among them with events.")
    markers, codes = np.unique([trial.marker.id for trial in trials], return_inverse=True)
    info = mne.create_info(list(first.eeg_names), first.sfreq, "eeg")
    info["bads"] = list(first.bads)
    epochs = mne.EpochsArray(
        np.stack(data),
        info.set_montage(_montage(first), on_missing="ignore", verbose="error"),
        np.column_stack((samples, np.zeros_like(codes), codes + 1)),
        tmin=-before / first.sfreq,
        event_id={marker: code for code, marker in enumerate(markers.tolist(), 1)},
        selection=sorted(kept),
        drop_log=tuple((drops[trial],) if trial in drops else () for trial in range(len(kept) + len(drops))),
        verbose=False,
    )
    with mne.use_log_level("error"):
        epochs.metadata = _metadata(trials, _flags(data, with_preprocessing(contract, first, settings.preset), first))
    return epochs


def _montage(header: Header) -> Any:
    metres = {name: np.array(place) for name, place in header.positions.items()}
    for name, (right, front) in ({} if metres else channels.positions(header.eeg_names)).items():
        down, around = np.hypot(right, front) * np.pi / 2, np.arctan2(front, right)  # the equator is 1 from the vertex
        direction = [np.sin(down) * np.cos(around), np.sin(down) * np.sin(around), np.cos(down)]
        metres[name] = 0.095 * np.array(direction)  # the radius of MNE's standard head
    return mne.channels.make_dig_montage(metres, coord_frame="head") if metres else None


def _flags(epochs: Sequence[NDArray[np.float64]], contract: Contract, header: Header) -> list[str]:
    """What decoding would find wrong with each of `epochs`, (channels, times), had it trained on these very ones."""
    resampler, rows = Resampler(contract, header), [header.eeg_names.index(name) for name in contract.ch_names]
    signals = [resampler.resample(-1, epoch[rows].T) for epoch in epochs]
    covariance = robust_covariance(signals)
    if not live_channels(covariance).any():
        return ["flat"] * len(signals)
    whitener = Whitener(contract, covariance, (Whitener(contract, covariance).level(np.stack(signals[:1000])),))
    return [" ".join(whitener(0, signal).flags) for signal in signals]


def _metadata(trials: Sequence[Trial], flags: Sequence[str]) -> pd.DataFrame:
    rows = [
        {
            "marker": trial.marker and trial.marker.id,
            "question": trial.question and trial.question.number,
            "cue": trial.question and trial.question.cue,
            "attended": {ATTENDED: True, IGNORED: False}.get(label_of(trial, "attention") or ""),
            "flags": its_flags,
        }
        for trial, its_flags in zip(trials, flags, strict=True)
    ]
    return pd.DataFrame(rows)
