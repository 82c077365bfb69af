"""Files, folders and MNE's objects as `Recording`s."""

import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

import numpy as np

from cogstream.stream.channels import some
from cogstream.stream.errors import InputError
from cogstream.stream.markers import StimulusFilter
from cogstream.stream.readers import things
from cogstream.stream.readers.arrays import Choices
from cogstream.stream.readers.bids import session_of
from cogstream.stream.readers.csv_files import read_table
from cogstream.stream.readers.sources import Check
from cogstream.stream.signal import Block, Recording
from cogstream.stream.timing.retiming import Retimer, Timing

if TYPE_CHECKING:
    import mne

__all__ = ["Given", "read_recordings"]

log = logging.getLogger(__name__)

Given = Union[str, Path, Recording, "mne.io.BaseRaw", "mne.BaseEpochs"]  # importing MNE is slow, so only by name

_FOLDER_FORMATS = (".mff", ".ds", ".mefd")  # each of these folders is one recording
_XDF = (".xdf", ".xdfz", ".xdf.gz")
_FORMATS = (".fif", ".fif.gz", ".vhdr", ".edf", ".bdf", ".gdf", ".set", ".cnt", ".cdt", *_XDF, *_FOLDER_FORMATS)
_LATER_PART = re.compile(r"_split-0*([2-9]|[1-9]\d+)_|(raw|eeg|epo)-\d+\.fif")  # MNE reads these with the first


def read_recordings(
    paths: Given | Iterable[Given],
    split: str = "test",
    channels: str | None = None,
    *,
    eeg: str | None = None,
    markers: str | None = None,
    delay_ms: float | None = None,
    onsets: str | None = None,
    events: str | None = None,
    check: Check | None = None,
) -> Iterator[Recording]:
    """Open recordings, each only when it is asked for.

    Parameters
    ----------
    paths : path, mne.io.Raw, mne.Epochs, Recording, or an iterable of these
        A folder stands for the recordings in it.
    split : {"test", "train"}
        Which files to take from a THINGS-EEG2 folder.
    channels : str, optional
        New names for the channels, in their order and split by commas. Later channels keep their own.
    eeg : str, optional
        The stream of an XDF file that has the EEG.
    markers : str, optional
        The stream or the trigger channel that has the markers.
    delay_ms : float, optional
        The display's lag, by which every marker is moved. It replaces a delay that the recording has had.
    onsets : str, optional
        A photodiode or trigger channel, to whose edges the stimuli are moved.
    events : str, optional
        A regular expression for the ids that are stimuli. It removes no marker: it says which `onsets` moves.
    check : callable, optional
        Takes a `Header`, and raises `InputError` if it will not do. It chooses among an XDF file's streams.

    Returns
    -------
    iterator of Recording

    Raises
    ------
    InputError
        If a file is missing, damaged or of an unknown kind.
    """
    choices, timing = Choices(channels, eeg, markers, StimulusFilter(events), check), Timing(delay_ms, onsets)
    is_one = _is_mne(paths) or isinstance(paths, str | np.ndarray | bytes | Mapping) or not isinstance(paths, Iterable)
    given: Any = [paths] if is_one else paths
    items: Iterable[Any] = _expanded(given, split)
    if isinstance(given, Sequence):
        items = list(items)  # a wrong name is refused before the long work on the files ahead of it
    return map(lambda item: _retimed(_read(item, choices), timing, choices.is_stimulus), items)  # noqa: C417


def _expanded(given: Iterable[Any], split: str) -> Iterator[Any]:
    """The items, with each folder replaced by its files."""
    seen: set[Path] = set()
    for item in given:
        if isinstance(item, str | os.PathLike):
            for file in _files_in(Path(item), split):
                if file.resolve() in seen:
                    raise InputError(f"{file} is given twice. Name each recording once.")
                seen.add(file.resolve())
                yield file
        elif isinstance(item, Recording) or _is_mne(item):
            yield item
        else:
            raise InputError(
                f"A recording is a path, an mne.io.Raw or an mne.Epochs, alone or in a list, not {type(item).__name__}."
                " Wrap an array in mne.io.RawArray or mne.EpochsArray, which give it channel names, a rate and events."
            )
        del item  # a raw session is gigabytes: let go of it before the next is read


def _is_mne(item: object) -> bool:
    mne = sys.modules.get("mne")  # whoever holds one of its objects has imported it
    return mne is not None and isinstance(item, mne.io.BaseRaw | mne.BaseEpochs)


def _files_in(path: Path, split: str) -> list[Path]:
    """A file is itself. A folder is its recordings: those of one `split`, if they are named as THINGS-EEG2's."""
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if not path.is_dir() or path.suffix.lower() in _FOLDER_FORMATS:
        return [path]
    if files := things.files_in(path, split):
        log.info("%s: its %s files, %s", path, split, some([file.relative_to(path).as_posix() for file in files]))
        return files
    for folder in (path, *sorted(path.glob("sub-*"))):
        if things.files_in(folder, "train") or things.files_in(folder, "test"):
            raise InputError(
                f"{path} has no file with `{split}` in its name. Name the files, or the other --split."
                if folder == path
                else f"{path} holds several subjects' files. Name one subject, such as {folder}."
            )
    files = list(_recordings_under(path))
    if not files:
        raise InputError(f"{path} holds no recordings. Name the recording files, or a THINGS-EEG2 sub-XX folder.")
    log.info("%s: %d recordings", path, len(files))
    return files


def _recordings_under(folder: Path) -> Iterator[Path]:
    """Those in the folder itself and in its `sub-XX`, `ses-YY` and `eeg` folders, with run 2 before run 10."""
    for path in sorted(folder.iterdir(), key=_natural_order):
        name = path.name.lower()
        if name.endswith(_FORMATS) and not name.startswith(".") and not _LATER_PART.search(name):
            yield path
        elif path.is_dir() and (name == "eeg" or name.startswith(("sub-", "ses-"))):
            yield from _recordings_under(path)


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), path.name.partition(".")[0])


def _read(item: Any, choices: Choices) -> Recording:
    """MNE and pyxdf are slow to import, so each is imported only for its own kind."""
    if isinstance(item, Recording):
        return item
    name = item.name.lower() if isinstance(item, Path) else ""
    if name.endswith((".npy", ".pt")):
        recording = things.read_arrays(item, choices.channels)
    elif name.endswith((".csv", ".tsv", ".txt")):
        recording = read_table(item, choices)
    elif name.endswith(_XDF):
        from cogstream.stream.readers.xdf import read_xdf

        recording = read_xdf(item, choices)
    else:
        from cogstream.stream.readers.mne_objects import from_mne, read_file

        recording = read_file(item, choices) if name else from_mne(item, choices)
    return replace(recording, session=session_of(item)) if name else recording


def _retimed(recording: Recording, timing: Timing, is_stimulus: StimulusFilter) -> Recording:
    retimer = Retimer(recording.header, timing, is_stimulus)
    if retimer.header == recording.header:
        return recording
    needs_samples = retimer.header.onsets != recording.header.onsets
    blocks = recording.blocks() if needs_samples else [Block(np.empty((0, 0)), recording.events)]
    events = [event for block in blocks for event in retimer.push(block).events] + retimer.finish()
    return replace(recording, header=retimer.header, events=sorted(events, key=lambda event: event.sample))
