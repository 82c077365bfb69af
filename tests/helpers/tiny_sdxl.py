"""A tiny random SDXL-Turbo and IP-Adapter, saved in the hub's layout. Pictures are 64 px and take 32-wide targets."""

import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import diffusers
import torch
import transformers as hf
from safetensors.torch import save_file

from cogstream.decoder.pictures.settings import ADAPTER_FILE
from cogstream.tools.bench.pictures import Sizes, random_adapter, random_pipeline

TINY = Sizes(8, (8, 16, 32), (1, 2, 4), (1, 1, 1), 4, 4, (8, 8, 8, 8), (16, 24), 32)
DIM, SIZE = TINY.embedding, TINY.latent * 8
SCHEDULER_WARNING = "__array__ implementation doesn't accept a copy"  # diffusers calls np.array on a tensor


class Folders(NamedTuple):
    sdxl: str
    ip_adapter: str

    @property
    def options(self):
        return ["--sdxl", self.sdxl, "--ip-adapter", self.ip_adapter]


def save(folder: Path, dim: int = DIM) -> Folders:
    _pipeline().save_pretrained(folder / "sdxl", variant="fp16")
    (file := folder / "adapter" / ADAPTER_FILE).parent.mkdir(parents=True)
    torch.manual_seed(0)
    save_file(random_adapter(_pipeline().unet, dim), file)
    return Folders(str(folder / "sdxl"), str(folder / "adapter"))


def full_size(dtype):
    """The real architecture on the meta device, where drawing the weights would only take time."""
    with patch.multiple("torch.nn.init", kaiming_uniform_=lambda *_, **__: None, uniform_=lambda *_, **__: None):
        return random_pipeline(Sizes(), torch.device("meta"), dtype)


@cache
def _pipeline():
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", SCHEDULER_WARNING)
        parts = random_pipeline(TINY, torch.device("cpu"), torch.float32).components
    tokenizer = hf.CLIPTokenizer({"<|startoftext|>": 0, "!": 1, "<|endoftext|>": 2}, model_max_length=77)
    small = {"vocab_size": 3, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    first, second = (
        hf.CLIPTextConfig(hidden_size=width, projection_dim=width, bos_token_id=0, eos_token_id=2, **small)
        for width in TINY.texts
    )
    parts |= {"text_encoder": hf.CLIPTextModel(first), "text_encoder_2": hf.CLIPTextModelWithProjection(second)}
    return diffusers.StableDiffusionXLPipeline(**parts | {"tokenizer": tokenizer, "tokenizer_2": tokenizer})
