"""Moves of single nodes between parts: greedy ones, and Kernighan and Lin's sequences, which may first go uphill.

A sequence starts at one node and spreads to the neighbours that it makes restless, among any number of parts. Its best
prefix is kept. On a contracted graph a node is a piece of a part, or all of one, so these moves split and join parts.

No best move enters a part that **bars** the node, as one with a cannot-link edge does. So a second sequence starts by
force there. The node that bars it then leaves, and may take its place.

B. W. Kernighan and S. Lin, "An efficient heuristic procedure for partitioning graphs", Bell System Technical Journal
49, 1970.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel, routine
from fieldwalk.compute.workers import WorkerPool, stopped
from fieldwalk.solvers.partition.graph import Index, SignedGraph, arcs_of, degree_of, mark_disagreements
from fieldwalk.solvers.partition.parts import ALONE, Parts, add_contacts, clear_contacts, parts_of, relabel

_MIN_RELATIVE_GAIN = 1e-12  # Of a node's absolute costs. Less may be rounding error.
_MAX_GREEDY_PASSES = 16  # Counted in arcs. It keeps the time linear, even where moves set one another off.
_MAX_STEPS = 64
_PATIENCE = 6  # Steps of a sequence since its best prefix
_MAX_CANDIDATES = 512
# A sequence may visit this many times the arcs of its first node and an average one. So hubs seldom follow.
_ARCS_PER_FIRST_ARC = 24
_BARRING_RATIO = 8  # A part bars a node if it repels it by this many times the sum of the node's positive costs.
_WORK_PER_EDGE = 200  # Very roughly, in nanoseconds


class _Workspace(NamedTuple):
    gains: Array
    """For each node, an optimistic estimate of what its best move gains."""
    queue: Array
    is_listed: Array
    """Whether a node is in the queue, or is or has been a candidate of the sequence."""
    candidates: Array
    hopes: Array
    """The `gains` of the candidates within a sequence, by node. Those that have moved have −inf."""
    steps: Array
    """Each step's node, and the part that it left."""


@routine
def _best_move(graph: SignedGraph, parts: Parts, node: int) -> tuple[float, int]:
    """The gain and the new part of a node's best move, which may be a loss."""
    own = parts.labels[node]
    add_contacts(graph, parts, node)
    best_contact = 0.0 if parts.sizes[own] > 1 else -np.inf
    best_part = ALONE
    magnitude = 0.0
    for arc in arcs_of(graph, node):
        part = parts.labels[graph.others[arc]]
        cost = graph.costs[graph.edges[arc]]
        magnitude += abs(cost)
        if (part != own) & (cost > 0) & (parts.contacts[part] > best_contact):
            best_contact = parts.contacts[part]
            best_part = np.int64(part)  # type: ignore[assignment]
    gain = best_contact - parts.contacts[own] - _MIN_RELATIVE_GAIN * magnitude
    clear_contacts(graph, parts, node)
    return gain, best_part


@routine
def _forced_move(graph: SignedGraph, parts: Parts, node: int) -> tuple[float, int]:
    """The gain and the part of a move along the node's strongest edge to a part that bars it. The gain is 0 if none."""
    attraction = 0.0
    lowest_cost = 0.0
    for arc in arcs_of(graph, node):
        attraction += max(graph.costs[graph.edges[arc]], 0.0)
        lowest_cost = min(graph.costs[graph.edges[arc]], lowest_cost)
    barring_contact = -_BARRING_RATIO * attraction
    if lowest_cost >= barring_contact:
        return 0.0, ALONE

    own = parts.labels[node]
    add_contacts(graph, parts, node)
    best_cost = 0.0
    best_part = own
    for arc in arcs_of(graph, node):
        part = parts.labels[graph.others[arc]]
        cost = graph.costs[graph.edges[arc]]
        if cost > best_cost and parts.contacts[part] < barring_contact:
            best_cost = cost
            best_part = part
    gain = parts.contacts[best_part] - parts.contacts[own]
    clear_contacts(graph, parts, node)
    return gain, np.int64(best_part)  # type: ignore[return-value]


@inline
def _max_rise(cost: float, part: int, old: int, new: int) -> float:
    """The most that a neighbour in `part` can add to its best gain when a node moves from `old` to `new`."""
    if part == old:
        return max(2 * cost, cost)
    if part == new:
        return max(-2 * cost, -cost)
    return abs(cost)


