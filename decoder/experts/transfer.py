"""Reusing a source model's experts: on other channels, with a prior sample size, and without growing for ever."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from cogstream.decoder.experts.ensemble import Ensemble, Member
from cogstream.decoder.experts.linear import LinearExpert
from cogstream.decoder.experts.noise import cosine_band, trial_weights
from cogstream.decoder.experts.own import OwnExpert
from cogstream.decoder.experts.protocol import Expert, Forward, kinds
from cogstream.decoder.runtime.tensors import subsample

_TRIAL_VALUE = 0.25  # a source model's trial counts as so many new trials, since caps and days differ
MOST_PRIOR_TRIALS = 300  # and all of them together as no more than this
_UNLIKE, _ALIKE = 0.25, 0.5  # cosines between mean responses; another task or a shifted marker gives the first or less
_MOST_MEMBERS = 5  # built-in experts in an ensemble, besides a linear one; each adds to every answer's time
_LEAST_RANK = 128  # linear experts are merged into one that may be this wide, or as wide as the widest


def prior_sample_size(n_trials: float) -> float:
    """How many new trials a source model of `n_trials` is expected to be worth."""
    return min(_TRIAL_VALUE * n_trials, MOST_PRIOR_TRIALS)


class MeanResponse(NamedTuple):
    """The mean of all trials, whatever their labels. A minute of EEG shows it clearly.

    It changes with the person, the task, the montage, the polarity and the markers' delay. So if it is still as it was
    in a source model's training, what that model learned about the classes is likely to hold too.
    """

    wave: Tensor  # (picks, times), whitened
    trials: float

    @classmethod
    def of(cls, eeg: Tensor, sfreq: float) -> Self:
        """Of `eeg` (trials, picks, times), from 2 to 15 Hz."""
        band = cosine_band(eeg.shape[2], 2, 15, sfreq)
        components = eeg @ band
        return cls(torch.tensordot(trial_weights(components) / len(eeg), components, 1) @ band.T, len(eeg))

    @classmethod
    def pooled(cls, responses: Sequence["MeanResponse"]) -> Self:
        """The mean of all their trials."""
        trials = sum(response.trials for response in responses)
        return cls(torch.stack([wave * count / trials for wave, count in responses]).sum(dim=0), trials)

    def remapped(self, mixing: Tensor | None, n_times: int) -> Self:
        """As it would be on epochs of `n_times`, whose channels `mixing` takes to this one's."""
        wave = self.wave if mixing is None else mixing.T @ self.wave
        return self._replace(wave=pad(wave, (0, n_times - wave.shape[1])))

    def likeness(self, other: "MeanResponse") -> float:
        """From 0 for unlike responses to 1 for like ones."""
        cosine = float(torch.cosine_similarity(self.wave.flatten(), other.wave.flatten(), dim=0))
        return min(max((cosine - _UNLIKE) / (_ALIKE - _UNLIKE), 0.0), 1.0)


class RemappedExpert(Expert):
    """Another model's expert, on this one's channels and window.

    It is given `mixing @ epoch`, cut or padded with zeros to the `n_times` that it knows.
    """

    kind = "remapped"

    mixing: Tensor  # (the expert's channels, the model's channels)

    def __init__(self, inner: str, config: Mapping[str, Any], mixing: Sequence[int], n_times: int) -> None:
        expert = kinds()[inner](**config)
        super().__init__(expert.width, {"inner": inner, "config": config, "mixing": list(mixing), "n_times": n_times})
        self.expert, self._n_times = expert, n_times
        self.register_buffer("mixing", torch.zeros(*mixing))
        self.graphable, self.heavy = expert.graphable, expert.heavy  # type: ignore[misc]

    @classmethod
    def of(cls, expert: Expert, mixing: Tensor, n_times: int) -> "RemappedExpert":
        """Remap `expert`, which reads `n_times`. One that is remapped already gets the product of both mixings."""
        if isinstance(expert, RemappedExpert):
            return cls.of(expert.expert, expert.mixing @ mixing, expert._n_times)
        remapped = cls(expert.kind, expert.config, mixing.shape, n_times)
        remapped.expert, remapped.mixing = expert, mixing.contiguous()
        return remapped

    def remap(self, eeg: Tensor) -> Tensor:
        """The epochs as the inner expert reads them."""
        return pad(self.mixing @ eeg, (0, self._n_times - eeg.shape[-1]))

    def forward(self, eeg: Tensor) -> Tensor:
        features: Tensor = self.expert(self.remap(eeg))
        return features

    def fast(self) -> Forward:
        form = self.expert.fast()
        return lambda eeg: form(self.remap(eeg))


