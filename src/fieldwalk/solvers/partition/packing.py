"""A lower bound on the excess, from a packing of conflicted cycles.

A cycle is **conflicted** if exactly one of its edges is negative. No partition cuts just one edge of a cycle, so each
disagrees with some edge of it. Give such cycles weights, so that those through an edge add up to at most its absolute
cost: the sum of the weights is then a lower bound on the excess. What an edge has left is its **residual** cost.

A partition guides the packing. The bound meets its excess if every cycle has just one disagreement, and no disagreement
has a residual. So cycles start from the disagreements, short ones first, and at first keep clear of the others.

J.-H. Lange, A. Karrenbauer and B. Andres, "Partial optimality and fast lower bounds for weighted correlation
clustering", ICML 2018.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import stopped
from fieldwalk.solvers.partition.graph import Index, SignedGraph, arcs_of, degree_of, disagrees

_NONE = -1
# Each pass: the number of average nodes that one search may expand, and whether it crosses borders
_PASSES = ((8, False), (128, False), (1024, False), (256, True))
_HUB_DEGREE_RATIO = 64  # To the mean. The second pass sees all arcs of any lesser node.
_MAX_VISITS_PER_ARC = 32  # In one pass
_MIN_CYCLE_LENGTH = 3
_BOUND_MARGIN = 1e-10  # Relative. It allows for rounding in the residuals, and in the sum of the weights.
_WORK_PER_ARC = 100  # Of a pass. Very roughly, in nanoseconds


class _Pass(NamedTuple):
    """One visit to each disagreement."""

    reach: int
    """How many arcs the search for one cycle may look at."""
    max_arcs: int
    """How many all of the searches may."""
    crosses_borders: bool
    """Whether a cycle may have further disagreements."""


class _Search(NamedTuple):
    """Two trees of positive edges, which grow breadth first from the ends of an edge."""

    stamps: Array
    """For each node, twice the number of the last search to reach it, plus the tree that did."""
    entries: Array
    """The edge by which it was reached."""
    queue: Array


class _Cycles(NamedTuple):
    edges: Array
    """One cycle after another, while there is room for a longest one. That room is where each is traced."""
    ends: Array
    counts: Array
    """The number of cycles in `edges`, and the number of the last search."""
    weight: Array
    """Its one entry is the sum of the weights."""


@kernel
def _put_hubs_first(graph: SignedGraph, max_degree: int) -> None:
    """A search sees only a hub's first arcs. Make them those to other hubs, which it cannot see from the far end."""
    for node in range(len(graph.starts) - 1):
        if degree_of(graph, node) <= max_degree:
            continue
        front = np.int64(graph.starts[node])
        for arc in arcs_of(graph, node):
            if degree_of(graph, graph.others[arc]) > max_degree:
                graph.others[front], graph.others[arc] = graph.others[arc], graph.others[front]
                graph.edges[front], graph.edges[arc] = graph.edges[arc], graph.edges[front]
                front += 1


