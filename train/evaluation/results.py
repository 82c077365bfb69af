"""What `evaluate` and `cross_validate` find. These are also the forms of `evaluate --json`.

Saved results must always open, so a field is never removed, and a new one has a default.
"""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from cogstream.stream.errors import InputError
from cogstream.stream.terminal import brief

FUSED = "fused"
ANY_EXPERT = "any expert (upper bound)"  # right if any one is: it needs the truth to know which to believe
LDA = "shrinkage LDA"


class Estimate(Struct, frozen=True):
    """A value and its 95% confidence interval."""

    value: float
    low: float
    high: float


class Accuracy(Struct, frozen=True):
    """One expert's accuracy over `n` answers, each from `repetitions` trials that no other answer uses.

    The row with the most repetitions pools all trials of each picture, and gives their median number.
    """

    window_ms: int
    repetitions: int
    expert: str
    n: int
    top1: Estimate
    top5: Estimate | None  # among more than five candidates
    auc: Estimate | None = None  # for a gallery of two
    pairwise: Estimate | None = None  # for pictures: how often the one shown outscores another candidate


class Bin(Struct, frozen=True):
    """`n` answers whose mean probability was `p`, and the share of them that were right."""

    p: float
    accuracy: float
    n: int


class Calibration(Struct, frozen=True):
    """`error` is the expected calibration error of the best candidate's p. `coverage` is the shortlist's."""

    window_ms: int
    repetitions: int
    error: float
    coverage: float
    shortlist_size: float
    extrapolated: bool
    bins: list[Bin]


class ConceptAccuracy(Struct, frozen=True):
    """The `n` single trials of one concept or class."""

    concept: str
    n: int
    top1: float  # the very picture, or the class
    answered: dict[str, int]  # how often the best candidate was of each concept, commonest first

    @property
    def right_concept(self) -> float:
        """The share of the answers that named any picture of this concept."""
        return self.answered.get(self.concept, 0) / self.n


class ConceptLevel(Struct, frozen=True):
    """Single trials, counted as right if the best picture is of the right one of so many `concepts`."""

    concepts: int
    top1: Estimate
    balanced_accuracy: float
    chance: float


class Decided(Struct, frozen=True, kw_only=True):
    """The final decision on one cued question, after so many `trials` and `seconds`."""

    cue: str
    answer: str | None  # None if no trial could be used
    p: float | None
    right: bool
    sure: bool
    trials: int
    seconds: float
    candidates: int
    answerable: bool  # the cue was among them
    question: int | None = None  # its number, as in the messages


class Stopping(Struct, frozen=True, kw_only=True):
    """One rule for when to answer. `trials` and `seconds` are means over all questions."""

    repetitions: int | None  # None for stopping when sure
    accuracy: Estimate  # how often the best candidate was the cue, whether or not the question was decided
    trials: float
    seconds: float
    sure_by_then: float  # the share of the questions
    bits_per_minute: float  # an undecided question takes time and earns none
    bits_per_minute_with_pauses: float | None
    right: int = 0  # these three count questions, and add up to all of them
    wrong: int = 0
    undecided: int = 0


class QuestionResults(Struct, frozen=True, kw_only=True):
    """Over the `n` cued questions that are answerable. `each` has the others too."""

    confidence: float
    n: int
    chance: float
    undecided: float  # the share that ended without being sure
    right_when_sure: Estimate | None
    seconds_to_decision: float | None  # the median, of those that were sure
    pause: float | None  # the median seconds between two questions
    when_sure: Stopping
    fixed: list[Stopping]
    each: list[Decided]


