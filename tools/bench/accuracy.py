"""`cogstream bench accuracy`: the single-trial AUC of the `live` preset beside its peers.

Every method learns from the same trials and is tested on the same, and no run is on both sides.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from cogstream.decoder import load
from cogstream.decoder.model import Model, subject_of
from cogstream.decoder.outputs import Answer
from cogstream.decoder.pipeline import Pipeline
from cogstream.decoder.runtime.settings import Settings
from cogstream.stream import channels
from cogstream.stream.errors import InputError
from cogstream.stream.messages import Concepts
from cogstream.stream.readers import read_recordings
from cogstream.stream.terminal import track
from cogstream.tools.bench.peers import Floats, Run, peer_scores
from cogstream.train import fit

WITHIN_A_DAY, ACROSS_DAYS, ACROSS_PEOPLE = "within a day", "across days", "across people"
# How many trials of the session that is tested may be learned from.
SIZES = {WITHIN_A_DAY: (90, 180, 360, 720), ACROSS_DAYS: (0, 90, 180), ACROSS_PEOPLE: (0, 90, 180)}
REPEATS = 3  # calibrations of a session, each from another run on. A session of one file is cut into this many runs
_FOLDS = 10  # of the jackknife. Neighbouring trials overlap, so it leaves out stretches and not single trials


class Split(NamedTuple):
    """What one model learns from, and what it is tested on."""

    session: str  # the one that is tested
    earlier: list[Run]  # of other days or other people
    own: list[Run]  # consecutive trials of the session
    test: list[Run]  # the session's other runs


@dataclass(frozen=True)
class Comparison:
    """One row of the table."""

    setting: str
    trials: int  # of the tested session, that were learned from
    sessions: list[str]  # for each split, the one that was tested
    aucs: dict[str, list[float]]  # for each method, one for each split
    means: dict[str, float]
    lead: float  # of `live` over the peer with the best mean
    lead_error: float  # its standard error
    simulated: bool

    def heading(self) -> str:
        """The head of a Markdown table that starts with this row."""
        titles = _cells("setting", "trials", "sessions", *self.means, "lead", "error")
        return f"{titles}\n{''.join(letter if letter == '|' else '-' for letter in titles)}"

    def line(self) -> str:
        """The row in that table."""
        figures = [*(f"{auc:.3f}" for auc in self.means.values()), f"{self.lead:+.3f}", f"{self.lead_error:.3f}"]
        cells = _cells(self.setting, str(self.trials), str(len(set(self.sessions))), *figures)
        return f"{cells} simulated" if self.simulated else cells

    def json(self) -> str:
        """The row as a line of JSON."""
        return json.dumps(asdict(self))


def compare(folder: str | Path) -> Iterator[Comparison]:
    """A row for each setting and size that the recordings in `folder` allow, as soon as it is done."""
    sessions, earlier_models = read_sessions(folder), dict[tuple[str, str], Model]()
    cells = {(setting, n): list(splits_of(sessions, setting, n)) for setting, sizes in SIZES.items() for n in sizes}
    if not any(cells.values()):
        raise InputError(
            f"No session in {folder} has 90 trials to learn from and another run to test on, with several trials of "
            "each class in both. Give longer recordings of a few classes."
        )
    return (measure(setting, size, splits, earlier_models) for (setting, size), splits in cells.items() if splits)


def read_sessions(folder: str | Path) -> dict[str, list[Run]]:
    """The runs of each session, by its name, with the channels that are good in all of them."""
    recordings = list(read_recordings(folder, "train"))
    headers = [recording.header for recording in recordings]
    if cut := [header.name for header in headers if header.span is not None or header.preprocessed]:
        raise InputError(f"{cut[0]} holds ready-cut epochs, and the peers filter the continuous signal. Give that.")
    good = [{channels.canonical(name) for name in header.eeg_names if name not in header.bads} for header in headers]
    shared = [name for name in headers[0].eeg_names if all(channels.canonical(name) in each for each in good)]
    if not shared:
        raise InputError("No EEG channel is in all the recordings. Give a folder of one montage.")
    sessions: dict[str, list[Run]] = {}
    for recording in recordings:
        sessions.setdefault(recording.session or "", []).append(Run.of(recording, shared))
    return {session: runs if len(runs) > 1 else _parts(runs[0]) for session, runs in sessions.items()}


def _parts(run: Run) -> list[Run]:
    """With 2 s between them, so that no sample is in two."""
    stops, margin = [len(run.samples) * (k + 1) // REPEATS for k in range(REPEATS)], 2 * run.recording.header.sfreq
    starts = [0, *(int(np.searchsorted(run.samples, run.samples[stop - 1] + margin)) for stop in stops[:-1])]
    return [run.take(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]


def splits_of(sessions: Mapping[str, Sequence[Run]], setting: str, size: int) -> Iterator[Split]:
    """For each session that is long enough, and that has other days or other people if the `setting` needs them."""
    for session, runs in sessions.items():
        others = [other for other in sessions if other != session and setting != WITHIN_A_DAY]
        chosen = [other for other in others if (subject_of(other) == subject_of(session)) == (setting == ACROSS_DAYS)]
        earlier, repeats = [run for other in chosen for run in sessions[other]], min(REPEATS, len(runs))
        for repeat in range(repeats if earlier or setting == WITHIN_A_DAY else 0):
            first = repeat * len(runs) // repeats
            rotated = [*runs[first:], *runs[:first]]
            own = _first_trials(rotated, size)
            # With earlier data, the sizes share one test set, so that they show what the session's own trials add.
            test = rotated[len(_first_trials(rotated, max(SIZES[setting])) if earlier else own) :]
            labels = [np.concatenate([run.labels for run in part]) for part in (test, own, earlier) if part]
            counts = [np.sum(part == name) for name in set(labels[0]) for part in labels] if test else []
            if len(counts) > len(labels) and min(counts) >= 5:
                yield Split(session, earlier, own, test)


def _first_trials(runs: Sequence[Run], n_trials: int) -> list[Run]:
    before = np.cumsum([0, *(len(run.samples) for run in runs)])
    return [run.take(0, n_trials - taken) for run, taken in zip(runs, before, strict=False) if taken < n_trials]


def measure(
    setting: str, size: int, splits: Sequence[Split], earlier_models: dict[tuple[str, str], Model]
) -> Comparison:
    """`earlier_models` keeps the model of each setting and session's earlier runs, for the other sizes.

    The lead's standard error is that between sessions, or, if that is less or there is one session, that of the test
    trials by the jackknife. One session's splits share their trials, so they count as one.
    """
    results = []
    for split in track(splits, f"{setting}, {size} trials"):
        if split.earlier and (setting, split.session) not in earlier_models:
            earlier_models[setting, split.session] = _fit(split.earlier, None)
        earlier = earlier_models.get((setting, split.session))
        results.append(_test(split, _fit(split.own, earlier) if split.own or earlier is None else earlier))
    aucs = {method: np.array([result[method] for result in results]) for method in results[0]}
    means = {method: float(table[:, 0].mean()) for method, table in aucs.items()}
    leads = aucs["live"] - aucs[max(list(means)[1:], key=means.__getitem__)]
    sessions = [split.session for split in splits]
    by_session = [leads[np.equal(sessions, session), 0].mean() for session in set(sessions)]
    variance = max(np.var(by_session, ddof=len(by_session) > 1), (_FOLDS - 1) * leads[:, 1:].var(axis=1).mean())
    return Comparison(
        setting,
        size,
        sessions,
        aucs={method: table[:, 0].tolist() for method, table in aucs.items()},
        means=means,
        lead=float(leads[:, 0].mean()),
        lead_error=float(np.sqrt(variance / len(by_session))),
        simulated=any(run.recording.header.simulated for split in splits for run in split.test),
    )


def _fit(runs: Sequence[Run], start: Model | None) -> Model:
    return fit([run.recording for run in runs], start=start, validate=False, device="cpu")


def _test(split: Split, model: Model) -> dict[str, list[float]]:
    """Each method's AUCs on the trials that `live` answered, artefacts and all."""
    classes, scores = peer_scores([*split.earlier, *split.own], split.test)
    pipeline, live = Pipeline(load(model, device="cpu"), Settings(top_k=len(model.stimuli))), []
    for run in split.test:
        by_onset = {}
        for outcome in pipeline.read(run.recording):
            if (
                isinstance(outcome, Answer)
                and outcome.final
                and isinstance(answer := pipeline.message(outcome), Concepts)
            ):
                by_onset[outcome.trial.sample] = {candidate.id: candidate.score for candidate in answer.top}
        live += [[by_onset.get(sample, {}).get(name, np.nan) for name in classes] for sample in run.samples]
    answered, truth = (
        np.isfinite(live).all(axis=1),
        np.concatenate([run.labels for run in split.test])[:, None] == classes,
    )
    return {name: _aucs(table[answered], truth[answered]) for name, table in {"live": np.array(live), **scores}.items()}


def _aucs(scores: Floats, truth: NDArray[np.bool_]) -> list[float]:
    """The mean over the classes shown of one against the rest: on all trials, and then without each stretch."""
    relative, stretch = scores - scores.mean(axis=1, keepdims=True), np.arange(len(scores)) * _FOLDS // len(scores)
    kept = [(stretch != left_out, truth[stretch != left_out].any(axis=0)) for left_out in range(-1, _FOLDS)]
    return [float(roc_auc_score(truth[rows][:, shown], relative[rows][:, shown])) for rows, shown in kept]


def _cells(setting: str, *figures: str) -> str:
    return f"| {setting:13} | {' | '.join(f'{figure:>8}' for figure in figures)} |"
