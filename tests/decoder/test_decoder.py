"""`live`: samples in, messages out."""

import itertools
from dataclasses import replace

import mne
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs
from scripted import NAMES, SFREQ, Participant, altered, as_raw, messages, pushed

from cogstream.decoder import load
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Event
from cogstream.train import fit


@pytest.fixture(scope="module")
def person():
    return Participant(2)


@pytest.fixture(scope="module")
def decoder(person):
    stimuli, responses = person.pictures(60)
    return load(fit(person.watch(person.showing(responses, 4)), stimuli, prior="none", validate=False))


@pytest.fixture(scope="module")
def eventful(person):
    """Trials, a question, candidates, a new session, a marker too early for its baseline, and a burst of NaN."""
    shown = [(str(k % 4 + 1), np.ones(8)) for k in range(8)]
    commands = ["cogstream/ask/1#q", "cogstream/candidates/1+2", "cogstream/new-session", "cogstream/ask"]
    recording = person.watch([step for command in commands for step in [(command, None), *shown]])
    recording = replace(recording, events=[Event(3, "1", 0.03), *recording.events], n_samples=recording.n_samples - 120)
    return altered(recording, lambda samples: np.where(np.arange(len(samples))[:, None] == 330, np.nan, samples))


@settings(max_examples=10)
@given(sizes=st.lists(st.integers(0, 300), min_size=1, max_size=8).filter(any))
def test_any_chunking_gives_the_messages_of_the_whole(decoder, eventful, sizes):
    whole = pushed(decoder.live(NAMES, SFREQ), eventful, itertools.repeat(10_000))
    assert pushed(decoder.live(NAMES, SFREQ), eventful, itertools.cycle(sizes)) == whole
    assert {m.reason for m in whole if m.topic == "dropped"} == {"incomplete", "nan", "stopped"}
    assert [m.question for m in whole if m.topic == "decision" and m.final] == [0, 1]


def test_it_answers_as_decode_does(decoder, eventful):
    live = pushed(decoder.live(NAMES, SFREQ), eventful, itertools.repeat(7))
    answers = [structs.replace(m, seq=0) for m in live if m.topic != "dropped"]
    assert answers == [m for m in messages(decoder, eventful) if m.topic != "dropped"]


def test_epochs_in_several_batches_get_the_live_answers_while_the_noise_moves(decoder, person):
    recording = altered(person.watch([("?", np.ones(8))] * 150), lambda samples: samples * np.linspace(1, 3, 8))
    events = [(event.sample, 0, 1) for event in recording.events]
    decoded = decoder.decode(mne.Epochs(as_raw(recording), events, tmin=-0.2, tmax=0.7, baseline=None))
    answers = [m for m in messages(decoder, recording) if m.final]
    assert [m.flags for m in answers] == decoded.flags
    np.testing.assert_allclose([m.top[0].p for m in answers], decoded.probabilities.max(axis=1), atol=1e-4)


def test_markers_may_come_early_or_late_and_channels_in_any_order(decoder, person):
    volts = person.watch([("1", np.ones(8))] * 20).read(0, 500).T
    early, late = decoder.live(NAMES, SFREQ), decoder.live([*reversed(NAMES), "Status"], SFREQ)
    first = early.push(volts[:, :10], [(200, 17)]) + early.push(volts[:, 10:])
    assert late.push(np.vstack((volts[::-1], np.zeros(500)))) == []
    second = late.push(np.zeros((9, 0)), [(np.int64(200), "S 17")])
    assert [(m.marker, m.onset, m.top) for m in first] == [(m.marker, m.onset, m.top) for m in second]
    assert [m.window_ms for m in first] == [300, 700]


def test_a_gallery_can_be_swapped_while_running(decoder, person):
    gallery, responses = person.pictures(5, first=900)
    live, volts = decoder.live(NAMES, SFREQ), person.watch([("902", responses["902"])] * 20).read(0, 500).T
    before = live.push(volts[:, :200], [(100, "902")])[-1]
    live.set_gallery(gallery)
    after = live.push(volts[:, 200:], [(300, "902")])[-1]
    assert before.shown is None and (after.shown.among, live.status().gallery) == (5, 5)
    assert sum(candidate.p for candidate in after.top) == pytest.approx(1)


def test_a_gallery_entry_is_a_stimulus_whatever_it_is_called(decoder, person):
    gallery = replace(person.pictures(3)[0], ids=["button", "edge", "x"])
    found = messages(load(decoder.model, gallery), person.watch([("button", None), ("edge", None), ("response", None)]))
    assert [m.marker for m in found if m.final] == ["button", "edge"]


def test_it_says_when_no_marker_names_a_gallery_entry(decoder, person):
    live = decoder.live(NAMES, SFREQ)
    pushed(live, person.watch([("cat", None)] * 25), itertools.repeat(100))
    assert any("No marker (cat × 25) names an entry of the gallery" in each for each in live.status().warnings)


def test_a_shortlist_is_capped_and_says_how_long_it_would_be(decoder, person):
    recording = altered(person.watch([("1", None)]), lambda samples: 1000 * samples)
    answer = messages(load(decoder.model, person.pictures(3000)[0]), recording)[-1]
    assert (len(answer.shortlist), answer.shortlist_size) == (200, 3000)
    assert answer.shortlist[:5] == [candidate.id for candidate in answer.top]


@pytest.mark.parametrize(
    ("call", "fix"),
    [
        (lambda d: load(17), "A model is a path"),
        (lambda d: load(d.model, 17), "gallery is the path"),
        (lambda d: load(d.model, experts=[object()]), "no expert of your own"),
        (lambda d: d.live("Fz", SFREQ), "list of names"),
        (lambda d: d.live(SFREQ, NAMES), "list of names"),
        (lambda d: d.live(NAMES, "100"), "rate in Hz"),
        (lambda d: d.live(NAMES[:3], SFREQ), "lacks 5 of the 8"),
        (lambda d: d.live(NAMES, SFREQ, topk=3), "Did you mean top_k"),
        (lambda d: d.live(NAMES, SFREQ, top_k=0), "from 1 up"),
        (lambda d: d.live(NAMES, SFREQ, confidence=95), "such as 0.95"),
        (lambda d: d.live(NAMES, SFREQ, events=["1"]), "must be text"),
        (lambda d: d.live(NAMES, SFREQ).push(np.zeros((10, 8))), r"samples\.T"),
        (lambda d: d.live(NAMES, SFREQ).push("volts"), "must be numbers"),
        (lambda d: d.live(NAMES, SFREQ).push(np.zeros((8, 1)), ["17"]), r"\(sample, text\)"),
        (lambda d: d.live(NAMES, SFREQ).push(np.zeros((8, 1)), (12, "17")), r"\(sample, text\)"),
        (lambda d: d.live(NAMES, SFREQ).push(np.zeros((8, 1)), [(1.2, "17")]), "whole sample numbers"),
        (lambda d: [live := d.live(NAMES, SFREQ), live.close(), live.push(np.zeros((8, 1)))], "is closed"),
        (lambda d: d.decode(np.zeros((2, 8, 91))), "takes an mne.Epochs"),
    ],
)
def test_a_wrong_argument_is_an_input_error_with_its_fix(decoder, call, fix):
    with pytest.raises(InputError, match=fix):
        call(decoder)
