from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cohort import Relative, answers, auc_of
from live import invoke
from scripted import as_raw
from sklearn.metrics import roc_auc_score

from cogstream.train import fit
from cogstream.train import validation as validating
from cogstream.train.report.training import summary

UNEVEN = (0.85, 0.15)


@pytest.fixture(scope="module")
def uneven():
    """A model of uneven classes, its recording, and a test."""
    person = Relative(1, strength=1.1)
    recording = person.run(400, UNEVEN)
    return fit(recording, curve=True), recording, person.run(1000, UNEVEN)


def test_the_figures_are_what_new_trials_give_and_rise_with_the_data(uneven):
    model, _, test = uneven
    validation, (quarter, half) = model.training["validation"], model.training["curve"]
    assert validation["auc"] == pytest.approx(auc_of(model, test), abs=0.05) and not validation["at_chance"]
    assert validation["chance"] == pytest.approx(0.85, abs=0.04)
    assert 0.55 < validation["balanced_accuracy"] < validation["top1"]
    assert quarter["auc"] < half["auc"] < validation["auc"] and quarter["trials"] == validation["trials"] == 400
    printed = "\n".join(summary(model, "m"))
    assert f"AUC {quarter['auc']:.2f} from a quarter, AUC {half['auc']:.2f} from half" in printed
    assert "balanced accuracy" in printed and "simulated" in printed and "cogstream evaluate m" in printed


def test_scores_less_the_log_prior_are_log_likelihood_ratios(uneven):
    """With equal priors, such a ratio's logistic regression has the slope 1 and passes through 0."""
    from sklearn.linear_model import LogisticRegression

    model, _, test = uneven
    scores, truth = answers(model, test)
    ratios = np.diff(scores - model.log_prior)
    line = LogisticRegression(class_weight="balanced").fit(ratios, truth)
    assert line.coef_[0, 0] == pytest.approx(1, abs=0.3) and line.intercept_[0] == pytest.approx(0, abs=0.35)


def test_validating_does_not_change_the_model(uneven):
    model, recording, _ = uneven
    plain = fit(recording, validate=False)
    assert "validation" not in plain.training and plain.fusions == model.fusions
    assert torch.equal(plain.blends[-1].heads.weight, model.blends[-1].heads.weight)


def test_no_validated_trial_had_a_part_in_fitting_or_choosing(monkeypatch):
    score, overlaps = validating.score, []

    def watched(fitted, inner, data, trials):
        overlaps.append(torch.isin(data.windows[-1][trials].sum(dim=(1, 2)), inner.windows[-1].sum(dim=(1, 2))))
        return score(fitted, inner, data, trials)

    monkeypatch.setattr(validating, "score", watched)
    fit(Relative(1).run(60))
    assert len(torch.cat(overlaps)) == 60 and not torch.cat(overlaps).any()


def test_noise_is_at_chance_and_the_command_says_so_loudly(tmp_path):
    as_raw(Relative(1, strength=0).run(120)).save(file := tmp_path / "noise_raw.fif")
    printed = invoke("train", file, "-o", tmp_path / "model")
    assert "THIS MODEL IS AT CHANCE" in printed and "cogstream serve" not in printed


@pytest.mark.parametrize("strength", [0, 1.5])
def test_a_picture_model_is_at_chance_only_without_a_response(strength):
    person = Relative(1, strength=strength)
    stimuli, responses = person.pictures(60)
    validation = fit(person.watch(person.showing(responses, 2)), stimuli, prior="none").training["validation"]
    assert validation["at_chance"] == (strength == 0) and (validation["ways"], validation["trials"]) == (10, 120)


def test_the_smallest_recording_trains_though_its_folds_lack_classes():
    recording = Relative(1).run(30)
    texts = "CABABABBAABABCBAABBABAABABBAAC"
    model = fit(
        replace(recording, events=[e._replace(text=t) for e, t in zip(recording.events, texts, strict=True)]),
        curve=True,
    )
    assert model.training["validation"]["at_chance"] and not model.training["curve"]


@pytest.mark.parametrize("shares", [(0.5, 0.5), UNEVEN, (0.6, 0.3, 0.1), (0.1,) * 10])
def test_the_auc_of_classes_is_the_usual_one_and_its_error_is_that_of_chance(shares):
    rng = np.random.default_rng(0)
    truth = rng.choice(len(shares), 200, p=shares)
    draws = rng.normal(size=(200, 200, len(shares)))
    rows = torch.tensor((truth[:, None] + np.arange(len(shares))) % len(shares))
    data = SimpleNamespace(n_stimuli=len(shares), split=SimpleNamespace(concepts=None))
    found = [validating.separation(validating.Scored(None, torch.tensor(s).gather(1, rows), rows), data) for s in draws]
    centred = draws[0] - draws[0].mean(axis=1, keepdims=True)
    assert found[0][0] == pytest.approx(np.mean([roc_auc_score(truth == k, s) for k, s in enumerate(centred.T)]))
    assert np.std([(auc - 0.5) / error for auc, error in found]) == pytest.approx(1, abs=0.15)
