import numpy as np
import pytest
from labs import MICROVOLTS, NAMES, SFREQ, TRIALS, read, trials, write_brainvision

from cogstream.stream.errors import InputError
from cogstream.stream.readers import read_recordings
from cogstream.stream.readers.things import CHANNELS
from cogstream.stream.signal import Gap

HEADER = "onset\tduration\ttrial_type\tvalue"
STEM = "sub-01/ses-01/eeg/sub-01_ses-01_task-faces_run-1"


def rows(pattern="{onset}\t0\t{code}\t{code}"):
    return [pattern.format(onset=sample / SFREQ, code=code) for sample, code in TRIALS]


def study(root, lines, table=f"{STEM}_events.tsv", extra=None):
    path = write_brainvision(root / f"{STEM}_eeg.vhdr", extra=extra)
    (root / table).write_bytes("\n".join(lines).encode())
    return path


@pytest.mark.parametrize(
    "lines",
    [
        [HEADER, *rows("{onset}\tn/a\tn/a\t{code}")],
        [HEADER, *rows("{onset}\t0\tstimulus\t{code}"), *rows("{onset}\t0\tresponse\t201")],
        [HEADER, *rows("{onset}\t0\tn/a\t{code}"), *rows("{onset}\t0\tresponse\t201")],
        [HEADER, *rows(), "n/a\t0\tresponse\t201", "3\t0\tn/a\t77", "4\t0\tn/a\tn/a"],
        [HEADER, *rows()[1:], "1.5\t0\tn/a\t1"],
        [HEADER + "\tnote", rows()[0] + '\t"looked away', *rows()[1:-1], rows()[-1] + '\t5"'],
        [HEADER, '1.5\t0\t"1\t1', *rows()[1:]],
        ['"onset"\t"trial_type"', *rows('{onset}\t"{code}"')],
        ["\ufeff Onset \tTRIAL_TYPE\r", *rows(" {onset}\t {code} \r"), "\t\r", ""],
        [HEADER, *(row.replace(".", ",") for row in rows())],
    ],
    ids=[
        "no types",
        "kinds",
        "some types",
        "other rows",
        "one type missing",
        "open quote",
        "stray quote",
        "quoted",
        "spreadsheet",
        "decimal commas",
    ],
)
def test_the_same_events_in_another_table(lines, tmp_path):
    assert trials(read(study(tmp_path, lines))) == TRIALS


def test_types_that_are_classes_win_over_values_and_a_lone_one_keeps_both(tmp_path):
    two = [HEADER, "1\t0\tface\t11", "2\t0\tface\t12", "3\t0\thouse\t21"]
    assert trials(read(study(tmp_path, two))) == [(100, "face"), (200, "face"), (300, "house")]
    assert trials(read(study(tmp_path, two[:3]))) == [(100, "face/11"), (200, "face/12")]


@pytest.mark.parametrize("onset", ["inf", "-inf", "1e300", "soon"])
def test_an_onset_that_is_no_number_is_refused_with_its_line(onset, tmp_path):
    with pytest.raises(InputError, match=f"Line 3 of .*events.tsv has the onset '{onset}'"):
        read(study(tmp_path, [HEADER, rows()[0], f"{onset}\t0\t1\t1"]))


def test_a_bad_span_in_the_table_is_a_gap(tmp_path):
    assert read(study(tmp_path, [HEADER, *rows(), "2\t1.5\tBAD_cough\tn/a"])).gaps == [Gap(200, 350)]


def test_the_nearest_table_that_applies_is_inherited(tmp_path):
    path = study(tmp_path, [HEADER, *rows()], "task-faces_events.tsv")
    for other in ("task-words_events.tsv", "sub-01/sub-01_task-faces_run-2_events.tsv", "sub-01/old_events.tsv"):
        (tmp_path / other).write_text(f"{HEADER}\n1\t0\twrong\t1")
    assert trials(read(path)) == TRIALS
    (tmp_path / "sub-01/sub-01_task-faces_events.tsv").write_text(f"{HEADER}\n1\t0\tnearer\t1")
    assert trials(read(path)) == [(100, "nearer")]


@pytest.mark.parametrize("cutoff", ["0.5", "0,5"])
def test_the_sidecars_give_types_bad_channels_filters_and_the_reference(cutoff, tmp_path):
    path = study(tmp_path, [HEADER, *rows()], extra={"Ch5": MICROVOLTS[:, 0]})
    described = [f"{name}\tEEG\t{'bad' if name == 'Fz' else 'good'}\t{cutoff}\t40\t50" for name in NAMES]
    lines = ["name\ttype\tstatus\tlow_cutoff\thigh_cutoff\tnotch", "Ch5\tMISC\tgood\tn/a\tn/a\tn/a", *described]
    (tmp_path / f"{STEM}_channels.tsv").write_text("\n".join(lines))
    (tmp_path / "task-faces_eeg.json").write_text('{"EEGReference": "Cz"}')
    header = read(path, channels="AFz").header
    assert (header.eeg_names, header.bads) == (("AFz", *NAMES[1:]), ("AFz",))
    assert (header.highpass, header.lowpass, header.notch, header.reference) == (0.5, 40, 50, "Cz")


def test_a_labs_own_training_task_on_the_stock_cap_is_not_things_eeg2(tmp_path):
    cap = {f"E{k}": np.roll(MICROVOLTS[:, 0], k) for k in range(len(NAMES), len(CHANNELS))}
    marks = [("Stimulus", f"S  {code}", sample) for sample, code in TRIALS]
    path = write_brainvision(tmp_path / "sub-01/ses-01/eeg/sub-01_ses-01_task-training_eeg.vhdr", marks, cap)
    recording = read(path, channels=",".join(CHANNELS))
    assert (trials(recording), recording.things) == (TRIALS, False)


def test_a_studys_folder_is_its_recordings_once_each_and_in_order(tmp_path):
    names = ["sub-01/eeg/sub-01_run-2_eeg.vhdr", "sub-01/eeg/sub-01_run-10_eeg.vhdr", "sub-02/ses-a/first.vhdr"]
    for name in [*names, "derivatives/sub-01/eeg/sub-01_run-2_eeg.vhdr"]:
        write_brainvision(tmp_path / name)
    recordings = list(read_recordings(tmp_path))
    assert [recording.header.name for recording in recordings] == [str(tmp_path / name) for name in names]
    assert [recording.subject for recording in recordings] == ["sub-01", "sub-01", "sub-02"]
