"""Loading the pickles that THINGS-EEG2 comes in, without running any code that they name."""

import importlib
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import numpy as np

from cogstream.stream.errors import InputError
from cogstream.stream.readers.arrays import FROM_ARRAYS

_multiarray, _numeric = (importlib.import_module(f"numpy._core.{name}") for name in ("multiarray", "numeric"))
_ADMITTED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): None,  # only ever an argument of _reconstruct; called, it could point at any memory
    ("numpy", "dtype"): np.dtype,
    ("numpy._core.multiarray", "_reconstruct"): lambda *_: np.empty(0),
    ("numpy._core.multiarray", "scalar"): _multiarray.scalar,
    ("numpy._core.numeric", "_frombuffer"): _numeric._frombuffer,
    ("collections", "OrderedDict"): OrderedDict,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),  # how protocol 2 spells bytes
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = module.replace("numpy.core", "numpy._core"), name
        if key not in _ADMITTED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and only arrays are admitted")
        return _ADMITTED[key]


def load_dict(path: Path) -> dict[str, Any]:
    """The dictionary in a pickle, whether bare, inside a .npy file, or inside a torch.save archive."""
    try:
        with path.open("rb") as file:
            content = _unpickle(file)
    except OSError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"{path} is not a whole THINGS-EEG2 file: {error}.") from error
    if isinstance(content, np.ndarray) and content.shape == ():
        content = content.item()
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a THINGS-EEG2 file: it holds no dictionary of EEG. {FROM_ARRAYS}")
    return content


def _unpickle(file: IO[bytes]) -> Any:
    magic = file.read(6)
    file.seek(0)
    if magic.startswith(b"PK"):
        with zipfile.ZipFile(file) as archive:
            names = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            return _ArraysOnly(archive.open(names[0])).load() if names else None
    if magic == b"\x93NUMPY":
        is_old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
        _, _, dtype = read_header(file)
        if not dtype.hasobject:
            return None
    return _ArraysOnly(file).load()
