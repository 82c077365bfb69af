from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from cohort import Relative, answers, auc_of, renamed, top1_of, with_channels
from live import invoke
from scripted import NAMES, Participant, as_raw

from cogstream.decoder.model import Model
from cogstream.decoder.preprocessing.filters import Resampler
from cogstream.decoder.preprocessing.leakage import excerpt_of
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.readers import read_recordings
from cogstream.stream.timing.retiming import Timing
from cogstream.stream.timing.trials import TrialCutter
from cogstream.train import estimators, evaluate, fit

RELEASED = Path(__file__).parents[1] / "released/0.1.0"


def quickly(*arguments, **options):
    return fit(*arguments, validate=False, **options)


@pytest.fixture(scope="module")
def yesterday():
    return Relative(1).run(400)


@pytest.fixture(scope="module")
def start(yesterday):
    return quickly(yesterday)


@pytest.fixture(scope="module")
def today():
    """A short calibration, a test, and the model of that calibration alone."""
    person = Relative(2)
    calibration = person.run(60)
    return calibration, person.run(300), quickly(calibration)


@pytest.fixture(scope="module")
def real_start(data):
    return quickly([renamed(run, {"standard": "1", "target": "2"}) for run in read_recordings(data / "oddball")])


def test_another_day_helps_a_short_real_calibration(data):
    """The source's markers are `standard` and `target`, and today's are 1 and 2."""
    first, *others = read_recordings(data / "oddball-people/sub-01/ses-02")
    first, earlier = replace(first, events=first.events[:100]), quickly(sorted((data / "oddball").iterdir())[:4])
    alone, helped = (evaluate(quickly(first, start=start), others[:2]).auc.value for start in (None, earlier))
    assert helped > alone + 0.01


def test_a_model_that_has_served_new_people_is_believed_after_a_few_flashes(data):
    others = quickly([data / f"speller/{name}" for name in ("sub-07", "sub-08", "sub-10")])
    first, second = read_recordings(data / "speller/sub-05")
    first = replace(first, events=first.events[:95])
    alone, helped = (evaluate(quickly(first, start=start), second).auc.value for start in (None, others))
    assert helped > alone + 0.03


def test_the_command_writes_one_file_that_is_better_and_knows_every_trial(start, yesterday, today, tmp_path):
    calibration, test, alone = today
    start.save(earlier := tmp_path / "earlier")
    quickly(Relative(9, likeness=0).run(60)).save(stranger := tmp_path / "stranger")
    as_raw(calibration).save(file := tmp_path / "run_raw.fif")
    printed = invoke("train", file, "-o", tmp_path / "new", "--from", earlier, "--from", stranger, "--no-validate")
    earlier.unlink()
    model = Model.load(tmp_path / "new")
    assert "% of the weight" in printed and "stranger has no weight" in printed
    assert model.training["from"] == ["earlier", "stranger"]
    assert auc_of(model, test) > auc_of(alone, test) + 0.04
    for seen in (replace(yesterday, events=yesterday.events[:60]), calibration):
        with pytest.raises(InputError, match="was trained on"):
            evaluate(model, seen)


def test_a_confident_start_that_is_wrong_changes_nothing(yesterday, today):
    calibration, test, alone = today
    wrong = quickly(renamed(yesterday, {"A": "B", "B": "A"}))
    assert np.array_equal(answers(quickly(calibration, start=wrong), test)[0], answers(alone, test)[0])


def test_a_model_that_worked_on_a_like_response_is_believed_sooner(start, today):
    calibration = replace(today[0], events=today[0].events[:32])
    inverted = replace(start, mean_response=start.mean_response._replace(wave=-start.mean_response.wave))
    at_chance = replace(start, accumulation=replace(start.accumulation, caution=0.1))
    like, *others = (
        quickly(calibration, start=each).training["shares"]["model 1"] for each in (start, inverted, at_chance)
    )
    assert like > others[0] == others[1]


def test_the_mean_response_is_stored_and_counts_for_every_like_day(start, today, tmp_path):
    quickly(today[0], start=start).save(tmp_path / "model")
    response = Model.load(tmp_path / "model").mean_response
    assert response.trials == pytest.approx(460, abs=5) and response.likeness(start.mean_response) == 1


