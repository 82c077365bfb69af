"""What the markers that begin with `cogstream/` have said so far: the session, the candidates and the open question."""

from collections import Counter
from dataclasses import dataclass, field

from cogstream.stream import markers
from cogstream.stream.terminal import listing

_MAX_IGNORED_KINDS = 20
_MAX_NAMED = 20_000
_SHOWN_LENGTH = 40  # of a marker's text, in a message


@dataclass(eq=False)
class Session:
    """What has been counted since the start, or since the last `cogstream/new-session`."""

    number: int
    stimuli: int = 0
    answered: int = 0
    drops: Counter[str] = field(default_factory=Counter)
    ignored: Counter[str] = field(default_factory=Counter)
    named: set[str] = field(default_factory=set)  # every id that was made a candidate

    def ignore(self, text: str) -> None:
        text = text[:_SHOWN_LENGTH]
        has_room = text in self.ignored or len(self.ignored) < _MAX_IGNORED_KINDS
        self.ignored[text if has_room else "(others)"] += 1

    def summary(self) -> str:
        summary = f"{self.stimuli} stimuli. Dropped: {listing(self.drops)}. Ignored markers: {listing(self.ignored)}."
        return summary if self.stimuli else f"{summary} Name the stimuli with --events."


@dataclass(eq=False)
class Question:
    """It is over once it is `closed` and none of its trials is still open."""

    number: int
    tag: str | None
    cue: str | None
    session: Session
    candidates: tuple[str, ...] | None
    closed: bool = False
    open_trials: int = 0

    @property
    def over(self) -> bool:
        return self.closed and not self.open_trials


class Experiment:
    def __init__(self) -> None:
        self.session = Session(0)
        self.recorded_in: str | None = None  # the training session that the signal says it is from
        self.candidates: tuple[str, ...] | None = None
        self.question: Question | None = None
        self._n_questions = 0

    def obey(self, text: str) -> Question | None:
        """Take a marker that is no stimulus. Returns the question that it closes, if any."""
        marker, closed = markers.parse(text), None
        if marker.id == markers.NEW_SESSION:
            closed = self.close_question()
            self.session, self.recorded_in, self.candidates = Session(self.session.number + 1), None, None
        elif marker.id.startswith(markers.RECORDED_IN):
            self.recorded_in = marker.id.removeprefix(markers.RECORDED_IN) or None
        elif marker.id == markers.END:
            closed = self.close_question()
        elif (cue := _argument(marker.id, markers.ASK)) is not None:
            closed = self.close_question()
            self._ask(marker.tag, markers.parse(cue).id or None)
        elif (listed := _argument(marker.id, markers.CANDIDATES)) is not None:
            self._narrow(_ids_in(listed) if len(text) <= markers.MAX_LENGTH else (_too_long(listed),))
        else:
            self.session.ignore(marker.id)
        return closed

    def close_question(self) -> Question | None:
        question, self.question = self.question, None
        if question:
            question.closed = True
        return question

    def _ask(self, tag: str | None, cue: str | None) -> None:
        self.question = Question(self._n_questions, tag, cue, self.session, self.candidates)
        self._n_questions += 1

    def _narrow(self, ids: tuple[str, ...]) -> None:
        self.candidates = ids or None
        if self.question:
            self.question.candidates = self.candidates
        if len(self.session.named) < _MAX_NAMED:
            self.session.named.update(ids)


def flashed(marker: markers.Marker) -> tuple[str, ...]:
    """The candidates that a marker names: one, or those of a row, joined by `+`."""
    return _ids_in(marker.id)


def _ids_in(text: str) -> tuple[str, ...]:
    ids = (markers.parse(part).id for part in text.split("+"))
    return tuple(dict.fromkeys(id_ for id_ in ids if id_))


def _argument(text: str, command: str) -> str | None:
    """What follows `command/` in `text`: empty for the bare command, and None for any other text."""
    if text == command:
        return ""
    return text.removeprefix(f"{command}/") if text.startswith(f"{command}/") else None


def _too_long(listed: str) -> str:
    """A list that may have been cut short stands as one unknown id, so that it narrows nothing and is reported."""
    return f"{listed[:_SHOWN_LENGTH]}... (a list of over {markers.MAX_LENGTH} characters)"
