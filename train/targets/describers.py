"""The paper's two other views of a picture: its BLIP-2 caption and its Depth Anything map."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from cogstream.decoder.runtime.device import CPU, GB, free_memory
from cogstream.stream.errors import InputError
from cogstream.train.targets.loading import check_vocabulary, load_processor, load_transformers, loading
from cogstream.train.targets.sources import Weights

MAX_TOKENS = 20
WORKING_GB = 1.5  # beside the captioner's weights, for a batch
MAX_SIDE = 1024  # of a depth map, which is kept on disk until the backbone has seen it


class Captioner:
    """BLIP-2 takes 7 GB in half precision. On a GPU with less room, its vision tower stays in main memory."""

    def __init__(self, weights: Weights, device: torch.device) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        self._device = device
        self._dtype = torch.bfloat16 if device.type == "cpu" else torch.float16
        with loading("captioner", weights):
            self._processor = load_processor(AutoProcessor, weights)
            check_vocabulary(self._processor.tokenizer)
            self._model = load_transformers(AutoModelForImageTextToText, weights, CPU, self._dtype)
        place_captioner(self._model, device)

    def __call__(self, images: Sequence[Image.Image]) -> list[str]:
        inputs = self._processor(images=list(images), return_tensors="pt").to(self._device, self._dtype)
        tokens = self._model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)
        return [text.strip() for text in self._processor.batch_decode(tokens, skip_special_tokens=True)]


def place_captioner(model: Any, device: torch.device) -> None:
    """Move `model` to `device`, whole if there is room.

    If not, each layer of the vision tower visits the GPU when it is needed. That is once for a batch, whereas the
    language model runs once for every token.
    """
    if device.type == "cpu":
        return
    tower = getattr(model, "vision_model", None)
    fits = model.get_memory_footprint() / GB + WORKING_GB <= free_memory(device)
    if fits or tower is None:
        model.to(device)
        return
    from accelerate import cpu_offload

    model.vision_model = None
    model.to(device)
    model.vision_model = cpu_offload(tower, device)


class DepthModel:
    def __init__(self, weights: Weights, device: torch.device) -> None:
        from transformers import AutoImageProcessor, AutoModelForDepthEstimation

        with loading("depth model", weights):
            self._processor = load_processor(AutoImageProcessor, weights)
            self._model = load_transformers(AutoModelForDepthEstimation, weights, device)

    def __call__(self, image: Image.Image) -> bytes:
        """The map, scaled from its least to its greatest value, as a grey PNG. The network keeps a picture's shape."""
        if max(image.size) > MAX_SIDE:
            image = ImageOps.contain(image, (MAX_SIDE, MAX_SIDE))
        output = self._model(**self._processor(images=image, return_tensors="pt").to(self._model.device))
        depth = self._processor.post_process_depth_estimation(output, [image.size[::-1]])[0]["predicted_depth"]
        if not depth.isfinite().all():
            raise InputError("The depth model gives NaN or infinite values. Download it again, or name another.")
        levels = 255 * (depth - depth.min()) / (float(depth.max() - depth.min()) or 1.0)
        png = io.BytesIO()
        Image.fromarray(levels.byte().reshape(image.size[::-1]).cpu().numpy()).save(png, "PNG")
        return png.getvalue()


def colour_depth(png: bytes) -> Image.Image:
    from matplotlib import colormaps

    return Image.fromarray(colormaps["inferno"](np.asarray(Image.open(io.BytesIO(png))), bytes=True)).convert("RGB")
