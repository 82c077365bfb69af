"""Matches an epoch to each class's evoked response, allowing for the trial's own latency and variance.

    z = filters @ epoch @ band - centre
    variance[c] = (the mean of z[c]² + the mean of z²) / 2
    match[k, s] = Σ over channels c of (z[c] · weight[c, k, s] + offset[c, k, s]) / variance[c]
    score[k] = log Σ over shifts s of exp(match[k, s] + log prior of s)

With a variance of 1 and one shift, this is linear discriminant analysis. A blink or a loose electrode makes its trial
or its channel count for less. A response comes earlier or later from trial to trial, with attention and with the jitter
of screens and radios, so the likelihood is summed over small shifts.
"""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from cogstream.decoder.experts.evoked import LabelledEpochs
from cogstream.decoder.experts.noise import NoiseModel
from cogstream.decoder.experts.protocol import Expert

_JITTER_SECONDS = 0.015  # the latency's standard deviation, about one frame. Shifts reach to twice this
_MOST_SHIFTED = 40  # classes; with more, the shifts would take longer than all else in an answer
_LEAST_VARIANCE = 0.1  # of the usual, so that a flat epoch is not taken for strong evidence


class TemplateExpert(Expert):
    """Its features are the classes' log-likelihoods."""

    kind = "template"
    prior_weight = 2.0  # alone, it is the best of the class experts on most real recordings

    filters: Tensor  # (channels, channels)
    band: Tensor  # (times, components)
    centre: Tensor  # (channels, components)
    weight: Tensor  # (channels × components, classes × shifts)
    offset: Tensor  # (channels, classes × shifts)
    log_shifts: Tensor  # (classes × shifts)

    def __init__(self, n_channels: int, band: Sequence[int], n_classes: int, n_shifts: int) -> None:
        config = {"n_channels": n_channels, "band": list(band), "n_classes": n_classes, "n_shifts": n_shifts}
        super().__init__(n_classes, config)
        self.register_buffer("filters", torch.eye(n_channels))
        self.register_buffer("band", torch.zeros(*band))
        self.register_buffer("centre", torch.zeros(n_channels, band[1]))
        self.register_buffer("weight", torch.zeros(n_channels * band[1], n_classes * n_shifts))
        self.register_buffer("offset", torch.zeros(n_channels, n_classes * n_shifts))
        self.register_buffer("log_shifts", torch.zeros(n_classes * n_shifts))

    @classmethod
    def for_classes(cls, epochs: LabelledEpochs) -> Self:
        noise, (common, evoked, own, _) = epochs.noise, epochs.responses
        reach = round(2 * _JITTER_SECONDS * noise.sfreq) if len(own) <= _MOST_SHIFTED else 0
        shifts = torch.arange(-reach, reach + 1)
        delays = torch.stack([_delay(noise, shift) for shift in shifts.tolist()])
        templates = (torch.einsum("kcf,sfg->kscg", evoked + own, delays) - evoked).flatten(0, 1)
        filters = noise.as_filters(templates)[..., : noise.n_evoked]
        patterns = noise.as_patterns(torch.cat((templates, common[None])))[..., : noise.n_evoked]

        expert = cls(len(common), (len(noise.temporal), noise.n_evoked), len(own), len(shifts))
        expert.filters, expert.band = noise.spatial.clone(), noise.temporal[:, : noise.n_evoked].contiguous()
        expert.centre = patterns[-1].contiguous()
        expert.weight = filters.flatten(1).T.contiguous()
        expert.offset = (-0.5 * torch.linalg.vecdot(filters, patterns[:-1])).T.contiguous()
        expert.log_shifts = (-0.5 * (shifts / noise.sfreq / _JITTER_SECONDS) ** 2).log_softmax(dim=0).repeat(len(own))
        return expert

    def forward(self, eeg: Tensor) -> Tensor:
        z = self.filters @ (eeg @ self.band) - self.centre
        variances = z.square().mean(dim=2)
        precisions = 2 / (variances + variances.mean(dim=1, keepdim=True)).clamp(min=2 * _LEAST_VARIANCE)
        offsets = torch.addmm(self.log_shifts, precisions, self.offset)
        matches = torch.addmm(offsets, (z * precisions[..., None]).flatten(1), self.weight)
        return matches.view(len(eeg), self.width, -1).logsumexp(dim=2)


def _delay(noise: NoiseModel, n_samples: int) -> Tensor:
    """The matrix that turns a response's components into those of the same response, so many samples later."""
    cosines = noise.cosines
    earlier = (torch.arange(len(cosines)) - n_samples).clamp(0, len(cosines) - 1)
    return cosines[earlier].T @ cosines
