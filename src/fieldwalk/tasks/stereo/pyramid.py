"""One view at each scale: halving it, and moving its rows to undo a vertical offset."""

from __future__ import annotations

from math import floor
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.run import Run
from fieldwalk.tasks.stereo.layout import clamp, in_bands

# The coarsest level is searched over every disparity, in time that grows as the square of its width.
_TOP_WIDTH = 128
_MAX_TOP_WIDTH = 512  # For a strip that would otherwise be left with too few rows
_MIN_TOP_HEIGHT = 16


class View(NamedTuple):
    """One image of a pair, at one scale."""

    colours: Array
    """Contiguous float32, shaped (rows, columns, 1 or 3). No-data has the values of the nearest data."""
    valid: Array

    def mirrored(self) -> View:
        return View(*(np.ascontiguousarray(part[:, ::-1]) for part in self))


def pyramid(view: View, run: Run) -> list[View]:
    """`view`, and ever smaller copies. Pixel x of one lies between pixels 2x and 2x + 1 of the one before."""
    levels = [view]
    while True:
        height, width = levels[-1].valid.shape
        if width <= _TOP_WIDTH or (width <= _MAX_TOP_WIDTH and height < 2 * _MIN_TOP_HEIGHT):
            return levels
        levels.append(_halved(levels[-1], run))


def _halved(view: View, run: Run) -> View:
    height, width, channels = view.colours.shape
    shape = (height + 1) // 2, (width + 1) // 2
    half = View(np.empty((*shape, channels), np.float32), np.empty(shape, bool))
    rows = view.colours.reshape(height, -1)
    in_bands(run, shape, _halve, rows, view.valid, half, scratch=(width + 3) * channels)
    return half


@kernel
def _halve(first: int, stop: int, width: int, rows: Array, valid: Array, half: View, sums: Array) -> None:
    """Filter by (1, 3, 3, 1) / 8 along each axis. A plain mean of four would alias, and differently in each view."""
    height, length = rows.shape
    channels = half.colours.shape[2]
    three = np.float32(3)
    inner = sums[channels:]
    for y in range(first, stop):
        lower_row = min(2 * y + 1, height - 1)
        above, upper, lower, below = (
            rows[max(2 * y - 1, 0)],
            rows[2 * y],
            rows[lower_row],
            rows[min(2 * y + 2, height - 1)],
        )
        for i in range(length):
            inner[i] = (above[i] + below[i] + three * (upper[i] + lower[i])) * np.float32(1 / 64)
        for channel in range(channels):
            sums[channel] = inner[channel]
            inner[length + channel] = inner[length + channels + channel] = inner[length - channels + channel]
            for x in range(width):
                at = np.uint64(2 * x * channels + channel)
                step = np.uint64(channels)
                middle = sums[at + step] + sums[at + step + step]
                half.colours[y, x, channel] = sums[at] + sums[at + step + step + step] + three * middle
        for x in range(width):
            right = min(2 * x + 1, valid.shape[1] - 1)
            half.valid[y, x] = (
                valid[2 * y, 2 * x] | valid[2 * y, right] | valid[lower_row, 2 * x] | valid[lower_row, right]
            )


def shifted(view: View, offset: Array, run: Run) -> View:
    """`view`, in which pixel (y, x) is read from `offset` · (1, x, y) rows further down."""
    moved = View(np.empty_like(view.colours), np.empty_like(view.valid))
    in_bands(run, view.valid.shape, _shift_rows, view, offset, moved)
    return moved


@kernel
def _shift_rows(first: int, stop: int, width: int, view: View, offset: Array, moved: View) -> None:
    """Interpolate each column by Catmull and Rom's cubic, which blurs less than a line."""
    height, _, channels = view.colours.shape
    for y in range(first, stop):
        for x in range(width):
            place = y + offset[0] + offset[1] * x + offset[2] * y
            row = floor(place)
            t = np.float32(place - row)
            half = np.float32(0.5)
            weight_above = -half * t * (1 - t) * (1 - t)
            weight_below = -half * t * t * (1 - t)
            weight_lower = t + weight_above - weight_below - weight_below
            weight_upper = 1 - weight_above - weight_below - weight_lower
            above, upper = clamp(row - 1, 0, height - 1), clamp(row, 0, height - 1)
            lower, below = clamp(row + 1, 0, height - 1), clamp(row + 2, 0, height - 1)
            for channel in range(channels):
                column = view.colours[:, x, channel]
                inner = weight_upper * column[upper] + weight_lower * column[lower]
                moved.colours[y, x, channel] = inner + weight_above * column[above] + weight_below * column[below]
            moved.valid[y, x] = -1 < place < height and view.valid[upper if t < half else lower, x]
