"""The paper's experts for inference: the same function as `PaperExperts`, in fewer operations.

The attention of all experts runs as one batch. The linear map along time and the pooling are one matrix, since
pooling and the temporal convolution commute. Batch norms fold into the convolutions before them, and the 1 × 1
convolution into the projection after it.
"""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cogstream.decoder.dense import Dense, dense
from cogstream.decoder.expert import KERNEL, MAPS, POOL, STRIDE, Expert
from cogstream.decoder.experts import PaperExperts


def _elu(x: Tensor) -> Tensor:
    """Ten times as fast on a CPU as torch's, whose expm1 is not vectorised."""
    return torch.maximum(x, x.clamp(max=0).exp_().sub_(1), out=x)


def _folded(convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor | None]:
    fused = nn.utils.fuse_conv_bn_eval(convolution, norm)
    return fused.weight[..., 0, :] if convolution.in_channels == 1 else fused.weight[..., 0].mT, fused.bias


def _attention_maps(attention: nn.MultiheadAttention) -> tuple[Tensor, Tensor]:
    """Queries and values, (2, channels, channels), and their biases, for keys that are the tokens themselves.

    With one head, the keys' map moves into the queries', their bias only shifts whole rows of logits, and the output
    map commutes with the attention.
    """
    (query, key, value), (query_bias, _, value_bias) = (
        attention.in_proj_weight.chunk(3),
        attention.in_proj_bias.chunk(3),
    )
    out = attention.out_proj
    return torch.stack((key.T @ query, out.weight @ value)), torch.stack((query_bias @ key, out(value_bias)))


class _AfterAttention:
    """One expert from its attention's output, (times, channels), to its embedding, (1, dim)."""

    def __init__(self, expert: Expert) -> None:
        layer, projection, (n_times, n_channels) = expert.transformer, expert.projection, expert.positions.shape
        self._n_pooled = n_pooled = projection.first.in_features // MAPS
        self._norms = layer.norm1.forward, layer.norm2.forward, projection.norm.forward
        self._up = dense(layer.linear1.weight, layer.linear1.bias, n_times, relu=True)
        self._down = dense(layer.linear2.weight, layer.linear2.bias, n_times)
        along_time = torch.cat((expert.along_time.weight.T, expert.along_time.bias[None]))
        pooled = functional.avg_pool1d(along_time, POOL, 1)  # the last row is the bias
        self._pool = dense(pooled[:-1].T, pooled[-1].contiguous(), n_channels)
        temporal, bias = _folded(expert.temporal, expert.temporal_norm)
        self._temporal = dense(temporal.flatten(1), bias, n_pooled * n_channels)
        spatial, bias = _folded(expert.spatial, expert.spatial_norm)
        self._spatial = dense(spatial.flatten(1), bias, n_pooled)
        first, mix = projection.first.weight.view(-1, MAPS, n_pooled), expert.mix
        assert mix.bias is not None
        mixed = torch.einsum("dmt,mi->dti", first, mix.weight.flatten(1)).flatten(1)
        self._first = dense(mixed, projection.first.bias + first.sum(2) @ mix.bias, 1)
        self._second = dense(projection.second.weight, projection.second.bias, 1)

    def __call__(self, x: Tensor) -> Tensor:
        x = self._norms[0](x)
        x = self._norms[1](self._down(self._up(x)).add_(x))
        x = self._pool(x.T).unfold(1, KERNEL, STRIDE).transpose(0, 1)  # (pooled times, channels, kernel)
        x = _elu(self._temporal(x.reshape(-1, KERNEL)))
        x = _elu(self._spatial(x.view(self._n_pooled, -1)))
        h = self._first(x.view(1, -1))
        return self._norms[2](self._second(functional.gelu(h)).add_(h))


class FastPaper:
    """Its features are the embeddings themselves, side by side."""

    graphable = True

    @torch.no_grad()
    def __init__(self, experts: PaperExperts) -> None:
        encoders: Sequence[Expert] = list(experts.encoders)  # type: ignore[arg-type]
        weights, biases = zip(*(_attention_maps(encoder.transformer.self_attn) for encoder in encoders), strict=True)
        self._dims, self._positions = experts.dims, encoders[0].positions
        self._attend = dense(torch.cat(weights).flatten(0, 1), torch.cat(biases).flatten(), len(self._positions))
        self._rest = [_AfterAttention(encoder) for encoder in encoders]

    def features(self, eeg: Tensor) -> Tensor:
        return torch.cat([self._encode(epoch) for epoch in eeg])

    def embeddings(self, features: Tensor) -> dict[str, Tensor]:
        return dict(zip(self._dims, torch.split(features, list(self._dims.values()), 1), strict=True))

    def scorer(self, targets: Mapping[str, Tensor]) -> Callable[[Tensor], Tensor]:
        layers: dict[str, Dense] = {modality: dense(rows, None, 1) for modality, rows in targets.items()}

        def score(features: Tensor) -> Tensor:
            embeddings = self.embeddings(features)
            return torch.stack([layer(embeddings[modality]) for modality, layer in layers.items()], dim=1)

        return score

    def _encode(self, epoch: Tensor) -> Tensor:
        tokens = (epoch.T + self._positions).contiguous()  # (times, channels)
        queries, values = self._attend(tokens).view(1, len(tokens), len(self._rest), 2, -1).transpose(1, 2).unbind(3)
        attended = functional.scaled_dot_product_attention(queries, tokens.expand_as(queries), values)[0] + tokens
        return torch.cat([rest(own) for rest, own in zip(self._rest, attended, strict=True)], dim=1)
