"""From pictures or words to embeddings, with one network in memory at a time.

Each batch's results go into a journal, so that a run that was stopped can go on. They are filed under their step,
which names the networks, and under the content of their input, so nothing stale can be found there.
"""

import hashlib
import io
import logging
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from cogstream.decoder.runtime.device import choose_device, explaining_memory, release_memory
from cogstream.decoder.runtime.weights import fetch
from cogstream.decoder.stimuli import Provenance, Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.files import check_writable
from cogstream.stream.pictures import Picture, open_picture
from cogstream.stream.terminal import track
from cogstream.train.targets import networks
from cogstream.train.targets.recipe import EmbedSettings, Recipe, plan
from cogstream.train.targets.sources import Weights

log = logging.getLogger(__name__)
T = TypeVar("T")

BATCH_SIZE = 16  # fits beside BLIP-2 on a card of 8 GB, and is little work to lose
ENOUGH_PIXELS = 700  # on a side, three times what most backbones see: a larger JPEG is decoded smaller
_SMALLER_CAPTIONS = (
    "BLIP-2 needs 6 GB on a GPU, or 8 GB of main memory with --device cpu. Give the captions with --captions FILE, "
    "name a smaller --captioner, or leave `text` out of --modalities. Finished work is kept."
)
_SMALLER_BACKBONE = (
    "ViT-H/14 needs 5 GB. Close other programs, go on with --device cpu, or name a smaller --backbone, such as "
    "facebook/dinov2-small. Finished work is kept."
)


def embed_pictures(
    pictures: Sequence[Picture],
    *,
    backbone: str | Path | None = None,
    modalities: Sequence[str] | None = None,
    like: str | Path | None = None,
    captions: Mapping[str, str] | None = None,
    captioner: str | Path | None = None,
    depth_model: str | Path | None = None,
    layer: int | None = None,
    journal: Path | None = None,
    device: str | torch.device | None = None,
) -> Stimuli:
    """Embed pictures, for training or as a gallery.

    Parameters
    ----------
    pictures : list of Picture
        From `cogstream.stream.pictures.list_pictures`.
    backbone : str or path, optional
        `open_clip:MODEL/TAG`, the hub id of a transformers model, or a folder with either. Default: ViT-H/14.
    modalities : list of str, optional
        Any of image, text, depth and layout. Default: all, or image and layout for a backbone with no text tower.
    like : path, optional
        A model or stimulus file, whose networks, modalities and layer become the defaults.
    captions : dict, optional
        A text for each picture's id, in place of the captioner's.
    captioner, depth_model : str or path, optional
        A hub id or folder. Default: BLIP-2 and Depth Anything.
    layer : int, optional
        The backbone's layer for layout, counted from 1. Default: a middle one.
    journal : path, optional
        A file for finished work. A later call that names it skips what is still valid.
    device : str, optional
        Default: a GPU if there is one.

    Returns
    -------
    Stimuli
        With raw embeddings, (n_pictures, dim), for each modality.
    """
    if not pictures:
        raise InputError("There are no pictures to embed.")
    if captions is not None and (bare := [picture for picture in pictures if not captions.get(picture.id)]):
        raise InputError(f"There is no caption for {bare[0].path}. Give every picture one.")
    settings = EmbedSettings(
        backbone=backbone,
        modalities=modalities,
        like=like,
        texts=None if captions is None else [captions[picture.id] for picture in pictures],
        captioner=captioner,
        depth_model=depth_model,
        layer=layer,
    )
    made = _embed([picture.path for picture in pictures], settings, journal, device)
    return Stimuli([each.id for each in pictures], [each.concept for each in pictures], made.embeddings, made.sources)


def embed_words(
    words: Sequence[str],
    *,
    backbone: str | Path | None = None,
    like: str | Path | None = None,
    journal: Path | None = None,
    device: str | torch.device | None = None,
) -> Stimuli:
    """Embed words as they are written, as a gallery. The options are those of `embed_pictures`.

    It has `text` alone. Under `image`, a word's embedding would get probabilities that were calibrated on pictures'.
    """
    if not words:
        raise InputError("There are no words to embed.")
    made = _embed([], EmbedSettings(backbone=backbone, modalities=["text"], like=like, texts=words), journal, device)
    ids = [word.replace("#", "%23") for word in words]  # in a marker, `C#` would be `C` with an empty tag
    return Stimuli(ids, list(words), made.embeddings, made.sources)


@contextmanager
def journal_for(output: Path) -> Iterator[Path]:
    """Where to keep the work toward the stimulus file `output`. It is deleted once the block has ended well."""
    check_writable(output)
    if output.exists() and output.stat().st_size:
        try:
            Stimuli.load(output)
        except InputError as error:
            raise InputError(f"{output} exists and is not a stimulus file. Give -o another name.") from error
    path = output.with_name(f"{output.name}.progress")
    try:
        yield path
        path.unlink(missing_ok=True)
    finally:
        if path.exists() and not path.stat().st_size:
            path.unlink()


