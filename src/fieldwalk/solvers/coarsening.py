"""A grid at half the resolution, on which each site stands for a block of sites that all have one label."""

from itertools import product

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.workers import WorkerPool, pieces
from fieldwalk.models.costs import TableCost
from fieldwalk.models.field import Field, arc_term
from fieldwalk.models.grid import Grid

_MIN_HALVED_SIZE = 4  # A shorter axis is left as it is.
_COSTS_PER_TASK = 2**17


def favours_equal_labels(grid: Grid) -> bool:
    """Whether every edge is cheapest between equal labels, and forbids none. Otherwise blocks say nothing."""
    cost = grid.field.cost
    if isinstance(cost, TableCost) and (cost.negated_offset or np.diagonal(cost.exact, axis1=1, axis2=2).any()):
        return False
    return 0 < grid.max_edge_range < np.inf


@kernel
def _sum_blocks(
    fine: Field,
    fine_mask: Array,
    coarse: Field,
    coarse_mask: Array,
    corners: Array,
    child_steps: Array,
    max_cost: float,
    parents: Array,
    start: int,
    stop: int,
) -> None:
    """Give a range of coarse sites the sums of their children's costs and weights. A site with a live child lives."""
    n_labels = fine.cost.size
    for site in range(start, stop):
        if corners[site] < 0:
            continue
        sums = coarse.unary[site]
        for step in child_steps:
            child = corners[site] + step
            if fine_mask[child] < 0:
                continue
            coarse_mask[site] = 0
            parents[child] = site
            costs = fine.unary[child]
            min_cost = costs[0]
            for label in range(1, n_labels):
                min_cost = min(min_cost, costs[label])
            for label in range(n_labels):
                sums[label] += min(costs[label] - min_cost, np.float32(max_cost))
            for direction in range(len(fine.edges.steps)):
                if fine_mask[child + fine.edges.steps[direction]] == 0:
                    coarse.edges.weights32[direction, site] += arc_term(fine.edges, child, 2 * direction)[0]


def coarsen(grid: Grid, pool: WorkerPool) -> tuple[Grid, Array]:
    """The coarse grid, and the coarse site of each of the field's sites. It is fit only for passing messages.

    Along an axis that is halved, the edges of a block are two in a row. A border cuts only one, so they count half.
    """
    factors = np.where(np.array(grid.shape) >= _MIN_HALVED_SIZE, 2, 1)
    moves_on_halved_axis = (np.array(grid.offsets) * (factors - 1)).any(axis=1)
    shape = np.ceil(grid.shape / factors).astype(int)
    coarse = grid.blank(tuple(shape.tolist()), scales=np.where(moves_on_halved_axis, 0.5, 1.0))
    coarse.max_edge_range = grid.max_edge_range * factors.prod()

    corners = np.full(len(coarse.site_mask), -1, np.int32)
    offsets_along_axes = np.ix_(*(np.arange(size) * step for size, step in zip(coarse.shape, factors * grid.strides)))
    coarse.crop(corners)[...] = grid.margin + sum(offsets_along_axes)
    child_steps = np.array(list(product(*map(range, factors)))) @ grid.strides
    # A site never takes a label that costs more than all its edges, so any greater cost would only distort the sums.
    max_cost = float(grid.degree * grid.max_edge_range)
    parents = np.zeros(len(grid.site_mask), np.int32)

    def fill(sites: slice) -> None:
        fields = (grid.field, grid.site_mask, coarse.field, coarse.site_mask)
        _sum_blocks(*fields, corners, child_steps, max_cost, parents, sites.start, sites.stop)

    pool.map(fill, pieces(len(corners), _COSTS_PER_TASK // (grid.n_labels * len(child_steps)) + 1))
    return coarse, parents
