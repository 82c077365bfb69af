"""A simulated participant, whose EEG has a P300 after each flash of the picture that they attend to."""

import itertools
import random
import threading
import time
from contextlib import contextmanager

import mne
import numpy as np
import pylsl

from cogstream.stream.markers import ASK, CANDIDATES, END
from cogstream.stream.pictures import rounds

CHANNELS, SFREQ = ["Fz", "Cz", "Pz", "Oz"], 200
_TOPOGRAPHY = np.array([0.3, 0.8, 1.0, 0.4])


def eeg(times, attended_at, rng):
    """µV at `times`, (n, channels)."""
    since = times[:, None] - np.array(attended_at)
    p300 = 12 * np.exp(-(((since - 0.35) / 0.05) ** 2)).sum(axis=1)
    return p300[:, None] * _TOPOGRAPHY + rng.normal(0, 10, (len(times), len(CHANNELS)))


def calibration(ids, questions=24, repetitions=5, every=0.2):
    """Cued questions with the markers that `present --ask` sends."""
    rng, now, markers, attended_at = random.Random(0), 2.0, [], []
    for cue in itertools.islice(rounds(ids, rng), questions):
        markers += [(now - 0.02, f"{CANDIDATES}/{'+'.join(ids)}"), (now - 0.01, f"{ASK}/{cue}#tag")]
        for flashed in itertools.islice(rounds(ids, rng), repetitions * len(ids)):
            markers.append((now, flashed))
            if flashed == cue:
                attended_at.append(now)
            now += every
        markers.append((now + 0.8, END))
        now += 2
    samples = eeg(np.arange(round(now * SFREQ)) / SFREQ, attended_at, np.random.default_rng(0))
    raw = mne.io.RawArray(samples.T * 1e-6, mne.create_info(CHANNELS, SFREQ, "eeg"))
    return raw.set_annotations(mne.Annotations([at for at, _ in markers], 0, [text for _, text in markers]))


@contextmanager
def watching(screen, name, choices):
    """Stream EEG as `name` while the marker stream `screen` flashes, attending to each of `choices` in turn."""
    info = pylsl.StreamInfo(name, "EEG", len(CHANNELS), SFREQ, "float32", name)
    info.set_channel_labels(CHANNELS)
    outlet, done = pylsl.StreamOutlet(info), threading.Event()
    inlet = pylsl.StreamInlet(pylsl.resolve_byprop("name", screen, timeout=60)[0])
    inlet.open_stream(20)

    def stream():
        rng, start, attended_at, left, choice = np.random.default_rng(1), pylsl.local_clock(), [], list(choices), None
        for first in itertools.takewhile(lambda _: not done.is_set(), itertools.count(0, 4)):
            times = start + (first + np.arange(4)) / SFREQ
            time.sleep(max(0, times[-1] - pylsl.local_clock()))
            for (text,), stamp in zip(*inlet.pull_chunk(), strict=True):
                if text.startswith(ASK):
                    choice = left.pop(0)
                elif text == choice:
                    attended_at.append(stamp)
            outlet.push_chunk(eeg(times, attended_at, rng), times.tolist())

    thread = threading.Thread(target=stream)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
