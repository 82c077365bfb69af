"""`--trials`: a row for each trial, scored or not, in a file that is safe to open in a spreadsheet."""

import csv
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cogstream.stream.errors import InputError
from cogstream.stream.files import atomic, check_writable
from cogstream.stream.terminal import csv_cell, printable
from cogstream.stream.timing.trials import Trial
from cogstream.train.evaluation.trials import Predictions, ScoredTrial, UnscoredTrial

_DIALECTS = {".tsv": "excel-tab", ".txt": "excel-tab", ".csv": "excel"}


class TrialRow(NamedTuple):
    """None is an empty cell."""

    file: str
    onset: float  # seconds from the start of the file, as the model timed it
    marker: str | None
    tag: str | None
    question: int | None
    cue: str | None
    truth: str | None = None
    answer: str | None = None
    p: float | None = None  # the answer's
    rank: int | None = None  # the truth's
    flags: str | None = None
    drop_reason: str | None = None  # why there is no answer
    unscored_reason: str | None = None  # why an answer has no rank
    fold: str | None = None


def check_trials_path(given: object) -> None:
    """Fail before long work. A file that is not such a table, as BIDS's events.tsv, is never written over."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f'trials names the table to write, such as "trials.tsv", not {given!r:.60}.')
    path = Path(given)
    check_writable(path)
    if path.suffix.lower() not in _DIALECTS:
        raise InputError(f"--trials names the table to write, such as trials.tsv or trials.csv, not {path}.")
    if not path.exists():
        return
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first_line = file.readline(1000)
    if first_line and first_line.replace(",", " ").split() != list(TrialRow._fields):
        raise InputError(f"{path} exists and is not a table of trials, so it is not overwritten. Choose another name.")


def write_trials(path: Path, tested: Predictions | Mapping[str, Predictions]) -> None:
    """`tested` is one test, or the folds of a cross-validation by name."""
    if isinstance(tested, Predictions):
        rows = trial_rows(tested)
    else:
        rows = [row._replace(fold=name) for name, fold in tested.items() for row in trial_rows(fold)]
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, _DIALECTS[path.suffix.lower()], lineterminator="\n")
        writer.writerow(TrialRow._fields)
        writer.writerows(map(_cell, row) for row in rows)


def trial_rows(predictions: Predictions) -> list[TrialRow]:
    """In the order shown, with the final window's answers."""
    every: list[ScoredTrial | UnscoredTrial] = [*predictions.scored, *predictions.unscored]
    every.sort(key=lambda each: each.trial.number)
    return [_row(each, predictions) for each in every]


def _row(each: ScoredTrial | UnscoredTrial, predictions: Predictions) -> TrialRow:
    ids, row = predictions.scorer.gallery.ids, _shown(predictions.runs[each.run].name, each.trial)
    if isinstance(each, ScoredTrial):
        judged, flags = each.windows[-1].judged, " ".join(each.windows[-1].flags)
        return row._replace(truth=ids[each.truth], answer=ids[judged.best], p=judged.p, rank=judged.rank, flags=flags)
    if each.answer is None:
        return row._replace(drop_reason=each.reason)
    best, p, answer_flags = each.answer
    return row._replace(answer=ids[best], p=p, flags=" ".join(answer_flags), unscored_reason=each.reason)


def _shown(file: str, trial: Trial) -> TrialRow:
    assert trial.marker, "only markers open the trials of an evaluation"
    number, cue = (trial.question.number, trial.question.cue) if trial.question else (None, None)
    return TrialRow(file, trial.onset, trial.marker.id, trial.marker.tag, number, cue)


def _cell(value: str | float | None) -> str | float | None:
    if isinstance(value, str):
        return csv_cell(printable(value).strip())
    return round(value, 6) if isinstance(value, float) else value
