"""Joins proposed experts into one blend, by the weights under which held-out trials are likeliest.

The shares come first, under a prior that holds them near what is expected: a few hundred trials cannot tell similar
experts apart. That prior widens with the sum of the weights that the trials ask for, or it would hold a strong
response's shares where they began. The common scale, and for classes the intercept, then follow the data freely.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from cogstream.decoder.experts.ensemble import Dims, Ensemble, Member
from cogstream.decoder.experts.proposal import Proposal
from cogstream.decoder.experts.weighing import Weighing, deviations_of

_LEAST_SHARE = 0.1  # an expert that weighs less is not worth its time
_SPREAD = 0.15  # of the prior on each standardised weight


class Weigh(Protocol):
    """`weighing.fit_weights` or `fit_class_weights`, once it has been told the truth."""

    def __call__(self, scores: Tensor, *, spread: float = ..., expected: Tensor | None = ...) -> Weighing: ...


class Blended(NamedTuple):
    blend: Ensemble
    held_out: Tensor  # its features of every trial, from fits that left the trial out
    shares: dict[str, float]  # by the members' names


def blend_proposals(proposals: Sequence[Proposal], scores: Tensor, dims: Dims, weigh: Weigh) -> Blended:
    """The blend of those worth keeping. `scores` holds theirs for held-out trials: (proposals, trials, candidates)."""
    deviations, expected = deviations_of(scores), torch.tensor([each.expected for each in proposals])
    strength = max(float(weigh(scores).weights @ deviations), 1.0)
    weights = weigh(scores, spread=_SPREAD * strength, expected=expected * strength).weights
    shares = weights * deviations
    least = min(_LEAST_SHARE * shares.sum(), shares.max())
    kept = [k for k, each in enumerate(proposals) if each.required or shares[k] >= least]
    proposals, scores, weights, shares = [proposals[k] for k in kept], scores[kept], weights[kept], shares[kept]
    whole = weigh(torch.tensordot(weights, scores, 1)[None])
    weights = weights * whole.weights
    members, heads, bias = [], [], torch.zeros(sum(dims.values()))
    for proposal, weight, own in zip(proposals, weights, scores, strict=True):
        gain = float(weigh(own[None]).weights / weight) if proposal.required else 1.0
        members.append(Member(proposal.expert, proposal.name, gain))
        heads.append(weight * proposal.head)
        if proposal.bias is not None:
            bias += weight * proposal.bias
    if whole.intercept is not None:
        bias += whole.intercept
    return Blended(
        Ensemble.of(members, dims, torch.cat(heads, dim=1), bias),
        torch.cat([each.held_out for each in proposals], dim=1),
        {each.name: round(float(share / shares.sum()), 2) for each, share in zip(proposals, shares, strict=True)},
    )
