"""The models that training starts from, in the new model's terms: its channels, windows, and classes or modalities."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cogstream.decoder.experts.ensemble import Ensemble, Member
from cogstream.decoder.experts.own import OwnExpert
from cogstream.decoder.model import POOLED, Model, subject_of
from cogstream.decoder.preprocessing.contract import Contract
from cogstream.decoder.preprocessing.leakage import SeenTrials, count_known, gathered
from cogstream.decoder.preprocessing.repair import Whitener
from cogstream.decoder.preprocessing.whitening import Matrix
from cogstream.decoder.remapping import RemappedExpert
from cogstream.decoder.scoring.scorer import shared_modalities
from cogstream.decoder.stimuli import CLASS, Stimuli
from cogstream.stream.channels import canonical, some
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Recording
from cogstream.train.dataset import Trials
from cogstream.train.experts.training_set import Start

log = logging.getLogger(__name__)

_EARLIER = "earlier "  # before the name of an expert from another model
_ABSENT = -1
_WORKED = 0.6  # of `Accumulation.caution`, which is 0 at chance
_NEGLIGIBLE = 1e-6  # of the largest singular value


class Earlier(NamedTuple):
    name: str
    model: Model

    @property
    def seen_trials(self) -> list[SeenTrials]:
        return [SeenTrials(self.model.contract, self.model.fingerprints), *self.model.inherited]


def load_starts(given: object, preset: str, has_stimuli: bool) -> list[Earlier]:
    """The argument `start`: paths or `Model`s, alone or in a list. What cannot serve is refused before any reading."""
    if given is None:
        return []
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    paths = [Path(item).resolve() for item in items if isinstance(item, str | os.PathLike)]
    if twice := [path for path in paths if paths.count(path) > 1]:
        raise InputError(f"{twice[0]} is given twice. Name each model to start from once.")
    starts = [_loaded(item, number) for number, item in enumerate(items, 1)]
    if len({start.name for start in starts}) < len(starts):  # files of one name, in several folders
        starts = [start._replace(name=f"{start.name} ({number})") for number, start in enumerate(starts, 1)]
    for name, model in starts:
        if model.training["preset"] != preset:
            raise InputError(
                f"{name} is a `{model.training['preset']}` model. Add --preset {model.training['preset']}."
            )
        if model.has_classes and has_stimuli:
            raise InputError(f"{name} knows classes, so a model of --stimuli cannot start from it. Leave out either.")
        if not model.has_classes and not has_stimuli:
            raise InputError(f"{name} ranks pictures. Give their embeddings with --stimuli, or leave it out.")
        is_own = [isinstance(member.expert, OwnExpert) for member in model.blends[-1].members]
        if all(is_own):
            raise InputError(f"{name} has only experts of your own, whose code no file holds. Leave it out.")
        if any(is_own):
            log.info("The experts of your own in %s are left out, since no file holds their code.", name)
    return starts


def _loaded(item: object, number: int) -> Earlier:
    if isinstance(item, str | os.PathLike):
        return Earlier(Path(item).name, Model.load(Path(item)))
    if not isinstance(item, Model):
        raise InputError(f"A model to start from is a path or what `fit` returns, not {type(item).__name__}.")
    return Earlier(f"model {number}", item)


def checked_for_old_trials(recording: Recording, starts: Sequence[Earlier]) -> Recording:
    """Refuse trials that `starts` know by prints of another kind. `translate` looks for the rest."""
    used = [name for name in recording.header.eeg_names if name not in recording.header.bads]
    for start in starts:
        own, *inherited = start.seen_trials
        for seen in inherited if own.compares_with(used) else start.seen_trials:
            _refuse_known(start.name, seen.count_in(recording))
    return recording


def translate(starts: Sequence[Earlier], trials: Trials, stimuli: Stimuli) -> Iterator[Start]:
    """Each way in which one of `starts` may help a model of these `trials` and `stimuli`."""
    person, *others = {subject_of(run.session) for run in trials.runs}
    for name, model in starts:
        _refuse_known(name, count_known(np.stack(trials.prints), model.fingerprints))
        mixing = _mixing(name, model, trials)
        if model.heavy:
            yield _network(name, model, trials.contract, mixing, stimuli)
            continue
        orders = _class_orders(name, model, stimuli) if model.has_classes else [_modality_rows(name, model, stimuli)]
        knows_person = person in model.people and not others
        for version, rows in itertools.product([model, model.of_person(person)] if knows_person else [model], orders):
            blends = [_blend(version, ms, trials.contract, mixing) for ms in trials.contract.windows_ms]
            response = None
            if version.mean_response and _worked_for(version, stimuli):
                response = version.mean_response.remapped(mixing, trials.signals[-1].shape[2])
            yield Start(name, [_with_outputs(blend, rows, stimuli) for blend in blends], mean_response=response)


def _worked_for(model: Model, stimuli: Stimuli) -> bool:
    """Whether `model` has these classes, and was well above chance on its own held-out trials."""
    return model.has_classes and set(model.stimuli.rows) == set(stimuli.rows) and model.accumulation.caution > _WORKED


def remembering(model: Model, starts: Sequence[Earlier]) -> Model:
    """`model`, knowing also the trials and pictures that `starts` have seen, so that none is ever called a test."""
    if not starts:
        return model
    of_starts = (each for start in starts for each in start.seen_trials)
    own, *inherited = gathered(SeenTrials(model.contract, model.fingerprints), of_starts)
    seen = {id_: concept for start in starts for id_, concept in start.model.seen.items() if not model.has_classes}
    return replace(
        model,
        fingerprints=own.prints,
        inherited=inherited,
        also_seen={id_: concept for id_, concept in seen.items() if id_ not in model.stimuli.rows},
        training={**model.training, "from": [start.name for start in starts]},
    )


def _refuse_known(name: str, known: int) -> None:
    if known:
        raise InputError(
            f"{name} was trained on {known} of these trials, so they cannot tell how much it helps. "
            "Give only the recordings that are new to it, or leave out --from."
        )


def _mixing(name: str, model: Model, trials: Trials) -> Tensor | None:
    """(its channels, ours): our whitened epoch as `model` would have had it. None if the channels are the same.

    Whitening mixes all channels, so rows of the same name are not the same signal. Each side is taken to the shared
    channels as they would be if whitened alone, which leaves a missing channel at its regression on the others.
    """
    theirs, ours = ([canonical(name) for name in each.ch_names] for each in (model.contract, trials.contract))
    if (theirs, model.contract.picks) == (ours, trials.contract.picks):
        return None
    read = [model.contract.ch_names[row] for row in model.contract.picks]
    picked = {ours[row] for row in trials.contract.picks}
    missing = [channel for channel in read if canonical(channel) not in picked]
    if len(missing) == len(read):
        raise InputError(
            f"{name} reads {some(read)}, and these recordings give none of them: {some(trials.contract.ch_names)}. "
            "Channels are matched by name; --channels names unlabelled ones."
        )
    if missing:
        log.info("%s reads channels that this model does not, and does without them: %s", name, some(missing))
    shared = [channel for channel in theirs if channel in ours]
    from_theirs = _to_shared(model.contract, model.covariances.get(POOLED), [theirs.index(each) for each in shared])
    from_ours = _to_shared(trials.contract, trials.covariances.get(POOLED), [ours.index(each) for each in shared])
    return torch.from_numpy(from_theirs.T @ from_ours).float()


def _to_shared(contract: Contract, covariance: Matrix | None, shared: list[int]) -> Matrix:
    """(shared, picks): (A @ A.T)^-1/2 @ A, where A takes whitened channels back to the `shared` ones in volts."""
    whitener = np.eye(len(contract.ch_names)) if covariance is None else Whitener(contract, covariance).matrix
    left, values, right = np.linalg.svd(np.linalg.pinv(whitener, _NEGLIGIBLE)[shared], full_matrices=False)
    kept = values > _NEGLIGIBLE * values[0]
    return np.asarray(left[:, kept] @ right[kept][:, contract.picks])


def _class_orders(name: str, model: Model, stimuli: Stimuli) -> list[list[int]]:
    """For each of our classes its row in `model`, or `_ABSENT`. Two classes of other names pair either way round."""
    rows = [model.stimuli.rows.get(id_, _ABSENT) for id_ in stimuli.rows]
    if len(rows) == len(model.stimuli) == 2:
        orders = ([0, 1], [1, 0])
        return [order for order in orders if all(row in (_ABSENT, k) for row, k in zip(rows, order, strict=True))]
    if len(rows) - rows.count(_ABSENT) < 2:
        raise InputError(
            f"{name} knows the classes {some(model.stimuli.ids)}, and these recordings have {some(stimuli.ids)}. "
            "Classes are matched by name, and two must be shared. Check --events and --classes, or leave it out."
        )
    return [rows]


def _modality_rows(name: str, model: Model, stimuli: Stimuli) -> list[int]:
    """For each column of our targets, side by side, its place among `model`'s, or `_ABSENT`."""
    try:
        shared = shared_modalities(model, stimuli)
    except InputError as error:
        raise InputError(f"The stimuli, as a gallery, do not suit {name}. {error}") from error
    first = dict(zip(model.dims, itertools.accumulate(model.dims.values(), initial=0), strict=False))
    rows: list[int] = []
    for modality, targets in stimuli.targets.items():
        width = targets.shape[1]
        rows += range(first[modality], first[modality] + width) if modality in shared else [_ABSENT] * width
    return rows


