"""`--learn`."""

import itertools
import threading
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest
from live import decoded
from scripted import NAMES, SFREQ, Participant, altered, as_raw, messages, pushed
from sklearn.metrics import roc_auc_score

from cogstream.decoder import load
from cogstream.decoder.model import Model
from cogstream.decoder.pipeline import Pipeline, status_of
from cogstream.decoder.runtime.scheduler import Scheduler
from cogstream.decoder.runtime.settings import Settings
from cogstream.stream.errors import InputError
from cogstream.stream.readers import read_recordings
from cogstream.train import evaluate, fit


@pytest.fixture
def person():
    person = Participant(1)
    person.rng = np.random.default_rng(7)
    return person


@pytest.fixture(scope="module")
def decoder():
    """From far too few trials."""
    person = Participant(1)
    return load(fit(person.watch(person.classes(30)), validate=False))


def finals(found):
    return [m for m in found if m.topic == "concepts" and m.final]


def auc(answers, positive="A"):
    p = [next(candidate.p for candidate in m.top if candidate.id == positive) for m in answers]
    return roc_auc_score([m.marker == positive for m in answers], p)


def learned(decoder, recording, scheduler=None, **options):
    pipeline = Pipeline(decoder, Settings(learn=True, **options), scheduler)
    return [pipeline.message(outcome) for outcome in pipeline.read(recording)], status_of(pipeline)


def test_it_gets_better_stays_calibrated_and_saves_what_it_has_learned(decoder, person, tmp_path):
    recording, test = person.watch(person.classes(400)), person.watch(person.classes(200))
    found, status = learned(decoder, recording, save_learned=tmp_path / "learned")
    late = finals(found)[200:]
    assert auc(late) > auc(finals(messages(decoder, recording))[200:]) + 0.03
    assert np.mean([m.top[0].p for m in late]) == pytest.approx(np.mean([m.shown.rank == 1 for m in late]), abs=0.06)
    assert status.learning.trials == 400 and 0 < status.learning.kept < status.learning.refits
    assert auc(finals(messages(load(tmp_path / "learned"), test))) > auc(finals(messages(decoder, test))) + 0.03
    with pytest.raises(InputError, match="trained on"):
        evaluate(tmp_path / "learned", recording)


def test_the_command_and_live_give_the_same_answers_every_time(decoder, person, tmp_path):
    as_raw(person.watch(person.classes(200))).save(file := tmp_path / "run_raw.fif")
    decoder.model.save(model := tmp_path / "model")
    before = model.read_bytes()
    printed = [[c["p"] for c in m["top"]] for m in decoded(model, file, "--learn")]
    (recording,) = read_recordings(file)
    live = decoder.live(NAMES, SFREQ, learn=True)
    assert [[c.p for c in m.top] for m in pushed(live, recording, itertools.repeat(37))] == printed
    assert live.status().learning.kept and model.read_bytes() == before


def test_a_trial_is_answered_before_it_is_learned_from(decoder, person):
    recording = person.watch(person.classes(200))
    renamed = [*recording.events[:150], *(event._replace(text="A") for event in recording.events[150:])]
    (honest, status), (other, _) = learned(decoder, recording), learned(decoder, replace(recording, events=renamed))
    assert status.learning.kept
    assert [m.top for m in finals(honest)[:151]] == [m.top for m in finals(other)[:151]]


def test_on_noise_it_stays_at_chance(decoder, person):
    script = [(marker, None) for marker, _ in person.classes(400)]
    answers = finals(learned(decoder, person.watch(script))[0])[150:]
    assert auc(answers) < 0.6 and np.mean([m.top[0].p for m in answers]) < 0.65


def test_it_does_not_learn_the_drift_of_a_block_design(decoder, person):
    _, status = learned(decoder, person.watch([(marker, None) for marker in "ABAB" for _ in range(40)]))
    assert not status.learning.kept and any("come in blocks" in warning for warning in status.warnings)


def test_flagged_trials_are_not_learned_from(decoder, person):
    one_flat = altered(person.watch(person.classes(60)), lambda samples: samples * (np.arange(8) != 2))
    found, status = learned(decoder, one_flat)
    assert all("flat" in m.flags for m in found) and status.learning.trials == 0


def test_nothing_is_learned_from_an_inverted_signal(person):
    strong = Participant(2)
    decoder = load(fit(strong.watch(strong.classes(200)), validate=False))
    _, status = learned(decoder, altered(strong.watch(strong.classes(200)), np.negative))
    assert status.unreliable and status.learning.refits == 0


def test_no_answer_of_a_server_waits_for_a_refit(decoder, person):
    class Stuck:
        def submit(self, *_):
            return Future()

    recording = person.watch(person.classes(100))
    found, status = learned(decoder, recording, Scheduler(Stuck()))
    assert found == messages(decoder, recording) and status.learning.refits == 0


