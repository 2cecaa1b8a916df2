"""Choosing the size at which `segment`, `parse` and `reconstruct` work, so that they end near their time limit.

Their filters have no partial result. So a picture that is too large for the time is reduced before they start, and the
clock is read between the steps that follow. The costs are rough nanoseconds for a pixel, on one core.
"""

from collections.abc import Collection
from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.resizing import resized_labels, scaled_shape
from fieldwalk.parsing.proposals import detectors, marks
from fieldwalk.parsing.proposals.cues import USUAL

_GRACE = 0.1  # Seconds that are allowed beyond any limit, so that even a limit of 0 gives a usable answer
_MIN_REDUCTION = 2  # With less, blocks of one and of two pixels would make straight lines ragged.
_MAX_PIXELS = 1e12


class Step(NamedTuple):
    """A step's cost for each pixel, and the size beyond which it reduces the picture itself."""

    nanoseconds: float
    max_pixels: float = _MAX_PIXELS


_READING = Step(100)
_CUES = Step(1200, USUAL)
_PLACING_BORDERS = Step(100)  # For each solution
_MARKS = Step(1000, marks.MAX_PIXELS)
_INK = Step(300, 7e5)
_PLANES = Step(1300, USUAL)
RECONSTRUCTING_STEPS = (_READING, _INK, _CUES, _PLANES)


def segmenting_steps(solutions: int) -> list[Step]:
    return [_READING, _CUES, _PLACING_BORDERS._replace(nanoseconds=solutions * _PLACING_BORDERS.nanoseconds)]


def parsing_steps(kinds: Collection[str], solutions: int, threads: int) -> list[Step]:
    """The steps of a parse that looks for `kinds` by its own means. The reading of words can be stopped at once."""
    steps = segmenting_steps(solutions)
    if "curves" in kinds or "points" in kinds:
        steps.append(_MARKS)
    if "faces" in kinds:
        steps.append(Step(detectors.cascade_nanoseconds(threads), detectors.MAX_CASCADE_PIXELS))
    return steps


def affordable_pixels(run: Run, steps: Collection[Step]) -> float:
    """The size of the largest picture for whose `steps` there is time."""
    if run.time_limit == inf:
        return inf
    sizes = sorted({0, _MAX_PIXELS, *(step.max_pixels for step in steps)})
    seconds = [sum(step.nanoseconds * min(size, step.max_pixels) for step in steps) / 1e9 for size in sizes]
    return float(np.interp(run.time_limit + _GRACE, seconds, sizes))


def within(max_pixels: float, values: Array, valid: Array) -> tuple[Array, Array]:
    """A picture with channels last and its valid pixels: as they are, or as block means if they are too many.

    The blocks are those that `resized_labels` enlarges a pixel to. A block is valid if any of its pixels is.
    """
    if valid.size <= max_pixels:
        return values, valid
    shape = scaled_shape(valid.shape, min((max_pixels / valid.size) ** 0.5, 1 / _MIN_REDUCTION))
    row_starts, column_starts = (_block_starts(*sizes) for sizes in zip(shape, valid.shape))
    sums = np.empty((*shape, values.shape[-1]))
    counts = np.empty(shape)
    # Floats are summed at double precision, because a filler value may be near the largest float32, and wide
    # integers because they may have a large offset.
    dtype = float if values.dtype.kind == "f" or values.itemsize > 2 else np.float32
    bands = zip(np.split(values, row_starts[1:]), np.split(valid, row_starts[1:]))
    with np.errstate(invalid="ignore", over="ignore"):  # The caller refuses infinities.
        for row, (band, has_data) in enumerate(bands):
            if not has_data.all():
                band = band.copy()
                band[~has_data] = 0
            sums[row] = np.add.reduceat(band.sum(axis=0, dtype=dtype), column_starts)
            counts[row] = np.add.reduceat(has_data.sum(axis=0), column_starts)
    return sums / counts.clip(1)[..., None], counts > 0


def _block_starts(blocks: int, size: int) -> Array:
    block_of_pixel = resized_labels(np.arange(blocks)[:, None], (size, 1))[:, 0]
    return block_of_pixel.searchsorted(np.arange(blocks))
