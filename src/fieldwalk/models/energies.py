"""The energy of a labelling, from Python. Threads share fixed pieces, so the sum is the same on any number."""

from collections.abc import Callable
from math import fsum

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.workers import current_pool, pieces
from fieldwalk.models.field import Adjacency, Field, Lattice, edge_energy, energy_share, unary_cost

_SITES_PER_TASK = 2**16


@kernel
def _field_share(field: Field, labels: Array, start: int, stop: int) -> float:
    return energy_share(field, labels, start, stop)


@kernel
def _exact_share(field: Field, labels: Array, start: int, stop: int) -> float:
    """The unary costs may hold a large constant, so what each addition of them loses is kept apart."""
    total = 0.0
    rounding_error = 0.0
    for site in range(start, stop):
        if labels[site] < 0:
            continue
        term = unary_cost(field, site, labels[site])
        if term == np.inf:
            return term
        previous = total
        total = previous + term
        if abs(previous) >= abs(term):
            rounding_error += (previous - total) + term
        else:
            rounding_error += (term - total) + previous
    return total + (rounding_error + edge_energy(field.edges, field.cost, labels, start, stop, np.inf))


@kernel
def _edge_share(field: Field, labels: Array, start: int, stop: int, ceiling: float) -> float:
    return edge_energy(field.edges, field.cost, labels, start, stop, ceiling)


def _sum_shares(share: Callable[..., float], field: Field, labels: Array) -> float:
    if len(labels) <= _SITES_PER_TASK or not isinstance(field.edges, Lattice | Adjacency):
        return share(field, labels, 0, len(labels))  # Each share of higher-order factors would look at all of them.
    ranges = pieces(len(labels), _SITES_PER_TASK)
    return fsum(current_pool().map(lambda sites: share(field, labels, sites.start, sites.stop), ranges))


def field_energy(field: Field, labels: Array) -> float:
    """The field's energy, counting `FORBIDDEN` for each forbidden label or pair."""
    return _sum_shares(_field_share, field, labels)


def exact_energy(field: Field, labels: Array) -> float:
    """The energy with the user's own unary costs, and `inf` for anything forbidden."""
    return _sum_shares(_exact_share, field, labels)


def joint_energy(field: Field, labels: Array, ceiling: float) -> float:
    """The energy without the unary costs, counting `ceiling` for each forbidden pair."""
    return _sum_shares(lambda *share: _edge_share(*share, ceiling), field, labels)  # type: ignore[call-arg]
