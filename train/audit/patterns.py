"""Tests for patterns in a sequence of labels. Each takes one array of label numbers for each run, in the order shown.

All are one-sided: labels spread more evenly than chance would spread them, as in a balanced shuffle, never count.
"""

import math
from collections.abc import Callable, Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.special import gammaincc

Labels = NDArray[np.int64]
Floats = NDArray[np.float64]
_BITS = 20  # a place in a run is a fraction with this many binary digits
_STRETCH = 32  # trials: so many in a row do not come twice by chance, even of two labels
_FREEDOM = 1 / 3  # the least share of a free shuffle's entropy that a constrained one is taken to keep


class Pattern(NamedTuple):
    p: float
    seen: str
    runs: tuple[int, ...] = ()  # which of the runs show it, where the test can tell


def showings(run: Labels) -> float:
    """How often a typical label comes in a run. Stretches that the run repeats are counted once."""
    stretches = sliding_window_view(run, min(_STRETCH, len(run)))
    share_new = len({stretch.tobytes() for stretch in stretches}) / len(stretches)
    return float(median_low(np.unique(run, return_counts=True)[1]) * share_new)


def in_time(runs: Sequence[Labels], rng: np.random.Generator) -> Pattern:
    """Do equal labels lie close together? By neighbours, and by chi-square over 2, 8, 32... parts of each run."""
    sizes = np.array([len(run) for run in runs])
    run_of = np.repeat(np.arange(len(runs)), sizes)
    _, group, counts = np.unique(np.concatenate(runs) * len(runs) + run_of, return_inverse=True, return_counts=True)
    places = np.concatenate([(np.arange(size) << _BITS) // size for size in sizes])
    depths = range(1, max(2, int(sizes.max()).bit_length() - 2), 2)

    def statistics(groups: Labels) -> Floats:
        """The number of equal neighbours, then Σ observed² / total over (label, part) cells for each depth."""
        values = [np.count_nonzero(groups[:, 1:] == groups[:, :-1], axis=1).astype(float)]
        keys = np.sort(groups << _BITS | places)  # by label, then by place: one sort serves every depth
        of_label = counts[keys[0] >> _BITS]
        values += [np.sum(_totals(keys >> (_BITS - depth)) / of_label, axis=1) for depth in depths]
        return np.stack(values, axis=1)

    seen = statistics(group[None])[0]
    null = _null(statistics, np.split(group, np.cumsum(sizes)[:-1]), len(group), rng)
    tails = [_tail(value, column) for value, column in zip(seen, null.T, strict=True)]
    pairs = max(1, len(group) - len(runs))
    text = f"{seen[0] / pairs:.1%} repeat the last (chance {null[:, 0].mean() / pairs:.1%})"
    best = int(np.argmin(tails))
    if tails[best] < 0.001 < tails[0]:  # the neighbours show nothing, and the parts do
        text = f"uneven over {2 ** depths[best - 1]} equal parts of a run"
    return Pattern(min(1.0, min(tails) * len(tails)), text)


def by_run(runs: Sequence[Labels], rng: np.random.Generator, concept_of: Labels | None = None) -> Pattern:
    """Does the run give the label away? With `concept_of`, whole pictures change concept in the shuffles."""
    labels, sizes = np.concatenate(runs), np.array([len(run) for run in runs])
    run_of = np.repeat(np.arange(len(runs)), sizes)
    present, index = np.unique(labels, return_inverse=True)

    def chi_square(orders: Labels) -> Floats:
        """Σ observed² / (the label's total × the run's) over (label, run) cells."""
        cells = np.sort(orders * len(runs) + run_of)
        return np.asarray(np.sum(_totals(cells) / (_totals(cells // len(runs)) * sizes[cells % len(runs)]), axis=1))

    if concept_of is None:
        values, null = labels, _null(chi_square, [labels], len(labels), rng)
    else:
        values = concept_of[labels]
        null = _null(lambda concepts: chi_square(concepts[:, index]), [concept_of[present]], len(labels), rng)
    seen = chi_square(values[None])[0]
    most = max(1, min(len(runs), len(np.unique(values))) - 1)
    v, chance = (math.sqrt(max(0, value - 1) / most) for value in (seen, null.mean()))
    return Pattern(_tail(seen, null), f"Cramér's V {v:.2f} (chance {chance:.2f})")


def shared_order(runs: Sequence[Labels], rng: np.random.Generator) -> Pattern:
    """Do runs have the same label at the same place?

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
    sharing = tuple(np.flatnonzero(of_run > of_run.max() / 2).tolist())
    return Pattern(p, f"{seen / pairs:.1%} match in place (chance {null.mean() / pairs:.1%})", sharing)


def repeated_stretch(runs: Sequence[Labels]) -> Pattern:
    """Does a long stretch come again, anywhere? This finds runs joined in one file, and orders offset by a lost marker.

    p is a bound: the pairs of places, times the chance that a constrained shuffle repeats the least likely one.
    """
    names = np.concatenate(runs)
    n, ends = len(names), np.repeat(np.cumsum([len(run) for run in runs]), [len(run) for run in runs])
    surprise = np.concatenate(([0.0], np.cumsum(-np.log(np.bincount(names)[names] / n))))
    length, longest, most, repeating = 1, 1, 0.0, np.empty(0, int)
    while (step := (length + 1) // 2) < len(names):  # equal names stand for equal stretches of this length
        pairs = names[:-step] * (names.max() + 1) + names[step:]
        names = np.unique(pairs, return_inverse=True)[1]
        length += step
        inside = np.flatnonzero(np.arange(len(names)) + length <= ends[: len(names)])
        again = inside[np.bincount(names[inside])[names[inside]] > 1]
        if not len(again):
            break
        longest, most = length, float(np.max(surprise[again + length] - surprise[again]))
        repeating = np.unique(np.searchsorted(np.unique(ends), again, side="right"))
    p = math.exp(min(0.0, math.log(n * n / 2) - _FREEDOM * most))
    seen = f"about {longest} in a row come again" if longest > 1 else "no two in a row come again"
    return Pattern(p, seen, tuple(repeating))


def _null(
    statistic: Callable[[Labels], Floats], runs: Sequence[Labels], n_trials: int, rng: np.random.Generator
) -> Floats:
    """`statistic` of many shuffles, a row each. Long designs get fewer, and as many at once as fit the cache."""
    n_draws, at_once = min(400, max(60, 1_000_000 // n_trials)), max(1, 16_000 // n_trials)
    sizes = [min(at_once, n_draws - done) for done in range(0, n_draws, at_once)]
    return np.concatenate([statistic(_shuffled(runs, size, rng)) for size in sizes])


def _shuffled(runs: Sequence[Labels], n_draws: int, rng: np.random.Generator) -> Labels:
    """(draws, trials): in each row the runs end to end, each in a new order."""
    return np.concatenate([rng.permuted(np.tile(run, (n_draws, 1)), axis=1) for run in runs], axis=1)


def _totals(cells: Labels) -> Labels:
    """For each entry of the sorted rows of `cells`, how many in its row equal it. A row's sum is Σ observed²."""
    is_first = np.ones(cells.shape, bool)
    is_first[:, 1:] = cells[:, 1:] != cells[:, :-1]
    observed = np.diff(np.flatnonzero(is_first), append=cells.size)
    return np.repeat(observed, observed).reshape(cells.shape)


def _tail(seen: float, null: Floats) -> float:
    """P(null >= seen). Past the draws, from a gamma curve with their mean, spread and (rounded up) skew."""
    counted = float(np.mean(null >= seen - 1e-9 * abs(seen)))
    if counted > 0.05:
        return counted
    spread = float(null.std()) or 1.0
    skew = max(0.0, float(np.mean(((null - null.mean()) / spread) ** 3))) + 2 * math.sqrt(6 / len(null))
    shape = 4 / skew**2
    return max(counted, float(gammaincc(shape, max(0.0, shape + (seen - null.mean()) / spread * math.sqrt(shape)))))
