"""Births and deaths of objects, one at a time or in clusters, and their exchange for those that they exclude.

Acceptance is delayed (Christen and Fox, 2005). A move is first tested on the gains and links alone, which is cheap.
Only one that passes goes on to hide or show its pixels, and is tested again on what the regions then make of them.
"""

from math import exp
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel, routine
from fieldwalk.compute.random import scalar_uniform, scramble
from fieldwalk.mcmc.jumps import accepts
from fieldwalk.parsing.energy import EXCLUDED, Footprints, Objects, Partitions
from fieldwalk.parsing.moves.cuts import draw_family
from fieldwalk.parsing.moves.links import ports_are_free, set_ports, sweep_links
from fieldwalk.parsing.moves.occlusion import BIRTH, DEATH, cover, reprice
from fieldwalk.parsing.state import ObjectState, RegionState, View

_GRIPS = (0.0, 0.0, 0.1, 0.4)  # An edge joins a cluster with probability 1 − exp(−grip × bond).
_EXCLUSION_BOND = 10.0  # In the units of a reward
# Large moves are given up, as in `Partitions`. So are their reverses, which have the same cluster.
_MAX_CLUSTER = 48  # Candidates
_USUAL_CLUSTER = 4  # A cluster of n times as many is tried in 1 of n cases.

# What to do with each of a cluster's links: free its ports, take them again, or draw it anew
_RELEASE, _REPLAY, _DRAW = np.arange(3, dtype=np.int64)
# The random numbers of one move
_GRIP, _LIMIT, _BONDS, _LINKS, _FIRST_TEST, _SECOND_TEST = range(6)


class BirthScratch(NamedTuple):
    cluster: Array
    inside: Array
    bonds: Array
    """For each edge, `_EXCLUSION_BOND`, or log(1 + exp(reward)): the log weight of its link and of none together."""
    chances: Array
    """That a bond holds, for each grip and edge."""

    @classmethod
    def of(cls, objects: Objects) -> "BirthScratch":
        count = len(objects.gains)
        bonds = np.where(objects.rewards == EXCLUDED, _EXCLUSION_BOND, np.logaddexp(0, objects.rewards))
        return cls(np.zeros(count, np.int64), np.zeros(count, bool), bonds, -np.expm1(-np.outer(_GRIPS, bonds)))


@inline
def _may_bond(objects: Objects, state: ObjectState, candidate: int, at: int) -> bool:
    """Whether an edge is a link between candidates in the same state, or an exclusion between opposites."""
    excludes = objects.rewards[objects.graph.edges[at]] == EXCLUDED
    alike = state.exists[candidate] == state.exists[objects.graph.others[at]]
    return alike != excludes


@inline
def _grow(
    objects: Objects, state: ObjectState, scratch: BirthScratch, seed: int, chances: Array, key: np.uint64, limit: float
) -> int:
    """Gather all that `seed` reaches through bonds, and return how many. It stops above `limit`."""
    graph = objects.graph
    scratch.cluster[0] = seed
    scratch.inside[seed] = True
    size = 1
    done = 0
    while done < size <= limit:
        candidate = scratch.cluster[done]
        done += 1
        for at in range(graph.starts[candidate], graph.starts[candidate + 1]):
            other = graph.others[at]
            edge = graph.edges[at]
            may_join = not scratch.inside[other] and _may_bond(objects, state, candidate, at)
            if may_join and scalar_uniform(key, edge) < chances[edge]:
                scratch.cluster[size] = other
                scratch.inside[other] = True
                size += 1
    return size


@inline
def _sort(cluster: Array) -> None:
    """Insertion sort, which allocates nothing. The reverse move must meet the links in the same order."""
    for unsorted in range(1, len(cluster)):
        i = unsorted
        while i and cluster[i - 1] > cluster[i]:
            cluster[i - 1], cluster[i] = cluster[i], cluster[i - 1]
            i -= 1


@inline
def _log_ratio(
    objects: Objects, state: ObjectState, scratch: BirthScratch, cluster: Array, grip: float
) -> tuple[float, float]:
    """The change in the gains if the cluster flips, with the log ratio of the chances of growing it back and forth.

    Also the most that its links can add to that, which settles most moves without drawing them.
    """
    graph = objects.graph
    log_ratio = 0.0
    most_from_links = 0.0
    for candidate in cluster:
        exists = state.exists[candidate]
        log_ratio += -objects.gains[candidate] if exists else objects.gains[candidate]
        for at in range(graph.starts[candidate], graph.starts[candidate + 1]):
            other = graph.others[at]
            edge = graph.edges[at]
            bond = scratch.bonds[edge]
            if not scratch.inside[other]:
                log_ratio += grip * bond if _may_bond(objects, state, candidate, at) else -grip * bond
            elif other < candidate:
                continue  # It was met from its other end.
            if exists:
                most_from_links -= bond * (state.exists[other] and state.linked[edge])
            elif state.exists[other] != scratch.inside[other]:  # Both ends will exist.
                most_from_links += -np.inf if objects.rewards[edge] == EXCLUDED else bond
    return log_ratio, most_from_links


