"""The kinds of chart, drawn from plain numbers. Each grows with its rows, so that no two names overlap."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

BLUE, ORANGE, GREY, FAINT = "#0072b2", "#d55e00", "#666666", "#cccccc"
PLACEBO_PART, NET_GAIN, NET_LOSS = "#b5b5b5", "#56b4e9", "#f0a3a3"
# In inches.
LINE, CHARACTER = 0.16, 0.068
CURVES_PER_ROW = 5


@dataclass(frozen=True)
class Point:
    name: str
    x: float
    y: float
    on_front: bool
    is_baseline: bool
    eligible: bool


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None
    marked: bool
    placebo: float | None = None
    """The part of the value that a placebo gives."""


@dataclass(frozen=True)
class Curve:
    values: Sequence[float]
    chosen: int
    """Counted from 1."""


def scatter(
    points: Sequence[Point],
    x_label: str,
    y_label: str,
    shifts: Mapping[str, Sequence[tuple[float, float]]] | None = None,
) -> Figure:
    """Methods crowd around the baseline, so the names stand in a column, each joined to its point."""
    # A collapsed method far to the left would squeeze all the others into a line.
    core = [point.x for point in points if point.eligible or point.is_baseline] or [point.x for point in points]
    edge = min(core) - max(0.25 * (max(core) - min(core)), 3 if shifts else 1)
    labels = [point.name + (f" (ID {point.x:.1f}, off the scale)" if point.x < edge else "") for point in points]
    positions = [(max(point.x, edge), point.y) for point in points]
    figure, (axes,) = _panels(1, 5.5, max(3, LINE * len(points)), left=0.8, right=0.6 + _width(labels))
    front = sorted((point.y, point.x) for point in points if point.on_front)
    axes.step([x for _, x in front], [y for y, _ in front], where="post", color=BLUE, linewidth=1)
    in_view = np.array([*positions, *(place for line in (shifts or {}).values() for place in line if place[0] >= edge)])
    low, high = in_view.min(0), in_view.max(0)
    margin = np.maximum(0.05 * (high - low), 0.2)
    axes.set(xlim=(low[0] - margin[0], high[0] + margin[0]), ylim=(low[1] - margin[1], high[1] + margin[1]))
    styles = zip((shifts or {}).values(), ("-", "--", ":", "-."), strict=False)
    lines = [axes.plot(*np.transpose(line), style, color=ORANGE, linewidth=1.5, zorder=2)[0] for line, style in styles]
    if len(lines) > 1:
        axes.legend(lines, [f"{name} moves" for name in shifts or ()], frameon=False, loc="lower left")
    slots = _slots(axes, positions)
    colours = [ORANGE if point.is_baseline else BLUE if point.on_front or shifts else GREY for point in points]
    # One collection for all the lines, as an arrow for each name takes seconds to draw.
    leaders = LineCollection(list(zip(positions, slots, strict=True)), colors=colours, alpha=0.3, lw=0.5, clip_on=False)
    axes.add_collection(leaders, autolim=False)
    for point, label, position, slot, colour in zip(points, labels, positions, slots, colours, strict=True):
        marker = "<" if point.x < edge else "o" if point.eligible else "x"
        axes.plot(*position, marker, color=colour, markersize=5, zorder=3 + point.on_front + 2 * point.is_baseline)
        axes.text(*slot, label, color=colour, va="center")
    axes.set(xlabel=x_label, ylabel=y_label)
    return figure


def _slots(axes: Axes, positions: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Where each point's name stands. The lines of least total length never cross, as a swap would shorten them."""
    slots = [(1.08, (place + 0.5) / len(positions)) for place in range(len(positions))]
    _, chosen = linear_sum_assignment(cdist(axes.transData.transform(positions), axes.transAxes.transform(slots)))
    return [(x, y) for x, y in (axes.transAxes - axes.transData).transform(slots)[chosen]]


