"""Figures of results."""

from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from fieldwalk.compute.memory import Array
from fieldwalk.inference.posterior import Posterior
from fieldwalk.inference.search import Solution
from fieldwalk.report.colours import label_colours
from fieldwalk.tasks.cutout import Cutout
from fieldwalk.tasks.restore import Restored
from fieldwalk.tasks.smooth import Smoothed
from fieldwalk.tasks.stereo import Stereo

_LARGEST = 1200  # Pixels along a panel's side


class Panel(NamedTuple):
    title: str
    values: Array
    kind: str
    """A picture, labels, a probability, or any other quantity."""


@singledispatch
def panels(result: Any) -> list[Panel]:
    """The input, the answer and the uncertainty of a result, as far as it has them."""
    return [Panel("Labels", result.labels, "labels")]


@panels.register
def _(result: Posterior) -> list[Panel]:
    error = Panel("Standard error of the marginals", result.marginal_error, "quantity")
    return [Panel("Most probable labels", result.labels, "labels"), Panel("Entropy", result.entropy, "quantity"), error]


def _sureness(result: Any) -> Panel:
    return Panel("Confidence", result.confidence, "probability")


@panels.register
def _(result: Stereo) -> list[Panel]:
    return [
        Panel("Left image", result.picture, "picture"),
        Panel("Disparity", result.disparity, "quantity"),
        _sureness(result),
    ]


@panels.register
def _(result: Smoothed) -> list[Panel]:
    raw = Panel("Before", np.where(result.model.live, result.model.unary.argmin(axis=-1), -1), "labels")
    guide = [] if result.picture is None else [Panel("Guide", result.picture, "picture")]
    return [*guide, raw, Panel("After", result.solution.labels, "labels"), _sureness(result)]


@panels.register
def _(result: Cutout) -> list[Panel]:
    marked, labels = _displayable(result.picture), result.solution.labels
    marked[result.marked] = marked[result.marked] * 0.3 + label_colours()[labels[result.marked]] * (0.7 / 255)
    return [Panel("Picture and marks", marked, "picture"), Panel("Labels", labels, "labels"), _sureness(result)]


@panels.register
def _(result: Restored) -> list[Panel]:
    after = result.image if result.channel_axis is None else np.moveaxis(result.image, result.channel_axis, -1)
    before = np.where(result.planes.missing[..., None], np.nan, result.picture)
    return [
        Panel("Before", before, "picture"),
        Panel("After", after.reshape(before.shape), "picture"),
        _sureness(result),
    ]


def _displayable(bands: Array) -> Array:
    """Up to three bands as RGB, stretched to their range."""
    shown = bands[..., [0, 1, 2] if bands.shape[-1] >= 3 else [0, 0, 0]].astype(np.float32)
    finite = shown[np.isfinite(shown)]
    low, high = np.quantile(finite[:: finite.size // 100_000 | 1], [0.001, 0.999]) if finite.size else (0, 1)
    return np.nan_to_num((shown - low) / (high - low or 1), posinf=1).clip(0, 1)


def draw_panel(axes: Any, panel: Panel) -> None:
    values, title, ndim = panel.values, panel.title, panel.values.ndim - (panel.kind == "picture")
    if ndim == 3:
        axis = int(np.argmin(values.shape[:3]))
        title += f" (slice {values.shape[axis] // 2} of axis {axis})"
        values = values.take(values.shape[axis] // 2, axis=axis)
    axes.set_title(title)
    if ndim == 1:
        axes.plot(values.reshape(len(values), -1)[:, 0], ".", markersize=3)
        axes.set_xlabel("site")
        return
    step = max(values.shape[:2]) // _LARGEST + 1
    values = values[::step, ::step]
    axes.set_axis_off()
    if panel.kind == "picture":
        axes.imshow(_displayable(values))
    elif panel.kind == "labels" and values.max() < 20:
        axes.imshow(np.where(values[..., None] < 0, 255, label_colours()[values]), interpolation="nearest")
    else:
        limits = {"cmap": "magma", "vmin": 0, "vmax": 1} if panel.kind == "probability" else {"cmap": "turbo"}
        shown = np.ma.masked_less(values, 0) if panel.kind == "labels" else values
        axes.figure.colorbar(axes.imshow(shown, **limits), cax=axes.inset_axes((1.02, 0, 0.03, 1)))


def draw_progress(axes: Any, result: Solution | Posterior) -> None:
    """The energy and bound over time, or each chain's energy."""
    axes.set_ylabel("energy")
    if isinstance(result, Posterior):
        step = result.energies.shape[1] // 2000 + 1
        axes.plot(np.arange(0, result.energies.shape[1], step), result.energies[:, ::step].T, linewidth=0.6)
        axes.set(xlabel="sweep", title="Each chain's energy")
        return
    trace = result.trace
    axes.plot(trace.seconds, trace.energy, ".-", drawstyle="steps-post", label="lowest energy")
    if result.lower_bound is not None:
        axes.plot(trace.seconds, trace.lower_bound, ".-", drawstyle="steps-post", label="lower bound")
    axes.set(xlabel="seconds", title="Energy over time")
    axes.legend()


def plot(result: Any, new_figure: Any = None) -> Figure:
    """A row of a result's panels, in a pyplot figure or one made by `new_figure`."""
    if new_figure is None:
        from matplotlib.pyplot import figure as new_figure
    parts, progress = panels(result), isinstance(result, Solution | Posterior)
    figure = new_figure(figsize=(4.6 * (len(parts) + progress), 3.5), layout="constrained")
    for axes, panel in zip(row := figure.subplots(1, len(parts) + progress, squeeze=False)[0], parts):
        draw_panel(axes, panel)
    if progress:
        draw_progress(row[-1], result)
    return figure
