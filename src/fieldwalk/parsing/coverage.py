"""Which of a picture's pixels have data, at each size at which the picture is used.

Filters and maps of labels need a value at every pixel, so no-data is filled in from the data around it. Statistics
then count only the pixels that have data.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.resizing import resized

_BRIDGE = 5  # Pixels. Edges and lines are followed across a narrower gap.
_NEIGHBOURS = np.indices((3, 3)).reshape(2, -1).T - 1


class Coverage:
    """The pixels that are `valid`, of which there is at least one."""

    def __init__(self, valid: Array) -> None:
        self.valid = valid
        self.count = int(np.count_nonzero(valid))
        self.complete = self.count == valid.size

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> Coverage:
        return cls(np.ones(shape[:2], bool))

    def at(self, shape: tuple[int, ...]) -> Coverage:
        """That of the picture reduced to `shape`. A pixel has data if any that it averages has."""
        if shape[:2] == self.valid.shape:
            return self
        return Coverage.whole(shape) if self.complete else Coverage(resized(self.valid, shape) > 0)

    @cached_property
    def _nearest(self) -> Array:
        """The row and the column of the nearest pixel with data, shaped (2, rows, columns)."""
        return ndimage.distance_transform_edt(~self.valid, return_distances=False, return_indices=True)

    @cached_property
    def bridged(self) -> Array:
        """The pixels with data, and the pinholes and narrow gaps among them, in which the filling can be trusted."""
        if self.complete:
            return self.valid
        return ndimage.minimum_filter(ndimage.maximum_filter(self.valid, _BRIDGE), _BRIDGE)

    def clear_of_gaps(self, margin: int) -> Array:
        """The pixels with data that are more than `margin` from any gap that is not bridged."""
        return self.valid if self.complete else self.valid & ndimage.minimum_filter(self.bridged, 2 * margin + 1)

    def listed(self, values: Array) -> Array:
        """The `values` of the pixels with data, along one axis."""
        return values.reshape(-1, *values.shape[2:]) if self.complete else values[self.valid]

    def areas(self, labels: Array) -> Array:
        """The number of pixels with data that have each label, up to the greatest at any pixel."""
        return np.bincount(self.listed(labels), minlength=labels.max() + 1)

    def sums(self, labels: Array, values: Array) -> Array:
        """Each label's sum of `values` over the pixels with data."""
        return np.bincount(self.listed(labels), self.listed(values), labels.max() + 1)

    def extended(self, labels: Array) -> Array:
        """Labels in which no-data has the nearest data's. They are renumbered, so each is on a pixel with data."""
        if self.complete:
            return labels
        numbers = np.cumsum(np.bincount(labels[self.valid]) > 0) - 1
        return numbers.astype(labels.dtype)[labels[tuple(self._nearest)]]

    def mirrored(self, picture: Array) -> Array:
        """A picture in which no-data reflects the data beside it, as far as that goes.

        Texture and noise then run on across the edge of the data, so a filter sees no boundary there. A pinhole takes
        the mean of the data around it instead, since a copy would make a spot of one noisy pixel.
        """
        if self.complete:
            return picture
        nearest = self._nearest[:, ~self.valid]
        last = np.subtract(self.valid.shape, 1)[:, None]
        rows, columns = (2 * nearest - np.nonzero(~self.valid)).clip(0, last)
        whole = picture.copy()
        whole[~self.valid] = picture[tuple(self._nearest[:, rows, columns])]

        places = np.argwhere(self.bridged & ~self.valid)
        rows, columns = (places + _NEIGHBOURS[:, None]).clip(0, last.T).T
        weights = self.valid[rows, columns]
        counts = weights.sum(axis=1)
        sums = np.einsum("pn,pnc->pc", weights, picture[rows, columns])
        whole[tuple(places[counts > 0].T)] = sums[counts > 0] / counts[counts > 0, None]
        return whole

    def pixels_under(self, points: Array) -> tuple[Array, Array]:
        """The rows and the columns of the pixels nearest to `points`, whose last axis is (x, y)."""
        pixels = np.rint(points).clip(0, np.subtract(self.valid.shape[::-1], 1)).astype(int)
        return pixels[..., 1], pixels[..., 0]

    def snapped(self, points: Array) -> Array:
        """(N, 2) `points` as (x, y), with those on no-data moved to the nearest pixel with data."""
        if self.complete:
            return points
        rows, columns = self.pixels_under(points)
        return np.where(self.valid[rows, columns, None], points, self._nearest[::-1, rows, columns].T)
