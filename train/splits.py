"""Which trials fit a model, which choose it, and which calibrate it.

Of several people, whole people are held out. With enough concepts, whole concepts are, besides. Otherwise whole runs
are, or else stretches of time: never trials at random, whose neighbours share their noise.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from cogstream.train.evaluation.metrics import disjoint_sets

MIN_CONCEPTS = 20
FOLDS = 6
_HELD_CONCEPTS = 100  # to choose on, and as many to calibrate on, if that is 5% to 15% of them
_HELD_PEOPLE = 0.15  # the share that a large training set holds out
_STRETCHES = 7  # of a large training set: one chooses and one calibrates


class Fold(NamedTuple):
    fitted: Tensor
    held_out: Tensor


class Groups(NamedTuple):
    """A number for each trial's concept, run and person. Classes have no `concepts`."""

    concepts: Tensor | None
    runs: Tensor
    people: Tensor

    def take(self, trials: Tensor) -> "Groups":
        concepts = None if self.concepts is None else self.concepts[trials]
        return Groups(concepts, self.runs[trials], self.people[trials])


@dataclass(frozen=True)
class Split:
    """All tensors hold trial numbers. `choose` and `calibrate` are among the trials that `folds` hold out."""

    folds: list[Fold]
    choose: Tensor
    calibrate: Tensor
    by: str
    groups: Groups

    @property
    def cross_validated(self) -> bool:
        """Whether folds take turns, so that the model to keep is fitted again on all trials."""
        return len(self.folds) > 1

    @property
    def holds_out(self) -> bool:
        return len(self.choose) > 0

    def with_all_fitted(self) -> "Split":
        """No trial is left to choose or calibrate on."""
        everything = torch.arange(len(self.groups.runs))
        nothing = everything[:0]
        return replace(self, folds=[Fold(everything, nothing)], choose=nothing, calibrate=nothing)

    def with_all_calibrating(self) -> "Split":
        """The trials that choose calibrate too, for a set so small that those left would give `p` by luck."""
        return replace(self, calibrate=torch.cat([fold.held_out for fold in self.folds]))

    @property
    def held_out(self) -> str:
        """What is held out, in words."""
        return "people and concepts" if self.by == "concepts" and count(self.groups.people) > 1 else self.by

    def independent(self, trials: Tensor) -> Tensor:
        """A number for each of `trials`, the same for those that are one observation: held-out concepts' trials."""
        concepts = self.groups.concepts
        return concepts[trials] if concepts is not None and self.by == "concepts" else trials

    def fold_of_each_stimulus(self, rows: Tensor) -> Tensor:
        """For each stimulus, the fold that holds it out, or -1; `rows` is each trial's stimulus.

        A held-out stimulus must not compete with training stimuli: the model has memorised their trials' noise, which
        their neighbours in time share, and probabilities fitted against them are far too low.
        """
        folds = torch.full((int(rows.max()) + 1,), -1)
        for number, (_, held_out) in enumerate(self.folds):
            folds[rows[held_out]] = number
        return folds if self.by == "concepts" else torch.zeros_like(folds)


def split_trials(
    concepts: Tensor | None, runs: Tensor, cross_validate: bool, people: Tensor | None = None, n_folds: int = FOLDS
) -> Split:
    """`concepts`, `runs` and `people` are as in `Groups`. Without `cross_validate` there is one fold."""
    groups = Groups(concepts, runs, torch.zeros(len(runs), dtype=torch.long) if people is None else people)
    n_people = count(groups.people)
    if concepts is not None and count(concepts) >= MIN_CONCEPTS:
        n_folds = min(n_folds, n_people) if n_people > 1 else n_folds
        split = _by_concepts(groups, _renumbered(concepts, shuffle=True), n_folds if cross_validate else 1)
        return _also_by_people(split) if n_people > 1 else split
    if n_people > 1:
        return _by_people(groups, min(n_folds, n_people) if cross_validate else 1)
    everything = torch.arange(len(runs))
    if count(runs) >= (3 if cross_validate else _STRETCHES):
        by, numbers = "runs", _renumbered(runs)
    else:
        by, numbers = "stretches of time", everything * (n_folds if cross_validate else _STRETCHES) // len(runs)
    if cross_validate:  # a few hundred trials cannot be halved, so the same ones choose and calibrate
        return Split(_in_turn(numbers, n_folds), everything, everything, by, groups)
    return _once(groups, numbers, by)


