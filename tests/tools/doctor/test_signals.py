"""`doctor` on recordings, and on what it hears of a stream."""

import json
import re
import threading
from dataclasses import replace

import numpy as np
import pytest
from labs import BOOT, TIMES, amplifier, read, task, write_xdf
from live import invoke, stream_name

from cogstream.decoder.model import Model
from cogstream.stream.lsl.replay import replay
from cogstream.stream.lsl.search import Wanted
from cogstream.stream.readers import read_recordings
from cogstream.stream.signal import Event, Header, Recording
from cogstream.tools.doctor.signals import Expected, check_markers, check_signal, check_streams


def by_subject(findings):
    return {finding.subject: finding for finding in findings}


def lab(lags_ms, seconds=12):
    """A recording at 1000 Hz in which Cz is flat, a counter passes for EEG, and a flash follows each marker."""
    samples = np.random.default_rng(0).normal(0, 1e-5, (1000 * seconds, 5))
    samples[:, 1], samples[:, 3] = 0, np.arange(len(samples)) * 1e-6
    events = []
    for sample, lag in zip(range(1000, len(samples) - 1000, 200), lags_ms, strict=False):
        events.append(Event(sample, "face", sample / 1000))
        if lag is not None:
            samples[sample + lag : sample + lag + 100, 4] += 0.01
    header = Header("lab", ("Oz", "Cz", "Pz", "Tick", "Light"), 1000)
    return Recording(header, len(samples), lambda start, stop: samples[start:stop], events)


def test_a_live_stream_gets_its_electrodes_its_counter_and_its_lag_named():
    name = stream_name()
    threading.Thread(
        target=replay, args=([[lab([40] * 99, 12)]], name), kwargs={"wait": True, "speed": 3}, daemon=True
    ).start()
    found = by_subject(check_streams(Wanted(name), Expected.of(None, None, "Light"), seconds=1.2))
    assert (found["electrodes"].level, found["electrodes"].seen) == ("problem", "Cz is flat")
    assert "Tick" in found["not EEG"].seen
    assert found["lag"].seen.startswith("40.0 ms") and "--delay 40" in found["lag"].fix
    assert {found[subject].level for subject in ("rate", "jitter", "gaps", "markers", "onsets")} == {"ok"}


@pytest.mark.parametrize(
    ("lags", "level", "count", "advice"),
    [([20, 80] * 10, "ok", "20 of 20", "No one delay"), ([30, None] * 10, "problem", "10 of 20", "--delay 30")],
)
def test_a_display_that_jitters_or_a_sensor_that_misses(lags, level, count, advice):
    found = by_subject(check_markers(lab(lags), Expected.of(None, None, "Light")))
    assert found["onsets"].level == level and found["onsets"].seen.startswith(count)
    assert advice in found["lag"].fix


def test_the_lag_is_from_the_markers_as_they_were_sent():
    (delayed,) = read_recordings(lab([30] * 20), delay_ms=25)
    assert by_subject(check_markers(delayed, Expected.of(None, None, "Light")))["lag"].seen.startswith("30.0 ms")


def test_a_recording_is_compared_with_a_model(simulated):
    expected, (recording,) = Expected.of(Model.load(simulated.model), None, None), read_recordings(simulated.test)
    assert {finding.level for finding in check_signal(recording, expected)} == {"ok"}
    louder = replace(recording, read=lambda start, stop: 20 * recording.read(start, stop))
    assert by_subject(check_signal(louder, expected))["signal"].level == "problem"
    assert "lacks" in by_subject(check_signal(lab([]), expected))["channels"].fix


def test_the_lag_of_a_real_display(data):
    file, options = data / "xdf/photodiode.xdf", ("--markers", "Diode", "--onsets", "BIP66", "--json")
    found = {finding["subject"]: finding for finding in json.loads(invoke("doctor", file, *options))}
    lag, jitter = map(float, re.findall(r"([\d.]+) ms", found["lag"]["seen"]))
    assert found["onsets"]["seen"].startswith("6 of 6") and 72 <= lag <= 73 and jitter < 1


def on_file(path, *streams):
    recording, expected = read(write_xdf(path / "run.xdf", *streams)), Expected.of(None, None, None)
    return by_subject([*check_signal(recording, expected), *check_markers(recording, expected)])


def test_a_file_gets_its_true_rate_and_the_cable_is_not_blamed(tmp_path):
    found = on_file(tmp_path, amplifier(stamps=BOOT + 1.25 * TIMES), task())
    assert found["rate"].level == "problem" and found["rate"].seen.startswith("80.00 Hz") and "gaps" not in found


def test_bursts_and_clocks_that_are_hours_apart_are_named(tmp_path):
    bursts = np.arange(len(TIMES)) // 50
    stamps = BOOT + bursts / 2 + np.random.default_rng(0).uniform(0, 0.06, 60)[bursts]
    found = on_file(tmp_path, amplifier(stamps=stamps), task(stamps=BOOT + 9000 + TIMES))
    assert [found[subject].level for subject in ("rate", "gaps", "jitter", "clocks")] == ["ok", "ok", "note", "problem"]
    assert "500 ms" in found["jitter"].seen


def test_a_railed_electrode_with_rows_of_zeros_is_named(tmp_path):
    railed = np.where(np.arange(len(TIMES)) % 500 == 400, 0, -187_500)
    found = on_file(tmp_path, amplifier({"CH5": railed}), task())
    assert re.fullmatch("CH5 is (flat|railed)", found["electrodes"].seen) and "not EEG" not in found


def test_light_that_comes_before_its_marker_is_a_problem():
    assert by_subject(check_markers(lab([-60] * 20), Expected.of(None, None, "Light")))["lag"].level == "problem"
