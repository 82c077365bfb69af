"""Experts' outputs for the priors, simulated or real. Run it for the figures in docs/results.md."""

import os
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from torch.nn.functional import normalize

from cogstream.decoder.pictures.sampler import Sampler
from cogstream.decoder.stimuli import Stimuli
from cogstream.train import prior

NORM, N_TEST = 22.4, 200


class Simulation(NamedTuple):
    targets: torch.Tensor
    conditions: torch.Tensor
    rows: torch.Tensor
    test_targets: torch.Tensor
    test_conditions: torch.Tensor


def simulate(dim, n_concepts, repetitions, noise, seed=0):
    """Like CLIP's, the targets share a mean and have a falling spectrum. The expert errs most where they vary most."""
    generator = torch.Generator().manual_seed(seed)

    def draw(*shape):
        return torch.randn(shape, generator=generator)

    mixing = torch.linalg.qr(draw(dim, dim))[0] * (torch.arange(dim)[:, None] + 5.0) ** -0.6
    mixing /= mixing.norm()
    targets = NORM * normalize(0.8 * normalize(draw(1, dim)) + draw(n_concepts + N_TEST, dim) @ mixing)
    rows = torch.cat([torch.arange(n_concepts).repeat(repetitions), torch.arange(N_TEST) + n_concepts])
    errors = noise * (draw(len(rows), dim) @ mixing + draw(len(rows), dim) / dim**0.5)
    outputs = torch.layer_norm((targets[rows] - targets.mean(0)) / NORM + errors, [dim])
    return Simulation(targets[:-N_TEST], outputs[:-N_TEST], rows[:-N_TEST], targets[-N_TEST:], outputs[-N_TEST:])


def fit(kind, simulation, **options):
    return prior.fit_priors(
        kind, {"image": simulation.conditions}, {"image": simulation.targets}, simulation.rows, **options
    )


def score(priors, simulation, steps=None, seeds=8):
    """Top-1 among the held-out concepts, the cosine to the truth, and the norm: means over the sampler's seeds."""
    conditions = {"image": simulation.test_conditions.numpy()}
    output = torch.stack([torch.from_numpy(Sampler(priors, steps, seed)(conditions)["image"]) for seed in range(seeds)])
    cosines = normalize(output, dim=-1) @ normalize(simulation.test_targets).T
    top1 = (cosines.argmax(-1) == torch.arange(output.shape[1])).float().mean()
    return top1.item(), cosines.diagonal(dim1=1, dim2=2).mean().item(), output.norm(dim=-1).mean().item()


def real_halves(folder):
    """ViT-H/14's embeddings of THINGS-EEG2's test images, and ATM's of the EEG. Each half is tested after the other."""
    targets = NORM * torch.from_numpy(Stimuli.load(folder / "test-stimuli.safetensors").targets["image"])
    outputs = torch.from_numpy(np.load(folder / "atm-sub08-eeg-embeddings.npy", allow_pickle=False)).float()
    rows = torch.arange(len(targets) // 2)
    return [Simulation(targets[k::2], outputs[k::2], rows, targets[1 - k :: 2], outputs[1 - k :: 2]) for k in (0, 1)]


def without_regression():
    return mock.patch.object(prior, "_regress", lambda x, *_: torch.zeros(x.shape[1], x.shape[1]))


def variants(simulation):
    """Each row's name, priors and number of steps."""
    direct = fit("direct", simulation)
    yield "direct", direct, None
    regression = direct["image"]
    weight = regression.weight * regression.target.std
    predicted = regression.condition.standardise(simulation.conditions) @ weight
    main = torch.linalg.eigh(weight.T @ weight + predicted.T @ predicted)[1][:, len(weight) // 2 :]
    regression.weight.copy_(weight @ main @ main.T / regression.target.std)
    yield "direct, through half the width", direct, None
    with without_regression(), mock.patch.object(prior, "_choose_guidance", lambda *_: 1.0):
        network = fit("diffusion", simulation)
    yield "the network alone, last epoch, guidance 7.5, 50 steps", network, 50
    network["image"].guidance.fill_(1)
    yield "  without guidance", network, 50
    yield "  and in one step: its mean", network, 1
    ours = fit("diffusion", simulation)
    yield "diffusion, 4 steps", ours, 4
    yield "diffusion, 50 steps", ours, 50


def own_top1(simulation):
    best = (simulation.test_conditions @ normalize(simulation.test_targets).T).argmax(1)
    return (best == torch.arange(len(best))).float().mean().item()


def report(title, simulations):
    scores = {}
    for simulation in simulations:
        for name, priors, steps in variants(simulation):
            scores.setdefault(name, []).append(score(priors, simulation, steps, seeds=2))
    print(f"{title}; the expert's own output has top-1 {np.mean([own_top1(each) for each in simulations]):.1%}")
    for name, each in scores.items():
        top1, cosine, _ = np.mean(each, axis=0)
        print(f"  {name}: top-1 {top1:.1%}, cosine {cosine:.3f}")


if __name__ == "__main__":
    report("Simulated, 400 stimuli", [simulate(256, 400, 2, noise=1.2, seed=2)])
    report("Real, 100 stimuli", real_halves(Path(os.environ["COGSTREAM_TEST_DATA"]) / "things-eeg2"))
