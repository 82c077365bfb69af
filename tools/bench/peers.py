"""The classifiers that `live` is held against, and their epochs, each as the field uses them for evoked responses."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pyriemann.estimation import XdawnCovariances
from pyriemann.tangentspace import TangentSpace
from scipy import signal
from scipy.interpolate import make_interp_spline
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch.nn import functional

from cogstream.decoder.stimuli import label_of
from cogstream.stream import channels
from cogstream.stream.errors import InputError
from cogstream.stream.markers import COMMAND
from cogstream.stream.signal import Recording
from cogstream.stream.timing.epocher import Epoch
from cogstream.stream.timing.retiming import Timing
from cogstream.stream.timing.trials import EpochShape, TrialCutter
from cogstream.train.evaluation.cross_validation import shrinkage_lda

with warnings.catch_warnings(action="ignore"):  # it makes deprecated calls on import
    from braindecode.models import EEGNet

Floats = NDArray[np.float64]

SFREQ, SECONDS = 100.0, 0.7  # the rate and window of `live`
EEGNET_STEPS = 300  # of 32 trials. A fixed number, so that nothing is chosen on the test trials
# Its paper's dropout for one person's data, with kernels and pools that suit 700 ms at 100 Hz.
_EEGNET = {
    "kernel_length": 33,
    "depthwise_kernel_length": 9,
    "pool1_kernel_size": 2,
    "pool2_kernel_size": 2,
    "drop_prob": 0.5,
    "batch_norm_momentum": 0.1,
}


@dataclass(frozen=True)
class Run:
    """The same trials twice: in a `recording`, for `live`, and as the `epochs` that its peers expect."""

    recording: Recording
    samples: NDArray[np.intp]  # each trial's onset
    labels: NDArray[np.str_]
    epochs: Floats  # (trials, channels, times): µV at `SFREQ`, band-passed

    @classmethod
    def of(cls, recording: Recording, ch_names: Sequence[str]) -> Self:
        """The filter runs forward and backward, as in offline studies. So it sees a trial's future, unlike `live`.

        The trials of cued questions are labelled attended or ignored, and any others by their markers.
        """
        header, volts = recording.header, np.nan_to_num(recording.read(0, recording.n_samples), posinf=0, neginf=0)
        band_pass = signal.butter(4, (1, 20), "bandpass", fs=header.sfreq, output="sos")
        filtered = signal.sosfiltfilt(band_pass, volts - np.median(volts, axis=0), axis=0)
        length = round(SECONDS * header.sfreq) + 1
        shape = EpochShape(channels.pick(ch_names, header.ch_names, header.name), 0, [length])
        source = replace(recording, read=lambda start, stop: filtered[start:stop])
        cuts = TrialCutter().read(source, shape, Timing.of(header))
        found = [(cut.trial, cut.samples.T.copy()) for cut in cuts if isinstance(cut, Epoch)]
        is_cued = len({label_of(trial, "attention") for trial, _ in found} - {None}) == 2
        labelled = [(trial.sample, label_of(trial, "attention" if is_cued else "markers"), x) for trial, x in found]
        if not labelled:
            raise InputError(f"{header.name} holds no trial. Move it out of the folder.")
        samples, labels, epochs = map(np.array, zip(*(row for row in labelled if row[1] is not None), strict=True))
        spline = make_interp_spline(np.arange(length) / header.sfreq, epochs, axis=2)
        return cls(recording, samples, labels, 1e6 * spline(np.arange(round(SECONDS * SFREQ)) / SFREQ))

    def take(self, start: int, stop: int) -> Self:
        """Only these trials. Commands all stay, since they may open a question."""
        kept = slice(start, stop)
        first, last = self.samples[kept][[0, -1]]
        events = [each for each in self.recording.events if first <= each.sample <= last or COMMAND in each.text]
        recording = replace(self.recording, events=events)
        return type(self)(recording, self.samples[kept], self.labels[kept], self.epochs[kept])


def peer_scores(training: Sequence[Run], test: Sequence[Run]) -> tuple[NDArray[np.str_], dict[str, Floats]]:
    """The classes, and each peer's scores for them, (test trials, classes).

    Each session is scaled by its channels' usual amplitudes, taken from its training trials if it has any. Training
    trials of over three times the median amplitude are left out as artefacts.
    """
    amplitudes = {}
    for session in {run.recording.session for run in (*training, *test)}:
        own = [run.epochs for run in training if run.recording.session == session] or [run.epochs for run in test]
        amplitudes[session] = np.median(np.sqrt(np.square(np.concatenate(own)).mean(2, keepdims=True)), axis=0) + 1e-9
    x, tested = (
        np.concatenate([r.epochs / amplitudes[r.recording.session] for r in runs]) for runs in (training, test)
    )
    sizes = np.sqrt(np.square(x).mean(axis=(1, 2)))
    is_clean = sizes < 3 * np.median(sizes)
    classes, y = np.unique(np.concatenate([run.labels for run in training])[is_clean], return_inverse=True)
    return classes, {name: peer(x[is_clean], y, tested) for name, peer in PEERS.items()}


def _lda(x: Floats, y: NDArray[np.intp], tested: Floats) -> Floats:
    return _scores(shrinkage_lda(SFREQ).fit(x, y), tested)


def _xdawn(x: Floats, y: NDArray[np.intp], tested: Floats) -> Floats:
    """xDAWN covariances in the tangent space, and logistic regression (Barachant and Congedo, 2014)."""
    covariances = XdawnCovariances(max(1, min(4, x.shape[1] // 2)), estimator="oas", xdawn_estimator="oas")
    regression = LogisticRegression(class_weight="balanced", max_iter=1000)
    return _scores(make_pipeline(covariances, TangentSpace(), regression).fit(x, y), tested)


def _eegnet(x: Floats, y: NDArray[np.intp], tested: Floats) -> Floats:
    """braindecode's EEGNet (Lawhern et al., 2018), with the classes balanced and outliers clipped."""
    inputs, test = (torch.from_numpy(each).float().clamp(-5, 5) for each in (x, tested))
    labels = torch.from_numpy(y)
    weights = 1 / torch.bincount(labels)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = EEGNet(x.shape[1], len(weights), x.shape[2], **_EEGNET)
        optimiser = torch.optim.AdamW(network.parameters(), 5e-3)
        for _ in range(EEGNET_STEPS):
            rows = torch.randperm(len(x))[:32]
            optimiser.zero_grad()
            torch.autograd.backward(functional.cross_entropy(network(inputs[rows]), labels[rows], weights))
            optimiser.step()
    return torch.cat([network.eval()(batch).detach() for batch in torch.split(test, 128)]).double().numpy()


def _scores(classifier: Any, tested: Floats) -> Floats:
    """Of two classes, scikit-learn scores only the second."""
    decisions = classifier.decision_function(tested)
    return np.asarray(np.stack([-decisions, decisions], axis=1) if decisions.ndim == 1 else decisions)


PEERS: dict[str, Callable[..., Floats]] = {"LDA": _lda, "xDAWN": _xdawn, "EEGNet": _eegnet}
