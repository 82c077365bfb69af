"""Finds and opens the streams that a listener lacks, beside the listening.

LSL announces nothing: a new outlet is found only by asking, and what it sends before it is opened is lost. So while a
stream is awaited, the looks for it overlap.
"""

import math
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

from cogstream.stream import lsl
from cogstream.stream.errors import InputError
from cogstream.stream.lsl.inlets import Inlet, StreamInfo, inlets_for
from cogstream.stream.readers.columns import trigger_channel
from cogstream.stream.readers.sources import Check, choose_eeg, choose_markers

Look = Future[list[StreamInfo]]
Opened = tuple[Inlet | None, list[Inlet]]  # an EEG stream, and outlets of the marker stream

TICK = 0.1  # seconds: the longest that a listener blocks, and so the longest that a marker or a stop goes unseen
_LOOK = 0.56  # seconds: liblsl asks its `KnownPeers` only after half a second
_OFTEN = 0.15  # seconds between urgent looks. Each holds one of the 32 ports that outlets need too, so no more often
_SELDOM = 2.0  # and between those for a task that may have been restarted


@dataclass(frozen=True)
class Wanted:
    """What to listen to. `check` runs before a stream is opened, and `channels` renames the stream's."""

    eeg: str | None = None
    markers: str | None = None
    check: Check | None = None
    channels: str | None = None
    needs_markers: bool = True


def look_ahead() -> Look:
    """Start a look now, for a `Listener` that will be made later, such as once a model has loaded."""
    thread = ThreadPoolExecutor(1, "lsl-search")
    look = thread.submit(lsl.library().resolve_streams, _LOOK)
    thread.shutdown(wait=False)
    return look


class Search:
    """Looks for streams on threads of its own.

    Attributes
    ----------
    wanted : Wanted
        It gets the streams' names once they are chosen: only those are taken again.
    outlook : str
        What the last look saw, as a sentence.
    """

    def __init__(self, wanted: Wanted, first_look: Look | None = None) -> None:
        self.wanted, self.outlook = wanted, ""
        self._first_look = first_look
        self._most_at_once = math.ceil(_LOOK / _OFTEN) + 1
        self._threads = ThreadPoolExecutor(self._most_at_once, "lsl-search")
        self._looks: deque[Future[None]] = deque()
        self._last_start = -math.inf
        self._closed = threading.Event()
        self._for_eeg, self._for_markers = True, False
        self._results: deque[Opened | InputError] = deque()
        self._choosing = threading.Lock()  # for the rest
        self._in_sight: list[Inlet] = []
        self._eeg: Inlet | None = None
        self._markers: list[Inlet] = []

    def keep_looking(self, for_eeg: bool, for_markers: bool, is_urgent: bool) -> None:
        """Start a look if one is due before the next call, which is to come within a `TICK`."""
        self._for_eeg, self._for_markers, now = for_eeg, for_markers, time.monotonic()
        start = max(now, self._last_start + (_OFTEN if is_urgent else _SELDOM))
        while self._looks and self._looks[0].done():
            self._looks.popleft().result()  # a fault in it must not pass unseen
        if (for_eeg or for_markers) and start <= now + TICK and len(self._looks) < self._most_at_once:
            self._looks.append(self._threads.submit(self._look, start, self._first_look))
            self._last_start, self._first_look = start, None

    def result(self) -> Opened:
        """The next of what has been opened. Until there has been an EEG stream, a wrong or doubled one is an error."""
        result = self._results.popleft() if self._results else (None, [])
        if isinstance(result, InputError):
            raise result
        return result

    def close(self) -> None:
        """Stop looking, and close what has been opened."""
        self._closed.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        for inlet in filter(None, (self._eeg, *self._markers)):
            inlet.close()

    def _look(self, start: float, earlier: Look | None) -> None:
        if self._closed.wait(start - time.monotonic()):
            return
        seen = earlier.result() if earlier else lsl.library().resolve_streams(_LOOK)
        with self._choosing:
            if not self._closed.is_set():
                known = {inlet.uid: inlet for inlet in (*self._in_sight, *self._markers) if not inlet.closed}
                new = inlets_for(info for info in seen if info.uid() not in known)
                self._in_sight = [known[info.uid()] for info in seen if info.uid() in known] + new
                self._take_from(self._in_sight)
            if self._closed.is_set():  # meanwhile
                self.close()

    def _take_from(self, inlets: list[Inlet]) -> None:
        try:
            eeg = self._choose_eeg(inlets) if self._for_eeg else None
            markers = self._choose_markers(inlets, eeg or self._eeg) if self._for_markers else []
        except InputError as error:
            self.outlook = str(error)
            if self._eeg is None:  # a session under way goes on
                self._results.append(error)
            return
        if eeg or markers:
            self.outlook = "Connecting."
            self._results.append(self._open(eeg, markers))
        elif not self._results:
            self.outlook = f"In sight: {'; '.join(sorted(str(inlet.source) for inlet in inlets)) or 'nothing'}."

    def _choose_eeg(self, inlets: list[Inlet]) -> Inlet | None:
        """The EEG stream, unless it is the one that is open. A restarted app may not have closed its old outlet."""
        wanted, current = self.wanted, self._eeg
        if current:
            newest = {each.device: each.created for each in sorted((*inlets, current), key=lambda each: each.created)}
            inlets = [inlet for inlet in inlets if inlet.created == newest[inlet.device]]
        source = choose_eeg([inlet.source for inlet in inlets], wanted.eeg, wanted.check, wanted.channels)
        chosen = next((inlet for inlet in inlets if inlet.source is source), None)
        if chosen is None or (current and not current.closed and current.uid == chosen.uid):
            return None
        header = chosen.source.header(wanted.channels)
        if wanted.check:
            wanted.check(header)
        return chosen

    def _choose_markers(self, inlets: list[Inlet], eeg: Inlet | None) -> list[Inlet]:
        """The outlets of the marker stream that are not yet open. Those of one name on one machine are one stream."""
        self._markers = [inlet for inlet in self._markers if not inlet.closed]
        name = self.wanted.markers
        if eeg is None or (name and trigger_channel(eeg.source.header(self.wanted.channels), name) is not None):
            return []
        if self._markers:
            others = [inlet for inlet in inlets if inlet.host == self._markers[0].host and inlet not in self._markers]
            return [inlet for inlet in others if inlet.source.name == name and not inlet.source.says_eeg]
        distinct = dict.fromkeys((inlet.source, inlet.host) for inlet in inlets)
        source = choose_markers([source for source, _ in distinct], name, eeg.source.name)
        return [inlet for inlet in inlets if inlet.source == source]

    def _open(self, eeg: Inlet | None, markers: list[Inlet]) -> Opened:
        """Subscribe to all before reading any clock, which takes a moment."""
        opened = []
        for inlet in markers:
            with suppress(ConnectionError):
                inlet.drain()
                opened.append(inlet)
        if eeg:
            with suppress(ConnectionError):
                eeg.open()
                eeg.sync()
                self._eeg, self.wanted = eeg, replace(self.wanted, eeg=eeg.source.name)
        for inlet in opened:
            self._markers.append(inlet)
            self.wanted = replace(self.wanted, markers=inlet.source.name)
            with suppress(ConnectionError):  # a task may be over already, and its markers still count
                inlet.sync()
        return eeg if eeg is self._eeg else None, opened
