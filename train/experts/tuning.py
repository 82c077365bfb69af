"""Trains networks further: an earlier model's on this person's trials, or a new one's on those that it held out."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from cogstream.decoder.experts.ensemble import Ensemble, Member
from cogstream.decoder.experts.protocol import Expert
from cogstream.decoder.remapping import RemappedExpert
from cogstream.train.experts.loss import info_nce
from cogstream.train.experts.paper import Schedule, fit_paper
from cogstream.train.experts.training_set import (
    Fitted,
    HeldOut,
    Start,
    TrainingSet,
    by_mean_features,
    by_mean_signal,
    features_of,
)

_EPOCHS, _BATCH = 4, 128
_LEARNING_RATE, _WEIGHT_DECAY = 2e-3, 0.1


def is_network(expert: Expert) -> bool:
    """The closed-form experts hold only buffers."""
    return any(True for _ in expert.parameters())


def tune(blend: Ensemble, eeg: Tensor, data: TrainingSet, targets: Mapping[str, Tensor]) -> tuple[Ensemble, HeldOut]:
    """A tuned copy of `blend`'s networks, and their outputs for trials that the tuning left out."""
    networks = blend.only(is_network)
    keys = torch.cat(list(targets.values()), dim=1) @ networks.head()[0] / len(targets)
    if not data.split.cross_validated:
        tuned = _tuned(networks, eeg, data, keys, data.split.folds[0].fitted)
        return tuned, by_mean_signal(tuned, eeg)
    features = torch.zeros(len(eeg), sum(networks.widths))
    for fitted, held_out in data.split.folds:
        features[held_out] = features_of(_tuned(networks, eeg, data, keys, fitted), eeg[held_out])
    tuned = _tuned(networks, eeg, data, keys, torch.arange(len(eeg)))
    return tuned, by_mean_features(tuned, features)


def _tuned(networks: Ensemble, eeg: Tensor, data: TrainingSet, keys: Tensor, trials: Tensor) -> Ensemble:
    """InfoNCE for a fixed time, so that it sees no held-out trial.

    The heads stay as they are, since few pictures say little about the space of all. A stimulus's score is then the dot
    product of the features with its row of `keys`.
    """
    members = [Member(copy.deepcopy(expert), f"tuned {name.split()[-1]}") for expert, name, _ in networks.members]
    tuned = networks.with_members(members)
    experts, keys = tuned.experts.to(data.device).train().requires_grad_(), keys.to(data.device)
    optimiser = torch.optim.AdamW(experts.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
    with torch.enable_grad():
        for _ in range(_EPOCHS):
            for batch in trials[torch.randperm(len(trials))].tensor_split(math.ceil(len(trials) / _BATCH)):
                rows = data.rows[batch].to(data.device)
                logits = tuned.features(eeg[batch].to(data.device)) @ keys[rows].T
                optimiser.zero_grad()
                torch.autograd.backward(info_nce(logits, rows[:, None] == rows))
                optimiser.step()
    optimiser.zero_grad()
    return tuned.cpu().eval().requires_grad_(False)


def tune_paper(data: TrainingSet, start: Start) -> Fitted:
    """The `paper` preset's training, from the weights and adapters of `start`."""
    assert start.adapters is not None
    blend = start.blends[0]
    expert, name, _ = blend.members[0]
    if not isinstance(expert, RemappedExpert):
        return fit_paper(data, (blend, start.adapters))
    on_its_channels = replace(data, signals=[expert.remap(data.signals[0])])
    fitted = fit_paper(on_its_channels, (blend.with_members([Member(expert.expert, name)]), start.adapters))
    tuned = fitted.blends[0].cpu()
    remapped = RemappedExpert.of(tuned.members[0].expert, expert.mixing, expert.config["n_times"])
    return replace(fitted, blends=[tuned.with_members([Member(remapped, name)])])


def tune_on_all_trials(fitted: Fitted, data: TrainingSet) -> Fitted:
    """A copy of the `paper` network `fitted`, trained on for half its schedule with no trial held out.

    Its `held_out` stays that of `fitted`, since the copy has seen every trial.
    """
    epochs = math.ceil(Schedule.of(len(data.rows), data.epochs).epochs / 2)
    everything = replace(data, split=data.split.with_all_fitted(), epochs=epochs)
    tuned = tune_paper(everything, Start("", fitted.blends, fitted.adapters))
    return replace(fitted, blends=tuned.blends, adapters=tuned.adapters)
