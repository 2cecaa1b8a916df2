"""The random bonds of the cluster samplers, the clusters that they form, and the draw of a cluster's label.

An edge between two sites of one label is turned **on** with probability q = 1 − exp(−strength / T). The clusters are
the connected components of the edges that are on, found by union-find.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.random import scalar_uniform
from fieldwalk.models.field import Field, arc_term, arcs, neighbour, unary_cost
from fieldwalk.models.model import Model
from fieldwalk.solvers.union_find import unite

MAX_BETA = 1e30
"""Stands for T = 0, and keeps 1 / T times a cost of zero from being NaN."""
BOND_STREAM, LABEL_STREAM = range(2)
"""A sweep has one random stream for each of its two steps."""

# The estimate of a sweep's work, in the units of `Model.effort`.
_EFFORT_PER_SWEEP = 500
_EFFORT_PER_BOND = 3
_EFFORT_PER_LABEL = 3  # At each site.

_MAX_CUT_EXPONENT = 8.0  # Keeps q below 1 in cuts, so that clusters can still break at low temperatures.


class Bonds(NamedTuple):
    """The edges that can be turned on."""

    ends: Array
    """Each edge's two sites, the earlier first."""
    strengths: Array
    max_exponent: float
    """The cap on −log(1 − q), which is otherwise strength / T."""


def potts_bonds(model: Model) -> Bonds:
    """Swendsen and Wang's bonds, whose strengths are the Potts weights."""
    ends, strengths = _edges_and_strengths(model, cost_scale=0.0)
    return Bonds(ends, strengths, max_exponent=np.inf)


def cut_bonds(model: Model, cost_scale: float) -> Bonds:
    """Data-driven bonds for any pairwise cost that typically varies by `cost_scale`."""
    ends, strengths = _edges_and_strengths(model, cost_scale)
    return Bonds(ends, strengths, max_exponent=_MAX_CUT_EXPONENT)


def _edges_and_strengths(model: Model, cost_scale: float) -> tuple[Array, Array]:
    max_edges = int(len(model.site_mask) * model.degree / 2) + 1
    ends = np.empty((max_edges, 2), np.uint32)
    strengths = np.empty(max_edges)
    count = _list_bonds(model.field, model.site_mask, cost_scale, ends, strengths)
    return ends[:count], strengths[:count]


@kernel
def _list_bonds(field: Field, site_mask: Array, cost_scale: float, ends: Array, strengths: Array) -> int:
    """Fill in the edges of positive weight between live sites, and return how many there are.

    With a `cost_scale` of 0, an edge's strength is its weight. Otherwise it is weight · `cost_scale`, times the
    overlap of the two ends' unary distributions at a temperature of that product.
    """
    count = 0
    for site in range(len(site_mask)):
        if site_mask[site] != 0:
            continue
        first, stop = arcs(field.edges, site)
        for arc in range(first, stop):
            other = neighbour(field.edges, site, arc)
            strength, _ = arc_term(field.edges, site, arc)
            if other > site and site_mask[other] == 0 and strength > 0:
                if cost_scale != 0:
                    strength *= cost_scale
                    strength *= _overlap(field, site, other, 1 / strength)
                ends[count, 0] = site
                ends[count, 1] = other
                strengths[count] = strength
                count += 1
    return count


@inline
def _overlap(field: Field, site: int, other: int, beta: float) -> float:
    """The Bhattacharyya coefficient, Σ √(p · q), of two sites' distributions under their unary costs alone."""
    site_min = np.inf
    other_min = np.inf
    for k in range(field.cost.size):
        site_min = min(site_min, unary_cost(field, site, k))
        other_min = min(other_min, unary_cost(field, other, k))
    product_sum = 0.0
    site_total = 0.0
    other_total = 0.0
    for k in range(field.cost.size):
        site_root = np.exp((site_min - unary_cost(field, site, k)) * beta / 2)
        other_root = np.exp((other_min - unary_cost(field, other, k)) * beta / 2)
        product_sum += site_root * other_root
        site_total += site_root * site_root
        other_total += other_root * other_root
    return product_sum / np.sqrt(site_total * other_total)


