"""Moves in which any set of sites adds the same step to its labels, each found by one minimum cut.

This is the primal-dual method of Kolmogorov and Shioura (Discrete Optimization 6, 2009). Each edge keeps a flow f
between its slopes on the two sides of its difference d, so that g(d′) ≥ g(d) + f · (d′ − d) for every d′. A site's net
flow then acts as a linear unary cost, and what is left of the slopes is the capacity of the edge's arcs. The flow
carries over from move to move, so a cut has only to mend what the last move changed.

An arc's flow is the slope with respect to its tail's label, so its twin's is the opposite.
"""

from collections.abc import Callable
from math import fsum, inf
from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.workers import WorkerPool, pieces
from fieldwalk.models.field import Edges, Lattice, arc_term, arcs, neighbour
from fieldwalk.models.footprint import max_neighbour_distance
from fieldwalk.models.model import Model
from fieldwalk.solvers.convex.edge_slopes import EdgeSlopes, slope
from fieldwalk.solvers.convex.unary_rows import UnaryRows, row_cost
from fieldwalk.solvers.flow.cut import divide
from fieldwalk.solvers.flow.edge_lists import cut_network
from fieldwalk.solvers.flow.network import (
    FIRST_ARC,
    FREE,
    SINK,
    Arcs,
    Network,
    graph_network,
    lattice_network,
    network_bytes,
    residual,
    set_residual,
    twin,
)
from fieldwalk.solvers.rounding import SUM_ROUNDING

_SITES_PER_TASK = 2**15
_WORK_PER_ARC = 250  # Very roughly, in nanoseconds. A long cut runs where Ctrl-C can stop it.
_EXCESS_ROUNDING = 2.0**-51  # An excess below this share of its terms is rounding, and no cut chases it.
_BYTES_PER_ARC = 16  # Its flow and its capacity
_BYTES_PER_SITE = 90  # Rows, members, labellings and the growth of the first


class _State(NamedTuple):
    labels: Array
    flows: Arcs
    capacities: Arcs
    """The arcs' capacities before the cut. Both are laid out as the network's residuals."""
    network: Network


@inline
def _slope_range(slopes: EdgeSlopes, table: int, difference: int, step: int) -> tuple[float, float]:
    """An edge's slopes below and above a site's label, which is `difference` above its neighbour's."""
    from_second_site = table & 1
    d = -difference if from_second_site else difference
    below = slope(slopes, table >> 1, d - step, step)
    above = max(slope(slopes, table >> 1, d, step), below)  # A hull's slopes may be out of order by a rounding.
    return (-above, -below) if from_second_site else (below, above)


@kernel
def _price_move(
    start: int, stop: int, edges: Edges, slopes: EdgeSlopes, rows: UnaryRows, state: _State, jump: int, span: int
) -> tuple[float, float]:
    """Bring flows between their slopes, and set the capacities and excesses for a move of `jump`, for each unit of it.

    A unary cost's slope is taken over the last `span` of the jump, which has the same sign.
    Return the most that the move can gain, which is the sum of the deficits, and the sum of the flows' magnitudes.
    """
    labels = state.labels
    step = abs(jump)
    max_gain = 0.0
    total_magnitude = 0.0
    for site in range(start, stop):
        label = labels[site]
        if label < 0:
            continue
        net_flow = 0.0
        magnitude = 0.0
        first_arc, stop_arc = arcs(edges, site)
        for arc in range(first_arc, stop_arc):
            other_label = labels[neighbour(edges, site, arc)]
            weight, table = arc_term(edges, site, arc)
            if other_label < 0 or weight == 0:
                continue
            below, above = _slope_range(slopes, table, label - other_label, step)
            flow = min(max(residual(state.flows, site, arc + FIRST_ARC), weight * below), weight * above)
            set_residual(state.flows, site, arc + FIRST_ARC, flow)
            # The arc is cut if the neighbour moves and the site does not.
            capacity = flow - weight * below if jump > 0 else weight * above - flow
            set_residual(state.capacities, site, arc + FIRST_ARC, capacity)
            net_flow += flow
            magnitude += abs(flow)

        excess = inf
        if rows.lowest[site] <= label + jump <= rows.highest[site]:
            unary_slope = (row_cost(rows, site, label + jump) - row_cost(rows, site, label + jump - span)) / abs(span)
            excess = unary_slope + (net_flow if jump > 0 else -net_flow)
        max_gain += max(-excess, 0.0)
        total_magnitude += magnitude
        state.network.nodes[site].excess = excess if abs(excess) > _EXCESS_ROUNDING * magnitude else 0.0
    return max_gain, total_magnitude


@kernel
def _load_network(start: int, stop: int, edges: Edges, state: _State, ceiling: float) -> None:
    """No flow can reach the `ceiling`, so it stands for larger capacities, in which small flows would be lost."""
    network = state.network
    for site in range(start, stop):
        if state.labels[site] < 0:
            continue
        network.nodes[site].excess = min(network.nodes[site].excess, ceiling)
        network.nodes[site].tree = FREE
        first_arc, stop_arc = arcs(edges, site)
        for arc in range(first_arc + FIRST_ARC, stop_arc + FIRST_ARC):
            set_residual(network.arcs, site, arc, min(residual(state.capacities, site, arc), ceiling))


