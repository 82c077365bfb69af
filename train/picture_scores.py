"""The paper's seven measures of a generated picture against the one that was shown.

Sizes, layers and formulas follow MindEye's evaluation (Scotti et al., 2023). A network whose weights cannot be had
gives no figure, only the reason.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from skimage.color import rgb2gray
from skimage.metrics import structural_similarity
from torch import Tensor
from torchvision import models
from torchvision.models.feature_extraction import create_feature_extractor
from torchvision.transforms import functional

from cogstream.decoder.runtime.device import choose_device, explaining_memory, is_out_of_memory, release_memory
from cogstream.decoder.runtime.weights import Checkpoint, Download, fetch
from cogstream.stream.errors import InputError
from cogstream.stream.files import atomic
from cogstream.stream.pictures import open_picture
from cogstream.stream.terminal import brief, track
from cogstream.train.targets.networks import load_open_clip
from cogstream.train.targets.sources import Weights

# CognitionCapturer on THINGS-EEG2. SwAV is a distance; the four before it are two-way identification rates.
PAPER = {
    "PixCorr": 0.150, "SSIM": 0.347, "AlexNet(2)": 0.754, "AlexNet(5)": 0.623, "Inception": 0.669, "CLIP": 0.715,
    "SwAV": 0.590,
}  # fmt: skip
URLS = {
    "alexnet": models.AlexNet_Weights.IMAGENET1K_V1.url,
    "inception": models.Inception_V3_Weights.IMAGENET1K_V1.url,
    "swav": "https://dl.fbaipublicfiles.com/deepcluster/swav_800ep_pretrain.pth.tar",
}
CLIP = "ViT-L-14/openai"
NETWORKS_GB = 2.5  # on a GPU, for the largest: ViT-L/14
_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_TIE = 1e-6  # correlations closer than this differ by rounding only

Features = Callable[[Sequence[Path]], dict[str, Tensor]]  # pictures to one row each, for each of a network's measures


@dataclass(frozen=True)
class PictureScore:
    """One measure's `value`, or the `reason` why there is none."""

    value: float | None
    reason: str | None = None


def score_pictures(
    generated: Sequence[Path],
    shown: Sequence[Path],
    device: str | torch.device | None = None,
    networks: Path | None = None,
) -> dict[str, PictureScore]:
    """Score generated pictures against those that were shown, by the paper's seven measures.

    Parameters
    ----------
    generated, shown : list of Path
        The pictures' files, pair by pair.
    device : str, optional
        Where the networks run. By default, a GPU.
    networks : Path, optional
        A folder with the files `alexnet*`, `inception*` and `swav*`, and an open_clip folder `clip`. By default the
        weights are downloaded.

    Returns
    -------
    dict of PictureScore
        For each measure in `PAPER`, its mean over the pairs.
    """
    if not generated or len(generated) != len(shown):
        raise InputError(f"Cannot pair {len(generated)} generated pictures with {len(shown)} that were shown.")
    if networks is not None and not networks.is_dir():
        raise InputError(f"There is no folder of networks at {networks}.")
    pixels = [_compare_pixels(*pair) for pair in track(list(zip(generated, shown, strict=True)), "Comparing pixels")]
    scores = dict(zip(("PixCorr", "SSIM"), map(PictureScore, np.mean(pixels, 0).tolist()), strict=True))
    chosen = choose_device(device)
    with explaining_memory("Scoring the pictures", f"It needs {NETWORKS_GB} GB. Close other programs, or use the CPU."):
        for measures, load in _NETWORKS.items():
            scores |= _score_network(measures, partial(load, networks, chosen), generated, shown)
            if chosen.type != "cpu":
                release_memory()
    return scores


def scoring_downloads() -> list[Download]:
    """The weights of the four networks."""
    return [*(Checkpoint(url, "scores") for url in URLS.values()), Weights("open_clip", CLIP).repository("scores")]


def correlations(a: Tensor, b: Tensor) -> Tensor:
    """Pearson's r of each row of `a` with each row of `b`. A constant row correlates with nothing."""
    a, b = (torch.nn.functional.normalize(rows - rows.mean(1, keepdim=True)) for rows in (a.double(), b.double()))
    return a @ b.T


def two_way(r: Tensor, stimuli: Sequence[object]) -> PictureScore:
    """How often generated picture i correlates more with its own stimulus than with another. A tie is a miss."""
    others = torch.tensor([[a != b for b in stimuli] for a in stimuli])
    if not others.any():
        return PictureScore(None, "it needs at least two different stimuli")
    return PictureScore(float((r.diagonal()[:, None] > r + _TIE)[others].double().mean()))


