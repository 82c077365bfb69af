"""How evidence adds up over trials: their signals or their features are averaged, and the mean is scored.

Repetitions of a marker, the trials of a question and `evaluate`'s sets of repetitions all add up here.
"""

from collections import OrderedDict, deque
from collections.abc import Hashable, Sequence

import numpy as np

from cogstream.decoder.preprocessing.filters import Signal
from cogstream.decoder.scoring.scorer import Floats, Scorer, Scores

MAX_BYTES = 2**30 + 2**27  # holds THINGS-EEG2's 16,000 test trials as the paper's signals


def to_pool(scorer: Scorer, signal: Signal, features: Floats) -> Floats:
    """Which of a trial's two forms the model averages. Training chose the one that validated better."""
    return signal if scorer.model.pooling == "signals" else features


class Evidence:
    """The mean of the trials that have been added, or with a `depth` of the last so many."""

    def __init__(self, depth: int | None = None) -> None:
        self.count = 0
        self._depth = depth
        self._kept: deque[Floats] = deque()
        self._total = np.zeros(())

    @property
    def nbytes(self) -> int:
        return self._total.nbytes + len(self._kept) * self._total.nbytes // 2

    def add(self, value: Floats) -> None:
        if self.count:
            self._total += value
        else:
            self._total = value.astype(np.float64)
        self.count += 1
        if self._depth is not None:
            self._kept.append(value)
            if self.count > self._depth:
                self._total -= self._kept.popleft()
                self.count -= 1

    def mean(self) -> Floats:
        return np.multiply(self._total, 1 / self.count, dtype=np.float32)


def score_evidence(scorer: Scorer, window: int, evidence: Sequence[Evidence]) -> Scores:
    means = np.array([each.mean() for each in evidence])
    return scorer.score(window, means) if scorer.model.pooling == "signals" else scorer.score_features(window, means)


class Pool:
    """The last `depth` repetitions of each stimulus. Past `max_bytes`, those unseen for longest are forgotten."""

    def __init__(self, depth: int, max_bytes: int = MAX_BYTES) -> None:
        self._depth, self._max_bytes = depth, max_bytes
        self._nbytes = 0
        self._evidence: OrderedDict[Hashable, Evidence] = OrderedDict()

    def add(self, stimulus: Hashable, value: Floats) -> Evidence:
        evidence = self._evidence.pop(stimulus, None)
        if evidence is None:
            evidence = Evidence(max(1, min(self._depth, self._max_bytes // value.nbytes - 2)))
        else:
            self._nbytes -= evidence.nbytes
        evidence.add(value)
        self._evidence[stimulus] = evidence
        self._nbytes += evidence.nbytes
        while self._nbytes > self._max_bytes and len(self._evidence) > 1:
            self._nbytes -= self._evidence.popitem(last=False)[1].nbytes
        return evidence
