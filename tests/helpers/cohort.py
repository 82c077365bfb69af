"""Simulated people whose responses are related, and ways to test a model on them quickly."""

from dataclasses import replace

import mne
import numpy as np
from scripted import SFREQ, Participant

from cogstream.decoder import load
from cogstream.train.evaluation.metrics import auc


class Relative(Participant):
    """Someone with noise of their own, whose responses correlate by `likeness` with those of `Participant(seed=0)`."""

    def __init__(self, seed, likeness=1.0, strength=0.9):
        super().__init__(strength, seed)
        shared = Participant(strength)
        self._mixing = 0.7 * shared._mixing + 0.3 * self._mixing
        self._responses = likeness * shared._responses + np.sqrt(1 - likeness**2) * self._responses

    def run(self, n_trials, shares=(0.5, 0.5), session=None):
        return replace(self.watch(self.classes(n_trials, shares)), session=session)


def with_channels(recording, names, spelled=str):
    columns = [recording.header.ch_names.index(name) for name in names]
    header = replace(recording.header, ch_names=tuple(map(spelled, names)))
    return replace(recording, header=header, read=lambda start, stop: recording.read(start, stop)[:, columns])


def renamed(recording, names):
    return replace(recording, events=[e._replace(text=names.get(e.text, e.text)) for e in recording.events])


def answers(model, recording, gallery=None):
    """The final scores (n, gallery) of a recording at 100 Hz, and each trial's truth as a row of the gallery."""
    decoder, samples = load(model.of_person(recording.session), gallery), recording.read(0, recording.n_samples)
    epochs = np.stack([samples[event.sample - 20 : event.sample + 101].T for event in recording.events])
    info = mne.create_info(list(recording.header.ch_names), SFREQ, "eeg")
    truth = np.array([decoder.gallery.rows[event.text] for event in recording.events])
    return decoder.decode(mne.EpochsArray(epochs, info, tmin=-0.2)).scores, truth


def auc_of(model, recording):
    scores, truth = answers(model, recording)
    return auc(scores[:, 1] - scores[:, 0], truth == 1).value


def top1_of(model, recording, gallery=None):
    scores, truth = answers(model, recording, gallery)
    return float(np.mean(scores.argmax(axis=1) == truth))
