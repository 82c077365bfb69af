"""The report on the answers: how often they are right, how soon, and whether their probabilities hold."""

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from cogstream.train.evaluation import attribution, metrics
from cogstream.train.evaluation.results import FUSED, CrossValidation, Estimate, Evaluation, QuestionResults
from cogstream.train.evaluation.trials import Predictions
from cogstream.train.report import figures, fold_tables, result_tables
from cogstream.train.report.document import Plot, Section
from cogstream.train.report.words import without_folder


def accuracy_section(result: Evaluation, predictions: Predictions) -> Section:
    plots = [*_against_repetitions(result), *_against_time(predictions), reliability([predictions])]
    fused = structs.replace(result, accuracy=[row for row in result.accuracy if row.expert == FUSED])
    return Section("Accuracy", plots=plots, tables=result_tables.accuracy_tables(fused))


def experts_section(result: Evaluation) -> list[Section]:
    """None or one. Its table can fill pages, so it comes last."""
    if all(row.expert == FUSED for row in result.accuracy):
        return []
    return [Section("Each expert", tables=result_tables.accuracy_tables(result)[:1])]


def _against_repetitions(result: Evaluation) -> list[Plot]:
    by_window: dict[int, dict[int, Estimate]] = {}
    for row in result.accuracy:
        if row.expert == FUSED:
            by_window.setdefault(row.window_ms, {})[row.repetitions] = row.top1
    if all(len(estimates) == 1 for estimates in by_window.values()):
        return []
    caption = "Top-1 accuracy when trials of one stimulus are pooled into one answer, with 95% confidence intervals."
    return [Plot("Accuracy against repetitions", caption, figures.against_repetitions(by_window, result.chance))]


def _against_time(predictions: Predictions) -> list[Plot]:
    if len(np.unique(predictions.truth)) < 2:
        return []
    caption = (
        "The area under the ROC curve (AUC) of the final window's experts, when the signal after each time is set to "
        "zero. It rises where the signal adds something. The band holds 95% of what labels rotated in time give."
    )
    if len(predictions.scorer.gallery) > 2:
        caption += " The AUC is the mean of each stimulus's against the rest."
    course = attribution.auc_over_time(predictions)
    caption += of_a_sample(predictions)
    figure = figures.against_time(course.times_ms, course.aucs, course.by_chance)
    return [Plot("Decoding against time", caption, figure)]


def of_a_sample(predictions: Predictions) -> str:
    """The end of a caption, for a figure from `attribution`."""
    most = attribution.most_trials(predictions)
    return f" It takes {most:,} of the trials, drawn at random." if most < len(predictions.scored) else ""


def reliability(tests: Sequence[Predictions]) -> Plot:
    judged = [each.windows[-1].judged for predictions in tests for each in predictions.scored]
    error, bins = metrics.reliability(np.array([j.p for j in judged]), np.array([j.rank == 1 for j in judged]))
    intervals = [metrics.wilson(round(each.accuracy * each.n), each.n) for each in bins]
    caption = (
        "Single-trial answers, grouped by the probability that they were given. Below the diagonal the model is too "
        "sure. Bars are 95% confidence intervals, and the number of answers stands above each. The expected "
        f"calibration error is {error:.3f}."
    )
    return Plot("Reliability diagram", caption, figures.reliability(bins, intervals))


def folds_section(result: CrossValidation, folds: Sequence[Predictions]) -> Section:
    plots = [*_by_fold(result), reliability(folds)]
    return Section("Cross-validation", plots=plots, tables=fold_tables.accuracy_tables(result))


def _by_fold(result: CrossValidation) -> list[Plot]:
    """A fold that shows one stimulus only has no AUC."""
    folds = [fold for fold in result.folds if fold.ours.auc is not None]
    if not folds:
        return []
    aucs = {result.preset: [fold.ours.auc for fold in folds]}
    if result.lda:
        aucs[fold_tables.LDA] = [fold.lda.auc if fold.lda else None for fold in folds]
    caption = f"The area under the ROC curve (AUC) on each {result.by}, of a model that was trained on the others."
    return [Plot("Each fold", caption, figures.by_fold(without_folder([fold.name for fold in folds]), aucs))]


def subjects_section(names: Sequence[str], results: Sequence[Evaluation], chance: float) -> Section:
    figure = figures.by_name(without_folder(names), [each.top1 for each in results], "Top-1 accuracy", chance)
    plot = Plot("Each result", "Single trials, with 95% confidence intervals and the mean chance level.", figure)
    columns = {
        "file": without_folder(names),
        "trials": [str(each.trials) for each in results],
        "top-1": [result_tables.percent(each.top1) for each in results],
        "chance": [f"{each.chance:.1%}" for each in results],
        "balanced": [f"{each.balanced_accuracy:.1%}" for each in results],
        "AUC": [result_tables.area(each.auc) for each in results],
        "p": ["" if each.p is None else f"{each.p:.2g}" for each in results],
    }
    title = result_tables.labelled("Each result", results[0].simulated)
    table = result_tables.table_of(title, columns, "Single trials. p is from a permutation test of the AUC.")
    return Section("Accuracy", plots=[plot], tables=[table, *result_tables.spread_tables(results)])


def questions_section(questions: QuestionResults, simulated: bool) -> Section:
    fixed = {row.seconds: row.accuracy for row in questions.fixed}
    when_sure = questions.when_sure.seconds, questions.when_sure.accuracy
    caption = (
        "How often a question's best candidate is the cue, when answering after a fixed number of repetitions, and "
        f"when answering as soon as p reaches {questions.confidence:g}. Bars are 95% confidence intervals."
    )
    plot = Plot("Questions against time", caption, figures.against_seconds(fixed, when_sure, questions.chance))
    return Section("Questions", plots=[plot], tables=result_tables.question_tables(questions, simulated))
