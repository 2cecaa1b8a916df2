"""Region competition for a raster: it moves borders onto the exact pixels, in two or three dimensions."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.imaging.neighbours import forward_offsets
from fieldwalk.parsing.rasters.likelihood import AREA, TOTALS, RasterPrices, noise_variance, scatter
from fieldwalk.parsing.rasters.merging import Merged

_SWEEPS = 4
_STIFFNESS = 2.0  # Nats for a pixel of straight border. That is about 0.8 for each of eight neighbours.


class _Rivals(NamedTuple):
    """Each atom's region; and each region's mean, its precision and log determinant, and its votes at one pixel."""

    owners: Array
    means: Array
    precisions: Array
    determinants: Array
    votes: Array


@inline
def _likeliest(rivals: _Rivals, value: Array, atoms: Array, pixel: int, steps: Array, weights: Array) -> int:
    """An atom beside `pixel` whose region suits it best. That is its own, if its own region does."""
    for i in range(len(steps)):
        if atoms[pixel + steps[i]] >= 0:
            rivals.votes[rivals.owners[atoms[pixel + steps[i]]]] += weights[i]
    least = np.inf
    best = atoms[pixel]
    for step in steps:
        atom = atoms[pixel + step]
        if atom >= 0 and rivals.votes[rivals.owners[atom]]:
            region = rivals.owners[atom]
            squares = 0.0
            for i in range(len(value)):
                squares += (value[i] - rivals.means[region, i]) ** 2
            cost = (squares * rivals.precisions[region] + rivals.determinants[region]) / 2 - rivals.votes[region]
            rivals.votes[region] = 0
            if cost < least:
                least = cost
                best = atom
    return atoms[pixel] if rivals.owners[best] == rivals.owners[atoms[pixel]] else best


@kernel
def _compete(
    prices: RasterPrices,
    sums: Array,
    rivals: _Rivals,
    values: Array,
    atoms: Array,
    steps: Array,
    weights: Array,
    waiting: Array,
) -> None:
    """Iterated conditional modes, on a flat map with a margin of −1. `steps` lead to a pixel's neighbours.

    A pixel is `waiting` until it is seen, and again once a neighbour has moved.
    """
    count = values.shape[1]
    for region in range(len(sums)):
        variance = noise_variance(prices, sums[region, AREA], scatter(sums[region]))
        # One pixel is judged by its own variance, whatever it shares with its neighbours.
        variance *= prices.values_per_pixel / count
        rivals.precisions[region] = 1 / variance
        rivals.determinants[region] = count * log(variance)

    for sweep in range(_SWEEPS):
        for index in range(len(atoms)):
            pixel = len(atoms) - 1 - index if sweep % 2 else index
            own = atoms[pixel]
            if own < 0 or not waiting[pixel]:
                continue
            waiting[pixel] = False
            is_inner = True
            for step in steps:
                is_inner &= (atoms[pixel + step] == own) | (atoms[pixel + step] < 0)
            if not is_inner:
                atoms[pixel] = _likeliest(rivals, values[pixel], atoms, pixel, steps, weights)
            if atoms[pixel] != own:
                for step in steps:
                    waiting[pixel + step] = True


def competed(components: Array, atoms: Array, regions: Merged, prices: RasterPrices, spacing: Sequence[float]) -> Array:
    """The map of `atoms`, once each pixel on a border of their `regions` has joined the likeliest around it."""
    ndim = atoms.ndim
    offsets = np.array([offset for offset in forward_offsets(ndim, range(ndim)) if np.count_nonzero(offset) <= 2])
    distances = np.linalg.norm(offsets * np.array(spacing), axis=1)
    nearest_first = np.argsort(distances, kind="stable")
    offsets = offsets[nearest_first]
    weights = 1 / distances[nearest_first]
    weights *= _STIFFNESS / (weights @ abs(offsets)).max()
    padded = np.pad(np.ascontiguousarray(atoms, np.int32), 1, constant_values=-1)
    steps = np.outer(offsets @ padded.strides // padded.itemsize, [1, -1]).ravel()
    values = np.pad(np.ascontiguousarray(components), [(1, 1)] * ndim + [(0, 0)]).reshape(padded.size, -1)
    sums = regions.graph.sums
    means = np.ascontiguousarray(sums[:, TOTALS:] / sums[:, [AREA]], np.float32)
    rivals = _Rivals(regions.regions, means, *np.zeros((3, len(sums))))
    _compete(prices, sums, rivals, values, padded.ravel(), steps, weights.repeat(2), np.ones(padded.size, bool))
    return padded[(slice(1, -1),) * ndim]
