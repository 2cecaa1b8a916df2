"""Connected patches of sites, and the two ways in which a pair of labellings fills each patch where they differ.

A patch's two fillings are its *sides*, 0 and 1. If both are local minima of the energy, they stand for two modes of the
distribution, between which a chain of small moves may never pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import generic, inline, kernel
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.factors import NO_CHANGE, Hypergraph, relabel, relabelling_change
from fieldwalk.models.field import Edges, Field, arc_term, arcs, edge_cost, neighbour, unary_cost
from fieldwalk.models.model import Model

NEITHER = -1
"""In place of a side, for a labelling that is like neither of a patch's two."""

OUTSIDE = -1
"""In place of a key, for a site that is in no patch."""

# A labelling is like a side if it has that side's label at this share of the sites, and this many times as often as the
# other side's. The share is low because a mode may spread over several labels.
_MIN_MATCHING_SHARE = 0.2
_MIN_MATCHING_RATIO = 2

_MIN_EXPONENT = -20.0  # No allowed label's odds fall below e to this power, times those of the best.
_MIN_ODDS = float(np.exp(_MIN_EXPONENT))


class Patches(NamedTuple):
    """Sets of sites, which may overlap. Patch p has the entries from `starts[p]` up to `starts[p + 1]`."""

    starts: Array
    sites: Array
    labels: Array
    """(entries, 2): the site's label on each side."""

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    @property
    def n_patches(self) -> int:
        return len(self.starts) - 1

    def per_entry(self, values: Array) -> Array:
        """Each patch's value, repeated for each of its entries."""
        return np.repeat(values, self.sizes)

    def sums(self, values: Array) -> Array:
        """The sum of the entries' values in each patch."""
        return np.diff(np.concatenate([[0], np.cumsum(values)])[self.starts])

    def select(self, chosen: Array) -> Patches:
        """The patches at which a boolean array is True."""
        entries = self.per_entry(chosen)
        return Patches(_starts_of(self.sizes[chosen]), self.sites[entries], self.labels[entries])

    def fill(self, labels: Array, chosen: Array, side: int) -> None:
        """Give `labels` one side of each chosen patch."""
        entries = self.per_entry(chosen)
        labels[self.sites[entries]] = self.labels[entries, side]

    def sides(self, labels: Array) -> Array:
        """For each patch, the side that `labels` are like, or `NEITHER`."""
        sides = np.empty(self.n_patches, np.int8)
        _find_sides(self, labels, sides)
        return sides


def _starts_of(sizes: Array) -> Array:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def join(parts: Sequence[Patches]) -> Patches:
    """The patches of all of `parts`, in order."""
    sizes = np.concatenate([np.zeros(0, np.int64), *(part.sizes for part in parts)])
    sites = np.concatenate([np.zeros(0, np.int32), *(part.sites for part in parts)])
    labels = np.concatenate([np.zeros((0, 2), np.int16), *(part.labels for part in parts)])
    return Patches(_starts_of(sizes), sites, labels)


@inline
def side_of(patches: Patches, first: int, stop: int, labels: Array) -> int:
    """The side that `labels` are clearly like at the entries from `first` to `stop`, or `NEITHER`."""
    on_side_0 = 0
    on_side_1 = 0
    for entry in range(first, stop):
        label = labels[patches.sites[entry]]
        on_side_0 += label == patches.labels[entry, 0]
        on_side_1 += label == patches.labels[entry, 1]
    most = max(on_side_0, on_side_1)
    if most < _MIN_MATCHING_SHARE * (stop - first) or most < _MIN_MATCHING_RATIO * min(on_side_0, on_side_1):
        return NEITHER
    return 0 if most == on_side_0 else 1


@kernel
def _find_sides(patches: Patches, labels: Array, sides: Array) -> None:
    for patch in range(len(sides)):
        sides[patch] = side_of(patches, patches.starts[patch], patches.starts[patch + 1], labels)


@kernel
def _search_components(edges: Edges, keys: Array, min_size: int, starts: Array, sites: Array) -> int:
    """Breadth-first search, with `sites` as the queue. It uses up `keys`, and returns the number of components."""
    count = 0
    starts[0] = 0
    for root in range(len(keys)):
        key = keys[root]
        if key == OUTSIDE:
            continue
        head = starts[count]
        tail = head + 1
        sites[head] = root
        keys[root] = OUTSIDE
        while head < tail:
            site = sites[head]
            head += 1
            first, stop = arcs(edges, site)
            for arc in range(first, stop):
                other = neighbour(edges, site, arc)
                if keys[other] == key and arc_term(edges, site, arc)[0] != 0:
                    keys[other] = OUTSIDE
                    sites[tail] = other
                    tail += 1
        if tail - starts[count] >= min_size:
            count += 1
            starts[count] = tail
    return count


