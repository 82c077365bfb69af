"""The work of the jobs. Each result is written whole or not at all, and one that exists is not made again."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
from filelock import FileLock

from cogstream.decoder import load
from cogstream.decoder.pictures.renderer import PictureFolder
from cogstream.decoder.runtime.settings import Settings
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.files import atomic
from cogstream.stream.pictures import list_pictures
from cogstream.stream.readers import read_recordings
from cogstream.tools.reproduce.plan import PAPER_MODALITIES, PRESETS, Plan, PresetName
from cogstream.train import evaluate, fit
from cogstream.train.evaluation import reconstruction
from cogstream.train.evaluation.trials import examine
from cogstream.train.targets import embed_pictures, journal_for

log = logging.getLogger(__name__)


def embed(plan: Plan, device: str | None) -> None:
    settings = plan.settings
    with FileLock(plan.out / ".embedding.lock"):
        for split, path in plan.stimuli.items():
            if path.exists():
                continue
            with journal_for(path) as journal:
                stimuli = embed_pictures(
                    list_pictures(plan.images[split]),
                    backbone=settings.backbone,
                    captioner=settings.captioner,
                    depth_model=settings.depth_model,
                    journal=journal,
                    device=device,
                )
                stimuli.save(path)


def run_subject(plan: Plan, subject: str, device: str | None) -> None:
    """Table 2's steps come first, so that a fault in the pictures costs none of them."""
    (plan.out / subject).mkdir(exist_ok=True)
    with FileLock(plan.out / subject / ".lock"):  # a job of an earlier command may still be at work on a cluster
        for preset in PRESETS:
            if plan.accuracy(subject, preset).exists():
                continue
            _train(plan, subject, preset, device)
            log.info("Evaluating %s.", preset)
            result = evaluate(plan.model(subject, preset), plan.subjects[subject], plan.stimuli["test"], device=device)
            _write_json(plan.accuracy(subject, preset), result)
        for preset in PRESETS:
            if not plan.no_pictures and not plan.picture_scores(subject, preset).exists():
                _train(plan, subject, preset, device)
                _score_pictures(plan, subject, preset, device)


def _train(plan: Plan, subject: str, preset: PresetName, device: str | None) -> None:
    if plan.model(subject, preset).exists():
        return
    log.info("Training %s.", preset)
    stimuli, settings = Stimuli.load(plan.stimuli["train"]), plan.settings
    if preset == "paper":
        stimuli = replace(stimuli, targets={m: rows for m, rows in stimuli.targets.items() if m in PAPER_MODALITIES})
    model = fit(
        plan.subjects[subject],
        stimuli,
        preset=preset,
        epochs=settings.epochs,
        seed=settings.seed,
        device=device,
        validate=False,
    )
    model.save(plan.model(subject, preset))


def _score_pictures(plan: Plan, subject: str, preset: PresetName, device: str | None) -> None:
    log.info("Generating the pictures of %s.", preset)
    assert plan.settings.pictures
    folder = plan.pictures(subject, preset)
    if folder.exists():  # left by a job that was stopped
        shutil.rmtree(folder)
    decoder = load(plan.model(subject, preset), plan.stimuli["test"], device)
    predictions = examine(decoder, read_recordings(plan.subjects[subject]), Settings())
    shown = reconstruction.shown_files(predictions, plan.images["test"])
    pictures = PictureFolder(folder, decoder.model, replace(plan.settings.pictures, device=device))
    _, scores = reconstruction.reconstruct(predictions, pictures, shown, plan.settings.networks)
    for measure, score in scores.items():
        if isinstance(score, str):
            raise InputError(f"{measure} was {score}")
    _write_json(plan.picture_scores(subject, preset), scores)


def _write_json(path: Path, content: object) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(msgspec.json.encode(content))
