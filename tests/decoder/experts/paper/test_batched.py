import copy

import pytest
import torch

from cogstream.decoder.experts.paper import batched
from cogstream.decoder.experts.paper.batched import encode
from cogstream.decoder.experts.paper.encoder import Encoder
from cogstream.decoder.runtime import dense


def encoder_with(dropout, n_channels=5):
    """Its dropout is in the transformer alone, and its norms and biases are away from their start."""
    torch.manual_seed(0)
    encoder = Encoder(n_channels, 80, 12)
    for parameter in encoder.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    layer = encoder.transformer
    encoder.dropout.p = encoder.projection.dropout.p = 0.0
    layer.self_attn.dropout = layer.dropout.p = layer.dropout1.p = layer.dropout2.p = dropout
    return encoder


def after_a_step(encoder, forward, eeg):
    """The output, every gradient and the norms' running statistics."""
    encoder = copy.deepcopy(encoder)
    output = forward(encoder, eeg)
    output.sin().sum().backward()
    return {
        "output": output,
        **{name: p.grad for name, p in encoder.named_parameters()},
        **dict(encoder.named_buffers()),
    }


def imitate_bfloat16(monkeypatch, has_it):
    for module in (batched, dense):
        monkeypatch.setattr(module, "has_bfloat16", lambda _: has_it)


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    imitate_bfloat16(monkeypatch, False)


@pytest.mark.parametrize("n_channels", [2, 7, 8])
@pytest.mark.parametrize("training", [True, False])
def test_outputs_gradients_and_statistics_are_the_plain_modules(training, n_channels, monkeypatch):
    monkeypatch.setattr(batched, "_LEAST_CHUNK", 3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    encoder = encoder_with(0.0 if training else 0.1, n_channels).double().train(training)
    eeg = torch.randn(5, n_channels, 80, dtype=torch.float64)
    torch.testing.assert_close(after_a_step(encoder, encode, eeg), after_a_step(encoder, Encoder.forward, eeg))


def test_with_the_same_dropout_masks_it_is_the_plain_module(monkeypatch):
    """Torch's attention hides its dropout from us, so the reference is asked for its weights, which shows it."""

    def dropout(x, p, *_, **__):
        kept = torch.rand(x.shape[-2:], generator=torch.Generator().manual_seed(0)) >= p
        return x * kept / (1 - p)

    monkeypatch.setattr(torch.nn.functional, "dropout", dropout)
    monkeypatch.setattr(
        torch.nn.TransformerEncoderLayer,
        "_sa_block",
        lambda layer, x, *_, **__: layer.dropout1(layer.self_attn(x, x, x, need_weights=True)[0]),
    )
    encoder, eeg = encoder_with(0.3).double(), torch.randn(4, 5, 80, dtype=torch.float64)
    ours = after_a_step(encoder, encode, eeg)
    torch.testing.assert_close(ours, after_a_step(encoder, Encoder.forward, eeg))
    assert not torch.allclose(ours["output"], encode(encoder_with(0.0).double(), eeg), atol=1e-2)


def test_each_batch_has_new_masks():
    encoder, eeg = encoder_with(0.1), torch.randn(3, 5, 80)
    assert not torch.allclose(encode(encoder, eeg), encode(encoder, eeg), atol=1e-3)


def test_bfloat16_gives_float32_gradients_that_point_the_same_way(monkeypatch):
    encoder, eeg = encoder_with(0.0), torch.randn(6, 5, 80)
    exact = after_a_step(encoder, encode, eeg)
    imitate_bfloat16(monkeypatch, True)
    reduced = after_a_step(encoder, encode, eeg)
    assert not torch.equal(reduced["output"], exact["output"])
    for name in ["output", *(name for name, p in encoder.named_parameters() if p.ndim > 1)]:
        assert reduced[name].dtype == torch.float32
        assert torch.cosine_similarity(reduced[name].flatten(), exact[name].flatten(), 0) > 0.98, name


def saved_gigabytes(forward):
    """What the backward pass keeps of the paper's batch, at the paper's size. Nothing is computed."""
    storages = {}

    def note(tensor):
        storages[id(tensor.untyped_storage())] = tensor.untyped_storage()
        return tensor

    with torch.device("meta"), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward(Encoder(), torch.empty(1024, 63, 250))
    return sum(storage.nbytes() for storage in storages.values()) / 2**30


def test_the_papers_batch_keeps_under_two_gigabytes_even_in_float32():
    assert saved_gigabytes(encode) < 2 < 6 < saved_gigabytes(Encoder.forward)
