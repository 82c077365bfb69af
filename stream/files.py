"""Writing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cogstream.stream.errors import InputError


def check_writable(path: Path) -> None:
    """Fail before long work rather than after it."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {path.parent} is missing or read-only.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has written it without error."""
    check_writable(path)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
