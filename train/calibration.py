"""Fits, on held-out trials, the tables that turn scores into probabilities, shortlists and evidence."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from cogstream.decoder.experts.stacking import Candidates, fit_weights
from cogstream.decoder.model import CalibratedExperts
from cogstream.decoder.scoring.calibration import (
    Accumulation,
    Fusion,
    decision_offset,
    evidence_shrinkage,
    margins,
    shortlist_threshold,
)
from cogstream.stream.terminal import track
from cogstream.train.learners import Fitted, HeldOut
from cogstream.train.splits import MAX_HELD_OUT, TrainingSet

_SIZES = (2, 8, 40, 200, 1000)  # of a gallery; between them, the tables are interpolated in the logarithm
_REPETITIONS = (1, 2, 3, 4, 8, 20, 80)  # up to those of THINGS-EEG2's test
_LEAST_QUESTIONS = 30  # held out; fewer cannot show how their trials' errors are correlated
_NEW_DAY_CORRELATION = 0.05  # no held-out trial shows what a new day adds to all of a question's trials alike


def calibrated(final: Fitted, validated: Fitted, data: TrainingSet) -> CalibratedExperts:
    """The `final` experts, with the tables that the `validated` ones earn on the trials that they have not seen."""
    targets, held_out = validated.adapters(data.targets), validated.held_out
    if final is not validated:  # they were trained apart, so the outputs are first brought to the final scale
        factors = (_spread(final, window, data) / _spread(validated, window, data) for window in range(len(held_out)))
        held_out = [partial(_scaled, each, factor) for each, factor in zip(held_out, factors, strict=True)]
    fusions = [fit_fusions(each, data, targets) for each in track(held_out, "Calibrating")]
    accumulation = fit_accumulation(held_out[-1], data, targets, fusions[-1][-1])
    log_prior = () if data.log_prior is None else tuple(data.log_prior.tolist())
    return CalibratedExperts(final.ensembles, fusions, log_prior, accumulation, final.mean_response)


def repetition_counts(data: TrainingSet) -> list[int]:
    """The numbers of repetitions that most held-out pictures have. Trials of a class are not repetitions."""
    if data.log_prior is not None:
        return [1]
    usual = int(torch.unique(data.labels[data.split.held_out], return_counts=True)[1].median())
    return sorted({k for k in _REPETITIONS if k <= usual} | {min(usual, _REPETITIONS[-1])})


def scores_by_modality(
    held_out: HeldOut, sets: Tensor, candidates: Candidates, targets: Mapping[str, Tensor]
) -> Tensor:
    """Score the `candidates` of held-out `sets` of trials: (modalities, sets, candidates)."""
    embeddings = torch.split(held_out(sets), [rows.shape[1] for rows in targets.values()], dim=1)
    return torch.stack([candidates.scores(own, rows) for own, rows in zip(embeddings, targets.values(), strict=True)])


def modality_weights(scores: Tensor) -> Tensor:
    """The weights with which `scores_by_modality` are best added up. Their sum is 1."""
    weights = fit_weights(scores).weights if len(scores) > 1 else torch.ones(1)
    return weights / weights.sum()


def fit_fusions(held_out: HeldOut, data: TrainingSet, targets: Mapping[str, Tensor]) -> list[Fusion]:
    """One window's `Fusion` for each subset of the modalities, since a gallery may lack some. The last is of all.

    The scale does not depend on the gallery's size, so 200 pictures are enough to fit it. The threshold does.
    """
    trials, candidates = data.validation
    validation = scores_by_modality(held_out, trials[:, None], candidates, targets)
    counts, calibration = repetition_counts(data), []
    for k in counts:
        n_sets = MAX_HELD_OUT // min(k + 1, 4)  # fewer of the larger sets, which share their trials
        sets = data.repetitions(data.split.held_out, k, at_most=n_sets)
        calibration.append(scores_by_modality(held_out, sets, data.candidates(sets[:, 0], _SIZES[-1]), targets))
    largest = min(scores.shape[2] for scores in calibration)
    sizes = [size for size in _SIZES if size < 0.7 * largest and data.log_prior is None] + [largest]

    n_for_scale = 200 if data.log_prior is None else data.n_stimuli
    fusions = []
    for subset in _subsets(range(len(targets))):
        weights = modality_weights(validation[subset])
        fused = [torch.tensordot(weights, scores[subset], 1) for scores in calibration]
        scales = [_likeliest_slope(scores[:, :n_for_scale]) for scores in fused]
        thresholds = [
            [_threshold(scale * scores, size) for size in sizes] for scale, scores in zip(scales, fused, strict=True)
        ]
        modalities, table = [list(targets)[k] for k in subset], [[scale] * len(sizes) for scale in scales]
        fusions.append(Fusion(modalities, weights.tolist(), counts, sizes, table, thresholds))
    return fusions


def fit_accumulation(
    held_out: HeldOut, data: TrainingSet, targets: Mapping[str, Tensor], fusion: Fusion
) -> Accumulation:
    """Measure how evidence grows over a question's trials.

    A held-out question is a few successive trials of one stimulus, so it has their shared samples and slow drift. If
    their errors were independent, the slope from pooled scores to log-likelihood ratios would grow in proportion to
    their number. How far it falls short gives their correlation. With too few questions that keeps its default.
    """

    def scored(sets: Tensor) -> tuple[Tensor, Tensor]:
        candidates = data.candidates(sets[:, 0], 21)
        fused = torch.tensordot(
            torch.tensor(fusion.weights), scores_by_modality(held_out, sets, candidates, targets), 1
        )
        return fused - candidates.take(data.log_prior), data.labels[sets[:, 0]]

    single, truth = scored(data.successive(data.split.held_out, 1))
    if single.shape[1] < 2:
        return Accumulation()
    caution = evidence_shrinkage(single, truth)
    slope = _likeliest_slope if data.log_prior is None else _gaussian_slope
    for length in (8, 4, 3, 2):
        if len(sets := data.successive(data.split.held_out, length)) >= _LEAST_QUESTIONS:
            pooled, truth = scored(sets)
            measured = (length * slope(single) / slope(pooled) - 1) / (length - 1)
            return Accumulation(
                caution, min(max(measured, 0) + _NEW_DAY_CORRELATION, 1), decision_offset(pooled, truth)
            )
    return Accumulation(caution, bar=decision_offset(single, truth))


def _subsets(items: Sequence[int]) -> list[list[int]]:
    return [list(subset) for size in range(1, len(items) + 1) for subset in itertools.combinations(items, size)]


def _threshold(log_odds: Tensor, size: int) -> float:
    """The shortlist's, for a gallery of `size`. A small one is drawn up to eight times, from different distractors."""
    draws = max(1, min(8, (log_odds.shape[1] - 1) // max(size - 1, 1)))
    distractors = log_odds[:, 1 : 1 + draws * (size - 1)].reshape(len(log_odds) * draws, size - 1)
    return shortlist_threshold(torch.cat((log_odds[:, :1].repeat_interleave(draws, 0), distractors), dim=1))


def _likeliest_slope(scores: Tensor) -> float:
    """The factor that makes `scores` log-odds, by the least log loss."""
    return float(fit_weights(scores[None]).weights) if scores.shape[1] > 1 else 1.0


def _gaussian_slope(scores: Tensor) -> float:
    """The same from Gaussian margins. It holds even when every answer is right, as pooled ones of classes are."""
    each = margins(scores)
    return max(float(2 * each.mean() / each.var().clamp(min=1e-12)), 1e-9)


def _spread(fitted: Fitted, window: int, data: TrainingSet) -> float:
    """The typical standard deviation of a trial's scores."""
    trials, candidates = data.validation
    targets = torch.cat(list(fitted.adapters(data.targets).values()), dim=1)
    scores = candidates.scores(fitted.held_out[window](trials[:, None]), targets)
    return float(scores.var(dim=1).mean().sqrt().clamp(min=1e-12))


def _scaled(held_out: HeldOut, factor: float, sets: Tensor) -> Tensor:
    return factor * held_out(sets)
