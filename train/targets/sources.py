"""Which pretrained network is meant, and where its files are.

One on the hub is known by its name and commit. One in a folder is known by a digest of its files, so it keeps its name
when it moves and loses it when it changes.
"""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cogstream.decoder.runtime.weights import Repository
from cogstream.decoder.stimuli import Provenance
from cogstream.stream.errors import InputError

__all__ = ["CAPTIONER", "DEFAULT", "DEPTH_MODEL", "Provenance", "Weights", "locate"]

DEFAULT = "open_clip:ViT-H-14/laion2b_s32b_b79k"
CAPTIONER = "Salesforce/blip2-opt-2.7b"
DEPTH_MODEL = "LiheYoung/depth-anything-base-hf"

_DEFAULT_REPOSITORY = "laion/CLIP-ViT-H-14-laion2B-s32B-b79K"  # open_clip knows, but takes seconds to import
_MODEL_FILES = (".json", ".safetensors", ".bin", ".pth")
_OPEN_CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_TRANSFORMERS_WEIGHTS = (
    "model.safetensors", "model-*-of-*.safetensors", "pytorch_model.bin", "pytorch_model-*-of-*.bin",
)  # fmt: skip
_PROCESSOR = ("preprocessor_config.json", "processor_config.json")
_VOCABULARY = ("tokenizer.json", "vocab.*", "*.model")
_TOKENIZER = (*_VOCABULARY, "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt")


@dataclass(frozen=True)
class Weights:
    """One pretrained network."""

    library: str  # open_clip or transformers
    id: str  # on the hub, or the digest of `folder`
    folder: Path | None = None
    revision: str | None = None  # the commit on the hub, where it is known

    @classmethod
    def find(cls, spec: str | Path, revision: str | None = None) -> "Weights":
        """From a name as `--backbone` takes it. It opens no connection."""
        library, _, place = str(spec).partition(":")
        if library not in ("open_clip", "transformers"):
            library, place = "", str(spec)
        folder = Path(place.removeprefix("local-dir:")).expanduser()
        if place and folder.is_dir():
            library = library or ("open_clip" if (folder / "open_clip_config.json").exists() else "transformers")
            return cls(library, f"sha256:{_digest(folder)}", folder.resolve())
        meant_as_folder = " " in place or place.startswith(("local-dir:", ".", "~")) or folder.is_absolute()
        if not place or meant_as_folder:
            raise InputError(f"{str(spec)!r} is neither a folder nor the name of a model, such as {DEFAULT}.")
        return cls(library or "transformers", place, revision=revision)

    @property
    def name(self) -> str:
        """As a stimulus file records it."""
        return f"{self.library}:{self.id}"

    @property
    def place(self) -> str:
        """As the user knows it."""
        return str(self.folder or self.id)

    @property
    def key(self) -> str:
        """Differs whenever the weights may."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    def open_clip_tag(self) -> dict[str, Any] | None:
        """open_clip's own entry for a name that reads MODEL/TAG: where the weights are, and their preprocessing."""
        if self.library != "open_clip" or self.folder or self.id.startswith("hf-hub:"):
            return None
        import open_clip

        model, _, tag = self.id.partition("/")
        if (model, tag) not in open_clip.list_pretrained():
            tags = ", ".join(known for name, known in open_clip.list_pretrained() if name == model)
            hint = f"{model} has the tags {tags}" if tags else "`open_clip.list_pretrained()` lists them"
            raise InputError(f"open_clip has no weights {self.id!r}. Write MODEL/TAG, as in {DEFAULT}; {hint}.")
        return dict(open_clip.get_pretrained_cfg(model, tag))

    def repository(self, use: str = "embed", *, tokenizer: bool = False) -> Repository:
        """The files on the hub, for weights that are not in a `folder`."""
        if self.name == DEFAULT:
            return Repository(_DEFAULT_REPOSITORY, use, (_OPEN_CLIP_WEIGHTS,), (), self.revision)
        if tag := self.open_clip_tag():
            name, _, file = tag["hf_hub"].rpartition("/")
            forms = (f"{Path(file).stem}.safetensors", file) if file else _OPEN_CLIP_WEIGHTS
            return Repository(name, use, (forms,), (), self.revision)
        if self.library == "open_clip":
            parts = (("open_clip_config.json",), _OPEN_CLIP_WEIGHTS)
            return Repository(self.id.removeprefix("hf-hub:"), use, parts, _TOKENIZER, self.revision)
        needed: list[tuple[str, ...]] = [("config.json",)]
        if not self.id.startswith("timm/"):  # whose preprocessing is in their config
            needed.append(_PROCESSOR)
        if tokenizer:
            needed.append(_VOCABULARY)
        extras = (*_PROCESSOR, *_TOKENIZER, "generation_config.json", "chat_template.*", "*.index.json")
        return Repository(self.id, use, (*needed, _TRANSFORMERS_WEIGHTS), extras, self.revision)

    def local_folder(self) -> Path:
        """Where the files are, once they have been fetched if need be."""
        return self.folder or self.repository().folder()

    def at_its_commit(self) -> "Weights":
        """The same, with the `revision` that is in use on this machine."""
        return self if self.folder else replace(self, revision=self.local_folder().name)

    def has_text_tower(self) -> bool:
        """False for a transformers model that is not on this machine yet."""
        if self.library == "open_clip":
            return True
        folders = [self.folder] if self.folder else self.repository().snapshots()
        return any(b'"text_config"' in file.read_bytes() for folder in folders for file in folder.glob("config.json"))

    def details(self, role: str) -> dict[str, str]:
        """What a source records of the network that had this `role`."""
        return {role: self.place} | ({f"{role}-revision": self.revision} if self.revision else {})


def locate(source: Provenance, given: str | Path | None = None) -> Weights:
    """The backbone of `source`: where the user says that it is now, or else where it was."""
    name, folder = source.backbone, source.details.get("folder")
    library, _, id_ = name.partition(":")
    if given is None and id_.startswith("sha256:"):
        if not folder or not Path(folder).is_dir():
            raise InputError(f"The model's backbone was in a folder ({folder or name}). Name a copy with --backbone.")
        given = f"{library}:{folder}"
    weights = Weights.find(given or name, source.details.get("revision"))
    if weights.name != name:
        raise InputError(
            f"The model was trained on {name}, but {weights.place} is {weights.name}. "
            "Leave out --backbone, or name an unchanged copy of the model's."
        )
    return weights


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if path.suffix in _MODEL_FILES and not path.name.startswith("."):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
