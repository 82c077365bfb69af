"""Running accuracy as a subscriber sees it. Only final single-trial answers count: never early or pooled ones."""

from collections import Counter

from msgspec import Struct

from cogstream.stream.messages import Concepts, Message, Status

SILENCE = 3.0  # seconds without a message, where `status` is due each second, until we say that nothing is arriving


class Rate(Struct, frozen=True):
    """The share of trials with the stimulus among the best `k`, and what guessing gives."""

    k: int
    accuracy: float
    chance: float


class Score(Struct, frozen=True):
    """`majority` is what always naming the commonest stimulus scores, where that is well above chance."""

    trials: int = 0
    rates: list[Rate] = []
    majority: float | None = None


class Tally:
    """Follows the newest run and session of one server."""

    def __init__(self) -> None:
        self.session: tuple[str, int] = ("", 0)
        self.status: Status | None = None
        self._ranks: Counter[int] = Counter()
        self._shown: Counter[str] = Counter()

    def add(self, message: Message) -> bool:
        """Count `message`. False if it is a straggler from a session that has ended."""
        if message.run == self.session[0] and message.session < self.session[1]:
            return False
        if (message.run, message.session) != self.session:
            if message.run != self.session[0]:
                self.status = None
            self.session = (message.run, message.session)
            self._ranks.clear()
            self._shown.clear()
        if isinstance(message, Status):
            self.status = message
        elif isinstance(message, Concepts) and message.final and message.shown:
            self._ranks[message.shown.rank] += 1
            self._shown[message.shown.id] += 1
        return True

    @property
    def score(self) -> Score:
        """Has no rates until a `status` has told the size of the gallery: no accuracy without its chance."""
        trials, gallery = self._ranks.total(), self.status.gallery if self.status else 0
        if not trials or not gallery:
            return Score(trials)
        rates = [
            Rate(k, sum(self._ranks[rank] for rank in range(1, k + 1)) / trials, k / gallery)
            for k in (1, 5)
            if k < gallery
        ]
        majority = max(self._shown.values()) / trials
        lopsided = trials >= 20 and majority > max(1 / gallery + 0.1, 0.25)
        return Score(trials, rates, majority if lopsided else None)

    def __str__(self) -> str:
        score = self.score
        if not score.rates:
            return "No scored trials yet"
        parts = [f"top-{rate.k} {rate.accuracy:.1%} (chance {rate.chance:.1%})" for rate in score.rates]
        if score.majority:
            parts.append(f"always naming the commonest stimulus gives {score.majority:.1%}")
        who = "simulated " if self.status and self.status.simulated else ""
        return f"{', '.join(parts)} over {score.trials} {who}single trials"
