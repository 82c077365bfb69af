"""Fresh experts, and how they join the model that learning started from:

    log-odds = a × the start's log-odds + b × the fresh experts' scores + the classes' intercepts and frequencies

Held-out trials give a, b and the intercepts, and then the shortlist's threshold and the caution of questions.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from cogstream.decoder import margins
from cogstream.decoder.experts.classifier import blend_classifiers, fit_experts, proposals_of
from cogstream.decoder.experts.ensemble import Ensemble
from cogstream.decoder.experts.regressor import fit_regressor
from cogstream.decoder.experts.weighing import deviations_of, fit_class_weights, fit_weights, log_frequencies
from cogstream.decoder.model import Model
from cogstream.decoder.scoring.calibration import Fusion, shortlist_threshold
from cogstream.decoder.scoring.scorer import Scorer
from cogstream.decoder.stimuli import CLASS

_SPREAD = 0.1  # of the prior on a and b, as multiples of the scores' deviations
_MOST_WORTH = 200  # how many of today's trials the start is expected to be worth
_TOGETHER = 1.1  # a + b: two calibrated models that share most of their errors


class Tested(NamedTuple):
    """Held-out trials in one window. Of classes the columns are in order, and of pictures the truth is first."""

    start: Tensor  # (n, size): the start's log-odds, without the classes' frequencies
    fresh: Tensor  # (n, experts, size)
    truth: Tensor  # (n,): its row in the gallery

    @classmethod
    def of_all(cls, parts: Sequence["Tested"]) -> "Tested":
        return cls(*(torch.cat(field) for field in zip(*parts, strict=True)))


class Fresh(Protocol):
    """Experts for each window, made from the start, each window's epochs and their rows in its gallery."""

    def scores(self, window: int, eeg: Tensor) -> Tensor:
        """(n, experts, gallery)."""

    def joined(self, tested: Sequence[Tested]) -> Model:
        """The start and these experts as one model."""


class FreshClassifiers:
    def __init__(self, start: Scorer, windows: Sequence[Tensor], rows: Tensor) -> None:
        self._start, self._n_classes = start, len(start.gallery)
        self._experts = [fit_experts(eeg, rows, self._n_classes, start.model.contract.sfreq) for eeg in windows]
        self._log_prior = log_frequencies(rows, self._n_classes)
        worth = min(start.model.training["trials"], _MOST_WORTH)
        self._expected = _TOGETHER * torch.tensor([worth, len(rows)]) / (worth + len(rows))

    def scores(self, window: int, eeg: Tensor) -> Tensor:
        return torch.stack([expert(eeg) for expert in self._experts[window].values()], dim=1)

    def joined(self, tested: Sequence[Tested]) -> Model:
        """Its scores are log-odds, at a scale of 1."""
        blends, fusions, truth = [], [], tested[-1].truth
        truth_first = (truth[:, None] + torch.arange(self._n_classes)) % self._n_classes
        for window, each in enumerate(tested):
            blend, evidence = self._joined(window, each)
            evidence = evidence.gather(1, truth_first)
            threshold = _threshold(evidence + self._log_prior[truth_first])
            blends.append(blend)
            fusions.append([Fusion([CLASS], [1.0], [1], [self._n_classes], [[1.0]], [[threshold]])])
        model, log_prior = self._start.model, tuple(self._log_prior.tolist())
        caution, bar = margins.caution(evidence, truth), margins.bar(evidence, truth)
        accumulation = replace(model.accumulation, caution=caution, bar=bar)
        return replace(model, blends=blends, fusions=fusions, log_prior=log_prior, accumulation=accumulation)

    def _joined(self, window: int, tested: Tested) -> tuple[Ensemble, Tensor]:
        """One window's blend, and its log-odds for the `tested` trials without the classes' frequencies."""
        start, experts, log_prior = self._start, self._experts[window], self._log_prior
        proposals = proposals_of(experts, dict(zip(experts, tested.fresh.unbind(1), strict=True)))
        fresh, features, _ = blend_classifiers(proposals, tested.truth, torch.arange(len(tested.truth)), log_prior)
        scores = torch.stack((tested.start, fresh.embeddings(features)[CLASS]))
        expected = self._expected * deviations_of(scores)
        shares = fit_class_weights(scores, tested.truth, log_prior, _SPREAD, expected).weights
        together = torch.tensordot(shares, scores, 1)
        scale, _, intercept = fit_class_weights(together[None], tested.truth, log_prior)
        assert intercept is not None
        a, b = (scale * shares).tolist()
        a *= start.confidence(window, 1, self._n_classes).scale
        offset = intercept + log_prior - a * torch.from_numpy(start.log_prior)
        return Ensemble.sum([start.model.blends[window], fresh], [a, b], offset), scale * together + intercept


class FreshRegressor:
    def __init__(self, start: Scorer, windows: Sequence[Tensor], rows: Tensor) -> None:
        model, gallery = start.model, start.gallery
        shown, places = torch.unique(rows, return_inverse=True)
        known = model.adapters({name: torch.from_numpy(gallery.targets[name])[shown] for name in start.modalities})
        targets = {name: known.get(name, torch.zeros(len(shown), dim)) for name, dim in model.dims.items()}
        self._start = start
        self._blends = [fit_regressor(eeg, places, targets, model.contract.sfreq) for eeg in windows]
        self._scorer = Scorer(replace(model, blends=self._blends), gallery, start.device)

    def scores(self, window: int, eeg: Tensor) -> Tensor:
        return torch.from_numpy(self._scorer.score(window, eeg.numpy()).fused)[:, None]

    def joined(self, tested: Sequence[Tested]) -> Model:
        """Its scores keep the start's scale, so that the start's tables hold for other galleries and repetitions."""
        model, blends, fusions = self._start.model, [], []
        for window, each in enumerate(tested):
            scores = torch.stack((each.start, each.fresh[:, 0]))
            weights = fit_weights(scores).weights
            a, b = weights.tolist()
            before = self._start.confidence(window, 1, scores.shape[2])
            blends.append(Ensemble.sum([model.blends[window], self._blends[window]], [a, b / before.scale]))
            evidence = torch.tensordot(weights, scores, 1)
            change = _threshold(evidence) / before.threshold
            fusions.append([_with_thresholds_times(fusion, change) for fusion in model.fusions[window]])
        caution, bar = margins.caution(evidence, None), margins.bar(evidence / before.scale, tested[-1].truth)
        accumulation = replace(model.accumulation, caution=caution, bar=bar)
        return replace(model, blends=blends, fusions=fusions, accumulation=accumulation)


def _threshold(log_odds: Tensor) -> float:
    return shortlist_threshold(log_odds.double().softmax(dim=1).numpy())


def _with_thresholds_times(fusion: Fusion, factor: float) -> Fusion:
    return replace(fusion, thresholds=np.minimum(factor * np.array(fusion.thresholds), 1).tolist())
