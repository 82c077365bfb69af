"""The learning core: two scikit-learn estimators on epochs, one for classes and one for embeddings.

Both do the same things in the same order. They fit base learners, stack them on held-out trials, calibrate the result,
and leave a `Model` in `model_`. What differs between the two tasks is in their own methods, and nowhere else.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any, Self

import mne
import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn.functional import normalize

from cogstream.decoder import load
from cogstream.decoder.decoder import Decoded
from cogstream.decoder.experts import stacking
from cogstream.decoder.experts.ensemble import Adapters, Ensemble, Member
from cogstream.decoder.experts.evoked import LabelledEpochs
from cogstream.decoder.experts.noise import label_means
from cogstream.decoder.experts.own import as_factories, name_of
from cogstream.decoder.experts.stacking import Components
from cogstream.decoder.experts.transfer import MeanResponse, RemappedExpert
from cogstream.decoder.model import CalibratedExperts, Model
from cogstream.decoder.pictures.prior import Priors
from cogstream.decoder.runtime.device import choose_device
from cogstream.decoder.runtime.tensors import subsample
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Event, Header, Recording
from cogstream.stream.terminal import track
from cogstream.stream.timing.retiming import Timing
from cogstream.train import calibration, networks, validation
from cogstream.train.dataset import MIN_TRIALS, Dataset, read_dataset
from cogstream.train.learners import Fitted, HeldOut, Learner, OwnLearner, out_of_fold, stacked, unseen
from cogstream.train.presets import Preset, PriorKind, TrainingSettings
from cogstream.train.prior import fit_priors, least_squares
from cogstream.train.splits import N_FOLDS, Groups, TrainingSet, count, split_trials
from cogstream.train.transfer import Source
from cogstream.train.validation import Scored

NETWORK_FROM = 3000  # trials of pictures, from which `live` also trains an MLP; with fewer, ridge regression beats it
_TYPICAL_VOLTS = 10e-6  # the amplitude to which epochs of an unknown unit are scaled: that of ordinary EEG
_LAYOUT_RANK = 256  # of the bottleneck that adapts a wide `layout` embedding along with the MLP


class _Estimator(BaseEstimator, ABC):  # type: ignore[misc]
    model_: Model

    def __init__(
        self,
        sfreq: float | None = None,
        tmin: float = 0.0,
        *,
        preset: Preset = "live",
        window_ms: int | None = None,
        experts: object = None,
        epochs: int | None = None,
        seed: int = 0,
        device: str | None = None,
    ) -> None:
        self.sfreq = sfreq
        self.tmin = tmin
        self.preset = preset
        self.window_ms = window_ms
        self.experts = experts
        self.epochs = epochs
        self.seed = seed
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def fit_dataset(
        self,
        dataset: Dataset,
        sources: Sequence[Source] = (),
        *,
        prior: PriorKind | None = "none",
        validate: bool = False,
        curve: bool = False,
    ) -> Self:
        """Fit on trials that are cut and whitened already. The options are those of `cogstream.train.fit`."""
        self._device = choose_device(self.device)
        gpus = range(torch.cuda.device_count() if self._device.type == "cuda" else 0)
        with torch.random.fork_rng(gpus), torch.no_grad(), threadpool_limits(self._thread_limits(dataset)):
            torch.manual_seed(self.seed)
            data = self._training_set(dataset)
            validated = self._fit_experts(data, sources)
            final, final_data = self._refit_on_everyone(validated, data, sources)
            experts = calibration.calibrated(final, validated, data)
            people = dict(self._of_each_person(validated, data, sources, dataset.people))
            priors = self._fit_priors(final, final_data, prior)
            figures = self._validate(validated, data, sources, curve) if validate else {}  # last: it draws at random
        about = {"cogstream": version("cogstream"), "preset": self.preset, "seed": self.seed, "held_out": data.split.by}
        about |= {"verdict": "inconclusive", "advice": []}  # of the design, which only `fit` can check
        self.model_ = Model(
            contract=dataset.contract,
            adapters=final.adapters,
            stimuli=dataset.stimuli,
            covariances=dataset.covariances,
            plain_covariances=dataset.plain_covariances,
            levels=dataset.levels,
            pooling="features" if data.split.cross_validated else "signals",
            fingerprints=dataset.fingerprints,
            training={**about, **dataset.describe(), **final.notes, **figures},
            priors=priors,
            people=people,
            responses=self._responses(data).numpy(),
            **experts._asdict(),
        )
        return self

    @abstractmethod
    def _training_set(self, dataset: Dataset) -> TrainingSet: ...

    @abstractmethod
    def _adapters(self, data: TrainingSet) -> Adapters: ...

    @abstractmethod
    def _closed_form(self, data: TrainingSet, components: Components) -> Callable[[LabelledEpochs], list[Ensemble]]: ...

    def _responses(self, data: TrainingSet) -> Tensor:
        return data.windows[-1].mean(dim=0, keepdim=True)

    def _mean_response(self, data: TrainingSet) -> MeanResponse | None:
        return None

    def _of_each_person(
        self, shared: Fitted, data: TrainingSet, sources: Sequence[Source], names: Sequence[str]
    ) -> Iterator[tuple[str, CalibratedExperts]]:
        return iter(())

    def _fit_priors(self, fitted: Fitted, data: TrainingSet, kind: PriorKind | None) -> Priors | None:
        return None

    def _has_network(self, dataset: Dataset) -> bool:
        """Whether a network is trained. That is too slow to do for each fold, so one share is held out."""
        return self.preset == "paper"

    def _thread_limits(self, dataset: Dataset) -> dict[str, int]:
        """NumPy's threads would fight torch's. Closed-form experts are small products, for which threads only wait."""
        return {"blas": 1} if self._has_network(dataset) or self.experts else {"blas": 1, "openmp": 1}

    def _split(self, dataset: Dataset, concepts: Tensor | None, log_prior: Tensor | None) -> TrainingSet:
        groups = Groups(dataset.runs, dataset.person_of, concepts)
        targets = {modality: torch.from_numpy(rows) for modality, rows in dataset.stimuli.targets.items()}
        split = split_trials(groups, 1 if self._has_network(dataset) else N_FOLDS)
        data = TrainingSet(dataset.windows, dataset.labels, targets, split, dataset.contract.sfreq, log_prior)
        if not data.can_be_validated:
            raise InputError(
                f"The held-out {split.by} show one stimulus only, so nothing can be validated. Mix the stimuli."
            )
        return data

    def _fit_experts(self, data: TrainingSet, sources: Sequence[Source]) -> Fitted:
        if self.preset == "live":
            return self._fit_live(data, sources)
        # A `paper` network is too slow to have others beside it, so the best start is the only one kept.
        tried = [(source, *self._fit_paper(data, source)) for source in (None, *sources)]
        best, fitted, _ = min(tried, key=lambda each: each[2])
        fitted.notes["shares"] = {source.name: float(source is best) for source in sources}
        return fitted

    def _fit_live(self, data: TrainingSet, sources: Sequence[Source]) -> Fitted:
        adapters, mlps, epoch = self._adapters(data), list[Ensemble](), None
        if not data.split.cross_validated:
            mlps, epoch = networks.train_mlps(data, adapters, self.epochs, self._device)
        targets = torch.cat(list(adapters(data.targets).values()), dim=1)
        components, today = Components.of(targets), self._mean_response(data)
        fit, stacks = self._closed_form(data, components), []
        for window, eeg in enumerate(track(data.windows, "Fitting the experts")):
            learners = out_of_fold(fit, eeg, data)
            learners += [Learner("MLP", mlp, unseen(mlp, eeg, data)) for mlp in mlps[window : window + 1]]
            weights = stacking.prior_weights([each.ensemble for each in learners], len(data.labels))
            learners = [each._replace(prior_weight=weight) for each, weight in zip(learners, weights, strict=True)]
            if window == len(data.windows) - 1:
                learners += self._own_learners(data, components)
            candidates = (source.as_learner(window, data, targets, today) for source in sources)
            stacks.append(stacked([*learners, *(each for each in candidates if each.admitted)], eeg, data, targets))

        shares = {source.name: stacks[-1][1].get(source.name, 0.0) for source in sources}
        if today:  # with those like it, so that this model counts for all of its days when it is a source in turn
            used = [(each.mean_response, each.credit(today)) for each in sources if shares[each.name]]
            today = MeanResponse.pooled([today, *(r._replace(trials=r.trials * like) for r, like in used if r)])
        own = {each.name: stacks[-1][1][each.name] for each in learners if each.required}
        notes = {"blend": [by_name for _, by_name in stacks], "epoch": epoch, "shares": shares, "own": own}
        return Fitted([s.ensemble for s, _ in stacks], [s.held_out for s, _ in stacks], adapters, notes, today)

    def _own_learners(self, data: TrainingSet, components: Components) -> Iterator[Learner]:
        names = [name_of(factory) for factory in as_factories(self.experts)]
        for number, (name, factory) in enumerate(zip(names, as_factories(self.experts), strict=True)):
            learner = OwnLearner(factory, data, components, self.epochs, self._device)
            yield learner.fit(f"{name} {number + 1}" if name in names[:number] else name)

    def _fit_paper(self, data: TrainingSet, source: Source | None) -> tuple[Fitted, float]:
        """New encoders, or a copy of a source model's trained further; and their validation loss."""
        ensemble, adapters = networks.untrained_paper(data), self._adapters(data)
        if source and source.adapters:
            ensemble, adapters = copy.deepcopy((source.ensembles[0], source.adapters))
        trained, (expert, name, _) = ensemble, ensemble.members[0]
        if isinstance(expert, RemappedExpert):  # the encoders inside it are trained, on the source's channels
            trained = ensemble.with_members([Member(expert.expert, name)])
            data = replace(data, windows=[expert.remap(data.windows[0])])
        epoch = networks.train_paper(trained, adapters, data, self.epochs, self._device)
        loss = networks.validation_loss([networks.batched_form(trained)], adapters, data)
        held_out = unseen(copy.deepcopy(networks.batched_form(trained)).to(self._device), data.windows[0], data)
        return Fitted([ensemble.eval()], [held_out], adapters, {"epoch": epoch}), loss

    def _refit_on_everyone(
        self, validated: Fitted, data: TrainingSet, sources: Sequence[Source]
    ) -> tuple[Fitted, TrainingSet]:
        """With one fold of several people, train again, so that the people who were held out are not lost."""
        groups = data.split.groups
        if data.split.cross_validated or count(groups.people) == 1:
            return validated, data
        everyone = replace(data, split=split_trials(groups._replace(people=torch.zeros_like(groups.people)), 1))
        return self._fit_experts(everyone, sources), everyone

    def _validate(self, validated: Fitted, data: TrainingSet, sources: Sequence[Source], curve: bool) -> dict[str, Any]:
        """The figures of the final window, and with `curve` those from a quarter and a half of the trials too."""
        final = replace(data, windows=data.windows[-1:])
        sources = [source._replace(ensembles=source.ensembles[-1:]) for source in sources]
        folds = validation.outer_folds(data)[: 2 if self.experts else None]  # a lab's own may take minutes to fit

        def fit_and_score(inner: TrainingSet, trials: Tensor) -> Scored:
            return validation.score(self._fit_experts(inner, sources), inner, data, trials)

        if data.split.cross_validated:
            whole = validation.refitted(final, folds, 1.0, fit_and_score)
        else:
            whole = validation.figures([validation.score(validated, data, data, folds[0].held_out)], data)
        fits_are_quick = data.split.cross_validated and not self.experts
        shares = (0.25, 0.5) if curve and fits_are_quick else ()
        points = {share: validation.refitted(final, folds, share, fit_and_score) for share in shares}
        from_less = [{"share": share, **point} for share, point in points.items() if point]
        return {"validation": whole, "curve": from_less} if whole else {}

    def _fit_arrays(
        self, X: Any, labels: NDArray[np.intp], stimuli: Stimuli, runs: ArrayLike | None, prior: PriorKind
    ) -> Self:
        options = {name: value for name, value in self.get_params(deep=False).items() if name not in ("sfreq", "tmin")}
        settings = TrainingSettings(**options, events=".*", classes="markers")
        header, epochs = _as_array(X, self.sfreq, self.tmin)
        if len(labels) != len(epochs) or (runs is not None and np.shape(runs) != (len(epochs),)):
            raise InputError(f"X has {len(epochs)} epochs. Give y and groups a row for each.")
        self._n_channels = epochs.shape[1]
        amplitudes = np.nan_to_num(subsample(epochs, at_most=100).std(axis=2))
        self._to_volts = _TYPICAL_VOLTS / np.median(amplitudes[amplitudes > 0]) if amplitudes.any() else 1.0
        ids = np.array(stimuli.ids)[labels]
        runs = np.zeros(len(ids)) if runs is None else np.asarray(runs)
        recordings = (_back_to_back(header, epochs, self._to_volts, ids, runs == run) for run in np.unique(runs))
        return self.fit_dataset(read_dataset(recordings, stimuli, settings, Timing()), prior=prior)

    def _decode(self, X: Any) -> Decoded:
        """The whitener stays training's, so that a trial's answer owes nothing to the others in `X`."""
        check_is_fitted(self, "model_")
        model = replace(self.model_, contract=replace(self.model_.contract, follows_noise=False))
        header, epochs = _as_array(X, self.sfreq, self.tmin)
        if epochs.shape[1] != self._n_channels:
            raise InputError(f"X has {epochs.shape[1]} channels, and the estimator was fitted on {self._n_channels}.")
        recording = _back_to_back(header, epochs, self._to_volts, np.full(len(epochs), ""), np.ones(len(epochs), bool))
        return load(model, device=self.device).decode_recording(recording)


class EvokedClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Tells classes of evoked response apart, such as attended and ignored flashes.

    It does its own preprocessing, so give it unfiltered epochs: an array (trials, channels, times) in any unit, or
    `mne.Epochs`. It reads from 200 ms before the onset, if the epochs start so early, to 700 ms after it.

    Parameters
    ----------
    sfreq : float, optional
        The sampling rate in Hz. `mne.Epochs` bring their own.
    tmin : float, default 0
        The time of the first sample in seconds, relative to the onset. `mne.Epochs` bring their own.
    preset : {"live", "paper"}
        Closed-form experts, or CognitionCapturer's encoder.
    window_ms : int, optional
        The end of the window that is read.
    experts : list, optional
        Your own estimators or torch modules, which are stacked with the built-in experts.
    epochs : int, optional
        The most epochs for which networks are trained.
    seed : int
        The same seed repeats a fit.
    device : str, optional
        Where networks are trained.

    Attributes
    ----------
    classes_ : array
        The labels, in the order of `predict_proba`'s columns.
    """

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn the classes `y` of the epochs `X`.

        The probabilities are calibrated on held-out stretches of consecutive trials, or on whole `groups` such as runs.
        """
        self.classes_, labels = np.unique(y, return_inverse=True)
        stimuli = Stimuli.from_classes([f"class {k}" for k in range(len(self.classes_))])
        return self._fit_arrays(X, labels, stimuli, groups, "none")

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each class's probability: (trials, classes). For an epoch that is nothing like training's, all are equal."""
        return self._decode(X).probabilities

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """The classes' log-odds: (trials, classes), or of two classes only the second's, (trials,)."""
        scores = self._decode(X).scores.astype(np.float64)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        """Each epoch's likeliest class."""
        best = self._decode(X).scores.argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _training_set(self, dataset: Dataset) -> TrainingSet:
        return self._split(dataset, None, _log_frequencies(dataset.labels, len(dataset.stimuli)))

    def _adapters(self, data: TrainingSet) -> Adapters:
        return Adapters(data.dims, [0])

    def _closed_form(self, data: TrainingSet, components: Components) -> Callable[[LabelledEpochs], list[Ensemble]]:
        return partial(stacking.fit_classifiers, dims=data.dims)

    def _responses(self, data: TrainingSet) -> Tensor:
        return label_means(data.windows[-1], data.labels, data.n_stimuli, torch.ones(len(data.labels)))[0]

    def _mean_response(self, data: TrainingSet) -> MeanResponse:
        return MeanResponse.of(data.windows[-1], data.sfreq)

    def _of_each_person(
        self, shared: Fitted, data: TrainingSet, sources: Sequence[Source], names: Sequence[str]
    ) -> Iterator[tuple[str, CalibratedExperts]]:
        """Experts from each person's own trials, with the `shared` ones as a source model.

        People's responses differ, and can even be opposed, so the shared experts may serve a known person worse than
        that person's trials alone would. How much they help is judged by the fold that held the person out.
        """
        if len(names) == 1 or self.preset == "paper":
            return
        for number, name in enumerate(track(names, "Fitting each person")):
            trials = (data.split.groups.people == number).nonzero()[:, 0]
            if len(trials) < MIN_TRIALS or count(data.labels[trials]) < data.n_stimuli:
                continue
            held_out: list[HeldOut] = [partial(_among, each, trials) for each in shared.held_out]
            everyone = Source("everyone", shared.ensembles, len(data.labels) - len(trials), held_out=held_out)
            own = replace(data.take(trials, N_FOLDS), log_prior=_log_frequencies(data.labels[trials], data.n_stimuli))
            fitted = self._fit_experts(own, [*sources, everyone])
            yield name, calibration.calibrated(fitted, fitted, own)


class EmbeddingRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Predicts the embedding of what was seen, such as a picture's CLIP vector, so that new stimuli can be ranked.

    It takes the same epochs and parameters as `EvokedClassifier`. Single trials explain little of an embedding's
    variance, so judge it by how it ranks stimuli, and not by `score`, which is scikit-learn's R².
    """

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn the embeddings `y`, (trials, width), of the epochs `X`. Trials with equal rows show one stimulus.

        Whole stimuli are held out to weigh the experts, or whole `groups` of them such as concepts.
        """
        rows = np.asarray(y, np.float32)
        if rows.ndim != 2 or rows.shape[1] < 2:
            raise InputError(f"y must hold an embedding for each trial, as (trials, width), not {rows.shape}.")
        embeddings, first, labels = np.unique(rows, return_index=True, return_inverse=True, axis=0)
        ids = [f"stimulus {k}" for k in range(len(first))]
        concepts = ids if groups is None else [str(group) for group in np.asarray(groups)[first]]
        return self._fit_arrays(X, labels, Stimuli(ids, concepts, {"embedding": embeddings}), None, "direct")

    def predict(self, X: Any) -> NDArray[np.float32]:
        """Each epoch's embedding, (trials, width). Subtract the mean of training's before ranking by cosine."""
        outputs = torch.from_numpy(self._decode(X).embeddings["embedding"])
        assert self.model_.priors
        return least_squares(self.model_.priors["embedding"], outputs).numpy()

    def _has_network(self, dataset: Dataset) -> bool:
        return self.preset == "paper" or len(dataset.labels) >= NETWORK_FROM

    def _training_set(self, dataset: Dataset) -> TrainingSet:
        concepts = torch.from_numpy(np.unique(dataset.stimuli.concepts, return_inverse=True)[1])
        return self._split(dataset, concepts[dataset.labels], None)

    def _adapters(self, data: TrainingSet) -> Adapters:
        """The paper's are linear. `live` only centres the embeddings, but adapts a wide `layout` with its MLP."""
        if self.preset == "paper":
            return Adapters(data.dims, list(data.dims.values()))
        is_adapted = [
            m == "layout" and width > _LAYOUT_RANK and not data.split.cross_validated for m, width in data.dims.items()
        ]
        adapters = Adapters(data.dims, [_LAYOUT_RANK if each else 0 for each in is_adapted])
        for adapter, rows in zip(adapters.each, data.targets.values(), strict=True):
            adapter.centre = normalize(rows).mean(dim=0)
        return adapters

    def _closed_form(self, data: TrainingSet, components: Components) -> Callable[[LabelledEpochs], list[Ensemble]]:
        return partial(stacking.fit_regressors, dims=data.dims, components=components)

    def _fit_priors(self, fitted: Fitted, data: TrainingSet, kind: PriorKind | None) -> Priors | None:
        """The paper's prior learns from training trials. `live`'s sees only held-out ones, single and fully pooled."""
        kind = kind or ("diffusion" if self.preset == "paper" else "direct")
        modalities = [modality for modality in data.targets if modality != "layout"]  # which no generator takes
        if kind == "none" or not modalities:
            return None
        if self.preset == "paper":
            sets = [data.split.folds[0].fitted[:, None]]
        else:
            counts = sorted({1, calibration.repetition_counts(data)[-1]})
            sets = [data.repetitions(data.split.held_out, k, at_most=8000 // min(k, 2)) for k in counts]
        outputs = torch.cat([fitted.held_out[-1](part) for each in sets for part in torch.split(each, 1024)])
        embeddings, labels = (
            fitted.ensembles[-1].by_modality(outputs),
            torch.cat([data.labels[each[:, 0]] for each in sets]),
        )
        conditions = {modality: embeddings[modality] for modality in modalities}
        epochs = 5 * self.epochs if self.epochs else None  # as the paper's 20 are to its prior's 100
        return fit_priors(kind, conditions, data.targets, labels, epochs=epochs, seed=self.seed, device=self._device)


def _as_array(X: Any, sfreq: float | None, tmin: float) -> tuple[Header, NDArray[Any]]:
    """`X` as an array (trials, channels, times), and the header that says what it is."""
    pieces = X if isinstance(X, list) and X else [X]  # scikit-learn indexes `mne.Epochs` into a list of them
    ch_names = None
    if isinstance(pieces[0], mne.BaseEpochs):
        info, tmin = pieces[0].info, pieces[0].tmin
        picks = mne.pick_types(info, eeg=True, exclude=())
        sfreq, ch_names = info["sfreq"], tuple(info.ch_names[pick] for pick in picks)
        X = np.concatenate([piece.get_data(picks, verbose=False) for piece in pieces])
    epochs = np.asarray(X, np.float64)
    if epochs.ndim != 3:
        raise InputError(f"X must be mne.Epochs or an array of (trials, channels, times), not of {epochs.shape}.")
    if sfreq is None:
        raise InputError("An array does not tell its sampling rate. Give the estimator sfreq, or give it mne.Epochs.")
    before = max(round(-tmin * sfreq), 0)
    ch_names = ch_names or tuple(f"channel {k}" for k in range(epochs.shape[1]))
    return Header("X", ch_names, float(sfreq), span=(before, epochs.shape[2] - before)), epochs


def _back_to_back(
    header: Header, epochs: NDArray[Any], factor: float, ids: NDArray[Any], kept: NDArray[Any]
) -> Recording:
    """The `kept` of the `epochs`, times `factor`, laid end to end with one of `ids` at each onset."""
    assert header.span
    samples = (factor * epochs[kept].transpose(0, 2, 1)).reshape(-1, epochs.shape[1])
    onsets = range(header.span[0], len(samples), epochs.shape[2])
    events = [Event(onset, id_, onset / header.sfreq) for onset, id_ in zip(onsets, ids[kept].tolist(), strict=True)]
    return Recording(header, len(samples), lambda start, stop: samples[start:stop], events)


def _log_frequencies(labels: Tensor, n_classes: int) -> Tensor:
    return stacking.log_frequencies(torch.bincount(labels, minlength=n_classes))


def _among(held_out: HeldOut, trials: Tensor, sets: Tensor) -> Tensor:
    return held_out(trials[sets])
