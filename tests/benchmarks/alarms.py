"""Measures how often `unreliable` is raised on clean simulated EEG. It takes minutes, so it is a script and no test.

PYTHONPATH=tests/helpers python tests/benchmarks/alarms.py [HOURS]
"""

import sys

import numpy as np
from scripted import Participant

from cogstream.decoder import load
from cogstream.decoder.monitor import Reliability
from cogstream.decoder.pipeline import Pipeline
from cogstream.decoder.runtime.settings import Settings
from cogstream.train import fit

DECODED, STRETCH, HOUR = 6000, 10, 18_000  # trials


def designs():
    for name, strength, shares in [("two classes", 1.5, (0.5, 0.5)), ("a weak oddball", 0.5, (0.85, 0.15))]:
        person = Participant(strength)
        model = fit(person.watch(person.classes(600, shares)), validate=False)
        yield name, load(model), person.watch(person.classes(DECODED, shares))
    person = Participant()
    (stimuli, trained), (gallery, new) = person.pictures(200), person.pictures(50, 900)
    model = fit(person.watch(person.showing(trained, 8)), stimuli, prior="none", validate=False)
    yield "50 new pictures", load(model, gallery), person.watch(person.showing(new, DECODED // 50))


def is_flagged(trials, log_prior, rng):
    """In an hour made of random stretches of the `trials`."""
    reliability = Reliability()
    for start in rng.integers(len(trials) - STRETCH, size=HOUR // STRETCH):
        for evidence, truth in trials[start : start + STRETCH]:
            reliability.add(evidence, log_prior, truth)
            if reliability.alarm:
                return True
    return False


def main(hours):
    rng = np.random.default_rng(0)
    for name, decoder, recording in designs():
        answers = (answer for answer in Pipeline(decoder, Settings(pool=0)).read(recording) if answer.final)
        rankings = [(answer.ranking, answer.ranking.place_of(answer.truth)) for answer in answers]
        trials = [(each.confidence.scale * (each.scores - decoder.log_prior), truth) for each, truth in rankings]
        print(f"{name}: {sum(is_flagged(trials, decoder.log_prior, rng) for _ in range(hours))} of {hours} hours")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
