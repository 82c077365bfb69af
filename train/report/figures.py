"""The report's figures, each as wide as a phone or half a printed page. They know arrays and names, and no model."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import mne
import numpy as np
from matplotlib import rcsetup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter
from numpy.typing import NDArray
from PIL import Image
from sklearn.metrics import ConfusionMatrixDisplay

from cogstream.stream.channels import positions
from cogstream.train.audit.design import Run
from cogstream.train.evaluation.results import Estimate
from cogstream.train.report.summary import MOST_NAMES
from cogstream.train.report.text import Table, short_names

Floats = NDArray[np.floating]

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]  # Okabe and Ito's, for colour blindness
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "cogstream",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": rcsetup.cycler(color=COLOURS),
    "legend.frameon": False,
    "legend.fontsize": 8,
}
_CHANCE: dict[str, Any] = {"color": "0.5", "linestyle": "--", "linewidth": 1, "label": "Chance"}
_TIME = "Time after onset (ms)"


class Plot(NamedTuple):
    """A figure with its words."""

    title: str
    caption: str
    figure: Figure

    @property
    def source(self) -> str:
        """The figure as a URL that holds its SVG."""
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None, "Creator": None, "Type": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


class Section(NamedTuple):
    """A part of the page. It is all plain text, which the template escapes."""

    title: str
    paragraphs: Sequence[str] = ()
    plots: Sequence[Plot] = ()
    tables: Sequence[Table] = ()
    pairs: Sequence[tuple[str, str, str]] = ()  # a name, and the URLs of the shown and the generated picture
    notes: Sequence[str] = ()  # in small print, at the end


@contextmanager
def style() -> Iterator[None]:
    """Make figures and save them inside this."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _axes(height: float = 3.1, **settings: Any) -> tuple[Figure, Axes]:
    figure = Figure((4.4, height), layout="constrained")
    return figure, figure.add_subplot(**settings)


def _errors(estimates: Sequence[Estimate]) -> Floats:
    return np.abs([[each.low - each.value for each in estimates], [each.high - each.value for each in estimates]])


def labels_over_time(runs: Sequence[Run], names: Sequence[str]) -> Figure:
    """A mark for each trial, at the height of its label among `names`, with the recordings end to end."""
    figure, axes = _axes(2.6, xlabel="Time (min)", ylabel="Label", ylim=(len(names) - 0.5, -0.5))
    heights, start = {name: height for height, name in enumerate(names)}, 0.0
    for run in filter(lambda run: len(run.times), runs):
        minutes, size = start + (np.array(run.times) - min(run.times)) / 60, max(2, 60 / (len(names) + 2))
        axes.plot(minutes, [heights[label] for label in run.labels], "|C0", ms=size, mew=0.8, rasterized=True)
        axes.axvline(start, color="0.5", linewidth=0.8)
        start = float(minutes.max())
    if len(names) <= MOST_NAMES:
        axes.set_yticks(range(len(names)), short_names(names), fontsize=7)
    return figure


