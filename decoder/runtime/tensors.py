"""Reading and writing safetensors files, with errors that name the file.

Tensors are read into memory and never mapped. A mapped tensor changes, or kills the process with SIGBUS, when another
file is copied over its own, and Windows will not replace a file that is mapped.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from cogstream.stream.errors import InputError
from cogstream.stream.files import atomic

T = TypeVar("T")
Items = TypeVar("Items", bound=Any)


@contextmanager
def _opened(path: Path, kind: str, framework: str) -> Iterator[Any]:
    if not path.is_file():
        raise InputError(f"There is no {kind} at {path}.")
    try:
        with safe_open(path, framework, backend="pread") as file:
            yield file
    except SafetensorError as error:
        raise InputError(f"{path} is not a {kind}: it is cut short or not a safetensors file ({error}).") from error


def read_metadata(path: Path, kind: str) -> dict[str, str]:
    """The metadata of `path`, which the user gave as a `kind`, such as "model"."""
    with _opened(path, kind, "numpy") as file:
        return file.metadata() or {}


def read_tensors(path: Path, kind: str) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """The tensors and metadata of `path`, which the user gave as a `kind`. Floats come as at least float32."""
    arrays = {}
    with _opened(path, kind, "pt") as file:  # through torch, since NumPy has no bfloat16
        for name in file.keys():  # noqa: SIM118
            tensor = file.get_tensor(name)
            if tensor.is_floating_point() and tensor.element_size() < 4:
                tensor = tensor.float()
            arrays[name] = tensor.numpy()
        return arrays, file.metadata() or {}


def write_tensors(path: Path, tensors: Mapping[str, NDArray[Any]], metadata: dict[str, str]) -> None:
    """Write a safetensors file, whole or not at all."""
    contiguous = {name: array if array.flags.c_contiguous else array.copy() for name, array in tensors.items()}
    with atomic(path) as scratch:
        try:
            save_file(contiguous, scratch, metadata)
        except SafetensorError as error:
            raise InputError(f"Cannot write {path}: {error}.") from error


def prefixed(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    """Put `prefix` before each name. A file has one flat list of tensors, so their names nest as paths do."""
    return {prefix + name: value for name, value in named.items()}


def under(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    """The inverse of `prefixed`: the entries whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)}


def subsample(items: Items, *, at_most: int) -> Items:
    """Every nth of `items`, a sequence or an array, with the least n that leaves no more than `at_most`."""
    return cast(Items, items[:: max(1, math.ceil(len(items) / at_most))])
