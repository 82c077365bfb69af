"""Recordings to a model."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from cogstream.decoder.experts.own import as_sources
from cogstream.decoder.model import Model
from cogstream.decoder.runtime.device import choose_device
from cogstream.decoder.scoring.calibration import MAX_MODALITIES
from cogstream.decoder.stimuli import CLASS, Stimuli, as_stimuli, label_of
from cogstream.stream.errors import InputError
from cogstream.stream.readers import Given, read_recordings
from cogstream.train.assessment import assess
from cogstream.train.audit.design import Run, check_design
from cogstream.train.dataset import Labelled, People, Trials, choose_labelling, collect, match
from cogstream.train.ensembles import calibrated, calibrated_by, fit_experts, of_each_person, with_everyone_fitted
from cogstream.train.experts.paper import has_few_trials_of_classes
from cogstream.train.experts.training_set import TrainingSet
from cogstream.train.experts.tuning import tune_on_all_trials
from cogstream.train.presets import TrainingSettings
from cogstream.train.prior_trials import priors_for
from cogstream.train.splits import split_trials
from cogstream.train.starts import checked_for_old_trials, load_starts, remembering, translate

log = logging.getLogger(__name__)

NETWORK_FROM = 3000  # trials (three times as many for classes); with fewer, `live` cross-validates its experts


def fit(recordings: Given | Iterable[Given], stimuli: str | Path | Stimuli | None = None, **options: Any) -> Model:
    """Train on paths, `mne.io.Raw`s or `mne.Epochs`, alone or in a list. The `options` are `TrainingSettings`.

    With `stimuli` it learns their embeddings. Without, it learns a class for each marker, or from cued questions
    attended against ignored. With `start`, earlier models join as far as they help.
    """
    settings = TrainingSettings.of(options)
    stimuli = None if stimuli is None else as_stimuli(stimuli, "stimuli")
    _check(stimuli, settings)
    earlier = load_starts(settings.start, settings.preset, stimuli is not None)
    device = choose_device(settings.device)
    with threadpool_limits(1, "blas"):  # NumPy's pool would fight torch's
        read = read_recordings(recordings, "train", events=settings.events)
        trials = collect(map(partial(checked_for_old_trials, starts=earlier), read), stimuli, settings)
        labelling = choose_labelling(trials.kept, stimuli is not None, settings.classes)
        trials.contract = replace(trials.contract, labelling=labelling)
        known = stimuli.rows if stimuli else ()
        labelled = match([label_of(trial, labelling, known) for trial in trials.kept], stimuli)
        people = People.of(trials, labelled)
        if stimuli is None and not settings.allow_confounded:
            people.check_classes(labelled)
        design = _design(trials, stimuli, settings)
        with torch.random.fork_rng(range(torch.cuda.device_count() if device.type == "cuda" else 0)):
            starts = list(translate(earlier, trials, labelled.stimuli))
            torch.manual_seed(settings.seed)
            data = replace(_training_set(trials, labelled, people, settings, device), starts=starts)
            model = _fit(trials, labelled, people, data, settings)
    about = {"cogstream": version("cogstream"), "preset": settings.preset, "seed": settings.seed}
    return remembering(replace(model, training={**about, **design, **model.training}), earlier)


def _check(stimuli: Stimuli | None, settings: TrainingSettings) -> None:
    if stimuli is None and settings.prior not in (None, "none"):
        raise InputError("A prior maps to the stimuli's embeddings. Give --stimuli, or leave out --prior.")
    if stimuli and settings.classes:
        raise InputError("A model learns either --classes or the embeddings of --stimuli. Leave out one of them.")
    if stimuli and len(stimuli.targets) > MAX_MODALITIES:
        raise InputError(f"The stimuli have {len(stimuli.targets)} modalities; training takes up to {MAX_MODALITIES}.")
    if as_sources(settings.experts) and settings.preset != "live":
        raise InputError("Your own experts join the blend of the `live` preset. Leave out --preset.")


def _design(trials: Trials, stimuli: Stimuli | None, settings: TrainingSettings) -> dict[str, Any]:
    """What the model notes of the audit's verdict. Of a confounded design it keeps the order, for the report."""
    runs = []
    for name, opened, ordered, _ in trials.runs:
        shown = [(trial.onset, label) for trial in opened if (label := label_of(trial, trials.contract.labelling))]
        runs.append(Run(name, [onset for onset, _ in shown], [label for _, label in shown], ordered))
    design = check_design(runs, settings.seed, stimuli.concept_of if stimuli else None)
    if design.verdict == "confounded" and not settings.allow_confounded:
        raise InputError(
            f"The design is confounded, so a model could score by the EEG's drift alone. {' '.join(design.advice)} "
            "`cogstream audit` shows how much it matters; --allow-confounded trains anyway, and marks the model."
        )
    log.info("Design: %s. %s", design.verdict, " ".join(design.advice))
    noted: dict[str, Any] = {"verdict": design.verdict, "advice": design.advice}
    if design.verdict == "confounded":
        noted["runs"] = [[Path(run.name).name, [round(t, 2) for t in run.times], list(run.labels)] for run in runs]
    return noted


