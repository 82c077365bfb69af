"""Arithmetic alone, with no stream around it: the `paper` experts, a step of their training, and the diffusion priors.

These need neither LSL, ZeroMQ nor MNE, so they run on a bare GPU machine. On a CPU both sides have one thread.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

from cogstream.decoder.experts.paper.batched import encode
from cogstream.decoder.experts.paper.encoder import Encoder
from cogstream.decoder.model import POOLED, Model
from cogstream.decoder.pictures.prior import TIMESTEPS, Priors, Vectors
from cogstream.decoder.pictures.sampler import Sampler
from cogstream.decoder.preprocessing.whitening import inverse_root
from cogstream.decoder.scoring.scorer import Scorer
from cogstream.tools.bench.load import DIMS, Load
from cogstream.tools.bench.models import random_model
from cogstream.tools.bench.table import Row, interleaved
from cogstream.tools.threads import answering_threads
from cogstream.train.networks import contrastive_loss

Floats = NDArray[np.floating]


class StockExperts:
    """The trained modules as they are: from a resampled epoch in volts, (channels, times), to fused scores."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self.whitener = inverse_root(model.covariances[POOLED])
        self._experts, self._device = copy.deepcopy(model.blends[-1]).to(device), device
        gallery = model.adapters({name: torch.from_numpy(rows) for name, rows in model.stimuli.targets.items()})
        weights = model.fusions[-1][-1].weights
        self._gallery = {name: weight * gallery[name].to(device) for name, weight in zip(gallery, weights, strict=True)}

    @torch.inference_mode()
    def __call__(self, epoch: Floats) -> Floats:
        """A score for each stimulus of the gallery."""
        embeddings = self._experts(torch.from_numpy(self.whitener @ epoch).float()[None].to(self._device))
        return torch.stack([rows @ embeddings[name][0] for name, rows in self._gallery.items()]).sum(0).cpu().numpy()


def experts(device: torch.device, seconds: float, n_epochs: int = 400) -> Iterator[Row]:
    """From an epoch in main memory to scores in main memory, and how far those are from the stock scores on the CPU."""
    model = random_model("paper", Load(0))
    shape = (n_epochs, len(model.contract.ch_names), model.contract.n_times(model.contract.windows_ms[-1]))
    epochs = np.linalg.cholesky(model.covariances[POOLED]) @ np.random.default_rng(0).standard_normal(shape)
    stock, reference = StockExperts(model, device), StockExperts(model, torch.device("cpu"))
    scorer = Scorer(model, model.stimuli, device)

    def ours(epoch: Floats) -> Floats:
        return np.asarray(scorer.score(0, (stock.whitener @ epoch).astype(np.float32)[None]).fused[0])

    with answering_threads(1):
        times = interleaved(partial(stock, epochs[0]), partial(ours, epochs[0]), rounds=n_epochs // 4, warm_up=5)
    yield Row(
        f"epoch → scores, `paper`, {device.type}", times[0], times[1], limit=1.5 if device.type == "cuda" else None
    )
    yield from agreement(np.stack(list(map(reference, epochs))), np.stack(list(map(ours, epochs))))


def agreement(expected: Floats, found: Floats) -> Iterator[Row]:
    """How far a fast form's scores, (trials, gallery), are from the module's, against what reduced precision may do."""
    differing = 100 * float(np.mean(expected.argmax(axis=1) != found.argmax(axis=1)))
    scale = 2 / expected.std(axis=1).mean()  # a good model's logits have a standard deviation of 2 on single trials
    moved = float(np.abs(softmax(scale * expected, axis=1) - softmax(scale * found, axis=1)).max())
    yield Row("  trials whose best candidate differs", None, differing, "%", limit=0.5)
    yield Row("  the most that a `p` differs", None, moved, "", limit=0.01)


def training(device: torch.device, seconds: float, batch: int | None = None) -> Iterator[Row]:
    """Forward, loss, backward and AdamW for one `paper` encoder, beside the plain module in eager float32."""
    batch = batch or (64 if device.type == "cpu" else 256)  # the plain module takes 10 MB a trial
    encoder = Encoder().to(device)
    optimiser = torch.optim.AdamW(encoder.parameters(), fused=True)
    eeg, rows = torch.randn(batch, 63, 250, device=device), torch.arange(batch, device=device)
    embeddings = torch.nn.functional.normalize(torch.randn(batch, 1024, device=device))

    def step(forward: Callable[[Tensor], Tensor]) -> None:
        optimiser.zero_grad()
        torch.autograd.backward(contrastive_loss(forward(eeg), embeddings, rows))
        optimiser.step()

    with answering_threads(1):
        stock, ours = interleaved(partial(step, encoder), partial(step, partial(encode, encoder)), rounds=4)
    yield Row(f"a training step of `paper`, for each trial, {device.type}", stock / batch, ours / batch, target=2.7)


def priors(device: torch.device, seconds: float, dim: int = DIMS["image"]) -> Iterator[Row]:
    """Three diffusion priors of the paper's size at our default steps, beside the paper's 50 steps in diffusers."""
    torch.manual_seed(0)
    networks = Priors("diffusion", dict.fromkeys(DIMS, dim)).eval().to(device)
    embeddings = {modality: torch.randn(dim).numpy() for modality in DIMS}
    ways = partial(stock_priors, networks, embeddings), partial(Sampler(networks, device=device), embeddings)
    with answering_threads(1):
        stock, ours = interleaved(*ways, rounds=7)
    yield Row(f"three diffusion priors, {device.type}", stock, ours, target=62)


@torch.inference_mode()
def stock_priors(networks: Priors, embeddings: Vectors, steps: int = 50, seed: int = 0) -> dict[str, Tensor]:
    """DDPM from diffusers, with two calls of the trained module a step."""
    from diffusers import DDPMScheduler

    scheduler = DDPMScheduler(TIMESTEPS, prediction_type="sample", clip_sample=False, timestep_spacing="trailing")
    scheduler.set_timesteps(steps)
    found = {}
    for modality in networks.modalities:
        prior, generator = networks[modality], torch.Generator().manual_seed(seed)
        condition = prior.condition.standardise(torch.tensor(embeddings[modality])[None].to(prior.target.mean))
        x = torch.randn(condition.shape, generator=generator).to(condition)
        for t in scheduler.timesteps:
            timestep = t[None].to(x.device)
            clean = torch.lerp(prior(x, timestep), prior(x, timestep, condition), prior.get_buffer("guidance"))
            x = scheduler.step(clean, t, x, generator=generator).prev_sample
        x = x + prior.get_buffer("guidance") * condition @ prior.get_buffer("regression")
        found[modality] = prior.target.restore(x)[0].cpu()
    return found
