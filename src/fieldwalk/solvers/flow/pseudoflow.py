"""Maximum flow by Hochbaum's pseudoflow algorithm (Operations Research, 2008), highest label first.

The nodes form a forest in which only roots have an excess or a deficit. A tree with an excess is strong. It looks for
a residual arc to a node whose label is one lower, hangs itself from that node, and pushes its excess towards the new
root, splitting wherever an arc is too narrow. So flow moves in bulk, where augmenting paths would carry it piecemeal.

A label never exceeds the distance to a deficit, and labels never fall from a root to its leaves. If no node has the
label just below a strong root's, its excess can reach no deficit, and the tree is stranded on the source's side.
"""

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, routine
from fieldwalk.compute.workers import stopped
from fieldwalk.solvers.flow.network import (
    ROOT,
    Arcs,
    Network,
    Part,
    first_arc,
    head,
    index,
    is_within,
    push,
    residual,
    stop_arc,
    twin,
)

_NONE = -1  # In place of a node or an arc
_STRANDED = 2**32 - 1  # In place of a label


@inline
def _enqueue(forest: Array, levels: Array, root: int) -> None:
    """Add a strong root to its label's queue, which is a ring that starts after its last member."""
    level = levels[forest[root].label]
    if level.last_root == _NONE:
        forest[root].next_root = root
    else:
        last = index(level.last_root)
        forest[root].next_root = forest[last].next_root
        forest[last].next_root = root
    level.last_root = root


@inline
def _dequeue(forest: Array, levels: Array, label: int) -> int:
    last = index(levels[label].last_root)
    first = index(forest[last].next_root)
    forest[last].next_root = forest[first].next_root
    if first == last:
        levels[label].last_root = _NONE
    return first


@inline
def _open_level(levels: Array, label: int) -> None:
    levels[label].population = 0
    levels[label].last_root = _NONE


@inline
def _plant(forest: Array, arcs: Arcs, part: Part) -> None:
    """Make each node a tree, with the label 1 if it is strong and otherwise 0."""
    _open_level(part.levels, 0)
    _open_level(part.levels, 1)
    for member in part.members:
        node = index(member)
        is_strong = forest[node].excess > 0
        forest[node].label = 1 if is_strong else 0
        forest[node].parent_arc = ROOT
        forest[node].current_arc = first_arc(arcs, forest, node)
        part.levels[forest[node].label].population += 1
        if is_strong:
            _enqueue(forest, part.levels, node)


@inline
def _merger_arc(forest: Array, arcs: Arcs, part: Part, node: int, label: int) -> int:
    """A residual arc to a node whose label is one lower, or `_NONE`.

    An arc that fails cannot qualify until the node's own label rises, so the search goes on from where it stopped.
    """
    stop = stop_arc(arcs, forest, node)
    for arc in range(index(forest[node].current_arc), stop):
        other = head(arcs, node, arc)
        if residual(arcs, node, arc) > 0 and is_within(part, other) and forest[other].label == label - 1:
            forest[node].current_arc = arc
            return arc
    forest[node].current_arc = stop
    return _NONE


@inline
def _next_child(forest: Array, arcs: Arcs, part: Part, node: int, max_label: int) -> int:
    """The next child that has at most `max_label`, or `_NONE`. Its own search for children is reset."""
    for arc in range(index(forest[node].child_arc), stop_arc(arcs, forest, node)):
        other = head(arcs, node, arc)
        if is_within(part, other) and forest[other].parent_arc == twin(arcs, arc) and forest[other].label <= max_label:
            forest[node].child_arc = arc + 1
            forest[other].child_arc = first_arc(arcs, forest, other)
            return other
    return _NONE


@inline
def _parent(forest: Array, arcs: Arcs, node: int) -> int:
    return head(arcs, node, index(forest[node].parent_arc))


@inline
def _hang(forest: Array, arcs: Arcs, node: int, merger_arc: int) -> None:
    """Hang a node's tree from the head of one of its arcs, by reversing the path from the node to its root."""
    new_arc = merger_arc
    while True:
        old_arc = index(forest[node].parent_arc)
        forest[node].parent_arc = new_arc
        if old_arc == ROOT:
            return
        new_arc = twin(arcs, old_arc)
        node = head(arcs, node, old_arc)


@inline
def _push_to_root(forest: Array, arcs: Arcs, levels: Array, node: int) -> None:
    """Move a former root's excess up its new tree. What an arc cannot carry stays behind, at a new strong root."""
    flow = forest[node].excess
    forest[node].excess = 0.0
    while forest[node].parent_arc != ROOT:
        arc = index(forest[node].parent_arc)
        capacity = residual(arcs, node, arc)
        if capacity < flow:
            forest[node].excess = flow - capacity
            forest[node].parent_arc = ROOT
            _enqueue(forest, levels, node)
            flow = capacity
            if flow == 0:
                return
        push(arcs, node, arc, flow)
        node = head(arcs, node, arc)
    was_strong = forest[node].excess > 0
    forest[node].excess += flow
    if forest[node].excess > 0 and not was_strong:
        _enqueue(forest, levels, node)


@inline
def _merge_or_relabel(forest: Array, arcs: Arcs, part: Part, root: int, label: int) -> None:
    """Search the part of a strong tree that has its root's label for a merger. A node that has none is relabelled."""
    node = root
    forest[node].child_arc = first_arc(arcs, forest, node)
    while True:
        merger_arc = _merger_arc(forest, arcs, part, node, label)
        if merger_arc != _NONE:
            _hang(forest, arcs, node, merger_arc)
            _push_to_root(forest, arcs, part.levels, root)
            return
        child = _next_child(forest, arcs, part, node, label)
        if child != _NONE:
            node = index(child)
            continue
        part.levels[label].population -= 1
        part.levels[label + 1].population += 1
        forest[node].label = label + 1
        forest[node].current_arc = first_arc(arcs, forest, node)
        if node == root:
            _enqueue(forest, part.levels, root)
            return
        node = _parent(forest, arcs, node)


@inline
def _strand(forest: Array, arcs: Arcs, part: Part, root: int) -> None:
    """Take a whole tree out of the search."""
    node = root
    forest[node].child_arc = first_arc(arcs, forest, node)
    while True:
        child = _next_child(forest, arcs, part, node, _STRANDED)
        if child != _NONE:
            node = index(child)
            continue
        part.levels[forest[node].label].population -= 1
        forest[node].label = _STRANDED
        if node == root:
            return
        node = _parent(forest, arcs, node)


@routine
def push_excesses(task_counters: Array, network: Network, part: Part) -> None:
    """Move flow within a part until no excess can reach a deficit, or the call is abandoned."""
    forest = network.forest
    arcs = network.arcs
    levels = part.levels
    _plant(forest, arcs, part)
    label = 1  # No strong root has a higher one.
    open_levels = 2
    while label >= 0 and not stopped(task_counters):
        if levels[label].last_root == _NONE:
            label -= 1
            continue
        root = _dequeue(forest, levels, label)
        if label > 0 and levels[label - 1].population == 0:
            _strand(forest, arcs, part, root)
            continue
        if label + 1 == open_levels:
            _open_level(levels, open_levels)
            open_levels += 1
        _merge_or_relabel(forest, arcs, part, root, label)
        label += 1
