"""The paper's classifiers behind one interface: a function from a `Task` to the labels of its test windows."""

import importlib.util
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cogstream.stream.errors import InputError
from cogstream.train.audit.patterns import Labels
from cogstream.train.audit.windows import Windows

TITLES = {
    "lstm": "LSTM", "knn": "k-NN", "svm": "SVM", "mlp": "MLP", "cnn": "1D CNN", "eegnet": "EEGNet",
    "syncnet": "SyncNet", "eegchannelnet": "EEGChannelNet", "joint": "joint",
}  # fmt: skip
ALL, QUICK = tuple(TITLES), ("knn", "svm", "mlp")


class Task(NamedTuple):
    train: Windows  # standardised, like `test`, by the training windows' statistics
    labels: Labels  # 0 to n - 1, each at least once
    test: Windows
    seed: int
    images: NDArray[np.float32] | None = None  # the embedding of each training trial's picture


Classifier = Callable[[Task], Labels]


def choose(names: Sequence[str]) -> dict[str, Classifier]:
    """The classifiers by title. `quick` and `all` stand for several."""
    words = [name.strip().casefold() for name in names]
    wanted = [name for word in words for name in {"all": ALL, "quick": QUICK}.get(word, [word])]
    if unknown := [name for name in wanted if name not in TITLES]:
        raise InputError(f"There is no classifier {unknown[0]!r}. Use quick, all, or some of {','.join(ALL)}.")
    if {"eegnet", "syncnet"} & set(wanted) and not importlib.util.find_spec("braindecode"):
        raise InputError("EEGNet and SyncNet need braindecode: pip install 'cogstream[audit]', or leave them out.")
    quick = {"knn": knn, "svm": svm, "mlp": mlp}
    return {TITLES[name]: quick.get(name) or _network(name) for name in wanted}


def knn(task: Task) -> Labels:
    from sklearn.neighbors import KNeighborsClassifier

    return _fit_predict(KNeighborsClassifier(min(7, len(task.train)), algorithm="brute"), task)


def svm(task: Task) -> Labels:
    """Linear. With thousands of features, one matrix product for the kernel is far quicker than libsvm's own."""
    from sklearn.svm import SVC

    train, test = _flat(task.train), _flat(task.test)
    model = SVC(C=10 / train.shape[1], kernel="precomputed").fit(train @ train.T, task.labels)
    return np.asarray(model.predict(test @ train.T))


def mlp(task: Task) -> Labels:
    """One hidden layer of 128, for about 150 steps."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    batch = min(100, len(task.train))
    passes = math.ceil(150 / math.ceil(len(task.train) / batch))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("error", "Training interrupted")  # scikit-learn would swallow Ctrl-C
        try:
            return _fit_predict(MLPClassifier((128,), batch_size=batch, max_iter=passes, random_state=task.seed), task)
        except UserWarning as interrupted:
            raise KeyboardInterrupt from interrupted


def _network(name: str) -> Classifier:
    from cogstream.train.audit import networks

    return networks.CLASSIFIERS[name]


def _fit_predict(model: Any, task: Task) -> Labels:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # taken for a regression, which it is not
        return np.asarray(model.fit(_flat(task.train), task.labels).predict(_flat(task.test)))


def _flat(windows: Windows) -> NDArray[np.float32]:
    return windows.reshape(len(windows), -1)
