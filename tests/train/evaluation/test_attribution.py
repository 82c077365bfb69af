import numpy as np
import pytest
from scipy.stats import kruskal

from cogstream.train.evaluation.attribution import differences

ONE_RUN = np.zeros(120, int)


def test_the_share_explained_is_scipys_kruskal_wallis_with_ties():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=120)
    levels = rng.integers(4, size=(120, 70)) + labels[:, None] * (np.arange(70) == 66)
    found = differences(levels[..., None].astype(np.float32), labels, ONE_RUN, 100)
    h = kruskal(*(levels[labels == label] for label in range(3))).statistic
    assert found.explained[:, 0] == pytest.approx((h - 2) / 117, abs=1e-4)
    assert found.channel == 66 and found.p < 0.05


def test_a_peak_is_timed_in_ms_at_any_rate_and_a_blink_does_not_move_it():
    rng = np.random.default_rng(0)
    labels, epochs = rng.integers(2, size=120), rng.normal(size=(120, 3, 250)).astype(np.float32)
    epochs[labels == 1, 2, 144:157] += 0.5
    epochs[np.flatnonzero(labels)[:3], 0, 20:60] += 1000
    found = differences(epochs, labels, ONE_RUN, 250)
    assert (found.channel, found.times_ms[found.time]) == (2, pytest.approx(600, abs=10))


def test_drift_under_blocks_of_labels_is_seldom_a_difference():
    rng, blocks = np.random.default_rng(0), np.arange(120) // 20 % 2
    drifts = rng.normal(size=(20, 120, 2, 5)).cumsum(axis=1).astype(np.float32)
    assert sum(differences(drift, blocks, ONE_RUN, 100).p < 0.05 for drift in drifts) <= 2


@pytest.mark.parametrize("labels", [np.arange(120), ONE_RUN])
def test_labels_that_cannot_be_compared_give_nothing(labels):
    assert differences(np.ones((120, 2, 5), np.float32), labels, ONE_RUN, 100) is None
