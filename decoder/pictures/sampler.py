"""The diffusion priors' fast form, derived from the trained modules. It equals DDPM sampling with two calls a step.

Priors of one width run as one batch, with both guidance branches. What depends only on the timestep is computed ahead,
and the condition is projected once. The seed fixes the noise, so the output depends on the condition alone.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import layer_norm, silu

from cogstream.decoder.pictures.prior import (
    TIMESTEPS,
    DiffusionPrior,
    Layer,
    Prior,
    Priors,
    PriorStage,
    Vectors,
    signal_levels,
    time_code,
)
from cogstream.decoder.pictures.settings import PRIOR_STEPS
from cogstream.decoder.runtime.device import graphed
from cogstream.stream.errors import InputError


def schedule(steps: int) -> tuple[Tensor, Tensor]:
    """Evenly spaced timesteps from the last, and for each DDPM's weights of (clean, noisy, fresh noise)."""
    if not 1 <= steps <= TIMESTEPS:
        raise InputError(f"The prior cannot take {steps} steps. Choose from 1 to {TIMESTEPS}.")
    t = torch.linspace(TIMESTEPS, 0, steps + 1, dtype=torch.float64)[:-1].round().long() - 1
    now = signal_levels()[t]
    following = torch.cat([now[1:], now.new_ones(1)])
    beta = 1 - now / following
    clean, noisy = following.sqrt() * beta / (1 - now), (1 - beta).sqrt() * (1 - following) / (1 - now)
    return t, torch.stack([clean, noisy, (beta * (1 - following) / (1 - now)).sqrt()], dim=1)


def _rows(tensors: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(tensors))[:, None]


class _Activation:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self.gain, self.shift = _rows(x.norm.weight for x in layers), _rows(x.norm.bias for x in layers)

    def __call__(self, x: Tensor) -> Tensor:
        return silu(torch.addcmul(self.shift, layer_norm(x, x.shape[-1:]), self.gain))


class _Stage:
    """W(x + time + condition) + b. The time's part is a table, and the condition joins on the narrower side of W."""

    def __init__(self, stages: Sequence[PriorStage], time: Tensor) -> None:
        self.weight = torch.stack([s.layer.linear.weight for s in stages])
        self.table = torch.stack([s.layer.linear(s.time(time)) for s in stages], dim=1)[:, :, None]
        self.widens = self.weight.shape[1] > self.weight.shape[2]
        self.projection = torch.stack([s.condition.weight for s in stages])
        self.offset = _rows(s.condition.bias for s in stages)
        if not self.widens:
            self.projection, self.offset = self.weight @ self.projection, self.offset @ self.weight.mT
        self.activate = _Activation([s.layer for s in stages])

    def project(self, condition: Tensor) -> Tensor:
        """For the branch with the condition, then for the one without: (priors, 2n, width)."""
        projected = torch.baddbmm(self.offset, condition, self.projection.mT)
        return torch.cat([projected, torch.zeros_like(projected)], dim=1)

    def __call__(self, x: Tensor, step: int, projected: Tensor) -> Tensor:
        if self.widens:
            return self.activate(torch.baddbmm(self.table[step], x + projected, self.weight.mT))
        return self.activate(torch.baddbmm(self.table[step] + projected, x, self.weight.mT))


