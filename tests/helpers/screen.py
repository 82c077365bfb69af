"""A virtual display for `present`."""

import os
import shutil
from contextlib import contextmanager

from wire import need, process


@contextmanager
def virtual_display():
    """Yield the environment of a program that is to draw on it."""
    xvfb = need(shutil.which("Xvfb"), "Xvfb")
    with process(xvfb, "-displayfd", 1, "-screen", 0, "400x300x24", "-nolisten", "tcp", "-noreset") as server:
        yield os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}"}
