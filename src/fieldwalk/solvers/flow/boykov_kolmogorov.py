"""Maximum flow on float capacities, by Boykov and Kolmogorov's algorithm (PAMI 2004).

Two search trees grow from the terminals. Where they meet, flow is pushed along the path. Nodes cut off by a
saturated arc are orphans, which are then adopted by another node of their tree, or set free. An arc is only ever
reduced by the smallest residual capacity on its path, so one arc reaches exactly zero and floats need no tolerance.

The clock counts augmentations. A node's `timestamp` says when its `depth` was last known to be right.
"""

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, routine
from fieldwalk.compute.workers import stopped
from fieldwalk.solvers.flow.network import (
    ABSENT,
    FREE,
    ORPHAN,
    ROOT,
    SINK,
    SOURCE,
    Arcs,
    Network,
    Part,
    first_arc,
    head,
    index,
    is_within,
    push,
    residual,
    residual_back,
    stop_arc,
    twin,
)

_NO_PATH = 0  # In place of a depth. A terminal's children have a depth of 1.
_INFINITE_DEPTH = 2**31


@inline
def _after(queue: Array, place: int) -> int:
    return index(place + 1 if place + 1 < len(queue) else 0)


@inline
def activate(nodes: Array, part: Part, node: int, back: int) -> int:
    """Queue a node at the place `back`, unless it is queued already. Return the next free place."""
    if nodes[node].is_active:
        return back
    nodes[node].is_active = 1
    part.active[back] = node
    return _after(part.active, back)


@inline
def _residual_outwards(arcs: Arcs, node: int, arc: int, tree: int) -> float:
    """The capacity by which a tree can grow along an arc: flow runs down the source's tree, but up the sink's."""
    return residual(arcs, node, arc) if tree == SOURCE else residual_back(arcs, node, arc)


@inline
def _residual_inwards(arcs: Arcs, node: int, arc: int, tree: int) -> float:
    """The capacity by which a node can hang from the head of one of its arcs."""
    return residual_back(arcs, node, arc) if tree == SOURCE else residual(arcs, node, arc)


@routine
def start_trees(task_counters: Array, network: Network, part: Part) -> int:
    """Saturate the paths that cross only one edge, and make each node with an excess a child of its terminal.

    Return the number of active nodes. Even an abandoned call gives every member a tree.
    """
    nodes = network.nodes
    arcs = network.arcs
    for member in part.members:
        node = index(member)
        excess = nodes[node].excess
        first = first_arc(arcs, nodes, node)
        stop = first if stopped(task_counters) else stop_arc(arcs, nodes, node)
        for arc in range(first, stop):
            other = head(arcs, node, arc)
            if node < other <= part.last and nodes[other].excess * excess < 0:
                other_excess = nodes[other].excess
                forth = max(min(min(excess, -other_excess), residual(arcs, node, arc)), 0.0)
                back = max(min(min(other_excess, -excess), residual_back(arcs, node, arc)), 0.0)
                push(arcs, node, arc, forth - back)
                excess -= forth - back
                nodes[other].excess += forth - back
        nodes[node].excess = excess
        nodes[node].tree = FREE + (excess != 0) + (excess < 0)
        nodes[node].parent_arc = ROOT
        nodes[node].is_active = 0
        nodes[node].timestamp = 0
        nodes[node].depth = 1

    n_active = 0
    for member in part.members:
        if stopped(task_counters):
            break
        node = index(member)
        tree = nodes[node].tree
        can_grow = False
        for arc in range(first_arc(arcs, nodes, node), stop_arc(arcs, nodes, node)):
            other = head(arcs, node, arc)
            if is_within(part, other):
                can_grow |= (nodes[other].tree != tree) & (nodes[other].tree != ABSENT)
        if can_grow and tree != FREE:
            n_active = activate(nodes, part, node, n_active)
    return n_active


@inline
def _augment(network: Network, part: Part, tail: int, bridge: int) -> tuple[int, int]:
    """Push flow along the path through an arc from the source's tree to the sink's.

    Return the number of orphans, and the steps taken.
    """
    nodes = network.nodes
    arcs = network.arcs
    flow = residual(arcs, tail, bridge)
    length = 0
    for tree in (SOURCE, SINK):
        node = tail if tree == SOURCE else head(arcs, tail, bridge)
        while nodes[node].parent_arc != ROOT:
            to_parent = index(nodes[node].parent_arc)
            flow = min(flow, _residual_inwards(arcs, node, to_parent, tree))
            node = head(arcs, node, to_parent)
            length += 1
        flow = min(flow, abs(nodes[node].excess))

    push(arcs, tail, bridge, flow)
    n_orphans = 0
    for tree in (SOURCE, SINK):
        node = tail if tree == SOURCE else head(arcs, tail, bridge)
        upward_flow = -flow if tree == SOURCE else flow
        while nodes[node].parent_arc != ROOT:
            to_parent = index(nodes[node].parent_arc)
            push(arcs, node, to_parent, upward_flow)
            if _residual_inwards(arcs, node, to_parent, tree) == 0:
                nodes[node].parent_arc = ORPHAN
                part.orphans[n_orphans] = node
                n_orphans += 1
            node = head(arcs, node, to_parent)
        nodes[node].excess += upward_flow
        if nodes[node].excess == 0:
            nodes[node].parent_arc = ORPHAN
            part.orphans[n_orphans] = node
            n_orphans += 1
    return n_orphans, 2 * length


