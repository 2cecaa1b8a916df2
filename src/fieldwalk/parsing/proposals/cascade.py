"""A boosted cascade of local binary patterns, which proposes faces.

Its stages are the ones that come with scikit-image. They are run here because only the first few are wanted: the later
ones reject turned and shaded faces, which the face model can tell from the background for itself.
"""

from functools import cache
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import Image
from skimage import data

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.run import Run

WINDOW = 24
"""The side of the cascade's window, in pixels."""
_MIN_STAGES = 13  # Of 20. A window that passes this many is proposed.
_STRIDE = 2  # Pixels between windows
_GROWTH = 2 ** (1 / 5)  # From one size of window to the next
_OVERHANG = 3  # Pixels by which a window may overhang the picture
_MAX_TURNED_ASPECT = 12  # A longer picture is not turned, since that would make it many times larger.
_CELL = 0.2  # Windows of like size whose centres share a cell of this many sides are one proposal.
_SIZE_CELL = 0.3  # Sizes are alike if their logarithms share a cell of this width.


class View(NamedTuple):
    """The cascade knows only upright faces, and is not symmetric, so it sees a picture in several ways."""

    degrees: float
    mirrored: bool
    min_side: float
    """Of a window, in the picture's pixels."""


VIEWS = (View(0, False, 21), View(0, True, 22.5), View(22, False, 28), View(22, True, 28))


class Stages(NamedTuple):
    """Each weak classifier reads a pattern of 3 × 3 cells, and casts a vote. A stage needs enough votes."""

    cells: Array
    """For each classifier, the x, y, width and height of its top left cell."""
    votes: Array
    """For each classifier, its vote for each of the 256 patterns."""
    ends: Array
    """For each stage, the number of classifiers up to its end."""
    thresholds: Array


