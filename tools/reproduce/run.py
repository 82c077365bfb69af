"""A reproduction from start to end: check, embed once, run one job for each subject, and write the tables.

Each result is written whole or not at all, and one that exists is not made again. So that it is never taken for the
result of other data or settings, what it rests on is written down first.
"""

import hashlib
import json
import logging
import shutil
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from cogstream.decoder.pictures.renderer import device_for_pictures
from cogstream.decoder.runtime.device import choose_device
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.files import atomic
from cogstream.stream.pictures import list_pictures
from cogstream.stream.terminal import track
from cogstream.tools.fetching import Needs
from cogstream.tools.reproduce import jobs
from cogstream.tools.reproduce.plan import (
    PAPER_MODALITIES,
    PRESETS,
    RECORD,
    Plan,
    ReproductionSettings,
    check_files,
    make_plan,
)
from cogstream.tools.reproduce.tables import as_markdown, make_tables
from cogstream.train import evaluate, fit, picture_scores
from cogstream.train.report.text import Table
from cogstream.train.targets import embed_pictures, journal_for
from cogstream.train.targets.recipe import EmbedSettings

log = logging.getLogger(__name__)

TRAINING_GB = 3.0  # of a GPU's memory: one of the paper's encoders took 2.8 for a batch, on a CPU


@dataclass(frozen=True)
class Reproduction:
    """The `tables`, `notes` on what they lack and why, and the reason for each subject among the `failures`."""

    tables: list[Table]
    notes: list[str]
    failures: dict[str, str]


def reproduce(data: str | Path, out: str | Path, settings: ReproductionSettings | None = None) -> Reproduction:
    """Make the paper's Tables 2 and 3, doing only what `out` still lacks.

    Parameters
    ----------
    data : path
        The folder of THINGS-EEG2's subjects and images.
    out : path
        The folder for the models, logs and `tables.md`: a new one, or that of an earlier call.
    settings : ReproductionSettings, optional
        They must be those of the earlier call, except that subjects may be added.

    Returns
    -------
    Reproduction
    """
    settings = settings or ReproductionSettings()
    paths = {name: getattr(settings, name) for name in ("images", "stimuli", "gallery", "networks")}
    settings = replace(settings, **{name: path and Path(path).resolve() for name, path in paths.items()})  # type: ignore[arg-type]
    plan = make_plan(Path(data).resolve(), Path(out).resolve(), settings)
    unfinished = [subject for subject in plan.subjects if not plan.is_finished(subject)]
    log.info("Subjects: %s; %d to do.", ", ".join(plan.subjects), len(unfinished))
    notes = [f"No pictures are made for Table 3: {plan.no_pictures}."] if plan.no_pictures else []
    for note in notes if unfinished else ():  # now, and not after hours
        log.warning("%s", note)
    if settings.slurm:
        jobs.check_slurm(settings)
    check_files(plan)
    _record(plan)
    failures = _work(plan, unfinished) if unfinished else {}
    notes += [f"{subject} failed: {reason}" for subject, reason in sorted(failures.items())]
    tables = make_tables(plan)
    _write(plan.out / "tables.md", as_markdown(tables, notes).encode())
    return Reproduction(tables, notes, failures)


