"""Which models make which modalities: from the user's options, or from the `sources` of a trained model."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cogstream.decoder.runtime.tensors import read_metadata
from cogstream.decoder.runtime.weights import Repository, fetch
from cogstream.decoder.stimuli import Provenance
from cogstream.stream.errors import InputError
from cogstream.train.targets import layout
from cogstream.train.targets.sources import CAPTIONER, DEFAULT, DEPTH_MODEL, Weights

log = logging.getLogger(__name__)

MODALITIES = ("image", "text", "depth", "layout")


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
class EmbeddingPlan:
    """One backbone's work. What is None takes its default."""

    backbone: Weights
    modalities: Sequence[str] | None
    texts: Sequence[str] | None
    captioner: Weights | None
    depth_model: Weights | None
    layer: int | None

    def wanted(self, has_text_tower: bool) -> Sequence[str]:
        """The modalities to make. Without a text tower the default is image, layout, and what other options ask for."""
        if self.modalities:
            return self.modalities
        wanted = {"image", "layout"}
        if has_text_tower or self.texts or self.captioner:
            wanted.add("text")
        if has_text_tower or self.depth_model:
            wanted.add("depth")
        return [modality for modality in MODALITIES if modality in wanted]

    @property
    def captioner_or_default(self) -> Weights:
        return self.captioner or Weights("transformers", CAPTIONER)

    @property
    def depth_model_or_default(self) -> Weights:
        return self.depth_model or Weights("transformers", DEPTH_MODEL)

    def downloads(self) -> list[Repository]:
        """What it needs from the hub, as far as can be told before the backbone is here."""
        has_text_tower = bool(self.backbone.has_text_tower())
        wanted = self.wanted(has_text_tower)
        needs_tokenizer = {self.backbone: has_text_tower}
        if "depth" in wanted:
            needs_tokenizer[self.depth_model_or_default] = False
        if "text" in wanted and has_text_tower and not self.texts:
            needs_tokenizer[self.captioner_or_default] = True
        use = self._fetch_arguments()
        return [
            weights.repository(use, tokenizer=needs) for weights, needs in needs_tokenizer.items() if not weights.folder
        ]

    def _fetch_arguments(self) -> str:
        if self.backbone.revision:
            return "embed --like MODEL"
        options = {
            "--backbone": self.backbone.name if self.backbone.name != DEFAULT and not self.backbone.folder else None,
            "--modalities": self.modalities and ",".join(self.modalities),
            "--captioner": self.captioner and self.captioner.place,
            "--depth-model": self.depth_model and self.depth_model.place,
        }
        return " ".join(["embed", *(f"{option} {value}" for option, value in options.items() if value)])


def fetch_weights(recipes: Sequence[EmbeddingPlan]) -> None:
    """In two rounds: a backbone that turns out to have a text tower brings the captioner and the depth model."""
    for _ in range(2):
        fetch(download for recipe in recipes for download in recipe.downloads())


def plan(settings: EmbedSettings) -> list[EmbeddingPlan]:
    """One recipe, or with `like` one for each backbone of that model."""
    modalities = settings.modalities
    if modalities is not None and (not modalities or set(modalities) - set(MODALITIES)):
        raise InputError(f"Cannot make the modalities {','.join(modalities)!r}. Choose from {', '.join(MODALITIES)}.")
    if settings.texts and settings.captioner:
        raise InputError("Give --captions or --captioner, not both.")
    captioner, depth_model = _find(settings.captioner), _find(settings.depth_model)

    def recipe(backbone: Weights, modalities: Sequence[str] | None) -> EmbeddingPlan:
        return EmbeddingPlan(backbone, modalities, settings.texts, captioner, depth_model, settings.layer)

    if settings.like is None:
        return [recipe(Weights.find(settings.backbone or DEFAULT), modalities)]
    by_backbone: dict[str, dict[str, Provenance]] = {}
    for modality, source in _read_sources(Path(settings.like), modalities).items():
        by_backbone.setdefault(source.backbone, {})[modality] = source
    recipes = []
    for name, sources in by_backbone.items():
        details = {key: value for source in sources.values() for key, value in source.details.items()}
        backbone = locate(Provenance(name, details), settings.backbone)
        recipes.append(_fill_in(recipe(backbone, list(sources)), details))
    return recipes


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


def _find(spec: str | Path | None, revision: str | None = None) -> Weights | None:
    return Weights.find(spec, revision) if spec else None


def _fill_in(given: EmbeddingPlan, details: Mapping[str, str]) -> EmbeddingPlan:
    """Fill in what the user left open as the model has it. Only `layout` must be the very same to be compared."""
    if not given.texts and not given.captioner:
        if "captions" in details:
            raise InputError("The model learnt captions from a file. Give --captions, --captioner or --modalities.")
        given = replace(given, captioner=_find(details.get("captioner"), details.get("captioner-revision")))
    if not given.depth_model:
        given = replace(given, depth_model=_find(details.get("depth-model"), details.get("depth-model-revision")))
    if "layout" in (given.modalities or ()):
        layer = details.get("layer", "")
        if details.get("grid") != layout.RECIPE or not layer.isdecimal():
            raise InputError("The model's layout was made in another way. Leave layout out of --modalities.")
        if given.layer not in (None, int(layer)):
            raise InputError(f"The model's layout is that of layer {layer}. Leave out --layer.")
        given = replace(given, layer=int(layer))
    return given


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
