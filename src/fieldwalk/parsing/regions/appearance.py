"""The models of regions' single pixels, which place borders exactly and draw syntheses.

A pixel is its region's surface plus Gaussian noise. That is white in a flat or shaded region. In texture and clutter
it is an autoregression on the lightness of six earlier pixels.
"""

from math import log
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.likelihoods.regions import CLUTTER, TEXTURE
from fieldwalk.parsing.proposals.palette import GRAIN
from fieldwalk.parsing.regions.surfaces import Surfaces

LAGS = ((0, -1), (-1, 0), (-1, -1), (-1, 1), (0, -3), (-3, 0))
"""Down and right, to each of the earlier pixels."""
_STIFFNESS = np.array([10.0, 3.0, 1.0, 0.5])  # Of the surface under each family


def _earlier(colours: Array, rows: Array, columns: Array) -> Array:
    """The lightness at each of the `LAGS` from some pixels, reflected at the picture's edges."""
    height, width = colours.shape[:2]
    down, right = np.transpose(LAGS)
    return colours[abs(rows[:, None] + down).clip(0, height - 1), abs(columns[:, None] + right).clip(0, width - 1), 0]


def _members(regions: Array, count: int) -> list[Array]:
    """The places in `regions` of each number below `count`."""
    order = np.argsort(regions, kind="stable")
    return np.split(order, regions[order].searchsorted(np.arange(1, count)))


def _gaussian_costs(residuals: Array, covariance: Array) -> Array:
    """Minus the log density of each row, without the constant, once `GRAIN` is added to the covariance."""
    root = np.linalg.cholesky(covariance + GRAIN**2 * np.eye(3))
    return np.square(residuals @ np.linalg.inv(root).T) @ np.full(3, 0.5) + np.log(root.diagonal()).sum()


class Noise(NamedTuple):
    """What one region adds to its surface."""

    covariance: Array
    coefficients: Array | None
    """Of the autoregression, shaped (lags, 3), unless the noise is white."""
    innovation: Array
    """The covariance that it leaves."""

    @classmethod
    def fit(cls, residuals: Array, earlier: Array, family: int) -> "Noise":
        count = len(residuals)
        covariance = residuals.T @ residuals / count
        if family not in (TEXTURE, CLUTTER):
            return cls(covariance, None, covariance)
        products = earlier.T @ residuals / count
        coefficients = np.linalg.solve(earlier.T @ earlier / count + GRAIN**2 * np.eye(len(LAGS)), products)
        return cls(covariance, coefficients, covariance - products.T @ coefficients)

    def costs(self, residuals: Array, earlier: Array) -> Array:
        """Minus the log density of each pixel."""
        alone = _gaussian_costs(residuals, self.covariance)
        if self.coefficients is None:
            return alone
        # At a border the earlier pixels may be another region's, and then tell nothing.
        predicted = _gaussian_costs(residuals - earlier @ self.coefficients, self.innovation)
        return log(2) - np.logaddexp(-predicted, -alone)


def _off_the_surface(surfaces: Surfaces, colours: Array, where: Array, regions: Array) -> tuple[Array, Array]:
    """Some pixels' colours, and their earlier pixels' lightness, less the surface of a region at each."""
    rows, columns = np.divmod(where, colours.shape[1])
    surface = surfaces.at(regions, rows, columns).astype(float)
    return colours[rows, columns] - surface, _earlier(colours, rows, columns) - surface[:, :1]


class Appearance(NamedTuple):
    """The models of all of a picture's regions, in opponent colours."""

    families: Array
    surfaces: Surfaces
    noises: list[Noise]

    @classmethod
    def fit(cls, colours: Array, where: Array, regions: Array, families: Array) -> "Appearance":
        """Fit the pixels at the flat indices `where`, which are in `regions`. Each region must have some."""
        seen = colours.reshape(-1, 3)[where].astype(float)
        surfaces = Surfaces.fit(seen, regions, where, colours.shape, _STIFFNESS[families])
        residuals, earlier = _off_the_surface(surfaces, colours, where, regions)
        members = _members(regions, len(families))
        noises = [Noise.fit(residuals[own], earlier[own], family) for own, family in zip(members, families)]
        return cls(families, surfaces, noises)

    def costs(self, colours: Array, where: Array, regions: Array) -> Array:
        """Minus the log density of the pixels at the flat indices `where`, if they were in `regions`."""
        residuals, earlier = _off_the_surface(self.surfaces, colours, where, regions)
        costs = np.empty(len(where))
        for noise, own in zip(self.noises, _members(regions, len(self.noises))):
            costs[own] = noise.costs(residuals[own], earlier[own])
        return costs
