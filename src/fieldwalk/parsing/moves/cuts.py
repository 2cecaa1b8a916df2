"""Moves of the regions: Swendsen-Wang cuts, which split, merge and move borders, and switches of family.

A region's parameters are integrated out, so its energy depends only on its family and its statistics.
"""

from math import exp
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel, routine
from fieldwalk.compute.random import scalar_uniform, scramble
from fieldwalk.mcmc.jumps import accepts
from fieldwalk.models.edges import Incidence
from fieldwalk.parsing.energy import Partitions, region_energies
from fieldwalk.parsing.state import RegionState

_GRIPS = (0.1, 0.3, 0.3, 1.0, 1.0, 3.0)  # Loose and tight clusters take turns, so both atoms and whole regions move.
_WHOLE_REGION = -1  # The grip with which every bond holds
_SWITCHES = 0.03  # The share of moves that switch a region's family

# The columns of `contact`
_COST, _BOND, _TOUCHED = range(3)
# The random numbers of one move
_SEED, _KIND, _GRIP, _BONDS, _OFFER, _ACCEPT, _OLD_FAMILY, _NEW_FAMILY, _WHOLE, _LIMIT = range(10)


class CutScratch(NamedTuple):
    chances: Array
    """That a bond holds, for each grip and border."""
    cluster: Array
    inside: Array
    around: Array
    touched: Array
    """The slots that the cluster touches."""
    contact: Array
    """For each slot, the summed costs and bonds of its borders with the cluster, and whether it has any."""
    sums: Array
    energies: Array
    """Of the cluster's old and new region, as they would be after the move."""

    @classmethod
    def of(cls, target: Partitions, state: RegionState) -> "CutScratch":
        atoms, width = target.sums.shape
        return cls(
            chances=np.vstack([-np.expm1(-np.outer(_GRIPS, target.bonds)), np.ones_like(target.bonds)]),
            cluster=np.zeros(atoms + 1, np.int64),
            inside=np.zeros(atoms, bool),
            around=np.zeros(atoms, bool),
            touched=np.zeros(atoms, np.int64),
            contact=np.zeros((atoms, 3)),
            sums=np.zeros((2, width)),
            energies=np.zeros((2, state.energies.shape[1])),
        )


@inline
def draw_family(state: RegionState, slot: int, uniform: float) -> None:
    """Draw a region's family given its pixels. Other moves sum over the families, and end with this."""
    for family in range(state.energies.shape[1] - 1):
        state.families[slot] = family
        uniform -= exp(state.energies[slot, -1] - state.energies[slot, family])
        if uniform < 0:
            break


@inline
def _grow(
    graph: Incidence, labels: Array, scratch: CutScratch, seed: int, chances: Array, key: np.uint64, limit: float
) -> int:
    """Gather all that `seed` reaches through bonds within its region, and return how many. It stops above `limit`."""
    slot = labels[seed]
    scratch.cluster[0] = seed
    scratch.inside[seed] = True
    size = 1
    done = 0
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
def _sum_contacts(target: Partitions, state: RegionState, scratch: CutScratch, size: int) -> int:
    """Sum the cluster's contacts, and return how many regions it touches."""
    graph = target.graph
    touched = 0
    for atom in scratch.cluster[:size]:
        for at in range(np.uint64(graph.starts[atom]), np.uint64(graph.starts[atom + 1])):
            other = np.uint64(graph.others[at])
            if not scratch.inside[other]:
                slot = state.labels[other]
                edge = graph.edges[at]
                if not scratch.contact[slot, _TOUCHED]:
                    scratch.touched[touched] = slot
                    touched = touched + 1
                scratch.contact[slot, _COST] += state.costs[edge]
                scratch.contact[slot, _BOND] += target.bonds[edge]
                scratch.contact[slot, _TOUCHED] = 1
    return touched


@inline
def _rest_is_connected(graph: Incidence, labels: Array, scratch: CutScratch, size: int) -> bool:
    """Whether the cluster's region hangs together without it. It does if the atoms around the cluster do."""
    slot = labels[scratch.cluster[0]]
    unreached = 0
    for atom in scratch.cluster[:size]:
        for other in graph.others[graph.starts[atom] : graph.starts[atom + 1]]:
            if labels[other] == slot and not scratch.inside[other] and not scratch.around[other]:
                scratch.around[other] = True
                scratch.cluster[size] = other
                unreached += 1
    if not unreached:
        return True

    # A breadth-first search from one of them, whose queue follows the cluster
    scratch.inside[scratch.cluster[size]] = True
    done = size
    found = size + 1
    while unreached and done < found:
        atom = scratch.cluster[done]
        done += 1
        unreached -= scratch.around[atom]
        for other in graph.others[graph.starts[atom] : graph.starts[atom + 1]]:
            if labels[other] == slot and not scratch.inside[other]:
                scratch.inside[other] = True
                scratch.cluster[found] = other
                found += 1
    for atom in scratch.cluster[size:found]:
        scratch.inside[atom] = False
    for atom in scratch.cluster[:size]:
        for other in graph.others[graph.starts[atom] : graph.starts[atom + 1]]:
            scratch.around[other] = False
    return not unreached


