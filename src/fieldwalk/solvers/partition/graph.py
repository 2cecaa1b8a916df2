"""A graph whose edges attract or repel, its contraction, and its connected components.

A partition pays the cost of each edge that it cuts. It **disagrees** with a positive edge that it cuts, and with a
negative edge that it does not. Its **excess** is the sum of those edges' absolute costs, which is its energy less the
sum of the negative costs.

Nodes, edges and labels are uint32, so that indexing needs no test for a negative.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.solvers.union_find import number_sets, unite

Index = np.uint32


class SignedGraph(NamedTuple):
    """It has no loops and no parallel edges. Arcs `starts[node]` up to `starts[node + 1]` leave a node."""

    pairs: Array
    """(E, 2): each edge's nodes, the lower first. They are sorted by the lower."""
    costs: Array
    starts: Array
    others: Array
    """The node that each arc leads to."""
    edges: Array
    """Each arc's edge."""

    @property
    def n_nodes(self) -> int:
        return len(self.starts) - 1


@inline
def arcs_of(graph: SignedGraph, node: int) -> range:
    return range(np.uint64(graph.starts[node]), np.uint64(graph.starts[node + 1]))


@inline
def degree_of(graph: SignedGraph, node: int) -> int:
    return np.int64(graph.starts[node + 1]) - np.int64(graph.starts[node])  # type: ignore[return-value]


@inline
def _to_starts(counts: Array) -> None:
    """Replace each count by the sum of those before it."""
    total = 0
    for i in range(len(counts)):
        count = counts[i]
        counts[i] = total
        total += count


@kernel
def _merge_edges(
    pairs: Array, costs: Array, clusters: Array, n_clusters: int, ends: Array, slots: Array, merged: Array, sums: Array
) -> int:
    """List in `merged` and `sums` the edges between clusters, and return how many. `ends` and `slots` are zeros."""
    # A counting sort by the lower cluster
    for edge in range(len(pairs)):
        first = clusters[pairs[edge, 0]]
        second = clusters[pairs[edge, 1]]
        ends[min(first, second)] += (first != second) & (max(first, second) < n_clusters)
    _to_starts(ends)
    for edge in range(len(pairs)):
        first = clusters[pairs[edge, 0]]
        second = clusters[pairs[edge, 1]]
        if first != second and max(first, second) < n_clusters:
            at = ends[min(first, second)]
            ends[min(first, second)] += 1
            merged[at, 1] = max(first, second)
            sums[at] = costs[edge]

    # A higher cluster's slot is 1 + the last edge that was written for it. Writing never overtakes reading.
    n_merged = 0
    at = 0
    for lower in range(n_clusters):
        first_of_row = n_merged
        while at < ends[lower]:
            higher = merged[at, 1]
            if slots[higher] > first_of_row:
                sums[slots[higher] - 1] += sums[at]
            else:
                merged[n_merged, 0] = lower
                merged[n_merged, 1] = higher
                sums[n_merged] = sums[at]
                n_merged += 1
                slots[higher] = n_merged
            at += 1
    return n_merged


@kernel
def _list_arcs(graph: SignedGraph) -> None:
    """Fill in the arcs, by a counting sort. `starts` starts as zeros."""
    cursors = graph.starts[1:]
    for edge in range(len(graph.pairs)):
        cursors[graph.pairs[edge, 0]] += 1
        cursors[graph.pairs[edge, 1]] += 1
    _to_starts(cursors)
    for edge in range(len(graph.pairs)):
        for side in range(2):
            arc = cursors[graph.pairs[edge, side]]
            cursors[graph.pairs[edge, side]] += 1
            graph.others[arc] = graph.pairs[edge, 1 - side]
            graph.edges[arc] = edge


def contract(pairs: Array, costs: Array, clusters: Array, n_clusters: int) -> SignedGraph:
    """The graph that has a node for each cluster, and the sum of the costs between any two that touch.

    `clusters` gives each node's. Those numbered `n_clusters` or more are left out, with their edges.
    """
    merged = np.empty_like(pairs)
    sums = np.empty_like(costs)
    ends = np.zeros(len(clusters), Index)
    slots = np.zeros(n_clusters, Index)
    n_edges = _merge_edges(pairs, costs, clusters, n_clusters, ends, slots, merged, sums)
    graph = SignedGraph(
        pairs=merged[:n_edges],
        costs=sums[:n_edges],
        starts=np.zeros(n_clusters + 1, Index),
        others=np.empty(2 * n_edges, Index),
        edges=np.empty(2 * n_edges, Index),
    )
    _list_arcs(graph)
    return graph


@kernel
def _unite_alike(pairs: Array, strengths: Array, labels: Array, parents: Array) -> int:
    for edge in range(len(pairs)):
        if (strengths[edge] > 0) & (labels[pairs[edge, 0]] == labels[pairs[edge, 1]]):
            unite(parents, pairs[edge, 0], pairs[edge, 1])
    return number_sets(parents)


def components(pairs: Array, strengths: Array, labels: Array) -> tuple[Array, int]:
    """Each node's connected component, through the uncut edges of positive strength; and how many there are."""
    clusters = np.arange(len(labels), dtype=Index)
    return clusters, _unite_alike(pairs, strengths, labels, clusters)


@kernel
def _mark_cut(pairs: Array, labels: Array, is_cut: Array) -> None:
    for edge in range(len(pairs)):
        is_cut[edge] = labels[pairs[edge, 0]] != labels[pairs[edge, 1]]


def cut_by(pairs: Array, labels: Array) -> Array:
    """Whether each edge is cut."""
    is_cut = np.empty(len(pairs), bool)
    _mark_cut(pairs, labels, is_cut)
    return is_cut


@inline
def disagrees(pairs: Array, costs: Array, labels: Array, edge: int) -> bool:
    is_cut = labels[pairs[edge, 0]] != labels[pairs[edge, 1]]
    return (costs[edge] != 0) & (is_cut == (costs[edge] > 0))


@kernel
def excess_of(pairs: Array, costs: Array, labels: Array) -> float:
    total = 0.0
    for edge in range(len(pairs)):
        total += abs(costs[edge]) if disagrees(pairs, costs, labels, edge) else 0.0
    return total


@kernel
def mark_disagreements(pairs: Array, costs: Array, labels: Array, marks: Array) -> None:
    """Mark both ends of every edge with which the partition disagrees."""
    for edge in range(len(pairs)):
        if disagrees(pairs, costs, labels, edge):
            marks[pairs[edge, 0]] = True
            marks[pairs[edge, 1]] = True


def holds_any(marks: Array, clusters: Array, n_clusters: int) -> Array:
    """Whether each cluster has a marked node."""
    held = np.zeros(n_clusters, bool)
    held[clusters.compress(marks)] = True
    return held
