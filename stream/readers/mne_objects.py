"""MNE's `Raw` and `Epochs`: a user's own, and those of the files that MNE opens, with their BIDS files.

MNE misreads three things in EDF and BDF files, so their header is read here too. Its layout is that of Kemp and Olivan
(2003), European data format 'plus': 256 bytes, 256 more for each signal, and then records of equal duration.
"""

import importlib.util
import re
import warnings
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mne
import numpy as np
from numpy.typing import NDArray

from cogstream.stream import channels, recorder
from cogstream.stream.errors import InputError
from cogstream.stream.readers import arrays, bids, columns, things
from cogstream.stream.readers.arrays import Annotation, Choices
from cogstream.stream.signal import Header, Recording, read_notes
from cogstream.stream.terminal import brief

_READ_IN_PIECES = (".fif", ".gz", ".vhdr", ".set")  # MNE reads some other formats rightly only as a whole
_PACKAGES = {".mff": "mffpy", ".cnt": "antio", ".set": "pymatreader"}  # that MNE needs for some files of a kind
_PACKAGES |= dict.fromkeys((".cdt", ".dpa", ".dpo", ".cef", ".dap", ".rs3"), "curryreader")
_FIF_ENDS_EARLY = "Invalid tag|tag directory missing"  # MNE's warnings that a tag lies beyond the file's size
_EEG_ENDS_EARLY = r"Omitted (?!1 )\d+ annotation"  # and that markers in a .vmrk lie beyond that of its .eeg
_ESCAPED = re.compile(r"&#(\d{3,6});")
_TIMED_TEXTS = re.compile(rb"([+-][\d.]+)(?:\x15([\d.]+))?\x14(.*?)\x14?\x00", re.DOTALL)


def from_mne(instance: Any, choices: Choices) -> Recording:
    """A user's object, which is left as it is. It goes by the name of its file, if it has one."""
    with mne.use_log_level("ERROR"):
        if isinstance(instance, mne.io.BaseRaw):
            file = instance.filenames[0]
            header = _header_of(instance, str(file or "the Raw"), choices.channels)
            recording = arrays.with_trigger_events(_from_raw(instance, header, _annotations_of(instance)), choices)
        else:
            file = instance.filename
            recording = from_epochs(instance, str(file or "the epochs"), choices.channels, in_order_of_time=True)
    return replace(recording, session=bids.session_of(Path(file)) if file else None)


def from_epochs(
    epochs: Any, name: str = "the epochs", names: str | None = None, *, in_order_of_time: bool = False
) -> Recording:
    """An `mne.Epochs` in volts, laid back to back as they stand or in the order in which they were recorded.

    `name` is for messages, and `names` renames the channels as `--channels` does.
    """
    if not epochs.preload:
        epochs = epochs.copy().load_data()  # this drops the rejected epochs, so it comes before the events
    data = epochs.get_data(copy=False)
    samples, _, codes = epochs.events.T
    order = np.argsort(samples, kind="stable") if in_order_of_time else np.arange(len(samples))
    text = {code: _unescaped(label) for label, code in epochs.event_id.items()}
    labels = [text.get(code, str(code)) for code in codes[order].tolist()]
    header = _header_of(epochs, name, names)
    tmin, n_times = float(epochs.tmin), data.shape[2]
    return arrays.back_to_back(header, lambda some: [data[k] for k in order[some]], labels, tmin, n_times)


