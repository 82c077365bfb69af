"""Joins earlier models to a person's own experts, by how well they do on that person's held-out trials.

    scores = w₀ × own scores + Σ wₖ × scores of start k

A start must first show that it is above chance on those trials: under `_DOUBTED` standard errors it weighs nothing, and
from `_TRUSTED` it gets all the weight that the least log loss gives it. What it has not earned goes to the own experts.
So a useless start leaves the model exactly as it would have been, except by luck.

A minute of labels is too little to show how good a start is. One that has worked before, on trials whose mean response
was like today's, therefore has `_CREDIT`, and is expected to weigh by the number of trials behind it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cogstream.decoder.compacting import compact
from cogstream.decoder.experts.ensemble import Ensemble
from cogstream.decoder.experts.weighing import Weighing, deviations_of, fit_class_weights, fit_weights
from cogstream.decoder.mean_response import MeanResponse
from cogstream.train import chance
from cogstream.train.experts.training_set import (
    Fitted,
    HeldOut,
    Start,
    TrainingSet,
    by_mean_features,
    by_mean_signal,
    features_of,
)
from cogstream.train.experts.tuning import is_network, tune, tune_paper

_DOUBTED, _TRUSTED = 2.0, 4.0
_CREDIT = 2.0  # standard errors
_WORTH, _MOST_WORTH = 0.25, 300  # in today's trials: one of another day's, and any number of them
_EXPECTED, _SPREAD = 0.5, 0.3  # the prior on the standardised weights: their sum, and each one's standard deviation
_MOST_FOR_CLASSES, _MOST_FOR_PICTURES = 4, 2  # inherited members, besides one that holds all the linear ones


class _Candidate(NamedTuple):
    name: str
    blend: Ensemble
    held_out: HeldOut
    likeness: float = 0.0  # of its mean response to today's
    worth: float = 0.0  # how many of today's trials it is expected to be as good as


@torch.no_grad()
def join_starts(own: Fitted, data: TrainingSet) -> Fitted:
    """`own` with `data.starts` in its blends. `choices["shares"]` says how much each weighs in the final window."""
    targets, blends, held_out = own.adapters(data.targets), [], []
    for window, eeg in enumerate(data.signals):
        alone = _Candidate("", own.blends[window], own.held_out[window], worth=len(data.rows))
        joined, shares = _join(alone, list(_candidates(own, data, window, targets)), data, eeg, targets)
        blends.append(joined.blend)
        held_out.append(joined.held_out)
    named = {start.name: round(shares.get(start.name, 0.0), 2) for start in data.starts}
    response = _pooled_response(own, [start for start in data.starts if start.name in shares])
    choices = {**own.choices, "shares": named}
    return replace(own, blends=blends, held_out=held_out, choices=choices, mean_response=response)


def _pooled_response(own: Fitted, joined: Sequence[Start]) -> MeanResponse | None:
    """Today's with those like it, so that the result counts for all of its days when it is a start in turn."""
    if own.mean_response is None:
        return None
    earlier = [start.mean_response for start in joined if start.mean_response]
    alike = [each._replace(trials=each.trials * each.likeness(own.mean_response)) for each in earlier]
    return MeanResponse.pooled([own.mean_response, *alike])


def best_network(own: Fitted, data: TrainingSet) -> Fitted:
    """The best of `own` and each start trained further. A `paper` network is too slow to have others beside it."""
    best, least_loss, best_name = own, _loss(own, data), None
    for start in data.starts:
        tuned = tune_paper(data, start)
        if (loss := _loss(tuned, data)) < least_loss:
            best, least_loss, best_name = tuned, loss, start.name
    shares = {start.name: float(start.name == best_name) for start in data.starts}
    return replace(best, choices={**best.choices, "shares": shares})


@torch.no_grad()
def _loss(fitted: Fitted, data: TrainingSet) -> float:
    embeddings = fitted.held_out[-1](data.choosing[:, None])
    scores = [data.validation.scores(embeddings[m], rows) for m, rows in fitted.adapters(data.targets).items()]
    return fit_weights(torch.stack(scores)).loss


def _candidates(own: Fitted, data: TrainingSet, window: int, targets: Mapping[str, Tensor]) -> Iterator[_Candidate]:
    """Each start as it is, and for pictures its networks fine-tuned."""
    eeg = data.signals[window]
    for start in data.starts:
        blend = start.blends[window]
        if start.held_out:
            held_out = start.held_out[window]
        elif own.pooling == "signals":
            held_out = by_mean_signal(blend, eeg)
        else:
            held_out = by_mean_features(blend, features_of(blend, eeg))
        likeness = worth = 0.0
        if start.mean_response and own.mean_response:
            likeness = start.mean_response.likeness(own.mean_response)
            worth = likeness * min(_WORTH * start.mean_response.trials, _MOST_WORTH)
        yield _Candidate(start.name, blend, held_out, likeness, worth)
        if not data.has_classes and any(is_network(member.expert) for member in blend.members):
            yield _Candidate(start.name, *tune(blend, eeg, data, targets))