@inline
def fill_bond_probabilities(bonds: Bonds, beta: float, probabilities: Array, edges: range) -> None:
    """Work out some edges' q at 1 / T = `beta`. A run of equal strengths costs one exponential."""
    for edge in edges:
        if edge > edges.start and bonds.strengths[edge] == bonds.strengths[edge - 1]:
            probabilities[edge] = probabilities[edge - 1]
        else:
            probabilities[edge] = -np.expm1(-min(bonds.strengths[edge] * beta, bonds.max_exponent))


@inline
def draw_bonds(bonds: Bonds, probabilities: Array, labels: Array, key: np.uint64, edges: range, on: Array) -> int:
    """List in `on`, an array of uint32 as long as `edges`, those of them that are turned on. Return how many."""
    first = edges.start
    ends = bonds.ends[first : edges.stop]
    own_probabilities = probabilities[first:]
    for edge in range(len(ends)):
        on[edge] = scalar_uniform(key, first + edge) < own_probabilities[edge]

    # Replace those flags by the list. A branch here would be mispredicted at random, so every edge is written, and
    # the end of the list moves past it only if it is on.
    n_on = np.uint64(0)
    for edge in range(len(ends)):
        is_on = on[edge] & (labels[ends[edge, 0]] == labels[ends[edge, 1]])
        on[n_on] = first + edge
        n_on += np.uint64(is_on) & np.uint64(1)
    return np.int64(n_on)  # type: ignore[return-value]


@inline
def join(bonds: Bonds, edge: int, parents: Array) -> tuple[int, int]:
    """Join the clusters at an edge's ends. Return the root that is left, and the other, which may be the same."""
    return unite(parents, bonds.ends[edge, 0], bonds.ends[edge, 1])


@inline
def form_clusters(
    bonds: Bonds,
    probabilities: Array,
    labels: Array,
    key: np.uint64,
    sites: range,
    edges: range,
    parents: Array,
    workspace: Array,
) -> None:
    """Draw the `edges` among some `sites`, and set each site's parent to the first of its cluster, which is its root.

    The edges are taken in chunks as long as `workspace`, an array of uint32.
    """
    for site in range(np.uint64(sites.start), np.uint64(sites.stop)):  # Unsigned indices need no test for a negative.
        parents[site] = site
    for first in range(edges.start, edges.stop, len(workspace)):
        chunk = range(first, min(first + len(workspace), edges.stop))
        for edge in workspace[: draw_bonds(bonds, probabilities, labels, key, chunk, workspace)]:
            join(bonds, edge, parents)

    # No parent is later than its child, so one pass in order takes every site to its root.
    for site in range(np.uint64(sites.start), np.uint64(sites.stop)):
        parents[site] = parents[parents[site]]


@inline
def draw_label(costs: Array, beta: float, quantile: float) -> int:
    """Turn `costs` into probabilities, in place, and return the label at `quantile`."""
    min_cost = np.inf
    for k in range(len(costs)):
        min_cost = min(min_cost, costs[k])
    total = 0.0
    for k in range(len(costs)):
        costs[k] = 1.0 if costs[k] == min_cost else np.exp((min_cost - costs[k]) * beta)
        total += costs[k]
    # Take the last possible label that starts at or before the quantile, so that rounding cannot pick a forbidden one.
    chosen = 0
    remaining = quantile
    for k in range(len(costs)):
        costs[k] /= total
        chosen = k if (remaining >= 0) & (costs[k] > 0) else chosen
        remaining = remaining - costs[k]
    return chosen


def cluster_effort(model: Model, bonds: Bonds) -> float:
    """The work in a sweep that draws the bonds, and visits each site's unary costs."""
    label_effort = _EFFORT_PER_LABEL * len(model.site_mask) * model.n_labels
    return _EFFORT_PER_SWEEP + _EFFORT_PER_BOND * len(bonds.ends) + label_effort
