"""MNE's `Raw` and `Epochs`, whether a user's or just read from a file."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mne
import numpy as np

from cogstream.stream import channels, columns, recorder
from cogstream.stream.readers.annotations import Annotation, events_and_gaps
from cogstream.stream.readers.arrays import back_to_back, continuous
from cogstream.stream.readers.choices import Choices
from cogstream.stream.readers.reference import UNKNOWN
from cogstream.stream.readers.sessions import session_of
from cogstream.stream.readers.trigger_lines import with_trigger_events
from cogstream.stream.signal import Header, Recording, read_notes

_READ_WHOLE = 2**22  # values
_ESCAPED = re.compile(r"&#(\d{3,6});")


def from_mne(instance: Any, choices: Choices) -> Recording:
    """A user's object, which is left as it is. It goes by the name of its file, if it has one."""
    with mne.use_log_level("ERROR"):
        if isinstance(instance, mne.io.BaseRaw):
            file = instance.filenames[0]
            header = header_of(instance, str(file or "the Raw"), choices.channels)
            recording = with_trigger_events(from_raw(instance, header, annotations_of(instance)), choices)
        else:
            file = instance.filename
            recording = from_epochs(instance, str(file or "the epochs"), choices.channels, in_order_of_time=True)
    return replace(recording, session=session_of(Path(file)) if file else None)


def from_raw(raw: Any, header: Header, annotations: Sequence[Annotation]) -> Recording:
    events, gaps = events_and_gaps(annotations, header.sfreq, is_ours=notes_of(raw) is not None)
    every_channel = np.arange(len(header.ch_names))

    is_small = raw.n_times * len(every_channel) <= _READ_WHOLE  # each call into MNE takes a millisecond or more
    whole = raw.get_data(every_channel).T if is_small and raw.n_times else None

    def read(start: int, stop: int) -> Any:
        return raw.get_data(every_channel, start, stop).T if whole is None else whole[start:stop]

    return continuous(header, int(raw.n_times), read, events, gaps)


def from_epochs(
    epochs: Any, name: str = "the epochs", names: str | None = None, *, in_order_of_time: bool = False
) -> Recording:
    """An `mne.Epochs` in volts, laid back to back as they stand or in the order in which they were recorded."""
    if not epochs.preload:
        epochs = epochs.copy().load_data()  # this drops the rejected epochs, so it comes before the events
    data = epochs.get_data(picks="all", copy=False)
    samples, _, codes = epochs.events.T
    order = np.argsort(samples, kind="stable") if in_order_of_time else np.arange(len(samples))
    text = {code: _unescaped(label) for label, code in epochs.event_id.items()}
    labels = [text.get(code, str(code)) for code in codes[order]]
    header = header_of(epochs, name, names)
    return back_to_back(header, lambda k: data[order[k]], labels, float(epochs.tmin), data.shape[2])


def annotations_of(raw: Any) -> list[Annotation]:
    marks = raw.annotations
    onsets = marks.onset - raw.first_time
    return list(map(Annotation, onsets.tolist(), marks.duration.tolist(), map(_unescaped, marks.description)))


def _unescaped(text: str) -> str:
    """FIF holds Latin-1 only. MNE writes other letters as XML references, `&#38996;`, and reads them back as such."""
    return _ESCAPED.sub(lambda found: chr(int(found[1])) if int(found[1]) > 255 else found[0], str(text))


def notes_of(instance: Any) -> str | None:
    """The `Header.notes` of a `Raw` that a `Recorder` wrote; None for anything else."""
    file = instance.filenames[0] if isinstance(instance, mne.io.BaseRaw) else None
    return recorder.notes_of(Path(file)) if file else None


def header_of(instance: Any, name: str, names: str | None, types: Sequence[str] | None = None) -> Header:
    """What `instance.info` and our own notes say. `types`, in lower case, replaces MNE's types of the channels."""
    info = instance.info
    ch_names = channels.rename(instance.ch_names, names, name)
    renamed = dict(zip(instance.ch_names, ch_names, strict=True))
    noted = read_notes(notes_of(instance) or "")
    bads = [renamed[bad] for bad in (*info["bads"], *noted.pop("bads", ())) if bad in renamed]
    header = Header(name, ch_names, float(info["sfreq"]), **noted)
    header = with_band(header, info["highpass"], info["lowpass"])
    if info["custom_ref_applied"]:
        header = replace(header, reference=UNKNOWN)
    other_types = ["" if kind == "eeg" else kind for kind in types or instance.get_channel_types()]
    return columns.with_bads(columns.by_label(header, other_types), dict.fromkeys(bads, "marked bad in the file"))


def with_band(header: Header, highpass: float | None, lowpass: float | None) -> Header:
    """`header` with the cutoffs that are a filter's. For none, MNE writes 0 Hz and half of the sampling rate."""
    if highpass and 0 < highpass < header.sfreq / 2:
        header = replace(header, highpass=_tidy(highpass))
    if lowpass and 0 < lowpass < 0.999 * header.sfreq / 2:
        header = replace(header, lowpass=_tidy(lowpass))
    return header


def _tidy(hertz: float) -> float:
    return float(f"{hertz:.5g}")  # FIF stores 0.1 as 0.10000000149
