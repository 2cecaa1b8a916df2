"""The layers that show a panel's results."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from napari import Viewer
from napari.layers import Image, Labels, Layer
from napari.utils.colormaps import Colormap, CyclicLabelColormap, label_colormap

from fieldwalk.compute.aliases import Array
from fieldwalk.napari.frames import Frame, full_resolution

NO_CLASS = -1
_LABELS_OPACITY = 0.45
# Doubt is drawn, in yellow, and certainty is clear, so the picture shows through wherever the labels are sure.
_DOUBT = Colormap([[1, 0.9, 0, 0.9], [1, 0.9, 0, 0]], name="doubt")
_CONFIDENCE_RANGE = (0.5, 1.0)
_MARK = "fieldwalk"  # The key in a layer's metadata that says what it shows


class Part(NamedTuple):
    """One layer's worth of a result."""

    frame: Frame
    title: str
    values: Array
    kind: type[Layer]
    style: dict[str, Any]


def class_colours() -> CyclicLabelColormap:
    """napari's usual colours, for classes that are numbered from 0."""
    return label_colormap(background_value=NO_CLASS)


def labels_and_confidence(frame: Frame, title: str, labels: Array, colours: Any, result: Any) -> Iterator[Part]:
    """The labels come first, since the confidence may take longer."""
    yield Part(frame, title, labels, Labels, {"colormap": colours, "opacity": _LABELS_OPACITY})
    confidence = np.where(result.valid, result.confidence, np.float32(np.nan))
    style = {"colormap": _DOUBT, "contrast_limits": _CONFIDENCE_RANGE, "blending": "translucent", "rgb": False}
    yield Part(frame, f"{title} confidence", confidence, Image, style | {"metadata": {_MARK: "confidence"}})


def shows_confidence(layer: Layer) -> bool:
    return layer.metadata.get(_MARK) == "confidence"


class ResultLayers:
    """A new result replaces the last one for the same pixels, unless the user has renamed that or painted on it."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._replaceable: dict[tuple[Any, ...], Layer] = {}
        self._colours: dict[tuple[Any, ...], Any] = {}
        """Those that each result last came with. Colours that the user gives it stay until these change."""
        viewer.layers.events.removed.connect(self._on_removed)

    def __contains__(self, layer: Layer) -> bool:
        return layer in self._replaceable.values()

    def show(self, part: Part, below: Layer | None) -> None:
        frame = part.frame
        values = frame.with_fixed_axes(part.values)
        key = (frame.layer.unique_id, frame.axes, frame.index, part.title)
        colours = part.style["colormap"]
        last_colours = self._colours.get(key)
        self._colours[key] = colours
        if key in self._replaceable:
            layer = self._replaceable[key]
            layer.data = values
            for name, value in frame.placement().items():
                setattr(layer, name, value)
            if colours != last_colours:
                layer.colormap = colours
            return

        is_part = values.shape != full_resolution(frame.layer).shape[: values.ndim]
        place = f" {list(frame.index)}" if frame.index and is_part else ""
        layer = part.kind(values, name=f"{frame.layer.name}{place} {part.title}", **frame.placement(), **part.style)
        self._replaceable[key] = layer
        layer.events.name.connect(lambda: self._release(layer))
        if isinstance(layer, Labels):
            layer.events.paint.connect(lambda: self._release(layer))
        self._insert(layer, below)

    def _insert(self, layer: Layer, below: Layer | None) -> None:
        """Add a layer, and leave the brush in the user's hand: napari would select the new layer."""
        layers = self._viewer.layers
        selected = set(layers.selection)
        layers.insert(layers.index(below) if below in layers else len(layers), layer)
        layers.selection = selected

    def _on_removed(self, event: Any) -> None:
        self._release(event.value)

    def _release(self, layer: Layer) -> None:
        self._replaceable = {key: other for key, other in self._replaceable.items() if other is not layer}
