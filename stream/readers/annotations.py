"""A file's list of annotations as events and gaps: stimuli and other markers, breaks, and spans marked as bad."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cogstream.stream import recorder
from cogstream.stream.markers import REMARK, StimulusFilter
from cogstream.stream.signal import Event, Gap

# A break's duration, where it has one, is of samples that were cut out.
_BREAK = re.compile(r"(bad|edge)[ _]boundary|boundary|(new segment|dc correction)/.*", re.IGNORECASE)
_BAD_SPAN = re.compile(r"BAD(\W.*)?|(?i:bad[ _].*)", re.DOTALL)  # `bad` alone may be a word that was shown
_STIMULUS_TYPES = ("Stimulus/", "Event/")  # MNE puts a BrainVision marker's type before its text
_COMMENT_TYPE = "Comment/"


class Annotation(NamedTuple):
    onset: float  # seconds from the first sample
    duration: float
    text: str


def events_and_gaps(annotations: Sequence[Annotation], sfreq: float, is_ours: bool) -> tuple[list[Event], list[Gap]]:
    """`is_ours` says that a `Recorder` wrote the file, whose markers then read as they were sent."""
    events, gaps = [], []
    for onset, duration, text in annotations:
        sample = round(onset * sfreq)
        if unplaced := recorder.unplaced_marker(text):
            events.append(Event(sample, unplaced[0], sample / sfreq, unplaced[1]))
        elif _BREAK.fullmatch(text):
            gaps.append(Gap(sample, sample))
        elif _BAD_SPAN.fullmatch(text):
            gaps.append(Gap(sample, sample + round(duration * sfreq)))
        else:
            events.append(Event(sample, recorder.as_sent(text) if is_ours else text, sample / sfreq))
    gaps = [gap for gap in gaps if gap.stop > 0]
    return events if is_ours else _comments_as_remarks(events), gaps


def _comments_as_remarks(events: list[Event]) -> list[Event]:
    """Comments are no stimuli where stimuli have a type of their own. MNE's export gives every text that type."""
    is_stimulus = StimulusFilter()
    texts = [event.text for event in events if is_stimulus(event.text)]
    n_typed = sum(text.startswith(_STIMULUS_TYPES) for text in texts)
    n_comments = sum(text.startswith(_COMMENT_TYPE) for text in texts)
    if n_typed <= n_comments:
        return events
    return [
        event._replace(text=REMARK + event.text) if event.text.startswith(_COMMENT_TYPE) else event for event in events
    ]
