"""What a reproduction is to do: THINGS-EEG2's parts, however it was unpacked, and where each result goes.

Whatever can be known to be wrong with the files is refused here, before any long work.
"""

import logging
import os
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.pictures import list_pictures
from cogstream.stream.readers import things
from cogstream.train.arrays import unit_length

log = logging.getLogger(__name__)

PRESETS = ("paper", "live")
PAPER_MODALITIES = ("image", "text", "depth")
PAPER_PICTURES = PictureSettings(steps=5, prior_steps=50)
RECORD = "reproduction.json"
_IMAGE_FOLDERS = {"train": "training_images", "test": "test_images"}
_SUBJECT = re.compile(r"sub-\w+")


@dataclass(frozen=True, kw_only=True)
class ReproductionSettings:
    """The options of `reproduce`. None stands for the default.

    Parameters
    ----------
    subjects : list of str
        Such as sub-01 or 1. By default, all that are found.
    images : Path
        The folder that holds training_images and test_images.
    stimuli, gallery : Path
        The stimulus files of the training and the test images, instead of embedding them.
    backbone, captioner, depth_model : str
        The networks that embed them, as in `embed_pictures`.
    epochs, seed, device
        As in `fit`.
    pictures : PictureSettings or None
        How pictures are generated. None leaves Table 3 out.
    networks : Path
        Local weights of the networks that score them.
    jobs : int
        Subjects at a time on this machine. By default, one for each GPU.
    slurm : bool
        Whether to submit the jobs to a cluster.
    sbatch : dict
        Options for sbatch. An empty value drops one of the defaults.
    """

    subjects: Sequence[str] | None = None
    images: Path | None = None
    stimuli: Path | None = None
    gallery: Path | None = None
    backbone: str | None = None
    captioner: str | None = None
    depth_model: str | None = None
    epochs: int | None = None
    seed: int = 0
    pictures: PictureSettings | None = PAPER_PICTURES
    networks: Path | None = None
    device: str | None = None
    jobs: int | None = None
    slurm: bool = False
    sbatch: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """All that a job needs. Paths are absolute, since a job may start in another folder."""

    settings: ReproductionSettings
    out: Path
    subjects: Mapping[str, Path]
    images: Mapping[str, Path]  # the folder of each split, where there is one
    stimuli: Mapping[str, Path]  # the stimulus file of each split
    embeds: bool  # whether those are ours to make
    no_pictures: str | None  # why there is no Table 3

    def file(self, subject: str, preset: str, ending: str) -> Path:
        """The endings are `.safetensors`, `.json` for its accuracy, the folder `-pictures`, and `-pictures.json`."""
        return self.out / subject / f"{preset}{ending}"

    def is_embedded(self) -> bool:
        """Whether both stimulus files exist."""
        return all(path.exists() for path in self.stimuli.values())

    def is_finished(self, subject: str) -> bool:
        """Whether all that the tables need of this subject exists."""
        endings = [".json"] if self.no_pictures else [".json", "-pictures.json"]
        return all(self.file(subject, preset, ending).exists() for preset in PRESETS for ending in endings)


def make_plan(data: Path, out: Path, settings: ReproductionSettings) -> Plan:
    """Find the subjects, the images and the features in the folder `data`."""
    if missing := [folder for folder in (data, settings.images) if folder and not folder.is_dir()]:
        raise InputError(f"There is no folder {missing[0]}.")
    subjects, images = _subjects(data, out, settings.subjects), _images(settings.images or data, out)
    stimuli = _given_stimuli(data, settings)
    if (settings.images and not images) or (not stimuli and len(images) < len(_IMAGE_FOLDERS)):
        raise InputError(
            f"{settings.images or data} needs the folders training_images and test_images. Name the folder that "
            "holds them with --images, or give features with --stimuli and --gallery."
        )
    no_pictures = None
    if settings.pictures is None:
        no_pictures = "it was turned off"
    elif "test" not in images:
        no_pictures = "there is no test_images folder to score against (--images)"
    elif stimuli and set(unit_length(Stimuli.load(stimuli["train"]))) & set(PAPER_MODALITIES):
        no_pictures = "the features have unit length, and the generator's adapter needs raw ones"
    ours = {split: out / f"{split}-stimuli.safetensors" for split in _IMAGE_FOLDERS}
    return Plan(settings, out, subjects, images, stimuli or ours, not stimuli, no_pictures)


def _folders(root: Path, out: Path, depth: int = 3) -> Iterator[Path]:
    """The folders under `root`, but none inside a subject, a set of images, the output, or another reproduction."""
    for path in sorted(root.iterdir()):
        if (
            path.is_dir()
            and not path.name.startswith((".", "__MACOSX"))
            and path != out
            and not (path / RECORD).exists()
        ):
            yield path
            if depth > 1 and not _SUBJECT.fullmatch(path.name) and path.name not in _IMAGE_FOLDERS.values():
                yield from _folders(path, out, depth - 1)


