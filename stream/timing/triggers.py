"""Markers from a trigger line, for files and live streams alike. No I/O.

A line is read in three steps. Its samples become steps between levels, without the amplifier's status bits and
without the levels that it passes while its bits settle. The steps so far tell the level at which it rests. Each step
away from that level is a code. A file's line is pushed whole, so that all of it tells where it rests.
"""

import functools
import itertools
import operator
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

Step = tuple[int, int]  # the sample at which the line reached a level, and that level

_LOW_BYTE, _HIGH_BYTE = 0x00FF, 0xFF00  # a parallel port has the first, and a second device is often on the other
_PORT = _LOW_BYTE | _HIGH_BYTE  # the trigger inputs of a status word; the bits above them report on the amplifier
_SETTLING = 0.001  # seconds within which all the bits of one code arrive


class Triggers:
    """Reads the codes on one line, in pieces of any size."""

    def __init__(self, sfreq: float) -> None:
        self._second, self._settling = round(sfreq), max(1, round(_SETTLING * sfreq))
        self._n_samples = 0
        self._last_word: int | None = None
        self._is_status_word = False
        self._unsettled: list[Step] = []  # the latest changes, which may be on the way to another level
        self._step: Step | None = None  # the last that has settled
        self._visits: Counter[int] = Counter()  # to each level
        self._dwell: Counter[int] = Counter()  # samples at each level, up to a second for each visit that has ended
        self._is_overlaid = False  # whether the last step only added bits to a code that was already on the line

    def push(self, values: NDArray[Any]) -> list[tuple[int, str]]:
        """Each code that has begun, with its position in `values`.

        A level counts once it has outlasted the settling time, and the one at which the line opens counts once the line
        has gone to 0. So a position may lie before `values`.
        """
        first, earlier = self._n_samples, [self._step] if self._step else []
        self._unsettled += self._changes(values)
        self._n_samples += len(values)
        steps = self._settled() if self._unsettled else []
        if not steps:
            return []
        rest, found = self._rest(), []
        seldom_rests = self._visits[rest] < self._visits.total() / 6  # it goes from code to code as a rule
        is_opening = self._visits.total() == len(earlier) + len(steps)
        for (start, before), (sample, after) in itertools.pairwise(earlier + steps):
            if is_opening and before and after == rest == 0:
                found.append((start - first, str(before)))
            is_opening = False
            if code := self._begun(self._code(before, rest), self._code(after, rest), rest, seldom_rests):
                found.append((sample - first, str(code)))
        return found

    def _changes(self, values: NDArray[Any]) -> list[Step]:
        """Where `values` change, less any status bits. The very first change is the level at which the line opens."""
        if (values == self._last_word).all():
            return []
        known = np.flatnonzero(np.abs(values) < 2.0**62)  # not NaN
        if not len(known):
            return []
        words = np.rint(values[known]).astype(np.int64)
        is_first = self._last_word is None
        words = np.append(words[0] if self._last_word is None else self._last_word, words)
        self._last_word = int(words[-1])
        # Codes may be larger than the port, as THINGS-EEG2's 99999 is, but then its bits change along with the others.
        flipped = words[1:] ^ words[:-1]
        has_status_bits = ((flipped != 0) & (flipped & _PORT == 0)).any() or words.min() < -_LOW_BYTE
        self._is_status_word |= bool(has_status_bits or (is_first and words.min() > _PORT))
        levels = words & _PORT if self._is_status_word else np.maximum(words, 0)  # actiCHamp sends -1 for no code
        has_changed = np.diff(levels) != 0
        has_changed[0] |= is_first
        samples = self._n_samples + known[has_changed]
        return list(zip(samples.tolist(), levels[1:][has_changed].tolist(), strict=True))

    def _settled(self) -> list[Step]:
        """The changes that are not on the way to another level. Each is dated from where the line began to move."""
        changes, steps, n_taken = self._unsettled, [], 0
        for k, (sample, level) in enumerate(changes):
            end, target = changes[k + 1] if k + 1 < len(changes) else (self._n_samples, None)
            if end - sample <= self._settling and (target is None or self._is_on_the_way(level, target)):
                continue
            step = (changes[n_taken][0], level)
            if self._step:
                self._dwell[self._step[1]] += min(step[0] - self._step[0], self._second)
            self._visits[level] += 1
            self._step, n_taken = step, k + 1
            steps.append(step)
        self._unsettled = changes[n_taken:]
        return steps

    def _is_on_the_way(self, level: int, target: int) -> bool:
        """Whether each bit of `level` is still as it was or already as it will be."""
        if self._step is None:
            return False
        return _has_bits(level, self._step[1] & target) and _has_bits(self._step[1] | target, level)

    def _rest(self) -> int:
        """The level that means no code. A line that holds each code until the next has only its unconnected bits."""
        often = self._visits.total() / 3
        if self._visits[0] >= often:
            return 0
        for level, dwell in self._dwell.most_common(1):
            if dwell >= 0.6 * self._dwell.total():
                return level
        level, visits = self._visits.most_common(1)[0]
        if level & _LOW_BYTE in (0, _LOW_BYTE) and visits >= often:  # between pulses that are as long as the pauses
            return level
        always_high = functools.reduce(operator.and_, self._visits) & _HIGH_BYTE
        return always_high if always_high in self._visits or always_high == _HIGH_BYTE else 0

    def _code(self, level: int, rest: int) -> int:
        """What the task sent, or 0 at rest."""
        if level == rest:
            return 0
        if rest & _LOW_BYTE == _LOW_BYTE:  # the code takes the place of a port that rests high
            return level & ~(rest & _HIGH_BYTE)
        is_added = self._is_status_word or rest > _LOW_BYTE
        return level - rest if is_added and level > rest else level

    def _begun(self, before: int, after: int, rest: int, seldom_rests: bool) -> int:
        """The code that begins when the line goes from one code to another, or 0 if none does.

        A second device, such as a voice key or a button box, may switch its own bits while a code is held.
        """
        was_overlaid = self._is_overlaid
        self._is_overlaid = before != 0 and _has_bits(after, before)
        if not before or not after or seldom_rests:
            return after
        if before & _LOW_BYTE == after & _LOW_BYTE:  # a device on the upper byte switched
            return after & ~before
        if before == after & _HIGH_BYTE:  # it was on when the code came
            return after & _LOW_BYTE
        outlasts_code = after == before & _HIGH_BYTE
        is_left_over = was_overlaid and _has_bits(before, after) and self._visits[rest] > 1
        return 0 if outlasts_code or is_left_over else after


def _has_bits(level: int, bits: int) -> bool:
    return level & bits == bits
