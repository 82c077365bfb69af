"""Cued questions: what the pipeline decided, beside what fixed numbers of repetitions would have answered.

A question's time runs from its first stimulus to the end of the final window of the last trial that its answer used.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cogstream.decoder.outputs import Answer
from cogstream.decoder.pipeline import Outcome
from cogstream.decoder.questions import DecisionState, WhichAttended, WhichPicture
from cogstream.decoder.scoring.scorer import Scorer
from cogstream.stream.markers import parse
from cogstream.stream.timing.epocher import Drop
from cogstream.stream.timing.experiment import Question, flashed
from cogstream.stream.timing.trials import Trial
from cogstream.train.evaluation import metrics
from cogstream.train.evaluation.results import Decided, QuestionResults, Stopping

_REPORTED = (*range(1, 11), 12, 15, 20, 25, 30, 40, 60, 80)  # numbers of repetitions

Ended = Answer | Drop[Trial]  # a trial's last outcome


class Guess(NamedTuple):
    """The best candidate at some point of a question."""

    right: bool
    trials: int  # shown by then, whether or not they could be used
    seconds: float


class Replayed(NamedTuple):
    decided: Decided
    after_each: list[Guess]  # repetition; the last may be incomplete
    pause: float | None  # seconds from its last trial's answer to the next cued question's first stimulus


class CuedQuestions:
    """Gathers one recording's outcomes, question by question."""

    def __init__(self) -> None:
        self._trials: dict[Question, list[Ended]] = defaultdict(list)
        self._finals: dict[int, DecisionState] = {}

    def add(self, outcome: Outcome) -> None:
        if isinstance(outcome, DecisionState):
            if outcome.decision.final:
                self._finals[outcome.decision.question] = outcome
            return
        question, has_ended = outcome.trial.question, isinstance(outcome, Drop) or outcome.final
        if has_ended and question and question.cue is not None:
            self._trials[question].append(outcome)

    def replay(self, scorer: Scorer) -> Iterator[Replayed]:
        """Call when the recording has ended. A question that showed nothing is left out."""
        questions = sorted(self._trials, key=lambda question: question.number)
        for question, following in pairwise([*questions, None]):
            assert question
            asked = _Asked(question, self._trials[question], scorer)
            pause = None
            if following:
                next_onset = min(ended.trial.onset for ended in self._trials[following])
                pause = max(next_onset - asked.end, 0.0)
            yield Replayed(asked.decided(self._finals[question.number]), list(asked.after_each_repetition()), pause)


