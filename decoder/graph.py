"""One CUDA graph for a path of fixed shape, trusted only once it has matched the eager path."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import torch
from torch import Tensor

log = logging.getLogger(__name__)
Output = TypeVar("Output", bound=Tensor | tuple[Tensor, ...])


def graphed(function: Callable[..., Output], *examples: Tensor, tolerance: float = 1e-4) -> Callable[..., Output]:
    """`function` as one CUDA graph, for inputs shaped like `examples`; on the CPU, `function` itself.

    `function` must draw no random numbers. Give examples that are not all zero, so that the check means something.
    """
    if not examples[0].is_cuda:
        return function
    return checked(_capture, function, examples, tolerance)


def checked(
    capture: Callable[[Callable[..., Output], Sequence[Tensor]], Callable[..., Output]],
    function: Callable[..., Output],
    examples: Sequence[Tensor],
    tolerance: float,
) -> Callable[..., Output]:
    """What `capture` makes of `function` if their relative error on `examples` is in `tolerance`, else `function`."""
    name = getattr(function, "__qualname__", type(function).__name__)
    with torch.inference_mode():
        expected = _as_tuple(function(*examples))
        try:
            replay = capture(function, examples)
            actual = _as_tuple(replay(*examples))
        except RuntimeError as error:
            log.warning("Cannot capture %s as a CUDA graph, so it runs eagerly, which is slower: %s", name, error)
            return function
    for ours, eager in zip(actual, expected, strict=True):
        if not (ours.float() - eager.float()).norm() <= tolerance * eager.float().norm():  # NaN differs too
            log.warning("The CUDA graph of %s differs from the eager path, which takes over and is slower.", name)
            return function
    return replay


def replaying(
    function: Callable[..., Output], run: Callable[[], None], buffers: Sequence[Tensor], output: Output
) -> Callable[..., Output]:
    """Stand in for `function` with `run`, which reads `buffers` and overwrites `output`."""

    def replay(*inputs: Tensor) -> Output:
        with torch.inference_mode():
            if [x.shape for x in inputs] != [buffer.shape for buffer in buffers]:
                return function(*inputs)  # copying would broadcast without a word
            for buffer, x in zip(buffers, inputs, strict=True):
                buffer.copy_(x)
            run()
            return cast(Output, output.clone() if isinstance(output, Tensor) else tuple(x.clone() for x in output))

    return replay


def _capture(function: Callable[..., Output], examples: Sequence[Tensor]) -> Callable[..., Output]:
    with torch.cuda.device(examples[0].device):
        buffers = [example.clone() for example in examples]
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # cuBLAS and cuDNN set a stream up on first use, which cannot be captured
            function(*buffers)
        torch.cuda.current_stream().wait_stream(side)
        # The outer block puts the current stream back even when a failed capture does not.
        with torch.cuda.stream(side), torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            output = function(*buffers)
    return replaying(function, graph.replay, buffers, output)


def _as_tuple(output: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (output,) if isinstance(output, Tensor) else output
