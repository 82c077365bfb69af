"""Threads and memory, set for a process that answers one trial at a time."""

import gc
import os


def tune_torch() -> None:
    """Call before torch is imported."""
    os.environ.setdefault("GOMP_SPINCOUNT", "100000")  # idle threads spin for 2 ms, not 6, and leave ZeroMQ a core
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages: every answer reads all of the weights


def settle(threads: int) -> None:
    """Call once everything is loaded. NumPy gets one thread, or its pool would fight torch's."""
    import torch
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")
    torch.set_num_threads(threads)
    gc.freeze()  # a full collection over torch's modules takes 100 ms
