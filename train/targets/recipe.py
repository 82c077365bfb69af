"""Which models make which modalities: from the user's options, or from the `sources` of a trained model."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cogstream.decoder.tensors import read_tensors
from cogstream.stream.errors import InputError
from cogstream.train.targets import layout
from cogstream.train.targets.sources import DEFAULT, Source, Weights

log = logging.getLogger(__name__)

MODALITIES = ("image", "text", "depth", "layout")


@dataclass(frozen=True)
class Recipe:
    """One backbone's work. What is None takes its default."""

    backbone: Weights
    modalities: Sequence[str] | None
    texts: Sequence[str] | None
    captioner: Weights | None
    depth_model: Weights | None
    layer: int | None

    def asks_for(self, modality: str) -> bool:
        return bool(
            {"text": self.texts or self.captioner, "depth": self.depth_model, "layout": self.layer}.get(modality)
        )


def plan(
    backbone: str | Path | None,
    modalities: Sequence[str] | None,
    like: str | Path | None,
    texts: Sequence[str] | None = None,
    captioner: str | Path | None = None,
    depth_model: str | Path | None = None,
    layer: int | None = None,
) -> list[Recipe]:
    if modalities is not None and (not modalities or set(modalities) - set(MODALITIES)):
        raise InputError(f"Cannot make the modalities {','.join(modalities)!r}. Choose from {', '.join(MODALITIES)}.")
    if texts and captioner:
        raise InputError("Give --captions or --captioner, not both.")
    options = modalities, texts, _find(captioner), _find(depth_model), layer
    if like is None:
        return [Recipe(Weights.find(backbone or DEFAULT), *options)]
    groups: dict[str, dict[str, Source]] = {}
    for modality, source in _read_sources(Path(like), modalities).items():
        groups.setdefault(source.backbone, {})[modality] = source
    recipes = []
    for name, sources in groups.items():
        details = {key: value for source in sources.values() for key, value in source.details.items()}
        given = Recipe(locate(name, details.get("folder"), backbone), *options)
        recipes.append(_copy(replace(given, modalities=list(sources)), details))
    return recipes


def _find(spec: str | Path | None) -> Weights | None:
    return Weights.find(spec) if spec else None


def _copy(given: Recipe, details: Mapping[str, str]) -> Recipe:
    """Fill in what the user left open as the model has it. Only `layout` must be the very same to be compared."""
    if not (given.texts or given.captioner):
        if "captions" in details:
            raise InputError("The model learnt captions from a file. Give --captions, --captioner or --modalities.")
        given = replace(given, captioner=_find(details.get("captioner")))
    if "layout" in (given.modalities or ()):
        layer = details.get("layer", "")
        if details.get("grid") != layout.RECIPE or not layer.isdecimal():
            raise InputError("The model's layout was made in another way. Leave layout out of --modalities.")
        if given.layer not in (None, int(layer)):
            raise InputError(f"The model's layout is that of layer {layer}. Leave out --layer.")
        given = replace(given, layer=int(layer))
    return replace(given, depth_model=given.depth_model or _find(details.get("depth-model")))


def _read_sources(model: Path, modalities: Sequence[str] | None) -> dict[str, Source]:
    """The sources of a model or stimulus file: those of `modalities`, or else all that `embed` can make."""
    metadata = read_tensors(model, "model")[1]
    try:
        known = {name: Source.parse(text) for name, text in json.loads(metadata.get("sources", "{}")).items()}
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


def locate(name: str, folder: str | None, given: str | Path | None) -> Weights:
    """The backbone called `name`: where the user says that it is now, or else where its sources say that it was."""
    library, _, id_ = name.partition(":")
    if given is None and id_.startswith("sha256:"):
        if not folder or not Path(folder).is_dir():
            raise InputError(f"The model's backbone was in a folder ({folder or name}). Name a copy with --backbone.")
        given = f"{library}:{folder}"
    weights = Weights.find(given or name)
    if weights.name != name:
        raise InputError(
            f"The model was trained on {name}, but {weights.place} is {weights.name}. "
            "Leave out --backbone, or name an unchanged copy of the model's."
        )
    return weights
