"""Training trials are known again, and no others."""

from dataclasses import replace

import numpy as np
import pytest
from rigs import collected, filtered, in_memory, referenced, saying
from scipy.signal import resample_poly
from scripted import Participant, shifted

from cogstream.decoder.model import Model
from cogstream.decoder.preprocessing.leakage import count_known, fingerprint, joined
from cogstream.stream.errors import InputError
from cogstream.train import evaluate


def prints_of(recording):
    """As a model of the raw files would take them, whatever the header says."""
    return collected(saying(recording, highpass=None, lowpass=None)).fingerprints


def at_two_thirds_the_rate(recording):
    samples = resample_poly(recording.read(0, recording.n_samples), 2, 3, padtype="line")
    events = [event._replace(sample=round(event.sample * 2 / 3)) for event in recording.events]
    slower = saying(recording, sfreq=recording.header.sfreq * 2 / 3)
    return replace(slower, n_samples=len(samples), read=lambda start, stop: samples[start:stop], events=events)


CHANGES = {
    "12 ms": (lambda run: shifted(run, 12), 0.8),
    "-100 ms": (lambda run: shifted(run, -100), 0.4),
    "200 ms": (lambda run: shifted(run, 200), 0.15),
    "1-20 Hz": (lambda run: filtered(run, 1, 20), 0.8),
    "resampled": (at_two_thirds_the_rate, 0.8),
    "reference": (lambda run: referenced(run, [0]), 0.99),
    "all": (lambda run: shifted(at_two_thirds_the_rate(filtered(referenced(run, [0, 3]), 1, 30)), 40), 0.5),
}


@pytest.fixture(scope="module")
def runs(data):
    return [in_memory(data / f"oddball/run{k}_raw.fif") for k in range(1, 7)]


@pytest.fixture(scope="module")
def prints(runs):
    return [prints_of(run) for run in runs]


@pytest.mark.parametrize("name", CHANGES)
def test_a_real_run_is_known_through_changes(runs, prints, name):
    change, least = CHANGES[name]
    assert count_known(prints_of(change(runs[1])), np.concatenate(prints)) > least * len(prints[1])


def test_other_runs_are_never_known_and_one_unchanged_trial_is(prints):
    for k, own in enumerate(prints):
        others = np.concatenate(prints[:k] + prints[k + 1 :])
        assert count_known(own, others) == 0 and count_known(own, joined(others, own[50:51])) == 1


def test_neighbours_that_share_samples_are_other_trials(small):
    prints = small.model.fingerprints  # of trials 200 ms apart
    assert count_known(prints[::2], prints[1::2]) == count_known(prints[100:], prints[:100]) == 0


def test_a_strong_response_or_a_flat_signal_makes_no_trial_known(small):
    person = Participant(30)
    script = person.classes(150)
    assert count_known(prints_of(person.watch(script)), prints_of(person.watch(script))) == 0
    flat = np.stack([fingerprint(np.full((8, 70), v, np.float32), small.model.contract, None) for v in (0, np.nan)])
    assert count_known(flat, flat) == 0


def test_each_of_many_channels_counts(small):
    contract = replace(small.model.contract, ch_names=tuple(f"E{k}" for k in range(64)))
    wave = np.random.default_rng(0).normal(size=70)
    assert all(fingerprint(np.outer(alone, wave), contract, None)[:-3].any() for alone in np.eye(64))


def test_evaluate_refuses_delayed_or_filtered_training_trials(small, watched):
    for recording, options in [(watched[0], {"delay_ms": 12}), (filtered(watched[0], 1, 30), {})]:
        with pytest.raises(InputError, match="trained on"):
            evaluate(small.model, recording, **options)


def test_a_model_of_format_1_still_knows_its_trials(request):
    old = Model.load(request.config.rootpath / "tests/released/0.1.0/classes.safetensors")
    epoch = np.random.default_rng(0).normal(size=(len(old.contract.ch_names), 70)).astype(np.float32)
    new = fingerprint(epoch, old.contract, None)[None]
    assert count_known(new, old.fingerprints) == 0 and count_known(new, joined(new, old.fingerprints)) == 1
    assert count_known(old.fingerprints, old.fingerprints) > 0.9 * len(old.fingerprints)
