"""A 512 px picture from three embeddings: the diffusers pipeline beside our generator, on the same random weights.

Random weights give true timings with no download. The stock pipeline is given the empty prompt ready encoded.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import diffusers
import torch
from torch import Tensor

from cogstream.decoder.pictures.generator import PROJECTION, Generator, adapter_layers, precision
from cogstream.decoder.pictures.settings import STEPS
from cogstream.decoder.runtime.device import free_memory, release_memory
from cogstream.tools.bench.table import Row, interleaved

log = logging.getLogger(__name__)

# How diffusers is told that image steers every layer, text the style and depth the layout.
STOCK_SCALES = {"image": 1.0, "text": {"up": {"block_0": [0, 1, 0]}}, "depth": {"down": {"block_2": [0, 1]}}}
STOCK_GB = 10  # of a GPU, which diffusers needs with three adapters


@dataclass(frozen=True)
class Sizes:
    """The shapes of the networks. The defaults are SDXL-Turbo's."""

    latent: int = 64
    channels: tuple[int, ...] = (320, 640, 1280)
    heads: tuple[int, ...] = (5, 10, 20)
    depths: tuple[int, ...] = (1, 2, 10)
    groups: int = 32
    time_id: int = 256
    vae: tuple[int, ...] = (128, 256, 512, 512)
    texts: tuple[int, int] = (768, 1280)  # the widths of the two text encoders
    embedding: int = 1024


def pictures(device: torch.device, seconds: float, sizes: Sizes | None = None) -> Iterator[Row]:
    """The default steps and decoder, and then the quickest. On a CPU it takes 14 GB of memory."""
    diffusers.utils.logging.set_verbosity_error()
    on_cpu = device.type == "cpu"
    target = 2 if precision(device) == torch.bfloat16 else 1
    stock, ours = _time(sizes or Sizes(), device, STEPS, tiny=False)
    yield Row(f"a picture, {STEPS} steps, {device.type}", stock, ours, target=target, limit=None if on_cpu else 84)
    release_memory()
    stock, ours = _time(sizes or Sizes(), device, 1, tiny=True)
    yield Row("a picture, `--steps 1 --decoder tiny`", stock, ours, limit=10_000 if on_cpu else None)


def _time(sizes: Sizes, device: torch.device, steps: int, tiny: bool) -> tuple[float | None, float]:
    """Stock goes first and hands its UNet on, so that there is only ever one. On a CPU it runs in float32."""
    on_cpu, has_room = device.type == "cpu", device.type == "cpu" or free_memory(device) >= STOCK_GB
    timed = partial(interleaved, rounds=1 if on_cpu else 20, warm_up=0 if on_cpu else 1)
    dtype = torch.float32 if on_cpu else torch.float16
    pipeline = random_pipeline(sizes, device, dtype)
    if tiny:
        pipeline.vae = diffusers.AutoencoderTiny().to(device, dtype).eval()
    pipeline.vae.register_to_config(force_upcast=False)  # as the decoder that a GPU takes by default
    adapter = {name: weight.to(dtype) for name, weight in random_adapter(pipeline.unet, sizes.embedding).items()}
    states, pooled = torch.randn(1, 77, sum(sizes.texts)), torch.randn(1, sizes.texts[1])
    embeddings, stock = 0.7 * torch.randn(3, sizes.embedding), None
    if has_room:
        groups = ("image_proj", "ip_adapter")
        nested = {
            g: {name.removeprefix(f"{g}."): adapter[name] for name in adapter if name.startswith(g)} for g in groups
        }
        pipeline.load_ip_adapter([nested] * 3, subfolder="", weight_name=[""] * 3, image_encoder_folder=None)
        pipeline.set_ip_adapter_scale(list(STOCK_SCALES.values()))
        prompt = {"prompt_embeds": states.to(device, dtype), "pooled_prompt_embeds": pooled.to(device, dtype)}
        (stock,) = timed(partial(stock_picture, pipeline, embeddings.to(device, dtype), steps, 0, **prompt))
        pipeline.unload_ip_adapter()
    else:
        log.warning("The stock pipeline needs %d GB of GPU memory, so it is left out.", STOCK_GB)
    pipeline.to(dtype=precision(device))
    generator = Generator(pipeline, (states, pooled), adapter, list(STOCK_SCALES), steps, 0, device)
    return stock, timed(partial(generator, dict(zip(STOCK_SCALES, embeddings.numpy(), strict=True))))[0]


def stock_picture(pipeline: Any, embeddings: Tensor, steps: int, seed: int, **options: Any) -> Any:
    """The stock call, on a pipeline with one adapter loaded for each row of `embeddings`."""
    pipeline.set_progress_bar_config(disable=True)
    return pipeline(
        ip_adapter_image_embeds=[row[None, None] for row in embeddings],
        num_inference_steps=steps,
        guidance_scale=0.0,
        generator=torch.Generator().manual_seed(seed),
        **options,
    ).images[0]


def random_pipeline(sizes: Sizes, device: torch.device, dtype: torch.dtype) -> Any:
    """SDXL-Turbo with random weights, and without its text encoders."""
    with torch.device("meta"):
        unet = diffusers.UNet2DConditionModel(
            sample_size=sizes.latent,
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
            block_out_channels=sizes.channels,
            attention_head_dim=sizes.heads,
            transformer_layers_per_block=sizes.depths,
            norm_num_groups=sizes.groups,
            cross_attention_dim=sum(sizes.texts),
            use_linear_projection=True,
            addition_embed_type="text_time",
            addition_time_embed_dim=sizes.time_id,
            projection_class_embeddings_input_dim=6 * sizes.time_id + sizes.texts[1],
        )
        vae = diffusers.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=sizes.vae,
            layers_per_block=2,
            norm_num_groups=sizes.groups,
            sample_size=1024,
            scaling_factor=0.13025,
        )
    with torch.device("cpu"):
        scheduler = diffusers.EulerAncestralDiscreteScheduler(
            beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", timestep_spacing="trailing"
        )
    for network in (vae, unet):
        for module in network.to(dtype).to_empty(device=device).eval().modules():
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()
    return diffusers.StableDiffusionXLPipeline(vae, None, None, None, None, unet, scheduler, add_watermarker=False)


def random_adapter(unet: Any, dim: int) -> dict[str, Tensor]:
    """An IP-Adapter of four tokens for embeddings of width `dim`, named as in its file."""
    width = unet.config.cross_attention_dim
    projection = torch.randn(4 * width, dim), torch.randn(4 * width), torch.rand(width), torch.rand(width)
    weights = dict(zip(PROJECTION, projection, strict=True))
    for layer, names in adapter_layers(unet).items():
        weights |= {name: torch.randn(unet.get_submodule(layer).to_k.weight.shape) / width**0.5 for name in names}
    return weights
