"""What BIDS's names and files say of a recording: whose it is, what its channels are, and what was shown."""

import csv
import json
import logging
import re
from collections import defaultdict
from pathlib import Path

from cogstream.stream import channels
from cogstream.stream.errors import InputError
from cogstream.stream.markers import REMARK, StimulusFilter
from cogstream.stream.readers import things
from cogstream.stream.readers.arrays import Annotation

log = logging.getLogger(__name__)

Row = dict[str, str]  # a table's cells by column, without the empty ones

_MISSING = ("", "n/a", "na", "nan")
_ONLY_ENTITIES = re.compile(r"([a-z]+-[A-Za-z0-9+]+_)*")
_NUMBER = re.compile(r"[+-]?(\d{1,9}([.,]\d*)?|[.,]\d+)(e-\d+|e\+?0*\d)?", re.IGNORECASE)
_THINGS_COLUMN = "tot_img_number"
_ANY_STIMULUS = re.compile(r"stim(ulus|uli)?|image|picture|trial|event|marker|trigger|status", re.IGNORECASE)


def session_of(path: Path) -> str | None:
    """`sub-XX/ses-YY`, or `sub-XX` alone, from the file's name or else from the nearest folders that say."""
    folder = path.parent.resolve()  # not the file itself, which DataLad links into a store of its own
    folders = [folder, *folder.parents][:3]  # eeg, ses-YY and sub-XX
    names = [*("-".join(pair) for pair in _entities(path.name).items()), *(folder.name for folder in folders)]
    subject, session = (next((name for name in names if name.startswith(key)), None) for key in ("sub-", "ses-"))
    # Without BIDS's word for it, the subject is the folder that holds the sessions.
    subject = subject or next((above.parent.name for above in folders if above.name == session), None)
    return f"{subject}/{session}" if subject and session else subject


def _entities(name: str) -> dict[str, str]:
    """The key-value pairs in a name: `sub-01_task-faces_eeg.edf` has `sub` and `task`."""
    return dict(re.findall(r"(?:^|_)([a-z]+)-([A-Za-z0-9+]+)", name))


def sidecars(path: Path, ending: str) -> list[Path]:
    """The files called `..._ending` that apply to a recording, the nearest last.

    By BIDS's inheritance principle, one applies from the recording's folder or any above it in the study, if each
    key-value pair in its name is in the recording's too.
    """
    stem = path.name.removesuffix(".gz").rpartition(".")[0].removesuffix("_eeg")
    pairs, folders = _entities(stem), list(path.absolute().parents)[:4]  # eeg, ses-YY, sub-XX and the study
    n_in_study = next((k + 2 for k, folder in enumerate(folders) if folder.name.startswith("sub-")), 1)
    found: list[Path] = []
    for folder in folders[:n_in_study] if "sub" in pairs else []:
        named = [file for file in folder.glob(f"*{ending}") if _ONLY_ENTITIES.fullmatch(file.name.removesuffix(ending))]
        fitting = [file for file in named if _entities(file.name).items() <= pairs.items()]
        found = sorted(fitting, key=lambda file: len(_entities(file.name))) + found
    own = path.with_name(f"{stem}_{ending}")
    return [*found, own] if own.is_file() else found


def channel_rows(path: Path, ch_names: list[str]) -> list[Row]:
    """Each channel's row in the `channels.tsv` of the recording at `path`, empty where there is none."""
    tables = sidecars(path, "channels.tsv")
    rows = _read_rows(tables[-1], "name").values() if tables else ()
    by_name = {channels.canonical(row.get("name", "")): row for row in rows}
    return [by_name.get(channels.canonical(name), {}) for name in ch_names]


def shared_number(rows: list[Row], column: str) -> float | None:
    """The number that all of `rows` have in a `column`, if there is one."""
    numbers = {_number(row.get(column, "")) for row in rows}
    return numbers.pop() if len(numbers) == 1 else None


def stated_reference(path: Path, eeg_names: tuple[str, ...]) -> str | None:
    """`EEGReference`, if it is electrodes that the recording has. Other text is the amplifier's own reference."""
    stated = ""
    for file in sidecars(path, "eeg.json"):
        try:
            stated = str(json.loads(file.read_text("utf-8-sig")).get("EEGReference", stated))
        except (ValueError, AttributeError) as error:
            raise InputError(f"{file} is not a JSON object: {error}. Correct it.") from error
    own = {channels.canonical(name): name for name in eeg_names}
    electrodes = [own.get(channels.canonical(name), "") for name in re.split(r"[+,&/]| and ", stated)]
    return "+".join(electrodes) if all(electrodes) else None


