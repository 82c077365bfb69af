"""The threads of a process that answers one trial at a time: torch's, NumPy's and its own."""

import gc
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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


@contextmanager
def in_background(run: Callable[[], None], stop: Callable[[], None]) -> Iterator[None]:
    """Call `run` in a thread for the length of the block; `stop` must make it return."""
    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join()
