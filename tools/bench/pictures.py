"""A 512 px picture from three embeddings: the diffusers pipeline, resident on the device, against our generator.

The two sides are timed one after the other, on the same random weights, so that a GPU holds one UNet at a time.
"""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import diffusers
import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from cogstream.decoder.pictures.generator import Generator
from cogstream.decoder.pictures.settings import STEPS
from cogstream.decoder.runtime.device import free_memory, release_memory
from cogstream.tools.bench.random_sdxl import (
    FULL,
    STOCK_SCALES,
    Sizes,
    random_adapter,
    random_pipeline,
    stock_picture,
    unet_outline,
)
from cogstream.tools.bench.timing import Row, interleaved

log = logging.getLogger(__name__)

STOCK_GB = 10  # of a GPU, for diffusers with its text encoders and three adapters
TARGET = 2.5  # times as fast as stock


class _Case(NamedTuple):
    name: str
    steps: int
    decoder: Any
    limit: float | None = None  # ms


class _Timed(NamedTuple):
    times: list[float]  # ms
    pixels: np.ndarray


def bench_pictures(device: torch.device, sizes: Sizes = FULL, rounds: int = 20) -> Iterator[Row]:
    """Both sides get the same half-precision decoder. On a GPU too small for stock, ours is timed alone."""
    diffusers.utils.logging.set_verbosity_error()
    sides = _Sides(sizes, device, rounds)
    tiny = diffusers.AutoencoderTiny().to(sides.dtype).eval()
    cases = [
        _Case(f"{STEPS} steps", STEPS, sides.parts["vae"], limit=84.0),
        _Case(f"{STEPS} steps, tiny decoder", STEPS, tiny),
        _Case("1 step, tiny decoder", 1, tiny),
    ]
    all_ours = []
    for case in cases:
        all_ours.append(sides.time_ours(case))
        if device.type != "cpu":
            release_memory()
    if device.type != "cpu" and free_memory(device) < STOCK_GB:
        log.warning("The stock pipeline needs %d GB of GPU memory, so it is left out.", STOCK_GB)
        for case, ours in zip(cases, all_ours, strict=True):
            yield Row.from_samples(f"a picture, {case.name}", None, ours.times, limit=case.limit)
        return
    for case, ours, stock in zip(cases, all_ours, sides.time_stock(cases), strict=True):
        yield Row.from_samples(f"a picture, {case.name}", stock.times, ours.times, target=TARGET, limit=case.limit)
        if case.limit:
            difference = np.abs(ours.pixels - stock.pixels).mean()
            yield Row("its mean difference from stock", None, float(difference), "of 255")


class _Sides:
    """What the two sides share, in main memory. Each changes its UNet, so each gets a new one from the same seed."""

    def __init__(self, sizes: Sizes, device: torch.device, rounds: int) -> None:
        self.dtype = torch.float32 if device.type == "cpu" else torch.float16
        self._sizes, self._device, self._rounds = sizes, device, rounds
        torch.manual_seed(0)
        outline = unet_outline(sizes)
        self.parts = random_pipeline(sizes, outline).components
        self.parts["vae"].to(self.dtype).register_to_config(force_upcast=False)
        self._adapter = {name: w.to(self.dtype) for name, w in random_adapter(outline, sizes.embedding).items()}
        self._embeddings = 0.7 * torch.randn(3, sizes.embedding)

    def time_ours(self, case: _Case) -> _Timed:
        pipeline = self._pipeline()
        pipeline.vae = case.decoder
        generator = Generator(pipeline, self._adapter, list(STOCK_SCALES), case.steps, 0, self._device)
        return self._time(partial(generator, dict(zip(STOCK_SCALES, self._embeddings.numpy(), strict=True))))

    def time_stock(self, cases: list[_Case]) -> Iterator[_Timed]:
        pipeline = self._pipeline().to(self._device, self.dtype)
        _load_adapters(pipeline, self._adapter)
        embeddings = self._embeddings.to(self._device, self.dtype)
        for case in cases:
            pipeline.vae = case.decoder.to(self._device)
            yield self._time(partial(stock_picture, pipeline, embeddings, case.steps, 0))

    def _pipeline(self) -> Any:
        unet = unet_outline(self._sizes).to(self.dtype).to_empty(device=self._device)
        torch.manual_seed(0)
        for module in unet.modules():
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()
        return diffusers.StableDiffusionXLPipeline(**self.parts | {"unet": unet}, add_watermarker=False)

    def _time(self, make_picture: Callable[[], Image]) -> _Timed:
        pixels = np.asarray(make_picture(), np.float32)
        (times,) = interleaved(make_picture, rounds=self._rounds, warmup=0)
        return _Timed(times, pixels)


def _load_adapters(pipeline: Any, adapter: dict[str, Tensor]) -> None:
    nested: dict[str, dict[str, Tensor]] = {"image_proj": {}, "ip_adapter": {}}
    for name, weight in adapter.items():
        group, rest = name.split(".", 1)
        nested[group][rest] = weight
    pipeline.load_ip_adapter([nested] * 3, subfolder="", weight_name=[""] * 3, image_encoder_folder=None)
    pipeline.set_ip_adapter_scale(list(STOCK_SCALES.values()))
