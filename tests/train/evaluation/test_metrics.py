import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.metrics import roc_auc_score

from cogstream.train.evaluation import metrics
from cogstream.train.evaluation.metrics import RankedScores, p_value


def test_ties_count_against_the_model_and_intervals_allow_for_clusters():
    assert metrics.ranks(np.zeros((2, 5)), np.array([0, 4])).tolist() == [5, 5]
    hits = np.repeat(np.arange(20) % 2 == 0, 50)
    clustered, independent = (metrics.proportion(hits, of) for of in (np.repeat(np.arange(20), 50), np.arange(1000)))
    assert clustered.low < 0.35 < 0.46 < independent.low


@pytest.mark.parametrize(("accuracy", "size", "bits"), [(1, 8, 3), (0.9, 2, 0.531), (0.8, 4, 0.961), (0.1, 6, 0)])
def test_wolpaws_bits(accuracy, size, bits):
    assert metrics.wolpaw_bits(accuracy, size) == pytest.approx(bits, abs=1e-3)


def test_the_mean_of_folds_is_never_surer_than_its_trials():
    spread = metrics.mean_of_folds([metrics.wilson(n_right, 3000) for n_right in (1800, 2100, 2400)])
    agreeing = metrics.mean_of_folds([metrics.wilson(70, 100)] * 3)
    assert (spread.value, spread.low) == pytest.approx((0.7, 0.7 - 4.303 * 0.1 * (1 / 3 + 1 / 2) ** 0.5), abs=1e-3)
    assert agreeing.low == pytest.approx(metrics.wilson(210, 300).low, abs=0.003)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_the_auc_is_scikit_learns(n_classes):
    rng = np.random.default_rng(0)
    truth = rng.integers(n_classes + 2, size=200).clip(max=n_classes - 1)
    p = rng.dirichlet(np.ones(n_classes), 200) * 0.8 + 0.2 * np.eye(n_classes)[truth]
    expected = roc_auc_score(np.eye(n_classes)[truth], p)
    assert RankedScores(p, truth, np.zeros(200, int)).auc() == pytest.approx(expected)


def test_drift_over_blocks_or_between_runs_is_not_significant():
    truth, one_run = np.repeat([0, 1], 100), np.zeros(200, int)
    scores = np.eye(2)[truth]
    assert p_value([RankedScores(scores, truth, runs=truth)]) == 1
    truth = np.tile(np.repeat([0, 1], 10), 10)
    assert p_value([RankedScores(np.eye(2)[truth], truth, one_run)]) > 0.03
    truth = np.random.default_rng(0).permutation(truth)
    assert p_value([RankedScores(np.eye(2)[truth], truth, one_run)]) < 0.01


def test_p_and_the_interval_hold_their_level_though_folds_share_training_data(monkeypatch):
    """A nearest-mean classifier, cross-validated over four runs of slow noise, 200 times."""
    monkeypatch.setattr(metrics, "PERMUTATIONS", 99)
    rng, p, covered = np.random.default_rng(0), [], []
    for _ in range(200):
        noise = lfilter([1], [1, -0.7], rng.normal(size=(4, 30, 40)), axis=1)
        labels = rng.permuted(np.tile(np.arange(30) % 2, (4, 1)), axis=1)
        means = np.einsum("rnd,rnk->rdk", noise, np.eye(2)[labels] - 0.5)
        folds = [RankedScores(noise[k] @ (means.sum(0) - means[k]), labels[k], np.zeros(30, int)) for k in range(4)]
        interval = metrics.mean_of_folds([fold.estimate() for fold in folds])
        p.append(p_value(folds))
        covered.append(interval.low < 0.5 < interval.high)
    assert np.mean(np.less_equal(p, 0.05)) < 0.075
    assert np.mean(covered) > 0.92


def test_a_perfect_auc_on_few_trials_is_not_certain():
    perfect = metrics.auc(np.arange(10.0), np.arange(10) >= 5)
    assert perfect.value == perfect.high == 1 and perfect.low < 0.8


def test_the_null_holds_the_auc_of_each_rotation():
    rng = np.random.default_rng(0)
    truth, scores, one_run = rng.integers(3, size=11), rng.normal(size=(11, 3)), np.zeros(11, int)
    expected = {round(RankedScores(scores, np.roll(truth, k), one_run).auc(), 9) for k in range(11)}
    assert set(RankedScores(scores, truth, one_run).null_aucs(rng).round(9)) == expected


@pytest.mark.parametrize("per_concept", [1, 4])
def test_p_holds_its_level_when_new_pictures_repeat(per_concept, monkeypatch):
    """Each concept evokes a steady response, which has nothing to do with its embedding."""
    monkeypatch.setattr(metrics, "PERMUTATIONS", 99)
    rng, concepts, by_picture, by_trial = np.random.default_rng(0), np.arange(24) // per_concept, [], []
    for _ in range(200):
        truth = rng.permutation(np.arange(240) % 24)
        scores = rng.normal(size=(24, 24))[np.ix_(concepts[truth], concepts)] + rng.normal(size=(240, 24))
        by_picture.append(p_value([RankedScores(scores, truth, np.zeros(240, int), concepts)]))
        by_trial.append(p_value([RankedScores(scores, truth, np.zeros(240, int))]))
    assert np.mean(np.less_equal(by_picture, 0.05)) < 0.08 < 0.15 < np.mean(np.less_equal(by_trial, 0.05))


def test_the_interval_of_a_mean_of_fractions_is_that_of_their_spread():
    values = np.random.default_rng(0).random(400)
    found = metrics.proportion(values, np.zeros(400, int))
    assert found.high - found.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.05)
