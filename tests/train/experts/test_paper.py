import copy
from dataclasses import replace

import pytest
import torch
from fake_gpu import CUDA, fake_gpu
from scripted import Participant

from cogstream.decoder.stimuli import CLASS
from cogstream.train import evaluate, fit
from cogstream.train.ensembles import calibrated_by
from cogstream.train.experts.paper import Schedule, fit_paper, untrained
from cogstream.train.experts.remixing import Remixer, class_responses, displaced, stimulus_means
from cogstream.train.experts.training_set import TrainingSet
from cogstream.train.experts.tuning import tune_on_all_trials
from cogstream.train.splits import split_trials


def test_on_real_eeg_it_learns_from_a_few_hundred_trials(data):
    first, second = data / "invaders/half1_raw.fif", data / "invaders/half2_raw.fif"
    live, paper = (evaluate(fit(first, preset=preset, validate=False), second) for preset in ("live", "paper"))
    print(f"invaders, AUC on the second half: live {live.auc.value:.3f}, paper {paper.auc.value:.3f}")
    assert paper.auc.value > live.auc.value - 0.07  # another CPU's rounding moves it by 0.01, as a seed would
    assert paper.calibration[-1].error < 0.07


def test_on_noise_the_kept_network_is_not_called_good_and_is_not_sure():
    person = Participant(strength=0)
    model = fit(person.watch(person.classes(280)), preset="paper", epochs=2)
    assert model.training["validation"]["at_chance"]
    bins = evaluate(model, person.watch(person.classes(100))).calibration[-1].bins
    assert sum(each.p * each.n for each in bins) / 100 < 0.6


@pytest.mark.parametrize("n_trials", [58_160, 66_160])
def test_at_the_papers_size_the_recipe_is_the_papers(n_trials):
    schedule = Schedule.of(n_trials)
    assert 1000 < n_trials / schedule.n_batches <= 1024
    assert (schedule.epochs, schedule.has_few_trials) == (20, False)


@pytest.mark.parametrize(("n_trials", "least_steps"), [(10, 160), (100, 160), (720, 400), (2000, 1000), (30_000, 1000)])
def test_less_data_keeps_its_steps(n_trials, least_steps):
    schedule = Schedule.of(n_trials)
    assert schedule.n_batches * schedule.epochs >= least_steps
    assert n_trials / schedule.n_batches >= min(32, n_trials)
    assert Schedule.of(n_trials, epochs=3).epochs == 3


def test_remixing_keeps_means_and_covariance_and_reads_no_held_out_trial():
    torch.manual_seed(0)
    rows, mixing = torch.arange(9000) % 2, torch.tensor([[1.0, 0], [2, 1]])
    eeg = mixing @ torch.randn(9000, 2, 1) + 5 * rows[:, None, None]
    eeg[8000:] = torch.nan
    trials = torch.arange(8000)
    remixed = Remixer(eeg, rows, trials, stimulus_means(eeg[trials], rows[trials], 2))(trials)[..., 0]
    for row in (0, 1):
        torch.testing.assert_close(remixed[row::2].mean(0), torch.full((2,), 5.0 * row), atol=0.15, rtol=0)
        torch.testing.assert_close(remixed[row::2].T.cov(), mixing @ mixing.T, atol=0.1, rtol=0.1)
    assert (remixed - eeg[:8000, :, 0]).std() > 1


def test_a_class_response_from_few_trials_is_far_nearer_the_truth_than_their_mean():
    torch.manual_seed(0)
    labels = (torch.arange(240) % 6 == 0).long()
    response = torch.outer(torch.randn(12), (-(((torch.arange(250) - 75) / 15) ** 2)).exp())
    mixing = torch.randn(12, 12)
    eeg = mixing @ (torch.randn(240, 12, 250) + labels[:, None, None] * response)
    shrunk, plain = class_responses(eeg, labels, 2, 250.0), stimulus_means(eeg, labels, 2)
    errors = [(each[1] - each[0] - mixing @ response).norm() for each in (shrunk, plain)]
    assert errors[0] < 0.25 * errors[1]


def test_displacing_moves_a_response_by_16_ms_at_most_and_leaks_a_little_of_it():
    torch.manual_seed(0)
    pulses = torch.outer(torch.eye(16)[0], torch.eye(20)[10]).expand(500, 16, 20)
    assert {int(displaced(pulses[:1])[0, 0].argmax()) for _ in range(100)} == set(range(6, 15))
    moved = displaced(pulses).sum(dim=2) - pulses.sum(dim=2)
    assert moved.mean(dim=0).abs().max() < 0.02 and moved.norm(dim=1).mean() == pytest.approx(0.3, abs=0.02)


