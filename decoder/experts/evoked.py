"""Evoked responses from few trials: each label's mean, shrunk by a prior that is fitted to the means themselves.

After whitening, what limits a decoder is the noise left in the means, and most of that lies where no response does. So
the responses are treated as random effects (empirical Bayes; Efron and Morris, 1973):

    mean of class k = common + own[k] + noise of variance 1 / (the sum of its trials' weights)
    own[k] has the variance strength[j] × profile[i], along spatial axis j and temporal axis i

The profile in time is fixed. The spatial axes and their strengths come from the data. With few trials only the
strongest axis and the slowest waves are kept. With many, the estimate tends to the plain mean.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from cogstream.decoder.experts.noise import NoiseModel, label_means


class TimeCourse(NamedTuple):
    """When a response is expected, and how smooth it is.

    Its variance rises until `rise`, holds until `plateau` and then decays, all in seconds. Above `corner_hz`, its power
    falls with the cube of the frequency, relative to the noise.
    """

    rise: float
    plateau: float
    corner_hz: float

    def profile(self, noise: NoiseModel) -> tuple[Tensor, Tensor]:
        """The prior covariance between `noise`'s components: its eigenvalues, the largest being 1, and eigenvectors."""
        cosines = noise.cosines
        seconds = torch.arange(len(cosines)) / noise.sfreq
        rising = (seconds / self.rise).clamp(max=1) ** 2
        decaying = (-(seconds - self.plateau).clamp(min=0) / _DECAY_SECONDS).exp()
        envelope = cosines.T @ ((_AT_ANY_TIME + rising * decaying).sqrt()[:, None] * cosines)
        spectrum = 1 / (1 + (noise.hertz / self.corner_hz) ** 3)
        variances, axes = torch.linalg.eigh(envelope * spectrum @ envelope)
        return variances.clamp(min=0) / variances.max(), axes


COGNITIVE = TimeCourse(rise=0.15, plateau=0.4, corner_hz=8.0)  # from the N170 to the P300
VISUAL = TimeCourse(rise=0.08, plateau=0.3, corner_hz=12.0)  # what tells pictures apart peaks near 110 ms
_DECAY_SECONDS = 0.15  # little of either is left at 750 ms
_AT_ANY_TIME = 0.05  # of the peak variance, so that enough trials can show a response anywhere


class Responses(NamedTuple):
    """Posterior means of the classes' whitened responses."""

    common: Tensor  # (channels, components): the mean over the classes
    evoked: Tensor  # the part of `common` that is a response, and so moves with the latency
    own: Tensor  # (classes, channels, components), zero for a class with no trial
    axes: Tensor  # (channels, channels): a row for each spatial axis, the strongest last


class LabelledEpochs:
    """The trials that closed-form experts are fitted on. What several experts need of them is computed once.

    Parameters
    ----------
    eeg : Tensor, shape (trials, channels, times)
        Spatially whitened epochs, from the onset on.
    labels : Tensor, shape (trials,)
        Each trial's class or picture, counted from 0.
    n_labels : int
        How many there are. Some may have no trial.
    sfreq : float
        The sampling rate in Hz.
    """

    def __init__(self, eeg: Tensor, labels: Tensor, n_labels: int, sfreq: float) -> None:
        self.eeg, self.labels, self.n_labels, self.sfreq = eeg, labels, n_labels, sfreq
        self._part_of: tuple[LabelledEpochs, Tensor] | None = None

    def take(self, trials: Tensor) -> "LabelledEpochs":
        """Some of the trials. They keep the noise model of all, which is most of the work and holds no response."""
        part = LabelledEpochs(self.eeg[trials], self.labels[trials], self.n_labels, self.sfreq)
        part._part_of = self, trials
        return part

    @cached_property
    def noise(self) -> NoiseModel:
        """The covariance of what the labels do not explain."""
        if self._part_of:
            whole, trials = self._part_of
            return replace(whole.noise, weights=whole.noise.weights[trials])
        return NoiseModel.fit(self.eeg, self.labels, self.n_labels, self.sfreq)

    @cached_property
    def means(self) -> tuple[Tensor, Tensor]:
        """Each label's whitened mean, (labels, channels, components), and the sum of its trials' weights."""
        means, totals = label_means(self.eeg, self.labels, self.n_labels, self.noise.weights)
        return self.noise.whiten(means), totals

    @cached_property
    def responses(self) -> Responses:
        """The classes' responses, shrunk toward a common one."""
        (means, totals), (profile, times) = self.means, COGNITIVE.profile(self.noise)
        total, n_contrasts = totals.sum(), max(int(totals.count_nonzero()) - 1, 1)
        centre = torch.tensordot(totals / total, means, 1)
        deviations = (means - centre) @ times
        strengths, axes = spatial_prior(deviations * totals.sqrt()[:, None, None], n_contrasts, profile)
        usual_total = ((total - totals @ totals / total) / n_contrasts).clamp(min=1e-3)  # n₀ of an unbalanced ANOVA
        variances = torch.outer(strengths, profile) / usual_total

        deviations = axes @ deviations
        precisions = totals[:, None, None] / (1 + totals[:, None, None] * variances)
        shift = (precisions * deviations).sum(dim=0) / precisions.sum(dim=0)
        own = variances * precisions * (deviations - shift)
        common = centre + axes.T @ shift @ times.T
        evoked = _shrunk_toward_zero(common @ times, total, profile) @ times.T
        return Responses(common, evoked, axes.T @ own @ times.T, axes)


def spatial_prior(effects: Tensor, n_contrasts: int, profile: Tensor) -> tuple[Tensor, Tensor]:
    """How strong `effects` are along each of their spatial axes, and those axes as rows, the strongest last.

    `effects` is (n, channels, temporal axes), with noise of unit variance. Noise alone gives their scatter eigenvalues
    of about 1, up to the edge of the Marchenko-Pastur law. An axis far past that edge keeps all its excess over 1, and
    one inside it keeps little.
    """
    rows = (effects * profile.sqrt()).mT.flatten(0, 1)
    powers, axes = torch.linalg.eigh(rows.T @ rows / (n_contrasts * profile.sum()))
    concentration = float(profile.sum() / profile.square().sum())
    n_samples = n_contrasts * float(profile.sum()) * concentration
    edge = (1 + (len(powers) / n_samples) ** 0.5) ** 2
    excess = softplus(powers - 1, beta=(n_samples / 2) ** 0.5)
    return concentration * excess * excess / (excess + edge - 1), axes.T


def _shrunk_toward_zero(mean: Tensor, total: Tensor, profile: Tensor) -> Tensor:
    """The posterior of one whitened `mean`, (channels, temporal axes), of trials that weigh `total`."""
    strengths, axes = spatial_prior(mean[None] * total.sqrt(), 1, profile)
    variances = torch.outer(strengths, profile)
    return axes.T @ (variances / (1 + variances) * (axes @ mean))
