"""Fits a picture model's closed-form experts by ridge regression onto the targets' codes, at the best penalty.

weight = (X.T @ X + penalty × mean variance × I)⁻¹ @ X.T @ codes,  for centred features X
"""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from cogstream.decoder.experts import KINDS
from cogstream.decoder.experts.feature_map import FeatureMap, Recipe
from cogstream.decoder.experts.proposal import Axes, Proposal
from cogstream.decoder.experts.readouts import ridge
from cogstream.train.experts.training_set import TrainingSet
from cogstream.train.validation import fit_weights

PENALTIES = (0.03, 0.3, 1.0, 3.0, 10.0, 30.0)


def propose_feature_maps(data: TrainingSet, eeg: Tensor, axes: Axes) -> Iterator[Proposal]:
    """For each kind of closed-form expert, the best of each line of its recipes."""
    for kind in KINDS.values():
        if not issubclass(kind, FeatureMap):
            continue
        for line in kind.for_pictures:
            distinct = dict.fromkeys(recipe._replace(filters=min(recipe.filters, eeg.shape[1])) for recipe in line)
            tried = (_propose(kind, recipe, data, eeg, axes) for recipe in distinct)
            yield min(tried, key=lambda each: each[0])[1]


def _propose(
    kind: type[FeatureMap], recipe: Recipe, data: TrainingSet, eeg: Tensor, axes: Axes
) -> tuple[float, Proposal]:
    """The held-out loss of a recipe at its best penalty and weighing, and the expert that it makes."""
    codes = axes.codes[data.rows]
    predicted = torch.zeros(len(PENALTIES), *codes.shape)
    for fitted, held_out in data.split.folds:
        expert = kind.prepare(recipe, eeg[fitted], codes[fitted])
        readouts = ridge(expert.features(eeg[fitted]), codes[fitted], PENALTIES)
        features = expert.features(eeg[held_out])
        for penalty, readout in enumerate(readouts):
            predicted[penalty, held_out] = torch.addmm(readout.bias, features, readout.weight)

    def loss_of(penalty: int, weighing: Tensor) -> float:
        count = len(weighing)
        scores = data.validation.scores(predicted[penalty, data.choosing, :count] * weighing, axes.codes[:, :count])
        return fit_weights(scores[None], data.validation.log_prior).loss

    # The weighing is chosen at a middling penalty, and then the penalty: far less work than trying every pair.
    weighing = min(axes.weighings(), key=partial(loss_of, len(PENALTIES) // 2))
    losses = [loss_of(penalty, weighing) for penalty in range(len(PENALTIES))]
    penalty = losses.index(min(losses))
    if data.split.cross_validated:
        expert = kind.prepare(recipe, eeg, codes)
        readouts = ridge(expert.features(eeg), codes, PENALTIES)
    count, readout = len(weighing), readouts[penalty]
    return min(losses), Proposal(
        name=f"{kind.kind} {recipe.low:g}-{recipe.high:g} Hz",
        expert=expert.with_readout(readout.weight[:, :count], readout.bias[:count]),
        held_out=predicted[penalty, :, :count].clone(),
        head=axes.head(weighing),
    )
