"""A folder's recordings in two forms: as they are, for `live`, and as the filtered epochs that its peers expect."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import signal
from scipy.interpolate import make_interp_spline

from cogstream.decoder.stimuli import label_of
from cogstream.stream import channels
from cogstream.stream.errors import InputError
from cogstream.stream.markers import StimulusFilter
from cogstream.stream.readers import read_recordings
from cogstream.stream.signal import Recording
from cogstream.stream.timing.epocher import Epoch
from cogstream.stream.timing.retiming import Timing
from cogstream.stream.timing.trials import EpochShape, TrialCutter
from cogstream.train.dataset import choose_labelling, grouped
from cogstream.train.presets import WINDOWS

SFREQ, SECONDS = WINDOWS["live"].sfreq, WINDOWS["live"].final_ms / 1000
BAND_HZ = (1.0, 20.0)

_PARTS = 3  # of a session that is one file
_GUARD_SECONDS = 2.0  # between those parts, so that no sample is in two


@dataclass(frozen=True)
class CutRun:
    """Its `recording` announces the same trials as its arrays hold, and any that could not be cut."""

    recording: Recording
    samples: NDArray[np.intp]  # each trial's onset
    labels: NDArray[np.str_]
    epochs: NDArray[np.float64]  # (trials, channels, times): band-passed microvolts at `SFREQ`

    def __len__(self) -> int:
        return len(self.samples)

    def take(self, start: int, stop: int) -> Self:
        """Only these trials. Markers that are no stimuli all stay, since they may open a question."""
        kept, is_stimulus = slice(start, stop), StimulusFilter()
        first, last = self.samples[kept][[0, -1]]
        events = [each for each in self.recording.events if first <= each.sample <= last or not is_stimulus(each.text)]
        recording = replace(self.recording, events=events)
        return type(self)(recording, self.samples[kept], self.labels[kept], self.epochs[kept])


def read_sessions(folder: str | Path) -> dict[str, list[CutRun]]:
    """The runs of each session, by its name. A session that is one file is cut into three runs."""
    recordings = list(read_recordings(folder, "train"))
    names = _shared_channels(recordings)
    sessions = {}
    for session, own in grouped(recordings, "session").items():
        runs = [_cut(recording, names) for recording in own]
        sessions[session] = runs if len(runs) > 1 else _parts(runs[0])
    return sessions


def _shared_channels(recordings: Sequence[Recording]) -> list[str]:
    """The peers need one montage, and continuous volts to filter."""
    headers = [recording.header for recording in recordings]
    if cut := [header.name for header in headers if header.span is not None or header.preprocessed]:
        raise InputError(f"{cut[0]} holds ready-cut epochs, and the peers filter the continuous signal. Give that.")
    good = [{channels.canonical(name) for name in header.eeg_names if name not in header.bads} for header in headers]
    if shared := [name for name in headers[0].eeg_names if all(channels.canonical(name) in each for each in good)]:
        return shared
    raise InputError("No EEG channel is in all the recordings. Give a folder of one montage.")


def _cut(recording: Recording, names: Sequence[str]) -> CutRun:
    header = recording.header
    columns = channels.pick(names, header.ch_names, header.name)
    filtered = _band_passed(recording.read(0, recording.n_samples), header.sfreq)
    length = round(SECONDS * header.sfreq) + 1
    source = replace(recording, read=lambda start, stop: filtered[start:stop])
    cuts = TrialCutter().read(source, EpochShape(columns, 0, [length]), Timing.of(header))
    epochs = [(cut.trial, cut.samples.T.copy()) for cut in cuts if isinstance(cut, Epoch)]
    labelling = choose_labelling([trial for trial, _ in epochs], False, None)
    epochs = [(trial, volts) for trial, volts in epochs if label_of(trial, labelling) is not None]
    if not epochs:
        raise InputError(f"{header.name} holds no trial. Move it out of the folder.")
    spline = make_interp_spline(np.arange(length) / header.sfreq, np.stack([volts for _, volts in epochs]), axis=2)
    return CutRun(
        recording,
        samples=np.array([trial.sample for trial, _ in epochs]),
        labels=np.array([label_of(trial, labelling) for trial, _ in epochs]),
        epochs=1e6 * spline(np.arange(round(SECONDS * SFREQ)) / SFREQ),
    )


def _band_passed(samples: NDArray[np.floating], sfreq: float) -> NDArray[np.float64]:
    """Forward and backward, as offline studies do. That sees a trial's future, which `live` cannot."""
    centred = np.nan_to_num(samples - np.median(np.nan_to_num(samples), axis=0), posinf=0, neginf=0)
    sections = signal.butter(4, BAND_HZ, "bandpass", fs=sfreq, output="sos")
    return np.asarray(signal.sosfiltfilt(sections, centred, axis=0), np.float64)


def _parts(run: CutRun) -> list[CutRun]:
    stops = [len(run) * (part + 1) // _PARTS for part in range(_PARTS)]
    guard = _GUARD_SECONDS * run.recording.header.sfreq
    starts = [0, *(int(np.searchsorted(run.samples, run.samples[stop - 1] + guard)) for stop in stops[:-1])]
    return [run.take(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]
