"""A worker process's entry point, and the supervisor that keeps it alive.

The supervisor holds the diffusion priors in memory and hands them to each process that it starts, so a restarted
worker has the model that is being served, whatever has become of its file. On stdout the worker says that it is alive,
when it is ready, and why it exits. Once nobody reads that it exits, so it cannot outlive its supervisor.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Literal

import msgspec

from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.stream.errors import InputError
from cogstream.tools.threads import in_background

log = logging.getLogger(__name__)

Role = Literal["embeddings", "pictures"]
HEARTBEAT_SECONDS = 0.5  # between a worker's signs of life; also the first pause before a restart
FROZEN_SECONDS = 5.0  # of silence before a warning: ten heartbeats
GIVE_UP_SECONDS = 60.0  # of silence before a restart. A worker that ran for this long also counts as healthy again
MOST_DEATHS = 5  # in a row. With the pause doubling, the last restart comes after 8 s
_USER_ERROR = 2  # the exit status, as for commands


class Assignment(msgspec.Struct, frozen=True):
    """What a worker is to do, and for which `serve`."""

    role: Role
    endpoint: str
    settings: PictureSettings
    keys: str | None = None


class Supervisor:
    """Restarts a worker that dies or freezes. It stops, with `error` set, at a user's mistake or too many deaths."""

    def __init__(self, assignment: Assignment, packed_priors: bytes) -> None:
        self.error: InputError | None = None
        self.is_refused = False  # a user's mistake kept the worker from ever starting
        self.command = [sys.executable, "-P", "-m", __name__, msgspec.json.encode(assignment).decode()]
        self._role, self._packed_priors = assignment.role, packed_priors
        self._ready_since: float | None = None
        self._has_run, self._last_words = False, ""
        self._silence = 0.0  # seconds, counted in waits so that a machine's sleep does not count
        self._deaths: list[str] = []
        self._stopped = threading.Event()

    @property
    def warnings(self) -> list[str]:
        """Sentences for `status`."""
        name, found = f"The worker for {self._role}", []
        if self._deaths:
            times = "once" if len(self._deaths) == 1 else f"{len(self._deaths)} times"
            found.append(f"{name} died and was restarted {times} ({self._deaths[-1]}).")
        if self.error:
            found.append(f"No more {self._role}, since their worker has stopped: {self.error}")
        elif self._is_silent_for(FROZEN_SECONDS):
            found.append(f"{name} has frozen, for {self._silence:.0f} s so far. It will be restarted.")
        elif self._ready_since is None:
            found.append(f"{name} is loading.")
        return found

    def run(self) -> None:
        """Keep a worker running. Returns on `stop`, or with `error` set."""
        deaths_in_a_row = 0
        while not self._stopped.is_set() and (status := self._run_once()) is not None:
            if status == _USER_ERROR:
                self.error, self.is_refused = InputError(self._last_words), not self._has_run
                return
            was_healthy = self._ready_since is not None and time.monotonic() - self._ready_since > GIVE_UP_SECONDS
            deaths_in_a_row = 1 if was_healthy else deaths_in_a_row + 1
            cause = self._last_words or (f"signal {-status}" if status < 0 else f"exit status {status}")
            if deaths_in_a_row == MOST_DEATHS:
                self.error = InputError(
                    f"The worker died {MOST_DEATHS} times in a row ({cause}). The system kills a program when memory "
                    "runs out: close others, or make the pictures elsewhere with --render-bind and `cogstream render`."
                )
                return
            self._deaths.append(cause)
            self._ready_since, self._silence, self._last_words = None, 0.0, ""
            log.warning("The worker for %s died (%s), and is restarted.", self._role, cause)
            self._stopped.wait(HEARTBEAT_SECONDS * 2 ** (deaths_in_a_row - 1))

    def stop(self) -> None:
        """End the worker, which holds nothing that needs saving."""
        self._stopped.set()

    def _run_once(self) -> int | None:
        """Start a process, and return its exit status, or None if it was stopped."""
        priority = getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0)  # on Windows; elsewhere it calls `nice`
        try:
            process = subprocess.Popen(
                self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, creationflags=priority
            )
        except OSError as error:  # such as no memory left
            self._last_words = str(error)
            return 1
        with process, in_background(lambda: self._talk_to(process), process.kill):
            while process.poll() is None:
                if self._stopped.wait(HEARTBEAT_SECONDS):
                    return None
                self._silence += HEARTBEAT_SECONDS
                if self._is_silent_for(GIVE_UP_SECONDS):
                    self._last_words = "it had frozen"
                    process.kill()
        return process.returncode

    def _talk_to(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        with suppress(OSError), process.stdin:  # it may have died already
            process.stdin.write(self._packed_priors)
        for raw in process.stdout:
            self._silence, line = 0.0, raw.decode(errors="replace").strip()
            if line == "ready":
                self._ready_since, self._has_run = time.monotonic(), True
                log.info("The worker for %s is ready.", self._role)
            elif line != "alive":
                self._last_words = line

    def _is_silent_for(self, seconds: float) -> bool:
        """A worker that is loading has five times as long, since an import can hold up every thread."""
        return self._silence > (seconds if self._ready_since else 5 * seconds)


def run_worker(assignment: Assignment) -> None:
    """The main function of a worker process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the supervisor
    if sys.platform != "win32":
        os.nice(10)  # before any thread starts: each has its own niceness on Linux
    supervisor = os.dup(1)
    os.dup2(2, 1)  # whatever a library prints is a log
    logging.basicConfig(format="%(message)s")
    logging.getLogger("cogstream").setLevel(logging.INFO)  # the sizes of downloads

    def say(line: str) -> None:
        try:
            os.write(supervisor, " ".join(line.split()).encode(errors="replace") + b"\n")
        except OSError:
            os._exit(0)

    def beat() -> None:
        while True:
            say("alive")
            time.sleep(HEARTBEAT_SECONDS)

    threading.Thread(target=beat, daemon=True).start()
    try:
        packed_priors = sys.stdin.buffer.read()  # first: on Windows, a read that waits stalls the loading of DLLs
        from cogstream.tools.serving.worker import work

        keys, role = assignment.keys, assignment.role
        work(packed_priors, assignment.endpoint, keys, role, assignment.settings, lambda: say("ready"))
    except InputError as error:
        say(str(error))
        os._exit(_USER_ERROR)
    except Exception as error:
        say(f"{type(error).__name__}: {error}"[:300])
        os._exit(1)


if __name__ == "__main__":
    run_worker(msgspec.json.decode(sys.argv[1], type=Assignment))
