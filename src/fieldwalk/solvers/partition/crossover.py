"""The better of two partitions, chosen separately wherever they differ."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.solvers.partition.graph import Index, SignedGraph, components, degree_of
from fieldwalk.solvers.union_find import number_sets, unite


@kernel
def _cross(graph: SignedGraph, old: Array, new: Array, cells: Array, sizes: Array, largest: Array, sums: Array) -> None:
    """Overwrite `new` with the crossover, in labels below twice the number of nodes. `cells` start as the nodes."""
    n_nodes = len(old)
    pairs = graph.pairs

    # Cells are the connected pieces that both partitions keep whole. Two parts match if they share their largest.
    for edge in range(len(pairs)):
        if old[pairs[edge, 0]] == old[pairs[edge, 1]] and new[pairs[edge, 0]] == new[pairs[edge, 1]]:
            unite(cells, pairs[edge, 0], pairs[edge, 1])
    number_sets(cells)
    for node in range(n_nodes):
        sizes[cells[node]] += degree_of(graph, node) + 1
        largest[0, old[node]] = node
        largest[1, new[node]] = node
    for node in range(n_nodes):
        if sizes[cells[node]] > sizes[cells[largest[0, old[node]]]]:
            largest[0, old[node]] = node
        if sizes[cells[node]] > sizes[cells[largest[1, new[node]]]]:
            largest[1, new[node]] = node
    for node in range(n_nodes):
        anchor = largest[1, new[node]]
        is_matched = cells[largest[0, old[anchor]]] == cells[anchor]
        new[node] = old[anchor] if is_matched else n_nodes + new[node]

    # No edge links two patches of nodes whose labels differ, so their changes of energy add up.
    patches = cells
    for node in range(n_nodes):
        patches[node] = node
    for edge in range(len(pairs)):
        if old[pairs[edge, 0]] != new[pairs[edge, 0]] and old[pairs[edge, 1]] != new[pairs[edge, 1]]:
            unite(patches, pairs[edge, 0], pairs[edge, 1])
    number_sets(patches)
    for edge in range(len(pairs)):
        first = pairs[edge, 0]
        second = pairs[edge, 1]
        is_cut = new[first] != new[second]
        if is_cut != (old[first] != old[second]):
            changed = first if old[first] != new[first] else second
            sums[patches[changed]] += graph.costs[edge] if is_cut else -graph.costs[edge]
    for node in range(n_nodes):
        if sums[patches[node]] > 0:
            new[node] = old[node]


def crossover(graph: SignedGraph, old: Array, new: Array) -> Array:
    """A partition that is no worse than either."""
    n_nodes = graph.n_nodes
    crossed = new.copy()
    cells = np.arange(n_nodes, dtype=Index)
    _cross(graph, old, crossed, cells, np.zeros(n_nodes, np.int64), np.empty((2, n_nodes), Index), np.zeros(n_nodes))
    return components(graph.pairs, graph.costs, crossed)[0]
