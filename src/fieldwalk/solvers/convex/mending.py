"""Bringing one edge's flow between its slopes, by Fulkerson's out-of-kilter method (1961). `jumps` defines the flows.

Searches from both ends of the edge look for a cycle to carry the flow that it needs. If either is shut in, the sites
that it has reached move by one label. Neither step takes any other edge's flow further from its slopes. Unary costs
play no part, and labels have no limits.

A long cycle is usually close to the one before. So it leaves a *trail*, and searches look beside recent trails first.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline
from fieldwalk.compute.workers import stopped
from fieldwalk.models.field import Edges, arc_term, arcs, neighbour
from fieldwalk.solvers.convex.edge_slopes import EdgeSlopes, slope
from fieldwalk.solvers.flow.network import FIRST_ARC, Arcs, index, residual, set_residual, twin

JOINED = 1
"""The lowest `mark` of a site that takes part. A search marks the sites that it reaches with 2 · clock + side."""

_DOWN_SIDE, _UP_SIDE = range(2)
_NEAR_TRAIL, _ELSEWHERE = range(2)  # The tiers of a side's sites, in the order in which they are scanned
_ROOT = -1  # In place of a parent
_MIN_TRAIL_LENGTH = 16
_RECENT_TRAILS = 4  # One is too few where several cuts grow at once, and sixteen are a little slower.

_SITE = np.dtype([("mark", "i8"), ("label", "i4"), ("parent", "i4"), ("parent_arc", "i4"), ("trail", "i4")])
_COUNT = np.dtype([("reached", "i8"), ("scanned", "i8")])


class Mending(NamedTuple):
    edges: Edges
    slopes: EdgeSlopes
    flows: Arcs
    sites: Array
    queues: Array
    """(sides, tiers, sites): what the present search has reached."""
    counts: Array
    """(sides, tiers): how far it has got in each queue."""
    n_trails: Array
    """One entry: the number of the latest trail."""


def start_mending(edges: Edges, slopes: EdgeSlopes, flows: Arcs, n_sites: int) -> Mending:
    """No site has joined yet."""
    return Mending(
        edges=edges,
        slopes=slopes,
        flows=flows,
        sites=np.zeros(n_sites, _SITE),
        queues=np.empty((2, 2, n_sites), np.int32),
        counts=np.zeros((2, 2), _COUNT),
        n_trails=np.array([_RECENT_TRAILS]),  # So that the trail 0 is not recent
    )


@inline
def _flow_limit(state: Mending, site: int, arc: int, other: int, side: int) -> float:
    """The slope that stops an arc's flow from falling, on the down side, or from rising, on the up side."""
    weight, table = arc_term(state.edges, site, arc)
    sign = 1 - 2 * (table & 1)  # From an edge's second site, its difference and its slopes are reversed.
    start = sign * (state.sites[site].label - state.sites[other].label) - (1 - (side ^ (table & 1)))
    return sign * weight * slope(state.slopes, table >> 1, start, 1) if weight else 0.0


@inline
def _room(state: Mending, site: int, arc: int, other: int, side: int) -> float:
    """How far an arc's flow can fall or rise. It is negative if the flow is beyond its limit."""
    rise = _flow_limit(state, site, arc, other, side) - residual(state.flows, site, arc + FIRST_ARC)
    return rise if side == _UP_SIDE else -rise


@inline
def _push(state: Mending, site: int, arc: int, other: int, side: int, amount: float) -> None:
    """Lower or raise an arc's flow. One that this takes to its limit gets there exactly."""
    flow = residual(state.flows, site, arc + FIRST_ARC) + (amount if side == _UP_SIDE else -amount)
    if amount == _room(state, site, arc, other, side):
        flow = _flow_limit(state, site, arc, other, side)
    set_residual(state.flows, site, arc + FIRST_ARC, flow)
    set_residual(state.flows, other, twin(state.flows, arc + FIRST_ARC), -flow)


