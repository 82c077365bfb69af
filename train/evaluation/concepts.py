"""Single trials by what they show: each concept's or class's accuracy, and what it is taken for."""

from collections import Counter, defaultdict
from functools import cache

import numpy as np

from cogstream.train.evaluation import metrics
from cogstream.train.evaluation.results import ConceptAccuracy, ConceptLevel
from cogstream.train.evaluation.trials import Predictions


def by_concept(predictions: Predictions) -> list[ConceptAccuracy]:
    """The final window's answers, for each concept or class that was shown, in the order of their names."""
    concepts = predictions.scorer.gallery.concepts
    answered, hits = defaultdict[str, Counter[str]](Counter), defaultdict[str, list[bool]](list)
    for each in predictions.scored:
        judged = each.windows[-1].judged
        answered[concepts[each.truth]][concepts[judged.best]] += 1
        hits[concepts[each.truth]].append(judged.rank == 1)
    return [
        ConceptAccuracy(name, len(hits[name]), float(np.mean(hits[name])), dict(answered[name].most_common()))
        for name in sorted(hits)
    ]


def concept_level(predictions: Predictions) -> ConceptLevel | None:
    """How often the best picture is of the right concept. None if that is top-1 itself, or there is one concept."""
    scorer, truth = predictions.scorer, predictions.truth
    names, concepts = np.unique(scorer.gallery.concepts, return_inverse=True)
    if len(names) in (1, len(scorer.gallery)):
        return None

    @cache
    def share(concept: int, candidates: tuple[str, ...] | None) -> float:
        """How often a guess among the `candidates` is of `concept`."""
        rows = scorer.rows_of(candidates)
        return float(np.mean((concepts if rows is None else concepts[rows]) == concept))

    hits = concepts[[each.windows[-1].judged.best for each in predictions.scored]] == concepts[truth]
    guessing = float(np.mean([share(concepts[each.truth], each.trial.candidates) for each in predictions.scored]))
    return ConceptLevel(
        concepts=len(names),
        top1=metrics.proportion(hits, truth),
        balanced_accuracy=metrics.balanced_accuracy(hits, concepts[truth]),
        chance=metrics.chance(concepts[truth], 1 / guessing),
    )
