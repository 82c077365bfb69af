"""How good a model is, and would be from less data, on trials that had no part in fitting or choosing it.

A large training set has such trials: those that calibrate. In a small one every trial helps to choose the blend, and
its held-out scores beat chance even on noise. Choosing anew without a fold does not cure that, since the other folds'
scores come from fits that saw it. So all of training is repeated without each fold (nested cross-validation; Varma and
Simon, 2006).
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cogstream.stream.terminal import track
from cogstream.train import chance
from cogstream.train.confidence import fusion_weights
from cogstream.train.ensembles import fit_experts
from cogstream.train.evaluation import metrics
from cogstream.train.evaluation.metrics import Floats, Rows
from cogstream.train.experts.training_set import Fitted, TrainingSet, embed
from cogstream.train.presets import Preset
from cogstream.train.splits import Fold, count
from cogstream.train.validation import MAX_TRIALS, ValidationSet

SHARES = (0.25, 0.5)
_INNER_FOLDS = 3
_ENOUGH_TRIALS, _ENOUGH_PEOPLE = 1000, 4  # held out; no further fold is fitted after that
_FOLDS_WITH_OWN = 2  # a user's own experts may take minutes to fit
_LEAST_TRIALS = 20  # to fit on
_WAYS = 200
_LUCK = 2.5  # standard errors; folds share their training trials, so chance varies more than between new recordings


@dataclass(frozen=True)
class Validation:
    """The final window's single trials. The last three are of classes only."""

    top1: float
    chance: float  # what guessing, or always giving the commonest answer, would score
    ways: int
    trials: int
    at_chance: bool
    balanced_accuracy: float | None = None
    auc: float | None = None  # of more than two classes, the mean of each against the rest
    auc_by_luck: float | None = None  # the most that chance gives on so many trials


class _Scored(NamedTuple):
    """Held-out trials' scores: for every class, or for pictures their own and some rivals', the truth first."""

    scores: Floats  # without the classes' frequencies
    truth: Rows
    groups: Rows  # see `Split.independent`


def assess(fitted: Fitted, data: TrainingSet, preset: Preset, curve: bool) -> dict[str, Any]:
    """What a model notes as `validation`, and with `curve` the same for each of `SHARES` of the trials."""
    final, folds = data.final_window(), _outer_folds(data)
    if data.split.cross_validated:
        validation = _refitted(final, folds, 1.0, preset)
    else:
        validation = _figures([_score(fitted, data, data, folds[0].held_out)], data)
    if validation is None:
        return {}
    is_slow = preset == "paper" or data.own
    points = {share: _refitted(final, folds, share, preset) for share in SHARES if curve and not is_slow}
    curve_points = [{"share": share, **asdict(point)} for share, point in points.items() if point]
    return {"validation": asdict(validation), "curve": curve_points}


def _outer_folds(data: TrainingSet) -> list[Fold]:
    split = data.split
    if not split.cross_validated:
        return [Fold(torch.cat((split.folds[0].fitted, split.choose)), split.calibrate)]
    if data.own:
        return split.folds[:_FOLDS_WITH_OWN]
    people = split.groups.people
    for n_folds in range(1, len(split.folds)):
        held_out = torch.cat([fold.held_out for fold in split.folds[:n_folds]])
        if len(held_out) >= _ENOUGH_TRIALS and count(people[held_out]) >= min(count(people), _ENOUGH_PEOPLE):
            return split.folds[:n_folds]
    return split.folds


def _refitted(data: TrainingSet, folds: Sequence[Fold], share: float, preset: Preset) -> Validation | None:
    """The figures of training on `share` of each fold's trials. None if those are too few."""
    scored = list(_score_folds(data, folds, share, preset))
    return _figures(scored, data) if scored else None


def _score_folds(data: TrainingSet, folds: Sequence[Fold], share: float, preset: Preset) -> Iterator[_Scored]:
    for fitted, held_out in track(folds, f"Validating on {share:.0%} of the data"):
        trials = _first(fitted.sort().values, share, data)
        if len(trials) < _LEAST_TRIALS or not len(held_out):
            continue
        inner = data.take(trials, data.split.cross_validated, _INNER_FOLDS)
        if inner.can_be_validated:
            yield _score(fit_experts(inner, preset), inner, data, held_out)


def _first(trials: Tensor, share: float, data: TrainingSet) -> Tensor:
    """What a shorter recording would have given: the first `share` of each person's `trials`, class by class."""
    groups = data.split.groups.people[trials]
    if data.has_classes:
        groups = groups * len(data.log_prior) + data.rows[trials]
    each = (trials[groups == group] for group in torch.unique(groups))
    return torch.cat([own[: max(1, round(share * len(own)))] for own in each]).sort().values


@torch.no_grad()
def _score(fitted: Fitted, inner: TrainingSet, data: TrainingSet, trials: Tensor) -> _Scored:
    """`trials` of `data`, by experts that were fitted and chosen on `inner`."""
    trials = trials[torch.randperm(len(trials))[:MAX_TRIALS]]
    embeddings, truth = embed(fitted.blends[-1], data.signals[-1][trials]), data.rows[trials]
    targets, groups = fitted.adapters(data.targets), data.split.independent(trials)
    if data.has_classes:
        scores = next(embeddings[modality] @ rows.T for modality, rows in targets.items())
        return _Scored((scores - torch.tensor(fitted.log_prior)).numpy(), truth.numpy(), groups.numpy())
    rivals = ValidationSet.draw(truth, data.split.fold_of_each_stimulus(data.rows), _WAYS)
    by_modality = torch.stack([rivals.scores(embeddings[modality], rows) for modality, rows in targets.items()])
    scores = torch.einsum("m,mns->ns", fusion_weights(fitted.held_out[-1], inner, targets), by_modality)
    return _Scored(scores.numpy(), truth.numpy(), groups.numpy())


def _figures(folds: Sequence[_Scored], data: TrainingSet) -> Validation:
    ways = min(fold.scores.shape[1] for fold in folds)
    scores = np.concatenate([fold.scores[:, :ways] for fold in folds])
    truth, groups = np.concatenate([fold.truth for fold in folds]), np.concatenate([fold.groups for fold in folds])
    by_guessing = metrics.chance(truth, ways)
    if not data.has_classes:
        top1 = float(np.mean(metrics.ranks(scores, np.zeros_like(truth)) == 1))
        return Validation(top1, by_guessing, ways, len(truth), at_chance=chance.of_pictures(scores, groups).z < _LUCK)
    # One prior for all folds: a fold's own leans against the classes that it holds out, and scores 46% on noise.
    hits = metrics.ranks(scores + data.log_prior.numpy(), truth) == 1
    auc = chance.of_classes(scores, truth)
    return Validation(
        top1=float(hits.mean()),
        chance=by_guessing,
        ways=ways,
        trials=len(truth),
        at_chance=auc.z < _LUCK,
        balanced_accuracy=metrics.balanced_accuracy(hits, truth),
        auc=auc.value,
        auc_by_luck=min(0.5 + _LUCK * auc.error, 1.0),
    )
