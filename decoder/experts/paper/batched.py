"""The paper's encoder for batches, in training or not: the same function as `Encoder`, in less time and memory.

- Its linear maps are folded, as in `folding`. Gradients flow through the folding to the encoder's own parameters.
- The 2048-wide layer is never stored: the backward pass computes it again (activation checkpointing).
- The transformer's dropout masks are drawn once for a batch, and its trials share them. Each trial still loses each
  unit at each time with the paper's probability. Drawing a mask for each would take as long as all the rest.
- Products are in bfloat16 where the device has it. Weights, residual sums and the projection stay float32.
"""

from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional

from cogstream.decoder.experts.paper import PaperExpert
from cogstream.decoder.experts.paper.encoder import KERNEL, STRIDE, Encoder
from cogstream.decoder.experts.paper.folding import attention_maps, padded, pooled_along_time, with_bias, with_ones
from cogstream.decoder.experts.protocol import Expert
from cogstream.decoder.runtime.dense import bfloat16_products, has_bfloat16

_LEAST_CHUNK = 16  # trials that go through the transformer together, and stay in a CPU's cache
_AT_ONCE_ON_GPU = 256  # trials that go through the 2048-wide layer together; on a CPU, one for each thread


class BatchedEncoders(Expert):
    """Stands in for a `PaperExpert` during training, and shares its parameters. It is never stored."""

    heavy = True

    def __init__(self, expert: PaperExpert) -> None:
        super().__init__(expert.width, expert.config)
        self.encoders = expert.encoders

    def forward(self, eeg: Tensor) -> Tensor:
        return torch.cat([encode(cast(Encoder, encoder), eeg) for encoder in self.encoders], dim=1)


def encode(encoder: Encoder, eeg: Tensor) -> Tensor:
    """`encoder(eeg)`: (batch, channels, times) to (batch, dim)."""
    dtype = torch.bfloat16 if has_bfloat16(eeg.device) else eeg.dtype
    at_once = torch.get_num_threads() if eeg.is_cpu else _AT_ONCE_ON_GPU
    transformer, along_time = _Transformer(encoder, dtype, at_once), pooled_along_time(encoder)
    with bfloat16_products(eeg.device):
        chunks = torch.split(eeg, max(_LEAST_CHUNK, at_once))
        pooled = torch.cat([functional.linear(transformer(chunk).mT, *along_time) for chunk in chunks])
        maps = _convolutions(encoder, pooled)
    embeddings: Tensor = encoder.projection(maps.to(eeg.dtype))
    return embeddings


class _Transformer:
    """The transformer layer with one batch's folded weights and masks: (n, channels, times) to (n, times, channels)."""

    def __init__(self, encoder: Encoder, dtype: torch.dtype, at_once: int) -> None:
        self._layer = layer = encoder.transformer
        self._positions, self._dtype, self._at_once = encoder.positions, dtype, at_once
        self._queries, self._values = attention_maps(layer.self_attn)
        self._up, self._down = with_bias(layer.linear1.weight, layer.linear1.bias), padded(layer.linear2.weight.T)
        n_times, n_channels = encoder.positions.shape

        def mask(width: int, p: float) -> Tensor:
            return functional.dropout(encoder.positions.new_ones(n_times, width), p, encoder.training)

        self._attention_mask = mask(n_times, layer.self_attn.dropout)
        self._attended_mask = mask(n_channels, layer.dropout1.p)
        self._hidden_mask = mask(layer.linear1.out_features, layer.dropout.p)
        self._output_mask = mask(n_channels, layer.dropout2.p)

    def __call__(self, eeg: Tensor) -> Tensor:
        layer, x = self._layer, (eeg.mT + self._positions).contiguous()
        x = layer.norm1(x + self._attend(x) * self._attended_mask)
        out: Tensor = layer.norm2(x + self._feed_forward(x) * self._output_mask)
        return out

    def _attend(self, x: Tensor) -> Tensor:
        tokens = with_ones(x)
        weights = (functional.linear(tokens, self._queries) @ tokens.mT).softmax(-1) * self._attention_mask
        return functional.linear(weights @ tokens, self._values, self._layer.self_attn.out_proj.bias)

    def _feed_forward(self, x: Tensor) -> Tensor:
        kept, gain = self._hidden_mask.sign().to(self._dtype), self._hidden_mask.max()
        y: Tensor = _FeedForward.apply(with_ones(x).to(self._dtype), self._up, self._down * gain, kept, self._at_once)
        return y[..., : x.shape[-1]] + self._layer.linear2.bias


