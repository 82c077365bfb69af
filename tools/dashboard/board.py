"""What the page shows, kept from the messages. No I/O, and a snapshot does not grow with the number of trials."""

import math
import secrets
from collections import deque
from collections.abc import Iterable
from typing import Any

from msgspec import UNSET, structs

from cogstream.stream.channels import positions
from cogstream.stream.markers import parse
from cogstream.stream.messages import Candidate, Concepts, Decision, Dropped, Image, Message, Shown, Status, Trace
from cogstream.stream.pictures import Picture
from cogstream.tools.watch import wording
from cogstream.tools.watch.tally import SILENCE_SECONDS, Tally, is_right

TRIALS = 14  # what the strip holds on a wide screen
CURVE_POINTS = 100  # of the latencies, and of a question's evidence
HOLD_SECONDS = 2.5  # for which a decided question's picture stays, as the page's Question panel does
_FIX = "Give --images the folder that the gallery was embedded from."


class Board:
    """Follows the server at `endpoint`, whose gallery has these `pictures`. Each `now` is from `time.monotonic`."""

    def __init__(self, endpoint: str, now: float, pictures: Iterable[Picture] = (), tally: Tally | None = None) -> None:
        self.endpoint, self.tally, self._heard = endpoint, tally or Tally(), now
        self.pictures = {parse(picture.id).id: picture for picture in pictures}  # `007` is announced as `7`
        self.trace: Trace | None = None
        self.farewell: str | None = None  # the demo sets it to the next step, once it has ended
        self._problem: str | None = None
        # New at each start, so that a browser never shows the cached picture `17` of another folder.
        self._url = f"picture?v={secrets.token_hex(4)}&id="
        self._clear()

    def add(self, message: Message, now: float) -> None:
        """Take one message."""
        self._heard, recording = now, self.tally.recording
        if isinstance(message, Trace):
            self.trace = message
            return
        if not self.tally.add(message):
            return
        if self.tally.recording != recording:
            self._clear()
        if isinstance(message, Status):
            self._problem = None
        elif isinstance(message, Dropped):
            self._card(message)["dropped"] = message.reason
        elif isinstance(message, Concepts):
            self._add_answer(message)
        elif isinstance(message, Decision):
            self._questions.setdefault(message.question, deque(maxlen=CURVE_POINTS)).append(message)
            if len(self._questions) > 2:  # the page dwells on one while the next runs
                del self._questions[min(self._questions)]
        elif isinstance(message, Image) and message.question is not None:
            self._images.append(message)
            self._held_until = now + HOLD_SECONDS
        elif isinstance(message, Image) and now >= self._held_until:
            self._images.append(message)

    def add_unreadable(self, problem: str, now: float) -> None:
        """A message came that cannot be read, such as one of another version. That stands until a `status` can."""
        self._problem, self._heard = problem, now

    def jpeg(self, run: str, seq: str) -> bytes | None:
        """One of the latest generated pictures."""
        return next((image.jpeg for image in self._images if (image.run, str(image.seq)) == (run, seq)), None)

    def snapshot(self, now: float) -> dict[str, Any]:
        """All that a page needs, whenever it joins. This is the JSON of `/state` and `/feed`."""
        tally, status, (run, session, _) = self.tally, self.tally.status, self.tally.recording
        is_silent, channels = now - self._heard >= SILENCE_SECONDS, status.channels if status else []
        trials = [self._trials[number] for number in sorted(self._trials)]
        reasons = [*tally.drops, *(trial["dropped"] for trial in trials if trial["dropped"])]
        image = structs.replace(self._images[-1], frame=UNSET) if self._images else None
        return {
            "endpoint": self.endpoint,
            "link": "silent" if is_silent else "live" if run else "connecting",
            "problem": None if is_silent else self._problem,  # why the server's messages cannot be read
            "run": run,
            "session": session,
            "status": status,
            "warnings": list(filter(None, [*(wording.warnings(status) if status else ()), self._folder_warning])),
            "trials": trials,  # the latest, oldest first
            "questions": [_question_card(decisions) for decisions in self._questions.values()],
            "score": tally.score,
            "decided": tally.questions,
            "decisions": tally.decisions(),
            "since": tally.since,
            "result": tally.result(),
            "totals": wording.totals(tally) if any(tally.markers.values()) or tally.drops else "",
            "lost": wording.losses(tally),  # like the totals, since the count began
            "reasons": {reason: wording.for_drop(reason) for reason in reasons},
            "faults": [{"state": s, "names": names, "advice": advice} for s, names, advice in wording.faults(channels)],
            "latencies_ms": list(self._latencies),
            "scalp": positions(tuple(channel.name for channel in channels)),  # [right, front]; Oz is at [0, -1]
            "generated": image and {"url": f"generated?run={image.run}&seq={image.seq}", "image": image},
            "pictures": self._url if self.pictures and not self._is_wrong_folder else None,  # append an id
            "farewell": self.farewell,
        }

    def _clear(self) -> None:
        self._trials: dict[int, dict[str, Any]] = {}
        self._repetitions: dict[str | None, list[dict[str, Any]]] = {}  # by marker: the pooled answer at each showing
        self._questions: dict[int, deque[Decision]] = {}
        self._latencies: deque[float] = deque(maxlen=CURVE_POINTS)
        self._images: deque[Image] = deque(maxlen=8)  # a page that is a little behind still gets the one that it names
        self._held_until, self._folder_warning, self._is_wrong_folder = -math.inf, "", False

    def _card(self, message: Concepts | Dropped) -> dict[str, Any]:
        """All that is known of the message's trial."""
        new = {"trial": message.trial, "marker": message.marker, "early": None, "final": None, "dropped": None}
        card = self._trials.setdefault(message.trial, new | {"evidence": self._repetitions.get(message.marker, [])})
        if len(self._trials) > TRIALS:
            del self._trials[min(self._trials)]
        return card

    def _add_answer(self, answer: Concepts) -> None:
        if self.pictures and self.tally.status and not self.tally.status.classes:  # a class need have no picture
            self._check_folder(answer)
        card = self._card(answer)
        card["final" if answer.final else "early"] = answer
        if answer.final:
            self._latencies.append(round(answer.latency_ms, 2))
        if pooled := answer.pooled:
            earlier = self._repetitions.get(answer.marker, [])[-5:] if pooled.repetitions > 1 else []
            latest = {"repetitions": pooled.repetitions, "best": pooled.top[0]}
            card["evidence"] = self._repetitions[answer.marker] = [*earlier, latest]

    def _check_folder(self, answer: Concepts) -> None:
        """A gallery entry has its picture's id and concept, so an entry that differs in either shows a wrong folder."""
        entries: list[Candidate | Shown] = [*answer.top, answer.shown] if answer.shown else [*answer.top]
        for entry in entries:
            picture = self.pictures.get(parse(entry.id).id)
            if picture is None and not self._folder_warning:
                self._folder_warning = f"The --images folder lacks the gallery's “{entry.id}”. {_FIX}"
            elif picture and picture.concept != entry.concept and not self._is_wrong_folder:
                self._is_wrong_folder = True
                self._folder_warning = (
                    f"The --images folder is not the gallery's, so its pictures are hidden: “{entry.id}” is "
                    f"“{picture.concept}” there, and “{entry.concept}” in the gallery. {_FIX}"
                )


def _question_card(decisions: deque[Decision]) -> dict[str, Any]:
    """The latest decision, its best choice's p after each trial, and whether it is right."""
    latest = decisions[-1]
    best = latest.top[0].id if latest.top else None
    by_trial = {each.trials: next((choice.p for choice in each.top if choice.id == best), 0.0) for each in decisions}
    return {"decision": latest, "evidence": [round(p, 3) for p in by_trial.values()], "right": is_right(latest)}
