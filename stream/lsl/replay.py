"""Streams recordings over LSL as an amplifier would.

Samples and markers are stamped at start + index / rate whatever the speed. Where a recording has a gap, and between
two recordings, the stamps skip a second, so that no listener cuts an epoch across the break.
"""

import logging
import time
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from cogstream.stream import channels, lsl
from cogstream.stream.errors import InputError
from cogstream.stream.markers import COMMAND, NEW_SESSION, RECORDED_IN, StimulusFilter
from cogstream.stream.signal import Event, Header, Recording

log = logging.getLogger(__name__)

_SKIP = 1.0  # seconds, which no listener takes for jitter
_CHUNK = 0.01  # seconds of signal, as amplifiers send it
_MUST_AGREE = {  # a stream says these once, for all its recordings
    "sfreq": "rate",
    "span": "epochs",
    "preprocessed": "preprocessing",
    "delay_ms": "--delay",
    "onsets": "--onsets",
    "highpass": "filters",
    "lowpass": "filters",
    "notch": "filters",
    "reference": "reference",
}


class Amplifier:
    """The two outlets: NAME, with its EEG in microvolts and any other channel as it is, and NAME-markers."""

    def __init__(self, name: str, header: Header) -> None:
        pylsl, source = lsl.library(), uuid.uuid4().hex
        if not name:
            raise InputError("A stream needs a name. Give one with --name.")
        types = dict.fromkeys(header.auxiliary, "misc") | dict.fromkeys(header.triggers, "stim")
        unit, factor = ("whitened", 1.0) if header.preprocessed else ("microvolts", 1e6)
        info = pylsl.StreamInfo(name, "EEG", len(header.ch_names), header.sfreq, "double64", source)
        info.set_channel_labels(list(header.ch_names))
        info.set_channel_types([types.get(channel, "EEG") for channel in header.ch_names])
        info.set_channel_units(["none" if channel in types else unit for channel in header.ch_names])
        info.desc().append_child_value("cogstream", header.notes())
        if header.preprocessed:
            info.desc().append_child_value("preprocessed", header.preprocessed)
        self.header = header
        self.scale = np.array([1.0 if channel in types else factor for channel in header.ch_names])
        self.markers: Any = pylsl.StreamOutlet(
            pylsl.StreamInfo(f"{name}-markers", "Markers", 1, 0, "string", f"{source}-markers"), max_buffered=1000
        )
        self.eeg: Any = pylsl.StreamOutlet(info)

    def wait_for_consumer(self) -> None:
        """Wait until both outlets are listened to."""
        while not (self.eeg.have_consumers() and self.markers.have_consumers()):
            time.sleep(0.02)

    def play(self, recording: Recording, origin: float, speed: float, size: int) -> float:
        """Stream `recording` from the stamp `origin` on, `size` samples at a time. Return the stamp after its last."""
        sfreq, (columns, scale) = recording.header.sfreq, self._arrangement(recording.header)
        breaks = np.array([gap.stop for gap in recording.gaps], np.int64)
        is_sound = np.ones(recording.n_samples, bool)
        for gap in recording.gaps:
            is_sound[max(gap.start, 0) : gap.stop] = False

        def stamp(sample: Any) -> Any:
            return origin + sample / sfreq + _SKIP * np.searchsorted(breaks, sample, side="right")

        began, start = time.perf_counter(), 0
        markers = deque(event for event in recording.events if event.problem in (None, "gap"))  # others have no time
        for block in recording.blocks(size * max(1, round(sfreq / size))):
            samples, stamps = block.samples[:, columns] * scale, stamp(start + np.arange(len(block.samples)))
            for at in range(0, len(samples), size):
                stop = min(at + size, len(samples))
                time.sleep(max(0.0, began + (stamps[stop - 1] - origin + 1 / sfreq) / speed - time.perf_counter()))
                while markers and (markers[0].sample < start + stop or start + stop == recording.n_samples):
                    event = markers.popleft()
                    self.markers.push_sample([event.text], float(stamp(event.sample)))
                sent = at + np.flatnonzero(is_sound[start + at : start + stop])
                self.eeg.push_chunk(samples[sent], stamps[sent].tolist())
            start += len(samples)
        return float(stamp(start))

    def _arrangement(self, header: Header) -> tuple[Any, Any]:
        """The column and the factor for each of the stream's channels. A missing auxiliary one is sent as 0."""
        stream = self.header
        for field, in_words in _MUST_AGREE.items():
            if (getattr(header, field) or None) != (getattr(stream, field) or None):
                raise InputError(f"{header.name} differs from {stream.name} in its {in_words}. Replay them apart.")
        if header.bads != stream.bads:
            log.warning("%s has other bad channels than %s, whose list the stream keeps.", header.name, stream.name)
        if header.ch_names == stream.ch_names:
            return slice(None), self.scale
        is_there = [name not in stream.auxiliary or name in header.ch_names for name in stream.ch_names]
        names = np.where(is_there, stream.ch_names, stream.eeg_names[0]).tolist()
        return channels.pick(names, header.ch_names, header.name), self.scale * is_there


