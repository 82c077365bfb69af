"""Experts with a linear head, and the linear expert itself.

    output = features of (filters @ epoch @ band), @ weight + bias

For classes, the linear expert is shrinkage LDA along the strongest spatial axes. Those are few enough for a covariance
with no structure, which holds what a stationary one cannot: the responses to a trial's neighbours in a fast series.

For pictures, it is ridge regression from each picture's mean response to its principal-component scores. The means are
whitened by the noise covariance, and scaled by the prior standard deviation of a visual response. The ridge then
shrinks most where no response is expected: late, at high frequencies, and along weak spatial axes.
"""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from cogstream.decoder.experts.evoked import VISUAL, LabelledEpochs, spatial_prior
from cogstream.decoder.experts.noise import label_means, with_ridge
from cogstream.decoder.experts.protocol import Expert, Forward

_LEADING = 16  # so many principal components show the spatial axes; the later ones hold mostly noise
_MOST_INPUTS = 512  # of the regression, by prior variance; the rest would be shrunk to nothing


class FeatureMap(Expert):
    """A linear head on features of the filtered epoch. A subclass says which, in `features` and `n_features`."""

    filters: Tensor  # (filters, channels)
    band: Tensor  # (times, components)
    weight: Tensor  # (features, width)
    bias: Tensor

    def __init__(self, filters: Sequence[int], band: Sequence[int], codes: int, **own: Any) -> None:
        super().__init__(codes, {"filters": list(filters), "band": list(band), "codes": codes, **own})
        self.register_buffer("filters", torch.zeros(*filters))
        self.register_buffer("band", torch.zeros(*band))
        self.register_buffer("weight", torch.zeros(self.n_features(), codes))
        self.register_buffer("bias", torch.zeros(codes))

    def n_features(self) -> int:
        """How many numbers `features` gives for a trial."""
        return len(self.filters) * self.band.shape[1]

    def filtered(self, eeg: Tensor) -> Tensor:
        """(trials, filters, components)."""
        return self.filters @ eeg @ self.band

    def features(self, eeg: Tensor) -> Tensor:
        """What the head reads: (trials, `n_features`)."""
        return self.filtered(eeg).flatten(1)

    def forward(self, eeg: Tensor) -> Tensor:
        return torch.addmm(self.bias, self.features(eeg), self.weight)


class LinearExpert(FeatureMap):
    """Each of its features is a weighted sum of the epoch's samples."""

    kind = "linear"
    prior_weight = 1.0

    @classmethod
    def for_classes(cls, epochs: LabelledEpochs) -> Self:
        noise = epochs.noise
        n_axes = min(max(len(epochs.eeg) // 100, 6), 24)  # so that there are about three trials for each feature
        filters, band = epochs.responses.axes[-n_axes:] @ noise.spatial, noise.temporal[:, : noise.n_evoked]
        expert = cls(filters.shape, band.shape, epochs.n_labels)
        expert.filters, expert.band = filters, band.contiguous()
        expert.weight, expert.bias = discriminant(expert.features(epochs.eeg), epochs, noise.weights)
        return expert

    @classmethod
    def for_pictures(cls, epochs: LabelledEpochs, components: Tensor) -> Self:
        noise, (means, totals) = epochs.noise, epochs.means
        shown = totals > 0
        shares = totals[shown] / totals.sum()
        centre = torch.tensordot(shares, means[shown], 1)
        roots = totals[shown].sqrt()
        profile, times = VISUAL.profile(noise)
        x = (means[shown] - centre) @ times * roots[:, None, None]
        y = (components[shown] - shares @ components[shown]) * roots[:, None]

        effects = torch.tensordot(functional.normalize(y[:, :_LEADING], dim=0).T, x, 1)
        strengths, axes = spatial_prior(effects, len(effects), profile)
        deviations = torch.outer(strengths / strengths.max(), profile).sqrt().flatten()
        inputs = deviations.topk(min(_MOST_INPUTS, len(deviations))).indices
        weight = torch.zeros(len(deviations), y.shape[1])
        weight[inputs] = deviations[inputs, None] * _ridge((axes @ x).flatten(1)[:, inputs] * deviations[inputs], y)

        white = axes.T @ weight.T.reshape(-1, *centre.shape) @ times.T
        on_epoch = noise.spatial.T @ noise.as_filters(white) @ noise.temporal.T
        return cls.of_matrix(on_epoch, -(white * centre).sum(dim=(1, 2)))

    @classmethod
    def of_matrix(cls, weight: Tensor, bias: Tensor) -> Self:
        """The expert whose `matrix` this is."""
        width, n_channels, n_times = weight.shape
        expert = cls((n_channels, n_channels), (n_times, n_times), width)
        expert.filters, expert.band = torch.eye(n_channels), torch.eye(n_times)
        expert.weight, expert.bias = weight.flatten(1).T.contiguous(), bias
        return expert

    def matrix(self) -> tuple[Tensor, Tensor]:
        """The filters, band and weight multiplied into one, (width, channels, times), and the bias."""
        weight = self.weight.T.reshape(self.width, len(self.filters), -1)
        return self.filters.T @ weight @ self.band.T, self.bias

    def fast(self) -> Forward:
        weight, bias = self.matrix()
        weight = weight.flatten(1)
        return lambda eeg: functional.linear(eeg.flatten(1), weight, bias)


def discriminant(
    features: Tensor, epochs: LabelledEpochs, weights: Tensor, penalty: float | None = None
) -> tuple[Tensor, Tensor]:
    """Linear discriminant analysis: the weight and bias that give each class's log-likelihood from `features`.

    Both are zero for a class with no trial. Trials count by their `weights`. The `penalty` is a multiple of the mean
    variance, and by default it is Ledoit and Wolf's.
    """
    from sklearn.covariance import ledoit_wolf_shrinkage

    means, totals = label_means(features, epochs.labels, epochs.n_labels, weights)
    centre, residuals = means[totals > 0].mean(dim=0), (features - means[epochs.labels]) * weights.sqrt()[:, None]
    own = torch.where(totals[:, None] > 0, means - centre, 0)
    if penalty is None:
        shrinkage = min(max(float(ledoit_wolf_shrinkage(residuals.numpy(), assume_centered=True)), 1e-3), 0.99)
        penalty = shrinkage / (1 - shrinkage)
    weight = torch.linalg.solve(with_ridge(residuals.T @ residuals / len(features), penalty), own.T)
    return weight.contiguous(), -torch.linalg.vecdot(weight.T, centre + own / 2)


def _ridge(x: Tensor, y: Tensor) -> Tensor:
    """The weights of ridge regression from centred `x` to `y`, at the penalty with the least leave-one-out error."""
    from scipy.optimize import minimize_scalar

    powers, axes = torch.linalg.eigh(x.T @ x)
    powers, rotated = powers.clamp(min=0), x @ axes
    products, squares = rotated.T @ y, rotated.square()
    usual = float(powers.mean()) + 1e-12

    def error(exponent: float) -> float:
        inverses = 1 / (powers + usual * 10**exponent)
        leverages = 1 / len(x) + squares @ inverses
        residuals = y - rotated @ (inverses[:, None] * products)
        return float((residuals / (1 - leverages[:, None]).clamp(min=1e-6)).square().sum())

    penalty = usual * 10 ** minimize_scalar(error, bounds=(-1, 3), method="bounded", options={"xatol": 0.03}).x
    weight: Tensor = axes @ (products / (powers + penalty)[:, None])
    return weight
