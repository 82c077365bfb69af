"""The table of `cogstream bench`: its parts, its rows, and timing two ways side by side."""

import importlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch

from cogstream.stream.errors import InputError

# Each part is a function of that name in this module of `bench`. It takes a device and seconds, and yields rows.
PARTS = {
    "latency": "latency",
    "experts": "compute",
    "training": "compute",
    "priors": "compute",
    "offline": "offline",
    "busy": "offline",
    "subject": "offline",
    "pictures": "pictures",
}
LARGE = ("subject", "pictures")  # they take gigabytes, so on a CPU they run only if they are asked for
ON_GPU = ("experts", "training", "priors", "pictures")
_WIDTHS = {"path": 54, "baseline": 9, "ours": 9, "ratio": 6, "target": 17}


@dataclass(frozen=True)
class Row:
    """One line of the table. `baseline` and `ours` are costs in `unit`, and medians where there are many."""

    path: str
    baseline: float | None
    ours: float
    unit: str = "ms"
    target: float | None = None  # the least `ratio`
    limit: float | None = None  # the most that `ours` may be

    @property
    def ratio(self) -> float | None:
        """How many times cheaper ours is."""
        return self.baseline / self.ours if self.baseline and self.ours else None

    @property
    def holds(self) -> bool | None:
        """Whether the target or limit is met. None if there is neither."""
        if self.limit is not None:
            return self.ours <= self.limit
        return self.ratio >= self.target if self.ratio and self.target else None

    def line(self) -> str:
        """The row in a Markdown table that reads well in a terminal too."""
        goal = f"≥ {self.target:.3g}×" if self.target else ""
        goal = goal if self.limit is None else f"≤ {self.limit:g} {self.unit}"
        costs = ["" if cost is None else f"{_figure(cost)} {self.unit}" for cost in (self.baseline, self.ours)]
        verdict = {True: f"{goal} met", False: f"{goal} MISSED", None: ""}[self.holds]
        return _cells(self.path, *costs, f"{_figure(self.ratio)}×" if self.ratio else "", verdict)

    def json(self) -> str:
        """The row as a line of JSON."""
        return json.dumps(asdict(self) | {"ratio": self.ratio, "holds": self.holds})


def heading() -> str:
    """The head of the Markdown table."""
    return f"{_cells(*_WIDTHS)}\n|{'|'.join('-' * (width + 2) for width in _WIDTHS.values())}|"


def measure(part: str, device: torch.device, seconds: float) -> Iterator[Row]:
    """The rows of one part, as they are measured."""
    try:
        yield from getattr(importlib.import_module(f"cogstream.tools.bench.{PARTS[part]}"), part)(device, seconds)
    except ModuleNotFoundError as error:
        raise InputError(f"`bench {part}` needs {error.name}. Install cogstream with its `bench` extra.") from error


def interleaved(*functions: Callable[[], object], rounds: int, warm_up: int = 1) -> list[float]:
    """The median milliseconds of each function. They take turns, so that a busy machine slows all alike."""
    times = np.empty((warm_up + rounds, len(functions)))
    for turn, column in np.ndindex(times.shape):
        start = _now()
        functions[column]()
        times[turn, column] = 1000 * (_now() - start)
    return [float(median) for median in np.median(times[warm_up:], axis=0)]


def _now() -> float:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
    return time.perf_counter()


def _cells(*texts: str) -> str:
    return f"| {' | '.join(text.ljust(width) for text, width in zip(texts, _WIDTHS.values(), strict=True))} |"


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def parts_for(given: Sequence[str], device: torch.device, everything: bool) -> Sequence[str]:
    """The parts that were `given`, or else the usual ones for the device."""
    if unknown := [part for part in given if part not in PARTS]:
        raise InputError(f"There is no benchmark {unknown[0]!r}. Choose from {', '.join(PARTS)}, or accuracy.")
    return given or (ON_GPU if device.type == "cuda" else [part for part in PARTS if everything or part not in LARGE])
