"""Swendsen-Wang cuts on the partitions of a graph into connected parts, with P ∝ exp(−Σ costs of the cut edges / T).

A sweep offers every node each part that it touches, or one of its own. It then draws `bonds` within the parts,
contracts the clusters, and does the same on the smaller graph, so that pieces of every size move. For any strength
b ≥ 0 that does not depend on the partition, an uncut edge's odds are exp(c) = exp(c − b) · (1 + (exp(b) − 1)). So if it
is bonded with probability 1 − exp(−b), the clusters have a distribution of the same form, with costs c − b.

A. Barbu and S.-C. Zhu, "Generalizing Swendsen-Wang to sampling arbitrary posterior probabilities", PAMI 27, 2005.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel, routine
from fieldwalk.compute.random import draw_key, scalar_uniform
from fieldwalk.compute.workers import WorkerPool, stopped
from fieldwalk.mcmc.kernels.bonds import Bonds, draw_label, fill_bond_probabilities, form_clusters
from fieldwalk.solvers.partition.graph import Index, SignedGraph, arcs_of, contract, degree_of
from fieldwalk.solvers.partition.parts import ALONE, Parts, add_contacts, labels_of_clusters, parts_of, relabel
from fieldwalk.solvers.union_find import number_sets, unite

_GRIPS = (0.3, 1.0)  # A sweep's bonds have one of these shares of the positive costs.
_TETHER = 2.0  # The further strength of a node's best edge to a larger node, so that a part can move with its fringe
_MAX_LEVELS = 8
_MAX_KEPT_SHARE = 0.9  # Of the nodes. A level that would keep more ends the sweep.
_ARCS_PER_NEIGHBOUR = 32.0  # The least that a test of connection may look at
_WORK_PER_EDGE = 100  # Very roughly, in nanoseconds


class _Workspace(NamedTuple):
    options: Array
    option_costs: Array
    stamps: Array
    """The number of the last test of connection to reach each node."""
    queue: Array
    parents: Array


@routine
def _is_bypassed(
    graph: SignedGraph, labels: Array, workspace: _Workspace, node: int, part: int, stamp: int, max_arcs: float
) -> bool:
    """Whether a short search links all of a node's neighbours in a part without it. Its own label plays no role."""
    queue = workspace.queue
    tail = 0
    for arc in arcs_of(graph, node):
        other = graph.others[arc]
        if labels[other] == part:
            workspace.stamps[other] = stamp
            workspace.parents[other] = other
            queue[tail] = other
            tail += 1
    n_groups = tail
    head = 0
    while n_groups > 1 and head < tail:
        member = queue[head]
        head += 1
        if degree_of(graph, member) > max_arcs:
            continue
        max_arcs -= degree_of(graph, member)
        for arc in arcs_of(graph, member):
            other = graph.others[arc]
            if labels[other] != part or other == node:
                continue
            if workspace.stamps[other] == stamp:
                root, absorbed = unite(workspace.parents, member, other)
                n_groups -= root != absorbed
            else:
                workspace.stamps[other] = stamp
                workspace.parents[other] = member
                queue[tail] = other
                tail += 1
    return n_groups <= 1


@inline
def _draw_part(graph: SignedGraph, parts: Parts, workspace: _Workspace, node: int, uniform: float) -> int:
    """Draw among `ALONE` and the parts that a node touches, by their energies."""
    add_contacts(graph, parts, node)
    workspace.options[0] = ALONE
    workspace.option_costs[0] = 0.0
    n_options = 1
    for arc in arcs_of(graph, node):
        part = parts.labels[graph.others[arc]]
        if not np.isnan(parts.contacts[part]):  # NaN marks a part that is listed.
            workspace.options[n_options] = part
            workspace.option_costs[n_options] = -parts.contacts[part]
            parts.contacts[part] = np.nan
            n_options += 1
    for part in workspace.options[1:n_options]:
        parts.contacts[part] = 0.0
    return workspace.options[draw_label(workspace.option_costs[:n_options], 1.0, uniform)]


