"""Linear maps for inference, y = x @ weight.T + bias, each by the quickest route that this machine has.

On a CPU, torch's default is MKL. The other route is oneDNN, which torch's own compiler takes: it packs fixed weights,
fuses the ReLU, and uses AVX-512 on AMD processors, where MKL is two to four times as slow. But each call costs 30 µs.
Its operators are private to torch, so they are tried once, and if they are gone or give another result, the public
`linear` takes over.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

Dense = Callable[[Tensor], Tensor]

_BLOCK = 64  # outputs that are summed at once, in the processor's registers
_LEAST_LARGE = 2**19  # products; fewer take less time than it costs to reach a quicker kernel


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """(rows, inputs) to (rows, outputs), for a `weight` of (outputs, inputs)."""
    if x.is_cpu and _mkl_is_slow() and _onednn_works(x.dtype):
        return _onednn_linear(x, weight, bias, relu)
    return _public_linear(x, weight, bias, relu)


def dense(weight: Tensor, bias: Tensor | None, rows: int, *, relu: bool = False, reduced: bool = False) -> Dense:
    """`linear` with fixed weights, packed once for about `rows` rows at a time.

    For a single row the time goes to reading the weights. `reduced` then lets a large matrix be kept in float16, which
    halves that, with an error of about 0.04% of the outputs' size.
    """
    weight = weight.detach().contiguous()
    if weight.is_cpu and rows * weight.numel() >= _LEAST_LARGE:
        if reduced and rows == 1 and _sums_float16():
            return _Float16Map(weight, bias, relu)
        if _onednn_works(weight.dtype):
            return partial(_onednn_linear, weight=_onednn_packed(weight, rows), bias=bias, relu=relu)
    return partial(_public_linear, weight=weight, bias=bias, relu=relu)


def dense_each(maps: Sequence[tuple[Tensor, Tensor]], rows: int) -> Dense:
    """A weight and bias for each of several inputs of one shape: (maps, rows, inputs) to (maps, rows, outputs)."""
    weights, biases = (torch.stack(each).detach() for each in zip(*maps, strict=True))
    if weights.is_cpu and _mkl_is_slow():
        layers = [dense(weight, bias, rows) for weight, bias in zip(weights, biases, strict=True)]
        return lambda x: torch.stack([layer(own) for layer, own in zip(layers, x, strict=True)])
    return partial(torch.baddbmm, biases[:, None], batch2=weights.mT.contiguous())


def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` has instructions for bfloat16 products. Without them torch imitates it, slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)  # Ampere
    return bool(device.type == "cpu" and _capabilities().get("avx512_bf16") and _onednn_works(torch.bfloat16))


def bfloat16_products(device: torch.device) -> AbstractContextManager[object]:
    """A block whose matrix products are in bfloat16, if `device` has it. Parameters and gradients stay float32."""
    return torch.autocast(device.type, torch.bfloat16) if has_bfloat16(device) else nullcontext()


class _Float16Map:
    """y = Σ over inputs i of x[i] × weight[:, i], which is what `embedding_bag` computes, summing in float32.

    Each block of outputs is one bag, so threads share the blocks. Weights and inputs are divided by their largest
    values, so that nothing leaves float16's range. Rows go one at a time, so a batch gives the same numbers.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, relu: bool) -> None:
        self._n_outputs, n_inputs = weight.shape
        self._bias = weight.new_zeros(self._n_outputs) if bias is None else bias
        self._relu, self._scale = relu, _largest(weight)
        blocks = torch.split(weight, _BLOCK)
        self._n_blocks = len(blocks)
        table = torch.zeros(len(blocks), n_inputs, _BLOCK, dtype=torch.float16)
        for columns, block in zip(table, blocks, strict=True):
            columns[:, : len(block)] = block.T / self._scale
        self._table = table.flatten(0, 1)
        self._indices = torch.arange(len(self._table), dtype=torch.int32)
        self._starts = torch.arange(len(blocks), dtype=torch.int32) * n_inputs

    def __call__(self, x: Tensor) -> Tensor:
        y = self._row(x) if len(x) == 1 else torch.cat([self._row(row) for row in torch.split(x, 1)])
        return y.relu_() if self._relu else y

    def _row(self, x: Tensor) -> Tensor:
        scale = _largest(x)
        factors = (x / scale).half().expand(self._n_blocks, -1).flatten()
        sums = functional.embedding_bag(
            self._indices, self._table, self._starts, mode="sum", per_sample_weights=factors
        )
        return torch.add(self._bias, sums.view(1, -1)[:, : self._n_outputs], alpha=scale * self._scale)


def _largest(values: Tensor) -> float:
    least, most = torch.aminmax(values)
    return max(-float(least), float(most)) or 1.0


def _sums_float16() -> bool:
    """Whether `embedding_bag` has its vectorised kernel: FBGEMM's, for x86 processors since about 2013."""
    has_fbgemm = "fbgemm" in torch.backends.quantized.supported_engines
    return has_fbgemm and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


@cache
def _capabilities() -> Mapping[str, object]:
    return torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


def _mkl_is_slow() -> bool:
    """Whether this is an AMD processor, which alone has SSE4a, with AVX-512, which MKL uses on Intel's alone."""
    return bool(_capabilities().get("sse4a") and _capabilities().get("avx512_f"))


def _public_linear(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    y = functional.linear(x, weight, bias)
    return y.relu_() if relu else y


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    y: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "relu" if relu else "none", [], "")
    return y


def _onednn_packed(weight: Tensor, rows: int) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
    return packed


@cache
def _onednn_works(dtype: torch.dtype) -> bool:
    """Whether torch's private operators exist here, and on small whole numbers give exactly what `linear` does."""
    x, weight, bias = (torch.arange(-size, size, dtype=dtype) for size in (3, 6, 2))
    x, weight = x.view(2, 3), weight.view(4, 3)
    expected = functional.linear(x, weight, bias)
    try:
        plain = _onednn_linear(x, weight, bias, relu=False)
        packed = _onednn_linear(x, _onednn_packed(weight, len(x)), bias, relu=True)
        return torch.equal(plain, expected) and torch.equal(packed, expected.relu())
    except (AttributeError, RuntimeError, TypeError):
        return False
