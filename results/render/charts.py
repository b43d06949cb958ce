"""The kinds of chart, drawn from plain numbers. Each grows with its rows, so that no two names overlap."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

BLUE, ORANGE, GREY, FAINT = "#0072b2", "#d55e00", "#666666", "#cccccc"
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


@dataclass(frozen=True)
class Curve:
    values: Sequence[float]
    chosen: int
    """Counted from 1."""


def scatter(points: Sequence[Point], x_label: str, y_label: str) -> Figure:
    """Methods crowd around the baseline, so the names stand in a column, each joined to its point."""
    figure, (axes,) = _panels(1, 5.5, max(3, LINE * len(points)), right=0.6 + _width([p.name for p in points]))
    ordered = sorted(points, key=lambda point: (point.y, point.x, point.name))
    front = [point for point in ordered if point.on_front]
    axes.step([p.x for p in front], [p.y for p in front], where="post", color=BLUE, linewidth=1)
    for place, point in enumerate(ordered):
        colour = ORANGE if point.is_baseline else BLUE if point.on_front else GREY
        axes.plot(point.x, point.y, "o" if point.eligible else "x", color=colour, markersize=5, zorder=3)
        axes.annotate(
            point.name,
            (point.x, point.y),
            (1.08, (place + 0.5) / len(points)),
            textcoords="axes fraction",
            color=colour,
            verticalalignment="center",
            arrowprops={
                "arrowstyle": "-",
                "color": colour,
                "alpha": 0.35,
                "lw": 0.5,
                "relpos": (0, 0.5),
                "patchA": None,
            },
        )
    axes.set(xlabel=x_label, ylabel=y_label)
    return figure


def forest(names: Sequence[str], panels: Mapping[str, Mapping[str, Estimate]], x_label: str) -> Figure:
    width = max(4 / len(panels), 1.3, _width(list(panels)) / 2)
    figure, row = _panels(len(panels), width, max(1, LINE * (len(names) + 1)), left=0.2 + _width(names))
    for axes, (title, estimates) in zip(row, panels.items(), strict=True):
        shown = {place: estimates[name] for place, name in enumerate(names) if name in estimates}
        bars = [[(end, place) for end in own.interval] for place, own in shown.items() if own.interval]
        axes.hlines(
            range(0, len(names), 2), 0, 1, "#f0f0f0", transform=axes.get_yaxis_transform(), lw=72 * LINE, zorder=0
        )
        axes.add_collection(LineCollection(bars, colors=GREY, linewidths=1))
        fills = [BLUE if own.marked else "white" for own in shown.values()]
        axes.scatter([own.value for own in shown.values()], list(shown), 18, fills, edgecolors=BLUE, zorder=3)
        axes.axvline(0, color=ORANGE, linewidth=0.8)
        axes.set(ylim=(len(names), -1), yticks=[])
        axes.set_title(title.replace(" ", "\n", 1), fontsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(4))
    row[0].set_yticks(range(len(names)), names)
    figure.supxlabel(x_label, fontsize=8)
    return figure


def curves(panels: Mapping[str, Sequence[Curve]], reference: float | None, y_label: str) -> Figure:
    """Small multiples on one scale. They share one pair of axes, as dozens of those would take seconds to lay out."""
    columns, rows = min(len(panels), CURVES_PER_ROW), -(-len(panels) // CURVES_PER_ROW)
    figure, (axes,) = _panels(1, columns * max(1.7, 1.1 * _width(list(panels))), 1.35 * rows)
    values = [value for seeds in panels.values() for curve in seeds for value in curve.values]
    ticks = np.asarray(MaxNLocator(3).tick_values(min(values) - 0.01, max(values) + 0.01))

    def place(panel: int, shares: Any, accuracies: Any) -> NDArray[np.float64]:
        heights = (np.asarray(accuracies) - ticks[0]) / (ticks[-1] - ticks[0])
        return np.column_stack([panel % columns + 0.05 + 0.85 * np.asarray(shares), 0.66 * heights - panel // columns])

    lines, chosen, grid, level = [], [], [], []
    for panel, (name, seeds) in enumerate(panels.items()):
        epochs = max(len(curve.values) for curve in seeds)
        own = [place(panel, np.arange(len(curve.values)) / max(epochs - 1, 1), curve.values) for curve in seeds]
        lines += own
        chosen += [line[curve.chosen - 1] for line, curve in zip(own, seeds, strict=True)]
        grid += [place(panel, [0, 1], [tick, tick]) for tick in ticks]
        level += [] if reference is None else [place(panel, [0, 1], [reference, reference])]
        (left, bottom), (right, top) = place(panel, [0, 1], ticks[[0, -1]])
        axes.text(left, top + 0.05, name)
        for x, epoch in {1: (left, 1), epochs: (right if epochs > 1 else left, epochs)}.values():
            axes.text(x, bottom - 0.11, str(epoch), color=GREY, fontsize=7, horizontalalignment="center")
    for segments, colour, style in ((grid, FAINT, "-"), (level, ORANGE, "--"), (lines, BLUE, "-")):
        axes.add_collection(LineCollection(segments, colors=colour, linestyles=style, linewidths=0.8))
    axes.plot(*np.transpose(chosen), "o", color=BLUE, markersize=2.5)
    heights = [place(row * columns, 0 * ticks, ticks)[:, 1] for row in range(rows)]
    axes.set_yticks(np.ravel(heights), [f"{tick:g}" for tick in ticks] * rows)
    axes.set(xlim=(0, columns), ylim=(0.85 - rows, 0.85), xticks=[], xlabel="Epoch", ylabel=y_label, frame_on=False)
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
