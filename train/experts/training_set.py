"""What a preset is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from cogstream.decoder.experts.ensemble import Adapters, Ensemble
from cogstream.decoder.experts.own import Source
from cogstream.decoder.experts.weighing import log_frequencies
from cogstream.decoder.mean_response import MeanResponse
from cogstream.decoder.model import Pooling
from cogstream.decoder.stimuli import CLASS
from cogstream.train.splits import FOLDS, Split, count, repetitions, split_trials
from cogstream.train.validation import MAX_TRIALS, ValidationSet

HeldOut = Callable[[Tensor], dict[str, Tensor]]  # sets of held-out trials (n, k) to their pooled embeddings

_CANDIDATES = 100
_BATCH = 4096


class Start(NamedTuple):
    """An earlier model's experts, on this training set's epochs and with its outputs."""

    name: str
    blends: list[Ensemble]  # one for each window
    adapters: Adapters | None = None  # a `paper` model's, which are trained on with it
    held_out: list[HeldOut] | None = None  # only where the `blends` have seen these trials
    mean_response: MeanResponse | None = None  # only if it has worked before, and for these classes


@dataclass(frozen=True)
class TrainingSet:
    signals: list[Tensor]  # for each window, (n, picks, times)
    rows: Tensor  # each trial's stimulus
    targets: Mapping[str, Tensor]
    split: Split
    epochs: int | None
    device: torch.device
    own: Sequence[Source] = ()  # the user's experts
    starts: Sequence[Start] = ()

    def take(self, trials: Tensor, cross_validate: bool, n_folds: int = FOLDS) -> "TrainingSet":
        """Some of the trials, split anew."""
        concepts, runs, people = self.split.groups.take(trials)
        split = split_trials(concepts, runs, cross_validate, people, n_folds)
        return replace(self, signals=[eeg[trials] for eeg in self.signals], rows=self.rows[trials], split=split)

    def final_window(self) -> "TrainingSet":
        starts = [start._replace(blends=start.blends[-1:]) for start in self.starts]
        return replace(self, signals=self.signals[-1:], starts=starts)

    @property
    def can_be_validated(self) -> bool:
        """Whether the trials that choose and those that calibrate each show two stimuli or more."""
        return all(count(self.rows[part]) >= 2 for part in (self.split.choose, self.split.calibrate))

    @property
    def dims(self) -> dict[str, int]:
        return {modality: rows.shape[1] for modality, rows in self.targets.items()}

    @property
    def has_classes(self) -> bool:
        return CLASS in self.targets

    @cached_property
    def log_prior(self) -> Tensor:
        """Each class's log frequency, centred. Pictures have none: a gallery's are not training's."""
        n_stimuli = len(next(iter(self.targets.values())))
        return log_frequencies(self.rows, n_stimuli) if self.has_classes else torch.zeros(n_stimuli)

    @cached_property
    def choosing(self) -> Tensor:
        """The held-out trials that choose the model."""
        return repetitions(self.split.choose, self.rows, 1, MAX_TRIALS)[:, 0]

    @cached_property
    def validation(self) -> ValidationSet:
        """The candidates of the `choosing` trials."""
        folds = self.split.fold_of_each_stimulus(self.rows)
        return ValidationSet.draw(self.rows[self.choosing], folds, _CANDIDATES, self.log_prior)


@dataclass(frozen=True)
class Fitted:
    """`held_out` gives, for each window, the outputs that everything after the experts is fitted on."""

    blends: list[Ensemble]
    adapters: Adapters
    held_out: list[HeldOut]
    pooling: Pooling
    choices: dict[str, Any]
    log_prior: tuple[float, ...] = ()  # what the blends add to each class's score
    mean_response: MeanResponse | None = None


def embed(blend: Ensemble, eeg: Tensor) -> dict[str, Tensor]:
    """Each modality's embeddings of `eeg`, on the CPU."""
    device = next(blend.parameters()).device
    size = 32 if any(member.expert.heavy for member in blend.members) else _BATCH
    with torch.no_grad():
        parts = [blend.eval()(batch.to(device)) for batch in torch.split(eeg, size)]
    return {modality: torch.cat([part[modality] for part in parts]).cpu() for modality in blend.dims}


@torch.no_grad()
def features_of(blend: Ensemble, eeg: Tensor) -> Tensor:
    """The features of `eeg`, for a blend on the CPU."""
    return torch.cat([blend.features(batch) for batch in torch.split(eeg, _BATCH)])


def by_mean_signal(blend: Ensemble, eeg: Tensor) -> HeldOut:
    return lambda sets: embed(blend, _means(eeg, sets))


def by_mean_features(blend: Ensemble, features: Tensor) -> HeldOut:
    return lambda sets: blend.embeddings(_means(features, sets))


def _means(values: Tensor, sets: Tensor) -> Tensor:
    return embedding_bag(sets, values.flatten(1)).view(len(sets), *values.shape[1:])
