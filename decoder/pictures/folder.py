"""Generated pictures, kept in a folder."""

from pathlib import Path

from cogstream.decoder.pictures.job import Vectors
from cogstream.decoder.pictures.renderer import Renderer, Trained
from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.decoder.runtime.device import release_memory
from cogstream.stream.errors import InputError


class PictureFolder:
    def __init__(self, folder: Path, model: Trained, settings: PictureSettings) -> None:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} is not an empty folder, and pictures are never overwritten. Choose another.")
        self.folder, self._renderer = folder, Renderer(model, settings)
        self.device = self._renderer.device
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, name: str, embeddings: Vectors) -> Path:
        path = self.folder / f"{name}.png"
        self._renderer.render(embeddings).save(path)
        return path

    def close(self) -> None:
        """Give back the generator's memory. No more pictures can be added."""
        del self._renderer
        release_memory()
