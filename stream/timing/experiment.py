"""What the markers that begin with `cogstream/` have said so far: the session, the candidates and the open question."""

from collections import Counter
from dataclasses import dataclass, field

from cogstream.stream import markers
from cogstream.stream.errors import InputError
from cogstream.stream.terminal import listing

_MAX_IGNORED_KINDS = 20  # that `status` lists, so that it stays small whatever a task sends
_MAX_NAMED = 20_000  # candidates remembered in a session: more than THINGS-EEG2 has pictures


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
        """Count a marker that is neither a stimulus nor a command, by its first words."""
        text = text[:40]
        has_room = text in self.ignored or len(self.ignored) < _MAX_IGNORED_KINDS
        self.ignored[text if has_room else "(others)"] += 1

    def summary(self) -> str:
        """The counts, in a sentence or two."""
        summary = f"{self.stimuli} stimuli. Dropped: {listing(self.drops)}. Ignored markers: {listing(self.ignored)}."
        return summary if self.stimuli else f"{summary} Name the stimuli with --events."


@dataclass(eq=False)
class Question:
    """One `cogstream/ask`, and the trials that follow it until it is closed."""

    number: int
    tag: str | None
    cue: str | None
    session: Session
    candidates: tuple[str, ...] | None
    closed: bool = False
    open_trials: int = 0

    @property
    def over(self) -> bool:
        """Whether it is closed and none of its trials still waits for samples."""
        return self.closed and not self.open_trials


class Experiment:
    """Follows the commands among the markers.

    Attributes
    ----------
    recorded_in : str or None
        The training session that the signal says it is from.
    refusal : str or None
        Why the latest list of candidates cannot be used. Until the next list, no trial can be trusted.
    """

    def __init__(self) -> None:
        self.session = Session(0)
        self.recorded_in: str | None = None
        self.candidates: tuple[str, ...] | None = None
        self.refusal: str | None = None
        self.question: Question | None = None
        self._n_questions = 0

    def obey(self, text: str) -> Question | None:
        """Take a marker that is no stimulus, and return the question that it closes, if any."""
        id_, closed = markers.parse(text).id, None
        if id_ == markers.NEW_SESSION:
            closed = self.close_question()
            self.session = Session(self.session.number + 1)
            self.recorded_in = self.candidates = self.refusal = None
        elif id_.startswith(markers.RECORDED_IN):
            self.recorded_in = id_.removeprefix(markers.RECORDED_IN) or None
        elif id_ == markers.END:
            closed = self.close_question()
        elif cue := markers.asked_by(text):
            closed = self.close_question()
            self.question = Question(self._n_questions, cue.tag, cue.id or None, self.session, self.candidates)
            self._n_questions += 1
        elif not self._take_candidates(text):
            self.session.ignore(id_)
        return closed

    def close_question(self) -> Question | None:
        """Close the open question, if there is one, and return it."""
        question, self.question = self.question, None
        if question:
            question.closed = True
        return question

    def _take_candidates(self, text: str) -> bool:
        """Obey `text` if it is a list of candidates, and say whether it is."""
        try:
            ids = markers.declared_by(text)
        except InputError as error:
            self.refusal = str(error)
            return True
        if ids is None:
            return False
        self.candidates, self.refusal = ids or None, None
        if self.question:
            self.question.candidates = self.candidates
        if len(self.session.named) < _MAX_NAMED:
            self.session.named.update(ids)
        return True


def flashed(marker: markers.Marker) -> tuple[str, ...]:
    """The candidates that a marker names: one, or those of a row, joined by `+`."""
    return markers.ids_in(marker.id)
