"""The range of a picture's values, which a few stray pixels cannot move.

`imaging.ranges` offers it to the tasks. It is defined here because `contrast` needs it too.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array

_SAMPLED_VALUES = 20_000  # About how many the quantiles and the steps between neighbours are taken from
_TAIL_SHARE = 0.04  # At each end, the most that may be stray: one line of a picture that has 26
# A neighbour backs a value up if it rises this share as far from the bulk. At the peak of a Gaussian spot, that takes
# a standard deviation of half a pixel.
_MIN_FLANK = 0.1
# The bulk of white noise spans 3.1 mean steps between neighbours. A picture that spans more than this shows something.
_MAX_NOISE_SPAN = 4.5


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
    kept = values.ravel() if usable.all() else values[usable]
    if not kept.size:
        raise ValueError("a picture with no finite value has no range")
    low = float(kept.min())
    high = float(kept.max())

    sample = kept[:: _sampling_stride(values.shape, kept.size)].astype(float)
    bulk_low, bulk_high = np.quantile(sample, [_TAIL_SHARE, 1 - _TAIL_SHARE], method="nearest").tolist()
    span = bulk_high - bulk_low
    if bulk_low - span <= low and high <= bulk_high + span:
        return low, high

    tails = [_Tail(values, usable, ndim, bulk_low, sign=-1), _Tail(values, usable, ndim, bulk_high, sign=1)]
    far_places = [tail.places_above(span) for tail in tails]
    reaches = [tail.highest_spot(places) for tail, places in zip(tails, far_places)]
    steps = _sampled_steps(values, usable, ndim).clip(max=span)
    is_drawn = not steps.size or np.median(steps) == 0
    if is_drawn or (span <= _MAX_NOISE_SPAN * steps.mean() and not any(reaches)):
        # On flat colours, or on a ground of nothing but noise, thin strokes and flat shapes are the picture.
        reaches = [tail.highest_mark(places) for tail, places in zip(tails, far_places)]
    max_gap = span + sum(reaches)
    if max_gap == 0:
        return low, high  # The far values are all that there is to see.
    start, stop = (tail.end(places, reach, max_gap) for tail, places, reach in zip(tails, far_places, reaches))
    return start, stop


def stray_pixels(picture: Array, valid: Array, value_range: tuple[float, float]) -> Array:
    """The `valid` pixels of a picture, with channels last, at which a channel is outside its `robust_range`."""
    low, high = np.array(value_range)
    if low <= picture.min() and picture.max() <= high:
        return np.zeros(valid.shape, bool)
    return valid & pixels_with((picture < low) | (picture > high))


def pixels_with(flags: Array) -> Array:
    """`flags.any(axis=-1)`, which NumPy is slow to work out over a few channels."""
    found = np.zeros(flags.shape[:-1], bool)
    if flags.any():
        for channel in np.moveaxis(flags, -1, 0):
            found |= channel
    return found


def _usable_values(values: Array, valid: Array | None) -> Array:
    usable = np.isfinite(values, order="C")
    if valid is not None and not valid.all():
        for channel in np.moveaxis(usable.reshape(*valid.shape, -1), -1, 0):
            channel &= valid
    return usable


def _sampling_stride(shape: tuple[int, ...], count: int) -> int:
    """A stride through `count` values that favours no column or channel, as it has no factor in common with `shape`."""
    stride = max(count // _SAMPLED_VALUES, 1)
    while (np.gcd(shape, stride) > 1).any():
        stride += 1
    return stride


def _sampled_steps(values: Array, usable: Array, ndim: int) -> Array:
    """Some of the absolute differences between neighbours along the longest spatial axis."""
    axis = int(np.argmax(values.shape[:ndim]))
    lines = np.moveaxis(values, axis, 0)
    usable_lines = np.moveaxis(usable, axis, 0)
    starts = np.arange(0, len(lines) - 1, max(values.size // _SAMPLED_VALUES, 1))
    paired = usable_lines[starts] & usable_lines[starts + 1]
    return abs(lines[starts][paired].astype(float) - lines[starts + 1][paired])


class _Tail(NamedTuple):
    """The values beyond one `edge` of the bulk. A height is a distance from it, and places are rows of indices."""

    values: Array
    usable: Array
    ndim: int
    edge: float
    sign: int

    def places_above(self, height: float) -> Array:
        limit = np.float64(self.edge + self.sign * height)
        beyond = self.values > limit if self.sign > 0 else self.values < limit
        return np.array(np.unravel_index(np.flatnonzero(beyond & self.usable), self.values.shape))

    def heights(self, places: Array, offset: Array | int = 0) -> Array:
        """The height at a spatial `offset` from each place, or NaN where there is no value."""
        moved = places.copy()
        moved[: self.ndim] += np.reshape(offset, (-1, 1))
        inside = ((moved >= 0) & (moved < np.reshape(self.values.shape, (-1, 1)))).all(axis=0)
        indices = tuple(moved * inside)
        found = np.where(inside & self.usable[indices], self.values[indices], np.float64(np.nan))
        return self.sign * (found - self.edge)

    def highest_spot(self, places: Array) -> float:
        """The greatest height at `places` that has a flank along two axes, or else 0. An equal value is no flank."""
        peaks = self.heights(places)
        flanked_axes = np.zeros(len(peaks), int)
        for offset in np.eye(self.ndim, dtype=int):
            sides = np.array([self.heights(places, offset), self.heights(places, -offset)])
            flanked_axes += ((sides > _MIN_FLANK * peaks) & (sides != peaks)).any(axis=0)
        return float(peaks[flanked_axes >= min(self.ndim, 2)].max(initial=0))

    def highest_mark(self, places: Array) -> float:
        """The greatest height at `places` that any neighbour backs up, or else 0. Whole lines do not count."""
        far_or_absent = ~self.usable
        far_or_absent[tuple(places)] = True
        for axis in range(self.ndim):
            if self.values.shape[axis] > 1:
                whole_lines = np.broadcast_to(far_or_absent.all(axis=axis, keepdims=True), self.values.shape)
                places = places[:, ~whole_lines[tuple(places)]]
        peaks = self.heights(places)
        backed = np.zeros(len(peaks), bool)
        for offset in product((-1, 0, 1), repeat=self.ndim):
            if any(offset):
                backed |= self.heights(places, np.array(offset)) > _MIN_FLANK * peaks
        return float(peaks[backed].max(initial=0))

    def end(self, far_places: Array, reach: float, max_gap: float) -> float:
        """The last value that is reached from the height `reach` by steps of at most `max_gap` between values."""
        places = far_places if reach else self.places_above(0)
        found = np.sort(self.sign * self.values[tuple(places)].astype(float))
        tail = np.append(self.sign * self.edge, found)
        past_reach = tail[1:] - tail[0] > reach
        gaps = np.flatnonzero((np.diff(tail) > max_gap) & past_reach)
        return self.sign * float(tail[gaps[0] if len(gaps) else -1])
