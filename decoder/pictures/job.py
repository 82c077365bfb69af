"""Which outcomes are work for the diffusion priors and the generator, and what those are given."""

from dataclasses import dataclass

import numpy as np

from cogstream.decoder.outputs import Answer
from cogstream.decoder.pictures.prior import Vectors
from cogstream.decoder.pipeline import Outcome
from cogstream.decoder.questions import DecisionState


@dataclass(frozen=True)
class Job:
    """The experts' outputs for one trial, or for one decided question."""

    trial: int
    marker: str | None
    session: int
    repetitions: int
    arrived: float  # time.perf_counter() when the window's last sample arrived
    embeddings: Vectors  # of this trial
    pooled: Vectors  # over the trial's repetitions, or over the question
    familiar: bool = True  # a trial that is flagged `unfamiliar` gets no picture
    question: int | None = None  # a question's picture goes ahead of trials', and it has no `embeddings` message


def job_for(outcome: Outcome, arrived: float = 0.0) -> Job | None:
    """The job for a final answer or for a decided picture question. Other outcomes have none."""
    if isinstance(outcome, Answer) and outcome.final:
        answer, question, single = outcome, None, outcome.scores.features[0]
        repetitions, pooled = (answer.pooled.repetitions, answer.pooled.features) if answer.pooled else (1, single)
    elif (
        isinstance(outcome, DecisionState) and outcome.decision.sure and outcome.answer and outcome.features is not None
    ):
        answer, question, single = outcome.answer, outcome.decision.question, outcome.features
        repetitions, pooled = outcome.decision.trials, outcome.features
    else:
        return None
    both = answer.scorer.embeddings(-1, np.stack((single, pooled)))
    return Job(
        trial=answer.trial.number,
        marker=answer.trial.marker.id if answer.trial.marker else None,
        session=answer.trial.session.number,
        repetitions=repetitions,
        arrived=arrived,
        embeddings={modality: rows[0] for modality, rows in both.items()},
        pooled={modality: rows[1] for modality, rows in both.items()},
        familiar=answer.familiar or question is not None,
        question=question,
    )
