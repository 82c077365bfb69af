"""Progress bars on stderr, for work that takes a while."""

import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Yield `items` under a bar that vanishes when done. Shows nothing unless stderr is a terminal."""
    if not sys.stderr.isatty():
        return items
    from rich import console, markup, progress

    return progress.track(
        items, markup.escape(description), total=total, console=console.Console(stderr=True), transient=True
    )
