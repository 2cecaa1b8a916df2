"""The kernel of a graph-cut move, in which many sites each choose between two labels at once.

Each site with a choice is a node, which takes its option 0 on the source's side of the cut and its option 1 on the
sink's. Expansion, swap and fusion differ only in the options. An edge between nodes x and y has four costs, e00,
e01, e10 and e11, which are written as

    e00 + u_x · x + u_y · y + (e01 − e00 − u_y) · (1 − x) · y + (e10 − e00 − u_x) · x · (1 − y),

with u_x + u_y = e11 − e00. The last two coefficients are the capacities of the edge's arcs. They can both be zero or
more only if the costs are submodular: e00 + e11 ≤ e01 + e10. Other costs are made so by raising labellings other
than the current one, so no move can raise the energy.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.workers import stopped
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.field import Field, arc_term, arcs, edge_cost, neighbour, unary_cost
from fieldwalk.solvers.flow.boykov_kolmogorov import SINK
from fieldwalk.solvers.flow.cut import find_cut
from fieldwalk.solvers.flow.network import Network
from fieldwalk.solvers.rounding import SUM_ROUNDING

EXPAND, SWAP, FUSE = range(3)

_NO_NODE = -1
_FLOAT32_MARGIN = 1.000001  # Keeps an upper bound valid when it is rounded to float32.
_FORBIDDEN_ROUNDING = 1e-15 * FORBIDDEN  # A violation this large comes from forbidden pairs, and is never excused.

# The columns of `MoveWorkspace.label_usage`: the sites that have a label before the move, how many of those are
# nodes, the sites that have it afterwards, and the label's own node.
_USAGE_COLUMNS = 4
_SITES_BEFORE, _MOVABLE_SITES, _SITES_AFTER, _LABEL_NODE = range(_USAGE_COLUMNS)

# The entries of `MoveWorkspace.result`
_RESULT_ENTRIES = 3
N_CHANGED, IS_EXACT, NETWORK_SIZE = range(_RESULT_ENTRIES)


class Move(NamedTuple):
    """`EXPAND` offers every site `alpha`. `SWAP` exchanges `alpha` and `beta`. `FUSE` offers another labelling."""

    kind: int
    alpha: int = 0
    beta: int = 0


class MoveWorkspace(NamedTuple):
    """What a move needs besides its network."""

    node_sites: Array
    options: Array
    """(nodes, 2): each node's labels on the source's side and on the sink's."""
    site_nodes: Array
    """The node of each site, or `_NO_NODE`."""
    max_edge_gains: Array
    """From `bound_edge_gains`."""
    label_costs: Array
    """Empty if the model has none."""
    label_usage: Array
    """A row for each label cost."""
    result: Array


def allocate_move_workspace(max_nodes: int, max_edge_gains: Array, label_costs: Array) -> MoveWorkspace:
    return MoveWorkspace(
        node_sites=np.empty(max_nodes, np.int32),
        options=np.empty((max_nodes, 2), np.int16),
        site_nodes=np.full(len(max_edge_gains), _NO_NODE, np.int32),
        max_edge_gains=max_edge_gains,
        label_costs=label_costs,
        label_usage=np.zeros((len(label_costs), _USAGE_COLUMNS), np.int64),
        result=np.zeros(_RESULT_ENTRIES, np.int64),
    )


@kernel
def bound_edge_gains(field: Field, site_mask: Array, max_cost_range: float, max_edge_gains: Array) -> None:
    """Bound how much each site's edges can gain when its label changes, whatever its neighbours' labels are."""
    for site in range(len(site_mask)):
        total_weight = 0.0
        if site_mask[site] == 0:
            first_arc, stop_arc = arcs(field.edges, site)
            for arc in range(first_arc, stop_arc):
                weight, _ = arc_term(field.edges, site, arc)
                total_weight += abs(weight)
        if total_weight == 0:  # The range may be infinite.
            max_edge_gains[site] = 0.0
        else:
            max_edge_gains[site] = total_weight * max_cost_range * _FLOAT32_MARGIN


@inline
def _select_nodes(
    task_counters: Array,
    field: Field,
    labels: Array,
    workspace: MoveWorkspace,
    move: Move,
    proposal: Array,
    candidates: Array,
) -> int:
    """Make a node of each candidate site that might gain from the move, and return how many there are."""
    n_nodes = 0
    for site in candidates:
        if stopped(task_counters):
            break
        label = labels[site]
        if label < 0:
            continue
        if move.kind == FUSE:
            offered = proposal[site]
        elif move.kind == EXPAND:
            offered = move.alpha
        elif label == move.alpha:
            offered = move.beta
        elif label == move.beta:
            offered = move.alpha
        else:
            continue

        # A site stays out if its unary cost would rise by more than its edges and its label's cost can repay.
        unary_increase = unary_cost(field, site, offered) - unary_cost(field, site, label)
        label_cost = workspace.label_costs[label] if len(workspace.label_costs) else 0.0
        if offered != label and unary_increase < workspace.max_edge_gains[site] + label_cost:
            workspace.node_sites[n_nodes] = site
            workspace.site_nodes[site] = n_nodes
            workspace.options[n_nodes, 0] = move.alpha if move.kind == SWAP else label
            workspace.options[n_nodes, 1] = move.beta if move.kind == SWAP else offered
            n_nodes += 1
    return n_nodes


