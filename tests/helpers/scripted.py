"""A small simulated participant for scripts of markers: 8 channels at 100 Hz, with overlapping trials in slow noise."""

from dataclasses import replace

import mne
import numpy as np
from msgspec import structs
from scipy.signal import lfilter

from cogstream.decoder.pipeline import Pipeline
from cogstream.decoder.runtime.settings import Settings
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.signal import Event, Header, Recording

NAMES, SFREQ = ("Fz", "Cz", "Pz", "P3", "P4", "O1", "Oz", "O2"), 100.0
CANDIDATES = list("ABCDEF")
_WAVES = np.exp(-0.5 * ((np.arange(60) / SFREQ - np.linspace(0.1, 0.45, 6)[:, None]) / 0.03) ** 2)


class Participant:
    """A script is a list of (marker, response), 200 ms apart. A response is a vector of 8, or None for no stimulus."""

    def __init__(self, strength=1.0, seed=0):
        rng = np.random.default_rng(seed)
        self._responses = 1e-6 * strength * np.einsum("lcw,wt->ltc", rng.normal(size=(8, 8, 6)), _WAVES)
        self._mixing = 6e-6 * (np.eye(8) + 0.2 * rng.normal(size=(8, 8)))
        self.rng = np.random.default_rng([seed, 1])

    def watch(self, script, gain=1.0):
        onsets = 100 + 20 * np.arange(len(script))
        samples = lfilter([0.6], [1, -0.8], self.rng.normal(size=(onsets[-1] + 150, 8)), axis=0) @ self._mixing
        for onset, (_, response) in zip(onsets, script, strict=True):
            if response is not None:
                samples[onset : onset + 60] += gain * np.tensordot(response, self._responses, 1)
        events = [Event(int(onset), text, onset / SFREQ) for onset, (text, _) in zip(onsets, script, strict=True)]
        return Recording(
            Header("simulated", NAMES, SFREQ, simulated=True), len(samples), lambda a, b: samples[a:b], events
        )

    def classes(self, n_trials, shares=(0.5, 0.5)):
        shown = self.rng.choice(len(shares), n_trials, p=shares)
        return [(CANDIDATES[k], np.eye(8)[k]) for k in shown]

    def attention(self, n_questions, rounds, attends=True):
        script = [(f"cogstream/candidates/{'+'.join(CANDIDATES)}", None)]
        for cue in self.rng.choice(CANDIDATES, n_questions):
            order = np.concatenate([self.rng.permutation(CANDIDATES) for _ in range(rounds)])
            flashes = [(str(id_), 1.4 * np.eye(8)[0] * (attends and id_ == cue) + np.eye(8)[1]) for id_ in order]
            script += [(f"cogstream/ask/{cue}", None), *flashes, ("cogstream/end", None)]
        return script

    def pictures(self, n, first=1, unexplained=0.3):
        """Stimuli whose embeddings tell most, but not all, of their responses; and those responses by id."""
        latent, ids = self.rng.normal(size=(n, 8)), [str(first + k) for k in range(n)]
        responses = 0.6 * (latent + unexplained * self.rng.normal(size=(n, 8)))
        return Stimuli(ids, ids, {"image": latent.astype(np.float32)}), dict(zip(ids, responses, strict=True))

    def showing(self, responses, repetitions):
        order = np.concatenate([self.rng.permutation(list(responses)) for _ in range(repetitions)])
        return [(str(id_), responses[id_]) for id_ in order]

    def picture_questions(self, responses, n_questions, trials):
        script = []
        for cue in self.rng.choice(list(responses), n_questions):
            script += [(f"cogstream/ask/{cue}", None), *[("?", responses[cue])] * trials, ("cogstream/end", None)]
        return script


def as_questions(recording, target, rounds):
    """An oddball run as questions over six candidates: targets become the cue, and the rest are dealt in time order."""
    rng, events, n_dealt = np.random.default_rng(0), [Event(0, f"cogstream/candidates/{'+'.join(CANDIDATES)}", 0)], 0
    for number, event in enumerate(recording.events):
        if number % (6 * rounds) == 0:
            cue, *others = rng.permutation(CANDIDATES).tolist()
            events.append(event._replace(text=f"cogstream/ask/{cue}"))
        n_dealt += event.text != target
        events.append(event._replace(text=cue if event.text == target else others[n_dealt % 5]))
    return replace(recording, events=events)


def as_raw(recording):
    header, events = recording.header, recording.events
    info = mne.create_info(list(header.ch_names), header.sfreq, "eeg")
    raw = mne.io.RawArray(recording.read(0, recording.n_samples).T.copy(), info)
    return raw.set_annotations(mne.Annotations([e.sample / header.sfreq for e in events], 0, [e.text for e in events]))


def pushed(live, recording, sizes):
    """The messages of `live` for `recording` in chunks of these `sizes`, with `run` left out."""
    found, start = [], 0
    while start < recording.n_samples:
        stop = min(start + int(next(sizes)), recording.n_samples)
        markers = [(event.sample, event.text) for event in recording.events if start <= event.sample < stop]
        found += live.push(recording.read(start, stop).T, markers)
        start = stop
    return [structs.replace(message, run="") for message in found + live.close()]


def altered(recording, change):
    """`change` takes the samples, (n, channels), and returns others."""
    samples = change(recording.read(0, recording.n_samples).copy())
    return replace(recording, read=lambda start, stop: samples[start:stop])


def shifted(recording, ms):
    by = round(ms * recording.header.sfreq / 1000)
    return replace(recording, events=[event._replace(sample=event.sample + by) for event in recording.events])


def messages(decoder, recording, **options):
    pipeline = Pipeline(decoder, Settings(**options))
    return [pipeline.message(outcome) for outcome in pipeline.read(recording)]


def decisions(*arguments, **options):
    return [m for m in messages(*arguments, **options) if m.topic == "decision"]
