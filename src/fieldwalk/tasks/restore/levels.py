"""From colours to the labels of a field, and back.

The channels are decorrelated, so that each plane can be restored alone. A plane's labels are evenly spaced grey levels.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import fft

from fieldwalk.compute.aliases import Array

_STEP_IN_SIGMAS = 0.5  # Between levels. A smaller step rounds less, and needs more levels.
_MAX_LEVELS = 96  # Time and memory grow with the levels, so faint noise gets a coarser step.
_MIN_SPAN = np.float32(1e-5)  # Of the picture's range. A plane that spans less holds only rounding errors.


@cache
def _colour_transform(channels: int) -> Array:
    """The orthonormal cosine transform. Its first row is brightness, and it leaves white noise white."""
    return fft.dct(np.eye(channels, dtype=np.float32), axis=0, norm="ortho")


def decorrelated(picture: Array) -> Array:
    """A picture (rows, columns, channels) as planes (planes, rows, columns) of brightness and colour differences."""
    return np.tensordot(_colour_transform(picture.shape[-1]), picture, axes=(1, 2))


def recombined(planes: Array) -> Array:
    """The inverse of `decorrelated`."""
    return np.tensordot(planes, _colour_transform(len(planes)), axes=(0, 0))


class Levels(NamedTuple):
    """Level k of a plane stands for the value origin + k · step."""

    origins: Array
    steps: Array
    n_levels: int
    """Enough for every plane."""

    @classmethod
    def covering(cls, planes: Array, sigmas: Array) -> Levels:
        """Levels that span each of the `planes`, and are fine beside its noise's standard deviation."""
        origins = planes.min(axis=(1, 2))
        spans = planes.max(axis=(1, 2)) - origins + _MIN_SPAN
        steps = np.maximum(_STEP_IN_SIGMAS * sigmas, spans / (_MAX_LEVELS - 1))
        return cls(origins, steps, n_levels=int(np.ceil((spans / steps).max())) + 1)

    def from_values(self, planes: Array) -> Array:
        """The planes as fractional levels."""
        return (planes - self.origins[:, None, None]) / self.steps[:, None, None]

    def to_values(self, planes: Array) -> Array:
        """The inverse of `from_values`."""
        return planes * self.steps[:, None, None] + self.origins[:, None, None]