@inline
def _submodularity_violation(e00: float, e01: float, e10: float, e11: float) -> float:
    """e00 + e11 − e01 − e10, grouped so that forbidden costs cancel before they can swamp the others."""
    if max(e01, e11) < FORBIDDEN:
        return (e00 - e01) + (e11 - e10)
    return (e00 - e10) + (e11 - e01)


@inline
def _share_for_e01(x_is_one: bool, y_is_one: bool) -> float:
    """The share of a violation to add to e01, with the rest to e10, so that the current labelling keeps its cost."""
    if x_is_one == y_is_one:
        return 0.5
    return 1.0 if x_is_one else 0.0


@inline
def _unary_parts(e00: float, e01: float, e10: float, e11: float) -> tuple[float, float]:
    """u_x and u_y: as nearly equal as they can be while neither arc's capacity is negative."""
    half = (e11 - e00) / 2
    if half > e01 - e00:
        return e11 - e01, e01 - e00
    if half > e10 - e00:
        return e10 - e00, e11 - e10
    return half, half


@inline
def _build_network(
    task_counters: Array, field: Field, labels: Array, workspace: MoveWorkspace, network: Network, n_nodes: int
) -> tuple[int, bool]:
    """Write the move's costs as a network. Return its number of edges, and whether all were submodular."""
    options = workspace.options
    for x in range(n_nodes):
        site = workspace.node_sites[x]
        network.excess[x] = unary_cost(field, site, options[x, 1]) - unary_cost(field, site, options[x, 0])

    cost = field.cost
    n_edges = 0
    is_exact = True
    for x in range(n_nodes):
        if stopped(task_counters):
            break
        site = workspace.node_sites[x]
        x_label0 = options[x, 0]
        x_label1 = options[x, 1]
        first_arc, stop_arc = arcs(field.edges, site)
        for arc in range(first_arc, stop_arc):
            other = neighbour(field.edges, site, arc)
            y = workspace.site_nodes[other]
            if labels[other] < 0 or 0 <= y < x:  # It is dead, or the edge was added from its other end.
                continue
            weight, table = arc_term(field.edges, site, arc)
            other_is_fixed = y < 0
            y_label0 = labels[other] if other_is_fixed else options[y, 0]
            e00 = edge_cost(cost, weight, table, x_label0, y_label0, FORBIDDEN)
            e10 = edge_cost(cost, weight, table, x_label1, y_label0, FORBIDDEN)
            if other_is_fixed:
                network.excess[x] += e10 - e00
                continue
            e01 = edge_cost(cost, weight, table, x_label0, options[y, 1], FORBIDDEN)
            e11 = edge_cost(cost, weight, table, x_label1, options[y, 1], FORBIDDEN)

            violation = _submodularity_violation(e00, e01, e10, e11)
            if violation > 0:
                is_rounding = violation <= SUM_ROUNDING * (abs(e00) + abs(e11)) and violation < _FORBIDDEN_ROUNDING
                is_exact &= is_rounding
                share = _share_for_e01(labels[site] == x_label1, labels[other] != y_label0)
                e01 += violation * share
                e10 += violation * (1 - share)

            unary_x, unary_y = _unary_parts(e00, e01, e10, e11)
            network.excess[x] += unary_x
            network.excess[y] += unary_y
            capacity_xy = max(e01 - e00 - unary_y, 0.0)
            capacity_yx = max(e10 - e00 - unary_x, 0.0)
            network.ends[n_edges, 0] = x
            network.ends[n_edges, 1] = y
            network.capacities[n_edges, 0] = capacity_xy
            network.capacities[n_edges, 1] = capacity_yx
            if capacity_xy + capacity_yx > 0:  # Otherwise the next edge overwrites this one.
                n_edges += 1
    return n_edges, is_exact