def forest(names: Sequence[str], panels: Mapping[str, Mapping[str, Estimate]], x_label: str) -> Figure:
    width = max(6 / len(panels), 1.6, _width(list(panels)) / 2)
    figure, row = _panels(len(panels), width, max(1, LINE * (len(names) + 1)), left=0.2 + _width(names))
    for axes, (title, estimates) in zip(row, panels.items(), strict=True):
        shown = {place: estimates[name] for place, name in enumerate(names) if name in estimates}
        bars = [[(end, place) for end in estimate.interval] for place, estimate in shown.items() if estimate.interval]
        axes.hlines(
            range(0, len(names), 2), 0, 1, "#f0f0f0", transform=axes.get_yaxis_transform(), lw=72 * LINE, zorder=0
        )
        _draw_parts(axes, shown)
        axes.add_collection(LineCollection(bars, colors="black", linewidths=0.6, zorder=2))
        fills = [BLUE if estimate.marked else "white" for estimate in shown.values()]
        axes.scatter([estimate.value for estimate in shown.values()], list(shown), 18, fills, edgecolors=BLUE, zorder=3)
        axes.axvline(0, color=ORANGE, linewidth=0.8)
        axes.set(ylim=(len(names), -1), yticks=[])
        axes.set_title(title.replace(" ", "\n", 1), fontsize=8)
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], prune="both"))
    row[0].set_yticks(range(len(names)), names)
    figure.supxlabel(x_label, fontsize=8)
    return figure


def _draw_parts(axes: Axes, estimates: Mapping[int, Estimate]) -> None:
    """From 0 to the placebo's gain, and just below that, from there to the whole gain."""
    bars, colours = [], []
    for place, estimate in estimates.items():
        if estimate.placebo is not None:
            bars += [
                [(0, place - 0.2), (estimate.placebo, place - 0.2)],
                [(estimate.placebo, place + 0.2), (estimate.value, place + 0.2)],
            ]
            colours += [PLACEBO_PART, NET_GAIN if estimate.value >= estimate.placebo else NET_LOSS]
    axes.add_collection(LineCollection(bars, colors=colours, linewidths=0.4 * 72 * LINE, capstyle="butt", zorder=1))


