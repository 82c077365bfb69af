"""The worker: it loads the priors, and for pictures the generator, then answers the tasks of a `serve`."""

import io
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import torch
import zmq

from cogstream.decoder.pictures.job import Vectors
from cogstream.decoder.pictures.renderer import Renderer
from cogstream.decoder.pictures.sampler import Sampler
from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.decoder.runtime.device import choose_device
from cogstream.stream.errors import InputError
from cogstream.stream.sockets import Socket, connect
from cogstream.tools.serving.workers import protocol
from cogstream.tools.serving.workers.process import Assignment
from cogstream.tools.serving.workers.protocol import Hello, Ping, Refusal, Result, Task, WorkerModel

log = logging.getLogger(__name__)

JPEG_QUALITY = 90
PATIENCE = 5  # seconds of silence before saying so


def work(assignment: Assignment, packed_priors: bytes, on_ready: Callable[[], None]) -> None:
    """Runs until the process is ended."""
    torch.set_num_threads(max(1, torch.get_num_threads() - 1))  # a core stays free for `concepts`
    keys = None if assignment.keys is None else Path(assignment.keys)
    with connect(zmq.DEALER, assignment.endpoint, keys) as socket:
        model = protocol.unpack_priors(packed_priors)
        fingerprint, server = protocol.fingerprint(model.priors), _Connection(socket, assignment)
        server.send(Hello(fingerprint, ready=False))
        server.receive()  # a refusal should come before the long load
        load = _load_renderer if assignment.role == "pictures" else _load_sampler
        answer = load(model, assignment.settings)
        on_ready()
        server.send(Hello(fingerprint))
        while True:
            message = server.receive()
            if isinstance(message, Task):
                server.send(answer(protocol.unpack(message.vectors)))
            elif message is None:
                server.send(Hello(fingerprint))


class _Connection:
    """To a `serve`, which may come and go."""

    def __init__(self, socket: Socket, assignment: Assignment) -> None:
        self._socket, self._assignment, self._silence = socket, assignment, 0

    def send(self, message: Hello | Result) -> None:
        with suppress(zmq.Again):  # the queue is full of greetings to a server that is not there
            self._socket.send(protocol.encode(message), zmq.NOBLOCK)

    def receive(self) -> Task | Ping | None:
        """None after a second of silence."""
        endpoint, model = self._assignment.endpoint, self._assignment.model
        if not self._socket.poll(1000):
            self._silence += 1
            if self._silence == PATIENCE:
                log.warning("Waiting for %s. It must be the --render-bind of a `serve`, with these --keys.", endpoint)
            return None
        self._silence = 0
        try:
            message = protocol.from_server.decode(self._socket.recv())
        except msgspec.DecodeError as error:
            raise InputError(f"{endpoint} is not the --render-bind of a `cogstream serve` of this version.") from error
        if isinstance(message, Refusal):
            raise InputError(f"{model} is not the model being served at {endpoint}. Use a copy of that one.")
        return message


def _load_sampler(model: WorkerModel, settings: PictureSettings) -> Callable[[Vectors], Result]:
    sample = Sampler(model.priors, settings.prior_steps, settings.seed, choose_device(settings.device))
    return lambda vectors: Result(protocol.pack(sample(vectors)))


def _load_renderer(model: WorkerModel, settings: PictureSettings) -> Callable[[Vectors], Result]:
    renderer = Renderer(model, settings)

    def answer(vectors: Vectors) -> Result:
        try:
            picture = renderer.render(vectors)
        except InputError as error:
            return Result(error=str(error))
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=JPEG_QUALITY)
        return Result(jpeg=file.getvalue(), size=picture.size)

    return answer
