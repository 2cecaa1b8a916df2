"""Greedy merging of a raster's regions, from single pixels up, in a time that is nearly linear in their number.

A border's *level* is the scale above which removing it lowers the energy: the rise in the misfit, over what the prior
saves. In each round, two regions merge if the border between them has the lowest level of any that either has.
"""

from collections.abc import Iterator
from math import log
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.random import scalar_uniform
from fieldwalk.imaging.neighbours import axis_pairs
from fieldwalk.imaging.tiling import Window
from fieldwalk.parsing.rasters.likelihood import AREA, SQUARES, TOTALS, RasterPrices, misfit, scatter
from fieldwalk.solvers.union_find import find_root

MAX_GAP = 4
"""Pixels of no-data across which two pixels in a line are still neighbours."""
# A region that is this many times smaller than its first choice joins it unasked, since it hardly moves its mean.
# Otherwise a background with many neighbours would need a round for each.
_SMALLER = 4
_TIE_BREAK = 1e-9  # Random, so that in flat parts many borders are the lowest around them
_NONE = -1
_NO_PAIRS = np.zeros((0, 2), np.int32)
_NO_FLAGS = np.zeros(0, bool)


class Adjacency(NamedTuple):
    """Regions, and the borders between them. A pair may be listed more than once."""

    sums: Array
    pairs: Array
    lengths: Array


class _Workspace(NamedTuple):
    """The first five have an entry for each region, and the last two for each border."""

    parents: Array
    misfits: Array
    choices: Array
    heads: Array
    seen: Array
    following: Array
    levels: Array


def neighbours(valid: Array) -> Iterator[tuple[Window, Window, Array, int, int]]:
    """For each axis and distance: two slices, whether they hold neighbours, the axis and the distance."""
    for axis in range(valid.ndim):
        searching = valid
        for distance in range(1, min(MAX_GAP + 2, valid.shape[axis])):
            here, there = axis_pairs(valid.ndim, axis, distance)
            searching = searching[axis_pairs(valid.ndim, axis)[0]]
            yield here, there, searching & valid[there], axis, distance
            searching = searching & ~valid[there]
            if not searching.any():
                break


def crossings(labels: Array, faces: Array) -> tuple[Array, Array]:
    """The two labels of each pair of neighbours that differ, and their length of border. −1 is no data.

    `faces` has a map for each axis, of the length that counts between each pixel and the next.
    """
    pairs = [np.zeros((0, 2), np.int32)]
    lengths = [np.zeros(0)]
    for here, there, linked, axis, distance in neighbours(labels >= 0):
        crosses = linked & (labels[here] != labels[there])
        pairs.append(np.column_stack([labels[here][crosses], labels[there][crosses]]))
        lengths.append(faces[axis][here][crosses] / distance)
    return np.concatenate(pairs, dtype=np.int32), np.concatenate(lengths)


@inline
def _level(prices: RasterPrices, sums: Array, misfits: Array, first: int, second: int, length: float) -> float:
    area = sums[first, AREA] + sums[second, AREA]
    explained = 0.0
    for i in range(TOTALS, sums.shape[1]):
        explained += (sums[first, i] + sums[second, i]) ** 2
    squares = sums[first, SQUARES] + sums[second, SQUARES] - explained / area
    rise = misfit(prices, area, squares) - misfits[first] - misfits[second]
    precision = log((1 + sums[first, AREA]) * (1 + sums[second, AREA]) / (1 + area))
    return max(rise, 0.0) / (prices.region + prices.log_area * precision + prices.border * length)


@inline
def _list_once(graph: Adjacency, work: _Workspace, count: int) -> int:
    """Rename the ends of the first `count` borders, and pack the distinct ones at the front. Return their number."""
    pairs = graph.pairs
    for border in range(count):
        first = find_root(work.parents, pairs[border, 0])
        second = find_root(work.parents, pairs[border, 1])
        pairs[border, 0] = min(first, second)
        pairs[border, 1] = max(first, second)
        if first != second:  # Each region has a linked list of its borders with later regions.
            work.following[border] = work.heads[pairs[border, 0]]
            work.heads[pairs[border, 0]] = border
    for border in range(count):
        region = pairs[border, 0]
        at = work.heads[region]
        work.heads[region] = _NONE
        while at != _NONE:
            other = pairs[at, 1]
            twin = work.seen[other]
            if twin != _NONE and pairs[twin, 0] == region:
                graph.lengths[twin] += graph.lengths[at]
                pairs[at, 1] = region
            else:
                work.seen[other] = at
            at = work.following[at]
    kept = 0
    for border in range(count):
        first = pairs[border, 0]
        second = pairs[border, 1]
        if first != second:
            work.seen[second] = work.choices[first] = work.choices[second] = _NONE
            pairs[kept, 0] = first
            pairs[kept, 1] = second
            graph.lengths[kept] = graph.lengths[border]
            kept += 1
    return kept


