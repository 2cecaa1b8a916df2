"""Telling a model's pairwise penalties from its ordinary costs, so that an annealing can lower them.

A penalty is a forbidden pair, or a cost far above all the ordinary ones. At the temperatures at which ordinary costs
matter, a chain never pays one, so it is stuck with whatever way of avoiding them it found first.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.mcmc.kernels.focused_walk import count_site_penalties
from fieldwalk.models.costs import FORBIDDEN, min_pair_term
from fieldwalk.models.field import Field, arc_term, arcs, edge_cost, neighbour
from fieldwalk.models.model import Model

_N_SAMPLED_COSTS = 2**13
_MIN_SAMPLED_SITES = 32
_MIN_PENALTY_RATIO = 8  # To the next lower cost
_MIN_ORDINARY_SHARE = 0.2  # Of the sampled unary or pairwise costs. Fewer may be far below the rest by chance.


class CostScales(NamedTuple):
    least_penalty: float
    """It is `FORBIDDEN` if no finite cost is one."""
    has_penalties: bool
    site_cost: float
    """Roughly how far the ordinary costs at one site vary with its label"""


@kernel
def _sample_terms(field: Field, site_mask: Array, sites: Array, draws: Array, terms: Array) -> None:
    """Fill each row of `terms` with a row of a random edge's table at one of the `sites`, less the table's minimum."""
    for sample, site in enumerate(sites):
        first, stop = arcs(field.edges, site)
        arc = first + int(draws[sample, 0] * (stop - first))
        if arc < stop and site_mask[neighbour(field.edges, site, arc)] == 0:
            weight, table = arc_term(field.edges, site, arc)
            a = int(draws[sample, 1] * field.cost.size)
            for b in range(field.cost.size):
                cost = edge_cost(field.cost, weight, table, a, b, FORBIDDEN)
                terms[sample, b] = cost - min_pair_term(field.cost, weight, table)


@kernel
def count_penalties(field: Field, labels: Array, least_penalty: float) -> int:
    """The number of edges that pay one."""
    n_arcs = 0
    for site in range(len(labels)):
        if labels[site] >= 0:
            n_arcs += count_site_penalties(field, labels, least_penalty, site, labels[site])
    return n_arcs // 2


def measure_costs(model: Model, live_sites: Array, random: np.random.Generator) -> CostScales:
    sites = random.choice(live_sites, max(_N_SAMPLED_COSTS // model.n_labels, _MIN_SAMPLED_SITES))
    unary = model.field.unary[sites].astype(float)
    unary -= unary.min(axis=1, keepdims=True)
    pairwise = np.zeros_like(unary)
    _sample_terms(model.field, model.site_mask, sites, random.random((len(sites), 2)), pairwise)
    samples = [np.sort(costs[(costs > 0) & (costs < FORBIDDEN)]) for costs in (unary, pairwise)]

    ladder = np.sort(np.concatenate([costs[int(_MIN_ORDINARY_SHARE * len(costs)) :] for costs in samples]))
    below_gaps = ladder[:-1][ladder[1:] > _MIN_PENALTY_RATIO * ladder[:-1]]
    least_penalty = _MIN_PENALTY_RATIO * float(below_gaps[0]) if len(below_gaps) else FORBIDDEN
    ordinary = [costs[costs < least_penalty] for costs in samples]
    unary_cost, pair_cost = (float(costs.mean()) if len(costs) else 0.0 for costs in ordinary)
    site_cost = unary_cost + sqrt(model.degree) * pair_cost
    return CostScales(least_penalty, bool(pairwise.max() >= least_penalty), site_cost or 1.0)
