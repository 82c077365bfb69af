import json

import numpy as np
import pytest
import torch

from cogstream.decoder.pictures.prior import DiffusionPrior, Priors, Scale, signal_levels
from cogstream.decoder.pictures.sampler import Sampler, schedule
from cogstream.stream.errors import InputError
from cogstream.tools.bench.compute import stock_priors

DIMS = {"image": 24, "odd.name": 301, "text": 24}


def random_priors(kind):
    torch.manual_seed(0)
    priors = Priors(kind, DIMS)
    for guidance, (modality, dim) in enumerate(DIMS.items(), 2):
        prior = priors[modality]
        prior.condition.fit(torch.randn(9, dim) + 1)
        prior.target.fit(3 * torch.randn(9, dim) - 1)
        for parameter in prior.parameters():  # norms start as ones and zeros, which would hide a mix-up
            parameter.data += 0.05 * torch.randn_like(parameter)
        if kind == "diffusion":
            prior.guidance.fill_(guidance)
            prior.regression.normal_(0, 0.02)
        else:
            prior.weight.normal_()
    return priors


def outputs(*shape):
    rng = np.random.default_rng(0)
    return {modality: rng.standard_normal((*shape, dim), np.float32) for modality, dim in DIMS.items()}


def test_the_prior_has_the_papers_size():
    with torch.device("meta"):
        assert sum(p.numel() for p in DiffusionPrior(1024).parameters()) == 9_675_648


@pytest.mark.parametrize("steps", [1, 4, 50])
def test_the_sampler_equals_diffusers_ddpm_on_the_trained_modules(steps):
    priors = random_priors("diffusion")
    ours, stock = Sampler(priors, steps, seed=3)(outputs()), stock_priors(priors, outputs(), steps, seed=3)
    assert list(ours) == list(DIMS)
    for modality in DIMS:
        np.testing.assert_allclose(ours[modality], stock[modality], atol=1e-3)


def test_the_seed_fixes_the_sample():
    priors = random_priors("diffusion")
    sample = Sampler(priors, seed=1)
    assert np.array_equal(sample(outputs())["text"], sample(outputs())["text"])
    assert not np.allclose(sample(outputs())["text"], Sampler(priors, seed=2)(outputs())["text"], atol=1e-2)


@pytest.mark.parametrize("kind", ["diffusion", "direct"])
def test_a_trial_in_a_batch_comes_out_as_it_does_alone(kind):
    sample, batch = Sampler(random_priors(kind)), outputs(3)
    alone = sample({modality: rows[1] for modality, rows in batch.items()})
    for modality, rows in sample(batch).items():
        np.testing.assert_allclose(rows[1], alone[modality], atol=1e-3)


@pytest.mark.parametrize("kind", ["diffusion", "direct"])
def test_config_and_tensors_restore_the_priors(kind):
    priors = random_priors(kind)
    restored = Priors.from_config(json.loads(json.dumps(priors.config, sort_keys=True)))
    restored.load_state_dict(priors.state_dict())
    assert (restored.kind, restored.modalities) == (kind, tuple(DIMS))
    np.testing.assert_equal(Sampler(restored)(outputs()), Sampler(priors)(outputs()))


def test_no_steps_are_refused():
    with pytest.raises(InputError, match="from 1 to 1000"):
        Sampler(random_priors("diffusion"), steps=0)


def test_the_schedule_samples_a_gaussian_when_the_denoiser_is_exact():
    """For clean values of N(2, 0.25), E[clean | noisy] is known, so mean and variance can be followed exactly."""
    t, weights = schedule(1000)
    mean, variance = 0.0, 1.0
    for level, (clean, noisy, fresh) in zip(signal_levels()[t].tolist(), weights.tolist(), strict=True):
        slope = 0.25 * level**0.5 / (0.25 * level + 1 - level)
        mean = clean * (2 + slope * (mean - 2 * level**0.5)) + noisy * mean
        variance = (clean * slope + noisy) ** 2 * variance + fresh**2
    assert mean == pytest.approx(2, abs=0.01) and variance == pytest.approx(0.25, rel=0.03)


def test_standardising_is_undone_at_the_real_length_however_short_the_prediction():
    torch.manual_seed(0)
    rows, scale = 22 * torch.nn.functional.normalize(torch.randn(300, 200) * torch.rand(200) + 0.3), Scale(200)
    scale.fit(rows)
    for shrinkage in (0.01, 1, 7.5):
        restored = scale.restore(shrinkage * scale.standardise(rows))
        assert torch.cosine_similarity(restored, rows).min() > 0.995
        torch.testing.assert_close(restored.norm(dim=1), rows.norm(dim=1))


def test_a_network_that_predicts_nothing_leaves_the_direct_prior():
    diffusion, direct = random_priors("diffusion"), random_priors("direct")
    for modality in DIMS:
        ours, theirs = diffusion[modality], direct[modality]
        theirs.condition, theirs.target, theirs.weight = ours.condition, ours.target, ours.regression
        for parameter in ours.last.parameters():
            parameter.data.zero_()
    torch.testing.assert_close(Sampler(diffusion)(outputs()), Sampler(direct)(outputs()), atol=1e-4, rtol=0)


def test_a_prior_stored_without_a_regression_is_its_network_alone():
    priors, restored = random_priors("diffusion"), random_priors("diffusion")
    restored.load_state_dict({name: value for name, value in priors.state_dict().items() if "regression" not in name})
    for modality in DIMS:
        priors[modality].regression.zero_()
    np.testing.assert_equal(Sampler(restored)(outputs()), Sampler(priors)(outputs()))