@routine
def _visit_links(
    objects: Objects, state: ObjectState, scratch: BirthScratch, cluster: Array, action: np.int64, key: np.uint64
) -> float:
    """Go through the cluster's possible links in order, and take `action` on each.

    Returns the log of the links' weight over the chance of drawing them, or −inf if both ends of an exclusion exist.
    """
    graph = objects.graph
    log_weight = 0.0
    for candidate in cluster:
        if not state.exists[candidate]:
            continue
        for at in range(graph.starts[candidate], graph.starts[candidate + 1]):
            other = graph.others[at]
            edge = graph.edges[at]
            met_before = scratch.inside[other] and other < candidate
            if met_before or not state.exists[other]:
                continue
            free = ports_are_free(objects, state, edge)
            if action == _DRAW:
                chance = exp(objects.rewards[edge] - scratch.bonds[edge])
                state.linked[edge] = free and scalar_uniform(key, edge) < chance
            log_weight += -np.inf if objects.rewards[edge] == EXCLUDED else scratch.bonds[edge] * free
            if state.linked[edge]:
                set_ports(objects, state, edge, action != _RELEASE)
    return log_weight


@routine
def _flip(
    objects: Objects, state: ObjectState, scratch: BirthScratch, cluster: Array, action: np.int64, key: np.uint64
) -> float:
    """Flip the cluster, and draw its links or replay those that it last had. Returns as `_visit_links` does."""
    _visit_links(objects, state, scratch, cluster, _RELEASE, key)
    for candidate in cluster:
        state.exists[candidate] = not state.exists[candidate]
    return _visit_links(objects, state, scratch, cluster, action, key)


@routine
def _flip_cells(
    target: Partitions, footprints: Footprints, regions: RegionState, state: ObjectState, view: View, cluster: Array
) -> float:
    """Hide or show the cells of a cluster that has just flipped, and return the change in what all pixels cost."""
    delta = 0.0
    for candidate in cluster:
        step = BIRTH if state.exists[candidate] else DEATH
        delta += step * footprints.pixel_costs[candidate]
        delta += cover(target, footprints, regions, view, candidate, step)
    for candidate in cluster:
        delta += reprice(target, footprints, regions, view, candidate)
    return delta


@routine
def _try_flip(
    target: Partitions,
    objects: Objects,
    footprints: Footprints,
    regions: RegionState,
    state: ObjectState,
    view: View,
    scratch: BirthScratch,
    cluster: Array,
    log_ratio: float,
    key: np.uint64,
) -> None:
    """Flip a cluster, and flip it back unless it passes both tests. `log_ratio` lacks the links' part."""
    _sort(cluster)
    _visit_links(objects, state, scratch, cluster, _RELEASE, key)
    log_ratio -= _visit_links(objects, state, scratch, cluster, _REPLAY, key)
    log_ratio += _flip(objects, state, scratch, cluster, _DRAW, scramble(key, _LINKS))
    if not accepts(log_ratio, scalar_uniform(key, _FIRST_TEST)):
        _flip(objects, state, scratch, cluster, _REPLAY, key)
        return
    delta_energy = _flip_cells(target, footprints, regions, state, view, cluster)
    if not accepts(-delta_energy, scalar_uniform(key, _SECOND_TEST)):
        _flip(objects, state, scratch, cluster, _REPLAY, key)
        _flip_cells(target, footprints, regions, state, view, cluster)


@kernel
def move_objects(
    target: Partitions,
    objects: Objects,
    footprints: Footprints,
    regions: RegionState,
    state: ObjectState,
    view: View,
    scratch: BirthScratch,
    key: np.uint64,
) -> None:
    """Offer a Swendsen-Wang flip from each candidate, and to make or break each link. Then redraw the families."""
    for seed in range(len(objects.gains)):
        own_key = scramble(key, seed)
        grip = int(scalar_uniform(own_key, _GRIP) * len(_GRIPS))
        limit = min(_MAX_CLUSTER, _USUAL_CLUSTER / scalar_uniform(own_key, _LIMIT))
        reach = limit if _GRIPS[grip] else 0.0
        size = _grow(objects, state, scratch, seed, scratch.chances[grip], scramble(own_key, _BONDS), reach)
        cluster = scratch.cluster[:size]
        if size <= limit:
            log_ratio, most_from_links = _log_ratio(objects, state, scratch, cluster, _GRIPS[grip])
            if accepts(log_ratio + most_from_links, scalar_uniform(own_key, _FIRST_TEST)):
                _try_flip(target, objects, footprints, regions, state, view, scratch, cluster, log_ratio, own_key)
        for candidate in cluster:
            scratch.inside[candidate] = False

    sweep_links(objects, state, scramble(key, -2))
    families_key = scramble(key, -3)
    for slot in range(len(regions.counts)):
        if regions.counts[slot]:
            draw_family(regions, slot, scalar_uniform(families_key, slot))
