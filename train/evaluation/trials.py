"""Test recordings through the very pipeline that `serve` runs. What it answered is kept, trial by trial."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from cogstream.decoder.outputs import Answer
from cogstream.decoder.pipeline import Pipeline, Warnings, warnings_of
from cogstream.decoder.preprocessing.filters import Signal
from cogstream.decoder.preprocessing.leakage import count_known, fingerprint
from cogstream.decoder.questions import DecisionState
from cogstream.decoder.runtime.settings import Settings
from cogstream.decoder.scoring.gallery import Scores
from cogstream.decoder.scoring.pooling import Evidence, score_evidence, to_pool
from cogstream.decoder.scoring.scorer import Floats, Ranking, Scorer, best_first
from cogstream.decoder.stimuli import label_of
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Recording
from cogstream.stream.terminal import listing, track
from cogstream.stream.timing.epocher import Drop
from cogstream.stream.timing.retiming import Timing
from cogstream.stream.timing.trials import Trial, why_no_trials
from cogstream.train.audit.design import DesignAudit, Run, check_design
from cogstream.train.evaluation.metrics import Rows
from cogstream.train.evaluation.permutation import RankedScores
from cogstream.train.evaluation.questions import CuedQuestions, Replayed

NOT_IN_GALLERY, NO_CANDIDATE, NO_CUE = "not in the gallery", "not a candidate", "no cue"
_BATCH = 256  # trials, or sets of them, that are scored at once
_MOST_SCORES = 2**20  # in a batch, so that a large gallery takes no more memory


class Judged(NamedTuple):
    """One answer against its truth. It holds nothing as long as the gallery."""

    rank: int  # from 1, with ties against it
    among: int
    best: int  # the gallery row of the best candidate
    p: float  # the best candidate's
    shortlist_size: int
    extrapolated: bool

    @classmethod
    def of(cls, ranking: Ranking, place: int) -> "Judged":
        best, p = _best_of(ranking)
        rank, among = ranking.rank_of(place), len(ranking.scores)
        return cls(rank, among, best, p, ranking.shortlist_size, ranking.confidence.extrapolated)


class ScoredWindow(NamedTuple):
    """One window of a test trial."""

    signal: Signal  # whitened
    features: Floats
    familiar: bool
    flags: list[str]
    judged: Judged


class ScoredTrial(NamedTuple):
    run: int  # its recording's place in `Examined.recordings`
    trial: Trial
    truth: int  # its row in the gallery
    windows: list[ScoredWindow]
    scorer: Scorer  # which gave its features: a model of several people has one for each
    volts: Signal | None  # with `keep_volts`, the final window before whitening: (channels, times)


class Unjudged(NamedTuple):
    """A final answer that has no truth to be held against."""

    best: int
    p: float
    flags: list[str]


class UnscoredTrial(NamedTuple):
    run: int
    trial: Trial
    reason: str  # a drop's; or with an `answer`, `NOT_IN_GALLERY`, `NO_CANDIDATE` or `NO_CUE`
    answer: Unjudged | None = None


@dataclass
class Predictions:
    scorer: Scorer
    settings: Settings
    scored: list[ScoredTrial] = field(default_factory=list)
    unscored: list[UnscoredTrial] = field(default_factory=list)
    questions: list[Replayed] = field(default_factory=list)  # those with a cue
    runs: list[Run] = field(default_factory=list)  # each recording's stimuli, scored or not
    timings: list[Timing] = field(default_factory=list)  # what each recording's markers were given
    warnings: list[str] = field(default_factory=list)
    simulated: bool = False
    things: bool = True
    subjects: set[str | None] = field(default_factory=set)

    @property
    def recordings(self) -> list[str]:
        return [run.name for run in self.runs]

    @property
    def truth(self) -> Rows:
        return np.array([each.truth for each in self.scored])

    @property
    def run_of(self) -> Rows:
        return np.array([each.run for each in self.scored])

    @cached_property
    def design(self) -> DesignAudit:
        """Whether time gives the labels away in these recordings."""
        return check_design(self.runs, concepts=self.scorer.gallery.concept_of)

    def signals(self, window: int) -> Signal:
        return np.stack([each.windows[window].signal for each in self.scored])

    def batches(self, sets: Rows) -> Iterator[Rows]:
        """`sets` of trials, (n, k), in parts that are small and were answered by one scorer."""
        size = min(_BATCH, max(_MOST_SCORES // len(self.scorer.gallery), 1))
        for _, alike in groupby(sets, lambda trials: self.scored[trials[0]].scorer):
            stretch = np.stack(list(alike))
            yield from np.split(stretch, range(size, len(stretch), size))

    def among_candidates(self, trials: Rows, scores: Floats) -> Floats:
        """The `scores` of these `trials`, (n, gallery), with -inf for the entries that were no candidates."""
        scores = scores.copy()
        for row, trial in zip(scores, trials.tolist(), strict=True):
            candidates = self.scorer.rows_of(self.scored[trial].trial.candidates)
            if candidates is not None:
                row[np.isin(np.arange(len(row)), candidates, invert=True)] = -np.inf
        return scores

    @cached_property
    def ranked_scores(self) -> RankedScores:
        """The final window's fused scores of the single trials."""
        batches = self.batches(np.arange(len(self.scored))[:, None])
        scores = np.concatenate([self.pooled(-1, batch).fused for batch in batches])
        return RankedScores(scores, self.truth, self.run_of)

    def pooled(self, window: int, sets: Rows) -> Scores:
        """The scores of one of the `batches`. As in `serve`, a set's unfamiliar trials are pooled only if all are."""
        scorer = self.scored[int(sets[0, 0])].scorer
        if sets.shape[1] == 1:
            features = [self.scored[trial].windows[window].features for trial in sets[:, 0]]
            return scorer.score_features(window, np.stack(features))
        evidence = [Evidence() for _ in sets]
        for pooled, trials in zip(evidence, sets, strict=True):
            windows = [self.scored[trial].windows[window] for trial in trials]
            for each in [each for each in windows if each.familiar] or windows:
                pooled.add(to_pool(scorer, each.signal, each.features))
        return score_evidence(scorer, window, evidence)


