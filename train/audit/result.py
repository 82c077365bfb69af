"""An audit's result, which is also the form of `audit --json`, and the same as plain tables."""

from dataclasses import dataclass

from cogstream.train.audit.design import CONFOUNDED_BELOW, DesignAudit, Verdict
from cogstream.train.report.text import Table, counted, table_of

STARRED_BELOW = 0.005  # the paper's level


@dataclass(frozen=True)
class ClassifierScore:
    """One classifier's accuracy on a control's held-out trials, and the p of its lead over `chance`."""

    classifier: str
    accuracy: float
    chance: float
    p: float

    @property
    def starred(self) -> bool:
        """Whether it is above chance."""
        return self.p < STARRED_BELOW

    def __str__(self) -> str:
        return f"{self.accuracy:.1%}{'*' if self.starred else ''}"


@dataclass(frozen=True)
class Control:
    """Every classifier's score for one choice of labels, split and filter."""

    labels: str  # "stimuli", "block numbers" or "randomised"
    split: str  # "shuffled", "across blocks", "across runs" or "across subjects"
    band_pass: bool
    n_classes: int
    n_test: int
    balanced: bool  # balanced accuracy against permutations, instead of accuracy against the binomial
    scores: tuple[ClassifierScore, ...]


@dataclass(frozen=True)
class ControlResults:
    """All controls. The `notes` say what the scores mean, and which controls cannot run."""

    n_trials: int = 0
    n_channels: int = 0
    band: tuple[float, float] | None = None
    after_onset: tuple[Control, ...] = ()
    before_onset: Control | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Audit:
    """What `audit` finds. The `verdict` is the design's."""

    verdict: Verdict
    design: DesignAudit
    controls: ControlResults
    n_ignored: int  # markers that are not stimuli
    simulated: bool

    @property
    def summary(self) -> str:
        """What was audited, in a few words."""
        design = self.design
        parts = [
            f"{design.n_trials} trials, {counted(design.n_labels, 'label')}, {counted(design.n_runs, 'run')}",
            f"{counted(self.n_ignored, 'other marker')} ignored" if self.n_ignored else "",
            "simulated data" if self.simulated else "",
        ]
        return "; ".join(filter(None, parts))

    @property
    def notes(self) -> tuple[str, ...]:
        """What to change, then what the controls show and which of them cannot run."""
        return self.design.advice + self.controls.notes

    def tables(self) -> list[Table]:
        """The design's checks, and the controls after and before the stimulus."""
        tables = [design_table(self.design), _after_table(self.controls), _before_table(self.controls.before_onset)]
        suffix = " (simulated)" if self.simulated else ""
        return [table._replace(title=table.title + suffix) for table in tables if table.rows]


def design_table(design: DesignAudit) -> Table:
    """What each check saw."""
    rows = [{"check": check.name, "seen": check.seen, "p": _p(check.p)} for check in design.checks]
    caption = f"p is corrected for the number of checks. Below {CONFOUNDED_BELOW}, the design is confounded."
    return table_of("Design, from the markers alone", rows, caption)


def _after_table(controls: ControlResults) -> Table:
    rows = [
        {
            "labels": control.labels,
            "split": control.split,
            "band-pass": "yes" if control.band_pass else "no",
            "chance": f"{control.scores[0].chance:.1%}{'†' if control.balanced else ''}",
            **{score.classifier: str(score) for score in control.scores},
        }
        for control in controls.after_onset
    ]
    low, high = controls.band or (0, 0)
    caption = (
        f"{controls.n_trials} trials, {counted(controls.n_channels, 'channel')}, about a third held out. "
        f"The band is {low:.0f}–{high:.0f} Hz. * p < {STARRED_BELOW}, binomial."
    )
    if any(control.balanced for control in controls.after_onset):
        caption += " † Uneven classes: balanced accuracy, against permutations."
    return table_of("Accuracy after the stimulus, no baseline subtracted", rows, caption)


def _before_table(control: Control | None) -> Table:
    rows = [
        {"classifier": score.classifier, "accuracy": str(score), "expected": f"{score.chance:.1%}", "p": _p(score.p)}
        for score in (control.scores if control else ())
    ]
    caption = "Expected is what the stimuli of the second before would give, by permuting trials that share them."
    return table_of("Balanced accuracy before the stimulus", rows, caption)


def _p(p: float) -> str:
    return "< 1e-9" if p < 1e-9 else f"{p:.2g}"
