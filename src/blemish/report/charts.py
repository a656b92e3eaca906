"""Charts, drawn without a display."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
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


def strip_chart(
    edges: Sequence[float],
    heights: Sequence[float],
    kinds: Sequence[str],
    colours: Mapping[str, str],
    blanks: Sequence[tuple[float, float]],
    blank_kind: str,
    y_label: str,
    tick: Callable[[float], str],
) -> Figure:
    """Plot bars between `edges`, coloured by kind, and paint over them the `blanks`, each a start and a length."""
    with _style():
        figure = Figure((10.5, 2.8), layout="constrained")
        axes = figure.subplots()
        for kind, colour in colours.items():
            if kind in kinds:
                own = [height if other == kind else 0 for height, other in zip(heights, kinds, strict=True)]
                axes.stairs(own, edges, fill=True, color=colour, label=kind, linewidth=0)
        if blanks:
            label = None if blank_kind in kinds else blank_kind
            axes.broken_barh(blanks, (0, max(heights)), color=colours[blank_kind], label=label, zorder=2)
        axes.set(xlabel="chainage", ylabel=y_label, xmargin=0)
        axes.xaxis.set_major_formatter(lambda value, _place: tick(value))
        if any(kinds):
            figure.legend(loc="outside upper right", ncols=len(colours))
    return figure


def route_chart(paths: Sequence[Floats], colours: Sequence[str], ends: tuple[str, str]) -> Figure:
    """Plot a route from coloured paths, each (N, 2) in metres east and north, and label its two ends."""
    with _style():
        figure = Figure((5.2, 4.2), layout="constrained")
        axes = figure.subplots()
        axes.add_collection(LineCollection(paths, colors=colours, linewidths=5))
        for name, point in zip(ends, (paths[0][0], paths[-1][-1]), strict=True):
            axes.plot(*point, "ko", markersize=4)
            axes.annotate(name, tuple(point), (6, -10), textcoords="offset points")
        axes.set(xlabel="metres east", ylabel="metres north", xmargin=0.15, ymargin=0.1)
        axes.set_aspect("equal", "datalim")
        axes.grid(alpha=0.25)
    return figure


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
