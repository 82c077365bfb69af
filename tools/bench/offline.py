"""What people wait for: `fit`, `evaluate` and `decode` beside a script of MNE and pyRiemann, and whole trainings."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import mne
import torch
from pyriemann.estimation import XdawnCovariances
from pyriemann.tangentspace import TangentSpace
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from cogstream.decoder import load
from cogstream.tools.bench.load import Load
from cogstream.tools.bench.rig import cost_of, started
from cogstream.tools.bench.table import Row, interleaved
from cogstream.train import evaluate, fit

SFREQ = 256.0  # the commonest rate of the recordings that such scripts are run on
_BUSY_PROGRAM = "import time\nend = time.monotonic() + 900\nwhile time.monotonic() < end: pass"


def offline(device: torch.device, seconds: float) -> Iterator[Row]:
    """Two classes, on a small and on a large cap."""
    for n_channels in (8, 64):
        yield from beside_a_script(n_channels, n_training=1080, n_test=1620, rounds=3)


def beside_a_script(n_channels: int, n_training: int, n_test: int, rounds: int) -> list[Row]:
    """Both sides start from FIF files. The script filters at 1-20 Hz, and classifies xDAWN covariances' tangents."""
    xdawn = XdawnCovariances(4, estimator="oas", xdawn_estimator="oas")
    classifier = make_pipeline(xdawn, TangentSpace(), LogisticRegression(class_weight="balanced", max_iter=1000))

    def filtered(path: Path) -> tuple[Any, Any]:
        raw = mne.io.read_raw(path, preload=True).filter(1, 20)
        epochs = mne.Epochs(raw, tmin=0, tmax=0.7, baseline=None, decim=2, preload=True)
        return 1e6 * epochs.get_data(copy=False), epochs.events[:, 2]

    def script_test() -> None:
        epochs, labels = filtered(test)
        roc_auc_score(labels, classifier.decision_function(epochs))

    with tempfile.TemporaryDirectory() as scratch:
        training, test = (_write(Path(scratch), n_trials, n_channels) for n_trials in (n_training, n_test))
        model = fit(training, validate=False, device="cpu")
        decoder = load(model, device="cpu")
        theirs_fit, theirs_test, ours_fit, ours_evaluate, ours_decode = interleaved(
            lambda: classifier.fit(*filtered(training)),
            script_test,
            lambda: fit(training, validate=False, device="cpu"),
            lambda: evaluate(model, test),
            lambda: decoder.decode(
                mne.Epochs(mne.io.read_raw(test, preload=True), tmax=0.75, baseline=None, preload=True)
            ),
            rounds=rounds,
        )
    return [
        Row(f"`fit`, {n_training:,} trials of {n_channels} channels", theirs_fit, ours_fit, target=2),
        Row(f"`evaluate`, {n_test:,} such trials", theirs_test, ours_evaluate, target=1),
        Row("`Decoder.decode` of their epochs", theirs_test, ours_decode, target=2),
    ]


def busy(device: torch.device, seconds: float) -> Iterator[Row]:
    """`train` on 600 trials beside a busy program on each core: with one thread set by hand, and as it comes."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        command = "train", _write(Path(scratch), 600, 8), "-o", Path(scratch, "model"), "--device", "cpu"
        for _ in range(os.cpu_count() or 1):
            stack.enter_context(started("-c", _BUSY_PROGRAM))
        by_hand, ours = cost_of(*command, OMP_NUM_THREADS="1"), cost_of(*command)
    path = "`train` beside busy programs, against one thread"
    yield Row(path, by_hand.seconds, ours.seconds, "s")
    yield Row("  its processor time", by_hand.processor_seconds, ours.processor_seconds, "s", target=1 / 1.5)


def subject(device: torch.device, seconds: float) -> Iterator[Row]:
    """`train` on a simulated subject's raw files: `live` on a quarter of one, or on a GPU `paper` on a whole one."""
    concepts, sessions, preset = (414, 1, "live") if device.type == "cpu" else (1654, 4, "paper")
    with tempfile.TemporaryDirectory() as scratch:
        cost_of("simulate", scratch, "--concepts", concepts, "--images", 10, "--sessions", sessions, "--strength", 0.4)
        files = Path(scratch, "sub-01"), "--stimuli", Path(scratch, "train-stimuli.safetensors")
        cost = cost_of("train", *files, "-o", Path(scratch, "model"), "--preset", preset, "--device", device)
    most_seconds, most_gigabytes = (33, 1.85) if device.type == "cpu" else (60, None)
    yield Row(f"`train`, {40 * concepts:,} trials of pictures, `{preset}`", None, cost.seconds, "s", limit=most_seconds)
    yield Row("  the most memory that it held", None, cost.gigabytes, "GB", limit=most_gigabytes)


def _write(folder: Path, n_trials: int, n_channels: int) -> Path:
    """A FIF file of two classes."""
    signal = Load(n_trials / Load.per_second, n_channels=n_channels, sfreq=SFREQ, shown=2, seed=n_trials).recording()
    raw = mne.io.RawArray(
        signal.read(0, signal.n_samples).T, mne.create_info(list(signal.header.ch_names), SFREQ, "eeg")
    )
    raw.set_annotations(
        mne.Annotations([each.time for each in signal.events], 0, [each.text for each in signal.events])
    )
    raw.save(path := folder / f"{n_trials}_raw.fif")
    return path
