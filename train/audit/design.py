"""Could the labels be told from when they were shown? Judged from markers alone.

EEG drifts, so a classifier can tell when an epoch was recorded. That is harmless unless the time gives the label away:
by blocks, by runs, or by an order that repeats (Ahmed et al., "Confounds in the Data", IEEE TPAMI 2022).

Each check takes an array of label numbers for each run, in the order shown. All are one-sided: labels that are spread
more evenly than chance would spread them, as in a balanced shuffle, never count.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.special import gammaincc

from cogstream.stream.channels import some
from cogstream.stream.errors import InputError

Verdict = Literal["sound", "confounded", "inconclusive"]
Labels = NDArray[np.int64]
Floats = NDArray[np.float64]

CONFOUNDED_BELOW, SOUND_FROM = 0.001, 0.01  # p: `train` refuses one honest design in a thousand, and doubts one in 100
MIN_TRIALS = 20  # of labels that come more than once, besides the commonest: with fewer, blocks can pass unseen
# A label that comes this often in a run is in most tenths of it, which is about what drift tells apart, and has as many
# different neighbours. Then neither its time nor its neighbours give it away, even if another run has the same order.
MIN_SHOWINGS = 10
_BITS = 20  # a place in a run is a fraction with this many binary digits, which tell a million trials apart

_IN_TIME = "Trials of one {0} lie close together in time. Shuffle all trials of a run, instead of showing blocks."
_BY_RUN = "The run gives the {0} away. Show every {0} in every run, in the same proportions."
_SHARED = "The runs {0} share an order. Shuffle each run anew, with a different seed."
_REPEATED = (
    "The same sequence is shown again, in {0}. Shuffle each repetition anew; if some of these markers are not stimuli, "
    "name the stimuli with --events."
)


class Run(NamedTuple):
    """One recording's stimuli.

    Parameters
    ----------
    name : str
        For the advice.
    times, labels : sequence
        Each trial's onset in seconds, and its id.
    ordered : bool
        False if the order of showing is lost.
    """

    name: str
    times: Sequence[float]
    labels: Sequence[str]
    ordered: bool = True


@dataclass(frozen=True)
class DesignCheck:
    """What one check has `seen`, and its `p`, which is corrected for the number of checks."""

    name: str
    p: float
    seen: str


@dataclass(frozen=True)
class DesignAudit:
    """The verdict on a design. `advice` says what is wrong or unknown and what to change, and is empty if sound."""

    verdict: Verdict
    p: float  # the least of the checks'
    n_runs: int
    n_trials: int
    n_labels: int
    checks: tuple[DesignCheck, ...]
    advice: tuple[str, ...]

    @property
    def failed(self) -> list[DesignCheck]:
        """The checks that make it confounded."""
        return [check for check in self.checks if check.p < CONFOUNDED_BELOW]


def concept_of(id_: str, concepts: Mapping[str, str] | None = None) -> str:
    """What `concepts` says; else a picture's folder, or for THINGS-EEG2's training images, each ten in turn."""
    if concepts and id_ in concepts:
        return concepts[id_]
    if things := re.fullmatch(r"train/(\d{1,5})", id_):
        return f"train/concept {(int(things[1]) + 9) // 10}"
    return id_.rpartition("/")[0] or id_


def check_design(runs: Sequence[Run], seed: int = 0, concepts: Mapping[str, str] | None = None) -> DesignAudit:
    """Test whether time gives the labels away.

    Parameters
    ----------
    runs : list of Run
        All of the experiment's, since a shared order shows only between them.
    seed : int
        For the shuffles that the design is compared with.
    concepts : dict, optional
        The concept of each id. By default, its folder.

    Returns
    -------
    DesignAudit
        `confounded` at p < 0.001 over all checks, and `sound` from p = 0.01, given enough trials in a known order.
    """
    runs = [run for run in runs if len(run.labels)]
    for run in runs:
        if len(run.times) != len(run.labels):
            raise InputError(f"{run.name} has {len(run.times)} times and {len(run.labels)} labels. Give one of each.")
    numbers = {id_: number for number, id_ in enumerate(sorted({id_ for run in runs for id_ in run.labels}))}
    labels = [np.array([numbers[id_] for id_ in run.labels])[np.argsort(run.times, kind="stable")] for run in runs]
    concept = np.unique([concept_of(id_, concepts) for id_ in numbers], return_inverse=True)[1]
    found = list(_checks(runs, labels, concept, np.random.default_rng(seed))) if len(numbers) > 1 else []
    checks = {DesignCheck(name, min(1.0, p * len(found)), seen): advice for name, p, seen, advice in found}
    least = min((check.p for check in checks), default=1.0)
    faults = [advice for check, advice in checks.items() if check.p < CONFOUNDED_BELOW]
    doubts = [f"Perhaps by chance (p = {c.p:.2g}): {advice}" for c, advice in checks.items() if c.p < SOUND_FROM]
    doubts += _unknowns(runs, labels, concept)
    verdict: Verdict = "confounded" if faults else "inconclusive" if doubts else "sound"
    advice = tuple(dict.fromkeys(faults or doubts))
    return DesignAudit(verdict, least, len(runs), sum(map(len, labels)), len(numbers), tuple(checks), advice)


def _checks(
    runs: Sequence[Run], labels: list[Labels], concept: Labels, rng: np.random.Generator
) -> Iterator[tuple[str, float, str, str]]:
    """Each check that these runs allow: its name, its p, what it saw, and the advice if it fails."""
    has_siblings = np.bincount(concept)[concept] > 1
    levels = {"label": np.arange(len(concept))} | ({"concept": concept} if has_siblings.any() and concept.any() else {})
    for what, level in levels.items():
        ordered = [(run.name, level[each]) for run, each in zip(runs, labels, strict=True) if run.ordered]
        if ordered:
            p, seen = _in_time([each for _, each in ordered], rng)
            yield f"{what}s against time in run", p, seen, _IN_TIME.format(what)
        if what == "label":
            shown = [each for each in labels if not _is_sample(each, has_siblings)]
        else:
            shown = [np.unique(each[has_siblings[each]]) for each in labels if has_siblings[each].any()]
        if len(shown) > 1:
            yield f"{what}s against run", *_by_run(shown, rng, None if what == "label" else level), _BY_RUN.format(what)
        rare = [(name, each) for name, each in ordered if _showings(each) < MIN_SHOWINGS]
        names, orders = np.array([name for name, _ in rare]), [each for _, each in rare]
        if len(rare) > 1:
            p_shared, seen, sharing = _shared_order(orders, rng)
            yield f"order of {what}s across runs", p_shared, seen, _SHARED.format(some(names[sharing].tolist()))
        # A block is itself a stretch that repeats, and has its own advice.
        if what == "label" and any(np.ptp(each) for each in orders) and p >= CONFOUNDED_BELOW:
            p, seen, repeating = _repeated_stretch(orders)
            yield "a sequence that repeats", p, seen, _REPEATED.format(some(names[repeating].tolist()))


def _is_sample(run: Labels, has_siblings: NDArray[np.bool_]) -> bool:
    """Many pictures, about four times each or less, as in a training session of THINGS-EEG2.

    That is part of a set too large for one run. Its concepts must spread over the runs, but its ids need not.
    """
    n_labels = len(np.unique(run))
    return n_labels >= (10 if has_siblings[run].mean() > 0.5 else 100) and len(run) < 4.5 * n_labels


def _showings(run: Labels) -> float:
    """How often a typical label comes in a run. Stretches that the run repeats are counted once."""
    stretches = sliding_window_view(run, min(32, len(run)))  # so many in a row do not come twice by chance
    share_new = len({stretch.tobytes() for stretch in stretches}) / len(stretches)
    return float(median_low(np.unique(run, return_counts=True)[1]) * share_new)


def _unknowns(runs: Sequence[Run], labels: list[Labels], concept: Labels) -> list[str]:
    """Why finding nothing would not show that the design is sound."""
    if lost := [run.name for run in runs if not run.ordered]:
        return [
            f"The order of the trials is lost in {some(lost)}, so blocks and repeated orders cannot be checked. "
            "Audit the raw recordings."
        ]
    if len(concept) < 2:
        return ["There are fewer than two labels. Name the stimuli with --events."]
    counts = [np.sort(np.bincount(shown))[:-1] for shown in (np.concatenate(labels), concept[np.concatenate(labels)])]
    if max(each[each > 1].sum() for each in counts) < MIN_TRIALS:
        return [
            f"Too few trials to tell: it takes {MIN_TRIALS} of labels or concepts that come more than once, besides "
            "the commonest. Record more, or give the pictures' concepts with --stimuli."
        ]
    return []


def _in_time(runs: Sequence[Labels], rng: np.random.Generator) -> tuple[float, str]:
    """Do equal labels lie close together? By neighbours, and by chi-square over 2, 8, 32... parts of each run."""
    sizes = np.array([len(run) for run in runs])
    run_of = np.repeat(np.arange(len(runs)), sizes)
    _, group, counts = np.unique(np.concatenate(runs) * len(runs) + run_of, return_inverse=True, return_counts=True)
    places = np.concatenate([(np.arange(size) << _BITS) // size for size in sizes])
    depths = range(1, max(2, int(sizes.max()).bit_length() - 2), 2)

    def statistics(groups: Labels) -> Floats:
        """The number of equal neighbours, then Σ observed² / total over (label, part) cells for each depth."""
        neighbours = np.count_nonzero(groups[:, 1:] == groups[:, :-1], axis=1)
        keys = np.sort(groups << _BITS | places)  # by label, then by place: one sort serves every depth
        parts = [np.sum(_totals(keys >> (_BITS - depth)) / counts[keys[0] >> _BITS], axis=1) for depth in depths]
        return np.stack([neighbours, *parts], axis=1)

    seen, null = statistics(group[None])[0], _null(statistics, np.split(group, np.cumsum(sizes)[:-1]), len(group), rng)
    tails = [_tail(value, column) for value, column in zip(seen, null.T, strict=True)]
    pairs, best = max(1, len(group) - len(runs)), int(np.argmin(tails))
    text = f"{seen[0] / pairs:.1%} repeat the last (chance {null[:, 0].mean() / pairs:.1%})"
    if tails[best] < CONFOUNDED_BELOW < tails[0]:  # the neighbours show nothing, and the parts do
        text = f"uneven over {2 ** depths[best - 1]} equal parts of a run"
    return min(1.0, tails[best] * len(tails)), text


def _by_run(runs: Sequence[Labels], rng: np.random.Generator, concept: Labels | None) -> tuple[float, str]:
    """Does the run give the label away? With each label's `concept`, whole pictures change concept in the shuffles."""
    labels, sizes = np.concatenate(runs), np.array([len(run) for run in runs])
    run_of = np.repeat(np.arange(len(runs)), sizes)
    units, unit_of = labels, np.arange(len(labels))
    if concept is not None:
        pictures, unit_of = np.unique(labels, return_inverse=True)
        units = concept[pictures]

    def chi_square(orders: Labels) -> Floats:
        """Σ observed² / (the label's total × the run's) over (label, run) cells."""
        cells = np.sort(orders[:, unit_of] * len(runs) + run_of)
        return np.asarray(np.sum(_totals(cells) / (_totals(cells // len(runs)) * sizes[cells % len(runs)]), axis=1))

    seen, null = chi_square(units[None])[0], _null(chi_square, [units], len(labels), rng)
    most = max(1, min(len(runs), len(np.unique(units))) - 1)
    v, chance = (math.sqrt(max(0, value - 1) / most) for value in (seen, null.mean()))
    return _tail(seen, null), f"Cramér's V {v:.2f} (chance {chance:.2f})"


def _shared_order(runs: Sequence[Labels], rng: np.random.Generator) -> tuple[float, str, Labels]:
    """Do runs have the same label at the same place, and which do?

    Constraints such as "no two targets in a row" make chance matches come in clumps, so the shuffles' variance is
    widened by Bartlett's factor, and doubled for shuffles within short repetitions, which that factor underrates.
    """
    places, labels = np.concatenate([np.arange(len(run)) for run in runs]), np.concatenate(runs)

    def matches(orders: Labels) -> Floats:
        """How many ordered pairs of trials have the same label and place."""
        return np.asarray(np.sum(_totals(np.sort(orders << 32 | places)) - 1, axis=1), float)

    null = _null(matches, runs, len(labels), rng)
    seen, pairs = matches(labels[None])[0], max(1.0, matches(np.zeros_like(labels)[None])[0])
    chance = min(float(np.sum((np.bincount(labels) / len(labels)) ** 2)), 0.999)
    lags = range(1, min(11, len(labels) // 4))
    widening = 2 + 4 * sum(((np.mean(labels[lag:] == labels[:-lag]) - chance) / (1 - chance)) ** 2 for lag in lags)
    p = _tail(null.mean() + (seen - null.mean()) / math.sqrt(widening), null)
    _, cell, counts = np.unique(labels << 32 | places, return_inverse=True, return_counts=True)
    of_run = np.bincount(np.cumsum(places == 0) - 1, counts[cell] - 1)
    text = f"{seen / pairs:.1%} match in place (chance {null.mean() / pairs:.1%})"
    return p, text, np.flatnonzero(of_run > of_run.max() / 2)


def _repeated_stretch(runs: Sequence[Labels]) -> tuple[float, str, Labels]:
    """Does a long stretch come again, and in which runs? This finds joined runs, and orders offset by a lost marker.

    p is a bound: the pairs of places, times the chance of repeating the least likely stretch. A constrained shuffle
    is taken to keep at least a third of a free shuffle's entropy.
    """
    names, sizes = np.concatenate(runs), [len(run) for run in runs]
    n, run_of = len(names), np.repeat(np.arange(len(runs)), sizes)
    surprise = np.concatenate(([0.0], np.cumsum(-np.log(np.bincount(names)[names] / n))))
    length, text, most, repeating = 1, "no two in a row come again", 0.0, run_of[:0]
    while (step := (length + 1) // 2) < len(names):  # equal names stand for equal stretches of this length
        names = np.unique(names[:-step] * (names.max() + 1) + names[step:], return_inverse=True)[1]
        length += step
        inside = np.flatnonzero(run_of[: len(names)] == run_of[length - 1 :])
        again = inside[np.bincount(names[inside])[names[inside]] > 1]
        if not len(again):
            break
        text, repeating = f"about {length} in a row come again", np.unique(run_of[again])
        most = float(np.max(surprise[again + length] - surprise[again]))
    return math.exp(min(0.0, math.log(n * n / 2) - most / 3)), text, repeating


def _null(
    statistic: Callable[[Labels], Floats], runs: Sequence[Labels], n_trials: int, rng: np.random.Generator
) -> Floats:
    """`statistic` of 60 to 400 shuffles within each run: fewer of long designs, and as many at once as fit a cache."""
    n_draws, at_once, values = min(400, max(60, 1_000_000 // n_trials)), max(1, 16_000 // n_trials), []
    for done in range(0, n_draws, at_once):
        copies = [np.tile(run, (min(at_once, n_draws - done), 1)) for run in runs]
        values.append(statistic(np.hstack([rng.permuted(each, axis=1) for each in copies])))
    return np.concatenate(values)


def _totals(cells: Labels) -> Labels:
    """For each entry of the sorted rows of `cells`, how many in its row equal it. A row's sum is Σ observed²."""
    is_first = np.ones(cells.shape, bool)
    is_first[:, 1:] = cells[:, 1:] != cells[:, :-1]
    observed = np.diff(np.flatnonzero(is_first), append=cells.size)
    return np.repeat(observed, observed).reshape(cells.shape)


def _tail(seen: float, null: Floats) -> float:
    """P(null >= seen). Past the draws, it is read from a gamma curve with their mean, spread and skew.

    The skew is raised by two standard errors, so that the curve errs toward `sound`.
    """
    counted = float(np.mean(null >= seen - 1e-9 * abs(seen)))
    if counted > 0.05:
        return counted
    spread = float(null.std()) or 1.0
    skew = max(0.0, float(np.mean(((null - null.mean()) / spread) ** 3))) + 2 * math.sqrt(6 / len(null))
    shape = 4 / skew**2
    return max(counted, float(gammaincc(shape, max(0.0, shape + (seen - null.mean()) / spread * math.sqrt(shape)))))
