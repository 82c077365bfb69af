import _thread
import asyncio
import os
import shutil
import signal
import threading
import time
from contextlib import ExitStack, closing

import pytest
import zmq
from wire import ANY_PORT, answer, eventually, status

from cogstream.stream import subscribe
from cogstream.stream.errors import InputError
from cogstream.stream.messages import Trace, encode
from cogstream.stream.publisher import publishing
from cogstream.stream.sockets import QUEUE, connect, listen, make_keys
from cogstream.stream.subscriber import poll


@pytest.fixture
def keys(tmp_path):
    make_keys(tmp_path / "keys [lab 2]")
    return tmp_path / "keys [lab 2]"


def test_only_the_holder_of_the_client_key_receives(keys, tmp_path):
    own, copied = tmp_path / "own", tmp_path / "copied"
    make_keys(own)
    copied.mkdir()
    shutil.copy(keys / "server.key", own)  # the server's public key is no secret
    for name in ("server.key", "client.key_secret"):
        shutil.copy(keys / name, copied)
    with publishing(ANY_PORT, keys) as publisher, ExitStack() as stack:
        *refused, admitted = [
            stack.enter_context(closing(poll(publisher.endpoint, keys=folder, timeout=0.01)))
            for folder in (None, own, copied)
        ]
        received = []
        while len(received) < 25:
            publisher.publish(status())
            assert [next(client) for client in refused] == [None, None]
            received += filter(None, [next(admitted)])
    assert received[-1].state == "running"


@pytest.mark.parametrize("open_socket", [listen, connect])
@pytest.mark.parametrize(
    "host", ["*", "0.0.0.0", "[::]", "eth0", "192.0.2.1", "127.0.0.1.invalid", "127.0.0.1:0;192.0.2.1", "x@127.0.0.1"]
)
def test_off_loopback_needs_keys_before_any_socket_is_made(open_socket, host, monkeypatch):
    monkeypatch.setattr(zmq, "Context", lambda: pytest.fail("a socket was made"))
    with pytest.raises(InputError, match="cogstream keys"), open_socket(zmq.PUB, f"tcp://{host}:1"):
        pass


@pytest.mark.parametrize("endpoint", ["5555", "localhost:5555", "tcp://127.0.0.1", "http://127.0.0.1:1", "tcp://[:x"])
def test_a_malformed_endpoint_is_named(endpoint, monkeypatch):
    monkeypatch.setattr(zmq, "Context", lambda: pytest.fail("a socket was made"))
    with pytest.raises(InputError, match="not an endpoint"):
        next(subscribe(endpoint))


def test_an_address_in_use_and_a_missing_key_are_named(keys):
    with publishing(ANY_PORT) as first, pytest.raises(InputError, match="in use"), publishing(first.endpoint):
        pass
    (keys / "client.key").unlink()
    with pytest.raises(InputError, match=r"client\.key"), publishing(ANY_PORT, keys):
        pass


def test_keys_are_private_and_never_overwritten(tmp_path):
    make_keys(tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert len(before) == 4
    assert os.name == "nt" or all(file.stat().st_mode & 0o077 == 0 for file in before)
    with pytest.raises(InputError, match="already holds keys"):
        make_keys(tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_stuck_subscriber_costs_another_nothing():
    with publishing(ANY_PORT) as publisher, ExitStack() as stack:
        stuck, reader = (stack.enter_context(closing(poll(publisher.endpoint, timeout=0.05))) for _ in range(2))
        for client in (stuck, reader):
            eventually(lambda client=client: publisher.publish(status()) and next(client))
        arriving, total = (message for message in reader if message and message.topic == "concepts"), 4 * QUEUE
        for first in range(0, total, 100):
            sent = [publisher.publish(answer(trial, tag="x" * 10_000)) for trial in range(first, first + 100)]
            assert [next(arriving) for _ in sent] == sent
        assert sum(1 for _ in iter(stuck.__next__, None)) < total


def test_silence_raises_after_the_timeout():
    with publishing(ANY_PORT) as publisher, pytest.raises(TimeoutError, match="Nothing arrived"):
        next(subscribe(publisher.endpoint, timeout=0.05))


def test_keys_admit_their_holder_with_an_event_loop_that_cannot_watch_sockets(keys, monkeypatch):
    """Windows' default loop has no `add_reader`."""
    monkeypatch.setattr(asyncio.SelectorEventLoop, "add_reader", asyncio.AbstractEventLoop.add_reader)
    with publishing(ANY_PORT, keys) as publisher, closing(poll(publisher.endpoint, keys=keys, timeout=0.01)) as client:
        assert eventually(lambda: publisher.publish(status()) and next(client), seconds=10).state == "running"


@pytest.mark.parametrize(
    ("topics", "expected"), [([""], {"status"}), ("stat", {"status"}), (["", "trace"], {"status", "trace"})]
)
def test_unknown_topics_are_skipped_and_trace_comes_only_by_name(topics, expected):
    trace, received = Trace(sfreq=1, channels=[], microvolts=[]), []
    with listen(zmq.PUB, ANY_PORT) as socket:
        endpoint = socket.getsockopt_string(zmq.LAST_ENDPOINT)
        with closing(poll(endpoint, topics, timeout=0.01)) as client:
            while len(received) < 10:
                for frames in ([b"future", b"{}"], [b"status2", b"?"], encode(trace), encode(status())):
                    socket.send_multipart(frames)
                received += filter(None, [next(client)])
    assert {message.topic for message in received} == expected


def test_a_misspelt_topic_is_named():
    with pytest.raises(InputError, match="no topic 'decisions'"):
        next(subscribe(topics=["decisions"]))


def test_ctrl_c_ends_a_wait_that_no_signal_interrupts(request):
    """`interrupt_main` only sets Python's flag, as Ctrl-C does on Windows."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with publishing(ANY_PORT) as publisher, pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, _thread.interrupt_main).start()
        started = time.monotonic()
        next(subscribe(publisher.endpoint, timeout=60))
    assert time.monotonic() - started < 30


def test_a_topic_is_wanted_only_while_a_subscriber_names_it():
    with publishing(ANY_PORT) as publisher, connect(zmq.SUB, publisher.endpoint) as everything:
        everything.subscribe("")
        eventually(lambda: publisher.publish(status()) and everything.poll(10))
        assert not publisher.wants("trace")
        with connect(zmq.SUB, publisher.endpoint) as staying:
            staying.subscribe("trace")
            eventually(lambda: publisher.wants("trace"))
            with connect(zmq.SUB, publisher.endpoint) as leaving:
                leaving.subscribe("trace")
                leaving.subscribe("image")
                eventually(lambda: publisher.wants("image"))
            eventually(lambda: not publisher.wants("image"))
            assert publisher.wants("trace")
        eventually(lambda: not publisher.wants("trace"))