@inline
def _verified_depth(nodes: Array, arcs: Arcs, start: int, clock: int) -> tuple[int, int]:
    """A node's distance from its terminal, or `_NO_PATH` if it descends from an orphan; and the steps taken.

    The depths along a good path are recorded, so that later searches can stop there.
    """
    node = start
    steps = 0
    while nodes[node].timestamp != clock:
        if nodes[node].parent_arc == ORPHAN:
            return _NO_PATH, steps
        if nodes[node].parent_arc == ROOT:
            nodes[node].timestamp = clock
            nodes[node].depth = 1
        else:
            node = head(arcs, node, index(nodes[node].parent_arc))
            steps += 1
    depth = steps + nodes[node].depth

    node = start
    node_depth = depth
    while nodes[node].timestamp != clock:
        nodes[node].timestamp = clock
        nodes[node].depth = node_depth
        node = head(arcs, node, index(nodes[node].parent_arc))
        node_depth -= 1
    return depth, steps


@inline
def _adopt_orphans(network: Network, part: Part, n_orphans: int, clock: int, active_back: int) -> tuple[int, int]:
    """Give each orphan the shallowest parent it can have, or free it. Return the active queue's end, and the steps."""
    nodes = network.nodes
    arcs = network.arcs
    orphans = part.orphans
    for i in range(n_orphans // 2):  # Reverse them, so that those nearest a terminal go first.
        mirrored = n_orphans - 1 - i
        orphans[i], orphans[mirrored] = orphans[mirrored], orphans[i]

    steps = 0
    front = 0
    back = n_orphans
    while front != back:
        orphan = index(orphans[front])
        front = _after(orphans, front)
        tree = nodes[orphan].tree
        first = first_arc(arcs, nodes, orphan)
        stop = stop_arc(arcs, nodes, orphan)
        steps += stop - first

        parent_arc = ORPHAN
        parent_depth = _INFINITE_DEPTH
        for arc in range(first, stop):
            other = head(arcs, orphan, arc)
            if is_within(part, other) and nodes[other].tree == tree and _residual_inwards(arcs, orphan, arc, tree) > 0:
                depth, steps_up = _verified_depth(nodes, arcs, other, clock)
                steps += steps_up
                if _NO_PATH < depth < parent_depth:
                    parent_arc = arc
                    parent_depth = depth
        if parent_arc != ORPHAN:
            nodes[orphan].parent_arc = parent_arc
            nodes[orphan].timestamp = clock
            nodes[orphan].depth = parent_depth + 1
            continue

        # Free it. Its children become orphans, and the neighbours that could reach it again become active.
        nodes[orphan].tree = FREE
        for arc in range(first, stop):
            other = head(arcs, orphan, arc)
            if not is_within(part, other) or nodes[other].tree != tree:
                continue
            if _residual_inwards(arcs, orphan, arc, tree) > 0:
                active_back = activate(nodes, part, other, active_back)
            if nodes[other].parent_arc == twin(arcs, arc):
                nodes[other].parent_arc = ORPHAN
                orphans[back] = other
                back = _after(orphans, back)
    return active_back, steps


@inline
def _is_shortcut(nodes: Array, parent: int, child: int) -> bool:
    """Whether `parent` is known to offer `child` a shorter way to their terminal."""
    return nodes[child].timestamp <= nodes[parent].timestamp and nodes[child].depth > nodes[parent].depth + 1


@routine
def augment_paths(
    task_counters: Array, network: Network, part: Part, n_active: int, clock: int, max_steps: float
) -> tuple[bool, int]:
    """Add to the part's flow until it is the maximum, or has taken `max_steps`. Return if it is, and the clock.

    Then the `SINK` tree holds just the nodes that can reach the sink. An abandoned call leaves the trees as they are.
    """
    nodes = network.nodes
    arcs = network.arcs
    steps = 0
    front = 0
    back = n_active
    while front != back and not stopped(task_counters):
        node = index(part.active[front])
        front = _after(part.active, front)
        nodes[node].is_active = 0

        first = first_arc(arcs, nodes, node)
        stop = stop_arc(arcs, nodes, node)
        arc = first
        while arc < stop and nodes[node].tree != FREE:
            tree = nodes[node].tree
            other = head(arcs, node, arc)
            if is_within(part, other) and _residual_outwards(arcs, node, arc, tree) > 0:
                other_tree = nodes[other].tree
                if other_tree == SOURCE + SINK - tree:
                    if stopped(task_counters):
                        return True, clock
                    if steps >= max_steps:
                        return False, clock
                    clock += 1
                    tail = node if tree == SOURCE else other
                    n_orphans, path_steps = _augment(network, part, tail, arc if tree == SOURCE else twin(arcs, arc))
                    back, adoption_steps = _adopt_orphans(network, part, n_orphans, clock, back)
                    steps += path_steps + adoption_steps + (arc - first)  # At a hub, the rescan is most of the work.
                    arc = first  # The trees have changed, so look at every neighbour again.
                    continue
                if other_tree == FREE or (other_tree == tree and _is_shortcut(nodes, node, other)):
                    nodes[other].tree = tree
                    nodes[other].parent_arc = twin(arcs, arc)
                    nodes[other].timestamp = nodes[node].timestamp
                    nodes[other].depth = nodes[node].depth + 1
                    if other_tree == FREE:
                        back = activate(nodes, part, other, back)
            arc += 1
    return True, clock