@kernel
def _read_cut(start: int, stop: int, edges: Edges, state: _State, ceiling: float, jump: int, moved: Array) -> float:
    """Add the cut's flow to the edges', write the labels that the sink's side moves to, and return their gain."""
    network = state.network
    gain = 0.0
    for site in range(start, stop):
        moved[site] = state.labels[site]
        if state.labels[site] < 0:
            continue
        if network.nodes[site].tree == SINK:
            moved[site] += jump
            gain -= network.nodes[site].excess
        first_arc, stop_arc = arcs(edges, site)
        for field_arc in range(first_arc, stop_arc):
            arc = field_arc + FIRST_ARC
            other = neighbour(edges, site, field_arc)
            pushed = min(residual(state.capacities, site, arc), ceiling) - residual(network.arcs, site, arc)
            if pushed != 0 and other > site:
                flow = residual(state.flows, site, arc) - (pushed if jump > 0 else -pushed)
                set_residual(state.flows, site, arc, flow)
                set_residual(state.flows, other, twin(network.arcs, arc), -flow)
    return gain


@kernel
def _sum_far_gains(start: int, stop: int, edges: Edges, rows: UnaryRows, state: _State, direction: int) -> float:
    """The sum of the most that each site can gain on its unary cost and net flow, by any move in one direction."""
    total = 0.0
    for site in range(start, stop):
        label = state.labels[site]
        if label < 0:
            continue
        net_flow = 0.0
        first_arc, stop_arc = arcs(edges, site)
        for arc in range(first_arc, stop_arc):
            net_flow += residual(state.flows, site, arc + FIRST_ARC)
        own_cost = row_cost(rows, site, label)
        gain = 0.0
        first_label = label if direction > 0 else rows.lowest[site]
        last_label = rows.highest[site] if direction > 0 else label
        for other_label in range(first_label, last_label + 1):
            gain = max(gain, (own_cost - row_cost(rows, site, other_label)) - net_flow * (other_label - label))
        total += gain
    return total


def jump_bytes(model: Model) -> float:
    """The memory that `Jumps` takes."""
    n_sites = len(model.site_mask)
    n_arcs = n_sites * model.degree
    return network_bytes(n_sites, n_arcs, is_listed=False) + _BYTES_PER_ARC * n_arcs + _BYTES_PER_SITE * n_sites


class Jumps:
    """A labelling and a flow, which starts at zero. Each method may raise `OutOfTime`."""

    def __init__(self, model: Model, slopes: EdgeSlopes, rows: UnaryRows, pool: WorkerPool) -> None:
        self.labels = labels = model.site_mask
        """Set this to any labelling whose labels are all allowed. A move replaces the array, and does not change it."""
        self._edges = edges = model.joint_field.edges
        self._slopes = slopes
        self._rows = rows
        self._pool = pool
        if isinstance(edges, Lattice):
            network = lattice_network(len(labels), edges.steps)
        else:
            network = graph_network(edges.starts, edges.others, edges.twins)
        flows, capacities = (network.arcs._replace(residuals=np.zeros(len(network.arcs.residuals))) for _ in range(2))
        self.flows = flows
        self._capacities = capacities
        self._network = network
        self._first_step_gain = inf
        self._members = np.flatnonzero(labels >= 0).astype(np.uint32)
        self._division = divide(len(self._members), len(labels), max_neighbour_distance(model), model.degree)
        self._work = _WORK_PER_ARC * len(self._members) * model.degree
        self.flow_magnitude = 0.0
        """The sum of the arcs' |flow|, at the latest move's start."""

    @property
    def _state(self) -> _State:
        return _State(self.labels, self.flows, self._capacities, self._network)

    def move(self, jump: int, at_threshold: bool = False) -> bool:
        """Make the best move by `jump`, unless its gain is only rounding. Return whether any site moved.

        `at_threshold` judges an upward move by the unary costs' slopes just below where it lands.
        """
        state = self._state
        max_gain = self._first_step_gain = self._price(jump, span=1 if at_threshold else jump)
        rounding = SUM_ROUNDING * self.flow_magnitude
        if max_gain <= rounding:
            return False
        ceiling = 2 * max_gain
        self._on_all_sites(_load_network, self._edges, state, ceiling)
        n_parts = 2 ** (self._division.n_levels - 1)
        if not self._pool.run(
            cut_network, state.network, self._members, self._division, work=self._work, tasks=n_parts
        ):
            raise OutOfTime
        moved = np.empty_like(state.labels)
        if fsum(self._on_all_sites(_read_cut, self._edges, state, ceiling, jump, moved)) <= rounding:
            self._first_step_gain = self._price(jump, span=jump)
            return False
        self.labels = moved
        return True

    def max_gain(self, direction: int, is_convex: bool) -> float:
        """After a move by 1 or −1 that moved nothing, a bound on what any moves in that direction can gain.

        It holds for any flow and any unary costs. If those are convex, no step gains more than the first.
        """
        if is_convex:
            return self._first_step_gain * self._slopes.max_difference
        return fsum(self._on_all_sites(_sum_far_gains, self._edges, self._rows, self._state, direction))

    def forget_flow(self) -> None:
        self.flows.residuals.fill(0)

    def _price(self, jump: int, span: int) -> float:
        sums = self._on_all_sites(_price_move, self._edges, self._slopes, self._rows, self._state, jump, span)
        max_gain, self.flow_magnitude = map(fsum, zip(*sums))
        return max_gain

    def _on_all_sites(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        def on_range(sites: slice) -> Any:
            return None if self._pool.overdue() else function(sites.start, sites.stop, *arguments)

        results = self._pool.map(on_range, pieces(len(self.labels), _SITES_PER_TASK))
        if self._pool.overdue():
            raise OutOfTime
        return results
