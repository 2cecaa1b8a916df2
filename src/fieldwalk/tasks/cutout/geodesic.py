"""Geodesic distances on a grid, by raster scans (Toivanen, Pattern Recognition Letters 1996)."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.tasks.cutout.lattice import Lattice

_MAX_ROUNDS = 8  # Each lets a path turn back twice more.
_SETTLED_RATIO = 0.7  # The scans end with a round that brings no distance below this share of what it was.


@inline
def _relax(distances: Array, sources: Array, lengths: Array, strides: Array, toll: float, site: int, sign: int) -> bool:
    """Reach `site` from its earlier neighbours if `sign` is −1, or its later ones. True if that is much shorter."""
    before = distances[site]
    best = before
    nearest = site
    for axis in range(3):
        neighbour = site + sign * strides[axis]
        distance = distances[neighbour] + (lengths[axis, min(site, neighbour)] + toll)
        if distance < best:
            best = distance
            nearest = neighbour
    distances[site] = best
    sources[site] = sources[nearest]
    return best < _SETTLED_RATIO * before


@kernel
def _scan(distances: Array, sources: Array, lengths: Array, strides: Array, tolls: Array) -> bool:
    """One scan forward and one backward. True if some distance fell by much."""
    first = strides[0]
    last = len(distances) - first - 1
    has_fallen = False
    for site in range(first, last + 1):
        has_fallen |= _relax(distances, sources, lengths, strides, tolls[site], site, -1)
    for site in range(last, first - 1, -1):
        has_fallen |= _relax(distances, sources, lengths, strides, tolls[site], site, 1)
    return has_fallen


def nearest_seeds(lengths: Lattice, seeds: Array, tolls: Array | None = None) -> tuple[Array, Array]:
    """Each site's distance from the nearest site at which `seeds` is not negative, and the entry of `seeds` there.

    A step costs its edge's length, plus the toll of the site that it enters. Paths that wind more often than the scans
    follow are missed, so a distance may be a little long.
    """
    sources = lengths.flat(seeds.astype(np.int16), -1)
    distances = np.where(sources >= 0, np.float32(0), np.float32(np.inf))
    flat_tolls = np.zeros_like(distances) if tolls is None else lengths.flat(tolls.astype(np.float32))
    for _ in range(_MAX_ROUNDS):
        if not _scan(distances, sources, lengths.edges, lengths.strides, flat_tolls):
            break
    return lengths.shaped(distances), lengths.shaped(sources)


def distances_from(lengths: Lattice, seeds: Array, tolls: Array | None = None) -> Array:
    """Each site's distance from the sites at which `seeds` is True."""
    return nearest_seeds(lengths, seeds.astype(np.int16) - 1, tolls)[0]