def _join(
    own: _Candidate, starts: Sequence[_Candidate], data: TrainingSet, eeg: Tensor, targets: Mapping[str, Tensor]
) -> tuple[_Candidate, dict[str, float]]:
    """One window's joined experts, and each start's share of the weight."""
    every_target = torch.cat(list(targets.values()), dim=1)
    earned = torch.tensor([_earned(start, every_target, data) for start in starts])
    if not earned.any():
        return own, {}
    joining = [own, *(start for start, share in zip(starts, earned, strict=True) if share > 0)]
    outputs = [_outputs(each, data) for each in joining]
    centres = torch.stack([_centre(each, data) for each in outputs])
    scores = torch.stack(outputs) - centres[:, None]
    if not data.has_classes:
        scores = torch.stack([data.validation.scores(each, every_target) for each in scores])
    shares = _shares(scores, torch.tensor([float(each.worth) for each in joining]), earned[earned > 0], data)
    weights = shares / deviations_of(scores)
    whole = _weigh(torch.tensordot(weights, scores, 1)[None], data)
    weights *= whole.weights
    offset = -weights @ centres
    if whole.intercept is not None:
        offset += whole.intercept + data.log_prior
    inherited = Ensemble.sum([each.blend for each in joining[1:]], weights[1:].tolist())
    inherited = compact(inherited, eeg, _MOST_FOR_CLASSES if data.has_classes else _MOST_FOR_PICTURES)
    blend = Ensemble.sum([own.blend, inherited], [float(weights[0]), 1.0], offset)

    def held_out(sets: Tensor) -> dict[str, Tensor]:
        weighed = (weight * _side_by_side(each.held_out(sets)) for weight, each in zip(weights, joining, strict=True))
        return blend.by_modality(sum(weighed, offset))

    by_name = defaultdict[str, float](float)
    for start, share in zip(joining[1:], shares[1:].tolist(), strict=True):
        by_name[start.name] += share
    return _Candidate("", blend, held_out), by_name


def _outputs(candidate: _Candidate, data: TrainingSet) -> Tensor:
    """(the choosing trials, the targets' widths)."""
    return _side_by_side(candidate.held_out(data.choosing[:, None]))


def _side_by_side(embeddings: Mapping[str, Tensor]) -> Tensor:
    return torch.cat(list(embeddings.values()), dim=1)


def _earned(start: _Candidate, targets: Tensor, data: TrainingSet) -> float:
    """From 0 to 1, as the start's distance from chance, with its credit, goes from `_DOUBTED` to `_TRUSTED`."""
    outputs = _outputs(start, data)
    if data.split.by == "concepts":
        concepts = data.split.independent(data.choosing).numpy()
        z = chance.of_pictures(data.validation.scores(outputs, targets).numpy(), concepts).z
    else:
        z = chance.of_classes((outputs @ targets.T).numpy(), data.rows[data.choosing].numpy()).z
    return min(max((z + _CREDIT * start.likeness - _DOUBTED) / (_TRUSTED - _DOUBTED), 0.0), 1.0)


def _centre(outputs: Tensor, data: TrainingSet) -> Tensor:
    """The output that favours no stimulus: the mean of the stimuli's means. An earlier model's may lie elsewhere."""
    rows = data.rows[data.choosing]
    weights = 1 / torch.bincount(rows)[rows]
    return weights @ outputs / weights.sum()


def _shares(scores: Tensor, worths: Tensor, earned: Tensor, data: TrainingSet) -> Tensor:
    """How much each of `scores` (own and starts, n, candidates) weighs once all have one spread. They add up to 1."""
    expected = _EXPECTED * worths / worths.sum()
    shares = _weigh(scores, data, spread=_SPREAD, expected=expected).weights * deviations_of(scores)
    shares[0] += (1 - earned) @ shares[1:]
    shares[1:] *= earned
    return shares / shares.sum()


def _weigh(scores: Tensor, data: TrainingSet, **prior: Any) -> Weighing:
    if data.has_classes:
        return fit_class_weights(scores, data.rows[data.choosing], data.log_prior, **prior)
    return fit_weights(scores, **prior)
