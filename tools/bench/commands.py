"""Whole commands, timed from outside."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
import zmq

from cogstream.stream.messages import Status, encode
from cogstream.stream.sockets import listen
from cogstream.tools.bench.timing import Row

_COGSTREAM = [sys.executable, "-m", "cogstream.tools"]


def _timed(*arguments: object) -> tuple[float, float]:
    """A command's seconds, and the most gigabytes that it held."""
    with tempfile.TemporaryFile("w+") as log:
        began, peak = time.perf_counter(), 0
        with subprocess.Popen([*_COGSTREAM, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=log) as process:
            try:
                while process.poll() is None:
                    peak = max(peak, psutil.Process(process.pid).memory_info().rss)
                    time.sleep(min(0.05, (time.perf_counter() - began) / 50))
            finally:
                process.terminate()
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"cogstream {arguments[0]} failed: {log.read()}")
        return time.perf_counter() - began, peak / 1e9


def _watch_up() -> float:
    """Seconds until `watch` prints a message, which is sent as soon as it subscribes."""
    with listen(zmq.XPUB, "tcp://127.0.0.1:*") as socket:
        socket.rcvtimeo, began = 10_000, time.perf_counter()
        command = [*_COGSTREAM, "watch", "--connect", socket.getsockopt_string(zmq.LAST_ENDPOINT)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as watch:
            try:
                socket.recv()
                socket.send_multipart(encode(Status(state="waiting")))
                assert watch.stdout and watch.stdout.readline()
                return time.perf_counter() - began
            finally:
                watch.terminate()


def bench_startup(rounds: int = 7) -> Iterator[Row]:
    yield Row("--help", None, statistics.median(_timed("--help")[0] for _ in range(rounds)), "s", limit=0.3)
    yield Row("watch up", None, statistics.median(_watch_up() for _ in range(rounds)), "s", limit=0.5)


def _train(folder: Path) -> tuple[float, float]:
    stimuli = folder / "train-stimuli.safetensors"
    return _timed("train", folder / "sub-01", "--stimuli", stimuli, "-o", folder / "model", "--device", "cpu")


def bench_subject() -> Iterator[Row]:
    """THINGS-EEG2's size, from raw files. The simulated subject takes 12 GB of temporary disk."""
    with tempfile.TemporaryDirectory() as scratch:
        _timed("simulate", scratch, "--concepts", 1654, "--images", 10, "--sessions", 4, "--test-repetitions", 1)
        seconds, peak = _train(Path(scratch))
    yield Row("train one subject (66,160 trials), live", None, seconds / 60, "min", limit=10)
    yield Row("  its most memory", None, peak, "GB", limit=6)


def bench_lengths() -> Iterator[Row]:
    """Each command on a recording and on one ten times as long. The time must not grow by more."""
    times: dict[str, list[float]] = {}
    for factor in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            sizes = ("--concepts", 50 * factor, "--images", 2, "--test-repetitions", 8 * factor)
            test = (folder / "model", folder / "sub-01", "--gallery", folder / "test-stimuli.safetensors")
            taken = {
                "simulate": _timed("simulate", folder, *sizes),
                "train": _train(folder),
                "decode": _timed("decode", *test),
                "evaluate": _timed("evaluate", *test),
                "audit": _timed("audit", folder / "sub-01"),
            }
        for command, (seconds, _) in taken.items():
            times.setdefault(command, []).append(seconds)
    for command, (short, long) in times.items():
        yield Row(f"{command}, 4,000 trials (400 take {short:.1f} s)", None, long, "s", limit=round(10 * short))