@inline
def _add_label_costs(
    labels: Array, workspace: MoveWorkspace, network: Network, n_site_nodes: int, n_edges: int
) -> tuple[int, int]:
    """Add a node that saves a label's cost if all of its sites leave it (Delong and others, 2012).

    Return the new numbers of nodes and edges.
    """
    usage = workspace.label_usage
    for label in range(len(usage)):
        usage[label, _SITES_BEFORE] = 0
        usage[label, _MOVABLE_SITES] = 0
    for site in range(len(labels)):
        if labels[site] >= 0:
            usage[labels[site], _SITES_BEFORE] += 1
            if workspace.site_nodes[site] != _NO_NODE:
                usage[labels[site], _MOVABLE_SITES] += 1

    n_nodes = n_site_nodes
    for label in range(len(usage)):
        usage[label, _LABEL_NODE] = _NO_NODE
        n_sites = usage[label, _SITES_BEFORE]
        if n_sites > 0 and usage[label, _MOVABLE_SITES] == n_sites:
            usage[label, _LABEL_NODE] = n_nodes
            network.excess[n_nodes] = -workspace.label_costs[label]
            n_nodes += 1

    for node in range(n_site_nodes):
        label = workspace.options[node, 0]
        if usage[label, _LABEL_NODE] != _NO_NODE:
            network.ends[n_edges, 0] = node
            network.ends[n_edges, 1] = usage[label, _LABEL_NODE]
            network.capacities[n_edges, 0] = workspace.label_costs[label]
            network.capacities[n_edges, 1] = 0.0
            n_edges += 1
    return n_nodes, n_edges


@inline
def _label_after_cut(workspace: MoveWorkspace, network: Network, labels: Array, site: int) -> int:
    node = workspace.site_nodes[site]
    if node < 0:
        return labels[site]
    option = 1 if network.nodes[node].tree == SINK else 0
    return workspace.options[node, option]


@inline
def _cut_improves(field: Field, labels: Array, workspace: MoveWorkspace, network: Network, n_site_nodes: int) -> bool:
    """Whether the cut's labelling has fewer forbidden pairs than `labels`, or as many at a lower energy."""
    delta_forbidden = 0
    delta_energy = 0.0
    magnitude = 0.0  # Of the terms of `delta_energy`, which bounds its rounding
    usage = workspace.label_usage
    for label in range(len(usage)):
        usage[label, _SITES_AFTER] = usage[label, _SITES_BEFORE]

    for node in range(n_site_nodes):
        site = workspace.node_sites[node]
        old_label = labels[site]
        new_label = _label_after_cut(workspace, network, labels, site)
        if new_label == old_label:
            continue
        delta_unary = unary_cost(field, site, new_label) - unary_cost(field, site, old_label)
        delta_energy += delta_unary
        magnitude += abs(delta_unary)
        first_arc, stop_arc = arcs(field.edges, site)
        for arc in range(first_arc, stop_arc):
            other = neighbour(field.edges, site, arc)
            other_label = _label_after_cut(workspace, network, labels, other)
            # An edge whose ends both change is counted at the earlier one.
            if other_label >= 0 and (other_label == labels[other] or other > site):
                weight, table = arc_term(field.edges, site, arc)
                before = edge_cost(field.cost, weight, table, old_label, labels[other], FORBIDDEN)
                after = edge_cost(field.cost, weight, table, new_label, other_label, FORBIDDEN)
                delta_edge = after - before
                if abs(delta_edge) > FORBIDDEN / 2:
                    delta_forbidden += 1 if delta_edge > 0 else -1
                else:
                    delta_energy += delta_edge
                    magnitude += abs(delta_edge)
        if len(usage):
            usage[old_label, _SITES_AFTER] -= 1
            usage[new_label, _SITES_AFTER] += 1

    for label in range(len(usage)):
        was_used = usage[label, _SITES_BEFORE] > 0
        is_used = usage[label, _SITES_AFTER] > 0
        if is_used and not was_used:
            delta_energy += workspace.label_costs[label]
        elif was_used and not is_used:
            delta_energy -= workspace.label_costs[label]

    if delta_forbidden != 0:
        return delta_forbidden < 0
    return delta_energy < -SUM_ROUNDING * magnitude


@kernel
def make_move(
    task_counters: Array,
    worker: int,
    field: Field,
    labels: Array,
    workspace: MoveWorkspace,
    network: Network,
    move: Move,
    proposal: Array,
    candidates: Array,
) -> None:
    """Find a move's minimum cut, apply it to `labels` if it improves them, and fill in `workspace.result`."""
    if stopped(task_counters):
        return
    n_site_nodes = _select_nodes(task_counters, field, labels, workspace, move, proposal, candidates)
    n_edges, is_exact = _build_network(task_counters, field, labels, workspace, network, n_site_nodes)
    n_nodes = n_site_nodes
    if len(workspace.label_costs):
        n_nodes, n_edges = _add_label_costs(labels, workspace, network, n_site_nodes, n_edges)
    find_cut(task_counters, network, n_nodes, n_edges)

    accept = not stopped(task_counters) and _cut_improves(field, labels, workspace, network, n_site_nodes)
    n_changed = 0
    for node in range(n_site_nodes):
        site = workspace.node_sites[node]
        if accept:
            new_label = _label_after_cut(workspace, network, labels, site)
            if new_label != labels[site]:
                n_changed += 1
            labels[site] = new_label
        workspace.site_nodes[site] = _NO_NODE
    workspace.result[N_CHANGED] = n_changed
    workspace.result[IS_EXACT] = is_exact
    workspace.result[NETWORK_SIZE] = n_nodes + n_edges
