"""The diffusion prior: from an expert's embedding of the EEG (the condition) to one that the generator can take.

`DiffusionPrior` is the paper's (eq. 5). `DirectPrior` is a regression in its place. Both work on standardised values.
"""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import normalize

Kind = Literal["diffusion", "direct"]
Vectors = Mapping[str, NDArray[np.float32]]  # an embedding for each modality
TIMESTEPS = 1000  # as in DDPM (Ho et al., 2020) and the paper


def signal_levels() -> Tensor:
    """The share of the variance that is still signal at each timestep: DDPM's alpha-bar, with linear betas."""
    return (1 - torch.linspace(1e-4, 0.02, TIMESTEPS, dtype=torch.float64)).cumprod(0)


def time_code(t: Tensor, width: int) -> Tensor:
    """The sinusoidal code of the timesteps `t`, (n,), as (n, width)."""
    angles = t[:, None] * torch.exp(-math.log(10000) * torch.arange(width // 2, device=t.device) / (width // 2))
    return torch.cat([angles.cos(), angles.sin()], dim=-1)


class Scale(nn.Module):
    """Each dimension's mean and spread, and how long a real embedding is with and without that mean."""

    mean: Tensor
    std: Tensor
    lengths: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("std", torch.ones(dim))
        self.register_buffer("lengths", torch.full((2,), math.sqrt(dim)))

    def fit(self, rows: Tensor) -> None:
        """Measure the embeddings `rows`, (n, dim)."""
        std, mean = torch.std_mean(rows, dim=0, correction=0)
        self.mean.copy_(mean)
        self.std.copy_(std.clamp(min=1e-3 * float(std.mean()) or 1.0))
        self.lengths.copy_(torch.stack([(rows - mean).norm(dim=1).mean(), rows.norm(dim=1).mean()]))

    def standardise(self, rows: Tensor) -> Tensor:
        """Give each dimension a mean of 0 and a spread of 1."""
        return (rows - self.mean) / self.std

    def restore(self, rows: Tensor) -> Tensor:
        """Undo `standardise`, at a real embedding's lengths: regression falls short of them and guidance overshoots."""
        deviation = normalize(rows * self.std, dim=-1) * self.lengths[0]
        return normalize(self.mean + deviation, dim=-1) * self.lengths[1]


class Prior(nn.Module):
    """What both kinds keep: the scale of their condition and of their target."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.condition, self.target = Scale(dim), Scale(dim)


class Layer(nn.Module):
    """A linear map, layer normalisation and SiLU."""

    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(n_in, n_out), nn.LayerNorm(n_out)

    def forward(self, x: Tensor) -> Tensor:
        """(n, n_in) to (n, n_out)."""
        return nn.functional.silu(self.norm(self.linear(x)))


class PriorStage(nn.Module):
    """Add the time and the EEG embedding, then change width."""

    def __init__(self, n_in: int, n_out: int, time_width: int, dim: int) -> None:
        super().__init__()
        self.time = nn.Sequential(nn.Linear(time_width, n_in), nn.SiLU(), nn.Linear(n_in, n_in))
        self.condition = nn.Linear(dim, n_in)
        self.layer = Layer(n_in, n_out)

    def forward(self, x: Tensor, time: Tensor, condition: Tensor | None, keep: Tensor | float) -> Tensor:
        """(n, n_in) to (n, n_out). `keep` is as in `DiffusionPrior.forward`."""
        x = x + self.time(time)
        if condition is not None:
            x = x + keep * self.condition(condition)
        out: Tensor = self.layer(x)
        return out


class DiffusionPrior(Prior):
    """An MLP shaped like a U-Net that predicts the clean embedding. At width 1024 it has the paper's sizes.

    In the network the condition passes through layers of half the target's width at most, so half of its directions
    cannot reach the output. A regression carries them all, and the network diffuses what that leaves of the target:

        embedding = guidance × condition @ regression + the network's guided sample
    """

    guidance: Tensor
    regression: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        widths = [min(max(dim, 256), 1024) // 16 * factor for factor in (16, 8, 4, 2, 1)]
        self.time_width = widths[2] * 2
        self.first = Layer(dim, widths[0])
        self.down = nn.ModuleList(PriorStage(a, b, self.time_width, dim) for a, b in pairwise(widths))
        self.up = nn.ModuleList(PriorStage(a, b, self.time_width, dim) for a, b in pairwise(reversed(widths)))
        self.last = nn.Linear(widths[0], dim)
        self.register_buffer("guidance", torch.tensor(7.5))  # the paper's scale of classifier-free guidance
        self.register_buffer("regression", torch.zeros(dim, dim))
        self.register_load_state_dict_pre_hook(_without_regression)  # type: ignore[no-untyped-call]

    def forward(self, noisy: Tensor, t: Tensor, condition: Tensor | None = None, keep: Tensor | float = 1.0) -> Tensor:
        """(n, dim) at the timesteps `t`, (n,). Rows where `keep`, (n, 1), is 0 go without their condition."""
        x, time, skips = self.first(noisy), time_code(t, self.time_width), []
        for stage in self.down:
            skips.append(x)
            x = stage(x, time, condition, keep)
        for stage in self.up:
            x = stage(x, time, condition, keep) + skips.pop()
        clean: Tensor = self.last(x)
        return clean


def _without_regression(prior: DiffusionPrior, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """A prior stored in model format 1 is the network alone."""
    state.setdefault(prefix + "regression", torch.zeros_like(prior.regression))


class DirectPrior(Prior):
    """A linear map from the standardised condition to the standardised target."""

    weight: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        self.register_buffer("weight", torch.eye(dim))

    def forward(self, condition: Tensor) -> Tensor:
        """(n, dim) to (n, dim)."""
        return condition @ self.weight


class Priors(nn.Module):
    """One prior for each modality, all of one kind. `sampler.Sampler` runs them."""

    def __init__(self, kind: Kind, dims: Mapping[str, int]) -> None:
        super().__init__()
        self.kind, self.dims, self.modalities = kind, dict(dims), tuple(dims)
        network = {"diffusion": DiffusionPrior, "direct": DirectPrior}[kind]
        self.networks = nn.ModuleList(network(dim) for dim in dims.values())  # a list: a modality may have any name

    def __getitem__(self, modality: str) -> Prior:
        network = self.networks[self.modalities.index(modality)]
        assert isinstance(network, Prior)
        return network

    @property
    def config(self) -> dict[str, Any]:
        """What `from_config` needs to build these networks again, as JSON."""
        return {"kind": self.kind, "dims": [[modality, dim] for modality, dim in self.dims.items()]}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Priors":
        """Untrained networks of the shapes in `config`."""
        return cls(config["kind"], dict(config["dims"]))
