"""What the prior and the generator are given for one trial, or for one decided question."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cogstream.decoder.outputs import Answer
from cogstream.decoder.pipeline import Outcome
from cogstream.decoder.questions import DecisionState

Vectors = Mapping[str, NDArray[np.float32]]  # modality -> (d,)


@dataclass(frozen=True)
class Job:
    trial: int
    marker: str | None
    session: int
    repetitions: int
    arrived: float  # time.perf_counter() when the window's last sample arrived
    embeddings: Vectors  # the experts' outputs for this trial
    pooled: Vectors  # the same over the trial's repetitions
    trusted: bool = True  # an untrusted trial gets no picture
    question: int | None = None  # set for a decision: it gets a picture of `pooled` ahead of trials, and no embeddings


# MERGED: Which outcomes are work for the priors and the generator.


def job_for(outcome: Outcome, arrived: float = 0.0) -> Job | None:
    """A final answer is one, and so is a picture question that has been decided."""
    if isinstance(outcome, Answer) and outcome.final:
        return _for_trial(outcome, arrived)
    if isinstance(outcome, DecisionState) and outcome.decision.sure:
        return _for_question(outcome, arrived)
    return None


def _for_trial(answer: Answer, arrived: float) -> Job:
    trial, features = answer.trial, answer.scores.features[0]
    both = answer.scorer.embeddings(-1, np.stack((features, answer.pooled.features if answer.pooled else features)))
    return Job(
        trial=trial.number,
        marker=trial.marker.id if trial.marker else None,
        session=trial.session.number,
        repetitions=answer.pooled.repetitions if answer.pooled else 1,
        arrived=arrived,
        embeddings={modality: rows[0] for modality, rows in both.items()},
        pooled={modality: rows[1] for modality, rows in both.items()},
        trusted=answer.familiar,
    )


def _for_question(standing: DecisionState, arrived: float) -> Job | None:
    decision, answer, features = standing
    if answer is None or features is None:
        return None
    return Job(
        trial=answer.trial.number,
        marker=answer.trial.marker.id if answer.trial.marker else None,
        session=decision.session,
        repetitions=decision.trials,
        arrived=arrived,
        embeddings={},
        pooled={modality: rows[0] for modality, rows in answer.scorer.embeddings(-1, features[None]).items()},
        question=decision.question,
    )
