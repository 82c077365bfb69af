import copy

import pytest
import torch

from cogstream.decoder.experts.ensemble import Ensemble, Member
from cogstream.decoder.experts.linear import LinearExpert
from cogstream.decoder.experts.mlp import MlpExpert
from cogstream.decoder.experts.transfer import MeanResponse, RemappedExpert, compact

DIMS = {"image": 5, "text": 3}


def linear(n_channels=4, n_times=30):
    expert = LinearExpert((2, n_channels), (n_times, 6), 3)
    for tensor in expert.buffers():
        tensor.normal_()
    return expert


def ensemble_of(experts):
    width = sum(expert.width for expert in experts)
    return Ensemble.of([Member(expert, expert.kind) for expert in experts], DIMS, torch.randn(8, width), torch.randn(8))


def outputs(ensemble, eeg):
    return torch.cat(list(ensemble(eeg).values()), dim=1)


def test_linear_members_become_one_that_answers_alike_whatever_they_read():
    longer, shorter = (RemappedExpert.of(linear(6, n), torch.randn(6, 4), n) for n in (40, 20))
    ensemble, eeg = ensemble_of([linear(), longer, MlpExpert(4, 30, 8), shorter]), torch.randn(20, 4, 30)
    merged = compact(ensemble, eeg, at_most=1)
    assert [member.expert.kind for member in merged.members] == ["mlp", "linear"]
    torch.testing.assert_close(outputs(merged, eeg), outputs(ensemble, eeg), atol=0.01, rtol=1e-4)


def test_the_weakest_member_is_dropped_and_the_rest_make_up_for_it():
    strong, other = (ensemble_of([MlpExpert(4, 30, 8)]) for _ in range(2))
    whole, eeg = Ensemble.sum([strong, copy.deepcopy(strong), other], [1.0, 0.2, 1.0]), torch.randn(200, 4, 30)
    pruned = compact(whole, eeg[:100], at_most=2)
    assert len(pruned.members) == 2
    torch.testing.assert_close(outputs(pruned, eeg), outputs(whole, eeg), atol=0.01, rtol=0)


def test_a_remapped_expert_is_stored_runs_fast_and_never_nests():
    inner, first, second = MlpExpert(6, 30, 8).eval(), torch.randn(6, 5), torch.randn(5, 4)
    twice = RemappedExpert.of(RemappedExpert.of(inner, first, 30), second, 30)
    ensemble, eeg = ensemble_of([twice]), torch.randn(3, 4, 30)
    restored = Ensemble.restore(ensemble.describe(), DIMS, ensemble.tensors())
    assert twice.expert is inner
    torch.testing.assert_close(restored.fast_features()(eeg), inner(first @ second @ eeg), atol=1e-4, rtol=0)


WAVE = torch.outer(torch.tensor([1.0, -0.5, 0.3, 0.8]), (torch.arange(70) / 3).sin() * torch.hann_window(70))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def response(wave, n_trials=90):
    return MeanResponse.of(wave + torch.randn(n_trials, *wave.shape), 100.0)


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
    assert MeanResponse.of(eeg, 100.0).likeness(response(WAVE)) == 1


def test_it_follows_other_channels_and_another_window():
    ours_to_theirs = torch.eye(4)[[3, 0, 1, 2]]
    theirs = response(ours_to_theirs @ WAVE)
    assert theirs.likeness(response(WAVE)) < 1
    assert theirs.remapped(ours_to_theirs, 50).likeness(response(WAVE[:, :50])) == 1


def test_pooling_weighs_by_trials():
    pooled = MeanResponse.pooled([MeanResponse(WAVE, 300), MeanResponse(-WAVE, 100)])
    torch.testing.assert_close(pooled.wave, WAVE / 2)
    assert pooled.trials == 400
