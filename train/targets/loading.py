"""Pretrained networks, whole or not at all: both libraries would otherwise fill missing weights with random ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from logging import NullHandler, getLogger
from typing import Any

import torch

from cogstream.decoder.runtime.device import is_out_of_memory
from cogstream.stream.errors import InputError
from cogstream.stream.terminal import brief
from cogstream.train.targets.sources import Weights

getLogger("open_clip").addHandler(NullHandler())  # it logs each error that it goes on to raise

FIXES = {
    "backbone": "Check the name, or give --backbone a folder that holds the whole model.",
    "captioner": "Give --captioner a folder, give --captions a file, or leave text out of --modalities.",
    "depth model": "Give --depth-model a folder, or leave depth out of --modalities.",
}


@contextmanager
def loading(role: str, weights: Weights) -> Iterator[None]:
    """Name the model in whatever goes wrong. The hub, its file formats and the libraries share no exception class."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"Cannot load the {role} {weights.place}: {brief(error)}. {FIXES[role]}") from error


def load_open_clip(weights: Weights, device: torch.device) -> tuple[Any, Any, str]:
    """The model, its preprocessing, and the name under which open_clip finds its tokenizer."""
    import open_clip

    tag = weights.open_clip_tag()
    if tag is None:
        name, options = f"local-dir:{weights.local_folder()}", {}
    else:  # given a file in place of the tag, open_clip has to be told what the tag stands for
        weights.local_folder()
        (file,) = weights.repository().cached_files()
        name = weights.id.partition("/")[0]
        options = {f"image_{key}": tag[key] for key in ("mean", "std", "interpolation", "resize_mode")}
        options |= {"pretrained": str(file), "force_quick_gelu": tag.get("quick_gelu", False)}
    model, preprocess = open_clip.create_model_from_pretrained(name, device=device, **options)
    return model.eval(), preprocess, name


def load_transformers(auto: Any, weights: Weights, device: torch.device, dtype: torch.dtype = torch.float32) -> Any:
    """The model that `auto`, one of transformers' Auto classes, makes of `weights`."""
    from transformers import logging

    folder = weights.local_folder()
    verbosity = logging.get_verbosity()
    hook = logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    logging.set_verbosity_error()  # its table of missing weights, which are an error here
    try:
        model, report = auto.from_pretrained(
            folder, dtype=dtype, output_loading_info=True, ignore_mismatched_sizes=True, trust_remote_code=False
        )
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)
    missing = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    if missing == {"pooler.dense.weight", "pooler.dense.bias"}:  # a ViT classifier has none: it reads the class token
        model.pooler, missing = _ClassToken(), set()
    if missing:
        raise ValueError(f"{len(missing)} of its weights are missing or of the wrong shape, such as {min(missing)}")
    return model.to(device).eval()


def load_processor(auto: Any, weights: Weights) -> Any:
    return auto.from_pretrained(weights.local_folder(), trust_remote_code=False)


def check_vocabulary(tokenizer: Any) -> None:
    """Where its files are missing, transformers makes a tokenizer that reads every word as unknown."""
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise ValueError("its tokenizer's files are missing")


class _ClassToken(torch.nn.Module):
    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return tokens[:, 0]
