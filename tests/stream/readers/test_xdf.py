import gzip

import numpy as np
import pytest
from labs import (
    BOOT,
    MICROVOLTS,
    NAMES,
    TIMES,
    TRIALS,
    amplifier,
    line,
    microvolts,
    read,
    stream_xml,
    task,
    trials,
    write_xdf,
)

from cogstream.stream import channels
from cogstream.stream.errors import InputError
from cogstream.stream.signal import Gap

PORT = (
    stream_xml("port", "Markers", 400, "double64", [""]),
    np.repeat(line(), 4)[:, None],
    BOOT + np.arange(12000) / 400,
)
PINGS = stream_xml("pings", "Markers", 0, "string", [""]), [["ping"]] * 3, BOOT + np.arange(3.0)
EMOTIV = {"Timestamp": 1.7e9 + TIMES, "Counter": np.arange(3000) % 128, "Interpolate": 0 * TIMES, "Ch8": line(1)}
STEPPED = BOOT + TIMES - 3.5 * (TIMES >= 15)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.xdf"


@pytest.mark.parametrize(
    "streams",
    [
        [amplifier(), task(slice(9)), task(slice(9, None))],
        [amplifier(), PORT],
        [amplifier(kind="signal"), task()],
        [amplifier(kind="ExG", channel="<name>{}</name><type>ExG</type>"), task()],
        [amplifier(EMOTIV, channel="<label>{}</label><type>EEG</type>"), task()],
        [amplifier({"Trig1": np.where(line(), line(), 255) - 8192000}), PINGS],
        [amplifier(stamps=STEPPED), task(stamps=STEPPED)],
    ],
    ids=[
        "task restarted",
        "sampled port",
        "typed signal",
        "explorepy",
        "emotiv",
        "status word",
        "one clock steps back",
    ],
)
def test_the_same_session_in_another_wrapping(streams, path):
    recording = read(write_xdf(path, *streams))
    assert (trials(recording), recording.header.eeg_names) == (TRIALS, tuple(NAMES))
    np.testing.assert_allclose(microvolts(recording), MICROVOLTS)


@pytest.mark.parametrize("cut", [1, 700, 2040, 2052])
@pytest.mark.parametrize("tail", [b"", bytes(4096)], ids=["cut", "zeros"])
def test_after_a_crash_all_that_is_whole_is_read_and_nothing_is_made_up(cut, tail, path, caplog):
    path.write_bytes(write_xdf(path, amplifier(), task(), footers=False).read_bytes()[:-cut] + tail)
    recording = read(path)
    assert trials(recording) == TRIALS
    np.testing.assert_allclose(microvolts(recording), MICROVOLTS[:2950])
    assert "cut short" in caplog.text


def test_a_compressed_file_that_is_cut_short(path, caplog):
    packed = gzip.compress(write_xdf(path, amplifier(), task()).read_bytes())
    path.with_suffix(".xdfz").write_bytes(packed[:-1000])
    assert trials(read(path.with_suffix(".xdfz"))) == TRIALS
    assert "cut short" in caplog.text


@pytest.mark.parametrize("content", [b"", b"onset,marker\n"])
def test_a_foreign_file_is_refused(content, path):
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"run\.xdf is not an XDF file"):
        read(path)


def test_a_restarted_amplifier_leaves_a_gap(path):
    recording = read(write_xdf(path, amplifier(part=slice(1000)), task(), amplifier(part=slice(1300, None))))
    before = [trial for trial in TRIALS if trial[0] < 1000]
    after = [(sample - 300, code) for sample, code in TRIALS if sample >= 1300]
    assert (trials(recording), recording.gaps) == (before + after, [Gap(1000, 1000)])


@pytest.mark.parametrize("step", [0.2, 3.5])
def test_markers_are_dropped_from_where_only_the_eegs_stamps_step_back(step, path):
    recording = read(write_xdf(path, amplifier(stamps=BOOT + TIMES - step * (TIMES >= 15)), task()))
    sure = [trial for trial in TRIALS if trial[0] < 100 * (15 - step)]
    assert trials(recording) == sure
    assert [event.problem for event in recording.events[len(sure) :]] == ["clock"] * (len(TRIALS) - len(sure))


def test_of_two_heads_under_one_name_none_is_guessed_and_either_can_be_named(path):
    write_xdf(path, amplifier(), amplifier(part=slice(100, None), host="next door"), task())
    with pytest.raises(InputError, match=r"2 EEG streams: amp#1 .* amp#2 .*`eeg`"):
        read(path)
    assert read(path, eeg="amp#2").n_samples == 2900


def test_a_models_channels_choose_among_streams(path):
    write_xdf(path, amplifier(), amplifier({"O1": MICROVOLTS[:, 0]}, name="large"), task())
    assert "O1" in read(path, check=lambda header: channels.pick(["O1"], header.ch_names, "")).header.ch_names


def test_the_real_photodiode_file_keeps_its_electrodes_and_has_six_flashes(data):
    recording = read(data / "xdf/photodiode.xdf", markers="Diode")
    assert recording.header.eeg_names == tuple(f"ExG{k}" for k in range(1, 65))
    assert [code for _, code in trials(recording)] == ["1"] * 6


@pytest.mark.parametrize("hours", [-3, 3])
def test_clocks_that_are_hours_apart_are_named_with_the_offset(hours, path, caplog):
    recording = read(write_xdf(path, amplifier(), task(stamps=BOOT + TIMES + 3600 * hours)))
    assert {event.problem for event in recording.events} == {"clock"}
    assert f"{'10802 s after' if hours > 0 else '10798 s before'} the EEG" in caplog.text
