"""How whitened epochs become scores, and scores probabilities. Everything scores here, and nothing here sees a marker.

score of candidate j = Σ over modalities m of weight[m] × embedding[m] · target[m][j], as `gallery` computes it
p = softmax(scale × score)
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from torch import Tensor

from cogstream.decoder.experts.own import OwnExpert
from cogstream.decoder.model import Model
from cogstream.decoder.preprocessing.filters import Signal
from cogstream.decoder.runtime.device import graphed
from cogstream.decoder.runtime.settings import Settings
from cogstream.decoder.runtime.tensors import subsample
from cogstream.decoder.scoring.calibration import COVERAGE, Confidence
from cogstream.decoder.scoring.gallery import Floats, Gallery, Scores, Targets, gallery_for
from cogstream.decoder.stimuli import Stimuli, same_space
from cogstream.stream.errors import InputError

__all__ = ["Floats", "Ranking", "Rows", "Scorer", "Scores", "best_first", "shared_modalities", "softmax"]

Rows = NDArray[np.intp]

_MOST_THREADS = 4  # one trial is too little work for more
_LARGE_GALLERY = 2**21  # entries × features; more no longer fit in a core's cache
_LEAST_OUT_OF_GALLERY = 20  # training stimuli; fewer are no sample of all other pictures
_SORT_WHOLE = 1000  # up to this many scores, sorting them all is quicker than selecting the best


class Ranking(NamedTuple):
    """One answer: a score and a probability for each candidate."""

    gallery: Stimuli
    rows: Rows | None  # the candidates' rows in the gallery, in order; None for all of it
    scores: Floats
    p: NDArray[np.float64]
    confidence: Confidence

    @property
    def shortlist_size(self) -> int:
        """How far down the ranking it takes to reach every candidate whose p reaches the threshold."""
        likely = self.scores[self.p >= self.confidence.threshold]
        return int(np.count_nonzero(self.scores >= likely.min())) if len(likely) else 1

    @property
    def flags(self) -> list[str]:
        """The flags that concern the probabilities."""
        return ["extrapolated"] if self.confidence.extrapolated else []

    def place_of(self, id_: str) -> int | None:
        """Where the candidate `id_` stands in `scores` and `p`, if it is one."""
        row = self.gallery.rows.get(id_)
        if row is None or self.rows is None:
            return row
        places = np.flatnonzero(self.rows == row)
        return int(places[0]) if len(places) else None

    def rows_at(self, places: Rows) -> Rows:
        """The gallery rows of the candidates at these `places`."""
        return places if self.rows is None else self.rows[places]

    def rank_of(self, place: int) -> int:
        """The rank of the candidate at `place`, from 1. A tie counts against it."""
        return int(np.count_nonzero(self.scores >= self.scores[place]))


def softmax(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    """As SciPy's, but twice as fast, and with no import to slow the start of `serve`."""
    return torch.from_numpy(logits).softmax(-1).numpy()


def best_first(scores: NDArray[np.floating], count: int) -> Rows:
    """The places of the `count` highest of `scores`."""
    if len(scores) <= max(_SORT_WHOLE, count):
        return scores.argsort()[: -count - 1 : -1]
    best = scores.argpartition(-count)[-count:]
    return np.asarray(best[scores[best].argsort()[::-1]])


