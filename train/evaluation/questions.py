"""Cued questions: what the pipeline decided, beside what fixed numbers of repetitions would have answered.

A question's time runs from its first stimulus to the end of the final window of the last trial that its answer used.
A repetition is one showing of the picture, or one whole round of flashes: 12 for the rows and columns of a 6 × 6 grid.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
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

_REPORTED = (*range(1, 11), 12, 15, 20, 25, 30, 40, 60, 80)  # numbers of repetitions, sparser as accuracy levels off

Ended = Answer | Drop[Trial]  # a trial's last outcome


class Guess(NamedTuple):
    """The best candidate at some point of a question."""

    right: bool
    decided: bool  # whether it counts as an answer
    trials: int  # shown by then, whether or not they could be used
    seconds: float


class Replayed(NamedTuple):
    """One cued question."""

    decided: Decided
    after_each: list[Guess]  # whole repetition
    pause: float | None  # seconds from its last trial's answer to the next cued question's first stimulus


def replay(outcomes: Sequence[Outcome], scorer: Scorer) -> Iterator[Replayed]:
    """The cued questions of one recording, from its decisions and the last outcomes of their trials."""
    finals = {each.decision.question: each for each in outcomes if isinstance(each, DecisionState)}
    asked, flashes = defaultdict[Question, list[Ended]](list), defaultdict[object, set[tuple[str, ...]]](set)
    for ended in sorted((e for e in outcomes if not isinstance(e, DecisionState)), key=lambda e: e.trial.number):
        assert ended.trial.question and ended.trial.marker
        asked[ended.trial.question].append(ended)
        flashes[ended.trial.question.candidates].add(tuple(sorted(flashed(ended.trial.marker))))
    next_onsets = [trials[0].trial.onset for trials in asked.values()][1:]
    for (question, trials), next_onset in zip(asked.items(), [*next_onsets, None], strict=False):
        groups = flashes[question.candidates]
        ids = {id_ for group in groups for id_ in group}
        if scorer.model.attention:  # where the groups are dealt anew in each round, a round has a flash for each id
            candidates, round_length = set(question.candidates or ids), max(1, min(len(groups), len(ids)))
        else:
            candidates, round_length = _pictures_among(question, scorer), 1
        seconds = [
            each.trial.onset - trials[0].trial.onset + scorer.model.contract.windows_ms[-1] / 1000 for each in trials
        ]
        yield Replayed(
            _decided(finals[question.number], trials, seconds, candidates),
            list(_guesses(question, trials, seconds, round_length, scorer)),
            None if next_onset is None else max(next_onset - trials[0].trial.onset - seconds[-1], 0.0),
        )


def _pictures_among(question: Question, scorer: Scorer) -> set[str]:
    rows, ids = scorer.rows_of(question.candidates), list(scorer.gallery.rows)
    return set(ids) if rows is None else {ids[row] for row in rows}


def _decided(final: DecisionState, trials: list[Ended], seconds: list[float], candidates: Collection[str]) -> Decided:
    decision = final.decision
    last = [each.trial.number for each in trials].index(final.answer.trial.number) if final.answer else len(trials) - 1
    best = decision.top[0] if decision.trials else None
    return Decided(
        question=decision.question,
        cue=str(decision.cue),
        answer=best.id if best else None,
        p=best.p if best else None,
        right=_is_right([each.id for each in decision.top], [each.p for each in decision.top], decision.cue),
        sure=decision.sure,
        trials=last + 1,
        seconds=seconds[last],
        candidates=len(candidates),
        answerable=decision.cue in candidates,
    )


def _guesses(
    question: Question, trials: list[Ended], seconds: list[float], round_length: int, scorer: Scorer
) -> Iterator[Guess]:
    """The best candidate after each repetition, from the same evidence that a decision has."""
    evidence = WhichAttended(question) if scorer.model.attention else WhichPicture(question)
    for n_shown, ended in enumerate(trials, 1):
        if isinstance(ended, Answer) and ended.familiar:
            evidence.add(ended)
            scorer = ended.scorer
        if n_shown % round_length == 0:
            ids, _, p = evidence.posterior(scorer, 1.0, 2)
            yield Guess(_is_right(ids, p.tolist(), question.cue), evidence.trials > 0, n_shown, seconds[n_shown - 1])


def _is_right(ids: Sequence[str], p: Sequence[float], cue: str | None) -> bool:
    """From the best candidates' `ids` and `p`. A tie counts against the model."""
    return bool(ids) and parse(ids[0]).id == cue and not (len(p) > 1 and p[0] == p[1])


def summarise_questions(replayed: Sequence[Replayed], confidence: float) -> QuestionResults | None:
    """The figures for questions that were decided at `confidence`. None if no cue was among its candidates.

    Fixed numbers of repetitions go only as far as the shortest question. If the presenter stopped each question once
    it was sure, those that went on are the hard ones, and those that stopped did so at their luckiest.
    """
    answerable = [each for each in replayed if each.decided.answerable]
    if not answerable:
        return None
    decisions = [each.decided for each in answerable]
    pauses = [each.pause for each in answerable if each.pause is not None]
    pause = float(np.median(pauses)) if pauses else None
    sure = [each for each in decisions if each.sure]
    # A recording may end in the middle of its last question. Unless that was sure, it says nothing about stopping.
    complete = [each for each in answerable if each.pause is not None or each.decided.sure] or answerable
    shortest = min(len(each.after_each) for each in complete)
    fixed = [
        _stopping(
            k, [(each.decided, each.after_each[k - 1]) for each in answerable if len(each.after_each) >= k], pause
        )
        for k in range(1, shortest + 1)
        if k in _REPORTED or k == shortest
    ]
    return QuestionResults(
        confidence=confidence,
        n=len(decisions),
        chance=float(np.mean([1 / each.candidates for each in decisions])),
        undecided=1 - len(sure) / len(decisions),
        right_when_sure=metrics.wilson(sum(each.right for each in sure), len(sure)) if sure else None,
        seconds_to_decision=float(np.median([each.seconds for each in sure])) if sure else None,
        pause=pause,
        when_sure=_stopping(None, [(d, Guess(d.right, d.sure, d.trials, d.seconds)) for d in decisions], pause),
        fixed=fixed,
        each=[each.decided for each in replayed],
    )


def _stopping(repetitions: int | None, questions: Sequence[tuple[Decided, Guess]], pause: float | None) -> Stopping:
    """The figures of one rule, from each question's decision and the guess that the rule would take."""
    guesses = [guess for _, guess in questions]
    hits = [guess.right for guess in guesses if guess.decided]
    size = 1 / float(np.mean([1 / decided.candidates for decided, _ in questions]))
    bits = metrics.wolpaw_bits(float(np.mean(hits)), size) * len(hits) / len(guesses) if hits else 0.0
    seconds = float(np.mean([guess.seconds for guess in guesses]))
    return Stopping(
        repetitions=repetitions,
        accuracy=metrics.wilson(sum(guess.right for guess in guesses), len(guesses)),
        right=sum(hits),
        wrong=len(hits) - sum(hits),
        undecided=len(guesses) - len(hits),
        trials=float(np.mean([guess.trials for guess in guesses])),
        seconds=seconds,
        sure_by_then=float(np.mean([decided.sure and decided.trials <= guess.trials for decided, guess in questions])),
        bits_per_minute=60 * bits / seconds,
        bits_per_minute_with_pauses=None if pause is None else 60 * bits / (seconds + pause),
    )