def _embed(
    paths: Sequence[Path], settings: EmbedSettings, journal: Path | None, device: str | torch.device | None
) -> "_Embedder":
    """Every picture is opened first, so that a broken one is found before any download."""
    recipes, chosen = plan(settings), choose_device(device)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        keys = list(track(pool.map(_content_key, paths), "Reading pictures", len(paths)))
    for _ in range(2):  # a backbone that turns out to have a text tower brings the captioner and the depth model
        fetch(download for recipe in recipes for download in recipe.downloads())
    try:
        with (
            closing(sqlite3.connect(journal or "")) as database,
            closing(_Embedder(paths, keys, database, chosen)) as embedder,
            explaining_memory(f"Embedding on {chosen}", _SMALLER_BACKBONE),
            torch.no_grad(),
        ):
            for recipe in recipes:
                embedder.follow(recipe)
    except sqlite3.Error as error:
        fix = "Free some disk space, or delete that file to start afresh."
        raise InputError(f"Cannot keep progress in {journal or 'a temporary file'}: {error}. {fix}") from error
    return embedder


class _Embedder:
    """Collects `embeddings` and their `sources` for the pictures at `paths`, whose contents have these `keys`."""

    def __init__(
        self, paths: Sequence[Path], keys: Sequence[str], journal: sqlite3.Connection, device: torch.device
    ) -> None:
        self.embeddings: dict[str, NDArray[np.float32]] = {}
        self.sources: dict[str, str] = {}
        self._keys, self._paths = keys, dict(zip(keys, paths, strict=True))
        self._journal, self._device = journal, device
        self._loaded: dict[tuple[object, Weights], Any] = {}

    def follow(self, recipe: Recipe) -> None:
        """The order of the steps loads the backbone at most twice, and every other network once."""
        backbone, texts = recipe.backbone.at_its_commit(), recipe.settings.texts
        has_text = self._load(networks.load_backbone, backbone).has_text
        wanted = recipe.modalities(has_text)
        if "text" in wanted and not has_text:
            raise InputError(f"{backbone.place} has no text tower, so it cannot embed text. Use a CLIP --backbone.")
        if "image" in wanted or "layout" in wanted:
            self._embed_pictures(backbone, recipe.settings.layer, wanted)
        if "depth" in wanted:
            depth_model = recipe.depth_model.at_its_commit()
            self._run(
                "Estimating depth",
                f"depth map {depth_model.key}",
                self._paths,
                lambda paths: [self._load(networks.DepthModel, depth_model)(image) for image in _open_all(paths)],
            )
        if "text" in wanted and texts:
            self._embed_texts(backbone, texts, {"captions": "file"} if self._keys else {})
        elif "text" in wanted:
            captioner = recipe.captioner.at_its_commit()
            self._embed_texts(backbone, self._write_captions(captioner), captioner.details("captioner"))
        if "depth" in wanted:
            self._embed_depth_maps(backbone, depth_model)

    def close(self) -> None:
        """Give back the memory of the network that is loaded."""
        if self._loaded:
            self._loaded.clear()
            release_memory()

    def _embed_pictures(self, backbone: Weights, layer: int | None, wanted: Sequence[str]) -> None:
        n_layers = self._load(networks.load_backbone, backbone).n_layers
        layer = networks.middle_layer(n_layers) if layer is None else layer
        if not 1 <= layer <= n_layers:
            raise InputError(f"{backbone.place} has no layer {layer}. Choose --layer from 1 to {n_layers}.")

        def work(paths: list[Path]) -> list[bytes]:
            images, grids = self._forward(backbone, _open_all(paths), layer)
            width = images.new_full((len(paths), 1), images.shape[1])  # says where a row's layout starts
            return _pack(torch.cat([width.cpu(), images.cpu(), networks.reduce_grid(grids)], 1))

        step = f"{backbone.key} {layer} {networks.LAYOUT_RECIPE}"
        self._run("Embedding pictures", step, self._paths, work)
        rows = self._rows(step, self._keys)
        images, layouts = np.hsplit(rows[:, 1:], [int(rows[0, 0])])
        if "image" in wanted:
            self._keep("image", images, backbone, {})
        if "layout" in wanted:
            self._keep("layout", layouts, backbone, {"layer": str(layer), "grid": networks.LAYOUT_RECIPE})

    def _write_captions(self, captioner: Weights) -> list[str]:
        def work(paths: list[Path]) -> list[bytes]:
            return [text.encode() for text in self._load(networks.Captioner, captioner)(_open_all(paths))]

        with explaining_memory("The captioner", _SMALLER_CAPTIONS):
            self._run("Writing captions", f"caption {captioner.key}", self._paths, work)
        captions = [self._result(f"caption {captioner.key}", key).decode() for key in self._keys]
        if not any(captions):
            raise InputError(f"{captioner.place} writes only empty captions. Use another --captioner, or --captions.")
        log.info("The first caption reads %r.", captions[0])
        return captions

    def _embed_texts(self, backbone: Weights, texts: Sequence[str], details: dict[str, str]) -> None:
        def work(batch: list[str]) -> list[bytes]:
            return _pack(self._load(networks.load_backbone, backbone).embed_texts(batch))

        self._run("Embedding texts", f"text {backbone.key}", {text: text for text in texts}, work)
        self._keep("text", self._rows(f"text {backbone.key}", texts), backbone, details)

    def _embed_depth_maps(self, backbone: Weights, depth_model: Weights) -> None:
        def work(keys: list[str]) -> list[bytes]:
            files = [io.BytesIO(self._result(f"depth map {depth_model.key}", key)) for key in keys]
            return _pack(self._forward(backbone, [Image.open(file).convert("RGB") for file in files], 1)[0])

        step = f"depth {backbone.key} {depth_model.key}"
        self._run("Embedding depth maps", step, {key: key for key in self._keys}, work)
        self._keep("depth", self._rows(step, self._keys), backbone, depth_model.details("depth-model"))

    def _forward(
        self, backbone: Weights, images: Sequence[Image.Image], layer: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """On a CPU, each core takes its own pairs of pictures: cores that share each layer wait for the busiest."""
        see = torch.no_grad()(partial(self._load(networks.load_backbone, backbone).embed_images, layer=layer))
        if self._device.type != "cpu":
            return see(images)
        pairs, n_threads = [images[start : start + 2] for start in range(0, len(images), 2)], torch.get_num_threads()
        n_workers = min(n_threads, len(pairs))
        try:
            with ThreadPoolExecutor(n_workers, "", torch.set_num_threads, (n_threads // n_workers,)) as pool:
                embeddings, grids = zip(*pool.map(see, pairs), strict=True)
        finally:
            torch.set_num_threads(n_threads)
        return torch.cat(embeddings), torch.cat(grids)

    def _run(self, label: str, step: str, items: Mapping[str, T], work: Callable[[list[T]], list[bytes]]) -> None:
        """Do `work` on those `items`, keyed by content, for which the journal has no result of `step` yet."""
        self._journal.execute("CREATE TABLE IF NOT EXISTS results (step, input, result, PRIMARY KEY (step, input))")
        done = {key for (key,) in self._journal.execute("SELECT input FROM results WHERE step = ?", [step])}
        keys = [key for key in items if key not in done]
        log.info("%s: %d of %d to do", label, len(keys), len(items))
        for start in track(range(0, len(keys), BATCH_SIZE), label):
            batch = keys[start : start + BATCH_SIZE]
            rows = [(step, *pair) for pair in zip(batch, work([items[key] for key in batch]), strict=True)]
            with self._journal:
                self._journal.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)

    def _result(self, step: str, key: str) -> bytes:
        query = "SELECT result FROM results WHERE step = ? AND input = ?"
        return bytes(self._journal.execute(query, [step, key]).fetchone()[0])

    def _rows(self, step: str, keys: Sequence[str]) -> NDArray[np.float32]:
        return np.stack([np.frombuffer(self._result(step, key), np.float32) for key in keys])

    def _keep(self, modality: str, rows: NDArray[np.float32], backbone: Weights, details: dict[str, str]) -> None:
        if backbone.revision:
            details["revision"] = backbone.revision
        if backbone.folder and modality != "layout":  # whose whole source is compared, wherever the folder lies
            details["folder"] = backbone.place
        self.embeddings[modality], self.sources[modality] = rows.copy(), str(Provenance(backbone.name, details))

    def _load(self, load: Callable[[Weights, torch.device], T], weights: Weights) -> T:
        """That network, loaded once the one before is gone. So no caller may keep it."""
        if (load, weights) not in self._loaded:
            self.close()
            log.info("Loading %s", weights.place)
            self._loaded[load, weights] = load(weights, self._device)
        network: T = self._loaded[load, weights]
        return network


def _open_all(paths: Sequence[Path]) -> list[Image.Image]:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # Pillow decodes outside the interpreter's lock
        return list(pool.map(partial(open_picture, at_least=ENOUGH_PIXELS), paths))


def _content_key(path: Path) -> str:
    open_picture(path, at_least=1)  # the cheapest decoding that still finds a broken file
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _pack(rows: torch.Tensor) -> list[bytes]:
    if not rows.isfinite().all():
        raise InputError("The backbone gives NaN or infinite values. Download it again, or name another.")
    return [row.tobytes() for row in rows.float().cpu().numpy()]
