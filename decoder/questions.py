"""One answer from many trials: which picture is this, or which candidate does the person attend to?

Each candidate has a log-likelihood ratio against "it is not this one", from the mean of its trials, as `Accumulation`
describes. Beside the candidates there is always "none of them", whose ratio is 0. So a decision is sure only if its
candidate beats both the others and nothing at all. A cue is passed on, and never looked at.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cogstream.decoder.outputs import Answer
from cogstream.decoder.runtime.settings import Settings
from cogstream.decoder.scoring.pooling import Evidence, score_evidence, to_pool
from cogstream.decoder.scoring.scorer import Floats, Scorer, best_first, softmax
from cogstream.decoder.stimuli import ATTENDED, IGNORED
from cogstream.stream.messages import Choice, Decision
from cogstream.stream.timing.experiment import Question, flashed

NONE_OF_THEM = 0.2  # the prior probability that the answer is no candidate; people do look away
_UNSEEN = 100  # candidates that may be yet to flash, while none was declared and none has flashed twice
_MAX_FLASHED = 10_000  # different ids in a question, which bounds its memory


class DecisionState(NamedTuple):
    """A question after one more trial, or at its close."""

    decision: Decision
    answer: Answer | None = None  # the trial that brought it here
    features: Floats | None = None  # of a picture's pooled trials


class Posterior(NamedTuple):
    """The best candidates of a question, best first."""

    ids: list[str]
    concepts: list[str]
    p: NDArray[np.float64]  # what it lacks of 1 is for none of them


class WhichPicture:
    """Every trial shows the same unknown stimulus."""

    def __init__(self, question: Question) -> None:
        self._candidates, self._evidence = question.candidates, Evidence()
        self.trials = 0
        self.features: Floats | None = None

    def add(self, answer: Answer) -> None:
        """Take a final answer."""
        self._candidates = answer.trial.candidates
        self._evidence.add(to_pool(answer.scorer, answer.prepared.whitened.signal, answer.scores.features[0]))
        self.trials += 1

    def posterior(self, scorer: Scorer, inverse_temperature: float, top_k: int) -> Posterior:
        """The best `top_k`. The rest of the gallery, and a stimulus outside it, share the prior of none."""
        gallery, rows = scorer.gallery, scorer.rows_of(self._candidates)
        rows = np.arange(len(gallery)) if rows is None else rows
        ratios = self._ratios(scorer, inverse_temperature, len(rows)) if self.trials else np.zeros(len(gallery))
        n_others = len(gallery) - len(rows)
        outside = NONE_OF_THEM / 2 if n_others else NONE_OF_THEM
        priors = np.full(len(gallery), (NONE_OF_THEM - outside) / max(n_others, 1))
        priors[rows] = (1 - NONE_OF_THEM) / len(rows)
        p = _posterior(ratios, priors, outside)
        best = rows[best_first(ratios[rows], top_k)]
        return Posterior([gallery.ids[row] for row in best], [gallery.concepts[row] for row in best], p[best])

    def _ratios(self, scorer: Scorer, inverse_temperature: float, size: int) -> NDArray[np.float64]:
        """Each entry's log-likelihood ratio against a stimulus outside the gallery.

        That one's likelihood is the mean over the training pictures, which are a sample of all others. Where there are
        none to spare, it is that of a score at the model's decision offset.
        """
        scores, accumulation = score_evidence(scorer, -1, [self._evidence]), scorer.model.accumulation
        self.features = scores.features[0]
        slope = inverse_temperature * scorer.confidence(-1, 1, size).scale * accumulation.gain(self.trials)
        logits = slope * (scores.fused[0] - scorer.log_prior).astype(np.float64)
        others = scorer.score_out_of_gallery(scores.features)
        if others is not None:
            as_if_new = slope * others[0].astype(np.float64) / _edge_of_training(scorer)
            outside = np.logaddexp.reduce(as_if_new) - np.log(others.size)
        else:
            outside = np.median(logits) if accumulation.bar is None else slope * accumulation.bar
        return np.asarray(logits - outside)


@lru_cache(1)
def _edge_of_training(scorer: Scorer) -> float:
    """How many times more widely the training pictures score than the gallery's, on noise.

    Experts that were fitted to few pictures answer in the span of those, which then outscore any new one.
    """
    contract = scorer.model.contract
    shape = (24, len(contract.picks), contract.n_times(contract.windows_ms[-1]))
    scores = scorer.score(-1, np.random.default_rng(0).standard_normal(shape, np.float32))
    others = scorer.score_out_of_gallery(scores.features)
    assert others is not None
    of_training, of_gallery = (float(each.var(axis=0).mean()) for each in (others, scores.fused))
    return math.sqrt(of_training / of_gallery) if of_training > of_gallery > 0 else 1.0


class WhichAttended:
    """Each trial flashes some candidates, and is evidence for or against those only."""

    features = None

    def __init__(self, question: Question) -> None:
        self._candidates = question.candidates
        self._evidence: dict[str, Evidence] = {}
        self._margins: dict[str, float] = {}  # attended less ignored, in the mean of a candidate's trials
        self.trials = 0

    def add(self, answer: Answer) -> None:
        """Take a final answer."""
        assert answer.trial.marker
        self._candidates = answer.trial.candidates
        scorer, ids = answer.scorer, flashed(answer.trial.marker)
        if not ids or len(self._evidence) > _MAX_FLASHED:
            return
        evidence = [self._evidence.setdefault(id_, Evidence()) for id_ in ids]
        for each in evidence:
            each.add(to_pool(scorer, answer.prepared.whitened.signal, answer.scores.features[0]))
        scores = score_evidence(scorer, -1, evidence).fused - scorer.log_prior
        margins = scores[:, scorer.gallery.rows[ATTENDED]] - scores[:, scorer.gallery.rows[IGNORED]]
        self._margins.update(zip(ids, margins.tolist(), strict=True))
        self.trials += 1

    def posterior(self, scorer: Scorer, inverse_temperature: float, top_k: int) -> Posterior:
        """The best `top_k` of the declared candidates, or if there are none of those flashed so far.

        A key that flashes but is no candidate is as likely as one that is. If it is attended to, that is none of them.
        """
        candidates = self._candidates or tuple(self._evidence)
        ids = list(dict.fromkeys([*candidates, *self._evidence]))
        if not ids:
            return Posterior([], [], np.zeros(0))
        accumulation, scale = scorer.model.accumulation, scorer.confidence(-1, 1, 2).scale
        ratios = np.zeros(len(ids))
        for place, id_ in enumerate(ids):
            if id_ in self._evidence:
                gain = accumulation.gain(self._evidence[id_].count)
                ratios[place] = inverse_temperature * scale * gain * (self._margins[id_] - (accumulation.bar or 0.0))
        has_seen_all = self._candidates or any(each.count > 1 for each in self._evidence.values())
        prior = (1 - NONE_OF_THEM) / (len(ids) if has_seen_all else len(ids) + _UNSEEN)
        p = _posterior(ratios, np.full(len(ids), prior), 1 - prior * len(ids))
        best = best_first(ratios[: len(candidates)], top_k)
        names = [ids[place] for place in best]
        return Posterior(names, names, p[best])


def _posterior(ratios: NDArray[np.float64], priors: NDArray[np.float64], none: float) -> NDArray[np.float64]:
    """Bayes' rule, from each one's log-likelihood ratio and prior, and the prior of none of them."""
    p: NDArray[np.float64] = softmax(np.append(ratios + np.log(priors), np.log(none)))
    return p[:-1]


class Questions:
    """Gives each question one final decision: as soon as it is sure, or else when it is over."""

    def __init__(self, settings: Settings, attention: bool) -> None:
        self._settings = settings
        self._kind = WhichAttended if attention else WhichPicture
        self._open: dict[Question, WhichAttended | WhichPicture] = {}
        self._decided: set[Question] = set()

    @property
    def is_open(self) -> bool:
        """Whether some question has evidence and no decision yet."""
        return bool(self._open)

    def add(self, answer: Answer, inverse_temperature: float) -> DecisionState | None:
        """Take a final answer. An unfamiliar trial, or one on the timer, is no evidence."""
        question = answer.trial.question
        if question is None or question in self._decided:
            return None
        if question not in self._open:
            self._open[question] = self._kind(question)
        state = self._open[question]
        if answer.familiar and answer.trial.marker:
            state.add(answer)
        decision = self._decision(question, state, answer.scorer, inverse_temperature, over=False)
        if decision.final:
            del self._open[question]
            self._decided.add(question)
        return DecisionState(decision, answer, state.features)

    def close(self, question: Question, scorer: Scorer, inverse_temperature: float) -> DecisionState | None:
        """The final decision of a question that is over, unless it has had one."""
        if question in self._decided:
            self._decided.remove(question)
            return None
        state = self._open.pop(question, None) or self._kind(question)
        return DecisionState(self._decision(question, state, scorer, inverse_temperature, over=True))

    def _decision(
        self,
        question: Question,
        state: WhichAttended | WhichPicture,
        scorer: Scorer,
        inverse_temperature: float,
        over: bool,
    ) -> Decision:
        ids, concepts, p = state.posterior(scorer, inverse_temperature, self._settings.top_k)
        top = [Choice(*choice) for choice in zip(ids, concepts, p.tolist(), strict=True)]
        sure = not over and state.trials > 0 and top[0].p >= self._settings.confidence
        return Decision(
            session=question.session.number,
            question=question.number,
            tag=question.tag,
            cue=question.cue,
            trials=state.trials,
            top=top,
            sure=sure,
            final=sure or over,
        )
