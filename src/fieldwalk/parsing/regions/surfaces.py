"""The smooth surface of colour under each region: a plane, and a quadratic spline that fades into it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import totals

_CELLS = 400  # Between the knots, in a whole picture. That is about one for each atom.
_MIN_SPACING = 16  # Pixels. With less, a spline would follow a small picture's noise.
_SLOPE_RIDGE = 0.1  # In square knot spacings. A region that is thinner than that has little slope across it.


def _basis(positions: Array) -> tuple[Array, Array]:
    """The three control points that each position depends on, and their weights. Point k is at k − ½."""
    first = positions.astype(np.int64)
    t = (positions - first).astype(np.float32)
    weights = np.column_stack([(1 - t) ** 2 / 2, 0.5 + t * (1 - t), t**2 / 2])
    return first[:, None] + np.arange(3), weights


def _design(grid: tuple[int, ...], regions: Array, y: Array, x: Array) -> sparse.csr_array:
    """The weight at each place of every control point in a `grid` of (regions, rows, columns)."""
    rows, row_weights = _basis(y)
    columns, column_weights = _basis(x)
    points = (regions[:, None, None] * grid[1] + rows[:, :, None]) * grid[2] + columns[:, None]
    weights = row_weights[:, :, None] * column_weights[:, None]
    starts = 9 * np.arange(len(y) + 1)
    return sparse.csr_array((weights.ravel(), points.ravel(), starts), (len(y), np.prod(grid)))


def _planes(grid: tuple[int, ...], regions: Array, y: Array, x: Array, colours: Array) -> Array:
    """The control points of each region's least-squares plane."""
    count = grid[0]
    terms = np.column_stack([np.ones_like(y), y, x])
    gram = totals(regions, (terms[:, :, None] * terms[:, None]).reshape(-1, 9), count).reshape(count, 3, 3)
    products = totals(regions, (terms[:, :, None] * colours[:, None]).reshape(-1, 9), count).reshape(count, 3, 3)
    ridge = gram[:, :1, :1] * np.diag([0, _SLOPE_RIDGE, _SLOPE_RIDGE])
    coefficients = np.linalg.solve(gram + ridge, products)
    places = np.dstack([np.ones(grid[1:]), *(np.indices(grid[1:]) - 0.5)])
    return places @ coefficients[:, None]


class Surfaces(NamedTuple):
    """`control` is shaped (regions, rows, columns, 3). The knots are `spacing` pixels apart."""

    control: Array
    spacing: float

    @classmethod
    def fit(cls, colours: Array, regions: Array, where: Array, shape: tuple[int, ...], stiffness: Array) -> "Surfaces":
        """Fit the `colours` at the flat indices `where`, which are in `regions`.

        A control point is held to its region's plane as if by `stiffness` pixels, which has a value for each region.
        """
        spacing = max((shape[0] * shape[1] / _CELLS) ** 0.5, _MIN_SPACING)
        grid = (len(stiffness), int(shape[0] / spacing) + 3, int(shape[1] / spacing) + 3)
        y, x = np.divide(np.divmod(where, shape[1]), spacing)
        control = _planes(grid, regions, y, x, colours).reshape(-1, 3)

        design = _design(grid, regions, y, x)
        residuals = colours - design @ control
        used = np.flatnonzero(np.bincount(design.indices))
        design = design[:, used]
        normal = design.T @ design + sparse.diags_array(stiffness[used // (grid[1] * grid[2])])
        control[used] += splu(normal.tocsc()).solve(design.T @ residuals)
        return cls(control.reshape(*grid, 3).astype(np.float32), spacing)

    def at(self, regions: Array, rows: Array, columns: Array) -> Array:
        """The colour of a region at each of some pixels, which may be outside it."""
        design = _design(self.control.shape[:3], regions, rows / self.spacing, columns / self.spacing)
        return design @ self.control.reshape(-1, 3)

    def over(self, region: int, box: tuple[slice, slice]) -> Array:
        """The same for all the pixels of a box, one axis at a time."""
        values = self.control[region]
        for side in reversed(box):
            points, weights = _basis(np.arange(side.start, side.stop) / self.spacing)
            matrix = np.zeros((len(points), values.shape[1]), np.float32)
            np.put_along_axis(matrix, points, weights, axis=1)
            values = np.tensordot(matrix, values, (1, 1))
        return values
