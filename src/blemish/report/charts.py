"""Charts, drawn without a display."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike
from PIL.Image import Image

from blemish.core.arrays import Floats
from blemish.core.files import write_file
from blemish.report.pages import data_uri

Curves = Mapping[str, tuple[ArrayLike, ArrayLike]]


@contextmanager
def _style() -> Iterator[None]:
    # Class names stay text: no formulas are read from them, and in SVG the browser's fonts draw them.
    settings = {"text.parse_math": False, "svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}
    with matplotlib.rc_context({**settings, "font.size": 9, "legend.frameon": False}), warnings.catch_warnings():  # type: ignore[dict-item]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def line_chart(curves: Curves, x_label: str, y_label: str, fractions: bool = False) -> Figure:
    """Plot named (x, y) curves. `fractions` fixes the vertical axis to run from 0 to 1."""
    with _style():
        figure = Figure((5.2, 3.3), layout="constrained")
        axes = figure.subplots()
        lines = [
            axes.plot(x, y, marker="o" if np.size(x) == 1 else "." if np.size(x) < 15 else "", linewidth=1.5)[0]
            for x, y in curves.values()
        ]
        axes.set(xlabel=x_label, ylabel=y_label)
        if fractions:
            axes.set_ylim(0, 1.02)
        axes.grid(alpha=0.25)
        axes.legend(lines, list(curves), fontsize=8, ncols=1 + len(curves) // 9)
    return figure


def trade_off_chart(escaped: Floats, passed: Floats, own: tuple[float, float], bound: float, target: float) -> Figure:
    """Plot the shares of good parts that pass against those of defective ones, and mark the model's `own` pair."""
    with _style():
        figure = Figure((5.2, 3.7), layout="constrained")
        axes = figure.subplots()
        axes.plot(escaped, passed, linewidth=1.5, label="other pass thresholds, on these parts")
        axes.axvline(target, color="#59636e", linestyle=":", label=f"the target: {100 * target:g}% escapes")
        label = f"this model: {own[0]:.1%} escape (at most {bound:.1%}); {own[1]:.1%} of good parts pass"
        reach = np.array([[0], [bound - own[0]]])
        axes.errorbar(*own, xerr=reach, fmt="o", color="#cf222e", capsize=4, label=label, zorder=3)
        right = min(1, 2.5 * max(bound, target))
        axes.set(xlim=(-0.03 * right, 1.02 * right), ylim=(-0.03, 1.05))
        axes.set(xlabel="defective parts that pass", ylabel="good parts that pass")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.25)
        figure.legend(loc="outside lower center", fontsize=8.5)
    return figure


