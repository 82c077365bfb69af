import torch

from cogstream.decoder.compacting import compact
from cogstream.decoder.experts.ensemble import Ensemble, Member
from cogstream.decoder.experts.linear import LinearExpert
from cogstream.decoder.experts.mlp import MlpExpert
from cogstream.decoder.remapping import RemappedExpert

DIMS = {"image": 5, "text": 3}


def linear(n_channels=4, n_times=30):
    expert = LinearExpert((2, n_channels), (n_times, 6), 3)
    for tensor in expert.buffers():
        tensor.normal_()
    return expert


def blend_of(experts):
    width = sum(expert.width for expert in experts)
    return Ensemble.of([Member(expert, expert.kind) for expert in experts], DIMS, torch.randn(8, width), torch.randn(8))


def outputs(blend, eeg):
    return torch.cat(list(blend(eeg).values()), dim=1)


def test_linear_members_become_one_that_answers_alike_whatever_they_read():
    torch.manual_seed(0)
    longer, shorter = (RemappedExpert.of(linear(6, n), torch.randn(6, 4), n) for n in (40, 20))
    blend, eeg = blend_of([linear(), longer, MlpExpert(4, 30, 8), shorter]), torch.randn(20, 4, 30)
    merged = compact(blend, eeg, most=1)
    assert [member.expert.kind for member in merged.members] == ["mlp", "linear"]
    torch.testing.assert_close(outputs(merged, eeg), outputs(blend, eeg), atol=0.01, rtol=1e-4)


def test_the_member_that_is_dropped_is_one_that_the_rest_can_stand_in_for():
    torch.manual_seed(0)
    twin, faint = (blend_of([MlpExpert(4, 30, 8)]) for _ in range(2))
    blend, eeg = Ensemble.sum([twin, faint, twin], [1.0, 0.2, 1.0]), torch.randn(200, 4, 30)
    pruned = compact(blend, eeg[:100], most=2)
    assert len(pruned.members) == 2
    torch.testing.assert_close(outputs(pruned, eeg), outputs(blend, eeg), atol=0.01, rtol=0)


def test_a_remapped_expert_is_stored_runs_fast_and_never_nests():
    torch.manual_seed(0)
    inner, first, second = MlpExpert(6, 30, 8).eval(), torch.randn(6, 5), torch.randn(5, 4)
    twice = RemappedExpert.of(RemappedExpert.of(inner, first, 30), second, 30)
    blend, eeg = blend_of([twice]), torch.randn(3, 4, 30)
    restored = Ensemble.restore(blend.describe(), DIMS, blend.tensors())
    assert twice.expert is inner
    torch.testing.assert_close(restored.fast_features()(eeg), inner(first @ second @ eeg), atol=1e-4, rtol=0)
