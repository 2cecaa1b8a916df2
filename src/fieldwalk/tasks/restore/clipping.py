"""Noise that was clipped at an end of the picture's range, which lowers its variance and moves its mean.

If a true value lies z standard deviations inside an end, a share q = Φ(−z) of its observations is clipped. Their mean
moves inward by m = φ(z) − z q deviations, and they lose the share z φ(z) − (z² − 1) q + m² of their variance.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from fieldwalk.compute.aliases import Array

_REACH = 3.5  # In sigmas. Further from an end, clipping changes nothing.
_TABLE_SIZE = 64


def _density(z: Array) -> Array:
    return np.exp(-z * z / 2) / (2 * np.pi) ** 0.5


def _mean_shift(z: Array) -> Array:
    return _density(z) - z * special.ndtr(-z)


def lost_variance(z: Array) -> Array:
    """The share of the noise's variance that clipping takes away, `z` standard deviations inside an end."""
    return z * _density(z) - (z * z - 1) * special.ndtr(-z) + _mean_shift(z) ** 2


class Clipping(NamedTuple):
    """The `ends`, of 0 and 1, at which noise of standard deviation `sigma` was clipped."""

    ends: tuple[int, ...]
    sigma: float

    def undo(self, means: Array) -> None:
        """Replace each of the `means` of clipped observations by the true value that has that mean."""
        if not self.ends:
            return
        reach = min(_REACH * self.sigma, 0.5)
        true_values = np.union1d(np.linspace(0, reach, _TABLE_SIZE), np.linspace(1 - reach, 1, _TABLE_SIZE))
        shifts = sum((1 - 2 * end) * _mean_shift(abs(true_values - end) / self.sigma) for end in self.ends)
        near = abs(means - 0.5) >= 0.5 - reach
        means[near] = np.interp(means[near], true_values + self.sigma * shifts, true_values)

    def effects(self, true_values: Array) -> tuple[Array, Array]:
        """At each of `true_values`, the share of the noise's variance that is left, and the slope of the mean."""
        variance_shares = np.ones_like(true_values)
        slopes = np.ones_like(true_values)
        for end in self.ends:
            z = abs(true_values - end) / np.float32(self.sigma)
            variance_shares -= lost_variance(z)
            slopes -= special.ndtr(-z)
        return variance_shares.clip(0), slopes
