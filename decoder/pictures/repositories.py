"""Which files the generator reads, of repositories that hold many times as much. Imports nothing heavy."""

from dataclasses import replace
from pathlib import Path

from cogstream.decoder.pictures.settings import DECODERS, IP_ADAPTER, SDXL, PictureSettings
from cogstream.decoder.runtime.weights import Forms, Repository
from cogstream.stream.errors import InputError

ADAPTER_FILE = "sdxl_models/ip-adapter_sdxl_vit-h.safetensors"
Place = Path | Repository


def decoder_of(settings: PictureSettings, on_gpu: bool) -> str | None:
    """The hub id or folder of the decoder that replaces the generator's own, if one does."""
    name = settings.decoder
    if name is None:
        name = "fp16" if on_gpu and settings.sdxl in (None, SDXL) else "own"
    return None if name == "own" else DECODERS.get(name, name)


def sdxl_place(settings: PictureSettings, on_gpu: bool) -> Place:
    stems = {"text_encoder": "model", "text_encoder_2": "model", "unet": "diffusion_pytorch_model"}
    if decoder_of(settings, on_gpu) is None:
        stems["vae"] = "diffusion_pytorch_model"
    needed: list[Forms] = [("model_index.json",), ("scheduler/scheduler_config.json",)]
    needed += [(f"{folder}/tokenizer.json", f"{folder}/vocab.json") for folder in ("tokenizer", "tokenizer_2")]
    for folder, stem in stems.items():
        needed += [(f"{folder}/config.json",), _half_or_full(f"{folder}/{stem}")]
    extras = ("tokenizer/*", "tokenizer_2/*", *(f"{folder}/*.index*.json" for folder in stems))
    return _place("--sdxl", settings.sdxl or SDXL, tuple(needed), extras)


def adapter_place(settings: PictureSettings) -> Place:
    return _place("--ip-adapter", settings.ip_adapter or IP_ADAPTER, ((ADAPTER_FILE,),))


def decoder_place(name: str) -> Place:
    return _place("--decoder", name, (("config.json",), ("diffusion_pytorch_model.safetensors",)))


def generator_downloads(settings: PictureSettings, on_gpu: bool | None) -> list[Repository]:
    """With `on_gpu` None they do for either: the generator's own decoder is there beside the one that a GPU takes."""
    places = [sdxl_place(settings, on_gpu=on_gpu is True), adapter_place(settings)]
    if decoder := decoder_of(settings, on_gpu=on_gpu is not False):
        places.append(decoder_place(decoder))
    options = {"--sdxl": settings.sdxl, "--ip-adapter": settings.ip_adapter, "--decoder": settings.decoder}
    use = " ".join(["generate", *(f"{option} {value}" for option, value in options.items() if value)])
    return [replace(place, use=use) for place in places if isinstance(place, Repository)]


def local_path(place: Place) -> Path:
    """Where the files are, once they have been fetched if need be."""
    return place if isinstance(place, Path) else place.folder()


def _half_or_full(stem: str) -> Forms:
    """Half precision is half the download, and not every checkpoint has it."""
    return tuple(f"{stem}{variant}{split}.safetensors" for variant in (".fp16", "") for split in ("", "-*-of-*"))


def _place(option: str, name: str, needed: tuple[Forms, ...], extras: tuple[str, ...] = ()) -> Place:
    path = Path(name)
    if path.exists():
        return path
    if path.is_absolute() or name.startswith("."):
        raise InputError(f"Cannot load {option} {name}: there is no such file or folder.")
    return Repository(name, "generate", needed, extras)