@kernel
def _update_nodes(
    task_counters: Array,
    worker: int,
    graph: SignedGraph,
    parts: Parts,
    workspace: _Workspace,
    arcs_per_neighbour: float,
    key: np.uint64,
) -> None:
    """A Gibbs draw for each node, which stands only if it is bypassed in both its old part and its new one.

    The test is the same for a move and its reverse, so balance holds even where the search gives up. Its reach has a
    finite mean but no limit, so every partition can be reached.
    """
    labels = parts.labels
    for node in range(len(labels)):
        if stopped(task_counters):
            return
        old: int = np.int64(labels[node])  # type: ignore[assignment]
        new = _draw_part(graph, parts, workspace, node, scalar_uniform(key, 2 * node))
        if new == old or (new == ALONE and parts.sizes[old] == 1):
            continue
        max_arcs = arcs_per_neighbour * degree_of(graph, node) / np.sqrt(scalar_uniform(key, 2 * node + 1))
        can_leave = _is_bypassed(graph, labels, workspace, node, old, 2 * node + 1, max_arcs)
        if can_leave and _is_bypassed(graph, labels, workspace, node, new, 2 * node + 2, max_arcs):
            relabel(parts, node, new)


@kernel
def _bond(
    graph: SignedGraph,
    labels: Array,
    grip: float,
    key: np.uint64,
    bonds: Bonds,
    chances: Array,
    on: Array,
    clusters: Array,
) -> int:
    """Choose the strengths of `bonds`, draw them, number each node's cluster, and return how many there are."""
    for edge in range(len(graph.costs)):
        bonds.strengths[edge] = grip * max(graph.costs[edge], 0.0)
    for node in range(len(labels)):
        best_cost = -np.inf
        best_arc: int = np.uint64(0)  # type: ignore[assignment]
        for arc in arcs_of(graph, node):
            if graph.costs[graph.edges[arc]] > best_cost:
                best_cost = graph.costs[graph.edges[arc]]
                best_arc = arc
        if best_cost > -np.inf and degree_of(graph, graph.others[best_arc]) > degree_of(graph, node):
            bonds.strengths[graph.edges[best_arc]] += _TETHER

    edges = range(len(graph.costs))
    fill_bond_probabilities(bonds, 1.0, chances, edges)
    form_clusters(bonds, chances, labels, key, range(len(labels)), edges, clusters, on)
    return number_sets(clusters)


def sweep(
    graph: SignedGraph, labels: Array, temperature: float, random: np.random.Generator, pool: WorkerPool
) -> Array:
    """The chain's next partition. Parts must be connected, and must cut every edge of cost −inf."""
    graph = graph._replace(costs=graph.costs / temperature)
    labels = labels.copy()
    grip = _GRIPS[random.integers(len(_GRIPS))]
    levels: list[Array] = []
    while len(graph.costs) and not pool.overdue():
        n_nodes = graph.n_nodes
        n_edges = len(graph.costs)
        workspace = _Workspace(
            options=np.empty(n_nodes, np.int64),
            option_costs=np.empty(n_nodes),
            stamps=np.zeros(n_nodes, np.int64),
            queue=np.empty(n_nodes, Index),
            parents=np.empty(n_nodes, Index),
        )
        arguments = (graph, parts_of(labels), workspace, _ARCS_PER_NEIGHBOUR, draw_key(random))
        pool.run(_update_nodes, *arguments, work=_WORK_PER_EDGE * n_edges, tasks=1)
        if len(levels) == _MAX_LEVELS or pool.overdue():
            break

        bonds = Bonds(graph.pairs, np.empty(n_edges), max_exponent=np.inf)
        clusters = np.empty(n_nodes, Index)
        chances = np.empty(n_edges)
        n_clusters = _bond(graph, labels, grip, draw_key(random), bonds, chances, np.empty(n_edges, Index), clusters)
        if n_clusters > _MAX_KEPT_SHARE * n_nodes:
            break
        levels.append(clusters)
        graph = contract(graph.pairs, graph.costs - bonds.strengths, clusters, n_clusters)
        labels = labels_of_clusters(labels, clusters, n_clusters)

    for clusters in reversed(levels):
        labels = labels.take(clusters)
    return labels
