"""Could the labels be told from when they were shown? Judged from markers alone.

EEG drifts, so a classifier can tell when an epoch was recorded. That is harmless unless the time gives the label away:
by blocks, by runs, or by an order that repeats (Ahmed et al., "Confounds in the Data", IEEE TPAMI 2022).
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cogstream.stream.channels import some
from cogstream.stream.errors import InputError
from cogstream.train.audit import patterns
from cogstream.train.audit.patterns import Labels, Pattern

Verdict = Literal["sound", "confounded", "inconclusive"]

CONFOUNDED_BELOW, SOUND_FROM = 0.001, 0.01
MIN_TRIALS = 20  # of labels that come more than once, the commonest label aside
# A label that comes this often in a run is in most tenths of it, which is about what drift tells apart, and has as many
# different neighbours. Then neither its time nor its neighbours give it away, even if another run has the same order.
MIN_SHOWINGS = 10

_ADVICE = {
    "time": "Trials of one {0} lie close together in time. Shuffle all trials of a run, instead of showing blocks.",
    "run": "The run gives the {0} away. Show every {0} in every run, in the same proportions.",
    "order": "The runs {0} share an order. Shuffle each run anew, with a different seed.",
    "stretch": "The same sequence is shown again, in {0}. Shuffle each repetition anew; if some of these markers are "
    "not stimuli, name the stimuli with --events.",
}


class Run(NamedTuple):
    """One recording's stimuli: onsets in seconds, and ids. Not `ordered` if the order of showing is lost."""

    name: str
    times: Sequence[float]
    labels: Sequence[str]
    ordered: bool = True


@dataclass(frozen=True)
class DesignCheck:
    name: str
    p: float  # corrected for the number of checks
    seen: str


@dataclass(frozen=True)
class DesignAudit:
    verdict: Verdict
    p: float  # the least of the checks'
    n_runs: int
    n_trials: int
    n_labels: int
    checks: tuple[DesignCheck, ...]
    advice: tuple[str, ...]  # what is wrong or unknown, and what to change; empty if sound


def concept_of(id_: str, concepts: Mapping[str, str] | None = None) -> str:
    """What `concepts` says; else a picture's folder, or for THINGS-EEG2's training images, each ten in turn."""
    if concepts and id_ in concepts:
        return concepts[id_]
    if things := re.fullmatch(r"train/(\d{1,5})", id_):
        return f"train/concept {(int(things[1]) + 9) // 10}"
    return id_.rpartition("/")[0] or id_


def check_design(runs: Sequence[Run], seed: int = 0, concepts: Mapping[str, str] | None = None) -> DesignAudit:
    """`confounded` at p < 0.001 over all checks; `sound` from p = 0.01, given enough trials in a known order."""
    runs = [run for run in runs if len(run.labels)]
    numbers = {id_: number for number, id_ in enumerate(sorted({id_ for run in runs for id_ in run.labels}))}
    labels = [_in_order(run, numbers) for run in runs]
    concept = np.unique([concept_of(id_, concepts) for id_ in numbers], return_inverse=True)[1]
    ordered = [row for row, run in zip(labels, runs, strict=True) if run.ordered]
    names = [run.name for run in runs if run.ordered]
    found = list(_find(labels, ordered, names, concept, np.random.default_rng(seed))) if len(numbers) > 1 else []
    checks = tuple(DesignCheck(name, min(1.0, pattern.p * len(found)), pattern.seen) for name, _, pattern in found)
    p = min((check.p for check in checks), default=1.0)

    def advice_below(limit: float) -> list[str]:
        return [text for (_, text, _), check in zip(found, checks, strict=True) if check.p < limit]

    verdict: Verdict
    if p < CONFOUNDED_BELOW:
        verdict, advice = "confounded", advice_below(CONFOUNDED_BELOW)
    else:
        doubts = [f"Perhaps by chance (p = {p:.2g}): {text}" for text in advice_below(SOUND_FROM)]
        advice = doubts + _unknowns(runs, ordered, concept)
        verdict = "inconclusive" if advice else "sound"
    return DesignAudit(verdict, p, len(runs), sum(map(len, labels)), len(numbers), checks, tuple(advice))


