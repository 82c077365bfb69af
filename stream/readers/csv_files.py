"""Tables with a row for each sample, as muse-lsl, OpenBCI's GUI, EmotivPRO and BciPy write them.

Any lines may stand above the header. One column has each sample's time, which gives the rate and the gaps. Electrodes
are in µV. Columns are then told apart by their names and contents, as in any other file.
"""

import csv
import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cogstream.stream import channels
from cogstream.stream.errors import InputError
from cogstream.stream.readers import arrays, columns
from cogstream.stream.signal import MAX_SFREQ, MIN_SFREQ, Header, Recording, Stamps
from cogstream.stream.timing.aligner import align_file
from cogstream.stream.timing.clock import MAX_DRIFT, measured_rate

log = logging.getLogger(__name__)

Cells = Sequence[str]  # of one column

_TIME = re.compile(r"[a-z_. ]{0,12}time[ _]?(stamps?)?[ _]?[(\[]?(?P<unit>m?s)?[)\]]?", re.IGNORECASE)
_USUAL_RATES = (100, 125, 128, 160, 200, 220, 250, 256, 300, 500, 512, 600, 1000, 1024, 1200, 2000, 2048)  # Hz
_MISSING = frozenset(("", "n/a", "NA"))


def read_table(path: Path, choices: arrays.Choices) -> Recording:
    """The recording in a .csv, .tsv or .txt file."""
    names, lines, cells = _parse(path)
    time_column, stamps, sfreq = _times(path, names, lines, cells)
    del names[time_column], cells[time_column]
    header = Header(str(path), channels.rename(names, choices.channels, str(path)), sfreq)
    header = columns.by_label(header, list(map(_other_type, cells)))
    marks, values = [], []
    for name, column in zip(header.ch_names, cells, strict=True):
        if name not in header.auxiliary:
            values.append(_numbers(path, lines, name, column))
        elif all(map(_is_number, set(column))):  # a column of codes may be empty between them
            values.append(np.nan_to_num(_numbers(path, lines, name, column)))
        else:
            values.append(np.zeros(len(stamps)))
            if name == choices.markers or (name in header.triggers and choices.markers is None):
                marks += [(row, text) for row, text in enumerate(column) if text not in {*_MISSING, "0", "0.0"}]
    samples, events = np.column_stack(values), arrays.events_at(marks, sfreq)
    gaps, microvolts = align_file(header, stamps, [])[1], [1e-6] * len(names)
    recording = arrays.continuous(
        header, len(samples), lambda start, stop: samples[start:stop], events, gaps, microvolts
    )
    recording = replace(recording, stamps=stamps)
    return recording if events else arrays.with_trigger_events(recording, choices)


def _parse(path: Path) -> tuple[list[str], list[int], list[Cells]]:
    """The columns' names, the number of each line of samples, and each column's cells."""
    text = path.read_text("utf-8-sig", errors="replace")
    delimiter = next((mark for mark in ";\t" if text[-1000:].count(mark) > 4), ",")  # as spreadsheets save it
    if delimiter != ",":
        text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    try:
        parsed = csv.reader(text.splitlines(), delimiter=delimiter, skipinitialspace=True, strict=True)
        rows = {line: row for line, row in enumerate(parsed, 1) if any(row)}
    except csv.Error as error:
        raise InputError(f"{path} is not a table of samples: {error}. {arrays.FROM_ARRAYS}") from error
    first = next((line for line, row in rows.items() if any(_TIME.fullmatch(cell.strip()) for cell in row)), None)
    if first is None:
        raise InputError(f"{path} is not a CSV table with a column `timestamp` or `time`. {arrays.FROM_ARRAYS}")
    names = [name.strip() for name in rows[first]]
    lines = [line for line in rows if line > first and rows[line] != rows[first]]
    if len(lines) < 3:
        raise InputError(f"{path} holds no EEG samples.")
    # muse-lsl writes its header and first rows without the markers' column, if their stream comes later.
    width = max(len(names), Counter(len(rows[line]) for line in lines).most_common(1)[0][0])
    if len(rows[lines[-1]]) < width:
        log.warning("%s is cut short in line %d. Reading the lines before it.", path, lines.pop())
    if odd := [line for line in lines if len(rows[line]) not in (len(names), width)]:
        raise InputError(f"Line {odd[0]} of {path} has {len(rows[odd[0]])} cells for {width} columns. Correct it.")
    names += [f"Marker{k}" for k in range(width - len(names))]
    cells = zip_longest(*(rows[line] for line in lines), fillvalue="")
    named = [(name, column) for name, column in zip(names, cells, strict=False) if name]  # pandas' index has no name
    return [name for name, _ in named], lines, [column for _, column in named]


def _times(path: Path, names: list[str], lines: list[int], cells: list[Cells]) -> tuple[int, Stamps, float]:
    """The first column of times that run at an EEG rate, its seconds, and that rate. Others may count rows."""
    rates = []
    for k, name in enumerate(names):
        if not (named := _TIME.fullmatch(name)) or _other_type(cells[k]):
            continue
        stamps = _numbers(path, lines, name, cells[k])
        if not np.isfinite(stamps).all():
            raise InputError(f"Line {lines[np.isfinite(stamps).argmin()]} of {path} has no time. Correct or delete it.")
        if named["unit"] == "ms" or stamps[0] > 1e11:  # in seconds, that would be the year 5000
            stamps /= 1000
        measured = measured_rate(stamps)
        usual = min(_USUAL_RATES, key=lambda rate: abs(rate - measured))
        sfreq = float(usual) if abs(usual - measured) < MAX_DRIFT * usual else round(measured, 2)
        if MIN_SFREQ <= sfreq <= MAX_SFREQ:
            return k, stamps, sfreq
        rates.append(f"{name} gives {measured:g} Hz")
    raise InputError(
        f"{path} has no column with the samples' times ({', '.join(rates) or 'none is a number'}). Call it `time` if "
        f"it is in seconds, or `time (ms)`. {arrays.FROM_ARRAYS}"
    )


def _other_type(column: Cells) -> str:
    """Why a column is no signal, if it is mostly text or empty. A few such cells are mistakes or lost samples."""
    some = column[:: max(1, len(column) // 1000)]
    written = [cell for cell in some if cell not in _MISSING]
    if sum(map(_is_number, written)) < len(written) / 2:
        return "text"
    return "sparse" if 0 < len(column) - column.count("") < len(column) / 2 else ""


def _numbers(path: Path, lines: list[int], name: str, column: Cells) -> NDArray[np.float64]:
    try:
        return np.array([np.nan if cell in _MISSING else float(cell) for cell in column])
    except ValueError:
        line, cell = next(pair for pair in zip(lines, column, strict=True) if not _is_number(pair[1]))
        raise InputError(f"Line {line} of {path} has {cell[:40]!r} for {name}, not a number. Correct it.") from None


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return cell in _MISSING
    return True
