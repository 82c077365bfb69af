"""Loading the generator from files on this machine. Whatever can be refused is, before the big weights load."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from cogstream.decoder.pictures.attention import PROJECTION, check_fit
from cogstream.decoder.pictures.repositories import ADAPTER_FILE
from cogstream.decoder.pictures.settings import SDXL
from cogstream.stream.errors import InputError
from cogstream.stream.terminal import brief


@contextmanager
def _loading(option: str, path: Path) -> Iterator[None]:
    for library in (diffusers, transformers):
        library.utils.logging.set_verbosity_error()
        if not sys.stderr.isatty():
            library.utils.logging.disable_progress_bar()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The `local_dir_use_symlinks` argument")  # diffusers passes it to the hub
            yield
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(
            f"Cannot load {option} {path}: {brief(error)}. Give a hub id, or a folder with a whole copy of one."
        ) from error


def outline(sdxl: Path) -> Any:
    """The UNet in the folder `sdxl`, without its weights."""
    with _loading("--sdxl", sdxl):
        config = diffusers.UNet2DConditionModel.load_config(sdxl, subfolder="unet")
        scheduler = diffusers.EulerAncestralDiscreteScheduler.load_config(sdxl, subfolder="scheduler")
    is_sdxl = config.get("addition_embed_type") == "text_time"
    is_euler_ancestral = scheduler.get("_class_name") == "EulerAncestralDiscreteScheduler"
    predicts_noise = scheduler.get("prediction_type", "epsilon") == "epsilon"
    if not (is_sdxl and is_euler_ancestral and predicts_noise):
        raise InputError(f"--sdxl {sdxl} is not an SDXL model with Turbo's sampler. Use {SDXL} or one tuned from it.")
    with torch.device("meta"):
        return diffusers.UNet2DConditionModel.from_config(config)


def load_adapter(path: Path, unet: Any) -> dict[str, Tensor]:
    """The weights of an adapter for `unet`, from a copy of its repository or from the one file."""
    with _loading("--ip-adapter", path):
        weights: dict[str, Tensor] = load_file(path / ADAPTER_FILE if path.is_dir() else path, backend="pread")
    if not set(PROJECTION) <= set(weights):
        raise InputError(f"--ip-adapter {path} is not a plain IP-Adapter. Use {ADAPTER_FILE} or one like it.")
    check_fit(unet, weights)
    return weights


def load_pipeline(sdxl: Path, decoder: Path | None, dtype: torch.dtype) -> Any:
    """The stock pipeline, on the CPU. A `decoder` takes the place of its VAE."""
    replaced = {"vae": _load_decoder(decoder)} if decoder else {}
    variant = "fp16" if any(sdxl.glob("*/*.fp16*.safetensors")) else None  # a part that has none is read in full
    with _loading("--sdxl", sdxl):
        pipeline = diffusers.StableDiffusionXLPipeline.from_pretrained(
            sdxl, variant=variant, dtype=dtype, use_safetensors=True, add_watermarker=False, **replaced
        )
    for encoder in (pipeline.text_encoder, pipeline.text_encoder_2):
        encoder.float()  # they run once, on the CPU
    pipeline.vae.to(torch.float32 if pipeline.vae.config.force_upcast else dtype)  # SDXL's own overflows in half
    return pipeline


def _load_decoder(folder: Path) -> Any:
    with _loading("--decoder", folder):
        kind = diffusers.AutoencoderKL.load_config(folder).get("_class_name")
        if kind not in ("AutoencoderKL", "AutoencoderTiny"):
            raise ValueError(f"it is a {kind}, not an autoencoder")
        return getattr(diffusers, kind).from_pretrained(folder, use_safetensors=True)
