"""From the pixels of one tile to its atoms: plain blocks first, and then greedy merging and region competition."""

from collections.abc import Sequence

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pyramids import expand_blocks
from fieldwalk.parsing.rasters.competition import competed
from fieldwalk.parsing.rasters.likelihood import AREA, SQUARES, TOTALS, RasterPrices, statistics
from fieldwalk.parsing.rasters.merging import Adjacency, connected, crossings, merged
from fieldwalk.parsing.rasters.steps import Pixels

MIN_AREA = 4
"""Fewer pixels cannot be told from the tail of noise that is not quite Gaussian."""
ATOM_SCALE = 0.5
"""Of the posterior's scale. Atoms are what is merged by then, which is a little before the finest chain's scale."""
# Merging is led less astray if borders are put right on the way. In each stage atoms are merged up to one scale, and
# the regions that they would make at another compete.
_STAGES = ((0.2, 0.2), (ATOM_SCALE, 1.0))
_BLOCK_DEVIATIONS = 3  # A block is plain unless its scatter is this many standard deviations above that of noise.


def renamed(labels: Array, names: Array) -> Array:
    """`names[labels]`, in which −1 stays −1."""
    return np.append(names, names.dtype.type(-1))[labels]


def _plain_blocks(tile: Pixels) -> Array:
    """A map in which each plain block of side 2 has one number, and any other pixel one of its own.

    Single pixels would pair off by their noise, into ragged shapes that cross faint edges. Blocks are also fewer.
    """
    shape = tile.weights.shape
    counts = [(size + 1) // 2 for size in shape]
    blocks = expand_blocks(np.arange(np.prod(counts), dtype=np.int32).reshape(counts), [2] * len(shape), shape)
    sums = statistics(tile.components, (tile.weights > 0).astype(np.float32), blocks)
    scatters = sums[:, SQUARES] - np.einsum("bc,bc->b", sums[:, TOTALS:], sums[:, TOTALS:]) / sums[:, AREA].clip(1)
    steps = (sums[:, AREA] - 1).clip(1)
    # The scatter of noise is about χ², with a degree of freedom for each step and component.
    allowance = 1 + _BLOCK_DEVIATIONS * (2 / (steps * tile.components.shape[-1])) ** 0.5
    is_plain = scatters <= allowance * steps * tile.mean_step / 2
    return np.where(is_plain[blocks], blocks, len(sums) + np.arange(blocks.size, dtype=np.int32).reshape(shape))


def tile_atoms(
    tile: Pixels, prices: RasterPrices, spacing: Sequence[float], scale: float, min_area: int
) -> tuple[Array, Array]:
    """A map of the connected atoms for a posterior at `scale`, with −1 where the weight is 0; and their sums."""
    usable = tile.weights > 0
    pixels = np.where(usable, np.cumsum(usable, dtype=np.int32).reshape(usable.shape) - 1, -1)
    pairs, lengths = crossings(pixels, tile.faces)
    first, second = np.ascontiguousarray(pairs.T, np.intp)

    def pieces_of(labels: Array) -> tuple[Array, Adjacency]:
        listed = labels[usable]
        is_cut = listed[first] != listed[second]
        numbers = connected(len(listed), pairs, ~is_cut)
        pieces = renamed(pixels, numbers)
        sums = statistics(tile.components, tile.weights, pieces)
        return pieces, Adjacency(sums, numbers[pairs.compress(is_cut, axis=0)], lengths[is_cut])

    labels, graph = pieces_of(_plain_blocks(tile))
    # While borders are rough, a strip that straddles one would pass for a region with much noise.
    strict = prices._replace(max_variance=1.0)
    for atom_scale, region_scale in _STAGES:
        atoms = merged(graph, strict, atom_scale * scale)
        regions = merged(atoms.graph, strict, region_scale * scale)
        labels, graph = pieces_of(competed(tile.components, renamed(labels, atoms.regions), regions, strict, spacing))
    final = merged(graph, prices, ATOM_SCALE * scale, min_area)
    return renamed(labels, final.regions), final.graph.sums
