"""The receiving end."""

from collections.abc import Generator, Iterable
from pathlib import Path

import zmq

from cogstream.stream.messages import DEFAULT_ENDPOINT, Message, decode
from cogstream.stream.sockets import connect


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
    with connect(zmq.SUB, endpoint, None if keys is None else Path(keys)) as socket:
        socket.rcvtimeo = -1 if timeout is None else round(timeout * 1000)
        for topic in [topics] if isinstance(topics, str) else topics:
            socket.subscribe(topic)
        while True:
            try:
                frames = socket.recv_multipart()
            except zmq.Again:
                raise TimeoutError(f"Nothing arrived from {endpoint} in {timeout} s.") from None
            yield decode(frames)
