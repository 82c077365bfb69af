"""A linear layer with fixed weights, for inference."""

from collections.abc import Callable

import torch
from torch import Tensor

Dense = Callable[[Tensor], Tensor]


def dense(weight: Tensor, bias: Tensor | None, rows: int, *, relu: bool = False) -> Dense:
    """x @ weight.T + bias, for about `rows` rows at a time.

    On a CPU it goes to oneDNN with the weights packed once, as torch's own compiler does. On AMD processors that is
    two to four times as fast as torch's default, MKL.
    """
    weight = weight.detach().contiguous()
    if weight.is_cuda or not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return lambda x: (
            torch.nn.functional.linear(x, weight, bias).relu_() if relu else torch.nn.functional.linear(x, weight, bias)
        )
    linear, packed = torch.ops.mkldnn._linear_pointwise.default, torch.ops.mkldnn._reorder_linear_weight(weight, rows)
    return lambda x: linear(x, packed, bias, "relu" if relu else "none", [], "")
