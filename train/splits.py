"""Which trials fit the experts, and which are held out to weigh and calibrate them.

Trials are never held out at random, because neighbours share their noise. Of several people, whole people are held out.
Of pictures with enough concepts, whole concepts are too. Otherwise whole runs are, or else stretches of time.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from cogstream.decoder.experts.stacking import Candidates

N_FOLDS = 6  # each fit then lacks a sixth of the trials, which costs little accuracy
MAX_HELD_OUT = 3000  # trials that weights and tables are fitted on; more would not change them
_MIN_CONCEPTS = 20  # with fewer, a fold would hold out only two or three
_HELD_CONCEPTS = 200  # that a large training set holds out, as THINGS-EEG2's test has
_HELD_SHARES = (0.1, 0.3)  # but no smaller or larger a share of its groups


class Fold(NamedTuple):
    """Trial numbers."""

    fitted: Tensor
    held_out: Tensor


class Groups(NamedTuple):
    """A number for each trial's run, person and concept. Classes have no `concepts`."""

    runs: Tensor
    people: Tensor
    concepts: Tensor | None = None

    def take(self, trials: Tensor) -> "Groups":
        """The groups of some of the trials."""
        return Groups(self.runs[trials], self.people[trials], None if self.concepts is None else self.concepts[trials])


@dataclass(frozen=True)
class Split:
    """Folds that take turns, or for a large training set one fold.

    The `validation` trials choose epochs and weights, and all that are held out calibrate. With one fold, the
    validation trials are half of those held out, so that the other half can show how good the model is.
    """

    folds: list[Fold]
    validation: Tensor
    by: str  # what is held out, in words
    groups: Groups

    @property
    def cross_validated(self) -> bool:
        """Whether folds take turns, so that the model to keep is fitted again on all trials."""
        return len(self.folds) > 1

    @property
    def held_out(self) -> Tensor:
        """Every trial that some fold holds out."""
        return torch.cat([fold.held_out for fold in self.folds])

    @property
    def concepts(self) -> Tensor | None:
        """Each trial's concept, if whole concepts are held out. Their trials are then not independent tests."""
        return self.groups.concepts if "concepts" in self.by else None


