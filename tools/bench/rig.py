"""An amplifier and a subscriber in this process, around a server in another. Both read the same clock."""

import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import zmq

from cogstream.decoder.model import Model
from cogstream.stream import lsl
from cogstream.stream.messages import decode
from cogstream.stream.sockets import Socket, connect
from cogstream.tools.bench.models import channel_names, mixing
from cogstream.tools.bench.trace import Load, Trace

Command = Callable[[Path, str, str], Sequence[object]]  # a model, a stream's name and an endpoint, to `python -m ...`
Fault = Callable[[int, Any, Any], tuple[Any, Any]]  # a chunk's first sample number, samples and stamp, to what is sent


class Entry(NamedTuple):
    model: Model
    command: Command
    load: Load
    fault: Fault | None = None


def serve_command(*options: object) -> Command:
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


def run(*entries: Entry) -> list[Trace]:
    """Stream into each server in turn while the others are suspended, so that a machine's moods meet all alike."""
    with ExitStack() as stack:
        rigs = [_Rig(entry, stack) for entry in entries]
        for turn in range(entries[0].load.turns):
            for rig in rigs:
                rig.play(turn)
    return [rig.trace for rig in rigs]


class _Rig:
    def __init__(self, entry: Entry, stack: ExitStack) -> None:
        name, endpoint, load = f"cogstream-bench-{uuid.uuid4().hex[:6]}", _free_endpoint(), entry.load
        self.trace, self._fault, self._onsets, self._marked = Trace(load), entry.fault, load.onsets(), 0
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        entry.model.save(folder / "model")
        self._eeg, self._markers = _outlets(name, load)
        self._log, command = (
            folder / "log",
            [sys.executable, "-m", *map(str, entry.command(folder / "model", name, endpoint))],
        )
        output = stack.enter_context(self._log.open("w"))
        self._child = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output))
        self._server = psutil.Process(self._child.pid)
        stack.callback(self._stop)
        self._subscriber = stack.enter_context(connect(zmq.SUB, endpoint))
        self._subscriber.subscribe("")
        rows = round(3.1 * load.sfreq / load.chunk) * load.chunk
        noise = np.random.default_rng(1).standard_normal((rows, load.n_channels)) @ mixing(load.n_channels).T
        self._noise, self._origin = (1e6 * noise).astype(np.float32), lsl.library().local_clock()
        deadline = time.monotonic() + 120
        while not (self._eeg.have_consumers() and self._markers.have_consumers()):
            self._check(deadline)
            time.sleep(0.05)
        time.sleep(0.5)
        self._server.suspend()

    def play(self, turn: int) -> None:
        load, trace = self.trace.load, self.trace
        starts, each = (
            range(turn * load.turn_length, (turn + 1) * load.turn_length, load.chunk),
            len(self._onsets) // load.turns,
        )
        self._server.resume()
        began, frames, usage = time.perf_counter(), [], []
        for number, start in enumerate(starts):
            frames += _receive(self._subscriber, began + (number + 1) * load.chunk / load.sfreq / load.speed)
            while self._marked < len(self._onsets) and (onset := self._onsets[self._marked]) < start + load.chunk:
                # A shade early, since mne-lsl takes the first sample after a marker and not the nearest.
                self._markers.push_sample([self._marked % load.shown + 1], self._origin + (onset - 0.1) / load.sfreq)
                if self._marked % each in (min(5, each - 2), each - 1):
                    usage.append((sum(self._server.cpu_times()[:2]), time.perf_counter()))
                self._marked += 1
            if self._fault and number % (len(starts) // 40) == 0:
                trace.memory.append(self._server.memory_info().rss / 2**20)
            self._push(start)
        while more := [
            got
            for got in _receive(self._subscriber, time.perf_counter() + (0.1 if load.speed == 1 else 2))
            if got[1][0] != b"status"
        ]:
            frames += more
        self._check(np.inf)
        self._server.suspend()
        trace.received += [(at, decode(message)) for at, message in frames]
        trace.shares.append((usage[-1][0] - usage[0][0]) / (usage[-1][1] - usage[0][1]))

    def _push(self, start: int) -> None:
        load = self.trace.load
        samples = self._noise[start % len(self._noise) :][: load.chunk]
        stamp = self._origin + (start + load.chunk - 1) / load.sfreq
        if self._fault:
            samples, stamp = self._fault(start, samples, stamp)
        self.trace.pushed.append(time.perf_counter())
        self._eeg.push_chunk(samples, stamp)

    def _check(self, deadline: float) -> None:
        if self._child.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"The server is not running: {self._log.read_text()}")

    def _stop(self) -> None:
        self._child.terminate()
        with suppress(psutil.NoSuchProcess):
            self._server.resume()


def _free_endpoint() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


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


def _receive(subscriber: Socket, until: float) -> list[tuple[float, list[bytes]]]:
    """What arrives before `until`, with its time. ZeroMQ waits in whole milliseconds, so the last one is slept."""
    found = []
    while subscriber.poll(max(0, int(1000 * (until - time.perf_counter())))):
        frames = subscriber.recv_multipart()
        found.append((time.perf_counter(), frames))
    time.sleep(max(0.0, until - time.perf_counter()))
    return found
