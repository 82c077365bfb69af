"""The rig around a program that is timed: its process, and for a server an amplifier and a subscriber on one clock."""

import os
import socket
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import zmq

from cogstream.decoder.model import Model
from cogstream.stream import lsl
from cogstream.stream.messages import Concepts, decode
from cogstream.stream.sockets import connect
from cogstream.tools.bench.load import Load

COGSTREAM = ("-m", "cogstream.tools")
Command = Callable[
    [Path, str, str], Sequence[object]
]  # a model, a stream's name and an endpoint, to Python's arguments


class Cost(NamedTuple):
    """What a command took."""

    seconds: float
    processor_seconds: float
    gigabytes: float  # the most that it held


@contextmanager
def started(*arguments: object, **environment: str) -> Iterator[Any]:
    """Python with these `arguments`, as a `psutil.Popen`, until the block ends. Its failure is raised then."""
    command, variables = [sys.executable, *map(str, arguments)], os.environ | environment | {"PYTHONUTF8": "1"}
    with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as log:
        with psutil.Popen(command, stdout=log, stderr=log, env=variables) as process:
            try:
                yield process
            finally:
                has_failed = bool(process.poll())
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        if has_failed:
            log.seek(0)
            raise RuntimeError(f"{command} has failed: {log.read()}")


def cost_of(*arguments: object, **environment: str) -> Cost:
    """Run `cogstream` with these `arguments`, looking at it every 20 ms."""
    began, processor, peak = time.perf_counter(), 0.0, 0
    with started(*COGSTREAM, *arguments, **environment) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processor, peak = sum(process.cpu_times()[:2]), max(peak, process.memory_info().rss)
            time.sleep(0.02)
    return Cost(time.perf_counter() - began, processor, peak / 1e9)


def latencies(load: Load, servers: Sequence[tuple[Model, Command]]) -> list[list[tuple[float, Concepts]]]:
    """For each server, its final answers to `load`, each with the milliseconds since its last sample was pushed.

    They take turns while the others are suspended, so that whatever else the machine does meets all alike.
    """
    with ExitStack() as stack:
        rigs = [_Rig(load, model, command, stack) for model, command in servers]
        for turn in range(load.turns):
            for rig in rigs:
                rig.play(turn)
    return [rig.answers() for rig in rigs]


class _Rig:
    """Sends as an actiCHamp does, in float32 microvolts. The markers are numbers, since mne-lsl takes no text."""

    def __init__(self, load: Load, model: Model, command: Command, stack: ExitStack) -> None:
        pylsl, name = lsl.library(), f"cogstream-bench-{uuid.uuid4().hex[:6]}"
        self._outlets = []
        for stream, kind, rate, form, labels, unit in (
            (name, "EEG", load.sfreq, "float32", load.header.ch_names, "microvolts"),
            (f"{name}-markers", "Markers", 0, "int32", ["event"], "none"),
        ):
            info = pylsl.StreamInfo(stream, kind, len(labels), rate, form, stream)
            info.set_channel_labels(list(labels))
            info.set_channel_types("eeg" if rate else "stim")
            info.set_channel_units(unit)
            self._outlets.append(pylsl.StreamOutlet(info))
        self._load, self._read, self._origin = load, load.recording().read, pylsl.local_clock()
        self._pushed: list[float] = []  # when each chunk was, by `time.perf_counter`
        self._received: list[tuple[float, list[bytes]]] = []
        model.save(path := Path(stack.enter_context(tempfile.TemporaryDirectory()), "model"))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            endpoint = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
        self._server = stack.enter_context(started(*command(path, name, endpoint)))
        self._subscriber = stack.enter_context(connect(zmq.SUB, endpoint))
        self._subscriber.subscribe("concepts")
        while self._server.poll() is None and not all(outlet.have_consumers() for outlet in self._outlets):
            time.sleep(0.02)
        time.sleep(0.5)  # for the subscriber to connect

    def play(self, turn: int) -> None:
        """Stream one turn in real time. Messages are decoded later, so that this process is idle meanwhile."""
        load, (eeg, markers), codes = self._load, self._outlets, {e.sample: int(e.text) for e in self._load.events}
        if self._server.poll() is not None:
            return
        self._server.resume()
        began = time.perf_counter()
        for number, start in enumerate(range(turn * load.turn_length, (turn + 1) * load.turn_length, load.chunk), 1):
            microvolts = (1e6 * self._read(start, start + load.chunk)).astype(np.float32)
            self._receive(until=began + number * load.chunk / load.sfreq)
            for sample in codes.keys() & range(start, start + load.chunk):
                # A shade early, since mne-lsl takes the first sample after a marker and not the nearest.
                markers.push_sample([codes[sample]], self._origin + (sample - 0.1) / load.sfreq)
            self._pushed.append(time.perf_counter())
            eeg.push_chunk(microvolts, self._origin + (start + load.chunk - 1) / load.sfreq)
        deadline, n_stimuli = time.perf_counter() + 30, (turn + 1) * len(load.events) // load.turns
        while (
            sum(b'"final":true' in body for _, (_, body) in self._received) < n_stimuli
            and time.perf_counter() < deadline
        ):
            self._receive(until=time.perf_counter() + 0.05)
        self._server.suspend()

    def answers(self) -> list[tuple[float, Concepts]]:
        """All but the first two, which load code."""
        load, found = self._load, []
        for at, frames in self._received:
            if isinstance(answer := decode(frames), Concepts) and answer.final:
                last_sample = load.events[answer.trial].sample + round(answer.window_ms * load.sfreq / 1000)
                found.append((1000 * (at - self._pushed[last_sample // load.chunk]), answer))
        if len(found) != len(load.events):
            raise RuntimeError(f"{len(found)} of {len(load.events)} stimuli were answered, so the timing is void.")
        return found[2:]

    def _receive(self, until: float) -> None:
        """ZeroMQ waits in whole milliseconds, so the last one is slept."""
        while self._subscriber.poll(max(0, int(1000 * (until - time.perf_counter())))):
            frames = self._subscriber.recv_multipart()
            self._received.append((time.perf_counter(), frames))
        time.sleep(max(0.0, until - time.perf_counter()))
