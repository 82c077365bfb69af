"""The audit of the very trials that an evaluation scored."""

from collections.abc import Iterable, Iterator

from cogstream.stream.readers import read_recordings
from cogstream.stream.signal import Recording
from cogstream.train.audit import Audit, audit
from cogstream.train.evaluation.trials import Predictions

_CLASSIFIERS = ("knn", "svm")  # the MLP would take longer than the whole evaluation


def audit_examined(predictions: Predictions, recordings: Iterable[Recording], seed: int = 0) -> Audit:
    """`recordings` are those of `predictions`, read again. The markers, timing, labels and concepts are the model's."""
    scorer, contract = predictions.scorer, predictions.scorer.model.contract
    events = predictions.settings.events_for(contract.events)

    def retimed() -> Iterator[Recording]:
        for recording, timing in zip(recordings, predictions.timings, strict=True):
            yield from read_recordings(recording, events=events, delay_ms=timing.delay_ms, onsets=timing.onsets)

    stimuli = None if scorer.model.has_classes else scorer.gallery
    return audit(
        retimed(), events=events, stimuli=stimuli, classes=contract.labelling, classifiers=_CLASSIFIERS, seed=seed
    )
