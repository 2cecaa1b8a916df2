"""Gaussian filtering on a grid, one axis at a time, with zeros beyond the edges."""

from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np

from fieldwalk.compute.aliases import Array, Buffer, Lanes
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import WIDTH, lane_numbers
from fieldwalk.compute.memory import aligned_zeros, buffer, load_where, prefetch, store_where
from fieldwalk.compute.workers import WorkerPool, pieces

TRUNCATION = 3.5  # Standard deviations. The tails beyond hold under a thousandth of the mass.
INTERIOR_STEP = 4 * WIDTH  # Four independent sums hide the latency of an addition.
LOOKAHEAD = 1024  # Values to prefetch ahead, since the taps read more streams than the processor follows.
VALUES_PER_TASK = 2**18  # Enough to be worth waking a thread for.


@inline
def _load_between(source: Array, index: int, low: int, high: int) -> Lanes:
    """`source[index : index + 16]`, with zeros outside `low:high`."""
    first = min(max(low - index, 0), WIDTH)
    end = min(max(high - index, 0), WIDTH)
    return load_where(source, index, (lane_numbers() >= first) & (lane_numbers() < end))


@inline
def _convolve_interior(source: Array, index: int, taps: Array, stride: int, out: Buffer) -> None:
    """Convolve four vectors from `index`, all of whose taps lie inside the grid."""
    centre = buffer(source, index)
    for vector in range(INTERIOR_STEP // WIDTH):
        prefetch(buffer(source, index + (len(taps) - 1) * stride + LOOKAHEAD) + vector)
        prefetch(out + (LOOKAHEAD // WIDTH + vector))
    first = centre[0] * taps[0]
    second = centre[1] * taps[0]
    third = centre[2] * taps[0]
    fourth = centre[3] * taps[0]
    for tap in range(1, len(taps)):
        before = buffer(source, index - tap * stride)
        after = buffer(source, index + tap * stride)
        first += (before[0] + after[0]) * taps[tap]
        second += (before[1] + after[1]) * taps[tap]
        third += (before[2] + after[2]) * taps[tap]
        fourth += (before[3] + after[3]) * taps[tap]
    out[0] = first
    out[1] = second
    out[2] = third
    out[3] = fourth


@kernel
def _convolve(source: Array, taps: Array, stride: int, period: int, start: int, stop: int, target: Array) -> None:
    """Set target[i] = Σₜ taps[|t|] source[i + t stride] for i in `start:stop`, within each run of `period` values."""
    reach = (len(taps) - 1) * stride
    for low in range(start - start % period, stop, period):
        high = low + period
        index = max(low, start)
        end = min(high, stop)
        while index < end:
            if low + reach <= index and index + INTERIOR_STEP <= min(high - reach, end):
                _convolve_interior(source, index, taps, stride, buffer(target, index))
                index += INTERIOR_STEP
                continue
            total = _load_between(source, index, low, high) * taps[0]
            for tap in range(1, len(taps)):
                before = _load_between(source, index - tap * stride, low, high)
                after = _load_between(source, index + tap * stride, low, high)
                total += (before + after) * taps[tap]
            store_where(target, index, lane_numbers() < min(end - index, WIDTH), total)
            index += WIDTH


class SeparableGaussian:
    """The filter outᵢ = Σⱼ exp(−‖(pᵢ − pⱼ) / sigmas‖² / 2) valuesⱼ over the positions p of a grid."""

    def __init__(self, shape: Sequence[int], sigmas: Sequence[float], pool: WorkerPool) -> None:
        self._pool = pool
        self._workspace = np.empty(0, np.float32)
        self._passes = []
        for axis, sigma in enumerate(sigmas):
            radius = int(min(TRUNCATION * sigma, shape[axis] - 1))
            if radius > 0:
                taps = np.exp(-0.5 * (np.arange(radius + 1) / sigma) ** 2).astype(np.float32)
                self._passes.append((taps, prod(shape[axis + 1 :]), prod(shape[axis:])))
        if len(self._passes) % 2:  # Passes go to the workspace and back, so an odd number needs a copy.
            self._passes.append((np.ones(1, np.float32), 1, prod(shape)))

    def filter_in_place(self, values: Array) -> None:
        """Filter a C-ordered float32 array (pixels, channels)."""
        channels = values.shape[1]
        if len(self._workspace) != values.size:
            self._workspace = aligned_zeros(values.size)

        def convolve(source: Array, taps: Array, stride: int, period: int, target: Array, task: slice) -> None:
            _convolve(source, taps, stride * channels, period * channels, task.start, task.stop, target)

        source = values.reshape(-1)
        target = self._workspace
        tasks = pieces(values.size, VALUES_PER_TASK)
        for taps, stride, period in self._passes:
            self._pool.map(partial(convolve, source, taps, stride, period, target), tasks)
            source, target = target, source
