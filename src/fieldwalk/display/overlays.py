"""Regions and objects, drawn over their picture."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.patches import Circle, Rectangle

from fieldwalk.compute.aliases import Array
from fieldwalk.display.colours import label_colours
from fieldwalk.display.panels import shown_slice


def _beside_another_region(labels: Array) -> Array:
    """No data, which is negative, is not a region."""
    marked = np.zeros(labels.shape, bool)
    for lines, marks in ((labels, marked), (labels.T, marked.T)):
        differ = (lines[1:] != lines[:-1]) & (np.minimum(lines[1:], lines[:-1]) >= 0)
        marks[1:] |= differ
        marks[:-1] |= differ
    return marked


def borders(result: Any, axes: Any) -> None:
    labels = result.labels
    if labels.ndim == 3:
        axis, middle = shown_slice(labels.shape)
        labels = labels.take(middle, axis=axis)
    step = max(labels.shape) // 700 + 1
    (height, width) = labels.shape
    marked = _beside_another_region(labels[::step, ::step])
    axes.imshow(marked[..., None] * np.array([1, 0.9, 0, 1]), extent=(-0.5, width - 0.5, height - 0.5, -0.5))


def _curves(result: Any, axes: Any) -> None:
    """Curves of one group share a colour."""
    families = np.arange(len(result.curves))
    for group in result.groups[::-1]:
        families[group.members] = group.members[0]
    axes.add_collection(
        LineCollection([curve.points for curve in result.curves], colors=label_colours()[families % 7] / 255)
    )


def _points(result: Any, axes: Any) -> None:
    rings = [Circle((point.x, point.y), point.radius + 2) for point in result.points]
    axes.add_collection(PatchCollection(rings, facecolor="none", edgecolor="cyan", linewidth=0.6))


def _box(item: Any, axes: Any, colour: str) -> None:
    x0, y0, x1, y1 = item.box
    axes.add_patch(Rectangle((x0 - 0.5, y0 - 0.5), x1 - x0, y1 - y0, fill=False, color=colour))
    label = f"{getattr(item, 'text', '')} {item.probability:.2f}".strip()
    axes.text(x0, y0, label, size=7, va="bottom", parse_math=False, clip_on=True, bbox={"color": colour, "pad": 0.5})


def _faces(result: Any, axes: Any) -> None:
    for face in result.faces:
        _box(face, axes, "lime")


def _words(result: Any, axes: Any) -> None:
    for word in result.words:
        _box(word, axes, "orange")


LAYERS = {"curves": _curves, "points": _points, "faces": _faces, "words": _words}


def everything(result: Any, axes: Any) -> None:
    borders(result, axes)
    for kind, draw in LAYERS.items():
        if getattr(result, kind, None):
            draw(result, axes)
