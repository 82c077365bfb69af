"""The default beside the classical methods, on real EEG. Run with -s to see the figures."""

import mne
import numpy as np
import pytest
from pyriemann.estimation import ERPCovariances
from pyriemann.tangentspace import TangentSpace
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline

from cogstream.stream.readers import read_recordings
from cogstream.train import evaluate, fit


def classical(runs):
    epochs = []
    for run in runs:
        raw = mne.io.read_raw(run, preload=True).filter(1, 30, method="iir")
        epochs.append(
            mne.Epochs(raw, mne.events_from_annotations(raw)[0], tmin=0, tmax=0.8, baseline=None, preload=True)
        )
    x, y = np.concatenate([e.get_data() for e in epochs]) * 1e6, np.concatenate([e.events[:, 2] for e in epochs])
    groups = np.repeat(range(len(runs)), [len(e) for e in epochs])
    methods = {
        "shrinkage LDA": (LinearDiscriminantAnalysis("lsqr", "auto"), x[..., ::4].reshape(len(x), -1)),
        "ERP covariances": (make_pipeline(ERPCovariances(estimator="oas"), TangentSpace(), LogisticRegression()), x),
    }
    return {
        name: cross_val_score(method, features, y, groups=groups, cv=LeaveOneGroupOut(), scoring="roc_auc").mean()
        for name, (method, features) in methods.items()
    }


@pytest.mark.parametrize("name", ["faces-houses", "oddball"])
def test_the_default_is_no_worse_than_the_classical_methods(name, data):
    paths = sorted((data / name).glob("*.fif"))
    runs = list(read_recordings(paths))
    ours = np.mean([evaluate(fit(runs[:k] + runs[k + 1 :]), runs[k]).auc.value for k in range(len(runs))])
    theirs = classical(paths)
    print(f"{name}: leave-one-run-out AUC {ours:.3f}; " + "; ".join(f"{m} {auc:.3f}" for m, auc in theirs.items()))
    assert ours > max(theirs.values()) - 0.02
