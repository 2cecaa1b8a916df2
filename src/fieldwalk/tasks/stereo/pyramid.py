"""One view at each scale: halving it, and resampling it to undo a vertical offset or a roll."""

from __future__ import annotations

from math import floor, hypot
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.run import Run
from fieldwalk.tasks.stereo.layout import clamp, in_bands

MIN_SHIFT = 0.3
"""In pixels. Undoing a smaller one would blur a view more than it helps."""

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
    """`view`, in which pixel (y, x) is read from `offset` · (1, x, y) rows further down.

    An offset that changes along the row is a roll by atan(offset[1]) about the middle, so columns are moved too.
    """
    height, width = shape = view.valid.shape
    moves = [(offset, True)]
    cosine = 1 / hypot(1, offset[1])
    sine = offset[1] * cosine
    if abs(sine) * height / 2 >= MIN_SHIFT:
        at_corner = (1 - cosine) * (width - 1) / 2 + sine * (height - 1) / 2
        moves.append((np.array([at_corner, cosine - 1, -sine]), False))
    for amounts, is_vertical in moves:
        moved = View(np.empty_like(view.colours), np.empty_like(view.valid))
        in_bands(run, shape, _resample, view, amounts, is_vertical, moved)
        view = moved
    return view


def roll_stretch(offset: Array) -> float:
    """The part of `offset[2]` that its roll accounts for."""
    return hypot(1, offset[1]) - 1


@kernel
def _resample(first: int, stop: int, width: int, view: View, amounts: Array, is_vertical: bool, moved: View) -> None:
    """Interpolate along one axis by Catmull and Rom's cubic, which blurs less than a line."""
    height, _, channels = view.colours.shape
    last, stride = (height - 1, width) if is_vertical else (width - 1, 1)
    colours, valid = view.colours.flat, view.valid.flat
    half, one = np.float32(0.5), np.float32(1)
    for y in range(first, stop):
        for x in range(width):
            own, origin = (y, x) if is_vertical else (x, y * width)
            place = own + amounts[0] + amounts[1] * x + amounts[2] * y
            whole = floor(place)
            t = np.float32(place - whole)
            first_weight = -half * t * (one - t) * (one - t)
            fourth_weight = -half * t * t * (one - t)
            third_weight = t + first_weight - fourth_weight - fourth_weight
            second_weight = one - first_weight - third_weight - fourth_weight
            first_pixel = origin + stride * clamp(whole - 1, 0, last)
            second_pixel = origin + stride * clamp(whole, 0, last)
            third_pixel = origin + stride * clamp(whole + 1, 0, last)
            fourth_pixel = origin + stride * clamp(whole + 2, 0, last)
            for channel in range(channels):
                total = first_weight * colours[first_pixel * channels + channel]
                total += second_weight * colours[second_pixel * channels + channel]
                total += third_weight * colours[third_pixel * channels + channel]
                moved.colours[y, x, channel] = total + fourth_weight * colours[fourth_pixel * channels + channel]
            moved.valid[y, x] = -1 < place < last + 1 and valid[second_pixel if t < half else third_pixel]
