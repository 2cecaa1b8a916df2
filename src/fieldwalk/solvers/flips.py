"""Local search: iterated conditional modes, and Andres and others' lazy flipper to a depth of two."""

import numpy as np

from fieldwalk.compute.crew import Crew, stopped
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.memory import Array
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.field import Field, arc_term, arcs, edge_cost, neighbour, unary_cost
from fieldwalk.models.model import Model

_TOLERANCE = 1e-10  # A smaller gain, in ordinary costs, may be rounding, which could go round in circles.


@inline
def _local_costs(field: Field, labels: Array, site: int, partner: int, out: Array) -> float:
    """The cost of each label at a site, without its edges to `partner`. Return the weight of those edges."""
    own, shared = unary_cost(field, site, labels[site]), 0.0
    for k in range(len(out)):
        out[k] = unary_cost(field, site, k) - own
    first, stop = arcs(field.edges, site)
    for arc in range(first, stop):
        other, (weight, table) = neighbour(field.edges, site, arc), arc_term(field.edges, site, arc)
        if other == partner:
            shared += abs(weight)
        elif labels[other] >= 0:
            own = edge_cost(field.cost, weight, table, labels[site], labels[other], FORBIDDEN)
            for k in range(len(out)):
                out[k] += edge_cost(field.cost, weight, table, k, labels[other], FORBIDDEN) - own
    return shared


@inline
def _between(field: Field, site: int, partner: int, a: int, b: int) -> float:
    total, (first, stop) = 0.0, arcs(field.edges, site)
    for arc in range(first, stop):
        if neighbour(field.edges, site, arc) == partner:
            weight, table = arc_term(field.edges, site, arc)
            total += edge_cost(field.cost, weight, table, a, b, FORBIDDEN)
    return total


@inline
def _relabel(field: Field, labels: Array, stale: Array, site: int, label: int) -> None:
    labels[site], stale[site], (first, stop) = label, True, arcs(field.edges, site)
    for arc in range(first, stop):
        stale[neighbour(field.edges, site, arc)] = True


@inline
def _flip_pair(field: Field, labels: Array, site: int, partner: int, costs: Array, limits: Array) -> tuple[int, int]:
    """The best labels for two neighbours together."""
    mine, theirs = costs[0], costs[1]
    _local_costs(field, labels, partner, site, theirs)
    shared, least = _local_costs(field, labels, site, partner, mine), np.inf
    for b in range(len(theirs)):
        least = min(least, theirs[b])
    best, now = (labels[site], labels[partner]), _between(field, site, partner, labels[site], labels[partner])
    gain, most = -limits[0], shared * limits[1]
    for a in range(len(mine) if shared else 0):
        for b in range(len(theirs) if mine[a] + least - most < gain else 0):
            if mine[a] + theirs[b] - most < gain:
                change = mine[a] + theirs[b] + (_between(field, site, partner, a, b) - now)
                if change < gain:
                    best, gain = (np.int16(a), np.int16(b)), change
    return best


@kernel
def _sweep(
    board: Array, member: int, field: Field, labels: Array, stale: Array, pairs: bool, costs: Array, limits: Array
) -> None:
    """Visit each stale site. `limits` holds the least gain that counts, and the model's span."""
    for site in range(len(labels)):
        if stopped(board):
            return
        visit, stale[site] = stale[site] and labels[site] >= 0, False
        if not visit:
            continue
        _local_costs(field, labels, site, -1, costs[0])
        best, gain = labels[site], -limits[0]
        for k in range(field.cost.size):
            if costs[0, k] < gain:
                best, gain = k, costs[0, k]
        if best != labels[site]:
            _relabel(field, labels, stale, site, best)
        first, stop = arcs(field.edges, site)
        for arc in range(first, stop if pairs else first):
            partner = neighbour(field.edges, site, arc)
            if labels[partner] >= 0 and not (partner > site and stale[partner]):
                a, b = _flip_pair(field, labels, site, partner, costs, limits)
                if a != labels[site] or b != labels[partner]:
                    _relabel(field, labels, stale, site, a)
                    _relabel(field, labels, stale, partner, b)


class Flips:
    """Improves `labels` in place by changing one site at a time, or with `pairs` two neighbours as well."""

    def __init__(self, model: Model, labels: Array, pairs: bool, ordinary: float, crew: Crew) -> None:
        self.model, self.labels, self.pairs, self.crew = model, labels, pairs, crew
        self._stale, self._costs = model.blank == 0, np.empty((2, model.n_labels))
        self._limits = np.array([_TOLERANCE * ordinary, model.span])

    def sweep(self) -> bool:
        """Visit the sites near a change, and say whether any are left to visit."""
        arguments = (self.model.field, self.labels, self._stale, self.pairs, self._costs, self._limits)
        work = np.count_nonzero(self._stale) * self.model.n_labels * self.model.degree * (20 if self.pairs else 2)
        self.crew.run(_sweep, *arguments, work=work, tasks=1)
        return bool(self._stale.any())
