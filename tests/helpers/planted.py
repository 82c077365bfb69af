"""A simulated oddball whose rare target has a response at a known time and channel."""

import mne
import numpy as np
from scipy.signal import lfilter

SFREQ = 100.0
MUSE = ("TP9", "AF7", "AF8", "TP10")  # symmetric: all four lie on one circle
BIOSEMI = tuple(f"{bank}{number}" for bank in "ABCD" for number in range(1, 33))
PLANTED_MS, PLANTED_UV = 400, 12
SHARED_MS = 150  # of a larger response, which every stimulus has on every channel


def oddball(n_trials, seed, labels=("standard", "target")):
    """One in six is the second of `labels`."""
    return [labels[k] for k in np.random.default_rng(seed).permutation(np.arange(n_trials) % 6 == 0).astype(int)]


def planted(ch_names, channel, markers, seed, target="target"):
    """A Raw with a marker every 800 ms. With `channel` None, the target is like the rest."""
    onsets, ms = 100 + 80 * np.arange(len(markers)), 1000 * np.arange(80) / SFREQ
    noise = np.random.default_rng(seed).normal(size=(len(ch_names), onsets[-1] + 150))
    microvolts = 4 * lfilter([0.6], [1, -0.8], noise)
    for onset, marker in zip(onsets, markers, strict=True):
        microvolts[:, onset : onset + 80] += 20 * np.exp(-0.5 * ((ms - SHARED_MS) / 25) ** 2)
        if channel and marker == target:
            wave = PLANTED_UV * np.exp(-0.5 * ((ms - PLANTED_MS) / 25) ** 2)
            microvolts[ch_names.index(channel), onset : onset + 80] += wave
    raw = mne.io.RawArray(1e-6 * microvolts, mne.create_info(list(ch_names), SFREQ, "eeg"))
    return raw.set_annotations(mne.Annotations(onsets / SFREQ, 0, markers))
