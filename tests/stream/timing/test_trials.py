"""Which markers open trials, and which trials are refused."""

import mne
import numpy as np
import pytest
from labs import TIMES, as_raw, read, run_example

from cogstream.stream.markers import ASK, CANDIDATES, declare
from cogstream.stream.recorder import Recorder
from cogstream.stream.signal import Block, Event, Gap, Header, Recording
from cogstream.stream.timing.epocher import Drop, Epoch
from cogstream.stream.timing.experiment import flashed
from cogstream.stream.timing.retiming import Timing
from cogstream.stream.timing.trials import EpochShape, TrialCutter

SHAPE = EpochShape([0], 10, [30])


def marked(*marks):
    events = [Event(sample, text, sample / 100) for sample, text in marks]
    return Recording(Header("amp", ("Oz",), 100), 1000, lambda start, stop: np.zeros((stop - start, 1)), events)


def outcomes(recording, **options):
    """Each trial's id, and the reason if it was dropped."""
    cuts = [cut for cut in TrialCutter(**options).read(recording, SHAPE, Timing()) if isinstance(cut, Epoch | Drop)]
    return [
        (cut.trial.marker.id, getattr(cut, "reason", None)) for cut in sorted(cuts, key=lambda cut: cut.trial.number)
    ]


def test_every_event_of_epochs_is_a_trial_unless_the_user_chooses():
    names = ["0", "stop", "catch", "bad"]
    events = np.array([[200 * code, 0, code] for code in range(1, 5)])
    recording = read(mne.Epochs(as_raw(), events, dict(zip(names, range(1, 5), strict=True))))
    assert outcomes(recording) == [(name, None) for name in names]
    assert outcomes(recording, events="stop") == [("stop", None)]


@pytest.mark.parametrize("stored", ["in memory", "by MNE", "by the recorder"])
def test_declared_candidates_are_stimuli_until_they_are_lifted(stored, tmp_path):
    keys = ["stop", "0", "#", " ", "+", "BAD", "boundary", "no\u00a0break"]
    texts = [declare([*keys, *(f"key{k}" for k in range(500))]), *keys, "bad+ +#", CANDIDATES, "stop"]
    raw = as_raw().set_annotations(mne.Annotations(1 + np.arange(len(texts)), 0, texts))
    recording = read(raw)
    if stored == "by MNE":
        raw.save(tmp_path / "run_raw.fif")
        recording = read(tmp_path / "run_raw.fif")
    elif stored == "by the recorder":
        recorder = Recorder(tmp_path / "run.vhdr")
        recorder.begin(recording.header)
        recorder.write(next(recording.blocks(recording.n_samples)))
        recorder.close()
        recording = read(recorder.paths)
    *singles, row = TrialCutter().read(recording, SHAPE, Timing())
    assert [flashed(cut.trial.marker) for cut in singles] == [(key,) for key in keys]
    assert (flashed(row.trial.marker), len(row.trial.candidates)) == (("bad", " ", "#"), len(keys) + 500)


def test_no_trial_is_answered_under_a_list_that_is_refused(caplog):
    marks = [(50, f"{CANDIDATES}/F#4+F#5"), (100, "F#4"), (200, f"{CANDIDATES}/F+G"), (300, "F")]
    assert outcomes(marked(*marks)) == [("F", "ambiguous"), ("F", None)]
    assert "'F#4'" in caplog.text


def test_stimuli_that_share_a_time_are_dropped_unless_chosen_or_flashed_in_a_question():
    marks = [(100, "a"), (200, "a"), (200, "rt"), (200, "b"), (201, "c"), (300, "b"), (300, "rt")]
    assert [reason for _, reason in outcomes(marked(*marks))] == [None, *["ambiguous"] * 3, None]
    assert outcomes(marked(*marks), events="a") == [("a", None)] * 2
    assert not any(reason for _, reason in outcomes(marked((5, declare("abc")), (9, ASK), *marks)))


def test_a_marker_on_every_frame_is_one_trial_and_twenty_stimuli_a_second_are_twenty():
    frames = [(100 + round(k * 100 / 60), "7") for k in (0, 1, 3, 4, 5)]
    assert outcomes(marked(*frames)) == [("7", None)]
    assert len(outcomes(marked(*((100 + 5 * k, "7") for k in range(20))))) == 20


def test_a_trial_that_reaches_back_before_a_restart_is_incomplete_and_no_gap():
    cutter, samples = TrialCutter(), np.zeros((100, 1))
    cutter.connect(marked().header, SHAPE, Timing())
    assert not [*cutter.push(Block(samples, gaps=[Gap(100, 100)])), *cutter.end("stalled")]
    first, second = cutter.push(Block(samples, [Event(105, "a", 1.05), Event(150, "b", 1.5)]))
    assert (first.reason, second.final) == ("incomplete", True)


def test_the_manual_turns_a_spellers_codes_into_questions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    codes = np.zeros(len(TIMES))
    codes[300::40][:60] = np.tile(np.arange(1, 13), 5)
    as_raw({"STI 014": codes}).crop(1).save("speller_raw.fif")
    run_example("speller_raw.fif")
    cuts = TrialCutter().read(read("questions_raw.fif"), SHAPE, Timing())
    trials = [cut.trial for cut in cuts if isinstance(cut, Epoch)]
    assert [trial.sample for trial in trials] == list(range(200, 2600, 40))
    attended = [
        (trial.question.cue, trial.number % 12 + 1) for trial in trials if trial.question.cue in flashed(trial.marker)
    ]
    assert attended[:4] == [("W", 5), ("W", 10), ("A", 1), ("A", 7)] and len(attended) == 10
    assert len(trials[0].candidates) == 36
