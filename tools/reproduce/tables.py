"""The paper's Tables 2 and 3 from whatever results are in the output folder, beside the published figures."""

import statistics
from collections.abc import Mapping, Sequence

import msgspec

from cogstream.decoder.stimuli import Stimuli
from cogstream.tools.reproduce.plan import PAPER_MODALITIES, PRESETS, Plan
from cogstream.train.evaluation.results import ANY_EXPERT, FUSED, Accuracy, Evaluation
from cogstream.train.picture_scores import PAPER
from cogstream.train.report.summary import SUBJECTS, TABLE_2, published
from cogstream.train.report.text import Table, table_of

# The other methods in the paper's Table 2: top-1 / top-5 over all ten subjects, as printed there.
_COMPARED = {
    "BraVL (Du et al., 2023)": "5.8 / 17.5",
    "NICE (Song et al., 2024)": "13.8 / 39.5",
    "ATM (Li et al., 2024)": "26.1 / 58.1",
}
_VERSION = (
    "The paper exists in several versions. These figures are from the one in which the image expert has 35.7 / 62.1; "
    "another gives it 33.3 / 60.6."
)


def make_tables(plan: Plan) -> list[Table]:
    """The tables of the subjects that have results for both presets, so that all rows are of the same people."""
    subjects = [name for name in plan.subjects if all(plan.file(name, preset, ".json").exists() for preset in PRESETS)]
    if not subjects:
        return []
    results = {
        preset: [
            msgspec.json.decode(plan.file(name, preset, ".json").read_bytes(), type=Evaluation) for name in subjects
        ]
        for preset in PRESETS
    }
    # Each method is a preset, our row, and the paper's. A lone expert has only the fused row.
    modalities = [name for name in PAPER_MODALITIES if name in Stimuli.load(plan.stimuli["test"]).targets]
    methods = {f"paper: {name}": ("paper", name if len(modalities) > 1 else FUSED, name) for name in modalities}
    if len(modalities) > 1:
        upper_bound = {"paper: all (any expert)": ("paper", ANY_EXPERT, ANY_EXPERT)}
        methods = upper_bound | methods | {"paper: fused": ("paper", FUSED, "")}
    methods["live: fused"] = "live", FUSED, ""
    first, summary = results["paper"][0], list[dict[str, str]]()
    by_subject: dict[str, list[dict[str, str]]] = {"top1": [], "top5": []}
    for method, (preset, expert, theirs) in methods.items():
        pooled, single = ([result.row(expert, each) for result in results[preset]] for each in (True, False))
        theirs = theirs if set(subjects) <= set(SUBJECTS) else ""
        figures = {"top-1": _mean(_percent(pooled, "top1"), True), "top-5": _mean(_percent(pooled, "top5"), True)}
        singles = " / ".join(_mean(_percent(single, name)) for name in by_subject)
        summary.append(
            {"method": method, "published": published(theirs, subjects), **figures, "single trials": singles}
        )
        for k, (name, rows) in enumerate(by_subject.items()):
            rows.append(_by_subject(method, subjects, _percent(pooled, name)))
            if theirs:
                rows.append(
                    _by_subject("  published", subjects, [TABLE_2[theirs][k][SUBJECTS.index(s)] for s in subjects])
                )
    top1, top5 = (f"{min(100, 100 * k / first.gallery):.1f}" for k in (1, 5))
    summary.append(
        {
            "method": "chance",
            "published": "0.5 / 2.5",
            "top-1": top1,
            "top-5": top5,
            "single trials": f"{top1} / {top5}",
        }
    )
    summary += [{"method": method, "published": figures} for method, figures in _COMPARED.items()]
    counts = sorted({max(row.repetitions for row in result.accuracy) for result in results["paper"]})
    repetitions = f"{' or '.join(map(str, counts))} repetitions"
    caption = (
        f"Top-1 and top-5 are over {repetitions}, ± the standard deviation among {', '.join(subjects)}. Published and "
        "single trials are top-1 / top-5. Published figures are for 200 ways and 80 repetitions: the paper's for the "
        "same subjects, and those that it compares itself with for all ten. Its `all` is right if any expert is, which "
        f"no decoder can achieve; `fused` is one real ranking. {_VERSION}"
    )
    tables = [
        table_of(f"Table 2: {first.gallery}-way zero-shot accuracy in percent, mean over subjects", summary, caption),
        *(
            table_of(f"Table 2: top-{name[-1]} by subject", rows, f"Percent, {repetitions}.")
            for name, rows in by_subject.items()
        ),
        *_table_3(plan, subjects),
    ]
    every, suffix = [result for each in results.values() for result in each], ""
    if not all(result.things for result in every):
        why = "simulated participants" if any(r.simulated for r in every) else "not THINGS-EEG2's 200 test images"
        suffix = f" ({why}: not comparable with the published figures)"
    return [table._replace(title=table.title + suffix) for table in tables]


def _percent(rows: Sequence[Accuracy | None], name: str) -> list[float]:
    """Each subject's `top1` or `top5`. Empty if one of them has none."""
    estimates = [getattr(row, name, None) for row in rows]
    return [100 * each.value for each in estimates if each] if all(estimates) else []


def _mean(values: Sequence[float], with_spread: bool = False) -> str:
    mean = f"{statistics.fmean(values):.1f}" if values else "–"
    return f"{mean} ± {statistics.stdev(values):.1f}" if with_spread and len(values) > 1 else mean


def _by_subject(method: str, subjects: Sequence[str], values: Sequence[float]) -> dict[str, str]:
    cells = {subject: f"{value:.1f}" for subject, value in zip(subjects, values, strict=False)}
    return {"method": method, **cells, "mean": _mean(values)}


def _table_3(plan: Plan, subjects: Sequence[str]) -> list[Table]:
    def row(method: str, subject: str, scores: Sequence[Mapping[str, float]]) -> dict[str, str]:
        means = {measure: f"{statistics.fmean(each[measure] for each in scores):.3f}" for measure in PAPER}
        return {"method": method, "subject": subject, **means}

    rows = []
    for preset in PRESETS:
        files = {subject: plan.file(subject, preset, "-pictures.json") for subject in subjects}
        found = {subject: msgspec.json.decode(file.read_bytes()) for subject, file in files.items() if file.exists()}
        rows += [row(preset, subject, [scores]) for subject, scores in found.items()]
        rows += [row(preset, f"mean of {len(found)}", list(found.values()))] if len(found) > 1 else []
    caption = (
        "One picture for every test image, from all of its repetitions, none picked. SwAV is a distance: lower is "
        "better. The paper compares pictures for its best subject."
    )
    rows_with_theirs = [row("published", "sub-08", [PAPER]), *rows]
    return (
        [table_of("Table 3: the generated pictures", rows_with_theirs, caption)]
        if rows and not plan.no_pictures
        else []
    )


def as_markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    """The text of `tables.md`."""
    blocks = ["# CognitionCapturer, reproduced", *(" ".join(note.split()) for note in notes)]
    for table in tables:
        rows = [table.columns, ("---",) * len(table.columns), *table.rows]
        blocks += [f"## {table.title}", "\n".join(f"| {' | '.join(row)} |" for row in rows), table.caption]
    return "\n\n".join(blocks) + "\n"
