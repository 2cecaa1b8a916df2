"""The controls that choose the picture or volume for `cutout` and `classify`."""

from math import prod
from typing import NamedTuple

import numpy as np
from magicgui.widgets import ComboBox, Select, Widget
from napari.layers import Image

from fieldwalk.compute.aliases import Array
from fieldwalk.models.checks import check_size
from fieldwalk.napari.frames import Frame
from fieldwalk.napari.panel import Panel, chosen

_EXTENTS = [("The volume", 3), ("The slice in view", 2)]
_COLOUR_BANDS = 3  # napari draws a fourth as opacity.
_BANDS_LIST_HEIGHT = 70  # In the screen's pixels


class Bands(NamedTuple):
    """The layers that are the bands of one picture, as napari opens the channels of a microscope's file."""

    frames: list[Frame]

    @property
    def frame(self) -> Frame:
        return self.frames[0]

    def read(self) -> Array:
        """An array with the bands last. Clear pixels of an RGBA image are masked."""
        check_size(prod(self.frame.shape), len(self.frames))
        bands = [_bands_last(frame) for frame in self.frames]
        return bands[0] if len(bands) == 1 else np.ma.concatenate(bands, axis=-1)


def _bands_last(frame: Frame) -> Array:
    values = frame.read()
    if not frame.layer.rgb:
        return values[..., None]
    colours = values[..., :_COLOUR_BANDS]
    if values.shape[-1] == _COLOUR_BANDS:
        return colours
    is_clear = values[..., _COLOUR_BANDS:] == 0
    return np.ma.masked_where(np.broadcast_to(is_clear, colours.shape), colours)


class ImageControls:
    def __init__(self, panel: Panel) -> None:
        self._viewer = panel.viewer
        self.image = panel.layer_menu("Image", Image)
        self.more_bands = Select(label="More bands", choices=lambda _: panel.layers_of(Image))
        self.more_bands.max_height = _BANDS_LIST_HEIGHT
        self.extent = ComboBox(label="Work on", choices=_EXTENTS)

    @property
    def widgets(self) -> list[Widget]:
        return [self.image, self.more_bands, self.extent]

    def bands(self) -> Bands:
        image = chosen(self.image)
        point = self._viewer.dims.point
        frame = Frame.in_view(image, point, self.extent.value)
        others = [
            Frame.in_view(layer, point, len(frame.shape)) for layer in self.more_bands.value if layer is not image
        ]
        for other in others:
            frame.check_covers(other)
        is_turned = any(axis < self._viewer.dims.ndim - len(frame.shape) for axis in self._viewer.dims.displayed[-2:])
        if is_turned:
            raise ValueError(f"the view must show the image's last {len(frame.shape)} axes: roll its axes back")
        return Bands([frame, *others])
