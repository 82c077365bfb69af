"""A gallery made ready for scoring, against the plain formula."""

import numpy as np
import pytest
import torch

from cogstream.decoder.experts.ensemble import Adapters, Ensemble, Member
from cogstream.decoder.experts.mlp import MlpExpert
from cogstream.decoder.scoring import gallery
from cogstream.decoder.stimuli import Stimuli
from cogstream.tools.bench.compute import agreement

DIMS = {"image": 24, "text": 32, "depth": 8}


def scored(size, weights, heads, n_trials=5, width=64):
    """Ours, and each modality's scores by the trained modules."""
    torch.manual_seed(0)
    blend = Ensemble([Member(MlpExpert(2, 3, width), "MLP")], DIMS, heads=heads).requires_grad_(False)
    ids, adapters = [str(k) for k in range(size)], Adapters(DIMS, [0, 32, 4]).requires_grad_(False)
    rows, features = {m: torch.randn(size, dim) for m, dim in DIMS.items()}, torch.randn(n_trials, width)
    stimuli = Stimuli(ids, ids, {m: each.numpy() for m, each in rows.items()})
    ready = gallery.gallery_for(blend, gallery.Targets(stimuli, adapters, weights, torch.device("cpu")))
    embeddings, targets = blend.embeddings(features), adapters(rows)
    expected = np.stack([(embeddings[m] @ targets[m].T).numpy() for m in weights], axis=1)
    return ready.scores(features.numpy(), ready.product(features).numpy()), expected


@pytest.mark.parametrize("heads", [True, False])
@pytest.mark.parametrize("weights", [{"image": 0.2, "text": 0.7, "depth": 0.001}, {"text": 3.0}])
@pytest.mark.parametrize("size", [1, 7, 20])
def test_scores_are_those_of_the_modules_in_any_number_of_parts(monkeypatch, size, weights, heads):
    monkeypatch.setattr(gallery, "_PART", 7)
    monkeypatch.setattr(gallery, "_PIECE", 3)
    scores, expected = scored(size, weights, heads)
    np.testing.assert_allclose(scores.by_modality, expected, atol=1e-5)
    np.testing.assert_allclose(scores.fused, np.array(list(weights.values())) @ expected, atol=1e-5)


def test_a_large_gallery_stays_within_the_bounds_of_reduced_precision():
    weights = {"image": 0.5, "text": 0.3, "depth": 0.2}
    scores, expected = scored(4096, weights, True, n_trials=600, width=128)
    fused = np.array(list(weights.values())) @ expected
    assert all(row.holds for row in agreement(fused, scores.fused))
    assert np.abs(scores.by_modality - expected).max() < 0.01 * expected.std()
