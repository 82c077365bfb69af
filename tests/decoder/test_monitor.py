"""p stays honest when the rig changes."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from scripted import NAMES, SFREQ, Participant, altered, messages, pushed, shifted

from cogstream.decoder import load
from cogstream.decoder.monitor import Reliability, Suspect, diagnose
from cogstream.decoder.pipeline import Pipeline
from cogstream.decoder.runtime.settings import Settings
from cogstream.stream.readers import read_recordings
from cogstream.train import evaluate, fit


def swapped(samples):
    return samples[:, [0, 1, 2, 6, 4, 5, 3, 7]]


FAULTS = {
    "polarity seems inverted": lambda recording: altered(recording, np.negative),
    r"seem (90|100|110) ms early: try --delay (90|100|110)\.": lambda recording: shifted(recording, -100),
    r"seem (90|100|110) ms late: try --delay -(90|100|110)\.": lambda recording: shifted(recording, 100),
}


@pytest.fixture(scope="module")
def person():
    return Participant(2)


@pytest.fixture(scope="module")
def decoder(person):
    return load(fit(person.watch(person.classes(400)), validate=False))


def finals(*arguments, **options):
    return [m for m in messages(*arguments, **options) if m.topic == "concepts" and m.final]


def diagnosis(decoder, recording):
    answers = [answer for answer in Pipeline(decoder, Settings()).read(recording) if answer.final]
    trials = [Suspect(answer.prepared.resampled, answer.truth) for answer in answers]
    return diagnose(decoder, answers[0].prepared.whitener, trials, 0)


def status_after(decoder, recording, n_trials):
    live = decoder.live(recording.header.ch_names, recording.header.sfreq)
    pushed(live, replace(recording, events=recording.events[:n_trials]), itertools.repeat(1000))
    return live.status()


@pytest.mark.parametrize("halves", [(1, 2), (2, 1)])
def test_a_fault_in_real_eeg_is_flagged_and_named_within_100_trials(data, halves):
    training, test = read_recordings([data / f"invaders/half{half}_raw.fif" for half in halves])
    decoder = load(fit(training, validate=False))
    for cause, fault in FAULTS.items():
        status = status_after(decoder, fault(test), 100)
        assert "unreliable" in status.flags and re.search(cause, status.unreliable)


@pytest.mark.parametrize("cause", FAULTS)
def test_p_falls_to_what_is_achieved_and_evaluate_names_the_cause(decoder, person, cause):
    broken = FAULTS[cause](person.watch(person.classes(180)))
    answers = finals(decoder, broken)[80:]
    assert all("unreliable" in m.flags for m in answers) and np.mean([m.top[0].p for m in answers]) < 0.62
    assert np.mean([m.marker in m.shortlist for m in answers]) > 0.9
    assert any(re.search(cause, warning) for warning in evaluate(decoder.model, broken).warnings)


@pytest.mark.parametrize(
    ("change", "cause"),
    [(swapped, "P3 and Oz seem swapped"), (lambda samples: samples - 3 * samples[:, :1], "reference seems to differ")],
)
def test_a_fault_of_the_leads_is_named(decoder, person, change, cause):
    assert cause in diagnosis(decoder, altered(person.watch(person.classes(120)), change))


def test_no_cause_is_read_into_the_drift_of_a_block_design(decoder, person):
    late = shifted(person.watch([(marker, np.eye(8)[k]) for k, marker in enumerate("AB") for _ in range(50)]), 100)
    assert diagnosis(decoder, late) is None


def test_the_flag_clears_when_the_rig_recovers(decoder, person):
    recording = person.watch(person.classes(300))
    signs = np.where((np.arange(recording.n_samples) // 2000 == 1)[:, None], -1, 1)
    flagged = ["unreliable" in m.flags for m in finals(decoder, altered(recording, lambda samples: signs * samples))]
    assert not any(flagged[:90]) and all(flagged[130:190]) and not any(flagged[250:])


def test_a_trials_own_marker_never_touches_its_answer(decoder, person):
    recording = altered(person.watch(person.classes(40)), np.negative)
    honest = finals(decoder, recording)
    tripping = next(m.trial for m in honest if "unreliable" in m.flags) - 1
    for trial in (tripping, tripping + 5):
        events = list(recording.events)
        events[trial] = events[trial]._replace(text="A" if events[trial].text == "B" else "B")
        renamed = finals(decoder, replace(recording, events=events))
        assert [(m.top, m.flags) for m in renamed[: trial + 1]] == [(m.top, m.flags) for m in honest[: trial + 1]]


@pytest.mark.parametrize("separation", [1.0, 3.0])
def test_an_hour_of_honest_probabilities_raises_no_alarm(separation):
    rng, reliability = np.random.default_rng(0), Reliability()
    truths = rng.integers(2, size=18_000)
    evidence = separation * (rng.normal(size=(18_000, 2)) + separation * np.eye(2)[truths]) / 2
    for row, truth in zip(evidence.astype(np.float32), truths, strict=True):
        reliability.add(row, np.zeros(2, np.float32), truth)
        assert not reliability.alarm


def test_epochs_with_one_made_up_event_code_are_not_judged_by_it(decoder, person):
    import mne

    volts = person.watch(person.classes(300)).read(80, 80 + 60 * 100).T.reshape(8, 60, 100).swapaxes(0, 1)
    epochs = mne.EpochsArray(volts, mne.create_info(list(NAMES), SFREQ, "eeg"), tmin=-0.2, event_id={"A": 1})
    assert not any("unreliable" in flags for flags in decoder.decode(epochs).flags)


def test_the_search_for_a_cause_survives_a_smaller_gallery():
    person = Participant(3)
    stimuli, responses = person.pictures(40)
    decoder = load(fit(person.watch(person.showing(responses, 4)), stimuli, prior="none", validate=False))
    pipeline = Pipeline(decoder, Settings())
    list(pipeline.read(person.watch(person.showing(responses, 1))))
    pipeline.use(load(decoder.model, stimuli.take(range(8))))
    list(pipeline.read(shifted(person.watch(person.showing(dict(list(responses.items())[:8]), 12)), -100)))
    assert "100 ms early" in pipeline.state.warning and not pipeline.scheduler.failure