def _write(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def _record(plan: Plan) -> None:
    """Write down what each step depends on. Refuse to go on from results that were made in another way."""
    settings, record = plan.settings, plan.out / RECORD
    if plan.out.exists() and not record.exists() and (plan.out.is_file() or any(plan.out.glob("[!.]*"))):
        raise InputError(f"{plan.out} holds other files, which are never overwritten. Give -o a new folder.")
    recorded = json.loads(record.read_bytes()) if record.exists() else {}
    digest = partial(_digest_of_folder, recorded.setdefault("digests", {}))
    stimuli = list(map(digest, plan.images.values()) if plan.embeds else map(_digest_of_stimuli, plan.stimuli.values()))
    features = {name: getattr(settings, name) for name in ("backbone", "captioner", "depth_model")}
    steps: dict[str, tuple[dict[str, Any], str]] = {  # each with the pattern of the results that rest on it
        "embedding": ({"stimuli": stimuli, **features}, "*-stimuli.safetensors" if plan.embeds else "sub-*/[!.]*"),
        "training": ({"epochs": settings.epochs, "seed": settings.seed, "stimuli": stimuli, **features}, "sub-*/[!.]*"),
        **{name: ({"data": digest(folder)}, f"{name}/[!.]*") for name, folder in plan.subjects.items()},
    }
    if settings.pictures and not plan.no_pictures:
        chosen = {"device": None, "images": digest(plan.images["test"]), "networks": str(settings.networks)}
        steps["pictures"] = asdict(settings.pictures) | chosen, "sub-*/*-pictures.json"
    for step, (now, results) in steps.items():
        before = recorded.get(step, now)
        if (changed := [name for name in now if before.get(name) != now[name]]) and any(plan.out.glob(results)):
            raise InputError(
                f"{plan.out} has results of {step} with {changed[0]} = {before.get(changed[0])}, and now it is "
                f"{now[changed[0]]}. Repeat the first command on the same data to go on, or give -o a new folder."
            )
        recorded[step] = now
    plan.out.mkdir(parents=True, exist_ok=True)
    _write(record, json.dumps(recorded, indent=2).encode())


def _digest_of_folder(known: dict[str, str], folder: Path) -> str:
    """Of the content of its files. That takes minutes, so it is `known` for as long as no file has been touched."""
    files = sorted(file for file in folder.rglob("[!.]*") if file.is_file())
    stamps = [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file in files]
    key = hashlib.sha256(repr(stamps).encode()).hexdigest()
    if key not in known:
        digest = hashlib.sha256(repr([file.relative_to(folder).as_posix() for file in files]).encode())
        for file in track(files, f"Reading {folder.name}"):
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
        known[key] = digest.hexdigest()[:16]
    return known[key]


def _digest_of_stimuli(path: Path) -> str:
    """Of what it holds: the same features saved again can differ in the order of their header."""
    stimuli = Stimuli.load(path)
    parts = [stimuli.targets[modality].tobytes() for modality in sorted(stimuli.targets)]
    return hashlib.sha256(b"".join(parts) + json.dumps([stimuli.ids, stimuli.concepts]).encode()).hexdigest()[:16]


def _work(plan: Plan, subjects: list[str]) -> dict[str, str]:
    """Run the jobs, and return why each subject that failed did."""
    _check_weights_and_devices(plan)
    logs, failures = plan.out / "logs", {}
    if not plan.is_embedded():
        reasons = dict(jobs.run_jobs({"embedding": partial(_embed, plan)}, logs, plan.settings))
        if not plan.is_embedded():
            raise InputError(f"The images could not be embedded: {reasons['embedding']}")
    for subject, reason in jobs.run_jobs({s: partial(run_subject, plan, s) for s in subjects}, logs, plan.settings):
        if not plan.is_finished(subject):
            failures[subject] = reason or "its job left no results"
        log.info("%s: %s", subject, f"failed: {failures[subject]}" if subject in failures else "done")
    return failures


def _check_weights_and_devices(plan: Plan) -> None:
    """Fetch what is missing, and refuse a GPU that is too small. A cluster's nodes are often offline, so do it here."""
    settings = plan.settings
    embedding = EmbedSettings(
        backbone=settings.backbone, captioner=settings.captioner, depth_model=settings.depth_model
    )
    pictures = None if plan.no_pictures else settings.pictures
    for device in () if settings.slurm else set(jobs.devices(settings)):
        choose_device(device, TRAINING_GB)
        if pictures:
            device_for_pictures(pictures.sdxl, device)
    embeddings = [] if plan.is_embedded() else [embedding]
    Needs(embedding=embeddings, pictures=pictures, scores=bool(pictures) and not settings.networks).fetch()
    if pictures and settings.networks:
        pair = [picture.path for picture in list_pictures(plan.images["test"])[:2]]
        for measure, score in picture_scores.score_pictures(pair, pair, "cpu", settings.networks).items():
            if score.reason:
                raise InputError(f"{measure} cannot be scored: {score.reason}. Mend --networks, or add --no-pictures.")


def _embed(plan: Plan, device: str | None) -> None:
    networks = {name: getattr(plan.settings, name) for name in ("backbone", "captioner", "depth_model")}
    with FileLock(plan.out / ".embedding.lock"):
        for split, path in plan.stimuli.items():
            if not path.exists():
                with journal_for(path) as journal:
                    embed_pictures(list_pictures(plan.images[split]), journal=journal, device=device, **networks).save(
                        path
                    )


def run_subject(plan: Plan, subject: str, device: str | None) -> None:
    """One subject's job. Table 2's steps come first, so that a fault in the pictures costs none of them."""
    settings, folder = plan.settings, plan.subjects[subject]

    def test(preset: str, **options: Any) -> Any:
        if not (model := plan.file(subject, preset, ".safetensors")).exists():
            log.info("Training %s.", preset)
            stimuli = Stimuli.load(plan.stimuli["train"])
            used = {
                name: rows for name, rows in stimuli.targets.items() if preset != "paper" or name in PAPER_MODALITIES
            }
            chosen = {"preset": preset, "epochs": settings.epochs, "seed": settings.seed, "device": device}
            fit(folder, replace(stimuli, targets=used), validate=False, **chosen).save(model)
        log.info("Evaluating %s.", preset)
        return evaluate(model, folder, plan.stimuli["test"], device=device, **options)

    (plan.out / subject).mkdir(exist_ok=True)
    with FileLock(plan.out / subject / ".lock"):  # a job of an earlier command may still be at work on a cluster
        for preset in PRESETS:
            if not (result := plan.file(subject, preset, ".json")).exists():
                _write(result, msgspec.json.encode(test(preset)))
        for preset in () if plan.no_pictures else PRESETS:
            if settings.pictures and not (result := plan.file(subject, preset, "-pictures.json")).exists():
                pictures, generator = plan.file(subject, preset, "-pictures"), replace(settings.pictures, device=device)
                shutil.rmtree(pictures, ignore_errors=True)  # left by a job that was stopped
                files = {"images": plan.images["test"], "pictures": pictures, "networks": settings.networks}
                scores = test(preset, generator=generator, **files).pictures
                if excuses := [f"{measure} was {score}" for measure, score in scores.items() if isinstance(score, str)]:
                    raise InputError(excuses[0])
                _write(result, msgspec.json.encode(scores))
