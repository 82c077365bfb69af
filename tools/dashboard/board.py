"""What the page shows, kept from the messages. No I/O, and a snapshot does not grow with the number of trials."""

import math
from collections import deque
from typing import Literal

from msgspec import UNSET, Struct, structs

from cogstream.stream.channels import positions
from cogstream.stream.messages import Candidate, Concepts, Decision, Dropped, Image, Message, Status, Trace
from cogstream.tools import advice
from cogstream.tools.dashboard.folder import ImageFolder
from cogstream.tools.tally import SILENCE, CountStart, QuestionCounts, RunningAccuracy, Tally, is_right

TRIALS = 14  # the latest trials, early answers included
REPETITIONS = 6  # the latest of each stimulus
QUESTIONS = 2  # so that a page can dwell on a decision while the next question runs
DECISIONS = 100  # the latest of each question
LATENCIES = 100
JPEGS = 8  # so that a page that is a little behind still gets the picture that it names
HOLD = 2.5  # seconds for which no trial's picture replaces a decided question's

Link = Literal["live", "silent", "connecting"]


class Repetition(Struct, frozen=True, gc=False):
    """The pooled answer's favourite after one more repetition."""

    repetitions: int
    best: Candidate


class TrialCard(Struct):
    """All that is known of one trial."""

    trial: int
    marker: str | None
    early: Concepts | None = None
    final: Concepts | None = None
    dropped: str | None = None
    evidence: list[Repetition] = []


class QuestionCard(Struct, frozen=True):
    """A question's latest decision, and its best choice's p after each trial. `right` needs a cue, and `sure`."""

    decision: Decision
    evidence: list[float]
    right: bool | None


class Generated(Struct, frozen=True):
    """A generated picture's message, and where to get its JPEG."""

    url: str
    image: Image


class Snapshot(Struct, frozen=True):
    """All that a page needs, whenever it joins. docs/dashboard.md describes the fields."""

    endpoint: str
    link: Link
    problem: str | None
    run: str
    session: int
    status: Status | None
    warnings: list[str]
    trials: list[TrialCard]
    questions: list[QuestionCard]
    score: RunningAccuracy
    decided: QuestionCounts
    since: CountStart
    result: list[str]
    totals: str
    reasons: dict[str, advice.Advice]
    faults: list[advice.BadChannels]
    latencies_ms: list[float]
    scalp: dict[str, tuple[float, float]]
    generated: Generated | None
    pictures: str | None
    farewell: str | None


