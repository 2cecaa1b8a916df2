"""Noise that was clipped at an end of the picture's range, which lowers its variance and moves its mean.

If a true value lies z standard deviations inside an end, a share q = Φ(−z) of its observations is clipped. Their mean
moves inward by m = φ(z) − z q deviations, and they lose the share z φ(z) − (z² − 1) q + m² of their variance.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from fieldwalk.compute.aliases import Array

_REACH = 3.5  # In sigmas. Further from an end, clipping changes nothing.
_TABLE_STEPS = 4096


def _density(z: Array) -> Array:
    return np.exp(-z * z / 2) / (2 * np.pi) ** 0.5


def _mean_shift(z: Array) -> Array:
    return _density(z) - z * special.ndtr(-z)


def lost_variance(z: Array) -> Array:
    """The share of the noise's variance that clipping takes away, `z` standard deviations inside an end."""
    return z * _density(z) - (z * z - 1) * special.ndtr(-z) + _mean_shift(z) ** 2


@lru_cache(maxsize=1)
def _corrections(sigma: float, reach: float, *, both_ends: bool) -> Array:
    """The true distance from an end less the mean's, for means at even steps from the end up to `reach`."""
    true_distances = np.linspace(0, 2 * reach, _TABLE_STEPS)
    shifts = _mean_shift(true_distances / sigma)
    if both_ends:
        shifts -= _mean_shift((1 - true_distances) / sigma)
    distances = np.linspace(0, reach, _TABLE_STEPS + 1)
    table = np.interp(distances, true_distances + sigma * shifts, true_distances) - distances
    table[-1] = 0  # For every mean that is out of reach
    return table


class Clipping(NamedTuple):
    """The `ends`, of 0 and 1, at which noise of standard deviation `sigma` was clipped."""

    ends: tuple[int, ...]
    sigma: float

    def undo(self, means: Array) -> None:
        """Replace each of the `means` of clipped observations by the true value that has that mean."""
        if not self.ends:
            return
        reach = min(_REACH * self.sigma, 0.5)
        table = _corrections(self.sigma, reach, both_ends=len(self.ends) == 2)
        indices = [np.minimum(abs(means - end), reach) * (_TABLE_STEPS / reach) + 0.5 for end in self.ends]
        for end, index in zip(self.ends, indices):
            means += ((1 - 2 * end) * table).take(index.astype(np.intp))
        means.clip(0, 1, out=means)

    def effects(self, true_values: Array) -> tuple[Array, Array]:
        """At each of `true_values`, the share of the noise's variance that is left, and the slope of the mean."""
        variance_shares = np.ones_like(true_values)
        slopes = np.ones_like(true_values)
        for end in self.ends:
            z = abs(true_values - end) / np.float32(self.sigma)
            variance_shares -= lost_variance(z)
            slopes -= special.ndtr(-z)
        return variance_shares.clip(0), slopes
