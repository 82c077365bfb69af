"""The covariance of an epoch stacked on the evoked responses, in the tangent space (Barachant and Congedo, 2014).

    C = S @ S.T, shrunk, where S = [prototypes; filtered epoch]
    features = log(reference @ C @ reference), where reference = (the log-Euclidean mean of C in training) ^ -1/2

Linear discriminant analysis of those features gives the classes' log-likelihoods. Unlike a template, it also sees how a
class changes the signal's power.
"""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from cogstream.decoder.experts.evoked import LabelledEpochs
from cogstream.decoder.experts.linear import FeatureMap, discriminant
from cogstream.decoder.experts.noise import of_eigenvalues
from cogstream.decoder.runtime.tensors import subsample

_RANK = 4  # spatial axes, and as many prototypes: the usual number of xDAWN filters
_SHRINKAGE = 0.03  # of C's mean variance, which keeps the logarithm finite when a channel is flat or repaired
_PENALTY = 3.0  # times the features' mean variance; a few hundred trials support no finer covariance


class CovarianceExpert(FeatureMap):
    """Its features are the classes' log-likelihoods."""

    kind = "covariance"
    prior_weight = 1.0
    graphable = False  # an eigendecomposition makes the CPU wait for the device

    prototypes: Tensor  # (prototypes, components)
    reference: Tensor

    def __init__(self, filters: Sequence[int], band: Sequence[int], codes: int, prototypes: int) -> None:
        super().__init__(filters, band, codes, prototypes=prototypes)
        self.register_buffer("prototypes", torch.zeros(prototypes, band[1]))
        self.register_buffer("reference", torch.eye(filters[0] + prototypes))

    @classmethod
    def for_classes(cls, epochs: LabelledEpochs) -> Self:
        noise, responses = epochs.noise, epochs.responses
        axes, band = responses.axes[-_RANK:], noise.temporal[:, : noise.n_evoked].contiguous()
        prototypes = _main_time_courses(
            [axes @ each[..., : noise.n_evoked] for each in (responses.own, responses.evoked)]
        )

        expert = cls(axes.shape, band.shape, epochs.n_labels, len(prototypes))
        expert.filters, expert.band, expert.prototypes = axes @ noise.spatial, band, prototypes
        mean_log = _logarithm(expert._covariances(subsample(epochs.eeg, at_most=200))).mean(dim=0)
        expert.reference = of_eigenvalues(-mean_log / 2, torch.exp).float()
        expert.weight, expert.bias = discriminant(
            expert.features(epochs.eeg), epochs, torch.ones(len(epochs.eeg)), _PENALTY
        )
        return expert

    def n_features(self) -> int:
        return int(len(self.filters) + self.config["prototypes"]) ** 2

    def features(self, eeg: Tensor) -> Tensor:
        reference = self.reference.cpu().double()
        return _logarithm(reference @ self._covariances(eeg) @ reference).flatten(1).float().to(eeg.device)

    def _covariances(self, eeg: Tensor) -> Tensor:
        """C. In float32 its eigenvectors would differ between a trial and a batch, and Apple's GPUs lack float64."""
        prototypes = self.prototypes.expand(len(eeg), -1, -1)
        stacked = torch.cat((prototypes, self.filtered(eeg)), dim=1).cpu().double()
        covariances = stacked @ stacked.mT
        diagonal = covariances.diagonal(dim1=1, dim2=2)
        diagonal += _SHRINKAGE * diagonal.mean(dim=1, keepdim=True)
        return covariances


def _logarithm(matrices: Tensor) -> Tensor:
    return of_eigenvalues(matrices, lambda values: values.clamp(min=1e-12).log())


def _main_time_courses(responses: Sequence[Tensor]) -> Tensor:
    """The leading principal components of the rows of `responses`, (..., components), each of which counts alike."""
    rows = torch.cat([each.flatten(0, -2) / each.norm().clamp(min=1e-30) for each in responses])
    _, strengths, courses = torch.linalg.svd(rows, full_matrices=False)
    prototypes: Tensor = (strengths[:, None] * courses)[:_RANK]
    return prototypes / prototypes.square().mean().sqrt().clamp(min=1e-12)