def components(model: Model, keys: Array, min_size: int = 1) -> tuple[Array, Array]:
    """The `starts` and `sites` of the connected sets of at least `min_size` sites that have one key.

    Dead sites must have the key `OUTSIDE`. An edge of no weight connects nothing.
    """
    n_inside = np.count_nonzero(keys != OUTSIDE)
    starts = np.empty(n_inside // min_size + 1, np.int64)
    sites = np.empty(n_inside, np.int32)
    count = _search_components(model.field.edges, keys.astype(np.int16), min_size, starts, sites)
    return starts[: count + 1], sites[: starts[count]]


def differences(model: Model, reference: Array, other: Array, min_size: int = 1, by_region: bool = False) -> Patches:
    """The patches on which two labellings differ, with `reference` as side 0.

    With `by_region`, a patch also ends where the reference's label changes.
    """
    keys = np.where(reference != other, reference if by_region else np.int16(0), np.int16(OUTSIDE))
    starts, sites = components(model, keys, min_size)
    return Patches(starts, sites, np.column_stack([reference[sites], other[sites]]))


@generic
def _local_costs(edges: Edges, field: Field, labels: Array, site: int, costs: Array) -> None:
    """Set `costs` to the energy of each of a site's labels, up to a constant. Only its unary costs make one `inf`."""
    for k in range(len(costs)):
        costs[k] = field.unary[site, k]
    first, stop = arcs(edges, site)
    for arc in range(first, stop):
        other_label = labels[neighbour(edges, site, arc)]
        weight, table = arc_term(edges, site, arc)
        if other_label >= 0:
            for k in range(len(costs)):
                costs[k] += edge_cost(field.cost, weight, table, k, other_label, FORBIDDEN)


@_local_costs.register(Hypergraph)
def _local_factor_costs(edges: Hypergraph, field: Field, labels: Array, site: int, costs: Array) -> None:
    for k in range(len(costs)):
        costs[k] = np.inf
        if unary_cost(field, site, k) < np.inf:
            change = relabelling_change(field, labels, site, k)
            costs[k] = change.real + FORBIDDEN * change.imag


@inline
def local_odds(field: Field, labels: Array, site: int, beta: float, odds: Array) -> float:
    """Set `odds` to those of a site's labels given all other sites, with 1 for the best, and return their total.

    They are raised to a floor, so that every label that the unary costs allow is possible.
    """
    _local_costs(field.edges, field, labels, site, odds)
    min_cost = np.inf
    for k in range(len(odds)):
        min_cost = min(min_cost, odds[k])
    total = 0.0
    for k in range(len(odds)):
        exponent = (min_cost - odds[k]) * beta
        if odds[k] == np.inf:
            odds[k] = 0.0
        elif exponent == 0:
            odds[k] = 1.0
        else:
            odds[k] = np.exp(exponent) if exponent > _MIN_EXPONENT else _MIN_ODDS
        total += odds[k]
    return total


@kernel
def _measure_energies(field: Field, patches: Patches, labels: Array, changes: Array) -> None:
    for patch in range(len(changes)):
        entries = range(patches.starts[patch], patches.starts[patch + 1])
        change = NO_CHANGE
        for entry in entries:
            change += relabel(field, labels, patches.sites[entry], patches.labels[entry, 1])
        for entry in entries:
            labels[patches.sites[entry]] = patches.labels[entry, 0]
        changes[patch] = change.real if change.imag == 0 else change.imag * np.inf


def energy_changes(model: Model, patches: Patches, reference: Array) -> Array:
    """The change in energy if each patch alone went from side 0, which `reference` has, to side 1.

    It is ±`inf` if the number of forbidden terms changes.
    """
    changes = np.empty(patches.n_patches)
    _measure_energies(model.field, patches, reference.copy(), changes)
    return changes


@kernel
def _measure_entropies(field: Field, patches: Patches, labels: Array, beta: float, odds: Array, gains: Array) -> None:
    for patch in range(len(gains)):
        entries = range(patches.starts[patch], patches.starts[patch + 1])
        for entry in entries:
            labels[patches.sites[entry]] = patches.labels[entry, 1]
        gains[patch] = 0.0
        for entry in entries:
            gains[patch] += np.log(local_odds(field, labels, patches.sites[entry], beta, odds))
        for entry in entries:
            labels[patches.sites[entry]] = patches.labels[entry, 0]


def fluctuation_gains(model: Model, patches: Patches, reference: Array, temperature: float) -> Array:
    """The logarithm of the factor by which changes of single sites add to the probability of each patch's side 1."""
    gains = np.empty(patches.n_patches)
    _measure_entropies(model.field, patches, reference.copy(), 1 / temperature, np.empty(model.n_labels), gains)
    return gains


@kernel
def _pick_apart(edges: Edges, patches: Patches, order: Array, taken: Array, chosen: Array) -> None:
    for patch in order:
        sites = patches.sites[patches.starts[patch] : patches.starts[patch + 1]]
        is_free = True
        for site in sites:
            is_free &= not taken[site]
        if is_free:
            chosen[patch] = True
            for site in sites:
                taken[site] = True
                first, stop = arcs(edges, site)
                for arc in range(first, stop):
                    taken[neighbour(edges, site, arc)] = True


def pick_apart(model: Model, patches: Patches, order: Array) -> Array:
    """True for each patch in `order` that neither overlaps nor touches one that was picked before it."""
    chosen = np.zeros(patches.n_patches, bool)
    _pick_apart(model.field.edges, patches, order, np.zeros(len(model.site_mask), bool), chosen)
    return chosen
