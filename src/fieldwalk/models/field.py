"""A pairwise model as kernels see it, whatever its shape, and the energy of a labelling in it.

Sites are numbered from 0, and a labelling is an int16 array over them. A label of −1 marks a dead site: one that
is masked out, or is padding. An edge counts only when both of its ends are live, so no kernel checks a border.
A `site_mask` is the labelling that has 0 at every live site.

An arc is an edge seen from one of its ends. Kernels walk round a site in the same way on a grid and on a graph::

    first, stop = arcs(edges, site)
    for arc in range(first, stop):
        other = neighbour(edges, site, arc)
        weight, table = arc_term(edges, site, arc)

`table` is oriented: it is twice the number of the edge's table, plus one if `site` is the edge's second site.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import generic, inline, kernel
from fieldwalk.compute.lanes import add_in_any_order
from fieldwalk.models.costs import FORBIDDEN, Cost, min_pair_term, pair_cost

Edges: TypeAlias = Any
"""A `Lattice`, an `Adjacency`, or the `Hypergraph` of a model with higher-order factors."""


class Lattice(NamedTuple):
    """The edges of a grid. Along direction k, arc 2k leads from any site to `site + steps[k]`, and arc 2k + 1 back.

    An edge's weight is `scales[k]`, times `weights[k, first site]` if the weights vary from edge to edge.
    """

    steps: Array
    tables: Array
    """The number of each direction's table."""
    scales: Array
    weights32: Array
    """The weights in float32, for lanes. It has no columns if they are all 1."""
    weights64: Array
    """The weights in float64, for exact energies. It has no columns if `weights32` is exact."""


class EdgeList(NamedTuple):
    """Each edge of a graph once, as seen from its first site."""

    pairs: Array
    """(E, 2): the first and second sites. They are unsigned, so that indexing needs no test for a negative."""
    weights: Array
    tables: Array


class Adjacency(NamedTuple):
    """The edges of a graph, in compressed sparse rows: arcs `starts[site]` up to `starts[site + 1]` leave `site`."""

    starts: Array
    others: Array
    """The site that each arc leads to."""
    weights: Array
    tables: Array
    """Each arc's oriented table."""
    twins: Array
    """The arc that leads back."""
    edge_list: EdgeList


class Field(NamedTuple):
    """The terms of a model. Energies of a field differ from those of its model by the model's `offset`."""

    unary: Array
    """(sites, labels) in float32. If there is an `exact`, this is that less each site's minimum."""
    exact: Array
    """The user's unary costs in float64. It has no rows if `unary` holds them exactly."""
    edges: Edges
    cost: Cost
    dead: int
    """A dead site whose neighbours are safe to read. Idle lanes point at it."""


def joint_field(edges: Edges, cost: Cost, dead: int) -> Field:
    """A field whose unary costs have no rows."""
    return Field(np.zeros((0, cost.size), np.float32), np.zeros((0, cost.size)), edges, cost, dead)


@inline
def unary_cost(field: Field, site: int, label: int) -> float:
    """The exact cost of a label, for comparing with the site's other labels."""
    return field.exact[site, label] if len(field.exact) else np.float64(field.unary[site, label])


@generic
def arcs(edges: Edges, site: int) -> tuple[int, int]:
    """The range of the arcs that leave a live site."""
    return edges.starts[site], edges.starts[site + 1]


@arcs.register(Lattice)
def _lattice_arcs(edges: Lattice, site: int) -> tuple[int, int]:
    return 0, 2 * len(edges.steps)


@generic
def neighbour(edges: Edges, site: int, arc: int) -> int:
    """The site that an arc leads to, which may be dead."""
    return np.int64(edges.others[arc])  # type: ignore[return-value]


@neighbour.register(Lattice)
def _lattice_neighbour(edges: Lattice, site: int, arc: int) -> int:
    direction = arc >> 1
    backward = arc & 1
    return site - edges.steps[direction] if backward else site + edges.steps[direction]


@generic
def arc_term(edges: Edges, site: int, arc: int) -> tuple[float, int]:
    """An arc's weight and oriented table."""
    return edges.weights[arc], np.int64(edges.tables[arc])  # type: ignore[return-value]


@arc_term.register(Lattice)
def _lattice_arc_term(edges: Lattice, site: int, arc: int) -> tuple[float, int]:
    direction = arc >> 1
    backward = arc & 1
    weight = edges.scales[direction]
    if edges.weights32.shape[1]:
        first_site = site - edges.steps[direction] if backward else site
        if edges.weights64.shape[1]:
            weight *= edges.weights64[direction, first_site]
        else:
            weight *= edges.weights32[direction, first_site]
    return weight, 2 * edges.tables[direction] + backward


