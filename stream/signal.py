"""A signal as everything after the sample clock sees it: numbered samples, events at sample numbers, and gaps.

Live streams and files both become a `Header` and a series of `Block`s, so one code serves both.
"""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cogstream.stream.errors import InputError

MAX_CHANNELS = 1024  # four times the densest cap
MIN_SFREQ, MAX_SFREQ = 50.0, 20_000.0  # Hz: enough for an evoked response, and above any EEG amplifier's usual rates
MAX_VALUES = 5_000_000  # channels × rate, at which the epocher's buffer is a gigabyte
VALUES_AT_ONCE = 250_000  # of a recording: they fit in a core's cache, and outweigh the cost of a call into MNE
_NOTED = (
    "span",
    "preprocessed",
    "simulated",
    "bads",
    "stamps_late_ms",
    "delay_ms",
    "onsets",
    "highpass",
    "lowpass",
    "notch",
    "reference",
)

Samples = NDArray[np.float64]  # (n_samples, n_channels), in volts unless preprocessed
Stamps = NDArray[np.float64]  # (n_samples,), in seconds
Whitening = Literal["epochs", "repetitions"]


@dataclass(frozen=True)
class Header:
    """What a signal's channels are, and what has been done to it."""

    name: str
    ch_names: tuple[str, ...]
    sfreq: float
    span: tuple[int, int] | None = None  # for epochs laid back to back: samples before onset, and from onset on
    preprocessed: Whitening | None = None  # baselined and whitened already, by a covariance taken over these
    simulated: bool = False
    auxiliary: tuple[str, ...] = ()  # those of `ch_names` that are not EEG; their values are as sent
    bads: tuple[str, ...] = ()  # EEG channels that the file marks as bad
    triggers: tuple[str, ...] = ()  # those of `auxiliary` that carry codes
    reasons: tuple[tuple[str, str], ...] = field(default=(), compare=False)  # see `left_out`
    # Where a file's electrodes are, by name: (x, y, z) in metres, in MNE's head frame. Empty if it does not say.
    positions: Mapping[str, tuple[float, float, float]] = field(default_factory=dict, compare=False, repr=False)
    stamps_late_ms: float = 0.0  # how far the samples' own time stamps, if they had any, lie after the sample clock
    # What was done to the signal and its markers before it came here. None stands for nothing, or nothing known.
    delay_ms: float | None = None  # how far the markers have been moved, for the display's lag
    onsets: str | None = None  # the channel whose edges gave the markers their times
    highpass: float | None = None  # Hz
    lowpass: float | None = None
    notch: float | None = None
    reference: str | None = None  # `average`, electrodes joined by `+`, or `unknown` for a new one that is not named

    def __post_init__(self) -> None:
        if not 1 <= len(self.ch_names) <= MAX_CHANNELS:
            raise InputError(f"{self.name} has {len(self.ch_names)} channels; cogstream takes 1 to {MAX_CHANNELS}.")
        if not MIN_SFREQ <= self.sfreq <= MAX_SFREQ:
            raise InputError(
                f"{self.name} is sampled at {self.sfreq:g} Hz; cogstream takes {MIN_SFREQ:g} to {MAX_SFREQ:g} Hz."
            )
        if len(self.ch_names) * self.sfreq > MAX_VALUES:
            raise InputError(f"{self.name} has over {MAX_VALUES:,} values a second. Lower its rate or channel count.")

    @property
    def eeg_names(self) -> tuple[str, ...]:
        """The electrodes, bad ones included."""
        return tuple(name for name in self.ch_names if name not in self.auxiliary)

    @property
    def left_out(self) -> dict[str, str]:
        """Each auxiliary or bad channel, with why it is so in a few words."""
        reasons = dict.fromkeys(self.bads, "marked bad") | dict.fromkeys(self.auxiliary, "not EEG")
        reasons |= {name: reason for name, reason in self.reasons if name in reasons}
        return {name: reasons[name] for name in self.ch_names if name in reasons}

    def with_auxiliary(self, reasons: Mapping[str, str]) -> "Header":
        """This header with more channels that are not EEG, each for its reason."""
        auxiliary = tuple(name for name in self.ch_names if name in reasons or name in self.auxiliary)
        bads = tuple(name for name in self.bads if name not in auxiliary)
        return replace(self, auxiliary=auxiliary, bads=bads, reasons=(*self.reasons, *reasons.items()))

    def with_bads(self, reasons: Mapping[str, str]) -> "Header":
        """This header with more bad electrodes, each for its reason. Channels that are not EEG are passed over."""
        reasons = {name: reason for name, reason in reasons.items() if name not in self.auxiliary}
        bads = tuple(name for name in self.ch_names if name in reasons or name in self.bads)
        return replace(self, bads=bads, reasons=(*self.reasons, *reasons.items()))

    def notes(self) -> str:
        """What LSL and BrainVision have no field for, as one line of JSON. Fields at their defaults are left out."""
        values = {key: getattr(self, key) for key in _NOTED}
        return json.dumps({key: value for key, value in values.items() if value != getattr(Header, key)})


