"""An amplifier and a subscriber in this process, around a server in another. Both read the same clock."""

import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import zmq

from cogstream.decoder.model import Model
from cogstream.stream import lsl
from cogstream.stream.messages import Concepts, Dropped, Message, decode
from cogstream.stream.sockets import Socket, connect
from cogstream.tools.bench.models import channel_names, mixing

_LEAD = 2.0  # seconds of signal before the first marker and after the last
_WARM = 5  # trials that are not timed

Fault = Callable[[int, Any, Any], tuple[Any, Any]]  # a chunk's first sample number, samples and stamps, to what is sent


@dataclass(frozen=True)
class Load:
    seconds: float
    n_channels: int = 63
    sfreq: float = 1000.0
    chunk: int = 10
    per_second: float = 5.0
    shown: int = 200  # the markers cycle through this many ids
    speed: float = 1.0

    def onsets(self) -> list[int]:
        return [round((_LEAD + k / self.per_second) * self.sfreq) for k in range(round(self.seconds * self.per_second))]


@dataclass
class Trace:
    load: Load
    pushed: list[float] = field(default_factory=list)  # when each chunk was
    received: list[tuple[float, Message]] = field(default_factory=list)
    cpu: float = 0.0  # the server's share of a core, from the first marker to the last
    memory: list[float] = field(default_factory=list)  # its resident megabytes, at even steps

    def answers(self, window_ms: int) -> list[tuple[float, Concepts]]:
        return [(at, m) for at, m in self.received if isinstance(m, Concepts) and m.window_ms == window_ms]

    def latencies(self, window_ms: int) -> list[float]:
        """Milliseconds from the push of the chunk with a window's last sample until its answer was received."""
        onsets, length = self.load.onsets(), round(window_ms * self.load.sfreq / 1000)
        if len(answers := self.answers(window_ms)) != len(onsets):
            raise RuntimeError(f"{len(answers)} of {len(onsets)} stimuli were answered, so this timing is void.")
        return [1000 * (at - self.pushed[(onsets[m.trial] + length) // self.load.chunk]) for at, m in answers[_WARM:]]

    def outcomes(self) -> list[Concepts | Dropped]:
        return [m for _, m in self.received if isinstance(m, Dropped) or (isinstance(m, Concepts) and m.final)]


def serve_command(*options: object) -> Callable[[Path, str, str], list[object]]:
    return lambda model, name, endpoint: [
        "cogstream.tools",
        "serve",
        model,
        "--eeg",
        name,
        "--bind",
        endpoint,
        *options,
    ]


def stock_command(model: Path, name: str, endpoint: str) -> list[object]:
    return ["cogstream.tools.bench.stock", model, name, endpoint]


def run(
    model: Model, command: Callable[[Path, str, str], Sequence[object]], load: Load, fault: Fault | None = None
) -> Trace:
    """Stream `load` into the server that `command` starts."""
    name, trace = f"cogstream-bench-{uuid.uuid4().hex[:6]}", Trace(load)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model.save(folder / "model")
        eeg, markers = _outlets(name, load)
        server = stack.enter_context(
            _server(command(folder / "model", name, endpoint := _free_endpoint()), folder / "log")
        )
        subscriber = stack.enter_context(connect(zmq.SUB, endpoint))
        subscriber.subscribe("")
        deadline = time.monotonic() + 120
        while not (eeg.have_consumers() and markers.have_consumers()):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The server did not start: {(folder / 'log').read_text()}")
            time.sleep(0.05)
        _stream(trace, eeg, markers, subscriber, psutil.Process(server.pid), fault)
        if server.poll() is not None:
            raise RuntimeError(f"The server stopped: {(folder / 'log').read_text()}")
    return trace


def _free_endpoint() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


@contextmanager
def _server(arguments: Sequence[object], log: Path) -> Iterator["subprocess.Popen[bytes]"]:
    command = [sys.executable, "-m", *map(str, arguments)]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            yield server
        finally:
            server.terminate()


def _outlets(name: str, load: Load) -> tuple[Any, Any]:
    """As an actiCHamp's: float32 microvolts. The markers are numbers, since mne-lsl takes no text."""
    pylsl = lsl.library()
    eeg = pylsl.StreamInfo(name, "EEG", load.n_channels, load.sfreq, "float32", name)
    eeg.set_channel_labels(list(channel_names(load.n_channels)))
    eeg.set_channel_types("eeg")
    eeg.set_channel_units("microvolts")
    markers = pylsl.StreamInfo(f"{name}-markers", "Markers", 1, 0, "int32", f"{name}-markers")
    markers.set_channel_labels(["event"])
    markers.set_channel_types("stim")
    markers.set_channel_units("none")
    return pylsl.StreamOutlet(eeg, max_buffered=60), pylsl.StreamOutlet(markers)


def _stream(trace: Trace, eeg: Any, markers: Any, subscriber: Socket, server: Any, fault: Fault | None) -> None:
    load, onsets = trace.load, trace.load.onsets()
    period = round(3.1 * load.sfreq / load.chunk) * load.chunk
    noise = (
        1e6 * np.random.default_rng(1).standard_normal((period, load.n_channels)) @ mixing(load.n_channels).T
    ).astype("f4")
    starts = range(0, round((load.seconds + 2 * _LEAD) * load.sfreq), load.chunk)
    origin, began, sent, frames, usage = lsl.library().local_clock(), time.perf_counter(), 0, [], []
    for number, start in enumerate(starts):
        frames += _receive(subscriber, began + (start + load.chunk) / load.sfreq / load.speed)
        while sent < len(onsets) and onsets[sent] < start + load.chunk:
            markers.push_sample([sent % load.shown + 1], origin + (onsets[sent] - 0.1) / load.sfreq)
            sent += 1
            if sent in (1, len(onsets)):
                usage.append((sum(server.cpu_times()[:2]), time.perf_counter()))
        samples, stamp = noise[start % period :][: load.chunk], origin + (start + load.chunk - 1) / load.sfreq
        if fault:
            samples, stamp = fault(start, samples, stamp)
            if number % (len(starts) // 40) == 0:
                trace.memory.append(server.memory_info().rss / 2**20)
        trace.pushed.append(time.perf_counter())
        eeg.push_chunk(samples, stamp)
    while more := _receive(subscriber, time.perf_counter() + 0.7):
        frames += more
        if all(each[1][0] == b"status" for each in more):
            break
    trace.received = [(at, decode(each)) for at, each in frames]
    trace.cpu = (usage[-1][0] - usage[0][0]) / (usage[-1][1] - usage[0][1])


def _receive(subscriber: Socket, until: float) -> list[tuple[float, list[bytes]]]:
    """What arrives before `until`, with its time. ZeroMQ waits in whole milliseconds, so the last one is slept."""
    found = []
    while subscriber.poll(max(0, int(1000 * (until - time.perf_counter())))):
        frames = subscriber.recv_multipart()
        found.append((time.perf_counter(), frames))
    time.sleep(max(0.0, until - time.perf_counter()))
    return found
