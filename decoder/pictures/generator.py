"""SDXL-Turbo steered by embeddings: the stock pipeline's picture from a loop of fixed shape, in one CUDA graph.

The seed fixes all the noise beforehand, so a picture depends on its embeddings alone.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cogstream.decoder.pictures.attention import IpAdapter
from cogstream.decoder.pictures.job import Vectors
from cogstream.decoder.runtime.device import graphed
from cogstream.stream.errors import InputError


class Generator:
    """Takes the UNet and VAE of `pipeline`, a diffusers SDXL pipeline, which is of no use afterwards."""

    @torch.no_grad()
    def __init__(
        self,
        pipeline: Any,
        adapter: Mapping[str, Tensor],
        modalities: Sequence[str],
        steps: int,
        seed: int,
        device: torch.device,
    ) -> None:
        self.modalities, self._device, dtype = tuple(modalities), device, pipeline.unet.dtype
        prompt, _, pooled, _ = pipeline.encode_prompt("", do_classifier_free_guidance=False)
        pipeline.text_encoder = pipeline.text_encoder_2 = None
        self.unet, self.vae = pipeline.unet.to(device), pipeline.vae.to(device)
        self._adapter = IpAdapter(self.unet, adapter, prompt.to(device, dtype), modalities)
        side = self.unet.config.sample_size
        size = side * pipeline.vae_scale_factor
        self._added = {
            "text_embeds": pooled.to(device, dtype),
            "time_ids": torch.tensor([[size, size, 0, 0, size, size]], device=device, dtype=dtype),
        }
        pipeline.scheduler.set_timesteps(steps)
        self._timesteps, self._sigmas = pipeline.scheduler.timesteps.to(device), pipeline.scheduler.sigmas.tolist()
        generator, shape = torch.Generator().manual_seed(seed), (1, self.unet.config.in_channels, side, side)
        self._noise = [torch.randn(shape, generator=generator, dtype=dtype).to(device) for _ in range(steps + 1)]
        example = torch.ones(len(modalities), self._adapter.dim, device=device)
        self.pixels = graphed(self.generate, example, tolerance=1e-2)  # half precision

    @torch.inference_mode()
    def generate(self, embeddings: Tensor) -> Tensor:
        """Raw embeddings, (modalities, dim), to (height, width, 3) on a scale of 255, by Euler ancestral sampling."""
        steering = self._adapter(embeddings)
        latents = self._noise[0].float() * self._sigmas[0]
        for step, noise in enumerate(self._noise[1:]):
            sigma, then = self._sigmas[step : step + 2]
            scaled = (latents / (sigma**2 + 1) ** 0.5).to(noise.dtype)
            predicted = self.unet(scaled, self._timesteps[step], steering, added_cond_kwargs=self._added).sample
            down = then**2 / sigma
            latents = latents.add(predicted, alpha=down - sigma).add(noise, alpha=(then**2 - down**2) ** 0.5)
        image: Tensor = self.vae.decode((latents / self.vae.config.scaling_factor).to(self.vae.dtype)).sample[0]
        return ((image.float() + 1) * 127.5).permute(1, 2, 0)

    def __call__(self, embeddings: Vectors) -> Image.Image:
        stacked = np.stack([embeddings[modality] for modality in self.modalities], dtype=np.float32)
        pixels = self.pixels(torch.from_numpy(stacked).to(self._device))
        if not pixels.isfinite().all():
            raise InputError("The picture overflowed to NaN. Use --decoder own, which runs in full precision.")
        return Image.fromarray(pixels.clamp(0, 255).round().byte().contiguous().cpu().numpy())
