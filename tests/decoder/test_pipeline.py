"""A recording's messages."""

from dataclasses import replace

import numpy as np
import pytest
from things import mne_epochs

from cogstream.decoder import load
from cogstream.decoder.pipeline import Pipeline
from cogstream.decoder.runtime.settings import Settings
from cogstream.stream.errors import InputError
from cogstream.stream.markers import NEW_SESSION
from cogstream.stream.messages import Concepts, Dropped
from cogstream.stream.readers import read_recordings
from cogstream.stream.signal import Event


@pytest.fixture(scope="module")
def decoder(simulated):
    return load(simulated.model, simulated.gallery)


@pytest.fixture(scope="module")
def recording(simulated):
    return next(read_recordings(simulated.test))


def messages(decoder, recording, **options):
    pipeline = Pipeline(decoder, Settings(top_k=20, **options))
    return [pipeline.message(outcome) for outcome in pipeline.read(recording)]


def finals(*arguments, **options):
    return [m for m in messages(*arguments, **options) if isinstance(m, Concepts) and m.final]


def altered(recording, change):
    samples = recording.read(0, recording.n_samples)
    change(samples)
    return replace(recording, read=lambda start, stop: samples[start:stop])


def test_later_samples_cannot_change_an_early_answer(decoder, recording):
    one = replace(recording, events=[Event(1000, "1", 4.0)])

    def scramble(samples):
        samples[1000 + 76 :] += np.random.default_rng(0).normal(0, 2e-5, samples[1076:].shape)

    (early, final), (same, other) = messages(decoder, one), messages(decoder, altered(one, scramble))
    assert (early.window_ms, early.final, final.window_ms, final.final) == (300, False, 700, True)
    assert (early.top, early.flags, early.shortlist) == (same.top, same.flags, same.shortlist)
    assert final.top != other.top


def test_renaming_markers_changes_no_ranking(decoder, recording):
    events = [e._replace(text=f"{int(e.text) % 20 + 1}#t{e.sample}") for e in recording.events if e.text != "99999"]
    for ours, renamed in zip(
        finals(decoder, recording), finals(decoder, replace(recording, events=events)), strict=True
    ):
        assert ours.marker != renamed.marker and renamed.tag == f"t{round(ours.onset * 250)}"
        assert ours.experts == renamed.experts
        for one, other in [(ours, renamed), (ours.pooled, renamed.pooled)]:
            assert [(c.id, c.score) for c in one.top] == [(c.id, c.score) for c in other.top]


def test_evidence_accumulates_until_a_new_session(decoder, recording):
    answers = finals(decoder, recording)
    assert [m.pooled.repetitions for m in answers] == [1] * 20 + [2] * 20 + [3] * 20
    right = [[next(c.p for c in top if c.id == m.marker) for top in (m.top, m.pooled.top)] for m in answers[40:]]
    assert np.mean(right, axis=0)[1] > np.mean(right, axis=0)[0] > 0.2
    assert all(sum(c.p for c in m.top) == pytest.approx(1) and m.shortlist[0] == m.top[0].id for m in answers)

    events = [*recording.events[:31], Event(recording.events[31].sample, NEW_SESSION, 0), *recording.events[31:]]
    answers = finals(decoder, replace(recording, events=events))
    assert [m.session for m in answers] == [0] * 30 + [1] * 30
    assert [m.pooled.repetitions for m in answers[26:40]] == [2] * 4 + [1] * 10
    assert not any(m.pooled for m in finals(decoder, recording, pool=0))
    assert max(m.pooled.repetitions for m in finals(decoder, recording, pool=2)) == 2


def test_more_repetitions_than_training_had_are_flagged(decoder, recording):
    same = replace(recording, events=[event._replace(text="1") for event in recording.events[:6]])
    assert ["extrapolated" in m.pooled.flags for m in finals(decoder, same)] == [False] * 4 + [True] * 2


def test_with_the_cap_off_answers_are_flagged_and_claim_nothing(decoder, recording):
    answers = finals(decoder, altered(recording, lambda samples: samples.__imul__(300)))
    assert len(answers) == 60
    assert all("unfamiliar" in m.flags and not m.pooled and m.top[0].p == pytest.approx(1 / 20) for m in answers)


def test_nan_on_many_channels_drops_just_the_trials_that_it_touches(decoder, recording):
    outcomes = messages(decoder, altered(recording, lambda samples: samples.__setitem__((610, slice(16)), np.nan)))
    dropped = [(round(m.onset, 1), m.reason) for m in outcomes if isinstance(m, Dropped)]
    assert sorted(dropped) == [(onset, "nan") for onset in (1.8, 2.0, 2.2, 2.4, 2.6)]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_electrode_that_sends_nan_is_repaired_as_a_flat_one_is(decoder, recording, value):
    broken, flat = (
        finals(decoder, altered(recording, lambda samples, v=v: samples.__setitem__((slice(None), 15), v)))
        for v in (value, 0)
    )
    assert len(broken) == 60 and all("nan" in m.flags and "unfamiliar" not in m.flags for m in broken)
    assert [m.top for m in broken] == [m.top for m in flat]


def test_a_timer_decodes_without_markers(decoder, recording):
    answers = finals(decoder, replace(recording, events=[]), every_ms=500)
    np.testing.assert_allclose(np.diff([m.onset for m in answers]), 0.5)
    assert len(answers) > 30
    assert all(m.marker is None and "unlocked" in m.flags and m.top[0].p is None and not m.pooled for m in answers)


def test_the_python_api_gives_the_same_scores(decoder, recording, simulated):
    epochs = mne_epochs(simulated.test, baseline=None)
    decoded = decoder.decode(epochs.reorder_channels(epochs.ch_names[::-1]))
    expected = [
        [{c.id: c.score for c in m.top}[id_] for id_ in decoded.ids]
        for m in finals(decoder, replace(recording, session=None))
    ]
    np.testing.assert_allclose(decoded.scores, expected, atol=1e-4)
    np.testing.assert_allclose(decoded.probabilities.sum(axis=1), 1)
    assert decoded.embeddings["text"].shape == (60, 32)
    assert np.mean(decoder.decode(epochs, calibrate=True).scores.argmax(1) == decoded.scores.argmax(1)) > 0.7
    with pytest.raises(InputError, match="model needs -200 to 700 ms"):
        decoder.decode(epochs.copy().crop(0, 0.5))
    with pytest.raises(InputError, match="lacks 1 of the 63 channels needed: Oz"):
        decoder.decode(epochs.drop_channels("Oz"))


def test_a_rehearsal_changes_no_answer_and_counts_nowhere(decoder, recording):
    pipeline, answers, rehearsed = Pipeline(decoder, Settings(top_k=20)), [], []
    pipeline.connect(recording.header)
    for block in recording.blocks(37):
        answers += map(pipeline.message, pipeline.push(block))
        rehearsed += pipeline.warm_up()
    assert pipeline.session.answered == 60 and len(rehearsed) > 60
    assert answers == messages(decoder, replace(recording, session=None))
