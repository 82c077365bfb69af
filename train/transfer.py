"""`--from`: source models in the new model's terms, with its channels, windows, and classes or modalities.

A source model's experts stay frozen, and join the stack only if they are above chance on the new trials. So a useless
source leaves the model exactly as it would have been, except by luck. A minute of labels is too little to show that. A
source that has worked before is therefore given prior evidence: if it did so on people whom it had not seen, or on
trials whose mean response was like today's.
"""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cogstream.decoder.experts.ensemble import Adapters, Ensemble, Member
from cogstream.decoder.experts.own import OwnExpert
from cogstream.decoder.experts.transfer import MeanResponse, RemappedExpert, prior_sample_size
from cogstream.decoder.model import POOLED, Model
from cogstream.decoder.preprocessing.contract import Contract
from cogstream.decoder.preprocessing.leakage import gathered
from cogstream.decoder.preprocessing.repair import Whitener
from cogstream.decoder.preprocessing.whitening import Matrix
from cogstream.decoder.scoring.scorer import shared_modalities
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.channels import canonical, some
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Recording
from cogstream.stream.timing.retiming import Timing
from cogstream.train.dataset import Dataset
from cogstream.train.learners import HeldOut, Learner, unseen
from cogstream.train.splits import TrainingSet
from cogstream.train.validation import Scored, separation

log = logging.getLogger(__name__)

_DOUBTED, _TRUSTED = 2.0, 4.0  # standard errors above chance, at which a source keeps none and all of its weight
_PRIOR_EVIDENCE = 2.0  # standard errors for full credit: just enough that the new trials decide either way
_WORKED = 0.6  # a source's evidence shrinkage, which reaches this at 3.4 standard errors above chance


class Source(NamedTuple):
    """A source model's experts, on the new epochs and with the new model's outputs."""

    name: str
    ensembles: list[Ensemble]  # one for each window
    n_trials: float
    adapters: Adapters | None = None  # a `paper` model's, which are trained further with it
    mean_response: MeanResponse | None = None  # only if it has worked before, and for the same classes
    held_out: list[HeldOut] | None = None  # only if the `ensembles` have seen the new trials
    serves_anyone: bool = False  # whether it has worked on people whom it had not seen, for the same classes

    def as_learner(self, window: int, data: TrainingSet, targets: Tensor, today: MeanResponse | None) -> Learner:
        """One window's base learner. It is centred, since another day's outputs may favour some stimuli."""
        ensemble, (trials, candidates) = self.ensembles[window], data.validation
        held_out = self.held_out[window] if self.held_out else unseen(ensemble, data.windows[window], data)
        outputs, truth = held_out(trials[:, None]), data.labels[trials]
        weights = 1 / torch.bincount(truth)[truth]
        centre = weights @ outputs / weights.sum()
        auc, error = separation(Scored(trials, candidates.scores(outputs - centre, targets), candidates.rows), data)
        credit = self.credit(today)
        evidence = (auc - 0.5) / error + _PRIOR_EVIDENCE * credit
        admitted = min(max((evidence - _DOUBTED) / (_TRUSTED - _DOUBTED), 0.0), 1.0)
        prior_weight = max(credit, admitted) * prior_sample_size(self.n_trials)
        centred = Ensemble.sum([ensemble], [1], -centre)
        return Learner(self.name, centred, lambda sets: held_out(sets) - centre, prior_weight, admitted)

    def credit(self, today: MeanResponse | None) -> float:
        """From 0 to 1: how much reason there is, before any label, to expect that it works `today`."""
        if self.serves_anyone:
            return 1.0
        return self.mean_response.likeness(today) if self.mean_response and today else 0.0


