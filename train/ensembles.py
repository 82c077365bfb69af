"""A training set to experts with calibrated probabilities: for everyone in it, and for each of several people."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from cogstream.decoder.ensemble import Calibrated
from cogstream.stream.terminal import track
from cogstream.train.accumulation import fit_accumulation
from cogstream.train.confidence import fit_fusions
from cogstream.train.dataset import MIN_TRIALS
from cogstream.train.experts.joining import best_network, join_starts
from cogstream.train.experts.live import fit_live
from cogstream.train.experts.paper import fit_paper
from cogstream.train.experts.training_set import Fitted, HeldOut, Start, TrainingSet, embed
from cogstream.train.presets import Preset
from cogstream.train.splits import split_trials

_FOR_SPREAD = 500  # trials, and as many stimuli


def fit_experts(data: TrainingSet, preset: Preset) -> Fitted:
    """The preset's experts, with those of the models that it starts from."""
    if preset == "paper":
        return best_network(fit_paper(data), data) if data.starts else fit_paper(data)
    return join_starts(fit_live(data), data) if data.starts else fit_live(data)


@torch.no_grad()
def calibrated(fitted: Fitted, data: TrainingSet) -> Calibrated:
    """The experts with the tables that their held-out outputs give."""
    targets = fitted.adapters(data.targets)
    fusions = [fit_fusions(held_out, data, targets) for held_out in track(fitted.held_out, "Calibrating")]
    accumulation = fit_accumulation(fitted.held_out[-1], data, targets, fusions[-1][-1], fitted.log_prior)
    blends = [blend.cpu() for blend in fitted.blends]
    return Calibrated(blends, fusions, fitted.log_prior, accumulation, fitted.mean_response)


def of_each_person(shared: Fitted, data: TrainingSet, names: Sequence[str]) -> Iterator[tuple[str, Calibrated]]:
    """Class experts from each person's own trials, which start from the `shared` ones.

    People's responses differ, and can even be opposed, so the shared experts may serve a known person worse than that
    person's trials alone would. How much they help is judged by the fold that held the person out.
    """
    for number, name in enumerate(track(names, "Fitting each person")):
        trials = (data.split.groups.people == number).nonzero()[:, 0]
        if len(trials) < MIN_TRIALS or len(torch.unique(data.rows[trials])) < len(data.log_prior):
            continue
        everyone = Start("everyone", shared.blends, held_out=[_among(each, trials) for each in shared.held_out])
        own = replace(data.take(trials, cross_validate=True), starts=[*data.starts, everyone])
        yield name, calibrated(fit_experts(own, "live"), own)


def _among(held_out: HeldOut, trials: Tensor) -> HeldOut:
    return lambda sets: held_out(trials[sets])


def with_everyone_fitted(data: TrainingSet) -> TrainingSet:
    """`data` split as if it were one person's."""
    concepts, runs, _ = data.split.groups
    return replace(data, split=split_trials(concepts, runs, cross_validate=False))


@torch.no_grad()
def calibrated_by(kept: Fitted, tested: Fitted, data: TrainingSet) -> Calibrated:
    """The `kept` experts, which have seen the held-out trials, with the probabilities that the `tested` earn on them.

    The two are fitted apart, so the tested outputs are first brought to the scale of the kept ones.
    """
    held_out = [
        _scaled(each, _spread(kept, window, data) / _spread(tested, window, data))
        for window, each in enumerate(tested.held_out)
    ]
    tables = calibrated(replace(tested, held_out=held_out), data)
    return tables._replace(blends=[blend.cpu() for blend in kept.blends], log_prior=kept.log_prior)


def _spread(fitted: Fitted, window: int, data: TrainingSet) -> float:
    """The typical standard deviation of a trial's scores."""
    embeddings = embed(fitted.blends[window], data.signals[window][data.choosing[:_FOR_SPREAD]])
    targets = fitted.adapters({modality: rows[:_FOR_SPREAD] for modality, rows in data.targets.items()})
    scores = torch.stack([embeddings[modality] @ rows.T for modality, rows in targets.items()]).mean(dim=0)
    return float(scores.var(dim=1).mean().sqrt().clamp(min=1e-12))


def _scaled(held_out: HeldOut, factor: float) -> HeldOut:
    return lambda sets: {modality: factor * rows for modality, rows in held_out(sets).items()}