def read_events(table: Path) -> tuple[list[Annotation], bool]:
    """The rows of an `events.tsv` that have an onset and a text, and whether it is one of THINGS-EEG2's."""
    rows = _read_rows(table, "onset")
    for line, row in rows.items():
        for column in row.keys() & {"onset", "duration", _THINGS_COLUMN}:
            if _number(row[column]) is None:
                raise InputError(
                    f"Line {line} of {table} has the {column} {row[column][:40]!r}. Write 1.5, say, or n/a."
                )
    is_things = any(_THINGS_COLUMN in row for row in rows.values())
    texts = _image_ids(table, list(rows.values())) if is_things else _texts(list(rows.values()))
    if rows and not any(texts):
        raise InputError(f"{table} does not say what was shown. Fill in its column trial_type or value.")
    marked = [(row, text) for row, text in zip(rows.values(), texts, strict=True) if text]
    if untimed := [text for row, text in marked if "onset" not in row and StimulusFilter()(text)]:
        log.warning("%s gives no onset for %d stimuli, which are left out.", table, len(untimed))
    annotations = [
        Annotation(_number(row["onset"]) or 0.0, max(_number(row.get("duration", "")) or 0.0, 0.0), text)
        for row, text in marked
        if "onset" in row
    ]
    return annotations, is_things


def _texts(rows: list[Row]) -> list[str]:
    """Each row's marker: its type, unless that does not tell the stimuli apart. Then its value does."""
    types = [row.get("trial_type") or row.get("stim_type") or row.get("event_type", "") for row in rows]
    values = [row.get("value") or row.get("stim_file", "") for row in rows]
    values_of, types_of = defaultdict(set), defaultdict(set)
    for kind, value in filter(all, zip(types, values, strict=True)):
        values_of[kind].add(value)
        types_of[value].add(kind)
    classes = set(filter(StimulusFilter(), types))

    def text(kind: str, value: str) -> str:
        if not kind and len(types_of[value]) == 1:  # as in the other rows with this value
            (kind,) = types_of[value]
        if not value:
            return kind
        if not kind:  # beside rows that have classes, it is no stimulus
            return value if all(map(_ANY_STIMULUS.fullmatch, classes)) else REMARK + value
        # `stimulus` is never a class, whereas `picture` may stand against `word`.
        if kind.casefold() in ("stim", "stimulus") or (classes == {kind} and _ANY_STIMULUS.fullmatch(kind)):
            return value
        return f"{kind}/{value}" if classes == {kind} and len(values_of[kind]) > 1 else kind

    return list(map(text, types, values))


def _image_ids(table: Path, rows: list[Row]) -> list[str]:
    """THINGS-EEG2's `value` has only two digits of a training image's number. Other rows are catch trials."""
    cells = [row.get(_THINGS_COLUMN, "") if row.get("trial_type") == "image" else "" for row in rows]
    numbers = [round(_number(cell) or 0) for cell in cells]
    split = things.split_of(table, max(numbers))
    return [things.image_id(number, split) if number else str(things.CATCH) for number in numbers]


def _read_rows(table: Path, needed: str) -> dict[int, Row]:
    """A table's rows by their line numbers. Its header must have the column `needed`, in any case or padding."""
    try:
        lines = table.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise InputError(f"{table} is not UTF-8 text, as BIDS asks. Save it as UTF-8.") from error
    numbered = [(number, _cells(line)) for number, line in enumerate(lines, 1) if line.strip()]
    names = [name.casefold() for name in numbered[0][1]] if numbered else []
    if needed not in names:
        raise InputError(f"{table} is not a BIDS table: its first line needs a column `{needed}`, and tabs between.")
    rows = {}
    for number, cells in numbered[1:]:
        if any(cells[len(names) :]):
            raise InputError(f"Line {number} of {table} has {len(cells)} cells for {len(names)} columns. Correct it.")
        rows[number] = {name: cell for name, cell in zip(names, cells, strict=False) if cell.casefold() not in _MISSING}
    return rows


def _cells(line: str) -> list[str]:
    """Quotes count only if they close on their line. A stray one is dropped, and swallows no later row."""
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter="\t", strict=True))]
    except csv.Error:
        return [cell.strip().strip('"').strip() for cell in line.split("\t")]


def _number(cell: str) -> float | None:
    """The number in a cell, with a decimal point or comma. None for anything else, or for one far too large."""
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None
