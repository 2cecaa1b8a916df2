"""Any model as a flat list of cost tables, and the change in energy from relabelling one site of it.

Variable elimination reads every model as `Factors`. A model with higher-order factors keeps them in a `Hypergraph`,
which takes the place of its field's edges.

Changes in energy are complex numbers
-------------------------------------
A forbidden term costs `inf`, and `inf − inf` is NaN, so a plain difference of energies fails once a labelling is
infeasible. A large finite penalty would round the other terms away. So a change is a pair of numbers:

- `.imag` is the change in the number of forbidden terms, which is a whole number.
- `.real` is the change in the sum of the finite terms.

For example, `2.5 - 1j` removes one forbidden term and adds 2.5 to the rest. The pair is held in a `complex` only
because Numba can add and subtract those part by part, and store them in arrays. Never multiply two of them. `0j` is no
change, and `is_lower_change` compares them: fewer forbidden terms first, and then the lower finite energy.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import generic, inline, kernel
from fieldwalk.models.checks import check_memory
from fieldwalk.models.costs import Cost
from fieldwalk.models.field import Edges, Field, arc_term, arcs, edge_cost, edge_energy, neighbour, unary_cost

EnergyChange: TypeAlias = complex
"""The change in the finite terms, as `.real`, and in the number of forbidden terms, as `.imag`."""

NO_CHANGE = 0j
_ONE_FORBIDDEN_TERM = 1j


class Factors(NamedTuple):
    """Cost tables, flattened in C order and joined end to end."""

    starts: Array
    """Factor f is over `sites[starts[f] : starts[f + 1]]`."""
    sites: Array
    strides: Array
    """For each entry of `sites`, how far apart its successive labels are in the factor's table."""
    origins: Array
    """The table of factor f begins at `values[origins[f]]`."""
    values: Array


class Hypergraph(NamedTuple):
    """The edges of a field with higher-order factors.

    The first four parts are as in an `Adjacency` of the sites that share a factor. They say who the neighbours are and
    roughly how strongly they are coupled, but the energy is that of `factors`.
    """

    starts: Array
    others: Array
    weights: Array
    tables: Array
    factors: Factors
    membership_starts: Array
    """A site has the rows of `memberships` from `membership_starts[site]` up to `membership_starts[site + 1]`."""
    memberships: Array
    """A row for each factor that a site is in: the factor, and the site's stride in its table."""


def list_factors(scopes: Sequence[Sequence[int]], tables: Sequence[Array]) -> Factors:
    """The factors with these sites and tables. A table has one axis for each site of its scope."""
    strides = [prod(table.shape[axis + 1 :]) for table in tables for axis in range(table.ndim)]
    flat_tables = [table.ravel() for table in tables]
    return Factors(
        starts=np.cumsum([0, *map(len, scopes)]),
        sites=np.array([site for scope in scopes for site in scope], np.int64),
        strides=np.array(strides, np.int64),
        origins=np.cumsum([0, *map(len, flat_tables)]),
        values=np.concatenate([np.zeros(0), *flat_tables]),
    )


@inline
def _value_index(factors: Factors, factor: int, labels: Array) -> int:
    """Where a factor's cost for `labels` is in `values`."""
    index = factors.origins[factor]
    for i in range(factors.starts[factor], factors.starts[factor + 1]):
        index += factors.strides[i] * labels[factors.sites[i]]
    return index


@edge_energy.register(Hypergraph)
def _factor_energy(edges: Hypergraph, cost: Cost, labels: Array, start: int, stop: int, ceiling: float) -> float:
    """The share is the factors whose first sites are in the range."""
    factors = edges.factors
    total = 0.0
    for factor in range(len(factors.starts) - 1):
        first_site = factors.sites[factors.starts[factor]]
        if start <= first_site < stop:
            value = factors.values[_value_index(factors, factor, labels)]
            total += ceiling if value == np.inf else value
    return total


@inline
def _term_change(before: float, after: float) -> EnergyChange:
    """The change when one term goes from `before` to `after`, either of which may be `inf`."""
    old = _ONE_FORBIDDEN_TERM if before == np.inf else complex(before)
    new = _ONE_FORBIDDEN_TERM if after == np.inf else complex(after)
    return new - old


@generic
def _edge_change(edges: Edges, cost: Cost, labels: Array, site: int, label: int) -> EnergyChange:
    """The change in the edges or factors at `site`, if it takes `label`."""
    total = NO_CHANGE
    first, stop = arcs(edges, site)
    for arc in range(first, stop):
        other_label = labels[neighbour(edges, site, arc)]
        weight, table = arc_term(edges, site, arc)
        if other_label >= 0:
            before = edge_cost(cost, weight, table, labels[site], other_label, np.inf)
            after = edge_cost(cost, weight, table, label, other_label, np.inf)
            total += _term_change(before, after)
    return total