def _in_order(run: Run, numbers: Mapping[str, int]) -> Labels:
    """The number of each of the run's labels, earliest first."""
    if len(run.times) != len(run.labels):
        raise InputError(f"{run.name} has {len(run.times)} times and {len(run.labels)} labels. Give a time for each.")
    return np.array([numbers[id_] for id_ in run.labels])[np.argsort(run.times, kind="stable")]


def _find(
    runs: list[Labels], ordered: list[Labels], names: list[str], concept: Labels, rng: np.random.Generator
) -> Iterator[tuple[str, str, Pattern]]:
    """Each check that these runs allow: its name, the advice if it fails, and what it found."""
    has_siblings = np.bincount(concept)[concept] > 1
    grouped = has_siblings.any() and concept.max() > 0
    in_blocks = False
    if ordered:
        pattern = patterns.in_time(ordered, rng)
        in_blocks = pattern.p < CONFOUNDED_BELOW
        yield "labels against time in run", _ADVICE["time"].format("label"), pattern
    if ordered and grouped:
        pattern = patterns.in_time([concept[run] for run in ordered], rng)
        yield "concepts against time in run", _ADVICE["time"].format("concept"), pattern
    dense = [run for run in runs if not _is_sample(run, has_siblings)]
    if len(dense) > 1:
        yield "labels against run", _ADVICE["run"].format("label"), patterns.by_run(dense, rng)
    shown = [np.unique(run[has_siblings[run]]) for run in runs if has_siblings[run].any()]
    if grouped and len(shown) > 1:
        yield "concepts against run", _ADVICE["run"].format("concept"), patterns.by_run(shown, rng, concept)
    rare, rare_names = _with_rare_labels(ordered, names)
    rare_concepts = _with_rare_labels([concept[run] for run in ordered], names) if grouped else ([], [])
    for what, (orders, their_names) in {"labels": (rare, rare_names), "concepts": rare_concepts}.items():
        if len(orders) > 1:
            pattern = patterns.shared_order(orders, rng)
            sharing = some([their_names[run] for run in pattern.runs])
            yield f"order of {what} across runs", _ADVICE["order"].format(sharing), pattern
    if rare and not in_blocks and not _one_label_each(rare):  # a block is itself a stretch that repeats
        pattern = patterns.repeated_stretch(rare)
        yield "a sequence that repeats", _ADVICE["stretch"].format(some([rare_names[k] for k in pattern.runs])), pattern


def _with_rare_labels(runs: list[Labels], names: list[str]) -> tuple[list[Labels], list[str]]:
    """The runs whose order could give a label away if it came again, and their names."""
    rare = [k for k, run in enumerate(runs) if patterns.showings(run) < MIN_SHOWINGS]
    return [runs[k] for k in rare], [names[k] for k in rare]


def _is_sample(run: Labels, has_siblings: NDArray[np.bool_]) -> bool:
    """Many pictures, a few times each: part of a set too large for one run. Its concepts must spread, not its ids."""
    n_labels = len(np.unique(run))
    many = 10 if has_siblings[run].mean() > 0.5 else 100
    return n_labels >= many and len(run) < 4.5 * n_labels


def _one_label_each(runs: list[Labels]) -> bool:
    return all(run.min() == run.max() for run in runs)


def _unknowns(runs: Sequence[Run], ordered: list[Labels], concept: Labels) -> list[str]:
    """Why finding nothing would not show that the design is sound."""
    if lost := [run.name for run in runs if not run.ordered]:
        more = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
        return [
            f"The order of the trials is lost in {lost[0]}{more}, so blocks and repeated orders cannot be checked. "
            "Audit the raw recordings."
        ]
    if len(concept) < 2:
        return ["There are fewer than two labels. Name the stimuli with --events."]
    shown = np.concatenate(ordered)
    if max(_informative(shown), _informative(concept[shown])) < MIN_TRIALS:
        return [
            f"Too few trials to tell: it takes {MIN_TRIALS} of labels or concepts that come more than once, besides "
            "the commonest. Record more, or give the pictures' concepts with --stimuli."
        ]
    return []


def _informative(labels: Labels) -> int:
    counts = np.sort(np.bincount(labels))[:-1]
    return int(counts[counts > 1].sum())
