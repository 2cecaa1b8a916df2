"""Each pixel's posterior mean or mode, from a short chain on each plane of each tile."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.run import Run
from fieldwalk.imaging.tiling import shape_of, tiles
from fieldwalk.tasks.confidence import local_marginals
from fieldwalk.tasks.deadline import check_time
from fieldwalk.tasks.restore.model import Observation

_TEMPERATURE = 0.5  # Below 1, which sharpens the posterior a little
_SWEEPS = 12  # More leave less sampling noise in the means, and take longer.
_TILE_SIDE = 192  # Small tiles bound the memory, and each needs only the levels that occur in it.
_HALO = 8  # The pixels of context round a tile, which hide its seams
_LEVEL_MARGIN = 1  # The levels that a tile has beyond those next to its darkest and its brightest value


def estimate_by_tiles(observation: Observation, *, use_mode: bool, run: Run) -> tuple[Array, Array]:
    """The estimated planes in fractional levels, and each pixel's leverage. It may raise `OutOfTime`.

    The leverage of an observation y on its posterior mean is ∂ mean / ∂y = variance / (temperature · σ²).
    """
    estimates = observation.pilot.copy()
    variances = np.zeros_like(estimates)
    all_tiles = tiles(observation.valid.shape, side=_TILE_SIDE, halo=_HALO)
    generators = run.random.spawn(len(all_tiles))
    threads_per_tile = max(run.pool.threads // len(all_tiles), 1)

    def estimate_tile(number: int) -> None:
        run.report("restoring", number / len(all_tiles))
        tile = all_tiles[number]
        if not observation.valid[tile.core].any():
            return
        part = observation.crop(tile.window)
        tile_estimates = np.empty(shape_of(tile.core), np.float32)
        tile_variances = np.empty_like(tile_estimates)
        for plane in range(len(estimates)):
            check_time(run)
            marginals, first_level = _plane_marginals(part, plane, generators[number], threads_per_tile)
            _summarise(np.ascontiguousarray(marginals[tile.inner]), use_mode, tile_estimates, tile_variances)
            estimates[plane][tile.core] = tile_estimates + first_level
            variances[plane][tile.core] = tile_variances

    run.pool.map(estimate_tile, range(len(all_tiles)))
    return estimates, variances / (np.float32(_TEMPERATURE) * observation.sigmas[:, None, None] ** 2)


def _plane_marginals(part: Observation, plane: int, random: np.random.Generator, threads: int) -> tuple[Array, int]:
    """One plane's marginals (rows, columns, levels) over only the levels that it needs, and the first of those."""
    values = part.values[plane][part.valid]
    level_below = int(values.min())
    level_above = int(values.max()) + 1
    first_level = max(level_below - _LEVEL_MARGIN, 0)
    last_level = min(level_above + _LEVEL_MARGIN, part.n_levels - 1)
    n_levels = last_level - first_level + 1

    only_plane = slice(plane, plane + 1)
    model = part._replace(values=part.values - first_level, n_levels=n_levels).model(only_plane)
    start = np.rint(part.pilot[only_plane] - first_level).clip(0, n_levels - 1)
    marginals = local_marginals(model, start, temperature=_TEMPERATURE, sweeps=_SWEEPS, seed=random, threads=threads)
    return marginals[0], first_level


@kernel
def _summarise(marginals: Array, use_mode: bool, estimates: Array, variances: Array) -> None:
    """Set each pixel's estimate to its mean or modal level, and find its posterior variance."""
    height, width, n_levels = marginals.shape
    for y in range(height):
        for x in range(width):
            probabilities = marginals[y, x]
            total = 0.0
            mean = 0.0
            mean_square = 0.0
            mode = 0
            for level in range(n_levels):
                total += probabilities[level]
                mean += level * probabilities[level]
                mean_square += level * level * probabilities[level]
                mode = level if probabilities[level] > probabilities[mode] else mode
            if total:  # The sum is 1 only to within rounding, or 0 where there is no data.
                mean /= total
                mean_square /= total
            estimates[y, x] = float(mode) if use_mode else mean
            variances[y, x] = max(mean_square - mean * mean, 0.0)
