"""The receiving end."""

import math
import time
from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path
from typing import get_args

import zmq

from cogstream.stream.errors import InputError
from cogstream.stream.messages import DEFAULT_ENDPOINT, Message, decode
from cogstream.stream.sockets import Socket, connect

TOPICS = [kind.__name__.lower() for kind in get_args(Message)]
ON_REQUEST = "trace"  # raw EEG, which `serve` sends only while somebody names it
LONGEST_WAIT = 0.1  # seconds. On Windows, Ctrl-C cannot interrupt ZeroMQ: it is seen between two waits


def poll(
    endpoint: str, topics: Iterable[str] = ("",), *, keys: Path | None = None, timeout: float | None = None
) -> Generator[Message | None, None, None]:
    """Like `subscribe`, but yield None after each `timeout` seconds of silence and go on."""
    wanted = _whole_topics([topics] if isinstance(topics, str) else topics)
    with connect(zmq.SUB, endpoint, keys) as socket:
        for topic in wanted:
            socket.subscribe(topic)
        while True:
            yield _receive(socket, wanted, math.inf if timeout is None else timeout)


def subscribe(
    endpoint: str = DEFAULT_ENDPOINT,
    topics: Iterable[str] = ("",),
    *,
    keys: str | Path | None = None,
    timeout: float | None = None,
) -> Generator[Message, None, None]:
    """Yield the typed messages of a `serve`, across its restarts, from the first `next` on.

    Parameters
    ----------
    endpoint : str
        Where `serve` publishes.
    topics : iterable of str
        By default all but `trace`. Topics that a newer `serve` adds are skipped.
    keys : path, optional
        A folder from `cogstream keys`. It is needed for any endpoint but this machine's loopback.
    timeout : float, optional
        This many seconds of silence raise `TimeoutError`.

    Yields
    ------
    Message
    """
    with closing(poll(endpoint, topics, keys=None if keys is None else Path(keys), timeout=timeout)) as messages:
        for message in messages:
            if message is None:
                raise TimeoutError(f"Nothing arrived from {endpoint} in {timeout} s.")
            yield message


def _whole_topics(names: Iterable[str]) -> set[bytes]:
    """As in ZeroMQ, a name stands for every topic that starts with it, so "" stands for all."""
    usual = [topic for topic in TOPICS if topic != ON_REQUEST]
    wanted: set[bytes] = set()
    for name in names:
        matches = [name] if name in TOPICS else [topic for topic in usual if topic.startswith(name)]
        if not matches:
            raise InputError(f"There is no topic {name!r}. Choose from {', '.join(TOPICS)}.")
        wanted.update(topic.encode() for topic in matches)
    return wanted


def _receive(socket: Socket, wanted: set[bytes], seconds: float) -> Message | None:
    """The next message on one of the `wanted` topics, or None once `seconds` have passed."""
    deadline = time.monotonic() + seconds
    while True:
        wait = min(LONGEST_WAIT, max(0, deadline - time.monotonic()))
        socket.rcvtimeo = math.ceil(1000 * wait)
        try:
            frames = socket.recv_multipart()
        except zmq.Again:
            if time.monotonic() >= deadline:
                return None
            continue
        if frames[0] in wanted:  # ZeroMQ also lets through a longer topic that starts alike
            return decode(frames)
