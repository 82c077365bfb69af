"""The paper's classifiers behind one interface: a function from a `Problem` to the labels of its test windows.

scikit-learn and torch are imported only when a classifier needs them, since the design's checks need neither.
"""

import importlib.util
import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.train.audit.design import Labels

Windows = NDArray[np.float32]  # (..., n_channels, n_times)

TITLES = {
    "lstm": "LSTM", "knn": "k-NN", "svm": "SVM", "mlp": "MLP", "cnn": "1D CNN", "eegnet": "EEGNet",
    "syncnet": "SyncNet", "eegchannelnet": "EEGChannelNet", "joint": "joint",
}  # fmt: skip
ALL, QUICK = tuple(TITLES), ("knn", "svm", "mlp")


class Problem(NamedTuple):
    """Windows to learn from, and windows to classify."""

    train: Windows  # standardised, like `test`, by the training windows' statistics
    labels: Labels  # 0 to n - 1, each at least once
    test: Windows
    seed: int
    shown: NDArray[np.str_] | None = None  # the id of each training trial's picture, where the labels are stimuli


Classifier = Callable[[Problem], Labels]


class NetworkSettings(NamedTuple):
    """Where the networks train, and what the joint classifier's image side is given. See `audit`."""

    device: str | None = None
    stimuli: Stimuli | None = None
    images: str | Path | None = None
    image_encoder: str | None = None


def choose(names: str | Sequence[str], settings: NetworkSettings) -> dict[str, Classifier]:
    """The classifiers of these `names`, by title. `quick` and `all` stand for several."""
    words = [name.strip().casefold() for name in (names.split(",") if isinstance(names, str) else names)]
    wanted = [name for word in words for name in {"all": ALL, "quick": QUICK}.get(word, [word])]
    if unknown := [name for name in wanted if name not in TITLES]:
        raise InputError(f"There is no classifier {unknown[0]!r}. Use quick, all, or some of {','.join(ALL)}.")
    if {"eegnet", "syncnet"} & set(wanted) and not importlib.util.find_spec("braindecode"):
        raise InputError('EEGNet and SyncNet need braindecode. In the project\'s folder, run `pip install ".[audit]"`.')
    if settings.images and "joint" not in wanted:
        raise InputError("Only the joint classifier looks at --images. Add it with --classifiers quick,joint.")
    if settings.image_encoder and not settings.images:
        raise InputError("An image encoder needs the pictures. Give their folder with --images.")
    return {TITLES[name]: partial(_quick, name) if name in QUICK else _network(name, settings) for name in wanted}


def _quick(name: str, problem: Problem) -> Labels:
    """Seven neighbours, a linear SVM, or one hidden layer of 128 for about 150 steps."""
    from sklearn import exceptions, neighbors, neural_network, svm

    train, test = problem.train.reshape(len(problem.train), -1), problem.test.reshape(len(problem.test), -1)
    batch = min(100, len(train))
    model = {
        "knn": neighbors.KNeighborsClassifier(min(7, len(train)), algorithm="brute"),
        "svm": svm.SVC(C=10 / train.shape[1], kernel="precomputed"),
        "mlp": neural_network.MLPClassifier(
            (128,), batch_size=batch, max_iter=math.ceil(150 / math.ceil(len(train) / batch)), random_state=problem.seed
        ),
    }[name]
    if name == "svm":  # with thousands of features, one matrix product is far quicker than libsvm's own kernel
        train, test = train @ train.T, test @ train.T
    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
        warnings.filterwarnings("ignore", "The number of unique classes")  # taken for a regression, which it is not
        warnings.filterwarnings("error", "Training interrupted")  # the MLP would swallow Ctrl-C
        try:
            return np.asarray(model.fit(train, problem.labels).predict(test))
        except UserWarning as interrupted:
            raise KeyboardInterrupt from interrupted


def _network(name: str, settings: NetworkSettings) -> Classifier:
    from cogstream.train.audit import networks

    classify = networks.classifier(name, *settings)
    return lambda problem: classify(*problem)
