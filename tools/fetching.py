"""The weights that each use needs: fetching them ahead, and carrying them to a machine with no internet."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cogstream.decoder.pictures.repositories import generator_downloads
from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.decoder.runtime.weights import Download, fetch, hub_cache, torch_cache
from cogstream.stream.errors import InputError
from cogstream.stream.files import atomic
from cogstream.stream.terminal import track

if TYPE_CHECKING:
    from cogstream.train.targets.recipe import EmbedSettings

DEMO_BACKBONE = "facebook/dinov2-small"


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What is going to be done: embedding pictures, generating them, scoring those, and auditing with pictures."""

    embedding: "Sequence[EmbedSettings]" = ()
    pictures: PictureSettings | None = None
    on_gpu: bool | None = None  # where pictures will be made, since the default decoder depends on it; None for either
    scores: bool = False
    audit: bool = False

    def downloads(self) -> list[Download]:
        found: list[Download] = []
        for settings in self.embedding:
            from cogstream.train.targets.recipe import plan

            found += [download for recipe in plan(settings) for download in recipe.downloads()]
        if self.pictures:
            found += generator_downloads(self.pictures, self.on_gpu)
        if self.scores:
            from cogstream.train.picture_scores import scoring_downloads

            found += scoring_downloads()
        if self.audit:
            from cogstream.train.audit.joint import encoder_download

            found.append(encoder_download())
        return list(dict.fromkeys(found))

    def fetch(self) -> None:
        fetch(self.downloads())
        fetch(self.downloads())  # a backbone that turns out to have a text tower brings more


def demo_embedding(backbone: str | None) -> "EmbedSettings":
    from cogstream.train.targets.recipe import EmbedSettings

    return EmbedSettings(backbone=backbone, modalities=["image", "layout"])


def fetch_for_demo(backbone: str | None, pictures: PictureSettings | None) -> None:
    """Fetch all that the demo needs. A `backbone` of None is ViT-H/14, and `pictures` come with `--generate`."""
    check_ready(embedding=demo_embedding(backbone), pictures=pictures, device=pictures.device if pictures else None)


def check_ready(
    *,
    embedding: "EmbedSettings | bool" = False,
    pictures: PictureSettings | None = None,
    scores: bool = False,
    device: str | None = None,
) -> None:
    """Before long work: refuse a GPU that was named and would not do, and fetch the weights that are missing."""
    from cogstream.decoder.pictures.renderer import device_for_pictures
    from cogstream.decoder.runtime.device import choose_device
    from cogstream.train.targets.recipe import EmbedSettings

    if embedding is True:
        embedding = EmbedSettings()
    chosen = device_for_pictures(pictures.sdxl, device) if pictures else choose_device(device)
    embeddings = [embedding] if embedding else []
    Needs(embedding=embeddings, pictures=pictures, on_gpu=chosen.type != "cpu", scores=scores).fetch()


def copy_to(folder: Path, downloads: Iterable[Download]) -> None:
    """Copy cached weights into `folder` as plain files. The hub's cache is made of links, which USB sticks lose."""
    names = {cache: name for name, cache in _caches().items()}
    copies = {}
    for download in downloads:
        for file in download.cached_files():
            copies[file] = folder / names[download.cache] / file.relative_to(download.cache)
    _copy(copies)


def copy_from(folder: Path) -> list[Path]:
    """Put what `copy_to` left in `folder` into this machine's caches, and return the files there."""
    copies: dict[Path, Path] = {}
    for name, cache in _caches().items():
        files = [path for path in (folder / name).rglob("*") if path.is_file()]
        copies |= {file: cache / file.relative_to(folder / name) for file in files}
    if not copies:
        raise InputError(f"{folder} holds no weights. Give the folder that `cogstream fetch --to` wrote.")
    _copy(copies)
    return list(copies.values())


def _caches() -> dict[str, Path]:
    return {"huggingface": hub_cache(), "torch": torch_cache()}


def _copy(copies: dict[Path, Path]) -> None:
    """The smallest first, and each whole or not at all, so that a copy that was stopped is never taken for whole."""
    for source in track(sorted(copies, key=lambda file: file.stat().st_size), "Copying"):
        target = copies[source]
        if target.is_file() and target.stat().st_size == source.stat().st_size:
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic(target) as scratch:
            shutil.copyfile(source, scratch)