@pytest.mark.parametrize("run", [0, 2, 4])
def test_a_minute_of_a_real_new_day_does_not_spoil_a_good_model(data, real_start, run):
    runs = list(read_recordings(data / "oddball-people/sub-01/ses-02"))
    calibration = runs.pop(run)
    helped = quickly(replace(calibration, events=calibration.events[:90]), start=real_start)
    assert evaluate(helped, runs).auc.value > evaluate(real_start, runs).auc.value - 0.02


def test_a_weak_start_does_not_drag_down_a_strong_calibration(start):
    person = Relative(3, likeness=0.5, strength=1.2)
    calibration, test = person.run(200), person.run(300)
    alone, helped = (quickly(calibration, start=each) for each in (None, start))
    assert helped.training["shares"]["model 1"] > 0 and auc_of(helped, test) > auc_of(alone, test) - 0.015


def test_channels_are_matched_by_name(start, today):
    calibration, test, _ = today
    same = quickly(calibration, start=start)
    turned = [with_channels(each, NAMES[::-1], str.upper) for each in (calibration, test)]
    assert auc_of(quickly(turned[0], start=start), turned[1]) == pytest.approx(auc_of(same, test), abs=0.005)
    fewer = [with_channels(each, NAMES[:1:-1]) for each in (calibration, test)]
    assert auc_of(quickly(fewer[0], start=start), fewer[1]) > auc_of(quickly(fewer[0]), fewer[1]) + 0.03


def test_the_trials_of_a_start_with_other_channels_stay_known(start, yesterday, today, tmp_path):
    seen, fewer = replace(yesterday, events=yesterday.events[:60]), NAMES[:3]
    quickly(with_channels(today[0], fewer), start=[start, start]).save(tmp_path / "model")
    assert [len(each.prints) for each in Model.load(tmp_path / "model").inherited] == [len(start.fingerprints)]
    with pytest.raises(InputError, match="was trained on"):
        evaluate(tmp_path / "model", seen)
    with pytest.raises(InputError, match="model was trained on 60 of these"):
        quickly(seen, start=tmp_path / "model")


def test_a_released_model_is_a_start_and_its_trials_stay_known():
    released = Model.load(RELEASED / "classes.safetensors")
    names = dict(zip("AB", released.stimuli.ids, strict=False))
    seen, new = (renamed(Relative(k).run(40), names) for k in (1, 2))
    contract = replace(released.contract, ch_names=NAMES[: len(released.contract.ch_names)])
    resampler = Resampler(contract, seen.header)
    cuts = TrialCutter(None, {}).read(seen, resampler.shape, Timing())
    prints = [excerpt_of(resampler.resample(-1, cut.samples), contract, None).values for cut in cuts if cut.final]
    model = quickly(new, start=replace(released, contract=contract, fingerprints=np.stack(prints)))
    with pytest.raises(InputError, match="was trained on"):
        evaluate(model, seen)


def test_classes_are_matched_by_name_and_a_new_one_is_learned():
    earlier = quickly(renamed(Relative(1).run(400, (0.25,) * 4), {"A": "X"}))
    person = Relative(2)
    calibration, test = person.run(75, (0.33, 0.33, 0.34)), person.run(300, (0.33, 0.33, 0.34))
    assert top1_of(quickly(calibration, start=earlier), test) > top1_of(quickly(calibration), test)
    with pytest.raises(InputError, match=r"knows the classes B, C, D, X, and these recordings have A, B, Y"):
        quickly(renamed(calibration, {"C": "Y"}), start=earlier)


def test_an_attention_model_starts_from_another():
    first, second = (Relative(seed, strength=1.2) for seed in (1, 2))
    earlier = quickly(first.watch(first.attention(12, 4)))
    calibration, test = (second.watch(second.attention(n, 4)) for n in (3, 8))
    alone, helped = (quickly(calibration, start=start) for start in (None, earlier))
    assert helped.attention and evaluate(helped, test).auc.value > evaluate(alone, test).auc.value + 0.03


