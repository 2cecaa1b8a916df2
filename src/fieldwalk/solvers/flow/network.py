"""A flow network's arrays, and its residual graph."""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline
from fieldwalk.compute.workers import stopped
from fieldwalk.models.checks import check_size

_SHARED_FIELDS = [
    ("excess", "f8"),  # The residual capacity from the source if positive, or to the sink if negative
    ("first_arc", "u4"),  # The node's arcs run up to the next node's first.
    ("parent_arc", "i4"),  # From this node to its parent
]
# Each method has four more fields of its own, in the same memory.
_NODE = np.dtype(
    [*_SHARED_FIELDS, ("next_active", "i4"), ("timestamp", "u4"), ("depth", "u4"), ("tree", "u4")], align=True
)
_FOREST_NODE = np.dtype(
    [*_SHARED_FIELDS, ("next_root", "u4"), ("label", "u4"), ("current_arc", "u4"), ("child_arc", "u4")], align=True
)
_LEVEL = np.dtype([("population", "u4"), ("last_root", "i4")], align=True)
_ARC = np.dtype([("residual", "f8"), ("head", "u4"), ("twin", "u4")], align=True)


class Network(NamedTuple):
    """The arrays of a flow network. Fill in `excess`, `ends` and `capacities`, and call `find_cut`."""

    excess: Array
    """Each node's capacity from the source, less that to the sink."""
    ends: Array
    """(edges, 2)"""
    capacities: Array
    """(edges, 2): from each edge's first end to its second, and back."""
    nodes: Array
    """One for each node, then a sentinel, which ends the last node's arcs and heads the queue of active nodes."""
    forest: Array
    """`nodes`, with pseudoflow's fields."""
    levels: Array
    """One for each of pseudoflow's labels."""
    arcs: Array
    orphans: Array
    """A circular queue."""


def network_bytes(n_nodes: float, n_edges: float) -> float:
    """The memory of a `Network`."""
    per_node = 8 + _NODE.itemsize + _LEVEL.itemsize + 4  # `excess`, `nodes`, `levels` and `orphans`
    per_edge = 8 + 16 + 2 * _ARC.itemsize  # `ends`, `capacities` and `arcs`
    return n_nodes * per_node + n_edges * per_edge


def allocate_network(max_nodes: int, max_edges: int) -> Network:
    check_size(max_nodes + 2 * max_edges, 1)
    nodes = np.empty(max_nodes + 1, _NODE)
    return Network(
        excess=np.empty(max_nodes),
        ends=np.empty((max_edges, 2), np.uint32),
        capacities=np.empty((max_edges, 2)),
        nodes=nodes,
        forest=nodes.view(_FOREST_NODE),
        levels=np.empty(max_nodes + 3, _LEVEL),
        arcs=np.empty(2 * max_edges, _ARC),
        orphans=np.empty(max_nodes + 1, np.uint32),
    )


@inline
def build_arcs(task_counters: Array, network: Network, n_nodes: int, n_edges: int) -> None:
    """Group the arcs by their tails with a counting sort, and saturate the paths that cross only one edge."""
    nodes = network.nodes
    arcs = network.arcs
    for node in range(n_nodes + 1):
        if stopped(task_counters):
            return
        nodes[node].first_arc = 0
    for edge in range(n_edges):
        if stopped(task_counters):
            return
        nodes[network.ends[edge, 0]].first_arc += 1
        nodes[network.ends[edge, 1]].first_arc += 1
    for node in range(n_nodes):
        nodes[node + 1].first_arc += nodes[node].first_arc

    # Each `first_arc` is now the end of its node's range, which is filled backwards.
    for edge in range(n_edges):
        if stopped(task_counters):
            return
        i = network.ends[edge, 0]
        j = network.ends[edge, 1]
        capacity_ij = network.capacities[edge, 0]
        capacity_ji = network.capacities[edge, 1]
        excess_i = network.excess[i]
        excess_j = network.excess[j]
        flow_ij = max(min(min(excess_i, -excess_j), capacity_ij), 0.0)
        flow_ji = max(min(min(excess_j, -excess_i), capacity_ji), 0.0)
        flow = flow_ij - flow_ji
        network.excess[i] = excess_i - flow
        network.excess[j] = excess_j + flow

        nodes[i].first_arc -= 1
        nodes[j].first_arc -= 1
        arc_ij = nodes[i].first_arc
        arc_ji = nodes[j].first_arc
        arcs[arc_ij].residual = capacity_ij - flow
        arcs[arc_ij].head = j
        arcs[arc_ij].twin = arc_ji
        arcs[arc_ji].residual = capacity_ji + flow
        arcs[arc_ji].head = i
        arcs[arc_ji].twin = arc_ij
    for node in range(n_nodes):
        nodes[node].excess = network.excess[node]


@inline
def reverse(network: Network, n_nodes: int) -> None:
    """Exchange the source and the sink, and turn every arc round."""
    nodes = network.nodes
    arcs = network.arcs
    for node in range(n_nodes):
        nodes[node].excess = -nodes[node].excess
    for arc in range(nodes[n_nodes].first_arc):
        twin = arcs[arc].twin
        if arc < twin:
            arcs[arc].residual, arcs[twin].residual = arcs[twin].residual, arcs[arc].residual