@inline
def _augment(state: Mending, site: int, arc: int, other: int, side: int, needed: float) -> float:
    """Push up to `needed` along the path through an arc that joins the two sides. Return how much that was."""
    sites = state.sites
    amount = min(needed, _room(state, site, arc, other, side))
    length = 0
    for is_pushing in (False, True):
        for child, its_side in ((site, side), (other, 1 - side)):
            while sites[child].parent != _ROOT:
                parent = index(sites[child].parent)
                parent_arc = index(sites[child].parent_arc)
                if is_pushing:
                    _push(state, parent, parent_arc, child, its_side, amount)
                    if length >= _MIN_TRAIL_LENGTH:
                        sites[child].trail = state.n_trails[0] + 1
                else:
                    length += 1
                    amount = min(amount, _room(state, parent, parent_arc, child, its_side))
                child = parent
        if not 0 < amount < inf:
            return 0.0
    _push(state, site, arc, other, side, amount)
    state.n_trails[0] += length >= _MIN_TRAIL_LENGTH
    return amount


@inline
def _reach(state: Mending, site: int, parent: int, mark: int, side: int, tier: int) -> None:
    state.sites[site].mark = mark + side
    state.sites[site].parent = parent
    count = state.counts[side, tier]
    state.queues[side, tier, count.reached] = site
    count.reached += 1


@inline
def _search(
    task_counters: Array, state: Mending, high: int, low: int, mark: int, needed: float, allowance: int
) -> tuple[float, int]:
    """Search from the two ends of an edge, of which `high` would rather be lower, or `low` higher.

    Push flow round a cycle if the sides meet, or move a side that is shut in. Return the flow, and the arcs scanned.
    """
    sites = state.sites
    queues = state.queues
    counts = state.counts
    for side, root in ((_DOWN_SIDE, high), (_UP_SIDE, low)):
        for tier in (_NEAR_TRAIL, _ELSEWHERE):
            counts[side, tier].reached = counts[side, tier].scanned = 0
        _reach(state, root, _ROOT, mark, side, _NEAR_TRAIL)
    min_trail = state.n_trails[0] - _RECENT_TRAILS
    n_scanned = 0
    side = _UP_SIDE
    while n_scanned < allowance and not stopped(task_counters):
        side = 1 - side  # The sides take turns, so the one that moves is about the smaller.
        near = counts[side, _NEAR_TRAIL]
        tier = _NEAR_TRAIL if near.scanned < near.reached else _ELSEWHERE
        count = counts[side, tier]
        if count.scanned == count.reached:
            for tier in (_NEAR_TRAIL, _ELSEWHERE):
                for member in queues[side, tier, : counts[side, tier].reached]:
                    sites[member].label += 1 if side == _UP_SIDE else -1
            break
        site = index(queues[side, tier, count.scanned])
        count.scanned += 1
        is_on_trail = sites[site].trail > min_trail
        first, stop = arcs(state.edges, site)
        n_scanned += stop - first
        for arc in range(first, stop):
            other = neighbour(state.edges, site, arc)
            other_mark = sites[other].mark
            if other_mark < JOINED or other_mark == mark + side or _room(state, site, arc, other, side) <= 0:
                continue
            if other_mark >= mark:
                return _augment(state, site, arc, other, side, needed), n_scanned
            sites[other].parent_arc = arc
            is_near_trail = is_on_trail or sites[other].trail > min_trail
            _reach(state, other, site, mark, side, _NEAR_TRAIL if is_near_trail else _ELSEWHERE)
    return 0.0, n_scanned


@inline
def mend(task_counters: Array, state: Mending, site: int, arc: int, other: int, clock: int, deadline: int) -> int:
    """Bring an edge's flow between its slopes, unless the clock, which counts arcs scanned, runs out. Return it."""
    for side in (_DOWN_SIDE, _UP_SIDE):
        while clock < deadline and not stopped(task_counters):
            needed = -_room(state, site, arc, other, side)
            if needed <= 0:
                break
            high, low = (site, other) if side == _DOWN_SIDE else (other, site)
            amount, n_scanned = _search(task_counters, state, high, low, 2 * clock, needed, deadline - clock)
            clock += n_scanned
            if amount:
                _push(state, site, arc, other, side, -amount)
    return clock
