"""Loading the pickles that THINGS-EEG2 comes in, without running any code that they name.

One of them holds gigabytes of EEG as a single run of bytes. That can stay in the file, and be read a piece at a time.
"""

import importlib
import io
import pickle
import zipfile
from collections import OrderedDict
from functools import partial
from pathlib import Path
from typing import IO, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cogstream.stream.errors import InputError
from cogstream.stream.readers.arrays import FROM_ARRAYS

_LARGE = 2**20  # bytes. Smaller arrays, such as names and times, are always read at once
_multiarray, _numeric = (importlib.import_module(f"numpy._core.{name}") for name in ("multiarray", "numeric"))


class _Skipped(NamedTuple):
    """Bytes that were left in the file."""

    offset: int
    size: int
    layout: tuple[Any, ...] = ()  # the dtype, shape and order of the array that they are


class StoredArray:
    """An array that stays in its file. Indexing it reads that part, and `numpy.asarray` all of it."""

    def __init__(self, path: Path, skipped: _Skipped) -> None:
        self._path, self._skipped = path.absolute(), skipped
        self.shape = self._mapped().shape

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return np.array(self._mapped()[index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._mapped(), dtype)

    def _mapped(self) -> NDArray[Any]:
        """Mapped anew for each read, so that the process does not keep the pages that it has read."""
        offset, size, layout = self._skipped
        return np.asarray(_from_bytes(np.memmap(self._path, np.uint8, "r", offset, size), *layout))


def _from_bytes(content: Any, *layout: Any) -> Any:
    """An array, or where it lies. NumPy refuses to make objects from bytes, which could point at any memory."""
    if isinstance(content, _Skipped):
        return content._replace(layout=layout)
    return _numeric._frombuffer(content, *layout)


_ADMITTED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): None,  # only ever an argument of _reconstruct; called, it could point at any memory
    ("numpy", "dtype"): np.dtype,
    ("numpy._core.multiarray", "_reconstruct"): lambda *_: np.empty(0),
    ("numpy._core.multiarray", "scalar"): _multiarray.scalar,
    ("numpy._core.numeric", "_frombuffer"): _from_bytes,
    ("collections", "OrderedDict"): OrderedDict,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),  # how protocol 2 spells bytes
}


class _ArraysOnly(pickle._Unpickler):
    """Python's unpickler in Python. Unlike the one in C, it lets a subclass say how each opcode is read."""

    read: Any
    stack: list[Any]
    memo: dict[int, Any]

    def __init__(self, file: IO[bytes], lazy: bool) -> None:
        super().__init__(file)
        self._file, self._lazy = file, lazy

    def find_class(self, module: str, name: str) -> Any:
        key = module.replace("numpy.core", "numpy._core"), name
        if key not in _ADMITTED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and only arrays are admitted")
        return _ADMITTED[key]

    def _load_bytes(self, width: int) -> None:
        """Read bytes whose count takes `width` bytes, or skip them."""
        before = self._file.tell()
        size, offset = int.from_bytes(self.read(width), "little"), self._file.tell()
        is_in_frame = offset == before  # a frame is read whole. Since Python 3.7, large bytes stand outside them
        if self._lazy and size >= _LARGE and not is_in_frame:
            self._file.seek(size, io.SEEK_CUR)
            self.stack.append(_Skipped(offset, size))
        else:
            self.stack.append(self.read(size))

    def _load_state(self) -> None:
        """Before protocol 5, an array is made empty and then given its state, which ends in its bytes."""
        match self.stack[-2:]:
            case [empty, (_, shape, dtype, is_fortran, _Skipped() as skipped)]:
                array = _from_bytes(skipped, dtype, shape, "F" if is_fortran else "C")
                self.stack[-2:] = [array]
                self.memo.update({key: array for key, known in self.memo.items() if known is empty})
            case _:
                super().load_build()  # type: ignore[misc]

    dispatch: ClassVar[dict[int, Any]] = pickle._Unpickler.dispatch | {
        pickle.BINBYTES[0]: partial(_load_bytes, width=4),
        pickle.BINBYTES8[0]: partial(_load_bytes, width=8),
        pickle.BYTEARRAY8[0]: partial(_load_bytes, width=8),
        pickle.BUILD[0]: _load_state,
    }


def load_dict(path: Path, *, lazy: bool = False) -> dict[str, Any]:
    """The dictionary in a pickle, whether bare, inside a .npy file, or inside a torch.save archive.

    With `lazy`, its large arrays are `StoredArray`s, except in an archive.
    """
    try:
        with path.open("rb") as file:
            content = _unpickle(file, lazy)
        if isinstance(content, np.ndarray) and content.shape == ():
            content = content.item()
        if isinstance(content, dict):
            return {key: StoredArray(path, v) if isinstance(v, _Skipped) else v for key, v in content.items()}
    except OSError:
        raise
    except EOFError as error:
        raise InputError(f"{path} is not a whole THINGS-EEG2 file: it is cut short. Copy it again.") from error
    except Exception as error:  # a damaged pickle can raise nearly anything
        why = error if isinstance(error, pickle.UnpicklingError) else f"it is damaged, or no pickle ({error!r})"
        raise InputError(f"{path} is not a whole THINGS-EEG2 file: {why}.") from error
    raise InputError(f"{path} is not a THINGS-EEG2 file: it holds no dictionary of EEG. {FROM_ARRAYS}")


def _unpickle(file: IO[bytes], lazy: bool) -> Any:
    magic = file.read(6)
    file.seek(0)
    if magic.startswith(b"PK"):
        with zipfile.ZipFile(file) as archive:
            names = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            return _ArraysOnly(archive.open(names[0]), lazy=False).load() if names else None
    if magic == b"\x93NUMPY":
        is_old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
        _, _, dtype = read_header(file)
        if not dtype.hasobject:
            return None
    return _ArraysOnly(file, lazy).load()
