import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from things import mne_epochs, write_preprocessed

from cogstream.decoder import load
from cogstream.decoder.model import Model
from cogstream.decoder.runtime.settings import Settings
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.readers import read_recordings
from cogstream.train import estimators, evaluate, fit, simulation
from cogstream.train.evaluation import metrics
from cogstream.train.evaluation.trials import Judged, examine
from cogstream.train.networks import info_nce
from cogstream.train.splits import Groups, TrainingSet, split_trials


@pytest.mark.parametrize("scale", [1, 100])
def test_the_loss_is_the_log_of_the_summed_positives_both_ways(scale):
    by_picture, shown = scale * torch.randn(4, 3, generator=torch.Generator().manual_seed(0)), [0, 0, 1, 2]
    logits = by_picture[:, shown].double()
    expected = sum(
        -math.log(sum(math.exp(m[i, j]) for j in range(4) if shown[i] == shown[j]) / m[i].exp().sum()) / 4
        for m in (logits, logits.T)
        for i in range(4)
    )
    assert float(info_nce(by_picture, torch.tensor(shown))) == pytest.approx(expected)


@pytest.mark.parametrize("n_folds", [1, 6])
def test_no_concept_is_both_fitted_and_held_out(n_folds):
    concepts = torch.arange(1000) % 50
    split = split_trials(Groups(0 * concepts, 0 * concepts, concepts), n_folds)
    for one, other in split.folds:
        assert len(one) and len(other) and not set(concepts[one].tolist()) & set(concepts[other].tolist())
    sets = TrainingSet([], concepts, {}, split, 100.0).repetitions(split.validation, 4, 50)
    assert all(len(set(each.tolist())) == 4 and len(set(concepts[each].tolist())) == 1 for each in sets)


