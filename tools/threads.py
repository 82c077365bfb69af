"""The threads of a process: those of torch and NumPy, our own in the background, and the signals that stop them."""

import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


def share_the_cores() -> None:
    """Let idle threads of torch and NumPy sleep soon. Call it before they are imported.

    By default they spin for milliseconds while they wait for each other. Beside busy programs, that takes the core
    from the very thread that they wait for.
    """
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")  # GNU's OpenMP, on Linux: some tens of microseconds
    os.environ.setdefault("KMP_BLOCKTIME", "0")  # Intel's and LLVM's, on Windows and macOS
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")  # the logarithm of a number of cycles


@contextmanager
def answering_threads(threads: int) -> Iterator[None]:
    """Set up a process that answers one trial at a time. torch gets `threads`, and NumPy one."""
    import torch
    from threadpoolctl import threadpool_limits

    before, thresholds, interval = torch.get_num_threads(), gc.get_threshold(), sys.getswitchinterval()
    sys.setswitchinterval(0.0002)  # a background thread gives up Python's lock after this long, not after 5 ms
    torch.set_num_threads(threads)
    gc.freeze()  # a full collection over torch's modules takes 100 ms
    gc.set_threshold(700)  # Python's default: frequent collections are short
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        sys.setswitchinterval(interval)
        gc.unfreeze()
        gc.set_threshold(*thresholds)
        torch.set_num_threads(before)


@contextmanager
def in_background(run: Callable[[], None], stop: Callable[[], None]) -> Iterator[None]:
    """Call `run` in a thread for the length of the block; `stop` must make it return. If it fails, that is logged."""

    def guarded() -> None:
        try:
            run()
        except Exception as error:
            log.warning("A background thread has failed: %r", error)

    thread = threading.Thread(target=guarded, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join()


@contextmanager
def stop_signals(stop: threading.Event | None = None) -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM set the event instead of raising, so that the work in hand is finished and accounted for."""
    event = stop or threading.Event()
    is_main = threading.current_thread() is threading.main_thread()  # no other thread gets signals
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {number: signal.signal(number, lambda *_: event.set()) for number in numbers}
    try:
        yield event
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
