"""The loop of `cogstream record`: a listener, a retimer and a recorder."""

import logging
import math
import re
import threading
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import numpy as np

from cogstream.stream.errors import InputError
from cogstream.stream.lsl.listener import Listener
from cogstream.stream.markers import StimulusFilter
from cogstream.stream.recorder import Recorder
from cogstream.stream.signal import Block, Header
from cogstream.stream.timing.onsets import NO_ONSET
from cogstream.stream.timing.retiming import Retimer, Timing

log = logging.getLogger(__name__)


class Take:
    """One recording: retimes a listener's signal, writes it, and counts what it has kept."""

    def __init__(self, path: Path, timing: Timing, is_stimulus: StimulusFilter) -> None:
        self.recorder = Recorder(path)
        self.seconds = 0.0
        self.markers = self.gaps = self.without_onset = 0
        self._timing, self._is_stimulus = timing, is_stimulus
        self._retimer: Retimer | None = None

    def __str__(self) -> str:
        files = ", ".join(map(str, self.recorder.paths)) or "no file"
        kept = f"Recorded {self.seconds:.0f} s, {self.markers} markers and {self.gaps} gaps to {files}."
        return f"{kept} {self.without_onset} stimuli had no edge." if self.without_onset else kept

    def add(self, items: Iterable[Header | Block]) -> None:
        """Write what a listener hands out."""
        for item in items:
            if isinstance(item, Header):
                self.close()
                self._retimer = Retimer(item, self._timing, self._is_stimulus)
                self.recorder.begin(self._retimer.header)
            elif self._retimer:
                self._write(self._retimer.push(item))
                self.seconds += len(item.samples) / self._retimer.header.sfreq

    def close(self) -> None:
        """Write the markers that still wait for their edges, and close the files."""
        if self._retimer:
            self._write(Block(np.empty((0, len(self._retimer.header.ch_names))), self._retimer.finish()))
        self.recorder.close()

    def _write(self, block: Block) -> None:
        self.recorder.write(block)
        self.markers += len(block.events)
        self.without_onset += sum(event.problem == NO_ONSET for event in block.events)
        self.gaps += sum(gap.start > 0 for gap in block.gaps)


def record(stop: threading.Event, take: Take, listener: Listener, seconds: float | None = None) -> None:
    """Record until `stop` is set or `seconds` of signal are kept. Each piece of news is said once, while it lasts."""
    told: dict[str, str] = {}
    with closing(take):
        try:
            while not stop.is_set() and take.seconds < (math.inf if seconds is None else seconds):
                take.add(listener.poll())
                if take.recorder.problem:
                    raise InputError(take.recorder.problem)
                lines = [
                    take.recorder.paths and "Ctrl-C stops it.",
                    listener.waiting_for,
                    *listener.warnings,
                    take.without_onset and "Some stimuli have no edge, and will be dropped. Check the --onsets sensor.",
                ]
                news = {re.sub(r"\d", "", str(line)): str(line) for line in lines if line}  # their figures keep moving
                for key in [key for key in news if key not in told]:
                    log.info("%s", news[key])
                told = news
        finally:
            take.add(listener.close())
