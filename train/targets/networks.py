"""The pretrained networks that look at pictures: a backbone, the captioner and the depth model.

Each loads whole or not at all: left to themselves, both libraries fill missing weights with random ones. Embeddings
are never normalised, since the generator needs their length.
"""

import hashlib
import io
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional

from cogstream.decoder.runtime.device import CPU, GB, free_memory, is_out_of_memory
from cogstream.stream.errors import InputError
from cogstream.stream.terminal import brief
from cogstream.train.targets.sources import Weights

logging.getLogger("open_clip").addHandler(logging.NullHandler())  # it logs each error that it goes on to raise

# `layout` has GRID × GRID cells of up to CELL_WIDTH values: 2,048, twice the width of a ViT-H/14 embedding.
GRID, CELL_WIDTH = 4, 128
LAYOUT_RECIPE = f"{GRID}x{GRID}x{CELL_WIDTH}"  # recorded in `sources`: change it whenever `reduce_grid` changes
_CAPTION_TOKENS = 20  # transformers' default, and enough for a sentence
_CAPTION_WORKING_GB = 1.5  # for a batch, beside the captioner's weights
_DEPTH_PIXELS = 1024  # on a side at most, since each depth map is kept on disk until the backbone has seen it


class OpenClipBackbone:
    """An open_clip model."""

    has_text = True

    def __init__(self, weights: Weights, device: torch.device) -> None:
        import open_clip

        self.network, self._preprocess, name = load_open_clip(weights, device)
        self._tokenize, self._device = open_clip.get_tokenizer(name), device
        self.n_layers = len(self._forward([_probe()], None)["image_intermediates"])

    def embed_images(self, images: Sequence[Image.Image], layer: int) -> tuple[Tensor, Tensor]:
        """The embeddings, (n, dim), and the patch grids, (n, channels, rows, columns), after `layer` (from 1)."""
        output = self._forward(images, [layer - 1])
        return output["image_features"], output["image_intermediates"][0]

    def embed_texts(self, texts: Sequence[str]) -> Any:
        """The embeddings, (n, dim)."""
        return self.network.encode_text(self._tokenize(list(texts)).to(self._device), normalize=False)

    def _forward(self, images: Sequence[Image.Image], indices: list[int] | None) -> Any:
        pixels = torch.stack([self._preprocess(image) for image in images]).to(self._device)
        return self.network.visual.forward_intermediates(pixels, indices=indices)


