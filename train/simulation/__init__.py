"""A simulated participant, written in THINGS-EEG2's raw layout.

The response to a picture is a fixed function of its embeddings, linear or not, from sources at the back of the head, on
top of correlated 1/f noise, drift and blinks. Accuracy on it shows that the machinery works, and nothing about brains.
"""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import fft, signal

from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.channels import positions
from cogstream.stream.errors import InputError
from cogstream.stream.files import atomic
from cogstream.stream.readers.things import CATCH, CHANNELS, N_TEST_IMAGES, image_id
from cogstream.stream.terminal import track

Array = NDArray[np.float64]

SOURCES = ("O1", "Oz", "O2", "PO7", "PO8", "POz")  # where the response is put
WIDTHS = {"image": 1024, "text": 1024, "depth": 1024, "layout": 2048}  # those that `embed` gives by default
SEQUENCE, PERIOD, PAUSE = 20, 0.2, 2.2  # THINGS-EEG2's pace: pictures in a row, and seconds between pictures and rows


@dataclass(frozen=True)
class Design:
    """Who is simulated, and how much of them is recorded. `sfreq` is in Hz."""

    sessions: int = 1
    train_repetitions: int = 4
    test_repetitions: int = 8
    sfreq: float = 1000.0
    strength: float = 1.0  # of the picture's own response
    seed: int = 0  # the participant
    subject: int = 1  # the number in the participant's folder name
    day: int = 0  # another day has the same responses under another noise covariance
    nonlinear: bool = False  # whether the embeddings pass through a random network on their way to the response
    axes: int = 24  # how many of the embeddings' principal axes the response carries


def random_stimuli(n_concepts: int, per_concept: int, n_test: int, widths: dict[str, int], seed: int = 0) -> Stimuli:
    """Made-up embeddings at CLIP's scale, with so many `widths` for each modality.

    They are `per_concept` training images of each of `n_concepts`, then a test image of each of `n_test` others.
    """
    rng = np.random.default_rng(seed)
    concept = np.concatenate((np.repeat(np.arange(n_concepts), per_concept), n_concepts + np.arange(n_test)))
    latent = rng.standard_normal((n_concepts + n_test, 48))[concept] + 0.7 * rng.standard_normal((len(concept), 48))
    latent *= 1 / np.sqrt(np.arange(4, 52))
    targets = {}
    for modality, width in widths.items():
        own = latent + 0.1 * rng.standard_normal(latent.shape)
        rows = own @ rng.standard_normal((48, width)) + rng.standard_normal(width)
        targets[modality] = (rows * 22 / np.linalg.norm(rows, axis=1).mean()).astype(np.float32)
    sources = dict.fromkeys(widths, "simulated")
    return numbered([f"concept {k + 1}" for k in concept], targets, sources, n_concepts * per_concept)


