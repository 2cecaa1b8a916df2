"""Gaussian filtering in many dimensions, in time linear in the number of points.

Each point's value is splatted to the corners of its simplex, the vertices are blurred along each direction of the
lattice, and each point slices its result from the same corners.

The points are cut into blocks that depend only on how many there are. Each block splats to its own copies of the
vertices, and the copies are summed in order, so the result is the same on any number of threads.

References
----------
A. Adams, J. Baek and M. A. Davis, "Fast high-dimensional filtering using the permutohedral lattice", 2010.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from functools import partial
from math import pi
from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.lanes import WIDTH
from fieldwalk.compute.memory import aligned_zeros
from fieldwalk.compute.workers import WorkerPool, pieces
from fieldwalk.models.checks import check_memory
from fieldwalk.solvers.dense.key_table import ABSENT, KeyTable
from fieldwalk.solvers.dense.simplices import MAX_FEATURE, close_gaps, key_steps, lattice_basis, locate
from fieldwalk.solvers.dense.splatting import ONE_CHANNEL, SIXTEEN_CHANNELS, FilterKernels

MIN_BLOCK = 2**15  # Points. Smaller blocks would spend their time on copies of the same vertices.
MAX_BLOCKS = 16
POINTS_PER_SEARCH = 2**13  # Their keys stay in the second-level cache between being made and being looked up.
ROWS_PER_CALL = 2**18  # Some milliseconds, after which Python can see Ctrl-C.
VERTICES_PER_TASK = 2**15  # Enough to be worth waking a thread for.
ROW_BYTES = 4 * WIDTH  # A vertex holds sixteen channels.


@kernel
def _link(following: Array, start: int, neighbours: Array) -> None:
    """Record the vertices that follow those from `start` in one direction, and that these come before them."""
    missing = len(neighbours) - 1
    for offset in range(len(following)):
        after = missing if following[offset] == ABSENT else following[offset]
        neighbours[start + offset, 1] = after
        neighbours[after, 0] = start + offset


class _Block(NamedTuple):
    points: slice
    vertices: Array
    """The vertex of the lattice that each of the block's copies stands for."""
    copies: Array