@torch.no_grad()
def compact(ensemble: Ensemble, eeg: Tensor, at_most: int = _MOST_MEMBERS) -> Ensemble:
    """An ensemble with nearly the same outputs on epochs like `eeg`, and a bounded number of members.

    The linear members become one. Of the other built-in ones, the `at_most` strongest are kept, and rescaled by least
    squares to make up for the rest. A lab's own experts always stay. No label is read.
    """
    weight, bias = ensemble.head()
    heads = torch.split(weight, ensemble.widths, dim=1)
    parts = [Ensemble.of([member], ensemble.dims, head) for member, head in zip(ensemble.members, heads, strict=True)]
    linear = [part for part in parts if isinstance(_inner(part), LinearExpert)]
    droppable = [part for part in parts if not isinstance(_inner(part), LinearExpert | OwnExpert)]
    if len(linear) > 1:
        parts = [*(part for part in parts if part not in linear), _merged(linear, eeg.shape[2])]
    if len(droppable) <= at_most:
        return Ensemble.sum(parts, [1] * len(parts), bias)

    some = subsample(eeg, at_most=500)
    outputs = {part: part.outputs(part.features(some)) for part in parts}
    weakest = sorted(droppable, key=lambda part: float(outputs[part].var(dim=0).sum()))[:-at_most]
    kept = [part for part in parts if part not in weakest]
    wanted, given = torch.stack(list(outputs.values())).sum(dim=0), torch.stack([outputs[part] for part in kept])
    centred = (given - given.mean(dim=1, keepdim=True)).flatten(1).double()
    factors = torch.linalg.lstsq(centred.T, (wanted - wanted.mean(dim=0)).flatten().double()).solution.float()
    return Ensemble.sum(kept, factors.tolist(), bias + wanted.mean(dim=0) - factors @ given.mean(dim=1))


def _inner(part: Ensemble) -> Expert:
    expert = part.members[0].expert
    return expert.expert if isinstance(expert, RemappedExpert) else expert


def _merged(parts: Sequence[Ensemble], n_times: int) -> Ensemble:
    """One linear expert in place of several, from the singular value decomposition of their sum."""
    weights, biases = zip(*(_matrix(part.members[0].expert, n_times) for part in parts), strict=True)
    heads, weight = torch.cat([part.head()[0] for part in parts], dim=1), torch.cat(weights)
    basis, coordinates = torch.linalg.qr(heads)
    left, values, right = torch.linalg.svd(coordinates @ weight.flatten(1), full_matrices=False)
    rank = min(max(_LEAST_RANK, *map(len, weights)), max(1, int((values > 1e-5 * values[0]).sum())))
    expert = LinearExpert.of_matrix(right[:rank].reshape(rank, *weight.shape[1:]), torch.zeros(rank))
    head = basis @ (left[:, :rank] * values[:rank])
    return Ensemble.of([Member(expert, expert.kind)], parts[0].dims, head, heads @ torch.cat(biases))


def _matrix(expert: Expert, n_times: int) -> tuple[Tensor, Tensor]:
    """A linear expert's weight, (width, channels, `n_times`), and its bias."""
    if isinstance(expert, RemappedExpert):
        weight, bias = _matrix(expert.expert, n_times)
        return pad(expert.mixing.T @ weight, (0, n_times - weight.shape[2])), bias
    assert isinstance(expert, LinearExpert)
    return expert.matrix()
