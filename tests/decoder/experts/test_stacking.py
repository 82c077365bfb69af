"""The closed-form experts and their stack, on simulated epochs whose true answer is known."""

import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from cogstream.decoder.experts.ensemble import Ensemble
from cogstream.decoder.experts.evoked import LabelledEpochs
from cogstream.decoder.experts.noise import NoiseModel
from cogstream.decoder.experts.stacking import (
    BaseLearner,
    Candidates,
    Components,
    fit_classifiers,
    fit_regressors,
    fit_weights,
    log_frequencies,
    stack,
)
from cogstream.train.learners import out_of_fold, stacked
from cogstream.train.splits import Groups, TrainingSet, split_trials

CHANNELS, SECONDS = 8, np.arange(70) / 100
SOURCE = np.linspace(0.2, 1, CHANNELS)[:, None]
P300 = 0.25 * SOURCE * np.exp(-0.5 * ((SECONDS - 0.3) / 0.04) ** 2)


def noise(n_trials, seed=0):
    """Slow, and mixed between the channels."""
    mixing = np.eye(CHANNELS) + 0.3 * np.random.default_rng(0).normal(size=(CHANNELS, CHANNELS))
    white = np.random.default_rng([seed, 1]).normal(size=(n_trials, CHANNELS, 100))
    return mixing @ lfilter([0.6], [1, -0.8], white)[..., 30:]


def trials(n_trials, response=P300, share=0.25, seed=0):
    labels = (np.random.default_rng([seed, 2]).random(n_trials) < share).astype(int)
    return torch.tensor(noise(n_trials, seed) + labels[:, None, None] * response).float(), torch.tensor(labels)


def base_learners(eeg, labels, n_classes, sfreq=100.0):
    split = split_trials(Groups(torch.arange(len(eeg)) % 3, torch.zeros_like(labels)), 3)
    log_prior = log_frequencies(torch.bincount(labels, minlength=n_classes))
    data = TrainingSet([eeg], labels, {"class": torch.eye(n_classes)}, split, sfreq, log_prior)
    return out_of_fold(lambda epochs: fit_classifiers(epochs, data.dims), eeg, data), data


def fit_classifier(eeg, labels, n_classes, sfreq=100.0):
    """Its scores are without the classes' frequencies."""
    learners, data = base_learners(eeg, labels, n_classes, sfreq)
    learners = [each._replace(prior_weight=each.ensemble.members[0].expert.prior_weight) for each in learners]
    return Ensemble.sum([stacked(learners, eeg, data, torch.eye(n_classes))[0].ensemble], [1], -data.log_prior)


def margins(scorer, eeg):
    scores = scorer(eeg)
    scores = scores["class"] if isinstance(scores, dict) else scores
    return (scores[:, 1] - scores[:, 0]).numpy()


def test_the_noise_model_whitens_new_trials():
    eeg, labels = trials(300)
    white = NoiseModel.fit(eeg, labels, 2, 100.0).whiten(torch.tensor(noise(2000, seed=1)).float()).flatten(1)
    covariance = white.T.cov()
    assert covariance.diagonal().mean() == pytest.approx(1, abs=0.1)
    assert (covariance - torch.eye(len(covariance))).square().mean().sqrt() < 0.03  # sampling alone gives 0.022


def test_a_quarter_of_the_trials_give_the_accuracy_of_shrinkage_lda():
    (eeg, labels), (new, truth) = trials(400), trials(1500, seed=1)
    ours = roc_auc_score(truth, margins(fit_classifier(eeg[:100], labels[:100], 2), new))
    amplitudes = [each.unfold(2, 4, 4).mean(dim=3).flatten(1).numpy() for each in (eeg, new)]
    lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(amplitudes[0], labels)
    theirs = roc_auc_score(truth, lda.decision_function(amplitudes[1]))
    assert ours > max(theirs, 0.8)


def test_the_scores_of_uneven_classes_are_log_likelihood_ratios():
    eeg, labels = trials(600, share=0.1)
    new, truth = trials(3000, share=0.5, seed=1)
    line = LogisticRegression().fit(margins(fit_classifier(eeg, labels, 2), new)[:, None], truth)
    assert line.coef_.item() == pytest.approx(1, abs=0.25) and line.intercept_.item() == pytest.approx(0, abs=0.25)


