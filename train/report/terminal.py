"""Sentences and plain tables in the terminal. All text stays text."""

from collections.abc import Iterable

from rich import box, table
from rich.console import Console

from cogstream.stream.terminal import printable
from cogstream.train.audit.result import Table

# The columns that may wrap.
_WORDS = {"check", "seen", "labels", "split", "band-pass", "classifier", "expert", "ours", "path", "held out", "shown"}


def plain_console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    return console


def print_tables(tables: Iterable[Table], sentences: Iterable[str] = ()) -> None:
    console = plain_console()
    for plain in tables:
        console.print(plain.title, style="bold")
        for columns in _fitting(plain, console.width):
            console.print(_draw(plain, columns))
        console.print(plain.caption + "\n", style="dim")
    for sentence in sentences:
        console.print(printable(sentence), soft_wrap=True)


def _fitting(plain: Table, width: int) -> list[list[int]]:
    """The columns, in several sets if they are too wide: each repeats those up to `chance`, and no number is cut."""
    everything = list(range(len(plain.columns)))
    if "chance" not in plain.columns:
        return [everything]
    widths = [max(map(len, cells)) + 2 for cells in zip(plain.columns, *plain.rows, strict=True)]
    repeated = everything[: plain.columns.index("chance") + 1]
    sets = [list(repeated)]
    for column in everything[len(repeated) :]:
        too_wide = sum(widths[each] for each in sets[-1]) + widths[column] > width
        if too_wide and sets[-1] != repeated:
            sets.append(list(repeated))
        sets[-1].append(column)
    return sets


def _draw(plain: Table, columns: list[int]) -> table.Table:
    drawn = table.Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for column in columns:
        name = plain.columns[column]
        longest = max((len(row[column]) for row in plain.rows), default=0)
        drawn.add_column(name, overflow="fold", min_width=None if name in _WORDS else longest)
    for row in plain.rows:
        drawn.add_row(*(printable(row[column]) for column in columns))
    return drawn
