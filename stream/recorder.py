"""Keeps a live signal as BrainVision files, which only ever grow at the end and so survive a crash.

Markers are stored at the samples where the live clock put them, so decoding a recording repeats the live answers.

A marker has a type and a description. MNE calls it `type/description`, and makes no event of a type that begins with
`Bad`. EEGLAB goes by the description alone, and cuts no epoch across a `boundary`. So only a stimulus that has its
sample is written as a `Stimulus`, and the description of one that has not never looks like a stimulus's.
"""

import logging
import math
import re
from collections import deque
from datetime import UTC, datetime, timedelta
from io import FileIO
from pathlib import Path

import numpy as np

from cogstream.stream.errors import InputError
from cogstream.stream.files import check_writable
from cogstream.stream.markers import NEW_SESSION, StimulusFilter, parse
from cogstream.stream.signal import Block, Event, Header
from cogstream.stream.terminal import printable
from cogstream.stream.timing.retiming import HELD

log = logging.getLogger(__name__)

# What MNE calls a marker that never had a sample. The second spelling is that of version 0.1.0.
UNPLACED = re.compile(r"(?:(?:Bad Marker|Comment)/unplaced |Unplaced-)(?P<problem>[\w-]+)(?:: ?|/)(?P<text>.*)")

_SUFFIXES = (".vhdr", ".vmrk", ".eeg")
_NOTES = "cogstream="
_OVERLAP = 3.0  # seconds that the files of two sessions share, so that trials at the change are whole in one
_MOST_OPEN = 9  # sessions' files: a flood of new sessions must not use up the process's open files


def notes_of(path: Path) -> str | None:
    """The `Header.notes` of a recording that cogstream wrote, given any of its files; None for any other."""
    vhdr = path.with_suffix(".vhdr")
    lines = (
        vhdr.read_text("utf-8", errors="replace").splitlines() if path.suffix in _SUFFIXES and vhdr.is_file() else []
    )
    return next((line.removeprefix(_NOTES) for line in lines if line.startswith(_NOTES)), None)


def as_sent(annotation: str) -> str:
    """A marker's own text, from what MNE calls it. Version 0.1.0 wrote U+FFFD for a line end that closed one."""
    return re.sub(r"^(Stimulus|Comment)/", "", annotation).rstrip("\ufffd")


class Recorder:
    """Writes NAME.vhdr and never overwrites. A new session or another montage goes on in NAME-2.vhdr, and so on.

    Attributes
    ----------
    paths : list of Path
        The .vhdr files that have been begun.
    problem : str or None
        Why recording has stopped, if the disk failed.
    """

    def __init__(self, path: Path) -> None:
        if path.suffix not in ("", ".vhdr"):
            raise InputError(f"Recordings are BrainVision files: name it {path.with_suffix('.vhdr')}.")
        self._path = path.with_suffix(".vhdr")
        check_writable(self._path)
        if taken := _taken(self._path):
            raise InputError(f"{taken} exists, and recordings are never overwritten. Choose another name.")
        self.paths: list[Path] = []
        self.problem: str | None = None
        self._header: Header | None = None
        self._files: deque[_Files] = deque()  # this session's come last
        self._recent: deque[Block] = deque()  # the overlap, with which the next session's files begin
        self._n_recent = self._n_samples = 0

    def begin(self, header: Header) -> None:
        """A signal starts from its sample 0."""
        self.close()
        self._header = header
        self._n_samples = self._n_recent = 0
        self._recent.clear()

    def write(self, block: Block) -> None:
        """Append `block`. If the disk fails, say so in `problem` and stop recording, keeping what is written."""
        if self._header is None or self.problem or not (self._files or len(block.samples)):
            return
        try:
            self._write(block, self._header)
        except OSError as error:
            self.problem = f"Recording stopped: {error.strerror}. What was written to {self._path} is readable."
            log.error("%s", self.problem)
            self.close()

    def close(self) -> None:
        """Close the files. A later block begins new ones."""
        while self._files:
            self._files.pop().close()

    def _write(self, block: Block, header: Header) -> None:
        if not self._files:
            self._open(header, n_unwritten=len(block.samples))
        for files in self._files:
            files.write_signal(block)
        self._n_samples += len(block.samples)
        overlap = _OVERLAP * header.sfreq
        if len(block.samples) or block.gaps:
            self._recent.append(block)
            self._n_recent += len(block.samples)
        while self._recent and self._n_recent - len(self._recent[0].samples) >= overlap:
            self._n_recent -= len(self._recent.popleft().samples)
        for event in block.events:
            if parse(event.text).id != NEW_SESSION:
                self._files[-1].write_event(event, self._n_samples - 1)
            elif len(self._files) < _MOST_OPEN:
                self._files[-1].stop = self._n_samples + overlap
                self._open(header)
        while self._files[0].stop <= self._n_samples:
            self._files.popleft().close()

    def _open(self, header: Header, n_unwritten: int = 0) -> None:
        path, number = self._path, 1
        while _taken(path):
            number += 1
            path = self._path.with_stem(f"{self._path.stem}-{number}")
        start = datetime.now(UTC) - timedelta(seconds=(self._n_recent + n_unwritten) / header.sfreq)
        self._files.append(_Files(path, header, self._n_samples - self._n_recent, start))
        for block in self._recent:
            self._files[-1].write_signal(block)
        self.paths.append(path)
        log.info("Recording to %s", path)