class PermutohedralLattice:
    """A filter that approximates outᵢ = Σⱼ exp(−‖fᵢ − fⱼ‖² / 2) valuesⱼ, with j = i included.

    Only vertices next to a point exist, so the sums fall short where points are sparse, and more so in more
    dimensions. Divide by the filtered ones to get a weighted mean. One lattice runs one `filter` at a time.

    Parameters
    ----------
    features : (points, d) array
        Already divided by their standard deviations. A point with a feature that is NaN or infinite takes no part.
        The transpose of a C-ordered float64 array is used without a copy.
    pool : WorkerPool
        The threads that build the lattice and filter with it.
    reserved_bytes : float
        The caller's own memory, which counts when deciding whether the lattice fits.

    Attributes
    ----------
    present : (points,) bool array
        The points that take part.
    vertex_count : int
    """

    def __init__(self, features: Array, pool: WorkerPool, reserved_bytes: float = 0) -> None:
        points, dimensions = features.shape
        self._pool = pool
        self._job = f"a lattice of {points:,} points in {dimensions} dimensions"
        self._bytes = reserved_bytes + self.least_bytes(points, dimensions)
        self._check_bytes(0)

        features, self.present, ranges = _finite_features(features)
        basis = lattice_basis(dimensions)
        steps = key_steps(basis, ranges)
        # The blur multiplies mass by 2^(d+1) and a vertex stands for a volume of 1 / det; a Gaussian's is (2π)^(d/2).
        self._gain = float((2 * pi) ** (dimensions / 2) * abs(np.linalg.det(basis)) / 2 ** (dimensions + 1))

        self._corners = np.empty((points, dimensions + 1), np.int32)
        self._weights = np.empty((points, dimensions + 1), np.float32)
        spans = _block_spans(points)
        block_keys = self._map(partial(self._number_corners, features, basis, steps, len(spans)), spans)
        self._join_blocks(spans, block_keys, steps)

    @staticmethod
    def least_bytes(points: int, dimensions: int) -> int:
        """The memory for two copies of the features, the corners and the weights. The vertices come on top."""
        return points * (2 * 8 * dimensions + 8 * (dimensions + 1))

    def filter(self, values: Array, out: Array | None = None) -> Array:
        """Filter `values` (points, channels), giving float32, and 0 at the points that take no part.

        `out`, if given, is a C-ordered float32 array of the same shape, and may be `values` itself.
        """
        values = np.require(values, np.float32, ["C", "W"])
        if values.ndim != 2 or len(values) != len(self.present):
            raise ValueError(f"values must have shape ({len(self.present)}, channels), not {values.shape}")
        if out is None:
            out = np.empty_like(values)
        if out.shape != values.shape or out.dtype != np.float32 or not out.flags.carray:
            raise ValueError(f"out must be a writable C-ordered float32 array of shape {values.shape}")
        kernels = ONE_CHANNEL if values.shape[1] == 1 else SIXTEEN_CHANNELS
        for channel in range(0, values.shape[1], kernels.width):
            self._map(partial(self._splat_block, kernels, values, channel), self._blocks)
            blurred = self._blur_vertices(kernels)
            self._map(partial(self._slice_block, kernels, blurred, channel, out), self._blocks)
        return out

    def _check_bytes(self, extra: int) -> None:
        check_memory(self._bytes + extra, self._job)

    def _map(self, function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        """`pool.map` for functions that use `_calls`, whose unfinished results must not be used."""
        results = self._pool.map(function, items)
        if self._pool.abandoned:
            raise CancelledError(f"{self._job} was abandoned")
        return results

    def _calls(self, span: slice, size: int) -> Iterator[slice]:
        """`span` in slices of at most `size`, ending early if another thread has been interrupted."""
        for start in range(span.start, span.stop, size):
            if self._pool.abandoned:
                return
            yield slice(start, min(start + size, span.stop))

    def _number_corners(self, features: Array, basis: Array, steps: Array, blocks: int, span: slice) -> Array:
        """Fill in one block's corners and weights, and return the keys of the vertices that it touches."""
        corners, words = steps.shape
        table = KeyTable(words, (span.stop - span.start) // 2 + 1, lambda size: self._check_bytes(blocks * size))
        workspace = np.empty((POINTS_PER_SEARCH, corners, words), np.int64)
        for piece in self._calls(span, POINTS_PER_SEARCH):
            keys = workspace[: piece.stop - piece.start]
            locate(features, piece.start, basis, steps, keys, self._weights[piece])
            present = self.present[piece]
            if present.all():
                table.add(keys.reshape(-1, words), self._corners[piece].reshape(-1))
                continue
            numbers = np.empty((np.count_nonzero(present), corners), np.int32)
            table.add(keys[present].reshape(-1, words), numbers.reshape(-1))
            self._corners[piece] = ABSENT
            self._corners[piece][present] = numbers
        return table.keys

    def _join_blocks(self, spans: list[slice], block_keys: list[Array], steps: Array) -> None:
        """Number the vertices of the whole lattice, and find their neighbours."""
        directions, words = steps.shape
        copy_count = sum(len(keys) for keys in block_keys)
        self._bytes += copy_count * (8 * words + 4 + ROW_BYTES)
        table = KeyTable(words, copy_count + 1, self._check_bytes)
        block_vertices = [np.empty(len(keys), np.int32) for keys in block_keys]
        for keys, vertices in zip(block_keys, block_vertices):
            table.add(keys, vertices)
        self.vertex_count = count = table.count
        self._check_bytes(table.slots.nbytes + count * (8 * words + 8 * directions + 2 * ROW_BYTES))

        # A missing neighbour is an extra vertex at the end, which always holds zeros.
        self._neighbours = np.full((directions, count + 1, 2), count, np.int32)
        self._tasks = pieces(count, VERTICES_PER_TASK)

        def link(direction: int) -> None:
            for piece in self._calls(slice(0, count), POINTS_PER_SEARCH):
                following = table.find(table.keys[piece] + steps[direction])
                _link(following, piece.start, self._neighbours[direction])

        self._map(link, list(range(directions)))
        self._rows = aligned_zeros((2, (count + 1) * WIDTH))
        self._blocks = [
            _Block(span, vertices, aligned_zeros(len(vertices) * WIDTH))
            for span, vertices in zip(spans, block_vertices)
        ]

    def _splat_block(self, kernels: FilterKernels, values: Array, channel: int, block: _Block) -> None:
        block.copies[: len(block.vertices) * kernels.width] = 0
        for piece in self._calls(block.points, ROWS_PER_CALL):
            kernels.splat(values[piece], channel, self._corners[piece], self._weights[piece], block.copies)

    def _blur_vertices(self, kernels: FilterKernels) -> Array:
        """Sum the blocks' copies, and blur along each direction in turn."""
        source, target = self._rows[:, : (self.vertex_count + 1) * kernels.width]
        source[:] = 0
        target[-kernels.width :] = 0  # The missing neighbour.
        for block in self._blocks:
            for piece in pieces(len(block.vertices), ROWS_PER_CALL):
                kernels.add_copies(block.copies[piece.start * kernels.width :], block.vertices[piece], source)

        def blur(source: Array, neighbours: Array, target: Array, task: slice) -> None:
            kernels.blur(source, neighbours, task.start, task.stop, target)

        for neighbours in self._neighbours:
            self._pool.map(partial(blur, source, neighbours, target), self._tasks)
            source, target = target, source
        return source

    def _slice_block(self, kernels: FilterKernels, blurred: Array, channel: int, out: Array, block: _Block) -> None:
        for piece in pieces(len(block.vertices), ROWS_PER_CALL):
            kernels.take_copies(blurred, block.vertices[piece], self._gain, block.copies[piece.start * kernels.width :])
        for piece in self._calls(block.points, ROWS_PER_CALL):
            kernels.slice(block.copies, self._corners[piece], self._weights[piece], channel, out[piece])


def _block_spans(points: int) -> list[slice]:
    """Equal blocks. Their number is a power of two, which shares evenly among the usual numbers of threads."""
    blocks = 1
    while blocks < MAX_BLOCKS and 2 * blocks * MIN_BLOCK <= points:
        blocks *= 2
    return pieces(points, max(1, -(-points // blocks)))


def _finite_features(features: Array) -> tuple[Array, Array, Array]:
    """Features as finite float64 (d, points) within `MAX_FEATURE`, the points that are present, and the ranges."""
    planes = np.require(features.T, np.float64, ["C", "W"])
    present = np.ones(len(features), bool)
    lowest = planes.min(axis=1, initial=0)
    highest = planes.max(axis=1, initial=0)
    if lowest.min() >= -MAX_FEATURE and highest.max() <= MAX_FEATURE:  # False if any is NaN.
        return planes, present, highest - lowest
    for plane in planes:
        present &= np.isfinite(plane)
    planes = np.where(present, planes, 0)
    for plane in planes:
        if np.abs(plane).max() > MAX_FEATURE:
            plane[:] = close_gaps(plane)
    return planes, present, np.ptp(planes, axis=1)