def shares(series: Mapping[str, Mapping[Any, Estimate]], chance: float | None, **settings: Any) -> Figure:
    """Shares with their intervals, against any quantity. With no level of `chance`, the diagonal is drawn."""
    figure, axes = _axes(**settings)
    for name, points in series.items():
        estimates = list(points.values())
        axes.errorbar(list(points), [each.value for each in estimates], _errors(estimates), fmt="o-", ms=4, label=name)
    if chance is None:
        axes.plot([0, 1], [0, 1], "--", color="0.5", linewidth=1, label="Calibrated")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    else:
        axes.axhline(chance, **_CHANCE)
    if settings.get("xscale") == "log":
        ticks = sorted({place for points in series.values() for place in points})
        axes.set_xticks(ticks, list(map(str, ticks)))
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def against_time(course: Mapping[int, tuple[float, float, float]]) -> Figure:
    """For each time in ms, the `course` has an AUC and the two ends of the band of chance."""
    figure, axes = _axes(xlabel="Signal used (ms after onset)", ylabel="Single-trial AUC")
    aucs, low, high = np.array(list(course.values())).T
    axes.plot(list(course), aucs, marker="o", markersize=3, label="The model")
    axes.fill_between(list(course), low, high, color="0.88", linewidth=0, label="Chance")
    axes.set_xlim(left=0)
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def by_name(
    names: Sequence[str], series: Mapping[str, Sequence[Estimate]], label: str, chance: float | None = None
) -> Figure:
    """A row for each name, with a value and its interval from each of the `series`."""
    figure, axes = _axes(min(3.6, 1.4 + 0.3 * len(names)), xlabel=label, ylim=(len(names) - 0.5, -0.5))
    are_named = len(names) <= MOST_NAMES
    for name, estimates in series.items():
        values, errors = [each.value for each in estimates], _errors(estimates) if are_named else None
        axes.errorbar(values, range(len(names)), xerr=errors, fmt="o", ms=4 if are_named else 2, label=name)
    if are_named:
        axes.set_yticks(range(len(names)), short_names(names), fontsize=9 if len(names) <= 12 else 7)
    if chance is not None:
        axes.axvline(chance, **_CHANCE)
        figure.legend(loc="outside upper center", ncols=3)
    return figure


def confusions(names: Sequence[str], counts: NDArray[np.int64]) -> Figure:
    """`counts` has a row for each of `names` as it was shown, and a column for each as the answer."""
    figure, axes = _axes(4.0 if len(names) > 4 else 3.1)
    are_named, of_row = len(names) <= MOST_NAMES, counts / counts.sum(axis=1, keepdims=True).clip(1)
    display = ConfusionMatrixDisplay(of_row, display_labels=short_names(names) if are_named else None)
    display.plot(
        ax=axes,
        cmap="Blues",
        colorbar=False,
        include_values=len(names) <= 6,
        values_format=".0%",
        xticks_rotation="vertical" if len(names) > 2 or max(map(len, names)) > 8 else "horizontal",
        im_kw={"vmin": 0, "vmax": 1 if are_named else None, "aspect": "auto", "interpolation": "none"},
    )
    figure.colorbar(display.im_, label="Share of the row's trials", format=PercentFormatter(1))
    axes.set(xlabel="Answer", ylabel="Shown", **({} if are_named else {"xticks": [], "yticks": []}))
    axes.tick_params(labelsize=9 if len(names) <= 4 else 7)
    return figure


