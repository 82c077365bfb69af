"""Training trials are known again, and no others."""

from dataclasses import replace

import mne
import numpy as np
import pytest
from rigs import collected, filtered, in_memory, referenced, saying
from scipy.signal import resample_poly
from scripted import Participant, altered, as_raw, shifted

from cogstream.decoder.model import Model
from cogstream.decoder.preprocessing.leakage import SeenTrials, excerpt_of, fingerprints_of
from cogstream.stream.errors import InputError
from cogstream.train import evaluate


def seen_in(*recordings):
    dataset = collected(*recordings)
    return SeenTrials(dataset.contract, dataset.fingerprints)


def n_known(seen, recording):
    """Whatever its header says of filters."""
    return seen.count_in(saying(recording, highpass=None, lowpass=None, reference=None))


def without_components(recording, n):
    """As after ICA: the strongest sources are projected out."""
    raw = as_raw(recording)
    ica = mne.preprocessing.ICA(method="infomax", rng=0, max_iter=30).fit(raw.copy().filter(1, None), decim=4)
    return altered(recording, lambda _: ica.apply(raw, exclude=list(range(n))).get_data().T)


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
    "a bad channel": (lambda run: saying(run, bads=("TP9",)), 0.3),
    "ICA": (lambda run: without_components(run, 1), 0.3),
    "all": (lambda run: shifted(at_two_thirds_the_rate(filtered(referenced(run, [0, 3]), 1, 30)), 40), 0.5),
}


@pytest.fixture(scope="module")
def runs(data):
    return [in_memory(data / f"oddball/run{k}_raw.fif") for k in range(1, 7)]


@pytest.fixture(scope="module")
def seen(runs):
    return seen_in(*runs)


@pytest.mark.parametrize("name", CHANGES)
def test_a_real_run_is_known_through_changes(runs, seen, name):
    change, least = CHANGES[name]
    assert n_known(seen, change(runs[1])) > least * len(runs[1].events)


def test_a_run_is_known_without_the_electrode_that_drowned_the_others(watched):
    rng = np.random.default_rng(0)
    loud = altered(watched[0], lambda samples: samples + np.outer(rng.normal(0, 1e-4, len(samples)), np.eye(8)[3]))
    assert n_known(seen_in(loud), saying(loud, bads=(loud.header.ch_names[3],))) > 100


def test_other_runs_are_never_known_and_one_unchanged_trial_is(runs):
    for k in (0, 3):
        others = seen_in(*runs[:k], *runs[k + 1 :])
        with_one = others._replace(prints=np.concatenate([others.prints, seen_in(runs[k]).prints[50:51]]))
        assert (n_known(others, runs[k]), n_known(with_one, runs[k])) == (0, 1)


def test_neighbours_that_share_samples_are_other_trials(watched):
    events = watched[0].events  # 200 ms apart
    for ours, theirs in [(events[::2], events[1::2]), (events[100:], events[:100])]:
        assert n_known(seen_in(replace(watched[0], events=theirs)), replace(watched[0], events=ours)) == 0


@pytest.mark.parametrize("strength", [1, 3, 30])
def test_the_same_order_and_a_strong_response_make_no_trial_known(strength):
    person = Participant(strength)
    for script in (person.classes(150), person.attention(4, 8)):
        assert n_known(seen_in(person.watch(script)), person.watch(script)) == 0


def test_a_flat_signal_is_never_known(small):
    contract = small.model.contract
    flat = [excerpt_of(np.full((8, 70), value, np.float32), contract, None) for value in (0, np.nan)]
    assert not SeenTrials(contract, fingerprints_of(flat, contract)).among(flat).any()


def test_each_of_many_channels_counts(small):
    contract = replace(small.model.contract, ch_names=tuple(f"E{k}" for k in range(64)))
    wave = np.random.default_rng(0).normal(size=70)
    assert all(excerpt_of(np.outer(alone, wave), contract, None).values.any() for alone in np.eye(64))


def test_evaluate_refuses_delayed_or_filtered_training_trials(small, watched):
    for recording, options in [(watched[0], {"delay_ms": 12}), (filtered(watched[0], 1, 30), {})]:
        with pytest.raises(InputError, match="trained on"):
            evaluate(small.model, recording, **options)


def test_a_model_of_format_1_still_knows_its_trials(request):
    old = Model.load(request.config.rootpath / "tests/released/0.1.0/classes.safetensors")
    epoch = np.random.default_rng(0).normal(size=(len(old.contract.ch_names), 70)).astype(np.float32)
    new = [excerpt_of(epoch, old.contract, None)]
    with_it = SeenTrials(old.contract, np.concatenate([old.fingerprints, fingerprints_of(new, old.contract)]))
    assert with_it.among(new).all() and not old.seen_trials[0].among(new).any()
