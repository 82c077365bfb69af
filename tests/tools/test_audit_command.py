import json

import mne
import numpy as np
import pytest
from typer.testing import CliRunner

from cogstream.tools.cli import app
from cogstream.train.audit.classifiers import TITLES
from cogstream.train.audit.design import Run, check_design
from cogstream.train.audit.result import Audit, ClassifierScore, Control, ControlResults
from cogstream.train.report.text import show


def run(*arguments):
    return CliRunner().invoke(app, ["audit", *map(str, arguments)], catch_exceptions=False)


def test_real_eeg_labelled_by_tenth_shows_the_papers_pattern(data, tmp_path):
    raw = mne.io.read_raw_eeglab(data / "eeglab" / "eeglab_data.set", preload=True)
    onsets = np.arange(0.5, raw.times[-1] - 0.5, 0.5)
    raw.set_annotations(mne.Annotations(onsets, 0, [f"tenth{10 * t // raw.times[-1]:.0f}" for t in onsets]))
    raw.save(tmp_path / "blocks_raw.fif")
    done = run(tmp_path / "blocks_raw.fif", "--json", "--classifiers", "svm")
    result = json.loads(done.stdout)
    assert (done.exit_code, result["verdict"]) == (1, "confounded")
    scores = {c["labels"]: c["scores"][0] for c in result["controls"]["after_onset"] if not c["band_pass"]}
    assert scores["stimuli"]["accuracy"] > 2.5 * scores["stimuli"]["chance"]
    assert scores["randomised"]["p"] > 0.005


@pytest.mark.parametrize(("seeds", "code", "text"), [((0, 0), 1, "share an order"), ((0, 1), 0, "Verdict: sound")])
def test_runs_that_repeat_one_order_exit_1(tmp_path, seeds, code, text):
    paths = [tmp_path / f"run{k}_raw.fif" for k in range(2)]
    for k, seed in enumerate(seeds):
        raw = mne.io.RawArray(np.random.default_rng(k).normal(0, 1e-5, (2, 6200)), mne.create_info(2, 100, "eeg"))
        labels = np.random.default_rng(seed).permutation(list("abcdefghijkl") * 5)
        raw.set_annotations(mne.Annotations(np.arange(1, 61), 0, labels)).save(paths[k])
    done = run(*paths, "--classifiers", "knn")
    assert done.exit_code == code
    assert text in done.stdout


def test_a_narrow_terminal_loses_no_number_and_obeys_no_name(capsys, monkeypatch):
    for name, value in {"COLUMNS": "80", "FORCE_COLOR": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    design = check_design([Run("[red]x\x1b[2J", [0, 1], ["a", "b"], ordered=False)])
    scores = tuple(ClassifierScore(title, 0.9 + k / 100, 0.5, 0.001) for k, title in enumerate(TITLES.values()))
    control = Control("block numbers", "across subjects", False, 2, 50, False, scores)
    result = Audit(design.verdict, design, ControlResults(150, 4, (14, 71), (control,)), 0, False)
    show(*result.tables(), *result.notes)
    out = capsys.readouterr().out
    assert all(f"{score.accuracy:.1%}*" in out and score.classifier in out for score in scores)
    assert "[red]x" in out
    assert "\x1b[2J" not in out
    assert out.count("across subjects") > 1


def test_the_delay_and_the_onset_channel_move_the_windows(tmp_path):
    """Markers come 150 ms after the response starts, and a photodiode knows better."""
    rng = np.random.default_rng(0)
    labels, onsets = rng.permutation(np.arange(200) % 2), 200 + 150 * np.arange(200)
    samples = rng.normal(0, 1e-5, (3, onsets[-1] + 200)) * [[1], [1], [0.01]]
    for onset, label in zip(onsets, labels, strict=True):
        samples[label, onset + 2 : onset + 14] += 3e-5
        samples[2, onset : onset + 10] += 1e-3
    raw = mne.io.RawArray(samples, mne.create_info(["O1", "O2", "diode"], 100, ["eeg", "eeg", "misc"]))

    def is_decoded_before_onset(lag, *options):
        raw.set_annotations(mne.Annotations(onsets / 100 + lag, 0, labels + 1)).save(path, overwrite=True)
        result = json.loads(run(path, "--json", "--classifiers", "svm", *options).stdout)
        return result["controls"]["before_onset"]["scores"][0]["p"] < 0.005

    path = tmp_path / "late_raw.fif"
    assert is_decoded_before_onset(0.15)
    assert not is_decoded_before_onset(0.15, "--delay", -150)
    assert is_decoded_before_onset(0.04)
    assert not is_decoded_before_onset(0.04, "--onsets", "diode")
