"""From the experts' outputs to a picture: the priors, then the generator."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from PIL import Image

from cogstream.decoder.pictures import repositories
from cogstream.decoder.pictures.attention import PROJECTION, REACH
from cogstream.decoder.pictures.generator import Generator
from cogstream.decoder.pictures.job import Vectors
from cogstream.decoder.pictures.prior import Priors
from cogstream.decoder.pictures.sampler import Sampler
from cogstream.decoder.pictures.settings import GENERATOR_GB, IP_ADAPTER, SDXL, STEPS, PictureSettings
from cogstream.decoder.runtime.device import choose_device, explaining_memory
from cogstream.decoder.runtime.weights import fetch
from cogstream.stream.errors import InputError

VIT_H = re.compile(r"ViT-H-14.laion2b.s32b.b79k", re.IGNORECASE)  # as open_clip spells it, and as the hub does
PUBLISHED_PROJECTION = (8192, 1024)
_WHAT_FITS = (
    f"SDXL-Turbo needs {GENERATOR_GB:g} GB of a GPU, or 15 GB of main memory with --device cpu. Close other programs, "
    "take the smaller --decoder tiny, or make the pictures elsewhere with --render-bind and `cogstream render`."
)


class Trained(Protocol):
    """What pictures need of a model."""

    @property
    def priors(self) -> Priors | None: ...

    @property
    def sources(self) -> Mapping[str, str]: ...


def priors_of(model: Trained) -> Priors:
    if model.priors is None:
        raise InputError(
            "This model has no prior, which embeddings and pictures need. "
            "Train it with --stimuli, and with --prior direct or --prior diffusion."
        )
    return model.priors


def check_targets(model: Trained, settings: PictureSettings) -> list[str]:
    """The modalities that will steer the picture. Makes the refusals that need no file."""
    priors = priors_of(model)
    modalities = [modality for modality in REACH if modality in priors.modalities]
    if not modalities:
        raise InputError(
            f"Pictures need image, text or depth targets, and this model has {', '.join(priors.modalities)}. "
            "Train it on stimuli from `cogstream embed`."
        )
    for modality in modalities:
        if abs(priors[modality].target.lengths[1] - 1) < 0.05:
            raise InputError(
                f"The model's {modality} targets have unit length, and the adapter needs raw embeddings (length about "
                "22). Train it on stimuli from `cogstream embed`, which leaves them raw, or give `cogstream stimuli` "
                "features that were not normalised."
            )
    if settings.ip_adapter in (None, IP_ADAPTER):
        _check_backbone(model, modalities)
    return modalities


def _check_backbone(model: Trained, modalities: list[str]) -> None:
    for modality in modalities:
        backbone = model.sources.get(modality, "").partition(" ")[0]
        if not VIT_H.search(model.sources.get(modality, "")):  # a local copy is known by its folder's name
            raise InputError(
                f"The model's {modality} targets came from {backbone or 'an unnamed model'}, and this adapter reads "
                "those of open_clip:ViT-H-14/laion2b_s32b_b79k. Train on stimuli that `cogstream embed` made with "
                "that backbone, or give --ip-adapter the file of an adapter for yours. If your own features came from "
                "it, say so with `cogstream stimuli --backbone`."
            )


def device_for_pictures(sdxl: str | None, device: str | None) -> torch.device:
    """A GPU must have room for the default generator. Of another, the size is not known yet."""
    if sdxl in (None, SDXL):
        return choose_device(device, GENERATOR_GB)
    return choose_device(device)


def _check_adapter(model: Trained, modalities: list[str], path: Path, projection: torch.Size) -> None:
    """`projection` is the shape of the adapter's first layer: (tokens × the UNet's width, the embeddings' width)."""
    dims = priors_of(model).dims
    for modality in modalities:
        if dims[modality] != projection[1]:
            raise InputError(
                f"The model's {modality} targets are {dims[modality]} wide and the adapter takes "
                f"{projection[1]}. Train on targets from the adapter's own backbone, or give another --ip-adapter."
            )
    named_as_published = path.is_dir() or "vit-h" in path.name
    if named_as_published and projection == PUBLISHED_PROJECTION:
        _check_backbone(model, modalities)


class Renderer:
    """Loads the generator and warms it up. The same embeddings and settings always give the same picture."""

    def __init__(self, model: Trained, settings: PictureSettings) -> None:
        modalities, priors = check_targets(model, settings), priors_of(model)
        self.device = device = device_for_pictures(settings.sdxl, settings.device)
        on_gpu = device.type != "cpu"
        fetch(repositories.generator_downloads(settings, on_gpu))
        sdxl = repositories.local_path(repositories.sdxl_place(settings, on_gpu))
        adapter_path = repositories.local_path(repositories.adapter_place(settings))
        decoder_name = repositories.decoder_of(settings, on_gpu)
        decoder = repositories.local_path(repositories.decoder_place(decoder_name)) if decoder_name else None

        from cogstream.decoder.pictures import generator_files as files  # imports diffusers, which takes seconds

        adapter = files.load_adapter(adapter_path, files.outline(sdxl))
        _check_adapter(model, modalities, adapter_path, adapter[PROJECTION[0]].shape)
        with explaining_memory(f"The generator on {device}", _WHAT_FITS):
            self._sample = Sampler(copy.deepcopy(priors), settings.prior_steps, settings.seed, device)
            pipeline = files.load_pipeline(sdxl, decoder, torch.float16 if on_gpu else torch.float32)
            self._generate = Generator(pipeline, adapter, modalities, settings.steps or STEPS, settings.seed, device)
        if on_gpu:  # half precision can overflow: find out now
            self.render({modality: np.ones(dim, np.float32) for modality, dim in priors.dims.items()})

    def render(self, embeddings: Vectors) -> Image.Image:
        """`embeddings` are the experts' outputs for one trial, (d,) for each modality."""
        with explaining_memory(f"The generator on {self.device}", _WHAT_FITS):
            return self._generate(self._sample(embeddings))
