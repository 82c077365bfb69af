"""What decoding gives for a trial, and the `concepts` and `dropped` messages that say it."""

from typing import NamedTuple

from msgspec import UNSET

from cogstream.decoder.preprocessing.preprocessor import Prepared
from cogstream.decoder.preprocessing.repair import UNFAMILIAR
from cogstream.decoder.scoring.scorer import Floats, Ranking, Scorer, Scores, best_first
from cogstream.decoder.stimuli import label_of
from cogstream.stream.messages import Candidate, Concepts, Dropped, Pooled, Shown
from cogstream.stream.timing.epocher import Drop
from cogstream.stream.timing.trials import Trial

MAX_SHORTLIST = 200  # ids in a message: the whole of THINGS-EEG2's test gallery
UNRELIABLE, EXPERT_FAILED = "unreliable", "expert-failed"


class Repeated(NamedTuple):
    """The answer from a trial and the earlier repetitions of its stimulus."""

    repetitions: int
    features: Floats  # (width,)
    ranking: Ranking


class Answer(NamedTuple):
    """What decoding gives for one window of one trial."""

    trial: Trial
    window: int
    final: bool
    scorer: Scorer
    prepared: Prepared
    scores: Scores  # of this trial alone: one row
    ranking: Ranking
    unreliable: bool = False
    pooled: Repeated | None = None

    @property
    def familiar(self) -> bool:
        """Whether the epoch is enough like training's to count as evidence."""
        return UNFAMILIAR not in self.prepared.whitened.flags

    @property
    def flags(self) -> list[str]:
        """The message's flags."""
        flags = list(self.prepared.whitened.flags)
        if self.trial.marker is None:
            flags.append("unlocked")
        if self.scores.expert_failed[0]:
            flags.append(EXPERT_FAILED)
        return flags + _doubts(self.ranking, self.unreliable)

    @property
    def truth(self) -> str | None:
        """The id that the markers say is right, if they do. It is looked up after ranking."""
        return label_of(self.trial, self.scorer.model.contract.labelling, self.scorer.gallery.rows)


def concepts_message(answer: Answer, top_k: int, latency_ms: float = 0.0) -> Concepts:
    """The `concepts` message of `answer`, with its `top_k` best candidates."""
    trial, marker = answer.trial, answer.trial.marker
    top, shortlist, shortlist_size = _listed(answer.ranking, top_k)
    if marker is None:  # the probabilities were fitted on epochs that are locked to an onset
        top, shortlist, shortlist_size = [Candidate(c.id, c.concept, c.score, None) for c in top], [], 0
    pooled = None
    if repeated := answer.pooled:
        listed = (top, shortlist, shortlist_size) if repeated.repetitions == 1 else _listed(repeated.ranking, top_k)
        flags = _doubts(repeated.ranking, answer.unreliable)
        pooled = Pooled(repeated.repetitions, listed[0], listed[1], flags, listed[2])
    return Concepts(
        session=trial.session.number,
        trial=trial.number,
        marker=marker.id if marker else None,
        tag=marker.tag if marker else None,
        onset=trial.onset,
        window_ms=answer.scorer.model.contract.windows_ms[answer.window],
        final=answer.final,
        top=top,
        experts=_best_by_modality(answer, top_k),
        shortlist=shortlist,
        shortlist_size=shortlist_size,
        flags=answer.flags,
        latency_ms=latency_ms,
        shown=_shown(answer),
        pooled=pooled or UNSET,
    )


def dropped_message(drop: Drop[Trial]) -> Dropped:
    """The `dropped` message of a trial that gets no answer."""
    trial, marker = drop.trial, drop.trial.marker
    return Dropped(
        session=trial.session.number,
        trial=trial.number,
        marker=marker.id if marker else None,
        tag=marker.tag if marker else None,
        onset=trial.onset,
        reason=drop.reason,
    )


def _doubts(ranking: Ranking, unreliable: bool) -> list[str]:
    return [*ranking.flags, UNRELIABLE] if unreliable else ranking.flags


def _listed(ranking: Ranking, top_k: int) -> tuple[list[Candidate], list[str], int]:
    """The top candidates and the shortlist, both best first, and the shortlist's size before it was cut."""
    ids, concepts, size = ranking.gallery.ids, ranking.gallery.concepts, ranking.shortlist_size
    n_listed = min(size, MAX_SHORTLIST)
    places = best_first(ranking.scores, max(top_k, n_listed))
    rows, best = ranking.rows_at(places).tolist(), places[:top_k]
    top = [
        Candidate(ids[row], concepts[row], score, p)
        for row, score, p in zip(rows, ranking.scores[best].tolist(), ranking.p[best].tolist(), strict=False)
    ]
    return top, [ids[row] for row in rows[:n_listed]], size


def _best_by_modality(answer: Answer, top_k: int) -> dict[str, list[str]]:
    ranking, scores = answer.ranking, answer.scores.by_modality[0]
    if ranking.rows is not None:
        scores = scores[:, ranking.rows]
    ids = ranking.gallery.ids
    return {
        modality: [ids[row] for row in ranking.rows_at(best_first(own, top_k)).tolist()]
        for modality, own in zip(answer.scorer.modalities, scores, strict=True)
    }


def _shown(answer: Answer) -> Shown | None:
    ranking, truth = answer.ranking, answer.truth
    place = None if truth is None else ranking.place_of(truth)
    if truth is None or place is None:
        return None
    row = ranking.gallery.rows[truth]
    return Shown(ranking.gallery.ids[row], ranking.gallery.concepts[row], ranking.rank_of(place), len(ranking.scores))
