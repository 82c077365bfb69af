"""Base learners with out-of-fold outputs, and the ensemble that stacking makes of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from sklearn.base import is_classifier
from torch import Tensor, nn

from cogstream.decoder.experts import stacking
from cogstream.decoder.experts.ensemble import Adapters, Ensemble, Member
from cogstream.decoder.experts.evoked import LabelledEpochs
from cogstream.decoder.experts.own import EstimatorExpert, Factory, ModuleExpert, OwnExpert, build, name_of
from cogstream.decoder.experts.stacking import BaseLearner, Components
from cogstream.decoder.experts.transfer import MeanResponse, compact
from cogstream.decoder.runtime.tensors import subsample
from cogstream.stream.errors import InputError
from cogstream.stream.terminal import brief
from cogstream.train.networks import train_module
from cogstream.train.splits import TrainingSet, means_of

HeldOut = Callable[[Tensor], Tensor]  # sets of held-out trials (sets, k) to the outputs for their pooled evidence


class Learner(NamedTuple):
    """An ensemble, with its outputs for trials that it was not fitted on. The rest is as in `BaseLearner`."""

    name: str
    ensemble: Ensemble
    held_out: HeldOut
    prior_weight: float = 0.0
    admitted: float = 1.0
    required: bool = False


class Fitted(NamedTuple):
    """Experts that are not calibrated yet."""

    ensembles: list[Ensemble]  # one for each window
    held_out: list[HeldOut]
    adapters: Adapters
    notes: dict[str, Any]  # for `Model.training`
    mean_response: MeanResponse | None = None


def unseen(ensemble: Ensemble, eeg: Tensor, data: TrainingSet) -> HeldOut:
    """The outputs of an ensemble that has seen none of the held-out trials.

    A training set with one fold has a network, which pools signals. The others pool features.
    """
    if data.split.cross_validated:
        return _pooling_features(ensemble, ensemble.features_in_batches(eeg))
    return lambda sets: ensemble.outputs_in_batches(means_of(eeg, sets))


def out_of_fold(fit: Callable[[LabelledEpochs], list[Ensemble]], eeg: Tensor, data: TrainingSet) -> list[Learner]:
    """Fit base learners without each fold in turn, and then on all trials. With one fold, that fit is the one kept.

    `fit` gives ensembles of one expert each, whose heads are the same for any trials.
    """
    folds = data.split.folds
    if not data.split.cross_validated:
        ensembles = fit(LabelledEpochs(eeg[folds[0].fitted], data.labels[folds[0].fitted], data.n_stimuli, data.sfreq))
        return [Learner(each.members[0].name, each, unseen(each, eeg, data)) for each in ensembles]
    epochs = LabelledEpochs(eeg, data.labels, data.n_stimuli, data.sfreq)
    ensembles = fit(epochs)
    features = [torch.zeros(len(eeg), sum(each.widths)) for each in ensembles]
    for fitted, held_out in folds:
        for own, ensemble in zip(features, fit(epochs.take(fitted)), strict=True):
            own[held_out] = ensemble.features_in_batches(eeg[held_out])
    pairs = zip(ensembles, features, strict=True)
    return [Learner(each.members[0].name, each, _pooling_features(each, own)) for each, own in pairs]


def stacked(
    learners: Sequence[Learner], eeg: Tensor, data: TrainingSet, targets: Tensor
) -> tuple[Learner, dict[str, float]]:
    """The stack of `learners`, weighed on the validation trials, and the share of the weight that each name has.

    `targets` holds the stimuli's adapted embeddings, with the modalities side by side.
    """
    trials, candidates = data.validation
    scores = [candidates.scores(learner.held_out(trials[:, None]), targets) for learner in learners]
    stack = stacking.stack(
        [
            BaseLearner(own, each.prior_weight, each.admitted, each.required)
            for own, each in zip(scores, learners, strict=True)
        ],
        candidates,
    )
    ensembles, shares = [], defaultdict[str, float](float)
    for learner, own, weight, share in zip(learners, scores, stack.weights, stack.shares.tolist(), strict=True):
        ensemble = learner.ensemble
        if learner.required:  # `evaluate` also shows it alone
            gain = float(stacking.fit_weights(own[None], candidates).weights / weight)
            ensemble = ensemble.with_members([ensemble.members[0]._replace(gain=gain)])
        ensembles.append(ensemble)
        shares[learner.name] += share

    def held_out(sets: Tensor) -> Tensor:
        parts = (weight * each.held_out(sets) for weight, each in zip(stack.weights, learners, strict=True) if weight)
        return sum(parts, torch.zeros(()) if stack.offset is None else stack.offset)

    rounded = {name: round(share, 2) for name, share in shares.items()}
    return Learner("", compact(stack.join(ensembles), eeg), held_out), rounded


class OwnLearner:
    """Fits one of a lab's own experts, on the final window and on the same folds as every other.

    A classifier predicts the classes. A regressor or a torch module predicts the stimuli's principal `components`.
    """

    def __init__(
        self, factory: Factory, data: TrainingSet, components: Components, epochs: int | None, device: torch.device
    ) -> None:
        self._factory, self._data, self._epochs, self._device = factory, data, epochs, device
        self._standardised = components.scores / components.scores.std(dim=0, correction=0)
        self._head, self._is_checked = components.head, False
        _, n_chans, n_times = data.windows[-1].shape
        n_outputs = components.scores.shape[1] if data.log_prior is None else data.n_stimuli
        self._shape = {"n_chans": n_chans, "n_times": n_times, "n_outputs": n_outputs, "sfreq": data.sfreq}

    def fit(self, name: str) -> Learner:
        """Whatever goes wrong in the user's code becomes an error that names the expert."""
        data, shape = self._data, self._shape
        try:
            (learner,) = out_of_fold(partial(self._fit, name), data.windows[-1], data)
            outputs = learner.held_out(data.validation[0][:, None])
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The expert {name} failed on epochs of (trials, {shape['n_chans']} channels, {shape['n_times']} "
                f"times) at {data.sfreq:g} Hz: {error!r:.400}. It must take that shape; a factory is told it as "
                "n_chans and n_times."
            ) from error
        if not outputs.isfinite().all():
            raise InputError(f"The expert {name} gives NaN or infinite outputs. Regularise it more.")
        return learner._replace(required=True)

    def _fit(self, name: str, epochs: LabelledEpochs) -> list[Ensemble]:
        eeg, labels = epochs.eeg, epochs.labels
        data, head, rank = self._data, self._head, self._standardised.shape[1]
        made = build(self._factory, self._shape)
        expert: OwnExpert
        if isinstance(made, nn.Module):
            expert = ModuleExpert(made.eval()(eeg[:2]).flatten(1).shape[1], rank, self._shape)
            expert.network = made
            train_module(expert, eeg, labels, self._standardised, data.log_prior, self._epochs, self._device)
        elif not is_classifier(made):
            expert = self._fitted(made, eeg, self._standardised[labels].squeeze(1), rank)
        elif data.log_prior is not None:
            expert, head = self._fitted(made, eeg, labels, data.n_stimuli), torch.eye(data.n_stimuli)
        else:
            raise InputError(
                f"{name} is a classifier, which cannot rank pictures that it has not seen. "
                "End it with a regressor such as Ridge, or train on classes."
            )
        if not self._is_checked:  # what fitting adds may not be storable: find that out now, not after all the folds
            check_storable(expert, self._factory)
            self._is_checked = True
        return [Ensemble.of([Member(expert, name)], data.dims, head)]

    def _fitted(self, estimator: Any, eeg: Tensor, wanted: Tensor, width: int) -> EstimatorExpert:
        expert = EstimatorExpert(width, self._shape)
        expert.estimator = estimator
        if not self._is_checked:
            check_storable(expert, self._factory)
        estimator.fit(eeg.double().numpy(), wanted.numpy())
        expert.centre = expert(subsample(eeg, at_most=1000)).mean(dim=0)  # stacking adds the classes' frequencies
        return expert


def check_storable(expert: OwnExpert, factory: Factory) -> None:
    """Refuse an expert that a model file could not give back."""
    try:
        expert.restore(expert.config, expert.tensors()).bind(factory)
    except Exception as error:  # skops raises many kinds
        raise InputError(
            f"The expert {name_of(factory)} could not be loaded again from a model file ({brief(error)}). "
            "Define its functions and classes by name at the top of a module: a lambda cannot be stored."
        ) from error


def _pooling_features(ensemble: Ensemble, features: Tensor) -> HeldOut:
    return lambda sets: ensemble.outputs(means_of(features, sets))
