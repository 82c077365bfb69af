"""The noise covariance of whole epochs, with so few free parameters that a minute of EEG is enough to estimate it.

An epoch of 64 channels has 4,000 values, and their full covariance would need far more trials than anyone records. But
ongoing EEG is nearly stationary, so its covariance is nearly block-Toeplitz (Sosulski and Tangermann, 2022). In a basis
of cosines, that is nearly one small matrix for each frequency. An epoch is therefore whitened in two steps:

    separable = spatial @ epoch @ temporal           one covariance between channels, times one between moments
    white[:, f] = spectral[f] @ separable[:, f]      what is particular to each frequency, such as where alpha lies

Each trial also has a variance of its own, as under a multivariate t distribution, and is weighed by its inverse.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from cogstream.decoder.runtime.tensors import subsample

_TOP_HZ = 45.0  # the highest frequency that is modelled: it lies under the mains
_EVOKED_HZ = 20.0  # evoked responses lie below this
_MOST_TRIALS = 600  # more would change the estimate little
_ROUGH_TRIALS = 120  # enough for the first rounds of the alternating fit
_SPATIAL_RIDGE = 0.005  # of the mean variance, since a reference or a repaired channel leaves a direction empty
_TEMPORAL_FLOOR = 1e-3  # of a typical frequency's power, so that a filter's stop band is not amplified
_SMOOTHING = 2.0  # cosine components, about 1.4 Hz: the standard deviation over which cross-spectra are averaged
_PRIOR_ROWS = 10  # for each component, the prior sample size of "frequencies are uncorrelated"
_PRIOR_TRIALS = 200  # the prior sample size of "all frequencies have one scalp pattern", as the fine detail drifts
_ARTEFACT = 3.0  # times the median variance, which ongoing EEG seldom reaches
_QUIETEST = 0.1  # trials under this quantile of variance, or this share of the median, gain no further weight


@dataclass(frozen=True)
class NoiseModel:
    """After `whiten`, the noise of a trial of weight w has the covariance I / w."""

    cosines: Tensor  # (times, components)
    spatial: Tensor  # (channels, channels)
    temporal: Tensor  # (times, components)
    spectral: Tensor  # (components, channels, channels)
    weights: Tensor  # of the trials that it was fitted on, with a mean of 1
    sfreq: float

    @classmethod
    def fit(cls, eeg: Tensor, labels: Tensor, n_labels: int, sfreq: float) -> Self:
        """Estimate it from what is left of `eeg` (trials, channels, times) without each label's mean."""
        cosines = cosine_band(eeg.shape[2], 0, _TOP_HZ, sfreq)
        n_evoked = cosine_band(eeg.shape[2], 0, _EVOKED_HZ, sfreq).shape[1]
        means, remaining = _means_to_subtract(eeg, labels, n_labels)
        some = torch.tensor(subsample(range(len(eeg)), at_most=_MOST_TRIALS))
        residuals = (eeg[some] - means[labels[some]]) @ cosines / remaining[some, None, None]
        spatial, temporal = _separable_whiteners(residuals, n_evoked)

        slow = cosines @ temporal[:, :n_evoked]
        weights = trial_weights(spatial @ (eeg @ slow - (means @ slow)[labels]) / remaining[:, None, None])
        separable = (spatial @ residuals @ temporal).mul_(weights[some, None, None].sqrt())
        size = _variances(separable).mean().sqrt().clamp(min=1e-6)
        spectra = _cross_spectra(separable.div_(size))
        spectra = torch.lerp(spectra, torch.eye(len(spatial)), _PRIOR_TRIALS / (_PRIOR_TRIALS + len(eeg)))
        return cls(cosines, spatial / size, cosines @ temporal, _inverse_root(spectra), weights, sfreq)

    @property
    def hertz(self) -> Tensor:
        """Each component's frequency."""
        return _hertz(len(self.cosines), self.sfreq)[: self.cosines.shape[1]]

    @property
    def n_evoked(self) -> int:
        """How many of the components are slow enough to hold an evoked response."""
        return int((self.hertz <= _EVOKED_HZ).sum())

    def whiten(self, eeg: Tensor) -> Tensor:
        """Take (n, channels, times) to (n, channels, components)."""
        return _by_frequency(self.spectral, self.spatial @ eeg @ self.temporal)

    def as_filters(self, white: Tensor) -> Tensor:
        """The weights on a separably whitened epoch that give its fully whitened form's dot product with `white`."""
        return _by_frequency(self.spectral, white)

    def as_patterns(self, white: Tensor) -> Tensor:
        """Fully whitened responses, as they look in a separably whitened epoch."""
        patterns = torch.cholesky_solve(white.permute(2, 1, 0), torch.linalg.cholesky(self.spectral))
        return patterns.permute(2, 1, 0)


def cosine_band(n_times: int, low: float, high: float, sfreq: float) -> Tensor:
    """The vectors of the orthonormal DCT-II whose frequencies lie from `low` to `high` Hz: (times, components)."""
    hertz = _hertz(n_times, sfreq)
    seconds = (torch.arange(n_times) + 0.5) / sfreq
    cosines = torch.cos(2 * math.pi * torch.outer(seconds.double(), hertz.double())).float()
    return torch.nn.functional.normalize(cosines, dim=0)[:, (hertz >= low) & (hertz <= high)]