def test_a_failed_save_is_told_and_learning_goes_on(decoder, person, tmp_path):
    (folder := tmp_path / "gone").mkdir()
    live = decoder.live(NAMES, SFREQ, learn=True, save_learned=folder / "learned")
    folder.rmdir()
    pushed(live, person.watch(person.classes(200)), itertools.repeat(500))
    assert live.status().learning.kept and any("is not saved" in warning for warning in live.status().warnings)


def test_a_refit_has_about_as_many_experts_as_its_start(decoder, person):
    pipeline = Pipeline(decoder, Settings(learn=True))
    assert len(list(pipeline.read(person.watch(person.classes(160))))) == 320 and pipeline.learner.progress.kept
    assert len(pipeline.scorer.model.blends[-1].members) <= max(len(decoder.model.blends[-1].members), 3)


def test_cues_teach_an_attention_model_but_only_between_questions(person):
    decoder = load(fit(person.watch(person.attention(4, 3)), validate=False))
    recording = person.watch(person.attention(14, 6))
    found, status = learned(decoder, recording)
    assert status.learning.kept
    last = max(place for place, event in enumerate(recording.events) if event.text.startswith("cogstream/ask"))
    events = list(recording.events)
    events[last] = events[last]._replace(text="cogstream/ask")
    assert [m.top for m in learned(decoder, replace(recording, events=events))[0]] == [m.top for m in found]
    sure = [sum(m.sure for m in each if m.topic == "decision") for each in (messages(decoder, recording), found)]
    assert sure[0] < sure[1]


def test_a_picture_model_learns_is_not_pooled_and_remembers_the_pictures(person, tmp_path):
    (stimuli, trained), (gallery, new) = person.pictures(30), person.pictures(20, first=900)
    decoder = load(fit(person.watch(person.showing(trained, 2)), stimuli, prior="none", validate=False), gallery)
    recording = person.watch(person.showing(new, 30))
    found, status = learned(decoder, recording, save_learned=tmp_path / "learned")
    ranks = [np.mean([m.shown.rank for m in finals(each)[300:]]) for each in (messages(decoder, recording), found)]
    assert ranks[1] < ranks[0] - 0.7
    assert not status.pooling and not any(m.pooled for m in found)
    assert Model.load(tmp_path / "learned").seen.keys() == {*stimuli.ids, *gallery.ids}


def test_real_eeg_from_120_trials_comes_near_training_on_everything(data):
    first, last = read_recordings([data / f"invaders/half{half}_raw.fif" for half in (1, 2)])
    pipeline = Pipeline(load(fit(replace(first, events=first.events[:120]), validate=False)), Settings(learn=True))
    for recording in (replace(first, events=first.events[125:]), last):
        found = [pipeline.message(outcome) for outcome in pipeline.read(recording)]
    whole = load(fit(first, validate=False))
    assert auc(finals(found), "target") > auc(finals(messages(whole, last)), "target") - 0.01


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"save_learned": "x"}, "`learn` too"),
        ({"learn": "yes"}, "True or False"),
        ({"learn": True, "every_ms": 100}, "needs markers"),
    ],
)
def test_wrong_options_are_refused(decoder, options, cause):
    with pytest.raises(InputError, match=cause):
        decoder.live(NAMES, SFREQ, **options)


def test_a_trial_that_comes_again_is_not_learned_again(decoder, person):
    recording, pipeline = person.watch(person.classes(100)), Pipeline(decoder, Settings(learn=True))
    passes = [finals(map(pipeline.message, pipeline.read(recording))) for _ in range(4)]
    status = status_of(pipeline)
    assert auc(passes[3]) == pytest.approx(auc(passes[2]), abs=0.01) and status.learning.trials <= 125
    assert any("has met these trials before" in warning for warning in status.warnings)


def test_a_class_that_is_not_being_shown_is_not_forgotten(tmp_path):
    person = Participant(1.5)
    model, test = (
        fit(person.watch(person.classes(60, (1 / 3,) * 3)), validate=False),
        person.watch(person.classes(300, (1 / 3,) * 3)),
    )
    learned(load(model), person.watch(person.classes(250)), save_learned=tmp_path / "learned")
    before, after = (evaluate(each, test).by_concept[2].top1 for each in (model, tmp_path / "learned"))
    assert after > before - 0.05


def test_a_refit_that_fails_is_a_warning_and_no_thread_is_left(decoder, person, monkeypatch):
    monkeypatch.setattr("cogstream.decoder.experts.stacking.fit_classifiers", lambda *_: 1 / 0)
    live, n_threads = decoder.live(NAMES, SFREQ, learn=True), threading.active_count()
    assert len(finals(pushed(live, person.watch(person.classes(80)), itertools.repeat(500)))) == 80
    assert "A refit failed (ZeroDivisionError" in live.status().warnings[0] and threading.active_count() <= n_threads
