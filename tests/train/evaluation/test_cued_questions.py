from dataclasses import replace

import numpy as np
import pytest
from scripted import Participant, decisions

from cogstream.decoder import load
from cogstream.stream.signal import Gap
from cogstream.train import evaluate, fit
from cogstream.train.evaluation import metrics
from cogstream.train.report import summary


@pytest.fixture(scope="module")
def attention():
    """A person, and a model of their attention."""
    person = Participant(2)
    return person, fit(person.watch(person.attention(16, 4)), validate=False)


def test_the_decisions_are_serves_and_the_time_is_the_stimulis(attention):
    person, model = attention
    recording = person.watch(person.attention(12, 5))
    found = evaluate(model, recording, confidence=0.9).questions
    finals = [each for each in decisions(load(model), recording, confidence=0.9) if each.final]
    assert [(q.answer, q.sure, q.trials) for q in found.each] == [(d.top[0].id, d.sure, d.trials) for d in finals]
    assert found.undecided == pytest.approx(np.mean([not each.sure for each in finals]))
    assert found.undecided < 0.5
    assert found.when_sure.accuracy.value == np.mean([each.top[0].id == each.cue for each in finals])
    assert found.when_sure.seconds == pytest.approx(0.2 * (found.when_sure.trials - 1) + 0.7)
    assert [(row.repetitions, row.trials) for row in found.fixed] == [(k, 6 * k) for k in range(1, 6)]
    last = found.fixed[-1]
    assert last.bits_per_minute == pytest.approx(60 * metrics.wolpaw_bits(last.accuracy.value, 6) / 6.5)
    assert last.sure_by_then == pytest.approx(1 - found.undecided)
    assert found.when_sure.bits_per_minute > last.bits_per_minute


def test_a_fixed_number_answers_as_a_question_that_ends_there(attention):
    person, model = attention
    recording = person.watch(person.attention(12, 3), gain=0.4)
    found = evaluate(model, recording).questions
    standings = [each for each in decisions(load(model), recording, confidence=1 - 1e-12) if not each.final]
    for row in found.fixed:
        assert row.accuracy.value == np.mean([d.top[0].id == d.cue for d in standings if d.trials == row.trials])
    assert found.fixed[0].accuracy.value < found.fixed[-1].accuracy.value


def test_lost_trials_take_time_and_a_lost_question_is_wrong(attention):
    person, model = attention
    recording = person.watch(person.attention(3, 2))
    asks = [event.sample for event in recording.events if "ask" in event.text]
    found = evaluate(model, replace(recording, gaps=[Gap(asks[0], asks[1] - 30)])).questions
    lost = found.each[0]
    assert (lost.answer, lost.right, lost.sure, lost.trials) == (None, False, False, 12)
    assert found.fixed[-1].accuracy.value <= 2 / 3


def test_pauses_lower_the_rate(attention):
    person, model = attention
    script = [step for each in person.attention(4, 3) for step in [each] * (10 if each[0] == "cogstream/end" else 1)]
    found = evaluate(model, person.watch(script)).questions
    assert found.pause == pytest.approx(12 * 0.2 - 0.7)
    row = found.when_sure
    assert row.bits_per_minute_with_pauses == pytest.approx(row.bits_per_minute * row.seconds / (row.seconds + 1.7))


def test_picture_questions_and_cues_outside_the_candidates():
    person = Participant(3)
    (stimuli, responses), (gallery, new) = person.pictures(30), person.pictures(5, first=101)
    model = fit(person.watch(person.showing(responses, 4)), stimuli, prior="none", validate=False)
    outside = person.picture_questions({"999": np.zeros(8)}, 2, 4)
    result = evaluate(model, person.watch(person.picture_questions(new, 30, 4) + outside), gallery)
    found = result.questions
    assert (found.n, len(found.each), found.chance) == (30, 32, pytest.approx(0.2))
    assert [row.trials for row in found.fixed] == [1, 2, 3, 4]
    assert found.fixed[-1].accuracy.low > 0.4
    assert result.test_verdict != "confounded"
    assert any("In 2 more the cue was no candidate" in line for line in summary.sentences(result))
    assert "Questions (simulated participant)" in [table.title for table in summary.tables(result)]


def speller(person, n_letters, rounds):
    """A 3 × 3 grid. `rounds` says how many rounds of six flashes each letter gets."""
    flashes, script = ["A+B+C", "D+E+F", "G+H+I", "A+D+G", "B+E+H", "C+F+I"], []
    for cue, n_rounds in zip(person.rng.choice(list("ABCDEFGHI"), n_letters), rounds, strict=True):
        order = np.concatenate([person.rng.permutation(flashes) for _ in range(n_rounds)])
        script += [(f"cogstream/ask/{cue}", None)]
        script += [(str(flash), 1.4 * np.eye(8)[0] * (cue in flash) + np.eye(8)[1]) for flash in order]
    return script


def test_a_repetition_is_a_whole_round_and_rows_end_with_the_shortest_question(attention):
    person, model = attention
    found = evaluate(model, person.watch(speller(person, 4, [5, 2, 4, 5]))).questions
    assert [(row.repetitions, row.trials) for row in found.fixed] == [(1, 6), (2, 12)]
    assert [each.question for each in found.each] == [0, 1, 2, 3]


def test_an_undecided_question_is_neither_right_nor_wrong_and_earns_no_bits(attention):
    person, model = attention
    result = evaluate(model, person.watch(person.attention(8, 2), gain=0.6), confidence=0.9999)
    rule, n_sure = result.questions.when_sure, sum(each.sure for each in result.questions.each)
    assert rule.accuracy.value > 0.5 and n_sure < 4
    assert (rule.right, rule.wrong, rule.undecided) == (n_sure, 0, 8 - n_sure)
    assert rule.bits_per_minute == pytest.approx(60 * np.log2(6) * n_sure / 8 / rule.seconds)
    assert f"{n_sure} right, 0 wrong and {8 - n_sure} undecided" in summary.sentences(result)[1]
