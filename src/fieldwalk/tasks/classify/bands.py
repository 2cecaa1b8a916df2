"""From any number of bands, in any units, to the few features on which classes are modelled."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array

MAX_FEATURES = 10  # A class's covariance then has 55 numbers, which a few hundred pixels can fix.
MAX_SEPARATE_FIELDS = 4  # Up to this many bands are separate acquisitions or colours, each with its own bias field.

_SAMPLED_PIXELS = 20_000
_MIN_EIGENVALUE = 1e-8  # As a share of the largest. Below it, a direction only repeats the others.
_MIN_DEVIATION = 0.01  # Of a class, in the features' units
# A class of quantised data is at least this wide, or it would collapse on one level: in steps between levels, but no
# more than the noise could be.
_MIN_DEVIATION_IN_STEPS = 0.35
_MAX_FLOOR = 0.7


class Bands(NamedTuple):
    """features = projection · (bands − centre). Their unit is the usual difference between neighbours."""

    centre: Array
    projection: Array
    min_variances: Array
    """For each feature, the least that a class may have."""
    field_of_band: Array
    """The number of each band's bias field, or −1 for a constant band."""

    @classmethod
    def of(cls, values: Array, usable: Array, random: np.random.Generator) -> Bands:
        """From the `usable` pixels of an image with its channels last."""
        pixels = np.flatnonzero(usable)
        # In C order the next usable pixel is nearly always a neighbour.
        chosen = np.arange(max(len(pixels) - 1, 1))
        if len(chosen) > _SAMPLED_PIXELS:
            chosen = random.integers(len(chosen), size=_SAMPLED_PIXELS)
        sample = values[np.unravel_index(pixels[chosen], usable.shape)].astype(float)
        following = values[np.unravel_index(pixels.take(chosen + 1, mode="clip"), usable.shape)]
        if abs(sample).max() > np.finfo(np.float32).max:
            raise ValueError(f"image has values as large as {abs(sample).max():.3g}; they must fit in float32")
        centre = sample.mean(axis=0)
        units = np.sqrt(np.square(following - sample).mean(axis=0) / 2)
        units = np.where(units > 0, units, sample.std(axis=0) * (np.ptp(sample, axis=0) > 0))
        varies = units > 0
        if not varies.any():
            varies[0] = True
            units[0] = 1

        scaling = np.eye(len(units))[varies] / units[varies, None]
        scaled = (sample - centre)[:, varies] / units[varies]
        eigenvalues, eigenvectors = np.linalg.eigh(scaled.T @ scaled)
        rank = max(np.count_nonzero(eigenvalues > _MIN_EIGENVALUE * eigenvalues[-1]), 1)
        if rank == len(scaling) <= MAX_SEPARATE_FIELDS:
            projection = scaling
            field_of_band = np.where(varies, np.cumsum(varies) - 1, -1)
        else:
            projection = eigenvectors[:, ::-1][:, : min(rank, MAX_FEATURES)].T @ scaling
            projection *= np.where(projection.sum(axis=1, keepdims=True) < 0, -1, 1)  # Brighter is greater.
            field_of_band = np.where(varies, 0, -1)
        steps = np.array([_level_step(band) for band in sample.T])
        floors = np.minimum(_MIN_DEVIATION_IN_STEPS * steps, _MAX_FLOOR * units)
        min_variances = _MIN_DEVIATION**2 + np.square(projection * floors).sum(axis=1)
        return cls(centre, projection, min_variances, field_of_band)

    @property
    def zero(self) -> Array:
        """The features of a pixel that is 0 in every band."""
        return -self.projection @ self.centre

    @property
    def n_fields(self) -> int:
        """One for each feature, or one for all."""
        return int(self.field_of_band.max()) + 1

    def features(self, pixels: Array) -> Array:
        """(features, pixels), from (pixels, bands)."""
        return np.dot(self.projection, (pixels - self.centre).T)


def _level_step(band: Array) -> float:
    """The least difference between two values."""
    gaps = np.diff(np.unique(band))
    return float(gaps.min()) if len(gaps) else 0.0
