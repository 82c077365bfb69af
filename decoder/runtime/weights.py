"""Getting pretrained weights onto this machine. Everything that cogstream downloads goes through `fetch`.

Weights that are in the cache are used with no connection at all. For the rest, the sizes are stated before anything is
downloaded, and a server that does not answer is given up within seconds.
"""

import logging
import re
import shutil
import threading
import time
import urllib.request
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Protocol

from cogstream.stream.errors import InputError
from cogstream.stream.terminal import brief

log = logging.getLogger(__name__)

PATIENCE = 8.0  # seconds for a server to say what it has. A firewall that drops packets never says no


@dataclass(frozen=True)
class Offer:
    """What a server has of the files that are missing here: their `size` in bytes, and the call that gets them."""

    size: int
    download: Callable[[], object]


class Download(Protocol):
    """The files of one network."""

    @property
    def name(self) -> str: ...

    @property
    def use(self) -> str:
        """The arguments that make `cogstream fetch` get it."""

    @property
    def cache(self) -> Path:
        """The folder that it is kept under."""

    def cached_files(self) -> list[Path]:
        """All of its files, or none if one that is needed is missing."""

    def look_up(self) -> Offer: ...


def fetch(downloads: Iterable[Download]) -> None:
    """Download whichever of these are not in the cache yet."""
    offers = look_up_missing(downloads)
    if not offers:
        return
    total = sum(offer.size for offer in offers.values())
    lines = [f"{size_text(offer.size):>10}  {download.name}" for download, offer in offers.items()]
    log.info("Downloading %s, once:\n%s", size_text(total), "\n".join(lines))
    for cache in {download.cache for download in offers}:
        _check_room(cache, sum(offer.size for download, offer in offers.items() if download.cache == cache))
    for download, offer in offers.items():
        try:
            offer.download()
        except Exception as error:  # the hub's client, its transports and urllib share no exception class
            raise _cannot_download(download, brief(error), offers) from error


def look_up_missing(downloads: Iterable[Download]) -> dict[Download, Offer]:
    """An offer for each download that is not in the cache. The servers are asked all at once."""
    missing = [download for download in dict.fromkeys(downloads) if not download.cached_files()]
    answers = {download: _start(download.look_up) for download in missing}
    deadline, offers = time.monotonic() + PATIENCE, {}
    for download, answer in answers.items():
        try:
            offers[download] = answer.result(max(0, deadline - time.monotonic()))
        except TimeoutError as error:
            raise _cannot_download(download, f"no answer in {PATIENCE:g} s", missing) from error
        except InputError:
            raise
        except Exception as error:
            raise _cannot_download(download, brief(error), missing) from error
    return offers