@inline
def _delta_energy(target: Partitions, state: RegionState, scratch: CutScratch, size: int, old: int, new: int) -> float:
    """What moving the cluster adds to the energy. The two regions' new sums and energies are left in `scratch`."""
    rest = scratch.sums[0]
    moved = scratch.sums[1]
    whole = size == state.counts[old]
    moved[:] = 0
    for atom in scratch.cluster[: 1 if whole else size]:
        own = state.sums[old] if whole else state.atom_sums[atom]
        for i in range(len(moved)):
            moved[i] += own[i]
    for i in range(len(moved)):
        rest[i] = state.sums[old, i] - moved[i]
        moved[i] += state.sums[new, i]
    delta = scratch.contact[old, _COST] - scratch.contact[new, _COST]
    delta -= state.energies[old, -1] + state.energies[new, -1]
    for side in range(whole, 2):
        delta += region_energies(target.prices, scratch.sums[side], state.work, scratch.energies[side])
    return delta


@inline
def _relabel(state: RegionState, scratch: CutScratch, size: int, old: int, new: int) -> None:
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
def _cut(
    target: Partitions, state: RegionState, scratch: CutScratch, seed: int, temperature: float, key: np.uint64
) -> None:
    """One Swendsen-Wang cut. It splits, merges or regroups, and redraws the families of the regions that it changes.

    A cluster may join any region that it touches, or stand alone. It is offered each of these but the one it has now,
    with equal chances, and its options are the same afterwards. So the offer drops out of the acceptance ratio.
    At a temperature of zero it takes any move that lowers the energy, and every other cluster is a whole region.
    """
    old = state.labels[seed]
    grip = int(scalar_uniform(key, _GRIP) * len(_GRIPS))
    if not temperature and scalar_uniform(key, _WHOLE) < 0.5:
        grip = _WHOLE_REGION
    limit = min(target.max_cluster, target.usual_cluster / scalar_uniform(key, _LIMIT))
    size = _grow(target.graph, state.labels, scratch, seed, scratch.chances[grip], scramble(key, _BONDS), limit)
    touched = _sum_contacts(target, state, scratch, size) if size <= limit else 0
    if touched:
        new = scratch.touched[int(scalar_uniform(key, _OFFER) * touched)]
        if new == old:
            new = state.slots[state.spare[0] - 1]
        log_ratio = _GRIPS[grip] * (scratch.contact[old, _BOND] - scratch.contact[new, _BOND])
        log_ratio -= _delta_energy(target, state, scratch, size, old, new) / temperature
        accepted = accepts(log_ratio, scalar_uniform(key, _ACCEPT))
        if accepted and _rest_is_connected(target.graph, state.labels, scratch, size):
            _relabel(state, scratch, size, old, new)
            draw_family(state, old, scalar_uniform(key, _OLD_FAMILY))
            draw_family(state, new, scalar_uniform(key, _NEW_FAMILY))
    for atom in scratch.cluster[:size]:
        scratch.inside[atom] = False
    for slot in scratch.touched[:touched]:
        scratch.contact[slot] = 0


@kernel
def move_regions(
    target: Partitions, state: RegionState, scratch: CutScratch, temperatures: Array, key: np.uint64, first: int
) -> None:
    """One move at each temperature. `first` is how many were made before; with none, the energies are filled in."""
    for slot in range(len(state.counts)):
        if state.counts[slot] and not first:
            region_energies(target.prices, state.sums[slot], state.work, state.energies[slot])
            draw_family(state, slot, scalar_uniform(key, -2 - slot))
    for move in range(len(temperatures)):
        own_key = scramble(key, first + move)
        seed = int(scalar_uniform(own_key, _SEED) * len(state.labels))
        if scalar_uniform(own_key, _KIND) < _SWITCHES:
            draw_family(state, state.labels[seed], scalar_uniform(own_key, _GRIP))
        else:
            _cut(target, state, scratch, seed, temperatures[move], own_key)
