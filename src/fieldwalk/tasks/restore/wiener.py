"""The local Wiener filter (Lee, 1980): a cheap estimate that needs no levels.

With m and v the mean and the variance of the known pixels in a window, the estimate is x = m + g · (y − m), with
the gain g = max(1 − σ² / v, 0).
"""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.workers import WorkerPool

_RADIUS = 2  # A larger window removes more noise from flat areas, and leaves a wider noisy band along edges.


def wiener_filter(planes: Array, known: Array, sigmas: Array, pool: WorkerPool) -> tuple[Array, Array]:
    """The filtered planes, and each pixel's leverage ∂x / ∂y.

    Unknown pixels must hold 0. They get their window's mean, or NaN if it has no known pixel.
    """
    estimates = np.empty_like(planes)
    leverages = np.empty_like(planes)
    known = np.ascontiguousarray(known)

    def filter_plane(plane: int) -> None:
        sums = np.zeros((3, planes.shape[2] + 2 * _RADIUS))
        _filter(planes[plane], known, float(sigmas[plane]) ** 2, sums, estimates[plane], leverages[plane])

    pool.map(filter_plane, range(len(planes)))
    return estimates, leverages


@kernel
def _filter(plane: Array, known: Array, noise_variance: float, sums: Array, estimates: Array, leverages: Array) -> None:
    """`sums` starts at 0. For each column, with a margin, it holds the window's count, sum and sum of squares."""
    height, width = plane.shape
    counts = sums[0]
    totals = sums[1]
    squares = sums[2]
    for y in range(-_RADIUS, height):
        for row, sign in ((y + _RADIUS, 1.0), (y - _RADIUS - 1, -1.0)):
            if 0 <= row < height:
                for x in range(width):
                    value = np.float64(plane[row, x])
                    counts[x + _RADIUS] += sign * known[row, x]
                    totals[x + _RADIUS] += sign * value
                    squares[x + _RADIUS] += sign * value * value
        if y < 0:
            continue
        for x in range(width):
            count = 0.0
            total = 0.0
            square = 0.0
            for step in range(2 * _RADIUS + 1):
                count += counts[x + step]
                total += totals[x + step]
                square += squares[x + step]
            share = 1 / count if count else np.nan
            mean = total * share
            variance = square * share - mean * mean
            deviation = plane[y, x] - mean
            is_busy = variance > noise_variance and known[y, x]
            precision = 1 / variance if is_busy else 0.0
            gain = 1 - noise_variance * precision if is_busy else 0.0
            estimates[y, x] = mean + gain * deviation
            # y acts on x directly, through m, and through v.
            leverages[y, x] = gain + (1 - gain) * share * (1 + 2 * deviation * deviation * precision)