class Scorer:
    """A model with a gallery, on a device. `window` counts the model's windows, and -1 is the final one."""

    @torch.inference_mode()
    def __init__(self, model: Model, gallery: Stimuli, device: torch.device) -> None:
        self.model, self.gallery, self.device = model, gallery, device
        self.modalities = shared_modalities(model, gallery)
        fusions = [next(f for f in window if f.modalities == self.modalities) for window in model.fusions]
        self._weights = [dict(zip(self.modalities, fusion.weights, strict=True)) for fusion in fusions]
        self.confidence: Callable[[int, int, int], Confidence] = lru_cache(1024)(
            lambda window, repetitions, size: fusions[window].confidence(repetitions, size)
        )
        for repetitions in range(1, Settings.pool + 1):  # so that no pooled answer waits for an interpolation
            self.confidence(-1, repetitions, len(gallery))
        self.log_prior = _log_prior(model, gallery)
        self._ensembles = [
            ensemble if device.type == "cpu" else copy.deepcopy(ensemble).to(device) for ensemble in model.blends
        ]
        self._galleries = [self._ready(window, gallery) for window in range(len(self._ensembles))]
        out_of_gallery = _out_of_gallery(model, gallery)
        self._out_of_gallery = self._ready(-1, out_of_gallery) if out_of_gallery else None
        self._has_own = [any(isinstance(m.expert, OwnExpert) for m in ensemble.members) for ensemble in model.blends]
        self._paths = [self._path(window) for window in range(len(self._ensembles))]

    @property
    def has_large_gallery(self) -> bool:
        """Whether most of an answer's time goes to reading the gallery."""
        return len(self.gallery) * sum(self._ensembles[-1].widths) >= _LARGE_GALLERY

    @property
    def threads(self) -> int:
        """How many of torch's threads an answer should use. Light work ends before another thread would wake."""
        if (self.model.heavy or self.has_large_gallery) and self.device.type == "cpu":
            return min(torch.get_num_threads(), _MOST_THREADS)
        return 1

    def on_few_threads(self) -> AbstractContextManager[object]:
        """A block in which torch has `threads` and NumPy one. On a busy PC, more would only wait for each other."""
        limit: AbstractContextManager[object] = _thread_pools().limit(limits={"blas": 1, "openmp": self.threads})
        return limit

    @torch.inference_mode()
    def score(self, window: int, signals: Signal) -> Scores:
        """Score whitened `signals`, (n, picks, times). A lab's own expert that fails on one counts for nothing."""
        features, product = self._paths[window](torch.from_numpy(signals).to(self.device))
        scores = self._galleries[window].scores(features.numpy(force=True), product.numpy(force=True))
        if self._has_own[window]:
            scores.expert_failed[:] = np.isnan(scores.features).any(axis=1)
            np.nan_to_num(scores.features, copy=False)
        return scores

    def score_features(self, window: int, features: Floats) -> Scores:
        """Score the experts' `features`, (n, width), such as the mean over several trials."""
        return self._score_in(self._galleries[window], features)

    def score_out_of_gallery(self, features: Floats) -> Floats | None:
        """The final window's fused scores for a sample of pictures outside the gallery, if training showed some."""
        if self._out_of_gallery is None:
            return None
        return self._score_in(self._out_of_gallery, features).fused

    @torch.inference_mode()
    def embeddings(self, window: int, features: Floats) -> dict[str, Floats]:
        """Each modality's embeddings, from the experts' `features`."""
        embeddings = self._ensembles[window].embeddings(torch.from_numpy(features).to(self.device))
        return {modality: rows.numpy(force=True) for modality, rows in embeddings.items()}

    def rank(
        self,
        window: int,
        fused: Floats,
        *,
        repetitions: int = 1,
        rows: Rows | None = None,
        inverse_temperature: float = 1.0,
    ) -> Ranking:
        """The answer among `rows` from one epoch's `fused` scores.

        An `inverse_temperature` under 1 shrinks p toward the classes' frequencies, and at 0 every candidate is as
        likely. It changes no score, and so no order.
        """
        among = slice(None) if rows is None else rows
        scores = fused[among]
        confidence = (
            self.confidence(window, repetitions, len(scores)) if inverse_temperature else Confidence(0.0, 0.0, False)
        )
        if inverse_temperature in (0, 1):
            p = softmax(np.multiply(scores, confidence.scale, dtype=np.float64))
            return Ranking(self.gallery, rows, scores, p, confidence)
        log_prior = self.log_prior[among]
        p = softmax(inverse_temperature * confidence.scale * (scores - log_prior).astype(np.float64) + log_prior)
        return Ranking(self.gallery, rows, scores, p, confidence._replace(threshold=_covering(p)))

    def rows_of(self, candidates: Sequence[str] | None) -> Rows | None:
        """The gallery rows of `candidates`. None stands for the whole gallery.

        Unknown ids are passed over, unless that would leave the answer no choice.
        """
        if candidates is None or self.model.attention:
            return None
        rows = [self.gallery.rows[id_] for id_ in candidates if id_ in self.gallery.rows]
        if len(rows) < min(len(candidates), 2):
            return None
        return np.array(rows)

    def _ready(self, window: int, stimuli: Stimuli) -> Gallery:
        targets = Targets(stimuli, self.model.adapters, self._weights[window], self.device)
        return gallery_for(self._ensembles[window], targets)

    @torch.inference_mode()
    def _score_in(self, gallery: Gallery, features: Floats) -> Scores:
        product = gallery.product(torch.from_numpy(features).to(self.device))
        return gallery.scores(features, product.numpy(force=True))

    def _path(self, window: int) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """One window's way from signals to scores, warmed up, and on CUDA one graph for a single trial."""
        ensemble, contract = self._ensembles[window], self.model.contract
        features_of, gallery = ensemble.fast_features(), self._galleries[window]

        def experts(signals: Tensor) -> tuple[Tensor, Tensor]:
            features = features_of(signals)
            return features, gallery.product(features.nan_to_num() if self._has_own[window] else features)

        shape = (1, len(contract.picks), contract.n_times(contract.windows_ms[window]))
        example = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(self.device)
        experts(example)
        is_graphable = all(member.expert.graphable for member in ensemble.members)
        return graphed(experts, example) if is_graphable else experts


