"""What the caller's strokes and box say about each pixel."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.tiling import Window
from fieldwalk.models.checks import real_array
from fieldwalk.tasks.images import unmasked
from fieldwalk.tasks.pictures import any_in_blocks

UNMARKED = -1
NO_DATA = -1
"""In the caller's scribbles, and in the labels that come back."""
# The two labels of a cut-out from a box. They are also its codes.
BACKGROUND = 0
OBJECT = 1

_MAX_CODE = np.float64(2**53)  # Beyond this, every float is whole.
_MAX_CLASSES = 64  # Time and memory grow with the classes, and more values are unlikely to be strokes.


class Marks(NamedTuple):
    """The pixels whose class is given."""

    codes: Array
    """The caller's number for each label."""
    labels: Array
    """Each pixel's label, or `UNMARKED`."""
    in_box: Array | None = None
    """True inside the box, if there is one."""

    @property
    def n_classes(self) -> int:
        return len(self.codes)

    @property
    def marked(self) -> Array:
        return self.labels != UNMARKED

    def crop(self, window: Window) -> "Marks":
        return Marks(self.codes, self.labels[window], None if self.in_box is None else self.in_box[window])

    def reduced(self, block_shape: Sequence[int]) -> "Marks":
        """The marks of blocks. Where classes share one, that with fewer marks takes it. A class left with none goes."""
        if max(block_shape) == 1:
            return self
        in_box = None if self.in_box is None else any_in_blocks(self.in_box, block_shape)
        strokes = self.marked if self.in_box is None else self.marked & (self.in_box | (self.labels == OBJECT))
        places = np.unravel_index(np.flatnonzero(strokes), strokes.shape)
        stroke_labels = self.labels[places]
        labels = np.full([-(-size // step) for size, step in zip(strokes.shape, block_shape)], UNMARKED, np.int8)
        if in_box is not None:
            labels[~in_box] = BACKGROUND
        for label in np.argsort(-np.bincount(stroke_labels), kind="stable"):
            own = stroke_labels == label
            labels[tuple(place[own] // step for place, step in zip(places, block_shape))] = label
        if in_box is not None:
            return Marks(self.codes, labels, in_box)
        kept = np.unique(labels[labels != UNMARKED])
        return Marks(self.codes[kept], np.where(labels == UNMARKED, UNMARKED, kept.searchsorted(labels)))


def one_hot(labels: Array, n_classes: int) -> Array:
    """Float32 of shape (*shape, n_classes), with 1 at each pixel's label. An unmarked pixel has only zeros."""
    return (labels[..., None] == np.arange(n_classes)).astype(np.float32)


def read_scribbles(scribbles: ArrayLike | None, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """An array of class numbers with 0 for unmarked, and where it has data: not at −1, NaN or masked entries."""
    if scribbles is None:
        return np.zeros(shape, int), np.ones(shape, bool)
    numbers = unmasked(scribbles, "scribbles")
    if numbers.shape != shape:
        raise ValueError(
            f"scribbles must have the image's shape, {shape}, not {numbers.shape}; "
            "if another axis of the image is its channels, pass channel_axis"
        )
    has_data = (numbers != NO_DATA) & ~np.isnan(numbers)
    if isinstance(scribbles, np.ma.MaskedArray):
        has_data &= ~np.ma.getmaskarray(scribbles)
    return numbers, has_data


def from_strokes(numbers: Array, valid: Array) -> Marks:
    """The marks that an array of class numbers makes on the `valid` pixels."""
    marked = (numbers != 0) & valid
    codes, stroke_labels = np.unique(numbers[marked], return_inverse=True)
    are_whole = codes.dtype.kind != "f" or ((codes == np.rint(codes)) & (abs(codes) < _MAX_CODE)).all()
    if len(codes) > _MAX_CLASSES or not are_whole:
        raise ValueError(f"scribbles must be whole numbers, at most {_MAX_CLASSES} different ones, with 0 for unmarked")
    labels = np.full(valid.shape, UNMARKED, np.int8)
    labels[marked] = stroke_labels
    return Marks(codes, labels)


def with_box(strokes: Marks, box: Any, valid: Array) -> Marks:
    """Two classes. Strokes of 1 are the object. Other strokes, and unmarked pixels outside `box`, are background."""
    in_box = np.zeros(valid.shape, bool)
    in_box[_box_window(box, valid.shape)] = True
    if not (valid & in_box).any() or not (valid & ~in_box).any():
        raise ValueError(f"box {box!r} must hold some of the pixels that have data, and leave some out")
    labels = np.where(in_box, np.int8(UNMARKED), np.int8(BACKGROUND))
    marked = strokes.marked
    stroke_codes = strokes.codes[strokes.labels[marked]]
    labels[marked] = np.where(stroke_codes == OBJECT, OBJECT, BACKGROUND)
    return Marks(np.array([BACKGROUND, OBJECT]), labels, in_box)


def _box_window(box: Any, shape: tuple[int, ...]) -> Window:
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
    return tuple(slice(start, stop) for start, stop in zip(starts, stops))