def planted(targets, epochs):
    """Three stimuli, the first twice as common, each with a clear response on a channel of its own."""
    torch.manual_seed(0)
    rows = torch.tensor([0, 1, 0, 2]).repeat(35)
    eeg = torch.randn(len(rows), 3, 75) + 2 * torch.eye(3)[rows, :, None] * torch.arange(75).div(8).sin()
    split = split_trials(None, torch.zeros_like(rows), cross_validate=False)
    return TrainingSet([eeg], rows, targets, split, epochs, torch.device("cpu"))


def test_targets_too_narrow_for_a_layer_norm_are_learned(monkeypatch):
    monkeypatch.setattr("cogstream.train.experts.paper.LEARNING_RATE", 3e-3)
    plane = torch.tensor([[1.0, 1], [-1, -1], [1, -1]])  # a layer norm cannot tell the first two apart
    data = planted({"a": plane, "b": torch.eye(3)}, epochs=6)
    fitted = fit_paper(data)
    embeddings = fitted.blends[0](data.signals[0][data.split.calibrate])
    for modality, targets in fitted.adapters(data.targets).items():
        assert ((embeddings[modality] @ targets.T).argmax(1) == data.rows[data.split.calibrate]).all()


def test_classes_start_from_their_frequencies():
    data = planted({CLASS: torch.eye(3)}, epochs=1)
    p = untrained(data)[0].eval()(data.signals[0][:1])[CLASS].softmax(1)
    torch.testing.assert_close(p[0], torch.tensor([0.5, 0.25, 0.25]))


def test_balanced_batches_leave_the_frequencies_in_the_scores(monkeypatch):
    monkeypatch.setattr("cogstream.train.experts.paper.LEARNING_RATE", 3e-3)
    data = planted({CLASS: torch.eye(3)}, epochs=1)
    data = replace(data, signals=[torch.randn_like(data.signals[0])], split=data.split.with_all_fitted(), epochs=8)
    p = fit_paper(data).blends[0](torch.randn(200, 3, 75))[CLASS].softmax(1).mean(0)
    torch.testing.assert_close(p, torch.tensor([0.5, 0.25, 0.25]), atol=0.1, rtol=0)


def test_the_kept_network_learns_from_held_out_trials_and_never_answers_for_them():
    data = planted({CLASS: torch.eye(3)}, epochs=1)
    held_out = data.split.folds[0].held_out
    tested = fit_paper(data)
    before = tested.held_out[0](held_out[:, None])[CLASS]
    relabelled = replace(data, rows=data.rows.index_fill(0, held_out, 0))
    heads = []
    for each in (data, relabelled):
        torch.manual_seed(0)
        kept = tune_on_all_trials(tested, each)
        assert torch.equal(kept.held_out[0](held_out[:, None])[CLASS], before)
        heads.append(kept.blends[0].heads.weight)
    assert not torch.allclose(*heads)


def test_the_kept_weights_of_a_small_class_model_are_a_running_mean(monkeypatch):
    monkeypatch.setattr("cogstream.train.experts.paper._AVERAGED", 0)
    last = fit_paper(planted({CLASS: torch.eye(3)}, epochs=1)).blends[0].heads.weight
    monkeypatch.setattr("cogstream.train.experts.paper._AVERAGED", 2)
    mean = fit_paper(planted({CLASS: torch.eye(3)}, epochs=1)).blends[0].heads.weight
    assert 0.3 * last.norm() < mean.norm() < 0.8 * last.norm()  # the head grows from zero


def test_a_class_model_trains_on_the_gpu():
    with fake_gpu() as gpu:
        data = replace(planted({CLASS: torch.eye(3)}, epochs=1), device=CUDA)
        tested = fit_paper(data)
        assert tested.held_out[0](data.split.calibrate[:, None])[CLASS].isfinite().all()
        assert all(calibrated_by(tune_on_all_trials(tested, data), tested, data).fusions[0][0].scales[0])
    assert gpu.peak > 10_000


def test_a_warm_start_trains_a_copy_further():
    data = planted({CLASS: torch.eye(3)}, epochs=1)
    first = fit_paper(data)
    before = copy.deepcopy(first.blends[0].state_dict())
    second = fit_paper(data, start=(first.blends[0], first.adapters))
    torch.testing.assert_close(first.blends[0].state_dict(), before, atol=0, rtol=0)
    moved = (second.blends[0].heads.weight - before["heads.weight"]).flatten()
    assert torch.cosine_similarity(moved, before["heads.weight"].flatten(), 0) > 0.5
