"""The range of a picture's values and the level of its noise, neither of which a few stray pixels can move."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.models.value_range import robust_range, stray_pixels

__all__ = ["is_scattered", "noise_level", "robust_range", "stray_pixels"]

_STENCIL_NORM = np.float32(6**0.5)  # Of (1, −2, 1). Dividing by it keeps the variance of white noise.
_BLOCK_SIDE = 8  # Smaller blocks fit between more edges, and their variances scatter more.
_QUIET_SHARE = 0.25  # The share of blocks that are taken to hold nothing but noise
_QUIET_RMS = 0.795  # The root mean square of those blocks' residuals in Gaussian noise of standard deviation 1
_MIN_RESIDUALS = 4 * _BLOCK_SIDE**2  # With fewer, the quiet share is less than one block, so the median is used.
_MIN_WHOLE_SHARE = 0.5  # With fewer residuals, the blocks scatter more than `_QUIET_RMS` allows for.
_NORMAL_MEDIAN_DEVIATION = 0.6745  # The median of |z| for a standard normal z


def noise_level(plane: Array, usable: Array) -> float:
    """The noise's standard deviation, from the `usable` pixels of a plane. It is NaN if they are too few to tell.

    Second differences along both axes remove smooth shading and keep white noise. Texture and stray values survive
    them too, so only the blocks in which they are smallest are used.
    """
    long_axes = [axis for axis in (0, 1) if plane.shape[axis] >= 3]
    if not long_axes:
        return np.nan
    residuals, valid = _second_differences(plane, usable, long_axes)
    if not valid.any():
        return np.nan
    squares = np.square(residuals[valid])
    if len(squares) < _MIN_RESIDUALS:
        return float(np.sqrt(np.median(squares)) / _NORMAL_MEDIAN_DEVIATION)

    variances = np.sort(_means_by_block(squares, valid))
    # Blank margins say nothing of the noise, unless they are most of the picture.
    upper_quartile = variances[len(variances) * 3 // 4]
    if upper_quartile > 0:
        variances = variances[variances > 0]
    n_quiet = max(int(_QUIET_SHARE * len(variances)), 1)
    return float(np.sqrt(variances[:n_quiet].mean()) / _QUIET_RMS)


def is_scattered(usable: Array) -> bool:
    """Whether the gaps among the `usable` pixels are so fine that they spoil most of the second differences."""
    if usable.all():
        return False
    whole = usable
    for axis in (0, 1):
        if usable.shape[axis] >= 3:
            whole = _whole_triples(whole, axis)
    return bool(whole.mean() < _MIN_WHOLE_SHARE * usable.mean())


def _whole_triples(usable: Array, axis: int) -> Array:
    lines = np.moveaxis(usable, axis, 0)
    return np.moveaxis(lines[:-2] & lines[1:-1] & lines[2:], 0, axis)


def _second_differences(plane: Array, usable: Array, axes: list[int]) -> tuple[Array, Array]:
    """The normalised second difference along each of `axes` in turn, and where it involves only usable pixels."""
    for axis in axes:
        plane = np.diff(plane, n=2, axis=axis) / _STENCIL_NORM
        usable = _whole_triples(usable, axis)
    return plane, usable


def _means_by_block(values: Array, valid: Array) -> Array:
    """The mean in each block of `values`, one for each valid pixel. Blocks under half as full as the fullest go."""
    rows, columns = np.nonzero(valid)
    blocks_per_row = valid.shape[1] // _BLOCK_SIDE + 1
    blocks = (rows // _BLOCK_SIDE) * blocks_per_row + columns // _BLOCK_SIDE
    counts = np.bincount(blocks)
    sums = np.bincount(blocks, weights=values)
    full_enough = counts >= counts.max() / 2
    return sums[full_enough] / counts[full_enough]
