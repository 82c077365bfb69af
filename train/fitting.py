"""Recordings to a model: read, cut, check the design, and fit one of the two estimators."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from cogstream.decoder.model import Model
from cogstream.decoder.scoring.calibration import MAX_MODALITIES
from cogstream.decoder.stimuli import Stimuli, as_stimuli, label_of
from cogstream.stream.errors import InputError
from cogstream.stream.readers import Given, read_recordings
from cogstream.stream.timing.retiming import Timing
from cogstream.train.audit.design import Run, check_design
from cogstream.train.dataset import Dataset, read_dataset
from cogstream.train.estimators import EmbeddingRegressor, EvokedClassifier
from cogstream.train.presets import TrainingSettings
from cogstream.train.transfer import SourceModels

log = logging.getLogger(__name__)


def fit(recordings: Given | Iterable[Given], stimuli: str | Path | Stimuli | None = None, **options: Any) -> Model:
    """Train a model.

    Parameters
    ----------
    recordings : path, mne.io.Raw, mne.Epochs, or a list of them
        Files or folders, or objects in volts. BIDS names, such as `sub-01/ses-02`, say whose they are.
    stimuli : path or Stimuli, optional
        The embeddings to learn. Without them it learns classes: attended against ignored if there are cued questions,
        and otherwise one for each marker.
    preset : {"live", "paper"}, default "live"
        Fast experts with an early answer, or CognitionCapturer's encoders.
    classes : {"markers", "folders"}, optional
        A class for each marker, or for each picture folder.
    picks : list of str, optional
        The channels to use. By default they are all that are EEG and not marked as bad.
    window_ms : int, optional
        The end of the final window. By default it is 700 for `live` and 1000 for `paper`.
    start : path, Model, or a list of them, optional
        Source models of other days or people. Each is used as far as it helps.
    experts : list, optional
        Your own scikit-learn estimators or torch modules, their factories, or those as "MODULE:FACTORY".
    events : str, optional
        A regular expression for the markers that are stimuli.
    delay_ms : float, optional
        The display's lag. By default it is the recording's, or else a source model's.
    onsets : str, optional
        A photodiode or trigger channel, whose edges give the markers their times.
    epochs : int, optional
        The most epochs for which networks are trained. By default it is 20.
    prior : {"direct", "diffusion", "none"}, optional
        What maps the experts' outputs to embeddings for the generator. By default `paper` has the diffusion prior.
    allow_confounded : bool, default False
        Train even if time gives the labels away, and mark the model.
    validate : bool, default True
        Measure held-out accuracy, as `model.training["validation"]`. It takes further fits, and changes no answer.
    curve : bool, default False
        Measure it from a quarter and a half of the trials too, unless a network or an expert of your own is trained.
    seed : int, default 0
        The same seed repeats a training on the same machine.
    device : str, optional
        Where networks are trained: `cpu`, `cuda`, `cuda:N` or `mps`.

    Returns
    -------
    Model
        It remembers the channels, `events`, `delay_ms`, `onsets` and `classes`.
    """
    settings = TrainingSettings.of(options)
    stimuli = None if stimuli is None else as_stimuli(stimuli, "stimuli")
    _check(stimuli, settings)
    sources = SourceModels(settings.start, settings.preset, stimuli is not None)
    timing = sources.timing(Timing(settings.delay_ms, settings.onsets))

    with threadpool_limits(1):  # one trial is too little work to share
        read = read_recordings(recordings, "train", events=settings.events)
        dataset = read_dataset(map(sources.checked, read), stimuli, settings, timing)
    design = _check_design(dataset, stimuli, settings)
    log.info("Training on %d trials of %d labels.", len(dataset.labels), len(dataset.stimuli))

    estimator = (EmbeddingRegressor if stimuli else EvokedClassifier)(
        preset=settings.preset,
        experts=settings.experts,
        epochs=settings.epochs,
        seed=settings.seed,
        device=settings.device,
    )
    translated = list(sources.translated(dataset))
    estimator.fit_dataset(dataset, translated, prior=settings.prior, validate=settings.validate, curve=settings.curve)
    return sources.bequeathed_to(replace(estimator.model_, training=estimator.model_.training | design))


def _check(stimuli: Stimuli | None, settings: TrainingSettings) -> None:
    if stimuli is None and settings.prior not in (None, "none"):
        raise InputError("A prior maps to the stimuli's embeddings. Give --stimuli, or leave out --prior.")
    if stimuli and settings.classes:
        raise InputError("A model learns either --classes or the embeddings of --stimuli. Leave out one of them.")
    if stimuli and len(stimuli.targets) > MAX_MODALITIES:
        raise InputError(f"The stimuli have {len(stimuli.targets)} modalities; training takes up to {MAX_MODALITIES}.")


def _check_design(dataset: Dataset, stimuli: Stimuli | None, settings: TrainingSettings) -> dict[str, Any]:
    """Refuse a confounded design, or say what the model notes of the verdict: if confounded, the order too."""
    runs = []
    for name, _, ordered, trials in dataset.recordings:
        shown = [(trial.onset, label) for trial in trials if (label := label_of(trial, dataset.contract.labelling))]
        runs.append(Run(name, [onset for onset, _ in shown], [label for _, label in shown], ordered))
    design = check_design(runs, settings.seed, stimuli.concept_of if stimuli else None)
    if design.verdict == "confounded" and not settings.allow_confounded:
        raise InputError(
            f"The design is confounded, so a model could score by the EEG's drift alone. {' '.join(design.advice)} "
            "`cogstream audit` shows how much it matters; --allow-confounded trains anyway, and marks the model."
        )
    log.info("%s", " ".join([f"Design: {design.verdict}.", *design.advice]))
    noted: dict[str, Any] = {"verdict": design.verdict, "advice": design.advice}
    if design.verdict == "confounded":
        noted["runs"] = [[Path(run.name).name, [round(t, 2) for t in run.times], list(run.labels)] for run in runs]
    return noted
