import math

import pytest
import torch
from fake_gpu import CUDA, fake_gpu
from scripted import Participant

from cogstream.decoder.experts.ensemble import Adapters
from cogstream.decoder.experts.stacking import log_frequencies
from cogstream.decoder.runtime import dense
from cogstream.decoder.runtime.device import CPU
from cogstream.decoder.stimuli import CLASS
from cogstream.stream.errors import InputError
from cogstream.train import evaluate, fit, networks
from cogstream.train.networks import noise_swapper, paper_schedule, train_network, train_paper, untrained_paper
from cogstream.train.splits import Groups, TrainingSet, split_trials


def descend(validation_losses, patience, gradient=1.0):
    """Each epoch takes one step of -1. Returns the epoch that was kept, and the weight."""
    network, seen = torch.nn.Linear(1, 1, bias=False), iter(validation_losses)
    torch.nn.init.zeros_(network.weight)
    optimiser = torch.optim.SGD(network.parameters(), 1.0)
    steps = lambda: [0], lambda _: [gradient * network.weight.sum()]
    kept = train_network(network, optimiser, *steps, 6, validation_loss=lambda _: next(seen), patience=patience)
    return kept, network.weight.item()


def test_the_loop_keeps_the_best_epoch_and_stops_when_its_patience_ends():
    assert descend([3, 1, 2, 2, 0, 5], patience=2) == (2, -2)
    assert descend([3, 1, None, None, 0, 5], patience=9) == (5, -5)
    with pytest.raises(InputError, match="diverged"):
        descend([None] * 6, patience=9, gradient=torch.nan)


def test_the_mlp_learns_as_well_in_bfloat16_and_is_kept_in_float32(monkeypatch):
    torch.manual_seed(0)
    labels, embeddings = torch.arange(600) % 150, torch.randn(150, 12)
    eeg = (embeddings[labels] + torch.randn(600, 12)).view(600, 2, 6)
    split = split_trials(Groups(0 * labels, 0 * labels, labels), 1)
    data, losses = TrainingSet([eeg], labels, {"image": embeddings}, split, 100.0), []
    adapters = Adapters(data.dims, [0])
    monkeypatch.setattr(networks, "MLP_WIDTH", 32)
    for has_it in (True, False):
        monkeypatch.setattr(dense, "has_bfloat16", lambda _, has_it=has_it: has_it)
        torch.manual_seed(0)
        ensembles, _ = networks.train_mlps(data, adapters, 10, CPU)
        assert {parameter.dtype for parameter in ensembles[0].parameters()} == {torch.float32}
        losses.append(networks.validation_loss(ensembles, adapters, data))
    by_chance = math.log(data.validation[1].rows.shape[1])
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], abs=0.03) and losses[0] < 0.8 * by_chance


@pytest.mark.timeout(900)  # a minute of one idle core, and several of a busy one
def test_on_real_eeg_it_learns_from_a_few_hundred_trials(data):
    first, second = data / "invaders/half1_raw.fif", data / "invaders/half2_raw.fif"
    paper = evaluate(fit(first, preset="paper", validate=False), second)
    assert paper.auc.value > 0.75 and paper.calibration[-1].error < 0.08


def test_on_noise_the_kept_network_is_not_called_good_and_is_not_sure():
    person = Participant(strength=0)
    model = fit(person.watch(person.classes(280)), preset="paper", epochs=2)
    assert model.training["validation"]["at_chance"]
    bins = evaluate(model, person.watch(person.classes(100))).calibration[-1].bins
    assert sum(each.p * each.n for each in bins) / 100 < 0.6


@pytest.mark.parametrize("n_trials", [58_160, 66_160])
def test_at_the_papers_size_the_recipe_is_the_papers(n_trials):
    n_batches, epochs = paper_schedule(n_trials)
    assert 1000 < n_trials / n_batches <= 1024 and epochs == 20


@pytest.mark.parametrize(("n_trials", "least_steps"), [(10, 160), (100, 160), (720, 400), (2000, 1000), (30_000, 1000)])
def test_less_data_keeps_its_steps(n_trials, least_steps):
    n_batches, epochs = paper_schedule(n_trials)
    assert n_batches * epochs >= least_steps and n_trials / n_batches >= min(32, n_trials)
    assert paper_schedule(n_trials, epochs=3)[1] == 3


def training_set(eeg, labels, targets):
    log_prior = log_frequencies(labels.bincount()) if CLASS in targets else None
    return TrainingSet([eeg], labels, targets, split_trials(Groups(0 * labels, 0 * labels), 1), 250.0, log_prior)


def test_swapping_noise_keeps_means_and_covariance_and_reads_no_held_out_trial():
    torch.manual_seed(0)
    labels, mixing = torch.arange(12_000) % 2, torch.tensor([[1.0, 0], [2, 1]])
    eeg = mixing @ torch.randn(12_000, 2, 1) + 5 * labels[:, None, None]
    data = training_set(eeg, labels, {CLASS: torch.eye(2)})
    fitted, held_out = data.split.folds[0]
    eeg[held_out] = torch.nan
    swapped = noise_swapper(data)(fitted)[..., 0]
    for label in (0, 1):
        own = swapped[labels[fitted] == label]
        torch.testing.assert_close(own.mean(0), torch.full((2,), 5.0 * label), atol=0.15, rtol=0)
        torch.testing.assert_close(own.T.cov(), mixing @ mixing.T, atol=0.1, rtol=0.1)
    assert (swapped - eeg[fitted, :, 0]).std() > 1


def planted(targets):
    """Three stimuli, the first twice as common, each with a clear response on a channel of its own."""
    torch.manual_seed(0)
    labels = torch.tensor([0, 1, 0, 2]).repeat(35)
    eeg = torch.randn(len(labels), 3, 75) + 2 * torch.eye(3)[labels, :, None] * torch.arange(75).div(8).sin()
    return training_set(eeg, labels, targets)


def test_embeddings_too_narrow_for_a_layer_norm_are_learned(monkeypatch):
    monkeypatch.setattr(networks, "PAPER_LEARNING_RATE", 3e-3)
    plane = torch.tensor([[1.0, 1], [-1, -1], [1, -1]])  # a layer norm cannot tell the first two apart
    data = planted({"a": plane, "b": torch.eye(3)})
    ensemble, adapters, held_out = untrained_paper(data), Adapters(data.dims, [2, 3]), data.split.held_out
    train_paper(ensemble, adapters, data, 6, CPU)
    embeddings = ensemble(data.windows[0][held_out])
    for modality, targets in adapters(data.targets).items():
        assert ((embeddings[modality] @ targets.T).argmax(1) == data.labels[held_out]).all()


def test_classes_start_from_their_frequencies():
    data = planted({CLASS: torch.eye(3)})
    p = untrained_paper(data).eval()(data.windows[0][:1])[CLASS].softmax(1)
    torch.testing.assert_close(p[0], torch.tensor([0.5, 0.25, 0.25]))


def test_a_class_model_trains_on_the_gpu():
    data = planted({CLASS: torch.eye(3)})
    ensemble = untrained_paper(data)
    with fake_gpu() as gpu:
        train_paper(ensemble, Adapters(data.dims, [0]), data, 1, CUDA)
    assert gpu.peak > 10_000 and ensemble.heads.weight.any()
