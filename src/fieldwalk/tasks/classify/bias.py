"""The bias field: a smooth gain b that turns a true value z into origin + b · (z − origin).

b − 1 is a polynomial with a Gaussian prior, under which each degree is smaller than the last. It is fitted to each
class's mean in each cell of a coarse grid. Real classes vary from place to place, so a cell's mean has an error of its
own, which no number of pixels averages away. That error and the prior's amplitude are estimated, and the field is
exactly 1 unless the evidence for it is decisive.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import sparse

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pyramids import Coarsening
from fieldwalk.tasks.classify.mixture import Mixture

_MAX_DEGREE = {2: 6, 3: 5}
_MAX_CELLS = {2: 256, 3: 512}
_DECAY = 0.5  # Of the prior's standard deviation, from one degree to the next
_MIN_GAIN = 0.1
_MIN_CELL_SITES = 1.0
_MIN_CELLS = 12
_MIN_EVIDENCE = 10.0  # In nats, for a field; and for an origin other than 0
_AMPLITUDES = np.geomspace(1e-3, 1e3, 25)  # Tried for the prior, in units of the classes' deviations
_CELL_ERRORS = np.geomspace(1e-3, 30, 40)  # Likewise
_MEDIAN_SQUARE = 0.455  # Of a standard normal
_DEGREES_OF_FREEDOM = 4  # Of the cells' errors. Their tails are heavy, since some cells hold another structure.
# Origins that are tried, below the darkest class and in ranges of the means. The last makes the field nearly a shift.
_ORIGIN_DEPTHS = (0, 0.25, 0.6, 1.5, 4, 20)


class Basis:
    """Products of Legendre polynomials over a grid, each times its prior standard deviation."""

    def __init__(self, shape: tuple[int, ...], spacing: list[float]) -> None:
        self.shape = shape
        self.max_degree = _MAX_DEGREE[len(shape)]
        choices = product(*(range(min(size, self.max_degree + 1)) for size in shape))
        self.degrees = np.array([each for each in choices if sum(each) <= self.max_degree])
        extents = np.multiply(shape, spacing)
        # A field has one smoothness in space, so along a short axis it has less room to vary.
        self.deviations = np.prod((_DECAY * extents / extents.max()) ** self.degrees, axis=1)

    def _along(self, axis: int, places: Array) -> Array:
        return legvander((2 * places + 1) / self.shape[axis] - 1, self.max_degree).astype(np.float32)

    def at(self, places: Array) -> Array:
        """(points, functions), at `places` of shape (axes, points)."""
        values = self.deviations.astype(np.float32)[:, None]
        for axis, along in enumerate(places):
            values = values * self._along(axis, along).T[self.degrees[:, axis]]
        return values.T

    def gains_on_grid(self, coefficients: Array) -> Array:
        """One field at every pixel, in float32, evaluated one axis at a time."""
        values = np.zeros((self.max_degree + 1,) * len(self.shape), np.float32)
        values[tuple(self.degrees.T)] = coefficients * self.deviations
        for axis, size in enumerate(self.shape):
            values = np.tensordot(values, self._along(axis, np.arange(size)), axes=(0, 1))
        values += 1
        return np.maximum(values, _MIN_GAIN, out=values)


class Bias(NamedTuple):
    coefficients: Array
    """(fields, functions). There is one field for each feature, or one for all."""
    origins: Array
    """For each feature."""
    cost: float = 0.0
    """In nats for each site: the fields' Occam factor, over the independent sites that the cells are worth."""

    def corrected(self, features: Array, gains: Array) -> Array:
        origins = self.origins[:, None]
        return origins + (features - origins) / gains if self.coefficients.any() else features

    @property
    def groups(self) -> list[Array]:
        """The features that each field acts on."""
        return np.array_split(np.arange(len(self.origins)), len(self.coefficients))


class _Cells(NamedTuple):
    """For each class in each cell that has any of it: its size, the basis at its centre, and its mean features."""

    classes: Array
    sizes: Array
    design: Array
    means: Array


