"""Reading and writing safetensors files, with errors that name the file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from cogstream.stream.errors import InputError
from cogstream.stream.files import atomic


def read_tensors(path: Path, kind: str) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """The tensors and metadata of `path`, which the user gave as a `kind`. Floats come as at least float32."""
    if not path.is_file():
        raise InputError(f"There is no {kind} at {path}.")
    try:
        with safe_open(path, "pt") as file:
            stored, metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path} is not a {kind}: it is cut short or not a safetensors file ({error}).") from error
    widened = {name: t.float() if t.is_floating_point() and t.element_size() < 4 else t for name, t in stored.items()}
    return {name: tensor.numpy() for name, tensor in widened.items()}, metadata or {}


def write_tensors(path: Path, tensors: Mapping[str, NDArray[Any]], metadata: dict[str, str]) -> None:
    contiguous = {name: array if array.flags.c_contiguous else array.copy() for name, array in tensors.items()}
    with atomic(path) as scratch:
        try:
            save_file(contiguous, scratch, metadata)
        except SafetensorError as error:
            raise InputError(f"Cannot write {path}: {error}.") from error
