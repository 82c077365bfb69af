"""Fits a lab's own estimators and modules, on the same folds as every other expert."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from cogstream.decoder.experts.feature_map import SFREQ
from cogstream.decoder.experts.own import EstimatorExpert, ModuleExpert, OwnExpert, Source, build, name_of
from cogstream.decoder.experts.proposal import Axes, Proposal
from cogstream.stream.errors import InputError
from cogstream.stream.terminal import track
from cogstream.train.experts.training_set import TrainingSet

_EPOCHS, _LEAST_STEPS, _BATCH = 20, 200, 64
_LEARNING_RATE, _WEIGHT_DECAY = 5e-3, 0.01

Fit = Callable[[Tensor], OwnExpert]  # the trials to fit on, to a new expert


def propose_own(data: TrainingSet, eeg: Tensor, axes: Axes) -> Iterator[Proposal]:
    n_outputs = len(axes.codes) if data.has_classes else len(axes.spread)
    shape = {"n_chans": eeg.shape[1], "n_times": eeg.shape[2], "n_outputs": n_outputs, "sfreq": SFREQ}
    names: list[str] = []
    for source in data.own:
        name = name_of(source)
        names.append(f"{name} {len(names) + 1}" if name in names else name)
        with _blaming(name, eeg):
            fit, head = _way_to_fit(source, shape, data, eeg, axes)
            expert, held_out = _cross_fit(fit, data, eeg, f"Fitting {name}")
            expert.tensors()  # what cannot be saved fails here, and not after all the training
        if not held_out.isfinite().all():
            raise InputError(f"The expert {name} gives NaN or infinite outputs. Regularise it more.")
        yield Proposal(names[-1], expert, held_out, head, required=True)


@contextmanager
def _blaming(name: str, eeg: Tensor) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # it is the user's code
        raise InputError(
            f"The expert {name} failed on epochs of (trials, {eeg.shape[1]} channels, {eeg.shape[2]} times) at "
            f"{SFREQ:g} Hz: {error!r:.400}. It must take that shape; a factory is told it as n_chans and n_times."
        ) from error


def _way_to_fit(
    source: Source, shape: dict[str, float], data: TrainingSet, eeg: Tensor, axes: Axes
) -> tuple[Fit, Tensor]:
    """How to fit it, and the head that reads its features. A classifier predicts classes, and all else the codes."""
    from sklearn.base import is_classifier

    example = build(source, shape)
    if isinstance(example, nn.Module):
        return lambda trials: _fit_module(build(source, shape), shape, data, eeg, axes, trials), axes.head()
    if not is_classifier(example):
        labels, width, head = axes.codes[data.rows].squeeze(1), len(axes.spread), axes.head()
    elif data.has_classes:
        labels, width, head = data.rows, len(axes.codes), torch.eye(len(axes.codes))
    else:
        raise InputError(
            f"{name_of(source)} is a classifier, which cannot rank pictures that it has not seen. "
            "End it with a regressor such as Ridge, or train on classes."
        )
    return lambda trials: _fit_estimator(build(source, shape), width, shape, eeg[trials], labels[trials]), head


def _cross_fit(fit: Fit, data: TrainingSet, eeg: Tensor, description: str) -> tuple[OwnExpert, Tensor]:
    """The expert to keep, and every held-out trial's features from a fit that did not see it."""
    parts = []
    for fitted, held_out in track(data.split.folds, description):
        expert = fit(fitted)
        with torch.no_grad():
            parts.append((held_out, torch.cat([expert(batch) for batch in torch.split(eeg[held_out], 1024)])))
    features = torch.zeros(len(eeg), expert.width)
    for held_out, own in parts:
        features[held_out] = own
    return fit(torch.arange(len(eeg))) if data.split.cross_validated else expert, features


def _fit_estimator(estimator: Any, width: int, shape: dict[str, float], eeg: Tensor, labels: Tensor) -> EstimatorExpert:
    expert = EstimatorExpert(width, shape)
    estimator.fit(eeg.double().numpy(), labels.numpy())
    expert.estimator = estimator
    expert.centre = expert(eeg[:: math.ceil(len(eeg) / 1000)]).mean(dim=0)  # the blend adds the classes' frequencies
    return expert


def _fit_module(
    network: nn.Module, shape: dict[str, float], data: TrainingSet, eeg: Tensor, axes: Axes, trials: Tensor
) -> ModuleExpert:
    """Cross-entropy over the stimuli, by AdamW in one cycle. It runs for a fixed time, so it sees no held-out trial."""
    with torch.no_grad():
        n_features = network.eval()(eeg[:2]).flatten(1).shape[1]
    expert = ModuleExpert(n_features, len(axes.spread), shape)
    expert.network = network
    expert.to(data.device).train().requires_grad_()
    n_batches = math.ceil(len(trials) / _BATCH)
    epochs = data.epochs or max(_EPOCHS, math.ceil(_LEAST_STEPS / n_batches))
    optimiser = torch.optim.AdamW(expert.parameters(), weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, total_steps=epochs * n_batches + 1)
    codes, log_prior = (axes.codes / expert.width**0.5).to(data.device), data.log_prior.to(data.device)
    with torch.enable_grad():
        for _ in range(epochs):
            for batch in trials[torch.randperm(len(trials))].tensor_split(n_batches):
                logits = expert(eeg[batch].to(data.device)) @ codes.T + log_prior
                optimiser.zero_grad()
                torch.autograd.backward(nn.functional.cross_entropy(logits, data.rows[batch].to(data.device)))
                optimiser.step()
                schedule.step()
    return expert.cpu().eval().requires_grad_(False)
