"""Listens to an amplifier and its markers, and hands out blocks. It finds the streams, and finds them again."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from cogstream.stream import columns
from cogstream.stream.lsl.inlets import Inlet, LostError
from cogstream.stream.lsl.markers import MarkerStream
from cogstream.stream.lsl.pacing import TICK, Pacer
from cogstream.stream.lsl.search import Look, Need, Search, Wanted
from cogstream.stream.signal import Block, Header, Samples
from cogstream.stream.sources import trigger_channel
from cogstream.stream.timing.aligner import MAX_SILENCE, Aligner
from cogstream.stream.units import Scaler

log = logging.getLogger(__name__)

_STALL = 1.0  # seconds of silence after which a stream may have been replaced


class Listener:
    def __init__(self, wanted: Wanted, first_look: Look | None = None) -> None:
        self.warm_up: Callable[[], object] | None = None  # called just before a sample that `poll` waits for
        self.header: Header | None = None
        self.aligner: Aligner | None = None
        self.scaler: Scaler | None = None
        self.connections = 0  # how many times an EEG stream has been opened
        self._search = Search(wanted, first_look)
        self._eeg: Inlet | None = None
        self._pacer: Pacer | None = None
        self._markers = MarkerStream()
        self._unread: list[Samples] = []  # the latest samples, while there is no source of markers
        self._likely_line: str | None = None  # a channel typed as EEG that steps like a trigger line
        self._opened = self._heard = self._drained = -math.inf
        self._arrivals: deque[tuple[int, float]] = deque(maxlen=1024)  # how many samples there were, and when

    @property
    def flowing(self) -> bool:
        return time.perf_counter() - self._heard < _STALL

    @property
    def given_up(self) -> bool:
        """Whether the EEG has been silent for so long that trials should stop waiting for it."""
        return time.perf_counter() - self._heard > MAX_SILENCE

    @property
    def waiting_for(self) -> str | None:
        """What is missing, as a sentence."""
        wanted = self._search.wanted
        if self._eeg is None or self.aligner is None:
            what = f"the EEG stream {wanted.eeg}" if wanted.eeg else "an EEG stream"
        elif not self.flowing:
            return f"Waiting for samples from {self._eeg.source.name}."
        elif wanted.needs_markers and not self._markers.connected and self.aligner.trigger is None:
            what = f"the marker stream {wanted.markers}" if wanted.markers else "a marker stream"
            if self._likely_line:
                return f"Waiting for {what} on LSL. If {self._likely_line} has the codes, name it with --markers."
        else:
            return None
        return f"Waiting for {what} on LSL. {self._search.outlook}".strip()

    @property
    def warnings(self) -> list[str]:
        found = self._markers.warnings(time.perf_counter())
        if self.scaler and self.scaler.finding:
            found.append(self.scaler.finding)
        if self.aligner and (apart := self.aligner.apart) is not None:
            found.append(
                f"The markers and the EEG are on different clocks: markers are stamped {abs(apart):.0f} s "
                f"{'after' if apart > 0 else 'before'} the EEG. Stamp both with LSL's local_clock()."
            )
        return found

    def behind(self) -> float:
        """Seconds since the EEG inlet was last read to its end."""
        return time.perf_counter() - self._drained if self._eeg else 0.0

    def arrival(self, n_samples: int) -> float:
        """The `time.perf_counter()` at which there were first `n_samples`; for a backlog, the earliest possible."""
        arrived = time.perf_counter()
        for received, at in reversed(self._arrivals):
            if received < n_samples:
                break
            arrived = at
        return arrived

    def poll(self, until: int | None = None) -> Iterator[Header | Block]:
        """Wait for sample number `until`, but not for long. A header means that a new signal starts from sample 0."""
        yield from self._connect()
        if self.aligner is None:
            time.sleep(TICK / 4)
            return
        self._pull_markers(self.aligner)
        try:
            yield self._pull_eeg(self.aligner, until)
        except LostError:
            log.warning("The EEG stream has ended.")
            self._eeg = None
            yield self.aligner.restart(time.perf_counter())

    def close(self) -> Iterator[Block]:
        """Stop listening, and give up the markers that still wait."""
        if self.aligner:
            self._pull_markers(self.aligner)
        self._search.close()
        self._eeg, self._markers = None, MarkerStream()
        if self.aligner:
            yield self.aligner.finish("stopped")

    def _pull_markers(self, aligner: Aligner) -> None:
        now = time.perf_counter()
        for text, stamp in self._markers.take(now):
            aligner.mark(text, stamp, now)

    def _pull_eeg(self, aligner: Aligner, until: int | None) -> Block:
        if self._eeg is None or self.scaler is None or self._pacer is None:
            time.sleep(TICK)
            return aligner.push(np.empty((0, 0)), np.empty(0), time.perf_counter())
        self._eeg.sync()
        most = round(self._eeg.source.sfreq)
        lacking = most if until is None else max(until - aligner.received, 1)
        backlog = self._eeg.available()
        samples, stamps = self._pacer.pull(lacking, backlog)
        now = time.perf_counter()
        if len(stamps):
            self._heard = now
            self._arrivals.append((aligner.received + len(stamps), self._drained if backlog >= lacking else now))
        if len(stamps) < most:
            self._drained = now
        if backlog > most // 4:
            self._pull_markers(aligner)
        if not self._markers.connected and aligner.trigger is None:
            self._look_for_line(samples)
        return aligner.push(self.scaler(samples), stamps, now)

    def _look_for_line(self, samples: Samples) -> None:
        """It is only suggested: a battery or quality channel steps too, and the task may be yet to start."""
        if self.header is None or self._likely_line or not self._search.wanted.needs_markers or not len(samples):
            return
        self._unread.append(samples)
        if sum(map(len, self._unread)) >= columns.SECONDS * self.header.sfreq:
            found = columns.by_content(self.header, np.concatenate(self._unread)).triggers
            self._likely_line = next((name for name in found if name not in self.header.triggers), None)
            self._unread = []

    def _connect(self) -> Iterator[Header | Block]:
        eeg, markers = self._search.result()
        if markers:
            self._markers.add(markers, time.perf_counter())
        if eeg:
            yield from self._take_eeg(eeg)
        if markers and self.aligner:
            self._choose_marker_source(self.aligner)
        self._search.keep_looking(self._need())

    def _choose_marker_source(self, aligner: Aligner) -> None:
        """A trigger channel that was not asked for only stands in until a marker stream shows up or it fires."""
        if aligner.pulses:
            self._markers.close()
            self._markers = MarkerStream()
        else:
            aligner.trigger = None

    def _need(self) -> Need:
        wanted, now = self._search.wanted, time.perf_counter()
        lacks_eeg = self._eeg is None or now - max(self._heard, self._opened) > _STALL
        takes_markers = wanted.needs_markers or wanted.markers is not None
        if self.aligner and self.aligner.trigger is not None:
            takes_markers = takes_markers and not self.aligner.pulses and wanted.markers is None
        lacks_markers = takes_markers and (not self._markers.connected or now - self._markers.heard > _STALL)
        return Need(lacks_eeg, takes_markers, urgent=lacks_eeg or lacks_markers)

    def _take_eeg(self, eeg: Inlet) -> Iterator[Header | Block]:
        wanted = self._search.wanted
        header = _header_of(eeg, wanted)
        log.info("EEG: %s", eeg.source)
        if self._eeg:
            self._eeg.close()
        self.connections += 1
        if self.aligner and header == self.header:
            yield self.aligner.restart(time.perf_counter())
        else:
            if self.aligner:
                yield self.aligner.finish("stalled")
            is_replay = bool(eeg.source.notes)  # its marker stream holds the trigger channel's codes, and more
            awaits_stream = self._markers.connected or (is_replay and wanted.markers is None)
            trigger = None if awaits_stream else trigger_channel(header, wanted.markers)
            self.header, self.aligner = header, Aligner(header, trigger=trigger)
            self._arrivals.clear()
            self._unread, self._likely_line = [], None
            yield header
        self._eeg, self.scaler, self._pacer = eeg, eeg.source.scaler(header), Pacer(eeg, self.warm_up)
        self._opened = self._drained = time.perf_counter()


def _header_of(eeg: Inlet, wanted: Wanted) -> Header:
    """A channel that `--markers` names is no EEG, whatever the stream calls it, and so its codes are not scaled."""
    header = eeg.source.header(wanted.channels)
    named = trigger_channel(header, wanted.markers) if wanted.markers else None
    if named is None or header.ch_names[named] in header.auxiliary:
        return header
    return columns.with_auxiliary(header, {header.ch_names[named]: "a trigger line"})
