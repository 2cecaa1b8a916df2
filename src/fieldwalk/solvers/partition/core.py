"""A thorough search of the small part of a graph in which a packing leaves a partition in doubt.

A better partition must disagree with less residual cost. So it mends a disagreement that still has some, and seldom
cuts an uncut edge that has some. Those edges are contracted, except around such disagreements, and parts that are far
from any are left out. What remains is the **core**.
"""

from collections.abc import Iterator

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.run import Run
from fieldwalk.solvers.partition.crossover import crossover
from fieldwalk.solvers.partition.graph import (
    Index,
    SignedGraph,
    arcs_of,
    components,
    contract,
    holds_any,
    mark_disagreements,
)
from fieldwalk.solvers.partition.multilevel import Level, contract_greedily, move_at_every_level, project
from fieldwalk.solvers.partition.parts import labels_of_clusters

_MIN_FREE_NODES = 100
_COST_NOISE = 0.6  # The standard deviation of the logarithm of the factor by which a restart multiplies each cost
# A small core's restarts are made side by side, on copies with this many edges in all, which saves calls.
_EDGES_PER_BATCH = 2000
_MAX_COPIES = 8
_MIN_RESTARTS = 3
_MAX_SMALL_SHARE = 0.5  # Of the edges
_ALWAYS_SMALL_EDGES = 20_000
_LARGE_CORE_CYCLES = 4


@kernel
def _free_neighbourhoods(
    graph: SignedGraph, labels: Array, is_free: Array, queue: Array, residuals: Array, is_involved: Array
) -> None:
    """Free the neighbours of the nodes that are free, and further ones while there are few.

    Clear the residuals of the free nodes' edges, and mark the parts that those touch.
    """
    tail = 0
    for node in range(len(is_free)):
        if is_free[node]:
            queue[tail] = node
            tail += 1
    n_suspects = tail
    head = 0
    while head < tail:
        spreads = head < n_suspects or tail < _MIN_FREE_NODES
        for arc in arcs_of(graph, queue[head]):
            other = graph.others[arc]
            residuals[graph.edges[arc]] = 0.0
            is_involved[labels[other]] = True
            if spreads and not is_free[other]:
                is_free[other] = True
                queue[tail] = other
                tail += 1
        head += 1


def _core_level(graph: SignedGraph, labels: Array, suspects: Array, residuals: Array) -> Level:
    is_involved = np.zeros_like(suspects)
    _free_neighbourhoods(graph, labels, suspects.copy(), np.empty_like(labels), residuals, is_involved)
    pieces, n_pieces = components(graph.pairs, residuals, labels)
    in_core = is_involved.take(labels)
    piece_counts = np.cumsum(holds_any(in_core, pieces, n_pieces), dtype=Index)
    n_open = int(piece_counts[-1])
    left_out_counts = np.cumsum(~is_involved[: labels.max() + 1], dtype=Index)
    clusters = np.where(in_core, piece_counts.take(pieces), n_open + left_out_counts.take(labels)) - 1
    return Level(clusters, n_open, n_open + int(left_out_counts[-1]))


def _side_by_side(graph: SignedGraph, n_copies: int) -> SignedGraph:
    nodes = np.arange(n_copies * graph.n_nodes, dtype=Index)
    pairs = graph.pairs + graph.n_nodes * nodes[:n_copies, None, None]
    return contract(pairs.reshape(-1, 2), np.tile(graph.costs, n_copies), nodes, len(nodes))


def _restarts(core: SignedGraph, suspects: Array, run: Run) -> Iterator[Array]:
    """New partitions, each contracted greedily under noisy costs and then improved under the true ones."""
    n_copies = min(max(_EDGES_PER_BATCH // len(core.costs), 1), _MAX_COPIES)
    batch = _side_by_side(core, n_copies)
    for _ in range(0, _MIN_RESTARTS, n_copies):
        if run.overdue():
            return
        noisy_costs = batch.costs * run.random.lognormal(sigma=_COST_NOISE, size=len(batch.costs))
        labels = contract_greedily(batch._replace(costs=noisy_costs), run)
        labels = move_at_every_level(batch, labels, np.tile(suspects, n_copies), run)
        for copy in labels.reshape(n_copies, -1):
            yield components(core.pairs, core.costs, copy)[0]


class Core:
    """The core of a partition whose parts are numbered from 0. Making it overwrites the packing's `residuals`."""

    def __init__(self, graph: SignedGraph, labels: Array, residuals: Array) -> None:
        suspects = np.zeros(graph.n_nodes, bool)
        mark_disagreements(graph.pairs, residuals, labels, suspects)
        if not suspects.any():  # The gap comes from cycles with several disagreements.
            mark_disagreements(graph.pairs, graph.costs, labels, suspects)
        self._level = _core_level(graph, labels, suspects, residuals)
        clusters, n_open, _ = self._level
        self._graph = contract(graph.pairs, graph.costs, clusters, n_open)
        self._suspects = holds_any(suspects, clusters, n_open)
        self._labels = labels_of_clusters(labels, clusters, n_open)
        self.is_small = len(self._graph.costs) <= max(_MAX_SMALL_SHARE * len(graph.costs), _ALWAYS_SMALL_EDGES)

    def search(self, run: Run) -> Array:
        """A partition of the whole graph that is no worse.

        In a large core, a restart differs nearly everywhere, and leaves a crossover little to choose. So the partition
        itself gets the moves.
        """
        best = self._labels
        if self.is_small:
            for fresh in _restarts(self._graph, self._suspects, run):
                best = crossover(self._graph, best, fresh)
        for _ in range(1 if self.is_small else _LARGE_CORE_CYCLES):
            best = move_at_every_level(self._graph, best, self._suspects, run)
        return project(best, [self._level])