class _Asked:
    """One question, with all its trials."""

    def __init__(self, question: Question, trials: list[Ended], scorer: Scorer) -> None:
        answered_by = (ended.scorer for ended in trials if isinstance(ended, Answer))
        self._question, self._scorer = question, next(answered_by, scorer)
        self._trials = sorted(trials, key=lambda ended: ended.trial.number)
        self._window = scorer.model.contract.windows_ms[-1] / 1000
        self._start, self.end = self._trials[0].trial.onset, self._trials[-1].trial.onset + self._window
        self._candidates = self._list_candidates()

    def decided(self, final: DecisionState) -> Decided:
        decision = final.decision
        numbers = [ended.trial.number for ended in self._trials]
        n_shown = numbers.index(final.answer.trial.number) + 1 if final.answer else len(numbers)
        choice = self._choice([each.id for each in decision.top], [each.p for each in decision.top], n_shown)
        best = decision.top[0] if decision.trials else None
        assert decision.cue is not None
        return Decided(
            cue=decision.cue,
            answer=best.id if best else None,
            p=best.p if best else None,
            right=choice.right,
            sure=decision.sure,
            trials=choice.trials,
            seconds=choice.seconds,
            candidates=len(self._candidates),
            answerable=decision.cue in self._candidates,
        )

    def after_each_repetition(self) -> Iterator[Guess]:
        """A repetition is one showing of the picture, or as many flashes as there are candidates."""
        is_attention = self._scorer.model.attention
        evidence = WhichAttended(self._question) if is_attention else WhichPicture(self._question)
        per_repetition = len(self._candidates) if is_attention else 1
        n_flashes = n_repetitions = 0
        for n_shown, ended in enumerate(self._trials, 1):
            if isinstance(ended, Answer) and ended.familiar:
                evidence.add(ended)
            n_flashes += len(self._flashed_by(ended)) if is_attention else 1
            is_last = n_shown == len(self._trials)
            if is_last or n_flashes >= (n_repetitions + 1) * per_repetition:
                n_repetitions += 1
                ids, _, p = evidence.posterior(self._scorer, 1.0, 2)
                yield self._choice(ids, p.tolist(), n_shown)

    def _choice(self, ids: Sequence[str], p: Sequence[float], n_shown: int) -> Guess:
        """From the best candidates' `ids` and `p`. A tie counts against the model."""
        is_tie = len(p) > 1 and p[0] == p[1]
        is_right = bool(ids) and parse(ids[0]).id == self._question.cue and not is_tie
        return Guess(is_right, n_shown, self._trials[n_shown - 1].trial.onset + self._window - self._start)

    def _list_candidates(self) -> Collection[str]:
        declared, gallery = self._question.candidates, self._scorer.gallery
        if self._scorer.model.attention:
            return set(declared or (id_ for ended in self._trials for id_ in self._flashed_by(ended)))
        rows = self._scorer.rows_of(declared)
        return gallery.rows if rows is None else {parse(gallery.ids[row]).id for row in rows}

    @staticmethod
    def _flashed_by(ended: Ended) -> tuple[str, ...]:
        return flashed(ended.trial.marker) if ended.trial.marker else ()


def summarise_questions(replayed: Sequence[Replayed], confidence: float) -> QuestionResults | None:
    """None if no question's cue was among its candidates."""
    answerable = [each for each in replayed if each.decided.answerable]
    if not answerable:
        return None
    decisions = [each.decided for each in answerable]
    pauses = [each.pause for each in answerable if each.pause is not None]
    pause = float(np.median(pauses)) if pauses else None
    sure = [each for each in decisions if each.sure]

    def stopping(repetitions: int | None, choices: Sequence[Guess]) -> Stopping:
        return _stopping(repetitions, choices, decisions, pause)

    usual = int(np.median([len(each.after_each) for each in answerable]))
    fixed = [
        stopping(k, [each.after_each[:k][-1] for each in answerable])  # a shorter question answers at its end
        for k in [*(k for k in _REPORTED if k < usual), usual]
    ]
    return QuestionResults(
        confidence=confidence,
        n=len(decisions),
        chance=float(np.mean([1 / each.candidates for each in decisions])),
        undecided=1 - len(sure) / len(decisions),
        right_when_sure=metrics.wilson(sum(each.right for each in sure), len(sure)) if sure else None,
        seconds_to_decision=float(np.median([each.seconds for each in sure])) if sure else None,
        pause=pause,
        when_sure=stopping(None, [Guess(each.right, each.trials, each.seconds) for each in decisions]),
        fixed=fixed,
        each=[each.decided for each in replayed],
    )


def _stopping(
    repetitions: int | None, choices: Sequence[Guess], decisions: Sequence[Decided], pause: float | None
) -> Stopping:
    accuracy = metrics.wilson(sum(choice.right for choice in choices), len(choices))
    seconds = float(np.mean([choice.seconds for choice in choices]))
    bits = metrics.wolpaw_bits(accuracy.value, 1 / float(np.mean([1 / each.candidates for each in decisions])))
    is_sure = [each.sure and each.trials <= choice.trials for each, choice in zip(decisions, choices, strict=True)]
    return Stopping(
        repetitions=repetitions,
        accuracy=accuracy,
        trials=float(np.mean([choice.trials for choice in choices])),
        seconds=seconds,
        sure_by_then=float(np.mean(is_sure)),
        bits_per_minute=60 * bits / seconds,
        bits_per_minute_with_pauses=None if pause is None else 60 * bits / (seconds + pause),
    )
