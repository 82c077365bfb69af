"""What the page shows, kept from the messages. No I/O, and nothing here grows with the number of trials."""

from collections import deque
from typing import Literal

from msgspec import UNSET, Struct, structs

from cogstream.stream.messages import Candidate, Concepts, Dropped, Image, Message, Status
from cogstream.stream.scalp import positions
from cogstream.tools.tally import SILENCE, Score, Tally

TRIALS = 14  # the latest trials, early answers included
STEPS = 6  # the latest repetitions of each stimulus
LATENCIES = 100
JPEGS = 8  # so that a page that is a little behind still gets the picture that it names


class Step(Struct, frozen=True, gc=False):
    """The pooled answer's favourite after one more repetition."""

    repetitions: int
    best: Candidate


class Trial(Struct):
    trial: int
    marker: str | None
    early: Concepts | None = None
    final: Concepts | None = None
    dropped: str | None = None
    evidence: list[Step] = []


class Generated(Struct, frozen=True):
    url: str
    image: Image


class Snapshot(Struct, frozen=True):
    """One event of the browser feed: all that a page needs, whenever it joins."""

    endpoint: str
    link: Literal["live", "silent", "connecting"]
    run: str
    session: int
    status: Status | None
    trials: list[Trial]
    score: Score
    latencies_ms: list[float]
    scalp: dict[str, tuple[float, float]]
    generated: Generated | None
    pictures: str | None


class Board:
    """`pictures` is the URL that gives a gallery picture once its id is appended, if there are pictures."""

    def __init__(self, endpoint: str, now: float, pictures: str | None = None) -> None:
        self._endpoint, self._pictures, self._heard = endpoint, pictures, now
        self._tally = Tally()
        positions(())  # loads MNE now, and not while a page waits
        self._clear()

    def _clear(self) -> None:
        self._trials: dict[int, Trial] = {}
        self._evidence: dict[str, list[Step]] = {}
        self._latencies: deque[float] = deque(maxlen=LATENCIES)
        self._images: deque[Image] = deque(maxlen=JPEGS)

    def add(self, message: Message, now: float) -> None:
        self._heard, before = now, self._tally.session
        if not self._tally.add(message):
            return
        if self._tally.session != before:
            self._clear()
        if isinstance(message, Image):
            self._images.append(message)
        elif isinstance(message, Dropped):
            self._trial(message).dropped = message.reason
        elif isinstance(message, Concepts) and message.final:
            self._finish(self._trial(message), message)
        elif isinstance(message, Concepts):
            self._trial(message).early = message

    def _trial(self, message: Concepts | Dropped) -> Trial:
        so_far = self._evidence.get(message.marker or "", [])
        trial = self._trials.setdefault(message.trial, Trial(message.trial, message.marker, evidence=so_far))
        if len(self._trials) > TRIALS:
            del self._trials[min(self._trials)]
        return trial

    def _finish(self, trial: Trial, answer: Concepts) -> None:
        trial.final = answer
        self._latencies.append(round(answer.latency_ms, 2))
        if answer.pooled and answer.marker:
            earlier = self._evidence.get(answer.marker, []) if answer.pooled.repetitions > 1 else []
            steps = [*earlier, Step(answer.pooled.repetitions, answer.pooled.top[0])]
            trial.evidence = self._evidence[answer.marker] = steps[-STEPS:]

    def jpeg(self, run: str, seq: str) -> bytes | None:
        return next((image.jpeg for image in self._images if (image.run, str(image.seq)) == (run, seq)), None)

    def snapshot(self, now: float) -> Snapshot:
        (run, session), status = self._tally.session, self._tally.status
        image = structs.replace(self._images[-1], frame=UNSET) if self._images else None
        return Snapshot(
            endpoint=self._endpoint,
            link="silent" if now - self._heard >= SILENCE else "live" if run else "connecting",
            run=run,
            session=session,
            status=status,
            trials=[self._trials[number] for number in sorted(self._trials)],
            score=self._tally.score,
            latencies_ms=list(self._latencies),
            scalp=positions(tuple(channel.name for channel in status.channels)) if status else {},
            generated=Generated(f"generated?run={image.run}&seq={image.seq}", image) if image else None,
            pictures=self._pictures,
        )
