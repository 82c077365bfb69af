"""What to embed, and with which networks: from the user's options and files, or from a trained model's `sources`."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cogstream.decoder.runtime.tensors import read_metadata
from cogstream.decoder.runtime.weights import Repository
from cogstream.decoder.stimuli import Provenance
from cogstream.stream.errors import InputError
from cogstream.stream.markers import parse
from cogstream.stream.pictures import Picture, file_key, read_table, read_text
from cogstream.train.targets.networks import LAYOUT_RECIPE
from cogstream.train.targets.sources import CAPTIONER, DEFAULT, DEPTH_MODEL, Weights, locate

log = logging.getLogger(__name__)

MODALITIES = ("image", "text", "depth", "layout")
_LONGEST_WORD = 200  # characters. A longer line means that the file is no word list


@dataclass(frozen=True, kw_only=True)
class EmbedSettings:
    """The options of `cogstream embed`. None stands for the default. `texts` are the captions or words, if given."""

    backbone: str | Path | None = None
    modalities: Sequence[str] | None = None
    like: str | Path | None = None
    texts: Sequence[str] | None = None
    captioner: str | Path | None = None
    depth_model: str | Path | None = None
    layer: int | None = None


@dataclass(frozen=True)
class Recipe:
    """One backbone's work: its `settings`, and the networks that those name."""

    settings: EmbedSettings
    backbone: Weights
    captioner: Weights
    depth_model: Weights

    def modalities(self, has_text_tower: bool) -> Sequence[str]:
        """What to make. Without a text tower the default is image, layout, and what other options ask for."""
        given = self.settings
        unwanted = {"text": not (given.texts or given.captioner), "depth": not given.depth_model}
        return given.modalities or [name for name in MODALITIES if has_text_tower or not unwanted.get(name)]

    def downloads(self) -> list[Repository]:
        """What it needs from the hub, as far as can be told before the backbone is here."""
        has_text_tower, given = self.backbone.has_text_tower(), self.settings
        needs_tokenizer = {self.backbone: has_text_tower}
        if "depth" in self.modalities(has_text_tower):
            needs_tokenizer[self.depth_model] = False
        if "text" in self.modalities(has_text_tower) and has_text_tower and not given.texts:
            needs_tokenizer[self.captioner] = True
        options = {
            "--like": given.like,
            "--backbone": given.backbone,
            "--modalities": ",".join(given.modalities or ()),
            "--captioner": given.captioner,
            "--depth-model": given.depth_model,
        }
        use = " ".join(["embed", *(f"{option} {value}" for option, value in options.items() if value)])
        return [each.repository(use, tokenizer=needs) for each, needs in needs_tokenizer.items() if not each.folder]


def plan(settings: EmbedSettings) -> list[Recipe]:
    """One recipe, or with `like` one for each backbone of that model."""
    modalities = settings.modalities
    if modalities is not None and (not modalities or set(modalities) - set(MODALITIES)):
        raise InputError(f"Cannot make the modalities {','.join(modalities)!r}. Choose from {', '.join(MODALITIES)}.")
    if settings.texts and settings.captioner:
        raise InputError("Give --captions or --captioner, not both.")
    if settings.like is None:
        return [_recipe(settings, Weights.find(settings.backbone or DEFAULT), {})]
    sources, recipes = _read_sources(Path(settings.like), modalities), []
    for name in dict.fromkeys(source.backbone for source in sources.values()):
        own = [modality for modality in sources if sources[modality].backbone == name]
        details = {key: value for modality in own for key, value in sources[modality].details.items()}
        if "captions" in details and not (settings.texts or settings.captioner):
            raise InputError("The model learnt captions from a file. Give --captions, --captioner or --modalities.")
        layer = _layer_of(details, settings.layer) if "layout" in own else settings.layer
        backbone = locate(Provenance(name, details), settings.backbone)
        recipes.append(_recipe(replace(settings, modalities=own, layer=layer), backbone, details))
    return recipes