def _blend(model: Model, window_ms: int, contract: Contract, mixing: Tensor | None) -> Ensemble:
    """The experts of `model`'s window that is nearest to `window_ms`, on our epochs."""
    windows = model.contract.windows_ms
    nearest = min(windows, key=lambda ms: abs(ms - window_ms))
    blend = model.blends[windows.index(nearest)]
    if mixing is None and nearest != window_ms:
        mixing = torch.eye(len(contract.picks))
    members = []
    for expert, name, gain in blend.members:
        if mixing is not None and not isinstance(expert, OwnExpert):
            expert = RemappedExpert.of(expert, mixing, model.contract.n_times(nearest))
        members.append(Member(expert, _EARLIER + name.removeprefix(_EARLIER), gain))
    return blend.with_members(members)


def _with_outputs(blend: Ensemble, rows: list[int], stimuli: Stimuli) -> Ensemble:
    """`blend` with these `rows` of its heads, and without the experts of a user's own, whose code no file holds."""
    index = torch.tensor(rows)
    is_shared = index != _ABSENT
    weight, bias = (values[index] for values in blend.head())
    if CLASS in stimuli.targets:  # a class that it does not know gets the mean score of those that it does
        weight, bias = weight - weight[is_shared].mean(dim=0), bias - bias[is_shared].mean()
    dims = {modality: targets.shape[1] for modality, targets in stimuli.targets.items()}
    renamed = Ensemble.of(blend.members, dims, weight * is_shared[:, None], bias * is_shared)
    return renamed.only(lambda expert: not isinstance(expert, OwnExpert))


def _network(name: str, model: Model, contract: Contract, mixing: Tensor | None, stimuli: Stimuli) -> Start:
    """A `paper` model is trained on as it is, with its adapters, so its outputs must be ours."""
    if model.has_classes:
        is_same = list(model.stimuli.rows) == list(stimuli.rows)
    else:
        is_same = _modality_rows(name, model, stimuli) == list(range(sum(model.dims.values())))
    if not is_same:
        raise InputError(
            f"A `paper` model must learn the same classes or modalities as the one it starts from, and {name} has "
            f"{some(model.stimuli.ids if model.has_classes else list(model.dims))}. Match them, or leave it out."
        )
    return Start(name, [_blend(model, contract.windows_ms[-1], contract, mixing)], model.adapters)
