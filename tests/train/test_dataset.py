"""Training trials, and what a model remembers of how they were cut."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from rigs import collected, finals, saying
from scripted import NAMES, SFREQ, Participant, altered, shifted

from cogstream.decoder import load
from cogstream.decoder.model import POOLED
from cogstream.decoder.pipeline import Pipeline
from cogstream.decoder.runtime.settings import Settings
from cogstream.stream.readers import read_recordings
from cogstream.stream.recorder import Recorder
from cogstream.stream.signal import Event, Header, Recording
from cogstream.stream.timing.retiming import Timing
from cogstream.train import fit


@pytest.fixture(scope="module")
def recording():
    person = Participant(2)
    return person.watch(person.classes(150))


def setting(where, value):
    def change(samples):
        samples[where] = value
        return samples

    return change


@pytest.mark.parametrize("preset", ["live", "paper"])
def test_one_artefact_of_10_mv_leaves_the_whitener_as_it_was(recording, preset):
    clean, spoilt = (
        collected(each, preset=preset) for each in (recording, altered(recording, setting(slice(900, 920), 0.01)))
    )
    ratios = np.linalg.eigvals(np.linalg.solve(clean.covariances[POOLED], spoilt.covariances[POOLED]))
    assert ratios == pytest.approx(np.ones(8), abs=0.15) and 140 < len(spoilt.labels) < 150


@pytest.mark.parametrize("when", [slice(None), slice(1000, 2000)], ids=["throughout", "for a while"])
def test_an_electrode_that_sends_nan_is_treated_as_a_flat_one(recording, when):
    broken, flat = (collected(altered(recording, setting((when, 2), value))) for value in (np.nan, 0))
    assert len(broken.labels) == len(flat.labels) == 150 and broken.windows[-1].isfinite().all()
    untouched_by_edges = [*range(40), *range(47, 90), *range(97, 150)]
    np.testing.assert_allclose(broken.windows[-1][untouched_by_edges], flat.windows[-1][untouched_by_edges], atol=0.1)


def test_sessions_keep_their_own_noise_in_any_order(recording):
    person = Participant(2)

    def session(name, gain):
        return replace(altered(person.watch(person.classes(150)), lambda samples: gain * samples), session=name)

    def gains(*sessions):
        covariances = collected(*sessions).covariances
        return {name: pytest.approx(np.sqrt(each[0, 0] / usual), rel=0.1) for name, each in covariances.items()}

    usual = collected(recording).covariances[POOLED][0, 0]
    assert gains(session("a", 1), session("b", 16), session("a", 4)) == {"a": 2.5, "b": 16, POOLED: 4}
    assert gains(session(None, 1), session("b", 16)) == {POOLED: 1, "b": 16}


@pytest.mark.parametrize(("is_common", "subtracts"), [(False, "average"), (True, None)])
def test_a_large_cap_ignores_the_reference_unless_the_response_would_go_with_it(is_common, subtracts):
    rng = np.random.default_rng(0)
    samples, onsets = rng.normal(0, 1e-5, (4200, 16)), range(100, 4100, 40)
    pattern = np.ones(16) if is_common else np.linspace(-1, 1, 16)
    for onset in onsets:
        samples[onset + 10 : onset + 30] += 5e-6 * np.hanning(20)[:, None] * pattern
    header = Header("cap", tuple(f"E{k}" for k in range(16)), SFREQ)
    cap = Recording(
        header, len(samples), lambda a, b: samples[a:b], [Event(k, "12"[k % 3 == 0], k / SFREQ) for k in onsets]
    )
    assert collected(cap).contract.subtracts == subtracts and collected(cap, preset="paper").contract.subtracts is None


def test_it_says_which_channels_it_left_out_and_why(recording, caplog):
    with caplog.at_level(logging.INFO, "cogstream"):
        collected(saying(recording, bads=("Cz",), auxiliary=("O2",), reasons=(("O2", "a counter"),)))
    assert "Channels left out: Cz (marked bad), O2 (a counter)" in caplog.text


@pytest.fixture(scope="module")
def lab(recording):
    """Markers come 50 ms before a photodiode lights up, and each is followed by another that is no stimulus."""
    light = np.zeros((recording.n_samples, 1))
    for event in recording.events:
        light[event.sample : event.sample + 8] = 1
    early = shifted(recording, -50).events
    events = sorted([*early, *(event._replace(sample=event.sample + 9, text="tick") for event in early)])
    with_light = altered(replace(recording, events=events), lambda samples: np.hstack([samples, light]))
    return saying(with_light, ch_names=(*NAMES, "Photo"), auxiliary=("Photo",))


@pytest.fixture(scope="module")
def delayed(lab):
    return load(fit(lab, events="A|B", delay_ms=50, validate=False))


def lags(decoder, recording, lab, **options):
    """In ms, from the stimulus markers to the samples at which their trials were cut."""
    trials = [each.trial for each in Pipeline(decoder, Settings(**options)).read(recording) if each.final]
    return {10 * (trial.sample - event.sample) for trial, event in zip(trials, lab.events[::2], strict=True)}


def test_a_model_remembers_its_events_until_others_are_given(delayed, lab):
    def markers(**options):
        return {m.marker for m in finals(delayed, replace(lab, events=lab.events[:20]), **options)}

    assert (markers(), markers(events="B"), markers(events="")) == ({"A", "B"}, {"B"}, {"A", "B", "tick"})


@pytest.mark.parametrize(("options", "lag"), [({}, 50), ({"delay_ms": 20}, 20), ({"delay_ms": 0}, 0)])
def test_a_model_remembers_its_delay_until_another_is_given(delayed, lab, options, lag):
    assert lags(delayed, lab, lab, **options) == {lag}


def test_a_delay_that_the_recorder_applied_never_counts_twice(delayed, lab, tmp_path):
    recorder, moved = Recorder(tmp_path / "take.vhdr"), saying(shifted(lab, 50), delay_ms=50)
    recorder.begin(moved.header)
    for block in moved.blocks():
        recorder.write(block)
    recorder.close()
    (recorded,) = read_recordings(tmp_path / "take.vhdr")
    assert [lags(delayed, recorded, lab, delay_ms=given) for given in (None, 50, 20)] == [{50}, {50}, {20}]
    trials = collected(recorded, events="A|B")
    assert trials.contract.timing == Timing(50) and trials.recordings[0].trials[0].sample == lab.events[0].sample + 5


def test_a_model_remembers_its_onset_channel(delayed, lab, tmp_path):
    contract = collected(lab, events="A|B", onsets="Photo").contract
    replace(delayed.model, contract=contract).save(tmp_path / "model")
    decoder = load(tmp_path / "model")
    assert [lags(decoder, lab, lab, **given) for given in ({}, {"delay_ms": 20}, {"onsets": ""})] == [{50}, {70}, {0}]
    assert lags(delayed, lab, lab, onsets="Photo") == {50}  # the edges replace its delay