def _recipe(settings: EmbedSettings, backbone: Weights, details: Mapping[str, str]) -> Recipe:
    """Each network is the user's, or else the one that a model's source records in `details`, or else the default."""

    def find(role: str, given: str | Path | None, default: str) -> Weights:
        if given or (role == "captioner" and settings.texts):
            return Weights.find(given or default)
        return Weights.find(details.get(role, default), details.get(f"{role}-revision"))

    captioner = find("captioner", settings.captioner, CAPTIONER)
    return Recipe(settings, backbone, captioner, find("depth-model", settings.depth_model, DEPTH_MODEL))


def _layer_of(details: Mapping[str, str], given: int | None) -> int:
    """Two `layout` embeddings can be compared only if they were made in the very same way."""
    layer = details.get("layer", "")
    if details.get("grid") != LAYOUT_RECIPE or not layer.isdecimal():
        raise InputError("The model's layout was made in another way. Leave layout out of --modalities.")
    if given not in (None, int(layer)):
        raise InputError(f"The model's layout is that of layer {layer}. Leave out --layer.")
    return int(layer)


def _read_sources(model: Path, modalities: Sequence[str] | None) -> dict[str, Provenance]:
    """The sources of a model or stimulus file: those of `modalities`, or else all that `embed` can make."""
    metadata = read_metadata(model, "model")
    try:
        known = {name: Provenance.parse(text) for name, text in json.loads(metadata.get("sources", "{}")).items()}
    except (ValueError, AttributeError) as error:
        raise InputError(f"The `sources` in {model} are damaged. Name a --backbone instead of --like.") from error
    usable = [name for name in MODALITIES if name in known]
    if not usable:
        raise InputError(f"{model} names no backbone, so there is none to copy. Train it with --stimuli from `embed`.")
    if lacking := [name for name in modalities or () if name not in known]:
        raise InputError(
            f"{model} has no {lacking[0]} modality, only {', '.join(usable)}, so it could not use that gallery. "
            f"Train one on stimuli that have {lacking[0]}."
        )
    if modalities is None and (others := known.keys() - usable):
        log.warning("Leaving out %s, which `embed` does not make.", ", ".join(sorted(others)))
    return {name: known[name] for name in modalities or usable}


def read_words(path: str | Path) -> list[str]:
    """One word or phrase a line, without the quotes and separators that a spreadsheet leaves. Repeats are dropped."""
    words: dict[str, str] = {}
    for number, line in enumerate(read_text(Path(path)).splitlines(), 1):
        word = " ".join(line.split()).strip('",; ')
        if len(word) > _LONGEST_WORD or "\0" in word:
            raise InputError(f"{path}, line {number} is not a word or short phrase. Put one on each line, in UTF-8.")
        if word:
            words.setdefault(word.casefold(), word)
    if len(words) < 2:
        raise InputError(f"{path} holds fewer than two words to choose between. Put one on each line.")
    return list(words.values())


def read_captions(path: str | Path, pictures: Sequence[Picture]) -> dict[str, str]:
    """The caption for each picture's id, from a table with the columns `caption` and `file` or `id`.

    A file may be named by any ending of its path that fits one picture. Rows for other pictures are ignored.
    """
    rows = read_table(Path(path), ["file", "id"], ["caption"])
    by_file = any(row.get("file") for row in rows.values())
    table: dict[str, str] = {}
    for line, row in rows.items():
        key = file_key(row["file"]) if by_file else parse(row.get("id", "")).id
        caption = " ".join(row["caption"].split())
        if caption and table.setdefault(key, caption) != caption:
            raise InputError(f"{path}, line {line} gives {key!r} a second caption. Keep one.")
    owners: dict[str, Picture] = {}
    for picture in pictures:
        keys = _endings(picture.path) if by_file else [parse(picture.id).id]
        found = next((key for key in keys if key in table), None)
        if found is None:
            raise InputError(f"{path} has no caption for {picture.path} (id {picture.id!r}). Add a row for it.")
        if (other := owners.setdefault(found, picture)) != picture:
            raise InputError(f"In {path}, {found!r} fits both {other.path} and {picture.path}. Add their folders.")
    return {picture.id: table[key] for key, picture in owners.items()}


def _endings(path: Path) -> list[str]:
    parts = path.absolute().parts
    return [file_key(str(Path(*parts[start:]))) for start in range(len(parts))]
