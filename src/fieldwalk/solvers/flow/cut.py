"""The minimum cut of a network: in parts that are then merged, by augmenting paths and by pseudoflow.

Threads cut runs of consecutive members as if no arcs joined them. Neighbouring parts are then merged in pairs, level by
level, and keep their flows and search trees, so that only the seam is left to do (Liu and Sun, CVPR 2010).

Augmenting paths finish most networks in a step or two for each edge, where pseudoflow relabels every node several
times. But under strong smoothing each long path carries little, and they can take hundreds. So they get about the time
that pseudoflow usually needs, and pseudoflow goes on from their flow. It starts afresh in every merged part, so it
waits until the merging has reached a part that paths could finish, or the whole.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, routine
from fieldwalk.solvers.flow.boykov_kolmogorov import activate, augment_paths, start_trees
from fieldwalk.solvers.flow.network import (
    ABSENT,
    FREE,
    MAX_PARTS,
    SINK,
    SOURCE,
    SPARE_ENTRIES,
    Network,
    Part,
    first_arc,
    head,
    index,
    residual,
    residual_back,
    set_residual,
    stop_arc,
    twin,
)
from fieldwalk.solvers.flow.pseudoflow import push_excesses

_PATH_STEPS_PER_NODE_OR_EDGE = 12.0  # Anything from 8 to 24 is as fast on the whole.

# Smaller parts occupy more threads, but more of their flow has to be undone.
_MIN_PART_NODES = 2**12
_MIN_PART_THICKNESS = 12  # In lengths of the longest arc

_UNFINISHED = -1  # In place of a part's clock


class Division(NamedTuple):
    """How a cut is shared out. It does not depend on the number of threads, so neither does the result."""

    n_levels: int
    """The first has 2^(n_levels − 1) parts, and the last has one."""
    reach: int
    """No arc joins nodes whose numbers differ by more."""
    steps_per_node: float
    """The budget of augmenting paths."""


def divide(n_members: int, span: int, reach: int, degree: float) -> Division:
    """The division of members whose numbers range over `span`, and that have `degree` arcs on average."""
    thickness = span // max(reach, 1)
    n_parts = max(min(n_members // _MIN_PART_NODES, thickness // _MIN_PART_THICKNESS, MAX_PARTS), 1)
    return Division(n_parts.bit_length(), reach, steps_per_node=_PATH_STEPS_PER_NODE_OR_EDGE * (1 + degree / 2))


@inline
def count_parts(division: Division, level: int) -> int:
    return 1 << (division.n_levels - 1 - level)


@inline
def make_part(network: Network, members: Array, n_parts: int, number: int) -> Part:
    """One of `n_parts` equal shares of the ascending `members`."""
    start = len(members) * number // n_parts
    stop = len(members) * (number + 1) // n_parts
    scratch = slice(start + SPARE_ENTRIES * number, stop + SPARE_ENTRIES * (number + 1))
    first = index(members[start]) if start < stop else 0
    last = index(members[stop - 1]) if start < stop else 0
    return Part(
        members[start:stop], first, last, network.active[scratch], network.orphans[scratch], network.levels[scratch]
    )


@inline
def _source_is_heavier(network: Network, part: Part) -> bool:
    """Whether the source's side seems the one with more nodes and more capacity to spare.

    In pseudoflow, excess that no deficit takes makes all of its side climb through the labels, but not the other.
    """
    excess = 0.0
    deficit = 0.0
    source_nodes = 0
    sink_nodes = 0
    for member in part.members:
        node = network.nodes[member]
        excess += max(node.excess, 0.0)
        deficit += max(-node.excess, 0.0)
        source_nodes += node.tree == SOURCE
        sink_nodes += node.tree == SINK
    return excess * source_nodes > deficit * sink_nodes


@routine
def reverse(network: Network, part: Part) -> None:
    """Exchange the source and the sink, and turn every arc within the part round."""
    nodes = network.nodes
    arcs = network.arcs
    for member in part.members:
        node = index(member)
        nodes[node].excess = -nodes[node].excess
        for arc in range(first_arc(arcs, nodes, node), stop_arc(arcs, nodes, node)):
            other = head(arcs, node, arc)
            # After pseudoflow, a member's `tree` holds the number of an arc, and that is never `ABSENT` either.
            if node < other <= part.last and nodes[other].tree != ABSENT:
                forth = residual(arcs, node, arc)
                set_residual(arcs, node, arc, residual_back(arcs, node, arc))
                set_residual(arcs, other, twin(arcs, arc), forth)


@inline
def _activate_seam(nodes: Array, part: Part, seam: int, reach: int) -> int:
    """Activate the nodes that an arc may join to the other side of the node `seam`. Return how many."""
    n_active = 0
    for member in part.members[np.searchsorted(part.members, seam - reach) :]:
        if member >= seam + reach:
            break
        if nodes[member].tree != FREE:
            n_active = activate(nodes, part, index(member), n_active)
    return n_active


@inline
def _finish_by_pseudoflow(task_counters: Array, network: Network, part: Part) -> None:
    is_reversed = _source_is_heavier(network, part)
    if is_reversed:
        reverse(network, part)
    push_excesses(task_counters, network, part)
    if is_reversed:
        reverse(network, part)


@routine
def cut_part(
    task_counters: Array, network: Network, members: Array, division: Division, level: int, number: int
) -> None:
    """Work on one part's maximum flow, once all the parts of the level before are done.

    After the last level, the `SINK` tree holds the sink's side of the minimum cut that has the fewest nodes there.
    """
    n_parts = count_parts(division, level)
    part = make_part(network, members, n_parts, number)
    own_clock = number << level  # Which is also that of its first half
    if not len(part.members):
        network.clocks[own_clock] = 0
        return
    takes_pseudoflow = n_parts == 1
    if level == 0:
        n_active = start_trees(task_counters, network, part)
        clock = 0
    else:
        first_clock = network.clocks[own_clock]
        second_clock = network.clocks[own_clock + (1 << (level - 1))]
        clock = _UNFINISHED if min(first_clock, second_clock) == _UNFINISHED else max(first_clock, second_clock)
        takes_pseudoflow |= (first_clock == _UNFINISHED) != (second_clock == _UNFINISHED)
        seam = index(members[len(members) * (2 * number + 1) // (2 * n_parts)])
        n_active = _activate_seam(network.nodes, part, seam, division.reach)

    is_maximal = False
    if clock != _UNFINISHED:
        max_steps = division.steps_per_node * len(part.members)
        is_maximal, clock = augment_paths(task_counters, network, part, n_active, clock, max_steps)
    if not is_maximal and takes_pseudoflow:
        _finish_by_pseudoflow(task_counters, network, part)
        # No path is left, so this only grows the trees.
        n_active = start_trees(task_counters, network, part)
        is_maximal, clock = augment_paths(task_counters, network, part, n_active, index(0), inf)
    network.clocks[own_clock] = clock if is_maximal else _UNFINISHED
