"""The models that are timed: the largest of each preset, with random weights."""

import numpy as np
import torch

from cogstream.decoder.experts.ensemble import Adapters, Ensemble, Member
from cogstream.decoder.experts.linear import LinearExpert
from cogstream.decoder.experts.mlp import MlpExpert
from cogstream.decoder.experts.paper import PaperExpert
from cogstream.decoder.model import POOLED, Model
from cogstream.decoder.preprocessing.leakage import excerpt_of, fingerprints_of
from cogstream.decoder.runtime.settings import Settings
from cogstream.decoder.scoring.calibration import Fusion
from cogstream.tools.bench.load import DIMS, GALLERY, Load, gallery
from cogstream.train.presets import Preset, contract_for, with_preprocessing

_SCALE = 0.2  # random weights know nothing, and surer probabilities would rightly raise the reliability alarm


def random_model(preset: Preset, load: Load, size: int = GALLERY) -> Model:
    """For the signal of `load` and a gallery of this `size`. It pools signals, so that every expert runs again."""
    torch.manual_seed(0)
    contract = with_preprocessing(contract_for(load.header, preset, pictures=True), load.header, preset)
    lengths = [contract.n_times(window) for window in contract.windows_ms]
    ensemble_of = _paper_ensemble if preset == "paper" else _live_ensemble
    weights, repetitions = [1 / len(DIMS)] * len(DIMS), [1, Settings.pool]
    fusion = Fusion(list(DIMS), weights, repetitions, [size], [[_SCALE]] * 2, [[0.7 / size]] * 2)
    covariances = {POOLED: load.mixing @ load.mixing.T * contract.noise_sfreq / load.sfreq}
    flat = np.zeros((load.n_channels, lengths[-1]), np.float32)
    return Model(
        contract=contract,
        blends=[ensemble_of(len(contract.picks), n_times).eval().requires_grad_(False) for n_times in lengths],
        adapters=Adapters(DIMS, [0] * len(DIMS)),
        stimuli=gallery(size),
        covariances=covariances,
        plain_covariances=covariances,
        levels=tuple(map(float, lengths)),
        fusions=[[fusion]] * len(lengths),
        pooling="signals",
        fingerprints=fingerprints_of([excerpt_of(flat, contract, None)], contract),
        training={"preset": preset, "verdict": "sound", "simulated": True},
    )


def _live_ensemble(n_picks: int, n_times: int) -> Ensemble:
    """The largest that training makes of pictures: the MLP, and the linear expert of 128 principal components."""
    linear = LinearExpert.of_matrix(torch.randn(128, n_picks, n_times) / n_times, torch.zeros(128))
    return Ensemble([Member(MlpExpert(n_picks, n_times, 512), MlpExpert.kind), Member(linear, linear.kind)], DIMS)


def _paper_ensemble(n_picks: int, n_times: int) -> Ensemble:
    return Ensemble([Member(PaperExpert(n_picks, n_times, list(DIMS.values())), PaperExpert.kind)], DIMS, heads=False)
