"""A move as a flow network, and the labels that its cut gives.

Each site with a choice is a member, which takes its option 0 on the source's side of the cut and its option 1 on the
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
from fieldwalk.compute.jit import inline
from fieldwalk.compute.workers import stopped
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.field import Field, arc_term, arcs, edge_cost, neighbour, unary_cost
from fieldwalk.solvers.flow.network import ABSENT, FREE, ROOT, SINK, Network, first_arc, index, set_residual, twin
from fieldwalk.solvers.label_sets import has_label
from fieldwalk.solvers.rounding import SUM_ROUNDING

EXPAND, SWAP, FUSE, JUMP = range(4)

NO_OFFER = -1
_FORBIDDEN_ROUNDING = 1e-15 * FORBIDDEN  # A violation this large comes from forbidden pairs, and is never excused.


class Move(NamedTuple):
    """`EXPAND` offers every site `alpha`. `SWAP` exchanges `alpha` and `beta`. `FUSE` offers the `proposal`.

    So does `JUMP`, whose proposal adds one amount to every label.
    """

    kind: int
    alpha: int
    beta: int
    proposal: Array
    labels: Array
    offers: Array
    """Each member's option 1, and `NO_OFFER` at every other site."""
    origin: int
    """A site's number less its node's."""


class Change(NamedTuple):
    """What a cut would do to some sites."""

    n_changed: int
    delta_forbidden: int
    """In the number of forbidden pairs."""
    delta_energy: float
    magnitude: float
    """Of the terms of `delta_energy`, which bounds its rounding."""


@inline
def _option_0(move: Move, site: int) -> int:
    return move.alpha if move.kind == SWAP else move.labels[site]


@inline
def _offered_label(move: Move, site: int) -> int:
    """The label that the move offers a site, which is its own if there is none."""
    label = move.labels[site]
    if move.kind == EXPAND:
        return move.alpha
    if move.kind in (FUSE, JUMP):
        return move.proposal[site]
    return move.alpha + move.beta - label if label in (move.alpha, move.beta) else label


@inline
def _total_weight(field: Field, site: int) -> float:
    total = 0.0
    first, stop = arcs(field.edges, site)
    for arc in range(first, stop):
        total += abs(arc_term(field.edges, site, arc)[0])
    return total


@inline
def select_members(
    field: Field,
    move: Move,
    network: Network,
    candidates: Array,
    label_sets: Array,
    max_cost_range: float,
    label_costs: Array,
    sites: Array,
) -> int:
    """Make a member of each candidate that might gain from the move. List them in `sites`, and return how many."""
    n_members = 0
    for candidate in candidates:
        site = index(candidate)
        if len(label_sets) and not has_label(label_sets, site, move.alpha):
            continue
        label = move.labels[site]
        offered = _offered_label(move, site)
        if label < 0 or offered == label:
            continue

        # A site stays out if its unary cost would rise by more than its edges and its label's cost can repay.
        unary_increase = unary_cost(field, site, index(offered)) - unary_cost(field, site, index(label))
        total_weight = _total_weight(field, site)
        max_gain = total_weight * max_cost_range if total_weight else 0.0  # The range may be infinite.
        if len(label_costs):
            max_gain += label_costs[label]
        if unary_increase < max_gain:
            is_at_option_1 = move.kind == SWAP and label == move.beta
            move.offers[site] = label if is_at_option_1 else offered
            node = network.nodes[index(site - move.origin)]
            node.excess = -unary_increase if is_at_option_1 else unary_increase
            node.tree = FREE
            sites[n_members] = site
            n_members += 1
    return n_members


@inline
def submodularity_violation(e00: float, e01: float, e10: float, e11: float) -> float:
    """e00 + e11 − e01 − e10, grouped so that forbidden costs cancel before they can swamp the others."""
    if max(e01, e11) < FORBIDDEN:
        return (e00 - e01) + (e11 - e10)
    return (e00 - e10) + (e11 - e01)


@inline
def _share_for_e01(kind: int, e01: float, e10: float, x_is_one: bool, y_is_one: bool) -> float:
    """The share of a violation to add to e01, with the rest to e10, so that the current labelling keeps its cost."""
    if kind == JUMP and e01 != e10:  # One end's jump mends the edge, and that gain must stay whole.
        return 1.0 if e01 > e10 else 0.0
    if x_is_one == y_is_one:
        return 0.5
    return 1.0 if x_is_one else 0.0


@inline
def unary_parts(e00: float, e01: float, e10: float, e11: float) -> tuple[float, float]:
    """u_x and u_y: as nearly equal as they can be while neither arc's capacity is negative."""
    half = (e11 - e00) / 2
    if half > e01 - e00:
        return e11 - e01, e01 - e00
    if half > e10 - e00:
        return e10 - e00, e11 - e10
    return half, half


