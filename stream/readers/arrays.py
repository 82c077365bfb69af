"""Recordings from the samples and annotations that a reader has in hand. Every format ends here.

The markers come from the trigger channel that the user names, or else from the file's own list if that holds a series
of stimuli, or else from a trigger line.
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cogstream.stream import channels, recorder
from cogstream.stream.errors import InputError
from cogstream.stream.markers import CANDIDATES, REMARK, StimulusFilter, ids_in
from cogstream.stream.readers import columns
from cogstream.stream.readers.sources import Check
from cogstream.stream.signal import VALUES_AT_ONCE, Event, Gap, Header, Recording
from cogstream.stream.timing.triggers import Triggers

log = logging.getLogger(__name__)

Reader = Callable[[int, int], NDArray[Any]]  # the samples from start up to stop, as (samples, channels)

FROM_ARRAYS = (
    'To use samples that you can load yourself: info = mne.create_info(names, sfreq, "eeg"); '
    "raw = mne.io.RawArray(volts, info).set_annotations(mne.Annotations(seconds, 0, markers)); "
    'raw.save("run_raw.fif")'
)

_BREAK = re.compile(r"(bad|edge)[ _]boundary|boundary|(new segment|dc correction)/.*", re.IGNORECASE)
_BAD_SPAN = re.compile(r"BAD(\W.*)?|(?i:bad[ _].*)", re.DOTALL)  # `bad` alone may be a word that was shown
_EXCERPT_SECONDS = 3.0  # of each quarter of a recording, on which its columns are judged: a few trials' worth


class Annotation(NamedTuple):
    """An entry in a file's list of markers. Its times are seconds, from the first sample."""

    onset: float
    duration: float
    text: str


@dataclass(frozen=True)
class Choices:
    """What the user has said about how to read a recording. `read_recordings` explains each."""

    channels: str | None = None
    eeg: str | None = None
    markers: str | None = None
    is_stimulus: StimulusFilter = field(default_factory=StimulusFilter)
    check: Check | None = None


def continuous(
    header: Header,
    n_samples: int,
    read: Reader,
    events: Iterable[Event],
    gaps: Iterable[Gap] = (),
    scales: Sequence[float] | None = None,
) -> Recording:
    """A recording whose `header` and unit have been checked against its samples.

    `scales` is the volts that the file claims for a unit of each channel: by default 1.
    """
    if not n_samples:
        raise InputError(f"{header.name} holds no EEG samples.")
    if not header.eeg_names:
        kinds = channels.some([f"{name} ({reason})" for name, reason in header.left_out.items()])
        raise InputError(f"{header.name} holds no EEG channels, only {kinds}. Give the electrodes the type EEG.")
    excerpts = _excerpts(read, n_samples, header.sfreq)
    judged = dict(zip(header.ch_names, np.concatenate(excerpts).T.copy(), strict=True))
    flat = [name for name in header.eeg_names if (judged[name] == judged[name][0]).all()]
    if 0 < len(flat) <= max(8, len(header.eeg_names) / 2):  # not a dead cap, but maybe a line that pulses elsewhere
        judged |= _whole_columns(header, read, n_samples, flat)
    header = columns.by_content(header, judged)
    scaler = columns.Scaler(header, scales or [1.0] * len(header.ch_names))
    if not header.preprocessed:
        header = replace(header, reference=columns.reference_of(header, np.concatenate(list(map(scaler, excerpts)))))
    in_order = sorted(events, key=lambda event: event.sample)
    return Recording(header, n_samples, lambda start, stop: scaler(read(start, stop)), in_order, sorted(set(gaps)))


def back_to_back(
    header: Header, epochs: Callable[[slice], Iterable[NDArray[Any]]], labels: Sequence[str], tmin: float, n_times: int
) -> Recording:
    """Epochs of shape (channels, `n_times`), laid end to end with an event at each onset.

    `epochs` gives those of a slice of the `labels`.
    """
    before = round(-tmin * header.sfreq)
    if not 0 <= before < n_times:
        raise InputError(f"The epochs of {header.name} start at {tmin:g} s and do not hold the stimulus onset.")

    def read(start: int, stop: int) -> NDArray[Any]:
        first, last = start // n_times, (stop - 1) // n_times
        joined = np.concatenate(list(epochs(slice(first, last + 1))), axis=1)
        return joined[:, start - first * n_times : stop - first * n_times].T

    events = events_at(((k * n_times + before, label) for k, label in enumerate(labels)), header.sfreq)
    return continuous(replace(header, span=(before, n_times - before)), len(labels) * n_times, read, events)


