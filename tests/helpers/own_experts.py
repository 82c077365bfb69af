"""A lab's own experts, as its file would define them."""

from pyriemann.estimation import XdawnCovariances
from pyriemann.tangentspace import TangentSpace
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn


def estimator():
    return make_pipeline(XdawnCovariances(2, estimator="oas"), TangentSpace(), LogisticRegression())


def network(n_chans, n_times, n_outputs):
    return nn.Sequential(nn.Conv1d(n_chans, 4, 1), nn.BatchNorm1d(4), nn.Flatten(), nn.Linear(4 * n_times, n_outputs))