@inline
def _grow_trees(
    graph: SignedGraph, residuals: Array, labels: Array, search: _Search, plan: _Pass, edge: int, stamp: int
) -> tuple[int, int]:
    """An edge of the opposite sign that links the two trees, or `_NONE`; and the number of arcs looked at."""
    leading_side = int(degree_of(graph, graph.pairs[edge, 1]) < degree_of(graph, graph.pairs[edge, 0]))
    for side in range(2):
        root = graph.pairs[edge, side]
        search.queue[side ^ leading_side] = root  # The root with fewer arcs goes first.
        search.stamps[root] = stamp + side
        search.entries[root] = edge
    sign = 1.0 if residuals[edge] > 0 else -1.0
    head = 0
    tail = 2
    n_arcs = 0
    # A tree's leads are its nodes in the queue, and its negative edges that the other tree may yet reach.
    first_leads = 1
    second_leads = 1
    while head < tail and first_leads and second_leads and n_arcs < plan.reach:
        node = search.queue[head]
        head += 1
        side = search.stamps[node] - stamp
        far_part = labels[graph.pairs[edge, 1 - side]]
        n_seen = min(degree_of(graph, node), plan.reach // 2)  # A hub must not take all of the search.
        n_arcs += n_seen
        new_leads = -1
        for arc in range(np.uint64(graph.starts[node]), np.uint64(graph.starts[node] + n_seen)):
            other = graph.others[arc]
            residual = residuals[graph.edges[arc]]
            if search.stamps[other] == stamp + 1 - side and sign * residual < 0:
                return np.int64(graph.edges[arc]), n_arcs  # type: ignore[return-value]
            may_enter = plan.crosses_borders | (labels[other] == labels[node])
            grows = (residual > 0) & (search.stamps[other] < stamp) & may_enter
            if grows:
                search.stamps[other] = stamp + side
                search.entries[other] = graph.edges[arc]
                search.queue[tail] = other
                tail += 1
            may_link = (sign > 0) & (residual < 0) & (plan.crosses_borders | (labels[other] == far_part))
            new_leads += grows | may_link
        first_leads += new_leads * (1 - side)
        second_leads += new_leads * side
    return _NONE, n_arcs


@inline
def _trace(graph: SignedGraph, search: _Search, edge: int, link: int, cycle: Array) -> int:
    """List the cycle through the roots' `edge` and the trees' `link`, and return its length."""
    cycle[0] = edge
    cycle[1] = link
    length = 2
    for side in range(2):
        node = graph.pairs[link, side]
        while search.entries[node] != edge:
            entry = search.entries[node]
            cycle[length] = entry
            length += 1
            node = graph.pairs[entry, 1] if graph.pairs[entry, 0] == node else graph.pairs[entry, 0]
    return length


@kernel
def _pack(
    task_counters: Array,
    worker: int,
    graph: SignedGraph,
    residuals: Array,
    labels: Array,
    search: _Search,
    plan: _Pass,
    cycles: _Cycles,
) -> None:
    arcs_left = plan.max_arcs
    for edge in range(len(residuals)):
        while disagrees(graph.pairs, residuals, labels, edge):
            if arcs_left < 0 or stopped(task_counters):
                return
            cycles.counts[1] += 1
            link, n_arcs = _grow_trees(graph, residuals, labels, search, plan, edge, 2 * cycles.counts[1])
            arcs_left -= n_arcs
            if link == _NONE:
                break
            start = cycles.ends[cycles.counts[0]]
            end = start + _trace(graph, search, edge, link, cycles.edges[start:])
            weight = np.inf
            for member in cycles.edges[start:end]:
                weight = min(weight, abs(residuals[member]))
            for member in cycles.edges[start:end]:
                residuals[member] -= weight if residuals[member] > 0 else -weight
            cycles.weight[0] += weight
            if end + len(labels) <= len(cycles.edges):
                cycles.counts[0] += 1
                cycles.ends[cycles.counts[0]] = end


class Packing(NamedTuple):
    bound: float
    residuals: Array
    starts: Array
    """Where each cycle that was kept starts in `edges`, and where the last ends."""
    edges: Array


def pack(graph: SignedGraph, costs: Array, labels: Array, run: Run, room: int = 0) -> Packing:
    """Pack cycles under `costs`, guided by `labels`, and keep the first of them, with up to `room` edges in all.

    With room for the longest, it keeps at least one if any negative edge is within a connected part, time permitting.
    It reorders the arcs of hubs.
    """
    n_nodes = graph.n_nodes
    n_arcs = len(graph.others)
    residuals = costs.copy()
    search = _Search(np.zeros(n_nodes, np.int64), np.empty(n_nodes, Index), np.empty(n_nodes, Index))
    cycles = _Cycles(
        edges=np.empty(room + n_nodes, Index),
        ends=np.zeros(room // _MIN_CYCLE_LENGTH + 1, np.int64),
        counts=np.zeros(2, np.int64),
        weight=np.zeros(1),
    )

    def make_pass(reach: int, crosses_borders: bool) -> None:
        plan = _Pass(reach, _MAX_VISITS_PER_ARC * n_arcs, crosses_borders)
        if not run.overdue():
            run.pool.run(_pack, graph, residuals, labels, search, plan, cycles, work=_WORK_PER_ARC * n_arcs, tasks=1)

    mean_degree = n_arcs // max(n_nodes, 1) + 1
    _put_hubs_first(graph, _HUB_DEGREE_RATIO * mean_degree)
    for n_expanded, crosses_borders in _PASSES:
        make_pass(n_expanded * mean_degree, crosses_borders)
    if room and cycles.counts[0] == 0:
        make_pass(2 * n_arcs, crosses_borders=False)

    starts = cycles.ends[: cycles.counts[0] + 1]
    return Packing(float(cycles.weight[0]) * (1 - _BOUND_MARGIN), residuals, starts, cycles.edges[: starts[-1]])
