"""What is kept of a trial, to learn from later."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cogstream.decoder.outputs import Answer
from cogstream.decoder.preprocessing.filters import Signal
from cogstream.decoder.preprocessing.leakage import Prints, fingerprint
from cogstream.stream.timing.experiment import Question


class Example(NamedTuple):
    number: int
    id: str  # the truth
    question: Question | None
    signals: list[Signal]  # whitened, for each window
    candidates: tuple[str, ...] | None
    p: float  # what its final answer gave to the truth
    fingerprint: Prints

    @classmethod
    def of(cls, answer: Answer, signals: list[Signal]) -> "Example | None":
        """None for a trial that is flagged, or whose truth is unknown or no candidate."""
        trial, truth, model = answer.trial, answer.truth, answer.scorer.model
        is_flagged = answer.prepared.whitened.flags or answer.unreliable
        if truth is None or is_flagged or len(signals) < len(model.blends):
            return None
        if (place := answer.ranking.place_of(truth)) is None:
            return None
        prints = fingerprint(answer.prepared.resampled, model.contract, trial.marker)
        p = float(answer.ranking.p[place])
        return cls(trial.number, truth, trial.question, signals, trial.candidates, p, prints)


def epochs_of(examples: Sequence[Example], window: int) -> Tensor:
    return torch.from_numpy(np.stack([example.signals[window] for example in examples]))


def labels_of(examples: Sequence[Example], attention: bool) -> list[str]:
    """A question about one picture counts once: it is over before any refit can profit from its repeats."""
    labels, previous = [], None
    for example in examples:
        is_repeat = example.question is not None and (example.question, example.id) == previous
        if attention or not is_repeat:
            labels.append(example.id)
        previous = (example.question, example.id)
    return labels