def replay(
    passes: Iterable[Iterable[Recording]],
    name: str,
    *,
    speed: float = 1.0,
    wait: bool = False,
    chunk: int | None = None,
    events: str | None = None,
) -> None:
    """Stream each pass's recordings one after another, as `name` and `name`-markers.

    Parameters
    ----------
    passes : iterable of iterables of Recording
        Each pass after the first begins a new session, so that no trial is pooled with itself.
    speed : float
        Times real time.
    wait : bool
        Start once a consumer has both streams.
    chunk : int, optional
        Samples at a time. By default 10 ms' worth, or more at a high `speed`.
    events : str, optional
        A regular expression for the markers to send besides the commands. By default all are sent.
    """
    if not speed > 0:
        raise InputError(f"--speed must be above 0, not {speed}.")
    amplifier, origin, is_wanted = None, 0.0, StimulusFilter(events)
    for recording in with_commands(passes):
        header = recording.header
        if events is not None:
            kept = [event for event in recording.events if event.text.startswith(COMMAND) or is_wanted(event.text)]
            recording = replace(recording, events=kept)
        if amplifier is None:
            amplifier = Amplifier(name, header)
            log.info("Streaming %s and %s-markers%s", name, name, "; waiting for a consumer of both" if wait else "")
            if wait:
                amplifier.wait_for_consumer()
        log.info("%s: %.0f s", header.name, recording.n_samples / header.sfreq)
        size = chunk or max(1, round(header.sfreq * _CHUNK * max(1, speed / 5)))  # no sleep is under 2 ms
        origin = amplifier.play(recording, max(origin, lsl.library().local_clock()), speed, size) + _SKIP
        time.sleep(_SKIP / speed)
        del recording  # a raw session is gigabytes: let go of it before the next is read
    time.sleep(1.0)  # closing an outlet discards what its consumers have not read yet


def with_commands(passes: Iterable[Iterable[Recording]]) -> Iterator[Recording]:
    """Each recording, opening with the markers that say which session it is from, and whether a pass begins."""
    has_named_session = False
    for number, recordings in enumerate(passes):
        commands = [NEW_SESSION] if number else []
        for recording in recordings:
            if recording.session or has_named_session:  # with no name, the marker undoes the last one
                commands.append(RECORDED_IN + (recording.session or ""))
            events = [*(Event(0, text, 0.0) for text in commands), *recording.events]
            said = [event.text for event in events if event.text.startswith(RECORDED_IN)]
            has_named_session = bool(said) and said[-1] != RECORDED_IN
            yield replace(recording, events=events)
            commands = []
            del recording  # a raw session is gigabytes: let go of it before the next is read