def curves(panels: Mapping[str, Sequence[Curve]], reference: float | None, y_label: str) -> Figure:
    """Small multiples, each on its own scale. They share one Axes, as dozens of those take seconds to lay out."""
    columns, rows = min(len(panels), CURVES_PER_ROW), -(-len(panels) // CURVES_PER_ROW)
    figure, (axes,) = _panels(1, columns * max(1.8, 1.3 * _width(list(panels))), 1.35 * rows, left=0.4)
    lines, chosen, edges, levels = [], [], [], []
    for panel, (name, seeds) in enumerate(panels.items()):
        left, bottom = panel % columns + 0.2, -(panel // columns)
        right, top, epochs = left + 0.72, bottom + 0.64, max(len(curve.values) for curve in seeds)
        values = [value for curve in seeds for value in curve.values] + ([] if reference is None else [reference])
        scale = math.floor(min(values)), max(math.ceil(max(values)), math.floor(min(values)) + 1)
        places = np.linspace(left, right, epochs)
        for curve in seeds:
            lines.append(list(zip(places, np.interp(curve.values, scale, (bottom, top)), strict=False)))
            chosen.append(lines[-1][curve.chosen - 1])
        if reference is not None:
            levels.append([(x, np.interp(reference, scale, (bottom, top))) for x in (left, right)])
        for height, accuracy in zip((bottom, top), scale, strict=True):
            edges.append([(left, height), (right, height)])
            axes.text(left - 0.03, height, str(accuracy), color=GREY, fontsize=7, ha="right", va="center")
        for epoch in {1, epochs}:
            axes.text(places[epoch - 1], bottom - 0.12, str(epoch), color=GREY, fontsize=7, ha="center")
        axes.text(left, top + 0.05, name)
    for segments, colour, style in ((edges, FAINT, "-"), (levels, ORANGE, "--"), (lines, BLUE, "-")):
        axes.add_collection(LineCollection(segments, colors=colour, linestyles=style, linewidths=0.8))
    axes.plot(*np.transpose(chosen), "o", color=BLUE, markersize=2.5)
    axes.set(xlim=(0, columns), ylim=(0.85 - rows, 0.85), xticks=[], yticks=[], frame_on=False)
    axes.set(xlabel="Epoch", ylabel=y_label)
    return figure


def trends(panels: Mapping[str, Mapping[float, Estimate]], x_label: str, y_label: str) -> Figure:
    """A panel for each name, all on one scale: the estimates with their intervals, and each less its placebo's part."""
    columns, rows = min(len(panels), CURVES_PER_ROW), -(-len(panels) // CURVES_PER_ROW)
    width = 0.9 + columns * max(4 / columns, 1.9, 1.1 * _width(list(panels)))
    height = 0.9 + 1.9 * rows
    figure = Figure((width, height))
    margins = {"left": 0.7 / width, "right": 1 - 0.2 / width, "bottom": 0.6 / height, "top": 1 - 0.3 / height}
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False, gridspec_kw={**margins, "hspace": 0.45})
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    ticks = sorted({x for estimates in panels.values() for x in estimates})
    for axes, (title, estimates) in zip(grid.flat, panels.items(), strict=False):
        values = [estimate.value for estimate in estimates.values()]
        net = [
            np.nan if estimate.placebo is None else estimate.value - estimate.placebo for estimate in estimates.values()
        ]
        bars = [[(x, end) for end in estimate.interval] for x, estimate in estimates.items() if estimate.interval]
        axes.axhline(0, color=ORANGE, linewidth=0.8)
        axes.add_collection(LineCollection(bars, colors=BLUE, linewidths=0.6))
        axes.plot(list(estimates), net, "--", color=GREY, linewidth=1)
        axes.plot(list(estimates), values, color=BLUE, linewidth=1)
        fills = [BLUE if estimate.marked else "white" for estimate in estimates.values()]
        axes.scatter(list(estimates), values, 18, fills, edgecolors=BLUE, zorder=3)
        axes.set_xticks(ticks, [f"{x:g}" for x in ticks])
        axes.set_title(title, fontsize=8)
    figure.supxlabel(x_label, fontsize=8)
    figure.supylabel(y_label, fontsize=8, x=0.1 / width)
    return figure


def heat_map(values: NDArray[np.float64], rows: Sequence[str], columns: Sequence[str], x_label: str) -> Figure:
    """For shares from 0 to 1."""
    size = max(0.42, 0.1 + _width(columns)) * len(columns), 0.28 * len(rows)
    figure, (axes,) = _panels(1, *size, left=0.3 + _width(rows))
    axes.pcolormesh(values, cmap="Blues", vmin=0, vmax=1)
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if value > 0.55 else "black"
        axes.text(column + 0.5, row + 0.5, f"{value:.2f}", color=colour, ha="center", va="center")
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.set(ylim=(len(rows), 0), xlabel=x_label)
    return figure


def _width(names: Sequence[str]) -> float:
    return CHARACTER * max(map(len, names))


def _panels(
    count: int, width: float, height: float, left: float = 0.7, right: float = 0.2
) -> tuple[Figure, list[Axes]]:
    """Side by side, with sizes in inches. A layout engine would measure every label, and take most of the time."""
    gap, top, bottom = 0.2, 0.4, 0.55
    whole = left + count * (width + gap) - gap + right, top + height + bottom
    figure = Figure(whole)
    boxes = [(left + place * (width + gap), bottom, width, height) for place in range(count)]
    return figure, [figure.add_axes(tuple(np.divide(box, whole * 2))) for box in boxes]
