"""The network for the moves on a model that has label costs.

A label with a cost gets a node, its *hub*, which saves that cost if all of its sites leave it (Delong and others,
2012). The hubs follow the sites. Each site has one more arc, which every move leads to the hub of the site's label.
"""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import generic, inline, kernel
from fieldwalk.models.field import Edges, Field, Lattice, arcs, neighbour
from fieldwalk.models.model import Model
from fieldwalk.solvers.flow.network import FIRST_ARC, FREE, ListedArcs, Network, index, listed_network
from fieldwalk.solvers.moves.network import NO_OFFER, Move, label_after_cut

# The columns of a table of labels: the sites that have one before the move, how many of those are members, and the
# sites that have it afterwards.
USAGE_COLUMNS = 3
_SITES_BEFORE, _MEMBERS, _SITES_AFTER = range(USAGE_COLUMNS)


def count_arcs_with_hubs(model: Model) -> int:
    n_sites = len(model.site_mask)
    edges = model.field.edges
    n_arcs = n_sites * 2 * len(edges.steps) if isinstance(edges, Lattice) else len(edges.others)
    return n_arcs + 2 * n_sites


@generic
def _place_of_twin(edges: Edges, other: int, arc: int) -> int:
    """Among the arcs of `other`, to which `arc` leads."""
    return edges.twins[arc] - edges.starts[other]


@_place_of_twin.register(Lattice)
def _lattice_place_of_twin(edges: Lattice, other: int, arc: int) -> int:
    return arc ^ 1


@kernel
def _list_arcs(field: Field, site_mask: Array, network: Network) -> None:
    """Give each live site the field's arcs in their order, and then one for a hub."""
    nodes = network.nodes
    next_arc = FIRST_ARC
    for site in range(len(site_mask)):
        nodes[site].first_arc = next_arc
        if site_mask[site] == 0:
            first, stop = arcs(field.edges, site)
            next_arc += stop - first + 1
    nodes[len(site_mask)].first_arc = next_arc

    for site in range(len(site_mask)):
        if site_mask[site] == 0:
            first, stop = arcs(field.edges, site)
            for arc in range(first, stop):
                own_arc = index(nodes[site].first_arc) + arc - first
                other = neighbour(field.edges, site, arc)
                if site_mask[other] == 0:
                    twin = index(nodes[other].first_arc) + _place_of_twin(field.edges, other, arc)
                    _set_arc(network.arcs, own_arc, other, twin, 0.0)
                else:
                    _set_arc(network.arcs, own_arc, site, own_arc, 0.0)


@inline
def _set_arc(listed: ListedArcs, arc: int, head: int, twin: int, capacity: float) -> None:
    listed.records[arc].head = head
    listed.records[arc].twin = twin
    listed.records[arc].residual = capacity


def network_with_hubs(model: Model) -> Network:
    network = listed_network(len(model.site_mask) + model.n_labels, count_arcs_with_hubs(model))
    _list_arcs(model.field, model.site_mask, network)
    return network


@generic
def link_hubs(flow_arcs: object, move: Move, nodes: Array, sites: Array, label_costs: Array, usage: Array) -> None:
    """Join each label's hub to the members `sites` that have it, if no other site does. Only listed arcs can."""


@link_hubs.register(ListedArcs)
def _link_listed_hubs(
    flow_arcs: ListedArcs, move: Move, nodes: Array, sites: Array, label_costs: Array, usage: Array
) -> None:
    labels = move.labels
    for label in range(len(usage)):
        usage[label, _SITES_BEFORE] = 0
        usage[label, _MEMBERS] = 0
    for site in range(len(labels)):
        if labels[site] >= 0:
            usage[labels[site], _SITES_BEFORE] += 1
            usage[labels[site], _MEMBERS] += move.offers[site] != NO_OFFER

    # From here `_MEMBERS` counts the arcs that each hub has yet to be given.
    for label in range(len(usage)):
        hub = len(labels) + label
        if usage[label, _MEMBERS] < usage[label, _SITES_BEFORE]:
            usage[label, _MEMBERS] = 0
        nodes[hub].excess = -label_costs[label] if usage[label, _MEMBERS] else 0.0
        nodes[hub].tree = FREE
        nodes[hub + 1].first_arc = nodes[hub].first_arc + usage[label, _MEMBERS]

    for member in sites:
        site = index(member)
        label = labels[site]
        to_hub = index(nodes[site + 1].first_arc) - 1
        if usage[label, _MEMBERS]:
            usage[label, _MEMBERS] -= 1
            hub = len(labels) + label
            from_hub = index(nodes[hub].first_arc) + usage[label, _MEMBERS]
            _set_arc(flow_arcs, to_hub, hub, from_hub, label_costs[label])
            _set_arc(flow_arcs, from_hub, site, to_hub, 0.0)
        else:
            _set_arc(flow_arcs, to_hub, site, to_hub, 0.0)


@inline
def label_cost_change(move: Move, network: Network, sites: Array, label_costs: Array, usage: Array) -> float:
    """What the cut would add to the label costs."""
    for label in range(len(usage)):
        usage[label, _SITES_AFTER] = usage[label, _SITES_BEFORE]
    for site in sites:
        usage[move.labels[site], _SITES_AFTER] -= 1
        usage[label_after_cut(move, network, index(site)), _SITES_AFTER] += 1
    change = 0.0
    for label in range(len(usage)):
        is_used = np.float64(usage[label, _SITES_AFTER] > 0)
        was_used = np.float64(usage[label, _SITES_BEFORE] > 0)
        change += label_costs[label] * (is_used - was_used)
    return change