def test_classes_are_validated_on_whole_runs_or_stretches_of_time():
    by_run, by_time = (split_trials(Groups(torch.arange(600) // size, torch.zeros(600)), 6) for size in (150, 600))
    assert sorted((int(held[0]), len(held)) for _, held in by_run.folds) == [(k, 150) for k in range(0, 600, 150)]
    assert all((held.diff() == 1).all() for _, held in by_time.folds)


@pytest.fixture(scope="module")
def narrow(simulated):
    """The training recording, cut to eight channels, on which the networks train in seconds."""
    (recording,) = read_recordings(simulated.training)
    names = ("O1", "Oz", "O2", "PO7", "PO8", "POz", "Pz", "Cz")
    samples = recording.read(0, recording.n_samples)[:, [recording.header.ch_names.index(name) for name in names]]
    return replace(
        recording,
        header=replace(recording.header, ch_names=names, auxiliary=(), triggers=()),
        read=lambda a, b: samples[a:b],
    )


def test_the_mlp_learns_with_a_layout_and_a_seed_repeats(simulated, narrow, monkeypatch, tmp_path):
    monkeypatch.setattr(estimators, "NETWORK_FROM", 100)
    spread = np.random.default_rng(0).normal(size=(32, 300)).astype(np.float32)
    stimuli, gallery = (
        Stimuli(s.ids, s.concepts, {"smell": s.targets["text"], "layout": s.targets["image"] @ spread})
        for s in map(Stimuli.load, (simulated.stimuli, simulated.gallery))
    )
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        fit(narrow, stimuli, epochs=4, seed=seed, validate=False).save(tmp_path / name)
    first, again, other = (Model.load(tmp_path / name) for name in "abc")
    assert torch.equal(first.blends[1].heads.weight, again.blends[1].heads.weight) and first.fusions == again.fusions
    assert first.fusions != other.fusions
    assert (
        "MLP" in first.training["blend"][1]
        and first.adapters.ranks == [0, 256]
        and first.priors.modalities == ("smell",)
    )
    assert evaluate(first, simulated.test, gallery).top1.low > 0.15


def test_the_paper_preset_trains_saves_and_answers_once_at_a_second(simulated, narrow, tmp_path):
    stimuli = Stimuli.load(simulated.stimuli)
    stimuli = Stimuli(stimuli.ids, stimuli.concepts, {"image": stimuli.targets["image"]})
    fit(replace(narrow, events=narrow.events[:200]), stimuli, preset="paper", epochs=1).save(tmp_path / "model")
    model = Model.load(tmp_path / "model")
    assert (model.contract.windows_ms, model.pooling, model.priors.kind) == ((1000,), "signals", "diffusion")
    assert model.adapters.each[0].residual.weight.any()
    assert {
        (row.window_ms, row.repetitions) for row in evaluate(model, simulated.test, simulated.gallery).accuracy
    } == {(1000, 1), (1000, 2), (1000, 3)}


def test_training_trials_are_no_test_under_any_name(simulated, tmp_path):
    epochs = mne_epochs(simulated.training)[100:130]
    epochs.save(converted := tmp_path / "other-epo.fif")
    for path in (shutil.copy(simulated.training, tmp_path / "new_training.npy"), converted):
        with pytest.raises(InputError, match="was trained on"):
            evaluate(simulated.model, path)


def test_test_markers_are_never_scored_against_training_stimuli(simulated):
    with pytest.raises(InputError, match=r"No marker .* is an id in the gallery \(train/1"):
        evaluate(simulated.model, simulated.subject)
    with pytest.raises(InputError, match="not ids in the stimulus file"):
        fit(simulated.test, simulated.stimuli)
    with pytest.raises(InputError, match="Give `stimuli`"):
        fit(replace(r := next(read_recordings(simulated.training)), events=r.events[:200]))


def test_a_blocked_design_stops_training_or_marks_the_model(narrow, simulated):
    blocked = replace(narrow, events=[e._replace(text="ab"[k // 30 % 2]) for k, e in enumerate(narrow.events[:240])])
    with pytest.raises(InputError, match="confounded"):
        fit(blocked)
    (test,) = read_recordings(simulated.test)
    test = replace(test, events=[e._replace(text="ab"[k % 2]) for k, e in enumerate(test.events)])
    assert evaluate(fit(blocked, allow_confounded=True, validate=False), test).verdict == "confounded"


@pytest.mark.parametrize("form", ["nice", "ubp", "official"])
def test_preprocessed_files_are_not_preprocessed_again(form, simulated, tmp_path):
    subject = write_preprocessed(simulated.subject, tmp_path / "sub-01", form)
    model = fit(subject, simulated.stimuli, prior="none", validate=False)
    result = evaluate(model, subject, simulated.gallery)
    assert not model.covariances and result.trials == 60 and result.top1.low > 0.2 and not result.unfamiliar
    if form == "official":
        with pytest.raises(InputError, match="official 17-channel"):
            evaluate(model, simulated.test, simulated.gallery)
        return
    on_volts = evaluate(model, simulated.test, simulated.gallery, calibrate=1)
    assert on_volts.unscored["calibrating"] >= 20 and on_volts.top1.low > 0.15
    (training,) = read_recordings(simulated.training)
    with pytest.raises(InputError, match="was trained on"):
        evaluate(model, replace(training, events=training.events[:200]), calibrate=1)


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    """A model, and the same participant's test recordings on the training day and on another."""
    folder = tmp_path_factory.mktemp("larger")
    stimuli = simulation.random_stimuli(300, 2, 200, {"image": 48, "text": 48})
    days = [simulation.Design(sfreq=100, test_repetitions=8, day=day, train_repetitions=4 - 3 * day) for day in (0, 1)]
    subjects = [simulation.simulate(folder / str(design.day), stimuli, design) for design in days]
    return (
        fit(subjects[0], folder / "0/train-stimuli.safetensors", prior="none", validate=False),
        Stimuli.load(folder / "0/test-stimuli.safetensors"),
        subjects,
    )


@pytest.fixture(scope="module")
def same_day(larger):
    model, gallery, subjects = larger
    return examine(load(model, gallery), read_recordings(subjects[0]), Settings(calibrate=0))


@pytest.mark.parametrize("size", [200, 20])
@pytest.mark.parametrize("repetitions", [1, 2])
@pytest.mark.parametrize("window", [0, 1])
def test_probabilities_and_shortlists_mean_what_they_say_on_simulated_data(same_day, window, repetitions, size):
    sets = metrics.disjoint_sets(same_day.truth, repetitions)
    judged = []
    for fused, truth in zip(same_day.pooled(window, sets).fused, same_day.truth[sets[:, 0]], strict=True):
        rows = np.arange(size) + truth // size * size
        judged.append(Judged.of(same_day.scorer.rank(window, fused, repetitions=repetitions, rows=rows), truth % size))
    rank, p, listed = (np.array([getattr(each, key) for each in judged]) for key in ("rank", "p", "shortlist_size"))
    assert metrics.reliability(p, rank == 1)[0] < 0.05
    assert np.mean(rank <= listed) == pytest.approx(0.9, abs=0.06)  # it varies by 0.02 between sets of pictures


def test_following_the_noise_recovers_most_of_what_a_new_day_costs(larger, same_day):
    model, gallery, subjects = larger
    (other_day,) = read_recordings(subjects[1])
    other_day = replace(other_day, events=other_day.events[:600])
    before = np.mean([trial.windows[-1].judged.rank <= 5 for trial in same_day.scored])
    lost, recovered = (evaluate(model, other_day, gallery, calibrate=seconds).top5.value for seconds in (0, None))
    assert lost < 0.9 * before and recovered - lost > 0.5 * (before - lost)


def test_pure_noise_scores_at_chance(tmp_path):
    stimuli = simulation.random_stimuli(40, 2, 20, {"image": 16})
    subject = simulation.simulate(tmp_path, stimuli, simulation.Design(sfreq=100, test_repetitions=20, strength=0))
    model = fit(subject, tmp_path / "train-stimuli.safetensors", prior="none")
    result = evaluate(model, subject, tmp_path / "test-stimuli.safetensors")
    assert model.training["validation"]["top1"] == pytest.approx(model.training["validation"]["chance"], abs=0.04)
    assert result.top1.low < result.chance < result.top1.high and result.calibration[-1].error < 0.2
