"""Checks of the machine: liblsl, the GPUs and the cached weights."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator

import torch

from cogstream.decoder.pictures.settings import GENERATOR_GB, PictureSettings
from cogstream.decoder.runtime.device import cuda_devices, find_problem, free_memory
from cogstream.decoder.runtime.weights import size_of, size_text
from cogstream.stream import lsl
from cogstream.stream.errors import InputError
from cogstream.tools.doctor import Finding
from cogstream.tools.fetching import DEMO_BACKBONE, Needs, demo_embedding

CUDA_BUILD = (
    "Install a torch that was built for this card and driver: `pip uninstall torch torchvision`, then `pip install "
    "torch torchvision --index-url https://download.pytorch.org/whl/cu130` (cu126 for the GTX 10 series). "
    "Concepts need no GPU."
)


def check_liblsl() -> Finding:
    """Whether LSL's library loads."""
    try:
        return Finding("ok", "liblsl", "version {}.{}".format(*divmod(lsl.library().library_version(), 100)))
    except InputError as error:
        return Finding("problem", "liblsl", "not found", str(error))


def has_gpu() -> bool:
    """Whether some CUDA device works."""
    return any(find_problem(device) is None for device in cuda_devices())


def check_gpus() -> Iterator[Finding]:
    """Whether each card works and has room for pictures, or why there is none."""
    if not cuda_devices():
        yield _without_cuda()
    for device in cuda_devices():
        name = f"{device}, {torch.cuda.get_device_name(device)}"
        if problem := find_problem(device, needs_gb=0):
            fix = "Close the programs that `nvidia-smi` lists." if "memory" in problem else CUDA_BUILD
            yield Finding("problem", "CUDA", f"{name}: {problem}", fix)
        elif (free := free_memory(device)) < GENERATOR_GB:
            fix = f"Pictures need {GENERATOR_GB:g} GB. Close other programs, or use `cogstream render` elsewhere."
            yield Finding("note", "CUDA", f"{name}, {free:.1f} GB free", fix)
        else:
            yield Finding("ok", "CUDA", f"{name}, {free:.1f} GB free")


def check_weights(on_gpu: bool) -> Iterator[Finding]:
    """For each use with its default models, whether every file that it reads is here."""
    from cogstream.train.targets.recipe import EmbedSettings

    uses = {
        "demo": Needs(embedding=[demo_embedding(DEMO_BACKBONE)]),
        "embed": Needs(embedding=[EmbedSettings()]),
        "generate": Needs(pictures=PictureSettings(), on_gpu=on_gpu),
    }
    for use, needs in uses.items():
        files = {download.name: download.cached_files() for download in needs.downloads()}
        if missing := [name for name, found in files.items() if not found]:
            fix = f"It downloads them on first use, or `cogstream fetch {use}` does now."
            yield Finding("note", "weights", f"{use} lacks {', '.join(missing)}", fix)
        else:
            yield Finding(
                "ok", "weights", f"{use} has all that it needs, {size_text(sum(map(size_of, files.values())))}"
            )


def _without_cuda() -> Finding:
    if cards := _nvidia_cards():
        why = "finds no driver that is new enough" if torch.version.cuda else "is a build for the CPU alone"
        return Finding("problem", "CUDA", f"{cards} is here, but torch {torch.__version__} {why}", CUDA_BUILD)
    if torch.backends.mps.is_available():
        return Finding("note", "CUDA", "none, but there is Apple's GPU", "Give --device mps to use it.")
    fix = "Concepts need none. For pictures, use `cogstream render` on a machine with an NVIDIA GPU and driver."
    return Finding("note", "CUDA", f"no GPU for torch {torch.__version__} on {sys.platform}", fix)


def _nvidia_cards() -> str:
    """The names of the cards that NVIDIA's driver sees, unless the user has hidden them from torch."""
    program = shutil.which("nvidia-smi")
    if program is None or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return ""
    try:
        names = subprocess.check_output([program, "--query-gpu=name", "--format=csv,noheader"], timeout=10)
    except (OSError, subprocess.SubprocessError):
        return ""
    return ", ".join(names.decode(errors="replace").strip().splitlines())
