"""The receiving end."""

from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path

import zmq

from cogstream.stream.messages import DEFAULT_ENDPOINT, Message, decode
from cogstream.stream.sockets import connect


def poll(
    endpoint: str, topics: Iterable[str] = ("",), *, keys: Path | None = None, timeout: float | None = None
) -> Generator[Message | None, None, None]:
    """Like `subscribe`, but yield None after each `timeout` seconds of silence and go on."""
    with connect(zmq.SUB, endpoint, keys) as socket:
        socket.rcvtimeo = -1 if timeout is None else round(timeout * 1000)
        for topic in [topics] if isinstance(topics, str) else topics:
            socket.subscribe(topic)
        while True:
            try:
                message = decode(socket.recv_multipart())
            except zmq.Again:
                message = None
            yield message


def subscribe(
    endpoint: str = DEFAULT_ENDPOINT,
    topics: Iterable[str] = ("",),
    *,
    keys: str | Path | None = None,
    timeout: float | None = None,
) -> Generator[Message, None, None]:
    """Yield the typed messages of a `serve`, across its restarts, from the first `next` on.

    `topics` defaults to all. With a `timeout`, that many seconds of silence raise TimeoutError.
    """
    with closing(poll(endpoint, topics, keys=None if keys is None else Path(keys), timeout=timeout)) as messages:
        for message in messages:
            if message is None:
                raise TimeoutError(f"Nothing arrived from {endpoint} in {timeout} s.")
            yield message
