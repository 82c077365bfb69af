"""LSL streams, live or in an XDF file: what one says of itself, which to take, and the markers in one. No I/O."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from cogstream.stream import channels
from cogstream.stream.errors import InputError
from cogstream.stream.markers import MAX_LIST_LENGTH
from cogstream.stream.readers import columns
from cogstream.stream.signal import Header, Stamps, read_notes
from cogstream.stream.timing.aligner import Mark
from cogstream.stream.timing.triggers import Triggers

ANSWERS_TYPE = "cogstream-answers"  # the type of our own outlet, which is never taken for markers
Check = Callable[[Header], object]  # raises InputError for a source that cannot be used
Rows = Sequence[Sequence[Any]] | NDArray[Any]  # (samples, columns), of numbers, text or bytes

_MARKER_TYPE = re.compile(r"marker|annotation|event|trigger|stim", re.IGNORECASE)
_EEG_TYPE = re.compile(r"eeg|exg", re.IGNORECASE)
_OTHER_TYPE = re.compile(r"stim|trig|misc", re.IGNORECASE)  # besides the words that are no electrode's name
_CODE_LABELS = (r".*(value|code)", r"(marker|trigger|event|stimulus|label)s?([ _]?(id|name))?")  # best first
_COUNTING_LABEL = re.compile(r"time|stamp|count|index|frame|duration|latency", re.IGNORECASE)
_VOLTS = {  # mne-lsl gives a unit as a power of ten
    **dict.fromkeys(("v", "volt", "volts", "0"), 1.0),
    **dict.fromkeys(("mv", "millivolt", "millivolts", "-3"), 1e-3),
    **dict.fromkeys(("nv", "nanovolt", "nanovolts", "-9"), 1e-9),
}
_ENOUGH = 8  # samples whose spacing shows whether a stream is a sampled line, in spite of a stall
_PATIENCE = 0.5  # seconds that the first markers wait for those: less than any epoch lasts


@dataclass(frozen=True)
class Source:
    """A stream's description. `labels`, `kinds` and `scales` have an entry for each channel."""

    name: str
    type: str
    sfreq: float  # 0 for an irregular stream
    is_text: bool
    labels: tuple[str, ...]
    kinds: tuple[str, ...]
    scales: tuple[float, ...]  # volts for each unit that is sent
    notes: str  # the `Header.notes` of a stream that cogstream sends

    @classmethod
    def from_xml(cls, info: ElementTree.Element) -> "Source":
        """Read a stream's `<info>`. A unit that is not known counts as microvolts."""
        count = int(info.findtext("channel_count") or 0)
        listed = (info.findall("desc/channels/*") or info.findall("desc/channel"))[:count]
        listed += [ElementTree.Element("channel")] * (count - len(listed))
        channel_format = _field(info, "channel_format")
        scales = [_VOLTS.get(_field(channel, "unit").casefold(), 1e-6) for channel in listed]
        if channel_format.startswith("int"):  # only integers are counts that need the amplifier's factor
            shared = _field(info, "desc//scalingfactor", "desc//scaling_factor") or "1"
            factors = [float(_field(channel, "scalingfactor", "scaling_factor") or shared) for channel in listed]
            scales = np.multiply(scales, factors).tolist()
        return cls(
            name=info.findtext("name") or "",
            type=_field(info, "type"),
            sfreq=float(info.findtext("nominal_srate") or 0),
            is_text=channel_format == "string",
            labels=tuple(_field(channel, "label", "name") or f"Ch{k}" for k, channel in enumerate(listed, 1)),
            kinds=tuple(_field(channel, "type") for channel in listed),
            scales=tuple(scales),
            notes=_field(info, "desc/cogstream"),
        )

    def __str__(self) -> str:
        rate = f"{self.sfreq:g} Hz" if self.sfreq else "irregular"
        return f"{self.name} ({self.type or 'no type'}, {len(self.labels)} channels, {rate})"

    @property
    def is_signal(self) -> bool:
        """Whether it is regularly sampled numbers that are not typed as markers."""
        return self.sfreq > 0 and not self.is_text and not _MARKER_TYPE.search(self.type)

    @property
    def says_eeg(self) -> bool:
        """Whether it is a signal of the type EEG."""
        return self.is_signal and bool(_EEG_TYPE.fullmatch(self.type))

    def header(self, names: str | None = None) -> Header:
        """The stream as a signal, with `--channels` applied. Where some channels are typed as EEG, no other type is."""
        ch_names = channels.rename(self.labels, names, self.name)
        if any(map(_EEG_TYPE.match, self.kinds)):
            other_types = ["" if _EEG_TYPE.match(kind) else kind for kind in self.kinds]
        else:
            other_types = [kind if _OTHER_TYPE.match(kind) or not channels.is_eeg(kind) else "" for kind in self.kinds]
        header = columns.by_label(Header(self.name, ch_names, self.sfreq, **read_notes(self.notes)), other_types)
        unlabelled = [name for k, name in enumerate(ch_names, 1) if name == f"Ch{k}" and name not in header.auxiliary]
        if len(unlabelled) < len(header.eeg_names) / 4:
            return header.with_auxiliary(dict.fromkeys(unlabelled, "no label, unlike the electrodes"))
        return header


