"""Test recordings through the very pipeline that `serve` runs, and the table of trials that comes out.

Every figure of an evaluation is computed from `Predictions`. A cross-validation has one for each fold, and the test of
a model is a single fold. Nothing that is kept for a trial is as long as the gallery.
"""

import csv
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from cogstream.decoder.experts.own import OwnExpert
from cogstream.decoder.model import Model
from cogstream.decoder.outputs import Answer
from cogstream.decoder.pipeline import Outcome, Pipeline, warnings_of
from cogstream.decoder.preprocessing.leakage import Excerpt, excerpt_of
from cogstream.decoder.questions import DecisionState
from cogstream.decoder.runtime.settings import Settings
from cogstream.decoder.scoring.pooling import Evidence, score_evidence, to_pool
from cogstream.decoder.scoring.scorer import Floats, Ranking, Scorer, Scores
from cogstream.decoder.stimuli import Labelling, label_of
from cogstream.stream.channels import canonical
from cogstream.stream.errors import InputError
from cogstream.stream.files import atomic, check_writable
from cogstream.stream.signal import Recording
from cogstream.stream.terminal import csv_cell, listing, printable, track
from cogstream.stream.timing.epocher import Drop
from cogstream.stream.timing.retiming import Timing
from cogstream.stream.timing.trials import Trial, why_no_trials
from cogstream.train.audit.design import Run
from cogstream.train.evaluation import metrics
from cogstream.train.evaluation.metrics import RankedScores, Rows
from cogstream.train.evaluation.questions import Replayed, replay

Sets = Sequence[Rows] | Rows  # for each answer, the places in `Predictions.scored` of the trials that it pools

BATCH = 64  # answers that are scored at once: against THINGS-EEG2's 16,540 pictures, 4 MB for each modality
NOT_IN_GALLERY = "not in the gallery"
_DIALECTS = {".tsv": "excel-tab", ".txt": "excel-tab", ".csv": "excel"}


class TrialRow(NamedTuple):
    """A row of `--trials`, with the final window's answer. None is an empty cell."""

    file: str
    onset: float  # seconds from the start of the file, as the model timed it
    marker: str | None
    tag: str | None
    question: int | None
    cue: str | None
    truth: str | None = None
    answer: str | None = None
    p: float | None = None  # the answer's
    rank: int | None = None  # the truth's
    flags: str | None = None
    drop_reason: str | None = None  # why there is no answer
    unscored_reason: str | None = None  # why an answer has no rank
    fold: str | None = None


class Judged(NamedTuple):
    """One answer against its truth."""

    rank: int  # from 1, with ties against it
    among: int
    best: int  # the gallery row of the best candidate
    p: float  # the best candidate's
    shortlist_size: int
    extrapolated: bool

    @classmethod
    def of(cls, ranking: Ranking, place: int) -> "Judged":
        """For the `ranking` whose true candidate stands at `place`."""
        best = len(ranking.scores) - 1 - int(ranking.scores[::-1].argmax())  # of equals the last, as in the messages
        row = best if ranking.rows is None else int(ranking.rows[best])
        rank, p = ranking.rank_of(place), float(ranking.p[best])
        return cls(rank, len(ranking.scores), row, p, ranking.shortlist_size, ranking.confidence.extrapolated)


class ScoredWindow(NamedTuple):
    """One window of a test trial."""

    signal: Floats  # whitened
    features: Floats
    familiar: bool
    judged: Judged


class ScoredTrial(NamedTuple):
    """A trial whose truth was among the candidates."""

    run: int  # its recording's place in `Predictions.runs`
    trial: Trial
    truth: int  # its row in the gallery
    windows: list[ScoredWindow]
    flags: list[str]
    scorer: Scorer  # the one that answered: a model of several people has one for each
    volts: Floats | None  # with `keep_volts`, the final window before whitening: (channels, times)
    came_whitened: bool  # then `volts` are not volts, and hold only the channels that the experts read


