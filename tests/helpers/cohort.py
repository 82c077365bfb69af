"""Simulated people whose responses are related, and ways to test a model on them quickly."""

from dataclasses import replace

import numpy as np
from scripted import Participant
from sklearn.metrics import roc_auc_score

from cogstream.decoder import load
from cogstream.decoder.pipeline import Pipeline
from cogstream.decoder.runtime.settings import Settings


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
    """The final scores (n, gallery) of a recording, and each trial's truth as a row of the gallery."""
    pipeline = Pipeline(load(model, gallery), Settings(pool=0))
    found = list(pipeline.read(recording, batched=True, final_only=True))
    return np.stack([each.ranking.scores for each in found]), np.array(
        [each.ranking.place_of(each.truth) for each in found]
    )


def auc_of(model, recording):
    scores, truth = answers(model, recording)
    return roc_auc_score(truth == 1, scores[:, 1] - scores[:, 0])


def top1_of(model, recording, gallery=None):
    scores, truth = answers(model, recording, gallery)
    return float(np.mean(scores.argmax(axis=1) == truth))
