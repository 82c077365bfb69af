"""The serving loop: listener, pipeline and publisher, in one thread so that no hand-over costs time."""

import logging
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from cogstream.decoder.outputs import Answer
from cogstream.decoder.pictures.job import job_for
from cogstream.decoder.pipeline import Outcome, Pipeline, Warnings, status_of, trace_of
from cogstream.stream.lsl.listener import Listener
from cogstream.stream.messages import Latency, Message, State, Status, encode
from cogstream.stream.recorder import Recorder
from cogstream.stream.signal import Block, Header
from cogstream.stream.timing.retiming import Retimer
from cogstream.tools.serving.workers.dispatch import Workers

log = logging.getLogger(__name__)

MAX_BEHIND = 2.0  # seconds; with the input left unread for longer, trials are dropped as `overload`
_HANDOVER = 0.0003  # on a machine with few cores, let the answer leave before more work starts
_STATUS_EVERY, _TRACE_EVERY = 1.0, 0.25  # seconds
_BUSY = 0.05  # seconds before an epoch is whole, in which nothing else is started


@dataclass
class Server:
    pipeline: Pipeline
    listener: Listener
    publish: Callable[[Message], object]
    is_wanted: Callable[[str], bool]  # whether a subscriber has named a topic
    workers: Workers
    recorder: Recorder | None = None

    def __post_init__(self) -> None:
        self._retimer: Retimer | None = None
        self._latencies: deque[float] = deque(maxlen=500)
        self._warnings = Warnings()
        self._told: Status | None = None
        self._told_at = self._traced_at = 0.0
        self._session = self._connections = 0
        self.listener.warm_up = self._rehearse

    def run(self, stop: threading.Event) -> None:
        """Serve until `stop` is set. However it ends, every trial and question gets its outcome."""
        try:
            while not stop.is_set():
                self.step()
        finally:
            for block in self.listener.close():
                self._take(block)
            self._release_markers()
            self._send(self.pipeline.end("stopped"))
            self.publish(self._status("stopped"))

    def step(self) -> None:
        for item in self.listener.poll(self.pipeline.cutter.next_end):
            if isinstance(item, Header):
                self._connect(item)
            else:
                self._take(item)
            if self._connections != self.listener.connections:  # the amplifier's app, or a replay, has started anew
                self._connections = self.listener.connections
                self._release_markers()
                self._send(self.pipeline.end("stalled"))
        if self.listener.given_up:
            self._release_markers()
            self._send(self.pipeline.give_up("stalled"))
        self._report()

    def _connect(self, header: Header) -> None:
        """Markers are retimed ahead of the recorder, so that decoding its file repeats the live answers."""
        assert self.listener.aligner
        self._release_markers()
        self._retimer = Retimer(header, self.pipeline.timing_for(header), self.pipeline.cutter.is_stimulus)
        self._send(self.pipeline.connect(self._retimer.header, self.listener.aligner.clock.time_of))
        if self.recorder:
            self.recorder.begin(self._retimer.header)

    def _take(self, block: Block) -> None:
        if self._retimer:
            self._decode(self._retimer.push(block))

    def _release_markers(self) -> None:
        """Give up waiting for their onsets."""
        if self._retimer and (events := self._retimer.finish()):
            self._decode(Block(np.empty((0, len(self._retimer.header.ch_names))), events))

    def _decode(self, block: Block) -> None:
        self._send(self.pipeline.push(block, self._overloaded))
        if self.recorder:
            self.recorder.write(block)
        if self._session != self.pipeline.session.number:
            self._session = self.pipeline.session.number
            self.workers.new_session()

    def _rehearse(self) -> None:
        for message in self.pipeline.warm_up():
            encode(structs.replace(message, seq=0))

    def _overloaded(self) -> bool:
        return self.listener.behind() > MAX_BEHIND

    def _send(self, outcomes: Iterable[Outcome]) -> None:
        """Publish each outcome at once. What no subscriber waits for comes after it."""
        arrived = time.perf_counter()
        for outcome in outcomes:
            if isinstance(outcome, Answer):
                arrived = self.listener.arrival(self.pipeline.cutter.end_of(outcome.trial, outcome.window))
                latency = 1000 * (time.perf_counter() - arrived)
                self.publish(self.pipeline.message(outcome, latency))
                self._latencies.append(latency)
                if outcome.final and self.listener.behind() < _BUSY:
                    time.sleep(_HANDOVER)
            else:
                self.publish(self.pipeline.message(outcome))
            if self.workers.queues and (job := job_for(outcome, arrived)):
                self.workers.submit(job)

    def _report(self) -> None:
        """Send `status` and `trace` when they are due, but not just before an answer."""
        state, now, told = self._state(), time.monotonic(), self._told
        has_changed = told is None or (state, self.listener.connections) != (told.state, told.source)
        patience = _TRACE_EVERY if self._is_busy() else 0.0
        if has_changed or now - self._told_at >= _STATUS_EVERY + patience:
            self._tell(self._status(state))
        if now - self._traced_at >= _TRACE_EVERY + patience:
            self._traced_at = now
            if self.listener.flowing and self.is_wanted("trace") and (trace := trace_of(self.pipeline)):
                self.publish(trace)

    def _is_busy(self) -> bool:
        cutter = self.pipeline.cutter
        if cutter.header is None or cutter.next_end is None or not self.listener.flowing:
            return False
        return cutter.next_end - cutter.n_samples < _BUSY * cutter.header.sfreq

    def _state(self) -> State:
        if self.listener.aligner and self.listener.aligner.received and not self.listener.flowing:
            return "stalled"
        if self.listener.waiting_for:
            return "waiting"
        noise = self.pipeline.noise
        return "calibrating" if noise and noise.whitener is None else "running"

    def _tell(self, status: Status) -> None:
        self.workers.check()
        self.publish(status)
        told = self._told
        has_news = told is None or told.state != status.state
        if has_news or (told and told.detail != status.detail and status.state != "calibrating"):
            log.info("%s. %s", status.state.capitalize(), status.detail)
        for warning in self._warnings.news(status.warnings):
            log.warning("%s", warning)
        self._told, self._told_at = status, time.monotonic()

    def _status(self, state: State) -> Status:
        status, listener, workers = status_of(self.pipeline), self.listener, self.workers
        warnings = [*listener.warnings, *status.warnings, *workers.warnings]
        if self.recorder and self.recorder.problem:
            warnings.append(self.recorder.problem)
        return structs.replace(
            status,
            state=state,
            detail="" if state == "stopped" else listener.waiting_for or status.detail,
            warnings=warnings,
            counts=structs.replace(status.counts, pictures=workers.pictures, pictures_skipped=workers.pictures_skipped),
            latency_ms=self._latency(),
            channels=status.channels if listener.flowing else [],
            source=listener.connections,
        )

    def _latency(self) -> Latency | None:
        if not self._latencies:
            return None
        latencies = sorted(self._latencies)
        return Latency(statistics.median(latencies), latencies[len(latencies) * 99 // 100])
