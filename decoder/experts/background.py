"""The ongoing EEG on which a response rides, as a covariance with so few free numbers that a minute of data fixes it.

An epoch of 64 channels has 4,000 values, and their full covariance needs far more trials than anyone records. But the
background is close to stationary, so that covariance is close to block-Toeplitz (Sosulski and Tangermann, 2022), and in
a basis of cosines close to one small matrix for each frequency. It is undone in two steps:

    separable = spatial @ epoch @ temporal           one covariance for all channels, times one for all moments
    white[:, f] = spectral[f] @ separable[:, f]      what is particular to each frequency, such as where alpha lies

Each trial has a loudness of its own, as under a multivariate t distribution, and weighs by the inverse of its energy.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from cogstream.decoder.experts.feature_map import cosine_band, cosine_hertz
from cogstream.decoder.experts.matrices import inverse_root, with_ridge
from cogstream.decoder.experts.readouts import class_means

TOP_HZ = 45.0  # under the mains
EVOKED_HZ = 20.0  # a trial's loudness is taken up to here, where evoked responses lie

_MOST_TRIALS = 600  # more would change little
_ROUGH_TRIALS = 120  # for the first rounds of the fit
_SPATIAL_RIDGE = 0.005
_TEMPORAL_FLOOR = 1e-3  # of a typical frequency's power, so that a filter's stop band is not blown up
_PRIOR_ROWS = 10  # for each frequency, how many rows of data the belief is worth that frequencies are uncorrelated
_NEIGHBOURS = 2.0  # the standard deviation, in components, of the window over which cross-spectra are averaged
_CAUTION = 4.0  # EEG's tails are heavy and its trials overlap, so an estimate errs more than a Gaussian's would
_PRIOR_TRIALS = 200  # the background changes from minute to minute, so a short stretch's fine detail will not hold
_QUIET = 0.1  # the quietest tenth of the trials weigh the same
_ARTEFACT = 3.0  # times the median energy


@dataclass(frozen=True)
class Background:
    """A trial of weight w has noise of covariance I / w once it is whitened."""

    cosines: Tensor  # (times, components)
    spatial: Tensor  # (channels, channels)
    temporal: Tensor  # (times, components)
    spectral: Tensor  # (components, channels, channels)
    weights: Tensor  # of the trials that it was fitted on; their mean is about 1
    sfreq: float

    @classmethod
    def fit(cls, eeg: Tensor, labels: Tensor, n_classes: int, sfreq: float) -> Self:
        """From what is left of `eeg` (n, channels, times) without each class's mean."""
        cosines = cosine_band(eeg.shape[2], 0, TOP_HZ, sfreq)
        n_evoked = _n_evoked(eeg.shape[2], sfreq)
        means, remaining = _means_to_subtract(eeg, labels, n_classes)
        stride = -(-len(eeg) // _MOST_TRIALS)
        residuals = (eeg[::stride] - means[labels[::stride]]) @ cosines
        spatial, temporal = _separable_whiteners(residuals / remaining[::stride, None, None], n_evoked)
        low = cosines @ temporal[:, :n_evoked]
        weights = trial_weights(spatial @ (eeg @ low - (means @ low)[labels]) / remaining[:, None, None])
        separable = (spatial @ residuals @ temporal).mul_((weights.sqrt() / remaining)[::stride, None, None])
        size = _energies(separable).mean().sqrt().clamp(min=1e-6)
        spectral = inverse_root(_cross_spectra(separable.div_(size), _PRIOR_TRIALS / (_PRIOR_TRIALS + len(eeg))))
        return cls(cosines, spatial / size, cosines @ temporal, spectral, weights, sfreq)

    @property
    def hertz(self) -> Tensor:
        """Each component's frequency."""
        return cosine_hertz(len(self.cosines), self.sfreq)[: self.cosines.shape[1]]

    @property
    def n_evoked(self) -> int:
        """How many components lie under `EVOKED_HZ`."""
        return _n_evoked(len(self.cosines), self.sfreq)

    def whiten(self, eeg: Tensor) -> Tensor:
        """(n, channels, times) to (n, channels, components)."""
        return _by_frequency(self.spectral, self.spatial @ eeg @ self.temporal)

    def as_filters(self, white: Tensor) -> Tensor:
        """What to multiply a separably whitened epoch by, for its fully whitened form's dot product with `white`."""
        return _by_frequency(self.spectral, white)

    def as_patterns(self, white: Tensor) -> Tensor:
        """`white` responses as they look in a separably whitened epoch."""
        patterns = torch.cholesky_solve(white.permute(2, 1, 0), torch.linalg.cholesky(self.spectral))
        return patterns.permute(2, 1, 0)

    def unwhiten(self, white: Tensor) -> Tensor:
        """The inverse of `whiten`, for what lies under `TOP_HZ`."""
        unmixed: Tensor = torch.linalg.solve(self.spatial, self.as_patterns(white) @ torch.linalg.pinv(self.temporal))
        return unmixed


def trial_weights(epochs: Tensor) -> Tensor:
    """The inverse of each trial's energy, with a mean of 1.

    An artefact's falls with the square of its energy. It has a shape of its own, which would pass for background.
    """
    energies = _energies(epochs)
    energies = energies / energies.median().clamp(min=1e-12)
    energies = energies.clamp(min=max(float(energies.quantile(_QUIET)), 0.1))
    weights = (_ARTEFACT / energies).clamp(max=1) / energies
    return weights / weights.mean()


def _n_evoked(n_times: int, sfreq: float) -> int:
    return int((cosine_hertz(n_times, sfreq) <= EVOKED_HZ).sum())


def _energies(epochs: Tensor) -> Tensor:
    energies: Tensor = torch.linalg.vector_norm(epochs, dim=(1, 2)) ** 2 / epochs[0].numel()
    return energies


def _means_to_subtract(eeg: Tensor, labels: Tensor, n_classes: int) -> tuple[Tensor, Tensor]:
    """Each class's mean, and the share of its noise's amplitude that each trial keeps once that is subtracted.

    A trial that is alone in its class would keep none, so it gets the mean of all trials.
    """
    weights = trial_weights(eeg)
    means, totals = class_means(eeg, labels, n_classes, weights)
    is_alone = torch.bincount(labels, minlength=n_classes) == 1
    means[is_alone] = torch.tensordot(totals / totals.sum(), means, 1)
    leverages = torch.where(is_alone[labels], 0, weights / totals[labels])
    return means, (1 - leverages).clamp(min=1e-3).sqrt()


def _separable_whiteners(residuals: Tensor, n_evoked: int) -> tuple[Tensor, Tensor]:
    """The spatial and the temporal one. Each is fitted in turn given the other, and so are the trials' weights."""
    rough = residuals[:: -(-len(residuals) // _ROUGH_TRIALS)]
    spatial, low = torch.eye(residuals.shape[1]), torch.eye(residuals.shape[2])
    for some in (rough, rough, residuals):
        mixed = spatial @ some
        amplitudes = trial_weights(mixed @ low).sqrt()[:, None, None]
        temporal = inverse_root(_temporal_covariance(mixed.mul_(amplitudes)))
        spatial = inverse_root(_spatial_covariance((some @ temporal).mul_(amplitudes)))
        low = temporal[:, :n_evoked]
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


def _cross_spectra(separable: Tensor, least_shrinkage: float) -> Tensor:
    """Each component's covariance between channels, (components, channels, channels), pooled with its neighbours'.

    It is shrunk toward the identity by Ledoit and Wolf's ratio: its sampling error over its distance from there.
    """
    n_trials, n_channels, n_components = separable.shape
    by_component = separable.flatten(0, 1).T.contiguous().view(n_components, n_trials, n_channels)
    places = torch.arange(n_components)
    window = (-0.5 * ((places[:, None] - places) / _NEIGHBOURS) ** 2).softmax(dim=1)
    spectra = torch.tensordot(window, by_component.mT @ by_component / n_trials, 1)
    identity = torch.eye(n_channels)
    powers = spectra.diagonal(dim1=1, dim2=2).mean(dim=1)
    error = (n_channels * powers) ** 2 * window.square().sum(dim=1) / n_trials
    distance = (spectra - powers[:, None, None] * identity).square().sum(dim=(1, 2))
    shrinkage = (_CAUTION * error / distance.clamp(min=1e-12)).clamp(least_shrinkage, 1)
    return torch.lerp(spectra, identity, shrinkage[:, None, None])


def _by_frequency(matrices: Tensor, epochs: Tensor) -> Tensor:
    return (matrices @ epochs.permute(2, 1, 0).contiguous()).permute(2, 1, 0).contiguous()
