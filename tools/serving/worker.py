"""The worker, which turns the experts' outputs into embeddings or pictures, and its protocol with `serve`.

They speak MessagePack, between a ROUTER and DEALER sockets. A worker says `Hello` after each second of silence, so that
either end can restart. It holds one `Task` at a time, and answers it with a `Result`.
"""

import hashlib
import io
import itertools
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
import numpy as np
import safetensors.torch
import torch
import zmq
from msgspec import Struct, msgpack

from cogstream.decoder.pictures.prior import Priors, Vectors
from cogstream.decoder.pictures.renderer import Renderer, Trained, priors_of
from cogstream.decoder.pictures.sampler import Sampler
from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.decoder.runtime.device import choose_device
from cogstream.stream.errors import InputError
from cogstream.stream.sockets import Socket, connect

log = logging.getLogger(__name__)

JPEG_QUALITY = 90  # shows no artefacts, at a fraction of a PNG's size


class Hello(Struct, tag=True):
    """Only a worker that names the fingerprint of the model being served is given any work."""

    fingerprint: str
    ready: bool = True


class Task(Struct, tag=True):
    """With no `vectors` it is a ping, which needs no answer. `refused` says that the worker holds another model."""

    vectors: dict[str, bytes] = {}
    refused: bool = False


class Result(Struct, tag=True):
    """The diffusion priors' output, or a picture, or why there is neither."""

    vectors: dict[str, bytes] = {}
    jpeg: bytes = b""
    size: tuple[int, int] = (0, 0)
    error: str = ""


def pack(vectors: Vectors) -> dict[str, bytes]:
    """Each vector as little-endian float32."""
    return {modality: np.asarray(vector, "<f4").tobytes() for modality, vector in vectors.items()}


def pack_priors(model: Trained) -> bytes:
    """All that a worker uses of a model."""
    priors = priors_of(model)
    weights = {name: tensor.cpu().contiguous() for name, tensor in priors.state_dict().items()}
    return msgpack.encode((priors.config, dict(model.sources), safetensors.torch.save(weights)), order="sorted")


def fingerprint(packed_priors: bytes) -> str:
    """Tells one model from another."""
    return hashlib.sha256(packed_priors).hexdigest()


def work(
    packed_priors: bytes,
    endpoint: str,
    keys: str | None,
    role: str,
    settings: PictureSettings,
    on_ready: Callable[[], None],
) -> None:
    """Answer the tasks of the `serve` at `endpoint`, until the process is ended."""
    torch.set_num_threads(max(1, torch.get_num_threads() - 1))  # a core stays free for `concepts`
    own = fingerprint(packed_priors)
    with connect(zmq.DEALER, endpoint, Path(keys) if keys else None) as socket:
        _send(socket, Hello(own, ready=False))
        _receive(socket, endpoint)  # a refusal should come before the long load
        answer = _load(packed_priors, role, settings)
        on_ready()
        while True:
            for silent_seconds in itertools.count():
                if silent_seconds == 5:
                    log.warning(
                        "Waiting for %s. It must be the --render-bind of a `serve`, with these --keys.", endpoint
                    )
                _send(socket, Hello(own))
                if task := _receive(socket, endpoint):
                    break
            while task:
                if task.vectors:
                    _send(socket, answer({name: np.frombuffer(raw, "<f4") for name, raw in task.vectors.items()}))
                task = _receive(socket, endpoint)


def _send(socket: Socket, message: Hello | Result) -> None:
    with suppress(zmq.Again):  # the queue is full of greetings to a server that is not there
        socket.send(msgpack.encode(message), zmq.NOBLOCK)


def _receive(socket: Socket, endpoint: str) -> Task | None:
    """None after a second of silence."""
    try:
        task = msgpack.decode(socket.recv(), type=Task) if socket.poll(1000) else None
    except msgspec.DecodeError as error:
        raise InputError(f"{endpoint} is not the --render-bind of a `cogstream serve` of this version.") from error
    if task and task.refused:
        raise InputError(f"This is not the model being served at {endpoint}. Use a copy of that one.")
    return task


def _load(packed_priors: bytes, role: str, settings: PictureSettings) -> Callable[[Vectors], Result]:
    config, sources, weights = msgpack.decode(packed_priors, type=tuple[dict[str, Any], Mapping[str, str], bytes])
    priors = Priors.from_config(config).eval().requires_grad_(False)
    priors.load_state_dict(safetensors.torch.load(weights))
    if role == "embeddings":
        sample = Sampler(priors, settings.prior_steps, settings.seed, choose_device(settings.device))
        return lambda vectors: Result(pack(sample(vectors)))
    renderer = Renderer(SimpleNamespace(priors=priors, sources=sources), settings)

    def paint(vectors: Vectors) -> Result:
        try:
            picture, file = renderer.render(vectors), io.BytesIO()
        except InputError as error:
            return Result(error=str(error))
        picture.save(file, "JPEG", quality=JPEG_QUALITY)
        return Result(jpeg=file.getvalue(), size=picture.size)

    return paint
