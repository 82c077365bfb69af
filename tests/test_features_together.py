"""Laws that hold whichever features meet. COGSTREAM_EXAMPLES=500 runs it long."""

import os
import tempfile
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import mne
import numpy as np
from cohort import Relative
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from mne.decoding import Vectorizer
from scripted import CANDIDATES, NAMES, SFREQ, Participant, as_raw
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from cogstream.decoder import load
from cogstream.decoder.model import Model
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.markers import ASK, END, NEW_SESSION, RECORDED_IN, declare
from cogstream.stream.signal import Event, Header, Recording
from cogstream.train import evaluate, fit

PICTURES, RESPONSES = Participant().pictures(36)
AWKWARD = dict(zip([*CANDIDATES, *PICTURES.ids[-6:]], ["0", "#", "stop", " ", "bad", "é/1"] * 2, strict=True))
LAG = 3  # samples from a marker to the photodiode's edge
CHANNEL_FAULTS = {
    "none": lambda x: x,
    "flat": np.zeros_like,
    "nan": lambda x: x * np.nan,
    "loud": lambda x: 300 * x[::-1],
}


def own_expert():
    return make_pipeline(Vectorizer(), Ridge(1000))


@cache
def trained(task, variant):
    """A model of one person, of several, with an own expert, or from a confounded source."""

    def run(seed, session=None):
        person = Relative(seed, strength=2)
        scripts = {
            "classes": lambda: person.classes(72, (1 / 3,) * 3),
            "attention": lambda: person.attention(4, 4),
            "pictures": lambda: person.showing(dict(list(RESPONSES.items())[:30]), 3),
        }
        return replace(person.watch(scripts[task]()), session=session)

    options = {"stimuli": PICTURES if task == "pictures" else None, "validate": False, "prior": "none"}
    if variant == "own":
        options["experts"] = [own_expert]
    if variant == "from":
        source = trained(task, "plain")
        options["start"] = replace(source, training={**source.training, "verdict": "confounded"})
    return fit(
        [run(2, "sub-1"), run(3, "sub-2")] if variant == "people" else run(4 if variant == "from" else 1), **options
    )


def renamed(stimuli):
    return Stimuli([AWKWARD.get(id_, id_) for id_ in stimuli.ids], stimuli.concepts, stimuli.targets)