class BiasFitter:
    """Fits fields to the sites at the given flat `pixels` of the basis's grid."""

    def __init__(self, basis: Basis, spacing: list[float], pixels: Array, features: Array, zero: Array) -> None:
        self.basis = basis
        self._zero = zero
        places = np.array(np.unravel_index(pixels, basis.shape))
        block_shape = Coarsening(basis.shape, spacing, _MAX_CELLS[len(places)]).block_shape
        blocks = np.ravel_multi_index(tuple(places // np.array(block_shape)[:, None]), basis.shape)
        self._cell_of_site = np.unique(blocks, return_inverse=True)[1].astype(np.int32)
        self._summed = np.column_stack([np.ones(len(pixels)), places.T, features.T])
        self.design = basis.at(places)
        """(sites, functions)."""
        self._mean_design = self.design.mean(axis=0, dtype=float)

    def no_bias(self, n_fields: int) -> Bias:
        return Bias(np.zeros((n_fields, len(self.basis.degrees))), self._zero)

    def gains(self, bias: Bias) -> Array:
        """(fields, sites)."""
        return np.maximum(1 + bias.coefficients.astype(np.float32) @ self.design.T, _MIN_GAIN)

    def fitted(self, bias: Bias, weights: Array, mixture: Mixture, seek_origin: bool, max_degree: int) -> Bias:
        """New fields, given each site's (classes, sites) `weights` and the classes of the corrected features."""
        means, covariances = mixture.means, mixture.covariances
        cells = self._cells(weights)
        if len(cells.sizes) < _MIN_CELLS + len(means):
            return self.no_bias(len(bias.coefficients))
        cells = cells._replace(design=cells.design * (self.basis.degrees.sum(axis=1) <= max_degree))
        coefficients = np.zeros_like(bias.coefficients)
        origins = bias.origins.copy()
        cost = 0.0
        for field, group in enumerate(bias.groups):
            own_cells = cells._replace(means=cells.means[:, group])
            precisions = np.linalg.inv(covariances[:, group][:, :, group])
            if seek_origin and len(group) == 1:
                origins[group] = _best_origin(own_cells, means[:, group[0]], precisions, self._zero[group[0]])
            regression = _Regression(own_cells, means[:, group] - origins[group], precisions)
            cell_weights = regression.robust_weights()
            estimate, evidence, occam = regression.solve(cell_weights)
            if evidence > _MIN_EVIDENCE:
                coefficients[field] = estimate
                coefficients[field, 0] = -self._mean_design @ estimate  # The constant term makes the mean gain 1.
                cost += (occam + _MIN_EVIDENCE) / cell_weights.sum()
        return Bias(coefficients, origins, cost)

    def _cells(self, weights: Array) -> _Cells:
        n_classes, n_sites = weights.shape
        n_cells = self._cell_of_site.max() + 1
        starts = np.arange(n_sites + 1, dtype=np.int32)
        sums = np.concatenate(
            [sparse.csc_array((row, self._cell_of_site, starts), (n_cells, n_sites)) @ self._summed for row in weights]
        )
        kept = sums[:, 0] >= _MIN_CELL_SITES
        sizes = sums[kept, 0]
        places, means = np.split(sums[kept, 1:] / sizes[:, None], [len(self.basis.shape)], axis=1)
        design = self.basis.at(places.T) - self._mean_design
        return _Cells(np.repeat(np.arange(n_classes), n_cells)[kept], sizes, design, means)


class _Regression:
    """cell's mean = its class's constant + slope · (b − 1) + error, in units of the class's standard deviation."""

    def __init__(self, cells: _Cells, levers: Array, precisions: Array) -> None:
        """`levers` is each class's mean less the origin: the direction in which a gain moves it."""
        directions = np.einsum("kij,kj->ki", precisions, levers)
        slopes = np.sqrt((directions * levers).sum(axis=1)).clip(np.finfo(np.float32).eps)
        self._cells = cells
        self._membership = cells.classes == np.unique(cells.classes)[:, None]
        self._typical_slope = np.sqrt(np.average(np.square(slopes[cells.classes]), weights=cells.sizes))
        design = cells.design * (slopes[cells.classes] / self._typical_slope)[:, None]
        targets = (cells.means * (directions / slopes[:, None])[cells.classes]).sum(axis=1)
        self._columns = np.column_stack([design, targets])

    def _centred(self, weights: Array) -> Array:
        """The design and the targets, less each class's mean."""
        by_class = self._membership * weights
        return self._columns - self._membership.T @ (by_class @ self._columns / by_class.sum(axis=1, keepdims=True))

    def solve(self, weights: Array) -> tuple[Array, float, float]:
        """The coefficients at the best amplitude; the evidence; and the Occam factor, which the evidence has paid.

        The evidence is the log of the marginal likelihood over that of no field.
        """
        centred = self._centred(weights)
        products = centred.T @ (centred * weights[:, None])
        eigenvalues, eigenvectors = np.linalg.eigh(products[:-1, :-1])
        eigenvalues = eigenvalues.clip(0)
        scores = eigenvectors.T @ products[:-1, -1]
        variances = np.square(_AMPLITUDES)[:, None]
        posterior_variances = variances / (1 + variances * eigenvalues)
        log_shrinkages = np.log1p(variances * eigenvalues).sum(axis=1)
        evidences = (posterior_variances @ np.square(scores) - log_shrinkages) / 2
        best = evidences.argmax()
        estimate = posterior_variances[best] * scores
        occam = (log_shrinkages[best] + estimate @ estimate / variances[best, 0]) / 2
        return eigenvectors @ estimate / self._typical_slope, float(evidences[best]), float(occam)

    def robust_weights(self) -> Array:
        """Each cell's precision, under Student's t errors whose scale is fitted to the residuals."""
        sampling_variances = 1 / self._cells.sizes
        variances = sampling_variances + np.square(_CELL_ERRORS)[:, None]
        coefficients = np.zeros(self._columns.shape[1] - 1)
        weights = self._cells.sizes
        for has_field in (False, True):
            if has_field:
                coefficients = self.solve(weights)[0]
            squares = np.square(self._centred(weights) @ np.append(-coefficients * self._typical_slope, 1))
            is_wide_enough = (squares < _MEDIAN_SQUARE * variances).mean(axis=1) >= 0.5
            variance = variances[min(int(np.count_nonzero(~is_wide_enough)), len(variances) - 1)]
            weights = (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM * variance + squares)
        return weights


def _best_origin(cells: _Cells, means: Array, precisions: Array, zero: float) -> float:
    """The value that the gain leaves unchanged. It is `zero` unless the classes' swings clearly say otherwise."""
    deviations = precisions.ravel() ** -0.5
    span = np.ptp(means) + deviations.max()
    origins = [means.min() - depth * span for depth in _ORIGIN_DEPTHS]
    head_starts = np.zeros(len(origins))
    if zero <= (means + deviations).min():
        origins.append(zero)
        head_starts = np.append(head_starts, _MIN_EVIDENCE)
    elif len(means) == 1:
        return origins[-1]
    regressions = [_Regression(cells, (means - origin)[:, None], precisions) for origin in origins]
    weights = regressions[-1].robust_weights()
    return origins[int(np.argmax([regression.solve(weights)[1] for regression in regressions] + head_starts))]
