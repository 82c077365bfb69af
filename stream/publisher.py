"""The sending end. Publishing never blocks, and any thread may do it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import zmq

from cogstream.stream.messages import DEFAULT_ENDPOINT, Message, Sequencer, encode
from cogstream.stream.sockets import Socket, listen

_MORE = int(zmq.SNDMORE)


class Publisher:
    def __init__(self, socket: Socket) -> None:
        self.endpoint = socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self._socket = socket
        self._sequencer = Sequencer()
        self._lock = threading.Lock()

    def publish(self, message: Message) -> Message:
        """Send `message`, and return it with its `run` and `seq`."""
        with self._lock:
            message = self._sequencer.stamp(message)
            *first, last = encode(message)
            for frame in first:
                self._socket.send(frame, _MORE)
            self._socket.send(last)
        return message


@contextmanager
def publishing(endpoint: str = DEFAULT_ENDPOINT, keys: Path | None = None) -> Iterator[Publisher]:
    with listen(zmq.PUB, endpoint, keys) as socket:
        yield Publisher(socket)
