"""Fits how evidence grows over a question's trials (`decoder.confidence.Accumulation`), on held-out questions.

A held-out question is a few successive trials of one stimulus, so it has their shared samples and slow drift. The
slope that turns its pooled scores into log-likelihood ratios grows with the number of trials, and how far it falls
short of growing in proportion gives their correlation.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from cogstream.decoder import margins
from cogstream.decoder.scoring.calibration import Accumulation, Fusion
from cogstream.train.experts.training_set import HeldOut, TrainingSet
from cogstream.train.splits import successive
from cogstream.train.validation import MAX_TRIALS, ValidationSet, fit_weights

_LEAST_CORRELATION = 0.05  # no held-out trial shows what a new day adds to all of a question's trials alike
_LENGTHS = (8, 4, 3, 2)
_LEAST_QUESTIONS = 30
_RIVALS = 20


def fit_accumulation(
    held_out: HeldOut, data: TrainingSet, targets: Mapping[str, Tensor], fusion: Fusion, log_prior: tuple[float, ...]
) -> Accumulation:
    """With too few held-out questions to measure the correlation, it keeps its cautious default."""

    def scores_of(sets: Tensor) -> Tensor:
        """(n, candidates), the truth first, without the classes' frequencies."""
        prior = torch.tensor(log_prior) if log_prior else None
        folds = data.split.fold_of_each_stimulus(data.rows)
        validation, embeddings = ValidationSet.draw(data.rows[sets[:, 0]], folds, _RIVALS + 1, prior), held_out(sets)
        scores = torch.stack([validation.scores(embeddings[modality], rows) for modality, rows in targets.items()])
        fused = torch.einsum("m,mns->ns", torch.tensor(fusion.weights), scores)
        return fused if validation.log_prior is None else fused - validation.log_prior

    trials = successive(data.split.calibrate, data.rows, 1)[:MAX_TRIALS]
    single, truth = scores_of(trials), data.rows[trials[:, 0]]
    if single.shape[1] < 2:
        return Accumulation()
    caution = margins.caution(single, truth if data.has_classes else None)
    for length in _LENGTHS:
        sets = successive(data.split.calibrate, data.rows, length)[:MAX_TRIALS]
        if len(sets) >= _LEAST_QUESTIONS:
            pooled = scores_of(sets)
            slope = _gaussian_slope if data.has_classes else _likeliest_slope
            correlation = _correlation(slope(pooled) / slope(single), length)
            return Accumulation(caution, correlation, margins.bar(pooled, data.rows[sets[:, 0]]))
    return Accumulation(caution, bar=margins.bar(single, truth))


def _likeliest_slope(scores: Tensor) -> float:
    return float(fit_weights(scores[None]).weights)


def _gaussian_slope(scores: Tensor) -> float:
    """2 × mean / variance of the margins. It holds even when every question is answered right, as with few classes."""
    each = margins.margins(scores)
    return max(float(2 * each.mean() / each.var().clamp(min=1e-12)), 1e-9)


def _correlation(growth: float, length: int) -> float:
    """Solves growth = length / (1 + (length - 1) × correlation)."""
    measured = (length / growth - 1) / (length - 1)
    return min(max(measured, 0.0) + _LEAST_CORRELATION, 1.0)