@inline
def edge_cost(cost: Cost, weight: float, table: int, a: int, b: int, ceiling: float) -> float:
    """weight · V(a, b), with `ceiling` in place of `inf`. A weight of zero gives 0 even for a forbidden pair."""
    value = weight * pair_cost(cost, table, a, b)
    if weight == 0:
        return 0.0
    return ceiling if value == np.inf else value


@generic
def edge_energy(edges: Edges, cost: Cost, labels: Array, start: int, stop: int, ceiling: float) -> float:
    """The energy of a share of the edges, with `ceiling` for each forbidden pair.

    Ranges from `start` to `stop` that partition the sites give shares that partition the edges. On a graph, the share
    is the same fraction of the edge list as the range is of the sites.
    """
    pairs, weights, tables = edges.edge_list
    first_edge = np.uint64(len(pairs) * start // len(labels))
    stop_edge = np.uint64(len(pairs) * stop // len(labels))
    total = 0.0
    for edge in range(first_edge, stop_edge):
        a = labels[pairs[edge, 0]]
        b = labels[pairs[edge, 1]]
        total = add_in_any_order(total, edge_cost(cost, weights[edge], tables[edge], a, b, ceiling))
    return total


@edge_energy.register(Lattice)
def _lattice_energy(edges: Lattice, cost: Cost, labels: Array, start: int, stop: int, ceiling: float) -> float:
    """The share is the edges whose first sites are in the range."""
    total = 0.0
    for direction in range(len(edges.steps)):
        step = edges.steps[direction]
        end = max(start, min(stop, len(labels) - step))  # The second sites must be inside the array too.
        first_labels = labels[start:end]
        second_labels = labels[start + step : end + step]
        scale = edges.scales[direction]
        table = 2 * edges.tables[direction]
        # Each branch compiles a loop of its own, for one type of weights.
        if edges.weights64.shape[1]:
            weights64 = edges.weights64[direction][start:end]
            total += _direction_energy(cost, first_labels, second_labels, weights64, scale, table, ceiling)
        elif edges.weights32.shape[1]:
            weights32 = edges.weights32[direction][start:end]
            total += _direction_energy(cost, first_labels, second_labels, weights32, scale, table, ceiling)
        else:
            total += _direction_energy(cost, first_labels, second_labels, None, scale, table, ceiling)
    return total


@inline
def _direction_energy(
    cost: Cost,
    first_labels: Array,
    second_labels: Array,
    weights: Array | None,
    scale: float,
    table: int,
    ceiling: float,
) -> float:
    """The energy of consecutive edges along one direction of a lattice."""
    total = 0.0
    for i in range(len(first_labels)):
        a = first_labels[i]
        b = second_labels[i]
        weight = scale if weights is None else scale * weights[i]
        # An edge with a dead end is not skipped, but gets a weight of 0 and valid labels, so that the loop vectorises.
        both_live = a >= 0 and b >= 0
        term = edge_cost(cost, weight * both_live, table, max(a, 0), max(b, 0), ceiling)
        total = add_in_any_order(total, term)
    return total


@inline
def energy_share(field: Field, labels: Array, start: int, stop: int) -> float:
    """The field's energy at a range of sites, counting `FORBIDDEN` for each forbidden label or pair."""
    total = 0.0
    for site in range(np.uint64(start), np.uint64(stop)):  # An unsigned index needs no test for a negative.
        if labels[site] >= 0:
            total = add_in_any_order(total, min(field.unary[site, np.uint16(labels[site])], FORBIDDEN))
    return total + edge_energy(field.edges, field.cost, labels, start, stop, FORBIDDEN)


@inline
def energy_of(field: Field, labels: Array) -> float:
    return energy_share(field, labels, 0, len(labels))


@kernel
def edge_floor(field: Field, site_mask: Array) -> float:
    """The sum of the edges' minima. Only negative weights make it nonzero, and energies on lanes leave it out."""
    total = 0.0
    for site in range(len(site_mask)):
        if site_mask[site] != 0:
            continue
        first, stop = arcs(field.edges, site)
        for arc in range(first, stop):
            weight, table = arc_term(field.edges, site, arc)
            from_first_site = table & 1 == 0  # So that each edge counts once.
            if from_first_site and site_mask[neighbour(field.edges, site, arc)] == 0:
                total += min_pair_term(field.cost, weight, table)
    return total
