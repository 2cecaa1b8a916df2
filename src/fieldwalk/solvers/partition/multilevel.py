"""Greedy additive edge contraction, and local moves on ever coarser graphs.

Both contract the graph in rounds, in which each node may join the cluster at the end of its strongest edge. So a hub
takes all of its followers at once, and a round takes linear time.

M. Keuper, E. Levinkov, N. Bonneel, G. Lavoué, T. Brox and B. Andres, "Efficient decomposition of image and mesh graphs
by lifted multicuts", ICCV 2015. V. A. Traag, L. Waltman and N. J. van Eck, "From Louvain to Leiden: guaranteeing
well-connected communities", Scientific Reports 9, 2019.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.random import draw_key, scalar_uniform
from fieldwalk.compute.run import Run
from fieldwalk.solvers.partition.graph import Index, SignedGraph, arcs_of, contract, holds_any
from fieldwalk.solvers.partition.moves import move_nodes
from fieldwalk.solvers.partition.parts import labels_of_clusters

_MAX_LEVELS = 24
_UNCLUSTERED = np.iinfo(Index).max


class _Grouping(NamedTuple):
    """How nodes choose their clusters."""

    noise: float
    """An edge's strength is its cost, times a random factor from 1 to 1 + `noise`."""
    min_share: float
    """A node waits for a later round if its strongest edge is below this share of its partner's."""


_GREEDY = _Grouping(noise=0.0, min_share=0.5)
_WITHIN_PARTS = _Grouping(noise=1.0, min_share=0.0)


class Level(NamedTuple):
    clusters: Array
    n_open: int
    """The first so many clusters are the nodes of the coarser graph. Each of the rest is a finished part."""
    n_clusters: int


@inline
def _contact(graph: SignedGraph, clusters: Array, node: int, cluster: int) -> float:
    total = 0.0
    for arc in arcs_of(graph, node):
        total += graph.costs[graph.edges[arc]] if clusters[graph.others[arc]] == cluster else 0.0
    return total


@kernel
def _form_clusters(
    graph: SignedGraph,
    labels: Array,
    grouping: _Grouping,
    key: np.uint64,
    strengths: Array,
    partners: Array,
    clusters: Array,
) -> tuple[int, int]:
    """Group nodes within parts, and return the counts of a `Level`. A node with no positive edge is finished."""
    # A node's strength is 0 if its positive edges are all cut, and −inf if it has none.
    for node in range(len(labels)):
        best = -np.inf
        partner = node
        for arc in arcs_of(graph, node):
            other = graph.others[arc]
            cost = graph.costs[graph.edges[arc]]
            strength = cost * (1 + grouping.noise * scalar_uniform(key, graph.edges[arc]))
            strength = strength if labels[other] == labels[node] else 0.0
            strength = strength if cost > 0 else -np.inf
            partner = np.int64(other) if strength > best else partner  # type: ignore[assignment]
            best = max(best, strength)
        strengths[node] = best
        partners[node] = partner
        clusters[node] = _UNCLUSTERED

    n_open = 0
    for node in range(len(labels)):
        partner = partners[node]
        waits = strengths[node] <= 0 or strengths[node] < grouping.min_share * strengths[partner]
        if waits or clusters[node] != _UNCLUSTERED:
            continue
        if clusters[partner] == _UNCLUSTERED:
            clusters[partner] = n_open
            clusters[node] = n_open
            n_open += 1
        elif _contact(graph, clusters, node, clusters[partner]) > grouping.min_share * strengths[node]:
            clusters[node] = clusters[partner]

    for node in range(len(labels)):
        if clusters[node] == _UNCLUSTERED and strengths[node] >= 0:
            clusters[node] = n_open
            n_open += 1
    n_clusters = n_open
    for node in range(len(labels)):
        if clusters[node] == _UNCLUSTERED:
            clusters[node] = n_clusters
            n_clusters += 1
    return n_open, n_clusters


def _next_level(graph: SignedGraph, labels: Array, grouping: _Grouping, key: np.uint64) -> Level:
    strengths = np.empty(len(labels))
    partners = np.empty_like(labels)
    clusters = np.empty_like(labels)
    return Level(clusters, *_form_clusters(graph, labels, grouping, key, strengths, partners, clusters))


def project(labels: Array, levels: list[Level]) -> Array:
    """A partition of the coarsest graph as one of the finest. Each cluster that was left out is a part."""
    for level in reversed(levels):
        left_out = np.arange(level.n_open, level.n_clusters, dtype=Index)
        labels = np.concatenate([labels, left_out]).take(level.clusters)
    return labels


def contract_greedily(graph: SignedGraph, run: Run) -> Array:
    """Contract edges that are about the strongest around them, and add up parallel ones, while any is positive."""
    key = draw_key(run.random)
    levels: list[Level] = []
    while len(graph.costs) and len(levels) < _MAX_LEVELS and not run.overdue():
        level = _next_level(graph, np.zeros(graph.n_nodes, Index), _GREEDY, key)
        levels.append(level)
        graph = contract(graph.pairs, graph.costs, level.clusters, level.n_open)
    return project(np.arange(graph.n_nodes, dtype=Index), levels)


def move_at_every_level(graph: SignedGraph, labels: Array, suspects: Array, run: Run) -> Array:
    """A partition that is no worse: move nodes, contract random clusters within the parts, and repeat.

    Sequences of moves start only at the nodes that are `suspects`, and at their clusters.
    """
    key = draw_key(run.random)
    labels = labels.copy()
    levels: list[Level] = []
    while len(levels) < _MAX_LEVELS and not run.overdue():
        move_nodes(graph, labels, suspects, run.pool)
        level = _next_level(graph, labels, _WITHIN_PARTS, key)
        if level.n_clusters == graph.n_nodes or run.overdue():
            break
        levels.append(level)
        graph = contract(graph.pairs, graph.costs, level.clusters, level.n_open)
        labels = labels_of_clusters(labels, level.clusters, level.n_open)
        suspects = holds_any(suspects, level.clusters, level.n_clusters)[: level.n_open]
    return project(labels, levels)
