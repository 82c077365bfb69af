"""Pretrained weights: finding them in the usual caches, and downloading those that are missing.

Cached weights are used with no connection at all. For the rest, the sizes are stated before anything is downloaded.
The caches are those of the Hugging Face hub and of torch, so other programs share the files.
"""

import logging
import re
import sys
import urllib.request
from collections.abc import Collection, Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path, PurePosixPath

from cogstream.stream.errors import InputError
from cogstream.stream.terminal import brief

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 8.0  # for a server to list its files. A firewall that drops packets would keep us waiting for minutes
# The commits that cogstream has been tested with. Any other repository is taken as it is at the first download.
PINNED = {"facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056"}


def caches() -> dict[str, Path]:
    """The folders in which the two libraries keep their downloads."""
    import huggingface_hub.constants
    import torch.hub

    return {
        "huggingface": Path(huggingface_hub.constants.HF_HUB_CACHE),
        "torch": Path(torch.hub.get_dir(), "checkpoints"),
    }


@dataclass(frozen=True)
class Repository:
    """The files that we read of a repository on the Hugging Face hub, which often holds many times as much.

    Parameters
    ----------
    name : str
        The hub id, OWNER/NAME.
    use : str
        The arguments with which `cogstream fetch` gets it.
    needed : tuple of tuple of str
        For each part that must be there, patterns for the forms that it may take, the best first.
    extras : tuple of str
        Patterns for small files that only some models have.
    revision : str, optional
        A commit.
    """

    name: str
    use: str = field(compare=False)
    needed: tuple[tuple[str, ...], ...]
    extras: tuple[str, ...] = ()
    revision: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", self.name):
            raise InputError(f"{self.name!r} is neither a file, a folder nor a hub id, which reads OWNER/NAME.")
        if self.revision and not re.fullmatch("[0-9a-f]{40}", self.revision):
            raise InputError(f"{self.revision!r} is not a commit of {self.name}, which has 40 hexadecimal digits.")

    def folder(self) -> Path:
        """The folder with the files, which are downloaded if need be. Its name is their commit."""
        fetch([self])
        return next(iter(self.snapshots()))

    def snapshots(self) -> dict[Path, list[str]]:
        """The folder and files of each cached commit that is whole. The one that was downloaded last comes first."""
        from huggingface_hub.constants import HF_HUB_CACHE

        pattern = f"models--{self.name.replace('/', '--')}/snapshots/{self._commit or '*'}"
        folders = sorted(Path(HF_HUB_CACHE).glob(pattern), key=lambda folder: -folder.stat().st_mtime)
        return {folder: files for folder in folders if (files := self._select(_files_in(folder)))}

    def cached_files(self) -> list[Path]:
        """All of the files, or none if a needed one is missing."""
        return next(([folder / file for file in files] for folder, files in self.snapshots().items()), [])

    def look_up(self) -> dict[str, int]:
        """Ask the hub for the size of each file, in bytes."""
        from huggingface_hub import HfApi

        commit = HfApi().model_info(self.name, revision=self._commit).sha  # unlike the listing, this fails at once
        tree = HfApi().list_repo_tree(self.name, revision=commit, recursive=True)
        sizes = {entry.path: getattr(entry, "size", 0) for entry in tree}
        if lacking := [forms for forms in self.needed if not _best_form(forms, sizes)]:
            raise FileNotFoundError(f"it has no {' or '.join(lacking[0])}")
        return {file: sizes[file] for file in self._select(sizes)}

    def download(self, files: dict[str, int]) -> None:
        """Download `files`, the largest last, so that a download that was stopped never looks whole."""
        from huggingface_hub import snapshot_download

        for batch in filter(None, [sorted(files, key=files.__getitem__)[:-1], list(files)]):
            snapshot_download(self.name, revision=self._commit, allow_patterns=batch)

    @property
    def _commit(self) -> str | None:
        return self.revision or PINNED.get(self.name)

    def _select(self, files: Collection[str]) -> list[str]:
        parts = [_best_form(forms, files) for forms in self.needed]
        extras = [_best_form([pattern], files) for pattern in self.extras]
        return sorted({file for part in parts + extras for file in part}) if all(parts) else []


@dataclass(frozen=True)
class Checkpoint:
    """A torch state dict at the URL `name`. `use` and the methods are as for a `Repository`."""

    name: str
    use: str

    def file(self) -> Path:
        """The file, which is downloaded if need be."""
        fetch([self])
        return self.cached_files()[0]

    def cached_files(self) -> list[Path]:
        """The file, if it is in the cache."""
        return list(caches()["torch"].glob(self.name.rpartition("/")[2]))

    def look_up(self) -> dict[str, int]:
        """Ask the server for the file's size, in bytes."""
        with urllib.request.urlopen(urllib.request.Request(self.name, method="HEAD")) as response:
            return {self.name: int(response.headers.get("Content-Length", 0))}

    def download(self, files: dict[str, int]) -> None:
        """Download the file, and keep it only if it loads: torch takes a dropped connection for its end."""
        from torch.hub import load_state_dict_from_url

        try:
            with redirect_stdout(sys.stderr):
                load_state_dict_from_url(self.name, map_location="cpu", weights_only=True)
        except Exception:
            for file in self.cached_files():
                file.unlink()
            raise


Download = Repository | Checkpoint


def fetch(downloads: Iterable[Download], *, dry_run: bool = False) -> dict[Download, int]:
    """Download whichever of these are not in the cache yet, and return their sizes in bytes.

    With `dry_run`, only ask for the sizes.
    """
    missing = [download for download in dict.fromkeys(downloads) if not download.cached_files()]
    try:
        listings = {}
        for download in missing:
            with ThreadPool(1) as pool:  # it can be abandoned, whereas a socket's timeout does not cover DNS
                listings[download] = pool.apply_async(download.look_up).get(TIMEOUT_SECONDS)
        sizes = {download: sum(files.values()) for download, files in listings.items()}
        if sizes and not dry_run:
            lines = [f"{size_text(size):>10}  {download.name}" for download, size in sizes.items()]
            log.info("Downloading %s, once:\n%s", size_text(sum(sizes.values())), "\n".join(lines))
            for download, files in listings.items():
                download.download(files)
    except Exception as error:  # the hub's client, its transports and urllib share no exception class
        commands = " and ".join(dict.fromkeys(f"`cogstream fetch {each.use} --to DIR`" for each in missing))
        raise InputError(
            f"{download.name} is not on this machine and cannot be downloaded ({brief(error)}). Check the name and "
            f"the connection, or carry it over: run {commands} on a machine with internet, and then "
            "`cogstream fetch --from DIR` here."
        ) from error
    return sizes


def size_text(size: int) -> str:
    """A number of bytes in the decimal units that the hub shows."""
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def size_of(files: Iterable[Path]) -> int:
    """The bytes that `files` take."""
    return sum(file.stat().st_size for file in files)


def _files_in(folder: Path) -> set[str]:
    """A link whose target has gone, as in a cache that was badly copied, is no file."""
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def _best_form(patterns: Iterable[str], files: Collection[str]) -> list[str]:
    """The files of the first pattern that is whole. Weights split as `-00001-of-00002` need every piece."""
    for pattern in patterns:
        found = [file for file in files if PurePosixPath("/", file).match(f"/{pattern}")]
        if found and all(int(n_pieces) == len(found) for n_pieces in re.findall(r"-of-(\d+)", found[0])):
            return found
    return []