def _field(element: ElementTree.Element, *paths: str) -> str:
    """The text at the first of `paths` that has any."""
    return next(filter(None, map(element.findtext, paths)), "").strip()


def choose_eeg(
    sources: Sequence[Source], name: str | None, check: Check | None = None, names: str | None = None
) -> Source | None:
    """The stream called `name`, or else the one that passes `check`, or else the one that is EEG by type or labels."""
    signals = [source for source in sources if source.is_signal and name in (None, source.name)]
    if name is None:
        fitting = [source for source in signals if check and _passes(source, check, names)]
        signals = fitting or [source for source in signals if source.says_eeg] or list(filter(_has_electrodes, signals))
    elif not signals and any(source.name == name for source in sources):
        raise InputError(f"{name} is not a regularly sampled signal. Name the EEG stream with --eeg.")
    return _only(signals, "EEG", "--eeg")


def choose_markers(sources: Sequence[Source], name: str | None, eeg: str) -> Source | None:
    """The stream called `name`, or else the one named after the stream `eeg`, or else the one that carries markers."""
    named = [source for source in sources if source.type != ANSWERS_TYPE and name in (None, source.name)]
    irregular = [source for source in named if not source.is_signal]
    if name is not None:  # it may be a trigger port that is sampled as a signal
        return _only(irregular or [source for source in named if source.name != eeg], "marker", "--markers")
    own = [source for source in irregular if source.name == f"{eeg}-markers"]
    of_other_signals = {f"{source.name}-markers" for source in sources if source.is_signal}
    free = [source for source in irregular if source.name not in of_other_signals]
    typed = [source for source in free if _MARKER_TYPE.search(source.type)]
    return _only(own or typed or [source for source in free if source.is_text], "marker", "--markers")


def _passes(source: Source, check: Check, names: str | None) -> bool:
    try:
        check(source.header(names))
    except InputError:
        return False
    return True


def _has_electrodes(source: Source) -> bool:
    n_electrodes = sum(channels.is_electrode(label) or channels.is_exg(label) for label in source.labels)
    return channels.is_eeg(source.type) and n_electrodes > len(source.labels) / 2


def _only(candidates: Sequence[Source], what: str, flag: str) -> Source | None:
    """The one candidate, if any. Of several, none is guessed."""
    if len(candidates) > 1:
        share_a_name = len({source.name for source in candidates}) == 1
        fix = "Stop or rename all but one." if share_a_name else f"Name one with {flag} NAME."
        raise InputError(
            f"There are {len(candidates)} {what} streams: {'; '.join(sorted(map(str, candidates)))}. {fix}"
        )
    return candidates[0] if candidates else None