@cache
def stages() -> Stages:
    """The cascade, from its file in OpenCV's format."""
    root = ElementTree.parse(data.lbp_frontal_face_cascade_filename())

    def numbers(tag: str, dtype: type) -> Array:
        return np.array([(node.text or "").split() for node in root.iter(tag)], dtype)

    # A node is two unused numbers, a feature's index, and a set of patterns as eight words of 32 bits.
    nodes = numbers("internalNodes", np.int64)
    patterns = np.arange(256)
    in_set = (nodes[:, 3 + patterns // 32] >> patterns % 32) & 1
    votes = np.take_along_axis(numbers("leafValues", np.float32), 1 - in_set, axis=1)
    sizes = [len(stage) for stage in root.iter("weakClassifiers")]
    cells = numbers("rect", np.int64)[nodes[:, 2]]
    return Stages(cells, np.ascontiguousarray(votes), np.cumsum(sizes), numbers("stageThreshold", np.float32).ravel())


@inline
def _row_of_cells(sums: Array, corner: np.uint64, across: np.uint64, down: np.uint64) -> tuple[int, int, int]:
    """The totals of three cells side by side. The indices are unsigned, so that none is tested for being negative."""
    first = sums[corner + down] - sums[corner]
    corner += across
    second = sums[corner + down] - sums[corner]
    corner += across
    third = sums[corner + down] - sums[corner]
    corner += across
    fourth = sums[corner + down] - sums[corner]
    return second - first, third - second, fourth - third


@inline
def _pattern(sums: Array, corner: np.uint64, across: np.uint64, down: np.uint64) -> np.uint64:
    """A bit for each outer cell that is as light as the centre, clockwise from the top left."""
    north_west, north, north_east = _row_of_cells(sums, corner, across, down)
    west, centre, east = _row_of_cells(sums, corner + down, across, down)
    south_west, south, south_east = _row_of_cells(sums, corner + down + down, across, down)
    pattern = 0
    for cell in (north_west, north, north_east, east, south_east, south, south_west, west):
        pattern = 2 * pattern + (cell >= centre)
    return np.uint64(pattern)


@kernel
def _count_stages(sums: Array, width: int, steps: Array, cascade: Stages, passed: Array) -> None:
    """`sums` is a flat summed-area table. `steps` has each classifier's offset, cell width and cell height in it."""
    for row in range(passed.shape[0]):
        for column in range(passed.shape[1]):
            origin = np.uint64(_STRIDE * (row * width + column))
            stage = 0
            total = np.float32(0)
            for weak in range(len(steps)):
                pattern = _pattern(sums, origin + steps[weak, 0], steps[weak, 1], steps[weak, 2])
                total += cascade.votes[weak, pattern]
                if weak + 1 == cascade.ends[stage]:
                    if total < cascade.thresholds[stage]:
                        break
                    stage += 1
                    total = np.float32(0)
            passed[row, column] = stage


def stages_passed(grey: Array) -> Array:
    """How many stages each window of a uint8 picture passes. Their corners are `_STRIDE` apart."""
    cascade = stages()
    sums = np.pad(grey, ((1, 0), (1, 0))).cumsum(axis=1, dtype=np.int32).cumsum(axis=0, dtype=np.int32)
    width = sums.shape[1]
    x, y, cell_width, cell_height = cascade.cells.T
    steps = np.column_stack([y * width + x, cell_width, cell_height * width]).astype(np.uint64)
    passed = np.empty([(size - WINDOW) // _STRIDE + 1 for size in grey.shape], np.int8)
    _count_stages(sums.ravel(), width, steps, cascade, passed)
    return passed


def _search_view(grey: Array, view: View, run: Run) -> Array:
    """A row for each window that passes: its centre's x and y in the picture, its side, and the stages it passed."""
    mirror = -1 if view.mirrored else 1
    turned = Image.fromarray(grey[:, ::mirror]).rotate(view.degrees, Image.Resampling.BILINEAR, expand=True)
    rows, columns = grey.shape
    found = [np.zeros((0, 4))]
    side = view.min_side
    while side * (1 - 2 * _OVERHANG / WINDOW) <= min(rows, columns) and not run.overdue():
        size = [round(length * WINDOW / side) for length in turned.size]
        level = turned.resize((size[0], size[1]), Image.Resampling.BILINEAR, reducing_gap=2)
        passed = stages_passed(np.pad(np.asarray(level), _OVERHANG, "edge"))
        row, column = np.nonzero(passed >= _MIN_STAGES)
        # From the middle of the turned picture, in its own pixels
        across = ((_STRIDE * column + WINDOW / 2 - _OVERHANG) / level.width - 0.5) * turned.width
        down = ((_STRIDE * row + WINDOW / 2 - _OVERHANG) / level.height - 0.5) * turned.height
        offsets = (across + 1j * down) * np.exp(1j * np.radians(view.degrees))
        x = columns / 2 + mirror * offsets.real
        y = rows / 2 + offsets.imag
        inside = (x > 0) & (x < columns) & (y > 0) & (y < rows)
        found.append(np.column_stack([x, y, np.full(len(x), side), passed[row, column]])[inside])
        side *= _GROWTH
    return np.vstack(found)


def search(grey: Array, run: Run) -> Array:
    """Boxes (x0, y0, x1, y1) that may hold a face in a uint8 picture, with the likeliest first."""
    is_sliver = max(grey.shape) > _MAX_TURNED_ASPECT * min(grey.shape)
    views = [view for view in VIEWS if not (view.degrees and is_sliver)]
    windows = np.vstack(run.pool.map(lambda view: _search_view(grey, view, run), views))
    windows = windows[np.argsort(-windows[:, 3], kind="stable")]
    size_cells = np.floor(np.log(windows[:, 2:3]) / _SIZE_CELL)
    place_cells = np.floor(windows[:, :2] / (_CELL * np.exp(_SIZE_CELL * (size_cells + 0.5))))
    _, firsts = np.unique(np.hstack([size_cells, place_cells]), axis=0, return_index=True)
    best = windows[np.sort(firsts)]
    centres = best[:, :2]
    halves = best[:, 2:3] / 2
    return np.hstack([centres - halves, centres + halves])