def split_trials(groups: Groups, n_folds: int) -> Split:
    """Deal the trials' `groups` to at most `n_folds` folds."""
    everything, n_people = torch.arange(len(groups.runs)), count(groups.people)
    held_out_by = {}
    if n_people > 1:
        held_out_by["people"] = _numbered(groups.people)
    if groups.concepts is not None and count(groups.concepts) >= _MIN_CONCEPTS:
        held_out_by["concepts"] = torch.randperm(count(groups.concepts))[_numbered(groups.concepts)]
    n_parts = n_folds if n_folds > 1 else N_FOLDS + 1
    if not held_out_by and count(groups.runs) >= (3 if n_folds > 1 else n_parts):
        held_out_by["runs"] = _numbered(groups.runs)
    if not held_out_by:
        held_out_by["stretches of time"] = everything * n_parts // len(everything)

    by, numbers = " and ".join(held_out_by), list(held_out_by.values())
    n_folds = min(n_folds, *map(count, numbers))
    if n_folds > 1:
        folds = [_fold([each % n_folds == k for each in numbers]) for k in range(n_folds)]
        return Split(folds, torch.cat([fold.held_out for fold in folds]), by, groups)
    fold = _fold([each < _n_held_out(count(each)) for each in numbers])
    in_order = fold.held_out[numbers[-1][fold.held_out].argsort(stable=True)]
    return Split([fold], in_order[: len(in_order) // 2], by, groups)


def count(numbers: Tensor) -> int:
    """How many different `numbers` there are."""
    return len(torch.unique(numbers))


def _numbered(groups: Tensor) -> Tensor:
    return torch.as_tensor(torch.unique(groups, return_inverse=True)[1])


def _n_held_out(n_groups: int) -> int:
    least, most = (share * n_groups for share in _HELD_SHARES)
    return round(min(max(_HELD_CONCEPTS, least), most))


def _fold(is_held_out: list[Tensor]) -> Fold:
    """With people and concepts, it fits on other people's trials of other concepts."""
    masks = torch.stack(is_held_out)
    return Fold((~masks).all(dim=0).nonzero()[:, 0], masks.all(dim=0).nonzero()[:, 0])


@dataclass(frozen=True)
class TrainingSet:
    """Whitened trials with their labels, split into folds."""

    windows: list[Tensor]  # for each window, (trials, picks, times)
    labels: Tensor  # each trial's row in `targets`
    targets: Mapping[str, Tensor]  # for each modality, the stimuli's embeddings
    split: Split
    sfreq: float
    log_prior: Tensor | None = None  # of classes, their log frequencies

    @property
    def dims(self) -> dict[str, int]:
        """Each modality's width."""
        return {modality: rows.shape[1] for modality, rows in self.targets.items()}

    @property
    def n_stimuli(self) -> int:
        """How many classes or pictures there are."""
        return len(next(iter(self.targets.values())))

    @property
    def can_be_validated(self) -> bool:
        """Whether there is something to fit on, and the validation trials show two stimuli or more."""
        return all(len(fold.fitted) for fold in self.split.folds) and count(self.labels[self.split.validation]) > 1

    @cached_property
    def validation(self) -> tuple[Tensor, Candidates]:
        """The trials that choose epochs and weights, and their candidates."""
        trials = self.repetitions(self.split.validation, 1)[:, 0]
        return trials, self.candidates(trials, 100)

    def take(self, trials: Tensor, n_folds: int) -> "TrainingSet":
        """Some of the trials, split anew."""
        split = split_trials(self.split.groups.take(trials), n_folds)
        return replace(self, windows=[eeg[trials] for eeg in self.windows], labels=self.labels[trials], split=split)

    def candidates(self, trials: Tensor, size: int) -> Candidates:
        """For each of these held-out `trials`, all the classes, or its picture and others up to `size`.

        A held-out concept meets only those that were held out with it. The experts have learned the noise of the
        training pictures' trials, which neighbours in time share, so probabilities fitted against those are too low.
        """
        folds = torch.zeros(self.n_stimuli, dtype=torch.long)
        if self.split.concepts is not None:
            folds -= 1
            for number, fold in enumerate(self.split.folds):
                folds[self.labels[fold.held_out]] = number
        size = size if self.log_prior is None else self.n_stimuli
        return Candidates.draw(self.labels[trials], folds, size, self.log_prior)

    def by_stimulus(self, trials: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`trials` with each stimulus's together, in their order; and each one's place and count there."""
        ordered = trials[self.labels[trials].argsort(stable=True)]
        counts = torch.unique_consecutive(self.labels[ordered], return_counts=True)[1]
        places = torch.arange(len(ordered)) - (counts.cumsum(0) - counts).repeat_interleave(counts)
        return ordered, places, counts.repeat_interleave(counts)

    def repetitions(self, trials: Tensor, k: int, at_most: int = MAX_HELD_OUT) -> Tensor:
        """Random sets of `k` of `trials` that show one stimulus: (sets, k). Each trial leads one set at most."""
        ordered, places, counts = self.by_stimulus(shuffled(trials))
        leaders = shuffled((counts >= k).nonzero()[:, 0])[:at_most, None]
        return ordered[leaders - places[leaders] + (places[leaders] + torch.arange(k)) % counts[leaders]]

    def successive(self, trials: Tensor, k: int) -> Tensor:
        """Each stimulus's `trials` in the order shown, `k` at a time: (sets, k). No trial is used twice."""
        ordered, places, counts = self.by_stimulus(trials.sort().values)
        return shuffled(ordered[places < counts // k * k].view(-1, k))[:MAX_HELD_OUT]


def shuffled(rows: Tensor) -> Tensor:
    """`rows` in a random order."""
    return rows[torch.randperm(len(rows))]


def means_of(values: Tensor, sets: Tensor) -> Tensor:
    """The mean of `values` (trials, ...) over each of `sets` (sets, k)."""
    return embedding_bag(sets, values.flatten(1)).view(len(sets), *values.shape[1:])