class Board:
    """Follows the server at `endpoint`. `farewell` is the next step that the page names when all has ended.

    Each `now` is in seconds on one monotonic clock.
    """

    def __init__(
        self, endpoint: str, now: float, folder: ImageFolder | None = None, farewell: str | None = None
    ) -> None:
        self.folder = folder or ImageFolder()
        self.trace: Trace | None = None
        self._endpoint, self._farewell, self._heard = endpoint, farewell, now
        self._tally = Tally()
        self._problem: str | None = None
        self._clear()

    def add(self, message: Message, now: float) -> None:
        self._heard = now
        if isinstance(message, Trace):
            self.trace = message
            return
        start = self._tally.start
        if not self._tally.add(message):
            return
        if self._tally.start is not start:
            self._clear()
        if isinstance(message, Status):
            self._problem = None
        elif isinstance(message, Image):
            self._add_image(message, now)
        elif isinstance(message, Dropped):
            self._card(message).dropped = message.reason
        elif isinstance(message, Concepts):
            self._add_answer(message)
        elif isinstance(message, Decision):
            self._add_decision(message)

    def add_unreadable(self, problem: str, now: float) -> None:
        """A message came that cannot be read, such as one of another version. That stands until a `status` can."""
        self._problem, self._heard = problem, now

    def jpeg(self, run: str, seq: str) -> bytes | None:
        return next((image.jpeg for image in self._images if (image.run, str(image.seq)) == (run, seq)), None)

    def snapshot(self, now: float) -> Snapshot:
        tally, status = self._tally, self._tally.status
        run, session = tally.session
        link = self._link(now)
        channels = status.channels if status else []
        trials = [self._trials[number] for number in sorted(self._trials)]
        reasons = [*(status.drops if status else ()), *(trial.dropped for trial in trials if trial.dropped)]
        warnings = [*(status.warnings if status else ()), self.folder.warning]
        return Snapshot(
            endpoint=self._endpoint,
            link=link,
            problem=self._problem if link != "silent" else None,
            run=run,
            session=session,
            status=status,
            warnings=[warning for warning in warnings if warning],
            trials=trials,
            questions=[_question_card(decisions) for decisions in self._questions.values()],
            score=tally.score,
            decided=tally.questions,
            since=tally.start,
            result=tally.result(),
            totals=advice.totals(status) if status else "",
            reasons={reason: advice.for_drop(reason) for reason in reasons},
            faults=advice.faults(channels),
            latencies_ms=list(self._latencies),
            scalp=positions(tuple(channel.name for channel in channels)),
            generated=self._generated(),
            pictures=self.folder.url,
            farewell=self._farewell,
        )

    def _clear(self) -> None:
        self._trials: dict[int, TrialCard] = {}
        self._repetitions: dict[str, list[Repetition]] = {}
        self._questions: dict[int, deque[Decision]] = {}
        self._latencies: deque[float] = deque(maxlen=LATENCIES)
        self._images: deque[Image] = deque(maxlen=JPEGS)
        self._held_until = -math.inf
        if self._tally.start.cause == "run":
            self.folder.forget()

    def _card(self, message: Concepts | Dropped) -> TrialCard:
        so_far = self._repetitions.get(message.marker or "", [])
        card = self._trials.setdefault(message.trial, TrialCard(message.trial, message.marker, evidence=so_far))
        if len(self._trials) > TRIALS:
            del self._trials[min(self._trials)]
        return card

    def _add_answer(self, answer: Concepts) -> None:
        if status := self._tally.status:
            self.folder.compare([*answer.top, answer.shown] if answer.shown else answer.top, status.classes)
        card = self._card(answer)
        if not answer.final:
            card.early = answer
            return
        card.final = answer
        self._latencies.append(round(answer.latency_ms, 2))
        if answer.pooled and answer.marker:
            earlier = self._repetitions.get(answer.marker, []) if answer.pooled.repetitions > 1 else []
            latest = Repetition(answer.pooled.repetitions, answer.pooled.top[0])
            card.evidence = self._repetitions[answer.marker] = [*earlier, latest][-REPETITIONS:]

    def _add_image(self, image: Image, now: float) -> None:
        if image.question is not None:
            self._held_until = now + HOLD
        elif now < self._held_until:
            return
        self._images.append(image)

    def _add_decision(self, decision: Decision) -> None:
        self._questions.setdefault(decision.question, deque(maxlen=DECISIONS)).append(decision)
        if len(self._questions) > QUESTIONS:
            del self._questions[min(self._questions)]

    def _link(self, now: float) -> Link:
        if now - self._heard >= SILENCE:
            return "silent"
        return "live" if self._tally.session[0] else "connecting"

    def _generated(self) -> Generated | None:
        if not self._images:
            return None
        image = structs.replace(self._images[-1], frame=UNSET)
        return Generated(f"generated?run={image.run}&seq={image.seq}", image)


def _question_card(decisions: deque[Decision]) -> QuestionCard:
    latest = decisions[-1]
    best = latest.top[0].id if latest.top else None
    by_trial = {each.trials: next((choice.p for choice in each.top if choice.id == best), 0.0) for each in decisions}
    has_verdict = latest.sure and latest.cue is not None
    return QuestionCard(latest, [round(p, 3) for p in by_trial.values()], is_right(latest) if has_verdict else None)
