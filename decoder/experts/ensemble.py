"""The experts of one window, joined: an epoch to an embedding for each modality.

    embeddings = heads([features of expert 1, features of expert 2, ...])

The heads are linear, so this is a weighted sum of what each expert predicts.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cogstream.decoder.experts import KINDS
from cogstream.decoder.experts.protocol import Expert, Forward
from cogstream.decoder.remapping import RemappedExpert
from cogstream.decoder.runtime.tensors import prefixed, under
from cogstream.stream.errors import InputError

Dims = Mapping[str, int]  # modality -> width


class Member(NamedTuple):
    expert: Expert
    name: str
    gain: float = 1.0  # how many times more it would weigh if it were alone


class Ensemble(nn.Module):
    """Without `heads`, the features are the embeddings themselves."""

    def __init__(self, members: Sequence[Member], dims: Dims, *, heads: bool = True) -> None:
        super().__init__()
        self.members, self.dims = list(members), dict(dims)
        self.experts = nn.ModuleList(member.expert for member in members)
        self.widths = [member.expert.width for member in members]
        self.heads = nn.Linear(sum(self.widths), sum(dims.values())) if heads else None

    @classmethod
    def of(cls, members: Sequence[Member], dims: Dims, weight: Tensor, bias: Tensor | None = None) -> "Ensemble":
        """A finished blend whose embeddings are `features @ weight.T + bias`."""
        blend = cls(members, dims, heads=False)
        blend.heads = nn.Linear(weight.shape[1], len(weight), device="meta")
        blend.heads.weight = nn.Parameter(weight.contiguous())
        blend.heads.bias = nn.Parameter(torch.zeros(len(weight)) if bias is None else bias)
        return blend.eval().requires_grad_(False)

    @classmethod
    def sum(cls, blends: Sequence["Ensemble"], weights: Sequence[float], offset: Tensor | None = None) -> "Ensemble":
        """The blend whose embeddings are Σ weight × embeddings + offset. It shares their experts."""
        heads = [blend.head() for blend in blends]
        weight = torch.cat([factor * matrix for factor, (matrix, _) in zip(weights, heads, strict=True)], dim=1)
        bias = torch.stack([factor * bias for factor, (_, bias) in zip(weights, heads, strict=True)]).sum(dim=0)
        members = [member for blend in blends for member in blend.members]
        return cls.of(members, blends[0].dims, weight, bias if offset is None else bias + offset)

    def with_members(self, members: Sequence[Member]) -> "Ensemble":
        """The same heads on other `members` of the same widths."""
        blend = Ensemble(members, self.dims, heads=False)
        blend.heads = self.heads
        return blend.eval()

    def only(self, is_kept: Callable[[Expert], bool]) -> "Ensemble":
        """The blend of some of the members, each weighing as much as before."""
        kept = torch.tensor([is_kept(member.expert) for member in self.members])
        members = [member for member in self.members if is_kept(member.expert)]
        weight, bias = self.head()
        return Ensemble.of(members, self.dims, weight[:, kept.repeat_interleave(torch.tensor(self.widths))], bias)

    def head(self) -> tuple[Tensor, Tensor]:
        """The weight and bias that take the features to all modalities' embeddings, side by side."""
        if self.heads is None:
            return torch.eye(sum(self.widths)), torch.zeros(sum(self.widths))
        return self.heads.weight, self.heads.bias

    def forward(self, eeg: Tensor) -> dict[str, Tensor]:
        return self.embeddings(self.features(eeg))

    def features(self, eeg: Tensor) -> Tensor:
        """(batch, channels, times) to (batch, the sum of the experts' widths)."""
        return torch.cat([expert(eeg) for expert in self.experts], dim=1)

    def embeddings(self, features: Tensor) -> dict[str, Tensor]:
        return self.by_modality(features if self.heads is None else self.heads(features))

    def by_modality(self, joined: Tensor, dim: int = -1) -> dict[str, Tensor]:
        return dict(zip(self.dims, torch.split(joined, list(self.dims.values()), dim), strict=True))

    def alone(self, features: Tensor, member: int) -> Tensor:
        """`features` as if the blend had only this member."""
        gains = torch.zeros(len(self.members))
        gains[member] = self.members[member].gain
        return features * gains.repeat_interleave(torch.tensor(self.widths))

    def fast_features(self) -> Forward:
        """`features`, through the experts' fast forms."""
        forms = [member.expert.fast() for member in self.members]
        if len(forms) == 1:
            return forms[0]
        return lambda eeg: torch.cat([form(eeg) for form in forms], dim=1)

    def describe(self) -> list[dict[str, Any]]:
        """The members, as JSON values."""
        return [
            {"kind": expert.kind, "config": expert.config, "name": name, "gain": gain}
            for expert, name, gain in self.members
        ]

    def tensors(self) -> dict[str, Tensor]:
        tensors = {} if self.heads is None else prefixed("heads/", self.heads.state_dict())
        for number, member in enumerate(self.members):
            tensors |= prefixed(f"{number}/", member.expert.tensors())
        return tensors

    @classmethod
    def restore(cls, described: Sequence[Mapping[str, Any]], dims: Dims, tensors: Mapping[str, Tensor]) -> "Ensemble":
        members, kinds = [], KINDS | {RemappedExpert.kind: RemappedExpert}
        for number, member in enumerate(described):
            if member["kind"] not in kinds:
                raise InputError(f"it has an expert of the unknown kind {member['kind']!r}; upgrade cogstream")
            expert = kinds[member["kind"]].restore(member["config"], under(f"{number}/", tensors))
            members.append(Member(expert, member["name"], member["gain"]))
        heads = under("heads/", tensors)
        blend = cls(members, dims, heads=bool(heads))
        if blend.heads is not None:
            blend.heads.load_state_dict(heads)
        return blend.eval().requires_grad_(False)


# MERGED: The targets' side of a model: a stimulus's embeddings as the experts are trained to predict them.


class Adapter(nn.Module):
    """A target as the experts see it: centred, through a residual layer that starts as the identity, unit length.

    With a `rank` of 0 there is no layer; of `dim`, it is the paper's linear one; of less, a bottleneck.
    """

    centre: Tensor

    def __init__(self, dim: int, rank: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(dim))
        self.residual: nn.Module | None = None
        if rank:
            last = nn.Linear(rank, dim)
            nn.init.zeros_(last.weight)
            nn.init.zeros_(last.bias)
            self.residual = last if rank == dim else nn.Sequential(nn.Linear(dim, rank), nn.GELU(), last)

    def forward(self, targets: Tensor) -> Tensor:
        # Unit length comes first, so that a gallery ranks the same whether it was stored raw or normalised.
        x = nn.functional.normalize(nn.functional.normalize(targets) - self.centre)
        return x if self.residual is None else nn.functional.normalize(x + self.residual(x))


class Adapters(nn.Module):
    def __init__(self, dims: Dims, ranks: Sequence[int]) -> None:
        super().__init__()
        self.dims, self.ranks = dict(dims), list(ranks)
        self.each = nn.ModuleList(Adapter(dim, rank) for dim, rank in zip(dims.values(), ranks, strict=True))

    def forward(self, targets: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Those of `targets` that the experts know, in the experts' order."""
        return {m: adapter(targets[m]) for m, adapter in zip(self.dims, self.each, strict=True) if m in targets}
