"""How the kernels of `stereo` see a picture: as maps with padded rows, which they work through in bands.

Every map of one picture has the same shape, so one flat index serves them all. The padding lets a vector be read a
little way outside the picture, and holds a mark for "nothing here".
"""

from collections.abc import Callable
from math import ceil
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.codegen import WIDTH
from fieldwalk.compute.jit import inline
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import pieces
from fieldwalk.tasks.deadline import check_time

PAD = 2 * WIDTH
"""The columns of padding before each row. There are at least as many after it."""
TILE_ROWS = 16
TILE_COLUMNS = 2 * WIDTH
NO_DISPARITY = -(2**15)
"""In an int16 map. In a float32 one it is just as far from any surface."""
MAX_DISPARITY = 2**14 - 1

_MIN_BAND_PIXELS = 2**14  # Fewer are not worth a task of their own.
_MAX_BAND_PIXELS = 2**18  # So that the clock and Ctrl-C are seen often
_BANDS_PER_THREAD = 3


def padded_width(width: int) -> int:
    return PAD + TILE_COLUMNS * ceil(width / TILE_COLUMNS) + PAD


def new_map(shape: tuple[int, ...], dtype: Any, padding: float) -> Array:
    """A map for a picture of `shape`, in which only the padding is set."""
    height, width = shape
    array = np.empty((height, padded_width(width)), dtype)
    array[:, :PAD] = padding
    array[:, PAD + width :] = padding
    return array


def unpadded(array: Array, width: int) -> Array:
    """A view of the picture's own part of a map."""
    return array[..., PAD : PAD + width]


@inline
def flat_index(array: Array, y: int, x: int) -> int:
    """Of pixel (y, x) in a map."""
    return y * array.shape[-1] + PAD + x


@inline
def clamp(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)


def in_bands(run: Run, shape: tuple[int, ...], kernel: Callable[..., None], *arguments: Any, scratch: int = 0) -> None:
    """Call `kernel(first_row, stop_row, width, *arguments)` on bands of whole tiles, or raise `OutOfTime`.

    With `scratch`, a float32 workspace of that length follows the arguments. No result may depend on the bands.
    """
    height, width = shape
    pixels = min(max(height * width / (_BANDS_PER_THREAD * run.pool.threads), _MIN_BAND_PIXELS), _MAX_BAND_PIXELS)

    def work(rows: slice) -> None:
        if not run.overdue():
            workspace = (np.empty(scratch, np.float32),) if scratch else ()
            kernel(rows.start, rows.stop, width, *arguments, *workspace)

    run.pool.map(work, pieces(height, TILE_ROWS * ceil(pixels / width / TILE_ROWS)))
    check_time(run)
