"""The report on the design: a warning if time gives the labels away, and the audit."""

from collections.abc import Sequence

from cogstream.decoder.model import Model
from cogstream.train.audit.design import CONFOUNDED_BELOW, DesignAudit, Run
from cogstream.train.audit.result import Audit, design_table
from cogstream.train.evaluation.results import Evaluation
from cogstream.train.report import figures
from cogstream.train.report.document import Plot, Section
from cogstream.train.report.words import listed

_QUESTION = "Could the labels be told from when they were shown (Ahmed et al., 2022)? The markers alone decide."
_WHY = "EEG drifts, so a classifier can tell when a trial was recorded, and here that gives its label away."


def training_warning(model: Model) -> list[Section]:
    """None or one."""
    training = model.training
    if training["verdict"] != "confounded":
        return []
    paragraphs = [f"The model may have learned the drift and not the stimuli. {_WHY}", *training["advice"]]
    if "runs" not in training:
        paragraphs.append("This model's file is too old to hold the order of its trials. Train it again to see that.")
    runs = [Run(*run) for run in training.get("runs", ())]
    return [Section("The model was trained on a confounded design", paragraphs, _labels_over_time(runs, "training"))]


def recordings_warning(design: DesignAudit, runs: Sequence[Run]) -> list[Section]:
    """None or one."""
    if design.verdict != "confounded":
        return []
    failed = [
        f"The check of {check.name} failed: {check.seen}." for check in design.checks if check.p < CONFOUNDED_BELOW
    ]
    meaning = f"The figures below are no evidence that the stimuli were decoded. {_WHY}"
    paragraphs = [meaning, *design.advice, " ".join(failed)]
    return [Section("The test recordings are confounded", paragraphs, _labels_over_time(runs, "test"))]


def results_warning(names: Sequence[str], results: Sequence[Evaluation]) -> list[Section]:
    """None or one, for results that were read from files. They hold the verdicts, and not the order of the trials."""
    doubted = [
        name for name, each in zip(names, results, strict=True) if "confounded" in (each.verdict, each.test_verdict)
    ]
    if not doubted:
        return []
    paragraphs = [
        f"{listed(doubted)}. {_WHY}",
        "The report of each evaluation gives the reason, and the labels over time.",
    ]
    return [Section("Some of these results come from a confounded design", paragraphs)]


def audit_section(model: Model, audit: Audit, runs: Sequence[Run]) -> Section:
    training = model.training
    paragraphs = [
        _QUESTION,
        " ".join([f"Training recordings: {training['verdict']}.", *training["advice"]]),
        " ".join([f"Test recordings: {audit.verdict} ({audit.summary}).", *audit.design.advice]),
        *audit.controls.notes,
    ]
    if audit.controls.after_onset:
        paragraphs.append(
            "The tables of accuracy are of standard classifiers on the test trials, and not of the model."
        )
    is_plotted_above = audit.verdict == "confounded"
    plots = [] if is_plotted_above else _labels_over_time(runs, "test")
    return Section("Confound audit", paragraphs, plots, audit.tables())


def design_section(design: DesignAudit, runs: Sequence[Run]) -> Section:
    """The audit of the markers, with no classifiers."""
    paragraphs = [_QUESTION, " ".join([f"The design is {design.verdict}.", *design.advice])]
    plots = [] if design.verdict == "confounded" else _labels_over_time(runs, "test")
    return Section("Confound audit", paragraphs, plots, [design_table(design)])


def _labels_over_time(runs: Sequence[Run], which: str) -> list[Plot]:
    """None if the order of showing is lost."""
    if not runs or not all(run.ordered for run in runs):
        return []
    caption = "A mark for each trial. In a sound design, every label is scattered over the whole time."
    if len(runs) > 1:
        caption += f" The {len(runs)} recordings are laid end to end, with a grey line between them."
    return [Plot(f"Labels over time in the {which} recordings", caption, figures.labels_over_time(runs))]