def _inner(folder: Path) -> Path:
    """Unpacking sub-01.zip into a folder of its own gives sub-01/sub-01."""
    return folder / folder.name if (folder / folder.name).is_dir() else folder


def _subjects(data: Path, out: Path, wanted: Sequence[str] | None) -> dict[str, Path]:
    folders = [path for path in _folders(data, out) if _SUBJECT.fullmatch(path.name)]
    if not folders:
        raise InputError(f"{data} holds no sub-XX folder. Name the folder above THINGS-EEG2's subjects.")
    parents = {folder.parent for folder in folders}
    home, *others = [data] if data in parents else sorted(parents)  # a BIDS root also has subjects under derivatives
    if others:
        raise InputError(
            f"There are subjects in {home} and in {others[0]}. Name one of these as DATA_DIR, and the folder with the "
            "images with --images."
        )
    found = {folder.name: _inner(folder) for folder in folders if folder.parent == home}
    names = [f"sub-{int(name):02}" if name.isdecimal() else name for name in wanted or found]
    if missing := [name for name in names if name not in found]:
        raise InputError(f"{home} has no {missing[0]}. It has {', '.join(found)}.")
    return {name: folder for name, folder in found.items() if name in names}


def _images(root: Path, out: Path) -> dict[str, Path]:
    folders, found = [root, *_folders(root, out)], {}
    for split, name in _IMAGE_FOLDERS.items():
        matches = sorted({_inner(folder) for folder in folders if folder.name == name})
        if len(matches) > 1:
            raise InputError(f"There are both {matches[0]} and {matches[1]}. Choose their parent with --images.")
        if matches:
            found[split] = matches[0]
    return found


def _given_stimuli(data: Path, settings: ReproductionSettings) -> dict[str, Path]:
    """The stimulus files that the user names, or else those that lie in `data`, as `simulate` leaves them."""
    embedding_options = settings.backbone or settings.captioner or settings.depth_model
    if settings.stimuli and settings.gallery and not embedding_options:
        return {"train": settings.stimuli, "test": settings.gallery}
    if settings.stimuli or settings.gallery:
        raise InputError(
            "Give both --stimuli, for the training images, and --gallery, for the test images. Nothing is then "
            "embedded, so leave out --backbone, --captioner and --depth-model."
        )
    beside = {split: data / f"{split}-stimuli.safetensors" for split in _IMAGE_FOLDERS}
    if embedding_options or not all(path.exists() for path in beside.values()):
        return {}
    log.info("Using the features in %s and %s.", *beside.values())
    return beside


def check_files(plan: Plan) -> None:
    """Refuse a missing split or session, a download that was cut short, features that do not fit, and a full disk."""
    advice = "Download it again, or choose the other subjects with --subjects."
    for subject in plan.subjects.values():
        train, test = (things.files_in(subject, split) for split in _IMAGE_FOLDERS)
        unpaired = {file.parent for file in train} ^ {file.parent for file in test}
        if not train or not test or unpaired:
            raise InputError(
                f"{min(unpaired) if train and test else subject} needs a training and a test file. {advice}"
            )
        if cut := [file for file in (*train, *test) if not _is_whole(file)]:
            raise InputError(f"{cut[0]} is cut short. {advice}")
    images = {split: [picture.id for picture in list_pictures(folder)] for split, folder in plan.images.items()}
    ids = images if plan.embeds else _ids_in_stimuli(plan)
    if not plan.no_pictures and (missing := set(ids["test"]) - set(images["test"])):
        raise InputError(f"{plan.images['test']} has no picture for the test id {min(missing)}. Unpack it again.")
    _check_disk(plan, len(ids["train"]), len(ids["test"]))


def _is_whole(file: Path) -> bool:
    if not file.stat().st_size or file.suffix not in (".npy", ".pt") or zipfile.is_zipfile(file):
        return bool(file.stat().st_size)
    with file.open("rb") as content:
        content.seek(-1, os.SEEK_END)
        return content.read() == b"."  # the last byte of every pickle


def _ids_in_stimuli(plan: Plan) -> dict[str, list[str]]:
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
    """By generous bounds: an image's embeddings take 21 kB and their making 150, a model's networks 250 MB."""
    sizes = {".safetensors": 250e6 + n_train * 21e3, "-pictures.json": 0 if plan.no_pictures else n_test * 600e3}
    files = [(plan.file(s, p, ending), size) for s in plan.subjects for p in PRESETS for ending, size in sizes.items()]
    needed = sum(size for file, size in files if not file.exists())
    needed += 0 if plan.is_embedded() else (n_train + n_test) * (21e3 + 150e3)
    nearest = next(folder for folder in (plan.out, *plan.out.parents) if folder.exists())
    if (free := shutil.disk_usage(nearest).free) < needed:
        raise InputError(
            f"The results may take {needed / 1e9:.1f} GB, and {nearest} has {free / 1e9:.1f} GB free. "
            "Free some, choose another -o, or take fewer --subjects."
        )