def examine(
    scorer: Scorer, recordings: Iterable[Recording], settings: Settings, keep_volts: bool = False
) -> Predictions:
    """Decode `recordings` one at a time. Trials that the model trained on are refused."""
    examiner = _Examiner(scorer, settings, keep_volts)
    with threadpool_limits({"blas": 1, "openmp": scorer.threads}):  # one trial is too little work to share
        for recording in recordings:
            examiner.add(recording)
            del recording  # a raw session is gigabytes: let go of it before the next is read
    return examiner.finish()


class _Examiner:
    def __init__(self, scorer: Scorer, settings: Settings, keep_volts: bool) -> None:
        self._examined = Predictions(scorer, settings, simulated=scorer.model.training["simulated"])
        self._pipeline = Pipeline(scorer, replace(settings, pool=0))
        self._warnings = Warnings()
        self._model, self._keep_volts = scorer.model, keep_volts

    def add(self, recording: Recording) -> None:
        predictions, header = self._examined, recording.header
        windows, questions = defaultdict[int, list[Answer]](list), CuedQuestions()
        trials, prints = list[Trial](), []
        n_outcomes = len(recording.events) * len(self._model.blends)
        for outcome in track(self._pipeline.read(recording), header.name, n_outcomes):
            questions.add(outcome)
            if isinstance(outcome, DecisionState):
                continue
            trial = outcome.trial
            if isinstance(outcome, Drop):
                windows.pop(trial.number, None)
                trials.append(trial)
                predictions.unscored.append(UnscoredTrial(len(predictions.runs), trial, outcome.reason))
                continue
            windows[trial.number].append(outcome)
            if outcome.final:
                self._warn()
                trials.append(trial)
                prints.append(fingerprint(outcome.prepared.resampled, self._model.contract, trial.marker))
                self._keep(windows.pop(trial.number))
        self._warn()
        run = self._run_of(recording, trials)
        n_known = count_known(np.stack(prints), self._model.fingerprints) if prints else 0
        n_known += sum(seen.count_in(recording) for seen in self._model.inherited)
        self._refuse_training_trials(recording, run, n_known)
        predictions.runs.append(run)
        predictions.timings.append(self._pipeline.timing_for(header))
        predictions.questions += questions.replay(predictions.scorer)
        predictions.simulated |= header.simulated
        predictions.things &= recording.things
        predictions.subjects.add(recording.subject)

    def finish(self) -> Predictions:
        predictions = self._examined
        if predictions.scored:
            return predictions
        markers = [each.trial.marker for each in predictions.unscored if each.reason == NOT_IN_GALLERY]
        if absent := Counter(marker.id for marker in markers if marker):
            raise InputError(
                f"No marker ({listing(absent)}) is an id in the gallery "
                f"({', '.join(predictions.scorer.gallery.ids[:3])}, ...). "
                "Give the stimuli that these recordings show with --gallery."
            )
        reasons = Counter(each.reason for each in predictions.unscored)
        raise InputError(f"There is no trial to score. {why_no_trials(reasons, self._pipeline.session.ignored)}")

    def _warn(self) -> None:
        """Each warning is kept once, with the figures that it first had."""
        kept = self._examined.warnings
        kept += self._warnings.news([*kept, *warnings_of(self._pipeline)])

    def _keep(self, answers: list[Answer]) -> None:
        """`answers` are one trial's, a window each."""
        predictions, final, run = self._examined, answers[-1], len(self._examined.runs)
        truth, rows = final.truth, final.ranking.gallery.rows
        if truth is None or (place := final.ranking.place_of(truth)) is None:
            unjudged = Unjudged(*_best_of(final.ranking), final.flags)
            predictions.unscored.append(UnscoredTrial(run, final.trial, _why_unjudged(final), unjudged))
            return
        windows = [
            ScoredWindow(
                a.prepared.whitened.signal, a.scores.features[0], a.familiar, a.flags, Judged.of(a.ranking, place)
            )
            for a in answers
        ]
        volts = final.prepared.resampled if self._keep_volts else None
        predictions.scored.append(ScoredTrial(run, final.trial, rows[truth], windows, final.scorer, volts))

    def _run_of(self, recording: Recording, trials: list[Trial]) -> Run:
        """A question about one picture counts as one showing of it, and not as a block."""
        times, labels, last_question = list[float](), list[str](), None
        for trial in sorted(trials, key=lambda trial: trial.number):
            label = label_of(trial, self._model.contract.labelling, self._examined.scorer.gallery.rows)
            is_repeat = trial.question and trial.question is last_question and not self._model.attention
            if label is not None and not (is_repeat and labels[-1:] == [label]):
                times.append(trial.onset)
                labels.append(label)
            last_question = trial.question
        return Run(recording.header.name, times, labels, recording.ordered)

    def _refuse_training_trials(self, recording: Recording, run: Run, n_known: int) -> None:
        if recording.header.preprocessed != self._model.contract.preprocessed:  # a trial looks different in each form
            seen = self._model.seen
            n_known = max(n_known, sum(label.startswith("train/") and label in seen for label in run.labels))
        if n_known:
            raise InputError(
                f"The model was trained on at least {n_known} of the trials in {run.name}, so they are no test. "
                "Evaluate on recordings that `train` was not given; `decode` runs on any."
            )


def _why_unjudged(answer: Answer) -> str:
    if answer.truth is None:
        return NO_CUE
    return NO_CANDIDATE if answer.truth in answer.ranking.gallery.rows else NOT_IN_GALLERY


def _best_of(ranking: Ranking) -> tuple[int, float]:
    """The best candidate's gallery row, and its p."""
    best = best_first(ranking.scores, 1)
    return int(ranking.rows_at(best)[0]), float(ranking.p[best[0]])
