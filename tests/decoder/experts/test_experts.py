"""The laws that every kind of expert obeys. A closed-form kind is tested as soon as it is in `KINDS`."""

import json

import pytest
import torch
from own_experts import estimator, network

from cogstream.decoder.experts import KINDS
from cogstream.decoder.experts.classifier import fit_experts
from cogstream.decoder.experts.ensemble import Ensemble, Member
from cogstream.decoder.experts.feature_map import FeatureMap, Recipe
from cogstream.decoder.experts.own import OwnExpert
from cogstream.decoder.experts.paper.encoder import Encoder

CHANNELS, TIMES, DIMS = 9, 100, {"image": 24, "text": 16}
SHAPE = {"n_chans": CHANNELS, "n_times": TIMES, "n_outputs": 3, "sfreq": 100.0}
SOURCES = {"estimator": estimator, "module": network}


def scrambled(module):
    """With every weight, bias and running statistic away from its start, as after training."""
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor += (0.3 * torch.rand_like(tensor)) if "running_var" in name else 0.05 * torch.randn_like(tensor)
    return module.eval().requires_grad_(False)


def example(kind):
    cls, eeg = KINDS[kind], torch.randn(60, CHANNELS, TIMES)
    if issubclass(cls, FeatureMap):
        expert = cls.prepare(Recipe(1, 20, 5), eeg, torch.randn(60, 4))
        return expert.with_readout(0.1 * torch.randn_like(expert.weight), torch.randn(4)).eval()
    if kind == "template":
        return fit_experts(eeg, torch.arange(60) % 3, 3)[kind]
    if kind == "estimator":
        expert = cls(3, SHAPE)
        expert.estimator = estimator().fit(eeg.double().numpy(), [0, 1, 2] * 20)
    elif kind == "module":
        expert = cls(3, 2, SHAPE)
        expert.network = network(CHANNELS, TIMES, 3)
    else:
        expert = cls(CHANNELS, TIMES, {"mlp": 32, "paper": list(DIMS.values())}[kind])
    return scrambled(expert)


@pytest.fixture(scope="module", params=KINDS)
def expert(request):
    torch.manual_seed(0)
    return example(request.param)


@pytest.fixture
def eeg():
    return torch.randn(3, CHANNELS, TIMES, generator=torch.Generator().manual_seed(1))


def test_a_trials_features_have_the_stated_width_and_depend_on_it_alone(expert, eeg):
    given, features = eeg.clone(), expert(eeg)
    assert features.shape == (3, expert.width) and not torch.allclose(features[0], features[1])
    torch.testing.assert_close(expert(eeg[1:2]), features[1:2], atol=1e-4, rtol=0)
    assert torch.equal(eeg, given)


def test_the_fast_form_is_the_same_function(expert, eeg):
    torch.testing.assert_close(expert.fast()(eeg), expert(eeg), atol=1e-4, rtol=0)


def test_it_is_the_same_after_being_stored(expert, eeg):
    restored = KINDS[expert.kind].restore(json.loads(json.dumps(expert.config)), expert.tensors()).eval()
    if isinstance(restored, OwnExpert):
        assert not restored.bound
        restored.bind(SOURCES[expert.kind])
    torch.testing.assert_close(restored(eeg), expert(eeg), atol=1e-6, rtol=0)


def test_a_flat_epoch_has_finite_features(expert):
    assert expert.fast()(torch.zeros(1, CHANNELS, TIMES)).isfinite().all()


@pytest.mark.parametrize("kinds", [["paper"], ["mlp", "linear"], ["normalised", "covariance", "estimator"]])
def test_a_blends_fast_form_is_the_same_function(kinds, eeg):
    blend = Ensemble([Member(example(kind), kind) for kind in kinds], DIMS, heads=kinds != ["paper"]).requires_grad_(
        False
    )
    torch.testing.assert_close(blend.embeddings(blend.fast_features()(eeg)), blend(eeg), atol=2e-4, rtol=0)


def test_the_encoder_has_the_papers_size():
    assert sum(p.numel() for p in Encoder().parameters()) == 2_970_201
