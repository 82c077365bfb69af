"""The running score that `watch` and the dashboard show, by `evaluate`'s measures.

Only final single-trial answers count: never early or pooled ones. The count starts afresh with each run, session and
recording, so that it never mixes two of them.
"""

import time
from collections import Counter
from typing import Any

from msgspec import Struct

from cogstream.stream.markers import parse
from cogstream.stream.messages import Concepts, Decision, Message, Shown, Status

SILENCE_SECONDS = 3.0  # three missed `status` messages, after which we say that nothing is arriving
_FEW_CANDIDATES = 10  # among more, one stimulus has too few trials for an accuracy of its own
_CAUSES = {
    "connection": "connecting",
    "run": "the server restarted",
    "session": "a new session began",
    "recording": "a new recording began",
}


class Rate(Struct, frozen=True):
    """The share of trials with the stimulus among the best `k`, and what can be had without the EEG."""

    k: int
    accuracy: float
    chance: float


class Score(Struct, frozen=True):
    """Single-trial results."""

    trials: int = 0
    rates: list[Rate] = []
    majority: float | None = None  # what always naming the commonest stimulus scores, where that beats guessing
    balanced: Rate | None = None  # the mean of each stimulus's own top-1
    auc: float | None = None  # where every trial has the same two candidates
    unfamiliar: int = 0  # trials that had no answer. As in `evaluate`, their ranks count


def is_right(decision: Decision) -> bool | None:
    """Whether the choice is the cue. None if the question is undecided, or has no cue."""
    return parse(decision.top[0].id).id == decision.cue if decision.sure and decision.cue is not None else None


