"""The posterior over partitions of the atoms, and the Markov chain that samples it.

Regions are connected. The energy is a sum over the borders that are cut, and over the regions. A region's parameters
take their best values, paid for by the size of the model, so its energy depends only on its family and its statistics.

The type of the prices says which likelihood that is: a photograph's or a raster's. To add one, register a version of
`_region_energies`, and give its number of families in `_FAMILY_COUNTS`.
"""

from math import exp, log
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import generic, inline, kernel, routine
from fieldwalk.compute.random import scalar_uniform, scramble
from fieldwalk.imaging.pictures import totals
from fieldwalk.mcmc.jumps import accepts
from fieldwalk.models.edges import Incidence
from fieldwalk.parsing.rasters.likelihood import RasterPrices, raster_energy
from fieldwalk.parsing.regions.families import FAMILIES, SIZES, STATISTICS, TERMS, family_cost

_KINDS = len(FAMILIES)
_GRIPS = (0.1, 0.3, 0.3, 1.0, 1.0, 3.0)  # Loose and tight clusters take turns, so both atoms and whole regions move.
_SWITCHES = 0.03  # The share of moves that switch a region's model


class Prices(NamedTuple):
    """What a region of a photograph pays, in nats."""

    region: float
    area: float
    """For its area to the power 0.9."""
    size: float
    """For each parameter."""
    misfit: float
    """For each nat of its pixels' likelihood."""


_FAMILY_COUNTS = {Prices: _KINDS, RasterPrices: 1}


class Partitions(NamedTuple):
    """A posterior. The last two arrays have an entry for each border."""

    prices: Prices | RasterPrices
    sums: Array
    """Each atom's statistics. A photograph's end in the sum of the cues' embedding, whose scatter a region pays for."""
    graph: Incidence
    costs: Array
    bonds: Array
    """−log(1 − q), where q is the probability that a border inside a region holds a cluster together."""
    max_cluster: int = 2**31
    """A move of more atoms is given up. So is its reverse, which has the same cluster, so the chain stays exact."""


class _State(NamedTuple):
    """Regions live in slots. The first `spare[0]` of `slots` are empty."""

    labels: Array
    families: Array
    counts: Array
    sums: Array
    energies: Array
    """For each family, and last for the region with its family unknown."""
    slots: Array
    spare: Array


class _Scratch(NamedTuple):
    chances: Array
    """q, for each grip and border."""
    cluster: Array
    inside: Array
    touched: Array
    contact: Array
    """For each slot, the summed costs and bonds of its borders with the cluster, and 1 + an atom across one."""
    sums: Array
    energies: Array
    work: Array


@generic
def _region_energies(prices: Prices | RasterPrices, sums: Array, work: Array, energies: Array) -> float:
    """Fill in a region's `energies`, and return the last."""
    raise NotImplementedError


@_region_energies.register(RasterPrices)
def _of_a_raster(prices: RasterPrices, sums: Array, work: Array, energies: Array) -> float:
    energies[0] = energies[1] = raster_energy(prices, sums)
    return energies[1]


@_region_energies.register(Prices)
def _of_a_photograph(prices: Prices, sums: Array, work: Array, energies: Array) -> float:
    return _price(prices, sums, work, energies)


@routine
def _price(prices: Prices, sums: Array, work: Array, energies: Array) -> float:
    shared = prices.region + prices.area * max(sums[0], 0.0) ** 0.9
    for total in sums[STATISTICS:]:
        shared -= total * total / max(sums[0], 1.0)
    least = np.inf
    mass = 0.0
    for family in range(_KINDS):
        energies[family] = shared + prices.size * SIZES[family] + prices.misfit * family_cost(sums, family, work)
        least = min(least, energies[family])
    for family in range(_KINDS):
        mass += exp(least - energies[family])
    energies[_KINDS] = least - log(mass)
    return energies[_KINDS]


@inline
def _switch(state: _State, slot: int, uniform: float) -> None:
    """Draw a region's family given its pixels."""
    for family in range(state.energies.shape[1] - 1):
        state.families[slot] = family
        uniform -= exp(state.energies[slot, -1] - state.energies[slot, family])
        if uniform < 0:
            break


