"""What made a modality, as text: the backbone's name, then `key=value` details, with no space inside either.

A backbone in a folder is named by a digest of its files. It keeps its name when it moves and loses it when it changes.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from cogstream.stream.errors import InputError

DEFAULT = "open_clip:ViT-H-14/laion2b_s32b_b79k"
_MODEL_FILES = (".json", ".safetensors", ".bin", ".pth")


@dataclass(frozen=True)
class Weights:
    library: str  # open_clip or transformers
    id: str  # on the hub, or the digest of `folder`
    folder: Path | None = None

    @classmethod
    def find(cls, spec: str | Path) -> "Weights":
        library, _, place = str(spec).partition(":")
        if library not in ("open_clip", "transformers"):
            library, place = "", str(spec)
        folder = Path(place.removeprefix("local-dir:")).expanduser()
        if place and folder.is_dir():
            library = library or ("open_clip" if (folder / "open_clip_config.json").exists() else "transformers")
            return cls(library, f"sha256:{_digest(folder)}", folder.resolve())
        if not place or " " in place or place.startswith(("local-dir:", ".", "~")) or folder.is_absolute():
            raise InputError(f"{str(spec)!r} is neither a folder nor the name of a model, such as {DEFAULT}.")
        return cls(library or "transformers", place)

    @property
    def name(self) -> str:
        return f"{self.library}:{self.id}"

    @property
    def place(self) -> str:
        return str(self.folder or self.id)


@dataclass(frozen=True)
class Source:
    backbone: str
    details: Mapping[str, str]

    @classmethod
    def parse(cls, text: str) -> "Source":
        backbone, *details = text.split(" ")
        return cls(backbone, {key: unquote(value) for key, _, value in (part.partition("=") for part in details)})

    def __str__(self) -> str:
        return " ".join([self.backbone, *(f"{key}={quote(value, '/:')}" for key, value in self.details.items())])


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if path.suffix in _MODEL_FILES and not path.name.startswith("."):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
