"""What a replay carries besides its EEG."""

import threading
from dataclasses import replace

import numpy as np
import pytest
from live import invoke, stream_name

from cogstream.stream.errors import InputError
from cogstream.stream.lsl.listener import Listener
from cogstream.stream.lsl.replay import replay, with_commands
from cogstream.stream.lsl.search import Wanted
from cogstream.stream.readers import read_recordings
from cogstream.stream.signal import Block, Event, Header, Recording

ONSETS = range(250, 1250, 50)


def lab_recording(**noted):
    """Six seconds in which each marker comes 10 samples before its flash and its trigger code."""
    samples = np.random.default_rng(0).normal(0, 1e-5, (1500, 4))
    samples[:, 2:] = 0
    for onset in ONSETS:
        samples[onset : onset + 5, 2:] = 0.25, 9
    header = Header("lab", ("Oz", "Cz", "Light", "Status"), 250, auxiliary=("Light", "Status"), triggers=("Status",))
    events = [Event(onset - 10, "face", (onset - 10) / 250) for onset in ONSETS]
    return Recording(replace(header, **noted), 1500, lambda start, stop: samples[start:stop], events)


def replaying(recording):
    name = stream_name()
    thread = threading.Thread(
        target=replay, args=([[recording]], name), kwargs={"speed": 20, "wait": True}, daemon=True
    )
    thread.start()
    return name


def test_other_channels_and_notes_arrive_as_they_are():
    recording, blocks = lab_recording(delay_ms=12.0, highpass=0.1, bads=("Cz",)), []
    listener = Listener(Wanted(replaying(recording)))
    for _ in range(600):
        blocks += [item for item in listener.poll() if isinstance(item, Block)]
        if sum(len(block.samples) for block in blocks) == 1500:
            break
    list(listener.close())
    header = listener.header
    assert (header.auxiliary, header.triggers) == (("Light", "Status"), ("Status",))
    assert (header.delay_ms, header.highpass, header.bads) == (12, 0.1, ("Cz",))
    np.testing.assert_allclose(np.concatenate([block.samples for block in blocks]), recording.read(0, 1500))
    assert [event[:2] for block in blocks for event in block.events] == [event[:2] for event in recording.events]


def test_record_stores_the_edges_times_and_says_so(tmp_path, caplog):
    name = replaying(lab_recording())
    caplog.set_level("INFO", "cogstream")
    invoke("record", tmp_path / "run.vhdr", "--eeg", name, "--onsets", "light", "--delay", 8, "--seconds", 5.5)
    (recording,) = read_recordings(tmp_path / "run.vhdr")
    assert caplog.text.count("Recording") == 1
    assert (recording.header.onsets, recording.header.delay_ms) == ("Light", 8)
    assert [event.sample for event in recording.events] == [onset + 2 for onset in ONSETS]


def test_a_file_of_no_session_does_not_inherit_the_one_before():
    plain = replace(lab_recording(), events=[])
    files = [plain, replace(plain, session="sub-01/ses-02"), plain, plain]
    sent = [[event.text for event in recording.events] for recording in with_commands([files, files[:1]])]
    assert sent == [
        [],
        ["cogstream/recorded-in/sub-01/ses-02"],
        ["cogstream/recorded-in/"],
        [],
        ["cogstream/new-session"],
    ]


def test_files_that_were_timed_differently_are_not_sent_as_one_stream():
    with pytest.raises(InputError, match="`delay_ms`"):
        replay([[lab_recording(), lab_recording(delay_ms=30.0)]], stream_name(), speed=1000)
