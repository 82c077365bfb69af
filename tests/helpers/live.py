"""Real `cogstream` processes and a subscriber to them, for the end-to-end tests."""

import json
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager

import zmq

from cogstream.stream.messages import Concepts, Dropped, Status, decode

COGSTREAM = [sys.executable, "-m", "cogstream.tools"]
# A `serve` that never drops trials as `overload`, however busy the machine and however fast the replay.
PATIENT = [
    sys.executable,
    "-c",
    "from cogstream.tools import cli; from cogstream.tools.serving import loop;"
    "  loop.OVERLOAD_SECONDS = 1e9; cli.main()",
]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def free_endpoint():
    return f"tcp://127.0.0.1:{free_port()}"


def stream_name():
    return f"test-{uuid.uuid4().hex[:8]}"


def run(*arguments, timeout=200, **options):
    """A command in its own process, run to its end."""
    return subprocess.run(
        [*COGSTREAM, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options
    )


def invoke(*arguments):
    """A command in this process, which spares the imports. Returns its stdout; a user's mistake raises InputError."""
    import torch
    from typer.testing import CliRunner

    from cogstream.tools.cli import app

    threads = torch.get_num_threads()
    try:
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    finally:
        torch.set_num_threads(threads)
    assert result.exit_code == 0, result.output
    return result.stdout


def decoded(*arguments):
    return [json.loads(line) for line in invoke("decode", *arguments).splitlines()]


@contextmanager
def started(*arguments, program=COGSTREAM, **options):
    """A command in the background, stopped with SIGTERM at the end. `process.log()` is what it has printed."""
    with tempfile.NamedTemporaryFile("a") as output:
        process = subprocess.Popen([*program, *map(str, arguments)], stdout=output, stderr=output, **options)

        def log():
            with open(output.name) as file:  # noqa: PTH123
                return file.read()

        process.log = log
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            finally:
                process.kill()
                print(log())


class Inbox:
    """Keeps every message from an endpoint."""

    def __init__(self, subscriber):
        self.messages = []
        self._subscriber = subscriber

    def until(self, condition, timeout=60):
        """Receive until `condition(message)` holds, and return that message."""
        deadline = time.monotonic() + timeout
        while self._subscriber.poll(max(0, deadline - time.monotonic()) * 1000) and time.monotonic() < deadline:
            self.messages.append(message := decode(self._subscriber.recv_multipart()))
            if condition(message):
                return message
        raise TimeoutError(f"The last of {len(self.messages)} messages: {self.messages[-1:]}")

    def until_state(self, state, timeout=60):
        return self.until(lambda message: isinstance(message, Status) and message.state == state, timeout)

    def until_outcomes(self, count, timeout=60):
        """Receive until `count` trials have ended, and return their final answers and drops."""
        if len(self.outcomes) < count:
            self.until(lambda _: len(self.outcomes) >= count, timeout)
        return self.outcomes

    @property
    def outcomes(self):
        return [m for m in self.messages if isinstance(m, Dropped) or (isinstance(m, Concepts) and m.final)]

    def of(self, kind):
        return [message for message in self.messages if isinstance(message, kind)]


@contextmanager
def listening(endpoint):
    with zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
        subscriber.linger, subscriber.rcvhwm = 0, 0
        subscriber.subscribe(b"")
        subscriber.connect(endpoint)
        yield Inbox(subscriber)


@contextmanager
def serving(model, name, *options, endpoint=None):
    """`serve` for the stream `name`, once it waits for it. Yields the process and an inbox."""
    endpoint = endpoint or free_endpoint()
    command = "serve", model, "--eeg", name, "--bind", endpoint, *options
    with listening(endpoint) as inbox, started(*command, program=PATIENT) as process:
        inbox.until(lambda message: message.state != "loading")
        yield process, inbox
