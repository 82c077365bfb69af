"""Keeps a live signal as BrainVision files, which only ever grow at the end and so survive a crash.

Markers are stored at the samples where the live clock put them, so decoding a recording repeats the live answers.
"""

import logging
import re
from collections import deque
from collections.abc import Iterable
from io import FileIO
from pathlib import Path

import numpy as np

from cogstream.stream.errors import InputError
from cogstream.stream.files import check_writable
from cogstream.stream.markers import NEW_SESSION, parse
from cogstream.stream.signal import Block, Event, Gap, Header, Samples
from cogstream.stream.text import printable

log = logging.getLogger(__name__)

_SUFFIXES = (".vhdr", ".vmrk", ".eeg")
_NOTES = "cogstream="
_UNPLACED = re.compile(r"Unplaced-(\w+)/(.*)")
_OVERLAP = 3.0  # seconds that the files of two sessions share, so that trials at the change are whole in one


def notes_of(path: Path) -> str | None:
    """The `Header.notes` in a file that a `Recorder` wrote; None for any other file."""
    if path.suffix != ".vhdr":
        return None
    lines = path.read_text("utf-8", errors="replace").splitlines()
    return next((line.removeprefix(_NOTES) for line in lines if line.startswith(_NOTES)), None)


def stored_event(sample: int, description: str, sfreq: float) -> Event:
    """The event that MNE reports as an annotation with this `description`."""
    if unplaced := _UNPLACED.fullmatch(description):
        return Event(sample, unplaced[2], sample / sfreq, unplaced[1])
    return Event(sample, description, sample / sfreq)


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


class _Files:
    """One .vhdr, .vmrk and .eeg, from sample `first` of the stream on."""

    def __init__(self, path: Path, header: Header, first: int) -> None:
        self.first = first
        self._marks = 0
        self._scale = np.array([1.0 if name in header.auxiliary else 1e6 for name in header.ch_names])
        self._eeg = path.with_suffix(".eeg").open("xb", buffering=0)
        self._vmrk = path.with_suffix(".vmrk").open("xb", buffering=0)
        common = f"[Common Infos]\nCodepage=UTF-8\nDataFile={path.stem}.eeg\n"
        _append(
            self._vmrk, f"Brain Vision Data Exchange Marker File, Version 1.0\n\n{common}\n[Marker Infos]\n".encode()
        )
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

    def write_samples(self, samples: Samples) -> None:
        _append(self._eeg, (samples * self._scale).astype("<f4").tobytes())

    def write_gaps(self, gaps: Iterable[Gap]) -> None:
        for gap in gaps:
            if gap.stop > self.first:
                start = max(gap.start, self.first)
                self._write_mark("BAD", "gap", start, gap.stop - start)

    def write_event(self, event: Event, last: int) -> None:
        problem = event.problem or ("incomplete" if event.sample < self.first else None)
        sample = max(min(event.sample, last), self.first) if problem else event.sample
        self._write_mark(f"Unplaced-{problem}" if problem else "Stimulus", event.text, sample, 1)

    def close(self) -> None:
        self._eeg.close()
        self._vmrk.close()

    def _write_mark(self, kind: str, text: str, sample: int, size: int) -> None:
        self._marks += 1
        _append(self._vmrk, f"Mk{self._marks}={kind},{_field(text)},{sample - self.first + 1},{size},0\n".encode())


class Recorder:
    """Never overwrites. A new session or another montage goes on in NAME-2.vhdr, and so on."""

    def __init__(self, path: Path) -> None:
        if path.suffix not in ("", ".vhdr"):
            raise InputError(f"Recordings are BrainVision files: name it {path.with_suffix('.vhdr')}.")
        self._path = path.with_suffix(".vhdr")
        check_writable(self._path)
        if taken := self._taken(self._path):
            raise InputError(f"{taken} exists, and recordings are never overwritten. Choose another name.")
        self.paths: list[Path] = []
        self.problem: str | None = None
        self._header: Header | None = None
        self._files: _Files | None = None
        self._ending: list[tuple[_Files, int]] = []  # earlier sessions' files, and the sample at which each ends
        self._recent: deque[Block] = deque()
        self._n_samples = self._recent_from = 0

    def begin(self, header: Header) -> None:
        """A signal starts from its sample 0."""
        self.close()
        self._header, self._n_samples, self._recent_from = header, 0, 0
        self._recent.clear()

    def write(self, block: Block) -> None:
        """Append `block`. If the disk fails, say so in `problem` and stop recording, keeping what is written."""
        if self._header is None or self.problem or not (len(block.samples) or self._files):
            return
        try:
            self._write(block, self._header)
        except OSError as error:
            self.problem = f"Recording stopped: {error.strerror}. What was written to {self._path} is readable."
            log.error("%s", self.problem)
            self.close()

    def close(self) -> None:
        for files in [files for files, _ in self._ending] + ([self._files] if self._files else []):
            files.close()
        self._files, self._ending = None, []

    def _write(self, block: Block, header: Header) -> None:
        self._files = self._files or self._open(header)
        overlap = round(_OVERLAP * header.sfreq)
        for files in [self._files, *(files for files, _ in self._ending)]:
            files.write_samples(block.samples)
            files.write_gaps(block.gaps)
        self._n_samples += len(block.samples)
        if len(block.samples) or block.gaps:
            self._recent.append(block)
        while self._recent and self._n_samples - self._recent_from - len(self._recent[0].samples) >= overlap:
            self._recent_from += len(self._recent.popleft().samples)
        for event in block.events:
            if parse(event.text).id != NEW_SESSION:
                self._files.write_event(event, self._n_samples - 1)
            elif len(self._ending) < 8:  # a flood of them must not use up the open files
                self._ending.append((self._files, self._n_samples + overlap))
                self._files = self._open(header)
        while self._ending and self._ending[0][1] <= self._n_samples:
            self._ending.pop(0)[0].close()

    def _open(self, header: Header) -> _Files:
        path, number = self._path, 1
        while self._taken(path):
            number += 1
            path = self._path.with_stem(f"{self._path.stem}-{number}")
        files = _Files(path, header, self._recent_from)
        for block in self._recent:
            files.write_samples(block.samples)
            files.write_gaps(block.gaps)
        self.paths.append(path)
        log.info("Recording to %s", path)
        return files

    @staticmethod
    def _taken(path: Path) -> Path | None:
        return next((file for file in map(path.with_suffix, _SUFFIXES) if file.exists()), None)
