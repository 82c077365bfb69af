"""A model's accuracy on recordings that it has not seen."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cogstream.decoder import load
from cogstream.decoder.experts.own import OwnExpert
from cogstream.decoder.model import Model
from cogstream.decoder.preprocessing.filters import Resampler
from cogstream.decoder.runtime.settings import Settings, refuse_unknown
from cogstream.decoder.scoring.scorer import Floats
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.markers import parse
from cogstream.stream.readers import Given, read_recordings
from cogstream.train.evaluation import metrics
from cogstream.train.evaluation.concepts import by_concept, concept_level
from cogstream.train.evaluation.metrics import Rows
from cogstream.train.evaluation.permutation import p_value
from cogstream.train.evaluation.questions import summarise_questions
from cogstream.train.evaluation.results import ANY_EXPERT, FUSED, Accuracy, Calibration, Estimate, Evaluation
from cogstream.train.evaluation.trial_table import check_trials_path, write_trials
from cogstream.train.evaluation.trials import Judged, Predictions, ScoredTrial, examine

REPETITIONS = (1, 2, 4, 8, 20, 80)
_OPTIONS = ("events", "delay_ms", "onsets", "calibrate", "confidence")


def evaluate(
    model: str | Path | Model,
    recordings: Given | Iterable[Given],
    gallery: str | Path | Stimuli | None = None,
    *,
    experts: object = None,
    device: str | None = None,
    trials: str | Path | None = None,
    **options: Any,
) -> Evaluation:
    """Test `model` on paths, `mne.io.Raw`s or `mne.Epochs`, alone or in a list. Trials that it trained on are refused.

    The `options` are `events`, `delay_ms`, `onsets`, `calibrate` and `confidence`, as in `decoder.settings.Settings`.
    `trials` names a TSV file to write, with a row for each trial.
    """
    refuse_unknown(options, _OPTIONS)
    if trials is not None:
        check_trials_path(trials)
    settings, scorer = Settings(**options), load(model, gallery, device, experts=experts)
    contract = scorer.model.contract
    read = read_recordings(recordings, events=settings.events_for(contract.events), check=partial(Resampler, contract))
    predictions = examine(scorer, read, settings)
    if trials is not None:
        write_trials(Path(trials), predictions)
    return summarise(predictions)


def summarise(predictions: Predictions) -> Evaluation:
    scorer, truth, model = predictions.scorer, predictions.truth, predictions.scorer.model
    size, shown = len(scorer.gallery), np.bincount(truth)
    usual = 1 if model.has_classes else np.median(shown[shown > 0])
    cells = [_Cell(predictions, window, k) for window in range(len(model.blends)) for k in REPETITIONS if k <= usual]
    single = next(cell for cell in reversed(cells) if cell.repetitions == 1)
    headline = next(single.accuracies())
    among = 1 / np.mean([1 / each.among for each in single.judged])
    seen_stimuli, seen_concepts = _seen_in_training(predictions)
    ranked = predictions.ranked_scores
    return Evaluation(
        top1=headline.top1,
        top5=headline.top5,
        auc=headline.auc,
        balanced_accuracy=metrics.balanced_accuracy(single.ranks[FUSED] == 1, single.truth),
        chance=metrics.chance(truth, float(among)),
        trials=len(truth),
        gallery=size,
        unscored=dict(Counter(each.reason for each in predictions.unscored)),
        unfamiliar=sum(not each.windows[-1].familiar for each in predictions.scored),
        seen_stimuli=seen_stimuli,
        preset=model.training["preset"],
        verdict=model.training["verdict"],
        simulated=predictions.simulated,
        subject=next(iter(predictions.subjects)) if len(predictions.subjects) == 1 else None,
        things=predictions.things and not predictions.simulated and size == 200,
        accuracy=[row for cell in cells for row in cell.accuracies()],
        calibration=[cell.calibration() for cell in cells],
        warnings=predictions.warnings,
        p=p_value([ranked]) if ranked.is_defined else None,
        seen_concepts=seen_concepts,
        test_verdict=predictions.design.verdict,
        test_advice=list(predictions.design.advice),
        concept_level=concept_level(predictions),
        by_concept=by_concept(predictions),
        questions=summarise_questions(predictions.questions, predictions.settings.confidence),
    )


def _seen_in_training(predictions: Predictions) -> tuple[int, int]:
    """How many of the pictures that were shown the model has learned from, and how many of their concepts."""
    model, gallery = predictions.scorer.model, predictions.scorer.gallery
    if model.has_classes:
        return 0, 0
    rows = np.unique(predictions.truth).tolist()
    ids, concepts = {parse(gallery.ids[row]).id for row in rows}, {gallery.concepts[row] for row in rows}
    return len(ids & model.seen.keys()), len(concepts & set(model.seen.values()))


class _Cell:
    """The answers from one window and so many repetitions. `ranks` and `margins` are by row of the table."""

    def __init__(self, predictions: Predictions, window: int, repetitions: int) -> None:
        self._examined, self._window, self.repetitions = predictions, window, repetitions
        truth = predictions.truth
        sets = metrics.disjoint_sets(truth, repetitions)
        self.truth = truth[sets[:, 0]]
        self.judged: list[Judged] = []
        ranks, margins = defaultdict[str, list[Rows]](list), defaultdict[str, list[Floats]](list)
        for batch in predictions.batches(sets):
            rows = self._scores_by_row(batch)
            self.judged += map(self._judge, batch, rows[FUSED])
            for name, scores in rows.items():
                margins[name].append(scores[:, -1] - scores[:, 0])
                ranks[name].append(
                    metrics.ranks(predictions.among_candidates(batch[:, -1], scores), truth[batch[:, 0]])
                )
        self.margins = {name: np.concatenate(parts) for name, parts in margins.items()}
        self.ranks = {name: np.concatenate(parts) for name, parts in ranks.items()}
        self.ranks[FUSED] = np.array([each.rank for each in self.judged])
        if len(modalities := predictions.scorer.modalities) > 1:
            self.ranks[ANY_EXPERT] = np.min([self.ranks[modality] for modality in modalities], axis=0)

    def accuracies(self) -> Iterator[Accuracy]:
        has_top5 = min(each.among for each in self.judged) > 5
        for name, ranks in self.ranks.items():
            yield Accuracy(
                window_ms=self._examined.scorer.model.contract.windows_ms[self._window],
                repetitions=self.repetitions,
                expert=name,
                n=len(ranks),
                top1=metrics.proportion(ranks == 1, self.truth),
                top5=metrics.proportion(ranks <= 5, self.truth) if has_top5 else None,
                auc=self._auc(name),
            )

    def calibration(self) -> Calibration:
        ranks, listed = self.ranks[FUSED], np.array([each.shortlist_size for each in self.judged])
        error, bins = metrics.reliability(np.array([each.p for each in self.judged]), ranks == 1)
        return Calibration(
            window_ms=self._examined.scorer.model.contract.windows_ms[self._window],
            repetitions=self.repetitions,
            error=error,
            coverage=float(np.mean(ranks <= listed)),
            shortlist_size=float(np.median(listed)),
            extrapolated=any(each.extrapolated for each in self.judged),
            bins=bins,
        )

    def _auc(self, name: str) -> Estimate | None:
        if len(self._examined.scorer.gallery) != 2 or name not in self.margins:
            return None
        return metrics.auc(self.margins[name], self.truth == 1)

    def _scores_by_row(self, sets: Rows) -> dict[str, Floats]:
        """(n, gallery) for the fusion, for each of several modalities, and for each of the user's own experts."""
        scorer, scores = self._examined.scored[sets[0, 0]].scorer, self._examined.pooled(self._window, sets)
        rows = {FUSED: scores.fused}
        if len(scorer.modalities) > 1:
            rows |= dict(zip(scorer.modalities, scores.by_modality.swapaxes(0, 1), strict=True))
        blend = scorer.model.blends[self._window]
        for number, member in enumerate(blend.members):
            if isinstance(member.expert, OwnExpert):
                alone = blend.alone(torch.from_numpy(scores.features), number).numpy()
                rows[member.name] = scorer.score_features(self._window, alone).fused
        return rows

    def _judge(self, trials: Rows, fused: Floats) -> Judged:
        """A single trial keeps the answer that it got. A set is ranked among its last trial's candidates."""
        scorer = self._examined.scorer
        scored: list[ScoredTrial] = [self._examined.scored[trial] for trial in trials.tolist()]
        if len(scored) == 1:
            return scored[0].windows[self._window].judged
        inverse_temperature = 1.0 if any(each.windows[self._window].familiar for each in scored) else 0.0
        rows = scorer.rows_of(scored[-1].trial.candidates)
        ranking = scorer.rank(
            self._window, fused, repetitions=len(scored), rows=rows, inverse_temperature=inverse_temperature
        )
        place = ranking.place_of(parse(scorer.gallery.ids[scored[-1].truth]).id)
        assert place is not None
        return Judged.of(ranking, place)
