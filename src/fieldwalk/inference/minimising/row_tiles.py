"""A very large grid as tiles of whole rows, so that the minimiser's working memory does not grow with it."""

from collections.abc import Callable
from itertools import pairwise
from math import inf

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.inference.minimising.search import Search
from fieldwalk.inference.starts import winner_takes_all
from fieldwalk.models.grid import Grid, is_lattice
from fieldwalk.models.model import Model
from fieldwalk.solvers.rounding import SUM_ROUNDING

MAX_UNTILED_SITES = 2**22
"""The most sites of a 2D grid that is solved whole."""

# A tile's size trades memory against the number of seams, whose edges no tile sees.
_MIN_TILE_SITES = 2**21  # The fewest sites in a tile
_MIN_TILE_ROWS = 256  # The fewest rows in a tile
_SEAM_ROWS = 32  # The rows on each side of a seam that are solved again
_BOUND_MARGIN = 1e-9  # A tile's part of the bound is shrunk by this share, for rounding.


def tile_row_limits(model: Model) -> list[int]:
    """The first row of each tile, and then the number of rows. It is empty if the model is best solved whole."""
    is_large_image = is_lattice(model) and len(model.shape) == 2 and len(model.site_mask) > MAX_UNTILED_SITES
    if not is_large_image or model.label_costs is not None:
        return []
    n_rows = model.shape[0]
    n_tiles = min(len(model.site_mask) // _MIN_TILE_SITES, n_rows // _MIN_TILE_ROWS)
    if n_tiles < 2:
        return []
    return np.linspace(0, n_rows, n_tiles + 1).astype(int).tolist()


def solve_tiles(search: Search, row_limits: list[int], solve: Callable[[Search], object]) -> Array:
    """Solve each tile alone, and record their joint bound. Return their labels.

    Where time runs out, the search's own labelling stands, if it has one.
    """
    model = search.model
    assert isinstance(model, Grid)
    has_labels = search.energy < inf
    labels = search.labels.copy()
    bound = model.floor
    sweeps = 0
    for first_row, stop_row in pairwise(row_limits):
        if search.run.overdue():
            if not has_labels:
                model.crop(labels)[first_row:] = model.crop(winner_takes_all(model))[first_row:]
            break
        tile = Search(model.rows(first_row, stop_row), search.run, max_sweeps=None)
        tile.max_sweeps = search.max_sweeps - search.sweeps
        solve(tile)
        if has_labels and search.run.overdue():
            tile.offer(tile.model.pack(model.crop(labels)[first_row:stop_row]))
        model.crop(labels)[first_row:stop_row] = tile.model.crop(tile.labels)
        # The edges across the seams add at least their minima, which `floor` has already.
        bound_above_floor = max(tile.bound - tile.model.floor, 0)
        bound += bound_above_floor * (1 - _BOUND_MARGIN)
        sweeps = max(sweeps, tile.sweeps)
    search.bound = max(search.bound, bound - SUM_ROUNDING * abs(model.floor))
    search.sweeps += sweeps
    return labels


def solve_seams(search: Search, labels: Array, row_limits: list[int], solve: Callable[[Search], object]) -> None:
    """Improve `labels` on a strip round each seam, whose first and last rows are held."""
    model = search.model
    assert isinstance(model, Grid)
    for seam in row_limits[1:-1]:
        if search.stop_reason():
            return
        first_row = max(seam - _SEAM_ROWS, 0)
        stop_row = min(seam + _SEAM_ROWS, model.shape[0])
        rows = model.crop(labels)[first_row:stop_row]
        held = rows.copy()
        held[1:-1] = -1
        strip = Search(model.rows(first_row, stop_row).clamp(held), search.run, max_sweeps=None)
        strip.offer(strip.model.pack(rows))
        solve(strip)
        rows[:] = strip.model.crop(strip.labels)
