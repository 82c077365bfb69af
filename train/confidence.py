"""Fits the fusion weights on the trials that chose the model, and the probabilities and shortlists on others."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from cogstream.decoder.scoring.calibration import Fusion, shortlist_threshold
from cogstream.train.experts.training_set import HeldOut, TrainingSet
from cogstream.train.splits import repetitions
from cogstream.train.validation import MAX_TRIALS, ValidationSet, fit_weights

_SIZES = (2, 8, 40, 200, 1000)
_REPETITIONS = (1, 2, 3, 4, 8, 20, 80)
_MOST_DRAWS = 8
_CHOOSING_SIZE = 200


class Cell(NamedTuple):
    """One entry of a `Fusion`'s tables."""

    scale: float
    threshold: float


def held_out_scores(
    held_out: HeldOut, trials: Tensor, data: TrainingSet, targets: Mapping[str, Tensor], k: int, size: int
) -> Tensor:
    """(modalities, n, size) for sets of `k` of `trials` that show one stimulus. The truth is first."""
    sets = repetitions(trials, data.rows, k, MAX_TRIALS)
    validation = ValidationSet.draw(data.rows[sets[:, 0]], data.split.fold_of_each_stimulus(data.rows), size)
    embeddings = held_out(sets)
    return torch.stack([validation.scores(embeddings[modality], rows) for modality, rows in targets.items()])


def repetition_counts(trials: Tensor, rows: Tensor) -> list[int]:
    """The numbers of repetitions that most stimuli of `trials` have."""
    usual = int(torch.unique(rows[trials], return_counts=True)[1].median())
    return sorted({k for k in _REPETITIONS if k <= usual} | {min(usual, _REPETITIONS[-1])})


def fit_fusions(held_out: HeldOut, data: TrainingSet, targets: Mapping[str, Tensor]) -> list[Fusion]:
    """One window's `Fusion` for each subset of the modalities."""
    counts = [1] if data.has_classes else repetition_counts(data.split.calibrate, data.rows)
    choosing = held_out_scores(held_out, data.split.choose, data, targets, 1, _CHOOSING_SIZE)
    calibrating = [held_out_scores(held_out, data.split.calibrate, data, targets, k, _SIZES[-1]) for k in counts]
    largest = calibrating[0].shape[2]
    sizes = [largest] if data.has_classes else [size for size in _SIZES if size < 0.7 * largest] + [largest]
    modalities, fusions = list(targets), []
    for subset in _subsets(len(modalities)):
        weights = _weights(choosing[subset])
        fused = [torch.einsum("m,mns->ns", weights, scores[subset]) for scores in calibrating]
        table = [[_calibrate(scores, size) for size in sizes] for scores in fused]
        fusion = Fusion(
            modalities=[modalities[k] for k in subset],
            weights=weights.tolist(),
            repetitions=counts,
            sizes=sizes,
            scales=[[cell.scale for cell in row] for row in table],
            thresholds=[[cell.threshold for cell in row] for row in table],
        )
        fusions.append(fusion)
    return fusions


def fusion_weights(held_out: HeldOut, data: TrainingSet, targets: Mapping[str, Tensor]) -> Tensor:
    """The weight of each modality when all are fused."""
    return _weights(held_out_scores(held_out, data.split.choose, data, targets, 1, _CHOOSING_SIZE))


def _weights(scores: Tensor) -> Tensor:
    weights = fit_weights(scores).weights if len(scores) > 1 else torch.ones(1)
    return weights / weights.sum()


def _subsets(n: int) -> list[list[int]]:
    return [list(subset) for size in range(1, n + 1) for subset in itertools.combinations(range(n), size)]


def _calibrate(scores: Tensor, size: int) -> Cell:
    """The scale and the shortlist's threshold for a gallery of `size`. A small one is drawn several times a trial."""
    n_trials, n_rivals = len(scores), scores.shape[1] - 1
    draws = max(1, min(_MOST_DRAWS, n_rivals // max(size - 1, 1), 64 // size))
    rivals = scores[:, 1 : 1 + draws * (size - 1)].reshape(n_trials * draws, size - 1)
    scores = torch.cat((scores[:, :1].repeat_interleave(draws, 0), rivals), dim=1)
    scale = float(fit_weights(scores[None]).weights) if size > 1 else 1.0
    return Cell(scale, shortlist_threshold((scale * scores).double().softmax(1).numpy()))
