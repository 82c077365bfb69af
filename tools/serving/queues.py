"""The serving loop's side of `--embeddings` and `--generate`. Each has a queue, a thread and a worker of its own.

Embeddings are published for every trial, in order. Pictures are made for the newest trial, and the rest are counted.
A decided question's picture goes ahead of those of trials, and is left out of their counts.
"""

import logging
import socket as sockets
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
import zmq

from cogstream.decoder.pictures.job import Job
from cogstream.decoder.pictures.renderer import Trained, steering_modalities
from cogstream.decoder.pictures.settings import IP_ADAPTER, PictureSettings
from cogstream.stream.messages import Embeddings, Image, Message
from cogstream.stream.sockets import Socket, listen
from cogstream.tools.serving.supervisor import Assignment, Role, Supervisor
from cogstream.tools.serving.worker import Hello, Result, Task, fingerprint, pack, pack_priors
from cogstream.tools.threads import in_background

log = logging.getLogger(__name__)

BACKLOG = 1000  # jobs that may wait: over three minutes of trials, which is longer than a worker takes to load
PING_SECONDS = 2.0  # the longest time until a worker that has gone is noticed
SLOW_SECONDS: dict[Role, float] = {"embeddings": 5.0, "pictures": 30.0}  # for one job, before a warning


class Queue:
    """Hands jobs to whichever worker is idle, and publishes their results. Adding a job never blocks.

    `counts` holds how many trials were "done" and "skipped", by session.
    """

    def __init__(self, role: Role, socket: Socket, model: str, publish: Callable[[Message], object]) -> None:
        socket.router_mandatory = True  # sending to a worker that has gone fails, which is how we learn of it
        self.role, self.endpoint = role, socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self.counts: Counter[tuple[int, str]] = Counter()
        self.supervisor: Supervisor | None = None  # there is none for `cogstream render`
        self.workers: dict[bytes, tuple[Job, float] | None] = {}  # by ZeroMQ's identity: its job, and since when
        self._socket, self._fingerprint, self._publish = socket, model, publish
        self._trials: deque[Job] = deque()
        self._decisions: deque[Job] = deque(maxlen=BACKLOG)
        self._failures: dict[int, str] = {}  # the latest of each session
        self._lock = threading.Lock()
        self._wake, self._woken = sockets.socketpair()  # unlike a pipe, these can be polled on Windows too
        self._wake.setblocking(False)

    def put(self, job: Job, *, first: bool = False) -> None:
        """Add a job, at the back unless it is `first`. If too many trials wait, the oldest is skipped."""
        with self._lock:
            if self.role == "pictures" and not job.familiar:
                self.counts[job.session, "skipped"] += 1
            elif job.question is None or self.role == "pictures":
                waiting = self._trials if job.question is None else self._decisions
                (waiting.appendleft if first else waiting.append)(job)
            if len(self._trials) > (BACKLOG if self.role == "embeddings" else 1):
                self.counts[self._trials.popleft().session, "skipped"] += 1
        with suppress(OSError):  # the thread has wake-ups enough, or has stopped
            self._wake.send(b"!")

    def warnings(self, session: int) -> list[str]:
        """Sentences for `status`."""
        found = self.supervisor.warnings if self.supervisor else []
        if not self.workers and not self.supervisor:
            found.append(f"No pictures until `cogstream render` connects to {self.endpoint}.")
        held = max((time.monotonic() - busy[1] for busy in list(self.workers.values()) if busy), default=0.0)
        if held > SLOW_SECONDS[self.role]:
            found.append(f"No {self.role} are coming: their worker has frozen or is too slow ({held:.0f} s for one).")
        if self.role == "embeddings" and (skipped := self.counts[session, "skipped"]):
            found.append(f"{skipped} trials got no embeddings: their worker fell {BACKLOG} behind.")
        return [*found, self._failures[session]] if session in self._failures else found

    def run(self) -> None:
        """Returns on `stop`."""
        poller = zmq.Poller()
        poller.register(self._socket, zmq.POLLIN)
        poller.register(self._woken.fileno(), zmq.POLLIN)
        with self._woken:
            while True:
                ready = dict(poller.poll(round(1000 * PING_SECONDS)))
                if self._woken.fileno() in ready and not self._woken.recv(4096):
                    return
                while self._socket.poll(0):
                    self._receive(*self._socket.recv_multipart()[:2])
                for worker in list(self.workers):  # first take back a dead worker's job, so that the order is kept
                    self._send(worker, Task())
                self._hand_out()

    def stop(self) -> None:
        """Make `run` return."""
        self._wake.close()

    def _receive(self, worker: bytes, body: bytes) -> None:
        try:
            message = msgspec.msgpack.decode(body, type=Hello | Result)
        except msgspec.DecodeError:
            return
        if isinstance(message, Result):
            if busy := self.workers.get(worker):
                self.workers[worker] = None
                self._finish(busy[0], message)
        elif message.fingerprint != self._fingerprint:
            log.warning("Refused a worker that holds another model.")
            self._send(worker, Task(refused=True))
        elif message.ready:
            self.workers.setdefault(worker, None)  # a greeting may have crossed a task on the way
        else:
            self._send(worker, Task())

    def _hand_out(self) -> None:
        for worker in [worker for worker, busy in self.workers.items() if not busy]:
            with self._lock:
                if not (waiting := self._decisions or self._trials):
                    return
                job = waiting.popleft()
            self.workers[worker] = job, time.monotonic()
            self._send(worker, Task(pack(job.embeddings if self.role == "embeddings" else job.pooled)))

    def _send(self, worker: bytes, task: Task) -> None:
        try:
            self._socket.send_multipart([worker, msgspec.msgpack.encode(task)], zmq.NOBLOCK)
        except zmq.ZMQError:
            if busy := self.workers.pop(worker, None):
                self.put(busy[0], first=True)

    def _finish(self, job: Job, result: Result) -> None:
        subject = f"Trial {job.trial}" if job.question is None else f"Question {job.question}"
        if result.error:
            self._failures[job.session] = f"{subject} got no picture. {result.error}"
        try:
            for message in _messages(job, result):
                self._publish(message)
        except Exception as error:  # of the user's `on_message`, which must not end this thread
            self._failures[job.session] = f"{subject}: passing on its {self.role} failed, with {error!r}."
        if job.question is None:
            with self._lock:
                self.counts[job.session, "skipped" if result.error else "done"] += 1


