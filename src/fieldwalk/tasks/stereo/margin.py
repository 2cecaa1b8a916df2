"""Carrying slanted surfaces on into the strip at the left that the right camera does not see."""

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.stereo.layout import NO_DISPARITY

_SKIPPED_COLUMNS = 3  # The first that are in view, whose windows are not
_MIN_SPAN = 24  # Of the stretch of a row that gives its slope. It is as long as the strip, if that is longer.
_MAX_BEND = 1.0  # In pixels. A stretch whose middle is further from the mean of its ends gives no slope.
_POOLED_ROWS = 31
_SURFACE_STEP = 2.5  # In pixels. What was filled in from another surface is left level.


def slant_margin(disparity: Array) -> None:
    """Put the filled pixels before each row's first one in view on the line of the surface beside them, in place."""
    height, width = disparity.shape
    reach = int(np.clip(disparity[:, 0].max() * 2, 0, width))
    if reach <= _SKIPPED_COLUMNS:
        return
    strip = disparity[:, :reach]
    columns = np.arange(reach, dtype=np.float32)
    firsts = (strip <= columns).argmax(axis=1)
    starts = np.minimum(firsts + _SKIPPED_COLUMNS, width - 1)
    halves = np.minimum(np.maximum(firsts, _MIN_SPAN), width - 1 - starts) // 2
    near, middle, far = (disparity[np.arange(height), starts + step * halves] for step in range(3))
    is_straight = (abs((near + far) / 2 - middle) < _MAX_BEND) & (np.minimum(near, far) > NO_DISPARITY)
    slopes = np.where(is_straight, (far - near) / np.maximum(2 * halves, 1), 0)
    slopes = ndimage.median_filter(slopes.astype(np.float32), _POOLED_ROWS, mode="nearest")

    line = near[:, None] + slopes[:, None] * (columns - starts[:, None].astype(np.float32))
    on_surface = (columns < firsts[:, None]) & (abs(strip - near[:, None]) < _SURFACE_STEP)
    np.copyto(strip, line, where=on_surface & (near[:, None] > NO_DISPARITY))
