"""What MNE opens."""

import importlib.util

import mne
import numpy as np
import pytest
from labs import MICROVOLTS, NAMES, SFREQ, TIMES, TRIALS, as_raw, line, read, trials, write_brainvision
from scipy.io import savemat

from cogstream.stream.errors import InputError
from cogstream.stream.signal import Gap

BITS = {"STI001": 5 * (line() & 1), "STI002": 5 * (line() >> 1)}


@pytest.mark.parametrize(
    "lines",
    [
        BITS | {"STI101": line(), "STI201": np.roll(line(), 9)},
        BITS,
        {"TRIG1": 0 * TIMES, "TRIG2": line()},
        {"D": line()},
    ],
    ids=["single lines and their sum", "single lines", "one is silent", "only its type says so"],
)
def test_the_codes_are_found_among_several_trigger_lines(lines):
    assert trials(read(as_raw(lines))) == TRIALS


def test_of_two_lines_that_differ_none_is_guessed():
    raw = as_raw({"TRIG1": np.roll(line(), 50), "TRIG2": line()})
    with pytest.raises(InputError, match=r"TRIG1 has 21, TRIG2 has 21.*`markers`"):
        read(raw)
    assert trials(read(raw, markers="trig2")) == TRIALS


def test_a_line_in_microvolts_among_the_electrodes_is_found_even_if_it_pulses_once(tmp_path):
    values = np.where(TIMES == 0.5, 7, 0)
    recording = read(write_brainvision(tmp_path / "run.vhdr", extra={"Ch5": values}))
    assert (recording.header.eeg_names, trials(recording)) == (tuple(NAMES), [(50, "7")])


def test_a_note_does_not_hide_the_trigger_line_but_annotated_stimuli_do():
    noted = as_raw({"STI 014": line()})
    noted.annotations.append(3, 0, "door opened")
    assert trials(read(noted)) == TRIALS
    assert trials(read(as_raw({"STI 014": np.roll(line(), 9)}, annotated=True))) == TRIALS


def test_bad_spans_and_boundaries_are_gaps_and_a_word_is_not():
    raw = as_raw()
    raw.annotations.append([1, 4, 6, 8, 9], [2, 0.5, 5, 1, 1], ["BAD_cough", "bad blink", "boundary", "badger", "bad"])
    recording = read(raw)
    assert recording.gaps == [Gap(100, 300), Gap(400, 450), Gap(600, 600)]
    assert trials(recording, "bad.*") == [(800, "badger"), (900, "bad")]


def test_a_header_says_what_was_done_and_nothing_where_nothing_was(tmp_path):
    raw = as_raw()
    assert read(raw).header.notes() == "{}"
    raw.info["bads"] = ["Pz"]
    raw.filter(0.3, 30, method="iir").save(path := tmp_path / "run_raw.fif")
    header = read(path).header
    assert (header.highpass, header.lowpass, header.left_out) == (0.3, 30, {"Pz": "marked bad in the file"})


@pytest.mark.parametrize(
    ("electrodes", "dropped", "reference"),
    [("average", [], "average"), (["Cz"], [], "Cz"), (["Fz", "Oz"], [], "Fz+Oz"), (["Cz"], ["Cz"], "unknown")],
)
def test_a_new_reference_is_read_from_the_samples(electrodes, dropped, reference):
    raw = as_raw().set_eeg_reference(electrodes).drop_channels(dropped)
    assert read(raw).header.reference == reference


def test_channels_without_the_type_eeg_are_refused_with_the_fix():
    with pytest.raises(InputError, match=r"no EEG channels, only Fz \(its type is misc\).*type EEG"):
        read(mne.io.RawArray(MICROVOLTS.T, mne.create_info(NAMES, SFREQ)))


def test_markers_are_timed_by_a_photodiode_and_only_once():
    diode = np.roll(line(10) > 0, 4) + np.random.default_rng(0).normal(0, 0.01, len(TIMES))
    recording = read(as_raw({"light": diode}, "misc", annotated=True), onsets="light", delay_ms=20)
    assert (recording.header.onsets, recording.header.delay_ms) == ("light", 20)
    assert trials(recording) == [(sample + 6, code) for sample, code in TRIALS]
    assert trials(read(recording, onsets="light", delay_ms=20)) == trials(recording)


@pytest.mark.parametrize(
    ("kind", "text", "others"),
    [
        ("Event", "{}", []),
        ("Comment", "{}", []),
        ("Stimulus", "S  {}", [("Comment", "DC mode", 0), ("Comment", "CMS in range", 900), ("Time 0", "", 9)]),
    ],
)
def test_brainvision_marker_types(kind, text, others, tmp_path):
    marks = [(kind, text.format(code), sample) for sample, code in TRIALS]
    assert trials(read(write_brainvision(tmp_path / "run.vhdr", others + marks))) == TRIALS


def test_a_comment_among_stimuli_can_still_be_named(tmp_path):
    marks = [("Comment", "tone", 5), ("Stimulus", "S  1", 10), ("Stimulus", "S  2", 20)]
    recording = read(write_brainvision(tmp_path / "run.vhdr", marks))
    assert trials(recording, "tone") == trials(recording, "Comment/tone") == [(5, "tone")]


