import numpy as np
import pytest
from labs import MICROVOLTS, NAMES, SFREQ, TIMES, TRIALS, line, microvolts, read, trials

from cogstream.stream.errors import InputError
from cogstream.stream.signal import Gap


def muse_table(marker="{}", stamps=1.7e9 + TIMES):
    rows = [["timestamps", *NAMES, "Right AUX", "Marker0"]]
    for stamp, sample, code in zip(stamps, MICROVOLTS, line(1), strict=True):
        rows.append([f"{stamp:.3f}", *(f"{value:.3f}" for value in sample), "0", marker.format(code) if code else "0"])
    return "".join(",".join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        muse_table(),
        muse_table("S {}"),
        "\ufeff" + muse_table().replace(",", ";").replace(".", ","),
        muse_table() + "17",
        muse_table(stamps=1000 * (1.7e9 + TIMES)).replace("\n", ",checked\n"),
    ],
    ids=["numbers", "text", "spreadsheet", "killed", "milliseconds and remarks"],
)
def test_a_muse_table(text, tmp_path):
    (path := tmp_path / "run.csv").write_text(text, "utf-8")
    recording = read(path)
    assert (recording.header.sfreq, recording.header.eeg_names) == (SFREQ, tuple(NAMES))
    assert (trials(recording), recording.gaps) == (TRIALS, [])
    np.testing.assert_allclose(microvolts(recording), MICROVOLTS, atol=1e-3)


def test_a_table_shows_its_lost_samples_and_names_its_wrong_cell(tmp_path):
    (path := tmp_path / "run.csv").write_text(muse_table(stamps=TIMES + 0.12 * (TIMES >= 10)))
    assert read(path).gaps == [Gap(1000, 1000)]
    path.write_text(muse_table().replace(f"{MICROVOLTS[0, 1]:.3f}", "#REF!", 1))
    with pytest.raises(InputError, match=r"Line 2 of .* '#REF!' for Cz"):
        read(path)


def write(path, columns, above="", delimiter=","):
    """`columns` are (name, values) pairs. NaN is an empty cell."""
    cells = [[name, *("" if value != value else f"{value:.3f}" for value in values)] for name, values in columns]
    path.write_text(above + "".join(delimiter.join(row) + "\n" for row in zip(*cells, strict=True)))
    return path


def electrodes(pattern="{}"):
    return [(pattern.format(name, k), MICROVOLTS[:, k]) for k, name in enumerate(NAMES)]


COUNT, SPARSE = np.arange(len(TIMES)), np.where(line(1), line(1), np.nan)
IDLE = [(name, 0 * TIMES) for name in ["Not Used", "Digital Channel 0 (D11)", "Not Used", "Analog Channel 0", "Other"]]
EXPORTS = {
    "OpenBCI.txt": (
        [
            ("Sample Index", COUNT % 256),
            *electrodes(" EXG Channel {1}"),
            *IDLE,
            ("Timestamp", 1.7e9 + TIMES[COUNT // 50 * 50 + 49]),
            ("Marker Channel", line(1)),
        ],
        "%OpenBCI Raw EXG Data\n%Sample Rate = 100 Hz\n",
    ),
    "Emotiv.csv": (
        [
            ("Timestamp", 1.7e9 + TIMES),
            ("EEG.Counter", COUNT % 128),
            *electrodes("EEG.{}"),
            ("MarkerValueInt", SPARSE),
            ("EEG.MarkerHardware", 0 * TIMES),
            ("POW.Fz.Theta", np.where(COUNT % 16, np.nan, TIMES)),
        ],
        "title:faces, start timestamp:1700000000, samples:3000\n",
    ),
    "BciPy.csv": (
        [("timestamp", COUNT + 1), *electrodes(), ("TRG", line()), ("lsl_timestamp", 900 + TIMES)],
        "daq_type,DSI\nsample_rate,100\n",
    ),
    "own.tsv": ([("Time (ms)", 1000 * TIMES), *electrodes(), ("trigger", SPARSE)], "", "\t"),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_each_makers_export(name, tmp_path):
    recording = read(write(tmp_path / name, *EXPORTS[name]))
    picks = [recording.header.ch_names.index(electrode) for electrode in recording.header.eeg_names]
    assert (recording.header.sfreq, trials(recording)) == (SFREQ, TRIALS)
    assert all(gap.start == 0 for gap in recording.gaps)
    np.testing.assert_allclose(1e6 * recording.read(0, len(TIMES))[:, picks], MICROVOLTS, atol=1e-3)


def test_a_marker_column_that_came_after_the_header(tmp_path):
    lines = muse_table().splitlines()
    (path := tmp_path / "run.csv").write_text("\n".join([*(row.rpartition(",")[0] for row in lines[:9]), *lines[9:]]))
    assert trials(read(path)) == TRIALS


def test_a_column_that_looks_like_codes_is_named_and_can_be_taken(tmp_path, caplog):
    path = write(tmp_path / "run.csv", [("time", TIMES), *electrodes(), ("Condition", SPARSE)])
    assert not read(path).events and "If Condition has the codes, give --markers" in caplog.text
    assert trials(read(path, markers="condition")) == TRIALS


@pytest.mark.parametrize("first", ["row", "timestamp"])
def test_a_table_without_times_is_refused_with_the_way_round(first, tmp_path):
    with pytest.raises(InputError, match=r"`time`.*RawArray"):
        read(write(tmp_path / "run.csv", [(first, COUNT), *electrodes()]))
