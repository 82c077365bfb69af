"""New noise for old trials, so that a large network cannot learn a few of them by heart.

A trial is taken as its stimulus's response plus noise, and some of that noise is swapped for another trial's:

    remixed = response + cos(a) × own noise + sin(a) × another trial's noise,    a uniform from 0 to 90°

The noise's covariance stays as it was. Whatever is taken for the response is in every remixed trial, so the network
learns it, right or wrong.
"""

import math

import torch
from torch import Tensor

from cogstream.decoder.experts.background import Background
from cogstream.decoder.experts.evoked import Profile, shrunk_responses
from cogstream.decoder.experts.readouts import class_means

JITTER = 4  # samples
LEAK = 0.3  # of a trial's amplitude


def stimulus_means(eeg: Tensor, rows: Tensor, n_stimuli: int) -> Tensor:
    """Each stimulus's mean of `eeg`: (stimuli, channels, times)."""
    return class_means(eeg, rows, n_stimuli, torch.ones(len(eeg)))[0]


def class_responses(eeg: Tensor, labels: Tensor, n_classes: int, sfreq: float) -> Tensor:
    """Each class's mean, shrunk as in `evoked`. Of a few dozen trials, the plain mean is mostly noise."""
    background = Background.fit(eeg, labels, n_classes, sfreq)
    means, totals = class_means(eeg, labels, n_classes, background.weights)
    shrunk = shrunk_responses(background.whiten(means), totals, Profile.transient(background))
    own = background.unwhiten(shrunk.own)
    common: Tensor = torch.tensordot(totals / totals.sum(), means - own, 1)
    return common + own


class Remixer:
    """Of `eeg`, (n, channels, times), it reads only `trials`. `rows` is each trial's row of `responses`."""

    def __init__(self, eeg: Tensor, rows: Tensor, trials: Tensor, responses: Tensor) -> None:
        self._eeg, self._rows, self._trials, self._responses = eeg, rows, trials, responses

    def __call__(self, batch: Tensor) -> Tensor:
        others = self._trials[torch.randint(len(self._trials), batch.shape)]
        angles = torch.rand(len(batch), 1, 1) * torch.pi / 2
        noise = angles.cos() * self._noise(batch) + angles.sin() * self._noise(others)
        return self._responses[self._rows[batch]] + noise

    def _noise(self, trials: Tensor) -> Tensor:
        return self._eeg[trials] - self._responses[self._rows[trials]]


def displaced(eeg: Tensor) -> Tensor:
    """A batch as if its responses came a little earlier or later, and from a little elsewhere on the head.

    It is turned round in time by up to `JITTER`, and each trial's channels leak into each other at random, by `LEAK`.
    That suits the slow, broad responses of classes. Those to pictures differ in finer detail.
    """
    n_trials, n_channels, _ = eeg.shape
    leaks = torch.randn(n_trials, n_channels, n_channels) * LEAK / math.sqrt(n_channels)
    shift = int(torch.randint(-JITTER, JITTER + 1, ()))
    return (eeg + leaks @ eeg).roll(shift, dims=2)
