"""A tiny random SDXL-Turbo and IP-Adapter, saved in the hub's layout. Pictures are 64 px and take 32-wide targets."""

import warnings
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import save_file

from cogstream.decoder.pictures.repositories import ADAPTER_FILE
from cogstream.tools.bench.random_sdxl import TINY, random_adapter, random_pipeline

DIM, SIZE = TINY.embedding, TINY.latent * 8
SCHEDULER_WARNING = "__array__ implementation doesn't accept a copy"  # diffusers calls np.array on a tensor


class Folders(NamedTuple):
    sdxl: str
    ip_adapter: str

    @property
    def options(self):
        return ["--sdxl", self.sdxl, "--ip-adapter", self.ip_adapter]


def save(folder: Path, dim: int = DIM) -> Folders:
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", SCHEDULER_WARNING)
        pipeline = random_pipeline(TINY)
    pipeline.save_pretrained(folder / "sdxl", variant="fp16")
    file = folder / "adapter" / ADAPTER_FILE
    file.parent.mkdir(parents=True)
    save_file(random_adapter(pipeline.unet, dim), file)
    return Folders(str(folder / "sdxl"), str(folder / "adapter"))
