"""A new day: the whitener follows the noise."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs
from rigs import auc, finals, margins, share
from scripted import NAMES, SFREQ, altered, messages, pushed

from cogstream.decoder import load
from cogstream.decoder.model import POOLED
from cogstream.decoder.pipeline import Pipeline, status_of, warnings_of
from cogstream.decoder.preprocessing.adaptation import NoiseComparison, likeliest_swaps
from cogstream.decoder.runtime.settings import Settings

GAINS = np.array([3, 0.2, 1, 4, 0.3, 2, 0.5, 3])


@pytest.fixture(scope="module")
def new_day(watched):
    return altered(watched[1], lambda samples: samples * GAINS)


def after(decoder, recording, **options):
    pipeline = Pipeline(decoder, Settings(**options))
    return pipeline, [m for m in map(pipeline.message, pipeline.read(recording)) if m.final]


def test_the_same_noise_changes_no_answer(small, watched):
    assert finals(small, watched[1], calibrate=0) == finals(small, watched[1]) == finals(small, watched[1], calibrate=8)


def test_new_gains_are_undone_with_no_trial_dropped(small, watched, new_day):
    pipeline, answers = after(small, new_day)
    before, lost, followed = (
        margins(each)[20:] for each in (finals(small, watched[1]), finals(small, new_day, calibrate=0), answers)
    )
    assert len(answers) == 120 and np.std(followed - before) < 0.4 * np.std(lost - before)
    assert "noise differs" in warnings_of(pipeline)[0]


def test_a_dead_electrode_does_not_stop_it(small, new_day):
    pipeline, answers = after(small, altered(new_day, lambda samples: samples * (np.arange(8) != 2)))
    assert pipeline.noise.whitener is not pipeline.noise.first and share("flat", answers) == 1
    assert np.isfinite(margins(answers)).all() and share("unfamiliar", answers) == 0


def test_answers_owe_nothing_to_chunks_or_markers(small, new_day):
    whole = [structs.replace(m, seq=0) for m in messages(small, new_day)]
    chunked = pushed(small.live(NAMES, SFREQ), new_day, itertools.cycle([7, 1, 130]))
    assert [structs.replace(m, seq=0) for m in chunked] == whole
    unnamed = replace(new_day, events=[event._replace(text="?") for event in new_day.events])
    np.testing.assert_array_equal(margins(finals(small, unnamed)), margins(finals(small, new_day)))


def test_noise_far_from_training_is_followed_only_when_asked(small, watched):
    loud = altered(watched[1], lambda samples: 20 * samples)
    pipeline, answers = after(small, loud)
    assert share("unfamiliar", answers) == 1 and pipeline.noise.shift == pytest.approx(20, rel=0.1)
    assert "--calibrate 30" in warnings_of(pipeline)[0]
    asked = finals(small, loud, calibrate=30)
    assert len(asked) == 120 and share("unfamiliar", asked[12:]) == 0 and auc(asked[12:]) > 0.9


def test_a_bout_of_movement_leaves_no_trace(small, watched):
    def move(samples):
        samples[900:1100] *= 30
        return samples

    moved, still = (margins(finals(small, each))[60:] for each in (altered(watched[1], move), watched[1]))
    np.testing.assert_allclose(moved, still, atol=1e-5)


def test_a_model_without_a_whitener_spends_its_first_trials_on_one(small, watched):
    decoder = load(replace(small.model, covariances={}, plain_covariances={}))
    outcomes = [m for m in messages(decoder, watched[1], calibrate=8) if m.topic == "dropped" or m.final]
    spent = [m.trial for m in outcomes if m.topic == "dropped" and m.reason == "calibrating"]
    assert spent == list(range(40)) and len(outcomes) == 120 and auc(outcomes[40:]) > 0.9


def test_a_model_of_format_1_follows_only_when_asked(small, new_day):
    old = load(replace(small.model, plain_covariances={}, contract=replace(small.model.contract, follows_noise=False)))
    assert finals(old, new_day) == finals(old, new_day, calibrate=0)
    asked, new = (margins(finals(each, new_day, calibrate=30)) for each in (old, small))
    assert np.corrcoef(asked, new)[0, 1] > 0.98


def test_a_training_session_s_whitener_is_not_kept_for_the_next_file(small, watched):
    covariance = small.model.covariances[POOLED]
    decoder = load(replace(small.model, covariances={POOLED: covariance, "sub-1/ses-1": 4 * covariance}))
    pipeline, used = Pipeline(decoder, Settings()), []
    for session in ("sub-1/ses-1", None):
        first = next(iter(list(pipeline.read(replace(watched[1], events=watched[1].events[:1], session=session)))))
        used.append(first.prepared.whitener.covariance[0, 0] / covariance[0, 0])
    assert used == [4, 1]


def test_the_correction_gives_training_s_covariance_back():
    rng = np.random.default_rng(0)
    then, now = (np.cov(rng.normal(size=(6, 6)) @ rng.normal(size=(6, 500)) + rng.normal(size=(6, 500))) for _ in "12")
    follower = NoiseComparison(then, np.eye(6))
    correction = follower.change(9 * now, 100).correction
    np.testing.assert_allclose(correction @ (9 * now) @ correction.T, then, atol=0.01)
    assert follower.change(then / 9, 100).shift == pytest.approx(3) and follower.change(then, 10).correction is None
    order = [0, 4, 2, 3, 1, 5]
    assert likeliest_swaps(np.linalg.inv(then), then[np.ix_(order, order)], 1) == [(1, 4)]


def test_an_electrode_with_only_the_amplifier_s_noise_is_named_and_repaired(small, watched):
    noise = np.random.default_rng(0).normal(0, 5e-7, watched[1].n_samples)
    (pipeline, shorted), (_, flat) = (
        after(small, altered(watched[1], lambda samples, x=x: np.column_stack([x, samples[:, 1:]])))
        for x in (noise, 0 * noise)
    )
    assert status_of(pipeline).channels[0].state == "flat" and all(m.flags == ["flat"] for m in shorted)
    np.testing.assert_allclose(margins(shorted), margins(flat), atol=0.1)