def _messages(job: Job, result: Result) -> list[Embeddings] | list[Image]:
    """A picture's message, or one `embeddings` for each width, since a message has one `dim`."""
    if result.jpeg:
        image = Image(
            session=job.session,
            trial=job.trial,
            marker=job.marker,
            question=job.question,
            repetitions=job.repetitions,
            width=result.size[0],
            height=result.size[1],
            latency_ms=1000 * (time.perf_counter() - job.arrived),
            frame=result.jpeg,
        )
        return [image]
    messages = []
    for size in dict.fromkeys(map(len, result.vectors.values())):
        names = [modality for modality, vector in result.vectors.items() if len(vector) == size]
        frame = b"".join(result.vectors[modality] for modality in names)
        messages.append(Embeddings(session=job.session, trial=job.trial, modalities=names, dim=size // 4, frame=frame))
    return messages


def start_queues(
    stack: ExitStack,
    model: Trained,
    publish: Callable[[Message], object],
    settings: PictureSettings,
    *,
    embeddings: bool = False,
    generate: bool = False,
    render_bind: str | None = None,
    keys: Path | None = None,
) -> dict[Role, Queue]:
    """Start the queues and workers that `serve`'s options ask for, until `stack` closes. They load meanwhile."""
    remote: dict[Role, str | None] = {"embeddings": None} if embeddings else {}
    if generate or render_bind:
        remote["pictures"] = render_bind
    if generate and not render_bind:
        steering_modalities(model, needs_vit_h=settings.ip_adapter in (None, IP_ADAPTER))
    queues, packed_priors = {}, pack_priors(model) if remote else b""
    for role, endpoint in remote.items():
        socket = stack.enter_context(listen(zmq.ROUTER, endpoint or "tcp://127.0.0.1:*", keys if endpoint else None))
        queues[role] = queue = Queue(role, socket, fingerprint(packed_priors), publish)
        stack.enter_context(in_background(queue.run, queue.stop))
        if not endpoint:
            queue.supervisor = Supervisor(Assignment(role, queue.endpoint, settings), packed_priors)
            stack.enter_context(in_background(queue.supervisor.run, queue.supervisor.stop))
    return queues
