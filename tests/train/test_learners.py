"""A lab's own models: trained, judged, saved, served again."""

import sys

import numpy as np
import pytest
import torch
from live import decoded, invoke
from own_experts import estimator, network
from scripted import Participant, as_raw, messages
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from cogstream.decoder import load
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
    from mne.decoding import Vectorizer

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
