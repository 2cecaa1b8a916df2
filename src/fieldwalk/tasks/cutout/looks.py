"""Choosing what to compare blocks by: their colours, those with less noise, or their roughness."""

from math import pi, sqrt

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.cutout.scene import Blocks, sampled_steps

_STEP_OVER_NOISE = 0.954  # The median of |x − y| for two standard normals
_PROBE_SIGMA = 1.5  # In blocks: the blur through which the classes' contrast is measured
_CONTRAST_QUANTILE = 0.7  # Some of another class may look the same.
_MIN_SIGNIFICANCE = 2.5  # A contrast below this many times the noise that is left after that blur is chance.
_CLEAR_CONTRAST = 4  # Over the noise. Fainter classes are blurred until they have this.
_MIN_SIGMA = 0.5
_MAX_SIGMA = {2: 3, 3: 1.5}  # By the number of axes

_FAINT_CONTRAST = 0.7  # Over the noise. Below this, roughness is tried.
_ROUGHNESS_SIGMA = {2: 2, 3: 1}
_ROUGHNESS_FLOOR = 0.1  # Of the noise
_MIN_ROUGHNESS_RATIO = 1.6  # Between the classes


def choose_looks(blocks: Blocks, seeds: Array) -> Blocks:
    """`blocks`, with colours that tell the classes of `seeds` (classes, *shape) apart above the noise, if any do."""
    ndim = len(blocks.shape)
    steps = sampled_steps(blocks.squared_steps(blocks.colours))
    noise = float(np.median(steps)) / _STEP_OVER_NOISE if len(steps) else 0.0
    if noise == 0:
        return blocks
    contrast = _contrast(blocks.blurred(blocks.colours, _PROBE_SIGMA), seeds) / noise
    if contrast < _FAINT_CONTRAST:
        roughness = _log_roughness(blocks, noise)
        if _contrast(roughness, seeds) > np.log(_MIN_ROUGHNESS_RATIO):
            return blocks.with_colours(roughness, _ROUGHNESS_SIGMA[ndim])

    # A Gaussian blur divides white noise by (4π σ²) ** (ndim / 4).
    if contrast * (4 * pi * _PROBE_SIGMA**2) ** (ndim / 4) < _MIN_SIGNIFICANCE:
        return blocks  # Only a border can part the classes, and a blur would wash out a thin one.
    sigma = min((_CLEAR_CONTRAST / contrast) ** (2 / ndim) / sqrt(4 * pi), _MAX_SIGMA[ndim])
    return blocks if sigma < _MIN_SIGMA else blocks.with_colours(blocks.blurred(blocks.colours, sigma), sigma)


def _contrast(planes: Array, seeds: Array) -> float:
    """How far the other classes' values are from a class's usual one, for the median class."""
    marked = np.flatnonzero(seeds.any(axis=0))
    values = planes.reshape(len(planes), -1)[:, marked].T
    owners = seeds.reshape(len(seeds), -1)[:, marked]
    distances = [np.linalg.norm(values[~own] - np.median(values[own], axis=0), axis=1) for own in owners]
    return float(np.median([np.quantile(each, _CONTRAST_QUANTILE) for each in distances]))


def _log_roughness(blocks: Blocks, noise: float) -> Array:
    """One plane: the local mean of the log of the colours' departure from their neighbours'. Borders move it little."""
    departures = np.linalg.norm(blocks.colours - blocks.blurred(blocks.colours, 1), axis=0, keepdims=True)
    return blocks.blurred(np.log(departures / noise + _ROUGHNESS_FLOOR), _ROUGHNESS_SIGMA[len(blocks.shape)])
