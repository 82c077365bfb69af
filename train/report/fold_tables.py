"""A cross-validation as sentences and plain tables, for the terminal and the report."""

from collections import Counter
from collections.abc import Iterator, Sequence

from cogstream.stream.terminal import listing
from cogstream.train.audit.result import Table
from cogstream.train.evaluation.permutation import PERMUTATIONS
from cogstream.train.evaluation.results import CrossValidation, MeanPerformance, Performance
from cogstream.train.report import result_tables
from cogstream.train.report.result_tables import area, labelled, main_figures, percent, table_of

LDA = "shrinkage LDA"


def sentences(result: CrossValidation) -> list[str]:
    """The headline, then whatever qualifies it."""
    mean = result.mean
    figures = main_figures(mean.top1, mean.balanced_accuracy.value, mean.auc, result.chance, result.gallery)
    title = labelled(f"Single trials of held-out {result.by}s", result.simulated)
    headline = f"{title}: {figures}, over {result.trials} trials in {len(result.folds)} folds."
    return [headline, *result_tables.question_sentences(result.questions), *_doubts(result), *_remarks(result)]


def _doubts(result: CrossValidation) -> Iterator[str]:
    if (p := result.mean.p) is not None:
        if p >= result_tables.AT_CHANCE_FROM:
            yield f"These recordings do not show that the models are better than chance (permutation p = {p:.2g})."
        else:
            yield f"The AUC is above chance (permutation p = {p:.2g})."
    if result.verdict == "confounded":
        yield f"The design is confounded, so these figures may reflect the EEG's drift. {' '.join(result.advice)}"
    else:
        yield f"The design is {result.verdict}."
    for fold in result.folds:
        if fold.evaluation.verdict == "confounded" and result.verdict != "confounded":
            yield f"Without {fold.name}, the design is confounded."
        for warning in result_tables.warnings_but_design(fold.evaluation):
            yield f"Warning for {fold.name}: {warning}"


def _remarks(result: CrossValidation) -> Iterator[str]:
    evaluations = [fold.evaluation for fold in result.folds]
    if result.simulated:
        yield result_tables.SIMULATED
    if any(each.seen_stimuli or each.seen_concepts for each in evaluations):
        yield "The folds share pictures or concepts, so this is not zero-shot."
    if result.lda is None:
        yield f"There is no row for {LDA}: it needs each stimulus of a fold to be shown twice in the other folds."
    if unscored := sum((Counter(each.unscored) for each in evaluations), Counter[str]()):
        yield f"Not scored: {listing(unscored)}."
    if n_unfamiliar := sum(each.unfamiliar for each in evaluations):
        yield f"Flagged unfamiliar, and scored like the rest: {n_unfamiliar}."


def tables(result: CrossValidation) -> list[Table]:
    return [*accuracy_tables(result), *result_tables.question_tables(result.questions, result.simulated)]


def accuracy_tables(result: CrossValidation) -> list[Table]:
    return [_folds_table(result), _means_table(result)]


def _folds_table(result: CrossValidation) -> Table:
    folds = result.folds
    columns = {
        "held out": [fold.name for fold in folds],
        "trials": [str(fold.evaluation.trials) for fold in folds],
        "chance": [f"{fold.evaluation.chance:.1%}" for fold in folds],
        **_performance_columns("", [fold.ours for fold in folds]),
        **_performance_columns("LDA ", [fold.lda for fold in folds]),
    }
    caption = f"Each {result.by} is tested on a model that was trained and chosen on the others."
    return table_of(labelled("Folds", result.simulated), columns, caption)


def _performance_columns(prefix: str, rows: Sequence[Performance | None]) -> dict[str, list[str]]:
    return {
        f"{prefix}top-1": [f"{row.top1:.1%}" if row else "" for row in rows],
        f"{prefix}AUC": [f"{row.auc:.3f}" if row and row.auc is not None else "" for row in rows],
    }


def _means_table(result: CrossValidation) -> Table:
    means: dict[str, MeanPerformance] = {result.preset: result.mean}
    if result.lda:
        means[LDA] = result.lda
    columns = {
        "method": list(means),
        "top-1": [percent(mean.top1) for mean in means.values()],
        "balanced": [percent(mean.balanced_accuracy) for mean in means.values()],
        "AUC": [area(mean.auc) for mean in means.values()],
        "p": ["" if mean.p is None else f"{mean.p:.2g}" for mean in means.values()],
    }
    caption = f"With 95% confidence intervals. p is the AUC's, from {PERMUTATIONS:,} rotations of each run's labels."
    if len(result.folds) < 4:
        caption += " So few folds say little of how folds vary, so the intervals are wide."
    return table_of(labelled("Mean over the folds", result.simulated), columns, caption)
