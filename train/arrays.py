"""A stimulus file from features that a user already has, as arrays.

An array does not say which picture each row is, so the user states the order, and `check_order` tests that statement.
"""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from cogstream.decoder.runtime.tensors import read_tensors
from cogstream.decoder.stimuli import CLASS, Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.pictures import list_pictures, open_picture, read_table
from cogstream.stream.readers.pickles import load_dict
from cogstream.stream.readers.things import N_TEST_IMAGES, image_id
from cogstream.train.audit.design import concept_of
from cogstream.train.evaluation.metrics import groups_of
from cogstream.train.targets.sources import Provenance, Weights

log = logging.getLogger(__name__)

Features = NDArray[np.float32]  # (n_stimuli, width)

Matrix = NDArray[np.floating]

MIN_ROWS, MAX_ROWS = 100, 400  # for the test of order: with fewer a right order can fail to show, and more add little


class FeatureRow(NamedTuple):
    """The stimulus that one row of features stands for."""

    id: str
    concept: str
    picture: Path | None = None


def stimuli_from_arrays(
    arrays: Mapping[str, Any],
    rows: str | Path | Sequence[str],
    *,
    backbone: str | Path | None = None,
    check: bool = True,
) -> Stimuli:
    """Make stimuli from features that you already have.

    Parameters
    ----------
    arrays : dict
        For each modality an array or tensor of shape (n_stimuli, width), a dict of vectors, or `FILE[:KEY]`. An array
        may instead have a row for each concept, in the order of their first stimuli.
    rows : list of str, or path
        Which stimulus each row is: a list of ids, a folder of pictures, a table with the column `id` and perhaps
        `concept`, `things-train` or `things-test`. Where no concept is given, that of `cat/1` is `cat`.
    backbone : str, optional
        The model that made the features, as `embed` names it.
    check : bool
        Whether to refuse features that contradict the order.

    Returns
    -------
    Stimuli
    """
    if not isinstance(arrays, Mapping) or not arrays or CLASS in arrays:
        raise InputError(f"Name the modality of each array, as in {{'image': features}}. {CLASS!r} is not free.")
    stated = _read_rows(rows)
    targets = {modality: _line_up(modality, given, stated) for modality, given in arrays.items()}
    details = {"text": {"captions": "file"}}  # so that `embed --like` asks for the same texts
    sources = {m: str(Provenance(Weights.find(backbone).name, details.get(m, {}))) for m in targets} if backbone else {}
    try:
        stimuli = Stimuli([row.id for row in stated], [row.concept for row in stated], targets, sources)
    except InputError as error:
        raise InputError(f"These arrays make no stimulus file: {error}.") from error
    if check:
        check_order(stimuli, [row.picture for row in stated if row.picture])
    if unit := unit_length(stimuli):
        log.warning(
            "The %s features have unit length. They decode as well as raw ones, but cannot drive the picture "
            "generator, whose adapter reads the length too. For pictures, use features that were not normalised.",
            " and ".join(unit),
        )
    return stimuli


def unit_length(stimuli: Stimuli) -> list[str]:
    """The modalities whose rows were scaled to length 1."""
    lengths = {modality: np.linalg.norm(rows, axis=1) for modality, rows in stimuli.targets.items()}
    return [modality for modality in lengths if np.allclose(lengths[modality], 1, atol=0.02)]


def read_features(place: str) -> Any:
    """The array, or dict of vectors, at `FILE` or `FILE:KEY`. No code that a pickle names is run."""
    path, key = Path(place), None
    if not path.exists() and Path(place.rpartition(":")[0]).is_file():
        file, _, key = place.rpartition(":")
        path = Path(file)
    if not path.is_file():
        raise InputError(f"There is no file of features at {place}.")
    content = _load(path)
    if not isinstance(content, Mapping):
        if key is not None:
            raise InputError(f"{path} holds one array, with no name. Leave out :{key}.")
        return content
    if key in content:
        return content[key]
    if key is None and len(content) == 1:
        return next(iter(content.values()))
    if key is None and content and all(hasattr(v, "squeeze") and v.squeeze().ndim == 1 for v in content.values()):
        return content
    names = list(map(str, content))[:8]
    raise InputError(f"{path} holds {', '.join(names) or 'nothing'}. Choose one by writing {path}:NAME.")


