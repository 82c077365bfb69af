"""`replay` into `serve`, over real LSL and ZeroMQ."""

import json
import signal
import time

import mne
import msgspec
import numpy as np
import pylsl
import pytest
from live import decoded, free_endpoint, invoke, serving, stream_name
from scripted import pushed
from sklearn.metrics import roc_auc_score
from things import write_preprocessed
from wire import replaying, serving_here

from cogstream.decoder import load
from cogstream.decoder.pipeline import Pipeline
from cogstream.decoder.runtime.settings import Settings
from cogstream.stream.errors import InputError
from cogstream.stream.lsl.listener import Listener
from cogstream.stream.lsl.replay import Amplifier
from cogstream.stream.lsl.search import Wanted
from cogstream.stream.messages import Concepts, Dropped, Status
from cogstream.stream.readers import read_recordings
from cogstream.stream.signal import Header
from cogstream.tools import serve
from cogstream.tools.serving import loop as serving_loop
from cogstream.train import fit


def scores_of(top):
    return {c["id"]: c["score"] for c in top} if isinstance(top[0], dict) else {c.id: c.score for c in top}


def assert_same_answers(live, offline):
    live = sorted(live, key=lambda m: (m.trial, m.window_ms))
    offline = sorted((m for m in offline if m["topic"] == "concepts"), key=lambda m: (m["trial"], m["window_ms"]))
    assert [(m.marker, m.window_ms, m.flags) for m in live] == [
        (m["marker"], m["window_ms"], m["flags"]) for m in offline
    ]
    for ours, theirs in zip(live, offline, strict=True):
        assert scores_of(ours.top) == pytest.approx(scores_of(theirs["top"]), abs=1e-4)
        if ours.pooled:
            assert scores_of(ours.pooled.top) == pytest.approx(scores_of(theirs["pooled"]["top"]), abs=1e-4)


def test_live_equals_offline_across_chunk_sizes_speeds_and_restarts(simulated):
    name, options = stream_name(), ("--gallery", simulated.gallery, "--top-k", 20)
    offline = decoded(simulated.model, simulated.test, *options, "--pool", 1)
    with serving_here(simulated.model, name, gallery=simulated.gallery, top_k=20, pool=1) as inbox:
        for turn, (chunk, speed) in enumerate([(1, 20), (97, 40)]):
            with replaying(*read_recordings(simulated.test), name, speed, chunk=chunk) as thread:
                inbox.until_outcomes(60 * (turn + 1))
            thread.join()
            assert_same_answers(inbox.of(Concepts)[120 * turn :], offline)
    assert [m.seq for m in inbox.of(Concepts)] == list(range(240))


def test_a_recording_survives_kill_9_and_repeats_the_live_answers(simulated, tmp_path):
    name, options, file = stream_name(), ("--gallery", simulated.gallery, "--top-k", 20), tmp_path / "kept.vhdr"
    with (
        serving(simulated.model, name, *options, "--record", file) as (process, inbox),
        replaying(*read_recordings(simulated.test), name, speed=20),
    ):
        inbox.until_outcomes(60)
        status = inbox.until(lambda m: isinstance(m, Status))
        process.send_signal(signal.SIGKILL)
    assert status.simulated and status.ignored == {"99999": 1} and len(status.channels) == 63
    assert max(m.pooled.repetitions for m in inbox.outcomes) == 3
    assert_same_answers(inbox.of(Concepts), decoded(simulated.model, file, *options))


def test_real_eeg_is_decoded_through_serve_as_by_decode_and_by_live(data, tmp_path):
    name, test = stream_name(), data / "invaders/half2_raw.fif"
    fit(data / "invaders/half1_raw.fif", validate=False).save(model := tmp_path / "model")
    with serving_here(model, name) as inbox, replaying(*read_recordings(test), name, speed=60):
        inbox.until_outcomes(384)
        counts = inbox.until(lambda message: isinstance(message, Status)).counts
    assert counts.stimuli == counts.answered + counts.dropped == len(inbox.outcomes) == 384
    assert_same_answers(inbox.of(Concepts), decoded(model, test))
    (recording,) = read_recordings(test)
    live = load(model).live(recording.header.ch_names, recording.header.sfreq)
    random_sizes = iter(np.random.default_rng(0).integers(1, 200, recording.n_samples))
    assert_same_answers(inbox.of(Concepts), msgspec.to_builtins(pushed(live, recording, random_sizes)))
    finals = [m for m in inbox.outcomes if isinstance(m, Concepts)]
    auc = roc_auc_score([m.marker == "target" for m in finals], [scores_of(m.top)["target"] for m in finals])
    print(f"Single-trial AUC {auc:.3f} over {len(finals)} trials")
    assert auc >= 0.9
    assert not any(m.pooled for m in finals)