class Tally:
    """Counts the messages of one server. A `cumulative` tally goes on across sessions and recordings.

    Attributes
    ----------
    recording : (str, int, int)
        The run, session and source that are being followed.
    since : dict
        The count's start: its `time` in seconds since 1970, its `cause`, that in `words`, and the result `before` it.
    questions : dict
        How many have `ended`, how many of those were `sure`, of those `cued`, and of those `right`.
    markers, drops : Counter
        How many markers were `answered` and `ignored`, and how many were dropped for each reason.
    """

    def __init__(self, *, cumulative: bool = False) -> None:
        self.recording, self._cumulative = ("", 0, 0), cumulative
        self.status: Status | None = None
        self._score = Score()
        self._restart("connection", before=None)

    def add(self, message: Message) -> bool:
        """Count `message`. False if it is a straggler from a session that has ended."""
        run, session, source = self.recording
        if message.run == run and message.session < session:
            return False
        if message.run != run:
            self.status = None
            self._begin("run" if run else "connection")
        elif message.session != session:
            self._begin("session")
        if isinstance(message, Status):
            self._add_totals(message)
            if self.status and message.source != source:
                self._begin("recording")
            self.status, source = message, message.source
        elif isinstance(message, Concepts) and message.final and message.shown:
            self._add_answer(message, message.shown)
        elif isinstance(message, Decision) and message.final:
            right = is_right(message)
            self.questions.update(ended=1, sure=message.sure, cued=right is not None, right=bool(right))
        self.recording = message.run, message.session, source
        return True

    @property
    def score(self) -> Score:
        """The single-trial results so far."""
        if self._score.trials != len(self._trials):
            self._score = self._measure()
        return self._score

    def accuracy(self) -> str:
        """The score in words."""
        score = self.score
        if not score.trials:
            return "No scored trials yet"
        parts = [] if score.auc is None else [f"AUC {score.auc:.2f}"]
        if score.balanced:
            parts.append(f"balanced {score.balanced.accuracy:.1%} (chance {score.balanced.chance:.1%})")
        parts += [f"top-{rate.k} {rate.accuracy:.1%} (chance {rate.chance:.1%})" for rate in score.rates]
        kind = "simulated single" if self.status and self.status.simulated else "single"
        note = f", of which {score.unfamiliar} had no answer" if score.unfamiliar else ""
        return f"{', '.join(parts)} over {score.trials} {kind} trial{'' if score.trials == 1 else 's'}{note}".lstrip()

    def decisions(self) -> str:
        """What has become of the questions, in words. Empty if none has ended."""
        ended, sure, cued, right = (self.questions[name] for name in ("ended", "sure", "cued", "right"))
        verdicts = f": {right} right, {cued - right} wrong" if cued else ""
        return f"{sure} of {ended} questions decided{verdicts}" if ended else ""

    def result(self) -> list[str]:
        """The sentences that a session ends on."""
        parts = [f"Result: {self.accuracy()}" if self._trials else "", self.decisions()]
        return [f"{part}." for part in parts if part]

    def _begin(self, cause: str) -> None:
        if not self._cumulative:
            self._restart(cause, before=self.accuracy() if self._trials else self.since["before"])

    def _restart(self, cause: str, before: str | None) -> None:
        self.since: dict[str, Any] = {"time": time.time(), "cause": cause, "words": _CAUSES[cause], "before": before}
        self.questions = Counter(ended=0, sure=0, cued=0, right=0)
        self.markers, self.drops = Counter[str](), Counter[str]()
        self._rows: dict[str, int] = {}  # a number for each stimulus
        self._trials: list[tuple[int, int, int, bool]] = []  # stimulus, rank, candidates, and whether unfamiliar
        self._margins: list[tuple[tuple[str, ...], float]] = []  # two candidates, and the lead of the one shown
        self._score = Score()

    def _add_totals(self, status: Status) -> None:
        """A `status` counts from the start of its session, which may hold several recordings."""
        last = self.status if self.status and self.status.session == status.session else Status(state="loading")
        self.markers["answered"] += status.counts.answered - last.counts.answered
        self.markers["ignored"] += status.counts.ignored - last.counts.ignored
        self.drops += Counter(status.drops) - Counter(last.drops)

    def _add_answer(self, answer: Concepts, shown: Shown) -> None:
        """No accuracy without its chance: a trial counts only if the number of candidates is known.

        A picture that only a question's cue names is repeated in one block, which is scored once, as that question.
        """
        among = shown.among or (self.status.gallery if self.status else 0)
        is_named = (self.status and self.status.classes) or parse(shown.id).id == answer.marker
        if not (among and is_named):
            return
        row = self._rows.setdefault(shown.id, len(self._rows))
        self._trials.append((row, shown.rank, among, "unfamiliar" in answer.flags))
        if among == len(answer.top) == 2:
            lead = (answer.top[0].score - answer.top[1].score) * (1 if answer.top[0].id == shown.id else -1)
            self._margins.append((tuple(sorted(each.id for each in answer.top)), lead))

    def _measure(self) -> Score:
        import numpy as np  # late, with SciPy, so that `watch` starts at once

        from cogstream.train.evaluation import metrics

        truth, ranks, among, unfamiliar = np.array(self._trials).T
        size = 1 / float(np.mean(1 / among))  # where candidates vary, the gallery in which guessing does as well
        rates = [Rate(k, float(np.mean(ranks <= k)), metrics.chance(truth, size, k)) for k in (1, 5) if k < among.min()]
        majority = rates[0].chance if rates and rates[0].chance > 1.1 / size else None
        balanced = area = None
        if among.max() < _FEW_CANDIDATES and len(self._rows) > 1:
            balanced = Rate(1, metrics.balanced_accuracy(ranks == 1, truth), 1 / min(size, len(self._rows)))
        if len(self._margins) == len(truth) and len({pair for pair, _ in self._margins}) == 1:
            leads = np.array([lead for _, lead in self._margins])
            area = metrics.auc(np.where(truth == 0, leads, -leads), truth == 0)
        return Score(len(truth), rates, majority, balanced, area.value if area else None, int(unfamiliar.sum()))
