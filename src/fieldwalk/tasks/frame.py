"""Where the part of a picture that a task works on lies in the whole, and which of its pixels have data."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.resizing import resized_labels
from fieldwalk.imaging.tiling import Window
from fieldwalk.parsing.placement import Placement


class Frame(NamedTuple):
    """The `valid` pixels of the caller's picture, and a `window` that holds them all."""

    valid: Array
    window: Window

    @classmethod
    def whole(cls, valid: Array) -> Frame:
        return cls(valid, tuple(slice(0, size) for size in valid.shape))

    @classmethod
    def cropped(cls, valid: Array) -> Frame:
        """With the least window."""
        axes = set(range(valid.ndim))
        lines = (np.flatnonzero(valid.any(axis=tuple(axes - {axis}))) for axis in sorted(axes))
        return cls(valid, tuple(slice(int(used[0]), int(used[-1]) + 1) for used in lines))

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the window."""
        return self.valid[self.window].shape

    def placement(self, shape: tuple[int, ...]) -> Placement:
        """That of a picture of the window which has the given `shape`."""
        rows, columns = self.window
        return Placement(origin=np.array([columns.start, rows.start]), zoom=np.divide(self.shape, shape[:2])[::-1])

    def _enlarged(self, values: Array) -> Array:
        ndim = self.valid.ndim
        return values if values.shape[:ndim] == self.shape else resized_labels(values, self.shape, ndim)

    def padded(self, picture: Array) -> Array:
        """A `picture` of the window, with its outermost pixels repeated out to the caller's size."""
        margins = [(part.start, size - part.stop) for part, size in zip(self.window, self.valid.shape)]
        return np.pad(self._enlarged(picture), [*margins, (0, 0)], "edge")

    def placed(self, values: Array, no_data: Any) -> Array:
        """`values` over the window, at any size, in the caller's picture. It is `no_data` where that is not valid."""
        values = self._enlarged(values)
        if self.valid.all():
            return values
        whole = np.full(self.valid.shape + values.shape[self.valid.ndim :], no_data, values.dtype)
        valid = self.valid[self.window]
        np.copyto(whole[self.window], values, where=valid[..., None] if values.ndim > valid.ndim else valid)
        return whole