def size_text(size: int) -> str:
    """In the decimal units that the hub shows."""
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def size_of(files: Sequence[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _start(look_up: Callable[[], Offer]) -> Future[Offer]:
    """Run it in a thread that can be abandoned: a socket's timeout covers neither DNS nor a host's other addresses."""
    answer: Future[Offer] = Future()

    def run() -> None:
        try:
            answer.set_result(look_up())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return answer


def _check_room(cache: Path, size: int) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(cache).free
    if free < size:
        raise InputError(
            f"The weights take {size_text(size)}, and {cache} has {size_text(free)} free. "
            "Make room, or point HF_HOME and TORCH_HOME at folders on another disk."
        )


def _cannot_download(download: Download, cause: str, missing: Iterable[Download]) -> InputError:
    """The advice covers all that is `missing`, so that one trip is enough."""
    commands = " and ".join(dict.fromkeys(f"`cogstream fetch {each.use} --to DIR`" for each in missing))
    return InputError(
        f"{download.name} is not on this machine and cannot be downloaded ({cause}). Check the name and the "
        f"connection, or carry it over: run {commands} on a machine with internet, and then "
        "`cogstream fetch --from DIR` here."
    )


# MERGED: The two places that weights come from: a repository on the Hugging Face hub, and a plain address.
#
# Both are kept in their libraries' usual caches, so what other programs have downloaded is found, and the reverse.

# The commits that cogstream has been run with. Any other repository is taken as it is when it is first fetched.
PINNED = {"facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056"}

Forms = tuple[str, ...]  # patterns for the forms that one needed part may take, the best first


def hub_cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def torch_cache() -> Path:
    import torch.hub

    return Path(torch.hub.get_dir(), "checkpoints")


@dataclass(frozen=True)
class Repository:
    """The files that are used of the hub's repository `name`: one form of each of the `needed`, and any `extras`.

    Extras are small files that only some models have. They are downloaded first, so a download is whole once all that
    is needed is there.
    """

    name: str
    use: str = field(compare=False)
    needed: tuple[Forms, ...]
    extras: tuple[str, ...] = ()
    revision: str | None = None  # a commit

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", self.name):
            raise InputError(f"{self.name!r} is neither a file, a folder nor a hub id, which reads OWNER/NAME.")
        if self.revision and not re.fullmatch("[0-9a-f]{40}", self.revision):
            raise InputError(f"{self.revision!r} is not a commit of {self.name}, which has 40 hexadecimal digits.")

    @property
    def cache(self) -> Path:
        return hub_cache()

    def folder(self) -> Path:
        """Where the files are, once they have been fetched if need be. The folder's name is their commit."""
        fetch([self])
        folder = self.cached_folder()
        if folder is None:
            raise InputError(f"The files of {self.name} have gone from {self.cache}. Run the command again.")
        return folder

    def cached_folder(self) -> Path | None:
        return next((folder for folder in self._snapshots() if self._choose(_files_in(folder))), None)

    def cached_files(self) -> list[Path]:
        folder = self.cached_folder()
        return [folder / file for file in self._choose(_files_in(folder))] if folder else []

    def look_up(self) -> Offer:
        from huggingface_hub import HfApi, hf_hub_download
        from huggingface_hub.hf_api import RepoFile

        hub = HfApi()
        commit = hub.model_info(self.name, revision=self._commit).sha
        tree = hub.list_repo_tree(self.name, revision=commit, recursive=True)
        sizes = {entry.path: entry.size for entry in tree if isinstance(entry, RepoFile)}
        for forms in self.needed:
            if not _best_form(forms, sizes):
                raise InputError(f"{self.name} has no {' or '.join(forms)}. Name a model of the right kind.")
        here = _files_in(self._home / "snapshots" / str(commit))
        missing = [file for file in self._choose(sizes) if file not in here]

        def download() -> None:
            for file in missing:
                hf_hub_download(self.name, file, revision=commit)  # with a progress bar on a terminal

        return Offer(sum(sizes[file] for file in missing), download)

    @property
    def _commit(self) -> str | None:
        return self.revision or PINNED.get(self.name)

    @property
    def _home(self) -> Path:
        return self.cache / f"models--{self.name.replace('/', '--')}"

    def _snapshots(self) -> list[Path]:
        """The cached commits that would do. The oldest comes first, so that a later download changes nothing."""
        return sorted(self._home.glob(f"snapshots/{self._commit or '*'}"), key=lambda folder: folder.stat().st_mtime)

    def _choose(self, files: Collection[str]) -> list[str]:
        """Those of `files` that are used, in the order of their download, or none if a needed part is missing."""
        parts = [_best_form(forms, files) for forms in self.needed]
        if not all(parts):
            return []
        needed = [file for part in parts for file in part]
        extras = {file for pattern in self.extras for file in _matching(pattern, files)}
        return [*sorted(extras.difference(needed)), *needed]


@dataclass(frozen=True)
class Checkpoint:
    """One file at the address `name`."""

    name: str
    use: str

    @property
    def cache(self) -> Path:
        return torch_cache()

    def file(self) -> Path:
        """Where it is, once it has been fetched if need be."""
        fetch([self])
        return self._path

    def cached_files(self) -> list[Path]:
        return [self._path] if self._path.is_file() else []

    def look_up(self) -> Offer:
        import torch.hub

        with urllib.request.urlopen(urllib.request.Request(self.name, method="HEAD")) as response:
            size = int(response.headers.get("Content-Length", 0))

        def download() -> None:
            torch.hub.download_url_to_file(self.name, str(self._path))
            if self._path.stat().st_size < size:  # torch takes a dropped connection for the end of the file
                self._path.unlink()
                raise ConnectionError("the download was cut short")

        return Offer(size, download)

    @property
    def _path(self) -> Path:
        return self.cache / self.name.rpartition("/")[2]


def _files_in(folder: Path) -> set[str]:
    """A link whose target has gone, as in a cache that was badly copied, is no file."""
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def _matching(pattern: str, files: Collection[str]) -> list[str]:
    return sorted(file for file in files if fnmatchcase(file, pattern) and file.count("/") == pattern.count("/"))


def _best_form(forms: Forms, files: Collection[str]) -> list[str]:
    """The files of the first form that is whole. Weights that are split, as `-00001-of-00002`, need every piece."""
    for pattern in forms:
        found = _matching(pattern, files)
        if not found:
            continue
        split = re.search(r"-of-(\d+)", found[0])
        if split is None or len(found) == int(split[1]):
            return found
    return []
