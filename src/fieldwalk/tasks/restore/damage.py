"""The caller's image in units from 0 to 1, what is known of each pixel, and the way back to the caller's units."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.workers import pieces
from fieldwalk.imaging.ranges import is_scattered, robust_range, stray_pixels
from fieldwalk.models.checks import real_array
from fieldwalk.models.value_range import pixels_with
from fieldwalk.tasks.images import channels_last, check_finite, check_picture_axes, read_mask, unmasked
from fieldwalk.tasks.restore.clipping import Clipping
from fieldwalk.tasks.restore.levels import decorrelated, recombined

_VALUES_PER_STRIP = 2**16  # Rows are converted in strips, whose float64 copies stay in the processor's cache.
_BRIDGE = 9  # Pixels. Under a fine mask, the field runs on across gaps that are narrower.


class Damaged(NamedTuple):
    """An image to restore. Pixels that are `valid`, but neither `known` nor `holes`, have stray values."""

    given: Array
    """The caller's values, with channels last."""
    valid: Array
    """False where there is no data."""
    holes: Array
    """The pixels to fill in."""
    known: Array
    """The pixels whose values are evidence."""
    low: float
    high: float
    """The ends of the known values' range."""

    @classmethod
    def read(
        cls, image: ArrayLike, missing: ArrayLike | None, mask: ArrayLike | None, channel_axis: int | None
    ) -> Damaged:
        check_picture_axes(image, "image", channel_axis)
        given = channels_last(unmasked(image, "image"), "image", channel_axis=channel_axis)
        valid = read_mask(mask, given.shape[:2], "image")
        holes = np.zeros_like(valid) if missing is None else _read_missing(missing, image, given, channel_axis)
        if isinstance(image, np.ma.MaskedArray):
            masked = channels_last(np.ma.getmaskarray(image), "image", channel_axis=channel_axis)
            valid &= holes | ~pixels_with(masked)
        if not valid.any():
            raise ValueError("image has no data: every pixel is masked")
        if given.dtype.kind == "f":
            holes |= pixels_with(np.isnan(given))
        holes &= valid
        observed = valid & ~holes
        if not observed.any():
            raise ValueError("every pixel is missing, so there is nothing to restore from")
        check_finite(given, "image", observed)
        low, high = robust_range(given, observed)
        return cls(given, valid, holes, observed & ~stray_pixels(given, observed, (low, high)), low, high)

    @property
    def span(self) -> float:
        """What a step from 0 to 1 is in the caller's units."""
        return self.high - self.low or 1.0

    def bridged(self) -> Array:
        """The pixels for the field to cover. Those of a fine mask have few neighbours, so its gaps are included."""
        return ndimage.maximum_filter(self.valid, _BRIDGE) if is_scattered(self.valid) else self.valid

    def _strips(self) -> Iterator[slice]:
        yield from pieces(len(self.given), max(_VALUES_PER_STRIP // self.given[0].size, 1))

    def scaled(self, rows: slice | Array) -> Array:
        """Some rows in float32, from 0 to 1, with 0 where they are not known."""
        with np.errstate(over="ignore", invalid="ignore"):  # The other pixels may hold anything.
            values = ((self.given[rows] - np.float64(self.low)) / self.span).astype(np.float32)
        values[~self.known[rows]] = 0
        return values

    def planes(self) -> Array:
        """The `scaled` image as decorrelated planes."""
        planes = np.empty((self.given.shape[-1], *self.valid.shape), np.float32)
        for rows in self._strips():
            planes[:, rows] = decorrelated(self.scaled(rows))
        return planes

    def updated(self, estimates: Array, clipping: Clipping, *, keep_known: bool) -> Array:
        """A copy of the caller's values with the `estimates`, which are like `planes`, at known pixels and holes."""
        image = np.empty(self.given.shape, self.given.dtype)
        kept = ~self.holes if keep_known else ~(self.holes | self.known)
        for rows in self._strips():
            values = recombined(estimates[:, rows]).clip(0, 1).astype(float)
            clipping.undo(values)
            values *= self.high - self.low
            values += self.low
            image[rows] = values if image.dtype.kind == "f" else np.rint(values, out=values)
            if kept[rows].any():
                np.copyto(image[rows], self.given[rows], where=kept[rows, :, None])
        return image


def _read_missing(missing: ArrayLike, image: ArrayLike, given: Array, channel_axis: int | None) -> Array:
    """The pixels that are marked in any channel."""
    marks = real_array(missing, "missing") != 0
    if marks.shape not in (given.shape[:2], np.shape(image)):
        raise ValueError(f"missing must have shape {given.shape[:2]}, not {marks.shape}")
    return pixels_with(channels_last(marks, "missing", channel_axis=channel_axis)) if marks.ndim == 3 else marks
