"""The paper's Tables 2 and 3 from whatever results are in the output folder, beside the published figures."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.files import atomic
from cogstream.tools.reproduce.plan import PAPER_MODALITIES, PRESETS, Plan
from cogstream.train.evaluation.results import ANY_EXPERT, FUSED, Accuracy, Evaluation
from cogstream.train.picture_scores import PAPER
from cogstream.train.report.summary import SUBJECTS, TABLE_2
from cogstream.train.report.text import Table

Results = Mapping[str, Mapping[str, Evaluation]]  # by preset, then by subject
PictureScores = Mapping[str, Mapping[str, Mapping[str, float]]]  # by preset, subject and measure

_METHODS = (
    ("paper", ANY_EXPERT),
    ("paper", "image"),
    ("paper", "text"),
    ("paper", "depth"),
    ("paper", FUSED),
    ("live", FUSED),
)


class Percentages(NamedTuple):
    """Each field has a value for each subject."""

    top1: dict[str, float]
    top5: dict[str, float]


def make_tables(plan: Plan) -> list[Table]:
    results: dict[str, dict[str, Evaluation]] = {preset: {} for preset in PRESETS}
    pictures: dict[str, dict[str, dict[str, float]]] = {preset: {} for preset in PRESETS}
    for subject in plan.subjects:
        paths = {preset: plan.accuracy(subject, preset) for preset in PRESETS}
        if not all(path.exists() for path in paths.values()):
            continue  # or the rows would be means over different people
        for preset, path in paths.items():
            results[preset][subject] = msgspec.json.decode(path.read_bytes(), type=Evaluation)
            if plan.picture_scores(subject, preset).exists():
                pictures[preset][subject] = msgspec.json.decode(plan.picture_scores(subject, preset).read_bytes())
    if not results["paper"]:
        return []
    modalities = [name for name in Stimuli.load(plan.stimuli["test"]).targets if name in PAPER_MODALITIES]
    if len(modalities) == 1:
        results["paper"] = {subject: _lone_expert(result, *modalities) for subject, result in results["paper"].items()}
    tables = [_summary(results), _by_subject(results, "top1"), _by_subject(results, "top5")]
    if any(pictures.values()):
        tables.append(_table_3(pictures))
    every = [result for each in results.values() for result in each.values()]
    if any(result.simulated for result in every):
        suffix = " (simulated participants: not comparable with the published figures)"
    elif not all(result.things for result in every):
        suffix = " (not THINGS-EEG2's 200 test images: not comparable with the published figures)"
    else:
        suffix = ""
    return [table._replace(title=table.title + suffix) for table in tables]


def write_tables(tables: Sequence[Table], notes: Sequence[str], path: Path) -> None:
    """As Markdown."""
    lines = ["# CognitionCapturer, reproduced", ""]
    for note in notes:
        lines += [" ".join(note.split()), ""]
    for table in tables:
        rows = [table.columns, ("---",) * len(table.columns), *table.rows]
        lines += [f"## {table.title}", "", *(f"| {' | '.join(row)} |" for row in rows), "", table.caption, ""]
    with atomic(path) as scratch:
        scratch.write_text("\n".join(lines), "utf-8")


def _lone_expert(result: Evaluation, modality: str) -> Evaluation:
    """With one expert there is only the fused row. Give it that expert's name, so that it meets the published one."""
    rows = [msgspec.structs.replace(row, expert=modality) for row in result.accuracy]
    return msgspec.structs.replace(result, accuracy=rows)


def _row(result: Evaluation, expert: str, pooled: bool) -> Accuracy | None:
    """The expert's accuracy in the final window: over the most repetitions, or on single trials."""
    rows = [row for row in result.accuracy if row.expert == expert and (pooled or row.repetitions == 1)]
    return max(rows, key=lambda row: (row.window_ms, row.repetitions), default=None)


def _ours(results: Results, preset: str, expert: str, pooled: bool) -> Percentages:
    found = Percentages({}, {})
    for subject, result in results[preset].items():
        if row := _row(result, expert, pooled):
            found.top1[subject] = 100 * row.top1.value
            if row.top5:
                found.top5[subject] = 100 * row.top5.value
    return found


def _published(preset: str, expert: str, subjects: Sequence[str]) -> Percentages:
    if preset != "paper" or expert not in TABLE_2 or not set(subjects) <= set(SUBJECTS):
        return Percentages({}, {})
    return Percentages(*({name: row[SUBJECTS.index(name)] for name in subjects} for row in TABLE_2[expert]))


def _name(preset: str, expert: str) -> str:
    return f"{preset}: {'all (any expert)' if expert == ANY_EXPERT else expert}"


def _mean(values: Mapping[str, float], spread: bool = False) -> str:
    if not values:
        return "–"
    mean = f"{statistics.fmean(values.values()):.1f}"
    return f"{mean} ± {statistics.stdev(values.values()):.1f}" if spread and len(values) > 1 else mean


def _repetitions(results: Results) -> str:
    most = {max(row.repetitions for row in result.accuracy) for result in results["paper"].values()}
    return " or ".join(map(str, sorted(most)))


def _summary(results: Results) -> Table:
    subjects, rows = list(results["paper"]), []
    for preset, expert in _METHODS:
        pooled, single = _ours(results, preset, expert, True), _ours(results, preset, expert, False)
        if pooled.top1:
            published = _published(preset, expert, subjects)
            cells = [" / ".join(map(_mean, published)), *(_mean(values, True) for values in pooled)]
            rows.append((_name(preset, expert), *cells, " / ".join(map(_mean, single))))
    ways = next(iter(results["paper"].values())).gallery
    return Table(
        f"Table 2: {ways}-way zero-shot accuracy in percent, mean over subjects",
        ("method", "published", "top-1", "top-5", "single trials"),
        tuple(rows),
        f"Top-1 and top-5 are over {_repetitions(results)} repetitions, ± the standard deviation among "
        f"{', '.join(subjects)}. Published and single trials are top-1 / top-5; published is for the same subjects, "
        "200 ways and 80 repetitions. The paper's `all` is right if any expert is, which no decoder can achieve; "
        "`fused` is one real ranking.",
    )


def _by_subject(results: Results, field: str) -> Table:
    subjects, rows = list(results["paper"]), []
    for preset, expert in _METHODS:
        ours = getattr(_ours(results, preset, expert, True), field)
        published = getattr(_published(preset, expert, subjects), field)
        for name, values in ((_name(preset, expert), ours), ("  published", published)):
            if ours and values:
                rows.append((name, *(f"{values[s]:.1f}" if s in values else "–" for s in subjects), _mean(values)))
    title = f"Table 2: {field.replace('top', 'top-')} by subject"
    return Table(title, ("method", *subjects, "mean"), tuple(rows), f"Percent, {_repetitions(results)} repetitions.")


def _table_3(pictures: PictureScores) -> Table:
    def cells(scores: Sequence[Mapping[str, float]]) -> list[str]:
        return [f"{statistics.fmean(each[measure] for each in scores):.3f}" for measure in PAPER]

    rows = [("published", "sub-08", *cells([PAPER]))]
    for preset, by_subject in pictures.items():
        rows += [(preset, subject, *cells([scores])) for subject, scores in by_subject.items()]
        if len(by_subject) > 1:
            rows.append((preset, f"mean of {len(by_subject)}", *cells(list(by_subject.values()))))
    caption = (
        "One picture for every test image, from all of its repetitions, none picked. SwAV is a distance: lower is "
        "better. The paper compares pictures for its best subject."
    )
    return Table("Table 3: the generated pictures", ("method", "subject", *PAPER), tuple(rows), caption)
