"""An audit in the terminal."""

import msgspec
from rich import box, table
from rich.console import Console

from cogstream.stream.text import printable
from cogstream.train.audit import Audit, Table

_COLOURS = {"sound": "green", "confounded": "red", "inconclusive": "yellow"}
_WORDS = {"check", "seen", "labels", "split", "band-pass", "classifier"}  # the other columns hold numbers


def show(result: Audit, as_json: bool = False) -> None:
    if as_json:
        print(msgspec.json.encode(result).decode())
        return
    console = Console(markup=False, highlight=False, emoji=False)
    for plain in result.tables():
        console.print(plain.title, style="bold")
        for part in _fitting(plain, console.width):
            console.print(part)
        console.print(plain.caption + "\n", style="dim")
    for note in result.controls.notes:
        console.print(printable(note))
    if result.controls.notes:
        console.print()
    console.print(f"Verdict: {result.verdict}", style=f"bold {_COLOURS[result.verdict]}", end=" ")
    console.print(f"({result.summary})", soft_wrap=True)
    for advice in result.design.advice:
        console.print(printable(advice))


def _fitting(plain: Table, width: int) -> list[table.Table]:
    """The table, in several if it is too wide: each repeats the columns up to `chance`, and no number is cut short."""
    if "chance" not in plain.columns:
        return [_draw(plain, list(range(len(plain.columns))))]
    widths = [max(map(len, column)) + 2 for column in zip(plain.columns, *plain.rows, strict=True)]
    lead = list(range(plain.columns.index("chance") + 1))
    parts: list[list[int]] = []
    for column in range(len(lead), len(widths)):
        if not parts or sum(widths[c] for c in (*parts[-1], column)) > width:
            parts.append([*lead])
        parts[-1].append(column)
    return [_draw(plain, columns) for columns in parts]


def _draw(plain: Table, columns: list[int]) -> table.Table:
    drawn = table.Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for name in (plain.columns[column] for column in columns):
        drawn.add_column(name, overflow="fold", no_wrap=name not in _WORDS)
    for row in plain.rows:
        drawn.add_row(*(row[column] for column in columns))
    return drawn
