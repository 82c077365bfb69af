"""A result as sentences and plain tables, for the terminal and the report. The result itself always comes first."""

from collections import Counter
from collections.abc import Iterator, Sequence

from cogstream.stream.terminal import listing
from cogstream.train.evaluation.results import (
    ANY_EXPERT,
    FUSED,
    LDA,
    Accuracy,
    ConceptAccuracy,
    CrossValidation,
    Evaluation,
    QuestionResults,
    spreads,
)
from cogstream.train.report.text import Table, counted, decimal, listed, p_is, percent, table_of

AT_CHANCE_FROM = 0.05  # the permutation test's p, by convention
MOST_NAMES = 24  # rows that a person reads through, in a table or on an axis
SIMULATED = "The participant is simulated: this shows that the machinery works, and nothing about brains."

# Table 2 of Zhang et al., "CognitionCapturer" (AAAI 2025): top-1 and top-5 in percent, for subjects 1 to 10.
SUBJECTS = tuple(f"sub-{number:02}" for number in range(1, 11))
TABLE_2 = {
    "image": (
        (30.5, 30.5, 38.5, 39.0, 26.5, 32.5, 33.5, 50.5, 36.5, 39.0),
        (60.5, 58.0, 65.5, 67.0, 48.0, 60.0, 61.5, 74.0, 60.0, 66.5),
    ),
    "text": (
        (20.0, 17.5, 22.0, 27.5, 16.0, 21.5, 23.0, 31.5, 24.0, 22.5),
        (35.0, 35.0, 38.5, 46.0, 30.5, 38.0, 38.5, 50.5, 38.5, 43.0),
    ),
    "depth": (
        (26.0, 24.0, 31.0, 36.0, 18.5, 25.5, 32.0, 41.5, 30.5, 28.0),
        (50.0, 44.0, 56.0, 61.0, 34.5, 47.5, 56.5, 63.0, 50.5, 52.0),
    ),
    ANY_EXPERT: (
        (35.5, 33.0, 39.5, 41.0, 27.5, 35.0, 37.5, 52.0, 39.0, 40.0),
        (80.0, 78.5, 84.0, 86.5, 65.0, 79.5, 82.5, 89.5, 79.5, 80.0),
    ),
}


def published(expert: str, subjects: Sequence[str | None]) -> str:
    """The paper's mean top-1 / top-5 over `subjects`, or over all ten if one is not known. Empty if it has none."""
    columns = [SUBJECTS.index(str(s)) for s in subjects] if set(subjects) <= set(SUBJECTS) else range(len(SUBJECTS))
    return " / ".join(f"{sum(row[k] for k in columns) / len(columns):.1f}" for row in TABLE_2.get(expert, ()))


def sentences(result: Evaluation) -> list[str]:
    """The headline, then whatever qualifies it."""
    return [*_figures(result), *_doubts(result), *_remarks(result)]


def tables(result: Evaluation, details: bool = False) -> list[Table]:
    """Without `details`, only what fits on one screen under the sentences."""
    if details:
        found = [*fold_tables(result), *accuracy_tables(result), concept_table(result), question_table(result)]
    elif isinstance(result, CrossValidation):
        found = [table._replace(caption="") for table in fold_tables(result)[:1] if len(table.rows) > 1]
    else:
        singles = [row for row in result.accuracy if row is result.row(row.expert) and row.expert != ANY_EXPERT]
        found = [_accuracy_table(result, singles)._replace(caption="")] if len(singles) > 1 else []
    found = found or [question_table(result, is_short=True)._replace(caption="")]
    return [table for table in (*found, paper_table([result]), picture_table(result)) if table.rows]


def _titled(title: str, result: Evaluation) -> str:
    return f"{title} (simulated participant)" if result.simulated else title


