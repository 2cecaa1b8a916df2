"""The range of a picture's values and the level of its noise, neither of which a few stray pixels can move."""

from itertools import product

import numpy as np

from fieldwalk.compute.aliases import Array

_SAMPLED_VALUES = 50_000  # About how many the quantiles are taken from
_TAIL_SHARE = 0.04  # At each end, the most that may be stray: one line of a picture that has 26
# A neighbour backs a value up if it rises this share as far from the bulk. At the peak of a Gaussian spot, that takes
# a standard deviation of half a pixel.
_MIN_FLANK = 0.1
# The bulk of white noise spans 3.1 mean steps between neighbours. A picture that spans more than this shows something.
_MAX_NOISE_SPAN = 4.5

_STENCIL_NORM = np.float32(6**0.5)  # Of (1, −2, 1). Dividing by it keeps the variance of white noise.
_BLOCK_SIDE = 8  # Smaller blocks fit between more edges, and their variances scatter more.
_QUIET_SHARE = 0.25  # The share of blocks that are taken to hold nothing but noise
_QUIET_RMS = 0.795  # The root mean square of those blocks' residuals in Gaussian noise of standard deviation 1
_MIN_RESIDUALS = 4 * _BLOCK_SIDE**2  # With fewer, the quiet share is less than one block, so the median is used.
_NORMAL_MEDIAN_DEVIATION = 0.6745  # The median of |z| for a standard normal z


def robust_range(values: Array, valid: Array | None = None, ndim: int | None = None) -> tuple[float, float]:
    """The least and the greatest of a picture's values, leaving out stray ones.

    A value is stray if a gap wider than the range of the others parts it from them, and no object accounts for it. So
    an ordinary picture gives its minimum and maximum, and so does one of stars, whose light spreads to their
    neighbours. A hot pixel, a dead line or a clump of one filler value is left out.

    Parameters
    ----------
    values : ndarray
        Spatial axes, and then perhaps one of channels. NaN and infinities are left out.
    valid : ndarray of bool, optional
        Of the spatial shape. False at the pixels to leave out.
    ndim : int, optional
        The number of spatial axes. By default it is that of `valid`, or else 2.
    """
    if ndim is None:
        ndim = min(values.ndim, 2) if valid is None else valid.ndim
    usable = _usable_values(values, valid)
    kept = values.ravel() if usable is None else values[usable]
    if not kept.size:
        raise ValueError("a picture with no finite value has no range")
    low = float(kept.min())
    high = float(kept.max())

    sample = kept[:: _sampling_stride(values.shape, kept.size)].astype(float)
    bulk_low, bulk_high = np.quantile(sample, [_TAIL_SHARE, 1 - _TAIL_SHARE], method="nearest").tolist()
    span = bulk_high - bulk_low
    if bulk_low - span <= low and high <= bulk_high + span:
        return low, high

    picture = values.astype(float) if usable is None else np.where(usable, values, np.float64(np.nan))
    start, stop = _range_of_objects(picture, ndim, bulk_low, bulk_high)
    if start == stop:
        return low, high  # The far values are all that there is to see.
    return -_end_of_tail(-picture, -start, stop - start), _end_of_tail(picture, stop, stop - start)


def _usable_values(values: Array, valid: Array | None) -> Array | None:
    """Where `values` is finite and its pixel valid, or None for everywhere."""
    usable = np.isfinite(values)
    if valid is not None and not valid.all():
        usable &= valid.reshape(valid.shape + (1,) * (values.ndim - valid.ndim))
    return None if usable.all() else usable


