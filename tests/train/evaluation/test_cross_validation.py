import csv
from dataclasses import replace

import numpy as np
import pytest
from scripted import Participant

from cogstream.stream.errors import InputError
from cogstream.stream.readers import read_recordings
from cogstream.train import evaluate, fit
from cogstream.train.evaluation import cross_validation
from cogstream.train.evaluation.cross_validation import cross_validate
from cogstream.train.report import fold_tables


def runs_of(strength, n_runs=3, n_trials=100):
    person = Participant(strength)
    return [person.watch(person.classes(n_trials)) for _ in range(n_runs)]


def relabelled(recording, texts):
    events = [event._replace(text=str(text)) for event, text in zip(recording.events, texts, strict=True)]
    return replace(recording, events=events)


def shuffled(recording, rng):
    return relabelled(recording, rng.permutation([event.text for event in recording.events]))


@pytest.fixture(scope="module")
def strangers_model():
    stranger = Participant(3, seed=1)
    return fit(stranger.watch(stranger.classes(60)), validate=False)


@pytest.fixture
def trained_on(strangers_model, monkeypatch):
    """The sessions of the recordings that each fold gave to `fit`, which returns one ready model."""
    given = []

    def spy(recordings, *_, **__):
        given.append([recording.session for recording in recordings])
        return strangers_model

    monkeypatch.setattr(cross_validation, "fit", spy)
    return given


def assert_at_chance(result):
    for mean in (result.mean, result.lda):
        assert mean.p > 0.05
        assert mean.auc.low < 0.5 < mean.auc.high
        assert abs(mean.auc.value - 0.5) < 0.1
    assert any("do not show that the models are better than chance" in line for line in fold_tables.sentences(result))


def test_a_fold_is_what_training_without_it_gives(tmp_path):
    runs = runs_of(2, n_trials=50)
    result = cross_validate(runs, trials=tmp_path / "trials.tsv")
    assert result.folds[1].evaluation == evaluate(fit([runs[0], runs[2]], validate=False), runs[1])
    assert result.mean.auc.value == pytest.approx(np.mean([fold.evaluation.auc.value for fold in result.folds]))
    assert min(result.mean.auc.value, result.lda.auc.value) > 0.8
    assert max(result.mean.p, result.lda.p) < 0.002
    assert all("simulated" in table.title for table in fold_tables.tables(result))
    rows = list(csv.DictReader((tmp_path / "trials.tsv").read_text().splitlines(), dialect="excel-tab"))
    hits = [row["rank"] == "1" for row in rows if row["fold"] == result.folds[2].name]
    assert (len(rows), np.mean(hits)) == (150, result.folds[2].ours.top1)


def test_noise_is_at_chance():
    assert_at_chance(cross_validate(runs_of(0, n_trials=80)))


def test_shuffled_labels_are_at_chance_on_real_eeg_with_a_strong_response(data):
    rng = np.random.default_rng(0)
    assert_at_chance(cross_validate([shuffled(half, rng) for half in read_recordings(data / "invaders")]))


@pytest.mark.parametrize(
    ("by", "folds"),
    [("session", {"sub-1/ses-1": 40, "sub-2/ses-1": 20, "sub-1/ses-2": 20}), ("subject", {"sub-1": 60, "sub-2": 20})],
)
def test_whole_sessions_or_subjects_are_held_out(by, folds, trained_on):
    sessions = ["sub-1/ses-1", "sub-2/ses-1", "sub-1/ses-1", "sub-1/ses-2"]
    runs = [replace(run, session=session) for run, session in zip(runs_of(2, 4, 20), sessions, strict=True)]
    result = cross_validate(runs, by)
    assert {fold.name: fold.evaluation.trials for fold in result.folds} == folds
    for name, used in zip(folds, trained_on, strict=True):
        assert sorted(used) == sorted(session for session in sessions if not session.startswith(name))


def test_runs_that_share_an_order_are_called_confounded_though_each_fold_is_sound():
    person = Participant(2)
    script = [(f"c{k}", np.eye(8)[k]) for k in person.rng.permutation(np.arange(72) % 8)]
    result = cross_validate([person.watch(script), person.watch(script)])
    assert {fold.evaluation.test_verdict for fold in result.folds} == {"sound"}
    assert any("confounded" in line and "share an order" in line for line in fold_tables.sentences(result))


def test_new_pictures_are_ranked_among_all_and_have_no_baseline():
    person = Participant(3)
    stimuli, responses = person.pictures(24)
    halves = [dict(list(responses.items())[start::2]) for start in range(2)]
    result = cross_validate([person.watch(person.showing(half, 4)) for half in halves], stimuli=stimuli)
    assert (result.gallery, result.lda, result.folds[0].evaluation.seen_stimuli) == (24, None, 0)
    assert result.mean.p < 0.01


def test_mistakes_name_their_fix():
    run, other = runs_of(2, 2, 40)
    with pytest.raises(InputError, match="two runs or more, and there is 1"):
        cross_validate(run)
    with pytest.raises(InputError, match="sub-01/ses-02"):
        cross_validate([run, other], "session")
    with pytest.raises(InputError, match="run, session or subject, not 5"):
        cross_validate([run, other], 5)
    with pytest.raises(InputError, match="With simulated held out: The model was trained on"):
        cross_validate([run, replace(run)])
