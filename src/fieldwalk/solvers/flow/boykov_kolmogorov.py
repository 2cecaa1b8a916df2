"""Maximum flow on float capacities, by Boykov and Kolmogorov's algorithm (PAMI 2004).

Two search trees grow from the terminals. Where they meet, flow is pushed along the path. Nodes cut off by a
saturated arc are orphans, which are then adopted by another node of their tree, or set free. An arc is only ever
reduced by the smallest residual capacity on its path, so one arc reaches exactly zero and floats need no tolerance.

The clock counts augmentations. A node's `timestamp` says when its `depth` was last known to be right.
"""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, routine
from fieldwalk.compute.workers import stopped
from fieldwalk.solvers.flow.network import Network

# A node's `tree`
SOURCE = 0
SINK = 1
FREE = 2

# In place of a `parent_arc`
_ROOT = -1
_ORPHAN = -2

_INACTIVE = -1  # In place of `next_active`
_NO_PATH = 0  # In place of a depth. A terminal's children have a depth of 1.
_INFINITE_DEPTH = 2**31


@inline
def _activate(nodes: Array, node: int, last_active: int) -> int:
    """Queue a node unless it is queued already, and return the queue's last node, which points to itself."""
    if nodes[node].next_active != _INACTIVE:
        return last_active
    nodes[last_active].next_active = node
    nodes[node].next_active = node
    return node


@inline
def _start_trees(task_counters: Array, network: Network, n_nodes: int) -> int:
    """Make each node with an excess a child of its terminal. Return the last active node."""
    nodes = network.nodes
    arcs = network.arcs
    for node in range(n_nodes):
        excess = nodes[node].excess
        if excess > 0:
            nodes[node].tree = SOURCE
        elif excess < 0:
            nodes[node].tree = SINK
        else:
            nodes[node].tree = FREE
        nodes[node].parent_arc = _ROOT
        nodes[node].next_active = _INACTIVE
        nodes[node].timestamp = 0
        nodes[node].depth = 1

    sentinel = n_nodes
    nodes[sentinel].next_active = sentinel
    last_active = sentinel
    for node in range(n_nodes):
        if stopped(task_counters):
            break
        on_boundary = False  # Only a node with a neighbour outside its tree can grow it.
        for arc in range(nodes[node].first_arc, nodes[node + 1].first_arc):
            on_boundary |= nodes[arcs[arc].head].tree != nodes[node].tree
        if on_boundary and nodes[node].tree != FREE:
            last_active = _activate(nodes, node, last_active)
    return last_active


@inline
def _flow_arc(arcs: Array, to_parent: int, tree: int) -> int:
    """Which of a child's arc and its twin carries the flow: up the sink's tree, but down the source's."""
    return arcs[to_parent].twin if tree == SOURCE else to_parent


@inline
def _augment(network: Network, bridge: int) -> tuple[int, int]:
    """Push flow along the path through an arc from the source's tree to the sink's.

    Return the number of orphans, and the steps taken.
    """
    nodes = network.nodes
    arcs = network.arcs
    bridge_ends = (arcs[arcs[bridge].twin].head, arcs[bridge].head)  # Indexed by tree

    flow = arcs[bridge].residual
    length = 0
    for tree in (SOURCE, SINK):
        node = bridge_ends[tree]
        while nodes[node].parent_arc != _ROOT:
            to_parent = np.uint32(nodes[node].parent_arc)  # Unsigned, so that Numba omits the test for wrapping.
            flow = min(flow, arcs[_flow_arc(arcs, to_parent, tree)].residual)  # type: ignore[arg-type]
            node = arcs[to_parent].head
            length += 1
        flow = min(flow, abs(nodes[node].excess))

    arcs[bridge].residual -= flow
    arcs[arcs[bridge].twin].residual += flow
    n_orphans = 0
    for tree in (SOURCE, SINK):
        node = bridge_ends[tree]
        while nodes[node].parent_arc != _ROOT:
            to_parent = np.uint32(nodes[node].parent_arc)
            arc = _flow_arc(arcs, to_parent, tree)  # type: ignore[arg-type]
            arcs[arc].residual -= flow
            arcs[arcs[arc].twin].residual += flow
            if arcs[arc].residual == 0:
                nodes[node].parent_arc = _ORPHAN
                network.orphans[n_orphans] = node
                n_orphans += 1
            node = arcs[to_parent].head
        nodes[node].excess += -flow if tree == SOURCE else flow
        if nodes[node].excess == 0:
            nodes[node].parent_arc = _ORPHAN
            network.orphans[n_orphans] = node
            n_orphans += 1
    return n_orphans, 2 * length


