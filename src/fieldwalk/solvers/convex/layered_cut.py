"""The optimum for convex pairwise costs and any unary costs, by one cut of a layered network (Ishikawa, PAMI 2003).

Node (i, m) is on the source's side if site i's label is m or more. So layer 0 is the source, and layer L the sink.
A convex cost is a sum of hinges c · max(0, a − b − k), and of their mirror images. A hinge counts the layers m with
a ≥ m and b < m − k, so it is an arc from (i, m) to (j, m − k) for each m.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.models.field import Edges, arc_term, arcs, neighbour
from fieldwalk.models.model import Model
from fieldwalk.solvers.convex.edge_slopes import EdgeSlopes, slope

MAX_ENTRIES = 2**22
"""The most nodes and edges that a network may have. Its cut takes seconds, and a few hundred megabytes."""


class LayeredNetwork(NamedTuple):
    """The arguments of `min_cut`. Node (i, m) has the number i · (L − 1) + m − 1."""

    edges: Array
    capacities: Array
    source: Array
    sink: Array


@kernel
def _add_hinges(edges: Edges, slopes: EdgeSlopes, site_mask: Array, network: LayeredNetwork) -> int:
    """Return the number of arcs between nodes, or more than `MAX_ENTRIES`. Write them too, if `network` has nodes.

    Each arc of the model gives the hinges on which its cost rises with its tail's label.
    """
    n_layers = slopes.max_difference
    count = 0
    for site in range(len(site_mask)):
        if site_mask[site] < 0 or count > MAX_ENTRIES:
            continue
        first, stop = arcs(edges, site)
        for arc in range(first, stop):
            other = neighbour(edges, site, arc)
            weight, table = arc_term(edges, site, arc)
            if site_mask[other] < 0 or weight == 0:
                continue
            rise = 0.0
            for k in range(-n_layers, n_layers):
                next_rise = -slope(slopes, table >> 1, -k - 1, 1) if table & 1 else slope(slopes, table >> 1, k, 1)
                if next_rise <= rise:
                    continue
                capacity = weight * (next_rise - rise)
                rise = next_rise
                if not len(network.source):
                    count += n_layers - abs(k)
                    continue
                for layer in range(k + 1, n_layers + 1):
                    tail = site * n_layers + layer - 1
                    head = other * n_layers + layer - k - 1
                    if layer <= 0:
                        network.source[head] += capacity
                    elif layer - k > n_layers:
                        network.sink[tail] += capacity
                    else:
                        network.edges[count, 0] = tail
                        network.edges[count, 1] = head
                        network.capacities[count, 0] = capacity
                        count += 1
    return count


def _empty_network(n_nodes: int, n_edges: int) -> LayeredNetwork:
    return LayeredNetwork(np.empty((n_edges, 2), np.int32), np.zeros((n_edges, 2)), *np.zeros((2, n_nodes)))


def layered_network(model: Model, slopes: EdgeSlopes, max_value: float) -> tuple[LayeredNetwork, float] | None:
    """The network of a model and its largest capacity, or None if it would be too large.

    `max_value` is the value of some cut, or `inf`. A cut's value is its energy above the terms' minima.
    """
    n_sites = len(model.site_mask)
    n_layers = model.n_labels - 1
    n_nodes = n_sites * n_layers
    n_column_edges = n_sites * (n_layers - 1)
    if n_nodes + n_column_edges > MAX_ENTRIES:
        return None
    edges = model.joint_field.edges
    n_hinge_arcs = _add_hinges(edges, slopes, model.site_mask, _empty_network(0, 0))
    if n_nodes + n_column_edges + n_hinge_arcs > MAX_ENTRIES:
        return None
    network = _empty_network(n_nodes, n_hinge_arcs + n_column_edges)
    _add_hinges(edges, slopes, model.site_mask, network)

    costs = (model.field.exact if len(model.field.exact) else model.field.unary).astype(float)
    costs -= costs.min(axis=1, keepdims=True)
    if max_value == inf:
        max_value = costs.sum(where=costs < inf) + sum(values.sum() for values in network[1:])
    ceiling = 2 * max_value if max_value else 1.0

    # The label m cuts its site's column between the layers m and m + 1, and no cut crosses a column twice.
    nodes = np.arange(n_nodes).reshape(n_sites, n_layers)
    network.source[nodes[:, 0]] += costs[:, 0]
    network.sink[nodes[:, -1]] += costs[:, -1]
    network.edges[n_hinge_arcs:] = np.column_stack([nodes[:, :-1].ravel(), nodes[:, 1:].ravel()])
    network.capacities[n_hinge_arcs:, 0] = costs[:, 1:-1].ravel()
    network.capacities[n_hinge_arcs:, 1] = inf
    for values in network[1:]:  # No minimum cut has such a capacity, and small flows would be lost in larger ones.
        np.minimum(values, ceiling, out=values)
    return network, ceiling


def labels_of_cut(model: Model, on_sink_side: Array) -> Array:
    """The packed labelling of a cut."""
    layers_on_source_side = np.count_nonzero(~on_sink_side.reshape(len(model.site_mask), -1), axis=1)
    return np.where(model.site_mask < 0, model.site_mask, layers_on_source_side.astype(np.int16))
