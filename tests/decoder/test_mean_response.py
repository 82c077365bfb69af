import pytest
import torch

from cogstream.decoder.mean_response import MeanResponse

WAVE = torch.outer(torch.tensor([1.0, -0.5, 0.3, 0.8]), (torch.arange(70) / 3).sin() * torch.hann_window(70))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def response(wave, n_trials=90):
    return MeanResponse.of(wave + torch.randn(n_trials, *wave.shape))


@pytest.mark.parametrize(
    ("wave", "likeness"),
    [(WAVE, 1), (-WAVE, 0), (WAVE.roll(10, dims=1), 0), (0 * WAVE, 0)],
    ids=["the same", "inverted", "100 ms late", "none"],
)
def test_only_the_same_response_is_like_it(wave, likeness):
    assert response(WAVE, 500).likeness(response(wave)) == likeness


def test_an_artefact_does_not_hide_it():
    eeg = WAVE + torch.randn(90, 4, 70)
    eeg[0] *= 1000
    assert MeanResponse.of(eeg).likeness(response(WAVE)) == 1


def test_it_follows_other_channels_and_another_window():
    ours_to_theirs = torch.eye(4)[[3, 0, 1, 2]]
    theirs = response(ours_to_theirs @ WAVE)
    assert theirs.likeness(response(WAVE)) < 1
    assert theirs.remapped(ours_to_theirs, 50).likeness(response(WAVE[:, :50])) == 1


def test_pooling_weighs_by_trials():
    pooled = MeanResponse.pooled([MeanResponse(WAVE, 300), MeanResponse(-WAVE, 100)])
    torch.testing.assert_close(pooled.wave, WAVE / 2)
    assert pooled.trials == 400
