"""A gallery made ready for one window's features, so that scoring a trial reads as few numbers as it can.

    score of entry j in modality m = target[m][j] · (head[m] @ features + bias[m])
    fused score of entry j = Σ over m of weight[m] × its score in m

With many entries the time goes to reading the matrices. `dense` then keeps them in float16, which moves a score by
about 0.04% of the scores' spread.
"""

from collections.abc import Callable, Mapping
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cogstream.decoder.experts.ensemble import Adapters, Ensemble
from cogstream.decoder.runtime.dense import Dense, dense, linear
from cogstream.decoder.stimuli import Stimuli

Floats = NDArray[np.float32]

_PART = 16_800  # entries in one matrix, which is first made in float32: so this bounds the memory that it takes
_PIECE = 1200  # entries that are folded at once, in the processor's cache


class Scores:
    """A row for each epoch."""

    def __init__(self, features: Floats, fused: Floats, by_modality: Callable[[], Floats]) -> None:
        self.features = features  # (n, width)
        self.fused = fused  # (n, gallery)
        self.expert_failed = np.zeros(len(fused), bool)  # whether a lab's own expert is missing from a row
        self._by_modality = by_modality

    def row(self, number: int) -> "Scores":
        """One epoch's scores."""
        rows = slice(number, number + 1)
        scores = Scores(self.features[rows], self.fused[rows], lambda: self.by_modality[rows])
        scores.expert_failed = self.expert_failed[rows]
        return scores

    @cached_property
    def by_modality(self) -> Floats:
        """(n, modalities, gallery). It is computed when it is first asked for."""
        return self._by_modality()


class Targets:
    """The entries of `stimuli` in the modalities that have `weights`, as the experts see them, on `device`."""

    def __init__(
        self, stimuli: Stimuli, adapters: Adapters, weights: Mapping[str, float], device: torch.device
    ) -> None:
        self.weights, self.device = dict(weights), device
        self._stimuli, self._adapters = stimuli, adapters

    def parts(self) -> list[range]:
        """The entries, in as many parts as have a matrix each."""
        return _split(range(len(self._stimuli)), _PART)

    def of(self, entries: range, modality: str) -> Tensor:
        """(entries, dim)."""
        rows = torch.from_numpy(self._stimuli.targets[modality][entries.start : entries.stop])
        adapted: Tensor = self._adapters({modality: rows})[modality]
        return adapted.to(self.device)


class FoldedGallery:
    """For an ensemble with heads. They are multiplied into the targets beforehand, so no embedding is ever made.

    One matrix gives the fused scores, and most uses need no more. A second gives each modality's own, except for the
    one that weighs most: its scores are what the others leave of the fused ones.
    """

    def __init__(self, ensemble: Ensemble, targets: Targets) -> None:
        self._device, self._parts, weights = targets.device, targets.parts(), targets.weights
        heaviest = max(weights, key=weights.__getitem__)
        lighter = [[modality == own for modality in weights] for own in weights if own != heaviest]
        mixing = np.array([list(weights.values()), *lighter], np.float32)  # all modalities' scores to those computed
        self._unmixing = np.linalg.inv(mixing)
        self._fused: list[Dense] = []
        self._lighter: list[Dense] = []
        for part in self._parts:
            weight, bias = _folded(ensemble, targets, part, torch.from_numpy(mixing).to(self._device))
            self._fused.append(dense(weight[0], bias[0], 1, reduced=True))
            if lighter:
                self._lighter.append(dense(weight[1:].flatten(0, 1), bias[1:].flatten(), 1, reduced=True))

    def product(self, features: Tensor) -> Tensor:
        """The part of the work that every use needs."""
        return _joined(self._fused, features)

    def scores(self, features: Floats, product: Floats) -> Scores:
        """The scores that `product` stands for."""
        return Scores(features, product, partial(self._by_modality, features, product))

    def _by_modality(self, features: Floats, fused: Floats) -> Floats:
        n_lighter = len(self._unmixing) - 1
        on_device = torch.from_numpy(features).to(self._device)
        computed = np.empty((len(fused), 1 + n_lighter, fused.shape[1]), np.float32)
        computed[:, 0] = fused
        for part, layer in zip(self._parts, self._lighter, strict=False):
            scores = layer(on_device).numpy(force=True)
            computed[:, 1:, part.start : part.stop] = scores.reshape(-1, n_lighter, len(part))
        return np.asarray(self._unmixing @ computed)


class PlainGallery:
    """For an ensemble whose features are its embeddings."""

    def __init__(self, ensemble: Ensemble, targets: Targets) -> None:
        self._ensemble, self._weights = ensemble, np.array(list(targets.weights.values()), np.float32)
        self._parts = {
            modality: [dense(targets.of(part, modality), None, 1, reduced=True) for part in targets.parts()]
            for modality in targets.weights
        }

    def product(self, features: Tensor) -> Tensor:
        """The part of the work that every use needs."""
        embeddings = self._ensemble.by_modality(features)
        return torch.stack([_joined(parts, embeddings[modality]) for modality, parts in self._parts.items()], dim=1)

    def scores(self, features: Floats, product: Floats) -> Scores:
        """The scores that `product` stands for."""
        return Scores(features, self._weights @ product, lambda: product)


Gallery = FoldedGallery | PlainGallery


def gallery_for(ensemble: Ensemble, targets: Targets) -> Gallery:
    """Make `targets` ready to be scored from `ensemble`'s features."""
    return PlainGallery(ensemble, targets) if ensemble.heads is None else FoldedGallery(ensemble, targets)


def _folded(ensemble: Ensemble, targets: Targets, part: range, mixing: Tensor) -> tuple[Tensor, Tensor]:
    """The weight, (mixtures, entries, width), and the bias that give each mixture of the modalities' scores."""
    with_bias = ensemble.by_modality(torch.column_stack(ensemble.head()), 0)
    heads = {modality: head.T.contiguous() for modality, head in with_bias.items()}
    weight = mixing.new_empty(len(mixing), len(part), sum(ensemble.widths))
    bias = mixing.new_empty(len(mixing), len(part))
    for piece in _split(part, _PIECE):
        folded = torch.stack([linear(targets.of(piece, modality), heads[modality]) for modality in targets.weights])
        mixed, place = torch.tensordot(mixing, folded, 1), slice(piece.start - part.start, piece.stop - part.start)
        weight[:, place], bias[:, place] = mixed[..., :-1], mixed[..., -1]
    return weight, bias


def _split(entries: range, size: int) -> list[range]:
    return [entries[start : start + size] for start in range(0, len(entries), size)]


def _joined(parts: list[Dense], features: Tensor) -> Tensor:
    if len(parts) == 1:
        return parts[0](features)
    return torch.cat([part(features) for part in parts], dim=1)
