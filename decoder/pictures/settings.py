"""The options of the generator, and the files that they stand for. Imports nothing heavy, for the commands' help."""

from dataclasses import dataclass
from pathlib import Path

from cogstream.decoder.runtime.weights import Repository
from cogstream.stream.errors import InputError

SDXL = "stabilityai/sdxl-turbo"
IP_ADAPTER = "h94/IP-Adapter"
ADAPTER_FILE = "sdxl_models/ip-adapter_sdxl_vit-h.safetensors"
DECODERS = {"fp16": "madebyollin/sdxl-vae-fp16-fix", "tiny": "madebyollin/taesdxl"}
STEPS = 4  # the most that SDXL-Turbo was distilled for
PRIOR_STEPS = 4  # the diffusion prior predicts the clean embedding, so it needs few; the paper takes 50
GENERATOR_GB = 6.0  # of a GPU's memory: SDXL-Turbo's tensors peak at 5.4, and the rest is for cuDNN's workspaces
# The UNet's layers that each modality steers: all of them, those that set style, those that set layout.
STEERED_LAYERS = {"image": "", "text": "up_blocks.0.attentions.1.", "depth": "down_blocks.2.attentions.1."}


@dataclass(frozen=True, kw_only=True)
class PictureSettings:
    """The options of that name on the command line. None stands for the default."""

    sdxl: str | None = None
    ip_adapter: str | None = None
    steps: int | None = None
    decoder: str | None = None
    prior_steps: int | None = None
    seed: int = 0
    device: str | None = None

    def weights(self, on_gpu: bool) -> dict[str, Path | Repository]:
        """Where the weights are, by option. There is a `decoder` only if one replaces the generator's own."""
        decoder = self.decoder or ("fp16" if on_gpu and self.sdxl in (None, SDXL) else "own")
        stems = {"text_encoder": "model", "text_encoder_2": "model", "unet": "diffusion_pytorch_model"}
        found = {"ip_adapter": self._locate("--ip-adapter", self.ip_adapter or IP_ADAPTER, [(ADAPTER_FILE,)])}
        if decoder == "own":
            stems["vae"] = "diffusion_pytorch_model"
        else:
            files: list[tuple[str, ...]] = [("config.json",), ("diffusion_pytorch_model.safetensors",)]
            found["decoder"] = self._locate("--decoder", DECODERS.get(decoder, decoder), files)
        needed: list[tuple[str, ...]] = [("model_index.json",), ("scheduler/scheduler_config.json",)]
        needed += [(f"{folder}/tokenizer.json", f"{folder}/vocab.json") for folder in ("tokenizer", "tokenizer_2")]
        endings = (".fp16", ".fp16-*-of-*", "", "-*-of-*")  # half precision is half the download, where there is one
        for folder, stem in stems.items():
            needed += [(f"{folder}/config.json",), tuple(f"{folder}/{stem}{end}.safetensors" for end in endings)]
        extras = ("tokenizer/*", "tokenizer_2/*", *(f"{folder}/*.index*.json" for folder in stems))
        return {"sdxl": self._locate("--sdxl", self.sdxl or SDXL, needed, extras)} | found

    def downloads(self, on_gpu: bool | None) -> list[Repository]:
        """The weights that come from the hub. With `on_gpu` None, they do for a CPU and for a GPU."""
        places = self.weights(on_gpu is not False) | self.weights(on_gpu is True)
        return [place for place in places.values() if isinstance(place, Repository)]

    def _locate(
        self, option: str, name: str, needed: list[tuple[str, ...]], extras: tuple[str, ...] = ()
    ) -> Path | Repository:
        if Path(name).exists():
            return Path(name)
        if Path(name).is_absolute() or name.startswith("."):
            raise InputError(f"Cannot load {option} {name}: there is no such file or folder.")
        given = {"--sdxl": self.sdxl, "--ip-adapter": self.ip_adapter, "--decoder": self.decoder}
        use = " ".join(["generate", *(f"{flag} {value}" for flag, value in given.items() if value)])
        return Repository(name, use, tuple(needed), extras)
