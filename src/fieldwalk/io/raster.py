"""A picture, volume or map with all that its file says about it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.tiling import Window
from fieldwalk.io.windows import OnDemand, rearranged

SPATIAL = "ZYX"
BANDS = "C"
BATCH = "T"
UNNAMED = "0123456789"
MICROMETRES = {"nm": 1e-3, "µm": 1, "um": 1, "micron": 1, "mm": 1e3, "cm": 1e4, "inch": 25400, "in": 25400, "m": 1e6}


class Place(NamedTuple):
    """Where a grid lies. Positions are (x, y, z)."""

    world: Literal["map", "scanner", "stage"]
    origin: Array
    """The outer corner of the first pixel."""
    steps: dict[str, Array]
    """For each axis, from one pixel to the next."""
    crs: Any = None
    is_even: bool = True
    """False if `steps` are only the means of uneven steps."""


@dataclass(frozen=True, eq=False)
class Raster:
    """A reader gives the axes in its library's order. `axes.with_roles` then names them all and puts the bands last.

    The properties need that form, and those that give arrays need the values in memory.
    """

    values: Any
    """The stored numbers: an ndarray, or `OnDemand`."""
    axes: str
    """A letter for each axis, or a digit where the file does not say what it is."""
    family: str = "array"
    """Whose conventions hold: "picture", "gdal", "tiff", "imagej", "ome", "nifti", "cf", "ome-zarr" or "array"."""
    source: str = "the input"
    mask: Any = None
    """False where there is no data. It has the axes of `values`, and one band."""
    no_data: float | None = None
    has_alpha: bool = False
    """Whether the last band is opacity."""
    scale: Any = 1.0
    offset: Any = 0.0
    """The quantity is stored · scale + offset. Each is one number, or an array with one for each band."""
    palette: Array | None = None
    spacing: dict[str, float] = field(default_factory=dict)
    unit: str | None = None
    place: Place | None = None
    names: dict[str, str] = field(default_factory=dict)
    """The file's own word for each axis."""
    header: Any = None
    """Whatever else the family's writer carries over."""
    meaning: dict[str, Any] = field(default_factory=dict)
    """As `header`, but only for an output that holds the same quantity: its bands' names, its units and the like."""
    layout: str = ""
    """The axes in the file's order, with those of length 1 that `axes` leaves out. Outputs follow it."""
    axes_guessed: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """Without the bands."""
        return self.values.shape[:-1]

    @property
    def bands(self) -> int:
        return self.values.shape[-1] - self.has_alpha

    @property
    def spatial_axes(self) -> str:
        return "".join(axis for axis in self.axes if axis in SPATIAL)

    @property
    def lengths(self) -> list[float] | None:
        """The pixel size along each spatial axis, if the file gives them all."""
        lengths = [self.spacing.get(axis, 0) for axis in self.spatial_axes]
        return lengths if all(0 < length < np.inf for length in lengths) else None

    @property
    def is_rgb(self) -> bool:
        """Whether a writer should call the bands red, green and blue."""
        return self.bands == 3 and self.values.dtype.kind == "u" and self.layout.endswith(BANDS)

    @property
    def is_mapped(self) -> bool:
        return self.place is not None and self.place.world == "map"

    @property
    def is_scaled(self) -> bool:
        return bool(np.any(self.scale != 1) or np.any(self.offset != 0))

    @property
    def stored(self) -> Array:
        """The values without any opacity."""
        return self.values[..., : self.bands]

    @property
    def quantity(self) -> Array:
        """What the stored numbers stand for."""
        if not self.is_scaled:
            return self.stored
        return (self.values * self.scale + self.offset)[..., : self.bands].astype(np.float32)

    @property
    def is_indexed(self) -> bool:
        """Whether the palette gives the pixels' colours. A microscope's only tints its measurements."""
        return self.palette is not None and self.family not in ("imagej", "ome")

    @property
    def colours(self) -> Array:
        """What a viewer shows."""
        if self.palette is None or not self.is_indexed:
            return self.quantity
        return self.palette.take(self.values[..., 0], axis=0, mode="clip")

    @property
    def valid(self) -> Array:
        """False at pixels that are masked, fully transparent, NaN or the value for no data."""
        stored = self.stored
        blank: Any = np.isnan(stored).all(axis=-1) if stored.dtype.kind == "f" else np.zeros(self.shape, bool)
        if self.no_data is not None:
            marked = np.isnan(stored) if np.isnan(self.no_data) else stored == self.no_data
            # 0 or 255 in only some bands is a colour or a probability. −9999 is not.
            may_be_data = self.no_data == 0 or stored.dtype.kind == "u"
            blank |= marked.all(axis=-1) if may_be_data else marked.any(axis=-1)
        if self.has_alpha:
            blank |= self.values[..., -1] == 0
        return ~blank if self.mask is None else ~blank & self.mask[..., 0]

    def read(self, window: Window = ()) -> Raster:
        """In memory. A `window` keeps the place of the whole."""
        return replace(self, values=self.values[window], mask=None if self.mask is None else self.mask[window])

    def converted(self, convert: Callable[[Raster], Array]) -> Any:
        """`convert(self)`, which is worked out by the window if the values are not in memory."""
        if isinstance(self.values, np.ndarray):
            return convert(self)
        pixel_axes = len(self.shape)
        corner = convert(self.read((slice(0, 1),) * pixel_axes))

        def read(window: Window) -> Array:
            converted: Any = convert(self.read(window[:pixel_axes]))
            return converted[..., *window[pixel_axes:]]

        return OnDemand((*self.shape, *corner.shape[pixel_axes:]), corner.dtype, read)

    def turned(self, axes: str, flipped: str = "") -> Raster:
        """The same raster in the same place, with its axes in another order and some reversed."""
        place = self.place
        for axis in flipped:
            if place is not None:
                far_side = place.origin + place.steps[axis] * self.values.shape[self.axes.index(axis)]
                place = place._replace(origin=far_side, steps=place.steps | {axis: -place.steps[axis]})
        mask = None if self.mask is None else rearranged(self.mask, self.axes, axes, flipped)
        values = rearranged(self.values, self.axes, axes, flipped)
        return replace(self, values=values, axes=axes, mask=mask, place=place)

    def relettered(self, old: str, new: str) -> Raster:
        """With other letters for some axes."""
        table = str.maketrans(old, new)

        def rekeyed(by_axis: dict[str, Any]) -> dict[str, Any]:
            return {axis.translate(table): item for axis, item in by_axis.items()}

        return replace(
            self,
            axes=self.axes.translate(table),
            layout=self.layout.translate(table),
            names=rekeyed(self.names),
            spacing=rekeyed(self.spacing),
            place=self.place and self.place._replace(steps=rekeyed(self.place.steps)),
        )

    def with_rows_first(self) -> Raster:
        """With the spatial axes in the order Z, Y, X, as every format but NIfTI and NetCDF has them."""
        wanted = "".join(axis for axis in SPATIAL if axis in self.axes)
        return self.turned(self.axes.translate(str.maketrans(self.spatial_axes, wanted)))

    def upright(self, orientation: int) -> Raster:
        """Turned as the Orientation tag of TIFF and EXIF asks."""
        flipped = {2: "X", 3: "YX", 4: "Y", 6: "Y", 7: "YX", 8: "X"}.get(orientation, "")
        raster = self.turned(self.axes, flipped) if flipped else self
        return raster.relettered("YX", "XY").turned(self.axes) if orientation in (5, 6, 7, 8) else raster
