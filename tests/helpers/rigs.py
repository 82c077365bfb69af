"""What labs and their rigs do to a recording, and a quick look at what a model makes of it."""

from dataclasses import replace

import mne
import numpy as np
from scripted import altered, messages
from sklearn.metrics import roc_auc_score

from cogstream.stream.readers import read_recordings
from cogstream.stream.timing.retiming import Timing
from cogstream.train.dataset import read_dataset
from cogstream.train.presets import TrainingSettings


def in_memory(path):
    return altered(next(read_recordings(path)), lambda samples: samples)


def saying(recording, **fields):
    return replace(recording, header=replace(recording.header, **fields))


def filtered(recording, highpass, lowpass):
    """As `raw.filter` leaves it, and with a header that says so."""
    sfreq = recording.header.sfreq
    done = altered(recording, lambda samples: mne.filter.filter_data(samples.T, sfreq, highpass, lowpass).T)
    return saying(done, highpass=highpass, lowpass=lowpass)


def referenced(recording, columns):
    """The header is left as it is, as a live stream's would be."""
    return altered(recording, lambda samples: samples - samples[:, columns].mean(axis=1, keepdims=True))


def with_waves(recording, hertz, volts):
    """Each channel gets the sine at a size and phase of its own."""
    rng, n_channels = np.random.default_rng(0), len(recording.header.ch_names)
    phases = 2 * np.pi * hertz * np.arange(recording.n_samples)[:, None] / recording.header.sfreq
    waves = volts * rng.uniform(0.5, 1.5, n_channels) * np.sin(phases + rng.uniform(0, 6, n_channels))
    return altered(recording, lambda samples: samples + waves)


def finals(decoder, recording, **options):
    return [m for m in messages(decoder, recording, **options) if m.topic == "concepts" and m.final]


def margins(answers):
    """For two classes, the score of the later one by name less that of the other."""
    return np.array([np.diff([c.score for c in sorted(m.top, key=lambda c: c.id)])[0] for m in answers])


def auc(answers):
    return roc_auc_score([m.marker for m in answers], margins(answers))


def share(flag, answers):
    return np.mean([flag in m.flags for m in answers])


def collected(*recordings, **options):
    return read_dataset(recordings, None, TrainingSettings(**options), Timing())