def _sampling_stride(shape: tuple[int, ...], count: int) -> int:
    """A stride through `count` values that favours no column or channel, as it has no factor in common with `shape`."""
    stride = max(count // _SAMPLED_VALUES, 1)
    while (np.gcd(shape, stride) > 1).any():
        stride += 1
    return stride


def _range_of_objects(picture: Array, ndim: int, bulk_low: float, bulk_high: float) -> tuple[float, float]:
    """The bulk's range, widened to hold the objects that stand far out from it. `picture` is NaN at no data."""
    span = bulk_high - bulk_low
    heights = (bulk_low - picture, picture - bulk_high)
    below, above = (_highest_spot(height, span, ndim) for height in heights)
    if not (below or above) and _is_only_noise(picture.clip(bulk_low, bulk_high), span, ndim):
        below, above = (_highest_mark(height, span, ndim) for height in heights)
    return bulk_low - below, bulk_high + above


def _neighbours(height: Array, places: tuple[Array, ...], offset: Array) -> Array:
    """The `height` at an `offset` from each of `places`, or NaN beyond the picture."""
    moved = [place + step for place, step in zip(places, offset)]
    inside = np.all([(place >= 0) & (place < size) for place, size in zip(moved, height.shape)], axis=0)
    indices = (*(place * inside for place in moved), *places[len(offset) :])
    return np.where(inside, height[indices], np.nan)


def _highest_spot(height: Array, span: float, ndim: int) -> float:
    """The greatest `height` above `span` that has a flank along two axes, or else 0. An equal value is no flank."""
    places = np.nonzero(height > span)
    peaks = height[places]
    flanked_axes = np.zeros(len(peaks), int)
    for offset in np.eye(ndim, dtype=int):
        sides = np.array([_neighbours(height, places, offset), _neighbours(height, places, -offset)])
        flanked_axes += ((sides > _MIN_FLANK * peaks) & (sides != peaks)).any(axis=0)
    return float(peaks[flanked_axes >= min(ndim, 2)].max(initial=0))


def _highest_mark(height: Array, span: float, ndim: int) -> float:
    """The greatest `height` above `span` that any neighbour backs up, or else 0. Whole lines do not count."""
    far = height > span
    whole_lines = np.zeros(far.shape, bool)
    for axis in range(ndim):
        if far.shape[axis] > 1:
            whole_lines |= (far | np.isnan(height)).all(axis=axis, keepdims=True)
    places = np.nonzero(far & ~whole_lines)
    peaks = height[places]
    backed = np.zeros(len(peaks), bool)
    for offset in product((-1, 0, 1), repeat=ndim):
        if any(offset):
            backed |= _neighbours(height, places, np.array(offset)) > _MIN_FLANK * peaks
    return float(peaks[backed].max(initial=0))


def _is_only_noise(bulk: Array, span: float, ndim: int) -> bool:
    """Whether neighbours differ about as much as any two pixels do."""
    steps = abs(np.diff(bulk, axis=int(np.argmax(bulk.shape[:ndim]))))
    steps = steps[~np.isnan(steps)]
    return not steps.size or span <= _MAX_NOISE_SPAN * float(steps.mean())


def _end_of_tail(picture: Array, start: float, max_gap: float) -> float:
    """The greatest value that is reached from `start` by steps of at most `max_gap` between values."""
    tail = np.append(start, np.sort(picture[picture >= start]))
    gaps = np.flatnonzero(np.diff(tail) > max_gap)
    return float(tail[gaps[0] if len(gaps) else -1])


def noise_level(plane: Array, usable: Array) -> float:
    """The noise's standard deviation, from the `usable` pixels of a plane. It is 0 if they are too few to tell.

    Second differences along both axes remove smooth shading and keep white noise. Texture and stray values survive
    them too, so only the blocks in which they are smallest are used.
    """
    long_axes = [axis for axis in (0, 1) if plane.shape[axis] >= 3]
    if not long_axes:
        return 0.0
    residuals, valid = _second_differences(plane, usable, long_axes)
    if not valid.any():
        return 0.0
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


def _second_differences(plane: Array, usable: Array, axes: list[int]) -> tuple[Array, Array]:
    """The normalised second difference along each of `axes` in turn, and where it involves only usable pixels."""
    for axis in axes:
        plane = np.diff(plane, n=2, axis=axis) / _STENCIL_NORM
        lines = np.moveaxis(usable, axis, 0)
        usable = np.moveaxis(lines[:-2] & lines[1:-1] & lines[2:], 0, axis)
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