def _training_set(
    trials: Trials, labelled: Labelled, people: People, settings: TrainingSettings, device: torch.device
) -> TrainingSet:
    stimuli, usable, rows = labelled
    runs = torch.tensor(trials.run_of)[usable]
    if CLASS in stimuli.targets:
        what, concepts = "classes", None
        # Of several people, each needs a fold that holds them out, to weigh the shared experts against their own.
        in_folds = len(rows) < 3 * NETWORK_FROM or people.are_several
    else:
        what, concepts = "stimuli", torch.from_numpy(np.unique(stimuli.concepts, return_inverse=True)[1])[rows]
        in_folds = len(rows) < NETWORK_FROM
    split = split_trials(concepts, runs, in_folds and settings.preset == "live", people.of_trial)
    signals = trials.signals if len(usable) == len(trials.kept) else [window[usable] for window in trials.signals]
    targets = {modality: torch.from_numpy(array) for modality, array in stimuli.targets.items()}
    data = TrainingSet(signals, rows, targets, split, settings.epochs, device, as_sources(settings.experts))
    if not data.can_be_validated:
        raise InputError(
            f"The held-out {split.held_out} show one stimulus only, so nothing can be validated. Mix the stimuli."
        )
    if people.are_several:
        log.info("People (%d): %s", len(people.names), ", ".join(people.names))
    log.info("Training on %d trials of %d %s, holding out %s.", len(rows), len(stimuli), what, split.held_out)
    return data


def _fit(trials: Trials, labelled: Labelled, people: People, data: TrainingSet, settings: TrainingSettings) -> Model:
    tested = fit_experts(data, settings.preset)
    kept, kept_data, calibrating, personal = tested, data, data, {}
    if people.are_several and not data.split.cross_validated:  # or else the held-out people would be lost to it
        kept_data = with_everyone_fitted(data)
        kept = fit_experts(kept_data, settings.preset)
    if settings.preset == "paper" and has_few_trials_of_classes(kept_data):  # too few to spare any
        kept = tune_on_all_trials(kept, kept_data)
        calibrating = replace(data, split=data.split.with_all_calibrating())
    ensemble = calibrated(tested, data) if kept is tested else calibrated_by(kept, tested, calibrating)
    if people.are_several and data.has_classes and data.split.cross_validated:
        personal = dict(of_each_person(tested, data, people.names))
    priors = priors_for(kept, kept_data, settings)
    training = {
        "recordings": [Path(run.session or "", Path(run.name).name).as_posix() for run in trials.runs],
        "people": people.names,
        "trials": len(data.rows),
        "held_out": data.split.held_out,
        "simulated": trials.simulated,
        **kept.choices,
    }
    if settings.validate:  # last, so that its random draws change nothing else
        training |= assess(tested, data, settings.preset, settings.curve)
    return Model(
        contract=trials.contract,
        adapters=kept.adapters,
        stimuli=labelled.stimuli,
        covariances=trials.covariances,
        plain_covariances=trials.plain_covariances,
        levels=trials.levels,
        pooling=kept.pooling,
        fingerprints=np.stack(trials.prints),
        training=training,
        priors=priors,
        people=personal,
        **ensemble._asdict(),
    )