def _figures(result: Evaluation) -> Iterator[str]:
    opening, trials = "Single trials", counted(result.trials, "trial")
    if isinstance(result, CrossValidation):
        opening, trials = f"Single trials, cross-validated by {result.by}", f"{trials} in {len(result.folds)} folds"
    figures = f"top-1 {percent(result.top1)} among {result.gallery:,}, chance {result.chance:.1%}"
    if result.has_uneven_classes:
        figures = f"AUC {decimal(result.auc)}, balanced accuracy {result.balanced_accuracy:.1%}"
    elif result.pairwise:
        figures += f"; pairwise {decimal(result.pairwise)}, chance 0.5"
    elif result.auc:
        figures += f"; AUC {decimal(result.auc)}"
    yield f"{_titled(opening, result)}: {figures}, over {trials}."
    if (pooled := result.row(pooled=True)) and pooled.repetitions > 1:
        figures = f"top-1 {percent(pooled.top1)}; pairwise {decimal(pooled.pairwise)}"
        yield f"All {pooled.repetitions} repetitions: {figures}."
    if level := result.concept_level:
        yield (
            f"By concept: the best picture is of the right one of {level.concepts} in {percent(level.top1)}, "
            f"chance {level.chance:.1%}, balanced {level.balanced_accuracy:.1%}."
        )
    if result.questions:
        yield from _question_sentences(result.questions)


def _question_sentences(questions: QuestionResults) -> Iterator[str]:
    rule = questions.when_sure
    yield (
        f"Questions: {rule.right} right, {rule.wrong} wrong and {rule.undecided} undecided at "
        f"{questions.confidence:g}, in a mean of {rule.trials:.0f} trials and {rule.seconds:.1f} s: "
        f"{rule.bits_per_minute:.1f} bits/min."
    )
    if others := [each for each in questions.each if not each.answerable]:
        n_sure = sum(each.sure for each in others)
        yield f"In {len(others)} more the cue was no candidate, and {n_sure} of those wrongly ended sure."


def _doubts(result: Evaluation) -> Iterator[str]:
    advice = " ".join(result.test_advice)
    if result.test_verdict == "confounded":
        yield f"The test recordings are confounded, so drift may pass for a response. {advice}"
    if result.verdict == "confounded":
        yield "The training design was confounded. These figures may reflect the EEG's drift and not the stimuli."
    if result.auc and result.p is not None:
        tested = f"AUC {result.auc.value:.3f}, permutation {p_is(result.p)}"
        if result.p >= AT_CHANCE_FROM:
            yield f"These trials do not show that decoding is better than chance ({tested})."
        elif not result.confounded:
            yield f"Decoding is above chance ({tested})."
    if not result.confounded:
        verdict = "sound" if {result.verdict, result.test_verdict} <= {"sound", None} else "inconclusive"
        yield f"The design is {verdict}. {advice}".strip()
    # A confounded design has its own sentence, and a test says more about chance than training's validation did.
    stale = ("confounded design", "at chance in training")
    yield from (f"Warning: {warning}" for warning in result.warnings if not any(each in warning for each in stale))


def _remarks(result: Evaluation) -> Iterator[str]:
    if result.simulated:
        yield SIMULATED
    if result.seen_stimuli:
        yield f"Training showed {result.seen_stimuli} of these stimuli too, so this is not zero-shot."
    elif result.seen_concepts:
        yield f"The pictures are new, but training showed {result.seen_concepts} of their concepts: not zero-shot."
    if faulty := [name for name, count in result.repaired.items() if 2 * count > result.trials]:
        yield f"Faulty in most trials, and rebuilt from the other channels: {listed(faulty)}."
    if result.unscored:
        yield f"Not scored: {listing(Counter(result.unscored))}."
    if result.unfamiliar:
        yield f"Flagged unfamiliar, and scored like the rest: {result.unfamiliar}."


def accuracy_tables(result: Evaluation, accuracies: Sequence[Accuracy] = ()) -> list[Table]:
    """The `accuracies`, by default all of the result's, and whether the probabilities hold."""
    has_shortlist = not result.has_uneven_classes  # the common class alone would fill it
    rows = [
        {
            "window": f"{row.window_ms} ms",
            "repetitions": f"{row.repetitions}{'*' if row.extrapolated else ''}",
            "calibration error": f"{row.error:.3f}",
            "shortlist holds the truth": f"{row.coverage:.1%}" if has_shortlist else None,
            "median shortlist": f"{row.shortlist_size:g}" if has_shortlist else None,
        }
        for row in result.calibration
    ]
    caption = "With few answers, the error is mostly sampling noise." + " The shortlist aims at 90%." * has_shortlist
    caption += " * Extrapolated." if any(row.extrapolated for row in result.calibration) else ""
    return [
        _accuracy_table(result, accuracies or result.accuracy),
        table_of(_titled("Probabilities", result), rows, caption),
    ]