@dataclass
class Predictions:
    """What one model answered to the trials of its test recordings."""

    scorer: Scorer
    settings: Settings
    table: list[TrialRow] = field(default_factory=list)  # every trial, scored or not, in the order shown
    scored: list[ScoredTrial] = field(default_factory=list)
    questions: list[Replayed] = field(default_factory=list)  # those with a cue
    runs: list[Run] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)  # what each recording's markers were given
    warnings: dict[str, str] = field(default_factory=dict)  # the latest on each subject
    repaired: Counter[str] = field(default_factory=Counter)  # trials, by channel
    simulated: bool = False
    things: bool = True
    subjects: set[str | None] = field(default_factory=set)

    @cached_property
    def truth(self) -> Rows:
        """Each scored trial's row in the gallery."""
        return np.array([each.truth for each in self.scored])

    @property
    def singles(self) -> Rows:
        """Each scored trial as a set of its own."""
        return np.arange(len(self.scored))[:, None]

    @cached_property
    def ranked_scores(self) -> RankedScores:
        """The final window's fused scores of the single trials."""
        return self.ranked(np.concatenate([self.pooled(-1, sets).fused for _, sets in self.batches(self.singles)]))

    def ranked(self, scores: Floats, trials: Rows | slice = slice(None)) -> RankedScores:
        """The `scores` of these `trials`, (n, gallery), with the permutation test that suits them."""
        model, gallery, truth = self.scorer.model, self.scorer.gallery, self.truth[trials]
        runs, seen, concepts = np.array([each.run for each in self.scored])[trials], model.seen, None
        if np.array([id_ not in seen for id_ in gallery.rows])[truth].mean() > 0.5:  # most trials show new pictures
            learned = set(seen.values())
            units = [(name, id_ if name in learned else "") for id_, name in gallery.concept_of.items()]
            concepts = np.unique(units, axis=0, return_inverse=True)[1].ravel()
        return RankedScores(scores, truth, runs, concepts)

    def batches(self, sets: Sets, size: int = BATCH) -> Iterator[tuple[Scorer, list[Rows]]]:
        """`sets` in parts of at most `size`, each with the one scorer that answered it."""
        for scorer, alike in groupby(sets, lambda trials: self.scored[trials[0]].scorer):
            stretch = list(alike)
            yield from ((scorer, stretch[start : start + size]) for start in range(0, len(stretch), size))

    def pooled(self, window: int, sets: Sets) -> Scores:
        """The scores of one of the `batches`. As in `serve`, a set's unfamiliar trials are pooled only if all are."""
        scorer = self.scored[int(sets[0][0])].scorer
        windows = [[self.scored[trial].windows[window] for trial in trials] for trials in sets]
        if all(len(each) == 1 for each in windows):
            return scorer.score_features(window, np.stack([each[0].features for each in windows]))
        evidence = [Evidence() for _ in sets]
        for pool, repetitions in zip(evidence, windows, strict=True):
            for each in [each for each in repetitions if each.familiar] or repetitions:
                pool.add(to_pool(scorer, each.signal, each.features))
        return score_evidence(scorer, window, evidence)

    def ranks(self, sets: Sets, scores: Floats) -> Rows:
        """The truth's rank in each row of `scores`, (sets, gallery), among the candidates of the set's last trial."""
        last = [self.scored[trials[-1]] for trials in sets]
        found = metrics.ranks(scores, np.array([each.truth for each in last]))
        for place, each in enumerate(last):
            if (rows := self.scorer.rows_of(each.trial.candidates)) is not None:
                found[place] = np.count_nonzero(scores[place, rows] >= scores[place, each.truth])
        return found


def own_experts(scorer: Scorer, window: int, features: Floats) -> dict[str, Floats]:
    """The scores, (n, gallery), that each of the user's own experts gives by itself."""
    blend = scorer.model.blends[window]
    return {
        member.name: scorer.score_features(window, blend.alone(torch.from_numpy(features), number).numpy()).fused
        for number, member in enumerate(blend.members)
        if isinstance(member.expert, OwnExpert)
    }


