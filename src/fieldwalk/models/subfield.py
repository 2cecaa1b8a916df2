"""Part of a model, conditioned on the labels of the rest."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.field import Edges, Field, Lattice, arc_term, arcs, edge_cost, neighbour, unary_cost
from fieldwalk.models.graph import Graph
from fieldwalk.models.model import Model

_HELD = -1  # In place of a new number, for a site that is not in the part.


@kernel
def _condition(
    field: Field,
    labels: Array,
    sites: Array,
    new_numbers: Array,
    unary: Array,
    pairs: Array,
    weights: Array,
    tables: Array,
) -> int:
    """Fill `unary`, `pairs`, `weights` and `tables` with the graph on `sites`, and return its number of edges.

    An edge to a held site becomes a unary cost. An edge within the part is listed once, from its lower site.
    """
    n_labels = field.cost.size
    n_edges = 0
    for new_site, site in enumerate(sites):
        # The minimum is taken out first, so that a large constant cannot round away the edges' costs.
        min_cost = np.inf
        for label in range(n_labels):
            min_cost = min(min_cost, unary_cost(field, site, label))
        for label in range(n_labels):
            unary[new_site, label] = unary_cost(field, site, label) - min_cost

        first, stop = arcs(field.edges, site)
        for arc in range(first, stop):
            other = neighbour(field.edges, site, arc)
            weight, table = arc_term(field.edges, site, arc)
            if labels[other] < 0 or weight == 0:
                continue
            if new_numbers[other] == _HELD:
                for label in range(n_labels):
                    unary[new_site, label] += edge_cost(field.cost, weight, table, label, labels[other], FORBIDDEN)
            elif other > site:
                pairs[n_edges, 0] = new_site
                pairs[n_edges, 1] = new_numbers[other]
                weights[n_edges] = weight
                tables[n_edges] = table
                n_edges += 1
    return n_edges


def count_arcs(model: Model, sites: Array) -> int:
    """The number of arcs that leave `sites`, those to dead sites included."""
    edges = model.field.edges
    if isinstance(edges, Lattice):
        return 2 * len(edges.steps) * len(sites)
    return int((edges.starts[sites + 1] - edges.starts[sites]).sum())


def subfield(model: Model, sites: Array, labels: Array) -> Graph:
    """The graph on the live `sites`, with every other site held at its entry of the packed `labels`.

    Site i of the graph is `sites[i]`. Its energies differ from the model's by a constant.
    """
    new_numbers = np.full(len(labels), _HELD, np.int32)
    new_numbers[sites] = np.arange(len(sites))
    max_edges = count_arcs(model, sites) // 2
    unary = np.empty((len(sites), model.n_labels))
    pairs = np.empty((max_edges, 2), np.int32)
    weights = np.empty(max_edges)
    tables = np.empty(max_edges, np.int32)
    n_edges = _condition(model.field, labels, sites, new_numbers, unary, pairs, weights, tables)
    return Graph.with_cost_of(model, unary, pairs[:n_edges], weights[:n_edges], tables[:n_edges])


@kernel
def _mark_neighbours(edges: Edges, site_mask: Array, sites: Array, chosen: Array) -> None:
    """Set `chosen` to True at the live neighbours of `sites`."""
    for site in sites:
        first, stop = arcs(edges, site)
        for arc in range(first, stop):
            other = neighbour(edges, site, arc)
            chosen[other] = site_mask[other] == 0


def with_neighbours(model: Model, chosen: Array, steps: int = 1) -> Array:
    """The live sites within `steps` edges of those where the boolean array `chosen` is True."""
    edges = model.field.edges
    is_live = model.site_mask == 0
    chosen = chosen & is_live
    for _ in range(steps):
        if isinstance(edges, Lattice):  # Shifting a whole grid is quicker than visiting a few per cent of it.
            earlier = chosen.copy()
            for step in abs(edges.steps):
                chosen[step:] |= earlier[:-step]
                chosen[:-step] |= earlier[step:]
            chosen &= is_live
        else:
            _mark_neighbours(edges, model.site_mask, np.flatnonzero(chosen), chosen)
    return np.flatnonzero(chosen)