def _excerpts(read: Reader, n_samples: int, sfreq: float) -> list[NDArray[Any]]:
    """A few seconds from the middle of each quarter. The very start often holds an amplifier's transient."""
    size, quarter = round(_EXCERPT_SECONDS * sfreq), n_samples // 4
    starts = [k * quarter + (quarter - size) // 2 for k in range(4)]
    return [read(start, start + size) for start in starts] if quarter > size else [read(0, n_samples)]


def _whole_columns(header: Header, read: Reader, n_samples: int, names: Sequence[str]) -> dict[str, NDArray[Any]]:
    """Some channels from start to end, without ever holding all of the others."""
    picks = [header.ch_names.index(name) for name in names]
    size = VALUES_AT_ONCE // len(header.ch_names)
    pieces = [read(start, min(start + size, n_samples))[:, picks] for start in range(0, n_samples, size)]
    return dict(zip(names, np.concatenate(pieces).T, strict=True))


def events_at(marks: Iterable[tuple[int, str]], sfreq: float) -> list[Event]:
    """An event for each sample and text."""
    return [Event(sample, text, sample / sfreq) for sample, text in marks]


def events_and_gaps(annotations: Sequence[Annotation], sfreq: float, is_ours: bool) -> tuple[list[Event], list[Gap]]:
    """Sort a file's annotations into markers, and the breaks and spans marked as bad.

    `is_ours` says that a `Recorder` wrote the file, whose markers then read as they were sent.
    """
    events, gaps, candidates = [], [], set[str]()
    for onset, duration, text in annotations:
        sample = round(onset * sfreq)
        if CANDIDATES in text:
            candidates.update(ids_in(text.partition(f"{CANDIDATES}/")[2]))
        if unplaced := recorder.UNPLACED.fullmatch(text):
            events.append(Event(sample, unplaced["text"], sample / sfreq, unplaced["problem"]))
        elif text in candidates or not (_BREAK.fullmatch(text) or _BAD_SPAN.fullmatch(text)):
            events.append(Event(sample, recorder.as_sent(text) if is_ours else text, sample / sfreq))
        else:  # a break's duration, where it has one, is of samples that were cut out
            gaps.append(Gap(sample, sample if _BREAK.fullmatch(text) else sample + round(duration * sfreq)))
    return events if is_ours else _comments_as_remarks(events), [gap for gap in gaps if gap.stop > 0]


def _comments_as_remarks(events: list[Event]) -> list[Event]:
    """BrainVision's comments are no stimuli where stimuli have a type of their own. MNE exports every text as one."""
    is_stimulus = StimulusFilter()
    types = Counter(event.text.partition("/")[0] for event in events if "/" in event.text and is_stimulus(event.text))
    if types["Stimulus"] + types["Event"] <= types["Comment"]:
        return events
    return [each._replace(text=REMARK + each.text) if each.text.startswith("Comment/") else each for each in events]


def with_trigger_events(recording: Recording, choices: Choices) -> Recording:
    """`recording` with a trigger line's markers, if the user named one or its own markers are no series of stimuli."""
    header = recording.header
    if choices.markers is not None:
        column = columns.trigger_channel(header, choices.markers)
        if column is None:
            raise InputError(
                f"{header.name} has no trigger channel {choices.markers!r}. Its channels besides EEG are: "
                f"{channels.some(header.auxiliary) or 'none'}. Name one of them, or leave out --markers."
            )
        events = _pulses(recording, [header.ch_names[column]])
        return replace(recording, header=header.with_auxiliary({header.ch_names[column]: "--markers"}), events=events)
    stimuli = Counter(marker.id for event in recording.events if (marker := choices.is_stimulus(event.text)))
    may_be_notes = len(stimuli) <= 12 and all(n == 1 and not text.isdigit() for text, n in stimuli.items())
    pulses = _pulses(recording, columns.trigger_lines(header)) if may_be_notes else []  # such as "door opened"
    if pulses and sum(choices.is_stimulus(pulse.text) is not None for pulse in pulses) >= 4 * len(stimuli):
        return replace(recording, events=pulses)
    if not stimuli and header.auxiliary:
        others = _whole_columns(header, recording.read, recording.n_samples, header.auxiliary)
        if likely := [name for name in others if columns.content_of(others[name], header.sfreq) == columns.STEPS]:
            log.warning("%s has no stimuli. If %s has the codes, give --markers.", header.name, " or ".join(likely))
    return recording


def _pulses(recording: Recording, names: list[str]) -> list[Event]:
    """The codes on the one line among `names` that has any. Single lines are added up as bits."""
    header = recording.header
    lines = _whole_columns(header, recording.read, recording.n_samples, names) if names else {}
    # A line that its file gives in µV, like the electrodes, comes from MNE as a millionth of its codes.
    lines = {name: line * 1e6 if np.abs(np.nan_to_num(line)).max() < 0.5 else line for name, line in lines.items()}
    bits = {name: bit for name in lines if (bit := columns.bit_of(name)) is not None}
    if len(bits) > 1:
        lines["+".join(bits)] = np.sum([(lines.pop(name) > 0.5) << bit for name, bit in bits.items()], axis=0)
    active = {name: pulses for name, line in lines.items() if (pulses := Triggers(header.sfreq).push(line))}
    if len({tuple(pulses) for pulses in active.values()}) > 1:
        counts = channels.some([f"{name} has {len(pulses)}" for name, pulses in active.items()])
        raise InputError(f"{header.name} has markers on several trigger lines: {counts}. Name one with --markers NAME.")
    return events_at(next(iter(active.values()), []), header.sfreq)