class Evaluation(Struct, frozen=True, kw_only=True):
    """A model's accuracy. The first figures are fused, on single trials, in the final window: what a live user gets."""

    top1: Estimate
    top5: Estimate | None
    auc: Estimate | None  # of more than two stimuli, the mean of each against the rest
    pairwise: Estimate | None = None  # for pictures: how often the one shown outscores another candidate
    balanced_accuracy: float
    chance: float  # of top-1: the better of guessing and of always naming the commonest stimulus
    trials: int
    gallery: int
    unscored: dict[str, int]  # drops by reason, and stimuli that are not in the gallery
    unfamiliar: int  # flagged, and scored like the rest
    seen_stimuli: int  # test stimuli that training also showed, in other trials
    preset: str
    verdict: str  # of the training design
    simulated: bool
    subject: str | None
    things: bool  # the paper's benchmark: real THINGS-EEG2, 200 ways
    accuracy: list[Accuracy]
    calibration: list[Calibration]
    warnings: list[str] = []  # those that `serve` would have given
    pictures: dict[str, float | str] = {}  # each measure of the generated pictures, or why it is missing
    p: float | None = None  # of `auc`, by a permutation test
    seen_concepts: int = 0  # test concepts that training showed, in any picture
    test_verdict: str | None = None  # of the test recordings' design
    test_advice: list[str] = []
    concept_level: ConceptLevel | None = None  # where concepts have several pictures
    by_concept: list[ConceptAccuracy] = []
    questions: QuestionResults | None = None
    repaired: dict[str, int] = {}  # for each channel, in how many trials it was faulty and replaced

    @property
    def confounded(self) -> bool:
        """Whether time gave the labels away, in training or in the test."""
        return "confounded" in (self.verdict, self.test_verdict)

    @property
    def has_uneven_classes(self) -> bool:
        """Whether always naming one class is a quarter better than guessing. Top-1 then says little."""
        return self.auc is not None and self.pairwise is None and self.chance > 1.25 / self.gallery

    def row(self, expert: str = FUSED, pooled: bool = False) -> Accuracy | None:
        """An expert's accuracy in the final window: on single trials, or `pooled` over all repetitions."""
        rows = [row for row in self.accuracy if row.expert == expert and (pooled or row.repetitions == 1)]
        return max(rows, key=lambda row: (row.window_ms, row.repetitions), default=None)

    def __repr__(self) -> str:
        parts = [
            f"{self.trials:,} trials",
            self.auc and f"AUC {self.auc.value:.3f}",
            self.p and f"p = {self.p:.2g}",
            self.pairwise and f"pairwise {self.pairwise.value:.3f}",
            not self.has_uneven_classes and f"top-1 {self.top1.value:.1%} (chance {self.chance:.1%})",
            self.questions and f"{self.questions.when_sure.right} of {self.questions.n} questions right",
            self.simulated and "simulated",
            self.confounded and "CONFOUNDED",
            bool(self.warnings) and "see .warnings",
        ]
        return f"<{type(self).__name__} | {', '.join(str(part) for part in parts if part)}>"


class Performance(Struct, frozen=True):
    """One method on the single trials of one fold. `auc` needs two stimuli to be shown."""

    auc: float | None
    top1: float
    balanced_accuracy: float


class FoldResult(Struct, frozen=True):
    """The test on what was held out under this `name`."""

    name: str
    ours: Performance
    lda: Performance | None
    evaluation: Evaluation


class MeanPerformance(Struct, frozen=True):
    """One method's means over the folds. `p` is the mean AUC's."""

    auc: Estimate | None
    top1: Estimate
    balanced_accuracy: Estimate
    p: float | None


class CrossValidation(Evaluation, frozen=True, kw_only=True):
    """An `Evaluation` of all held-out trials, in which each accuracy is the mean over the folds."""

    by: str
    folds: list[FoldResult]
    mean: MeanPerformance
    lda: MeanPerformance | None  # None where a fold shows stimuli that the others do not
    experts: dict[str, MeanPerformance]  # each of the user's own
    advice: list[str]  # on the design of all the recordings


class Spread(Struct, frozen=True):
    """One row of accuracy over so many saved results, the `subjects`: means and standard deviations."""

    window_ms: int
    repetitions: int
    expert: str
    subjects: int
    top1: float
    top1_sd: float
    top5: float | None = None
    top5_sd: float | None = None
    auc: float | None = None
    auc_sd: float | None = None
    pairwise: float | None = None
    pairwise_sd: float | None = None


def read_results(paths: Sequence[Path]) -> list[Evaluation]:
    """The results that `evaluate --json` wrote to `paths`. They must be alike enough to have a mean."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A result is given twice. Name each once.")
    results = []
    for path in paths:
        try:  # `json.loads` also reads the UTF-16 that PowerShell's `>` writes
            results.append(msgspec.convert(json.loads(path.read_bytes()), Evaluation))
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            wanted = "cogstream evaluate MODEL RECORDING... --json"
            raise InputError(f"{path} is not the output of `{wanted}`: {brief(error)}.") from error
    if len({(result.gallery, result.preset, result.simulated) for result in results}) > 1:
        raise InputError("These results differ in gallery size, preset or in being simulated, so they have no mean.")
    return results


def spreads(results: Sequence[Evaluation]) -> list[Spread]:
    """The mean and standard deviation of each row and figure that all of `results` have."""
    tables = [{(row.window_ms, row.repetitions, row.expert): row for row in result.accuracy} for result in results]
    found = []
    for key in [key for key in tables[0] if all(key in table for table in tables)]:
        figures: dict[str, Any] = {}
        for name in ("top1", "top5", "auc", "pairwise"):
            if all(estimates := [getattr(table[key], name) for table in tables]):
                values = [estimate.value for estimate in estimates]
                figures[name] = statistics.fmean(values)
                figures[f"{name}_sd"] = statistics.stdev(values) if len(values) > 1 else 0.0
        found.append(Spread(*key, len(results), **figures))
    return found
