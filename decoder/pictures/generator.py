"""SDXL-Turbo, steered by embeddings through one IP-Adapter. It makes the picture that diffusers makes, with less work.

The empty prompt's keys and values are computed once. The adapter's, for every layer, come from one product a picture,
and reach the layers as the UNet's `encoder_hidden_states`. Each modality keeps its own softmax. The sampling loop has
a fixed shape, so it runs as one CUDA graph, and its noise is drawn beforehand, so a picture depends on its embeddings
alone.
"""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
import transformers
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import layer_norm, linear, scaled_dot_product_attention

from cogstream.decoder.pictures.prior import Vectors
from cogstream.decoder.pictures.settings import ADAPTER_FILE, SDXL, STEERED_LAYERS
from cogstream.decoder.runtime.dense import has_bfloat16
from cogstream.decoder.runtime.device import graphed
from cogstream.stream.errors import InputError
from cogstream.stream.terminal import brief

PROJECTION = ("image_proj.proj.weight", "image_proj.proj.bias", "image_proj.norm.weight", "image_proj.norm.bias")


class Generator:
    """Turns raw embeddings into a picture.

    Parameters
    ----------
    pipeline : diffusers.StableDiffusionXLPipeline
        Its UNet and VAE are taken over, and it is of no use afterwards.
    prompt : (Tensor, Tensor)
        The empty prompt's hidden states, (1, 77, width), and its pooled embedding, (1, width).
    adapter : dict
        The IP-Adapter's weights, named as in its file.
    modalities : list of str
        Any of image, text and depth.
    """

    @torch.no_grad()
    def __init__(
        self,
        pipeline: Any,
        prompt: tuple[Tensor, Tensor],
        adapter: Mapping[str, Tensor],
        modalities: Sequence[str],
        steps: int,
        seed: int,
        device: torch.device,
    ) -> None:
        self.modalities, self._device, dtype = tuple(modalities), device, pipeline.unet.dtype
        self.unet, self.vae = pipeline.unet.to(device), pipeline.vae.to(device)
        states, pooled = (part.to(device, dtype) for part in prompt)
        self._projection = [adapter[name].to(states) for name in PROJECTION]
        self._keys_and_values = _replace_attention(self.unet, adapter, states, modalities)
        side = self.unet.config.sample_size
        size = side * pipeline.vae_scale_factor
        self._added = {"text_embeds": pooled, "time_ids": torch.tensor([[size, size, 0, 0, size, size]]).to(pooled)}
        pipeline.scheduler.set_timesteps(steps)
        self._timesteps, self._sigmas = pipeline.scheduler.timesteps.to(device), pipeline.scheduler.sigmas.tolist()
        rng, shape = torch.Generator().manual_seed(seed), (1, self.unet.config.in_channels, side, side)
        self._noise = [torch.randn(shape, generator=rng).to(device) for _ in range(steps + 1)]
        example = torch.ones(len(modalities), self._projection[0].shape[1], device=device)
        self.pixels = graphed(self._generate, example, tolerance=1e-2)  # half precision

    def __call__(self, embeddings: Vectors) -> Image.Image:
        """The picture for one embedding, (dim,), of each modality."""
        stacked = np.stack([embeddings[modality] for modality in self.modalities], dtype=np.float32)
        pixels = self.pixels(torch.from_numpy(stacked).to(self._device))
        if not pixels.isfinite().all():
            raise InputError("The picture overflowed to NaN. Use --decoder own, which runs in full precision.")
        return Image.fromarray(pixels.clamp(0, 255).round().byte().contiguous().cpu().numpy())

    @torch.inference_mode()
    def _generate(self, embeddings: Tensor) -> Tensor:
        """Embeddings, (modalities, dim), to (height, width, 3) on a scale of 255, by Euler ancestral sampling."""
        weight, bias, gain, shift = self._projection
        tokens = linear(embeddings.to(weight.dtype), weight, bias).view(len(embeddings), -1, len(gain))
        steering = linear(layer_norm(tokens, gain.shape, gain, shift), self._keys_and_values)
        latents = self._noise[0] * self._sigmas[0]
        for step, noise in enumerate(self._noise[1:]):
            sigma, next_sigma = self._sigmas[step : step + 2]
            scaled = (latents / (sigma**2 + 1) ** 0.5).to(weight.dtype)
            predicted = self.unet(scaled, self._timesteps[step], steering, added_cond_kwargs=self._added).sample
            down = next_sigma**2 / sigma
            latents = latents.add(predicted, alpha=down - sigma).add(noise, alpha=(next_sigma**2 - down**2) ** 0.5)
        image: Tensor = self.vae.decode((latents / self.vae.config.scaling_factor).to(self.vae.dtype)).sample[0]
        return ((image.float() + 1) * 127.5).permute(1, 2, 0)


def _heads(x: Tensor, heads: int) -> Tensor:
    return torch.unflatten(x, -1, (heads, -1)).transpose(1, 2)


class _SelfAttention:
    """Queries, keys and values from one product."""

    def __init__(self, attn: Any) -> None:
        self.weight = torch.cat([attn.to_q.weight, attn.to_k.weight, attn.to_v.weight])
        del attn.to_q, attn.to_k, attn.to_v

    def __call__(self, attn: Any, hidden_states: Tensor, **_: object) -> Any:
        query, key, value = _heads(linear(hidden_states, self.weight), 3 * attn.heads).chunk(3, dim=1)
        return attn.to_out[0](scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))


