"""What the caller's strokes and box say about the pixels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.tiling import Window
from fieldwalk.models.checks import real_array
from fieldwalk.tasks.images import unmasked

UNMARKED = -1
NO_DATA = -1
"""In the caller's scribbles, and in the labels that come back."""
# The two labels of a cut-out from a box. They are also its codes.
BACKGROUND = 0
OBJECT = 1

_MAX_CODE = np.float64(2**53)  # Beyond this, every float is whole.
_MAX_CLASSES = 1024  # More values are unlikely to be strokes.


class Marks(NamedTuple):
    """The pixels under strokes."""

    places: Array
    """Their indices: (axes, pixels)."""
    numbers: Array
    """The caller's number for the class of each."""

    def where(self, chosen: Array) -> "Marks":
        return Marks(self.places[:, chosen], self.numbers[chosen])

    def within(self, window: Window) -> "Marks":
        """Those in a `window`, with their indices in it."""
        starts, stops = corners_of(window)[..., None]
        inside = self.where(((starts <= self.places) & (self.places < stops)).all(axis=0))
        return Marks(inside.places - starts, inside.numbers)

    def equals(self, other: "Marks") -> bool:
        return np.array_equal(self.places, other.places) and np.array_equal(self.numbers, other.numbers)


def read_scribbles(scribbles: ArrayLike | None, valid: Array) -> tuple[Marks, Array]:
    """The marks in an array of class numbers, and `valid` less the pixels at which that is −1, NaN or masked."""
    if scribbles is None:
        return Marks(np.zeros((valid.ndim, 0), int), np.zeros(0, int)), valid
    numbers = unmasked(scribbles, "scribbles")
    if numbers.shape != valid.shape:
        raise ValueError(
            f"scribbles must have the image's shape, {valid.shape}, not {numbers.shape}; "
            "if another axis of the image is its channels, pass channel_axis"
        )
    if isinstance(scribbles, np.ma.MaskedArray):
        valid = valid & ~np.ma.getmaskarray(scribbles)
    places = np.array(np.unravel_index(np.flatnonzero(numbers != 0), numbers.shape))
    marks = Marks(places, numbers[tuple(places)])
    no_data = (marks.numbers == NO_DATA) | np.isnan(marks.numbers)
    if no_data.any():
        valid = valid.copy()
        valid[tuple(places[:, no_data])] = False
    marks = marks.where(valid[tuple(places)])

    codes = np.unique(marks.numbers)
    are_whole = codes.dtype.kind != "f" or ((codes == np.rint(codes)) & (abs(codes) < _MAX_CODE)).all()
    if len(codes) > _MAX_CLASSES or not are_whole:
        raise ValueError(f"scribbles must be whole numbers, at most {_MAX_CLASSES} different ones, with 0 for unmarked")
    return marks, valid


def read_box(box: Any, shape: tuple[int, ...]) -> Window:
    """The window that the corners (x0, y0, x1, y1) or (x0, y0, z0, x1, y1, z1) enclose."""
    coordinates = real_array(box, "box").astype(float)
    if coordinates.shape != (2 * len(shape),) or not np.isfinite(coordinates).all():
        raise ValueError(f"box must be (x0, y0, x1, y1), or (x0, y0, z0, x1, y1, z1) in 3D, not {box!r}")
    corners = np.fliplr(coordinates.reshape(2, -1))  # From (x, y) to the order of the array's axes
    starts, stops = np.rint(corners).clip(0, shape).astype(int)
    is_empty = (starts >= stops).any()
    is_everything = (stops - starts == shape).all()
    if is_empty or is_everything:
        raise ValueError(
            f"box {box!r} must hold some of the image and leave some out; its size is {shape[::-1]} as (x, y)"
        )
    return window_between(starts, stops)


def window_between(starts: ArrayLike, stops: ArrayLike) -> Window:
    return tuple(slice(int(start), int(stop)) for start, stop in zip(np.asarray(starts), np.asarray(stops)))


def corners_of(window: Window) -> Array:
    """The starts and the stops: (2, axes)."""
    return np.array([(part.start, part.stop) for part in window]).T


def extent_of(chosen: Array) -> Window:
    """The smallest window that holds all the `chosen` sites."""
    axes = range(chosen.ndim)
    occupied = [np.flatnonzero(chosen.any(axis=tuple(set(axes) - {axis}))) for axis in axes]
    return tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in occupied)
