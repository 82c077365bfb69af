from collections import Counter

import designs
import numpy as np
import pytest
from designs import as_runs, shuffled

from cogstream.stream.markers import StimulusFilter
from cogstream.stream.readers.bids import read_events
from cogstream.train.audit.design import Run, check_design, concept_of


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def failed(design):
    assert design.verdict == "confounded"
    assert design.advice
    return {check.name for check in design.checks if check.p < 0.001}


def verdicts(kinds):
    return Counter(check_design(designs.draw(kinds, seed), seed).verdict for seed in range(60))


def test_at_most_1_of_60_randomised_designs_are_confounded():
    found = verdicts(designs.HONEST)
    assert found["confounded"] <= 1
    assert found["sound"] >= 57


def test_none_of_60_blocked_designs_is_sound():
    found = verdicts(designs.BLOCKED)
    assert not found["sound"]
    assert found["confounded"] >= 58


def test_one_class_in_each_run_is_caught_even_without_an_order():
    runs = as_runs([["face"] * 40, ["house"] * 40] * 2)
    assert failed(check_design(runs)) >= {"labels against run"}
    assert failed(check_design([run._replace(ordered=False) for run in runs])) == {"labels against run"}


def test_classes_shared_out_among_runs_are_caught(rng):
    runs = as_runs([shuffled(rng, 10, 40) + 10 * run for run in range(4)])
    assert failed(check_design(runs)) == {"labels against run"}


@pytest.mark.parametrize("kind", designs.HONEST)
def test_runs_may_share_an_order_of_labels_that_come_often(kind, rng):
    assert check_design(as_runs([kind(rng, 2, 100)] * 3)).verdict == "sound"


@pytest.mark.parametrize(("n_labels", "n_trials"), [(10, 10), (100, 100), (40, 160)])
def test_runs_that_share_an_order_of_rare_labels_are_named(n_labels, n_trials, rng):
    shared, other = shuffled(rng, n_labels, n_trials), shuffled(rng, n_labels, n_trials)
    design = check_design(as_runs([shared, other, shared, shared]))
    assert "order of labels across runs" in failed(design)
    assert all("run0, run2, run3" in advice for advice in design.advice)


@pytest.mark.parametrize("cycle", ["ab", "aaaab", "abcdefghijkl"])
def test_a_fixed_cycle_is_caught_however_often_its_labels_come(cycle):
    assert failed(check_design(as_runs([list(cycle) * 100]))) == {"a sequence that repeats"}


def test_a_shared_order_is_caught_in_one_file_or_after_a_lost_marker(rng):
    order = shuffled(rng, 20, 100)
    assert failed(check_design(as_runs([np.tile(order, 3)]))) == {"a sequence that repeats"}
    assert failed(check_design(as_runs([order, order[1:]]))) == {"a sequence that repeats"}


def test_pictures_shown_once_are_judged_by_their_concepts(rng):
    pictures = [f"{concept}/{k}" for concept in ("dog", "cat", "car", "cup") for k in range(30)]
    assert failed(check_design(as_runs([pictures]))) == {"concepts against time in run"}
    by_run = as_runs([rng.permutation(pictures[:60]), rng.permutation(pictures[60:])])
    assert failed(check_design(by_run)) == {"concepts against run"}
    assert check_design(as_runs([rng.permutation(pictures)])).verdict == "sound"

    numbered = as_runs([range(120)])
    assert check_design(numbered).verdict == "inconclusive"
    concepts = {str(k): concept_of(picture) for k, picture in enumerate(pictures)}
    assert failed(check_design(numbered, concepts=concepts)) == {"concepts against time in run"}


def test_full_things_eeg2_passes_and_a_fault_planted_in_it_does_not(rng):
    runs = designs.things_training(rng)
    design = check_design(runs)
    assert (design.verdict, design.n_trials, design.n_labels) == ("sound", 66160, 16540)
    assert {"concepts against time in run", "concepts against run"} < {check.name for check in design.checks}

    last = list(runs[3].labels)
    last[:2000] = sorted(last[:2000], key=concept_of)  # 3% of all trials come concept by concept
    assert "concepts against time in run" in failed(check_design([*runs[:3], runs[3]._replace(labels=last)]))


def test_the_real_things_eeg2_tables_pass(data):
    runs, stimulus = [], StimulusFilter()
    for table in sorted((data / "things-eeg2").glob("*_events.tsv")):
        events = [event for event in read_events(table)[0] if stimulus(event.text)]
        runs.append(Run(table.name, [event.onset for event in events], [event.text for event in events]))
    assert [check_design(some).verdict for some in (runs[:1], runs[1:], runs)] == ["sound"] * 3


@pytest.mark.parametrize("orders", [[], [[]], [[1]], [[1], [2]], [[1] * 500], [[1, 2, 2, 1, 2, 1, 1, 2]]])
def test_too_little_is_inconclusive(orders):
    design = check_design(as_runs(orders))
    assert design.verdict == "inconclusive"
    assert design.advice


def test_trials_in_no_known_order_are_inconclusive(rng):
    design = check_design([as_runs([np.repeat([1, 2], 100)])[0]._replace(ordered=False)])
    assert design.verdict == "inconclusive"
    assert "order of the trials is lost in run0" in design.advice[0]


def test_the_order_is_that_of_the_times(rng):
    times = rng.permutation(200)
    assert check_design([Run("run", times, [str(t // 50) for t in times])]).verdict == "confounded"