class SourceModels:
    """The models that training starts from. What cannot serve is refused before any recording is read.

    Parameters
    ----------
    given : object
        The argument `start`: paths or `Model`s, alone or in a list.
    preset : str
        The new model's.
    has_stimuli : bool
        Whether the new model learns embeddings.
    """

    def __init__(self, given: object, preset: str, has_stimuli: bool) -> None:
        is_list = isinstance(given, Iterable) and not isinstance(given, str)
        items = [] if given is None else list(given) if is_list else [given]  # type: ignore[call-overload]
        paths = [Path(item).resolve() for item in items if isinstance(item, str | os.PathLike)]
        if twice := [path for path in paths if paths.count(path) > 1]:
            raise InputError(f"{twice[0]} is given twice. Name each model to start from once.")
        self.models: dict[str, Model] = {}
        for number, item in enumerate(items, 1):
            name, model = _loaded(item, number)
            _check(name, model, preset, has_stimuli)
            self.models[f"{name} ({number})" if name in self.models else name] = model

    def timing(self, given: Timing) -> Timing:
        """The timing that they were trained with, which the new recordings get unless something else is said."""
        timings = {given.otherwise(model.contract.timing) for model in self.models.values()}
        if len({(timing.delay_ms or 0, timing.onsets or "") for timing in timings}) > 1:
            raise InputError(f"{some(list(self.models))} differ in their timing. Give today's --delay and --onsets.")
        return next((model.contract.timing for model in self.models.values()), Timing())

    def checked(self, recording: Recording) -> Recording:
        """Refuse a recording that one of them has learned from."""
        for name, model in self.models.items():
            if n_known := sum(seen.count_in(recording) for seen in model.seen_trials):
                raise InputError(
                    f"{name} was trained on {n_known} of these trials, so they cannot tell how much it helps. "
                    "Give only the recordings that are new to it, or leave out --from."
                )
        return recording

    def translated(self, dataset: Dataset) -> Iterator[Source]:
        """Each way in which one of them may help a model of `dataset`."""
        contract, stimuli = dataset.contract, dataset.stimuli
        dims = {modality: rows.shape[1] for modality, rows in stimuli.targets.items()}
        for name, model in self.models.items():
            mixing = _mixing(name, model, dataset)
            pairings = (
                _class_pairings(name, model, stimuli) if model.has_classes else [_modalities(name, model, stimuli)]
            )
            if model.heavy:
                _check_same_outputs(name, model, stimuli)
                yield Source(name, [_remapped(model, contract.windows_ms[-1], contract, mixing)], 0, model.adapters)
                continue
            knows_person = len(dataset.people) == 1 and dataset.people[0] in model.people
            versions = [model, model.of_person(dataset.people[0])] if knows_person else [model]
            for version, pairing in itertools.product(versions, pairings):
                ensembles = [
                    _remapped(version, ms, contract, mixing).mapped(pairing, dims) for ms in contract.windows_ms
                ]
                built_in = [each.only(lambda expert: not isinstance(expert, OwnExpert)) for each in ensembles]
                response, has_worked = version.mean_response, version.accumulation.caution > _WORKED
                source = Source(name, built_in, response.trials if response else model.n_trials)
                if response and has_worked and set(model.stimuli.rows) == set(stimuli.rows):
                    source = source._replace(
                        mean_response=response.remapped(mixing, dataset.windows[-1].shape[2]),
                        serves_anyone=model.contract.learns_new_people,
                    )
                yield source

    def bequeathed_to(self, model: Model) -> Model:
        """`model` with their marks: the trials and pictures that they have seen, and being confounded or simulated."""
        if not self.models:
            return model
        own, *inherited = gathered(model.seen_trials[0], (s for each in self.models.values() for s in each.seen_trials))
        seen = {id_: c for each in self.models.values() if not each.has_classes for id_, c in each.seen.items()}
        training = {**model.training, "from": list(self.models)}
        for name, source in self.models.items():
            training["simulated"] |= source.training["simulated"]
            if source.training["verdict"] == "confounded":
                training["verdict"] = "confounded"
                training["advice"] = [*training["advice"], f"It starts from {name}, whose design was confounded."]
        also_seen = {id_: concept for id_, concept in seen.items() if id_ not in model.stimuli.rows}
        return replace(model, fingerprints=own.prints, inherited=inherited, also_seen=also_seen, training=training)


def _loaded(item: object, number: int) -> tuple[str, Model]:
    if isinstance(item, str | os.PathLike):
        return Path(item).name, Model.load(Path(item))
    if not isinstance(item, Model):
        raise InputError(f"A model to start from is a path or what `fit` returns, not {type(item).__name__}.")
    return f"model {number}", item


def _check(name: str, model: Model, preset: str, has_stimuli: bool) -> None:
    if model.training["preset"] != preset:
        raise InputError(f"{name} is a `{model.training['preset']}` model. Add --preset {model.training['preset']}.")
    if model.has_classes and has_stimuli:
        raise InputError(f"{name} knows classes, so a model of --stimuli cannot start from it. Leave out either.")
    if not model.has_classes and not has_stimuli:
        raise InputError(f"{name} ranks pictures. Give their embeddings with --stimuli, or leave it out.")
    is_own = [isinstance(member.expert, OwnExpert) for member in model.blends[-1].members]
    if all(is_own):
        raise InputError(f"{name} has only experts of your own, whose code no file holds. Leave it out.")
    if any(is_own):
        log.info("The experts of your own in %s are left out, since no file holds their code.", name)