class TransformersBackbone:
    """A transformers vision model, or one with both towers. Its methods are those of `OpenClipBackbone`."""

    def __init__(self, weights: Weights, device: torch.device) -> None:
        from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

        self._processor, self._device = _load_processor(AutoImageProcessor, weights), device
        self.network = _load_transformers(AutoModel, weights, device)
        self.has_text = hasattr(self.network, "get_text_features")
        if self.has_text:
            self._tokenizer = _load_processor(AutoTokenizer, weights)
            _check_vocabulary(self._tokenizer)
        embeddings, states = self._forward([_probe(), _probe()])
        if not torch.allclose(embeddings[0], embeddings[1], atol=1e-3, rtol=1e-3):
            raise ValueError("it embeds the same picture differently each time, as models that mask patches do")
        self.n_layers = len(states) - 1  # the first is the input to layer 1

    def embed_images(self, images: Sequence[Image.Image], layer: int) -> tuple[Tensor, Tensor]:
        """The embeddings and the patch grids."""
        embeddings, states = self._forward(images)
        return embeddings, as_grid(states[layer])

    def embed_texts(self, texts: Sequence[str]) -> Any:
        """The embeddings."""
        length = self.network.config.text_config.max_position_embeddings  # SigLIP is trained on padded texts only
        inputs = self._tokenizer(
            list(texts), padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        return self.network.get_text_features(**inputs.to(self._device)).pooler_output

    def _forward(self, images: Sequence[Image.Image]) -> tuple[Tensor, Sequence[Tensor]]:
        inputs = self._processor(list(images), return_tensors="pt").to(self._device)
        if inputs["pixel_values"].ndim != 4 or len(set(inputs["pixel_values"].shape[2:])) != 1:
            raise ValueError("it does not take square pictures of one size")
        forward = self.network.get_image_features if self.has_text else self.network
        output = forward(**inputs, output_hidden_states=True)
        pooled = output.get("pooler_output")
        if pooled is None:
            pooled = as_grid(output.last_hidden_state).mean((2, 3))
        return pooled.flatten(1), output.hidden_states


def load_backbone(weights: Weights, device: torch.device) -> OpenClipBackbone | TransformersBackbone:
    """The network that turns a picture, and perhaps a text, into an embedding."""
    with _loading("backbone", weights, "Check the name, or give --backbone a folder that holds the whole model."):
        return (OpenClipBackbone if weights.library == "open_clip" else TransformersBackbone)(weights, device)


class Captioner:
    """Writes a caption for each picture, as the paper does with BLIP-2."""

    def __init__(self, weights: Weights, device: torch.device) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        self._device, self._dtype = device, torch.bfloat16 if device.type == "cpu" else torch.float16
        fix = "Give --captioner a folder, give --captions a file, or leave text out of --modalities."
        with _loading("captioner", weights, fix):
            self._processor = _load_processor(AutoProcessor, weights)
            _check_vocabulary(self._processor.tokenizer)
            self._model = _load_transformers(AutoModelForImageTextToText, weights, CPU, self._dtype)
        # BLIP-2's earlier commits name no token to hold the picture's place. Padding does, since it is never decoded.
        if getattr(self._model.config, "image_token_index", 0) is None:
            self._model.config.image_token_index = self._processor.tokenizer.pad_token_id
        place_captioner(self._model, device)

    def __call__(self, images: Sequence[Image.Image]) -> list[str]:
        """The captions."""
        inputs = self._processor(images=list(images), return_tensors="pt").to(self._device, self._dtype)
        tokens = self._model.generate(**inputs, max_new_tokens=_CAPTION_TOKENS, do_sample=False)
        return [text.strip() for text in self._processor.batch_decode(tokens, skip_special_tokens=True)]


def place_captioner(model: Any, device: torch.device) -> None:
    """Move `model` to `device`, whole if there is room. BLIP-2 takes 7 GB in half precision.

    If there is not, each layer of the vision tower visits the GPU when it is needed. That is once for a batch, whereas
    the language model runs once for every token.
    """
    from accelerate import cpu_offload

    tower = getattr(model, "vision_model", None)
    needs_gb = model.get_memory_footprint() / GB + _CAPTION_WORKING_GB
    if device.type == "cpu" or tower is None or needs_gb <= free_memory(device):
        model.to(device)
    else:
        model.vision_model = None
        model.to(device).vision_model = cpu_offload(tower, device)


class DepthModel:
    """Estimates a picture's depth map, as the paper does with Depth Anything."""

    def __init__(self, weights: Weights, device: torch.device) -> None:
        from transformers import AutoImageProcessor, AutoModelForDepthEstimation

        with _loading("depth model", weights, "Give --depth-model a folder, or leave depth out of --modalities."):
            self._processor = _load_processor(AutoImageProcessor, weights)
            self._model = _load_transformers(AutoModelForDepthEstimation, weights, device)

    def __call__(self, image: Image.Image) -> bytes:
        """The map, scaled from its least to its greatest value, as a PNG whose palette is the inferno colour map."""
        from matplotlib import colormaps

        if max(image.size) > _DEPTH_PIXELS:
            image = ImageOps.contain(image, (_DEPTH_PIXELS, _DEPTH_PIXELS))
        output = self._model(**self._processor(images=image, return_tensors="pt").to(self._model.device))
        depth = self._processor.post_process_depth_estimation(output, [image.size[::-1]])[0]["predicted_depth"]
        if not depth.isfinite().all():
            raise InputError("The depth model gives NaN or infinite values. Download it again, or name another.")
        levels = 255 * (depth - depth.min()) / (float(depth.max() - depth.min()) or 1.0)
        picture, png = Image.fromarray(levels.byte().reshape(image.size[::-1]).cpu().numpy()), io.BytesIO()
        picture.putpalette(colormaps["inferno"](np.arange(256), bytes=True)[:, :3].tobytes())
        picture.save(png, "PNG")
        return png.getvalue()


def as_grid(states: Tensor) -> Tensor:
    """A convolutional map as it is, or tokens as a square, without the class and register tokens that lead them."""
    if states.ndim == 4:
        return states
    side = math.isqrt(states.shape[1])
    return states[:, -side * side :].transpose(1, 2).reshape(len(states), -1, side, side)


def middle_layer(n_layers: int) -> int:
    """Layer 6 of 12 and 11 of 32, where published EEG decoders of ViT-B/16 and ViT-H/14 do best."""
    return min(n_layers // 4 + 3, (n_layers + 1) // 2)


def reduce_grid(grids: Tensor) -> Tensor:
    """The `layout` embedding: patch grids, (n, channels, rows, columns), as (n, 16 × width) in reading order.

    It depends on no other picture and on no random generator, so a gallery that is embedded years later still matches.
    Each patch is standardised first: a vision transformer has a few patches of enormous norm, which would fill a cell.
    """
    n_channels = grids.shape[1]
    grids = grids.cpu()  # Apple's GPUs pool only grids whose side is a multiple of the result's
    patches = functional.layer_norm(grids.permute(0, 2, 3, 1), [n_channels]).permute(0, 3, 1, 2)
    cells = functional.adaptive_avg_pool2d(patches, GRID).flatten(2).transpose(1, 2)  # (n, 16, channels)
    if n_channels > CELL_WIDTH:
        cells = cells @ _projection(n_channels)
    return cells.flatten(1)


@cache
def _projection(channels: int) -> Tensor:
    """Random signs keep lengths and angles about as they were (Achlioptas, 2003). These are the bits of SHAKE-256."""
    stream = hashlib.shake_256(b"cogstream layout").digest(channels * CELL_WIDTH // 8)
    bits = np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(channels, CELL_WIDTH)
    return torch.tensor((2.0 * bits - 1) / CELL_WIDTH**0.5, dtype=torch.float32)


def load_open_clip(weights: Weights, device: torch.device) -> tuple[Any, Any, str]:
    """The model, its preprocessing, and the name under which open_clip finds its tokenizer."""
    import open_clip

    name, options = f"local-dir:{weights.local_folder()}", {}
    if tag := weights.open_clip_tag():  # given a file in place of the tag, open_clip must be told what it stands for
        name, (file,) = weights.id.partition("/")[0], weights.repository().cached_files()
        options = {f"image_{key}": tag[key] for key in ("mean", "std", "interpolation", "resize_mode")}
        options |= {"pretrained": str(file), "force_quick_gelu": tag.get("quick_gelu", False)}
    model, preprocess = open_clip.create_model_from_pretrained(name, device=device, **options)
    return model.eval(), preprocess, name


def _load_transformers(auto: Any, weights: Weights, device: torch.device, dtype: torch.dtype = torch.float32) -> Any:
    """The model that `auto`, one of transformers' Auto classes, makes of `weights`."""
    from transformers import logging as their_logging

    folder, verbosity = weights.local_folder(), their_logging.get_verbosity()
    hook = their_logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    their_logging.set_verbosity_error()  # it prints a table of missing weights, which are an error here
    try:
        model, report = auto.from_pretrained(
            folder, dtype=dtype, output_loading_info=True, ignore_mismatched_sizes=True, trust_remote_code=False
        )
    finally:
        their_logging.set_verbosity(verbosity)
        their_logging.set_tqdm_hook(hook)
    missing = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    if missing == {"pooler.dense.weight", "pooler.dense.bias"}:  # a ViT classifier reads the class token as it is
        model.pooler.dense = model.pooler.activation = torch.nn.Identity()
    elif missing:
        raise ValueError(f"{len(missing)} of its weights are missing or of the wrong shape, such as {min(missing)}")
    return model.to(device).eval()


def _load_processor(auto: Any, weights: Weights) -> Any:
    return auto.from_pretrained(weights.local_folder(), trust_remote_code=False)


def _check_vocabulary(tokenizer: Any) -> None:
    """Where its files are missing, transformers makes a tokenizer that reads every word as unknown."""
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise ValueError("its tokenizer's files are missing")


@contextmanager
def _loading(role: str, weights: Weights, fix: str) -> Iterator[None]:
    """Name the model in whatever goes wrong. The file formats and the libraries share no exception class."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(f"Cannot load the {role} {weights.place}: {brief(error)}. {fix}") from error


def _probe() -> Image.Image:
    return Image.linear_gradient("L").resize((256, 192)).convert("RGB")
