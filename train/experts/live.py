"""The `live` preset: every kind of expert proposes itself, and held-out trials weigh them."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from cogstream.decoder.experts.blending import Blended, blend_proposals
from cogstream.decoder.experts.classifier import blend_classifiers, propose_classifiers
from cogstream.decoder.experts.ensemble import Adapters, Ensemble
from cogstream.decoder.experts.proposal import Axes, Proposal
from cogstream.decoder.mean_response import MeanResponse
from cogstream.decoder.stimuli import CLASS
from cogstream.stream.terminal import track
from cogstream.train.confidence import held_out_scores, repetition_counts
from cogstream.train.experts.mlp import propose_mlps
from cogstream.train.experts.own import propose_own
from cogstream.train.experts.ridge import propose_feature_maps
from cogstream.train.experts.training_set import Fitted, HeldOut, TrainingSet, by_mean_features, by_mean_signal
from cogstream.train.validation import fit_weights

LAYOUT_RANK = 256
MOST_CODES = 128  # of pictures


def fit_live(data: TrainingSet) -> Fitted:
    """Closed-form experts, the user's own in the final window, and the MLP if a fixed share can be held out."""
    with_mlp = not data.split.cross_validated
    adapters = _adapters(data, with_mlp)
    mlps, epoch = propose_mlps(data, adapters) if with_mlp else ([], None)
    with torch.no_grad():
        targets = adapters(data.targets)
        joined = torch.cat(list(targets.values()), dim=1)
        axes = _axes(data, joined)
        blends, by_features, shares = [], [], []
        for window, eeg in enumerate(track(data.signals, "Fitting the linear experts")):
            proposals = mlps[window : window + 1]
            if not data.has_classes:
                proposals += propose_feature_maps(data, eeg, axes)
            if window == len(data.signals) - 1:
                proposals += propose_own(data, eeg, axes)
            if data.has_classes:
                blend, held_out, share = _blend_for_classes(data, eeg, proposals)
            else:
                blend, held_out, share = _blend_for_pictures(data, proposals, joined)
            blends.append(blend)
            by_features.append(by_mean_features(blend, held_out))
            shares.append(share)
    choices = {"blend": shares, "epoch": epoch}
    if data.has_classes:  # their features are log-likelihoods, which is what adds up over trials
        log_prior, mean_response = tuple(data.log_prior.tolist()), MeanResponse.of(data.signals[-1])
        return Fitted(blends, adapters, by_features, "features", choices, log_prior, mean_response)
    by_signals = [by_mean_signal(blend, eeg) for blend, eeg in zip(blends, data.signals, strict=True)]
    if with_mlp and _pooled_loss(by_signals[-1], data, targets) < _pooled_loss(by_features[-1], data, targets):
        return Fitted(blends, adapters, by_signals, "signals", choices)
    return Fitted(blends, adapters, by_features, "features", choices)


def _adapters(data: TrainingSet, trained: bool) -> Adapters:
    """Targets are only centred, except for a wide `layout`, which gets a bottleneck to be trained with the MLP."""
    ranks = [
        LAYOUT_RANK if trained and modality == "layout" and width > LAYOUT_RANK else 0
        for modality, width in data.dims.items()
    ]
    adapters = Adapters(data.dims, ranks)
    if not data.has_classes:
        for adapter, rows in zip(adapters.each, data.targets.values(), strict=True):
            adapter.centre = normalize(rows).mean(dim=0)
    return adapters


def _axes(data: TrainingSet, targets: Tensor) -> Axes:
    if data.has_classes:  # none of their axes is minor
        return Axes.of(targets, len(targets))
    if data.split.by == "concepts":  # axes that few stimuli span would not hold for new ones
        return Axes.of(targets, min(MOST_CODES, max(8, len(targets) // 4)))
    return Axes.of(targets, min(MOST_CODES, len(targets)))


def _blend_for_classes(data: TrainingSet, eeg: Tensor, others: Sequence[Proposal]) -> Blended:
    """Its scores are each class's log-likelihood plus its log prior."""
    proposals = propose_classifiers(eeg, data.rows, data.dims[CLASS], data.split.folds)
    blended = blend_classifiers([*proposals, *others], data.rows, data.choosing, data.log_prior)
    return blended._replace(blend=Ensemble.sum([blended.blend], [1.0], data.log_prior))


def _blend_for_pictures(data: TrainingSet, proposals: Sequence[Proposal], targets: Tensor) -> Blended:
    scores = torch.stack([data.validation.scores(each.embeddings(data.choosing), targets) for each in proposals])
    return blend_proposals(proposals, scores, data.dims, fit_weights)


@torch.no_grad()
def _pooled_loss(held_out: HeldOut, data: TrainingSet, targets: Mapping[str, Tensor]) -> float:
    with torch.random.fork_rng([]):  # both ways of pooling meet the same candidates
        repetitions = min(4, repetition_counts(data.split.choose, data.rows)[-1])
        return fit_weights(held_out_scores(held_out, data.split.choose, data, targets, repetitions, 200)).loss
