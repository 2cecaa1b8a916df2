"""A lattice cut into small cells, so that a GPU has thousands to work on at once: blocks of lines, or tiles.

Cells are coloured so that no edge joins two of one colour. Edges along the axes need only a checkerboard. Diagonal
edges need a colour for each combination of odd and even along the axes.
"""

from math import ceil, prod
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.lanes import WIDTH
from fieldwalk.models.chains import Schedule, make_schedule
from fieldwalk.models.grid import Grid
from fieldwalk.models.lines import Lines


class Tiles(NamedTuple):
    """An order for a lattice's sites: by their tile's colour, and then by their level within the tile.

    A level is a diagonal of a tile, whose sites share no edge.
    """

    sites: Array
    """(tiles, places): each tile's sites, by level. Tiles are sorted by colour, and filled up with the dead site."""
    level_starts: Array
    """Level i has the places from `level_starts[i]` up to `level_starts[i + 1]`."""
    ranks: Array
    """For each of the field's sites, a number that rises with the order. It is −1 at dead sites."""


def _has_diagonals(grid: Grid) -> bool:
    return any(np.count_nonzero(offset) > 1 for offset in grid.offsets)


def _colours(grid: Grid, n_cells: tuple[int, ...]) -> Array:
    """The colour of each cell, given how many there are along each axis."""
    parities = np.indices(n_cells) % 2
    if _has_diagonals(grid):
        return np.tensordot(2 ** np.arange(len(n_cells)), parities, axes=1)
    return parities.sum(axis=0) % 2


def _even_side(length: int, max_side: int) -> int:
    """The side of the fewest cells that cover `length`, which leaves the last as full as it can be."""
    return ceil(length / ceil(length / max_side))


def _site_numbers(grid: Grid) -> Array:
    return grid.crop(np.arange(len(grid.site_mask), dtype=np.int32))


def line_blocks(grid: Grid, max_length: int) -> tuple[Lines, Schedule]:
    """Chains of up to `max_length` sites. Each axis gives a round, and each colour a phase."""
    sites = _site_numbers(grid)
    rounds: list[list[list[int]]] = []
    starts = []
    lengths = []
    directions = []
    for direction, axis in enumerate(reversed(grid.axes)):
        side = _even_side(grid.shape[axis], max_length)
        first_positions = np.arange(0, grid.shape[axis], side)
        heads = sites.take(first_positions, axis)
        colours = _colours(grid, heads.shape)
        block_lengths = np.minimum(side, grid.shape[axis] - first_positions)
        head_lengths = block_lengths[np.indices(heads.shape, sparse=True)[axis]]
        rounds.append([])
        for colour in np.unique(colours):
            batches_per_task = []
            for length in np.unique(block_lengths):  # A batch's chains have one length.
                chosen = heads[(colours == colour) & (head_lengths == length)]
                batches = np.pad(chosen, (0, -len(chosen) % WIDTH), constant_values=grid.field.dead).reshape(-1, WIDTH)
                starts.append(batches)
                lengths += [length] * len(batches)
                directions += [direction] * len(batches)
                batches_per_task.append(len(batches))
            rounds[-1].append(batches_per_task)
    lines = Lines(np.concatenate(starts), np.array(directions))
    return lines, make_schedule(rounds, np.array(lengths), degree=2 * len(grid.offsets))


def cut_into_tiles(grid: Grid, max_side: int) -> tuple[Tiles, Array]:
    """The tiles, and where each colour's start among them, with their total at the end."""
    ndim = len(grid.shape)
    sides = [_even_side(length, max_side) for length in grid.shape]
    n_tiles = tuple(ceil(length / side) for length, side in zip(grid.shape, sides))
    padding = [(0, count * side - length) for count, side, length in zip(n_tiles, sides, grid.shape)]
    padded = np.pad(_site_numbers(grid), padding, constant_values=grid.field.dead)
    interleaved = padded.reshape([size for pair in zip(n_tiles, sides) for size in pair])
    tile_axes_first = (*range(0, 2 * ndim, 2), *range(1, 2 * ndim, 2))
    sites = interleaved.transpose(tile_axes_first).reshape(prod(n_tiles), prod(sides))

    # No sum of ±4, ±2 and ±1 is zero, so with these slopes even a diagonal edge changes the level.
    slopes = 2 ** np.arange(ndim)[::-1] if _has_diagonals(grid) else np.ones(ndim, int)
    _, levels = np.unique(slopes @ np.indices(sides).reshape(ndim, -1), return_inverse=True)
    _, colours = np.unique(_colours(grid, n_tiles).ravel(), return_inverse=True)
    ranks = np.empty(len(grid.site_mask), np.int16)
    ranks[sites] = colours[:, None] * (levels.max() + 1) + levels
    ranks[grid.site_mask < 0] = -1

    ordered = sites[np.argsort(colours, kind="stable")].take(np.argsort(levels, kind="stable"), axis=1)
    return Tiles(ordered, np.cumsum([0, *np.bincount(levels)]), ranks), np.cumsum([0, *np.bincount(colours)])
