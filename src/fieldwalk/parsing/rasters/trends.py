"""Regions whose mean changes linearly with position, as under uneven light or a bias field.

Regions of one mean cut a ramp into strips. Neighbours are joined wherever one plane has less energy than they have
apart. The slope along each axis costs as much to state as a region does.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.imaging.pictures import totals
from fieldwalk.imaging.tiling import Window
from fieldwalk.parsing.rasters.likelihood import AREA, TOTALS, RasterPrices, misfit, scatter
from fieldwalk.parsing.rasters.merging import Adjacency, connected
from fieldwalk.parsing.rasters.steps import Pixels

_MIN_SPREAD = 1e-3  # Square pixels. It gives a region that is one pixel wide no slope across it.


class Moments(NamedTuple):
    """What a plane is fitted to, for each of some regions."""

    sums: Array
    """As in `likelihood`."""
    products: Array
    """For each axis: the weighted sums of its coordinate times 1, times each coordinate, and times each component."""

    def grouped(self, groups: Array) -> "Moments":
        count = groups.max() + 1
        products = totals(groups, self.products.reshape(len(groups), -1), count)
        return Moments(totals(groups, self.sums, count), products.reshape(count, *self.products.shape[1:]))

    def joined(self, first: Array, second: Array) -> "Moments":
        return Moments(*(part[first] + part[second] for part in self))


@kernel
def _accumulate(positions: Array, values: Array, weights: Array, regions: Array, products: Array) -> None:
    ndim = len(positions)
    for pixel in range(len(regions)):
        region = regions[pixel]
        for axis in range(ndim if region >= 0 else 0):
            weighted = weights[pixel] * positions[axis, pixel]
            products[region, axis, 0] += weighted
            for other in range(ndim):
                products[region, axis, 1 + other] += weighted * positions[other, pixel]
            for component in range(values.shape[1]):
                products[region, axis, 1 + ndim + component] += weighted * values[pixel, component]


def position_products(tile: Pixels, labels: Array, window: Window) -> Array:
    """The `products` of each region of a tile, which is that `window` of the raster. −1 is no region."""
    ndim = labels.ndim
    values = tile.components.reshape(labels.size, -1)
    positions = np.mgrid[window].reshape(ndim, -1).astype(float)
    products = np.zeros((labels.max() + 1, ndim, 1 + ndim + values.shape[1]))
    _accumulate(positions, values, tile.weights.ravel(), labels.ravel(), products)
    return products


@kernel
def _misfits(prices: RasterPrices, sums: Array, explained: Array, misfits: Array) -> None:
    for region in range(len(sums)):
        squares = scatter(sums[region])
        misfits[0, region] = misfit(prices, sums[region, AREA], squares)
        misfits[1, region] = misfit(prices, sums[region, AREA], max(squares - explained[region], 0.0))


def energies(moments: Moments, prices: RasterPrices) -> tuple[Array, Array]:
    """What each region pays with one mean, and with a plane, but for its borders."""
    sums, products = moments
    ndim = products.shape[1]
    areas = sums[:, AREA]
    means = np.hstack([products[..., 0], sums[:, TOTALS:]]) / areas[:, None]
    centred = products[..., 1:] - products[..., :1] * means[:, None]
    spreads = centred[..., :ndim] + _MIN_SPREAD * areas[:, None, None] * np.eye(ndim)
    covariances = centred[..., ndim:]
    slopes = np.linalg.inv(spreads) @ covariances
    misfits = np.empty((2, len(sums)))
    _misfits(prices, sums, np.einsum("rac,rac->r", slopes, covariances), misfits)
    stating = prices.region + prices.log_area * np.log1p(areas)
    return misfits[0] + stating, misfits[1] + (1 + ndim) * stating


def joined_by_planes(graph: Adjacency, products: Array, prices: RasterPrices, is_late: Callable[[], bool]) -> Array:
    """What each region becomes, numbered from 0. In each round, disjoint pairs are joined, the most gainful first."""
    moments = Moments(graph.sums.copy(), products.copy())
    count = len(products)
    owners = np.arange(count)
    pairs = graph.pairs.astype(np.int64)
    lengths = graph.lengths
    own = np.minimum(*energies(moments, prices))
    changed = np.ones(count, bool)
    gains = np.zeros(len(pairs))
    while not is_late():
        stale = changed[pairs].any(axis=1)
        first, second = np.sort(owners[pairs[stale]], axis=1).T
        apart = first != second
        codes, border = np.unique((first * count + second)[apart], return_inverse=True)
        first, second = np.divmod(codes, count)
        shared = np.bincount(border, lengths[stale][apart])
        together = energies(moments.joined(first, second), prices)[1]
        pairs = np.vstack([pairs[~stale], np.column_stack([first, second])])
        lengths = np.append(lengths[~stale], shared)
        gains = np.append(gains[~stale], own[first] + own[second] + prices.border * shared - together)

        gainful = np.flatnonzero(gains > 0)
        if not len(gainful):
            break
        changed[:] = False
        for kept, gone in pairs[gainful[np.argsort(-gains[gainful], kind="stable")]].tolist():
            if not (changed[kept] or changed[gone]):
                changed[kept] = changed[gone] = True
                owners[gone] = kept
                for part in moments:
                    part[kept] += part[gone]
        own[changed] = np.minimum(*energies(Moments(*(part[changed] for part in moments)), prices))
    return connected(count, np.column_stack([np.arange(count), owners]).astype(np.int32), np.ones(count, bool))
