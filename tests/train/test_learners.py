"""A lab's own models: trained, judged, saved, served again."""

import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from live import decoded, invoke
from mne.decoding import Vectorizer, XdawnTransformer
from own_experts import estimator, network
from scripted import NAMES, SFREQ, Participant, as_raw, messages, pushed
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from cogstream.decoder import load
from cogstream.decoder.experts import own
from cogstream.decoder.model import Model
from cogstream.stream.errors import InputError
from cogstream.train import evaluate, fit

NAMED = ["own_experts:estimator", "own_experts:network"]


@pytest.fixture(scope="module")
def runs():
    person = Participant(2)
    return [person.watch(person.classes(n_trials, (0.7, 0.3))) for n_trials in (240, 150)]


@pytest.fixture(scope="module")
def model(runs):
    return fit(runs[0], experts=NAMED, epochs=10, validate=False)


def test_each_joins_the_blend_and_has_its_own_row(model, runs):
    rows = {row.expert: row for row in evaluate(model, runs[1]).accuracy if row.window_ms == 700}
    assert set(NAMED) < set(model.training["blend"][-1])
    assert all(rows[name].auc.value > 0.75 for name in ["fused", *NAMED])
    assert len({row.auc.value for row in rows.values()}) == 3


def test_a_saved_model_answers_alike_once_its_factories_are_named_again(model, runs, tmp_path):
    model.save(path := tmp_path / "model")
    assert messages(load(path, experts=[estimator(), network]), runs[1]) == messages(load(model), runs[1])
    Model.load(path).save(copied := tmp_path / "copied")
    as_raw(runs[1]).save(test := tmp_path / "test_raw.fif")
    assert len(decoded(copied, test, "--expert", NAMED[0], "--expert", NAMED[1])) == 300
    assert NAMED[0] in invoke("evaluate", path, test, "--expert", NAMED[0], "--expert", NAMED[1])
    with pytest.raises(InputError, match=f"{NAMED[0]}, {NAMED[1]}.*Name each again"):
        load(path)
    with pytest.raises(InputError, match="trained with"):
        load(path, experts=NAMED[::-1])
    with pytest.raises(InputError, match="do not fit"):
        load(path, experts=[estimator, torch.nn.Flatten()])


def test_opening_a_file_imports_nothing_that_was_not_named(runs, tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text("def flat(x):\n    return x.reshape(len(x), -1)\n")
    monkeypatch.syspath_prepend(tmp_path)
    flat = __import__("stranger").flat
    fit(runs[0], experts=make_pipeline(FunctionTransformer(flat), LogisticRegression()), validate=False).save(
        tmp_path / "model"
    )
    del sys.modules["stranger"]
    with pytest.raises(InputError, match=r"needs stranger\.flat"):
        load(tmp_path / "model", experts=estimator)
    assert "stranger" not in sys.modules


def test_a_regressor_learns_pictures_and_a_classifier_is_refused():
    person = Participant(2)
    (stimuli, trained), (gallery, new) = person.pictures(60), person.pictures(10, first=100)
    training = person.watch(person.showing(trained, 5))
    model = fit(training, stimuli, experts=[make_pipeline(Vectorizer(), Ridge(1000))], prior="none", validate=False)
    result = evaluate(model, person.watch(person.showing(new, 6)), gallery)
    assert next(row for row in result.accuracy if row.expert == "Pipeline").top1.low > 0.2
    with pytest.raises(InputError, match="is a classifier"):
        fit(training, stimuli, experts=[estimator])


@pytest.mark.parametrize(
    ("expert", "cause"),
    [
        (LogisticRegression(), r"failed on epochs of \(trials, 8 channels, 70 times\)"),
        (torch.nn.Linear(5, 2), "must take that shape"),
        ("own_experts", "MODULE:FACTORY"),
        ("own_experts:nothing", "cannot be imported"),
        (np.zeros(3), "is not an expert"),
    ],
)
def test_what_cannot_be_an_expert_is_refused_by_name(runs, expert, cause):
    with pytest.raises(InputError, match=cause):
        fit(runs[1], experts=[expert])


class Faulty(ClassifierMixin, BaseEstimator):
    """Once `fault` is set, it is called on the tenth answer's decisions."""

    fault, calls = None, 0

    def fit(self, X, y):
        self.inner_, self.classes_ = LogisticRegression(C=0.01).fit(X.reshape(len(X), -1), y), np.unique(y)
        return self

    def decision_function(self, X):
        decisions = self.inner_.decision_function(X.reshape(len(X), -1))
        Faulty.calls += Faulty.fault is not None
        return Faulty.fault(decisions) if Faulty.calls == 10 else decisions


@pytest.mark.parametrize(
    "fault", [lambda _: 1 / 0, lambda x: x * np.nan, lambda _: time.sleep(1)], ids=["raises", "gives NaN", "hangs"]
)
def test_a_fault_in_one_costs_an_answer_that_expert_and_nothing_else(runs, fault, monkeypatch):
    decoder = load(fit(runs[0], experts=Faulty(), validate=False))
    live = decoder.live(NAMES, SFREQ)
    monkeypatch.setattr(own, "_PATIENCE_SECONDS", 0.3)
    monkeypatch.setattr(Faulty, "fault", fault)
    monkeypatch.setattr(Faulty, "calls", 0)
    answers = [m for m in pushed(live, runs[1], itertools.repeat(100)) if m.final]
    assert len(answers) == 150 and np.isfinite([c.p for m in answers for c in m.top]).all()
    assert ["expert-failed" in m.flags for m in answers].index(True) == 9
    assert np.mean([m.shown.rank == 1 for m in answers]) > 0.85 and "failed or hung" in live.status().warnings[0]


def test_one_that_a_diagnosis_is_using_still_takes_part_in_answers(runs, monkeypatch):
    decoder = load(fit(runs[1], experts=Faulty(), validate=False))
    monkeypatch.setattr(Faulty, "fault", lambda decisions: time.sleep(0.3) or decisions)
    monkeypatch.setattr(Faulty, "calls", 9)
    epoch = np.ones((1, len(NAMES), 70), np.float32)
    with ThreadPoolExecutor() as background:
        diagnosis = background.submit(decoder.score, -1, epoch)
        time.sleep(0.1)
        assert not decoder.score(-1, epoch).expert_failed.any() and not diagnosis.result().expert_failed.any()


def searched():
    pipeline = make_pipeline(XdawnTransformer(n_components=2), Vectorizer(), LogisticRegression())
    return GridSearchCV(pipeline, {"logisticregression__C": [0.1, 1]}, scoring="roc_auc", cv=2)


def test_a_search_over_mne_s_xdawn_is_stored_and_answers_alike(runs, tmp_path):
    (model := fit(runs[1], experts=searched, validate=False)).save(tmp_path / "model")
    test = replace(runs[0], events=runs[0].events[:5])
    assert messages(load(tmp_path / "model", experts=searched), test) == messages(load(model), test)


def test_one_that_could_not_be_loaded_again_is_refused_before_it_is_fitted(runs):
    with pytest.raises(InputError, match="a lambda cannot be stored"):
        fit(runs[1], experts=make_pipeline(FunctionTransformer(lambda _: pytest.fail("fitted")), LogisticRegression()))