def examine(
    scorer: Scorer,
    recordings: Iterable[Recording],
    settings: Settings,
    keep_volts: bool = False,
    *,
    refuse_seen: bool = True,
    then: Callable[[Recording, Timing], None] | None = None,
) -> Predictions:
    """Decode `recordings` one at a time, as `serve` would.

    Parameters
    ----------
    keep_volts : bool
        Whether to keep each trial's signal before whitening, for `unwhitened`.
    refuse_seen : bool
        Whether to refuse trials that the model trained on.
    then : callable, optional
        Given each recording once it is decoded, with the timing that its markers had.
    """
    model, pipeline = scorer.model, Pipeline(scorer, replace(settings, pool=0))
    predictions = Predictions(scorer, settings, simulated=model.training["simulated"])
    with scorer.on_few_threads():
        for recording in recordings:
            _add(predictions, pipeline, recording, keep_volts, refuse_seen)
            if then:
                then(recording, predictions.timings[-1])
            del recording  # a raw session is gigabytes: let go of it before the next is read
    if predictions.scored:
        return predictions
    if absent := Counter(str(row.marker) for row in predictions.table if row.unscored_reason == NOT_IN_GALLERY):
        raise InputError(
            f"No marker ({listing(absent)}) is an id in the gallery ({', '.join(scorer.gallery.ids[:3])}, ...). "
            "Give the stimuli that these recordings show with --gallery."
        )
    raise InputError(f"There is no trial to score. {why_no_trials(unscored([predictions]), pipeline.session.ignored)}")


def _add(
    predictions: Predictions, pipeline: Pipeline, recording: Recording, keep_volts: bool, refuse_seen: bool
) -> None:
    model, header = predictions.scorer.model, recording.header
    windows, rows = defaultdict[int, list[Answer]](list), dict[int, tuple[Trial, TrialRow]]()
    in_questions, excerpts, warnings = list[Outcome](), list[Excerpt](), list[str]()
    n_outcomes = len(recording.events) * len(model.contract.windows_ms)
    for outcome in track(pipeline.read(recording, batched=True), header.name, n_outcomes):
        if isinstance(outcome, DecisionState):
            in_questions.append(outcome)
            continue
        trial = outcome.trial
        if isinstance(outcome, Answer) and not outcome.final:
            windows[trial.number].append(outcome)
            continue
        row, earlier = _row_of(header.name, trial), windows.pop(trial.number, [])
        if isinstance(outcome, Drop):
            rows[trial.number] = trial, row._replace(drop_reason=outcome.reason)
        else:
            rows[trial.number] = trial, _keep(predictions, row, [*earlier, outcome], keep_volts)
            excerpts.append(excerpt_of(outcome.prepared.resampled, model.contract, trial.marker))
            warnings += warnings_of(pipeline)
        if row.cue is not None:
            in_questions.append(outcome)
    in_order = [rows[number] for number in sorted(rows)]
    run = as_run(recording, [trial for trial, _ in in_order], model.contract.labelling, predictions.scorer.gallery.rows)
    if refuse_seen:
        _refuse_training_trials(model, recording, run, excerpts)
    predictions.table += [row for _, row in in_order]
    predictions.runs.append(run)
    predictions.timings.append(pipeline.timing_for(header))
    predictions.questions += replay(in_questions, predictions.scorer)
    predictions.warnings |= {_subject_of(warning): warning for warning in [*warnings, *warnings_of(pipeline)]}
    predictions.simulated |= header.simulated
    predictions.things &= recording.things
    predictions.subjects.add(recording.subject)


def _row_of(file: str, trial: Trial) -> TrialRow:
    assert trial.marker, "only markers open the trials of an evaluation"
    number, cue = (trial.question.number, trial.question.cue) if trial.question else (None, None)
    return TrialRow(file, trial.onset, trial.marker.id, trial.marker.tag, number, cue)


def _keep(predictions: Predictions, row: TrialRow, answers: list[Answer], keep_volts: bool) -> TrialRow:
    """Take one trial's `answers`, a window each, and return its `row` with the final one filled in."""
    final, gallery, ch_names = answers[-1], predictions.scorer.gallery, predictions.scorer.model.contract.ch_names
    truth, flags, prepared = final.truth, final.flags, final.prepared
    place = None if truth is None else final.ranking.place_of(truth)
    windows = [  # with no truth any place will do, since only the best candidate is then read
        ScoredWindow(a.prepared.whitened.signal, a.scores.features[0], a.familiar, Judged.of(a.ranking, place or 0))
        for a in answers
    ]
    judged = windows[-1].judged
    row = row._replace(answer=gallery.ids[judged.best], p=judged.p, flags=" ".join(flags))
    if truth is None:
        return row._replace(unscored_reason="no cue")
    if place is None:
        return row._replace(unscored_reason="not a candidate" if truth in gallery.rows else NOT_IN_GALLERY)
    volts, run, shown = prepared.resampled if keep_volts else None, len(predictions.runs), gallery.rows[truth]
    predictions.scored.append(
        ScoredTrial(run, final.trial, shown, windows, flags, final.scorer, volts, prepared.whitener is None)
    )
    predictions.repaired.update(ch_names[channel] for channel in prepared.whitened.faults)
    return row._replace(truth=gallery.ids[shown], rank=judged.rank)


