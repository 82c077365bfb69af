"""The stimulus file, which serves for training and as a gallery, and the label that each trial is given.

The file has one row for each stimulus, and one tensor of embeddings for each modality.
"""

import json
import os
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cogstream.decoder.runtime.tensors import read_tensors, write_tensors
from cogstream.stream.errors import InputError
from cogstream.stream.markers import Marker, parse
from cogstream.stream.timing.experiment import flashed
from cogstream.stream.timing.trials import Trial

CLASS = "class"  # the one modality of a model trained without stimuli
ATTENDED, IGNORED = "attended", "ignored"  # the classes of an attention model
Labelling = Literal["markers", "folders", "attention"]
_BLOCK_LAGS = range(5, 11)  # trials; at shorter lags, rules such as "no two targets in a row" also give agreement
_BLOCKED = 0.3  # Cohen's kappa; 25 shuffled trials stay under it


@dataclass(frozen=True)
class Stimuli:
    """Stimuli with their embeddings. An id is the marker that announces one, and a concept is what it shows."""

    ids: Sequence[str]
    concepts: Sequence[str]
    targets: Mapping[str, NDArray[np.float32]]  # modality -> (n, d)
    sources: Mapping[str, str] = field(default_factory=dict)  # modality -> the model that made it

    def __post_init__(self) -> None:
        if not self.ids or not self.targets:
            raise InputError("it holds no stimuli")
        if len(self.rows) < len(self.ids):
            twice = Counter(parse(id_).id for id_ in self.ids).most_common(1)[0][0]
            raise InputError(f"more than one stimulus has the id {twice!r}")
        for modality, rows in self.targets.items():
            if rows.ndim != 2 or len(rows) != len(self.ids) or not rows.size:
                raise InputError(f"{modality!r} has the shape {rows.shape}, not ({len(self.ids)}, d)")
            if not np.isfinite(rows).all():
                raise InputError(f"{modality!r} holds NaN or infinite values")

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def rows(self) -> dict[str, int]:
        """The row of each id, spelled as a parsed marker is: the picture `017` is announced by the marker `17`."""
        return {parse(id_).id: row for row, id_ in enumerate(self.ids)}

    @property
    def concept_of(self) -> dict[str, str]:
        """The concept of each id, spelled as in `rows`."""
        return {id_: self.concepts[row] for id_, row in self.rows.items()}

    @classmethod
    def from_classes(cls, names: Sequence[str]) -> "Stimuli":
        """Classes as stimuli: each one's embedding is its row of the identity matrix."""
        return cls(names, names, {CLASS: np.eye(len(names), dtype=np.float32)})

    def take(self, rows: Sequence[int]) -> "Stimuli":
        """The stimuli of these `rows`."""
        targets = {modality: array[list(rows)] for modality, array in self.targets.items()}
        return Stimuli([self.ids[r] for r in rows], [self.concepts[r] for r in rows], targets, self.sources)

    def metadata(self) -> dict[str, str]:
        """All but the embeddings, as a file stores it."""
        entries = [{"id": id_, "concept": concept} for id_, concept in zip(self.ids, self.concepts, strict=True)]
        return {"stimuli": json.dumps(entries), "sources": json.dumps(dict(self.sources))}

    @classmethod
    def from_metadata(cls, tensors: Mapping[str, NDArray[np.float32]], metadata: Mapping[str, str]) -> "Stimuli":
        """From a file's embeddings and `metadata`."""
        try:
            entries, sources = json.loads(metadata["stimuli"]), dict(json.loads(metadata.get("sources", "{}")))
            ids, concepts = [str(e["id"]) for e in entries], [str(e["concept"]) for e in entries]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError('its metadata has no "stimuli" list of {"id": ..., "concept": ...}') from error
        return cls(ids, concepts, {m: t.astype(np.float32, copy=False) for m, t in tensors.items()}, sources)

    def save(self, path: str | Path) -> None:
        """Write a stimulus file."""
        write_tensors(Path(path), self.targets, self.metadata())

    @classmethod
    def load(cls, path: str | Path) -> "Stimuli":
        """Read a stimulus file."""
        tensors, metadata = read_tensors(Path(path), "stimulus file")
        if "model" in metadata:
            raise InputError(f"{path} is a model, not a stimulus file. Make one with `cogstream embed`.")
        try:
            return cls.from_metadata(tensors, metadata)
        except InputError as error:
            raise InputError(f"{path} is not a usable stimulus file: {error}.") from error


def as_stimuli(given: object, argument: str) -> Stimuli:
    """The `argument` of a public function: a stimulus file, or what is in one."""
    if isinstance(given, str | os.PathLike):
        return Stimuli.load(Path(given))
    if not isinstance(given, Stimuli):
        raise InputError(f"{argument} is the path of a stimulus file or a Stimuli, not {type(given).__name__}.")
    return given


@dataclass(frozen=True)
class Provenance:
    """What made a modality's embeddings. As text it is the backbone, then `key=value` details, with spaces between."""

    backbone: str
    details: Mapping[str, str]

    @classmethod
    def parse(cls, text: str) -> "Provenance":
        """The inverse of `str`."""
        backbone, *pairs = text.split(" ")
        details = {}
        for pair in pairs:
            key, _, value = pair.partition("=")
            details[key] = unquote(value)
        return cls(backbone, details)

    def __str__(self) -> str:
        return " ".join([self.backbone, *(f"{key}={quote(value, '/:')}" for key, value in self.details.items())])


def same_space(modality: str, first: str | None, second: str | None) -> bool:
    """Whether embeddings from these two sources can be compared. What one of them does not record is taken on trust.

    They need the same backbone at the same revision, and for `layout` the same layer and grid too.
    """
    if not first or not second:
        return True
    one, other = Provenance.parse(first), Provenance.parse(second)
    if one.backbone != other.backbone:
        return False
    revisions = {source.details["revision"] for source in (one, other) if "revision" in source.details}
    if len(revisions) > 1:
        return False
    if modality == "layout":
        return {**one.details, "revision": ""} == {**other.details, "revision": ""}
    return True


def label_of(trial: Trial, labelling: Labelling, known: Container[str] = ()) -> str | None:
    """A trial's label: its marker, its marker's folder, or whether it flashed its question's cue. None if unknown.

    A question's markers need not name its stimulus. If only the cue is a `known` id, the cue is the label.
    """
    cue = trial.question.cue if trial.question else None
    if trial.marker is None:
        return None
    if labelling == "attention":
        if cue is None:
            return None
        return ATTENDED if cue in flashed(trial.marker) else IGNORED
    named = named_by(trial.marker, labelling)
    return cue if cue is not None and cue in known and named not in known else named


def named_by(marker: Marker, labelling: Labelling) -> str:
    """The label that a marker gives by itself: its id, or its folder."""
    if labelling == "folders":
        return marker.id.rpartition("/")[0] or marker.id
    return marker.id


def in_blocks(labels: ArrayLike) -> bool:
    """Whether `labels` come in blocks, so that each agrees with those some trials later far more than by chance."""
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(codes) <= 2 * _BLOCK_LAGS[-1]:
        return False
    chance = np.square(counts / len(codes)).sum()
    agreement = np.mean([np.mean(codes[lag:] == codes[:-lag]) for lag in _BLOCK_LAGS])
    return bool(agreement - chance >= _BLOCKED * (1 - chance))
