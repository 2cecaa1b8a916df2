"""The panel for `cutout`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox
from napari import Viewer
from napari.layers import Labels, Shapes
from napari.utils.colormaps import label_colormap

from fieldwalk.napari.frames import Frame, full_resolution
from fieldwalk.napari.images import ImageControls
from fieldwalk.napari.jobs import Job
from fieldwalk.napari.panel import Panel
from fieldwalk.napari.results import Part, labels_and_confidence
from fieldwalk.tasks.cutout.call import cutout
from fieldwalk.tasks.cutout.result import Cutout


@dataclass(frozen=True)
class _Inputs:
    """What a result depends on, besides the strokes."""

    arrays: list[Any]
    indices: list[tuple[int, ...]]
    options: dict[str, Any]

    def match(self, other: "_Inputs") -> bool:
        if (self.indices, self.options) != (other.indices, other.options):
            return False
        return all(mine is theirs for mine, theirs in zip(self.arrays, other.arrays, strict=True))


class CutoutPanel(Panel):
    """Each label that is painted grows to fill its object. A further stroke updates the last answer."""

    paint_title = "strokes"

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.source = ImageControls(self)
        self.box = self.layer_menu("Box", Shapes, optional=True)
        self.objects_only = CheckBox(text="I paint objects only, not the background")
        self.lay_out([*self.source.widgets, self.box, self.objects_only])
        self._last: tuple[_Inputs, Cutout] | None = None
        self.run_button.clicked.connect(self._forget, priority=1)  # The image may have been changed in place.

    def blank_paint(self) -> Labels:
        return self.zeros_layer(self.source.image.required())

    def prepare(self) -> Job:
        bands = self.source.bands()
        frame = bands.frame
        strokes = self.read_paint(frame)
        box = None if self.box.value is None else _box_round(self.box.value, frame)
        if strokes is None and box is None:
            raise ValueError("paint on a new strokes layer, or choose a box")
        colours = label_colormap() if strokes is None else self.paint.value.colormap
        options = {"box": box, "spacing": frame.spacing.tolist(), "objects_only": self.objects_only.value or None}
        arrays = [full_resolution(band.layer) for band in bands.frames]
        inputs = _Inputs(arrays, [band.index for band in bands.frames], options)

        def job() -> Iterator[Part]:
            last = self._last
            if last is not None and last[0].match(inputs) and strokes is not None:
                result = last[1].update(strokes)
            else:
                result = cutout(bands.read(), strokes, channel_axis=-1, **options)
            self._last = inputs, result
            labels = np.maximum(result.labels, 0)  # napari leaves 0 clear.
            yield from labels_and_confidence(frame, "cut-out", labels, colours, result)

        return job

    def _forget(self) -> None:
        self._last = None


def _box_round(shapes: Shapes, frame: Frame) -> tuple[int, ...]:
    """The box round the shapes at this slice or time, as `cutout` takes it. In a volume they mark its end slices."""
    if not shapes.data or shapes.ndim < len(frame.shape):
        raise ValueError(f"draw a rectangle round the object, on a shapes layer with {len(frame.shape)} axes")
    corners = frame.pixels_at(shapes, np.concatenate(shapes.data))
    if not len(corners):
        raise ValueError(f"the layer {shapes.name!r} has no rectangle at this slice or time point")
    starts = corners.min(axis=0)
    stops = corners.max(axis=0) + 1
    if (stops - starts == 1).any():
        raise ValueError("the box is flat: in a volume, draw a rectangle on a slice before the object and on one after")
    return (*starts[::-1].tolist(), *stops[::-1].tolist())
