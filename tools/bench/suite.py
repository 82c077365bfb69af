"""Which benchmarks there are, and how their rows are printed. Each imports only what it needs."""

import importlib
from collections.abc import Iterator, Sequence

import torch

from cogstream.stream.errors import InputError
from cogstream.tools.bench.timing import Row

QUICK = ("latency", "experts", "priors", "whitener", "startup")
LONG = ("sizes", "lengths", "soak", "crowd", "subject")
ON_GPU = ("experts", "priors", "pictures")


def run(parts: Sequence[str], device: torch.device, seconds: float) -> Iterator[Row]:
    table: dict[str, tuple[str, tuple[object, ...]]] = {
        "latency": ("latency", (seconds,)),
        "experts": ("compute", (device,)),
        "priors": ("priors", (device,)),
        "whitener": ("compute", ()),
        "startup": ("commands", ()),
        "sizes": ("latency", (seconds / 4,)),
        "lengths": ("commands", ()),
        "soak": ("soak", ()),
        "crowd": ("crowd", ()),
        "subject": ("commands", ()),
        "pictures": ("pictures", (device,)),
    }
    if unknown := [part for part in parts if part not in table]:
        raise InputError(f"There is no benchmark {unknown[0]!r}. Choose from {', '.join(table)}.")
    if "pictures" in parts and device.type != "cuda":
        raise InputError("The full-size generator is timed only on a GPU. Add --device cuda.")
    for part in parts:
        module, arguments = table[part]
        try:
            benchmark = getattr(importlib.import_module(f"cogstream.tools.bench.{module}"), f"bench_{part}")
        except ModuleNotFoundError as error:
            raise InputError(f"`bench {part}` needs {error.name}. Install cogstream with its `bench` extra.") from error
        yield from benchmark(*arguments)


HEADING = f"{'':56}{'stock (p99)':>22}{'ours (p99)':>22}{'ratio (p99)':>18}  target"


def line(row: Row) -> str:
    targets = [f"{row.target:g}×"] if row.target else []
    targets += [f"({row.target_p99:g}×)"] if row.target_p99 else []
    targets += [] if row.limit is None else [f"≤ {row.limit:g}"]
    verdict = {True: "holds", False: "MISSED", None: ""}[row.holds]
    stock, ours = _pair(row.stock, row.stock_p99, f" {row.unit}"), _pair(row.ours, row.ours_p99, f" {row.unit}")
    ratio = _pair(row.ratio, row.ratio_p99, "×")
    return f"{row.path:56}{stock:>22}{ours:>22}{ratio:>18}  {' '.join(targets)} {verdict}".rstrip()


def _pair(median: float | None, p99: float | None, unit: str) -> str:
    if median is None:
        return ""
    return f"{_figure(median)}{unit}".strip() + ("" if p99 is None else f" ({_figure(p99)})")


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 1000 else f"{value:.3g}"
