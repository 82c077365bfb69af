"""Several subjects' saved results, and their means."""

import json
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec

from cogstream.stream.errors import InputError
from cogstream.stream.terminal import brief
from cogstream.train.evaluation.results import Accuracy, Evaluation


class Spread(msgspec.Struct, frozen=True):
    """One row of accuracy over several subjects: means and standard deviations."""

    window_ms: int
    repetitions: int
    expert: str
    subjects: int
    top1: float
    top1_sd: float
    top5: float | None
    top5_sd: float | None


def read_results(paths: Sequence[Path]) -> list[Evaluation]:
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A result is given twice. Name each once.")
    results = [_read_result(path) for path in paths]
    if len({(result.gallery, result.preset, result.simulated) for result in results}) > 1:
        raise InputError("These results differ in gallery size, preset or in being simulated, so they have no mean.")
    return results


def _read_result(path: Path) -> Evaluation:
    """`json.loads` also reads the UTF-16 that PowerShell's `>` writes."""
    try:
        return msgspec.convert(json.loads(path.read_bytes()), Evaluation)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        wanted = "cogstream evaluate MODEL RECORDING... --json"
        raise InputError(f"{path} is not the output of `{wanted}`: {brief(error)}.") from error


def spreads(results: Sequence[Evaluation]) -> list[Spread]:
    """The rows that every result has."""
    rows = defaultdict[tuple[int, int, str], list[Accuracy]](list)
    for result in results:
        for row in result.accuracy:
            rows[row.window_ms, row.repetitions, row.expert].append(row)
    return [_spread(each) for each in rows.values() if len(each) == len(results)]


def _spread(rows: Sequence[Accuracy]) -> Spread:
    first = rows[0]
    top1 = _mean_and_sd([row.top1.value for row in rows])
    top5s = [row.top5.value for row in rows if row.top5]
    top5 = _mean_and_sd(top5s) if top5s else (None, None)
    return Spread(first.window_ms, first.repetitions, first.expert, len(rows), *top1, *top5)


def _mean_and_sd(values: Sequence[float]) -> tuple[float, float]:
    return statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else 0.0
