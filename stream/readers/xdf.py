"""LabRecorder's XDF files: their streams are chosen, read and timed by the same code as live ones.

After the bytes `XDF:` come chunks: one byte that gives the size of a length, that length, and so many bytes. The
recorder may have crashed. pyxdf fills a chunk that is cut short with made-up samples, so it gets only the whole ones.
"""

import gzip
import io
import logging
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyxdf

from cogstream.stream.errors import InputError
from cogstream.stream.readers import arrays
from cogstream.stream.readers.columns import trigger_channel
from cogstream.stream.readers.sources import MarkerReader, Source, choose_eeg, choose_markers
from cogstream.stream.signal import Recording, Stamps
from cogstream.stream.timing.aligner import align_file

log = logging.getLogger(__name__)

Loaded = dict[str, Any]  # one stream, as pyxdf gives it

_MAGIC = b"XDF:"


def read_xdf(path: Path, choices: arrays.Choices) -> Recording:
    """The recording in a .xdf, .xdfz or .xdf.gz file."""
    streams = _streams(_load(path))
    in_file = f"The streams with samples are: {'; '.join(map(str, streams)) or 'none'}."
    try:
        eeg = choose_eeg(list(streams), choices.eeg, choices.check, choices.channels)
        if eeg is None:
            problem = f"No EEG stream is called {choices.eeg}." if choices.eeg else "No EEG stream is marked as such."
            raise InputError(f"{problem} {in_file} Name one with --eeg NAME.")
        header = replace(eeg.header(choices.channels), name=str(path))
        markers = choose_markers(list(streams), choices.markers, eeg.name)
        if choices.markers and not markers and trigger_channel(header, choices.markers) is None:
            raise InputError(f"No marker stream or trigger channel is called {choices.markers}. {in_file}")
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    samples, stamps = streams[eeg]
    events, gaps, late_ms = align_file(header, stamps, MarkerReader(markers).push(*streams[markers]) if markers else [])
    header = replace(header, stamps_late_ms=header.stamps_late_ms + round(late_ms, 1))
    recording = arrays.continuous(
        header, len(samples), lambda start, stop: samples[start:stop], events, gaps, eeg.scales
    )
    recording = replace(recording, stamps=stamps)
    return recording if markers and choices.markers else arrays.with_trigger_events(recording, choices)


def _streams(loaded: list[Loaded]) -> dict[Source, tuple[Any, Stamps]]:
    """The samples and stamps of each stream that has any.

    An app that is restarted leaves a second stream like its first, from the same computer, after its end: those are
    joined. Other streams of one name and type become NAME#1, NAME#2 and so on, so that the user can name one.
    """
    joined: list[tuple[Source, str | None, list[Loaded]]] = []
    for stream in sorted(
        (each for each in loaded if len(each["time_stamps"])), key=lambda each: each["time_stamps"][0]
    ):
        info = _element("info", stream["info"])
        origin = Source.from_xml(info), info.findtext("hostname")
        alike = [parts for source, host, parts in joined if (source, host) == origin]
        if ended := [parts for parts in alike if parts[-1]["time_stamps"][-1] < stream["time_stamps"][0]]:
            log.info("%s was restarted.", origin[0].name)
            ended[0].append(stream)
        else:
            joined.append((*origin, [stream]))
    n_alike, n_seen = Counter((source.name, source.type) for source, _, _ in joined), Counter[tuple[str, str]]()
    streams = {}
    for source, _, parts in joined:
        key = source.name, source.type
        n_seen[key] += 1
        samples = np.concatenate(
            [np.asarray(part["time_series"], object if source.is_text else None) for part in parts]
        )
        name = f"{source.name}#{n_seen[key]}" if n_alike[key] > 1 else source.name
        streams[replace(source, name=name)] = samples, np.concatenate([part["time_stamps"] for part in parts])
    return streams


def _element(tag: str, content: Any) -> ElementTree.Element:
    """The XML that pyxdf turned into dictionaries of lists."""
    element = ElementTree.Element(tag)
    if isinstance(content, dict):
        lists = {key: children for key, children in content.items() if isinstance(children, list)}
        element.extend([_element(key, child) for key, children in lists.items() for child in children])
    else:
        element.text = content
    return element


def _load(path: Path) -> list[Loaded]:
    """The streams on the recorder's clock. Dejittering their stamps would hide the gaps."""
    content = bytearray()
    opened = path.open("rb") if path.suffix.lower() == ".xdf" else gzip.open(path)  # noqa: SIM115
    with opened as file, suppress(EOFError, gzip.BadGzipFile, zlib.error):
        while piece := file.read1(2**20):
            content += piece
    if not content.startswith(_MAGIC):
        raise InputError(f"{path} is not an XDF file.")
    if content.endswith(bytes(512)):  # after a power cut, a file may end in blocks of zeros
        content = content.rstrip(b"\0")
    del content[_end_of_whole_chunks(content) :]
    logging.getLogger("pyxdf").setLevel(logging.CRITICAL)
    try:
        streams: list[Loaded] = pyxdf.load_xdf(io.BytesIO(content), dejitter_timestamps=False)[0]
    except Exception as error:  # pyxdf raises bare exceptions for damaged files
        raise InputError(f"{path} is damaged or not an XDF file: {error}") from error
    if not all(stream.get("footer") for stream in streams):
        log.warning("%s is cut short: its recorder crashed, or the copy is incomplete. Reading what is whole.", path)
    return streams


def _end_of_whole_chunks(content: bytearray) -> int:
    end = len(_MAGIC)
    while end < len(content) and (size := content[end]) in (1, 4, 8):
        next_end = end + 1 + size + int.from_bytes(content[end + 1 : end + 1 + size], "little")
        if next_end > len(content):
            return end
        end = next_end
    return len(content)  # all is whole, or there is damage in the middle, after which pyxdf finds its way again