@inline
def _split_edge(
    kind: int, e00: float, e01: float, e10: float, e11: float, x_is_one: bool, y_is_one: bool
) -> tuple[float, float, float, float, bool]:
    """u_x, u_y, the capacities from x to y and back, and whether the costs were submodular."""
    is_exact = True
    violation = submodularity_violation(e00, e01, e10, e11)
    if violation > 0:
        is_exact = violation <= SUM_ROUNDING * (abs(e00) + abs(e11)) and violation < _FORBIDDEN_ROUNDING
        share = _share_for_e01(kind, e01, e10, x_is_one, y_is_one)
        e01 += violation * share
        e10 += violation * (1 - share)
    unary_x, unary_y = unary_parts(e00, e01, e10, e11)
    return unary_x, unary_y, max(e01 - e00 - unary_y, 0.0), max(e10 - e00 - unary_x, 0.0), is_exact


@inline
def add_edges(task_counters: Array, field: Field, move: Move, network: Network, sites: Array, flows: Array) -> bool:
    """Add their edges' costs to a run of members. Return whether all were submodular.

    An edge within the run is done once, from its lower end. One that leaves the run is done from both ends alike.
    """
    nodes = network.nodes
    cost = field.cost
    is_exact = True
    for member in sites:
        if stopped(task_counters):
            break
        site = index(member)
        node = index(site - move.origin)
        own_0 = _option_0(move, site)
        own_1 = move.offers[site]
        is_one = move.labels[site] == own_1
        excess = nodes[node].excess
        first, stop = arcs(field.edges, site)
        for arc in range(first, stop):
            other = index(neighbour(field.edges, site, arc))
            other_1 = move.offers[other]
            if other_1 != NO_OFFER and sites[0] <= other < site:
                continue
            flow_arc = first_arc(network.arcs, nodes, node) + arc - first
            weight, table = arc_term(field.edges, site, arc)
            other_label = move.labels[other]
            if other_1 == NO_OFFER:
                set_residual(network.arcs, node, flow_arc, 0.0)
                if other_label >= 0:
                    after = edge_cost(cost, weight, table, own_1, other_label, FORBIDDEN)
                    excess += after - edge_cost(cost, weight, table, own_0, other_label, FORBIDDEN)
                continue

            other_0 = _option_0(move, other)
            e00 = edge_cost(cost, weight, table, own_0, other_0, FORBIDDEN)
            e01 = edge_cost(cost, weight, table, own_0, other_1, FORBIDDEN)
            e10 = edge_cost(cost, weight, table, own_1, other_0, FORBIDDEN)
            e11 = edge_cost(cost, weight, table, own_1, other_1, FORBIDDEN)
            other_is_one = other_label == other_1
            if site < other:
                parts = _split_edge(move.kind, e00, e01, e10, e11, is_one, other_is_one)
                own_part, other_part, forth, back, is_submodular = parts
            else:
                parts = _split_edge(move.kind, e00, e10, e01, e11, other_is_one, is_one)
                other_part, own_part, back, forth, is_submodular = parts
            is_exact &= is_submodular
            if len(flows):
                given = flows[arc >> 1, site] if site < other else -flows[arc >> 1, other]
                flow = min(max(np.float64(given), -back), forth)
                own_part -= flow
                other_part += flow
                forth -= flow
                back += flow
            excess += own_part
            set_residual(network.arcs, node, flow_arc, forth)
            if site < other <= sites[len(sites) - 1]:
                other_node = index(other - move.origin)
                nodes[other_node].excess += other_part
                set_residual(network.arcs, other_node, twin(network.arcs, flow_arc), back)
        nodes[node].excess = excess
    return is_exact


@inline
def label_after_cut(move: Move, network: Network, site: int) -> int:
    if move.offers[site] == NO_OFFER:
        return move.labels[site]
    return move.offers[site] if network.nodes[index(site - move.origin)].tree == SINK else _option_0(move, site)


@inline
def weigh_cut(field: Field, move: Move, network: Network, sites: Array) -> Change:
    """What the cut would do to these members' unary costs, and to their share of the edges."""
    labels = move.labels
    n_changed = 0
    delta_forbidden = 0
    delta_energy = 0.0
    magnitude = 0.0
    for member in sites:
        site = index(member)
        old_label = labels[site]
        new_label = label_after_cut(move, network, site)
        if new_label == old_label:
            continue
        n_changed += 1
        delta_unary = unary_cost(field, site, new_label) - unary_cost(field, site, old_label)
        delta_energy += delta_unary
        magnitude += abs(delta_unary)
        first, stop = arcs(field.edges, site)
        for arc in range(first, stop):
            other = index(neighbour(field.edges, site, arc))
            other_label = label_after_cut(move, network, other)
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
    return Change(n_changed, delta_forbidden, delta_energy, magnitude)


@inline
def release_members(move: Move, network: Network, sites: Array, takes_cut: bool) -> None:
    """Leave the network without these members, and with `takes_cut` give them their new labels."""
    for member in sites:
        site = index(member)
        if takes_cut:
            move.labels[site] = label_after_cut(move, network, site)
        move.offers[site] = NO_OFFER
        node = network.nodes[index(site - move.origin)]
        node.excess = 0.0
        node.tree = ABSENT
        node.parent_arc = ROOT
