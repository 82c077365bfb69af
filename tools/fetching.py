"""The weights that each use needs: fetching them ahead, and carrying them to a machine with no internet."""

import json
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.decoder.runtime.weights import Download, caches, fetch
from cogstream.stream.errors import InputError
from cogstream.stream.files import atomic
from cogstream.stream.terminal import track
from cogstream.train.targets.recipe import EmbedSettings, plan

DEMO_BACKBONE = "facebook/dinov2-small"
SIZES = "sizes.json"  # in a carried folder: the bytes that each of its files must have


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What is going to be done: embedding pictures, generating them, scoring those, and auditing with pictures."""

    embedding: Sequence[EmbedSettings] = ()
    pictures: PictureSettings | None = None
    on_gpu: bool | None = None  # where pictures will be made, since the default decoder depends on it; None for either
    scores: bool = False
    audit: bool = False

    def downloads(self) -> list[Download]:
        """The weights for all of that, as far as can be told before the backbones are here."""
        found: list[Download] = [each for given in self.embedding for job in plan(given) for each in job.downloads()]
        if self.pictures:
            found += self.pictures.downloads(self.on_gpu)
        if self.scores:
            from cogstream.train.picture_scores import scoring_downloads

            found += scoring_downloads()
        if self.audit:
            from cogstream.train.audit.networks import encoder_download

            found.append(encoder_download())
        return list(dict.fromkeys(found))

    def fetch(self) -> None:
        """Download what is missing."""
        fetch(self.downloads())
        fetch(self.downloads())  # a backbone that turns out to have a text tower brings more


def demo_embedding(backbone: str | None) -> EmbedSettings:
    """How the demo embeds its pictures. A `backbone` of None is ViT-H/14."""
    return EmbedSettings(backbone=backbone, modalities=["image", "layout"])


def copy_to(folder: Path, downloads: Iterable[Download]) -> None:
    """Copy cached weights into `folder` as plain files. The hub's cache is made of links, which USB sticks lose."""
    copies = {
        file: folder / name / file.relative_to(cache)
        for download in downloads
        for file in download.cached_files()
        for name, cache in caches().items()
        if file.is_relative_to(cache)
    }
    sizes = {copy.relative_to(folder).as_posix(): file.stat().st_size for file, copy in copies.items()}
    folder.mkdir(parents=True, exist_ok=True)
    with atomic(folder / SIZES) as scratch:
        scratch.write_text(json.dumps(_listed_sizes(folder) | sizes, indent=1))
    _copy(copies)


def copy_from(folder: Path) -> list[Path]:
    """Put what `copy_to` left in `folder` into this machine's caches, and return the files there."""
    copies = {
        file: cache / file.relative_to(folder / name)
        for name, cache in caches().items()
        for file in (folder / name).rglob("*")
        if file.is_file()
    }
    if not copies:
        raise InputError(f"{folder} holds no weights. Give the folder that `cogstream fetch --to` wrote.")
    for name, size in _listed_sizes(folder).items():
        if not (folder / name).is_file() or (folder / name).stat().st_size != size:
            raise InputError(f"{folder / name} is missing or cut short, so nothing was taken. Run `fetch --to` again.")
    _copy(copies)
    return list(copies.values())


def _listed_sizes(folder: Path) -> dict[str, int]:
    try:
        return dict(json.loads((folder / SIZES).read_bytes())) if (folder / SIZES).exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{folder / SIZES} is damaged. Delete it, and run `fetch --to` again.") from error


def _copy(copies: dict[Path, Path]) -> None:
    """A name stands for one content, so a file is replaced only by a longer one. Each is copied whole or not at all."""
    for source in track(sorted(copies, key=lambda file: file.stat().st_size), "Copying"):
        target = copies[source]
        if not target.is_file() or target.stat().st_size < source.stat().st_size:
            target.parent.mkdir(parents=True, exist_ok=True)
            with atomic(target) as scratch:
                shutil.copyfile(source, scratch)
