"""The report on each class or concept: what it was taken for, and how often it was answered rightly."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cogstream.train.audit.result import Table
from cogstream.train.evaluation.metrics import wilson
from cogstream.train.evaluation.results import Evaluation
from cogstream.train.report import figures
from cogstream.train.report.document import Plot, Section
from cogstream.train.report.result_tables import labelled, percent, table_of

Answers = dict[str, Counter[str]]  # for each concept that was shown, how often each was the answer

_MOST_IN_MATRIX = 400
_EXTREMES = 10  # of many concepts, the table has so many best and worst


def classes_section(results: Sequence[Evaluation], has_classes: bool) -> Section:
    """The single trials of all `results` together."""
    answers: Answers = {}
    for row in (row for result in results for row in result.by_concept):
        answers.setdefault(row.concept, Counter()).update(row.answered)
    noun, sizes = "class" if has_classes else "concept", [given.total() for given in answers.values()]
    paragraphs = []
    if has_classes and max(sizes) > 2 * min(sizes):
        paragraphs.append(
            "The classes are uneven. An answer names the likeliest, which is a rare one only on strong evidence. So a "
            "rare class's recall can be low where the AUC is good."
        )
    if any(result.concept_level for result in results):
        paragraphs.append("Here an answer is right if it names any picture of the concept that was shown.")
    plots = [*_confusions(answers), _recalls(answers, noun)]
    return Section(f"By {noun}", paragraphs, plots, [_table(answers, noun, results[0].simulated)])


def _confusions(answers: Answers) -> list[Plot]:
    """Answers that name a concept that was never shown share the last column."""
    shown = list(answers)
    if len(shown) > _MOST_IN_MATRIX:
        return []
    counts = np.array([[given[name] for name in shown] for given in answers.values()])
    others, answered = [given.total() for given in answers.values()] - counts.sum(axis=1), shown
    if others.any():
        counts, answered = np.column_stack((counts, others)), [*shown, "(not shown)"]
    caption = "Single trials, with a row for what was shown and a column for the answer. The diagonal is right."
    return [Plot("Confusions", caption, figures.confusions(shown, answered, counts))]


def _recalls(answers: Answers, noun: str) -> Plot:
    caption = f"The share of the single trials of each {noun} that were answered rightly"
    if len(answers) <= figures.MOST_NAMES:
        recalls = [wilson(given[name], given.total()) for name, given in answers.items()]
        figure = figures.by_name(list(answers), recalls, "Recall")
        return Plot(f"Recall by {noun}", f"{caption}, with 95% confidence intervals.", figure)
    values = np.array([given[name] / given.total() for name, given in answers.items()])
    figure = figures.falling(values, f"Place of the {noun}", "Recall")
    return Plot(f"Recall by {noun}", f"{caption}, from best to worst.", figure)


def _table(answers: Answers, noun: str, simulated: bool) -> Table:
    title, names = f"Each {noun}", list(answers)
    caption = (
        "Recall is the share of its trials that were answered rightly, with a 95% confidence interval. Precision is "
        "the share of the answers naming it that were right."
    )
    if len(names) > figures.MOST_NAMES:
        names.sort(key=lambda name: -answers[name][name] / answers[name].total())
        title = f"The best {_EXTREMES} and the worst {_EXTREMES} of {len(names):,}"
        names = names[:_EXTREMES] + names[-_EXTREMES:]
        caption += " These were picked by their results, so new trials would put them closer together."
    n_named = {name: sum(given[name] for given in answers.values()) for name in names}
    columns = {
        noun: names,
        "trials": [str(answers[name].total()) for name in names],
        "recall": [percent(wilson(answers[name][name], answers[name].total())) for name in names],
        "precision": [f"{answers[name][name] / n:.1%}" if n else "never named" for name, n in n_named.items()],
    }
    if len(answers) > 2:
        columns["most often taken for"] = [_commonest_mistake(name, answers[name]) for name in names]
    return table_of(labelled(title, simulated), columns, caption)


def _commonest_mistake(shown: str, given: Counter[str]) -> str:
    return next((f"{name} ({count})" for name, count in given.most_common(2) if name != shown), "")
