"""`replay` into `serve`, over real LSL and ZeroMQ."""

import signal

import numpy as np
import pytest
from live import decoded, serving, started, stream_name
from sklearn.metrics import roc_auc_score

from cogstream.stream.messages import Concepts, Status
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


def test_live_equals_offline_across_chunk_sizes_speeds_and_restarts(simulated, tmp_path):
    name, options = stream_name(), ("--gallery", simulated.gallery, "--top-k", 20)
    offline = decoded(simulated.model, *[simulated.test], *options, "--pool", 1)
    with serving(simulated.model, name, *options, "--pool", 1) as (_, inbox):
        for turn, (chunk, speed) in enumerate([(1, 10), (97, 40)]):
            with started("replay", simulated.test, "--name", name, "--wait", "--chunk", chunk, "--speed", speed):
                inbox.until_outcomes(60 * (turn + 1))
            assert_same_answers(inbox.of(Concepts)[120 * turn :], offline)
    assert [m.seq for m in inbox.of(Concepts)] == list(range(240))


def test_a_recording_survives_kill_9_and_repeats_the_live_answers(simulated, tmp_path):
    name, options, file = stream_name(), ("--gallery", simulated.gallery, "--top-k", 20), tmp_path / "kept.vhdr"
    with (
        serving(simulated.model, name, *options, "--record", file) as (process, inbox),
        started("replay", simulated.test, "--name", name, "--wait", "--speed", 10),
    ):
        inbox.until_outcomes(60)
        status = inbox.until(lambda m: isinstance(m, Status))
        process.send_signal(signal.SIGKILL)
    assert status.simulated and status.ignored == {"99999": 1} and len(status.channels) == 63
    assert max(m.pooled.repetitions for m in inbox.outcomes) == 3
    assert_same_answers(inbox.of(Concepts), decoded(simulated.model, file, *options))


def test_faces_are_told_from_houses_in_real_eeg(data, tmp_path):
    runs, name = sorted((data / "faces-houses").glob("*.fif")), stream_name()
    fit(runs[:4]).save(model := tmp_path / "model")
    offline = decoded(model, *runs[4:])
    with (
        serving(model, name) as (process, inbox),
        started("replay", *runs[4:], "--name", name, "--wait", "--speed", 60),
    ):
        inbox.until_state("stalled")
        process.terminate()
        counts = inbox.until_state("stopped").counts
        assert process.wait(10) == 0
    assert counts.stimuli == counts.answered + counts.dropped == len(inbox.outcomes)
    assert_same_answers(inbox.of(Concepts), offline)
    finals = [m for m in inbox.outcomes if isinstance(m, Concepts)]
    auc = roc_auc_score([m.marker == "face" for m in finals], [scores_of(m.top)["face"] for m in finals])
    print("AUC", auc, len(finals), np.median([m.latency_ms for m in finals]))
    assert auc >= 0.57
    assert not any(m.pooled for m in finals)
