"""The paper's classifiers behind one interface: a function from a `Problem` to the labels of its test windows."""

import importlib.util
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.train.audit.patterns import Labels
from cogstream.train.audit.windows import Windows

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


@dataclass(frozen=True)
class NetworkSettings:
    device: str | None = None
    stimuli: Stimuli | None = None  # the rest is for the joint classifier's image side
    images: str | Path | None = None
    image_encoder: str | None = None


def choose(names: str | Sequence[str], settings: NetworkSettings) -> dict[str, Classifier]:
    """The classifiers by title. `quick` and `all` stand for several."""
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
    quick = {"knn": knn, "svm": svm, "mlp": mlp}
    return {TITLES[name]: quick.get(name) or _network(name, settings) for name in wanted}


def knn(problem: Problem) -> Labels:
    from sklearn.neighbors import KNeighborsClassifier

    return _fit_predict(KNeighborsClassifier(min(7, len(problem.train)), algorithm="brute"), problem)


def svm(problem: Problem) -> Labels:
    """Linear. With thousands of features, one matrix product for the kernel is far quicker than libsvm's own."""
    from sklearn.svm import SVC

    train, test = _flat(problem.train), _flat(problem.test)
    model = SVC(C=10 / train.shape[1], kernel="precomputed").fit(train @ train.T, problem.labels)
    return np.asarray(model.predict(test @ train.T))


def mlp(problem: Problem) -> Labels:
    """One hidden layer of 128, for about 150 steps."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    batch = min(100, len(problem.train))
    passes = math.ceil(150 / math.ceil(len(problem.train) / batch))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("error", "Training interrupted")  # scikit-learn would swallow Ctrl-C
        try:
            return _fit_predict(
                MLPClassifier((128,), batch_size=batch, max_iter=passes, random_state=problem.seed), problem
            )
        except UserWarning as interrupted:
            raise KeyboardInterrupt from interrupted


def _network(name: str, settings: NetworkSettings) -> Classifier:
    from cogstream.decoder.runtime.device import choose_device
    from cogstream.train.audit import networks

    device = choose_device(settings.device)
    if name != "joint":
        return partial(networks.supervised, networks.NETWORKS[name], device)

    from cogstream.train.audit.joint import JointClassifier, PictureEncoder

    pictures = PictureEncoder(Path(settings.images), settings.image_encoder) if settings.images else None
    return JointClassifier(device, pictures, settings.stimuli)


def _fit_predict(model: Any, problem: Problem) -> Labels:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # taken for a regression, which it is not
        return np.asarray(model.fit(_flat(problem.train), problem.labels).predict(_flat(problem.test)))


def _flat(windows: Windows) -> NDArray[np.float32]:
    return windows.reshape(len(windows), -1)
