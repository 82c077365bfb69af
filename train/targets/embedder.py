"""The steps from pictures to targets, with one network in memory at a time."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image

from cogstream.decoder.runtime.device import choose_device, explaining_memory, release_memory
from cogstream.decoder.stimuli import Provenance
from cogstream.stream.errors import InputError
from cogstream.stream.pictures import open_picture
from cogstream.stream.terminal import track
from cogstream.train.targets import layout
from cogstream.train.targets.backbones import Backbone, load_backbone
from cogstream.train.targets.describers import Captioner, DepthModel, colour_depth
from cogstream.train.targets.journal import Journal, open_journal
from cogstream.train.targets.recipe import EmbeddingPlan
from cogstream.train.targets.sources import Weights

log = logging.getLogger(__name__)
T = TypeVar("T")
BATCH_SIZE = 16
ENOUGH_PIXELS = 700  # on a side, three times what most backbones see: a larger JPEG is decoded smaller
_SMALLER_CAPTIONS = (
    "BLIP-2 needs 6 GB on a GPU, or 8 GB of main memory with --device cpu. Give the captions with --captions FILE, "
    "name a smaller --captioner, or do without them: --modalities image,depth,layout. Finished work is kept."
)
_SMALLER_BACKBONE = (
    "ViT-H/14 needs 5 GB. Close other programs, go on with --device cpu, or name a smaller --backbone, such as "
    "facebook/dinov2-small. Finished work is kept."
)


class Embedder:
    """Collects `targets` and their `sources` for the pictures at `paths`, recipe by recipe."""

    def __init__(self, paths: Sequence[Path], keys: Sequence[str], journal: Journal, device: torch.device) -> None:
        self.targets: dict[str, NDArray[np.float32]] = {}
        self.sources: dict[str, str] = {}
        self._keys, self._paths = keys, dict(zip(keys, paths, strict=True))
        self._journal, self._device = journal, device
        self._loaded: dict[tuple[object, Weights], Any] = {}

    def follow(self, recipe: EmbeddingPlan) -> None:
        """The order of the steps loads the backbone at most twice, and every other network once."""
        backbone = recipe.backbone.at_its_commit()
        has_text = self._backbone(backbone).has_text
        wanted = recipe.wanted(has_text)
        if "text" in wanted and not has_text:
            raise InputError(f"{backbone.place} has no text tower, so it cannot embed text. Use a CLIP --backbone.")
        if "image" in wanted or "layout" in wanted:
            self._embed_pictures(backbone, recipe.layer, wanted)
        depth_model = recipe.depth_model_or_default.at_its_commit() if "depth" in wanted else None
        if depth_model:
            self._estimate_depth(depth_model)
        if "text" in wanted and recipe.texts:
            self._embed_texts(backbone, recipe.texts, {"captions": "file"} if self._keys else {})
        elif "text" in wanted:
            captioner = recipe.captioner_or_default.at_its_commit()
            self._embed_texts(backbone, self._write_captions(captioner), _described("captioner", captioner))
        if depth_model:
            self._embed_depth_maps(backbone, depth_model)

    def _embed_pictures(self, backbone: Weights, layer: int | None, wanted: Sequence[str]) -> None:
        n_layers = self._backbone(backbone).n_layers
        layer = layout.middle_layer(n_layers) if layer is None else layer
        if not 1 <= layer <= n_layers:
            raise InputError(f"{backbone.place} has no layer {layer}. Choose --layer from 1 to {n_layers}.")

        def work(paths: list[Path]) -> list[bytes]:
            images, grids = self._forward(backbone, _open_all(paths), layer)
            width = images.new_full((len(paths), 1), images.shape[1])  # says where a row's layout starts
            return _pack(torch.cat([width.cpu(), images.cpu(), layout.reduce_grid(grids)], 1))

        step = f"{backbone.key} {layer} {layout.RECIPE}"
        rows = self._rows("Embedding pictures", step, self._keys, self._paths, work)
        images, layouts = np.hsplit(rows[:, 1:], [int(rows[0, 0])])
        if "image" in wanted:
            self._keep("image", images, backbone, {})
        if "layout" in wanted:
            self._keep("layout", layouts, backbone, {"layer": str(layer), "grid": layout.RECIPE})

    def _write_captions(self, captioner: Weights) -> list[str]:
        def work(paths: list[Path]) -> list[bytes]:
            return [text.encode() for text in self._load(Captioner, captioner)(_open_all(paths))]

        step = f"caption {captioner.key}"
        with explaining_memory("The captioner", _SMALLER_CAPTIONS):
            self._journal.fill("Writing captions", step, self._paths, work)
        captions = [self._journal.get(step, key).decode() for key in self._keys]
        if not any(captions):
            raise InputError(f"{captioner.place} writes only empty captions. Use another --captioner, or --captions.")
        log.info("The first caption reads %r.", captions[0])
        return captions

    def _embed_texts(self, backbone: Weights, texts: Sequence[str], details: Mapping[str, str]) -> None:
        def work(batch: list[str]) -> list[bytes]:
            return _pack(self._backbone(backbone).embed_texts(batch))

        rows = self._rows("Embedding texts", f"text {backbone.key}", texts, {text: text for text in texts}, work)
        self._keep("text", rows, backbone, details)

    def _estimate_depth(self, depth_model: Weights) -> None:
        def work(paths: list[Path]) -> list[bytes]:
            return [self._load(DepthModel, depth_model)(image) for image in _open_all(paths)]

        self._journal.fill("Estimating depth", f"map {depth_model.key}", self._paths, work)

    def _embed_depth_maps(self, backbone: Weights, depth_model: Weights) -> None:
        def work(keys: list[str]) -> list[bytes]:
            maps = [colour_depth(self._journal.get(f"map {depth_model.key}", key)) for key in keys]
            return _pack(self._forward(backbone, maps, 1)[0])

        step = f"depth {backbone.key} {depth_model.key}"
        rows = self._rows("Embedding depth maps", step, self._keys, {key: key for key in self._keys}, work)
        self._keep("depth", rows, backbone, _described("depth-model", depth_model))

    def _forward(self, backbone: Weights, images: Sequence[Image], layer: int) -> tuple[torch.Tensor, torch.Tensor]:
        """On a CPU, each core takes its own pairs of pictures: cores that share each layer wait for the busiest."""
        see = torch.no_grad()(partial(self._backbone(backbone).embed_images, layer=layer))
        if self._device.type != "cpu":
            return see(images)
        pairs = [images[start : start + 2] for start in range(0, len(images), 2)]
        n_threads = torch.get_num_threads()
        n_workers = min(n_threads, len(pairs))
        pool = ThreadPoolExecutor(n_workers, initializer=torch.set_num_threads, initargs=(n_threads // n_workers,))
        try:
            embeddings, grids = zip(*pool.map(see, pairs), strict=True)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(n_threads)
        return torch.cat(embeddings), torch.cat(grids)

    def _rows(
        self, label: str, step: str, keys: Sequence[str], items: Mapping[str, T], work: Callable[[list[T]], list[bytes]]
    ) -> NDArray[np.float32]:
        """The result for each of `keys`, (n, d), once `work` has been done on the `items` that the journal lacks."""
        self._journal.fill(label, step, items, work)
        return np.stack([np.frombuffer(self._journal.get(step, key), np.float32) for key in keys])

    def _keep(self, modality: str, rows: NDArray[np.float32], backbone: Weights, details: Mapping[str, str]) -> None:
        if backbone.revision:
            details = {**details, "revision": backbone.revision}
        if backbone.folder and modality != "layout":  # whose whole source is compared, wherever the folder lies
            details = {**details, "folder": backbone.place}
        self.targets[modality], self.sources[modality] = rows.copy(), str(Provenance(backbone.name, details))

    def _backbone(self, weights: Weights) -> Backbone:
        return self._load(load_backbone, weights)

    def _load(self, load: Callable[[Weights, torch.device], T], weights: Weights) -> T:
        """That network, loaded once the one before is gone. So no caller may keep it."""
        if (load, weights) not in self._loaded:
            self.unload()
            log.info("Loading %s", weights.place)
            self._loaded[load, weights] = load(weights, self._device)
        network: T = self._loaded[load, weights]
        return network

    def unload(self) -> None:
        if self._loaded:
            self._loaded.clear()
            release_memory()


@contextmanager
def open_embedder(paths: Sequence[Path], journal: Path | None, device: str | torch.device | None) -> Iterator[Embedder]:
    """Opens every picture first, so that a broken one is found before any download."""
    chosen = choose_device(device)
    with _threads() as pool:
        keys = list(track(pool.map(_content_key, paths), "Reading pictures", len(paths)))
    with open_journal(journal, BATCH_SIZE) as opened, torch.no_grad():
        embedder = Embedder(paths, keys, opened, chosen)
        try:
            with explaining_memory(f"Embedding on {chosen}", _SMALLER_BACKBONE):
                yield embedder
        finally:
            embedder.unload()


def _described(role: str, weights: Weights) -> dict[str, str]:
    """The details of a source that say which network had that role."""
    if weights.revision:
        return {role: weights.place, f"{role}-revision": weights.revision}
    return {role: weights.place}


@contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    """Pillow decodes outside the interpreter's lock. After an error or Ctrl-C, pictures that wait are left."""
    pool = ThreadPoolExecutor(torch.get_num_threads())
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _open_all(paths: Sequence[Path]) -> list[Image]:
    with _threads() as pool:
        return list(pool.map(partial(open_picture, at_least=ENOUGH_PIXELS), paths))


def _content_key(path: Path) -> str:
    open_picture(path, at_least=1)  # the cheapest decoding that still finds a broken file
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _pack(rows: torch.Tensor) -> list[bytes]:
    if not rows.isfinite().all():
        raise InputError("The backbone gives NaN or infinite values. Download it again, or name another.")
    return [row.tobytes() for row in rows.float().cpu().numpy()]
