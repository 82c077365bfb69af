"""Listens to an amplifier and its markers, and hands out blocks. It finds the streams, and finds them again."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from cogstream.stream.lsl.inlets import Inlet, MarkerStream, Pulled
from cogstream.stream.lsl.search import TICK, Look, Search, Wanted
from cogstream.stream.readers.columns import Scaler, trigger_channel
from cogstream.stream.signal import Block, Header
from cogstream.stream.timing.aligner import MAX_SILENCE, Aligner, clocks_apart

log = logging.getLogger(__name__)

_STALL = 1.0  # seconds of silence after which a stream may have been replaced: twice a bursty amplifier's pause
_APPROACH = 0.03  # seconds before an epoch's end from which chunks are timed: three of the usual 10 ms
_LONGEST_WARM_UP = 0.02  # seconds. Cold caches are a small part of an answer that takes longer


class Listener:
    """The live source of blocks.

    Attributes
    ----------
    warm_up : callable or None
        Called just before the sample that `poll` waits for is due.
    header, aligner, scaler
        Those of the EEG stream, once one has been opened.
    connections : int
        How many times an EEG stream has been opened.
    """

    def __init__(self, wanted: Wanted, first_look: Look | None = None) -> None:
        self.warm_up: Callable[[], object] | None = None
        self.header: Header | None = None
        self.aligner: Aligner | None = None
        self.scaler: Scaler | None = None
        self.connections = 0
        self._search = Search(wanted, first_look)
        self._eeg: Inlet | None = None
        self._markers = MarkerStream()
        self._opened = self._heard = self._drained = -math.inf
        self._arrivals: deque[tuple[int, float]] = deque(maxlen=1024)  # how many samples there were, and when
        self._timed_chunk = 0  # the size of the last pull's chunk, if the pull was made to time it
        self._warm_up_seconds = 0.002  # how long one usually takes

    @property
    def flowing(self) -> bool:
        """Whether samples have come in the last second."""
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
        else:
            return None
        return f"Waiting for {what} on LSL. {self._search.outlook}".strip()

    @property
    def warnings(self) -> list[str]:
        """Sentences for the operator, on the marker stream, the unit and the clocks."""
        found = list(self._markers.warnings(time.perf_counter()))
        if self.scaler and self.scaler.finding:
            found.append(self.scaler.finding)
        if self.aligner and self.aligner.apart is not None:
            found.append(clocks_apart(self.aligner.apart))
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
        except ConnectionError:
            log.warning("The EEG stream has ended.")
            self._eeg = None
            yield self.aligner.restart(time.perf_counter())

    def close(self) -> Iterator[Block]:
        """Stop listening, and give up the markers that still wait."""
        self._search.close()
        self._eeg = None
        if self.aligner:
            self._pull_markers(self.aligner)
            yield self.aligner.finish("stopped")
        self._markers = MarkerStream()

    def _pull_markers(self, aligner: Aligner) -> None:
        now = time.perf_counter()
        for text, stamp in self._markers.take(now):
            aligner.mark(text, stamp, now)

    def _pull_eeg(self, aligner: Aligner, until: int | None) -> Block:
        eeg = self._eeg
        if eeg is None or self.scaler is None:
            time.sleep(TICK)
            return aligner.push(np.empty((0, 0)), np.empty(0), time.perf_counter())
        eeg.sync()
        second, backlog = round(eeg.source.sfreq), eeg.available()
        lacking = second if until is None else max(until - aligner.received, 1)
        samples, stamps = self._pull_in_time(eeg, lacking, backlog)
        now = time.perf_counter()
        if len(stamps):
            self._heard = now
            self._arrivals.append((aligner.received + len(stamps), self._drained if backlog >= lacking else now))
        if len(stamps) < second:
            self._drained = now
        if backlog > second // 4:
            self._pull_markers(aligner)
        return aligner.push(self.scaler(samples), stamps + eeg.offset if eeg.offset else stamps, now)

    def _pull_in_time(self, eeg: Inlet, lacking: int, backlog: int) -> Pulled:
        """At most a second of samples, so that the epoch that is `lacking` some is answered as soon as they come.

        A core that has slept for 10 ms has lost its caches, and then takes three times as long over an answer. So this
        wakes a little before an epoch ends, times one chunk, and calls `warm_up` just before the last chunk is due.
        """
        sfreq, second = eeg.source.sfreq, round(eeg.source.sfreq)
        chunk, self._timed_chunk = self._timed_chunk, 0
        approach = round((_APPROACH + 2 * self._warm_up_seconds) * sfreq) if self.warm_up else 0
        if backlog >= lacking or (backlog and lacking <= approach):
            return eeg.pull(min(backlog, second))
        if lacking > approach or not self.warm_up:
            return eeg.pull(second, TICK, least=min(lacking - approach, second // 4))
        if not chunk:
            samples, stamps = eeg.pull(second, TICK, least=1)
            self._timed_chunk = len(stamps) if len(stamps) < lacking else 0
            return samples, stamps
        due = self._heard + math.ceil(lacking / chunk) * chunk / sfreq
        wait = due - 1.25 * self._warm_up_seconds - time.perf_counter()  # with a quarter to spare
        if self._warm_up_seconds >= _LONGEST_WARM_UP:
            self._warm_up_seconds *= 0.99  # one slow warm-up must not end them for good
        elif wait > 0:
            samples, stamps = eeg.pull(lacking, wait)
            if len(stamps) < lacking:
                began = time.perf_counter()
                self.warm_up()
                self._warm_up_seconds += (time.perf_counter() - began - self._warm_up_seconds) / 4
            if len(stamps):
                return samples, stamps
        return eeg.pull(lacking, TICK)

    def _connect(self) -> Iterator[Header | Block]:
        """Take what the search has opened, and tell it what is still missing.

        A trigger channel that was not asked for only stands in until a marker stream shows up, or until it fires.
        """
        eeg, markers = self._search.result()
        if markers and not (self.aligner and self.aligner.pulses):
            self._markers.add(markers, time.perf_counter())
            if self.aligner:
                self.aligner.trigger = None
        if eeg:
            yield from self._take_eeg(eeg)
        wanted, now = self._search.wanted, time.perf_counter()
        lacks_eeg = self._eeg is None or now - max(self._heard, self._opened) > _STALL
        takes_markers = wanted.needs_markers or wanted.markers is not None
        if self.aligner and self.aligner.trigger is not None:
            takes_markers = takes_markers and not self.aligner.pulses and wanted.markers is None
        lacks_markers = takes_markers and (not self._markers.connected or now - self._markers.heard > _STALL)
        self._search.keep_looking(lacks_eeg, takes_markers, is_urgent=lacks_eeg or lacks_markers)

    def _take_eeg(self, eeg: Inlet) -> Iterator[Header | Block]:
        wanted = self._search.wanted
        header = eeg.source.header(wanted.channels)
        trigger = trigger_channel(header, wanted.markers)
        if trigger is not None:  # a channel that `--markers` names is no EEG, and so its codes are not scaled
            header = header.with_auxiliary({header.ch_names[trigger]: "a trigger line"})
        is_replay = bool(eeg.source.notes)  # its unit is right, and its marker stream has any trigger channel's codes
        log.info("EEG: %s", eeg.source)
        if self._eeg:
            self._eeg.close()
        self.connections += 1
        if self.aligner and header == self.header:
            yield self.aligner.restart(time.perf_counter())
        else:
            if self.aligner:
                yield self.aligner.finish("stalled")
            awaits_stream = self._markers.connected or (is_replay and wanted.markers is None)
            self.header, self.aligner = header, Aligner(header, trigger=None if awaits_stream else trigger)
            self._arrivals.clear()
            yield header
        self._eeg, self.scaler = eeg, Scaler(header, eeg.source.scales, check=not is_replay)
        self._opened = self._drained = time.perf_counter()