def _subject_of(warning: str) -> str:
    """Its first sentence without the figures. As a session goes on, those and the advice may change."""
    return "".join(filter(str.isalpha, warning.partition(". ")[0]))


def _refuse_training_trials(model: Model, recording: Recording, run: Run, excerpts: list[Excerpt]) -> None:
    n_known = int(model.seen_trials[0].among(excerpts).sum())
    n_known += sum(seen.count_in(recording) for seen in model.inherited)
    if recording.header.preprocessed != model.contract.preprocessed:  # a trial looks different in each form
        seen_ids = model.seen
        n_known = max(n_known, sum(label.startswith("train/") and label in seen_ids for label in run.labels))
    if n_known:
        raise InputError(
            f"The model was trained on at least {n_known} of the trials in {run.name}, so they are no test. "
            "Evaluate on recordings that `train` was not given; `decode` runs on any."
        )


def as_run(recording: Recording, trials: Sequence[Trial], labelling: Labelling, known: Container[str]) -> Run:
    """The labels of `trials` over time, for the audit. A question about one picture counts as one showing of it."""
    times, labels, last_question = list[float](), list[str](), None
    for trial in trials:
        label = label_of(trial, labelling, known)
        is_repeat = trial.question and trial.question is last_question and labelling != "attention"
        if label is not None and not (is_repeat and labels[-1:] == [label]):
            times.append(trial.onset)
            labels.append(label)
        last_question = trial.question
    return Run(recording.header.name, times, labels, recording.ordered)


def unscored(folds: Sequence[Predictions]) -> Counter[str]:
    """How many trials have no rank, by reason."""
    return Counter(filter(None, (row.drop_reason or row.unscored_reason for fold in folds for row in fold.table)))


def unwhitened(trials: Sequence[ScoredTrial], only_read: bool = False) -> tuple[list[str], Floats]:
    """The `volts` of `trials`, which may come from several folds, on the channels and times that all have.

    Returns
    -------
    ch_names : list of str
        With `only_read`, just those that the experts read.
    epochs : array, shape (n_trials, n_channels, n_times)
    """
    rows, spelled = {}, dict[str, str]()
    for scorer, came_whitened in dict.fromkeys((each.scorer, each.came_whitened) for each in trials):
        names, picks = scorer.model.contract.ch_names, scorer.model.contract.picks
        held = list(picks) if came_whitened else range(len(names))
        rows[scorer, came_whitened] = {
            canonical(names[channel]): row for row, channel in enumerate(held) if channel in picks or not only_read
        }
        spelled |= {canonical(name): name for name in names}
    shared = [name for name in spelled if all(name in each for each in rows.values())]
    epochs = [np.asarray(t.volts)[[rows[t.scorer, t.came_whitened][name] for name in shared]] for t in trials]
    n_times = min(epoch.shape[1] for epoch in epochs)
    stacked = np.stack([epoch[:, :n_times] for epoch in epochs])
    return [spelled[name] for name in shared], np.nan_to_num(stacked, copy=False, posinf=0, neginf=0)


def check_trials_path(given: object) -> None:
    """Fail before long work. A file that is not a table of trials, such as BIDS's events.tsv, is never written over."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f'trials names the table to write, such as "trials.tsv", not {given!r:.60}.')
    path = Path(given)
    check_writable(path)
    if path.suffix.lower() not in _DIALECTS:
        raise InputError(f"--trials names the table to write, such as trials.tsv or trials.csv, not {path}.")
    if path.exists():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            columns = file.readline(1000).replace(",", " ").split()
        if path.stat().st_size and columns != list(TrialRow._fields):
            raise InputError(f"{path} is not a table of trials, so it is not overwritten. Choose another name.")


def write_trials(path: Path, rows: Iterable[TrialRow]) -> None:
    """Write `rows` in UTF-8, so that they are safe to open in a spreadsheet."""
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, _DIALECTS[path.suffix.lower()], lineterminator="\n")
        writer.writerows([TrialRow._fields, *(map(_cell, row) for row in rows)])


def _cell(value: str | float | None) -> str | float | None:
    if isinstance(value, str):
        return csv_cell(printable(value).strip())
    return round(value, 6) if isinstance(value, float) else value
