"""Drawing panels with Matplotlib."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fieldwalk.compute.aliases import Array
from fieldwalk.display.colours import label_colours
from fieldwalk.display.panels import Panel, displayable, shown_slice

_MAX_SIDE = 1200  # Pixels. A longer picture is thinned.
_DISTINCT_COLOURS = 20  # More labels than this are drawn on a colour scale.
_MAX_COLUMNS = 4
_PANEL_WIDTH = 4.6  # Inches
_PANEL_HEIGHT = 3.5


def _draw_pixels(axes: Any, values: Array, kind: str) -> None:
    rows, columns = values.shape[:2]
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    step = max(rows, columns) // _MAX_SIDE + 1
    values = values[::step, ::step]
    if kind == "picture":
        white_where_masked = np.where(np.isnan(values).any(axis=-1, keepdims=True), 1, displayable(values))
        axes.imshow(white_where_masked, extent=extent)
    elif kind == "colours":
        axes.imshow(values, extent=extent, interpolation="nearest")
    elif kind == "labels" and values.max() < _DISTINCT_COLOURS:
        white_where_masked = np.where(values[..., None] < 0, 255, label_colours()[values])
        axes.imshow(white_where_masked, interpolation="nearest")
    else:
        scale = {"cmap": "magma", "vmin": 0, "vmax": 1} if kind == "probability" else {"cmap": "turbo"}
        shown = np.ma.masked_less(values, 0) if kind == "labels" else values
        axes.figure.colorbar(axes.imshow(shown, **scale), cax=axes.inset_axes((1.02, 0, 0.03, 1)))


def draw_panel(axes: Any, panel: Panel) -> None:
    """A volume shows the middle slice of its shortest axis, and a graph or a line one point for each site."""
    values = panel.values
    title = panel.title
    has_channels = panel.kind in ("picture", "colours")
    ndim = values.ndim - 1 if has_channels else values.ndim
    if ndim == 3:
        axis, middle = shown_slice(values.shape)
        title += f" (slice {middle} of axis {axis})"
        values = values.take(middle, axis=axis)
    axes.set_title(title)
    if ndim == 1:
        axes.plot(values.reshape(len(values), -1)[:, 0], ".", markersize=3)
        axes.set_xlabel("site")
        return
    if panel.kind != "chart":
        axes.set_axis_off()
    if values.size:
        _draw_pixels(axes, values, panel.kind)
        axes.autoscale(False)
    if panel.draw:
        panel.draw(axes)


def plot(panels: Sequence[Panel], new_figure: Any = None) -> Figure:
    """A grid of panels, in a pyplot figure or one made by `new_figure`."""
    if new_figure is None:
        from matplotlib.pyplot import figure as new_figure
    rows = ceil(len(panels) / _MAX_COLUMNS)
    columns = ceil(len(panels) / rows)
    figure = new_figure(figsize=(_PANEL_WIDTH * columns, _PANEL_HEIGHT * rows), layout="constrained")
    for number, panel in enumerate(panels, 1):
        draw_panel(figure.add_subplot(rows, columns, number), panel)
    return figure