def evoked(by_label: Mapping[str, Floats], ch_names: Sequence[str], times: Floats, unit: str) -> Figure:
    """A panel for each of up to four channels. `by_label` has each label's epochs, (trials, channels, times)."""
    figure, n_columns = Figure((4.4, 3.6), layout="constrained"), 2 if len(ch_names) == 4 else 1
    panels = figure.subplots(len(ch_names) // n_columns, n_columns, sharex=True, squeeze=False)
    for channel, (axes, name) in enumerate(zip(panels.flat, short_names(ch_names), strict=True)):
        for colour, epochs in zip(COLOURS, by_label.values(), strict=False):
            mean, error = (
                epochs[:, channel].mean(axis=0),
                epochs[:, channel].std(axis=0) / max(1, len(epochs) - 1) ** 0.5,
            )
            axes.plot(times, mean, linewidth=1.2, color=colour)
            axes.fill_between(times, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)
        axes.set(title=name, xlim=(0, times[-1]))
    figure.supxlabel(_TIME, fontsize=9)
    figure.supylabel(f"Amplitude ({unit})", fontsize=9)
    labels = [f"{name} ({len(each)})" for name, each in zip(short_names([*by_label]), by_label.values(), strict=True)]
    figure.legend(axes.lines, labels, loc="outside upper center", ncols=2)
    return figure


def time_courses(courses: Mapping[str, Floats], times: Floats, label: str) -> Figure:
    """A line for each of `courses`, which are named if there are few."""
    figure, axes = _axes(xlabel=_TIME, ylabel=label, xlim=(0, times[-1]))
    are_named = 1 < len(courses) <= len(COLOURS)
    look: dict[str, Any] = {} if len(courses) <= len(COLOURS) else {"color": "C0", "linewidth": 0.7, "alpha": 0.7}
    lines = axes.plot(times, np.transpose(list(courses.values())), **look)
    if are_named:
        figure.legend(lines, short_names(list(courses)), loc="outside upper center", ncols=4)
    return figure


def channels_by_time(values: Floats, ch_names: Sequence[str], times: Floats, label: str) -> Figure:
    """An image of `values`, (channels, times)."""
    figure, axes = _axes(xlabel=_TIME, ylabel="Channel")
    extent = (times[0] - times[1] / 2, times[-1] + times[1] / 2, len(ch_names) - 0.5, -0.5)
    image = axes.imshow(values, cmap="Reds", vmin=0, aspect="auto", extent=extent, interpolation="none")
    figure.colorbar(image, label=label)
    step = int(np.ceil(len(ch_names) / MOST_NAMES))
    axes.set_yticks(range(0, len(ch_names), step), short_names(ch_names)[::step], fontsize=7)
    return figure


def by_channel(values: Mapping[str, float], ch_names: Sequence[str], label: str) -> Figure:
    """`values`, which are for some of `ch_names`, on a head. If the strongest has no known place, as bars."""
    strongest, places = sorted(values, key=lambda name: -values[name]), positions(tuple(ch_names))
    placed = [name for name in strongest if name in places]
    if len(placed) < 4 or strongest[0] not in places:  # MNE cannot draw a map from fewer
        figure, axes = _axes(xlabel=label, ylabel="Channel")
        axes.barh(short_names(strongest[:16])[::-1], [values[name] for name in strongest[:16]][::-1], color=COLOURS[1])
        return figure
    figure, axes = _axes(3.6)
    # MNE's triangulation fails if all electrodes lie on one line or, as a Muse's do, on one circle.
    jitter = np.random.default_rng(0).normal(0, 0.002, (len(placed), 2))
    image, _ = mne.viz.plot_topomap(
        np.array([values[name] for name in placed]),
        0.8 * np.array([places[name] for name in placed]) + jitter,  # Fpz, T7, Oz and T8 lie just inside the outline
        names=placed if len(placed) <= 32 else placed[:5] + [""] * (len(placed) - 5),
        sphere=1.0,
        image_interp="linear",  # a cubic could peak between the electrodes
        extrapolate="local" if len(placed) < len(places) else "head",
        contours=0,
        cmap="Reds",
        vlim=(0, max(1.2 * values[placed[0]], 1e-12)),  # short of the darkest red, on which names are unreadable
        axes=axes,
        show=False,
    )
    figure.colorbar(image, label=label, shrink=0.8)
    return figure


def on_picture(picture: Image.Image, maps: Mapping[str, Floats]) -> Figure:
    """The picture, then each map over a grey copy of it, scaled to its own maximum."""
    figure = Figure((4.4, 0.9 + 4.0 / (len(maps) + 1)), layout="constrained")
    panels, small = figure.subplots(1, len(maps) + 1), picture.resize((224, 224))
    for axes, name in zip(panels, short_names(["shown", *maps]), strict=True):
        axes.imshow(small if axes is panels[0] else small.convert("L").convert("RGB"), extent=(0, 1, 0, 1))
        axes.set_title(name, fontsize=8 if len(maps) < 4 else 6)
        axes.set_axis_off()
    for axes, values in zip(panels[1:], maps.values(), strict=True):
        look = {"cmap": "inferno", "alpha": 0.6, "interpolation": "bicubic", "vmin": 0, "vmax": 1}
        layer = axes.imshow(values / max(float(values.max()), 1e-12), extent=(0, 1, 0, 1), **look)
    figure.colorbar(layer, ax=panels, location="bottom", shrink=0.5, aspect=25, label="Share of the map's maximum")
    return figure
