"""Pulling from LSL streams, with their stamps on this machine's clock: any one stream, and a task's markers."""

import logging
import math
import socket
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from cogstream.stream import lsl
from cogstream.stream.readers.sources import MarkerReader, Rows, Source
from cogstream.stream.signal import Stamps
from cogstream.stream.timing.aligner import Mark

log = logging.getLogger(__name__)

StreamInfo = Any  # pylsl's
Pulled = tuple[NDArray[Any], Stamps]

_TIMEOUT = 5.0  # seconds for an outlet to answer, on a busy machine too
_SYNC_EVERY = 2.0  # seconds, which is how often liblsl measures the offset anew
_SAME_CLOCK = 0.01  # seconds; on one host, a smaller offset is only the noise of measuring it
_REMEMBERED = 60.0  # seconds for which a warning outlasts its cause, so that an operator sees it


class Inlet:
    """One stream. Its methods raise `ConnectionError` once the outlet has closed, or if it does not answer.

    liblsl's own recovery is off: it would hide a restart, after which the channels may be others.
    """

    def __init__(self, found: StreamInfo) -> None:
        pylsl = lsl.library()
        self._errors = (pylsl.util.LostError, pylsl.util.TimeoutError)
        kept = 120 if found.nominal_srate() else 2000  # seconds, or else hundreds of samples
        self._inlet = pylsl.StreamInlet(found, max_buflen=kept, recover=False, as_numpy=True)
        self.uid: str = found.uid()  # new for each outlet
        self.host: str = found.hostname()
        self.device: tuple[str, str, str] = found.name(), self.host, found.source_id()  # the same after a restart
        self.created: float = found.created_at()  # on the host's clock
        self.closed = self.is_draining = False
        self.drained: deque[tuple[Rows, Stamps]] = deque(maxlen=200_000)  # as many markers as liblsl would keep
        self._is_here = self.host == socket.gethostname()
        self.offset = 0.0 if self._is_here else math.nan  # seconds from the sender's clock to ours
        self._synced = -math.inf
        self.source = Source.from_xml(ElementTree.fromstring(self._call(self._inlet.info, _TIMEOUT).as_xml()))

    def open(self) -> None:
        """Subscribe. What the outlet sent before now is not to be had."""
        with suppress(*self._errors):
            self._inlet.time_correction(0.0)  # starts the measurement that `sync` waits for
        self._call(self._inlet.open_stream, _TIMEOUT)

    def sync(self) -> None:
        """Follow the sender's clock. Only the first call waits, for up to a second."""
        if time.monotonic() - self._synced > _SYNC_EVERY:
            offset = self._call(self._inlet.time_correction, _TIMEOUT)
            self.offset = 0.0 if self._is_here and abs(offset) < _SAME_CLOCK else offset
            self._synced = time.monotonic()

    def available(self) -> int:
        """How many samples can be pulled without waiting."""
        return int(self._inlet.samples_available())

    def pull(self, count: int, timeout: float = 0.0, least: int | None = None) -> Pulled:
        """Up to `count` samples, waiting up to `timeout` for `least` of them, or else for all.

        The stamps are on the sender's clock: add `offset`.
        """
        pulled: Pulled = self._call(self._inlet.pull_chunk, timeout, count, None, least, True)
        return pulled

    def drain(self) -> None:
        """Subscribe, and from now on move each sample to `drained` as soon as it comes.

        Once an outlet has closed, liblsl gives up none of what it still holds, and a task's last markers would be lost.
        """
        self.open()
        self.is_draining = True
        threading.Thread(target=self._keep_pulling, name="lsl-markers", daemon=True).start()

    def close(self) -> None:
        """Unsubscribe."""
        self.closed = True
        self._inlet.close_stream()

    def _keep_pulling(self) -> None:
        with suppress(ConnectionError):
            while not self.closed:
                sample, stamp = self._call(self._inlet.pull_sample, 0.5)  # it holds the GIL more briefly than `pull`
                if stamp is not None:
                    self.drained.append(([sample], np.array([stamp])))
                if self.available():
                    self.drained.append(self.pull(256))
        self.is_draining = False

    def _call(self, function: Any, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except self._errors as error:
            self.closed = True
            raise ConnectionError from error


def inlets_for(found: Iterable[StreamInfo]) -> list[Inlet]:
    """An inlet, not yet open, for each of the streams that gives its description."""
    inlets = []
    for info in found:
        with suppress(ConnectionError, ElementTree.ParseError, ValueError):
            inlets.append(Inlet(info))
    return inlets


class MarkerStream:
    """The markers of one task, from every open outlet of its name.

    A restarted task's old outlet may linger, and nothing tells that it is dead.
    """

    def __init__(self) -> None:
        self.heard = -math.inf  # when a marker last came, or an outlet was opened
        self._name = ""
        self._readers: dict[Inlet, MarkerReader] = {}
        self._newest_speaker = -math.inf  # when the newest outlet that has sent a marker was created
        self._lost = self._returned = self._doubled = -math.inf
        self._away = 0.0

    @property
    def connected(self) -> bool:
        """Whether any outlet is open."""
        return bool(self._readers)

    def add(self, inlets: Sequence[Inlet], now: float) -> None:
        """Listen to more outlets, whose `inlets` are draining."""
        if self._name:
            self._away, self._returned = now - (self.heard if self._readers else self._lost), now
        self._readers |= {inlet: MarkerReader(inlet.source) for inlet in inlets}
        self._name, self.heard = inlets[0].source.name, now
        log.info("Markers: %s", inlets[0].source)

    def take(self, now: float) -> Iterator[Mark]:
        """The text and time of each marker since the last call."""
        for inlet, reader in list(self._readers.items()):
            has_ended, marks = not inlet.is_draining, []
            while inlet.drained:
                samples, stamps = inlet.drained.popleft()
                marks += reader.push(samples, stamps + inlet.offset, now)
            marks += reader.push((), np.empty(0), math.inf if has_ended else now)
            if marks:
                self._doubled = now if inlet.created < self._newest_speaker else self._doubled
                self.heard, self._newest_speaker = now, max(inlet.created, self._newest_speaker)
                yield from marks
            if has_ended:
                del self._readers[inlet]
                self._lost = now
            elif not inlet.closed:
                with suppress(ConnectionError):
                    inlet.sync()

    def warnings(self, now: float) -> Iterator[str]:
        """Sentences for the operator."""
        if self._name and not self._readers:
            yield f"The marker stream {self._name} has gone, so no trials arrive."
        elif now - self._returned < _REMEMBERED:
            yield (
                f"The marker source was away for up to {max(self._away, 1):.0f} s, and {self._name} is back. Markers "
                "that it sent in its first quarter of a second may be lost: have it call wait_for_consumers() first."
            )
        if now - self._doubled < _REMEMBERED:
            yield f"Two programs send markers as {self._name}, and both are decoded. Stop one."
