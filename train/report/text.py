"""Numbers, names and tables as plain text, for the terminal and the report alike. Users' text always stays text."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rich import box, table
from rich.cells import cell_len, set_cell_size
from rich.console import Console

from cogstream.stream.errors import InputError
from cogstream.stream.files import check_writable
from cogstream.stream.terminal import printable
from cogstream.train.evaluation.results import Estimate

LABEL_WIDTH = 16  # Latin letters: what fits beside a figure that is as wide as a phone


class Table(NamedTuple):
    """Cells of plain text, for any view to draw."""

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    caption: str = ""


def table_of(title: str, rows: Sequence[Mapping[str, object]], caption: str = "") -> Table:
    """A table from rows that map a column's name to its cell. A column that is None or empty throughout is left out."""
    filled = [{name: str(cell) for name, cell in row.items() if cell is not None and cell != ""} for row in rows]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = tuple(name for name in names if any(name in row for row in filled))
    return Table(title, columns, tuple(tuple(row.get(name, "") for name in columns) for row in filled), caption)


def percent(estimate: Estimate | None) -> str:
    """As in “62.5% (55.0–70.0)”."""
    return f"{estimate.value:.1%} ({100 * estimate.low:.1f}–{100 * estimate.high:.1f})" if estimate else ""


def decimal(estimate: Estimate | None) -> str:
    """As in “0.625 (0.550–0.700)”."""
    return f"{estimate.value:.3f} ({estimate.low:.3f}–{estimate.high:.3f})" if estimate else ""


def p_is(p: float) -> str:
    """As in “p = 0.02”."""
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


def counted(n: int, noun: str) -> str:
    """As in “1 trial” and “1,200 trials”."""
    return f"1 {noun}" if n == 1 else f"{n:,} {noun}s"


def listed(items: Sequence[str], most: int = 12) -> str:
    """As in “a, b and c”, or past the `most`, “a, b and 5 more”."""
    if len(items) > most:
        items = [*items[:most], f"{len(items) - most:,} more"]
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def short_names(names: Sequence[str]) -> list[str]:
    """Distinct labels for an axis. Long names lose the start and end that all share, or else get numbers."""
    if all(cell_len(name) <= LABEL_WIDTH for name in names):
        return list(map(printable, names))
    start = _shared(names)
    end = _shared([name[start:][::-1] for name in names])
    middles = ["…"[:start] + name[start : len(name) - end] + "…"[:end] for name in names]
    if len(names) > 1 and all(cell_len(middle) <= LABEL_WIDTH for middle in middles):
        return list(map(printable, middles))
    numbered = (f"{set_cell_size(f'{k}: {name}', LABEL_WIDTH - 1).rstrip()}…" for k, name in enumerate(names, 1))
    return [printable(a if cell_len(a) <= LABEL_WIDTH else b) for a, b in zip(names, numbered, strict=True)]


def _shared(names: Sequence[str]) -> int:
    """How many characters all names start with, short of a number that they may go on differently."""
    return len(os.path.commonprefix(list(names)).rstrip("0123456789"))  # noqa: RUF071 (characters are meant)


def key_to(names: Sequence[str]) -> str:
    """The end of a caption, which spells out those of `short_names` that were shortened."""
    pairs = [f"“{short}” is {name}" for short, name in zip(short_names(names), names, strict=True) if "…" in short]
    return f" {'; '.join(pairs)}." if pairs else ""


def check_report_path(given: object) -> None:
    """Refuse, before the work, a name that is no page's, such as a recording's."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f'report names the page to write, such as "report.html", not {given!r:.60}.')
    path = Path(given)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the report's file, such as --report {path / 'report.html'}.")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page: name it {path.parent / path.stem}.html.")
    check_writable(path)


def show(*parts: Table | str, style: str | None = None) -> None:
    """Print sentences and tables, in this order. A table has an empty line before and after it."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    for before, part in zip([None, *parts], parts, strict=False):
        if before is not None and Table in (type(before), type(part)):
            console.print()
        if isinstance(part, str):
            console.print(printable(part), style=style, soft_wrap=True)
            continue
        console.print(printable(part.title), style="bold")
        for columns in _fitting(part, console.width):
            console.print(_draw(part, columns))
        if part.caption:
            console.print(printable(part.caption), style="dim")


def _fitting(plain: Table, width: int) -> list[list[int]]:
    """The columns, in several sets if they are too wide. Each set repeats the first, or all up to `chance`."""
    widths = [max(map(cell_len, cells)) + 1 for cells in zip(plain.columns, *plain.rows, strict=True)]
    repeated = list(range(plain.columns.index("chance") + 1 if "chance" in plain.columns else 1))
    sets = [list(repeated)]
    for column in range(len(repeated), len(widths)):
        if sum(widths[each] + 1 for each in sets[-1]) + widths[column] > width and sets[-1] != repeated:
            sets.append(list(repeated))
        sets[-1].append(column)
    return sets


def _draw(plain: Table, columns: Iterable[int]) -> table.Table:
    """Words may wrap, and numbers never do."""
    drawn = table.Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    cells = {plain.columns[column]: [printable(row[column]) for row in plain.rows] for column in columns}
    for name, column in cells.items():
        widths = [len(cell) for cell in column if cell[:1].isdigit() and len(cell) < 24]
        drawn.add_column(printable(name), overflow="fold", min_width=max(widths, default=None))
    for row in zip(*cells.values(), strict=True):
        drawn.add_row(*row)
    return drawn