class _Diffusion:
    """Between steps the sample is kept as the first layer sees it, which merges the last layer with the first."""

    def __init__(self, priors: Sequence[DiffusionPrior], steps: int, seed: int) -> None:
        t, weights = schedule(steps)
        self.weights = weights[:, :2].tolist()
        self.guidance = _rows(p.guidance[None] for p in priors)
        time = time_code(t.to(self.guidance.device), priors[0].time_width)
        self.down = [_Stage(stages, time) for stages in zip(*(p.down for p in priors), strict=True)]
        self.up = [_Stage(stages, time) for stages in zip(*(p.up for p in priors), strict=True)]
        self.activate = _Activation([p.first for p in priors])
        first = torch.stack([p.first.linear.weight for p in priors])
        self.first_bias = _rows(p.first.linear.bias for p in priors)
        self.last, self.last_bias = torch.stack([p.last.weight for p in priors]), _rows(p.last.bias for p in priors)
        self.around = first @ self.last
        self.regression = torch.stack([p.guidance * p.regression for p in priors])
        generator = torch.Generator().manual_seed(seed)
        noise = torch.stack([torch.randn(first.shape[2], generator=generator) for _ in t]).to(first)
        noise = (noise @ first.mT).transpose(0, 1)[:, :, None]
        clean, _, fresh = weights[:-1].to(first).T[:, :, None, None, None]
        self.start, self.drift = noise[0], clean * (self.last_bias @ first.mT) + fresh * noise[1:]

    def __call__(self, condition: Tensor) -> Tensor:
        projected = [stage.project(condition) for stage in self.down + self.up]
        sample = self.start.expand(-1, condition.shape[1], -1)
        for step, (clean, noisy) in enumerate(self.weights[:-1]):
            hidden = self._guided(sample, step, projected)
            sample = torch.baddbmm(self.drift[step].add(sample, alpha=noisy), hidden, self.around.mT, alpha=clean)
        hidden = self._guided(sample, len(self.weights) - 1, projected)
        return torch.baddbmm(self.last_bias, hidden, self.last.mT) + condition @ self.regression

    def _guided(self, sample: Tensor, step: int, projected: Sequence[Tensor]) -> Tensor:
        """The network short of its last layer, which is linear and so can follow guidance."""
        x, skips, conditions = self.activate(sample + self.first_bias).repeat(1, 2, 1), [], iter(projected)
        for stage in self.down:
            skips.append(x)
            x = stage(x, step, next(conditions))
        for stage in self.up:
            x = stage(x, step, next(conditions)) + skips.pop()
        conditional, unconditional = x.chunk(2, dim=1)
        return torch.lerp(unconditional, conditional, self.guidance)


def batched(priors: Sequence[Prior], steps: int = PRIOR_STEPS, seed: int = 0) -> Callable[[Tensor], Tensor]:
    """Priors of one kind and width as one function: experts' outputs to embeddings, both (priors, n, dim)."""
    sample: Callable[[Tensor], Iterable[Tensor]]
    if isinstance(priors[0], DiffusionPrior):
        with torch.no_grad():
            sample = _Diffusion(cast(Sequence[DiffusionPrior], priors), steps, seed)
    else:
        sample = lambda conditions: [p(c) for p, c in zip(priors, conditions, strict=True)]  # noqa: E731

    @torch.inference_mode()
    def run_priors(conditions: Tensor) -> Tensor:
        standard = torch.stack([p.condition.standardise(c) for p, c in zip(priors, conditions, strict=True)])
        return torch.stack([p.target.restore(x) for p, x in zip(priors, sample(standard), strict=True)])

    return run_priors


class Sampler:
    """Turns the experts' outputs into embeddings at the scale of the stimuli's. Moves `priors` to `device`."""

    def __init__(
        self, priors: Priors, steps: int | None = None, seed: int = 0, device: torch.device | str = "cpu"
    ) -> None:
        self.modalities, self._device = priors.modalities, device
        self._groups: dict[tuple[str, ...], Callable[[Tensor], Tensor]] = {}
        priors.to(device)
        for dim in dict.fromkeys(priors.dims.values()):
            names = tuple(m for m in priors.modalities if priors.dims[m] == dim)
            run = batched([priors[m] for m in names], PRIOR_STEPS if steps is None else steps, seed)
            self._groups[names] = graphed(run, torch.ones(len(names), 1, dim, device=device))

    def __call__(self, embeddings: Vectors) -> Vectors:
        """Each modality's (d,) or (n, d) to the same shape. Modalities that have no prior are left out."""
        found: dict[str, np.ndarray] = {}
        for names, run in self._groups.items():
            conditions = torch.from_numpy(np.stack([embeddings[m] for m in names], dtype=np.float32))
            output = run(conditions.to(self._device).view(len(names), -1, conditions.shape[-1]))
            found.update(zip(names, output.view(conditions.shape).cpu().numpy(), strict=True))
        return {m: found[m] for m in self.modalities}
