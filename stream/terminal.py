"""What is printed for a person: users' text, which must stay text, parts of messages, and progress bars."""

import re
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

# Control characters, line and paragraph separators, overrides of the writing direction, and halves of surrogate pairs.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBER = re.compile(r"[-+]?\b\d[\d,.]*")  # but not the 3 of the electrode P3
_showing = threading.Event()  # set while a progress bar is shown


def printable(text: str) -> str:
    """Replace control characters, which a terminal would obey, with U+FFFD."""
    return _UNSAFE.sub("\ufffd", text)


def csv_cell(text: str) -> str:
    """Keep a spreadsheet from running `text` as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def listing(counts: Counter[str]) -> str:
    """The commonest texts with their counts, for a message."""
    parts = [f"{text or '(empty)'} × {count}" for text, count in counts.most_common(8)]
    if len(counts) > len(parts):
        parts.append("...")
    return ", ".join(parts) or "none"


def brief(error: Exception) -> str:
    """What a library said, on one short line and with no full stop, to stand inside a sentence of ours."""
    text = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    return text if len(text) <= 300 else f"{text[:300]} [...]"


class Warnings:
    """Tells which warnings are new. One whose numbers have changed, such as a count of seconds, is still the same."""

    def __init__(self) -> None:
        self._standing: set[str] = set()

    def news(self, warnings: list[str]) -> list[str]:
        """Those of `warnings` that did not stand at the last call."""
        gists = {_NUMBER.sub("", warning): warning for warning in warnings}
        news = [warning for gist, warning in gists.items() if gist not in self._standing]
        self._standing = set(gists)
        return news


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Yield `items` under a bar that vanishes when done. Shows nothing unless stderr is a terminal with no bar yet."""
    is_wanted = sys.stderr.isatty() and not _showing.is_set()
    return _tracked(items, description, total) if is_wanted else items


def _tracked(items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    from rich import console, markup, progress

    terminal = console.Console(stderr=True)
    _showing.set()
    try:
        yield from progress.track(items, markup.escape(description), total=total, console=terminal, transient=True)
    finally:
        _showing.clear()