class _Files:
    """One .vhdr, .vmrk and .eeg, from sample `first` of the stream, which was taken at `start`, up to `stop`."""

    def __init__(self, path: Path, header: Header, first: int, start: datetime) -> None:
        self.stop = math.inf
        self._first, self._n_marks = first, 0
        self._scale = np.array([1.0 if name in header.auxiliary else 1e6 for name in header.ch_names])
        self._eeg, self._vmrk = (path.with_suffix(suffix).open("xb", buffering=0) for suffix in (".eeg", ".vmrk"))
        common = f"[Common Infos]\nCodepage=UTF-8\nDataFile={path.stem}.eeg\n"
        _append(
            self._vmrk, f"Brain Vision Data Exchange Marker File, Version 1.0\n\n{common}\n[Marker Infos]\n".encode()
        )
        self._write_mark("New Segment", "", first, 1, f",{start:%Y%m%d%H%M%S%f}")
        listed = "".join(
            f"Ch{k}={_field(name)},,1,{'n/a' if name in header.auxiliary else 'µV'}\n"
            for k, name in enumerate(header.ch_names, 1)
        )
        with path.open("x", encoding="utf-8") as vhdr:
            vhdr.write(
                f"Brain Vision Data Exchange Header File Version 1.0\n\n{common}MarkerFile={path.stem}.vmrk\n"
                f"DataFormat=BINARY\nDataOrientation=MULTIPLEXED\nNumberOfChannels={len(header.ch_names)}\n"
                f"SamplingInterval={1e6 / header.sfreq!r}\n\n[Binary Infos]\nBinaryFormat=IEEE_FLOAT_32\n\n"
                f"[Channel Infos]\n{listed}\n[Comment]\n{_NOTES}{header.notes()}\n"
            )

    def write_signal(self, block: Block) -> None:
        """Write the block's samples and gaps."""
        _append(self._eeg, (block.samples * self._scale).astype("<f4").tobytes())
        for gap in block.gaps:
            if gap.stop > self._first:
                start = max(gap.start, self._first)
                self._write_mark("Bad Interval", "boundary", start, gap.stop - start)

    def write_event(self, event: Event, last: int) -> None:
        """Write a marker. `last` is the newest sample that has been written."""
        text, is_stimulus = event.text.rstrip("\r\n"), StimulusFilter()(event.text)
        if problem := event.problem or ("incomplete" if event.sample < self._first else None):
            # MNE rejects the epochs around a `Bad` marker, which is right only where an unknown stimulus may lie.
            kind = "Bad Marker" if is_stimulus and problem != HELD else "Comment"
            self._write_mark(kind, f"unplaced {problem}: {text}", max(min(event.sample, last), self._first), 1)
        else:
            self._write_mark("Stimulus" if is_stimulus else "Comment", text, event.sample, 1)

    def close(self) -> None:
        self._eeg.close()
        self._vmrk.close()

    def _write_mark(self, kind: str, description: str, sample: int, size: int, date: str = "") -> None:
        self._n_marks += 1
        line = f"Mk{self._n_marks}={kind},{_field(description)},{sample - self._first + 1},{size},0{date}\n"
        _append(self._vmrk, line.encode())


def _taken(path: Path) -> Path | None:
    return next((file for file in map(path.with_suffix, _SUFFIXES) if file.exists()), None)


def _field(text: str) -> str:
    return printable(text).replace(",", "\\1")


def _append(file: FileIO, content: bytes) -> None:
    """Write all of `content` or none of it."""
    written = 0
    try:
        while written < len(content):
            written += file.write(content[written:])
    except OSError:
        file.truncate(file.tell() - written)
        raise
