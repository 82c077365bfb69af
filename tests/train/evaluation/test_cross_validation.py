import csv
from dataclasses import replace

import numpy as np
import pytest
from mne.decoding import Vectorizer
from scripted import Participant
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.readers import read_recordings
from cogstream.train import evaluate, fit
from cogstream.train.evaluation import cross_validation
from cogstream.train.evaluation.cross_validation import cross_validate
from cogstream.train.report import summary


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
    """The recordings that each fold gave to `fit`, which returns one ready model."""
    given = []

    def spy(recordings, *_, **__):
        given.append(list(recordings))
        return strangers_model

    monkeypatch.setattr(cross_validation, "fit", spy)
    return given


def assert_at_chance(result):
    for mean in (result.mean, result.lda):
        assert mean.p > 0.05
        assert mean.auc.low < 0.5 < mean.auc.high
        assert abs(mean.auc.value - 0.5) < 0.1
    assert any("do not show that decoding is better than chance" in line for line in summary.sentences(result))


def test_a_fold_is_what_training_without_it_gives(tmp_path):
    runs = runs_of(2, n_trials=50)
    result = cross_validate(runs, trials=tmp_path / "trials.tsv")
    assert result.folds[1].evaluation == evaluate(fit([runs[0], runs[2]], validate=False), runs[1])
    assert result.mean.auc.value == pytest.approx(np.mean([fold.evaluation.auc.value for fold in result.folds]))
    assert min(result.mean.auc.value, result.lda.auc.value) > 0.8
    assert max(result.mean.p, result.lda.p) < 0.002
    assert (result.auc, result.p, result.top1) == (result.mean.auc, result.mean.p, result.mean.top1)
    assert all("simulated" in table.title for table in summary.tables(result, details=True))
    rows = list(csv.DictReader((tmp_path / "trials.tsv").read_text().splitlines(), dialect="excel-tab"))
    hits = [row["rank"] == "1" for row in rows if row["fold"] == result.folds[2].name]
    assert (len(rows), np.mean(hits)) == (150, result.folds[2].ours.top1)


def test_shuffled_labels_are_at_chance_on_real_eeg_with_a_strong_response(data):
    rng = np.random.default_rng(0)
    assert_at_chance(
        cross_validate([shuffled(half, rng) for half in read_recordings(data / "invaders")], window_ms=300)
    )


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
        assert sorted(run.session for run in used) == sorted(
            session for session in sessions if not session.startswith(name)
        )


def test_runs_that_share_an_order_are_called_confounded_though_each_model_is_sound():
    person = Participant(2)
    script = [(f"c{k}", np.eye(8)[k]) for k in person.rng.permutation(np.arange(72) % 8)]
    result = cross_validate([person.watch(script), person.watch(script)])
    assert {fold.evaluation.verdict for fold in result.folds} == {"sound"}
    assert any("confounded" in line and "share an order" in line for line in summary.sentences(result))


def test_mistakes_name_their_fix():
    run, other = runs_of(2, 2, 40)
    with pytest.raises(InputError, match=r"two folds, and there is 1.*`time`"):
        cross_validate(run)
    with pytest.raises(InputError, match="sub-01/ses-02"):
        cross_validate([run, other], "session")
    with pytest.raises(InputError, match="time or concept, not 5"):
        cross_validate([run, other], 5)
    with pytest.raises(InputError, match="Give `stimuli`"):
        cross_validate(run, "concept")
    stimuli, _ = Participant().pictures(4)
    with pytest.raises(InputError, match="cannot be joined: more than one stimulus has the id"):
        cross_validate(run, "concept", [stimuli, stimuli])
    with pytest.raises(InputError, match="With simulated held out: The model was trained on"):
        cross_validate([run, replace(run)])


def test_folds_of_time_are_consecutive_and_keep_a_margin_from_training(trained_on, tmp_path):
    (run,) = runs_of(2, 1, 100)
    cross_validate(run, "time", trials=tmp_path / "trials.tsv")
    rows = list(csv.DictReader((tmp_path / "trials.tsv").read_text().splitlines(), dialect="excel-tab"))
    assert [row["fold"] for row in rows] == [f"part {1 + k // 20}" for k in range(100)]
    for k, (training,) in enumerate(trained_on):
        tested = np.array([float(row["onset"]) for row in rows[20 * k : 20 * k + 20]])
        distances = np.abs(np.array([event.time for event in training.events])[:, None] - tested)
        assert 1.99 < distances.min() < 2.3 and len(distances) >= 58


def test_folds_of_time_cut_no_question_and_give_each_own_expert_a_row():
    person, own = Participant(2), make_pipeline(Vectorizer(), LogisticRegression(C=0.01))
    result = cross_validate(person.watch(person.attention(3, 7)), "time", experts=[own], window_ms=300)
    assert [fold.evaluation.trials for fold in result.folds] == [42] * 3
    assert [each.question for each in result.questions.each] == [0, 1, 2]
    ((name, mean),) = result.experts.items()
    assert mean.auc.value > 0.7 and mean.auc == result.row(name).auc != result.auc
    assert name in [row[0] for row in summary.tables(result)[0].rows]


def test_folds_of_concepts_are_zero_shot_across_files_of_different_pictures():
    person = Participant(3)
    stimuli, responses = person.pictures(48)
    stimuli = replace(stimuli, concepts=[f"c{k // 2}" for k in range(48)])
    halves = [stimuli.take(range(start, start + 24)) for start in (0, 24)]
    runs = [person.watch(person.showing({id_: responses[id_] for id_ in half.ids}, 5)) for half in halves]
    result = cross_validate(runs, "concept", halves, window_ms=300)
    assert (result.trials, result.seen_concepts, result.lda, result.confounded) == (240, 0, None, False)
    assert sorted(fold.evaluation.gallery for fold in result.folds) == [8, 10, 10, 10, 10]
    assert result.p < 0.01 and result.row(pooled=True).pairwise.low > 0.6


def test_folds_of_concepts_refuse_files_that_each_hold_one_kind_of_picture():
    person = Participant(0)
    stimuli, responses = person.pictures(48)
    stimuli.targets["image"][:24] += 3
    runs = [person.watch(person.showing(dict(list(responses.items())[k : k + 24]), 5)) for k in (0, 24)]
    with pytest.raises(InputError, match="confounded"):
        cross_validate(runs, "concept", stimuli)


def test_real_pictures_are_decoded_zero_shot(data):
    folder = data / "things-one-channel"
    stimuli = [Stimuli.load(folder / f"{split}-stimuli.safetensors") for split in ("train", "test")]
    narrower = np.random.default_rng(0).standard_normal((2048, 128), np.float32)  # this and one window save time
    stimuli = [replace(each, targets={"layout": each.targets["layout"] @ narrower}) for each in stimuli]
    result = cross_validate(folder, "concept", stimuli, window_ms=300)
    pooled = result.row(pooled=True)
    assert (pooled.repetitions, pooled.n, result.confounded) == (17, 200, False)
    assert result.p < 0.01 and pooled.pairwise.value > 0.57
