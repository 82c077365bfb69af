"""Where the networks run, and how. A GPU, and a CUDA graph, is tried before it is trusted.

Memory is in GB of 2^30 bytes, as cards are sold.
"""

import gc
import logging
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TypeVar, cast

import torch
from torch import Tensor

from cogstream.stream.errors import InputError

log = logging.getLogger(__name__)

CPU = torch.device("cpu")
GB = 2**30  # bytes
LEAST_MEMORY = 0.5  # GB; CUDA's context and cuBLAS take about this much, so a GPU with less free is full
_CHOICES = "Use cpu, cuda, cuda:N or mps."


def choose_device(name: str | torch.device | None = None, needs_gb: float = LEAST_MEMORY) -> torch.device:
    """The device called `name`, which is refused unless it works and has `needs_gb` free.

    With no name it is the first CUDA GPU that passes, or else the CPU, with a warning if a GPU was passed over.
    """
    if name is not None:
        device = _parse(name)
        if problem := find_problem(device, needs_gb):
            raise InputError(f"Cannot use {device}: {problem}. Use --device cpu, or run `cogstream doctor`.")
        return device
    problems = []
    for device in cuda_devices():
        problem = find_problem(device, needs_gb)
        if problem is None:
            return device
        problems.append(f"{device}: {problem}")
    if problems:
        log.warning("Using the CPU, which is slower, and not %s.", "; ".join(problems))
    return CPU


def device_for_experts(name: str | torch.device | None, *, large: bool) -> torch.device:
    """As `choose_device`, but experts that are not `large` stay on the CPU unless a device is named.

    The `live` experts are a few small products for each trial. A GPU adds two copies and a wait to those, and would
    queue them behind the picture that it is making.
    """
    if name is None and not large:
        return CPU
    return choose_device(name)


def cuda_devices() -> list[torch.device]:
    """The NVIDIA GPUs that torch sees, whether or not they work."""
    return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]


def find_problem(device: torch.device, needs_gb: float = LEAST_MEMORY) -> str | None:
    """Why `device` cannot be used, or None if it can."""
    if device.type == "cpu":
        return None
    if device.type == "mps" and not torch.backends.mps.is_available():
        return "torch sees no Apple GPU here"
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        return "torch sees no such GPU here"
    if failure := _probe(device):
        return failure
    free = free_memory(device)
    if free < needs_gb:
        return f"it has {free:.1f} GB free, and this needs {needs_gb:.1f}"
    return None


def free_memory(device: torch.device) -> float:
    """The GB that this process can still take on a GPU, with what torch holds in reserve."""
    if device.type == "mps":
        return (torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()) / GB
    in_reserve = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (torch.cuda.mem_get_info(device)[0] + in_reserve) / GB


def release_memory() -> None:
    """Give back what networks that are no longer referred to held. Some refer to themselves, so collect first."""
    gc.collect()
    torch.cuda.empty_cache()


@contextmanager
def explaining_memory(work: str, advice: str) -> Iterator[None]:
    """Turn running out of memory during `work` into an InputError, whose `advice` says what would fit."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"{work} ran out of memory. {advice}") from error


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has an exception of its own. The driver, cuBLAS, MPS and the CPU's say it in words."""
    phrases = ("out of memory", "_ALLOC_FAILED", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(phrase in str(error) for phrase in phrases)


def _parse(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"{name!r} is not a device. {_CHOICES}") from error
    if device.type not in ("cpu", "cuda", "mps"):
        raise InputError(f"cogstream does not run on {name}. {_CHOICES}")
    return device


@cache
def _probe(device: torch.device) -> str | None:
    """Run a kernel and a matrix product, once. torch lists a GPU even when it was built with no kernels for it."""
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own, many lines long, about the same thing
            ones = torch.ones(8, 8, device=device)
            (ones @ ones).sum().item()
    except RuntimeError as error:
        if is_out_of_memory(error):
            return "its memory is full"
        return f"torch {torch.__version__} cannot run on it ({str(error).strip().splitlines()[0]})"
    return None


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
    in_use = threading.Lock()  # a diagnosis scores from another thread

    def replay(*inputs: Tensor) -> Output:
        with torch.inference_mode():
            if [x.shape for x in inputs] != [buffer.shape for buffer in buffers]:
                return function(*inputs)  # copying would broadcast without a word
            with in_use:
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
