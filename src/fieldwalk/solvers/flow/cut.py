"""The minimum cut of a network: by augmenting paths while they are short, and then by pseudoflow.

Augmenting paths finish most networks in a step or two for each edge, where pseudoflow relabels every node several
times. But under strong smoothing each long path carries little, and they can take hundreds. So they get about the time
that pseudoflow usually needs, and pseudoflow goes on from their flow.
"""

from math import inf

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, routine
from fieldwalk.compute.workers import stopped
from fieldwalk.solvers.flow.boykov_kolmogorov import SINK, SOURCE, augment_paths
from fieldwalk.solvers.flow.network import Network, build_arcs, reverse
from fieldwalk.solvers.flow.pseudoflow import push_excesses

_PATH_STEPS_PER_NODE_OR_EDGE = 16.0  # Anything from 6 to 24 is as fast on the whole.


@inline
def _source_is_heavier(network: Network, n_nodes: int) -> bool:
    """Whether the source's side seems the one with more nodes and more capacity to spare.

    In pseudoflow, excess that no deficit takes makes all of its side climb through the labels, but not the other.
    """
    excess = 0.0
    deficit = 0.0
    source_nodes = 0
    sink_nodes = 0
    for node in network.nodes[:n_nodes]:
        excess += max(node.excess, 0.0)
        deficit += max(-node.excess, 0.0)
        source_nodes += node.tree == SOURCE
        sink_nodes += node.tree == SINK
    return excess * source_nodes > deficit * sink_nodes


@routine
def find_cut(task_counters: Array, network: Network, n_nodes: int, n_edges: int) -> bool:
    """Find the minimum cut with the fewest nodes on the sink's side: those left in the `SINK` tree.

    An abandoned call leaves the trees as they are. It returns False if they had not been started.
    """
    build_arcs(task_counters, network, n_nodes, n_edges)
    if stopped(task_counters):
        return False
    if augment_paths(task_counters, network, n_nodes, _PATH_STEPS_PER_NODE_OR_EDGE * (n_nodes + n_edges)):
        return True

    is_reversed = _source_is_heavier(network, n_nodes)
    if is_reversed:
        reverse(network, n_nodes)
    push_excesses(task_counters, network, n_nodes)
    if stopped(task_counters):
        return False
    if is_reversed:
        reverse(network, n_nodes)
    return augment_paths(task_counters, network, n_nodes, inf)  # No path is left, so this only grows the trees.