def _check_same_outputs(name: str, model: Model, stimuli: Stimuli) -> None:
    """A `paper` model is trained further as it is, with its adapters."""
    theirs, ours = (model.stimuli.rows, stimuli.rows) if model.has_classes else (model.dims, stimuli.targets)
    if list(theirs) != list(ours):
        raise InputError(
            f"A `paper` model must learn the same classes or modalities as the one it starts from, and {name} has "
            f"{some(list(theirs))}. Match them, or leave it out."
        )


def _mixing(name: str, model: Model, dataset: Dataset) -> Tensor | None:
    """The matrix that gives our whitened epoch as `model` would have had it. None if the channels are the same.

    Whitening mixes all channels, so rows of the same name are not the same signal. Each side is taken to the shared
    channels as they would be if whitened alone, which leaves a missing channel at its regression on the others.
    """
    theirs, ours = ([canonical(name) for name in each.ch_names] for each in (model.contract, dataset.contract))
    if (theirs, model.contract.picks) == (ours, dataset.contract.picks):
        return None
    read = [model.contract.ch_names[row] for row in model.contract.picks]
    picked = {ours[row] for row in dataset.contract.picks}
    missing = [channel for channel in read if canonical(channel) not in picked]
    if len(missing) == len(read):
        raise InputError(
            f"{name} reads {some(read)}, and these recordings give none of them: {some(dataset.contract.ch_names)}. "
            "Channels are matched by name; --channels names unlabelled ones."
        )
    if missing:
        log.info("%s reads channels that this model does not, and does without them: %s", name, some(missing))
    shared = [channel for channel in theirs if channel in ours]
    from_theirs = _to_shared(model.contract, model.covariances, [theirs.index(each) for each in shared])
    from_ours = _to_shared(dataset.contract, dataset.covariances, [ours.index(each) for each in shared])
    return torch.from_numpy(from_theirs.T @ from_ours).float()


def _to_shared(contract: Contract, covariances: Mapping[str, Matrix], shared: Sequence[int]) -> Matrix:
    """(A @ A.T)^-1/2 @ A, of shape (shared, picks), where A takes whitened channels to the `shared` ones in volts."""
    whitener = Whitener(contract, covariances[POOLED]).matrix if covariances else np.eye(len(contract.ch_names))
    left, values, right = np.linalg.svd(np.linalg.pinv(whitener, 1e-6)[shared], full_matrices=False)
    kept = values > 1e-6 * values[0]
    return np.asarray(left[:, kept] @ right[kept][:, contract.picks])


def _class_pairings(name: str, model: Model, stimuli: Stimuli) -> list[Tensor]:
    """Matrices that take `model`'s scores to our classes'. Two classes of other names pair either way round.

    A class that it does not know gets the mean score of those that it does.
    """
    same = torch.tensor([[float(ours == theirs) for theirs in model.stimuli.rows] for ours in stimuli.rows])
    pairings = [same]
    if same.shape == (2, 2):
        pairings = [pairing for pairing in (torch.eye(2), 1 - torch.eye(2)) if (pairing >= same).all()]
    elif same.sum() < 2:
        raise InputError(
            f"{name} knows the classes {some(model.stimuli.ids)}, and these recordings have {some(stimuli.ids)}. "
            "Classes are matched by name, and two must be shared. Check --events and --classes, or leave it out."
        )
    return [each - torch.outer(each.sum(dim=1), each.sum(dim=0)) / each.sum() for each in pairings]


def _modalities(name: str, model: Model, stimuli: Stimuli) -> Tensor:
    """The matrix that takes `model`'s outputs to ours. A modality that it lacks gets zeros."""
    try:
        shared = shared_modalities(model, stimuli)
    except InputError as error:
        raise InputError(f"The stimuli, as a gallery, do not suit {name}. {error}") from error
    width = sum(model.dims.values())
    theirs = model.blends[0].by_modality(torch.eye(width), 0)
    return torch.cat(
        [theirs[m] if m in shared else torch.zeros(rows.shape[1], width) for m, rows in stimuli.targets.items()]
    )


def _remapped(model: Model, window_ms: int, contract: Contract, mixing: Tensor | None) -> Ensemble:
    """The experts of `model`'s window that is nearest to `window_ms`, on our epochs."""
    windows = model.contract.windows_ms
    nearest = min(windows, key=lambda ms: abs(ms - window_ms))
    ensemble, members = model.blends[windows.index(nearest)], []
    if mixing is None and nearest != window_ms:
        mixing = torch.eye(len(contract.picks))
    for expert, name, gain in ensemble.members:
        if mixing is not None and not isinstance(expert, OwnExpert):
            expert = RemappedExpert.of(expert, mixing, model.contract.n_times(nearest))
        members.append(Member(expert, f"earlier {name.removeprefix('earlier ')}", gain))
    return ensemble.with_members(members)
