"""Changing a picture's size: as a whole, or for an enlargement that is too large for that, one window at a time.

Pixels are squares, and the two pictures cover the same area. That is what networks do with `align_corners=False`.
"""

from collections.abc import Sequence

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.tiling import Window


def scaled_shape(shape: tuple[int, ...], factor: float) -> tuple[int, int]:
    """The rows and columns of `shape` times `factor`, and at least one of each."""
    return max(round(shape[0] * factor), 1), max(round(shape[1] * factor), 1)


def resized(values: Array, shape: tuple[int, ...]) -> Array:
    """Resample the first two axes linearly, in float32. A reduction widens the filter, so it does not alias."""
    from PIL import Image

    if values.shape[:2] == shape[:2]:
        return values
    if values.ndim > 2:
        return np.dstack([resized(values[..., channel], shape) for channel in range(values.shape[-1])])
    rows, columns = shape[:2]
    plane = Image.fromarray(np.ascontiguousarray(values, np.float32))
    return np.array(plane.resize((columns, rows), Image.Resampling.BILINEAR))


def rescaled(values: Array, factor: float) -> Array:
    """`resized` to sides that are `factor` times as long."""
    return resized(values, scaled_shape(values.shape, factor))


def at_most(values: Array, pixels: float) -> Array:
    """The picture, reduced if it has more than about that many pixels."""
    rows, columns = values.shape[:2]
    factor = (pixels / (rows * columns)) ** 0.5
    return rescaled(values, min(factor, 1))


def resized_labels(labels: Array, shape: tuple[int, ...], ndim: int = 2) -> Array:
    """Resample the first `ndim` axes by taking the nearest pixel."""
    for axis in reversed(range(ndim)):
        # The old pixel under the centre of new pixel i is ⌊(i + ½) · old size / new size⌋, here in whole numbers.
        doubled_centres = 2 * np.arange(shape[axis]) + 1
        nearest = doubled_centres * labels.shape[axis] // (2 * shape[axis])
        labels = labels.take(nearest, axis)
    return labels


class Enlargement:
    """From a picture of `coarse_shape` to one `window` of a picture of `shape`, in any number of dimensions."""

    def __init__(self, coarse_shape: Sequence[int], shape: Sequence[int], window: Window) -> None:
        positions = [_coarse_positions(*along_axis) for along_axis in zip(coarse_shape, shape, window)]
        self.source: Window = tuple(slice(int(along[0]), int(np.ceil(along[-1])) + 1) for along in positions)
        """The coarse pixels that the window depends on. The methods take these."""
        self._positions = [along - part.start for along, part in zip(positions, self.source)]

    def linear(self, values: Array) -> Array:
        """Interpolate finite float32 `values`, whose last axes are the picture's."""
        for later_axes, positions in enumerate(reversed(self._positions)):
            axis = -1 - later_axes
            below = positions.astype(int)
            fractions = (positions - below).astype(np.float32).reshape(-1, *[1] * later_axes)
            slopes = np.diff(values, axis=axis, append=values.take([-1], axis=axis))
            increments = slopes.take(below, axis=axis)
            increments *= fractions
            values = values.take(below, axis=axis)
            values += increments
        return values

    def nearest(self, values: Array) -> Array:
        """Take the nearest of `values`, whose first axes are the picture's."""
        indices = [(positions + 0.5).astype(int) for positions in self._positions]
        return values[np.ix_(*indices)]


def _coarse_positions(coarse_size: int, size: int, part: slice) -> Array:
    """Where the centres of `part` of an axis of `size` pixels lie, as fractional indices of the coarse pixels."""
    centres = np.arange(part.start, part.stop) + 0.5
    return (centres * coarse_size / size - 0.5).clip(0, coarse_size - 1)
