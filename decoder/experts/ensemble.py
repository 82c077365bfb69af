"""The experts of one window, joined by linear heads, and the stimuli's embeddings as those heads predict them.

    embeddings = heads([features of expert 1, features of expert 2, ...])

The heads are linear, so an ensemble's output is a weighted sum of what each expert predicts. A class model's
"embedding" of a class is its row of the identity matrix, so its outputs are the classes' scores.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cogstream.decoder.experts.protocol import Expert, Forward, kinds
from cogstream.decoder.runtime.tensors import prefixed, under
from cogstream.stream.errors import InputError

Dims = Mapping[str, int]  # each modality's width


class Member(NamedTuple):
    """An expert in an ensemble."""

    expert: Expert
    name: str
    gain: float = 1.0  # how many times more it would weigh if it were alone


class Ensemble(nn.Module):
    """A map from whitened epochs to an embedding for each modality.

    Parameters
    ----------
    members : sequence of Member
        The experts.
    dims : mapping
        Each modality's width.
    heads : bool
        Without heads, the experts' features are the embeddings themselves.
    """

    def __init__(self, members: Sequence[Member], dims: Dims, *, heads: bool = True) -> None:
        super().__init__()
        self.members, self.dims = list(members), dict(dims)
        self.experts = nn.ModuleList(member.expert for member in members)
        self.widths = [member.expert.width for member in members]
        self.heads = nn.Linear(sum(self.widths), sum(dims.values())) if heads else None

    @classmethod
    def of(cls, members: Sequence[Member], dims: Dims, weight: Tensor, bias: Tensor | None = None) -> "Ensemble":
        """A finished ensemble whose outputs are `features @ weight.T + bias`."""
        ensemble = cls(members, dims, heads=False)
        ensemble.heads = nn.Linear(weight.shape[1], len(weight), device="meta")
        ensemble.heads.weight = nn.Parameter(weight.contiguous())
        ensemble.heads.bias = nn.Parameter(torch.zeros(len(weight)) if bias is None else bias)
        return ensemble.eval().requires_grad_(False)

    @classmethod
    def sum(cls, ensembles: Sequence["Ensemble"], weights: Sequence[float], offset: Tensor | None = None) -> "Ensemble":
        """The ensemble whose outputs are Σ weight × outputs + offset. It shares their experts."""
        heads: dict[Member, Tensor] = {}  # an expert that is in several of them runs once
        bias = torch.zeros(sum(ensembles[0].dims.values())) if offset is None else offset
        for ensemble, factor in zip(ensembles, weights, strict=True):
            own_weight, own_bias = ensemble.head()
            bias = bias + factor * own_bias
            for member, head in zip(ensemble.members, torch.split(own_weight, ensemble.widths, dim=1), strict=True):
                heads[member] = factor * head + heads.get(member, 0)
        return cls.of(list(heads), ensembles[0].dims, torch.cat(list(heads.values()), dim=1), bias)

    @property
    def heavy(self) -> bool:
        """Whether one trial is enough work to share among cores, or to send to a GPU."""
        return any(member.expert.heavy for member in self.members)

    def with_members(self, members: Sequence[Member]) -> "Ensemble":
        """The same heads on other `members` of the same widths."""
        ensemble = Ensemble(members, self.dims, heads=False)
        ensemble.heads = self.heads
        return ensemble.eval()

    def mapped(self, matrix: Tensor, dims: Dims | None = None) -> "Ensemble":
        """The ensemble whose outputs are `matrix @` this one's, and have these `dims`."""
        weight, bias = self.head()
        return Ensemble.of(self.members, dims or self.dims, matrix @ weight, matrix @ bias)

    def only(self, is_kept: Callable[[Expert], bool]) -> "Ensemble":
        """The ensemble of some of the members, each weighing as much as before."""
        kept = torch.tensor([is_kept(member.expert) for member in self.members])
        members = [member for member in self.members if is_kept(member.expert)]
        weight, bias = self.head()
        return Ensemble.of(members, self.dims, weight[:, kept.repeat_interleave(torch.tensor(self.widths))], bias)

    def head(self) -> tuple[Tensor, Tensor]:
        """The weight and bias that take the features to the outputs."""
        if self.heads is None:
            return torch.eye(sum(self.widths)), torch.zeros(sum(self.widths))
        return self.heads.weight, self.heads.bias

    def forward(self, eeg: Tensor) -> dict[str, Tensor]:
        return self.embeddings(self.features(eeg))

    def features(self, eeg: Tensor) -> Tensor:
        """Take (trials, channels, times) to all the experts' features, side by side."""
        return torch.cat([expert(eeg) for expert in self.experts], dim=1)

    def features_in_batches(self, eeg: Tensor) -> Tensor:
        """`features` of any number of trials, in bounded memory. They are taken from the CPU and given back to it."""
        return self._in_batches(self.features, eeg)

    def outputs_in_batches(self, eeg: Tensor) -> Tensor:
        """The same for `outputs`."""
        return self._in_batches(lambda batch: self.outputs(self.features(batch)), eeg)

    @torch.no_grad()
    def _in_batches(self, function: Forward, eeg: Tensor) -> Tensor:
        device, batches = next(self.parameters()).device, torch.split(eeg, 32 if self.heavy else 1024)
        return torch.cat([function(batch.to(device)).cpu() for batch in batches])

    def outputs(self, features: Tensor) -> Tensor:
        """All modalities' embeddings, side by side."""
        return features if self.heads is None else self.heads(features)

    def embeddings(self, features: Tensor) -> dict[str, Tensor]:
        """Each modality's embeddings."""
        return self.by_modality(self.outputs(features))

    def by_modality(self, outputs: Tensor, dim: int = -1) -> dict[str, Tensor]:
        """Split what stands side by side along `dim`."""
        return dict(zip(self.dims, torch.split(outputs, list(self.dims.values()), dim), strict=True))

    def alone(self, features: Tensor, member: int) -> Tensor:
        """`features` as if the ensemble had only this member."""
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
        """All that training has set, by the names in a model file."""
        tensors = {} if self.heads is None else prefixed("heads/", self.heads.state_dict())
        for number, member in enumerate(self.members):
            tensors |= prefixed(f"{number}/", member.expert.tensors())
        return tensors

    @classmethod
    def restore(cls, described: Sequence[Mapping[str, Any]], dims: Dims, tensors: Mapping[str, Tensor]) -> "Ensemble":
        """The ensemble whose `describe` and `tensors` gave these."""
        members = []
        for number, member in enumerate(described):
            if member["kind"] not in kinds():
                raise InputError(f"it has an expert of the unknown kind {member['kind']!r}; upgrade cogstream")
            expert = kinds()[member["kind"]].restore(member["config"], under(f"{number}/", tensors))
            members.append(Member(expert, member["name"], member["gain"]))
        heads = under("heads/", tensors)
        ensemble = cls(members, dims, heads=bool(heads))
        if ensemble.heads is not None:
            ensemble.heads.load_state_dict(heads)
        return ensemble.eval().requires_grad_(False)


class Adapter(nn.Module):
    """One modality's embeddings as the experts predict them: centred, through a residual layer, and of unit length.

    The layer starts as the identity. With a `rank` of 0 there is none. With `dim`, it is the paper's linear one, and
    with less it is a bottleneck.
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
    """An `Adapter` for each modality, of these `ranks`."""

    def __init__(self, dims: Dims, ranks: Sequence[int]) -> None:
        super().__init__()
        self.dims, self.ranks = dict(dims), list(ranks)
        self.each = nn.ModuleList(Adapter(dim, rank) for dim, rank in zip(dims.values(), ranks, strict=True))

    def forward(self, targets: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Adapt those of `targets` that the experts know, in the experts' order."""
        return {m: adapter(targets[m]) for m, adapter in zip(self.dims, self.each, strict=True) if m in targets}
