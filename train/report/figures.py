"""The report's figures, each as wide as a phone or half a printed page. They know arrays and names, and no model."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import matplotlib.style
import numpy as np
from matplotlib import rcsetup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter
from numpy.typing import NDArray
from PIL import Image

from cogstream.stream.channels import Layout, positions
from cogstream.stream.terminal import printable
from cogstream.train.audit.design import Run
from cogstream.train.evaluation.responses import Evoked
from cogstream.train.evaluation.results import Bin, Estimate

Floats = NDArray[np.floating]

_SIZE, _WIDE = (4.4, 3.1), (4.4, 2.6)  # inches
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]  # Okabe and Ito's, for colour blindness
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "cogstream",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": rcsetup.cycler(color=_COLOURS),
    "legend.frameon": False,
    "legend.fontsize": 8,
}
_CHANCE: dict[str, Any] = {"color": "0.5", "linestyle": "--", "linewidth": 1}
_TIME = "Time after onset (ms)"
MOST_NAMES = 24  # on one axis


@contextmanager
def style() -> Iterator[None]:
    """Make figures and save them inside this."""
    with mpl.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _axes(size: tuple[float, float] = _SIZE) -> tuple[Figure, Axes]:
    figure = Figure(size, layout="constrained")
    return figure, figure.add_subplot()


def _short(text: str, most: int = 18) -> str:
    return printable(text if len(text) <= most else f"…{text[1 - most :]}")


def _errors(estimates: Sequence[Estimate]) -> Floats:
    return np.abs([[each.low - each.value for each in estimates], [each.high - each.value for each in estimates]])


def _with_intervals(axes: Axes, places: Sequence[float], estimates: Sequence[Estimate], **style: Any) -> None:
    values = [each.value for each in estimates]
    axes.errorbar(places, values, _errors(estimates), marker="o", markersize=4, capsize=3, **style)


def labels_over_time(runs: Sequence[Run]) -> Figure:
    """A mark for each trial, with the recordings end to end."""
    figure, axes = _axes(_WIDE)
    names = sorted({label for run in runs for label in run.labels}, key=lambda name: name.zfill(12))
    heights, are_named = {name: height for height, name in enumerate(names)}, len(names) <= MOST_NAMES // 2
    minutes, starts = [], [0.0]
    for run in runs:
        if len(run.times):
            minutes.append(starts[-1] + (np.array(run.times) - min(run.times)) / 60)
            starts.append(float(minutes[-1].max()))
    mark: dict[str, Any] = {"marker": "|", "markersize": 60 / (len(names) + 2), "markeredgewidth": 0.8}
    if not are_named:
        mark = {"marker": ".", "markersize": 3, "markeredgewidth": 0}
    labels = [heights[label] for run in runs for label in run.labels]
    axes.plot(np.concatenate(minutes), labels, linestyle="none", rasterized=True, **mark)
    axes.vlines(starts[1:-1], -0.5, len(names) - 0.5, color="0.5", linewidth=0.8)
    axes.set(xlabel="Time (min)", ylabel="Label", ylim=(len(names) - 0.5, -0.5))
    if are_named:
        axes.set_yticks(range(len(names)), [_short(name) for name in names])
    else:
        axes.set_ylabel(f"Label (number, of {len(names)})")
    return figure


def against_repetitions(by_window: Mapping[int, Mapping[int, Estimate]], chance: float) -> Figure:
    figure, axes = _axes()
    for window_ms, estimates in by_window.items():
        _with_intervals(axes, list(estimates), list(estimates.values()), label=f"Answer at {window_ms} ms")
    counts = sorted({count for estimates in by_window.values() for count in estimates})
    axes.axhline(chance, label="Chance", **_CHANCE)
    axes.set(xscale="log", xlabel="Repetitions pooled", ylabel="Top-1 accuracy", ylim=(0, None))
    axes.set_xticks(counts, list(map(str, counts)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()
    return figure


def against_time(times_ms: Sequence[int], aucs: Sequence[float], by_chance: Floats) -> Figure:
    """`by_chance` has the low and the high end of a band for each time."""
    figure, axes = _axes()
    axes.plot(times_ms, aucs, marker="o", markersize=3, label="The model")
    axes.axhline(0.5, **_CHANCE)
    axes.fill_between(times_ms, by_chance[:, 0], by_chance[:, 1], color="0.88", linewidth=0, label="Chance")
    axes.set(xlabel="Signal used (ms after onset)", ylabel="Single-trial AUC")
    axes.set(xlim=(0, None), ylim=(min(0.42, *aucs, by_chance.min()) - 0.02, 1.01))
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def against_seconds(fixed: Mapping[float, Estimate], when_sure: tuple[float, Estimate], chance: float) -> Figure:
    figure, axes = _axes()
    if fixed:
        _with_intervals(axes, list(fixed), list(fixed.values()), label="Fixed repetitions")
    _with_intervals(axes, [when_sure[0]], [when_sure[1]], label="When sure", color=_COLOURS[1], linestyle="none")
    axes.axhline(chance, label="Chance", **_CHANCE)
    axes.set(xlabel="Mean time for a question (s)", ylabel="Questions answered rightly", xlim=(0, None), ylim=(0, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def by_fold(names: Sequence[str], aucs: Mapping[str, Sequence[float | None]]) -> Figure:
    figure, axes = _axes()
    for (method, values), marker in zip(aucs.items(), "os", strict=False):
        axes.plot(np.array(values, float), range(len(names)), marker, label=method)
    axes.axvline(0.5, label="Chance", **_CHANCE)
    lowest = min(0.4, *(value - 0.02 for values in aucs.values() for value in values if value is not None))
    axes.set(xlabel="Single-trial AUC", ylabel="Held out", xlim=(lowest, 1.01), ylim=(len(names) - 0.5, -0.5))
    if len(names) <= MOST_NAMES:
        axes.set_yticks(range(len(names)), [_short(name) for name in names])
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def by_name(names: Sequence[str], shares: Sequence[Estimate], label: str, chance: float | None = None) -> Figure:
    """A row for each name, with its share and the interval."""
    figure, axes = _axes((4.4, min(3.6, 1.2 + 0.3 * len(names))))
    axes.errorbar([each.value for each in shares], range(len(names)), xerr=_errors(shares), fmt="o", ms=4, capsize=3)
    axes.set_yticks(range(len(names)), [_short(name) for name in names], fontsize=9 if len(names) <= 12 else 7)
    axes.set(xlabel=label, xlim=(-0.02, 1.02), ylim=(len(names) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if chance is not None:
        axes.axvline(chance, label="Chance", **_CHANCE)
        axes.legend()
    return figure


def falling(shares: Floats, xlabel: str, ylabel: str) -> Figure:
    figure, axes = _axes()
    axes.stairs(np.sort(shares)[::-1], np.arange(len(shares) + 1) + 0.5, fill=True)
    axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(0.5, len(shares) + 0.5), ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def reliability(bins: Sequence[Bin], intervals: Sequence[Estimate]) -> Figure:
    figure, axes = _axes()
    axes.plot([0, 1], [0, 1], **_CHANCE)
    _with_intervals(axes, [each.p for each in bins], intervals, linestyle="none")
    for each, interval in zip(bins, intervals, strict=True):
        axes.annotate(str(each.n), (each.p, interval.high), (0, 3), textcoords="offset points", ha="center", fontsize=8)
    axes.set(xlabel="Probability given to the answer", ylabel="Answers that are right", ylim=(0, 1.08))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def confusions(shown: Sequence[str], answered: Sequence[str], counts: NDArray[np.int64]) -> Figure:
    """`counts` has a row for each of `shown`, and a column for each of `answered`."""
    figure, axes = _axes(_SIZE if len(shown) <= 4 else (4.4, 3.6))
    shares = counts / counts.sum(axis=1, keepdims=True)
    top = 1.0 if len(shown) <= MOST_NAMES else shares.max()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=top, interpolation="none", aspect="auto")
    figure.colorbar(image, label="Share of the row's trials", format=PercentFormatter(1))
    axes.set(xlabel="Answer", ylabel="Shown")
    if len(shown) <= MOST_NAMES:
        size = 9 if len(shown) <= 10 else 7
        axes.set_xticks(range(len(answered)), [_short(name, 14) for name in answered], fontsize=size)
        axes.set_yticks(range(len(shown)), [_short(name, 14) for name in shown], fontsize=size)
        if len(answered) > 2:
            axes.tick_params("x", labelrotation=90)
    else:
        axes.set(xlabel=f"Answer (number, of {len(shown)})", ylabel=f"Shown (number, of {len(shown)})")
    if len(shown) <= 10:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour, fontsize=8)
    return figure


def evoked(responses: Sequence[Evoked], ch_names: Sequence[str], times: Floats, unit: str) -> Figure:
    """A panel for each of up to four channels, with a curve for each response."""
    figure = Figure((4.4, 3.6), layout="constrained")
    n_columns = 2 if len(ch_names) == 4 else 1
    panels = figure.subplots(len(ch_names) // n_columns, n_columns, sharex=True, squeeze=False)
    for channel, (axes, name) in enumerate(zip(panels.flat, ch_names, strict=True)):
        axes.axhline(0, color="0.5", linewidth=0.6)
        lines = [axes.plot(times, each.mean[channel], linewidth=1.2)[0] for each in responses]
        for each, line in zip(responses, lines, strict=True):
            mean, error = each.mean[channel], each.error[channel]
            axes.fill_between(times, mean - error, mean + error, color=line.get_color(), alpha=0.2, linewidth=0)
        axes.set_title(_short(name), fontsize=9, pad=2)
        axes.set_xlim(0, times[-1])
    figure.supxlabel(_TIME, fontsize=9)
    figure.supylabel(f"Amplitude ({unit})", fontsize=9)
    labels = [f"{_short(each.label)} ({each.n_trials})" for each in responses]
    figure.legend(lines, labels, loc="outside upper center", ncols=2)
    return figure


def butterfly(mean: Floats, ch_names: Sequence[str], times: Floats, unit: str) -> Figure:
    figure, axes = _axes((4.4, 3.6))
    if len(ch_names) <= len(_COLOURS):
        lines = axes.plot(times, mean.T, linewidth=1.2)
        figure.legend(lines, [_short(name, 10) for name in ch_names], loc="outside upper center", ncols=4)
    else:
        axes.plot(times, mean.T, color=_COLOURS[0], linewidth=0.7, alpha=0.7)
    axes.axhline(0, color="0.5", linewidth=0.6)
    axes.set(xlabel=_TIME, ylabel=f"Amplitude ({unit})", xlim=(0, times[-1]))
    return figure


def channels_by_time(values: Floats, ch_names: Sequence[str], times: Floats, label: str) -> Figure:
    figure, axes = _axes()
    half_step = (times[1] - times[0]) / 2
    extent = (times[0] - half_step, times[-1] + half_step, len(ch_names) - 0.5, -0.5)
    image = axes.imshow(values, cmap="Reds", vmin=0, aspect="auto", extent=extent, interpolation="none")
    figure.colorbar(image, label=label)
    rows = range(0, len(ch_names), -(-len(ch_names) // MOST_NAMES))
    axes.set_yticks(rows, [_short(ch_names[row], 10) for row in rows], fontsize=7)
    axes.set(xlabel=_TIME, ylabel="Channel")
    return figure


def can_place(ch_names: tuple[str, ...]) -> bool:
    """Whether `by_channel` draws a head."""
    return bool(positions(ch_names))


def by_channel(values: Mapping[str, float], ch_names: tuple[str, ...], label: str) -> Figure:
    """`values` are for some of `ch_names`: on a head if their places are known, or else as bars."""
    return _on_head(values, positions(ch_names), label) if can_place(ch_names) else _as_bars(values, label)


def _as_bars(values: Mapping[str, float], label: str) -> Figure:
    figure, axes = _axes()
    largest = sorted(values, key=values.__getitem__, reverse=True)[:16]
    axes.barh(range(len(largest)), [values[name] for name in largest], color=_COLOURS[1])
    axes.set_yticks(range(len(largest)), [_short(name, 10) for name in largest], fontsize=8)
    axes.set(xlabel=label, ylabel="Channel", ylim=(len(largest) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return figure


def _on_head(values: Mapping[str, float], placed: Layout, label: str) -> Figure:
    """A disc for each electrode, or a dot if it has no value. Nothing is interpolated, so any cap can be drawn.

    Channels with no known place stand in a row under the head, the strongest first.
    """
    figure, axes = _axes((4.4, 3.6))
    axes.add_patch(Circle((0, 0), 1, fill=False, color="0.4"))
    axes.plot([-0.12, 0, 0.12], [0.99, 1.14, 0.99], color="0.4", linewidth=1)
    unread = np.array([place for name, place in placed.items() if name not in values]).reshape(-1, 2)
    axes.plot(unread[:, 0], unread[:, 1], ".", color="0.7", markersize=3)
    reach = 0.15 + max(1.0, float(np.abs(list(placed.values())).max()))
    unplaced = sorted(values.keys() - placed.keys(), key=lambda name: (-values[name], name))[:8]
    places = {name: place for name, place in placed.items() if name in values}
    places |= {name: (0.3 * (k - (len(unplaced) - 1) / 2), -reach - 0.1) for k, name in enumerate(unplaced)}
    (right, front), top = np.array(list(places.values())).T, max(*values.values(), 1e-12)
    size, strengths = min(380, 14_000 / len(placed)), [values[name] for name in places]
    discs = axes.scatter(
        right, front, s=size, c=strengths, cmap="Reds", vmin=0, vmax=top, edgecolors="0.4", linewidths=0.5, zorder=3
    )
    figure.colorbar(discs, label=label, shrink=0.8)
    if len(placed) <= 70:
        for name, (x, y) in places.items():
            colour, points = "white" if values[name] > 0.6 * top else "black", 7 if len(placed) <= 32 else 5.5
            axes.text(x, y, _short(name, 5), ha="center", va="center", fontsize=points, color=colour)
    axes.set(aspect="equal", xlim=(-reach, reach), ylim=(-reach - 0.3 if unplaced else -reach, reach))
    axes.set_axis_off()
    return figure


def time_courses(courses: Mapping[str, Floats], times: Floats, label: str) -> Figure:
    figure, axes = _axes()
    lines = [axes.plot(times, course)[0] for course in courses.values()]
    axes.set(xlabel=_TIME, ylabel=label, xlim=(0, times[-1]), ylim=(0, None))
    if len(courses) > 1:
        axes.legend(lines, [_short(name) for name in courses])
    return figure


def on_picture(picture: Image.Image, maps: Mapping[str, Floats]) -> Figure:
    """The picture, then each map over a grey copy of it, scaled to its own maximum."""
    figure = Figure((4.4, 0.9 + 4.0 / (len(maps) + 1)), layout="constrained")
    panels, small = figure.subplots(1, len(maps) + 1), picture.resize((224, 224))
    for axes, name in zip(panels, ["shown", *maps], strict=True):
        axes.imshow(small if axes is panels[0] else small.convert("L").convert("RGB"), extent=(0, 1, 0, 1))
        axes.set_title(_short(name, 14), fontsize=8 if len(maps) < 4 else 6)
        axes.set_axis_off()
    for axes, values in zip(panels[1:], maps.values(), strict=True):
        relative = values / max(float(values.max()), 1e-12)
        layer = axes.imshow(
            relative, extent=(0, 1, 0, 1), cmap="inferno", alpha=0.6, interpolation="bicubic", vmin=0, vmax=1
        )
    figure.colorbar(layer, ax=panels, location="bottom", shrink=0.5, aspect=25, label="Share of the map's maximum")
    return figure