def _accuracy_table(result: Evaluation, accuracies: Sequence[Accuracy]) -> Table:
    """A column that would say the same in every row is left out."""
    n_windows, n_pooled, n_experts = (len(set(each)) for each in zip(*map(_key, accuracies), strict=True))
    hides_top1 = result.has_uneven_classes and accuracies[0].auc
    rows = [
        {
            "window": f"{row.window_ms} ms" if n_windows > 1 else None,
            "repetitions": row.repetitions if n_pooled > 1 else None,
            "expert": row.expert if n_experts > 1 else None,
            "answers": row.n if n_pooled > 1 and n_experts == 1 else None,
            "top-1": None if hides_top1 else percent(row.top1),
            "top-5": percent(row.top5),
            "pairwise": decimal(row.pairwise),
            "AUC": decimal(row.auc),
        }
        for row in accuracies
    ]
    title = "Accuracy" if n_pooled > 1 else "Accuracy on single trials"
    return table_of(_titled(title, result), rows, "With 95% confidence intervals. No trial counts twice in a row.")


def _key(row: Accuracy) -> tuple[int, int, str]:
    return row.window_ms, row.repetitions, row.expert


def fold_tables(result: Evaluation) -> list[Table]:
    """For a cross-validation: each method's means, and each fold."""
    if not isinstance(result, CrossValidation):
        return []
    has_top1 = not result.has_uneven_classes
    means = [
        {
            "method": name,
            "AUC": decimal(mean.auc),
            "p": mean.p and f"{mean.p:.2g}",
            "top-1": percent(mean.top1) if has_top1 else None,
            "balanced": percent(mean.balanced_accuracy),
        }
        for name, mean in {result.preset: result.mean, **result.experts, LDA: result.lda}.items()
        if mean
    ]
    folds = [
        {
            "held out": fold.name,
            "trials": fold.evaluation.trials,
            "AUC": None if fold.ours.auc is None else f"{fold.ours.auc:.3f}",
            "LDA's AUC": f"{fold.lda.auc:.3f}" if fold.lda and fold.lda.auc is not None else None,
            "top-1": f"{fold.ours.top1:.1%}" if has_top1 else None,
            "LDA's top-1": f"{fold.lda.top1:.1%}" if fold.lda and has_top1 else None,
        }
        for fold in result.folds
    ]
    caption = "With 95% confidence intervals, which few folds make wide. p is from a permutation test of the AUC."
    caption += "" if result.lda else f" There is no {LDA}: it needs each test stimulus twice in training."
    return [
        table_of(_titled("Mean over the folds", result), means, caption),
        table_of(_titled("Folds", result), folds, "Each is tested on a model that was trained without it."),
    ]


def concept_table(result: Evaluation) -> Table:
    """Each class or concept that was shown. Of many, the best ten and the worst ten."""
    title, shown = "By what was shown", result.by_concept
    caption = "Recall is the share of its single trials that were right, and precision that of the answers naming it."
    if len(shown) > MOST_NAMES:
        shown = sorted(shown, key=lambda row: -row.right_concept)
        title, shown = f"The best 10 and the worst 10 of {len(shown):,}", shown[:10] + shown[-10:]
        caption += " These were picked by their results, so new trials would put them closer together."

    def cells(row: ConceptAccuracy) -> dict[str, object]:
        n_named = sum(each.answered.get(row.concept, 0) for each in result.by_concept)
        mistakes = (f"{name} ({count})" for name, count in row.answered.items() if name != row.concept)
        return {
            "shown": row.concept,
            "trials": row.n,
            "recall": f"{row.right_concept:.1%}",
            "precision": f"{row.answered.get(row.concept, 0) / n_named:.1%}" if n_named else "never named",
            "the very picture": f"{row.top1:.1%}" if result.concept_level else None,
            "most often taken for": next(mistakes, None),
        }

    return table_of(_titled(title, result), list(map(cells, shown)), caption)


