"""The loop of `cogstream decode`: a recording's messages, as `serve` would publish them."""

import logging
import time
from collections.abc import Iterable, Iterator

from cogstream.decoder.outputs import Answer
from cogstream.decoder.pictures.folder import PictureFolder
from cogstream.decoder.pictures.job import job_for
from cogstream.decoder.pipeline import Outcome, Pipeline, Warnings, warnings_of
from cogstream.stream.messages import Message, Sequencer
from cogstream.stream.signal import Recording

log = logging.getLogger(__name__)


def decode_recordings(
    pipeline: Pipeline, recordings: Iterable[Recording], pictures: PictureFolder | None = None
) -> Iterator[Message]:
    """`latency_ms` is the time spent on each answer. Warnings are logged as they arise."""
    sequencer, warnings = Sequencer(), Warnings()

    def warn() -> None:
        for warning in warnings.news(warnings_of(pipeline)):
            log.warning("%s", warning)

    for recording in recordings:
        began = time.perf_counter()
        for outcome in pipeline.read(recording):
            yield sequencer.stamp(pipeline.message(outcome, 1000 * (time.perf_counter() - began)))
            if pictures:
                _render(outcome, pictures)
            if isinstance(outcome, Answer) and outcome.final:
                warn()
            began = time.perf_counter()
        warn()
        del recording  # a raw session is gigabytes: let go of it before the next is read
    log.info("%s", pipeline.session.summary())
    if pipeline.learner:
        log.info("%s", pipeline.learner.summary())


def _render(outcome: Outcome, pictures: PictureFolder) -> None:
    job = job_for(outcome)
    if job and job.trusted:
        pictures.add(f"trial-{job.trial:05}" if job.question is None else f"question-{job.question:05}", job.pooled)