def test_a_chain_of_days_stops_growing_and_keeps_what_it_learned(start, yesterday, today):
    model = start
    for day in range(4):
        model = quickly(Relative(10 + day).run(80), start=model)
    assert len(model.blends[-1].members) <= 6  # of the fifteen that were fitted
    assert auc_of(model, today[1]) > auc_of(quickly(Relative(13).run(80)), today[1]) + 0.05  # the last day alone
    with pytest.raises(InputError, match="was trained on"):
        evaluate(model, replace(yesterday, events=yesterday.events[:60]))


def test_a_picture_model_helps_and_its_pictures_are_not_new(monkeypatch, tmp_path):
    first, second = Relative(1, strength=1), Relative(2, likeness=0.8, strength=1)
    (old, shown), (new, responses), (gallery, tested) = (
        second.pictures(n, first=k) for n, k in ((150, 1), (50, 1000), (20, 2000))
    )
    with monkeypatch.context() as patch:
        patch.setattr(estimators, "NETWORK_FROM", 100)
        earlier = quickly(first.watch(first.showing(shown, 6)), old, prior="none", epochs=6)
    before = {name: tensor.clone() for name, tensor in earlier.shared.tensors().items()}
    calibration, test = second.watch(second.showing(responses, 2)), second.watch(second.showing(tested, 15))
    quickly(calibration, new, start=earlier, prior="none").save(tmp_path / "model")
    model = Model.load(tmp_path / "model")
    assert "earlier MLP" in [member.name for member in model.blends[-1].members]
    assert top1_of(model, test, gallery) > top1_of(quickly(calibration, new, prior="none"), test, gallery) + 0.04
    assert set(model.seen) == {*old.ids, *new.ids} and model.stimuli.ids == new.ids
    assert all(torch.equal(tensor, before[name]) for name, tensor in earlier.shared.tensors().items())
    with pytest.raises(InputError, match=r"do not suit model 1.*smell"):
        quickly(calibration, Stimuli(new.ids, new.concepts, {"smell": new.targets["image"]}), start=earlier)


def test_a_paper_network_is_trained_further_on_other_channels(tmp_path):
    first, second = (Relative(seed, strength=3) for seed in (1, 2))
    earlier = quickly(first.run(150), preset="paper", epochs=3)
    calibration, test = (with_channels(second.run(n), NAMES[::-1]) for n in (70, 50))
    quickly(calibration, preset="paper", epochs=1, start=earlier).save(tmp_path / "model")
    model = Model.load(tmp_path / "model")
    assert model.training["shares"] == {"model 1": 1.0} and len(model.blends[0].members) == 1
    assert model.heavy and auc_of(model, test) > 0.8


def test_a_start_that_cannot_serve_is_refused_by_name(start, yesterday, today, tmp_path):
    calibration = today[0]
    start.save(path := tmp_path / "earlier")
    elsewhere = replace(calibration, header=replace(calibration.header, ch_names=tuple(f"E{k}" for k in range(8))))
    cases = [
        ("earlier was trained on .* of these trials", replace(yesterday, events=yesterday.events[:100]), {}),
        ("reads Fz, .* give none of them", elsewhere, {}),
        ("is a `live` model", calibration, {"preset": "paper"}),
        ("knows classes", calibration, {"stimuli": Participant().pictures(5)[0]}),
        ("given twice", calibration, {"start": [path, str(path)]}),
        ("no model at", calibration, {"start": tmp_path / "none"}),
        ("not int", calibration, {"start": 3}),
    ]
    for cause, recording, options in cases:
        with pytest.raises(InputError, match=cause):
            quickly(recording, **{"start": path, **options})


def test_a_source_s_delay_and_marks_are_inherited(start, today):
    def source(delay_ms, **marks):
        return replace(
            start, contract=replace(start.contract, timing=Timing(delay_ms)), training=start.training | marks
        )

    calibration = replace(today[0], header=replace(today[0].header, simulated=False))
    model = quickly(calibration, start=source(30, verdict="confounded"))
    assert model.contract.timing.delay_ms == 30 and repr(model).endswith("simulated, confounded>")
    assert quickly(calibration, start=[source(30), source(60)], delay_ms=10).contract.timing.delay_ms == 10
    with pytest.raises(InputError, match="differ in their timing"):
        quickly(calibration, start=[source(30), source(60)])