def with_test_split(stimuli: Stimuli, n_test: int) -> Stimuli:
    """`stimuli`, `numbered`: up to a quarter of the concepts give one test image each, and no training image."""
    first = {concept: row for row, concept in reversed(list(enumerate(stimuli.concepts)))}
    names = sorted(first)
    tested = [names[k] for k in np.random.default_rng(0).permutation(len(names))[: min(n_test, len(names) // 4)]]
    training = [row for row, concept in enumerate(stimuli.concepts) if concept not in tested]
    ordered = stimuli.take(training + [first[concept] for concept in tested])
    return numbered(ordered.concepts, dict(ordered.targets), dict(ordered.sources), len(training))


def numbered(
    concepts: Sequence[str], targets: dict[str, NDArray[np.float32]], sources: dict[str, str], n_train: int
) -> Stimuli:
    """Stimuli with THINGS-EEG2's ids: the first `n_train` are training images and the rest test images."""
    ids = [image_id(k + 1, "train") for k in range(n_train)] + [str(k + 1) for k in range(len(concepts) - n_train)]
    return Stimuli(ids, concepts, targets, sources)


def simulate(folder: Path, stimuli: Stimuli, design: Design) -> Path:
    """Write the subject's folder and a stimulus file for each split into `folder`. `stimuli` must be `numbered`."""
    is_training = np.char.startswith(stimuli.ids, "train/")
    rows = {"train": np.flatnonzero(is_training).tolist(), "test": np.flatnonzero(~is_training).tolist()}
    if not rows["train"] or not 1 <= len(rows["test"]) <= N_TEST_IMAGES:
        raise InputError(f"A simulation needs 1 to {N_TEST_IMAGES} test images, and so at least four concepts.")
    subject = folder / f"sub-{design.subject:02}"
    if subject.exists():
        raise InputError(f"{subject} exists, and is never overwritten. Choose another folder.")
    if design.sessions > min(
        len(rows["train"]) * design.train_repetitions, len(rows["test"]) * design.test_repetitions
    ):
        raise InputError(f"There are too few trials for {design.sessions} sessions. Ask for fewer.")
    participant = Participant(stimuli, design)
    rng = np.random.default_rng([design.seed, design.day, 2])
    showings = {
        split: np.array_split(np.concatenate([rng.permutation(len(rows[split])) for _ in range(n)]), design.sessions)
        for split, n in (("train", design.train_repetitions), ("test", design.test_repetitions))
    }
    for session, split in track([(k, split) for k in range(design.sessions) for split in rows], "Simulating"):
        path = subject / f"ses-{session + 1:02}/raw_eeg_{'training' if split == 'train' else split}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        images = showings[split][session]
        _save(path, participant.watch(np.array(rows[split])[images], images + 1, rng), design.sfreq)
    for split in rows:
        stimuli.take(rows[split]).save(folder / f"{split}-stimuli.safetensors")
    return subject


def _save(path: Path, data: Array, sfreq: float) -> None:
    content = {
        "raw_eeg_data": data,
        "ch_names": [*CHANNELS, "stim"],
        "ch_types": ["eeg"] * len(CHANNELS) + ["stim"],
        "sfreq": sfreq,
        "highpass": 0.1,
        "lowpass": 100.0,
        "simulated": True,
    }
    with atomic(path) as scratch, scratch.open("wb") as file:
        # The data set's own container, as `np.save` writes it. But that would first copy the signal's gigabytes.
        np.lib.format.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": ()})
        pickle.dump(np.array(content), file, protocol=5)


class Participant:
    """One person's responses to `stimuli`, and their noise on one day."""

    def __init__(self, stimuli: Stimuli, design: Design) -> None:
        rng, self._sfreq = np.random.default_rng([design.seed, 0]), design.sfreq
        self._positions = np.array([positions(CHANNELS)[name] for name in CHANNELS])
        times = np.arange(round(0.6 * design.sfreq)) / design.sfreq  # the last wave has ended by then
        peaks = np.linspace(0.09, 0.42, 8)[:, None]
        waves = np.exp(-0.5 * ((times - peaks) / (0.015 + 0.03 * peaks)) ** 2) * np.exp(-3 * peaks)
        self._sources = self._spread(SOURCES, 0.25)
        self._latent = _principal_axes(stimuli, design.axes, rng)
        if design.nonlinear:
            self._latent = _through_network(self._latent, np.random.default_rng([design.seed, 3]))
        # Each axis of the embeddings has its own time course at each source.
        self._responses = (
            1.2e-6 * design.strength * rng.standard_normal((self._latent.shape[1], len(SOURCES), 8)) @ waves
        )
        self._evoked = 3e-6 * (waves[0] - waves[2])
        day = np.random.default_rng([design.seed, design.day, 1])
        mixing = self._spread(CHANNELS, 0.4) * day.lognormal(0, 0.8 if design.day else 0.3, len(CHANNELS))
        self._mixing = 3e-6 * mixing + np.diag(3e-6 * day.lognormal(0, 0.8 if design.day else 0.2, len(CHANNELS)))

    def watch(self, rows: NDArray[np.int64], numbers: NDArray[np.int64], rng: np.random.Generator) -> Array:
        """64 rows of signal, `stim` last, while the stimuli at `rows` are shown in sequences of 20."""
        slots = np.arange(len(rows))
        slots += slots // 100 + 1  # a catch trial before every hundred
        n_slots = slots[-1] + 1
        times = 1.0 + np.arange(n_slots) * PERIOD + np.arange(n_slots) // SEQUENCE * PAUSE
        onsets = np.rint(times * self._sfreq).astype(int)
        data = np.zeros((len(CHANNELS) + 1, onsets[-1] + round(2 * self._sfreq)))
        data[-1, onsets], data[-1, onsets[slots]] = CATCH, numbers
        sources = np.zeros((len(SOURCES), data.shape[1]))
        for row, onset in zip(rows, onsets[slots], strict=True):
            response = self._evoked + np.tensordot(self._latent[row], self._responses, 1)
            sources[:, onset : onset + response.shape[1]] += response
        blinks, eyes = self._blinks(data.shape[1], rng), self._spread(("Fp1", "Fp2"), 0.3).sum(axis=1)
        offsets = rng.normal(0, 5e-3, (len(CHANNELS), 1))
        for channel in range(len(CHANNELS)):
            data[channel] = self._pink(data.shape[1], rng)
        for start in range(0, data.shape[1], 20_000):
            part = slice(start, start + 20_000)
            evoked = self._sources @ sources[:, part] + np.outer(eyes, blinks[part])
            data[:-1, part] = self._mixing @ data[:-1, part] + evoked + offsets
        return data

    def _spread(self, names: Sequence[str], width: float) -> Array:
        """How much of a source under each of `names` reaches each channel: (channels, sources)."""
        centres = self._positions[[CHANNELS.index(name) for name in names]]
        return np.asarray(np.exp(-0.5 * np.square(self._positions[:, None] - centres).sum(axis=-1) / width**2))

    def _pink(self, n_samples: int, rng: np.random.Generator) -> NDArray[np.float32]:
        """1/f noise of unit variance from 1 to 100 Hz, with a steeper drift below."""
        size = fft.next_fast_len(n_samples, real=True)
        hertz = np.maximum(fft.rfftfreq(size, 1 / self._sfreq), 0.01).astype(np.float32)
        shape = np.sqrt((1 / hertz + 0.05 / hertz**2) / (1 + (hertz / 100) ** 8))
        shape *= size / (2 * np.linalg.norm(shape[hertz >= 1]))
        spectrum = rng.standard_normal(2 * len(hertz), np.float32).view(np.complex64) * shape
        return np.asarray(fft.irfft(spectrum, size)[:n_samples])

    def _blinks(self, n_samples: int, rng: np.random.Generator) -> Array:
        """One about every ten seconds."""
        starts = np.zeros(n_samples)
        starts[rng.integers(n_samples, size=round(n_samples / self._sfreq / 10))] = 90e-6
        return np.asarray(signal.oaconvolve(starts, np.hanning(round(0.3 * self._sfreq)), "same"))


def _principal_axes(stimuli: Stimuli, count: int, rng: np.random.Generator) -> Array:
    """The stimuli's coordinates on the leading axes of all their modalities, each axis at unit variance."""
    from sklearn.utils.extmath import randomized_svd

    centred = [rows - rows.mean(axis=0) for rows in stimuli.targets.values()]
    joined = np.concatenate([rows / np.linalg.norm(rows) for rows in centred], axis=1)
    axes = randomized_svd(joined, min(count, *joined.shape), random_state=int(rng.integers(2**31)))[0]
    return np.asarray(axes * np.sqrt(len(axes)), np.float64)


def _through_network(latent: Array, rng: np.random.Generator) -> Array:
    """Two random ReLU layers of 64, then as many axes as before, each at unit variance. About 60% of that is linear."""
    x = latent
    for _ in range(2):
        x = np.maximum(x @ rng.standard_normal((x.shape[1], 64)), 0)
        x -= x.mean(axis=0)
    x = x @ rng.standard_normal((x.shape[1], latent.shape[1]))
    return np.asarray(x / x.std(axis=0))
