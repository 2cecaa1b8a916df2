"""A choice between two labels at each of some sites, as terms that are the same however the model was written.

Node i has xᵢ = 0 or 1. Up to a constant, the energy is

    Σ unaryᵢ · xᵢ + Σ forth · (1 − xᵢ) · y + back · xᵢ · (1 − y),

where an edge's y is xⱼ if its costs are submodular, and 1 − xⱼ if they are not. The latter edges are *opposed*. So an
edge charges for two of its four pairs of options, and neither *capacity*, `forth` or `back`, is negative.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.field import Field, arc_term, arcs, edge_cost, neighbour, unary_cost
from fieldwalk.models.model import Model
from fieldwalk.models.subfield import count_arcs
from fieldwalk.solvers.moves.network import submodularity_violation, unary_parts

HARD = FORBIDDEN / 4
"""A term this large comes from a forbidden label or pair, whose cost two nodes may share."""

_HELD = -1  # In place of the node of a site that has no choice
_N_SAMPLED_TERMS = 1024


class Terms(NamedTuple):
    unary: Array
    pairs: Array
    """(E, 2): the nodes i and j."""
    capacities: Array
    """(E, 2): `forth` and `back`."""
    opposed: Array

    @property
    def degree(self) -> float:
        return 2 * len(self.pairs) / len(self.unary)


@kernel
def _fill_terms(field: Field, sites: Array, nodes: Array, zeros: Array, ones: Array, terms: Terms) -> int:
    """Return the number of edges. An edge to a held site becomes a unary cost."""
    cost = field.cost
    n_edges = 0
    for node, site in enumerate(sites):
        own_0 = zeros[site]
        own_1 = ones[site]
        unary = min(unary_cost(field, site, own_1), FORBIDDEN) - min(unary_cost(field, site, own_0), FORBIDDEN)
        first, stop = arcs(field.edges, site)
        for arc in range(first, stop):
            other = neighbour(field.edges, site, arc)
            other_node = nodes[other]
            if zeros[other] < 0 or _HELD < other_node < node:
                continue
            weight, table = arc_term(field.edges, site, arc)
            e00 = edge_cost(cost, weight, table, own_0, zeros[other], FORBIDDEN)
            e10 = edge_cost(cost, weight, table, own_1, zeros[other], FORBIDDEN)
            if other_node == _HELD:
                unary += e10 - e00
                continue

            e01 = edge_cost(cost, weight, table, own_0, ones[other], FORBIDDEN)
            e11 = edge_cost(cost, weight, table, own_1, ones[other], FORBIDDEN)
            is_opposed = submodularity_violation(e00, e01, e10, e11) > 0
            if is_opposed:
                e00, e01 = e01, e00
                e10, e11 = e11, e10
            own_part, other_part = unary_parts(e00, e01, e10, e11)
            unary += own_part
            terms.unary[other_node] += -other_part if is_opposed else other_part
            forth = max(e01 - e00 - other_part, 0.0)
            back = max(e10 - e00 - own_part, 0.0)
            if forth + back > 0:
                terms.pairs[n_edges, 0] = node
                terms.pairs[n_edges, 1] = other_node
                terms.capacities[n_edges, 0] = forth
                terms.capacities[n_edges, 1] = back
                terms.opposed[n_edges] = is_opposed
                n_edges += 1
        terms.unary[node] += unary
    return n_edges


def list_terms(model: Model, sites: Array, zeros: Array, ones: Array) -> Terms:
    """The choice of `sites` between the packed labellings `zeros` and `ones`. Other sites are held at `zeros`."""
    nodes = np.full(len(zeros), _HELD, np.int32)
    nodes[sites] = np.arange(len(sites))
    max_edges = count_arcs(model, sites) // 2
    terms = Terms(
        unary=np.zeros(len(sites)),
        pairs=np.empty((max_edges, 2), np.int32),
        capacities=np.empty((max_edges, 2)),
        opposed=np.empty(max_edges, bool),
    )
    n_edges = _fill_terms(model.field, sites, nodes, zeros, ones, terms)
    return Terms(terms.unary, terms.pairs[:n_edges], terms.capacities[:n_edges], terms.opposed[:n_edges])


def usual_term(terms: Terms) -> float:
    """The median size of the unary terms or of the capacities, whichever is less: the others may be penalties."""
    medians = []
    for values in (terms.unary, terms.capacities.ravel()):
        stride = (len(values) // _N_SAMPLED_TERMS) | 1  # Odd, so that it meets both capacities.
        sizes = abs(values[::stride])
        sizes = np.sort(sizes[(sizes > 0) & (sizes < HARD)])
        if len(sizes):
            medians.append(float(sizes[len(sizes) // 2]))
    return min(medians, default=1.0)


def finite_sizes(terms: Terms) -> Array:
    """The sizes of all terms that forbid nothing."""
    sizes = np.concatenate([abs(terms.unary), terms.capacities.ravel()])
    return sizes[sizes < HARD]
