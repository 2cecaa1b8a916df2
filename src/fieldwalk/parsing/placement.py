"""Between the coordinates of the picture that the models see, and those of the caller's."""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array


class Placement(NamedTuple):
    """The models' picture starts at `origin` in the caller's, and each of its pixels spans `zoom`. Both are (x, y)."""

    origin: Array
    zoom: Array

    def points(self, points: Array) -> Array:
        """The caller's (x, y), where whole numbers are the centres of pixels."""
        return points * self.zoom + (self.origin + (self.zoom - 1) / 2)

    def box(self, box: Array) -> Array:
        """The caller's (x0, y0, x1, y1), where whole numbers are the corners of pixels."""
        return box * np.tile(self.zoom, 2) + np.tile(self.origin, 2)

    def corners_within(self, corners: Array) -> Array:
        """The models' (x, y) for the caller's `corners` of a box."""
        return (corners - self.origin) / self.zoom


IN_PLACE = Placement(origin=np.zeros(2), zoom=np.ones(2))
