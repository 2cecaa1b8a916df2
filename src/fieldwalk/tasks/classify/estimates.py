"""From a fit to the caller's terms: classes' moments in the image's own bands, their order, and the fields."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.classify.fitting import Fit
from fieldwalk.tasks.classify.sites import Scene

_MIN_WEIGHT = 1e-30  # So that a class with no pixel of its own has the moments of all


class Estimates(NamedTuple):
    means: Array
    covariances: Array
    origins: Array
    """Of the bias, for each band."""

    @classmethod
    def of(cls, fit: Fit, scene: Scene) -> Estimates:
        sites, bands, fields, *_ = fit.problem
        varies = bands.field_of_band >= 0
        # A constant band has no field, which is the same as having its origin at its value.
        origins = np.where(varies, 0, bands.centre)
        is_moved = (fit.bias.origins != bands.zero) & fit.bias.coefficients.any(axis=1)
        if is_moved.any():
            origins += np.linalg.pinv(bands.projection) @ np.where(is_moved, fit.bias.origins - bands.zero, 0)
        gains = fields.gains(fit.bias)[bands.field_of_band][:, sites.usable].T
        values = origins + (scene.values_at(sites.pixels[sites.usable]) - origins) / gains

        weights = fit.pure[:, sites.usable].astype(float) + _MIN_WEIGHT
        weights /= weights.sum(axis=1, keepdims=True)
        means = np.where(varies, weights @ values, bands.centre)
        covariances = np.array([_covariance(values, mean, row) for mean, row in zip(means, weights)])
        return cls(means, covariances, origins)


def _covariance(values: Array, mean: Array, weights: Array) -> Array:
    members = weights > np.finfo(np.float32).eps * weights.max()
    deviations = (values[members] - mean) * np.sqrt(weights[members])[:, None]
    return deviations.T @ deviations


def rising_order(means: Array) -> Array:
    """By the first band, and where that is equal by the next."""
    return np.lexsort(means.T[::-1])


def gains_on_grid(fit: Fit, shape: tuple[int, ...]) -> Array:
    """(fields, *shape)."""
    gains = np.ones((len(fit.bias.coefficients), *shape), np.float32)
    for field, coefficients in zip(gains, fit.bias.coefficients):
        if coefficients.any():
            field[...] = fit.problem.fields.basis.gains_on_grid(coefficients)
    return gains
