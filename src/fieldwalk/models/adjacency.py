"""The field of a model that lists its edges: a graph, or a grid that is no plain lattice.

The field's sites are the model's own, followed by a few dead ones for idle lanes to point at.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.memory import QUAD
from fieldwalk.models.checks import check_size
from fieldwalk.models.costs import Cost
from fieldwalk.models.field import Adjacency, EdgeList, Field, joint_field
from fieldwalk.models.reduction import Reduced

N_DEAD_SITES = QUAD  # A read of the first dead site's costs may overrun by a quad.


class EdgeTerms(NamedTuple):
    """The attributes of a `Model` that its edges decide."""

    joint_field: Field
    constant: float
    max_cost_range: float
    max_edge_range: float


def list_terms(n_sites: int, pairs: Array, weights: Array, reduced: Reduced, cost_of_edge: Array | slice) -> EdgeTerms:
    """The terms of edges that have the user's `weights`. `cost_of_edge` indexes the arrays of `reduced`."""
    kernel_weights = weights * reduced.scales[cost_of_edge]
    cost_ranges = np.where(reduced.forbids, inf, reduced.ranges)
    return EdgeTerms(
        joint_field=adjacency_field(n_sites, pairs, kernel_weights, 2 * reduced.tables[cost_of_edge], reduced.cost),
        constant=float((weights * reduced.floors[cost_of_edge]).sum()),
        max_cost_range=float(cost_ranges.max()),
        max_edge_range=float((abs(kernel_weights) * cost_ranges[cost_of_edge]).max(initial=0)),
    )


def adjacency_field(n_sites: int, pairs: Array, weights: Array, tables: Array, cost: Cost) -> Field:
    """The field, without unary costs, of edges that have kernel weights and oriented tables."""
    n_arcs = 2 * len(pairs)
    check_size(sites=n_arcs, labels=1)  # Arcs are numbered in int32, as sites are.
    edge_list = EdgeList(
        pairs=np.ascontiguousarray(pairs, np.int32).view(np.uint32),
        weights=weights,
        tables=tables.astype(np.int32, copy=False),
    )
    edges = Adjacency(
        starts=np.zeros(n_sites + N_DEAD_SITES + 1, np.int64),
        others=np.empty(n_arcs, np.int32),
        weights=np.empty(n_arcs),
        tables=np.empty(n_arcs, np.int32),
        twins=np.empty(n_arcs, np.int32),
        edge_list=edge_list,
    )
    _sort_arcs(edges)
    return joint_field(edges, cost, dead=n_sites)


@kernel
def _sort_arcs(edges: Adjacency) -> None:
    """Fill the arcs of `edges` from its edge list, by a counting sort on the site that each leaves."""
    pairs, weights, tables = edges.edge_list
    starts = edges.starts
    # Count each site's arcs, and add up the counts, so that `starts[site]` is where the site's arcs end.
    for edge in range(len(pairs)):
        starts[pairs[edge, 0]] += 1
        starts[pairs[edge, 1]] += 1
    for site in range(1, len(starts)):
        starts[site] += starts[site - 1]

    # Fill each site's arcs from the end, which leaves `starts[site]` where they start.
    for edge in range(len(pairs) - 1, -1, -1):
        first_site = pairs[edge, 0]
        second_site = pairs[edge, 1]
        starts[first_site] -= 1
        starts[second_site] -= 1
        forward = starts[first_site]
        backward = starts[second_site]

        edges.others[forward] = second_site
        edges.weights[forward] = weights[edge]
        edges.tables[forward] = tables[edge]
        edges.twins[forward] = backward

        edges.others[backward] = first_site
        edges.weights[backward] = weights[edge]
        edges.tables[backward] = tables[edge] ^ 1  # The same table, seen from the other end.
        edges.twins[backward] = forward
