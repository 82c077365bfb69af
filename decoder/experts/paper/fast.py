"""The paper's encoders for inference: the same function as `Encoder`, in fewer operations.

Linear maps are folded as in `folding`. Batch norms fold into the convolutions before them, and the 1 × 1 convolution
into the projection after it. All encoders go through each step together, except where a step is large by itself: the
feed-forward layer, whose hidden units then stay in the cache, and the projection, whose weights are kept in float16.
A CPU that has bfloat16 runs the feed-forward layer in it, if that moves the embeddings little enough.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cogstream.decoder.experts.paper.encoder import KERNEL, MAPS, STRIDE, Encoder
from cogstream.decoder.experts.paper.folding import attention_maps, padded, pooled_along_time, with_ones
from cogstream.decoder.runtime.dense import dense, dense_each, has_bfloat16, linear

_MOST_ERROR = 0.002  # of the spread between trials; about as great a share of trials gets another best candidate
_LEAST_CHANNELS_FOR_BFLOAT16 = 32  # narrower products gain too little


class FastEncoders:
    """(batch, channels, times) to the encoders' embeddings, side by side."""

    @torch.no_grad()
    def __init__(self, encoders: Sequence[Encoder]) -> None:
        self._transformers = _Transformers(encoders, torch.float32)
        self._convolutions = _Convolutions(encoders)
        self._projections = [_Projection(encoder) for encoder in encoders]
        positions = encoders[0].positions
        if positions.is_cpu and has_bfloat16(positions.device) and positions.shape[1] >= _LEAST_CHANNELS_FOR_BFLOAT16:
            self._use_if_close(_Transformers(encoders, torch.bfloat16), positions.T.shape)

    def _use_if_close(self, reduced: "_Transformers", shape: torch.Size) -> None:
        noise = torch.randn(8, *shape, generator=torch.Generator().manual_seed(0))
        exact, expected = self._transformers, self(noise)
        self._transformers = reduced
        if (self(noise) - expected).norm() > _MOST_ERROR * (expected - expected.mean(dim=0)).norm():
            self._transformers = exact

    def __call__(self, eeg: Tensor) -> Tensor:
        return torch.cat([self._encode(epoch) for epoch in eeg])

    def _encode(self, epoch: Tensor) -> Tensor:
        maps = self._convolutions(self._transformers(epoch))
        return torch.cat([project(own.view(1, -1)) for project, own in zip(self._projections, maps, strict=True)], 1)


class _Transformers:
    """(channels, times) to (encoders, times, channels). `dtype` is that of the feed-forward layers."""

    def __init__(self, encoders: Sequence[Encoder], dtype: torch.dtype) -> None:
        layers = [encoder.transformer for encoder in encoders]
        self._positions, n_times = encoders[0].positions, len(encoders[0].positions)
        queries, values = zip(*(attention_maps(layer.self_attn) for layer in layers), strict=True)
        self._queries = dense_each([(weight, weight.new_zeros(len(weight))) for weight in queries], n_times)
        biases = [layer.self_attn.out_proj.bias for layer in layers]
        self._values = dense_each(list(zip(values, biases, strict=True)), n_times)
        self._first_norms = _LayerNorms([layer.norm1 for layer in layers])
        self._feed_forwards = [_FeedForward(layer, n_times, dtype) for layer in layers]
        self._second_norms = _LayerNorms([layer.norm2 for layer in layers])

    def __call__(self, epoch: Tensor) -> Tensor:
        x = self._positions + epoch.T
        tokens = with_ones(x)
        queries = self._queries(tokens.expand(len(self._feed_forwards), -1, -1))
        weights = linear(queries.flatten(0, 1), tokens).softmax(-1)
        attended = linear(weights, tokens.T).view(queries.shape)
        x = self._first_norms(self._values(attended).add_(x))
        for feed_forward, own in zip(self._feed_forwards, x, strict=True):
            own.add_(feed_forward(own))
        return self._second_norms(x)


class _LayerNorms:
    """A layer norm for each encoder, over the last axis of (encoders, times, channels)."""

    def __init__(self, norms: Sequence[nn.LayerNorm]) -> None:
        self._gains = torch.stack([norm.weight for norm in norms])[:, None]
        self._shifts = torch.stack([norm.bias for norm in norms])[:, None]

    def __call__(self, x: Tensor) -> Tensor:
        return torch.addcmul(self._shifts, functional.layer_norm(x, x.shape[-1:]), self._gains)


class _FeedForward:
    def __init__(self, layer: nn.TransformerEncoderLayer, n_times: int, dtype: torch.dtype) -> None:
        up, down, self._dtype = layer.linear1, layer.linear2, dtype
        self._up = dense(up.weight.to(dtype), up.bias.to(dtype), n_times, relu=True)
        self._down = dense(padded(down.weight.T).T.to(dtype), padded(down.bias).to(dtype), n_times)

    def __call__(self, x: Tensor) -> Tensor:
        return self._down(self._up(x.to(self._dtype)))[:, : x.shape[1]]


class _Convolutions:
    """(encoders, times, channels) to (encoders, steps, maps): STConv up to its last activation."""

    def __init__(self, encoders: Sequence[Encoder]) -> None:
        n_channels, n_steps = encoders[0].positions.shape[1], encoders[0].projection.first.in_features // MAPS
        self._pool = dense_each([pooled_along_time(encoder) for encoder in encoders], n_channels)
        self._temporal = dense_each([_folded(e.temporal, e.temporal_norm) for e in encoders], n_steps * n_channels)
        spatial = [_folded(encoder.spatial, encoder.spatial_norm) for encoder in encoders]
        self._spatial = dense_each([_less_one(weight, bias) for weight, bias in spatial], n_steps)

    def __call__(self, x: Tensor) -> Tensor:
        windows = self._pool(x.mT).unfold(2, KERNEL, STRIDE).transpose(1, 2)  # (encoders, steps, channels, kernel)
        x = _elu_plus_one(self._temporal(windows.flatten(1, 2)))
        return _elu_plus_one(self._spatial(x.view(*windows.shape[:2], -1))).sub_(1)


class _Projection:
    """One encoder's (1, steps × maps) to its embedding."""

    def __init__(self, encoder: Encoder) -> None:
        projection, mix = encoder.projection, encoder.mix
        assert mix.bias is not None
        first = projection.first.weight.view(projection.first.out_features, MAPS, -1)
        mixed = torch.einsum("dms,mi->dsi", first, mix.weight.flatten(1)).flatten(1)
        self._first = dense(mixed, projection.first.bias + first.sum(2) @ mix.bias, 1, reduced=True)
        self._second = dense(projection.second.weight, projection.second.bias, 1, reduced=True)
        self._norm = projection.norm.forward

    def __call__(self, x: Tensor) -> Tensor:
        h = self._first(x)
        return self._norm(self._second(functional.gelu(h)).add_(h))


def _elu_plus_one(x: Tensor) -> Tensor:
    """Of x × ln 2. On a CPU this is several times as fast as torch's ELU."""
    return x.clamp(max=0).exp2_().add_(x.relu_(), alpha=math.log(2))


def _folded(convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """A convolution and its batch norm as (maps, inputs), divided by ln 2."""
    fused = nn.utils.fuse_conv_bn_eval(convolution, norm)
    assert fused.bias is not None
    return fused.weight.movedim(1, -1).flatten(1) / math.log(2), fused.bias / math.log(2)


def _less_one(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """The same map, for inputs to which one has been added."""
    return weight, bias - weight.sum(1)
