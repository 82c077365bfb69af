"""How good a model is, on trials that had no part in fitting it or in weighing its experts.

A large training set has such trials. In a small one every trial helps to weigh the experts, and so beats chance even on
noise. There, all of training is repeated without each fold (nested cross-validation; Varma and Simon, 2006).
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from cogstream.stream.terminal import track
from cogstream.train.calibration import modality_weights, scores_by_modality
from cogstream.train.learners import Fitted, unseen
from cogstream.train.splits import MAX_HELD_OUT, Fold, TrainingSet, count, shuffled

LUCK = 2.5  # standard errors. Folds share their training trials, so chance varies more than between new recordings
_ENOUGH = 1000  # independent held-out trials give the AUC to about 0.02, so no further fold is fitted


class Scored(NamedTuple):
    """Held-out trials' scores for their candidates, without the classes' frequencies. The shown one comes first."""

    trials: Tensor
    scores: Tensor
    candidates: Tensor  # the stimuli's numbers


def score(fitted: Fitted, inner: TrainingSet, data: TrainingSet, trials: Tensor) -> Scored:
    """Score `trials` of `data` by experts that were fitted and weighed on `inner`."""
    trials, targets = shuffled(trials)[:MAX_HELD_OUT], fitted.adapters(data.targets)
    weighing, among = inner.validation
    weights = modality_weights(scores_by_modality(fitted.held_out[-1], weighing[:, None], among, targets))
    held_out = fitted.held_out[-1] if inner is data else unseen(fitted.ensembles[-1], data.windows[-1], data)
    candidates = data.candidates(trials, 200)
    scores = torch.tensordot(weights, scores_by_modality(held_out, trials[:, None], candidates, targets), 1)
    return Scored(trials, scores - candidates.take(inner.log_prior), candidates.rows)


def separation(scored: Scored, data: TrainingSet) -> tuple[float, float]:
    """The mean over the stimuli of the AUC of each one's score, and its standard error if the model is at chance.

    For a stimulus that is shown in m of n trials, that variance is (n + 1) / (12 m (n - m)) (Mann and Whitney, 1947).
    Held-out concepts are a sample of all concepts, so there the error is at least that of the mean over them.
    """
    scores, rows = (scored.scores - scored.scores.mean(dim=1, keepdim=True)).numpy(), scored.candidates.numpy()
    n_scored, n_shown = (np.bincount(each, minlength=data.n_stimuli) for each in (rows.ravel(), rows[:, 0]))
    ranks = rankdata(rows * rows.size + rankdata(scores).reshape(rows.shape)).reshape(rows.shape)  # by stimulus first
    own_ranks = np.bincount(rows[:, 0], ranks[:, 0] - (n_scored.cumsum() - n_scored)[rows[:, 0]], data.n_stimuli)
    usable = (n_shown > 0) & (n_shown < n_scored)
    if usable.sum() < 2:
        return 0.5, 0.5
    m, n = n_shown[usable], n_scored[usable]
    areas = (own_ranks[usable] / m - (m + 1) / 2) / (n - m)
    variance = np.mean((n + 1) / (12 * m * (n - m))) / (len(areas) - 1)
    if data.split.concepts is not None:
        concepts = np.zeros(data.n_stimuli, int)
        concepts[data.labels.numpy()] = data.split.concepts.numpy()
        deviations = np.bincount(concepts[usable], areas - areas.mean())
        variance = max(variance, np.square(deviations).sum() / len(areas) ** 2)
    return float(areas.mean()), float(np.sqrt(variance))


def figures(folds: Sequence[Scored], data: TrainingSet) -> dict[str, Any]:
    """What a model notes as `validation`: the accuracy of the final window's single trials."""
    ways = min(fold.scores.shape[1] for fold in folds)
    scored = Scored(*map(torch.cat, zip(*((t, s[:, :ways], c[:, :ways]) for t, s, c in folds), strict=True)))
    auc, error = separation(scored, data)
    # One prior for all folds: a fold's own leans against the classes that it holds out, and scores 46% on noise.
    log_odds = scored.scores if data.log_prior is None else scored.scores + data.log_prior[scored.candidates]
    beats = log_odds[:, :1] > log_odds[:, 1:]
    hits, truth = beats.all(dim=1).double(), scored.candidates[:, 0]
    shown = torch.bincount(truth)
    return {
        "top1": float(hits.mean()),
        "chance": max(1 / ways, int(shown.max()) / len(truth)),  # the better of guessing and naming the commonest
        "ways": ways,
        "trials": len(truth),
        "at_chance": auc < 0.5 + LUCK * error,
        "balanced_accuracy": float(hits @ (1 / shown[truth].double())) / count(truth),
        "auc": auc,
        "auc_by_luck": min(0.5 + LUCK * error, 1.0),
    }


def refitted(
    data: TrainingSet, folds: Sequence[Fold], share: float, fit_and_score: Callable[[TrainingSet, Tensor], Scored]
) -> dict[str, Any] | None:
    """The `figures` of training anew on the first `share` of each fold's trials. None if those are too few.

    `fit_and_score` trains on the set that it is given, and scores the held-out trials of `data` that it is given.
    """
    scored = []
    for fitted, held_out in track(folds, f"Validating on {share:.0%} of the data"):
        trials = _first(fitted, share, data)
        if len(trials) < 20 or not len(held_out):
            continue
        inner = data.take(trials, n_folds=3 if data.split.cross_validated else 1)
        if inner.can_be_validated:
            scored.append(fit_and_score(inner, held_out))
    return figures(scored, data) if scored else None


def outer_folds(data: TrainingSet) -> list[Fold]:
    """As many folds as give a steady figure: enough trials or concepts, of four people if there are so many."""
    split = data.split
    if not split.cross_validated:
        is_test = torch.isin(split.held_out, split.validation, invert=True)
        return [Fold(torch.cat((split.folds[0].fitted, split.validation)), split.held_out[is_test])]
    people = split.groups.people
    for n_folds in range(1, len(split.folds)):
        held_out = torch.cat([fold.held_out for fold in split.folds[:n_folds]])
        n_independent = len(held_out) if split.concepts is None else count(split.concepts[held_out])
        if n_independent >= _ENOUGH and count(people[held_out]) >= min(count(people), 4):
            return split.folds[:n_folds]
    return split.folds


def _first(trials: Tensor, share: float, data: TrainingSet) -> Tensor:
    """What a shorter recording would have given: the first `share` of each person's `trials`, class by class."""
    trials = trials.sort().values
    groups = data.split.groups.people[trials]
    if data.log_prior is not None:
        groups = groups * data.n_stimuli + data.labels[trials]
    each = (trials[groups == group] for group in torch.unique(groups))
    return torch.cat([own[: max(1, round(share * len(own)))] for own in each]).sort().values
