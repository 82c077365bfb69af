"""From the experts' outputs to a picture: the diffusion priors, then the generator.

Whatever can be refused is refused before the generator's large weights load.
"""

import copy
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from PIL import Image

from cogstream.decoder.pictures.prior import Priors, Vectors
from cogstream.decoder.pictures.sampler import Sampler
from cogstream.decoder.pictures.settings import GENERATOR_GB, IP_ADAPTER, SDXL, STEERED_LAYERS, STEPS, PictureSettings
from cogstream.decoder.runtime.device import choose_device, explaining_memory, release_memory
from cogstream.decoder.runtime.weights import fetch
from cogstream.stream.errors import InputError

log = logging.getLogger(__name__)

PUBLISHED_PROJECTION = (8192, 1024)  # the shape of the default adapter's first layer, by which a copy of it is known
_VIT_H = re.compile(r"ViT-H-14.laion2b.s32b.b79k", re.IGNORECASE)  # as open_clip spells it, and as the hub does
_WHAT_FITS = (
    f"SDXL-Turbo needs {GENERATOR_GB:g} GB of a GPU, or 15 GB of main memory with --device cpu. Close other programs, "
    "take the smaller --decoder tiny, or make the pictures elsewhere with --render-bind and `cogstream render`."
)


class Trained(Protocol):
    """What pictures need of a model."""

    @property
    def priors(self) -> Priors | None:
        """Its diffusion priors, if it was trained with them."""

    @property
    def sources(self) -> Mapping[str, str]:
        """The network that made each modality's embeddings."""


def priors_of(model: Trained) -> Priors:
    """The model's diffusion priors. A model without them is refused."""
    if model.priors is None:
        raise InputError(
            "This model has no prior, which embeddings and pictures need. "
            "Train it with --stimuli, and with --prior direct or --prior diffusion."
        )
    return model.priors


def steering_modalities(model: Trained, needs_vit_h: bool) -> list[str]:
    """The modalities that will steer the picture. Embeddings that the adapter could not read are refused."""
    priors = priors_of(model)
    modalities = [modality for modality in STEERED_LAYERS if modality in priors.modalities]
    if not modalities:
        raise InputError(
            f"Pictures need image, text or depth embeddings, and this model has {', '.join(priors.modalities)}. "
            "Train it on stimuli from `cogstream embed`."
        )
    for modality in modalities:
        if abs(priors[modality].target.lengths[1] - 1) < 0.05:
            raise InputError(
                f"The model's {modality} embeddings have unit length, and the adapter needs raw ones (length about "
                "22). Train it on stimuli from `cogstream embed`, which leaves them raw, or give `cogstream stimuli` "
                "features that were not normalised."
            )
        source = model.sources.get(modality, "")
        if needs_vit_h and not _VIT_H.search(source):  # a local copy of the backbone is known by its folder's name
            raise InputError(
                f"The model's {modality} embeddings came from {source.partition(' ')[0] or 'an unnamed model'}, and "
                "this adapter reads those of open_clip:ViT-H-14/laion2b_s32b_b79k. Train on stimuli that `cogstream "
                "embed` made with that backbone, or give --ip-adapter the file of an adapter for yours. If your own "
                "features came from it, say so with `cogstream stimuli --backbone`."
            )
    return modalities


def device_for_pictures(sdxl: str | None, device: str | None) -> torch.device:
    """Choose a device. A GPU must have room for the default generator; another generator's size is not known yet."""
    return choose_device(device, GENERATOR_GB) if sdxl in (None, SDXL) else choose_device(device)


class Renderer:
    """Loads the generator for a model. On one device, the same embeddings and settings give the same picture."""

    def __init__(self, model: Trained, settings: PictureSettings) -> None:
        modalities, priors = steering_modalities(model, settings.ip_adapter in (None, IP_ADAPTER)), priors_of(model)
        self.device = device = device_for_pictures(settings.sdxl, settings.device)
        on_gpu = device.type != "cpu"
        if not (on_gpu or settings.steps or settings.decoder):
            log.info("On a CPU a picture is slow. With --steps 1 --decoder tiny it takes a fifth of the time.")
        fetch(settings.downloads(on_gpu))
        paths = {name: at if isinstance(at, Path) else at.folder() for name, at in settings.weights(on_gpu).items()}

        from cogstream.decoder.pictures import generator  # imports diffusers, which takes seconds

        adapter = generator.load_adapter(paths["ip_adapter"], generator.empty_unet(paths["sdxl"]))
        shape = adapter[generator.PROJECTION[0]].shape
        if unfit := [modality for modality in modalities if priors.dims[modality] != shape[1]]:
            raise InputError(
                f"The model's {unfit[0]} embeddings are {priors.dims[unfit[0]]} wide and the adapter takes {shape[1]}. "
                "Train on embeddings from the adapter's own backbone, or give another --ip-adapter."
            )
        is_named_as_default = paths["ip_adapter"].is_dir() or "vit-h" in paths["ip_adapter"].name
        steering_modalities(model, needs_vit_h=is_named_as_default and shape == PUBLISHED_PROJECTION)
        with explaining_memory(f"The generator on {device}", _WHAT_FITS):
            self._sample = Sampler(copy.deepcopy(priors), settings.prior_steps, settings.seed, device)
            loaded = generator.load_pipeline(paths["sdxl"], paths.get("decoder"), generator.precision(device))
            steps = settings.steps or STEPS
            self._generate = generator.Generator(*loaded, adapter, modalities, steps, settings.seed, device)
        if on_gpu:  # half precision can overflow: find out now
            self.render({modality: np.ones(dim, np.float32) for modality, dim in priors.dims.items()})

    def render(self, embeddings: Vectors) -> Image.Image:
        """The picture for the experts' outputs on one trial, (dim,) for each modality."""
        with explaining_memory(f"The generator on {self.device}", _WHAT_FITS):
            return self._generate(self._sample(embeddings))


class PictureFolder(Renderer):
    """A renderer that keeps its pictures in `folder`, which must be new or empty."""

    def __init__(self, folder: Path, model: Trained, settings: PictureSettings) -> None:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} is not an empty folder, and pictures are never overwritten. Choose another.")
        super().__init__(model, settings)
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, name: str, embeddings: Vectors) -> Path:
        """Write the picture for `embeddings` as NAME.png, and return its path."""
        path = self.folder / f"{name}.png"
        self.render(embeddings).save(path)
        return path

    def close(self) -> None:
        """Give back the generator's memory. No more pictures can be added."""
        del self._sample, self._generate
        release_memory()
