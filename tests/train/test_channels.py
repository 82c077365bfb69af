"""Columns that carry the markers, dead electrodes, and the choice of channels and window."""

from dataclasses import replace

import numpy as np
import pytest
from live import invoke
from rigs import collected, filtered, saying
from scripted import NAMES, Participant, altered, as_raw

from cogstream.decoder.model import Model
from cogstream.stream.errors import InputError
from cogstream.stream.readers import read_recordings
from cogstream.train import fit


def with_trigger(recording, noise=0.0, lag=0, is_marked=lambda text: text == "B"):
    line = np.random.default_rng(0).normal(0, noise, (recording.n_samples, 1))
    for event in recording.events:
        if not event.text.startswith("cogstream/"):
            line[event.sample + lag :][:4] += 1e-5 * (1 + is_marked(event.text))
    return saying(altered(recording, lambda samples: np.hstack([samples, line])), ch_names=(*NAMES, "Ch9"))


@pytest.fixture(scope="module")
def recording():
    person = Participant(0.5)
    return person.watch(person.classes(200))


@pytest.mark.parametrize(
    "change",
    [
        lambda run: filtered(with_trigger(run), 0.5, 30),
        lambda run: with_trigger(run, noise=5e-6),
        lambda run: with_trigger(run, noise=1e-6, lag=8),
    ],
    ids=["filtered", "noisy", "a photodiode"],
)
def test_a_column_that_gives_the_labels_away_is_named_and_not_used(recording, change, caplog):
    assert collected(change(recording)).contract.ch_names == NAMES and "Ch9" in caplog.text


def test_one_that_does_so_only_in_a_later_session_is_refused(recording):
    person = Participant(0.5, seed=1)
    harmless = with_trigger(person.watch(person.classes(100)), 5e-6, is_marked=lambda _: False)
    with pytest.raises(InputError, match="Ch9 alone gives the labels away"):
        collected(replace(harmless, session="sub-1"), replace(with_trigger(recording, 1e-6), session="sub-2"))


@pytest.mark.parametrize("strength", [0, 3, 30])
def test_a_strong_response_is_no_trigger(strength):
    person = Participant(strength)
    assert collected(person.watch(person.classes(100))).contract.ch_names == NAMES


def test_no_real_electrode_is_taken_for_a_trigger_or_for_dead(data, caplog):
    for name in ("invaders/half1_raw.fif", "speller/sub-04/run1_raw.fif", "speller/sub-09/run1_raw.fif"):
        collected(*read_recordings(data / name))
    assert not caplog.text


def test_an_electrode_with_only_the_amplifier_s_noise_is_named_and_not_used(recording, caplog):
    noise = np.random.default_rng(0).normal(0, 5e-7, recording.n_samples)
    dataset = collected(altered(recording, lambda samples: np.column_stack([noise, samples[:, 1:]])))
    assert "Fz" in caplog.text and not dataset.windows[-1][:, 0].any()


def test_a_recording_that_is_given_twice_is_named(recording):
    with pytest.raises(InputError, match="copy holds the same trials as simulated"):
        fit([recording, saying(recording, name="copy")])


def test_picks_and_the_window_are_kept_and_info_tells_them(recording, tmp_path):
    as_raw(recording).save(file := tmp_path / "run_raw.fif")
    invoke("train", file, "-o", tmp_path / "model", "--picks", "pz, Cz", "--window", 900, "--delay", 20)
    contract, told = Model.load(tmp_path / "model").contract, invoke("info", tmp_path / "model")
    assert (contract.ch_names, contract.windows_ms) == (("Pz", "Cz"), (300, 900))
    assert all(
        fact in told for fact in ("2: Pz, Cz", "300 ms and 900 ms", "--delay 20", "200 trials of run_raw", "AUC")
    )
    for cause, options in [("Xy", {"picks": ["Xy"]}), ("a list", {"picks": "Cz"}), ("from 200", {"window_ms": 50})]:
        with pytest.raises(InputError, match=cause):
            fit(recording, **options)


def test_a_model_gives_its_classes_responses_in_volts(recording):
    pulse = np.outer(np.hanning(20), 2e-5 * np.array([0.3, 0.6, 1, 0.6, 0.6, 0.4, 0.4, 0.4]))

    def with_pulses(samples):
        for event in recording.events:
            samples[event.sample + 10 : event.sample + 30] += pulse * (event.text == "B")
        return samples

    model = fit(altered(recording, with_pulses), validate=False)
    difference = model.evoked("B").copy()
    difference.data -= model.evoked("A").data
    channel, seconds, volts = difference.get_peak(return_amplitude=True)
    assert (channel, seconds, volts) == ("Pz", pytest.approx(0.2, abs=0.03), pytest.approx(2e-5, rel=0.2))
    assert (
        model.evoked().nave == 200
        and repr(model) == "<Model | live, 2 classes, 8 channels, 0-700 ms, 200 trials, simulated>"
    )
