"""ZeroMQ sockets that are safe by default: off this machine, both ends must hold CURVE keys."""

import ipaddress
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import zmq

from cogstream.stream.errors import InputError

Socket = zmq.Socket[bytes]
QUEUE = 2000  # messages held for each peer; a stuck one loses the newer ones and holds nobody up


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_local(endpoint: str) -> bool:
    if endpoint.startswith(("ipc://", "inproc://")):
        return True
    if not endpoint.startswith("tcp://"):
        raise InputError(f"{endpoint} is not an endpoint. Write it like tcp://127.0.0.1:5555.")
    return is_loopback(urlsplit(endpoint).hostname or "")


def _certificate(path: Path) -> tuple[bytes, bytes | None]:
    from zmq.auth import load_certificate

    try:
        return load_certificate(path)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the key {path}. Make keys with `cogstream keys DIR`.") from error


@contextmanager
def _socket(kind: int, endpoint: str, keys: Path | None) -> Iterator[Socket]:
    if keys is None and not _is_local(endpoint):
        raise InputError(
            f"{endpoint} is not on this machine's loopback, and these messages are brain data. "
            "Make keys with `cogstream keys DIR` and give both ends --keys DIR."
        )
    with zmq.Context() as context, context.socket(kind) as socket:
        socket.linger, socket.sndhwm, socket.rcvhwm = 200, QUEUE, QUEUE
        yield socket


@contextmanager
def listen(kind: int, endpoint: str, keys: Path | None = None) -> Iterator[Socket]:
    """A bound socket. With `keys`, it admits only the client key in that folder."""
    with _socket(kind, endpoint, keys) as socket, ExitStack() as stack:
        if keys is not None:
            from zmq.auth.thread import ThreadAuthenticator

            socket.curve_publickey, socket.curve_secretkey = _certificate(keys / "server.key_secret")
            socket.curve_server = True
            guard = ThreadAuthenticator(socket.context)
            guard.start()
            stack.callback(guard.stop)
            guard.configure_curve(location=keys)
        try:
            socket.bind(endpoint.replace("//localhost:", "//127.0.0.1:"))
        except zmq.ZMQError as error:
            raise InputError(
                f"Cannot listen on {endpoint}: {zmq.strerror(error.errno or 0)}. Choose another."
            ) from error
        yield socket


@contextmanager
def connect(kind: int, endpoint: str, keys: Path | None = None) -> Iterator[Socket]:
    """A socket that connects, and reconnects, by itself."""
    with _socket(kind, endpoint, keys) as socket:
        if keys is not None:
            socket.curve_publickey, socket.curve_secretkey = _certificate(keys / "client.key_secret")
            socket.curve_serverkey = _certificate(keys / "server.key")[0]
        try:
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            raise InputError(f"Cannot connect to {endpoint}: {zmq.strerror(error.errno or 0)}.") from error
        yield socket
