"""Moves markers to the moment at which their stimuli reached the screen. No I/O.

A signal's `Header` says what has been done to its markers already, so retiming it again moves nothing twice.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from cogstream.stream import channels
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Block, Event, Header
from cogstream.stream.timing.onsets import Onsets

HELD = "held"  # the problem of a marker that only repeats the one before: it is no new stimulus
_REPEAT = 0.04  # seconds within which a marker is a repeat: two frames at 60 Hz, but not 20 stimuli a second


@dataclass(frozen=True)
class Timing:
    """A stimulus is at its edge on the channel `onsets`, or else at its marker, plus `delay_ms`.

    None leaves either open, and an empty `onsets` says that there is no such channel.
    """

    delay_ms: float | None = None
    onsets: str | None = None

    @classmethod
    def of(cls, header: Header) -> "Timing":
        """What has been applied to a signal's markers."""
        return cls(header.delay_ms, header.onsets)

    def otherwise(self, other: "Timing") -> "Timing":
        """This timing, with what it leaves open taken from `other`.

        A delay that was counted from the markers, or from another channel, says nothing about this one's edges.
        """
        if self.onsets and not _same_channel(self.onsets, other.onsets):
            return self
        delay_ms = other.delay_ms if self.delay_ms is None else self.delay_ms
        onsets = other.onsets if self.onsets is None else self.onsets
        return Timing(delay_ms, onsets)


class Retimer:
    """Gives one signal's events the `timing`. A marker that is sent on every frame keeps only its first time.

    Attributes
    ----------
    header : Header
        Describes the blocks that come out.
    """

    def __init__(self, header: Header, timing: Timing, is_stimulus: Callable[..., object]) -> None:
        timing = timing.otherwise(Timing.of(header))
        self.header = replace(header, delay_ms=timing.delay_ms)
        self._applied = round((header.delay_ms or 0) * header.sfreq / 1000)
        self._wanted = round((timing.delay_ms or 0) * header.sfreq / 1000)
        self._previous = Event(0, "", -math.inf)
        self._onsets: Onsets | None = None
        if timing.onsets and not _same_channel(timing.onsets, header.onsets):
            self._column = _column_of(timing.onsets, header)
            self._onsets = Onsets(header.sfreq, is_stimulus)
            name = header.ch_names[self._column]
            self.header = replace(self.header.with_auxiliary({name: "it times the stimuli"}), onsets=name)
        if header.span and self._wanted != self._applied:
            raise InputError(f"{header.name} is already cut into epochs, so --delay cannot move them.")

    def push(self, block: Block) -> Block:
        """The same samples, with the events whose time is now known. With `onsets`, that takes up to 260 ms."""
        if not block.events and not self._onsets:
            return block
        events = self._shifted(list(map(self._unless_repeated, block.events)), -self._applied)
        if self._onsets:
            events = self._onsets.push(block.samples[:, self._column], events)
        return Block(block.samples, self._shifted(events, self._wanted), block.gaps)

    def finish(self) -> list[Event]:
        """The events that still wait, when the signal ends or stalls. Blocks may follow."""
        return self._shifted(self._onsets.finish(), self._wanted) if self._onsets else []

    def _unless_repeated(self, event: Event) -> Event:
        previous, self._previous = self._previous, event
        is_repeat = event.text == previous.text and abs(event.time - previous.time) < _REPEAT
        return event._replace(problem=HELD) if is_repeat and not event.problem and not self.header.span else event

    def _shifted(self, events: list[Event], shift: int) -> list[Event]:
        return [event.moved(shift, self.header.sfreq) for event in events] if shift else events


def _same_channel(name: str, other: str | None) -> bool:
    return channels.canonical(name) == channels.canonical(other or "")


def _column_of(name: str, header: Header) -> int:
    if header.span:
        raise InputError(f'{header.name} is already cut into epochs, so {name} cannot time them. Give --onsets "".')
    for column, channel in enumerate(header.ch_names):
        if _same_channel(name, channel):
            return column
    likeliest = ", ".join(header.auxiliary or header.ch_names[-8:])
    raise InputError(
        f"{header.name} has no channel {name} to take the onsets from. Its channels include {likeliest}. "
        'Name one with --onsets CHANNEL, or give --onsets "" to keep the markers\' own times.'
    )