def question_table(result: Evaluation, is_short: bool = False) -> Table:
    """Stopping when sure, beside fixed numbers of repetitions. It has no rows if there were no cued questions."""
    if not (questions := result.questions):
        return table_of("Questions", [])
    fixed = [row for row in questions.fixed[:-1] if not is_short or row.repetitions in (1, 2, 4, 8)] + questions.fixed[
        -1:
    ]
    rows = [
        {
            "answer": f"after {counted(row.repetitions, 'repetition')}" if row.repetitions else "when sure",
            "trials": f"{row.trials:.0f}",
            "seconds": f"{row.seconds:.1f}",
            "right": row.right,
            "wrong": row.wrong,
            "undecided": row.undecided,
            "bits/min": f"{row.bits_per_minute:.1f}",
            "with pauses": None if is_short or (bits := row.bits_per_minute_with_pauses) is None else f"{bits:.1f}",
            "sure by then": None if is_short else f"{row.sure_by_then:.0%}",
        }
        for row in (questions.when_sure, *fixed)
    ]
    caption = (
        f"{counted(questions.n, 'cued question')}, chance {questions.chance:.1%}. Time runs from a question's first "
        "stimulus to the end of the last window used. Bits are Wolpaw's, and an undecided question earns none. Fixed "
        "rows end with the shortest question, since stopping early would bias the later ones."
    )
    caption += "" if questions.pause is None else f" A pause, as recorded, is {questions.pause:.1f} s."
    return table_of(_titled("Questions", result), rows, caption)


def picture_table(result: Evaluation) -> Table:
    """The measures of the generated pictures. It has no rows if none were made."""
    if not result.pictures:
        return table_of("Pictures", [])
    from cogstream.train.picture_scores import PAPER  # it imports torchvision, which is slow

    rows = [
        {"measure": name, "ours": ours if isinstance(ours, str) else f"{ours:.3f}", "the paper": f"{PAPER[name]:.3f}"}
        for name, ours in result.pictures.items()
    ]
    caption = "Every test stimulus, from all its repetitions. SwAV is a distance. The paper's are on THINGS-EEG2."
    return table_of(_titled("Pictures", result), rows, caption)


def paper_table(results: Sequence[Evaluation]) -> Table:
    """The mean of `results` beside the paper's. It has no rows unless all are of the paper's benchmark."""
    every = spreads(results) if all(result.things for result in results) else []
    most = max(((row.window_ms, row.repetitions) for row in every), default=None)
    rows = [
        {
            "expert": row.expert,
            f"ours, {counted(row.repetitions, 'repetition')}": f"{100 * row.top1:.1f} / {100 * (row.top5 or 0):.1f}",
            "the paper, 80 repetitions": published(row.expert, [result.subject for result in results]),
        }
        for row in every
        if (row.window_ms, row.repetitions) == most
    ]
    caption = (
        "Top-1 / top-5 in percent, among 200. The paper's code picks its checkpoint on the test set; ours does not."
    )
    return table_of("Beside CognitionCapturer's Table 2", rows, caption)


def spread_tables(results: Sequence[Evaluation]) -> list[Table]:
    """The means of saved results, and for THINGS-EEG2 the paper's beside them."""
    has_top1 = not all(result.has_uneven_classes and (row := result.row(FUSED)) and row.auc for result in results)
    rows = [
        {
            "window": f"{row.window_ms} ms",
            "repetitions": row.repetitions,
            "expert": row.expert,
            "AUC": None if row.auc is None else f"{row.auc:.3f} ± {row.auc_sd:.3f}",
            "top-1": f"{row.top1:.1%} ± {100 * row.top1_sd:.1f}" if has_top1 else None,
            "top-5": None if row.top5 is None else f"{row.top5:.1%} ± {100 * (row.top5_sd or 0):.1f}",
            "pairwise": None if row.pairwise is None else f"{row.pairwise:.3f} ± {row.pairwise_sd:.3f}",
        }
        for row in spreads(results)
    ]
    caption = "Mean ± standard deviation."
    if n_confounded := sum(result.confounded for result in results):
        caption += f" {n_confounded} of the models were trained or tested on a confounded design."
    table = table_of(_titled(f"Accuracy over {counted(len(results), 'result')}", results[0]), rows, caption)
    return [each for each in (table, paper_table(results)) if each.rows]
