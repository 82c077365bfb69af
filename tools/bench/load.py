"""What the benchmarks decode: noise, with a small response to each stimulus. It can be made at any size and rate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.readers.things import CHANNELS
from cogstream.stream.signal import Event, Header, Recording

DIMS = {"image": 1024, "text": 1024, "depth": 1024}
GALLERY = 200  # THINGS-EEG2's test pictures
_MARGIN_SECONDS = 1.6  # of signal around a turn's markers, which is more than any preset's window
_TRAITS = 8  # of a stimulus, which both its embeddings and its response follow. A few, so that `fit` can learn them


def gallery(size: int = GALLERY) -> Stimuli:
    """Stimuli with the ids 1 to `size`."""
    ids, rng = [str(k + 1) for k in range(size)], np.random.default_rng(1)
    mixtures = {modality: rng.standard_normal((_TRAITS, width), np.float32) / 2 for modality, width in DIMS.items()}
    embeddings: dict[str, np.ndarray] = {
        m: _traits(size) @ mixtures[m] + rng.standard_normal((size, DIMS[m]), np.float32) for m in DIMS
    }
    return Stimuli(ids, [f"concept {id_}" for id_ in ids], embeddings)


def _traits(n_stimuli: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((n_stimuli, _TRAITS), np.float32)


@dataclass(frozen=True)
class Load:
    """`seconds` of stimuli, in each of `turns` turns. The defaults are THINGS-EEG2's."""

    seconds: float
    turns: int = 1
    n_channels: int = len(CHANNELS)
    sfreq: float = 1000.0
    chunk: int = 10
    per_second: float = 5.0
    shown: int = GALLERY  # the markers name the first so many stimuli, in random order
    seed: int = 0  # of the noise and the order

    @property
    def header(self) -> Header:
        """THINGS-EEG2's cap, or for another number of channels names that say nothing of their places."""
        numbered = tuple(f"E{k + 1}" for k in range(self.n_channels))
        return Header("bench", CHANNELS if self.n_channels == len(CHANNELS) else numbered, self.sfreq, simulated=True)

    @property
    def turn_length(self) -> int:
        """In samples: a whole number of chunks."""
        return round((self.seconds + 2 * _MARGIN_SECONDS) * self.sfreq / self.chunk) * self.chunk

    @cached_property
    def events(self) -> list[Event]:
        """The markers of all turns."""
        times = _MARGIN_SECONDS + np.arange(round(self.seconds * self.per_second)) / self.per_second
        onsets = [turn * self.turn_length + round(time * self.sfreq) for turn in range(self.turns) for time in times]
        ids = np.random.default_rng(self.seed).permutation(len(onsets)) % self.shown + 1
        return [Event(onset, str(id_), onset / self.sfreq) for onset, id_ in zip(onsets, ids, strict=True)]

    @cached_property
    def mixing(self) -> NDArray[np.float64]:
        """Turns unit white noise into correlated noise of about 10 µV."""
        shared = np.random.default_rng(0).normal(0, 0.5 / self.n_channels**0.5, (self.n_channels,) * 2)
        return np.asarray(1e-5 * (np.eye(self.n_channels) + shared))

    def recording(self) -> Recording:
        """Each trait adds a bump of its own latency, from 100 to 450 ms, and a pattern of some 0.25 µV."""
        shape = (self.turns * self.turn_length, self.n_channels)
        volts = np.random.default_rng([self.seed, 1]).standard_normal(shape, np.float32) @ self.mixing.T
        times = np.arange(round(0.6 * self.sfreq))[:, None] / self.sfreq
        bumps = np.exp(-0.5 * ((times - np.linspace(0.1, 0.45, _TRAITS)) / 0.03) ** 2)
        patterns, traits = np.random.default_rng(2).normal(0, 0.25e-6, (_TRAITS, self.n_channels)), _traits(self.shown)
        for event in self.events:
            volts[event.sample : event.sample + len(times)] += (bumps * traits[int(event.text) - 1]) @ patterns
        return Recording(self.header, len(volts), lambda start, stop: volts[start:stop], self.events)
