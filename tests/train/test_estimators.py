"""The two estimators, as scikit-learn, MNE and MOABB use them."""

import joblib
import mne
import numpy as np
import pytest
from scripted import NAMES, SFREQ, Participant
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from cogstream.decoder import load
from cogstream.stream.errors import InputError
from cogstream.train import EmbeddingRegressor, EvokedClassifier, fit


def cut(recording):
    """From -200 to 700 ms, and the markers."""
    samples = recording.read(0, recording.n_samples)
    epochs = np.stack([samples[event.sample - 20 : event.sample + 71].T for event in recording.events])
    return epochs, np.array([event.text for event in recording.events])


def as_epochs(X, y):
    names, codes = np.unique(y, return_inverse=True)
    events = np.column_stack([100 * np.arange(len(y)), 0 * codes, codes + 1])
    info = mne.create_info(list(NAMES), SFREQ, "eeg")
    return mne.EpochsArray(X, info, events, -0.2, {name: code for code, name in enumerate(names.tolist(), 1)})


@pytest.fixture(scope="module")
def trials():
    person = Participant(1.5)
    return cut(person.watch(person.classes(240)))


@pytest.fixture(scope="module")
def classifier(trials):
    return EvokedClassifier(SFREQ, tmin=-0.2).fit(trials[0][:160], trials[1][:160])


def test_it_gives_the_answers_that_fit_and_decode_give(classifier, trials):
    X, y = trials
    decoded = load(fit(as_epochs(X[:160], y[:160]), validate=False)).decode(as_epochs(X[160:], y[160:]))
    np.testing.assert_allclose(classifier.predict_proba(X[160:]), decoded.probabilities, atol=0.02)
    assert list(classifier.classes_) == ["A", "B"] and classifier.score(X[160:], y[160:]) > 0.8


def test_an_epoch_s_answer_owes_nothing_to_the_others(classifier, trials):
    X = trials[0].copy()
    X[:200] *= 3  # a live whitener would adapt to these
    np.testing.assert_allclose(classifier.predict_proba(X)[-3:], classifier.predict_proba(X[-3:]), atol=1e-5)


@pytest.mark.parametrize("unit", [1e6, 3e-4])
def test_any_unit_gives_the_same_answers(classifier, trials, unit):
    X, y = trials
    other = clone(classifier).fit(unit * X[:160], y[:160])
    np.testing.assert_allclose(other.predict_proba(unit * X[160:]), classifier.predict_proba(X[160:]), atol=0.01)


def test_epochs_need_no_baseline_and_may_have_large_offsets(classifier, trials):
    X, y = trials
    bare = X[..., 20:] + np.random.default_rng(0).normal(0, 1e-3, (len(X), 8, 1))
    scores = EvokedClassifier(SFREQ).fit(bare[:160], y[:160]).decision_function(bare[160:])
    assert roc_auc_score(y[160:], scores) > roc_auc_score(y[160:], classifier.decision_function(X[160:])) - 0.03


def test_it_works_in_a_pipeline_a_search_and_a_cross_validation(trials, tmp_path):
    X, y = trials
    pipeline = make_pipeline(FunctionTransformer(np.negative), EvokedClassifier(SFREQ, -0.2))
    search = GridSearchCV(pipeline, {"evokedclassifier__window_ms": [200, 600]}, scoring="roc_auc", cv=KFold(2))
    assert search.fit(X, y).best_params_ == {"evokedclassifier__window_ms": 600}
    joblib.dump(search, tmp_path / "search")
    assert np.array_equal(joblib.load(tmp_path / "search").predict_proba(X[:5]), search.predict_proba(X[:5]))
    assert cross_val_score(EvokedClassifier(), as_epochs(X, y), y, cv=KFold(2), error_score="raise").min() > 0.75
    assert is_classifier(pipeline) and is_regressor(EmbeddingRegressor())


def test_the_regressor_ranks_pictures_that_it_has_not_seen():
    person = Participant(2)
    (stimuli, trained), (gallery, new) = person.pictures(60), person.pictures(20, first=100)
    (X, ids), (X_new, new_ids) = (cut(person.watch(person.showing(each, 4))) for each in (trained, new))
    embeddings, unseen = stimuli.targets["image"] + 3, gallery.targets["image"] + 3
    regressor = clone(EmbeddingRegressor(SFREQ, -0.2)).fit(X, embeddings[[stimuli.rows[id_] for id_ in ids]])
    truth = np.array([gallery.rows[id_] for id_ in new_ids])
    nearest = np.linalg.norm(regressor.predict(X_new)[:, None] - unseen, axis=2).argmin(axis=1)
    assert np.mean(nearest == truth) > 0.3 and regressor.score(X_new, unseen[truth]) > 0.2


def test_mistakes_are_named(classifier, trials):
    X, y = trials
    cases = [
        ("sfreq", lambda: EvokedClassifier().fit(X, y)),
        (r"\(trials, channels, times\)", lambda: EvokedClassifier(SFREQ).fit(X[:, 0], y)),
        ("a row for each", lambda: EvokedClassifier(SFREQ).fit(X, y[1:])),
        ("preset must be", lambda: EvokedClassifier(SFREQ, preset="fast").fit(X, y)),
        ("an embedding for each", lambda: EmbeddingRegressor(SFREQ).fit(X, np.arange(len(X)))),
        ("7 channels", lambda: classifier.predict(X[:, 1:])),
        ("9 channels", lambda: classifier.predict(X[:, [0, *range(8)]])),
    ]
    for cause, call in cases:
        with pytest.raises(InputError, match=cause):
            call()
    with pytest.raises(NotFittedError):
        EvokedClassifier(SFREQ).predict(X)


@pytest.mark.filterwarnings("ignore")  # MOABB's own
def test_moabb_evaluates_it(tmp_path, monkeypatch):
    monkeypatch.setenv("_MNE_FAKE_HOME_DIR", str(tmp_path))
    monkeypatch.setenv("MNE_DATA", str(tmp_path))
    from moabb.datasets.fake import FakeDataset
    from moabb.evaluations import CrossSessionEvaluation
    from moabb.paradigms import P300

    dataset = FakeDataset(("Target", "NonTarget"), n_sessions=2, n_runs=1, n_subjects=1, paradigm="p300", seed=0)
    evaluation = CrossSessionEvaluation(
        paradigm=P300(tmin=0, tmax=0.8), datasets=[dataset], return_epochs=True, hdf5_path=str(tmp_path)
    )
    scores = evaluation.process({"cogstream": EvokedClassifier()})["score"]
    assert len(scores) == 2 and scores.between(0.25, 0.75).all()  # its signal is noise
