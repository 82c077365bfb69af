"""A model of one half of a real recording, and the other half as rigs spoil it."""

import numpy as np
import pytest
from rigs import auc, filtered, finals, in_memory, margins, referenced, share, with_waves
from scripted import altered

from cogstream.decoder import load
from cogstream.train import evaluate, fit


@pytest.fixture(scope="module")
def halves(data):
    """The second half trains: the first opens with a transient, and its noise is still settling."""
    return in_memory(data / "invaders/half2_raw.fif"), in_memory(data / "invaders/half1_raw.fif")


@pytest.fixture(scope="module")
def decoder(halves):
    return load(fit(halves[0], validate=False))


@pytest.fixture(scope="module")
def clean(decoder, halves):
    return finals(decoder, halves[1])


@pytest.mark.parametrize("hertz", [50.05, 59.9])
def test_mains_costs_nothing_and_is_no_blink(decoder, halves, clean, hertz):
    humming = finals(decoder, with_waves(halves[1], hertz, 200e-6))
    assert auc(clean) > 0.85 and auc(humming) == pytest.approx(auc(clean), abs=0.002)
    assert [m.flags for m in humming] == [m.flags for m in clean]


def test_a_model_of_average_referenced_files_takes_any_reference(decoder, halves, clean):
    other = finals(decoder, referenced(halves[1], [5, 9]))
    np.testing.assert_allclose(margins(other), margins(clean), atol=0.1)


def test_following_the_noise_costs_nothing_within_a_sitting(decoder, halves, clean):
    assert auc(clean) > auc(finals(decoder, halves[1], calibrate=0)) - 0.01


def test_following_recovers_most_of_what_new_sources_of_noise_cost(decoder, halves, clean):
    rng = np.random.default_rng(0)
    sources = rng.normal(0, 15e-6, (halves[1].n_samples, 2)) @ rng.normal(size=(2, 17))
    noisy = altered(halves[1], lambda samples: samples + sources)
    lost, followed = auc(finals(decoder, noisy, calibrate=0)), auc(finals(decoder, noisy))
    assert lost < auc(clean) - 0.15 and followed - lost > 0.6 * (auc(clean) - lost)


def test_a_model_of_filtered_files_is_as_good_on_a_raw_signal_that_drifts(halves, clean):
    decoder = load(fit(filtered(halves[0], 1, 30), validate=False))
    answers = finals(decoder, with_waves(halves[1], 0.07, 500e-6))
    assert share("unfamiliar", answers) < 0.02 and auc(answers) > auc(clean) - 0.02


def test_an_amplifier_that_swings_by_millivolts_costs_next_to_nothing(data):
    def swinging(samples):
        rng, seconds = np.random.default_rng(len(samples)), np.arange(len(samples)) / 256
        for since in ((seconds - start).clip(0) for start in np.arange(5, seconds[-1], 30)):
            samples += np.outer(4e-3 * np.exp(-since / 5) * np.sin(0.6 * since), rng.normal(1, 0.2, 8))
        return samples

    runs = [in_memory(data / f"speller/sub-08/run{k}_raw.fif") for k in (1, 2)]
    quiet, swung = (
        evaluate(fit(a, validate=False), b).auc.value for a, b in (runs, [altered(r, swinging) for r in runs])
    )
    assert swung > quiet - 0.015
