"""One quick closed-form expert for a picture model, with nothing to tune. `--learn` fits it again and again."""

from collections.abc import Mapping

import torch
from torch import Tensor

from cogstream.decoder.experts.ensemble import Ensemble, Member
from cogstream.decoder.experts.feature_map import SFREQ, Recipe
from cogstream.decoder.experts.linear import LinearExpert
from cogstream.decoder.experts.proposal import Axes

_RECIPE = Recipe(1, 25, 16)
_FEWEST_CODES, _MOST_CODES = 8, 32


def fit_regressor(eeg: Tensor, rows: Tensor, targets: Mapping[str, Tensor], sfreq: float = SFREQ) -> Ensemble:
    """A blend whose embeddings' dot products with `targets` rank them, up to a factor that held-out trials must give.

    `eeg` is (n, channels, times), and `rows` holds each trial's row in the `targets`, which are (stimuli, width).
    """
    shown, places = torch.unique(rows, return_inverse=True)
    joined = torch.cat([every[shown] for every in targets.values()], dim=1)
    with torch.no_grad():
        axes = Axes.of(joined, min(max(len(shown) // 4, _FEWEST_CODES), _MOST_CODES))
        expert = LinearExpert.fit(_RECIPE, eeg, axes.codes[places], sfreq=sfreq)
    dims = {modality: every.shape[1] for modality, every in targets.items()}
    return Ensemble.of([Member(expert, expert.kind)], dims, axes.head(axes.spread / axes.spread[0]))