def _load(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        return read_tensors(path, "file of features")[0]
    if suffix not in (".npy", ".npz", ".pt", ".pth"):
        raise InputError(f"Cannot read features from {path}. Save them as .npy, .npz, .pt or .safetensors.")
    with path.open("rb") as file:
        try:
            if suffix in (".pt", ".pth"):
                return torch.load(file, map_location="cpu", weights_only=True)
            content = np.load(file, allow_pickle=False)
            return dict(content) if isinstance(content, Mapping) else content
        except Exception as error:  # a damaged file can raise nearly anything
            with suppress(InputError):  # `np.save` and `torch.save` both store a dict of NumPy arrays as a pickle
                return load_dict(path)
            raise InputError(
                f"{path} is damaged, or holds more than arrays, and a pickle's code is never run. Copy it again; or if "
                "you trust it, load it in Python and save the features alone with numpy.save."
            ) from error


def _read_rows(rows: str | Path | Sequence[str]) -> list[FeatureRow]:
    if not isinstance(rows, str | Path):
        return [FeatureRow(str(id_), _concept_of(str(id_))) for id_ in rows]
    if rows == "things-train":  # 1,654 concepts of ten images each
        return [FeatureRow(image_id(k + 1, "train"), f"training concept {k // 10 + 1}") for k in range(16540)]
    if rows == "things-test":
        return [FeatureRow(image_id(k + 1, "test"), f"test concept {k + 1}") for k in range(N_TEST_IMAGES)]
    path = Path(rows)
    if path.is_dir():
        return [FeatureRow(picture.id, picture.concept, picture.path) for picture in list_pictures(path)]
    if not path.is_file():
        raise InputError(f"There is no {path}. The rows are a folder, a table of ids, things-train or things-test.")
    table = read_table(path, ["id"])
    if blank := [line for line, cells in table.items() if not cells["id"]]:
        raise InputError(f"{path}, line {blank[0]}: the id is empty. Give each row the marker that announces it.")
    return [FeatureRow(cells["id"], cells.get("concept") or _concept_of(cells["id"])) for cells in table.values()]


def _concept_of(id_: str) -> str:
    """As `embed` names it: the folder that a picture is in. THINGS-EEG2's `train/` is a split, and no concept."""
    folder = concept_of(id_)
    return folder if id_.startswith("train/") and folder.startswith("train/concept ") else folder.rpartition("/")[2]


def _line_up(modality: str, features: Any, rows: Sequence[FeatureRow]) -> Features:
    """`features` with exactly one row for each of `rows`."""
    if isinstance(features, str | Path):
        features = read_features(str(features))
    if isinstance(features, Mapping):
        features = _by_name(modality, features, rows)
    matrix = _as_floats(modality, features)
    concepts = {concept: number for number, concept in enumerate(dict.fromkeys(row.concept for row in rows))}
    sizes = [size for size in matrix.shape[1:] if size > 1]
    if len(sizes) != 1:
        raise InputError(
            f"The {modality} features have the shape {matrix.shape}. Reshape them to (stimuli, width): here that is "
            f"({len(rows)}, width)."
        )
    matrix = matrix.reshape(len(matrix), sizes[0])
    if len(matrix) == len(rows):
        return matrix
    if len(matrix) == len(concepts):
        log.info("The %s features have a row for each concept, which its stimuli share.", modality)
        return matrix[[concepts[row.concept] for row in rows]]
    raise InputError(
        f"The {modality} features have {len(matrix)} rows, and the order that you gave has {len(rows)} stimuli of "
        f"{len(concepts)} concepts. Give the rows of the same split, with nothing left out."
    )


def _by_name(modality: str, vectors: Mapping[Any, Any], rows: Sequence[FeatureRow]) -> list[Features]:
    """Each row's vector, from a dict by id, by the picture's file name (in any folder), or by concept."""
    file_names = {key: PureWindowsPath(str(key)).name for key in vectors}  # it splits at both kinds of slash
    counts = Counter(file_names.values())
    by_file = {name: vectors[key] for key, name in file_names.items() if counts[name] == 1}
    by_key = {str(key): vector for key, vector in vectors.items()}
    if any(isinstance(key, int) for key in vectors):
        raise InputError(f"The {modality} features are keyed by numbers, which may count from 0 or 1. Stack them.")
    pictures = Counter(row.picture.name for row in rows if row.picture)
    found = []
    for row in rows:
        if row.id in by_key:
            vector = by_key[row.id]
        elif row.picture and pictures[row.picture.name] == 1 and row.picture.name in by_file:
            vector = by_file[row.picture.name]
        elif row.concept in by_key:
            vector = by_key[row.concept]
        else:
            raise InputError(
                f"The {modality} features have no entry for {row.picture or row.id}. Key them by id, by concept, or "
                "by file name with the folder of pictures as the rows."
            )
        found.append(_as_floats(modality, vector))
    return found


def _as_floats(modality: str, values: Any) -> Features:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().float()  # NumPy has no bfloat16
    elif isinstance(values, list) and values and isinstance(values[0], torch.Tensor):
        values = [_as_floats(modality, row) for row in values]
    try:
        return np.asarray(np.asarray(values), dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {modality} features are not numbers in rows of one width: {error}.") from error


def check_order(stimuli: Stimuli, pictures: Sequence[Path] = ()) -> None:
    """Refuse features that contradict their concepts or each other, and log what bears the order out.

    Pictures that are alike in one way tend to be alike in another. So the similarities between the rows of one
    modality should correlate with those of the concepts, of the other modalities, and of the colours of the `pictures`.
    """
    rng, members = np.random.default_rng(0), groups_of(np.unique(stimuli.concepts, return_inverse=True)[1])
    each = max(2, MAX_ROWS // len(members))  # a few rows from each of many concepts, so that both kinds of pair occur
    rows = np.concatenate([rng.permutation(members[k])[:each] for k in rng.permutation(len(members))])[:MAX_ROWS]
    (first, alike), *others = ((name, _cosines(features[rows])) for name, features in stimuli.targets.items())
    concepts = np.array(stimuli.concepts)[rows]
    same_concept, n_concepts = concepts[:, None] == concepts, len(set(concepts))
    n_with_siblings, borne_out = int(np.sum(same_concept.sum(axis=1) > 1)), []
    if n_concepts > 1 and n_with_siblings:
        if _agrees(alike, same_concept.astype(float)):
            borne_out.append("rows of one concept are alike")
        elif n_with_siblings >= MIN_ROWS:
            raise _contradiction(f"In the {first} features, rows of one concept are no more alike than any others")
    for modality, its_alike in others:
        if _agrees(alike, its_alike, concepts):
            borne_out.append(f"{modality} agrees with {first}")
        elif n_concepts >= MIN_ROWS:
            raise _contradiction(f"Stimuli that are alike in the {first} features are not alike in the {modality} ones")
    if pictures and _agrees(alike, _cosines(np.stack([_colours(pictures[row]) for row in rows.tolist()])), concepts):
        borne_out.append(f"{first} agrees with the pictures' colours")
    elif pictures:  # some features ignore colour, so this is no proof of a fault
        log.warning("The %s features do not follow the pictures' colours. Make sure of the order of rows.", first)
    if borne_out:
        log.info("The order is borne out: %s.", "; ".join(borne_out))
    else:
        log.warning("Nothing here bears the order out, so it rests on your word.")


def _agrees(a: Matrix, b: Matrix, groups: NDArray[np.str_] | None = None) -> bool:
    """Mantel's test of two similarity matrices: is Σ a_ij b_ij, i ≠ j, three standard deviations above shuffled rows?

    With `groups`, each group counts as one row, so that whole concepts in a wrong order do not pass.
    """
    if groups is not None:
        names, numbers = np.unique(groups, return_inverse=True)
        means = np.eye(len(names))[numbers] / np.bincount(numbers)
        a, b = means.T @ a @ means, means.T @ b @ means
    a, orders = a - np.diag(np.diag(a)), np.random.default_rng(0).permuted(np.tile(np.arange(len(b)), (100, 1)), axis=1)
    shuffled = np.array([np.sum(a * b[np.ix_(order, order)]) for order in orders])
    return bool(shuffled.std() > 1e-6 and np.sum(a * b) >= shuffled.mean() + 3 * shuffled.std())


def _contradiction(finding: str) -> InputError:
    return InputError(
        f"{finding}, so the rows are probably not in the order that you gave. State their real order with --rows. "
        "If such features are what you mean, add --no-check."
    )


def _cosines(features: Matrix) -> Matrix:
    centred = features - features.mean(axis=0, dtype=np.float64)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)
    return np.asarray(unit @ unit.T)


def _colours(picture: Path) -> Matrix:
    """The square roots of a histogram with four levels each of red, green and blue."""
    levels = np.asarray(open_picture(picture).resize((32, 32))).reshape(-1, 3) // 64
    return np.sqrt(np.bincount(levels @ [16, 4, 1], minlength=64))
