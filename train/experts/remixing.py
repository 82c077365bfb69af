"""New noise for old trials, so that a large network cannot learn a few of them by heart.

A trial is taken as its stimulus's response plus noise, and some of that noise is swapped for another trial's:

    remixed = response + cos(a) × own noise + sin(a) × another trial's noise,    a uniform from 0 to 90°

The noise's covariance stays as it was. Whatever is taken for the response is in every remixed trial, so the network
learns it, right or wrong.
"""

import torch
from torch import Tensor

from cogstream.decoder.experts.background import Background
from cogstream.decoder.experts.evoked import Profile, shrunk_responses
from cogstream.decoder.experts.readouts import class_means


def mean_responses(eeg: Tensor, rows: Tensor, n_stimuli: int) -> Tensor:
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
    """Of `eeg`, (n, channels, times), it reads only `trials`. `rows` is each trial's row of `responses`.

    Each batch is also turned round in time, by up to `jitter` samples either way.
    """

    def __init__(self, eeg: Tensor, rows: Tensor, trials: Tensor, responses: Tensor, jitter: int = 0) -> None:
        self._eeg, self._rows, self._trials, self._responses, self._jitter = eeg, rows, trials, responses, jitter

    def __call__(self, batch: Tensor) -> Tensor:
        others = self._trials[torch.randint(len(self._trials), batch.shape)]
        angles = torch.rand(len(batch), 1, 1) * torch.pi / 2
        noise = angles.cos() * self._noise(batch) + angles.sin() * self._noise(others)
        shift = int(torch.randint(-self._jitter, self._jitter + 1, ())) if self._jitter else 0
        return (self._responses[self._rows[batch]] + noise).roll(shift, dims=2)

    def _noise(self, trials: Tensor) -> Tensor:
        return self._eeg[trials] - self._responses[self._rows[trials]]
