"""A picture with gaps in its data, as `stereo` and `cutout` hold it, and its reduced copies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pyramids import block_means, expand_blocks
from fieldwalk.imaging.ranges import robust_range, stray_pixels
from fieldwalk.tasks.images import check_finite, filled, float32_units, full_scale, in_float32

_STRAY_MARGIN = 0.25  # Of the range: how far beyond it a clump of stray values stays, so that it can still be seen


class Picture(NamedTuple):
    values: Array
    """Float32, with channels last, and NaN where there is no data."""
    valid: Array
    specks: Array
    """The flat indices of pixels that have data, but whose values are stray and are not to be used."""

    @classmethod
    def read(cls, image: Array, valid: Array, name: str) -> Picture:
        """From an image with channels last. Integers are divided by `full_scale`, and stray values are clipped."""
        check_finite(image, name, valid)
        low, high = robust_range(image, valid)
        strays = stray_pixels(image, valid, (low, high))
        origin, unit = float32_units(low, high, full_scale(image, valid))
        values = in_float32(image, origin, unit)
        if not valid.all():
            _set_pixels(values, ~valid, np.nan)
        if not strays.any():
            return cls(values, valid, specks=np.zeros(0, int))
        margin = _STRAY_MARGIN * (high - low)
        values[strays] = values[strays].clip((low - margin - origin) / unit, (high + margin - origin) / unit)
        return cls(values, valid, _specks(strays))

    @property
    def usable(self) -> Array:
        """The valid pixels that are not specks."""
        usable = self.valid.copy()
        usable.flat[self.specks] = False
        return usable

    def filled(self) -> Array:
        """The values, with the nearest usable pixel's at no data and at specks."""
        return filled(self.values, self.usable)

    def reduced(self, block_shape: Sequence[int]) -> Picture:
        """The mean of the usable pixels in each block. A block is valid if any of its pixels is."""
        if max(block_shape) == 1:
            return self
        usable = self.usable
        if usable.all():
            means = block_means(self.values, block_shape)
            return Picture(means, np.ones(means.shape[:-1], bool), self.specks)
        values = self.values.copy()
        _set_pixels(values, ~usable, 0)
        shares = block_means(usable.astype(np.float32), block_shape)
        means = block_means(values, block_shape) / np.where(shares > 0, shares, np.nan)[..., None]
        valid = any_in_blocks(self.valid, block_shape)
        return Picture(means, valid, np.flatnonzero(valid & (shares == 0)))


def _set_pixels(values: Array, pixels: Array, value: float) -> None:
    """`values[pixels] = value` for a contiguous picture with channels last, but several times faster."""
    indices = np.flatnonzero(pixels)
    for channel in values.reshape(pixels.size, -1).T:
        channel[indices] = value


def _specks(strays: Array) -> Array:
    """The flat indices of the stray pixels that are not in a clump: those alone, or in a thin line or sheet."""
    places = np.array(np.unravel_index(np.flatnonzero(strays), strays.shape))
    padded = np.pad(strays, 1)
    offsets = np.argwhere(ndimage.generate_binary_structure(strays.ndim, 1))
    neighbours = sum(padded[tuple(places + offset[:, None])].astype(int) for offset in offsets) - 1
    return np.flatnonzero(strays)[neighbours <= 2 * (strays.ndim - 1)]


def any_in_blocks(marks: Array, block_shape: Sequence[int]) -> Array:
    """Whether each block has a pixel at which `marks` is True."""
    return block_means(marks.astype(np.float32), block_shape) > 0


def on_pixels(values: Array, block_shape: Sequence[int], valid: Array, no_data: float) -> Array:
    """Each pixel's entry of the blocks' `values`, or `no_data` if it is not `valid`."""
    pixels = expand_blocks(values, block_shape, valid.shape) if max(block_shape) > 1 else values
    return pixels if valid.all() else np.where(valid, pixels, pixels.dtype.type(no_data))
