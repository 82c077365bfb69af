from dataclasses import replace
from datetime import UTC, datetime, timedelta

import mne
import numpy as np
import pytest
from labs import TRIALS, read, run_example, trials, write_brainvision

from cogstream.stream.errors import InputError
from cogstream.stream.markers import NEW_SESSION, parse
from cogstream.stream.recorder import Recorder
from cogstream.stream.signal import Block, Event, Gap, Header

HEADER = Header("amp", ("O1", "O2"), 100)
ODD = [Event(100, "face", 0), Event(101, "face", 0, "held"), Event(300, "house", 0, "clock"), Event(400, "rt", 0)]


def stimuli(recording):
    return [text for _, text in trials(recording)]


def record(path, blocks, header=HEADER):
    recorder = Recorder(path)
    recorder.begin(header)
    for block in blocks:
        recorder.write(block)
    recorder.close()
    return recorder


def noise(n):
    return np.random.default_rng(n).normal(0, 1e-5, (n, 2))


def test_a_recording_keeps_samples_markers_and_gaps(tmp_path):
    events = [Event(10, "a,b é\n#t", 0), Event(130, "lost", 0, "late")]
    record(
        tmp_path / "r.vhdr",
        [Block(noise(100), events[:1]), Block(noise(50), events[1:], [Gap(100, 104), Gap(120, 120)])],
    )
    recording = read(tmp_path / "r.vhdr")
    np.testing.assert_allclose(recording.read(0, 150), np.concatenate((noise(100), noise(50))), rtol=1e-6)
    assert [(e.sample, parse(e.text).id[:5], e.problem) for e in recording.events] == [
        (10, "a,b é", None),
        (130, "lost", "late"),
    ]
    assert recording.gaps == [Gap(100, 104), Gap(120, 120)]
    assert mne.io.read_raw(tmp_path / "r.vhdr").n_times == 150
    with pytest.raises(InputError, match="never overwritten"):
        Recorder(tmp_path / "r.vhdr")


def test_a_new_session_starts_a_new_file_and_both_hold_their_trials_whole(tmp_path):
    events = {4: [Event(490, "old", 0), Event(495, NEW_SESSION, 0), Event(499, "new", 0)]}
    recorder = record(tmp_path / "r", [Block(noise(100), events.get(k, [])) for k in range(12)])
    first, second = map(read, recorder.paths)
    assert [path.name for path in recorder.paths] == ["r.vhdr", "r-2.vhdr"]
    assert (stimuli(first), stimuli(second)) == (["old"], ["new"])
    assert first.n_samples > 490 + 100 and second.events[0].sample > 20


def test_a_full_disk_is_reported_and_what_was_written_stays_readable(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5_000_003, limits[1]))
    try:
        recorder = record(tmp_path / "r.vhdr", [Block(noise(100_000))] * 9)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Recording stopped" in recorder.problem
    assert read(tmp_path / "r.vhdr").n_samples == 600_000


def test_markers_read_back_as_they_were_sent(tmp_path):
    texts = ["mk3=S 17", "Stimulus/S  1", "Comment/face", "BAD_blink", "boundary", "cogstream/ask/A#1", "0"]
    recorder = record(tmp_path / "r", [Block(noise(100), [Event(k, text, 0) for k, text in enumerate(texts)])])
    recording = read(recorder.paths)
    assert ([event.text for event in recording.events], recording.gaps) == (texts, [])


@pytest.mark.parametrize("spelling", ["mk3=S  {}", "Stimulus/S  {}", "{}\ufffd"])
def test_markers_that_the_first_release_stored_read_right(spelling, tmp_path):
    marks = [("Stimulus", spelling.format(code), sample) for sample, code in TRIALS]
    notes = 'cogstream={"span": null, "preprocessed": null, "simulated": false}'
    assert trials(read(write_brainvision(tmp_path / "r.vhdr", marks, comment=notes))) == TRIALS


def test_what_was_done_is_kept_and_not_done_again(tmp_path):
    done = replace(HEADER, bads=("O2",), delay_ms=50, highpass=1, lowpass=30, notch=50, reference="O1")
    (path,) = record(tmp_path / "r", [Block(noise(200), [Event(100, "face", 0)])], done).paths
    assert read(path).header == replace(done, name=str(path))
    assert [trials(read(path, delay_ms=delay))[0][0] for delay in (None, 50, 80, 0)] == [100, 100, 103, 95]
    assert trials(read(mne.io.read_raw(path), delay_ms=50)) == [(100, "face")]


def test_other_tools_get_the_start_time_and_take_only_stimuli_for_stimuli(tmp_path):
    before = datetime.now(UTC)
    (path,) = record(tmp_path / "r", [Block(noise(600), ODD, [Gap(200, 210)])]).paths
    raw = mne.io.read_raw(path)
    assert before <= raw.info["meas_date"] + timedelta(seconds=6) <= datetime.now(UTC)
    assert list(mne.events_from_annotations(raw)[1]) == ["Comment/rt", "Comment/unplaced held: face", "Stimulus/face"]
    epochs = mne.Epochs(raw, [[100, 0, 1], [190, 0, 1]], tmin=0, tmax=0.5, baseline=None, preload=True)
    assert epochs.drop_log == ((), ("Bad Interval/boundary",))
    eeglab_types = [line.split(",")[1] for line in path.with_suffix(".vmrk").read_text().splitlines() if "Mk" in line]
    assert (eeglab_types.count("face"), eeglab_types.count("house"), eeglab_types.count("boundary")) == (1, 0, 1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # mne-bids misses electrode positions and the like
def test_the_manuals_export_to_bids_reads_back_alike(tmp_path, monkeypatch):
    pytest.importorskip("mne_bids")
    monkeypatch.chdir(tmp_path)
    (path,) = record(tmp_path / "session", [Block(noise(600), [*ODD, Event(500, "S 17", 0)], [Gap(200, 210)])]).paths
    run_example("write_raw_bids")
    recorded, exported = read(path), read(tmp_path / "study")
    assert (exported.events, exported.gaps, exported.subject) == (recorded.events, recorded.gaps, "sub-01")
    np.testing.assert_array_equal(exported.read(0, 600), recorded.read(0, 600))
