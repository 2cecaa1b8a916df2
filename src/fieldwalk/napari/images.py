"""The controls that choose the picture or volume for `cutout` and `classify`."""

from math import prod
from typing import NamedTuple

import numpy as np
from magicgui.widgets import ComboBox, Widget
from napari.layers import Image

from fieldwalk.compute.aliases import Array
from fieldwalk.models.checks import check_size
from fieldwalk.napari.frames import Frame, is_time
from fieldwalk.napari.panel import Panel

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
        self.more_bands = panel.layer_list("More bands", Image)
        self.more_bands.max_height = _BANDS_LIST_HEIGHT
        self.extent = ComboBox(label="Work on", choices=_EXTENTS)

    @property
    def widgets(self) -> list[Widget]:
        return [self.image, self.more_bands, self.extent]

    def bands(self) -> Bands:
        image = self.image.required()
        dims = self._viewer.dims
        is_film = image.ndim >= 3 and is_time(image, -3)  # Seconds and micrometres make no voxel.
        frame = Frame.in_view(image, dims, 2 if is_film else self.extent.value)
        others = [frame.on(layer, dims) for layer in self.more_bands.value if layer is not image]
        check_size(prod(frame.shape), 1 + len(others))
        for other in others:
            frame.check_covers(other)
        is_turned = any(axis < dims.ndim - len(frame.shape) for axis in dims.displayed[-2:])
        if is_turned:
            raise ValueError(f"the view must show the image's last {len(frame.shape)} axes: roll its axes back")
        return Bands([frame, *others])
