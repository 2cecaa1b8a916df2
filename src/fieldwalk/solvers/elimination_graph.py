"""The graph of an elimination, as kernels change it: sites leave, and their neighbours are joined to one another.

Each site has a linked list of arcs, and a hash table holds every edge. No operation on a site then takes longer for
its having a hub as a neighbour. Arcs to a site that has left stay in a list until that list is next read.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, routine
from fieldwalk.compute.random import scramble
from fieldwalk.models.checks import check_memory

MAX_NEIGHBOURS = 40
"""With more, a table would have over 2⁴⁰ entries, so its size need not be worked out."""

_NO_ARC = -1
_NO_EDGE = 0  # No edge has this key, since its ends differ.
_SLOTS_PER_EDGE = 2  # At least. A fuller hash table would make longer searches.
_BYTES_PER_ARC = 16


class EliminationGraph(NamedTuple):
    sizes: Array
    """Each site's number of labels."""
    degrees: Array
    has_left: Array
    first_arcs: Array
    next_arcs: Array
    heads: Array
    """The site that each arc leads to."""
    edge_keys: Array
    """The hash table, whose length is a power of two."""
    n_arcs: Array
    """One number. It goes past `len(heads)` if edges had to be dropped for want of room."""


def empty_graph(sizes: Array, max_edges: int) -> EliminationGraph:
    n_slots = 2 ** (_SLOTS_PER_EDGE * max_edges).bit_length()
    check_memory(2 * max_edges * _BYTES_PER_ARC + n_slots * np.dtype(np.int64).itemsize, "ordering this model's sites")
    return EliminationGraph(
        sizes=sizes,
        degrees=np.zeros(len(sizes), np.int64),
        has_left=np.zeros(len(sizes), bool),
        first_arcs=np.full(len(sizes), _NO_ARC, np.int64),
        next_arcs=np.empty(2 * max_edges, np.int64),
        heads=np.empty(2 * max_edges, np.int64),
        edge_keys=np.zeros(n_slots, np.int64),
        n_arcs=np.zeros(1, np.int64),
    )


@inline
def has_overflowed(graph: EliminationGraph) -> bool:
    return graph.n_arcs[0] > len(graph.heads)


@inline
def _find_slot(edge_keys: Array, site: int, other: int) -> tuple[int, int]:
    """An edge's key, and the slot that holds it or else the empty one that would."""
    key = (min(site, other) << 32) | max(site, other)
    last_slot = len(edge_keys) - 1
    slot = np.int64(scramble(np.uint64(0), key)) & last_slot
    while edge_keys[slot] != key and edge_keys[slot] != _NO_EDGE:
        slot = (slot + 1) & last_slot
    return key, slot  # type: ignore[return-value]


@routine
def join(graph: EliminationGraph, site: int, other: int) -> None:
    """Add an edge, unless it is there already."""
    key, slot = _find_slot(graph.edge_keys, site, other)
    if graph.edge_keys[slot] == key:
        return
    arc = graph.n_arcs[0]
    graph.n_arcs[0] += 2
    if has_overflowed(graph):
        return
    graph.edge_keys[slot] = key
    for tail, head in ((site, other), (other, site)):
        graph.heads[arc] = head
        graph.next_arcs[arc] = graph.first_arcs[tail]
        graph.first_arcs[tail] = arc
        graph.degrees[tail] += 1
        arc += 1


@inline
def _list_neighbours(graph: EliminationGraph, site: int, neighbours: Array) -> None:
    """Fill the first `degrees[site]` of `neighbours`, and drop the arcs to sites that have left."""
    count = 0
    arc = graph.first_arcs[site]
    graph.first_arcs[site] = _NO_ARC
    while arc != _NO_ARC:
        next_arc = graph.next_arcs[arc]
        if not graph.has_left[graph.heads[arc]]:
            neighbours[count] = graph.heads[arc]
            count += 1
            graph.next_arcs[arc] = graph.first_arcs[site]
            graph.first_arcs[site] = arc
        arc = next_arc


@routine
def table_entries(graph: EliminationGraph, site: int, neighbours: Array) -> float:
    """The size of the table over a site and its neighbours. Unless that is infinite, it lists them in `neighbours`."""
    if graph.degrees[site] > MAX_NEIGHBOURS:
        return np.inf
    _list_neighbours(graph, site, neighbours)
    entries = float(graph.sizes[site])
    for i in range(graph.degrees[site]):
        entries *= graph.sizes[neighbours[i]]
    return entries


@inline
def count_fill_in(graph: EliminationGraph, neighbours: Array, degree: int) -> int:
    """How many pairs of a site's listed neighbours have no edge."""
    count = 0
    for i in range(degree):
        for j in range(i):
            key, slot = _find_slot(graph.edge_keys, neighbours[i], neighbours[j])
            count += graph.edge_keys[slot] != key
    return count


@routine
def remove(graph: EliminationGraph, site: int, fill_in: bool, neighbours: Array) -> int:
    """Take a site out, list its neighbours, and return their number. With `fill_in`, join them to one another."""
    _list_neighbours(graph, site, neighbours)
    graph.has_left[site] = True
    degree = graph.degrees[site]
    for i in range(degree):
        graph.degrees[neighbours[i]] -= 1
        if fill_in:
            for j in range(i):
                join(graph, neighbours[i], neighbours[j])
    return degree
