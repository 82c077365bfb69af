"""Pretrained networks, whole or not at all: both libraries would otherwise fill missing weights with random ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from logging import NullHandler, getLogger
from typing import Any

import torch

from cogstream.stream.errors import InputError
from cogstream.train.targets.sources import DEFAULT, Weights

getLogger("open_clip").addHandler(NullHandler())  # it logs each error that it goes on to raise

FIXES = {
    "backbone": "Check the name and the connection, or give --backbone a folder that holds the whole model.",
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
        raise InputError(f"Cannot load the {role} {weights.place}: {brief(error)}. {FIXES[role]}") from error


def brief(error: Exception) -> str:
    text = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    return text if len(text) <= 300 else f"{text[:300]} [...]"


def load_open_clip(weights: Weights, device: torch.device) -> tuple[Any, Any, str]:
    """The model, its preprocessing, and the name under which open_clip finds its tokenizer."""
    import open_clip

    name, tag, quick_gelu = f"local-dir:{weights.folder}" if weights.folder else weights.id, None, False
    if not name.startswith(("local-dir:", "hf-hub:")):
        name, _, tag = name.partition("/")
        if (name, tag) not in open_clip.list_pretrained():
            tags = ", ".join(open_clip.list_pretrained_tags_by_model(name)) if name in open_clip.list_models() else ""
            hint = f"{name} has the tags {tags}" if tags else "`open_clip.list_pretrained()` lists them"
            raise InputError(f"open_clip has no weights {weights.id!r}. Write MODEL/TAG, as in {DEFAULT}; {hint}.")
        quick_gelu = open_clip.get_pretrained_cfg(name, tag).get("quick_gelu", False)  # else it only warns
    model, preprocess = open_clip.create_model_from_pretrained(name, tag, device=device, force_quick_gelu=quick_gelu)
    return model.eval(), preprocess, name


def load_transformers(auto: Any, weights: Weights, device: torch.device, dtype: torch.dtype = torch.float32) -> Any:
    from transformers import logging

    verbosity = logging.get_verbosity()
    hook = logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    logging.set_verbosity_error()  # its table of missing weights, which are an error here
    try:
        model, report = auto.from_pretrained(
            weights.place, dtype=dtype, output_loading_info=True, ignore_mismatched_sizes=True, trust_remote_code=False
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
    return auto.from_pretrained(weights.place, trust_remote_code=False)


def check_vocabulary(tokenizer: Any) -> None:
    """Where its files are missing, transformers makes a tokenizer that reads every word as unknown."""
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise ValueError("its tokenizer's files are missing")


class _ClassToken(torch.nn.Module):
    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return tokens[:, 0]
