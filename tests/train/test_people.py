"""Many people in one training."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from cohort import Relative, answers, auc_of, renamed, top1_of
from live import invoke
from mne.decoding import Vectorizer
from scripted import altered, as_raw
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

from cogstream.decoder import load
from cogstream.decoder.model import Model
from cogstream.stream.errors import InputError
from cogstream.stream.readers import read_recordings
from cogstream.train import estimators, evaluate, fit, read_epochs
from cogstream.train.splits import Groups, split_trials

# The last one's responses are opposed to the others'.
PEOPLE = {f"sub-{k}": Relative(k, likeness) for k, likeness in enumerate((0.9, 0.9, 0.9, 0.9, -1.0), 1)}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The command's model of a BIDS folder, and what it printed."""
    folder = tmp_path_factory.mktemp("study")
    for (name, person), n_trials in zip(PEOPLE.items(), (60, 150, 150, 150, 80), strict=True):
        (eeg := folder / name / "ses-1/eeg").mkdir(parents=True)
        as_raw(person.run(n_trials)).save(eeg / f"{name}_ses-1_task-x_eeg.fif")
    printed = invoke("train", folder, "-o", folder / "model", "--no-validate")
    return Model.load(folder / "model"), printed


def test_people_are_found_held_out_whole_and_each_has_a_whitener(study):
    model, printed = study
    assert model.training["held_out"] == "people" and "their own for sub-1, sub-2" in printed
    assert list(model.people) == model.training["people"] == list(PEOPLE)
    assert {f"{name}/ses-1" for name in PEOPLE} < set(model.covariances)


def test_a_new_person_is_served_with_no_calibration(study):
    assert auc_of(study[0], Relative(20, 0.9).run(200, session="sub-20")) > 0.7


def test_a_known_person_gains_from_others_who_are_alike_and_loses_nothing_to_those_who_are_not(study):
    model, _ = study
    alike, opposed = (PEOPLE[name].run(200, session=f"{name}/ses-2") for name in ("sub-1", "sub-5"))
    assert auc_of(model, replace(opposed, session=None)) < 0.4 and auc_of(model, opposed) > 0.65
    assert auc_of(model, alike) > auc_of(fit(PEOPLE["sub-1"].run(60), validate=False), alike) + 0.03


def test_other_peoples_real_files_do_not_lower_a_persons_auc(data):
    own = list(read_recordings(data / "oddball-people/sub-01"))
    others = list(read_recordings(data / "oddball-people/sub-02"))
    alone, together = (evaluate(fit(own[:2] + more, validate=False), own[4]).auc.value for more in ([], others))
    assert together > alone - 0.01


def test_people_whose_markers_are_spelled_differently_are_refused():
    first, second = (Relative(k).run(60, session=f"sub-{k}") for k in (1, 2))
    with pytest.raises(InputError, match=r"sub-1 have the classes A, B, and those of sub-2 have 1, 2.*`start`"):
        fit([first, renamed(second, {"A": "1", "B": "2"})])


@pytest.mark.parametrize("n_folds", [1, 6])
@pytest.mark.parametrize("concepts", [None, torch.arange(1200) % 50])
def test_no_fold_fits_on_a_person_or_concept_that_it_holds_out(concepts, n_folds):
    people = torch.arange(1200) // 300
    split = split_trials(Groups(torch.arange(1200) // 100, people, concepts), n_folds)
    for groups in (people,) if concepts is None else (people, concepts):
        for fitted, held_out in split.folds:
            assert len(fitted) and len(held_out) and not torch.isin(groups[held_out], groups[fitted]).any()
    assert torch.isin(split.validation, split.held_out).all()


def test_a_large_picture_model_learns_from_the_people_that_it_held_out_and_stays_humble(monkeypatch):
    monkeypatch.setattr(estimators, "NETWORK_FROM", 100)
    first, second, new = (Relative(k, likeness=0.6, strength=1.5) for k in (1, 2, 3))
    (stimuli, responses), (gallery, tested) = first.pictures(150), first.pictures(20, first=1000)
    runs = [replace(p.watch(p.showing(responses, 3)), session=f"sub-{k}") for k, p in enumerate((first, second))]
    model = fit(runs, stimuli, prior="none", epochs=3)
    assert model.training["held_out"] == "people and concepts"
    assert top1_of(model, first.watch(first.showing(tested, 8)), gallery) > 0.25
    bins = evaluate(model, new.watch(new.showing(tested, 10)), gallery).calibration[-1].bins
    assert sum((each.p - each.accuracy) * each.n for each in bins) / sum(each.n for each in bins) < 0.1


def test_a_person_with_a_handful_of_trials_is_no_obstacle():
    model = fit([Relative(k).run(n, session=f"sub-{k}") for k, n in ((1, 80), (2, 4))], curve=True)
    assert list(model.people) == ["sub-1"]


def test_a_start_brings_the_experts_that_it_has_for_this_person(study):
    calibration = PEOPLE["sub-5"].run(100)
    known, unknown = (fit(replace(calibration, session=s), start=study[0], validate=False) for s in ("sub-5", "sub-9"))
    assert known.training["shares"]["model 1"] > 0 == unknown.training["shares"]["model 1"]


def test_an_expert_of_ones_own_is_fitted_for_each_person_and_named_once(tmp_path):
    def estimator():
        return make_pipeline(Vectorizer(), RidgeClassifier(1000))

    runs = [Relative(k).run(40, session=f"sub-{k}") for k in (1, 2)]
    (model := fit(runs, experts=estimator, validate=False)).save(tmp_path / "model")
    loaded, test = load(tmp_path / "model", experts=estimator).model, Relative(2).run(20, session="sub-2")
    assert np.array_equal(answers(loaded, test)[0], answers(model, test)[0])
    later = fit(Relative(3).run(60), start=tmp_path / "model", validate=False)
    assert not any("estimator" in member.name for member in later.blends[-1].members)


def test_decode_answers_by_a_person_s_own_experts_as_live_does():
    me = PEOPLE["sub-5"]
    model = fit([*(PEOPLE[name].run(80, session=name) for name in ("sub-1", "sub-2")), me.run(80)], validate=False)
    test = me.run(60)
    decoded = load(model).decode(read_epochs(as_raw(test)))
    np.testing.assert_allclose(decoded.scores, answers(model, test)[0], atol=1e-3)
    assert auc_of(model, test) > 0.65


def test_odd_gains_in_one_person_or_in_a_new_one_make_no_trial_unfamiliar():
    gains = np.logspace(-1, 3, 8)
    runs = [PEOPLE[name].run(100, session=name) for name in ("sub-1", "sub-2", "sub-3")]
    model = fit([altered(runs[0], lambda samples: samples * gains), *runs[1:]], validate=False)
    new = Relative(20, 0.9).run(200, session="sub-20")
    usual, odd = (evaluate(model, each) for each in (new, altered(new, lambda samples: 30 * samples)))
    assert (usual.unfamiliar, odd.unfamiliar) == (0, 20) and odd.auc.value > usual.auc.value - 0.05
