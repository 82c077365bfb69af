"""The paper's two other views of a picture: its BLIP-2 caption and its Depth Anything map."""

import io
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageOps

from cogstream.stream.errors import InputError
from cogstream.train.targets.loading import check_vocabulary, load_processor, load_transformers, loading
from cogstream.train.targets.sources import Weights

CAPTIONER = "Salesforce/blip2-opt-2.7b"
DEPTH_MODEL = "LiheYoung/depth-anything-base-hf"
MAX_TOKENS = 20
MAX_SIDE = 1024  # of a depth map, which is kept on disk until the backbone has seen it


class Captioner:
    def __init__(self, weights: Weights, device: torch.device) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        dtype = torch.float16 if device.type == "cuda" else torch.bfloat16  # BLIP-2 is 15 GB in float32
        with loading("captioner", weights):
            self._processor = load_processor(AutoProcessor, weights)
            check_vocabulary(self._processor.tokenizer)
            self._model = load_transformers(AutoModelForImageTextToText, weights, device, dtype)

    def __call__(self, images: Sequence[Image.Image]) -> list[str]:
        inputs = self._processor(images=list(images), return_tensors="pt").to(self._model.device, self._model.dtype)
        tokens = self._model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)
        return [text.strip() for text in self._processor.batch_decode(tokens, skip_special_tokens=True)]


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