def _out_of_gallery(model: Model, gallery: Stimuli) -> Stimuli | None:
    """A sample of the training stimuli that are not in `gallery`, if there are enough."""
    rows = [row for id_, row in model.stimuli.rows.items() if id_ not in gallery.rows]
    if len(rows) < _LEAST_OUT_OF_GALLERY:
        return None
    return model.stimuli.take(subsample(rows, at_most=500))


def _covering(p: NDArray[np.float64]) -> float:
    """The highest threshold whose shortlist holds `COVERAGE` of `p`."""
    falling = np.sort(p)[::-1]
    return float(falling[np.searchsorted(falling.cumsum(), COVERAGE)])


def _log_prior(model: Model, gallery: Stimuli) -> Floats:
    """For each entry of `gallery`, the part of its score that is only its frequency in training."""
    if not model.log_prior:
        return np.zeros(len(gallery), np.float32)
    return gallery.targets[next(iter(model.dims))] @ np.array(model.log_prior, np.float32)


def shared_modalities(model: Model, gallery: Stimuli) -> list[str]:
    """The modalities that both have, once it is sure that they mean the same in both."""
    shared = [modality for modality in model.dims if modality in gallery.targets]
    if not shared:
        fix = "It was trained on classes: leave out --gallery" if model.has_classes else "Use `embed --like MODEL`"
        raise InputError(f"The gallery has {', '.join(gallery.targets)} and the model {', '.join(model.dims)}. {fix}.")
    fix = "Make the gallery with `cogstream embed --like MODEL`."
    for modality in shared:
        width, wanted = gallery.targets[modality].shape[1], model.dims[modality]
        if width != wanted:
            raise InputError(f"The gallery's {modality} embeddings are {width} wide and the model's {wanted}. {fix}")
        theirs, ours = gallery.sources.get(modality), model.sources.get(modality)
        if not same_space(modality, theirs, ours):
            raise InputError(
                f"The gallery's {modality} embeddings come from {theirs} and the model's from {ours}. {fix}"
            )
    return shared


@cache
def _thread_pools() -> ThreadpoolController:
    """Finding the libraries takes milliseconds, and limiting them microseconds."""
    return ThreadpoolController()