class _FeedForward(torch.autograd.Function):
    """y = h @ down, with h = relu(x @ up.T) × kept, for `at_once` trials at a time.

    `x` is (n, times, width); `up` and `down` have a row for each hidden unit; `kept` is (times, hidden), 0 or 1.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, up: Tensor, down: Tensor, kept: Tensor, at_once: int) -> Tensor:
        up, down = up.to(x.dtype), down.to(x.dtype)
        ctx.save_for_backward(x, up, down, kept)
        ctx.at_once = at_once
        room = _room(x, kept, at_once)
        return torch.cat([_each(_hidden(part, up, kept, room), down) for part in torch.split(x, at_once)])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        x, up, down, kept = ctx.saved_tensors
        room, room_for_grad = _room(x, kept, ctx.at_once), _room(x, kept, ctx.at_once)
        grads_x, summed_as = [], torch.promote_types(x.dtype, torch.float32)
        grad_up = x.new_zeros((len(room), *up.T.shape), dtype=summed_as)  # both transposed: the quicker product
        grad_down = x.new_zeros((len(room), *down.T.shape), dtype=summed_as)
        for part, grad_y in zip(torch.split(x, ctx.at_once), torch.split(grads[0], ctx.at_once), strict=True):
            n, hidden = len(part), _hidden(part, up, kept, room)
            grad_down[:n] += torch.bmm(grad_y.mT, hidden)
            grad_hidden = _each(grad_y, down.T, room_for_grad[:n]).mul_(hidden.sign_())
            grad_up[:n] += torch.bmm(part.mT, grad_hidden)
            grads_x.append(_each(grad_hidden, up))
        return torch.cat(grads_x), grad_up.sum(dim=0).T, grad_down.sum(dim=0).T, None, None


def _each(x: Tensor, matrix: Tensor, out: Tensor | None = None) -> Tensor:
    """x @ matrix as one product for each trial, so that a trial's hidden units stay with one core."""
    return torch.bmm(x, matrix.expand(len(x), -1, -1), out=out)


def _room(x: Tensor, kept: Tensor, at_once: int) -> Tensor:
    """Memory for hidden units, used for one part after another, which saves mapping fresh pages."""
    return x.new_empty(min(at_once, len(x)), *kept.shape)


def _hidden(x: Tensor, up: Tensor, kept: Tensor, room: Tensor) -> Tensor:
    return _each(x, up.T, room[: len(x)]).relu_().mul_(kept)


def _convolutions(encoder: Encoder, pooled: Tensor) -> Tensor:
    """STConv, from (batch, channels, pooled times), as two matrix products. The maps are the last axis in memory."""
    temporal, spatial = encoder.temporal, encoder.spatial
    windows = pooled.unfold(2, KERNEL, STRIDE).transpose(1, 2).contiguous()  # (batch, steps, channels, kernel)
    x = functional.linear(windows, temporal.weight.flatten(1), temporal.bias)
    x = functional.elu_(encoder.temporal_norm(x.movedim(-1, 1))).movedim(1, -1)
    x = functional.linear(x.flatten(2), spatial.weight.movedim(1, -1).flatten(1), spatial.bias)  # (batch, steps, maps)
    x = encoder.dropout(functional.elu(encoder.spatial_norm(x.mT[:, :, None])))
    out: Tensor = encoder.mix(x).flatten(1)
    return out