def write_paused_edf(path, pause_before, seconds):
    """EDF+D with records of one second, in steps of 0.1 µV."""
    n_signals, n_records = len(NAMES) + 1, len(TIMES) // SFREQ
    fields = [("0", 8), ("X", 80), ("X", 80), ("01.01.20", 8), ("00.00.00", 8), (256 * (n_signals + 1), 8)]
    fields += [("EDF+D", 44), (n_records, 8), (1, 8), (n_signals, 4)]
    fields += [(label, 16) for label in [*NAMES, "EDF Annotations"]]
    for field in [("", 80), ("uV", 8), (-3000, 8), (3000, 8), (-30000, 8), (30000, 8), ("", 80), (SFREQ, 8), ("", 32)]:
        fields += [field] * n_signals
    content = "".join(str(value).ljust(width) for value, width in fields).encode()
    for record, samples in enumerate(np.split(MICROVOLTS, n_records)):
        late = seconds if record >= pause_before else 0
        lists = [f"+{record + late}\x14\x14"]
        lists += [f"+{at / SFREQ + late:.2f}\x14{code}\x14" for at, code in TRIALS if at // SFREQ == record]
        content += np.rint(samples.T * 10).astype("<i2").tobytes() + "\0".join(lists).encode().ljust(2 * SFREQ, b"\0")
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("seconds", [0.5, 600])
def test_markers_after_a_pause_in_an_edf_file_keep_their_samples(seconds, tmp_path):
    recording = read(write_paused_edf(tmp_path / "run.edf", 12, seconds))
    assert (trials(recording), recording.gaps) == (TRIALS, [Gap(1200, 1200)])


@pytest.mark.parametrize(
    ("name", "content", "package"),
    [
        ("run.mff", None, "mffpy"),
        ("run.cdt", bytes(512), "curryreader"),
        ("run.cnt", b"RIFF" + bytes(2000), "antio"),
        ("run.set", b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM", "pymatreader"),
    ],
    ids=["mff", "curry", "ant", "matlab"],
)
def test_a_missing_reader_package_is_named(name, content, package, tmp_path):
    if importlib.util.find_spec(package):
        pytest.skip(f"{package} is installed")
    path = tmp_path / name
    path.mkdir() if content is None else path.write_bytes(content)
    with pytest.raises(InputError, match=f"pip install {package}"):
        read(path)


def test_markers_outside_latin_1_survive_a_fif_file(tmp_path):
    texts = ["顔", "дом", "é&#65;"]
    raw = as_raw({}).set_annotations(mne.Annotations([1, 2, 3], 0, texts))
    raw.save(tmp_path / "a_raw.fif")
    for given in (tmp_path / "a_raw.fif", mne.Epochs(mne.io.read_raw(tmp_path / "a_raw.fif"))):
        assert [event.text for event in read(given).events] == texts


def write_edf(path, extra=None, n_records=None):
    """Records of one second, in steps of 0.03 µV. The rate of each `extra` signal follows from its length."""
    signals, n_whole = dict(zip(NAMES, MICROVOLTS.T, strict=True)) | (extra or {}), len(TIMES) // SFREQ
    fields = [("0", 8), ("X", 160), ("01.01.20", 8), ("00.00.00", 8), (256 * (len(signals) + 1), 8), ("", 44)]
    fields += [(n_records or n_whole, 8), (1, 8), (len(signals), 4), *((label, 16) for label in signals)]
    for field in [("", 80), ("uV", 8), (-1000, 8), (1000, 8), (-32767, 8), (32767, 8), ("", 80)]:
        fields += [field] * len(signals)
    fields += [*((len(values) // n_whole, 8) for values in signals.values()), ("", 32 * len(signals))]
    records = np.hstack([np.rint(values * 32.767).reshape(n_whole, -1) for values in signals.values()])
    path.write_bytes(
        "".join(str(value).ljust(width) for value, width in fields).encode() + records.astype("<i2").tobytes()
    )
    return path


@pytest.mark.parametrize("n_records", [None, -1])
def test_a_scaled_trigger_keeps_its_codes_and_an_unknown_length_is_whole(n_records, tmp_path):
    assert trials(read(write_edf(tmp_path / "run.edf", {"Trigger": line()}, n_records))) == TRIALS


def test_an_edf_with_a_faster_channel_is_read_rightly_in_pieces(tmp_path):
    recording = read(write_edf(tmp_path / "run.edf", {"Trigger": line(), "EMG": np.zeros(2 * len(TIMES))}))
    samples = np.concatenate([block.samples for block in recording.blocks(77)])
    np.testing.assert_allclose(1e6 * samples[::2, : len(NAMES)], MICROVOLTS, atol=0.05)
    assert trials(recording) == [(2 * sample, code) for sample, code in TRIALS]


def test_only_a_file_that_is_too_small_is_called_cut_short(tmp_path):
    with pytest.raises(InputError, match="cut short: it has 30 of its 31 records"):
        read(write_edf(tmp_path / "run.edf", n_records=31))
    with pytest.raises(InputError, match="cut short"):
        read(write_brainvision(tmp_path / "run.vhdr", [("Stimulus", "S  1", at) for at in (5, 4000, 5000)]))
    savemat(tmp_path / "run.mat", {"eeg": MICROVOLTS})
    (tmp_path / "run.gdf").write_bytes(b"GDF 9.99" + bytes(999))
    mne.Epochs(as_raw().set_annotations(mne.Annotations([1, 2], 0, ["顔", "дом"]))).save(tmp_path / "run-epo.fif")
    for name, advice in {"run.mat": "RawArray", "run.gdf": "RawArray", "run-epo.fif": "event names"}.items():
        with pytest.raises(InputError, match=advice) as refusal:
            read(tmp_path / name)
        assert "cut short" not in str(refusal.value)


def test_a_files_electrode_positions_are_kept():
    raw = as_raw({"STI 014": line()})
    assert read(raw).header.positions == {}
    positions = read(raw.set_montage("easycap-M1"), channels="AFz").header.positions
    assert list(positions) == ["AFz", *NAMES[1:]]
    np.testing.assert_allclose(positions["Oz"], raw.get_montage().get_positions()["ch_pos"]["Oz"])