def count(numbers: Tensor) -> int:
    """How many different `numbers` there are."""
    return len(torch.unique(numbers))


def _by_concepts(groups: Groups, numbers: Tensor, n_folds: int) -> Split:
    if n_folds == 1:
        return _once(groups, numbers, "concepts")
    chooses = numbers < count(numbers) // 2
    return Split(_in_turn(numbers, n_folds), _where(chooses), _where(~chooses), "concepts", groups)


def _by_people(groups: Groups, n_folds: int) -> Split:
    folds = _folds_of_people(groups.people, n_folds)
    if n_folds > 1:
        everything = torch.arange(len(groups.people))
        return Split(folds, everything, everything, "people", groups)
    choose, calibrate = folds[0].held_out.tensor_split(2)
    return Split(folds, choose, calibrate, "people", groups)


def _also_by_people(split: Split) -> Split:
    """Each fold fits on other people's trials of other concepts, and holds out its people's trials of its concepts."""
    by_people = _folds_of_people(split.groups.people, len(split.folds))
    folds = [
        Fold(_both(one.fitted, other.fitted), _both(one.held_out, other.held_out))
        for one, other in zip(split.folds, by_people, strict=True)
    ]
    held_out = torch.cat([fold.held_out for fold in folds])
    return replace(split, folds=folds, choose=_both(split.choose, held_out), calibrate=_both(split.calibrate, held_out))


def _folds_of_people(people: Tensor, n_folds: int) -> list[Fold]:
    numbers = _renumbered(people)
    if n_folds > 1:
        return _in_turn(numbers, n_folds)
    is_held = numbers < max(1, round(_HELD_PEOPLE * count(numbers)))
    return [Fold(_where(~is_held), _where(is_held))]


def _in_turn(numbers: Tensor, n_folds: int) -> list[Fold]:
    """Groups are dealt to the folds by their `numbers`, which count from 0."""
    n_folds = min(n_folds, count(numbers))
    return [Fold(_where(numbers % n_folds != k), _where(numbers % n_folds == k)) for k in range(n_folds)]


def _once(groups: Groups, numbers: Tensor, by: str) -> Split:
    """The first few groups choose, as many calibrate, and the rest fit."""
    n_groups = count(numbers)
    share = round(min(max(_HELD_CONCEPTS, 0.05 * n_groups), 0.15 * n_groups))
    is_held, chooses = numbers < 2 * share, numbers < share
    return Split([Fold(_where(~is_held), _where(is_held))], _where(chooses), _where(is_held & ~chooses), by, groups)


def _where(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


def _both(trials: Tensor, others: Tensor) -> Tensor:
    return trials[torch.isin(trials, others)]


def _renumbered(groups: Tensor, shuffle: bool = False) -> Tensor:
    distinct, numbers = torch.unique(groups, return_inverse=True)
    return torch.randperm(len(distinct))[numbers] if shuffle else torch.as_tensor(numbers)


def by_stimulus(trials: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`trials` with each stimulus's together in a random order; where each one's stimulus starts; how many it has."""
    shuffled = trials[torch.randperm(len(trials))]
    ordered = shuffled[rows[shuffled].argsort(stable=True)]
    counts = torch.unique_consecutive(rows[ordered], return_counts=True)[1]
    return ordered, (counts.cumsum(0) - counts).repeat_interleave(counts), counts.repeat_interleave(counts)


def repetitions(trials: Tensor, rows: Tensor, k: int, limit: int) -> Tensor:
    """Up to `limit` sets of `k` distinct `trials` that show one stimulus: (n, k)."""
    ordered, start, count = by_stimulus(trials, rows)
    anchors = (count >= k).nonzero()[:, 0]
    anchors = anchors[torch.randperm(len(anchors))[:limit], None]
    return ordered[start[anchors] + (anchors - start[anchors] + torch.arange(k)) % count[anchors]]


def successive(trials: Tensor, rows: Tensor, k: int) -> Tensor:
    """Each stimulus's `trials` in the order shown, `k` at a time: (n, k), in a random order. No trial is used twice."""
    trials = trials.sort().values
    sets = trials[torch.from_numpy(disjoint_sets(rows[trials].numpy(), k))]
    return sets[torch.randperm(len(sets))]