def contact_sheet(pairs: Sequence[tuple[Path, Path]], path: Path) -> None:
    """Every (generated, shown) pair in the order given, the stimulus on the left, as one PNG or JPEG file."""
    kind = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}.get(path.suffix.lower())
    if not pairs or kind is None:
        raise InputError(f"Cannot make {path}: a contact sheet needs pictures, and a name that ends in .png or .jpg.")
    side, gap, top = min(160, 5000 // math.isqrt(len(pairs))), 12, 28
    columns = math.ceil(math.sqrt(len(pairs) / 2))
    width, height = 2 * side + gap, side + gap
    sheet = Image.new("RGB", (gap + columns * width, top + math.ceil(len(pairs) / columns) * height), "white")
    for number, (generated, shown) in enumerate(pairs):
        row, column = divmod(number, columns)
        for place, (title, file) in enumerate([("shown", shown), ("generated", generated)]):
            left = gap + column * width + place * side
            sheet.paste(ImageOps.pad(open_picture(file), (side, side), color="white"), (left, top + row * height))
            if row == 0:
                ImageDraw.Draw(sheet).text((left + side / 2, top / 2), title, "black", anchor="mm", font_size=14)
    with atomic(path) as scratch:
        sheet.save(scratch, kind, quality=90)


def _pixels(path: Path, side: int) -> Tensor:
    """The central square, as (3, side, side) from 0 to 1."""
    image = open_picture(path)
    pixels: Tensor = functional.resize(functional.to_tensor(functional.center_crop(image, min(image.size))), side)
    return pixels


def _compare_pixels(generated: Path, shown: Path) -> tuple[float, float]:
    a, b = _pixels(generated, 425), _pixels(shown, 425)
    greys = (rgb2gray(pixels.numpy(), channel_axis=0) for pixels in (a, b))
    ssim = structural_similarity(*greys, gaussian_weights=True, sigma=1.5, use_sample_covariance=False, data_range=1)
    return float(correlations(a.reshape(1, -1), b.reshape(1, -1))), float(ssim)


def _score_network(
    measures: Sequence[str], load: Callable[[], Features], generated: Sequence[Path], shown: Sequence[Path]
) -> dict[str, PictureScore]:
    try:
        features = load()
    except Exception as error:  # downloads and checkpoint readers share no exception class
        if is_out_of_memory(error):
            raise
        cause = str(error) if isinstance(error, InputError) else brief(error)
        return dict.fromkeys(measures, PictureScore(None, f"its weights are not available: {cause}"))
    paths = [*generated, *shown]
    with torch.no_grad():
        batches = [features(paths[start : start + 8]) for start in track(range(0, len(paths), 8), measures[0])]
    scores = {}
    for measure in measures:
        r = correlations(*torch.cat([batch[measure] for batch in batches]).chunk(2))
        if not r.isfinite().all():
            scores[measure] = PictureScore(None, "its network gives NaN or infinite values")
        elif measure == "SwAV":
            scores[measure] = PictureScore(1 - float(r.diagonal().mean()))
        else:
            scores[measure] = two_way(r, shown)
    return scores


def _checkpoint(name: str, networks: Path | None) -> dict[str, Tensor]:
    if networks is None:
        file = Checkpoint(URLS[name], "scores").file()
    else:
        files = list(networks.glob(f"{name}*"))
        if len(files) != 1:
            raise InputError(f"{networks} must hold one file named {name}*, from {URLS[name]}")
        file = files[0]
    state = torch.load(file, map_location="cpu", weights_only=True)
    return {key.removeprefix("module."): tensor for key, tensor in state.items()}


def _torchvision(
    name: str, build: Callable[[], torch.nn.Module], layers: dict[str, str], side: int
) -> Callable[[Path | None, torch.device], Features]:
    def load(networks: Path | None, device: torch.device) -> Features:
        state = _checkpoint(name, networks)
        with torch.device("meta"):  # so that no weight can stay at a random value
            network = create_feature_extractor(build().eval(), layers)
        if missing := network.load_state_dict(state, strict=False, assign=True).missing_keys:
            raise InputError(f"the {name} file lacks {missing[0]}")
        network.to(device, torch.float32).eval()

        def features(paths: Sequence[Path]) -> dict[str, Tensor]:
            batch = functional.normalize(torch.stack([_pixels(path, side) for path in paths]), *_IMAGENET)
            return {measure: rows.flatten(1).cpu() for measure, rows in network(batch.to(device)).items()}

        return features

    return load


def _clip(networks: Path | None, device: torch.device) -> Features:
    weights = Weights("open_clip", CLIP, networks / "clip" if networks else None)
    if networks is None:
        fetch([weights.repository("scores")])
    model = load_open_clip(weights, device)[0]
    config = model.visual.preprocess_cfg

    def features(paths: Sequence[Path]) -> dict[str, Tensor]:
        batch = torch.stack([_pixels(path, int(np.min(config["size"]))) for path in paths])
        return {"CLIP": model.encode_image(functional.normalize(batch, config["mean"], config["std"]).to(device)).cpu()}

    return features


# Its published weights expect `transform_input`.
_inception = partial(models.inception_v3, transform_input=True, aux_logits=False, init_weights=False)
_NETWORKS: dict[tuple[str, ...], Callable[[Path | None, torch.device], Features]] = {
    ("AlexNet(2)", "AlexNet(5)"): _torchvision(
        "alexnet", models.alexnet, {"features.4": "AlexNet(2)", "features.11": "AlexNet(5)"}, 256
    ),
    ("Inception",): _torchvision("inception", _inception, {"avgpool": "Inception"}, 342),
    ("CLIP",): _clip,
    ("SwAV",): _torchvision("swav", models.resnet50, {"avgpool": "SwAV"}, 224),
}