def trial_weights(epochs: Tensor) -> Tensor:
    """The inverse of each trial's variance, with a mean of 1.

    An artefact's falls with the square of its variance, since it has a shape of its own that would pass for noise.
    """
    variances = _variances(epochs)
    variances = variances / variances.median().clamp(min=1e-12)
    variances = variances.clamp(min=max(float(variances.quantile(_QUIETEST)), _QUIETEST))
    weights = (_ARTEFACT / variances).clamp(max=1) / variances
    return weights / weights.mean()


def label_means(values: Tensor, labels: Tensor, n_labels: int, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each label's weighted mean of `values` (trials, ...), and the sum of its weights. With no trial, both are 0."""
    totals = torch.zeros(n_labels).index_add_(0, labels, weights)
    order, counts = labels.argsort(stable=True), torch.bincount(labels, minlength=n_labels)
    shares = (weights / totals[labels])[order]
    means = embedding_bag(order, values.flatten(1), counts.cumsum(0) - counts, mode="sum", per_sample_weights=shares)
    return means.view(n_labels, *values.shape[1:]), totals


def of_eigenvalues(matrices: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """A function of symmetric matrices: V @ diag(function(λ)) @ V.T."""
    values, vectors = torch.linalg.eigh(matrices)
    result: Tensor = (vectors * function(values)[..., None, :]) @ vectors.mT
    return result


def with_ridge(matrix: Tensor, share: float) -> Tensor:
    """`matrix` with `share` of its mean variance added to its diagonal."""
    return matrix + (share * matrix.diagonal().mean() + 1e-12) * torch.eye(len(matrix))


def _inverse_root(matrices: Tensor) -> Tensor:
    """Of all whiteners, the symmetric one changes a signal least, so channels and times keep their places."""
    return of_eigenvalues(matrices.double(), lambda values: values.clamp(min=1e-12).rsqrt()).float()


def _hertz(n_times: int, sfreq: float) -> Tensor:
    return torch.arange(n_times) * (sfreq / 2) / n_times


def _variances(epochs: Tensor) -> Tensor:
    variances: Tensor = torch.linalg.vector_norm(epochs, dim=(1, 2)) ** 2 / epochs[0].numel()
    return variances


def _means_to_subtract(eeg: Tensor, labels: Tensor, n_labels: int) -> tuple[Tensor, Tensor]:
    """Each label's mean, and the share of its noise's amplitude that each trial keeps once that is subtracted.

    A label's only trial would keep none, so the mean of all trials is subtracted from it instead.
    """
    weights = trial_weights(eeg)
    means, totals = label_means(eeg, labels, n_labels, weights)
    is_alone = torch.bincount(labels, minlength=n_labels) == 1
    means[is_alone] = torch.tensordot(totals / totals.sum(), means, 1)
    leverages = torch.where(is_alone[labels], 0, weights / totals[labels])
    return means, (1 - leverages).clamp(min=1e-3).sqrt()


def _separable_whiteners(residuals: Tensor, n_evoked: int) -> tuple[Tensor, Tensor]:
    """The spatial and the temporal whitener. Each is fitted in turn given the other, and so are the trials' weights."""
    rough = subsample(residuals, at_most=_ROUGH_TRIALS)
    spatial, slow = torch.eye(residuals.shape[1]), torch.eye(residuals.shape[2])
    for some in (rough, rough, residuals):
        mixed = spatial @ some
        amplitudes = trial_weights(mixed @ slow).sqrt()[:, None, None]
        temporal = _inverse_root(_temporal_covariance(mixed.mul_(amplitudes)))
        spatial = _inverse_root(_spatial_covariance((some @ temporal).mul_(amplitudes)))
        slow = temporal[:, :n_evoked]
    return spatial, temporal


def _temporal_covariance(epochs: Tensor) -> Tensor:
    """Between components. It is not diagonal, since every epoch has had the mean of its baseline subtracted."""
    rows = epochs.flatten(0, 1)
    covariance = rows.T @ rows / len(rows)
    powers = covariance.diagonal()
    shrinkage = _PRIOR_ROWS * len(powers) / (_PRIOR_ROWS * len(powers) + len(rows))
    return (1 - shrinkage) * covariance + torch.diag(shrinkage * powers + _TEMPORAL_FLOOR * powers.quantile(0.75))


def _spatial_covariance(epochs: Tensor) -> Tensor:
    return with_ridge((epochs @ epochs.mT).mean(dim=0) / epochs.shape[2], _SPATIAL_RIDGE)


def _cross_spectra(separable: Tensor) -> Tensor:
    """Each component's covariance between channels, averaged with its neighbours': (components, channels, channels)."""
    n_trials, n_channels, n_components = separable.shape
    by_component = separable.flatten(0, 1).T.contiguous().view(n_components, n_trials, n_channels)
    places = torch.arange(n_components)
    window = (-0.5 * ((places[:, None] - places) / _SMOOTHING) ** 2).softmax(dim=1)
    return torch.einsum("fg,gcd->fcd", window, by_component.mT @ by_component / n_trials)


def _by_frequency(matrices: Tensor, epochs: Tensor) -> Tensor:
    return (matrices @ epochs.permute(2, 1, 0).contiguous()).permute(2, 1, 0).contiguous()