class MarkerReader:
    """Reads the markers of one stream, in pieces of any size.

    An irregular stream has a marker in every sample. One that declares a rate is either sparse all the same, or a
    sampled line, whose markers are its changes: its first samples tell which.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._is_annotations = source.type.casefold() == "annotations" and not source.is_text
        self._is_line: bool | None = None if source.sfreq and not self._is_annotations else False
        self._held: list[tuple[Any, float]] = []  # the first samples and their stamps, until that is known
        self._held_until = math.inf
        self._columns = _labelled_columns(source.labels)  # those that may hold the code; the first is read
        self._first_rows: list[Any] = []
        self._triggers = Triggers(source.sfreq or 1.0)
        self._earlier_stamps: Stamps = np.empty(0)  # a line's first, and its latest
        self._last_text = ""

    def push(self, samples: Rows, stamps: Stamps, now: float = math.inf) -> list[Mark]:
        """The markers that are now known. `now` is the caller's clock in seconds, or infinite if no more will come."""
        if self._is_line is None and (self._held or len(stamps)):
            self._held += zip(samples, stamps.tolist(), strict=True)
            self._held_until = min(self._held_until, now + _PATIENCE)
            if len(self._held) < _ENOUGH and now < self._held_until:
                return []
            samples, stamps = [row for row, _ in self._held], np.array([stamp for _, stamp in self._held])
            longest = min(0.05, 4 / self._source.sfreq)  # no line is sampled under 20 Hz
            self._is_line = len(stamps) >= _ENOUGH and bool(np.median(np.diff(stamps)) < longest)
        if not len(stamps):
            return []
        if self._is_annotations:  # mne-lsl's player: a column for each text
            return [(self._source.labels[k], float(stamps[row])) for row, k in np.argwhere(np.asarray(samples))]
        return self._texts(samples, stamps) if self._source.is_text else self._numbers(samples, stamps)

    def _texts(self, samples: Rows, stamps: Stamps) -> list[Mark]:
        marks = []
        for sample, stamp in zip(samples, stamps.tolist(), strict=True):
            sent = sample[self._columns[0]]
            text = sent.decode(errors="replace") if isinstance(sent, bytes) else sent
            if not self._is_line or text not in ("", self._last_text):
                marks.append((text[: MAX_LIST_LENGTH + 1], stamp))  # cut, but still seen to be too long
            self._last_text = text
        return marks

    def _numbers(self, samples: Rows, stamps: Stamps) -> list[Mark]:
        if len(self._columns) > 1 and len(self._first_rows) < 4 * _ENOUGH:  # no label tells them apart
            self._first_rows.extend(samples[: 4 * _ENOUGH])
            rows = np.array(self._first_rows, float)
            self._columns = [column for column in self._columns if _may_be_codes(rows[:, column])] or self._columns
        values = np.asarray(samples)[:, self._columns[0]]
        if not self._is_line:
            sent = zip(values.tolist(), stamps.tolist(), strict=True)
            return [(f"{value:.15g}", stamp) for value, stamp in sent if not math.isnan(value)]
        n_earlier, stamps = len(self._earlier_stamps), np.concatenate((self._earlier_stamps, stamps))
        self._earlier_stamps = np.concatenate((stamps[:1], stamps[1:][-256:]))  # more than a line takes to settle
        return [(code, float(stamps[max(n_earlier + at, 0)])) for at, code in self._triggers.push(values)]


def _labelled_columns(labels: Sequence[str]) -> list[int]:
    coded = [k for pattern in _CODE_LABELS for k, label in enumerate(labels) if re.fullmatch(pattern, label.lower())]
    return coded[:1] or [k for k, label in enumerate(labels) if not _COUNTING_LABEL.search(label)] or [0]


def _may_be_codes(values: NDArray[np.float64]) -> bool:
    """Times are not whole, and counters only rise."""
    only_rise = len(values) >= 2 * _ENOUGH and (np.diff(values) > 0).all()
    return bool((values == np.rint(values)).all() and not only_rise)