class _CrossAttention:
    """`rows` and `columns` say where this layer's keys and values lie in the adapter's output."""

    def __init__(self, attn: Any, prompt: Tensor, rows: Sequence[int], columns: slice) -> None:
        self.prompt = _heads(attn.to_k(prompt), attn.heads), _heads(attn.to_v(prompt), attn.heads)
        self.rows, self.columns = rows, columns
        del attn.to_k, attn.to_v

    def __call__(self, attn: Any, hidden_states: Tensor, encoder_hidden_states: Tensor, **_: object) -> Any:
        query = _heads(attn.to_q(hidden_states), attn.heads)
        out = scaled_dot_product_attention(query, *self.prompt)
        for row in self.rows:
            key, value = _heads(encoder_hidden_states[row : row + 1, :, self.columns], 2 * attn.heads).chunk(2, dim=1)
            out = out + scaled_dot_product_attention(query, key, value)
        return attn.to_out[0](out.transpose(1, 2).flatten(2))


def _replace_attention(unet: Any, adapter: Mapping[str, Tensor], prompt: Tensor, modalities: Sequence[str]) -> Tensor:
    """Give `unet` our attention, and return the matrix that makes every layer's keys and values of a token."""
    parts: list[Tensor] = []
    for layer, names in adapter_layers(unet).items():
        start = sum(map(len, parts))
        parts += [adapter[name] for name in names]
        rows = [row for row, modality in enumerate(modalities) if layer.startswith(STEERED_LAYERS[modality])]
        cross, own = unet.get_submodule(layer), unet.get_submodule(layer.replace("attn2", "attn1"))
        cross.set_processor(_CrossAttention(cross, prompt, rows, slice(start, sum(map(len, parts)))))
        own.set_processor(_SelfAttention(own))
    return torch.cat(parts).to(prompt)


def adapter_layers(unet: Any) -> dict[str, list[str]]:
    """Each cross-attention layer, with the names that its keys' and values' weights have in an adapter's file."""
    return {
        name.removesuffix(".processor"): [f"ip_adapter.{number}.to_{kind}_ip.weight" for kind in "kv"]
        for number, name in enumerate(unet.attn_processors)
        if name.endswith("attn2.processor")
    }


def precision(device: torch.device) -> torch.dtype:
    """The fastest type for the generator: float16 on a GPU, and on a CPU bfloat16 if it has instructions for that."""
    if device.type != "cpu":
        return torch.float16
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def empty_unet(sdxl: Path) -> Any:
    """The UNet in the folder `sdxl`, without its weights. Any other kind of model is refused."""
    with _loading("--sdxl", sdxl):
        config = diffusers.UNet2DConditionModel.load_config(sdxl, subfolder="unet")
        scheduler = diffusers.EulerAncestralDiscreteScheduler.load_config(sdxl, subfolder="scheduler")
    kind = config.get("addition_embed_type"), scheduler.get("_class_name"), scheduler.get("prediction_type", "epsilon")
    if kind != ("text_time", "EulerAncestralDiscreteScheduler", "epsilon"):
        raise InputError(f"--sdxl {sdxl} is not an SDXL model with Turbo's sampler. Use {SDXL} or one tuned from it.")
    with torch.device("meta"):
        return diffusers.UNet2DConditionModel.from_config(config)


def load_adapter(path: Path, unet: Any) -> dict[str, Tensor]:
    """The weights of an adapter that fits `unet`, from a copy of its repository or from the one file."""
    with _loading("--ip-adapter", path):
        weights: dict[str, Tensor] = load_file(path / ADAPTER_FILE if path.is_dir() else path, backend="pread")
    if not set(PROJECTION) <= set(weights):
        raise InputError(f"--ip-adapter {path} is not a plain IP-Adapter. Use {ADAPTER_FILE} or one like it.")
    layers = adapter_layers(unet)
    shapes = {name: unet.get_submodule(layer).to_k.weight.shape for layer in layers for name in layers[layer]}
    if shapes != {name: weight.shape for name, weight in weights.items() if name not in PROJECTION}:
        raise InputError("The adapter's layers do not fit this generator. Give --sdxl and --ip-adapter that match.")
    return weights


@torch.no_grad()
def load_pipeline(sdxl: Path, decoder: Path | None, dtype: torch.dtype) -> tuple[Any, tuple[Tensor, Tensor]]:
    """The `pipeline` and `prompt` of a `Generator`, on the CPU. A `decoder` takes the place of the VAE."""
    replaced = {}
    if decoder:
        with _loading("--decoder", decoder):
            kind = diffusers.AutoencoderKL.load_config(decoder).get("_class_name")
            if kind not in ("AutoencoderKL", "AutoencoderTiny"):
                raise ValueError(f"it is a {kind}, not an autoencoder")
            replaced["vae"] = getattr(diffusers, kind).from_pretrained(decoder, use_safetensors=True)
    variant = "fp16" if any(sdxl.glob("*/*.fp16*.safetensors")) else None  # a part that has none is read in full
    with _loading("--sdxl", sdxl):
        pipeline = diffusers.StableDiffusionXLPipeline.from_pretrained(
            sdxl, variant=variant, dtype=dtype, use_safetensors=True, add_watermarker=False, **replaced
        )
    overflows = dtype == torch.float16 and pipeline.vae.config.force_upcast  # as SDXL's own VAE does
    pipeline.vae.to(torch.float32 if overflows else dtype)
    for encoder in (pipeline.text_encoder, pipeline.text_encoder_2):
        encoder.float()  # they run once, on the CPU
    states, _, pooled, _ = pipeline.encode_prompt("", do_classifier_free_guidance=False)
    pipeline.text_encoder = pipeline.text_encoder_2 = None
    return pipeline, (states, pooled)


@contextmanager
def _loading(option: str, path: Path) -> Iterator[None]:
    """Quieten the libraries, and name the option in whatever goes wrong."""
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
