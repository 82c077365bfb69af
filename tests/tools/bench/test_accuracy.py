"""The accuracy benchmark, on a small simulated study."""

import json
from itertools import pairwise

import numpy as np
import pytest
from scripted import Participant, as_raw

from cogstream.stream.errors import InputError
from cogstream.tools.bench import accuracy, peers
from cogstream.tools.bench.accuracy import ACROSS_DAYS, ACROSS_PEOPLE, WITHIN_A_DAY, read_sessions, splits_of

RUNS = {"sub-01/ses-01": (200, 60), "sub-01/ses-02": (200, 60), "sub-02/ses-01": (330,)}


def write(folder, runs):
    person = Participant(2)
    for session, lengths in runs.items():
        (folder / session).mkdir(parents=True)
        for number, n_trials in enumerate(lengths):
            as_raw(person.watch(person.classes(n_trials))).save(folder / session / f"run{number}_raw.fif")
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("study"), RUNS)


@pytest.fixture(scope="module")
def sessions(folder):
    return read_sessions(folder)


def trials(runs):
    return {(run.recording.session, run.recording.header.name, sample) for run in runs for sample in run.samples}


@pytest.mark.parametrize("setting", [WITHIN_A_DAY, ACROSS_DAYS, ACROSS_PEOPLE])
def test_a_split_has_the_size_asked_for_and_tests_on_nothing_that_trains(sessions, setting):
    splits = list(splits_of(sessions, setting, 90))
    assert len({split.session for split in splits}) == (2 if setting == ACROSS_DAYS else 3)
    for split in splits:
        assert len(trials(split.own)) == 90 and not trials(split.test) & trials(split.own + split.earlier)
        same_person = {run.recording.subject == split.session[:6] for run in split.earlier}
        assert same_person == {WITHIN_A_DAY: set(), ACROSS_DAYS: {True}, ACROSS_PEOPLE: {False}}[setting]
        for run in split.own + split.test:
            assert [event.sample for event in run.recording.events] == run.samples.tolist()


def test_a_session_of_one_file_is_cut_into_runs_that_share_no_sample(sessions):
    runs = sessions["sub-02/ses-01"]
    assert [later.samples[0] - earlier.samples[-1] for earlier, later in pairwise(runs)] == [
        200,
        200,
    ]


def test_every_method_finds_the_response(folder, sessions, monkeypatch):
    monkeypatch.setattr(accuracy, "SIZES", {ACROSS_DAYS: (90,)})
    monkeypatch.setattr(peers, "EEGNET_STEPS", 40)
    monkeypatch.setattr(accuracy, "read_sessions", lambda _: sessions)
    monkeypatch.setattr(accuracy, "REPEATS", 1)
    (row,) = accuracy.compare(folder)
    assert list(row.aucs) == ["live", "LDA", "xDAWN", "EEGNet"] and min(row.means.values()) > 0.75
    assert row.lead == pytest.approx(row.means["live"] - max(np.mean(row.aucs[m]) for m in list(row.aucs)[1:]))
    assert len(row.line()) == len(row.heading().partition("\n")[0])
    assert set(json.loads(row.json())["sessions"]) == {"sub-01/ses-01", "sub-01/ses-02"}


@pytest.mark.parametrize("setting", [WITHIN_A_DAY, ACROSS_PEOPLE])
def test_a_session_is_calibrated_from_each_of_its_runs_in_turn(sessions, setting):
    splits = [split for split in splits_of(sessions, setting, 90) if split.session == "sub-02/ses-01"]
    assert [split.own[0].samples[0] for split in splits] == [run.samples[0] for run in sessions["sub-02/ses-01"]]


def test_the_error_of_a_lead_counts_sessions_and_not_their_splits(sessions, monkeypatch):
    live, (split, *_) = iter([0.7, 0.9, 0.6, 0.6]), splits_of(sessions, WITHIN_A_DAY, 90)
    monkeypatch.setattr(accuracy, "_fit", lambda *_: None)
    monkeypatch.setattr(accuracy, "_test", lambda *_: {"live": [next(live)] * 11, "LDA": [0.5] * 11, "x": [0.7] * 11})
    row = accuracy.measure(WITHIN_A_DAY, 90, [split._replace(session=name) for name in "aabb"], {})
    assert (row.lead, row.lead_error) == pytest.approx((0, 0.1))


def test_the_jackknife_gives_the_spread_of_an_auc():
    rng, aucs = np.random.default_rng(0), []
    for _ in range(20):
        truth = (rng.random((300, 1)) < 0.3) == [False, True]
        aucs.append(accuracy._aucs(truth + rng.normal(size=truth.shape), truth))
    errors = np.sqrt(9 * np.var(np.array(aucs)[:, 1:], axis=1))
    assert errors.mean() == pytest.approx(np.std(np.array(aucs)[:, 0]), rel=0.35)


def test_on_a_real_speller_the_default_is_no_worse_than_the_classical_methods(data, monkeypatch):
    monkeypatch.delitem(peers.PEERS, "EEGNet")
    split = next(splits_of(read_sessions(data / "speller/sub-09"), WITHIN_A_DAY, 720))
    row = accuracy.measure(WITHIN_A_DAY, 720, [split], {})
    assert row.lead > -0.02 and 0.003 < row.lead_error < 0.06
    assert set(split.test[0].labels) == {"attended", "ignored"}


def test_recordings_that_are_too_short_are_refused(tmp_path):
    with pytest.raises(InputError, match="90 trials to learn from and another run"):
        accuracy.compare(write(tmp_path, {"sub-01": (40, 40)}))
