"""What can be known to go wrong before any long work: files, earlier results, disk space, weights and GPU memory."""

import hashlib
import json
import shutil
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cogstream.decoder.pictures.renderer import device_for_pictures
from cogstream.decoder.runtime.device import choose_device
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.files import atomic
from cogstream.stream.pictures import list_pictures
from cogstream.tools.fetching import Needs
from cogstream.tools.reproduce import jobs
from cogstream.tools.reproduce.dataset import check_eeg, eeg_files
from cogstream.tools.reproduce.plan import PAPER_MODALITIES, PRESETS, Plan
from cogstream.train.picture_scores import score_pictures
from cogstream.train.targets.recipe import EmbedSettings

RECORD = "reproduction.json"
_TRAINING_GB = 3.0

# Generous bounds, in bytes. A model holds its training stimuli, its experts and its priors.
_EMBEDDING_WORK_PER_IMAGE, _STIMULI_PER_IMAGE = 150_000, 21_000
_NETWORKS_PER_MODEL, _PER_PICTURE = 250_000_000, 600_000


def check_files(plan: Plan) -> None:
    for subject in plan.subjects.values():
        check_eeg(subject)
    images = {split: [picture.id for picture in list_pictures(folder)] for split, folder in plan.images.items()}
    ids = images if plan.embeds else _check_stimuli(plan)
    if not plan.no_pictures and (missing := set(ids["test"]) - set(images["test"])):
        raise InputError(f"{plan.images['test']} has no picture for the test id {min(missing)}. Unpack it again.")
    _check_disk(plan, len(ids["train"]), len(ids["test"]))


def _check_stimuli(plan: Plan) -> dict[str, list[str]]:
    """The ids in each split's stimulus file, once it is sure that the two files belong together."""
    train, test = Stimuli.load(plan.stimuli["train"]), Stimuli.load(plan.stimuli["test"])
    if not all(id_.startswith("train/") for id_ in train.rows) or not all(map(str.isdecimal, test.rows)):
        raise InputError(
            f"--stimuli needs the ids train/1, train/2... and --gallery 1, 2..., but they start with {train.ids[0]} "
            f"and {test.ids[0]}. Make them with `cogstream stimuli --rows things-train` and `--rows things-test`."
        )
    if not set(train.targets) & set(PAPER_MODALITIES):
        raise InputError(f"{plan.stimuli['train']} has none of {', '.join(PAPER_MODALITIES)}. Name its features so.")
    widths = [{modality: rows.shape[1] for modality, rows in each.targets.items()} for each in (train, test)]
    if widths[0] != widths[1]:
        raise InputError(f"The training features are {widths[0]} and the test ones {widths[1]}. Make both alike.")
    return {"train": list(train.rows), "test": list(test.rows)}


def _check_disk(plan: Plan, n_train: int, n_test: int) -> None:
    needed = 0
    if not plan.is_embedded():
        needed += (n_train + n_test) * (_EMBEDDING_WORK_PER_IMAGE + _STIMULI_PER_IMAGE)
    for subject in plan.subjects:
        for preset in PRESETS:
            if not plan.model(subject, preset).exists():
                needed += _NETWORKS_PER_MODEL + n_train * _STIMULI_PER_IMAGE
            if not plan.no_pictures and not plan.picture_scores(subject, preset).exists():
                needed += n_test * _PER_PICTURE
    nearest = next(folder for folder in (plan.out, *plan.out.parents) if folder.exists())
    free = shutil.disk_usage(nearest).free
    if free < needed:
        raise InputError(
            f"The results may take {needed / 1e9:.1f} GB, and {nearest} has {free / 1e9:.1f} GB free. "
            "Free some, choose another -o, or take fewer --subjects."
        )


def check_weights_and_devices(plan: Plan) -> None:
    """Fetch what is missing, and refuse a GPU that is too small. A cluster's nodes are often offline, so do it here."""
    settings = plan.settings
    embedding = EmbedSettings(
        backbone=settings.backbone, captioner=settings.captioner, depth_model=settings.depth_model
    )
    needs = Needs(
        embedding=[] if plan.is_embedded() else [embedding],
        pictures=None if plan.no_pictures else settings.pictures,
        scores=not plan.no_pictures and not settings.networks,
    )
    if not settings.slurm:
        for device in set(jobs.devices(settings)):
            choose_device(device, _TRAINING_GB)
            if needs.pictures:
                device_for_pictures(needs.pictures.sdxl, device)
    needs.fetch()
    if needs.pictures and settings.networks:
        pair = [picture.path for picture in list_pictures(plan.images["test"])[:2]]
        for measure, score in score_pictures(pair, pair, "cpu", settings.networks).items():
            if score.reason:
                raise InputError(f"{measure} cannot be scored: {score.reason}. Mend --networks, or add --no-pictures.")


def record_settings(plan: Plan) -> None:
    """Write down what each step depends on. Refuse to go on from results that were made in another way."""
    record = plan.out / RECORD
    if plan.out.exists() and not record.exists() and (plan.out.is_file() or any(plan.out.glob("[!.]*"))):
        raise InputError(f"{plan.out} holds other files, which are never overwritten. Give -o a new folder.")
    recorded = json.loads(record.read_bytes()) if record.exists() else {}
    for step, (settings, results) in _steps(plan).items():
        before = recorded.get(step, settings)
        changed = [name for name in settings if before.get(name) != settings[name]]
        if changed and any(results):
            name = changed[0]
            raise InputError(
                f"{plan.out} has results of {step} with {name} = {before.get(name)}, and now it is {settings[name]}. "
                "Repeat the first command to go on, or give -o a new folder."
            )
        recorded[step] = settings
    plan.out.mkdir(parents=True, exist_ok=True)
    with atomic(record) as scratch:
        scratch.write_text(json.dumps(recorded, indent=2), "utf-8")


def _steps(plan: Plan) -> dict[str, tuple[dict[str, Any], Iterable[Path]]]:
    """For each step, its settings, and the results in the output folder that rest on them."""
    settings, models = plan.settings, list(plan.out.glob("sub-*/*.safetensors"))
    features = {
        "stimuli": "embedded" if plan.embeds else [_digest(path) for path in plan.stimuli.values()],
        "backbone": settings.backbone,
        "captioner": settings.captioner,
        "depth_model": settings.depth_model,
    }
    steps: dict[str, tuple[dict[str, Any], Iterable[Path]]] = {
        "embedding": (features, [*plan.out.glob("*-stimuli.safetensors"), *models]),
        "training": ({"epochs": settings.epochs, "seed": settings.seed}, models),
    }
    if settings.pictures and not plan.no_pictures:
        chosen = {name: value for name, value in asdict(settings.pictures).items() if name != "device"}
        chosen["networks"] = settings.networks and str(settings.networks)
        steps["pictures"] = chosen, plan.out.glob("sub-*/*-pictures.json")
    for subject, folder in plan.subjects.items():
        sizes = [[file.relative_to(folder).as_posix(), file.stat().st_size] for file in eeg_files(folder)]
        steps[subject] = {"files": sizes}, plan.out.glob(f"{subject}/*.safetensors")
    return steps


def _digest(path: Path) -> str:
    """Of the content: the same features saved again can differ in the order of their header."""
    stimuli, digest = Stimuli.load(path), hashlib.sha256()
    for modality in sorted(stimuli.targets):
        digest.update(stimuli.targets[modality].tobytes())
    digest.update(json.dumps([list(stimuli.ids), list(stimuli.concepts)]).encode())
    return digest.hexdigest()[:16]