@inline
def _verified_depth(nodes: Array, arcs: Array, start: int, clock: int) -> tuple[int, int]:
    """A node's distance from its terminal, or `_NO_PATH` if it descends from an orphan; and the steps taken.

    The depths along a good path are recorded, so that later searches can stop there.
    """
    node = start
    steps = 0
    while nodes[node].timestamp != clock:
        if nodes[node].parent_arc == _ORPHAN:
            return _NO_PATH, steps
        if nodes[node].parent_arc == _ROOT:
            nodes[node].timestamp = clock
            nodes[node].depth = 1
        else:
            node = arcs[np.uint32(nodes[node].parent_arc)].head
            steps += 1
    depth = steps + nodes[node].depth

    node = start
    node_depth = depth
    while nodes[node].timestamp != clock:
        nodes[node].timestamp = clock
        nodes[node].depth = node_depth
        node = arcs[np.uint32(nodes[node].parent_arc)].head
        node_depth -= 1
    return depth, steps


@inline
def _adopt_orphans(network: Network, n_orphans: int, clock: int, last_active: int) -> tuple[int, int]:
    """Give each orphan the shallowest parent it can have, or free it. Return the last active node, and the steps."""
    nodes = network.nodes
    arcs = network.arcs
    orphans = network.orphans
    for i in range(n_orphans // 2):  # Reverse them, so that those nearest a terminal go first.
        mirrored = n_orphans - 1 - i
        orphans[i], orphans[mirrored] = orphans[mirrored], orphans[i]

    steps = 0
    front = 0
    back = n_orphans
    while front != back:
        orphan = orphans[front]
        front = front + 1 if front + 1 < len(orphans) else 0
        tree = nodes[orphan].tree
        steps += np.int64(nodes[orphan + 1].first_arc - nodes[orphan].first_arc)  # type: ignore[assignment]

        parent_arc = _ORPHAN
        parent_depth = _INFINITE_DEPTH
        for arc in range(nodes[orphan].first_arc, nodes[orphan + 1].first_arc):
            other = arcs[arc].head
            if nodes[other].tree == tree and arcs[_flow_arc(arcs, arc, tree)].residual > 0:
                depth, steps_up = _verified_depth(nodes, arcs, other, clock)
                steps += steps_up
                if _NO_PATH < depth < parent_depth:
                    parent_arc = arc
                    parent_depth = depth
        if parent_arc != _ORPHAN:
            nodes[orphan].parent_arc = parent_arc
            nodes[orphan].timestamp = clock
            nodes[orphan].depth = parent_depth + 1
            continue

        # Free it. Its children become orphans, and the neighbours that could reach it again become active.
        nodes[orphan].tree = FREE
        for arc in range(nodes[orphan].first_arc, nodes[orphan + 1].first_arc):
            other = arcs[arc].head
            if nodes[other].tree != tree:
                continue
            if arcs[_flow_arc(arcs, arc, tree)].residual > 0:
                last_active = _activate(nodes, other, last_active)
            if nodes[other].parent_arc == arcs[arc].twin:
                nodes[other].parent_arc = _ORPHAN
                orphans[back] = other
                back = back + 1 if back + 1 < len(orphans) else 0
    return last_active, steps


@inline
def _is_shortcut(nodes: Array, parent: int, child: int) -> bool:
    """Whether `parent` is known to offer `child` a shorter way to their terminal."""
    return nodes[child].timestamp <= nodes[parent].timestamp and nodes[child].depth > nodes[parent].depth + 1


@routine
def augment_paths(task_counters: Array, network: Network, n_nodes: int, max_steps: float) -> bool:
    """Add to the residual graph's flow until it is the maximum, or return False once that has taken `max_steps`.

    Then the `SINK` tree holds just the nodes that can reach the sink. An abandoned call leaves the trees as they are.
    """
    last_active = _start_trees(task_counters, network, n_nodes)
    nodes = network.nodes
    arcs = network.arcs
    clock = 0
    steps = 0
    node = n_nodes  # The sentinel
    while node != last_active and not stopped(task_counters):
        next_active = nodes[node].next_active
        nodes[node].next_active = _INACTIVE
        node = next_active

        arc = nodes[node].first_arc
        while arc < nodes[node + 1].first_arc and nodes[node].tree != FREE:
            tree = nodes[node].tree
            opposite_tree = SOURCE + SINK - tree
            other = arcs[arc].head
            twin = arcs[arc].twin
            towards_sink = arc if tree == SOURCE else twin
            if arcs[towards_sink].residual > 0:
                if nodes[other].tree == opposite_tree:
                    clock += 1
                    if stopped(task_counters):
                        return True
                    if steps >= max_steps:
                        return False
                    n_orphans, path_steps = _augment(network, towards_sink)
                    last_active, adoption_steps = _adopt_orphans(network, n_orphans, clock, last_active)
                    rescanned = np.int64(arc - nodes[node].first_arc)  # At a hub, this is most of the work.
                    steps += path_steps + adoption_steps + rescanned  # type: ignore[assignment]
                    arc = nodes[node].first_arc  # The trees have changed, so look at every neighbour again.
                    continue
                was_free = nodes[other].tree == FREE
                if was_free or _is_shortcut(nodes, node, other):
                    nodes[other].tree = tree
                    nodes[other].parent_arc = twin
                    nodes[other].timestamp = nodes[node].timestamp
                    nodes[other].depth = nodes[node].depth + 1
                    if was_free:
                        last_active = _activate(nodes, other, last_active)
            arc += 1
    return True
