"""Results as sentences and plain tables, for the terminal and the report."""

from collections import Counter
from collections.abc import Iterator, Sequence

from cogstream.stream.terminal import listing
from cogstream.train.audit.result import Table
from cogstream.train.evaluation.published import published
from cogstream.train.evaluation.results import ConceptAccuracy, Estimate, Evaluation, QuestionResults, Stopping
from cogstream.train.evaluation.spreads import spreads

AT_CHANCE_FROM = 0.05  # the permutation test's p
SIMULATED = "The participant is simulated: this shows that the machinery works, and nothing about brains."
_MOST_CONCEPT_ROWS = 40


def percent(estimate: Estimate | None) -> str:
    return f"{estimate.value:.1%} ({100 * estimate.low:.1f}–{100 * estimate.high:.1f})" if estimate else ""


def area(estimate: Estimate | None) -> str:
    return f"{estimate.value:.3f} ({estimate.low:.3f}–{estimate.high:.3f})" if estimate else ""


def labelled(title: str, simulated: bool) -> str:
    return f"{title} (simulated participant)" if simulated else title


def sentences(result: Evaluation) -> list[str]:
    """The headline, then whatever qualifies it."""
    return [_headline(result), *_other_figures(result), *_doubts(result), *_remarks(result)]


def _headline(result: Evaluation) -> str:
    figures = main_figures(result.top1, result.balanced_accuracy, result.auc, result.chance, result.gallery)
    return f"{labelled('Single trials', result.simulated)}: {figures}, over {result.trials} trials."


def main_figures(top1: Estimate, balanced: float, auc: Estimate | None, chance: float, gallery: int) -> str:
    """Where classes are uneven top-1 says little, and comes last."""
    accuracy = [f"top-1 {percent(top1)} among {gallery}", f"chance {chance:.1%}"]
    areas = [f"AUC {area(auc)}"] if auc else []
    is_uneven = chance > 1.1 / gallery and gallery < 20
    return ", ".join([*areas, f"balanced {balanced:.1%}", *accuracy] if is_uneven else [*accuracy, *areas])


def warnings_but_design(result: Evaluation) -> list[str]:
    """`serve`'s warnings, less the one on a confounded design, which has a sentence of its own."""
    return [warning for warning in result.warnings if "confounded design" not in warning]


def _other_figures(result: Evaluation) -> Iterator[str]:
    if level := result.concept_level:
        yield (
            f"By concept: the best picture is of the right one of {level.concepts} in {percent(level.top1)}, "
            f"chance {level.chance:.1%}, balanced {level.balanced_accuracy:.1%}."
        )
    yield from question_sentences(result.questions)


def _doubts(result: Evaluation) -> Iterator[str]:
    if result.p is not None and result.p >= AT_CHANCE_FROM:
        yield f"These trials do not show that the model is better than chance (permutation p = {result.p:.2g})."
    if result.verdict == "confounded":
        yield "The training design was confounded. These figures may reflect the EEG's drift and not the stimuli."
    else:
        yield f"The training design was {result.verdict}."
    if result.test_verdict == "confounded":
        yield f"The test recordings are confounded, so drift may pass for a response. {' '.join(result.test_advice)}"
    yield from (f"Warning: {warning}" for warning in warnings_but_design(result))


def _remarks(result: Evaluation) -> Iterator[str]:
    if result.simulated:
        yield SIMULATED
    if result.seen_stimuli:
        yield f"Training showed {result.seen_stimuli} of these stimuli too, so this is not zero-shot."
    elif result.seen_concepts:
        yield f"The pictures are new, but training showed {result.seen_concepts} of their concepts: not zero-shot."
    if result.unscored:
        yield f"Not scored: {listing(Counter(result.unscored))}."
    if result.unfamiliar:
        yield f"Flagged unfamiliar, and scored like the rest: {result.unfamiliar}."


def question_sentences(questions: QuestionResults | None) -> Iterator[str]:
    if questions is None:
        return
    opening = f"Questions: {questions.undecided:.1%} of {questions.n} were left undecided at {questions.confidence:g}."
    if questions.right_when_sure:
        yield (
            f"{opening} Of the rest, {percent(questions.right_when_sure)} were right, after a median "
            f"{questions.seconds_to_decision:.1f} s."
        )
    else:
        yield opening
    if others := [each for each in questions.each if not each.answerable]:
        n_sure = sum(each.sure for each in others)
        yield f"In {len(others)} more the cue was no candidate, and {n_sure} of those wrongly ended sure."


def tables(result: Evaluation) -> list[Table]:
    return [
        *accuracy_tables(result),
        *concept_tables(result),
        *question_tables(result.questions, result.simulated),
        *paper_tables([result]),
        *picture_tables(result),
    ]


def accuracy_tables(result: Evaluation) -> list[Table]:
    return [_accuracy_table(result), _probability_table(result)]


def _accuracy_table(result: Evaluation) -> Table:
    columns = {
        "window": [f"{row.window_ms} ms" for row in result.accuracy],
        "repetitions": [str(row.repetitions) for row in result.accuracy],
        "expert": [row.expert for row in result.accuracy],
        "answers": [str(row.n) for row in result.accuracy],
        "top-1": [percent(row.top1) for row in result.accuracy],
        "top-5": [percent(row.top5) for row in result.accuracy],
        "AUC": [area(row.auc) for row in result.accuracy],
    }
    caption = "With 95% confidence intervals. Each trial counts in one answer of a row."
    return table_of(labelled("Accuracy", result.simulated), columns, caption)


