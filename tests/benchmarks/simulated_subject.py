"""A weak simulated participant whose response is not linear in the targets. Run it to compare presets and priors."""

import logging
from typing import NamedTuple

import mne
import numpy as np
import torch

from cogstream.decoder import load
from cogstream.decoder.pictures.sampler import Sampler
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.channels import is_posterior
from cogstream.stream.readers.things import CHANNELS
from cogstream.train import fit
from cogstream.train.prior import fit_priors
from cogstream.train.simulation import Design, Participant, random_stimuli

CONCEPTS, IMAGES, N_TEST, SFREQ, STRENGTH = 400, 2, 200, 250, 0.7
N_TRAIN = CONCEPTS * IMAGES


class Subject(NamedTuple):
    stimuli: Stimuli
    gallery: Stimuli
    training: mne.EpochsArray
    rows: np.ndarray  # each training trial's stimulus
    single: mne.EpochsArray  # the gallery in order, ten times over
    averaged: mne.EpochsArray  # the gallery in order, each the mean of 80 trials


def simulate(strength=STRENGTH):
    everything, rng = random_stimuli(CONCEPTS, IMAGES, N_TEST, {"image": 256}), np.random.default_rng(0)
    participant = Participant(everything, Design(sfreq=SFREQ, strength=strength, nonlinear=True))
    picks = [row for row, name in enumerate(CHANNELS) if is_posterior(name)]
    info = mne.create_info([CHANNELS[row] for row in picks], SFREQ, "eeg")

    def watch(rows):
        data = participant.watch(rows, rows + 1, rng)
        onsets = np.flatnonzero((data[-1] > 0) & (data[-1] <= len(everything)))
        return data[picks][:, onsets[:, None] + np.arange(-50, 251)].swapaxes(0, 1)

    def epochs(data, rows):
        events = np.stack([400 * np.arange(len(rows)), 0 * rows, rows + 1], axis=1)
        return mne.EpochsArray(data, info, events, -0.2, {everything.ids[row]: row + 1 for row in set(rows.tolist())})

    rows, tested = np.concatenate([rng.permutation(N_TRAIN) for _ in range(4)]), N_TRAIN + np.arange(N_TEST)
    training, passes = epochs(watch(rows), rows), []
    for _ in range(80):
        order = rng.permutation(N_TEST)
        passes.append(watch(tested[order])[order.argsort()])
    single, averaged = epochs(np.concatenate(passes[:10]), np.tile(tested, 10)), epochs(np.mean(passes, 0), tested)
    return Subject(everything.take(range(N_TRAIN)), everything.take(tested), training, rows, single, averaged)


def accuracy(scores):
    """Of (..., gallery) scores, for trials that go through the gallery in order."""
    scores = scores.reshape(-1, N_TEST, N_TEST)
    ranks = (scores >= scores.diagonal(axis1=1, axis2=2)[..., None]).sum(axis=2)
    return f"{np.mean(ranks == 1):.1%} / {np.mean(ranks <= 5):.1%}"


def report_experts(subject, preset):
    decoder = load(fit(subject.training, subject.stimuli, preset=preset, prior="none"), subject.gallery)
    found = [accuracy(decoder.decode(epochs).scores) for epochs in (subject.single, subject.averaged)]
    print(preset, *found, f"epoch {decoder.model.training['epoch']}", sep=" | ")
    return decoder


def report_priors(subject, decoder):
    conditions = {"image": torch.from_numpy(decoder.decode(subject.training).embeddings["image"])}
    targets, gallery = {"image": torch.from_numpy(subject.stimuli.targets["image"])}, subject.gallery.targets["image"]
    outputs = [decoder.decode(epochs).embeddings for epochs in (subject.single, subject.averaged)]
    gallery = gallery / np.linalg.norm(gallery, axis=1, keepdims=True)
    for kind in ("direct", "diffusion"):
        priors = fit_priors(kind, conditions, targets, torch.from_numpy(subject.rows))
        samples = [np.stack([Sampler(priors, seed=seed)(each)["image"] for seed in range(4)]) for each in outputs]
        print(f"then {kind}", *(accuracy(each @ gallery.T) for each in samples), sep=" | ")


if __name__ == "__main__":
    mne.set_log_level("ERROR")
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    subject = simulate()
    print("top-1 / top-5 | single trials | 80 repetitions")
    report_experts(subject, "live")
    report_priors(subject, report_experts(subject, "paper"))
