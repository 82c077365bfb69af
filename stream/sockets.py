"""ZeroMQ sockets that are safe by default: off this machine, both ends must hold CURVE keys."""

import ipaddress
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import zmq

from cogstream.stream.errors import InputError

Socket = zmq.Socket[bytes]
QUEUE = 2000  # messages held for each peer, over a minute's worth; a stuck one loses newer ones and holds nobody up


def is_loopback(host: str) -> bool:
    """Whether `host` is this machine's loopback, without asking a name server."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_local(endpoint: str) -> bool:
    if endpoint.startswith(("ipc://", "inproc://")):
        return True
    if not re.fullmatch(r"tcp://.+:(\d+|\*)", endpoint):
        raise InputError(f"{endpoint} is not an endpoint. Write it like tcp://127.0.0.1:5555.")
    # The host is all that stands before the port: `tcp://127.0.0.1:0;other:5555` leaves from loopback for `other`.
    return is_loopback(endpoint.removeprefix("tcp://").rpartition(":")[0].strip("[]"))


def make_keys(folder: Path) -> None:
    """Write a server's and a client's key pair, readable by their owner only."""
    from zmq.auth import create_certificates

    files = [folder / f"{end}.{kind}" for end in ("server", "client") for kind in ("key", "key_secret")]
    if any(file.exists() for file in files):
        raise InputError(f"{folder} already holds keys, and new ones would lock their users out. Name another folder.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for file in files:
        file.touch(mode=0o600, exist_ok=False)
    for end in ("server", "client"):
        create_certificates(folder, end)


def _certificate(path: Path) -> tuple[bytes, bytes | None]:
    from zmq.auth import load_certificate

    try:
        return load_certificate(path)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the key {path}. Make keys with `cogstream keys DIR`.") from error


@contextmanager
def _socket(kind: int, endpoint: str, keys: Path | None) -> Iterator[Socket]:
    if not _is_local(endpoint) and keys is None:
        raise InputError(
            f"{endpoint} is not on this machine's loopback, and these messages are brain data. "
            "Make keys with `cogstream keys DIR` and give both ends --keys DIR."
        )
    # Made before the `with`: after a Ctrl-C inside `socket()`, closing the context would wait for ever for that socket.
    socket = zmq.Context().socket(kind)
    with socket.context, socket:
        socket.ipv6 = "[" in endpoint
        socket.linger, socket.sndhwm, socket.rcvhwm = 200, QUEUE, QUEUE
        yield socket


@contextmanager
def _admitting(context: "zmq.Context[Socket]", keys: Path) -> Iterator[None]:
    """Tell ZeroMQ, from a thread, whether each client's public key is a `*.key` in the folder `keys`.

    pyzmq's ThreadAuthenticator does this in an asyncio loop that must watch sockets, which Windows' loop cannot.
    """
    import asyncio

    from zmq.auth import Authenticator

    admitted = {_certificate(file)[0] for file in keys.glob("*.key")}  # pyzmq would take `[` in the path for a pattern
    guard, done = Authenticator(context), threading.Event()
    guard.start()
    guard.configure_curve_callback(credentials_provider=SimpleNamespace(callback=lambda _domain, key: key in admitted))

    def answer_requests() -> None:
        while not done.is_set():
            if guard.zap_socket.poll(100):
                asyncio.run(guard.handle_zap_message(guard.zap_socket.recv_multipart()))

    thread = threading.Thread(target=answer_requests, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        guard.stop()


@contextmanager
def listen(kind: int, endpoint: str, keys: Path | None = None) -> Iterator[Socket]:
    """A bound socket. With `keys`, it admits only clients whose public key is a `*.key` in that folder."""
    with _socket(kind, endpoint, keys) as socket, ExitStack() as stack:
        if keys is not None:
            socket.curve_publickey, socket.curve_secretkey = _certificate(keys / "server.key_secret")
            socket.curve_server = True
            _certificate(keys / "client.key")  # without it, nobody could ever connect
            stack.enter_context(_admitting(socket.context, keys))
            stack.callback(socket.close)  # first: with no guard, ZeroMQ admits any client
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
