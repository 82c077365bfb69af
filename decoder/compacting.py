"""A blend with fewer members that gives nearly the same embeddings, so that sums of blends stay bounded.

The linear members become one, which is exact for classes. Of the others, those that the rest can best stand in for are
dropped, and the rest are rescaled by least squares to make up for them. No label is read.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cogstream.decoder.experts.ensemble import Ensemble, Member
from cogstream.decoder.experts.linear import LinearExpert
from cogstream.decoder.experts.own import OwnExpert
from cogstream.decoder.remapping import RemappedExpert

_LEAST_RANK = 128  # a merged member may always be this wide
_MOST_EPOCHS = 500
_RIDGE = 1e-4


class _Part(NamedTuple):
    """A member with its columns of the blend's heads."""

    member: Member
    head: Tensor  # (the embeddings' width, the member's)


@torch.no_grad()
def compact(blend: Ensemble, eeg: Tensor, most: int) -> Ensemble:
    """`blend` with one linear member and at most `most` others, besides a user's own experts.

    `eeg` (n, channels, times) holds epochs like those that it will answer.
    """
    weight, bias = blend.head()
    parts = [_Part(*each) for each in zip(blend.members, torch.split(weight, blend.widths, dim=1), strict=True)]
    linear = [part for part in parts if _is_linear(part.member)]
    others = [part for part in parts if not _is_linear(part.member)]
    if len(linear) > 1:
        merged, offset = _merged(linear, eeg.shape[2])
        linear, bias = [merged], bias + offset
    droppable = [k for k, part in enumerate(others) if not isinstance(part.member.expert, OwnExpert)]
    parts = others + linear
    if len(droppable) > most:
        parts, offset = _pruned(parts, droppable, most, eeg[:: -(-len(eeg) // _MOST_EPOCHS)])
        bias = bias + offset
    return Ensemble.of(
        [part.member for part in parts], blend.dims, torch.cat([part.head for part in parts], dim=1), bias
    )


def _is_linear(member: Member) -> bool:
    expert = member.expert
    return type(expert.expert if isinstance(expert, RemappedExpert) else expert) is LinearExpert


def _matrix(member: Member, n_times: int) -> tuple[Tensor, Tensor]:
    """A linear member's weight (width, channels, `n_times`) and bias."""
    expert = member.expert
    inner = expert.expert if isinstance(expert, RemappedExpert) else expert
    assert isinstance(inner, LinearExpert)
    weight, bias = inner.matrix()
    if isinstance(expert, RemappedExpert):
        weight = torch.nn.functional.pad(expert.mixing.T @ weight, (0, n_times - weight.shape[2]))
    return weight, bias


def _merged(parts: Sequence[_Part], n_times: int) -> tuple[_Part, Tensor]:
    """One linear member for Σ head @ weight, by its singular value decomposition, and the offset Σ head @ bias."""
    weights, biases = zip(*(_matrix(part.member, n_times) for part in parts), strict=True)
    heads, weight = torch.cat([part.head for part in parts], dim=1), torch.cat(weights)
    basis, coordinates = torch.linalg.qr(heads)
    left, values, right = torch.linalg.svd(coordinates @ weight.flatten(1), full_matrices=False)
    widest = max(_LEAST_RANK, *(part.member.expert.width for part in parts))
    rank = min(widest, max(1, int((values > 1e-5 * values[0]).sum())))
    expert = LinearExpert.of_matrix(right[:rank].reshape(rank, *weight.shape[1:]), torch.zeros(rank))
    head = basis @ (left[:, :rank] * values[:rank])
    return _Part(Member(expert, parts[0].member.name), head), heads @ torch.cat(biases)


def _pruned(parts: Sequence[_Part], droppable: list[int], most: int, eeg: Tensor) -> tuple[list[_Part], Tensor]:
    """Backward elimination down to `most` of the `droppable`, and the offset that keeps the mean embedding."""
    outputs = torch.stack([part.member.expert(eeg) @ part.head.T for part in parts])
    means = outputs.mean(dim=1)
    centred = (outputs - means[:, None]).flatten(1)
    gram, kept = (centred @ centred.T).double(), list(range(len(parts)))
    for _ in range(len(droppable) - most):
        without_one = [[k for k in kept if k != dropped] for dropped in kept if dropped in droppable]
        kept = max(without_one, key=lambda rest: _regression(gram, rest)[1])
    factors = _regression(gram, kept)[0].float()
    rescaled = [_Part(parts[k].member, factor * parts[k].head) for k, factor in zip(kept, factors, strict=True)]
    return rescaled, means.sum(dim=0) - factors @ means[kept]


def _regression(gram: Tensor, kept: list[int]) -> tuple[Tensor, float]:
    """The factors by which the `kept` outputs come closest to the sum of all, and the variance that they explain."""
    among, with_sum = gram[kept][:, kept], gram[kept].sum(dim=1)
    factors = torch.linalg.solve(among + torch.diag(_RIDGE * among.diagonal() + 1e-30), with_sum)
    return factors, float(factors @ with_sum)
