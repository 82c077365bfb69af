"""Questions of both kinds, and their decisions."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scripted import CANDIDATES, NAMES, SFREQ, Participant, altered, as_questions, decisions, messages, pushed

from cogstream.decoder import load
from cogstream.stream.readers import read_recordings
from cogstream.train import fit

ASK, END = ("cogstream/ask", None), ("cogstream/end", None)


@pytest.fixture(scope="module")
def attention():
    person = Participant(1.2)
    return load(fit(person.watch(person.attention(20, 6)), validate=False))


@pytest.fixture(scope="module")
def gallery():
    """Ten pictures that the model has not seen, and the responses to them."""
    return Participant(seed=1).pictures(10, first=900)


@pytest.fixture(scope="module")
def pictures(gallery):
    person = Participant(1.2)
    stimuli, responses = person.pictures(120)
    return load(fit(person.watch(person.showing(responses, 8)), stimuli, prior="none", validate=False), gallery[0])


@pytest.fixture
def person():
    """The participant of both models, with new noise."""
    person = Participant(1.2)
    person.rng = np.random.default_rng(7)
    return person


def finals(*arguments, **options):
    return [decision for decision in decisions(*arguments, **options) if decision.final]


def assert_sure_means_it(ended, n_questions):
    assert [decision.question for decision in ended] == list(range(n_questions))
    right = [decision.top[0].id == decision.cue for decision in ended if decision.sure]
    assert len(right) > n_questions / 4 and np.mean(right) >= 0.95


def test_the_attended_candidate_is_decided(attention, person):
    assert_sure_means_it(finals(attention, person.watch(person.attention(20, 6))), 20)


def test_the_picture_is_decided_though_no_marker_names_it(pictures, gallery, person):
    assert_sure_means_it(finals(pictures, person.watch(person.picture_questions(gallery[1], 30, 12))), 30)


def test_attending_to_nothing_is_seldom_sure(attention, person):
    ended = finals(attention, person.watch(person.attention(20, 5, attends=False)))
    assert sum(decision.sure for decision in ended) <= 1


def test_a_picture_outside_the_candidates_is_seldom_sure(pictures, gallery, person):
    others = {id_: response for id_, response in gallery[1].items() if id_ > "903"}
    script = [("cogstream/candidates/900+901+902+903", None), *person.picture_questions(others, 30, 15)]
    ended = finals(pictures, person.watch(script))
    assert sum(decision.sure for decision in ended) <= 2
    assert {choice.id for decision in ended for choice in decision.top} == {"900", "901", "902", "903"}


def test_a_decision_follows_each_answer_until_the_one_final(attention, person):
    found = messages(attention, person.watch(person.attention(1, 12)))
    steps = [m for m in found if m.topic == "decision"]
    assert [m.trials for m in steps] == list(range(1, len(steps) + 1)) and len(steps) < 72
    assert [(m.final, m.sure) for m in steps] == [(False, False)] * (len(steps) - 1) + [(True, True)]
    assert steps[-2].top[0].p < 0.95 <= steps[-1].top[0].p
    assert all(before.final for before, m in itertools.pairwise(found) if m.topic == "decision")
    assert sum(m.topic == "concepts" and m.final for m in found) == 72


def test_a_higher_confidence_takes_longer(attention, person):
    recording = person.watch(person.attention(3, 12))
    quick, slow = (sum(m.trials for m in finals(attention, recording, confidence=p)) for p in (0.6, 0.99))
    assert quick < slow


@pytest.mark.parametrize("kind", ["attention", "pictures"])
def test_the_cue_never_steers_an_answer(request, kind, gallery, person):
    script = person.attention(3, 4) if kind == "attention" else person.picture_questions(gallery[1], 3, 8)
    cued = person.watch(script)
    events = [e._replace(text=ASK[0]) if e.text.startswith(ASK[0]) else e for e in cued.events]
    decoder = request.getfixturevalue(kind)
    assert [m.top for m in messages(decoder, cued)] == [m.top for m in messages(decoder, replace(cued, events=events))]


def test_a_flashed_row_is_evidence_for_each_of_its_candidates(attention, person):
    lines = ["A+B+C", "D+E+F", "A+D", "B+E", "C+F"]
    order = np.concatenate([person.rng.permutation(lines) for _ in range(15)])
    flashes = [(str(line), 1.4 * np.eye(8)[0] * ("E" in line) + np.eye(8)[1]) for line in order]
    (ended,) = finals(attention, person.watch([("cogstream/ask#speller", None), *flashes]))
    assert (ended.top[0].id, ended.sure, ended.tag, ended.cue) == ("E", True, "speller", None)


@pytest.mark.parametrize("closing", [[END], [ASK], [("cogstream/new-session", None)], []])
def test_however_a_question_ends_it_has_one_final_with_the_trials_in_flight(attention, person, closing):
    recording = person.watch([ASK, ("A", None), ("B", None), *closing])
    for found in (
        decisions(attention, recording),
        pushed(attention.live(NAMES, SFREQ), recording, itertools.repeat(9)),
    ):
        first = [(m.trials, m.final, m.sure) for m in found if m.topic == "decision" and m.question == 0]
        assert first == [(1, False, False), (2, False, False), (2, True, False)]


def test_a_question_with_no_trials_is_not_sure_even_of_its_only_candidate(pictures, person):
    (ended,) = decisions(pictures, person.watch([("cogstream/candidates/900", None), ASK, END]), confidence=0.5)
    assert (ended.trials, ended.final, ended.sure) == (0, True, False)


@pytest.mark.parametrize("factor", [np.nan, 1000])
def test_dropped_and_unfamiliar_trials_are_no_evidence(attention, person, factor):
    recording = altered(person.watch(person.attention(1, 4)), lambda samples: factor * samples)
    (ended,) = finals(attention, recording)
    assert (ended.trials, ended.sure) == (0, False)
    assert len({choice.p for choice in ended.top}) == 1


def test_candidates_narrow_single_trials_with_p_right_for_their_number(pictures, gallery, person):
    script = []
    for _ in range(300):
        shown, other = person.rng.choice(list(gallery[1]), 2, replace=False)
        script += [(f"cogstream/candidates/{other}+{shown}", None), (str(shown), gallery[1][shown])]
    script += [("cogstream/candidates", None), ("900", None)]
    *pairs, lifted = (m for m in messages(pictures, person.watch(script)) if m.final)
    assert {(len(m.top), m.shown.among) for m in pairs} == {(2, 2)} and lifted.shown.among == 10
    accuracy = np.mean([m.shown.rank == 1 for m in pairs])
    assert np.mean([m.top[0].p for m in pairs]) == pytest.approx(accuracy, abs=0.07)


def test_an_unknown_candidate_is_reported_by_name(pictures, person):
    live = pictures.live(NAMES, SFREQ)
    found = pushed(
        live, person.watch([("cogstream/candidates/900+zebra+901", None), ("900", None)]), itertools.repeat(99)
    )
    assert {candidate.id for candidate in found[-1].top} == {"900", "901"}
    assert "These candidates are not in the gallery: zebra." in live.status().warnings


def test_a_real_oddball_dealt_into_questions_is_decided_early(data):
    training, test = read_recordings([data / f"invaders/half{half}_raw.fif" for half in (1, 2)])
    ended = finals(load(fit(as_questions(training, "target", 8), validate=False)), as_questions(test, "target", 8))
    assert_sure_means_it(ended, 8)
    assert np.median([decision.trials for decision in ended]) <= 4 * len(CANDIDATES)


def test_cues_that_are_not_borne_out_bring_a_warning_and_change_no_answer(attention, person):
    live = attention.live(NAMES, SFREQ)
    found = pushed(live, altered(person.watch(person.attention(5, 6)), np.negative), itertools.repeat(1000))
    assert any("polarity seems inverted" in warning for warning in live.status().warnings)
    assert not any("unreliable" in m.flags for m in found if m.topic == "concepts")


def test_attending_to_a_key_that_is_no_candidate_never_makes_its_neighbour_sure(attention, person):
    lines = ["A+B+C", "D+E+X", "A+D", "B+E", "C+X"]
    script = [("cogstream/candidates/A+B+C+D+E", None)]
    for _ in range(6):
        flashes = [line for _ in range(15) for line in person.rng.permutation(lines).tolist()]
        script += [
            ("cogstream/ask", None),
            *((line, 1.4 * np.eye(8)[0] * ("X" in line) + np.eye(8)[1]) for line in flashes),
        ]
    assert [decision.sure for decision in finals(attention, person.watch(script))] == [False] * 6