class Lab(RuleBasedStateMachine):
    """Gives one signal to a decoder, and in other chunks to its twin, whose ids are awkward."""

    @initialize(
        task=st.sampled_from(["classes", "attention", "pictures"]),
        variant=st.sampled_from(["plain", "people", "own", "from"]),
        learn=st.booleans(),
        onsets=st.booleans(),
        is_noise=st.booleans(),
        seed=st.integers(10, 99),
    )
    def set_up(self, task, variant, learn, onsets, is_noise, seed):
        self.task, self.variant, self.is_noise = task, variant, is_noise
        self.folder, self.person = tempfile.TemporaryDirectory(), Relative(seed, strength=0 if is_noise else 2)
        self.experts = [own_expert] if variant == "own" else None
        self.options = {"learn": learn, "onsets": "Photo" if onsets else None}
        self.ids = {"classes": CANDIDATES[:3], "attention": CANDIDATES, "pictures": PICTURES.ids[-6:]}[task]
        self.gallery = PICTURES.take(range(30, 36)) if task == "pictures" else None
        self.fault, self.n_starts = "none", 0
        self.start(trained(task, variant))

    def start(self, model):
        self.n_starts += 1
        self.model, self.saved = model, Path(self.folder.name) / f"model {self.n_starts}"
        twin = replace(model, stimuli=renamed(model.stimuli)) if self.task == "classes" else model
        decoders = load(model, self.gallery, experts=self.experts), load(twin, self.gallery and renamed(self.gallery))
        saving = {"save_learned": self.saved} if self.options["learn"] else {}
        self.lives = [
            d.live([*NAMES, "Photo"], SFREQ, **self.options, **o) for d, o in zip(decoders, (saving, {}), strict=True)
        ]
        self.samples, self.events, self.heard = np.zeros((0, 9)), [], ([], [])
        self.n_stimuli = self.n_questions = 0
        self.has_swapped = False

    def play(self, script):
        """Each line is a marker, its spelling for the twin, and the id that it shows, if any."""
        recording = self.person.watch([(text, self.response(shown)) for text, _, shown in script])
        samples, first = np.pad(recording.read(0, recording.n_samples), ((0, 0), (0, 1))), len(self.samples)
        samples[:, 2] = CHANNEL_FAULTS[self.fault](samples[:, 2])
        onsets = [event.sample for event in recording.events]
        for onset, (_, _, shown) in zip(onsets, script, strict=True):
            samples[onset : onset + 8, 8] = 1e-3 * (shown is not None)
        onsets = [first + onset - (LAG if self.options["onsets"] else 0) for onset in onsets]
        for spelling, (live, size) in enumerate(zip(self.lives, (len(samples), 37), strict=True)):
            markers = [(onset, line[spelling]) for onset, line in zip(onsets, script, strict=True)]
            for start in range(0, len(samples), size):
                self.heard[spelling].extend(live.push(samples[start : start + size].T, () if start else markers))
        self.samples = np.concatenate([self.samples, samples])
        self.events += [Event(onset, line[0], onset / SFREQ) for onset, line in zip(onsets, script, strict=True)]
        self.n_stimuli += sum(shown is not None for _, _, shown in script)

    def response(self, shown):
        if shown is None or self.task == "pictures":
            return RESPONSES.get(shown)
        return (
            1.4 * np.eye(8)[0] * (shown == "cue") + np.eye(8)[1]
            if self.task == "attention"
            else np.eye(8)[CANDIDATES.index(shown)]
        )

    def declaring(self, ids):
        return declare(ids), declare([AWKWARD[id_] for id_ in ids]), None

    @precondition(lambda self: self.task != "attention")
    @rule(n_trials=st.sampled_from([5, 50]), n_candidates=st.integers(2, 6))
    def show(self, n_trials, n_candidates):
        ids = self.ids[:n_candidates]
        self.play(
            [self.declaring(ids), *((id_, AWKWARD[id_], id_) for id_ in self.person.rng.choice(ids, n_trials).tolist())]
        )

    @rule(rounds=st.integers(0, 8), ends=st.booleans())
    def ask(self, rounds, ends):
        cue = str(self.person.rng.choice(self.ids))
        script = [self.declaring(self.ids), (f"{ASK}/{cue}", f"{ASK}/{AWKWARD[cue]}", None)]
        for _ in range(rounds):
            if self.task == "attention":
                script += [
                    (id_, AWKWARD[id_], "cue" if id_ == cue else id_)
                    for id_ in self.person.rng.permutation(self.ids).tolist()
                ]
            else:
                script.append(("?", "?", cue))
        self.play(script + [(END, END, None)] * ends)
        self.n_questions += 1

    @rule(person=st.sampled_from(["sub-1", "sub-9"]))
    def new_session(self, person):
        self.play([(NEW_SESSION, NEW_SESSION, None), (RECORDED_IN + person, RECORDED_IN + person, None)])

    @rule(fault=st.sampled_from(list(CHANNEL_FAULTS)))
    def change_an_electrode(self, fault):
        self.fault = fault

    @precondition(lambda self: self.gallery)
    @rule(first=st.sampled_from([20, 30, 33]))
    def swap_the_gallery(self, first):
        self.gallery, self.has_swapped = PICTURES.take(range(first, 36)), True
        self.lives[0].set_gallery(self.gallery)
        self.lives[1].set_gallery(renamed(self.gallery))

    @rule()
    def save_and_load(self):
        self.check()
        if not self.saved.exists():
            self.model.save(self.saved)
        model = Model.load(self.saved)
        assert model.training["simulated"] and (model.training["verdict"] == "confounded") == (self.variant == "from")
        assert len(model.fingerprints) >= len(self.model.fingerprints) and model.contract == self.model.contract
        self.start(model)

    def teardown(self):
        if hasattr(self, "lives"):
            self.check()
            self.folder.cleanup()

    def check(self):
        heard, twins = ([*each, *live.close()] for each, live in zip(self.heard, self.lives, strict=True))
        assert not [warning for warning in self.lives[0].status().warnings if "failed" in warning]
        ended = [m for m in heard if m.topic == "dropped" or (m.topic == "concepts" and m.final)]
        assert sorted(m.trial for m in ended) == list(range(self.n_stimuli))
        decisions = [m for m in heard if m.topic == "decision" and m.final]
        assert Counter(m.question for m in decisions) == Counter(range(self.n_questions))
        p, twins_p = ([c.p for m in each if m.topic != "dropped" for c in m.top] for each in (heard, twins))
        assert np.isfinite(p).all()
        np.testing.assert_allclose(p, twins_p, atol=1e-6)
        answers = [m for m in ended if m.topic == "concepts"]
        scored = [m.shown for m in answers if m.shown]
        if self.is_noise and self.task != "attention":
            chances = np.array([1 / shown.among for shown in scored])
            assert sum(shown.rank == 1 for shown in scored) <= chances.sum() + 4 * np.sqrt(chances @ (1 - chances)) + 8
        if answers and not self.options["learn"] and not self.has_swapped:
            self.check_offline(answers, scored)

    def check_offline(self, answers, scored):
        header = Header("lab", (*NAMES, "Photo"), SFREQ, auxiliary=("Photo",))
        recording = Recording(header, len(self.samples), lambda start, stop: self.samples[start:stop], self.events)
        if scored:
            result = evaluate(self.model, recording, self.gallery, onsets=self.options["onsets"])
            assert result.trials == len(scored) and np.isclose(
                result.top1.value, np.mean([s.rank == 1 for s in scored])
            )
        if np.isfinite(self.samples).all() and not any(event.text == NEW_SESSION for event in self.events):
            onsets = np.array([[round(m.onset * SFREQ), 0, 1] for m in answers])
            epochs = mne.Epochs(as_raw(recording).pick(list(NAMES)), onsets, tmin=-0.2, tmax=0.7, baseline=None)
            decoded = load(self.model, self.gallery).decode(epochs)
            theirs = [row[decoded.ids.index(m.top[0].id)] for m, row in zip(answers, decoded.scores, strict=True)]
            np.testing.assert_allclose(theirs, [m.top[0].score for m in answers], rtol=1e-3, atol=1e-3)


TestLab = Lab.TestCase
TestLab.settings = settings(max_examples=int(os.environ.get("COGSTREAM_EXAMPLES", 12)), stateful_step_count=8)