@inline
def _grow(
    graph: Incidence, labels: Array, scratch: _Scratch, size: int, chances: Array, key: np.uint64, limit: int
) -> int:
    """Add to the cluster all that its last atom reaches through bonds within its region, and return its new size.

    It stops early once that is above `limit`.
    """
    done = size - 1
    slot = labels[scratch.cluster[size - 1]]
    scratch.inside[scratch.cluster[done]] = True
    while done < size <= limit:
        atom = np.uint64(scratch.cluster[done])
        done = done + 1
        for at in range(np.uint64(graph.starts[atom]), np.uint64(graph.starts[atom + np.uint64(1)])):
            other = np.uint64(graph.others[at])
            edge = graph.edges[at]
            joins = (labels[other] == slot) & (not scratch.inside[other]) & (scalar_uniform(key, edge) < chances[edge])
            scratch.cluster[size] = other
            scratch.inside[other] |= joins
            size += joins
    return size


@inline
def _sum_contacts(target: Partitions, labels: Array, scratch: _Scratch, size: int) -> int:
    """Sum the cluster's contacts, and return how many regions it touches."""
    graph = target.graph
    touched = 0
    for atom in scratch.cluster[:size]:
        for at in range(np.uint64(graph.starts[atom]), np.uint64(graph.starts[atom + 1])):
            other = np.uint64(graph.others[at])
            if not scratch.inside[other]:
                slot = labels[other]
                edge = graph.edges[at]
                if not scratch.contact[slot, 2]:
                    scratch.touched[touched] = slot
                    touched = touched + 1
                scratch.contact[slot, 0] += target.costs[edge]
                scratch.contact[slot, 1] += target.bonds[edge]
                scratch.contact[slot, 2] = other + 1
    return touched


@inline
def _delta_energy(target: Partitions, state: _State, scratch: _Scratch, size: int, old: int, new: int) -> float:
    """What moving the cluster adds to the energy. The two regions' new sums and energies are left in `scratch`."""
    rest = scratch.sums[0]
    moved = scratch.sums[1]
    whole = size == state.counts[old]
    moved[:] = 0
    for atom in scratch.cluster[: 1 if whole else size]:
        own = state.sums[old] if whole else target.sums[atom]
        for i in range(len(moved)):
            moved[i] += own[i]
    for i in range(len(moved)):
        rest[i] = state.sums[old, i] - moved[i]
        moved[i] += state.sums[new, i]
    rise = scratch.contact[old, 0] - scratch.contact[new, 0] - state.energies[old, -1] - state.energies[new, -1]
    for side in range(whole, 2):
        rise += _region_energies(target.prices, scratch.sums[side], scratch.work, scratch.energies[side])
    return rise


@inline
def _relabel(state: _State, scratch: _Scratch, size: int, old: int, new: int) -> None:
    state.spare[0] -= not state.counts[new]
    for atom in scratch.cluster[:size]:
        state.labels[atom] = new
    for side, slot in enumerate((old, new)):
        state.counts[slot] += size if side else -size
        for i in range(state.sums.shape[1]):
            state.sums[slot, i] = scratch.sums[side, i] if state.counts[slot] else 0
        for i in range(state.energies.shape[1]):
            state.energies[slot, i] = scratch.energies[side, i] if state.counts[slot] else 0
    if not state.counts[old]:
        state.slots[state.spare[0]] = old
        state.spare[0] += 1