def test_the_weight_and_intercept_undo_a_scale_and_an_offset():
    labels = torch.arange(6000) % 6 // 4
    ratios = 2 * (labels - 0.5) + 2**0.5 * torch.randn(6000, generator=torch.Generator().manual_seed(0))
    scores = torch.stack((torch.zeros(6000), 5 * ratios + 3), dim=1)
    candidates = Candidates.draw(labels, torch.zeros(2), 2, log_frequencies(labels.bincount()))
    found = fit_weights(scores.gather(1, candidates.rows)[None], candidates)
    assert found.weights.item() == pytest.approx(0.2, abs=0.01)
    assert (found.offset - candidates.log_prior).diff().item() == pytest.approx(-0.6, abs=0.07)


def test_few_trials_leave_the_shares_near_the_prior_and_many_overrule_it():
    def share_of_the_better(n_trials):
        scores = torch.randn(2, n_trials, 2, generator=torch.Generator().manual_seed(0))
        scores[0, :, 0] += 0.5
        learners = [BaseLearner(scores[0], prior_weight=1), BaseLearner(scores[1], prior_weight=3)]
        return float(stack(learners, Candidates(torch.arange(2).expand(n_trials, 2))).shares[0])

    assert share_of_the_better(20) < 0.7 and share_of_the_better(5000) == 1


def test_held_out_scores_know_nothing_of_their_labels():
    eeg, labels = trials(400, response=0)
    for learner in base_learners(eeg, labels, 2)[0]:
        assert roc_auc_score(labels, learner.held_out(torch.arange(400)[:, None]).diff()[:, 0]) < 0.6, learner.name


def test_a_few_huge_artefacts_cost_next_to_nothing():
    (eeg, labels), (new, truth) = trials(200), trials(1500, seed=1)
    blinking = eeg.clone()
    blinking[::10, :3] += 40 * torch.hann_window(70)
    clean, spoilt = (roc_auc_score(truth, margins(fit_classifier(each, labels, 2), new)) for each in (eeg, blinking))
    assert spoilt > clean - 0.015


@pytest.mark.parametrize("labels", [[0] * 20, [0] * 19 + [2], [0, 2] * 10, [0, 1, 2]], ids=str)
def test_classes_with_one_trial_or_none_give_finite_scores(labels):
    eeg = trials(len(labels))[0]
    eeg[:, 0] = 0
    assert fit_classifier(eeg, torch.tensor(labels), 3)(eeg)["class"].isfinite().all()


@pytest.mark.parametrize(("n_channels", "n_times"), [(1, 70), (2, 20)])
def test_the_smallest_epochs_can_be_learned(n_channels, n_times):
    eeg, labels = trials(60, response=40 * P300)
    eeg = eeg[:, :n_channels, 20 : 20 + n_times]
    assert roc_auc_score(labels, margins(fit_classifier(eeg, labels, 2), eeg)) > 0.9


def test_epochs_at_another_rate_give_the_same_accuracy():
    (eeg, labels), (new, truth) = trials(200), trials(1000, seed=1)
    usual = roc_auc_score(truth, margins(fit_classifier(eeg, labels, 2), new))
    eeg, new = (each.repeat_interleave(2, dim=2) for each in (eeg, new))
    doubled = roc_auc_score(truth, margins(fit_classifier(eeg, labels, 2, 200.0), new))
    assert doubled == pytest.approx(usual, abs=0.015)


def test_the_regressor_ranks_pictures_that_it_has_not_seen():
    rng = np.random.default_rng(0)
    latent, rows = rng.normal(size=(120, 6)), np.concatenate((np.arange(400) % 100, np.arange(100, 120)))
    patterns = rng.normal(size=(6, CHANNELS, 1)) * P300.mean(axis=0)
    eeg = torch.tensor(noise(420) + 12 * np.tensordot(latent[rows], patterns, 1)).float()
    targets = {"image": torch.tensor(latent @ rng.normal(size=(6, 32))).float()}
    targets["image"] /= targets["image"].norm(dim=1, keepdim=True)
    epochs = LabelledEpochs(eeg[:400], torch.tensor(rows[:400]), 100, 100.0)
    (regressor,) = fit_regressors(epochs, {"image": 32}, Components.of(targets["image"][:100]))
    scores = regressor(eeg[400:])["image"] @ targets["image"][100:].T
    assert (scores.argmax(dim=1) == torch.arange(20)).float().mean() > 0.4