def _probability_table(result: Evaluation) -> Table:
    rows = result.calibration
    columns = {
        "window": [f"{row.window_ms} ms" for row in rows],
        "repetitions": [f"{row.repetitions}*" if row.extrapolated else str(row.repetitions) for row in rows],
        "calibration error": [f"{row.error:.3f}" for row in rows],
        "shortlist holds the truth": [f"{row.coverage:.1%}" for row in rows],
        "median shortlist": [f"{row.shortlist_size:g}" for row in rows],
    }
    caption = "The shortlist aims at 90%. With few answers, the error is mostly sampling noise."
    if any(row.extrapolated for row in rows):
        caption += " * Extrapolated."
    return table_of(labelled("Probabilities", result.simulated), columns, caption)


def concept_tables(result: Evaluation) -> list[Table]:
    """None for a long list of concepts, which `--json` has."""
    rows = result.by_concept
    if not 0 < len(rows) <= _MOST_CONCEPT_ROWS:
        return []
    columns = {
        "shown": [row.concept for row in rows],
        "trials": [str(row.n) for row in rows],
        "top-1": [f"{row.top1:.1%}" for row in rows],
        "right concept": [f"{row.right_concept:.1%}" if result.concept_level else "" for row in rows],
        "most often taken for": [_commonest_mistake(row) for row in rows],
    }
    return [table_of(labelled("By what was shown", result.simulated), columns, "Single trials, in the final window.")]


def _commonest_mistake(row: ConceptAccuracy) -> str:
    mistakes = (f"{name} ({count / row.n:.1%})" for name, count in row.answered.items() if name != row.concept)
    return next(mistakes, "")


def question_tables(questions: QuestionResults | None, simulated: bool) -> list[Table]:
    if questions is None:
        return []
    rows = [questions.when_sure, *questions.fixed]
    with_pauses = [row.bits_per_minute_with_pauses for row in rows]
    columns = {
        "answer": [_rule(row) for row in rows],
        "trials": [f"{row.trials:.1f}" for row in rows],
        "seconds": [f"{row.seconds:.1f}" for row in rows],
        "right": [percent(row.accuracy) for row in rows],
        "sure by then": [f"{row.sure_by_then:.0%}" for row in rows],
        "bits/min": [f"{row.bits_per_minute:.1f}" for row in rows],
        "with pauses": ["" if bits is None else f"{bits:.1f}" for bits in with_pauses],
    }
    caption = (
        f"{questions.n} cued questions, chance {questions.chance:.1%}; an undecided one counts with its best "
        "candidate. Time runs from a question's first stimulus to the end of the last window used. Bits are Wolpaw's."
    )
    if questions.pause is not None:
        caption += f" A pause, as recorded between two questions, is {questions.pause:.1f} s."
    return [table_of(labelled("Questions", simulated), columns, caption)]


def _rule(row: Stopping) -> str:
    if row.repetitions is None:
        return "when sure"
    return "after 1 repetition" if row.repetitions == 1 else f"after {row.repetitions}"


def picture_tables(result: Evaluation) -> list[Table]:
    if not result.pictures:
        return []
    from cogstream.train.picture_scores import PAPER

    columns = {
        "measure": list(result.pictures),
        "ours": [value if isinstance(value, str) else f"{value:.3f}" for value in result.pictures.values()],
        "the paper, on THINGS-EEG2": [f"{PAPER[name]:.3f}" for name in result.pictures],
    }
    caption = "Every test stimulus, pooled over its repetitions. SwAV is a distance: lower is better."
    return [table_of(labelled("Pictures", result.simulated), columns, caption)]


def spread_tables(results: Sequence[Evaluation]) -> list[Table]:
    rows = spreads(results)
    columns = {
        "window": [f"{row.window_ms} ms" for row in rows],
        "repetitions": [str(row.repetitions) for row in rows],
        "expert": [row.expert for row in rows],
        "top-1": [_mean_and_sd(row.top1, row.top1_sd) for row in rows],
        "top-5": [_mean_and_sd(row.top5, row.top5_sd) for row in rows],
    }
    caption = "Mean ± standard deviation."
    if n_confounded := sum("confounded" in (result.verdict, result.test_verdict) for result in results):
        caption += f" {n_confounded} of the models were trained or tested on a confounded design."
    title = labelled(f"Accuracy over {len(results)} subjects", any(result.simulated for result in results))
    return [table_of(title, columns, caption), *paper_tables(results)]


def _mean_and_sd(mean: float | None, sd: float | None) -> str:
    return "" if mean is None or sd is None else f"{mean:.1%} ± {100 * sd:.1f}"


def paper_tables(results: Sequence[Evaluation]) -> list[Table]:
    every = spreads(results)
    if not every or not all(result.things for result in results):
        return []
    window, repetitions = max((row.window_ms, row.repetitions) for row in every)
    rows = [row for row in every if (row.window_ms, row.repetitions) == (window, repetitions)]
    theirs = [published(row.expert, [result.subject for result in results]) for row in rows]
    columns = {
        "expert": [row.expert for row in rows],
        f"ours, {repetitions} repetitions": [f"{row.top1:.1%} / {row.top5:.1%}" for row in rows],
        "the paper, 80 repetitions": [f"{pair[0]:.1%} / {pair[1]:.1%}" if pair else "" for pair in theirs],
    }
    caption = "Top-1 / top-5 among 200. The paper's code picks its checkpoint on the test set, and ours never sees it."
    return [table_of("Beside CognitionCapturer's Table 2", columns, caption)]


def table_of(title: str, columns: dict[str, list[str]], caption: str) -> Table:
    """A column that is empty throughout is left out."""
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    return Table(title, tuple(filled), tuple(zip(*filled.values(), strict=True)), caption)
