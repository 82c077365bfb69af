import os
import pickle
import shutil
from collections import Counter
from pathlib import Path

import mne
import numpy as np
import pytest
from labs import MICROVOLTS, write_brainvision
from things import mne_epochs

from cogstream.stream.errors import InputError
from cogstream.stream.markers import StimulusFilter
from cogstream.stream.readers import read_recordings
from cogstream.stream.readers.bids import read_events, session_of
from cogstream.stream.readers.things import CHANNELS


def read(path, split="test", **options):
    (recording,) = read_recordings([path], split, **options)
    return recording


def stimuli(recording):
    return [marker.id for event in recording.events if (marker := StimulusFilter()(event.text))]


def test_a_subject_folder_gives_one_split_with_its_own_ids(simulated):
    test, training = read(simulated.subject), read(simulated.subject, "train")
    assert Counter(stimuli(test)) == {str(k): 3 for k in range(1, 21)}
    assert Counter(stimuli(training)) == {f"train/{k}": 4 for k in range(1, 181)}
    assert (test.header.eeg_names, test.session, test.header.simulated) == (CHANNELS, "sub-01/ses-01", True)


def test_a_subjects_files_are_named_with_their_sessions(simulated, caplog):
    with caplog.at_level("INFO", "cogstream"):
        read(simulated.subject)
    assert "ses-01/raw_eeg_test.npy" in caplog.text


def test_a_file_whose_split_cannot_be_told_is_refused(simulated, tmp_path):
    with pytest.raises(InputError, match="training or test"):
        read(shutil.copy(simulated.test, tmp_path / "eeg.npy"))


def test_chunked_blocks_equal_the_whole(simulated):
    recording = read(simulated.test)
    blocks = list(recording.blocks(37))
    np.testing.assert_array_equal(np.concatenate([b.samples for b in blocks]), recording.read(0, recording.n_samples))
    assert [event for block in blocks for event in block.events] == list(recording.events)


def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (path := tmp_path / "raw_eeg_test.npy").write_bytes(pickle.dumps({"raw_eeg_data": Trap()}))
    with pytest.raises(InputError, match=r"asks to run \w+\.mkdir"):
        read(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["faces-houses/run1_raw.fif", "formats/test.edf", "formats/test.bdf", None])
