"""A fake CUDA GPU, which keeps the CUDA branches under test on a machine that has none.

A tensor "on the GPU" is an ordinary one whose storage is on a list, so results are real. Every torch call in the thread
passes through `FakeGPU`, which fails as CUDA does on mixed devices, on conversion to NumPy, on waiting for the GPU
during graph capture, and on running out of memory. A graph replays the calls that it captured. With
`backing="meta"` nothing is computed, which gives the memory that networks of full size take.

Unless given `float64=True` it also refuses that type, as Apple's GPUs do, so the tests speak for `mps` too.

It does not see inside a call, so it knows nothing of workspaces, of backward passes or of missing kernels.
"""

import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from cogstream.decoder.runtime import device as devices
from cogstream.decoder.runtime.device import GB

CUDA = torch.device("cuda", 0)
_TO_NUMPY = {"numpy", "__array__"}
_WAITS = {
    "item",
    "tolist",
    "__bool__",
    "__float__",
    "__int__",
    "__index__",
    "nonzero",
    "unique",
    "masked_select",
    "equal",
}
_INDEXING = {"__getitem__", "__setitem__"}
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "data", "grad", "view_as", "expand_as", "_parse_to"}


def _is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class FakeGPU(TorchFunctionMode):
    """`used` and `peak` are in bytes. `replays` counts those of graphs. With a `fault`, every kernel raises it."""

    def __init__(self, gigabytes=8, backing="cpu", fault=None, float64=False):
        super().__init__()
        self.float64 = float64
        self.capacity, self.backing, self.fault = gigabytes * GB, backing, fault
        self.used = self.peak = self.replays = 0
        self.captured = None  # the calls so far, during a capture
        self._storages = weakref.WeakSet()

    def holds(self, tensor):
        return tensor.layout == torch.strided and tensor.untyped_storage() in self._storages

    def _take(self, result):
        for tensor in tree_leaves(result):
            if isinstance(tensor, Tensor) and not self.holds(tensor):
                storage = tensor.untyped_storage()
                if tensor.dtype == torch.float64 and not self.float64:
                    raise TypeError("Apple's GPUs have no float64: do this on the CPU")
                if self.fault:
                    raise RuntimeError(self.fault)
                if self.used + storage.nbytes() > self.capacity:
                    raise torch.OutOfMemoryError("CUDA out of memory.")
                self._storages.add(storage)
                self.used += storage.nbytes()
                self.peak = max(self.peak, self.used)
                weakref.finalize(storage, self._release, storage.nbytes())
        return result

    def _release(self, size):
        self.used -= size

    def _wait(self, name):
        if self.captured is not None:
            raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({name})")

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name in ("__get__", "__set__"):
            name = function.__self__.__name__
        if name in ("to", "cuda", "cpu", "type_as"):
            return self._move(name, *args, **kwargs)
        if name == "__deepcopy__":  # its second argument holds whatever was copied before, from any device
            copied = function(*args, **kwargs)
            return self._take(copied) if self.holds(args[0]) else copied
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        on_gpu, named = any(map(self.holds, tensors)), kwargs.get("device")
        if _is_cuda(named) and name != "_parse_to":
            if name in ("tensor", "as_tensor"):
                return self._move("to", function(*args, **kwargs | {"device": None}), CUDA)
            self._check_generator(kwargs)
            return self._run(function, args, kwargs | {"device": self.backing})
        if not on_gpu:
            return function(*args, **kwargs)
        if name in ("device", "is_cuda", "is_cpu", "is_meta"):
            return CUDA if name == "device" else name == "is_cuda"
        if name in _TO_NUMPY and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        masks = name in _INDEXING and any(index.dtype == torch.bool for index in tensors[1:])
        if name in _WAITS | _TO_NUMPY or (masks and name == "__getitem__"):
            self._wait(name)
        on_cpu = [tensor for tensor in tensors if not self.holds(tensor) and tensor.ndim]
        if on_cpu:
            value_on_cpu = name == "__setitem__" and any(tensor is args[-1] for tensor in on_cpu)
            indexed_from_cpu = name in _INDEXING and self.holds(args[0]) and not value_on_cpu
            if name not in _MAY_MIX and not indexed_from_cpu:
                raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu ({name})")
            self._wait(name)
        if named is not None or name == "_parse_to" or (name == "copy_" and not self.holds(args[0])):
            return function(*args, **kwargs)
        self._check_generator(kwargs)
        return self._run(function, args, kwargs)

    def _check_generator(self, kwargs):
        if kwargs.get("generator") is not None and not getattr(kwargs["generator"], "on_gpu", False):
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")

    def _run(self, function, args, kwargs):
        result = self._take(function(*args, **kwargs))
        if self.captured is not None:
            self.captured.append((function, args, kwargs, result))
        return result

    def _move(self, name, tensor, *args, **kwargs):
        if name != "to" and name != "type_as":
            args = (name,)
        if args and isinstance(args[0], Tensor):
            args = (CUDA if self.holds(args[0]) else args[0].device, args[0].dtype)
        options = {key: kwargs.pop(key) for key in ("copy", "memory_format") if key in kwargs}
        target, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        to_gpu = self.holds(tensor) if target is None else _is_cuda(target)
        if to_gpu != self.holds(tensor):
            self._wait("a copy between devices")
            options["copy"] = True
        stays_empty = tensor.is_meta and self.backing == "meta"
        place = self.backing if to_gpu or stays_empty else target
        arguments = (Tensor.to, (tensor,), {"device": place, "dtype": dtype, **options})
        return self._run(*arguments) if to_gpu else tensor.to(**arguments[2])