def read_notes(notes: str) -> dict[str, Any]:
    """The `Header` fields in the result of `Header.notes`."""
    try:
        noted = {key: value for key, value in json.loads(notes or "{}").items() if key in _NOTED}
    except (ValueError, AttributeError) as error:
        raise InputError(f"The notes that cogstream keeps with this signal are damaged: {error}.") from error
    return {key: tuple(value) if isinstance(value, list) else value for key, value in noted.items()}


class Event(NamedTuple):
    """A marker at a sample. With a `problem`, the reason for its drop, `sample` only says about when it came."""

    sample: int
    text: str
    time: float
    problem: str | None = None

    def moved(self, shift: int, sfreq: float) -> "Event":
        """The same marker, `shift` samples later."""
        return Event(self.sample + shift, self.text, self.time + shift / sfreq, self.problem)


class Gap(NamedTuple):
    """The signal is broken somewhere from `start` to `stop`. If they are equal, just before that sample."""

    start: int
    stop: int


class Block(NamedTuple):
    """The next samples, with the events and gaps that became known. An event may lie in an earlier block."""

    samples: Samples
    events: Sequence[Event] = ()
    gaps: Sequence[Gap] = ()


@dataclass(frozen=True)
class Recording:
    """A stored signal. `events` and `gaps` are in sample order, and an event's time is sample / sfreq."""

    header: Header
    n_samples: int
    read: Callable[[int, int], Samples]  # samples from start up to stop
    events: Sequence[Event]
    gaps: Sequence[Gap] = ()
    session: str | None = None  # `sub-XX/ses-YY` or `sub-XX`, where the file's name or its folders say so
    ordered: bool = True  # False when the trials are not in the order in which they were shown
    things: bool = False  # laid out as THINGS-EEG2
    stamps: Stamps | None = field(default=None, compare=False, repr=False)  # the samples' own, if they had any

    @property
    def subject(self) -> str | None:
        """`sub-XX`, where the `session` is known."""
        return self.session.partition("/")[0] if self.session else None

    def blocks(self, size: int | None = None) -> Iterator[Block]:
        """The whole recording, `size` samples at a time."""
        size = size or VALUES_AT_ONCE // len(self.header.ch_names)
        event_samples, gap_starts = [event.sample for event in self.events], [gap.start for gap in self.gaps]
        events_sent = gaps_sent = 0
        for start in range(0, self.n_samples, size):
            stop = min(start + size, self.n_samples)
            n_events = bisect_left(event_samples, stop) if stop < self.n_samples else len(self.events)
            n_gaps = bisect_left(gap_starts, stop)
            yield Block(self.read(start, stop), self.events[events_sent:n_events], self.gaps[gaps_sent:n_gaps])
            events_sent, gaps_sent = n_events, n_gaps