@routine
def _cut(target: Partitions, state: _State, scratch: _Scratch, seed: int, temperature: float, key: np.uint64) -> None:
    """One Swendsen-Wang cut. It splits, merges or regroups, and redraws the families of the regions that it changes.

    A cluster may join any region that it touches, or stand alone. It is offered each of these but the one it has now,
    with equal chances, and its options are the same afterwards. So the offer drops out of the acceptance ratio.
    At a temperature of zero it takes any move that lowers the energy, and every other cluster is a whole region.
    """
    old = state.labels[seed]
    grip = int(scalar_uniform(key, 2) * len(_GRIPS))
    grip = -1 if not temperature and scalar_uniform(key, 8) < 0.5 else grip
    scratch.cluster[0] = seed
    size = _grow(target.graph, state.labels, scratch, 1, scratch.chances[grip], scramble(key, 3), target.max_cluster)
    seen = size
    touched = _sum_contacts(target, state.labels, scratch, size) if size <= target.max_cluster else 0
    if touched:
        new = scratch.touched[int(scalar_uniform(key, 4) * touched)]
        new = state.slots[state.spare[0] - 1] if new == old else new
        log_ratio = _GRIPS[grip] * (scratch.contact[old, 1] - scratch.contact[new, 1])
        if accepts(
            log_ratio - _delta_energy(target, state, scratch, size, old, new) / temperature, scalar_uniform(key, 5)
        ):
            if size < state.counts[old]:  # What is left must hang together.
                scratch.cluster[size] = int(scratch.contact[old, 2]) - 1
                seen = _grow(target.graph, state.labels, scratch, size + 1, scratch.chances[-1], key, len(state.labels))
            if seen == state.counts[old]:
                _relabel(state, scratch, size, old, new)
                _switch(state, old, scalar_uniform(key, 6))
                _switch(state, new, scalar_uniform(key, 7))
    for atom in scratch.cluster[:seen]:
        scratch.inside[atom] = False
    for slot in scratch.touched[:touched]:
        scratch.contact[slot] = 0


@kernel
def _advance(
    target: Partitions, state: _State, scratch: _Scratch, temperatures: Array, key: np.uint64, first: int
) -> None:
    for slot in range(len(state.counts)):
        if state.counts[slot] and not first:
            _region_energies(target.prices, state.sums[slot], scratch.work, state.energies[slot])
            _switch(state, slot, scalar_uniform(key, -2 - slot))
    for move in range(len(temperatures)):
        own = scramble(key, first + move)
        seed = int(scalar_uniform(own, 0) * len(state.labels))
        if scalar_uniform(own, 1) < _SWITCHES:
            _switch(state, state.labels[seed], scalar_uniform(own, 2))
        else:
            _cut(target, state, scratch, seed, temperatures[move], own)


class Chain:
    """A Markov chain on `target`, from a partition into connected regions numbered from 0."""

    def __init__(self, target: Partitions, labels: Array, key: np.uint64) -> None:
        (atoms, width) = target.sums.shape
        kinds = _FAMILY_COUNTS[type(target.prices)]
        self.target = target
        self._key = key
        self._moves = 0
        self._state = _State(
            labels.astype(np.int64),
            np.zeros(atoms, np.int64),
            np.bincount(labels, minlength=atoms).astype(np.int64),
            totals(labels, target.sums, atoms),
            np.zeros((atoms, kinds + 1)),
            np.arange(atoms)[::-1].copy(),
            np.array([atoms - 1 - labels.max()], np.int64),
        )
        self._scratch = _Scratch(
            np.vstack([-np.expm1(-np.outer(_GRIPS, target.bonds)), np.ones_like(target.bonds)]),
            np.zeros(atoms + 1, np.int64),
            np.zeros(atoms, bool),
            np.zeros(atoms, np.int64),
            np.zeros((atoms, 3)),
            np.zeros((2, width)),
            np.zeros((2, kinds + 1)),
            np.zeros((TERMS, TERMS)),
        )
        self.advance(np.zeros(0))

    def advance(self, temperatures: Array) -> None:
        """Make one move at each temperature."""
        _advance(self.target, self._state, self._scratch, temperatures, self._key, self._moves)
        self._moves += len(temperatures)

    @property
    def labels(self) -> Array:
        """Each atom's region, numbered from 0."""
        return (np.cumsum(self._state.counts > 0) - 1)[self._state.labels]

    @property
    def families(self) -> Array:
        """The family of each atom's region."""
        return self._state.families[self._state.labels]

    @property
    def energy(self) -> float:
        """Minus the log posterior of the partition, whatever its families, up to a constant."""
        first, second = self._state.labels[self.target.graph.pairs.T]
        return float(self._state.energies[:, -1].sum() + self.target.costs[first != second].sum())