class _Graph:
    def __init__(self, gpu):
        self.gpu, self.calls = gpu, []

    def replay(self):
        """The same calls on the same memory. No Python between them runs again."""
        self.gpu.replays += 1
        with torch._C.DisableTorchFunction():
            for function, args, kwargs, outputs in self.calls:
                for old, new in zip(tree_leaves(outputs), tree_leaves(function(*args, **kwargs)), strict=True):
                    if isinstance(old, Tensor) and old.untyped_storage() is not new.untyped_storage():
                        old.copy_(new)


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_gpu = _is_cuda(device)


@contextmanager
def fake_gpu(**options):
    """Within the block torch sees one GPU. Takes the options of `FakeGPU`, and yields it."""
    gpu = FakeGPU(**options)
    stream = SimpleNamespace(wait_stream=lambda _: None, is_capturing=lambda: gpu.captured is not None)

    @contextmanager
    def capture(graph, **_):
        gpu.captured = graph.calls
        try:
            yield
        finally:
            gpu.captured = None

    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_name": lambda *_: "Fake RTX",
        "is_bf16_supported": lambda *_, **__: True,
        "get_device_capability": lambda device=None: (8, 0),
        "mem_get_info": lambda *_: (gpu.capacity - gpu.used, gpu.capacity),
        "memory_reserved": lambda *_: gpu.used,
        "memory_allocated": lambda *_: gpu.used,
        "synchronize": lambda *_: gpu._wait("synchronize"),
        "is_current_stream_capturing": stream.is_capturing,
        "get_rng_state": lambda *_: torch.get_rng_state(),  # it draws from the CPU's generator
        "set_rng_state": lambda state, *_: torch.set_rng_state(state),
        "device": nullcontext,
        "stream": nullcontext,
        "Stream": lambda: stream,
        "current_stream": lambda *_: stream,
        "CUDAGraph": lambda: _Graph(gpu),
        "graph": capture,
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **cuda))
        stack.enter_context(mock.patch.object(torch.accelerator, "current_stream", lambda *_: stream))
        stack.enter_context(mock.patch.object(torch.backends.cudnn, "is_acceptable", lambda _: False))
        stack.enter_context(mock.patch.object(torch, "Generator", _Generator))
        stack.callback(devices._probe.cache_clear)
        devices._probe.cache_clear()
        yield stack.enter_context(gpu)
