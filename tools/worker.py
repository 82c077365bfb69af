"""The worker: it loads the priors, and for pictures the generator, then answers the tasks of a `serve`."""

import io
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import torch
import zmq

from cogstream.decoder.device import choose_device
from cogstream.decoder.job import Vectors
from cogstream.decoder.model import Model
from cogstream.decoder.painter import Painter, priors_of
from cogstream.decoder.picture_settings import PictureSettings
from cogstream.decoder.prior_sampler import Sampler
from cogstream.stream.errors import InputError
from cogstream.stream.sockets import Socket, connect
from cogstream.tools import worker_protocol as protocol
from cogstream.tools.worker_protocol import Hello, Result, Task
from cogstream.tools.worker_supervisor import Assignment

JPEG_QUALITY = 90


def work(assignment: Assignment, on_ready: Callable[[], None]) -> None:
    """Runs until the process is ended."""
    torch.set_num_threads(max(1, torch.get_num_threads() - 1))  # a core stays free for `concepts`
    keys = None if assignment.keys is None else Path(assignment.keys)
    with connect(zmq.DEALER, assignment.endpoint, keys) as socket:
        model = Model.load(Path(assignment.model))
        fingerprint = protocol.fingerprint(priors_of(model))
        _exchange(socket, Hello(fingerprint, ready=False), assignment)  # be refused before the long load
        answer = (_painter if assignment.role == "pictures" else _embedder)(model, assignment.settings)
        del model  # its experts and gallery are of no use here
        on_ready()
        while True:
            task = _exchange(socket, Hello(fingerprint), assignment)
            while task is not None:
                task = _exchange(socket, answer(protocol.unpack(task.vectors)), assignment)


def _exchange(socket: Socket, message: Hello | Result, assignment: Assignment) -> Task | None:
    """Send `message` and wait for a task. None after a second without one."""
    with suppress(zmq.Again):  # the queue is full of greetings to a server that is not there
        socket.send(protocol.encode(message), zmq.NOBLOCK)
    while socket.poll(1000):
        try:
            reply = protocol.from_server.decode(socket.recv())
        except msgspec.DecodeError as error:
            raise InputError(f"{assignment.endpoint} is not the --render-bind of a `cogstream serve`.") from error
        if isinstance(reply, protocol.Refusal):
            raise InputError(
                f"{assignment.model} is not the model being served at {assignment.endpoint}. Use a copy of that one."
            )
        if isinstance(reply, Task):
            return reply
        if isinstance(message, Hello) and not message.ready:
            break
    return None


def _embedder(model: Model, settings: PictureSettings) -> Callable[[Vectors], Result]:
    sample = Sampler(priors_of(model), settings.prior_steps, settings.seed, choose_device(settings.device))
    return lambda vectors: Result(protocol.pack(sample(vectors)))


def _painter(model: Model, settings: PictureSettings) -> Callable[[Vectors], Result]:
    painter = Painter(model, settings)

    def answer(vectors: Vectors) -> Result:
        try:
            picture, file = painter.paint(vectors), io.BytesIO()
        except InputError as error:
            return Result(error=str(error))
        picture.save(file, "JPEG", quality=JPEG_QUALITY)
        return Result(jpeg=file.getvalue(), size=picture.size)

    return answer
