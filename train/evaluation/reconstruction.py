"""A generated picture for every test stimulus, none picked by hand, and their scores."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cogstream.decoder.pictures.renderer import PictureFolder
from cogstream.stream.errors import InputError
from cogstream.stream.markers import parse
from cogstream.stream.pictures import list_pictures
from cogstream.stream.terminal import track
from cogstream.train.evaluation.trials import Predictions


def shown_files(predictions: Predictions, folder: Path) -> dict[int, Path]:
    """The picture in `folder` for each gallery row that was shown."""
    files = {parse(picture.id).id: picture.path for picture in list_pictures(folder)}
    ids = predictions.scorer.gallery.ids
    wanted = {row: parse(ids[row]).id for row in np.unique(predictions.truth).tolist()}
    if missing := [id_ for id_ in wanted.values() if id_ not in files]:
        raise InputError(f"{folder} has no picture with the id {missing[0]}. Give the folder that `embed` was given.")
    return {row: files[id_] for row, id_ in wanted.items()}


def pooled_embeddings(predictions: Predictions, row: int) -> dict[str, np.ndarray]:
    """The experts' outputs over all repetitions of one stimulus."""
    features = predictions.pooled(-1, np.flatnonzero(predictions.truth == row)[None]).features
    return {modality: rows[0] for modality, rows in predictions.scorer.embeddings(-1, features).items()}


def reconstruct(
    predictions: Predictions, folder: PictureFolder, shown: Mapping[int, Path], networks: Path | None
) -> tuple[list[tuple[Path, Path]], dict[str, float | str]]:
    """The (generated, shown) pairs, which `all.png` in the folder puts side by side, and each measure or its excuse."""
    from cogstream.train.picture_scores import contact_sheet, score_pictures

    pairs = [
        (folder.add(f"stimulus-{row + 1:05}", pooled_embeddings(predictions, row)), file)
        for row, file in track(shown.items(), "Generating")
    ]
    folder.close()  # an 8 GB card has no room for the generator and the scoring networks together
    contact_sheet(pairs, folder.folder / "all.png")
    scores = score_pictures([pair[0] for pair in pairs], list(shown.values()), folder.device, networks)
    return pairs, {name: s.value if s.value is not None else f"not scored: {s.reason}" for name, s in scores.items()}
