"""Users' word lists and captions."""

import logging
from collections.abc import Sequence
from pathlib import Path

from cogstream.stream.errors import InputError
from cogstream.stream.markers import parse
from cogstream.stream.pictures import Picture, file_key, read_table, read_text

log = logging.getLogger(__name__)

MAX_LINE = 200


def read_words(path: str | Path) -> list[str]:
    """One word or phrase a line, less the quotes and separators that a spreadsheet leaves. Repeats are dropped."""
    words: dict[str, str] = {}
    n_lines = 0
    for number, line in enumerate(read_text(Path(path)).splitlines(), 1):
        word = " ".join(line.split()).strip('",; ')
        if len(word) > MAX_LINE or "\0" in word:
            raise InputError(f"{path}, line {number} is not a word or short phrase. Put one on each line, in UTF-8.")
        if word:
            words.setdefault(word.casefold(), word)
            n_lines += 1
    if len(words) < 2:
        raise InputError(f"{path} holds fewer than two words to choose between. Put one on each line.")
    if n_lines > len(words):
        log.info("%d lines of %s repeat an earlier word, which is kept once.", n_lines - len(words), path)
    return list(words.values())


def read_captions(path: str | Path, pictures: Sequence[Picture]) -> dict[str, str]:
    """The caption for each picture's id, from a table with the columns `caption` and `file` or `id`.

    A file may be named by any ending of its path that fits one picture. Rows for other pictures are ignored.
    """
    rows = read_table(Path(path), ["file", "id"], ["caption"])
    by_file = any(row.get("file") for row in rows.values())
    table: dict[str, str] = {}
    for line, row in rows.items():
        key = file_key(row["file"]) if by_file else parse(row.get("id", "")).id
        caption = " ".join(row["caption"].split())
        if caption and table.setdefault(key, caption) != caption:
            raise InputError(f"{path}, line {line} gives {key!r} a second caption. Keep one.")
    owners: dict[str, Picture] = {}
    for picture in pictures:
        keys = _endings(picture.path) if by_file else [parse(picture.id).id]
        found = next((key for key in keys if key in table), None)
        if found is None:
            raise InputError(f"{path} has no caption for {picture.path} (id {picture.id!r}). Add a row for it.")
        if (other := owners.setdefault(found, picture)) != picture:
            raise InputError(f"In {path}, {found!r} fits both {other.path} and {picture.path}. Add their folders.")
    return {picture.id: table[key] for key, picture in owners.items()}


def _endings(path: Path) -> list[str]:
    parts = path.absolute().parts
    return [file_key(str(Path(*parts[start:]))) for start in range(len(parts))]
