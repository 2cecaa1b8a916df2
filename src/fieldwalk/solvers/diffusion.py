"""A starting flow for the cut of a two-label grid, found by letting the sites' excesses diffuse.

Under noise, most of a maximum flow only cancels an excess against nearby deficits, and paths do that one at a time.
Here every edge moves flow from its higher end to its lower, within its capacity, in a few vector operations. That is
projected over-relaxation on the dual of total-variation denoising, whose solution has the minimum cut's signs
(Chambolle, EMMCVPR 2005). Any flow is a valid start, so rounding here cannot change the cut's value.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import WIDTH
from fieldwalk.compute.workers import WorkerPool, pieces
from fieldwalk.models.costs import FORBIDDEN, PottsCost
from fieldwalk.models.field import Field, Lattice, arc_term
from fieldwalk.models.model import Model

NO_FLOWS = np.zeros((0, 0), np.float32)

# Each stage has a number of sweeps and a factor of over-relaxation, which suits the distance that they cover.
_STAGES = ((8, 1.5), (16, 1.8), (32, 1.88))
_SWEEPS_PER_VISIT = 4  # To a block, while it is in the cache
_MIN_BLOCK_SITES = 2**15
_MIN_BLOCK_THICKNESS = 12  # In lengths of the longest edge
# An edge is open if it could carry more flow from an excess to a deficit. With fewer for each site, paths are quicker.
_MIN_OPEN_EDGES = 0.004
_MIN_FIRST_OPEN_EDGES = 0.05


class _State(NamedTuple):
    excess: Array
    """Each site's cost of label 1 less that of label 0, and less its flow outwards."""
    flows: Array
    """(directions, sites), as are the `capacities`: from an edge's first site to its second."""
    capacities: Array
    steps: Array


@kernel
def _start(field: Field, site_mask: Array, state: _State, max_excess: float, start: int, stop: int) -> None:
    for site in range(start, stop):
        difference = field.unary[site, 1] - field.unary[site, 0]
        state.excess[site] = min(max(difference, -max_excess), max_excess)
    for direction in range(len(state.steps)):
        step = state.steps[direction]
        for site in range(start, min(stop, len(site_mask) - step)):
            is_live = (site_mask[site] == 0) & (site_mask[site + step] == 0)
            state.capacities[direction, site] = arc_term(field.edges, site, 2 * direction)[0] if is_live else 0.0


@inline
def _relax_edges(firsts: Array, seconds: Array, flows: Array, capacities: Array, rate: float) -> None:
    """Edges that share no site."""
    for i in range(len(seconds)):
        flow = min(max(flows[i] + rate * (firsts[i] - seconds[i]), -capacities[i]), capacities[i])
        change = flow - flows[i]
        flows[i] = flow
        firsts[i] -= change
        seconds[i] += change


@inline
def _relax_pairs(excess: Array, flows: Array, capacities: Array, rate: float) -> None:
    """The edges from sites 0, 2, 4… to the next."""
    for pair in range(len(excess) // 2):
        i = 2 * pair
        flow = min(max(flows[i] + rate * (excess[i] - excess[i + 1]), -capacities[i]), capacities[i])
        change = flow - flows[i]
        flows[i] = flow
        excess[i] -= change
        excess[i + 1] += change


@kernel
def _relax(state: _State, rates: Array, start: int, stop: int) -> None:
    """A sweep at each rate over the edges within a range of sites. A rate of ½ makes an edge's ends equal."""
    excess = state.excess
    for rate in rates:
        for direction in range(len(state.steps)):
            step = state.steps[direction]
            flows = state.flows[direction]
            capacities = state.capacities[direction]
            for parity in range(2):
                if step == 1:
                    first = start + parity
                    _relax_pairs(excess[first:stop], flows[first:], capacities[first:], rate)
                    continue
                for first in range(start + parity * step, stop - step, 2 * step):
                    seconds = excess[first + step : min(first + 2 * step, stop)]
                    _relax_edges(excess[first:], seconds, flows[first:], capacities[first:], rate)


@kernel
def _count_open_edges(state: _State, start: int, stop: int) -> int:
    count = 0
    for direction in range(len(state.steps)):
        firsts = state.excess[start:stop]
        seconds = state.excess[start + state.steps[direction] : stop + state.steps[direction]]
        flows = state.flows[direction, start:stop]
        capacities = state.capacities[direction, start:stop]
        for i in range(len(seconds)):
            is_open_forth = (firsts[i] > 0) & (seconds[i] < 0) & (flows[i] < capacities[i])
            is_open_back = (firsts[i] < 0) & (seconds[i] > 0) & (flows[i] > -capacities[i])
            count += is_open_forth | is_open_back
    return count


def _suits(model: Model) -> bool:
    """Whether the edges have one capacity both ways, and come in runs long enough for vectors."""
    edges = model.field.edges
    if not (isinstance(edges, Lattice) and isinstance(model.field.cost, PottsCost)):
        return False
    if model.max_edge_range >= FORBIDDEN:  # Sums of such capacities could overflow.
        return False
    return len(model.site_mask) >= _MIN_BLOCK_SITES and len(edges.steps) > 1 and edges.steps[1:].min() >= WIDTH


def starting_flows(model: Model, pool: WorkerPool) -> Array:
    """For a model of two labels, the flow along each direction from each site, or `NO_FLOWS` if that would not help."""
    if not _suits(model):
        return NO_FLOWS
    n_sites = len(model.site_mask)
    steps = model.field.edges.steps
    flows, capacities = np.zeros((2, len(steps), n_sites), np.float32)
    state = _State(np.empty(n_sites, np.float32), flows, capacities, steps)
    block_size = max(_MIN_BLOCK_SITES, _MIN_BLOCK_THICKNESS * int(steps.max()))
    blocks = pieces(n_sites, block_size)
    # Every other visit is to blocks that straddle the others' limits.
    middles = [0, *range(block_size // 2, n_sites, block_size), n_sites]
    shifted_blocks = [slice(start, stop) for start, stop in pairwise(middles)]
    max_excess = float(2 * model.degree * model.max_edge_range)  # No more can ever leave a site.

    def open_share() -> float:
        return sum(pool.map(lambda sites: _count_open_edges(state, sites.start, sites.stop), blocks)) / n_sites

    def visit(ranges: list[slice], rates: Array) -> None:
        pool.map(lambda sites: _relax(state, rates, sites.start, sites.stop), ranges)

    pool.map(lambda sites: _start(model.field, model.site_mask, state, max_excess, sites.start, sites.stop), blocks)
    if open_share() < _MIN_FIRST_OPEN_EDGES:
        return NO_FLOWS
    for n_sweeps, over_relaxation in _STAGES:
        # The factor falls to 1 over the last third, to damp the waves that it makes.
        factors = np.interp(np.arange(n_sweeps), [2 * n_sweeps / 3, n_sweeps - 1], [over_relaxation, 1])
        for number, sweeps in enumerate(pieces(n_sweeps, _SWEEPS_PER_VISIT)):
            if pool.overdue():
                return NO_FLOWS
            visit(shifted_blocks if number % 2 else blocks, (factors[sweeps] / 2).astype(np.float32))
        if open_share() < _MIN_OPEN_EDGES:
            break
    return flows