@inline
def _descend(task_counters: Array, graph: SignedGraph, parts: Parts, workspace: _Workspace) -> None:
    """Make each node's best move while it gains. The queue is a ring, which starts with every node."""
    queue = workspace.queue
    n_nodes = len(queue)
    for node in range(n_nodes):
        queue[node] = node
        workspace.is_listed[node] = True
    head = 0
    length = n_nodes
    arcs_left = _MAX_GREEDY_PASSES * len(graph.others)
    while length and not stopped(task_counters):
        node = np.int64(queue[head])  # type: ignore[assignment]
        head = head + 1 if head + 1 < n_nodes else 0
        length -= 1
        workspace.is_listed[node] = False
        if arcs_left < 0:
            continue
        arcs_left -= degree_of(graph, node)
        gain, part = _best_move(graph, parts, node)
        workspace.gains[node] = -abs(gain)
        if gain > 0:
            old = parts.labels[node]
            new = relabel(parts, node, part)
            for arc in arcs_of(graph, node):
                other = graph.others[arc]
                workspace.gains[other] += _max_rise(graph.costs[graph.edges[arc]], parts.labels[other], old, new)
                if workspace.gains[other] > 0 and not workspace.is_listed[other]:
                    workspace.is_listed[other] = True
                    queue[(head + length) % n_nodes] = other
                    length += 1


@inline
def _try_sequence(
    graph: SignedGraph, parts: Parts, workspace: _Workspace, first: int, by_force: bool, max_arcs: int
) -> None:
    """Move `first` and then the most hopeful candidates, each once, and undo the steps after the best prefix."""
    candidates = workspace.candidates
    hopes = workspace.hopes
    candidates[0] = first
    n_candidates = 1
    hopes[first] = 0.0
    workspace.is_listed[first] = True
    n_steps = 0
    n_kept = 0
    total = 0.0
    best_total = 0.0
    arcs_left = max_arcs
    while n_steps < min(n_kept + _PATIENCE, _MAX_STEPS):
        node = first
        best_hope = -np.inf
        second_hope = -np.inf
        for candidate in candidates[:n_candidates]:
            second_hope = max(second_hope, min(best_hope, hopes[candidate]))
            node = np.int64(candidate) if hopes[candidate] > best_hope else node  # type: ignore[assignment]
            best_hope = max(best_hope, hopes[candidate])
        if best_hope == -np.inf:
            break
        hopes[node] = -np.inf
        if degree_of(graph, node) > arcs_left:
            continue
        arcs_left -= degree_of(graph, node)
        if by_force and node == first:
            gain, part = _forced_move(graph, parts, node)
            if gain == 0:
                break
        else:
            gain, part = _best_move(graph, parts, node)
        if gain < second_hope or gain == -np.inf:
            hopes[node] = gain
            continue

        old = parts.labels[node]
        new = relabel(parts, node, part)
        workspace.steps[n_steps, 0] = node
        workspace.steps[n_steps, 1] = old
        n_steps += 1
        total += gain
        if total > best_total:
            best_total = total
            n_kept = n_steps
        for arc in arcs_of(graph, node):
            other = graph.others[arc]
            cost = graph.costs[graph.edges[arc]]
            if by_force and cost < 0 and parts.labels[other] != old and parts.labels[other] != new:
                continue  # Its hope would be huge, and nearly always false.
            rise = _max_rise(cost, parts.labels[other], old, new)
            if workspace.is_listed[other]:
                hopes[other] += rise
            elif rise > 0 and n_candidates < _MAX_CANDIDATES:
                workspace.is_listed[other] = True
                hopes[other] = workspace.gains[other] + rise
                candidates[n_candidates] = other
                n_candidates += 1

    for step in range(n_steps - 1, n_kept - 1, -1):
        old = workspace.steps[step, 1]
        # Vacant parts are a stack, so a part that a step emptied is on top again when the step is undone.
        relabel(parts, workspace.steps[step, 0], old if parts.sizes[old] else ALONE)
    for candidate in candidates[:n_candidates]:
        workspace.is_listed[candidate] = False


@kernel
def _move_nodes(
    task_counters: Array, worker: int, graph: SignedGraph, parts: Parts, workspace: _Workspace, firsts: Array
) -> None:
    _descend(task_counters, graph, parts, workspace)
    mean_degree = len(graph.others) // max(len(firsts), 1) + 1
    for node in range(len(firsts)):
        if firsts[node] and not stopped(task_counters):
            max_arcs = _ARCS_PER_FIRST_ARC * (degree_of(graph, node) + mean_degree)
            for by_force in (False, True):
                _try_sequence(graph, parts, workspace, node, by_force, max_arcs)


def move_nodes(graph: SignedGraph, labels: Array, suspects: Array, pool: WorkerPool) -> None:
    """Improve `labels` in place: greedily, and then by a sequence from each suspect that has a disagreement."""
    n_nodes = graph.n_nodes
    firsts = np.zeros(n_nodes, bool)
    mark_disagreements(graph.pairs, graph.costs, labels, firsts)
    firsts &= suspects
    workspace = _Workspace(
        gains=np.zeros(n_nodes),
        queue=np.empty(n_nodes, Index),
        is_listed=np.empty(n_nodes, bool),
        candidates=np.empty(_MAX_CANDIDATES, Index),
        hopes=np.empty(n_nodes),
        steps=np.empty((_MAX_STEPS, 2), np.int64),
    )
    pool.run(_move_nodes, graph, parts_of(labels), workspace, firsts, work=_WORK_PER_EDGE * len(graph.costs), tasks=1)
