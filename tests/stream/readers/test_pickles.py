import pickle
import tracemalloc

import numpy as np
import pytest

from cogstream.stream.errors import InputError
from cogstream.stream.readers import read_recordings
from cogstream.stream.readers.pickles import StoredArray, load_dict

EEG = np.random.default_rng(0).normal(size=(8, 50_000))


def write(path, content, protocol):
    with path.open("wb") as file:
        if protocol == "npy":
            np.save(file, content)
        else:
            pickle.dump(content, file, protocol)
    return path


@pytest.mark.parametrize("protocol", ["npy", 2, 3, 4, 5])
@pytest.mark.parametrize("eeg", [EEG, EEG.T, EEG.astype(">f4")], ids=["rows", "columns", "big-endian"])
def test_a_stored_array_reads_as_the_one_that_was_saved(tmp_path, eeg, protocol):
    path = write(tmp_path / "eeg.npy", {"eeg": eeg, "times": np.arange(3.0), "again": eeg}, protocol)
    whole, lazy = load_dict(path), load_dict(path, lazy=True)
    assert isinstance(whole["eeg"], np.ndarray) and lazy["times"].tolist() == [0, 1, 2]
    assert isinstance(lazy["eeg"], StoredArray) == (protocol != 2)  # which spells bytes as text
    for array in (whole["eeg"], lazy["eeg"], lazy["again"]):
        assert array.shape == eeg.shape
        np.testing.assert_array_equal(np.asarray(array), eeg)
        np.testing.assert_array_equal(array[2:5, 3:], eeg[2:5, 3:])


def test_a_large_array_inside_a_frame_is_read_whole(tmp_path):
    """Python 3.4 to 3.6 wrote them so."""
    opcodes = pickle.dumps({"eeg": EEG}, 3)[2:]
    frame = pickle.FRAME + len(opcodes).to_bytes(8, "little") + opcodes
    (path := tmp_path / "eeg.npy").write_bytes(pickle.PROTO + b"\x04" + frame)
    np.testing.assert_array_equal(load_dict(path, lazy=True)["eeg"], EEG)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("protocol", ["npy", 5])
def test_a_file_that_ends_within_its_array_is_cut_short(tmp_path, protocol, lazy):
    path = write(tmp_path / "eeg.npy", {"eeg": EEG}, protocol)
    path.write_bytes(path.read_bytes()[: EEG.nbytes // 2])
    with pytest.raises(InputError, match="cut short"):
        load_dict(path, lazy=lazy)


def test_bytes_are_never_taken_for_objects(tmp_path):
    class Pointers:
        def __reduce__(self):
            make, arguments, _ = EEG.__reduce__()
            return make, arguments, (1, EEG.shape, np.dtype(object), False, EEG.tobytes())

    with pytest.raises(InputError, match="damaged"):
        load_dict(write(tmp_path / "eeg.npy", {"eeg": Pointers()}, 4), lazy=True)


def test_a_raw_session_is_never_held_whole(simulated):
    next(iter(read_recordings([simulated.test], "test")))  # so that no import is counted
    tracemalloc.start()
    (recording,) = read_recordings([simulated.training], "train")
    n_read = sum(len(block.samples) for block in recording.blocks(1000))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert n_read == recording.n_samples and peak < simulated.training.stat().st_size / 2
