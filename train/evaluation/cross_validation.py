"""Train and test by folds. Each run, session or subject is held out in turn, and `fit` sees only the others.

So the whitener, the experts, their blend and the probabilities are all chosen without the trials that test them.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from cogstream.decoder import load
from cogstream.decoder.runtime.settings import Settings
from cogstream.decoder.stimuli import Stimuli, as_stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.readers import Given, read_recordings
from cogstream.stream.signal import Recording
from cogstream.train.audit.design import DesignAudit, Run, check_design
from cogstream.train.dataset import Grouping, grouped
from cogstream.train.evaluation import metrics
from cogstream.train.evaluation.baseline_folds import lda_scores
from cogstream.train.evaluation.evaluate import summarise
from cogstream.train.evaluation.permutation import RankedScores, p_value
from cogstream.train.evaluation.questions import summarise_questions
from cogstream.train.evaluation.results import CrossValidation, FoldResult, MeanPerformance, Performance
from cogstream.train.evaluation.trial_table import check_trials_path, write_trials
from cogstream.train.evaluation.trials import Predictions, examine
from cogstream.train.fitting import fit
from cogstream.train.presets import TrainingSettings

log = logging.getLogger(__name__)

_CACHED_BYTES = 2**30
_HOW_TO_GROUP = {
    "run": "Each file is one run.",
    "session": "They are known by BIDS names for files or folders, such as sub-01/ses-02/run1.vhdr.",
    "subject": "They are known by BIDS names for files or folders, such as sub-01/run1.vhdr.",
}


def cross_validate(
    recordings: Given | Iterable[Given],
    by: Grouping = "run",
    stimuli: str | Path | Stimuli | None = None,
    *,
    calibrate: float | None = None,
    confidence: float = Settings.confidence,
    trials: str | Path | None = None,
    **options: Any,
) -> CrossValidation:
    """Hold out each run, session or subject of `recordings` in turn. `stimuli` and the `options` are those of `fit`.

    `calibrate`, `confidence` and `trials` are those of `evaluate`.
    """
    settings = TrainingSettings.of(options)
    if trials is not None:
        check_trials_path(trials)
    read = read_recordings(recordings, "train", events=settings.events)
    predictions = examine_folds(read, by, stimuli, settings, Settings(calibrate=calibrate, confidence=confidence))
    if trials is not None:
        write_trials(Path(trials), predictions.folds)
    return summarise_folds(predictions)


@dataclass(frozen=True)
class FoldPredictions:
    by: Grouping
    settings: TrainingSettings
    folds: dict[str, Predictions]  # by the name of what was held out; their trials keep their volts

    @property
    def runs(self) -> list[Run]:
        return [run for fold in self.folds.values() for run in fold.runs]

    @cached_property
    def design(self) -> DesignAudit:
        """Of all the recordings together: runs that are each sound may still share an order."""
        gallery = next(iter(self.folds.values())).scorer.gallery
        return check_design(self.runs, self.settings.seed, gallery.concept_of)


def examine_folds(
    recordings: Iterable[Recording],
    by: Grouping,
    stimuli: str | Path | Stimuli | None,
    training: TrainingSettings,
    decoding: Settings,
) -> FoldPredictions:
    """With `stimuli`, each fold's gallery is all of them."""
    if by not in get_args(Grouping):
        raise InputError(f"Cross-validation is by run, session or subject, not {by!r:.60}.")
    stimuli = None if stimuli is None else as_stimuli(stimuli, "stimuli")
    groups = grouped(_read_once(recordings), by)
    if len(groups) < 2:
        raise InputError(f"Cross-validation needs two {by}s or more, and there is {len(groups)}. {_HOW_TO_GROUP[by]}")
    options = vars(replace(training, prior="none", validate=False))  # neither changes an answer
    folds = {}
    for number, (name, held_out) in enumerate(groups.items(), 1):
        log.info("Fold %d of %d: holding out %s.", number, len(groups), name)
        others = [recording for other, group in groups.items() if other != name for recording in group]
        try:
            decoder = load(fit(others, stimuli, **options), stimuli, training.device)
            folds[name] = examine(decoder, held_out, decoding, keep_volts=True)
        except InputError as error:
            raise InputError(f"With {name} held out: {error}") from error
    return FoldPredictions(by, training, folds)


def _read_once(recordings: Iterable[Recording]) -> Iterator[Recording]:
    """Every fold reads every recording, so as many as `_CACHED_BYTES` hold keep their samples."""
    n_bytes = 0
    for recording in recordings:
        n_bytes += 8 * recording.n_samples * len(recording.header.ch_names)
        yield replace(recording, read=cache(recording.read)) if n_bytes <= _CACHED_BYTES else recording


class _Tested(NamedTuple):
    """One method on one fold's single trials."""

    ranked: RankedScores
    performance: Performance

    @classmethod
    def of(cls, ranked: RankedScores, ranks: metrics.Rows, truth: metrics.Rows) -> "_Tested":
        auc, hits = ranked.auc() if ranked.is_defined else None, ranks == 1
        return cls(ranked, Performance(auc, float(hits.mean()), metrics.balanced_accuracy(hits, truth)))


def summarise_folds(predictions: FoldPredictions) -> CrossValidation:
    folds, seed = list(predictions.folds.values()), predictions.settings.seed
    evaluations = [summarise(fold) for fold in folds]
    n_trials = sum(each.trials for each in evaluations)
    ours, lda = [_ours(fold) for fold in folds], _baseline(folds)
    results = [
        FoldResult(name, ours[k].performance, lda[k].performance if lda else None, evaluations[k])
        for k, name in enumerate(predictions.folds)
    ]
    questions = [question for fold in folds for question in fold.questions]
    return CrossValidation(
        by=predictions.by,
        folds=results,
        mean=_mean(ours, n_trials, seed),
        lda=_mean(lda, n_trials, seed) if lda else None,
        chance=float(np.mean([each.chance for each in evaluations])),
        trials=n_trials,
        gallery=max(each.gallery for each in evaluations),
        preset=predictions.settings.preset,
        verdict=predictions.design.verdict,
        advice=list(predictions.design.advice),
        simulated=any(each.simulated for each in evaluations),
        questions=summarise_questions(questions, folds[0].settings.confidence),
    )


def _ours(fold: Predictions) -> _Tested:
    ranks = np.array([each.windows[-1].judged.rank for each in fold.scored])
    return _Tested.of(fold.ranked_scores, ranks, fold.truth)


def _baseline(folds: Sequence[Predictions]) -> list[_Tested] | None:
    tested = []
    for fold in folds:
        scores = lda_scores([other for other in folds if other is not fold], fold)
        if scores is None:
            return None
        ranks = metrics.ranks(fold.among_candidates(np.arange(len(scores)), scores), fold.truth)
        tested.append(_Tested.of(RankedScores(scores, fold.truth, fold.run_of), ranks, fold.truth))
    return tested


def _mean(tested: Sequence[_Tested], n_trials: int, seed: int) -> MeanPerformance:
    """A fold that shows one stimulus only has no AUC, and no part in `p`."""
    performances = [each.performance for each in tested]
    aucs = [each.auc for each in performances if each.auc is not None]
    return MeanPerformance(
        auc=metrics.mean_of_folds(aucs, n_trials) if aucs else None,
        top1=metrics.mean_of_folds([each.top1 for each in performances], n_trials),
        balanced_accuracy=metrics.mean_of_folds([each.balanced_accuracy for each in performances], n_trials),
        p=p_value([each.ranked for each in tested if each.ranked.is_defined], seed) if aucs else None,
    )
