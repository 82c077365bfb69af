"""Linear maps for inference.

On a CPU they go to oneDNN, as those of torch's own compiler do. On AMD processors that is two to four times as fast as
torch's default, MKL.
"""

from collections.abc import Callable
from functools import partial
from typing import cast

import torch
from torch import Tensor

Dense = Callable[[Tensor], Tensor]

_ONEDNN = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """x @ weight.T + bias."""
    if _ONEDNN and not x.is_cuda:
        return cast(
            Tensor, torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "relu" if relu else "none", [], "")
        )
    y = torch.nn.functional.linear(x, weight, bias)
    return y.relu_() if relu else y


def dense(weight: Tensor, bias: Tensor | None, rows: int, *, relu: bool = False) -> Dense:
    """`linear` with fixed weights, packed once for about `rows` rows at a time."""
    weight = weight.detach().contiguous()
    if _ONEDNN and not weight.is_cuda:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
    return partial(linear, weight=weight, bias=bias, relu=relu)
