import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from wire import answer, decision, drop, status

from cogstream.stream.messages import Candidate, Counts, Pooled, Shown
from cogstream.tools.watch.tally import Rate, Tally


def tally_of(*messages, **options):
    tally = Tally(**options)
    for message in messages:
        tally.add(message)
    return tally


def two_way(shown, margin, names=("target", "standard")):
    """An answer in which the first of `names` leads the other by `margin`."""
    top = [Candidate(names[0], names[0], margin, 0.5), Candidate(names[1], names[1], 0.0, 0.5)]
    top.sort(key=lambda candidate: -candidate.score)
    return answer(marker=shown, rank=1 if top[0].id == shown else 2, top=top)


def test_only_final_single_trial_answers_count():
    pooled = Pooled(5, answer().top, ["cat"], [])
    uncounted = answer(final=False), answer(shown=None), drop()
    counted = answer(rank=5, pooled=pooled), answer(flags=["unfamiliar"]), answer(rank=6)
    score = tally_of(status(), *uncounted, *counted).score
    assert score.unfamiliar == 1
    assert (score.trials, [rate.accuracy for rate in score.rates]) == (3, [1 / 3, 2 / 3])


def test_chance_is_guessing_where_stimuli_come_equally_often():
    score = tally_of(status(), *(answer(marker=str(number)) for number in range(200))).score
    assert [rate.chance for rate in score.rates] == pytest.approx([0.005, 0.025])
    assert (score.majority, score.balanced, score.auc) == (None, None, None)


def test_no_accuracy_without_its_chance_and_no_top_5_of_two():
    assert tally_of(answer()).score.rates == []
    assert tally_of(status(gallery=2), answer(marker="a"), answer(marker="b")).score.rates == [Rate(1, 1.0, 0.5)]


@pytest.mark.parametrize("first_is_target", [True, False])
def test_an_oddball_is_scored_by_auc_and_balanced_accuracy(first_is_target):
    rng = np.random.default_rng(0)
    is_target = np.array([first_is_target] + [not first_is_target] + [True] * 15 + [False] * 83)
    margins = rng.normal(is_target - 1.5)
    answers = map(two_way, np.where(is_target, "target", "standard").tolist(), margins.tolist())
    tally = tally_of(status(gallery=2), *answers)
    assert tally.score.auc == pytest.approx(roc_auc_score(is_target, margins))
    assert tally.score.balanced.accuracy == pytest.approx(balanced_accuracy_score(is_target, margins > 0))
    assert (tally.score.balanced.chance, tally.score.rates[0].chance, tally.score.majority) == (0.5, 0.84, 0.84)
    assert "(chance 84.0%)" in tally.accuracy()


def test_changing_pairs_have_no_auc():
    answers = two_way("a", 1, "ab"), two_way("b", -1, "ab"), two_way("c", 1, "cd")
    assert tally_of(status(gallery=2), *answers[:2]).score.auc == 1
    assert tally_of(status(gallery=2), *answers).score.auc is None


def test_chance_follows_the_candidates_of_each_trial():
    answers = [answer(marker=f"p{k}", shown=Shown(f"p{k}", "", 1, among=2 if k % 2 else 10)) for k in range(40)]
    (rate,) = tally_of(status(gallery=10), *answers).score.rates
    assert rate.chance == pytest.approx(0.3)


def test_a_block_of_one_unnamed_picture_is_no_single_trial_result():
    cued = answer(marker="mystery", shown=Shown("cat", "cat", 1))
    assert [tally_of(status(classes=classes), cued).score.trials for classes in (False, True)] == [0, 1]


@pytest.mark.parametrize("cause", ["run", "session", "recording"])
def test_a_new_run_session_or_recording_starts_from_nothing(cause):
    envelope = {"run": "b" if cause == "run" else "a", "session": int(cause == "session")}
    earlier = status(run="a"), answer(run="a"), decision(p=0.99, run="a")
    tally = tally_of(*earlier, status(source=int(cause == "recording"), **envelope), answer(rank=2, **envelope))
    assert (tally.score.trials, tally.score.rates[0].accuracy, tally.questions["ended"]) == (1, 0, 0)
    assert (tally.since["cause"], tally.since["before"][:12]) == (cause, "top-1 100.0%")


def test_totals_start_afresh_with_a_recording_unless_the_tally_is_cumulative():
    messages = [
        status(counts=Counts(answered=10), drops={"gap": 2}),
        answer(),
        status(source=1, counts=Counts(answered=11), drops={"gap": 2}),
        status(source=1, counts=Counts(answered=15), drops={"gap": 2, "late": 1}),
    ]
    tally = tally_of(*messages)
    assert (tally.markers["answered"], tally.drops, tally.score.trials) == (4, {"late": 1}, 0)
    tally = tally_of(
        *messages, status(source=1, session=1, counts=Counts(answered=3)), answer(session=1), cumulative=True
    )
    assert (tally.markers["answered"], tally.drops, tally.score.trials) == (18, {"gap": 2, "late": 1}, 2)


def test_a_straggler_from_the_last_session_changes_nothing():
    assert tally_of(status(session=1), answer(session=1), answer(session=0), answer(session=1)).score.trials == 2


def test_only_sure_and_cued_questions_are_right_or_wrong():
    undecided = decision(cue="cat"), decision(cue="cat", final=True), decision(final=True, top=[])
    decided = decision(p=0.99), decision(p=0.99, cue="dog"), decision(best="007", p=0.99, cue="7")
    assert tally_of(*undecided, *decided).questions == {"ended": 5, "sure": 3, "cued": 2, "right": 1}
