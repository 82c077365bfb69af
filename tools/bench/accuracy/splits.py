"""Which trials train and which test. Every method gets the same, and no run is on both sides."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cogstream.decoder.model import subject_of
from cogstream.tools.bench.accuracy.runs import CutRun

WITHIN_A_DAY, ACROSS_DAYS, ACROSS_PEOPLE = "within a day", "across days", "across people"
# How many trials of the session that is tested may be learned from.
SIZES = {WITHIN_A_DAY: (90, 180, 360, 720), ACROSS_DAYS: (0, 90, 180), ACROSS_PEOPLE: (0, 90, 180)}

_REPEATS = 3  # calibrations of a session, each from another run on
_LEAST_OF_A_CLASS = 5  # trials on either side

Sessions = Mapping[str, Sequence[CutRun]]


class TrainAndTest(NamedTuple):
    session: str  # the one that is tested
    earlier: list[CutRun]  # of other days or other people
    own: list[CutRun]  # consecutive trials of the session
    test: list[CutRun]  # the session's other runs


def splits_of(sessions: Sessions, setting: str, size: int) -> Iterator[TrainAndTest]:
    """For each session that is long enough, and that has other days or other people if the `setting` needs them."""
    for session, runs in sessions.items():
        earlier = _earlier(sessions, session, setting)
        if setting != WITHIN_A_DAY and not earlier:
            continue
        repeats = min(_REPEATS, len(runs))
        for repeat in range(repeats):
            first = repeat * len(runs) // repeats
            rotated = [*runs[first:], *runs[:first]]
            own = _first_trials(rotated, size)
            # With earlier data, the sizes share one test set, so that they show what the session's own trials add.
            n_spent = len(_first_trials(rotated, max(SIZES[setting]))) if earlier else len(own)
            split = TrainAndTest(session, earlier, own, rotated[n_spent:])
            if _has_every_class(split):
                yield split


def _earlier(sessions: Sessions, tested: str, setting: str) -> list[CutRun]:
    if setting == WITHIN_A_DAY:
        return []
    others = [session for session in sessions if session != tested]
    same_person = [session for session in others if subject_of(session) == subject_of(tested)]
    chosen = same_person if setting == ACROSS_DAYS else [session for session in others if session not in same_person]
    return [run for session in chosen for run in sessions[session]]


def _first_trials(runs: Sequence[CutRun], n_trials: int) -> list[CutRun]:
    taken = []
    for run in runs:
        if n_trials <= 0:
            break
        taken.append(run.take(0, n_trials))
        n_trials -= len(run)
    return taken


def _has_every_class(split: TrainAndTest) -> bool:
    """Whether each part that there is shows the tested classes often enough."""
    if not split.test:
        return False
    classes = np.unique(np.concatenate([run.labels for run in split.test]))
    parts = [np.concatenate([run.labels for run in runs]) for runs in (split.earlier, split.own, split.test) if runs]
    fewest = min(np.count_nonzero(labels == name) for labels in parts for name in classes)
    return len(classes) > 1 and int(fewest) >= _LEAST_OF_A_CLASS
