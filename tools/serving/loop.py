"""The loops around the pipeline: `serve`'s over a live stream, and `decode`'s over recordings.

The listener, the pipeline and the publisher share one thread, so that no hand-over delays an answer.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from cogstream.decoder.outputs import Answer
from cogstream.decoder.pictures.job import job_for
from cogstream.decoder.pictures.renderer import PictureFolder
from cogstream.decoder.pipeline import Outcome, Pipeline, status_of, trace_of, warnings_of
from cogstream.stream.lsl.listener import Listener
from cogstream.stream.messages import Latency, Message, Sequencer, State, Status, encode
from cogstream.stream.recorder import Recorder
from cogstream.stream.signal import Block, Header, Recording
from cogstream.stream.terminal import Warnings, brief
from cogstream.stream.timing.retiming import Retimer
from cogstream.tools.serving.queues import Queue
from cogstream.tools.serving.supervisor import Role

log = logging.getLogger(__name__)

OVERLOAD_SECONDS = 2.0  # with the input left unread for longer, answers are stale: trials are dropped as `overload`
_HANDOVER_SECONDS = 0.0003  # on a machine with few cores, ZeroMQ's thread needs this long to send an answer
_STATUS_SECONDS, _TRACE_SECONDS = 1.0, 0.25  # the protocol's rate, and enough for a display
_BUSY_SECONDS = 0.05  # before an epoch is whole. Nothing else is started then, since it might delay the answer


@dataclass
class Server:
    """Feeds `pipeline` from `listener`, and publishes what comes of it."""

    pipeline: Pipeline
    listener: Listener
    publish: Callable[[Message], object]
    is_wanted: Callable[[str], bool]  # whether a subscriber has named a topic
    queues: Mapping[Role, Queue]
    recorder: Recorder | None = None

    def __post_init__(self) -> None:
        self._retimer: Retimer | None = None
        self._latencies: deque[float] = deque(maxlen=500)
        self._warnings = Warnings()
        self._last_status: Status | None = None
        self._status_at = self._traced_at = 0.0
        self._connections = 0
        self.listener.warm_up = self._warm_up

    def run(self, stop: threading.Event) -> None:
        """Serve until `stop` is set. However it ends, every trial and question gets its outcome.

        The last `status` has a `detail` only after a failure.
        """
        failure = ""
        try:
            self._serve(stop)
        except Exception as error:
            failure = f"{brief(error)}."
            raise
        finally:
            self.publish(structs.replace(self._status("stopped"), detail=failure))

    def _serve(self, stop: threading.Event) -> None:
        try:
            while not stop.is_set():
                self.step()
        finally:
            for block in self.listener.close():
                self._take(block)
            self._release_markers()
            self._send(self.pipeline.end("stopped"))

    def step(self) -> None:
        """Wait briefly for samples, and publish all that they settle."""
        for item in self.listener.poll(self.pipeline.cutter.next_end):
            if isinstance(item, Header):
                self._connect(item)
            else:
                self._take(item)
            if self._connections != self.listener.connections:  # the amplifier's app, or a replay, has started anew
                self._connections = self.listener.connections
                self._release_markers()
                self._send(self.pipeline.end("stalled"))
                if last := self._last_status:  # at once, so that subscribers can count the new recording's trials apart
                    self.publish(structs.replace(self._status(last.state), detail=last.detail))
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

    def _warm_up(self) -> None:
        for message in self.pipeline.warm_up():
            encode(structs.replace(message, seq=0))

    def _overloaded(self) -> bool:
        return self.listener.behind() > OVERLOAD_SECONDS

    def _send(self, outcomes: Iterable[Outcome]) -> None:
        """Publish each outcome at once. What no subscriber waits for comes after it."""
        arrived = time.perf_counter()
        for outcome in outcomes:
            if isinstance(outcome, Answer):
                arrived = self.listener.arrival(self.pipeline.cutter.end_of(outcome.trial, outcome.window))
                latency = 1000 * (time.perf_counter() - arrived)
                self.publish(self.pipeline.message(outcome, latency))
                self._latencies.append(latency)
                if outcome.final and self.listener.behind() < _BUSY_SECONDS:
                    time.sleep(_HANDOVER_SECONDS)
            else:
                self.publish(self.pipeline.message(outcome))
            if self.queues and (job := job_for(outcome, arrived)):
                for queue in self.queues.values():
                    queue.put(job)

    def _report(self) -> None:
        """Send `status` and `trace` when they are due, but not just before an answer."""
        state, now = self._state(), time.monotonic()
        has_changed = self._last_status is None or state != self._last_status.state
        patience = _TRACE_SECONDS if self._is_busy() else 0.0
        if has_changed or now - self._status_at >= _STATUS_SECONDS + patience:
            self._send_status(state)
        if now - self._traced_at >= _TRACE_SECONDS + patience:
            self._traced_at = now
            if self.listener.flowing and self.is_wanted("trace") and (trace := trace_of(self.pipeline)):
                self.publish(trace)

    def _is_busy(self) -> bool:
        cutter = self.pipeline.cutter
        if cutter.header is None or cutter.next_end is None or not self.listener.flowing:
            return False
        return cutter.next_end - cutter.n_samples < _BUSY_SECONDS * cutter.header.sfreq

    def _state(self) -> State:
        if self.listener.aligner and self.listener.aligner.received and not self.listener.flowing:
            return "stalled"
        if self.listener.waiting_for:
            return "waiting"
        noise = self.pipeline.noise
        return "calibrating" if noise and noise.whitener is None else "running"

    def _send_status(self, state: State) -> None:
        for queue in self.queues.values():
            if queue.supervisor and queue.supervisor.error and queue.supervisor.is_refused:
                raise queue.supervisor.error
        status, last = self._status(state), self._last_status
        self.publish(status)
        if last is None or last.state != state or (last.detail != status.detail and state != "calibrating"):
            log.info("%s. %s", state.capitalize(), status.detail)
        for warning in self._warnings.news(status.warnings):
            log.warning("%s", warning)
        self._last_status, self._status_at = status, time.monotonic()

    def _status(self, state: State) -> Status:
        status, listener, latencies = status_of(self.pipeline), self.listener, sorted(self._latencies)
        warnings = [*listener.warnings, *status.warnings]
        warnings += [warning for queue in self.queues.values() for warning in queue.warnings(status.session)]
        if self.recorder and self.recorder.problem:
            warnings.append(self.recorder.problem)
        counts = status.counts
        if pictures := self.queues.get("pictures"):
            done, skipped = (pictures.counts[status.session, fate] for fate in ("done", "skipped"))
            counts = structs.replace(counts, pictures=done, pictures_skipped=skipped)
        return structs.replace(
            status,
            state=state,
            detail=listener.waiting_for or status.detail,
            warnings=warnings,
            counts=counts,
            latency_ms=Latency(*(latencies[len(latencies) * k // 100] for k in (50, 99))) if latencies else None,
            channels=status.channels if listener.flowing else [],
            source=self._connections,
            confidence=self.pipeline.settings.confidence,
            attention=self.pipeline.scorer.model.attention,
        )


def decode_recordings(
    pipeline: Pipeline, recordings: Iterable[Recording], pictures: PictureFolder | None = None
) -> Iterator[Message]:
    """The messages that `serve` would publish. `latency_ms` is the time spent on each, and warnings are logged."""
    sequencer, warnings = Sequencer(), Warnings()

    def warn() -> None:
        for warning in warnings.news(warnings_of(pipeline)):
            log.warning("%s", warning)

    for recording in recordings:
        began = time.perf_counter()
        for outcome in pipeline.read(recording):
            yield sequencer.stamp(pipeline.message(outcome, 1000 * (time.perf_counter() - began)))
            if pictures and (job := job_for(outcome)) and job.familiar:
                name = f"trial-{job.trial:05}" if job.question is None else f"question-{job.question:05}"
                pictures.add(name, job.pooled)
            if isinstance(outcome, Answer) and outcome.final:
                warn()
            began = time.perf_counter()
        warn()
        del recording  # a raw session is gigabytes: let go of it before the next is read
    log.info("%s", pipeline.session.summary())
    if pipeline.learner:
        log.info("%s", pipeline.learner.summary())
