"""Where and when the model looks, as in the paper's Figure 5: gradient × activation, element by element.

For EEG it is taken at the whitened input, the last layer that has both electrodes and true time in either preset.
For a picture it is Grad-CAM at the patch tokens of the backbone's middle layer.
"""

import copy
import functools
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cogstream.decoder.experts.ensemble import Ensemble
from cogstream.decoder.experts.paper import PaperExpert
from cogstream.decoder.scoring.scorer import Floats, Scorer
from cogstream.stream.pictures import open_picture
from cogstream.train.evaluation.permutation import RankedScores, Rows
from cogstream.train.evaluation.reconstruction import pooled_embeddings
from cogstream.train.evaluation.trials import Predictions

Map = NDArray[np.float32]

_MOST_SCORES = 4_000_000  # trials × gallery
_MOST_TRIALS, _MOST_SLOW_TRIALS = 1000, 120
_DRAWS = 3000  # of another trial and a point between, for light experts
_TIMES_MS, _SLOW_TIMES_MS = range(50, 1000, 50), range(100, 600, 100)
_BATCH, _SLOW_BATCH = 50, 1  # on a CPU, a large network's activations for one trial fill the cache


class TimeCourse(NamedTuple):
    times_ms: list[int]
    aucs: list[float]
    by_chance: NDArray[np.float64]  # (times, 2): the limits of 95% of the AUCs of rotated labels


def auc_over_time(predictions: Predictions) -> TimeCourse:
    """The final window's single-trial AUC, when the signal after each time is set to zero.

    Top-1 would not do: with a rare target, it stays at the share of the common class however much the model knows.
    """
    model = predictions.scorer.model
    trials = _sample(np.arange(len(predictions.scored)), predictions)
    truth, runs, signals = predictions.truth[trials], predictions.run_of[trials], _signals(predictions, trials)
    final = model.contract.windows_ms[-1]
    times_ms = [*(ms for ms in (_SLOW_TIMES_MS if _is_slow(predictions) else _TIMES_MS) if ms < final), final]
    aucs, by_chance = [], []
    for ms in times_ms:
        early = signals.copy()
        early[..., model.contract.n_times(ms) :] = 0
        fused = [scorer.score(-1, early[batch]).fused for scorer, batch in _batches(predictions, trials)]
        ranked = RankedScores(np.concatenate(fused), truth, runs)
        aucs.append(ranked.auc())
        by_chance.append(np.percentile(ranked.shifted_aucs(np.random.default_rng(0)), [2.5, 97.5]))
    return TimeCourse(times_ms, aucs, np.array(by_chance))


def eeg_maps(predictions: Predictions) -> dict[str, Map]:
    """For each modality, what raises the true stimulus's score above the others': (picks, times).

        map = Σ over trials of weight × (signal − other) × the gradient at a random point between the two

    where `other` is a trial drawn at random. These are expected gradients: the map adds up to how much more a stimulus
    scores on its own trials than on others. The gradient at the trial itself would add up to nothing for an expert
    that ignores loudness. The response that all stimuli share cancels, and the weights make every stimulus count
    alike, so that a rare target is not drowned. An estimator has no gradient, and takes no part.
    """
    scorer, device = predictions.scorer, predictions.scorer.device
    familiar = np.flatnonzero([each.windows[-1].familiar for each in predictions.scored])
    trials = _sample(familiar, predictions)
    if not len(trials):
        return {}
    trials = np.repeat(trials, 1 if predictions.scorer.model.heavy else -(-_DRAWS // len(trials)))
    shown, labels, counts = np.unique(predictions.truth[trials], return_inverse=True, return_counts=True)
    shares, rng = 1 / (len(shown) * counts[labels]), np.random.default_rng(0)
    signals = _signals(predictions, trials)
    others, fractions = rng.choice(len(trials), len(trials), p=shares), rng.random((len(trials), 1, 1), np.float32)
    weights = torch.from_numpy(shares).float().to(device)
    targets = scorer.model.adapters({m: torch.from_numpy(scorer.gallery.targets[m][shown]) for m in scorer.modalities})
    contrasts = {modality: (rows - rows.mean(dim=0)).to(device) for modality, rows in targets.items()}
    blend_of = functools.cache(lambda each: copy.deepcopy(each.model.blends[-1]).to(device))
    totals = {modality: np.zeros_like(signals[0]) for modality in contrasts}
    for answered_by, batch in _batches(predictions, trials):
        departures = signals[batch] - signals[others[batch]]
        eeg = torch.from_numpy(signals[batch] - fractions[batch] * departures).to(device).requires_grad_()
        embeddings = _embeddings(blend_of(answered_by), eeg)
        for modality, contrast in contrasts.items():
            advantage = (embeddings[modality] * contrast[labels[batch]]).sum(dim=1) @ weights[batch]
            if not advantage.requires_grad:
                return {}
            (gradient,) = torch.autograd.grad(advantage, eeg, retain_graph=True)
            totals[modality] += (gradient.nan_to_num(0, 0, 0).numpy(force=True) * departures).sum(axis=0)
    return totals


def picture_maps(predictions: Predictions, shown: Mapping[int, Path]) -> list[tuple[Image.Image, dict[str, Map]]]:
    """For each of `shown`, what in it agrees with each expert's output, and with its own embedding."""
    from cogstream.train.targets.saliency import Saliency

    scorer, found = predictions.scorer, []
    saliency = Saliency(scorer.model.sources, scorer.device)
    for row, file in shown.items():
        picture, outputs = open_picture(file), pooled_embeddings(predictions, row)
        found.append((picture, saliency.maps(picture, outputs, scorer.model.adapters)))
    return found


def most_trials(predictions: Predictions) -> int:
    """How many trials the time course and the maps of EEG take."""
    most = _MOST_SLOW_TRIALS if _is_slow(predictions) else _MOST_TRIALS
    return min(most, _MOST_SCORES // len(predictions.scorer.gallery))


def _is_slow(predictions: Predictions) -> bool:
    return predictions.scorer.model.heavy and predictions.scorer.device.type == "cpu"


def _sample(trials: Rows, predictions: Predictions) -> Rows:
    """At random, since every n-th trial could be in step with the design; but in the order shown."""
    return np.sort(np.random.default_rng(0).permutation(trials)[: most_trials(predictions)])


def _embeddings(blend: Ensemble, eeg: Tensor) -> dict[str, Tensor]:
    """`blend(eeg)`. The paper's encoders are not joined, so that one's gradient need not pass through the others."""
    expert = blend.members[0].expert
    if blend.heads is None and isinstance(expert, PaperExpert):
        return {modality: encoder(eeg) for modality, encoder in zip(blend.dims, expert.encoders, strict=True)}
    return blend.forward(eeg)


def _signals(predictions: Predictions, trials: Rows) -> Floats:
    return np.stack([predictions.scored[trial].windows[-1].signal for trial in trials.tolist()])


def _batches(predictions: Predictions, trials: Rows) -> Iterator[tuple[Scorer, Rows]]:
    """Places in `trials`, a few at a time, with the scorer that answered them: each person may have their own."""
    size = _SLOW_BATCH if _is_slow(predictions) else _BATCH
    for scorer, alike in itertools.groupby(range(len(trials)), lambda place: predictions.scored[trials[place]].scorer):
        places = np.array(list(alike))
        yield from ((scorer, batch) for batch in np.split(places, range(size, len(places), size)))
