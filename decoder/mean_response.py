"""The response to a stimulus of any class. It reads no label, so a minute of trials shows it clearly.

It changes with the person, the task, the montage, the polarity and the markers' delay. So where it is as it was in an
earlier model's training, what that model learned about the classes is likely to hold too.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from cogstream.decoder.experts.feature_map import SFREQ, cosine_band

_BAND_HZ = (2, 15)
_UNLIKE, _ALIKE = 0.25, 0.5  # cosines; another task or a shifted marker gives about the first, or less


class MeanResponse(NamedTuple):
    wave: Tensor  # (picks, times), whitened
    trials: float

    @classmethod
    def of(cls, eeg: Tensor) -> Self:
        """Of `eeg` (n, picks, times) at the `live` rate. Each trial weighs by the inverse of its energy."""
        band = cosine_band(eeg.shape[2], *_BAND_HZ, SFREQ)
        components = eeg @ band
        weights = 1 / components.square().mean(dim=(1, 2)).clamp(min=1e-2)
        return cls(torch.tensordot(weights / weights.sum(), components, 1) @ band.T, len(eeg))

    @classmethod
    def pooled(cls, responses: Sequence["MeanResponse"]) -> Self:
        trials = sum(response.trials for response in responses)
        return cls(torch.stack([wave * count / trials for wave, count in responses]).sum(dim=0), trials)

    def remapped(self, mixing: Tensor | None, n_times: int) -> Self:
        """On epochs of `n_times`, whose channels `mixing` takes to this one's."""
        wave = self.wave if mixing is None else mixing.T @ self.wave
        return self._replace(wave=functional.pad(wave, (0, n_times - wave.shape[1])))

    def likeness(self, other: "MeanResponse") -> float:
        """From 0 to 1, as the cosine between the two waves goes from `_UNLIKE` to `_ALIKE`."""
        cosine = float(torch.cosine_similarity(self.wave.flatten(), other.wave.flatten(), dim=0))
        return min(max((cosine - _UNLIKE) / (_ALIKE - _UNLIKE), 0.0), 1.0)