@kernel
def _merge_round(
    prices: RasterPrices, graph: Adjacency, work: _Workspace, count: int, limit: float, min_area: float, is_first: bool
) -> tuple[int, int]:
    """Return how many borders were distinct before the round, and how many of them it removed."""
    sums = graph.sums
    for region in range(len(sums) if is_first else 0):
        work.misfits[region] = misfit(prices, sums[region, AREA], scatter(sums[region]))
    count = _list_once(graph, work, count)
    for border in range(count):
        first = graph.pairs[border, 0]
        second = graph.pairs[border, 1]
        level = _level(prices, sums, work.misfits, first, second, graph.lengths[border])
        work.levels[border] = level + _TIE_BREAK * scalar_uniform(np.uint64(0), border)
        for region in (first, second):
            choice = work.choices[region]
            is_lowest = choice == _NONE or work.levels[border] < work.levels[choice]
            if is_lowest and (level < limit or sums[region, AREA] < min_area):
                work.choices[region] = border

    merges = 0
    for border in range(count):
        small = graph.pairs[border, 0]
        large = graph.pairs[border, 1]
        if work.choices[small] != border and work.choices[large] != border:
            continue
        if sums[small, AREA] > sums[large, AREA]:
            small, large = large, small
        is_speck = sums[small, AREA] < min_area
        is_welcome = work.choices[large] == border or _SMALLER * sums[small, AREA] <= sums[large, AREA]
        if work.choices[small] != border or work.parents[small] != small or not (is_welcome or is_speck):
            continue
        large = find_root(work.parents, large)  # Either may have grown during the round.
        if large == small:
            continue
        if is_speck or _level(prices, sums, work.misfits, small, large, graph.lengths[border]) < limit:
            work.parents[small] = large
            for i in range(sums.shape[1]):
                sums[large, i] += sums[small, i]
            work.misfits[large] = misfit(prices, sums[large, AREA], scatter(sums[large]))
            merges += 1
    return count, merges


@kernel
def _join(parents: Array, pairs: Array, chosen: Array) -> None:
    for edge in range(len(pairs)):
        if chosen[edge]:
            first = find_root(parents, pairs[edge, 0])
            second = find_root(parents, pairs[edge, 1])
            parents[max(first, second)] = min(first, second)
    for node in range(len(parents)):
        parents[node] = find_root(parents, node)


def _numbered(parents: Array, pairs: Array = _NO_PAIRS, chosen: Array = _NO_FLAGS) -> tuple[Array, Array]:
    """Each node's tree, numbered from 0, once the `chosen` pairs are joined; and which nodes are the roots."""
    _join(parents, pairs, chosen)
    is_root = parents == np.arange(len(parents))
    return (np.cumsum(is_root, dtype=np.int32) - 1)[parents], is_root


def connected(count: int, pairs: Array, chosen: Array) -> Array:
    """Each node's component under the `chosen` pairs. At a node for each pixel, SciPy's sorting would take longer."""
    return _numbered(np.arange(count, dtype=np.int32), pairs, chosen)[0]


class Merged(NamedTuple):
    regions: Array
    """What each of the old regions has become, numbered from 0."""
    graph: Adjacency
    """The new regions, with each border listed once."""
    levels: Array


def merged(graph: Adjacency, prices: RasterPrices, limit: float, min_area: float = 0) -> Merged:
    """Merge until no border's level is below `limit`, and no region with a neighbour is smaller than `min_area`."""
    graph = Adjacency(graph.sums.copy(), graph.pairs.astype(np.int32, order="C"), graph.lengths.copy())
    regions = len(graph.sums)
    count = len(graph.pairs)
    work = _Workspace(
        parents=np.arange(regions, dtype=np.int32),
        misfits=np.empty(regions),
        choices=np.empty(regions, np.int32),
        heads=np.full(regions, _NONE, np.int32),
        seen=np.full(regions, _NONE, np.int32),
        following=np.empty(count, np.int32),
        levels=np.empty(count),
    )
    is_first = True
    merges = 1
    while merges:
        count, merges = _merge_round(prices, graph, work, count, float(limit), float(min_area), is_first)
        is_first = False

    numbers, is_root = _numbered(work.parents)
    rest = Adjacency(graph.sums[is_root], numbers[graph.pairs[:count]], graph.lengths[:count].copy())
    return Merged(numbers, rest, work.levels[:count].copy())