def read_file(path: Path, choices: Choices) -> Recording:
    """A file that MNE opens, continuous or in epochs."""
    with mne.use_log_level("WARNING"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        instance, annotations = _open(path)
    if isinstance(instance, mne.BaseEpochs):
        return from_epochs(instance, str(path), choices.channels, in_order_of_time=True)
    is_ours = _notes_of(instance) is not None
    recording = _from_raw(instance, _described_header(instance, path, choices.channels), annotations)
    tables = bids.sidecars(path, "events.tsv")
    rows, is_things = bids.read_events(tables[-1]) if tables else ([], False)
    if not rows:
        recording = arrays.with_trigger_events(recording, choices)
        return recording if is_ours else things.as_source_run(path, bids.session_of(path), recording)
    events, gaps = arrays.events_and_gaps(sorted(rows, key=lambda row: row.onset), recording.header.sfreq, is_ours)
    recording = replace(recording, events=events, gaps=sorted({*recording.gaps, *gaps}))
    return arrays.with_trigger_events(recording, choices) if choices.markers else replace(recording, things=is_things)


def _open(path: Path) -> tuple[Any, list[Annotation]]:
    """MNE's object and its annotations. MNE's errors become one that names the file and the cause."""
    suffix = path.suffix.lower()
    warnings.filterwarnings("error", f".*({_FIF_ENDS_EARLY})")
    if suffix == ".vhdr" and recorder.notes_of(path) is None:  # ours may have been killed before a marker's samples
        warnings.filterwarnings("error", _EEG_ENDS_EARLY)
    try:
        if suffix in (".edf", ".bdf"):
            return _open_edf(path)
        try:
            raw = mne.io.read_raw(path, preload=suffix not in _READ_IN_PIECES)
        except (ValueError, TypeError) as error:
            if not re.search("No raw data|number of trials", str(error)):
                raise
            return mne.read_epochs_eeglab(path) if suffix == ".set" else mne.read_epochs(path), []
        raw.get_data(start=max(raw.n_times - 1, 0))  # a file that ends early fails here, not in mid-replay
    except InputError:
        raise
    except Exception as error:  # MNE's many readers raise nearly anything on a damaged file
        raise InputError(_cause(path, error)) from error
    return raw, _annotations_of(raw)


def _cause(path: Path, error: Exception) -> str:
    reason, package = brief(error), _PACKAGES.get(path.suffix.lower())
    if isinstance(error, RuntimeWarning):
        return f"{path} is cut short: {reason}. Copy or download it again."
    if isinstance(error, PermissionError):
        return f"Cannot read {path}: {reason}."
    if package and importlib.util.find_spec(package) is None:
        return f"Reading {path} may need the package {package}: pip install {package}. MNE says: {reason}."
    if isinstance(error, FileNotFoundError):
        return f"{path} needs a file that is missing. Put it beside {path.name}: {reason}."
    if path.suffix == ".fif" and "values to unpack" in reason:
        return (
            f"MNE cannot read back the event names that it wrote to {path}. Use Latin letters, or give it the Epochs."
        )
    return f"{path} is not a recording that MNE opens: {reason}. {arrays.FROM_ARRAYS}"


def _open_edf(path: Path) -> tuple[Any, list[Annotation]]:
    """MNE cuts the fraction off a scaled trigger, reads pieces wrongly where rates differ, and ignores pauses."""
    with path.open("rb") as file:
        header = file.read(256)
        n_signals = int(header[252:256])
        signals = file.read(256 * n_signals)
    labels = [label.decode("latin-1").strip() for label in np.frombuffer(signals, "S16", n_signals)]
    ranges = np.frombuffer(signals, "S8", 4 * n_signals, 104 * n_signals).reshape(2, 2, -1)  # physical, digital
    counts = np.frombuffer(signals, "S8", n_signals, 216 * n_signals).astype(int)  # of samples in a record
    sizes = counts * (3 if header.startswith(b"\xff") else 2)
    n_stated, n_whole = int(header[236:244]), (path.stat().st_size - len(header + signals)) // sizes.sum()
    if n_whole < n_stated:
        raise InputError(f"{path} is cut short: it has {n_whole} of its {n_stated} records. Copy or download it again.")
    is_text = np.array(["DF Annotations" in label for label in labels])
    is_slower = ~is_text & (counts < counts[~is_text].max())
    is_unscaled = (np.char.strip(ranges[0]) == np.char.strip(ranges[1])).all(axis=0)
    # MNE does not smooth a `stim_channel` when it raises its rate.
    stim = [label for label, whole in zip(labels, is_slower | is_unscaled, strict=True) if whole]
    raw = mne.io.read_raw(path, preload=bool(is_slower.any()), stim_channel=list(filter(channels.is_trigger, stim)))
    if header[192:197] not in (b"EDF+D", b"BDF+D"):
        return raw, _annotations_of(raw)
    records = np.memmap(path, np.uint8, "r", len(header + signals), (n_whole, sizes.sum()))
    return raw, _annotations_around_pauses(records[:, np.repeat(is_text, sizes)], float(header[244:252]))


def _annotations_around_pauses(records: NDArray[np.uint8], seconds_each: float) -> list[Annotation]:
    """The annotations in the samples' own time, with a `boundary` at each pause.

    Annotations count the pauses, and samples do not. Each record's first annotation is empty, and gives its time.
    """
    lists = [_TIMED_TEXTS.findall(record.tobytes()) for record in records]
    starts = [float(found[0][0]) for found in lists]

    def without_pauses(time: float) -> float:
        """A time inside a pause falls on the boundary, so that its trial is dropped."""
        record = max(bisect_right(starts, time) - 1, 0)
        return record * seconds_each + min(time - starts[record], seconds_each)

    resumed = np.flatnonzero(np.abs(np.diff(starts) - seconds_each) > 0.002) + 1  # less than 2 ms is rounding
    annotations = [Annotation(record * seconds_each, 0.0, "boundary") for record in resumed.tolist()]
    for onset, length, texts in (each for found in lists for each in found):
        start, stop = without_pauses(float(onset)), without_pauses(float(onset) + float(length or 0))
        annotations += [
            Annotation(start, stop - start, text) for text in texts.decode(errors="replace").split("\x14") if text
        ]
    return annotations


def _from_raw(raw: Any, header: Header, annotations: Sequence[Annotation]) -> Recording:
    events, gaps = arrays.events_and_gaps(annotations, header.sfreq, is_ours=_notes_of(raw) is not None)
    return arrays.continuous(
        header, int(raw.n_times), lambda start, stop: raw.get_data(None, start, stop).T, events, gaps
    )


def _annotations_of(raw: Any) -> list[Annotation]:
    marks = raw.annotations
    onsets = (marks.onset - raw.first_time).tolist()
    return list(map(Annotation, onsets, marks.duration.tolist(), map(_unescaped, marks.description.tolist())))


def _unescaped(text: str) -> str:
    """FIF holds Latin-1 only. MNE writes other letters as XML references, `&#38996;`, and reads them back as such."""
    return _ESCAPED.sub(lambda found: chr(int(found[1])) if int(found[1]) > 255 else found[0], str(text))


def _notes_of(instance: Any) -> str | None:
    """The `Header.notes` of a `Raw` that a `Recorder` wrote; None for anything else."""
    file = instance.filenames[0] if isinstance(instance, mne.io.BaseRaw) else None
    return recorder.notes_of(Path(file)) if file else None


def _header_of(instance: Any, name: str, names: str | None, types: Sequence[str] | None = None) -> Header:
    """What `instance.info` and our own notes say. `types`, in lower case, replaces MNE's types of the channels."""
    info = instance.info
    renamed = dict(zip(instance.ch_names, channels.rename(instance.ch_names, names, name), strict=True))
    noted = read_notes(_notes_of(instance) or "")
    bads = [renamed[bad] for bad in (*info["bads"], *noted.pop("bads", ())) if bad in renamed]
    if info["custom_ref_applied"]:
        noted["reference"] = columns.UNKNOWN_REFERENCE
    places = {renamed[channel["ch_name"]]: channel["loc"][:3] for channel in info["chs"]}
    positions = {name: tuple(place.tolist()) for name, place in places.items() if np.linalg.norm(place) > 0}
    header = Header(name, tuple(renamed.values()), float(info["sfreq"]), positions=positions, **noted)
    header = columns.by_label(header, ["" if kind == "eeg" else kind for kind in types or instance.get_channel_types()])
    return _with_band(header, info["highpass"], info["lowpass"]).with_bads(
        dict.fromkeys(bads, "marked bad in the file")
    )


def _described_header(raw: Any, path: Path, names: str | None) -> Header:
    """The header of a file's `raw`, corrected by its `channels.tsv` and `eeg.json`."""
    rows = bids.channel_rows(path, raw.ch_names)
    types = [row.get("type", kind).casefold() for row, kind in zip(rows, raw.get_channel_types(), strict=True)]
    header = _header_of(raw, str(path), names, types)
    eeg_rows = {name: row for name, row in zip(header.ch_names, rows, strict=True) if name not in header.auxiliary}
    bads = [name for name, row in eeg_rows.items() if row.get("status", "").casefold() == "bad"]
    low, high, notch = (bids.shared_number([*eeg_rows.values()], key) for key in ("low_cutoff", "high_cutoff", "notch"))
    if low is not None and high is not None and low > high:  # studies read the two names either way
        low, high = high, low
    header = _with_band(header, low, high).with_bads(dict.fromkeys(bads, "marked bad in channels.tsv"))
    reference = header.reference or bids.stated_reference(path, header.eeg_names)
    return replace(header, notch=notch or header.notch, reference=reference)


def _with_band(header: Header, highpass: float | None, lowpass: float | None) -> Header:
    """`header` with the cutoffs that are a filter's. For none, MNE writes 0 Hz and half of the sampling rate."""
    highpass, lowpass = (
        float(f"{hertz:.5g}") if hertz and 0 < hertz < 0.999 * header.sfreq / 2 else None  # FIF has 0.10000000149
        for hertz in (highpass, lowpass)
    )
    return replace(header, highpass=highpass or header.highpass, lowpass=lowpass or header.lowpass)
