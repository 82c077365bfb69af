"""The laws that every kind of expert obeys. A closed-form kind is tested as soon as its file is there."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from own_experts import estimator, network

from cogstream.decoder.experts.ensemble import Ensemble, Member
from cogstream.decoder.experts.evoked import LabelledEpochs
from cogstream.decoder.experts.own import OwnExpert
from cogstream.decoder.experts.paper.encoder import Encoder
from cogstream.decoder.experts.protocol import Expert, kinds
from cogstream.decoder.experts.transfer import RemappedExpert
from cogstream.decoder.legacy import NormalisedExpert

KINDS = kinds()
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
    epochs = LabelledEpochs(eeg, torch.arange(60) % 6, 6, 100.0)
    if closed_form := cls.for_classes(epochs) or cls.for_pictures(epochs, torch.randn(6, 4)):
        return closed_form
    if cls is RemappedExpert:
        return cls.of(example("mlp"), torch.randn(CHANNELS, CHANNELS) / 3, TIMES)
    if cls is NormalisedExpert:
        return scrambled(cls((5, CHANNELS), (TIMES, 20), 4))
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


@pytest.mark.parametrize("kind", [kind for kind, cls in KINDS.items() if cls.fast is not Expert.fast])
def test_a_fast_form_is_the_same_function(kind, eeg):
    expert = example(kind)
    torch.testing.assert_close(expert.fast()(eeg), expert(eeg), atol=1e-4, rtol=0)


def test_it_is_the_same_after_being_stored(expert, eeg):
    restored = KINDS[expert.kind].restore(json.loads(json.dumps(expert.config)), expert.tensors()).eval()
    if isinstance(restored, OwnExpert):
        assert not restored.bound
        restored.bind(SOURCES[expert.kind])
    torch.testing.assert_close(restored(eeg), expert(eeg), atol=1e-6, rtol=0)


def test_a_flat_epoch_has_finite_features(expert):
    assert expert.fast()(torch.zeros(1, CHANNELS, TIMES)).isfinite().all()


@pytest.mark.parametrize("names", [["paper"], ["mlp", "linear"], ["normalised", "covariance", "estimator"]])
def test_an_ensembles_fast_form_is_the_same_function(names, eeg):
    ensemble = Ensemble([Member(example(kind), kind) for kind in names], DIMS, heads=names != ["paper"]).requires_grad_(
        False
    )
    torch.testing.assert_close(ensemble.embeddings(ensemble.fast_features()(eeg)), ensemble(eeg), atol=2e-4, rtol=0)


def test_the_encoder_has_the_papers_size():
    assert sum(p.numel() for p in Encoder().parameters()) == 2_970_201


def test_the_manuals_new_kind_is_one_file_that_training_uses(tmp_path):
    """The classes differ only in the power of a rhythm, which the built-in experts do not see."""
    manual = (Path(__file__).parents[3] / "docs/extending.md").read_text("utf-8")
    (tmp_path / "power.py").write_text(manual.partition("# decoder/experts/power.py")[2].partition("```")[0], "utf-8")
    program = """
import numpy as np
from cogstream.decoder import experts, load
from cogstream.train import EvokedClassifier
experts.__path__.append(".")
rng = np.random.default_rng(0)
X, y = rng.normal(size=(300, 4, 71)), rng.integers(2, size=300)
X[:, 0] += y[:, None] * np.sin(2 * np.pi * (0.3 * np.arange(71) + rng.random((300, 1))))
classifier = EvokedClassifier(100).fit(X[:200], y[:200])
classifier.model_.save("model")
print(classifier.score(X[200:], y[200:]), *(member.name for member in load("model").model.blends[-1].members))
"""
    accuracy, *members = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split()
    assert float(accuracy) > 0.8 and "power" in members