@pytest.mark.filterwarnings("ignore")
def test_mne_lsls_player_feeds_serve_and_doctor_and_a_dead_source_shows_as_stalled(simulated):
    from mne_lsl.player import PlayerLSL

    (recording,), name = read_recordings(simulated.test), stream_name()
    raw = mne.io.RawArray(
        recording.read(0, recording.n_samples).T[:63], mne.create_info(list(recording.header.eeg_names), 250, "eeg")
    )
    raw.set_annotations(mne.Annotations([e.time for e in recording.events], 0, [e.text for e in recording.events]))
    markers = ("--markers", f"{name}-annotations")
    with serving_here(simulated.model, name, gallery=simulated.gallery, markers=markers[1]) as inbox:
        player = PlayerLSL(raw, name=name, source_id=name, annotations=True).start()
        try:
            found = json.loads(invoke("doctor", simulated.model, "--eeg", name, *markers, "--seconds", 3, "--json"))
            inbox.until(lambda _: len(inbox.of(Concepts)) >= 30)
        finally:
            player.stop()
        inbox.until_state("stalled")
    assert np.mean([m.shown.rank <= 3 for m in inbox.of(Concepts)]) > 0.6
    assert {"channels", "amplitude", "electrodes", "rate", "jitter", "gaps"} <= {
        f["subject"] for f in found if f["level"] == "ok"
    }


def test_preprocessed_epochs_are_not_preprocessed_again_when_replayed(simulated, tmp_path):
    subject, name = write_preprocessed(simulated.subject, tmp_path / "sub-01", "nice"), stream_name()
    options = ("--gallery", simulated.gallery, "--top-k", 20)
    with (
        serving_here(simulated.model, name, gallery=simulated.gallery, top_k=20) as inbox,
        replaying(*read_recordings(subject, "test"), name, speed=60),
    ):
        inbox.until_outcomes(60)
    assert_same_answers(inbox.of(Concepts), decoded(simulated.model, subject, *options))
    assert np.mean([m.shown.rank == 1 for m in inbox.outcomes]) > 0.4


def test_a_stream_with_other_channels_ends_serve_and_its_last_status_says_why(simulated):
    name, sent = stream_name(), []
    amplifier = Amplifier(name, Header(name, ("C3", "C4"), 250))
    with pytest.raises(InputError, match="lacks 61 of the 63 channels"):
        serve(simulated.model, eeg=name, bind=free_endpoint(), on_message=sent.append)
    assert not amplifier.eeg.have_consumers()
    assert sent[-1].state == "stopped" and "lacks 61" in sent[-1].detail


def test_a_slow_model_drops_as_overload_and_catches_up_on_an_int16_stream_at_another_rate(simulated, monkeypatch):
    decoder, name, published = load(simulated.model), stream_name(), []
    info = pylsl.StreamInfo(name, "ExG", 63, 500, "int16", name)
    info.set_channel_labels([label.upper() for label in reversed(decoder.model.contract.ch_names)])
    info.set_channel_units("INT_16")
    info.desc().append_child_value("scalingfactor", "0.1")
    eeg, markers = (
        pylsl.StreamOutlet(info),
        pylsl.StreamOutlet(pylsl.StreamInfo(f"{name}-markers", "Markers", 1, 0, "string", name)),
    )
    pipeline, quick = Pipeline(decoder, Settings()), decoder.score
    server = serving_loop.Server(pipeline, Listener(Wanted(name)), published.append, bool, {})
    monkeypatch.setattr(serving_loop, "OVERLOAD_SECONDS", 0.2)
    monkeypatch.setattr(decoder, "score", lambda *arguments: time.sleep(0.03) or quick(*arguments))

    def show(start, onsets, seconds):
        expected = pipeline.session.stimuli + len(onsets)
        for onset in onsets:
            markers.push_sample(["S  7"], 1000 + start + onset)
        eeg.push_chunk(np.random.default_rng(0).normal(0, 100, (500 * seconds, 63)), 1000 + start + seconds - 1 / 500)
        while pipeline.session.stimuli < expected or pipeline.cutter.next_end:
            server.step()

    while not pipeline.cutter.header:
        server.step()
    show(0, np.arange(1, 40) / 4, 12)
    for _ in range(3):
        server.step()
    show(12, [1], 3)
    list(server.listener.close())
    outcomes = [m for m in published if isinstance(m, Dropped) or (isinstance(m, Concepts) and m.final)]
    assert [m.trial for m in outcomes] == list(range(40))
    assert {m.reason for m in outcomes if isinstance(m, Dropped)} == {"overload"}
    assert isinstance(outcomes[-1], Concepts) and "unfamiliar" not in outcomes[-1].flags
