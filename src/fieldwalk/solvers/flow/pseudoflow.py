"""Maximum flow by Hochbaum's pseudoflow algorithm (Operations Research, 2008), highest label first.

The nodes form a forest in which only roots have an excess or a deficit. A tree with an excess is strong. It looks for
a residual arc to a node whose label is one lower, hangs itself from that node, and pushes its excess towards the new
root, splitting wherever an arc is too narrow. So flow moves in bulk, where augmenting paths would carry it piecemeal.

A label never exceeds the distance to a deficit, and labels never fall from a root to its leaves. If no node has the
label just below a strong root's, its excess can reach no deficit, and the tree is stranded on the source's side.
"""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, routine
from fieldwalk.compute.workers import stopped
from fieldwalk.solvers.flow.network import Network

_ROOT = -1  # In place of a `parent_arc`
_NONE = -1  # In place of a node or an arc
_STRANDED = 2**32 - 1  # In place of a label


@inline
def _enqueue(network: Network, root: int) -> None:
    """Add a strong root to its label's queue, which is a ring that starts after its last member."""
    forest = network.forest
    level = network.levels[forest[root].label]
    if level.last_root == _NONE:
        forest[root].next_root = root
    else:
        last = np.uint32(level.last_root)  # Unsigned, so that Numba omits the test for wrapping.
        forest[root].next_root = forest[last].next_root
        forest[last].next_root = root
    level.last_root = root


@inline
def _dequeue(network: Network, label: int) -> int:
    forest = network.forest
    last = np.uint32(network.levels[label].last_root)
    first = forest[last].next_root
    forest[last].next_root = forest[first].next_root
    if first == last:
        network.levels[label].last_root = _NONE
    return first


@inline
def _open_level(network: Network, label: int) -> None:
    network.levels[label].population = 0
    network.levels[label].last_root = _NONE


@inline
def _plant(network: Network, n_nodes: int) -> None:
    """Make each node a tree, with the label 1 if it is strong and otherwise 0."""
    forest = network.forest
    _open_level(network, 0)
    _open_level(network, 1)
    for node in range(n_nodes):
        is_strong = forest[node].excess > 0
        forest[node].label = 1 if is_strong else 0
        forest[node].parent_arc = _ROOT
        forest[node].current_arc = forest[node].first_arc
        network.levels[forest[node].label].population += 1
        if is_strong:
            _enqueue(network, node)


@inline
def _merger_arc(forest: Array, arcs: Array, node: int, label: int) -> int:
    """A residual arc to a node whose label is one lower, or `_NONE`.

    An arc that fails cannot qualify until the node's own label rises, so the search goes on from where it stopped.
    """
    for arc in range(forest[node].current_arc, forest[node + 1].first_arc):
        if arcs[arc].residual > 0 and forest[arcs[arc].head].label == label - 1:
            forest[node].current_arc = arc
            return np.int64(arc)  # type: ignore[return-value]
    forest[node].current_arc = forest[node + 1].first_arc
    return _NONE


@inline
def _next_child(forest: Array, arcs: Array, node: int, max_label: int) -> int:
    """The next child that has at most `max_label`, or `_NONE`. Its own search for children is reset."""
    for arc in range(forest[node].child_arc, forest[node + 1].first_arc):
        other = arcs[arc].head
        if forest[other].parent_arc == arcs[arc].twin and forest[other].label <= max_label:
            forest[node].child_arc = arc + 1
            forest[other].child_arc = forest[other].first_arc
            return np.int64(other)  # type: ignore[return-value]
    return _NONE


@inline
def _parent(forest: Array, arcs: Array, node: int) -> int:
    return arcs[np.uint32(forest[node].parent_arc)].head


@inline
def _hang(forest: Array, arcs: Array, node: int, merger_arc: int) -> None:
    """Hang a node's tree from the head of one of its arcs, by reversing the path from the node to its root."""
    new_arc = merger_arc
    while True:
        old_arc = forest[node].parent_arc
        forest[node].parent_arc = new_arc
        if old_arc == _ROOT:
            return
        new_arc = arcs[np.uint32(old_arc)].twin
        node = arcs[np.uint32(old_arc)].head


@inline
def _push_to_root(network: Network, node: int) -> None:
    """Move a former root's excess up its new tree. What an arc cannot carry stays behind, at a new strong root."""
    forest = network.forest
    arcs = network.arcs
    flow = forest[node].excess
    forest[node].excess = 0.0
    while forest[node].parent_arc != _ROOT:
        arc = arcs[np.uint32(forest[node].parent_arc)]
        if arc.residual < flow:
            forest[node].excess = flow - arc.residual
            forest[node].parent_arc = _ROOT
            _enqueue(network, node)
            flow = arc.residual
            if flow == 0:
                return
        arc.residual -= flow
        arcs[arc.twin].residual += flow
        node = arc.head
    was_strong = forest[node].excess > 0
    forest[node].excess += flow
    if forest[node].excess > 0 and not was_strong:
        _enqueue(network, node)


@inline
def _merge_or_relabel(network: Network, root: int, label: int) -> None:
    """Search the part of a strong tree that has its root's label for a merger. A node that has none is relabelled."""
    forest = network.forest
    arcs = network.arcs
    node = root
    forest[node].child_arc = forest[node].first_arc
    while True:
        merger_arc = _merger_arc(forest, arcs, node, label)
        if merger_arc != _NONE:
            _hang(forest, arcs, node, merger_arc)
            _push_to_root(network, root)
            return
        child = _next_child(forest, arcs, node, label)
        if child != _NONE:
            node = np.uint32(child)  # type: ignore[assignment]
            continue
        network.levels[label].population -= 1
        network.levels[label + 1].population += 1
        forest[node].label = label + 1
        forest[node].current_arc = forest[node].first_arc
        if node == root:
            _enqueue(network, root)
            return
        node = _parent(forest, arcs, node)


@inline
def _strand(network: Network, root: int) -> None:
    """Take a whole tree out of the search."""
    forest = network.forest
    node = root
    forest[node].child_arc = forest[node].first_arc
    while True:
        child = _next_child(forest, network.arcs, node, _STRANDED)
        if child != _NONE:
            node = np.uint32(child)  # type: ignore[assignment]
            continue
        network.levels[forest[node].label].population -= 1
        forest[node].label = _STRANDED
        if node == root:
            return
        node = _parent(forest, network.arcs, node)


@routine
def push_excesses(task_counters: Array, network: Network, n_nodes: int) -> None:
    """Move flow in the residual graph until no excess can reach a deficit, or the call is abandoned."""
    _plant(network, n_nodes)
    label = 1  # No strong root has a higher one.
    open_levels = 2
    while label >= 0 and not stopped(task_counters):
        if network.levels[label].last_root == _NONE:
            label -= 1
            continue
        root = _dequeue(network, label)
        if label > 0 and network.levels[label - 1].population == 0:
            _strand(network, root)
            continue
        if label + 1 == open_levels:
            _open_level(network, open_levels)
            open_levels += 1
        _merge_or_relabel(network, root, label)
        label += 1
