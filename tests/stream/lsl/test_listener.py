"""The listener and replay over real LSL, with mne-lsl at the other end too."""

import itertools
import math
import threading
import time
from dataclasses import replace
from unittest import mock

import numpy as np
import pylsl
import pytest
from faults import Cutter, Schedule, check
from labs import SFREQ, as_raw, line, read
from live import stream_name
from mne.io.constants import FIFF

from cogstream.stream.lsl.listener import Listener
from cogstream.stream.lsl.replay import replay
from cogstream.stream.lsl.search import Wanted
from cogstream.stream.signal import Block
from cogstream.stream.timing import aligner


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """These streams have their faults in their stamps. A pause of the machine that runs the test is not one of them."""
    monkeypatch.setattr(aligner, "MAX_SILENCE", math.inf)


def amplifier(name, labels, sfreq=250):
    info = pylsl.StreamInfo(name, "EEG", len(labels), sfreq, "float32", name)
    info.set_channel_labels(labels)
    info.set_channel_units("microvolts")
    return pylsl.StreamOutlet(info)


def presenter(name):
    return pylsl.StreamOutlet(pylsl.StreamInfo(f"{name}-markers", "Markers", 1, 0, "string", name))


def listen(listener, take, until, seconds=30):
    deadline = time.monotonic() + seconds
    while not until():
        assert time.monotonic() < deadline, listener.waiting_for
        for item in listener.poll():
            if isinstance(item, Block):
                take(item)


def deliver(schedule, eeg, markers, listener, cutter, at_once):
    """Send `at_once` chunks and markers at a time, and wait until the listener has them. Returns the last stamp.

    Sent in one go, they would overrun the socket, and the markers could fall any way behind the samples.
    """
    listen(listener, cutter.take, lambda: listener.aligner)
    arrivals, n_samples, n_markers = schedule.arrivals(), 0, 0

    def has_caught_up():
        return listener.aligner.received == n_samples and mark.call_count == n_markers

    with mock.patch.object(listener.aligner, "mark", wraps=listener.aligner.mark) as mark:
        for start in range(0, len(arrivals), at_once):
            for _, content, stamps in arrivals[start : start + at_once]:
                if isinstance(content, str):
                    markers.push_sample([content], stamps)
                    n_markers += 1
                else:
                    eeg.push_chunk(content, stamps.tolist())
                    n_samples += len(content)
            listen(listener, cutter.take, has_caught_up)
    listen(listener, cutter.take, lambda: len(cutter.outcomes) == len(schedule.onsets()))
    return stamps[-1]


def test_every_fault_once_and_then_markers_on_another_clock():
    faults = {"losses": [(4, 0.03), (8, 0.3), (12, 2)], "stalls": [(17, 0.2), (20, 1.5)], "dips": [(24, 0.05)]}
    schedule = Schedule(seconds=36, jitter=0.005, ppm=1200, nans=[27], step=(31.03, 0.05), marker_lag=(-1, 1), **faults)
    name, cutter = stream_name(), Cutter(schedule.sfreq)
    eeg, markers, listener = amplifier(name, ["SampleCounter", "Oz"]), presenter(name), Listener(Wanted(name))
    last_stamp = deliver(schedule, eeg, markers, listener, cutter, at_once=100)
    check(schedule, *cutter.finish())
    assert {outcome for outcome in cutter.finish()[0].values() if isinstance(outcome, str)} >= {"gap", "nan"}

    markers.push_sample(["unix"], time.time())
    later = (last_stamp + k / 50 for k in itertools.count(1))

    def take_and_send(block):
        cutter.take(block)
        eeg.push_chunk(np.zeros((5, 2)), next(later))

    listen(listener, take_and_send, lambda: len(cutter.outcomes) > len(schedule.onsets()))
    assert cutter.outcomes[-1] == ("unix", "clock") and "different clocks" in listener.warnings[0]
    assert not [event for block in listener.close() for event in block.events]


def test_a_trigger_channel_stands_in_for_a_marker_stream_across_a_restart_with_other_channels():
    name, events = stream_name(), []
    listener = Listener(Wanted(name, "Trig1"))
    for turn, labels in enumerate([["Trig1", "Oz"], ["Oz", "Trig1"]]):
        eeg = amplifier(name, labels)
        samples = np.random.default_rng(0).normal(0, 10, (500, 2))
        samples[:, turn] = -8191999
        samples[248:253, turn] += 17 + turn
        listen(listener, lambda _: None, lambda: listener.header and listener.header.ch_names == tuple(labels))  # noqa: B023
        eeg.push_chunk(samples)
        listen(listener, lambda block: events.extend(block.events), lambda: len(events) > turn)  # noqa: B023
        del eeg
    assert [(event.sample, event.text) for event in events] == [(248, "17"), (248, "18")]
    list(listener.close())


@pytest.mark.filterwarnings("ignore")
def test_mne_lsl_reads_a_replay():
    from mne_lsl.stream import StreamLSL

    name, recording = stream_name(), replace(read(as_raw({"STI 014": line()})), session="sub-01/ses-01")
    thread = threading.Thread(
        target=replay, args=([[recording]], name), kwargs={"speed": 50, "wait": True}, daemon=True
    )
    thread.start()
    stream = StreamLSL(60, name=name).connect(acquisition_delay=None, timeout=20)
    markers = pylsl.StreamInlet(pylsl.resolve_byprop("name", f"{name}-markers", timeout=20)[0])
    assert markers.pull_sample(20)[0] == ["cogstream/recorded-in/sub-01/ses-01"]
    while stream.n_new_samples < 1000:
        stream.acquire()
    received = stream.get_data(stream.n_new_samples / SFREQ, "eeg")[0]
    assert (stream.ch_names, stream.info["sfreq"]) == (list(recording.header.ch_names), SFREQ)
    assert set(stream.get_channel_units("eeg")) == {(FIFF.FIFF_UNIT_V, FIFF.FIFF_UNITM_MU)}
    sent = 1e6 * recording.read(0, recording.n_samples)[:, : len(received)]
    first = np.argmin(np.abs(sent - received[:, -500]).sum(axis=1))
    np.testing.assert_allclose(received[:, -500:].T, sent[first : first + 500])
    stream.disconnect()


def test_a_trigger_line_that_is_typed_as_eeg_is_read_when_named():
    name, events = stream_name(), []
    eeg, listener = amplifier(name, ["Oz", "Cz", "Port"]), Listener(Wanted(name, "Port"))
    samples = np.random.default_rng(0).normal(0, 10, (750, 3))
    samples[:, 2] = 0
    samples[200:205, 2], samples[400:405, 2] = 17, 3
    listen(listener, lambda _: None, lambda: listener.header)
    eeg.push_chunk(samples)
    listen(listener, lambda block: events.extend(block.events), lambda: len(events) == 2)
    assert [(event.sample, event.text) for event in events] == [(200, "17"), (400, "3")]
    list(listener.close())


def test_half_second_bursts_lose_no_trial_but_those_of_a_real_loss():
    schedule = Schedule(seconds=40, chunk=120, jitter=0.06, flat_stamps=True, losses=[(20, 0.12)])
    name, cutter = stream_name(), Cutter(schedule.sfreq)
    eeg, markers, listener = amplifier(name, ["SampleCounter", "Oz"]), presenter(name), Listener(Wanted(name))
    deliver(schedule, eeg, markers, listener, cutter, at_once=4)
    list(listener.close())
    check(schedule, *cutter.finish())
