"""Measures what `sure` means, on simulated participants. It takes minutes, so it is a script and no test.

PYTHONPATH=tests/helpers python tests/benchmarks/sure.py [QUESTIONS]
"""

import itertools
import sys
from collections import defaultdict

import numpy as np
from scripted import Participant, decisions

from cogstream.decoder import load
from cogstream.train import fit

LEVELS, PEOPLE, NEW_DAY = (0.9, 0.95, 0.99), 10, 0.85


def attention(person, n_questions, _):
    decoder = load(fit(person.watch(person.attention(20, 6)), validate=False))
    yield "attention", decoder, person.attention(n_questions, 8)
    yield "attending to nothing", decoder, person.attention(n_questions // 8, 8, attends=False)


def pictures(person, n_questions, unexplained):
    """Each twenty questions have a new gallery, since repeating a picture does not average out its model error."""
    stimuli, trained = person.pictures(200, 1, unexplained)
    model = fit(person.watch(person.showing(trained, 8)), stimuli, prior="none", validate=False)
    for _ in range(n_questions // 20):
        (gallery, new), (_, others) = (person.pictures(10, first, unexplained) for first in (900, 2000))
        yield "pictures", load(model, gallery), person.picture_questions(new, 20, 15)
        yield "a picture outside", load(model, gallery), person.picture_questions(others, 3, 15)


def stops(steps):
    """For each level, the first of a question's decisions to reach it."""
    return [next((m for m in steps if m.top[0].p >= level), None) for level in LEVELS]


def main(n_questions):
    found = defaultdict(list)
    for seed, kind in itertools.product(range(PEOPLE), (attention, pictures)):
        person, gain, unexplained = Participant(1.0, seed), [1, NEW_DAY][seed % 2], [0.3, 0.8][seed // 2 % 2]
        for name, decoder, script in kind(person, n_questions // PEOPLE, unexplained):
            steps = decisions(decoder, person.watch(script, gain), confidence=LEVELS[-1])
            found[name] += [stops(list(own)) for _, own in itertools.groupby(steps, lambda m: m.question)]
    for name, questions in found.items():
        for level, ends in zip(LEVELS, zip(*questions, strict=True), strict=True):
            sure = [m for m in ends if m]
            right, median = sum(m.top[0].id == m.cue for m in sure), np.median([m.trials for m in sure] or [0])
            print(f"{name}, {level}: {len(sure)} of {len(ends)} sure, {right} right, median {median:g} trials")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
