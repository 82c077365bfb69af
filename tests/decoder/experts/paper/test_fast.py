"""The fast form's reduced precision, against a trained module whose projections are as wide as the paper's."""

import pytest
import torch

from cogstream.decoder.experts.ensemble import Adapters
from cogstream.decoder.experts.paper import PaperExpert, fast
from cogstream.decoder.experts.stacking import fit_weights
from cogstream.decoder.runtime import dense
from cogstream.train.networks import train_paper, untrained_paper
from cogstream.train.splits import Groups, TrainingSet, split_trials

GALLERY, CHANNELS, TIMES = 200, 3, 135


@pytest.fixture(scope="module")
def trained():
    """An ensemble, its gallery, and 1,000 new trials that go through the gallery in order."""
    torch.manual_seed(0)
    latent = torch.randn(GALLERY, 6)
    waves = torch.randn(6, CHANNELS, 5).repeat_interleave(TIMES // 5, dim=2)

    def trials(repetitions):
        responses = torch.tensordot(latent.repeat(repetitions, 1), waves, 1)
        return 0.3 * responses + torch.randn_like(responses)

    rows, targets = torch.arange(GALLERY).repeat(2), {"image": latent @ torch.randn(6, 1024)}
    data = TrainingSet([trials(2)], rows, targets, split_trials(Groups(0 * rows, 0 * rows, rows), 1), 250.0)
    ensemble, adapters = untrained_paper(data), Adapters(data.dims, [1024])
    train_paper(ensemble, adapters, data, 3, torch.device("cpu"))
    return ensemble, adapters(targets)["image"], trials(5)


@pytest.fixture
def with_bfloat16(monkeypatch):
    """Torch imitates it where the processor lacks it."""
    monkeypatch.setattr(fast, "has_bfloat16", lambda _: True)
    monkeypatch.setattr(fast, "_LEAST_CHANNELS_FOR_BFLOAT16", 1)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_the_best_candidate_and_every_p_stay_within_their_bounds(trained, bfloat16, request):
    ensemble, gallery, eeg = trained
    if bfloat16:
        without = ensemble.fast_features()(eeg[:1])
        request.getfixturevalue("with_bfloat16")
        assert not torch.equal(ensemble.fast_features()(eeg[:1]), without)
        eeg = eeg[:GALLERY]  # the imitation is slow
    exact, ours = ensemble.outputs_in_batches(eeg) @ gallery.T, ensemble.fast_features()(eeg) @ gallery.T
    truth = torch.arange(len(eeg)) % GALLERY
    scale = fit_weights(exact.gather(1, (truth[:, None] + torch.arange(GALLERY)) % GALLERY)[None]).weights
    same = (ours.argmax(1) == exact.argmax(1)).float().mean()
    moved = ((scale * ours).softmax(1) - (scale * exact).softmax(1)).abs().max()
    print(f"The best candidate is the same on {same:.1%}, and p moves by {moved:.5f} at most.")
    assert 0.02 < (exact.argmax(1) == truth).float().mean() < 0.9  # it has learned, and has close calls to make
    # At a true 99.5%, 200 trials have more than four changes once in 300 draws, and 1,000 more than 12.
    assert (1 - same) * len(eeg) < (4.5 if bfloat16 else 12.5) and moved < 0.01


def test_bfloat16_is_not_used_for_a_module_that_it_would_move_too_far(with_bfloat16):
    torch.manual_seed(0)
    expert, eeg = PaperExpert(5, 80, [20]).eval().requires_grad_(False), torch.randn(2, 5, 80)
    layer = expert.encoders[0].transformer
    layer.linear1.bias += 20  # large hidden units, whose sum the second bias takes back
    layer.linear2.bias -= 20 * layer.linear2.weight.sum(dim=1)
    torch.testing.assert_close(expert.fast()(eeg), expert(eeg), atol=1e-3, rtol=0)


def test_a_trial_comes_out_exactly_alike_alone_and_in_a_batch(trained):
    ensemble, _, eeg = trained
    assert torch.equal(ensemble.fast_features()(eeg[:3])[1], ensemble.fast_features()(eeg[1:2])[0])


@pytest.mark.parametrize("mkl_is_slow", [False, True])
@pytest.mark.parametrize("n_channels", [8, 63])
def test_either_kind_of_processor_gets_the_modules_function(n_channels, mkl_is_slow, monkeypatch):
    monkeypatch.setattr(dense, "_mkl_is_slow", lambda: mkl_is_slow)
    monkeypatch.setattr(fast, "has_bfloat16", lambda _: False)
    torch.manual_seed(0)
    expert, eeg = PaperExpert(n_channels, 250, [20, 30]).eval().requires_grad_(False), torch.randn(1, n_channels, 250)
    for parameter in expert.parameters():
        parameter += 0.02 * torch.randn_like(parameter)
    torch.testing.assert_close(expert.fast()(eeg), expert(eeg), atol=1e-4, rtol=0)
