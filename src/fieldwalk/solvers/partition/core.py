"""A thorough search of the small part of a graph in which a packing leaves a partition in doubt.

A better partition must disagree with less residual cost. So it mends a disagreement that still has some, and seldom
cuts an uncut edge that has some. Those edges are contracted, except around such disagreements. What is left, the
**core**, typically has a tenth of the edges.
"""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.run import Run
from fieldwalk.solvers.partition.crossover import crossover
from fieldwalk.solvers.partition.graph import SignedGraph, arcs_of, components, contract, holds_any, mark_disagreements
from fieldwalk.solvers.partition.multilevel import RANDOMISED, contract_greedily, move_at_every_level
from fieldwalk.solvers.partition.parts import labels_of_clusters


@kernel
def _free_neighbourhoods(graph: SignedGraph, suspects: Array, is_free: Array, residuals: Array) -> None:
    """Clear the residuals of all edges at the suspects and at their neighbours."""
    for node in range(len(suspects)):
        if suspects[node]:
            for arc in arcs_of(graph, node):
                is_free[graph.others[arc]] = True
    for node in range(len(suspects)):
        if is_free[node]:
            for arc in arcs_of(graph, node):
                residuals[graph.edges[arc]] = 0.0


def search_core(graph: SignedGraph, labels: Array, residuals: Array, restarts: int, run: Run) -> Array:
    """A partition that is no worse than `labels`, which is crossed with so many new ones. It overwrites `residuals`."""
    suspects = np.zeros(graph.n_nodes, bool)
    mark_disagreements(graph.pairs, residuals, labels, suspects)
    _free_neighbourhoods(graph, suspects, np.zeros_like(suspects), residuals)
    clusters, n_clusters = components(graph.pairs, residuals, labels)
    core = contract(graph.pairs, graph.costs, clusters, n_clusters)
    core_suspects = holds_any(suspects, clusters, n_clusters)

    best = labels_of_clusters(labels, clusters, n_clusters)
    for _ in range(restarts):
        if run.overdue():
            break
        fresh = move_at_every_level(core, contract_greedily(core, RANDOMISED, run), core_suspects, run)
        best = crossover(core, best, fresh)
    return move_at_every_level(core, best, core_suspects, run).take(clusters)
