"""Finished work, kept batch by batch so that a killed run can go on.

A result is filed under its step, which names the models, and the content of its input. Nothing stale can be found.
"""

import logging
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.files import check_writable
from cogstream.stream.terminal import track

log = logging.getLogger(__name__)
T = TypeVar("T")


class Journal:
    def __init__(self, database: sqlite3.Connection, batch_size: int) -> None:
        self._database, self._batch_size = database, batch_size

    def fill(self, label: str, step: str, items: Mapping[str, T], work: Callable[[list[T]], Sequence[bytes]]) -> None:
        """Do `work` on those `items`, keyed by content, that `step` has no result for yet."""
        self._database.execute("CREATE TABLE IF NOT EXISTS results (step, input, result, PRIMARY KEY (step, input))")
        done = {key for (key,) in self._database.execute("SELECT input FROM results WHERE step = ?", [step])}
        keys = [key for key in items if key not in done]
        resumed = f", and {len(items) - len(keys)} done before" if len(keys) < len(items) else ""
        log.info("%s: %d to do%s", label, len(keys), resumed)
        for start in track(range(0, len(keys), self._batch_size), label):
            batch = keys[start : start + self._batch_size]
            rows = [(step, *pair) for pair in zip(batch, work([items[key] for key in batch]), strict=True)]
            with self._database:
                self._database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)

    def get(self, step: str, key: str) -> bytes:
        query = "SELECT result FROM results WHERE step = ? AND input = ?"
        return bytes(self._database.execute(query, [step, key]).fetchone()[0])


@contextmanager
def open_journal(path: Path | None, batch_size: int) -> Iterator[Journal]:
    """With no path, the journal lasts as long as the block. With one, it is the caller's to delete."""
    try:
        with closing(sqlite3.connect(path or "")) as database:
            yield Journal(database, batch_size)
    except sqlite3.Error as error:
        fix = "Free some disk space, or delete that file to start afresh."
        raise InputError(f"Cannot keep progress in {path or 'a temporary file'}: {error}. {fix}") from error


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
