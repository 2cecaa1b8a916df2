"""Labellings that differ from a good one wherever another mode may lie. `modes` sorts out which differences matter."""

import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.mcmc.patches import Patches, differences, energy_changes, pick_apart
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.field import Field, arc_term, arcs, edge_cost, neighbour
from fieldwalk.models.model import Model
from fieldwalk.solvers.cuts import Cuts

MIN_MODE_SITES = 3
"""Sweeps relabel a smaller patch in one step."""

_STEPS = (1, -1, 2, -2)  # Enough to visit each of five tied labels.
_TIE_TOLERANCE = 2.0  # A label ties with a site's cheapest if its unary cost is within this many times T.

# What an expansion is paid for each site that it changes, over T. The first finds a 5 × 5 mode of weight e⁻⁷·⁵.
MAX_REWARD = 0.3
_REWARDS = (MAX_REWARD, 0.12, 0.05, 0.02, 0.008, 0.003)
_MAX_CYCLES = 3  # Of a descent. Later ones seldom change much.


class _Ties(NamedTuple):
    """Workspace with an entry for each label."""

    costs: Array
    is_tied: Array
    cycle: Array


@inline
def _mark_ties(field: Field, reference: Array, site: int, tolerance: float, costs: Array, is_tied: Array) -> None:
    """Mark a site's own label, and those that tie with its cheapest by their unary costs.

    On the outline of a region, the edges that cross it may make or break a tie, so a tie with those counts too.
    """
    for k in range(len(costs)):
        costs[k] = field.unary[site, k]
        is_tied[k] = k == reference[site]
    _mark_cheapest(costs, tolerance, is_tied)
    is_on_outline = False
    first, stop = arcs(field.edges, site)
    for arc in range(first, stop):
        other_label = reference[neighbour(field.edges, site, arc)]
        if other_label >= 0 and other_label != reference[site]:
            is_on_outline = True
            weight, table = arc_term(field.edges, site, arc)
            for k in range(len(costs)):
                costs[k] += edge_cost(field.cost, weight, table, k, other_label, FORBIDDEN)
    if is_on_outline:
        _mark_cheapest(costs, tolerance, is_tied)


@inline
def _mark_cheapest(costs: Array, tolerance: float, is_tied: Array) -> None:
    min_cost = np.inf
    for k in range(len(costs)):
        min_cost = min(min_cost, costs[k])
    for k in range(len(costs)):
        is_tied[k] |= costs[k] - min_cost <= tolerance


@kernel
def _step_among_ties(field: Field, reference: Array, tolerance: float, rivals: Array, workspace: _Ties) -> None:
    """In rival i, move each live site `_STEPS[i]` places round the cycle of its tied labels."""
    costs, is_tied, cycle = workspace
    for site in range(len(reference)):
        if reference[site] < 0:
            continue
        _mark_ties(field, reference, site, tolerance, costs, is_tied)
        length = 0
        own_place = 0
        for k in range(len(costs)):
            own_place = length if k == reference[site] else own_place
            cycle[length] = k
            length += is_tied[k]
        if length > 1:
            for i in range(len(rivals)):
                rivals[i, site] = cycle[(own_place + _STEPS[i]) % length]


def opposites(model: Model, reference: Array, temperature: float) -> list[Array]:
    """Labellings that leave `reference` at every site whose unary costs allow it.

    They find the modes in which sites take different labels together, such as a chequerboard's other phase.
    """
    n_labels = model.n_labels
    rivals = np.tile(reference, (min(len(_STEPS), n_labels - 1), 1))
    workspace = _Ties(np.empty(n_labels), np.empty(n_labels, bool), np.empty(n_labels, np.int16))
    _step_among_ties(model.field, reference, _TIE_TOLERANCE * temperature, rivals, workspace)
    return list(rivals)


def relabelled_regions(model: Model, labels: Array, label: int) -> Patches:
    """Each region of one label in `labels`, against `label`. They stand in for expansions, which need pairs."""
    is_allowed = (model.field.unary[:, label] < np.inf) & (labels >= 0)
    return differences(model, labels, np.where(is_allowed, np.int16(label), labels), MIN_MODE_SITES, by_region=True)


def take_better_patches(model: Model, labels: Array, rival: Array) -> float:
    """Give `labels` each patch of `rival` that lowers their energy, and return the largest of those gains."""
    patches = differences(model, labels, rival)
    changes = energy_changes(model, patches, labels)
    patches.fill(labels, changes < 0, side=1)
    return -changes.min(initial=0)


def descend_by_regions(model: Model, labels: Array, pool: WorkerPool) -> None:
    """Lower the energy of `labels` by relabelling whole regions."""
    for label in range(model.n_labels):
        if pool.overdue():
            break
        regions = relabelled_regions(model, labels, label)
        changes = energy_changes(model, regions, labels)
        improving = np.argsort(changes, kind="stable")[: np.count_nonzero(changes < 0)]
        regions.fill(labels, pick_apart(model, regions, improving), side=1)


def descend(cuts: Cuts, labels: Array, candidates: Array) -> None:
    """Lower the energy of `labels` by expansions at the `candidates`."""
    for _ in range(_MAX_CYCLES):
        if not len(candidates) or not cuts.cycle(labels, candidates, np.arange(cuts.model.n_labels)).changed:
            break


def expansions(model: Model, reference: Array, temperature: float, pool: WorkerPool) -> list[Array]:
    """`reference` with other labels on every set of sites that can take them for little energy per site.

    A reward for change makes such a set lower the energy, and a minimum cut then finds it, whatever its shape. Each
    label is tried alone, and then all together. As the reward falls, the sets shrink to their best parts.
    """
    live_sites = np.flatnonzero(model.site_mask == 0)
    rewarded = copy.copy(model)
    rewarded.field = model.field._replace(unary=model.field.unary.copy(), exact=model.field.exact[:0])
    cuts = Cuts(rewarded, pool)

    def expand(candidates: dict[int, Array], label: int) -> Array:
        labels = reference.copy()
        if not pool.overdue():
            cuts.expand(labels, label, candidates[label])
        return labels

    rivals = []
    together = reference.copy()
    candidates = dict.fromkeys(range(model.n_labels), live_sites)
    held = (live_sites, reference[live_sites])
    for reward in _REWARDS:
        if pool.overdue():
            break
        rewarded.field.unary[held] = model.field.unary[held] + reward * temperature
        alone = dict(zip(candidates, pool.map(partial(expand, candidates), list(candidates))))
        changed = {label: np.flatnonzero(labels != reference) for label, labels in alone.items()}
        for label, sites in changed.items():
            if 0 < len(sites) < len(candidates[label]) or reward == _REWARDS[0]:
                rivals.append(alone[label])
        candidates = {label: sites for label, sites in changed.items() if len(sites)}

        if reward == _REWARDS[0]:
            for labels in alone.values():
                cuts.fuse(together, np.where(labels == reference, together, labels))
        else:
            cuts.fuse(together, reference)
        if model.n_labels > 2:
            rivals.append(together.copy())
    return rivals