@_edge_change.register(Hypergraph)
def _factor_change(edges: Hypergraph, cost: Cost, labels: Array, site: int, label: int) -> EnergyChange:
    """Moves also try labels that a variable lacks. A table has no entry for those, so they are forbidden."""
    total = NO_CHANGE
    factors = edges.factors
    for membership in range(edges.membership_starts[site], edges.membership_starts[site + 1]):
        factor = edges.memberships[membership, 0]
        own_stride = edges.memberships[membership, 1]
        base = factors.origins[factor]  # Of the entries with the other sites' labels
        others_exist = True

        # In C order, an axis and those after it span as many entries as the stride of the axis before.
        span = factors.origins[factor + 1] - base
        own_span = span
        for i in range(factors.starts[factor], factors.starts[factor + 1]):
            if factors.sites[i] == site:
                own_span = span
            else:
                offset = factors.strides[i] * labels[factors.sites[i]]
                others_exist &= offset < span
                base += offset
            span = factors.strides[i]

        if others_exist:  # Otherwise the factor is forbidden both before and after.
            old_offset = own_stride * labels[site]
            new_offset = own_stride * label
            before = factors.values[base + old_offset] if old_offset < own_span else np.inf
            after = factors.values[base + new_offset] if new_offset < own_span else np.inf
            total += _term_change(before, after)
    return total


@inline
def relabelling_change(field: Field, labels: Array, site: int, label: int) -> EnergyChange:
    """The change in energy if one site took another label, in any field."""
    unary_change = _term_change(unary_cost(field, site, labels[site]), unary_cost(field, site, label))
    return unary_change + _edge_change(field.edges, field.cost, labels, site, label)


@inline
def relabel(field: Field, labels: Array, site: int, label: int) -> EnergyChange:
    """Give a site another label, and return the change in energy."""
    energy_change = relabelling_change(field, labels, site, label)
    labels[site] = label
    return energy_change


@inline
def is_lower_change(step: EnergyChange, other: EnergyChange) -> bool:
    """Whether `step` leaves fewer forbidden terms than `other`, or as many and a lower finite energy."""
    return step.imag < other.imag or (step.imag == other.imag and step.real < other.real)


@kernel
def _list_edges(field: Field, site_mask: Array, pairs: Array, weights: Array, tables: Array) -> int:
    """Count the edges that have live ends and a weight. Fill `pairs`, `weights` and `tables`, if they have rows."""
    n_edges = 0
    for site in range(len(site_mask)):
        if site_mask[site] != 0:
            continue
        first, stop = arcs(field.edges, site)
        for arc in range(first, stop):
            other = neighbour(field.edges, site, arc)
            weight, table = arc_term(field.edges, site, arc)
            from_second_site = table & 1  # Each edge is listed once, from its first site.
            if site_mask[other] != 0 or weight == 0 or from_second_site:
                continue
            if len(pairs):
                pairs[n_edges, 0] = site
                pairs[n_edges, 1] = other
                weights[n_edges] = weight
                tables[n_edges] = table
            n_edges += 1
    return n_edges


@kernel
def _tabulate_edges(field: Field, weights: Array, tables: Array, costs: Array) -> None:
    for edge in range(len(costs)):
        for a in range(field.cost.size):
            for b in range(field.cost.size):
                costs[edge, a, b] = edge_cost(field.cost, weights[edge], tables[edge], a, b, np.inf)


def count_edges(field: Field, site_mask: Array) -> int:
    """The number of a pairwise field's edges that have two live ends and a nonzero weight."""
    return _list_edges(field, site_mask, np.empty((0, 2), np.int64), np.empty(0), np.empty(0, np.int32))


def edge_terms(field: Field, site_mask: Array) -> tuple[Array, Array, Array]:
    """A pairwise field's (E, 2) first and second sites, their weights, and the numbers of their tables."""
    n_edges = count_edges(field, site_mask)
    pairs = np.empty((n_edges, 2), np.int64)
    weights = np.empty(n_edges)
    tables = np.empty(n_edges, np.int32)
    _list_edges(field, site_mask, pairs, weights, tables)
    return pairs, weights, tables


def edges_of(field: Field, site_mask: Array, tabulate: bool = False) -> tuple[Array, Array, Array]:
    """A pairwise field's (E, 2) first and second sites, their weights, and if asked their (E, L, L) weighted costs."""
    pairs, weights, tables = edge_terms(field, site_mask)
    n_labels = field.cost.size
    n_tables = len(pairs) if tabulate else 0
    check_memory(np.dtype(float).itemsize * n_tables * n_labels**2, "a table for every edge")
    costs = np.empty((n_tables, n_labels, n_labels))
    if tabulate:
        _tabulate_edges(field, weights, tables, costs)
    return pairs, weights, costs


def factors_of(field: Field, site_mask: Array) -> Factors:
    """A field's terms, its unary costs apart."""
    if isinstance(field.edges, Hypergraph):
        return field.edges.factors
    pairs, _, tables = edges_of(field, site_mask, tabulate=True)
    n_labels = field.cost.size
    edge_numbers = np.arange(len(pairs) + 1)
    return Factors(
        starts=2 * edge_numbers,
        sites=pairs.ravel(),
        strides=np.tile([n_labels, 1], len(pairs)),
        origins=n_labels**2 * edge_numbers,
        values=tables.ravel(),
    )