def test_a_truncated_or_foreign_file_is_refused_by_name(name, data, simulated, tmp_path):
    whole = data / name if name else simulated.test
    for content in (whole.read_bytes()[: whole.stat().st_size // 2], b"onset,marker\n1,face\n", b""):
        (path := tmp_path / whole.name).write_bytes(content)
        with pytest.raises(InputError, match=f"{whole.name}.* (cut short|not a)"):
            read(path)


def test_every_real_recording_is_read_or_says_why_not(data):
    refused = {}
    patterns = ("*/*1_raw.fif", "*/*-epo.fif", "*/*.set", "*/*.xdf", "*/*.bdf", "*/*.edf", "*/*.vhdr")
    for path in [path for pattern in patterns for path in data.glob(pattern)]:
        try:
            recording = read(path)
        except InputError as error:
            refused[path.name] = str(error)
            continue
        assert stimuli(recording), path
        middle = recording.n_samples // 2
        assert 1e-7 < np.median(recording.read(middle, middle + 200).std(axis=0)) < 1e-3, path
    assert refused.keys() == {"minimal.xdf", "empty_streams.xdf", "photodiode.xdf"}
    assert "2 marker streams" in refused["photodiode.xdf"]
    assert "10 Hz" in refused["minimal.xdf"] and "No EEG stream" in refused["empty_streams.xdf"]


def test_xdf_markers_come_from_the_marker_stream_and_not_the_pings(data):
    assert Counter(stimuli(read(data / "xdf/gusbamp-run1.xdf"))) == {
        "switch,3,0,2": 27,
        "switch,3,1,2": 20,
        "switch,3,2,2": 15,
    }


def test_bids_tables_give_the_image_and_not_the_two_digit_value(data):
    training, is_things = read_events(data / "things-eeg2/sub-01_ses-01_task-train_run-01_events.tsv")
    test, _ = read_events(data / "things-eeg2/sub-01_ses-01_task-test_events.tsv")
    assert is_things and training[0][::2] == (11.446, "train/11742") and test[0][::2] == (21.644, "154")
    assert sum(text == "99999" for *_, text in training) == 18


def test_brainvision_training_markers_are_never_taken_for_images(tmp_path):
    folder = tmp_path / "sub-01/ses-01/eeg"
    cap = {f"E{k}": np.roll(MICROVOLTS[:, 0], k) for k in range(MICROVOLTS.shape[1], len(CHANNELS))}
    for task in ("train", "test"):
        write_brainvision(folder / f"task-{task}.vhdr", [("Stimulus", "S 11", 50), ("Stimulus", "S255", 70)], cap)
    subject, names = tmp_path / "sub-01", ",".join(CHANNELS)
    assert stimuli(read(subject, channels=names)) == ["11"]
    with pytest.raises(InputError, match="first two digits"):
        read(subject, "train", channels=names)
    (folder / "task-train_events.tsv").write_text("onset\ttrial_type\ttot_img_number\n0.5\timage\t11742\n")
    assert stimuli(read(subject, "train", channels=names)) == ["train/11742"]


def test_an_epochs_file_is_laid_back_to_back(simulated, tmp_path):
    epochs = mne_epochs(simulated.test, tmax=0.8)
    epochs.save(path := tmp_path / "test-epo.fif", fmt="double")
    recording = read(path)
    assert recording.header.span == (50, 201) and stimuli(recording) == list(map(str, epochs.events[:, 2]))
    np.testing.assert_allclose(recording.read(251, 502).T, epochs.get_data()[1])


@pytest.fixture
def raw():
    samples = np.random.default_rng(0).normal(0, 1e-5, (2, 1000))
    raw = mne.io.RawArray(samples, mne.create_info(["O1", "O2"], 100, "eeg"), first_samp=700, verbose="error")
    return raw.set_annotations(mne.Annotations([1, 3, 5, 7], 0, ["face", "house", "house", "face"]))


def test_a_raw_reads_as_its_file_does(raw, tmp_path):
    raw.save(path := tmp_path / "a_raw.fif", fmt="double", verbose="error")
    from_object, from_file = read_recordings([raw, path])
    assert [event[:2] for event in from_object.events] == [(100, "face"), (300, "house"), (500, "house"), (700, "face")]
    assert from_object.events == from_file.events
    np.testing.assert_array_equal(from_object.read(0, 1000), from_file.read(0, 1000))


def test_epochs_come_in_the_order_in_which_they_were_recorded(raw):
    epochs = mne.Epochs(raw, tmin=0, tmax=0.49, baseline=None, verbose="error")
    (recording,) = read_recordings(epochs[[0, 3, 1, 2]])
    assert [event.text for event in recording.events] == ["face", "house", "house", "face"]
    np.testing.assert_array_equal(recording.read(50, 100).T, raw.get_data(start=300, stop=350))


@pytest.mark.parametrize("given", [None, 3, np.zeros((2, 100)), [np.zeros((2, 100))], {"a.fif": 1}, [["a.fif"]], b"a"])
def test_anything_else_is_refused_with_the_fix(given):
    with pytest.raises(InputError, match="RawArray"):
        list(read_recordings(given))


@pytest.mark.parametrize(
    ("path", "session"),
    [
        ("/study/sub-01/ses-02/eeg/run.edf", "sub-01/ses-02"),
        ("/study/sub-01/ses-02/run1_raw.fif.gz", "sub-01/ses-02"),
        ("/study/sub-01/eeg/sub-01_task-faces_eeg.vhdr", "sub-01"),
        ("/downloads/sub-P7_ses-pre_task-faces_eeg.xdf", "sub-P7/ses-pre"),
        ("/study/anna/ses-01/run.edf", "anna/ses-01"),
        ("/study/classes-1/run.edf", None),
    ],
)
def test_the_session_is_found_in_names_and_folders(path, session):
    assert session_of(Path(path)) == session
