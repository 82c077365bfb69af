"""The paper's experts for inference: the same function as `PaperExperts`, in fewer operations.

All experts run as one batch. The linear map along time, the pooling and the unfolding for the temporal convolution
are one matrix, since pooling and convolution commute. Batch norms fold into the convolutions before them, and the
1 × 1 convolution into the projection after it.
"""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cogstream.decoder.expert import KERNEL, MAPS, POOL, STRIDE, Expert
from cogstream.decoder.experts import PaperExperts


def _folded(convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The weight, (inputs, maps), and the bias of a convolution and its batch norm."""
    fused = nn.utils.fuse_conv_bn_eval(convolution, norm)
    assert fused.bias is not None
    return fused.weight.flatten(1).T, fused.bias


def _weights(expert: Expert) -> dict[str, Tensor]:
    """One expert's share of the batched weights."""
    layer, attention = expert.transformer, expert.transformer.self_attn
    n_channels, out = attention.embed_dim, attention.out_proj
    (query, key, value), (query_bias, _, value_bias) = (
        attention.in_proj_weight.chunk(3),
        attention.in_proj_bias.chunk(3),
    )
    temporal, temporal_bias = _folded(expert.temporal, expert.temporal_norm)
    spatial, spatial_bias = _folded(expert.spatial, expert.spatial_norm)
    along_time = torch.cat((expert.along_time.weight.T, expert.along_time.bias[None]))
    pooled = functional.avg_pool1d(along_time, POOL, 1)  # (times + 1, times - 50); the last row is the bias
    return {
        # One head: the keys' bias shifts a whole row of logits, and the output map commutes with the attention.
        "query": query.T @ key / n_channels**0.5,
        "query_bias": (query_bias @ key / n_channels**0.5)[None],
        "value": (out.weight @ value).T,
        "value_bias": (out.weight @ value_bias + out.bias)[None],
        "gain1": layer.norm1.weight[None],
        "shift1": layer.norm1.bias[None],
        "gain2": layer.norm2.weight[None],
        "shift2": layer.norm2.bias[None],
        "pool": pooled[:-1],
        "pool_bias": pooled[-1:],
        "temporal": temporal,
        "temporal_bias": temporal_bias[None],
        "spatial": spatial.view(MAPS, n_channels, MAPS).transpose(0, 1).flatten(0, 1),
        "spatial_bias": spatial_bias[None],
    }


def _first_projection(expert: Expert) -> tuple[Tensor, Tensor]:
    """The 1 × 1 convolution and the linear layer after it, reading (times, maps)."""
    first, mix = expert.projection.first, expert.mix
    weight = first.weight.view(first.out_features, MAPS, -1)
    assert mix.bias is not None
    return torch.einsum("dmt,mi->dti", weight, mix.weight.flatten(1)).flatten(1), first.bias + weight.sum(2) @ mix.bias


def _feed_forward(layer: nn.TransformerEncoderLayer) -> Callable[[Tensor], Tensor]:
    """Most of the arithmetic. On a CPU it goes to oneDNN with weights packed once: twice MKL's speed on AMD."""
    up, down = layer.linear1, layer.linear2
    if up.weight.is_cuda or not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return lambda x: down(up(x).relu_())
    ops = torch.ops.mkldnn
    packed_up, packed_down = (ops._reorder_linear_weight(linear.weight, 250) for linear in (up, down))
    return lambda x: ops._linear_pointwise(
        ops._linear_pointwise(x, packed_up, up.bias, "relu", [], ""), packed_down, down.bias, "none", [], ""
    )


class FastPaper:
    """Its features are the embeddings themselves, side by side."""

    graphable = True

    @torch.no_grad()
    def __init__(self, experts: PaperExperts) -> None:
        encoders: Sequence[Expert] = list(experts.encoders)  # type: ignore[arg-type]
        each = [_weights(encoder) for encoder in encoders]
        self._dims = experts.dims
        self._w = {name: torch.stack([weights[name] for weights in each]) for name in each[0]}
        self._positions = encoders[0].positions
        self._feed_forward = [_feed_forward(encoder.transformer) for encoder in encoders]
        self._projections = [(*_first_projection(encoder), encoder.projection) for encoder in encoders]

    def features(self, eeg: Tensor) -> Tensor:
        return torch.stack([self._encode(epoch) for epoch in eeg])

    def embeddings(self, features: Tensor) -> dict[str, Tensor]:
        return dict(zip(self._dims, features.split(list(self._dims.values()), 1), strict=True))  # type: ignore[no-untyped-call]

    def scorer(self, targets: Mapping[str, Tensor]) -> Callable[[Tensor], Tensor]:
        def score(features: Tensor) -> Tensor:
            embeddings = self.embeddings(features)
            return torch.stack([functional.linear(embeddings[m], rows) for m, rows in targets.items()], dim=1)

        return score

    def _encode(self, epoch: Tensor) -> Tensor:
        w, n_experts, n_channels = self._w, len(self._dims), len(epoch)
        tokens = (epoch.T + self._positions).contiguous().expand(n_experts, -1, -1)  # (experts, times, channels)
        queries = torch.baddbmm(w["query_bias"], tokens, w["query"])
        values = torch.baddbmm(w["value_bias"], tokens, w["value"])
        x = torch.baddbmm(tokens, (queries @ tokens.mT).softmax(-1), values)
        x = torch.addcmul(w["shift1"], functional.layer_norm(x, (n_channels,)), w["gain1"])
        x = x + torch.stack([block(own) for block, own in zip(self._feed_forward, x, strict=True)])
        x = torch.addcmul(w["shift2"], functional.layer_norm(x, (n_channels,)), w["gain2"])
        x = torch.baddbmm(w["pool_bias"], x.mT, w["pool"]).unfold(2, KERNEL, STRIDE)  # (experts, channels, 36, kernel)
        n_times = x.shape[2]
        x = functional.elu_(torch.baddbmm(w["temporal_bias"], x.transpose(1, 2).flatten(1, 2), w["temporal"]))
        x = functional.elu_(torch.baddbmm(w["spatial_bias"], x.view(n_experts, n_times, -1), w["spatial"]))
        outputs = []
        for own, (weight, bias, rest) in zip(x.flatten(1), self._projections, strict=True):
            h = torch.addmv(bias, weight, own)
            outputs.append(rest.norm(torch.addmv(rest.second.bias, rest.second.weight, functional.gelu(h)).add_(h)))
        return torch.cat(outputs)
