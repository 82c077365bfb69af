"""MNE's objects in, and `read_epochs` out."""

from dataclasses import replace

import mne
import numpy as np
import pytest
from scripted import Participant, as_raw, messages

from cogstream.decoder import load
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Event
from cogstream.train import evaluate, fit, read_epochs


@pytest.fixture(scope="module")
def runs():
    person = Participant(2)
    return [person.watch(person.classes(n_trials)) for n_trials in (200, 100)]


def test_the_epochs_are_the_samples_that_decoding_cuts(runs):
    recording = replace(runs[1], events=[Event(5, "A", 0.05), Event(90, "response", 0.9), *runs[1].events])
    epochs, decoder = read_epochs(as_raw(recording), delay_ms=30), load(fit(runs[0], validate=False))
    assert (len(epochs), epochs.tmin, epochs.tmax, epochs.drop_log[0]) == (100, -0.2, 0.7, ("incomplete",))
    np.testing.assert_array_equal(epochs.get_data()[2], recording.read(140 + 3 - 20, 140 + 3 + 71).T)
    live = [m for m in messages(decoder, recording, delay_ms=30) if m.topic == "concepts" and m.final]
    assert [m.marker for m in live] == ["AB"[code - 1] for code in epochs.events[:, 2]]
    np.testing.assert_allclose(decoder.decode(epochs).scores.max(axis=1), [m.top[0].score for m in live], atol=1e-4)


def test_raw_and_epochs_train_and_test_alike(runs):
    training, test = map(as_raw, runs)
    from_raw, from_epochs = (
        evaluate(fit([training], validate=False), test),
        evaluate(fit(read_epochs(training), validate=False), [read_epochs(test)]),
    )
    assert from_raw.auc.value > 0.8 and from_epochs.auc.value == pytest.approx(from_raw.auc.value, abs=0.02)


@pytest.mark.parametrize(
    ("call", "fix"),
    [
        (lambda run: fit(np.zeros((30, 8, 91))), "mne.EpochsArray"),
        (lambda run: fit(run, ["A", "B"]), "stimulus file"),
        (lambda run: fit(run, preset="fast"), "live or paper"),
        (lambda run: fit(run, epochs="5"), "whole number"),
        (lambda run: fit(run, expert=[]), "Did you mean experts"),
        (lambda run: evaluate(run, run), "A model is a path"),
        (lambda run: read_epochs(run, events="C"), "No marker is a stimulus"),
        (lambda run: fit(replace(run, events=[e._replace(problem="clock") for e in run.events])), "different clocks"),
    ],
)
def test_a_wrong_argument_is_an_input_error_with_its_fix(runs, call, fix):
    with pytest.raises(InputError, match=fix):
        call(runs[1])


def test_metadata_says_what_the_markers_did_and_flags_faults():
    person = Participant()
    script = [("A", None), *person.attention(3, 4)]
    recording = person.watch(script)
    metadata = read_epochs(recording).metadata
    assert list(metadata.columns) == ["marker", "question", "cue", "attended", "flags"]
    assert metadata.attended[0] is None and list(metadata.question[1:]) == [0] * 24 + [1] * 24 + [2] * 24
    assert list(metadata.attended[1:]) == list(metadata.marker[1:] == metadata.cue[1:])
    recording.read(0, recording.n_samples)[375:475, 3] = 0
    assert list(np.flatnonzero(read_epochs(recording).metadata["flags"] == "flat")) == [13]


def test_the_montage_is_the_raws_own_or_else_from_the_names(runs):
    raw = as_raw(runs[1])
    places = read_epochs(raw).get_montage().get_positions()["ch_pos"]
    assert places["Cz"] == pytest.approx([0, 0, 0.095], abs=1e-3) and places["O1"][0] < 0 < -places["O1"][1]
    raw.set_montage(
        mne.channels.make_dig_montage(dict(zip(raw.ch_names, np.eye(8, 3) + 0.01, strict=True)), coord_frame="head")
    )
    assert read_epochs([raw]).get_montage().get_positions()["ch_pos"]["Fz"] == pytest.approx([1.01, 0.01, 0.01])
