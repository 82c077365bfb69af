"""The default beside the classical methods: on real EEG, and with hundreds of simulated classes."""

from dataclasses import replace

import numpy as np
import pytest
from scripted import Participant

from cogstream.stream.errors import InputError
from cogstream.train import evaluate, fit
from cogstream.train.evaluation.cross_validation import shrinkage_lda


def test_hundreds_of_classes_are_told_apart_as_well_as_by_lda():
    person = Participant(5)
    responses = {f"word{k}": response for k, response in enumerate(person.rng.normal(size=(400, 8)))}
    training, test = (person.watch(person.showing(responses, repetitions)) for repetitions in (4, 1))

    def epochs(recording):
        samples = recording.read(0, recording.n_samples)
        return np.stack([samples[event.sample : event.sample + 70].T for event in recording.events])

    lda = shrinkage_lda(100.0).fit(epochs(training), [event.text for event in training.events])
    theirs = lda.score(epochs(test), [event.text for event in test.events])
    result = evaluate(fit(training, validate=False), test)
    early, final = (row.top1.value for row in result.accuracy)
    assert theirs > 0.8 and final > max(theirs - 0.03, early)
    assert result.calibration[-1].error < 0.06


def test_past_the_bound_on_classes_the_error_names_it():
    person = Participant()
    recording = person.watch(person.classes(501))
    events = [event._replace(text=f"word{k}") for k, event in enumerate(recording.events)]
    with pytest.raises(InputError, match="501 distinct markers; a model has up to 500 classes"):
        fit(replace(recording, events=events))