def cluster_chart(panels: Mapping[str, tuple[Floats, Floats, Floats]], columns: int, labels: tuple[str, str]) -> Figure:
    """Plot a clustering in each named panel, from points (N, 2), centres (K, 2) and their distances (N, K)."""
    with _style():
        rows = -(-len(panels) // columns)
        figure = Figure((max(5, 3.4 * columns), max(4.2, 3.2 * rows)), layout="constrained")
        axes: Axes
        for axes, (title, (points, centres, distances)) in zip(
            figure.subplots(rows, columns, squeeze=False).flat, panels.items(), strict=False
        ):
            axes.scatter(
                *points.T, c=distances.argmin(1), s=4, cmap="tab10", vmin=0, vmax=9, alpha=0.6, rasterized=True
            )
            axes.scatter(*centres.T, c="black", marker="x", s=60)
            axes.set(title=title, xlabel=labels[0], ylabel=labels[1])
    return figure


class Strip(NamedTuple):
    """Bars along a road."""

    edges: Sequence[float]
    heights: Sequence[float]
    kinds: Sequence[str]
    """The key of each bar's colour."""
    coverage: Sequence[float] | None
    """The share of each bar's length that was seen, if that is known."""
    worst: Sequence[int]
    """The indices of the bars to number, in order."""


def strip_chart(
    strip: Strip, colours: Mapping[str, str], y_label: str, tick: Callable[[float], str], inches: float
) -> Figure:
    """Plot bars coloured by kind, with their coverage in a panel of its own below, so that it hides none of them."""
    edges, heights, kinds, coverage, worst = strip
    with _style():
        figure = Figure((inches, 3.6))
        # Fixed margins take half the time of a computed layout. The top one holds the key and the numbers.
        figure.subplots_adjust(0.65 / inches, 0.13, 1 - 0.3 / inches, 0.88 if inches > 7 else 0.82)
        shares = (4, 1) if coverage else (1,)
        panels = figure.subplots(len(shares), sharex=True, squeeze=False, height_ratios=shares)[:, 0]
        for kind, colour in colours.items():
            if kind in kinds:
                own = [height if other == kind else 0 for height, other in zip(heights, kinds, strict=True)]
                panels[0].stairs(own, edges, fill=True, color=colour, label=kind, linewidth=0)
        for rank, index in enumerate(worst, 1):
            _pin(panels[0], rank, ((edges[index] + edges[index + 1]) / 2, heights[index]), (0, 14))
        panels[0].set(ylabel=y_label, xmargin=0)
        if coverage:
            panels[1].stairs(coverage, edges, fill=True, color="#8c959f", linewidth=0)
            panels[1].set(ylabel="seen", ylim=(0, 1), yticks=(0, 1), yticklabels=("0%", "100%"), xmargin=0)
        panels[-1].set(xlabel="chainage")
        panels[-1].xaxis.set(major_locator=MaxNLocator(round(inches), steps=(1, 2, 5, 10), integer=True))
        panels[-1].xaxis.set_major_formatter(lambda value, _place: tick(value))
        if any(kinds):
            figure.legend(loc="upper right", ncols=round(inches / 1.4))
    return figure


def route_chart(paths: Sequence[Floats], colours: Sequence[str], ends: tuple[str, str], worst: Sequence[int]) -> Figure:
    """Plot a route from coloured paths, each (N, 2) in metres east and north, and label its two ends.

    The paths whose indices are in `worst` are numbered in that order. An index of -1 keeps its number unused.
    """
    with _style():
        figure = Figure((5.2, 4.2), layout="constrained")
        axes = figure.subplots()
        axes.add_collection(LineCollection(paths, colors=colours, linewidths=5))
        for name, point in zip(ends, (paths[0][0], paths[-1][-1]), strict=True):
            axes.plot(*point, "ko", markersize=4)
            axes.annotate(name, tuple(point), (6, -10), textcoords="offset points")
        for rank, index in enumerate(worst, 1):
            if index >= 0:
                path = paths[index]
                middle = (path[(len(path) - 1) // 2] + path[len(path) // 2]) / 2
                _pin(axes, rank, tuple(middle), (-14 - 8 * (rank % 2), 14 + 8 * (rank % 2)))
        axes.set(xlabel="metres east", ylabel="metres north", xmargin=0.15, ymargin=0.1)
        axes.set_aspect("equal", "datalim")
        axes.grid(alpha=0.25)
    return figure


def _pin(axes: Axes, rank: int, point: tuple[float, float], offset: tuple[float, float]) -> None:
    """Point at a place from a number in a circle, which stands `offset` points away."""
    axes.annotate(
        str(rank),
        point,
        offset,
        textcoords="offset points",
        color="white",
        weight="bold",
        ha="center",
        va="center",
        bbox={"boxstyle": "circle,pad=0.25", "color": "#1f2328"},
        arrowprops={"arrowstyle": "-", "color": "#1f2328", "shrinkB": 0},
    )


def picture_grid(rows: Mapping[str, Sequence[tuple[Image, str]]]) -> Figure:
    """Lay out named rows of pictures, each with a caption."""
    with _style():
        columns = max(map(len, rows.values()))
        figure = Figure((1.9 * columns + 0.4, 1.95 * len(rows)), layout="constrained")
        for line, (name, pictures) in zip(
            figure.subplots(len(rows), columns, squeeze=False), rows.items(), strict=True
        ):
            line[0].set_ylabel(name)
            for axes, (picture, caption) in zip(line, pictures, strict=True):
                axes.imshow(picture, aspect="auto")
                axes.set(xticks=[], yticks=[], frame_on=False)
                axes.set_title(caption if len(caption) < 34 else f"…{caption[-32:]}", fontsize=7, pad=2)
    return figure


def _encoded(figure: Figure, file_format: str) -> bytes:
    out = io.BytesIO()
    with _style():
        figure.savefig(out, format=file_format, dpi=150)
    return out.getvalue()


def chart_uri(figure: Figure) -> str:
    """Return a chart as an SVG data URI, to embed in a page."""
    return data_uri("image/svg+xml", _encoded(figure, "svg"))


def save_chart(figure: Figure, path: Path) -> None:
    """Write a chart in the format that the path's suffix names."""
    write_file(path, _encoded(figure, path.suffix[1:].lower()))
