"""Single-site slice sampling of a pairwise model whose penalties may be lowered, for annealing.

Each site keeps the local energy of all its labels, so a visit that changes nothing costs the same at any degree. A
visit draws a level T · Exp(1) above the site's energy, and moves to the next label below that level, in cyclic order.
That permutes the labels of the slice, so it keeps the Boltzmann distribution.

R. M. Neal, "Slice sampling", Annals of Statistics 31, 2003.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.workers import WorkerPool, stopped
from fieldwalk.models.costs import FORBIDDEN, min_pair_term
from fieldwalk.models.field import Field, arc_term, arcs, edge_cost, neighbour
from fieldwalk.models.model import Model
from fieldwalk.solvers.flow.network import index

_DRAWS_PER_CALL = 2**18

# Work is very roughly nanoseconds.
_WORK_PER_VISIT = 12
_WORK_PER_VISITED_LABEL = 0.5
_WORK_PER_ARC = 6
_WORK_PER_ARC_LABEL = 2


class Softening(NamedTuple):
    """An edge's term that is `least_penalty` or more above its minimum counts as at most `penalty` above it."""

    least_penalty: float
    penalty: float


@inline
def _soft_term(field: Field, softening: Softening, weight: float, table: int, a: int, b: int) -> float:
    term = edge_cost(field.cost, weight, table, a, b, FORBIDDEN) - min_pair_term(field.cost, weight, table)
    return min(term, softening.penalty) if term >= softening.least_penalty else term


@kernel
def _fill_local_energies(
    task_counters: Array, worker: int, field: Field, softening: Softening, labels: Array, local: Array
) -> None:
    for site in range(len(labels)):
        if labels[site] < 0 or stopped(task_counters):
            continue
        for label in range(field.cost.size):
            local[site, label] = field.unary[site, label]
        first, stop = arcs(field.edges, site)
        for arc in range(first, stop):
            other_label = labels[neighbour(field.edges, site, arc)]
            if other_label >= 0:
                weight, table = arc_term(field.edges, site, arc)
                for label in range(field.cost.size):
                    local[site, label] += _soft_term(field, softening, weight, table, label, other_label)


@inline
def _relabel(field: Field, softening: Softening, labels: Array, local: Array, site: int, new: int) -> None:
    old = index(labels[site])
    labels[site] = new
    first, stop = arcs(field.edges, site)
    for arc in range(first, stop):
        other = index(neighbour(field.edges, site, arc))
        if labels[other] >= 0:
            weight, table = arc_term(field.edges, site, arc)
            for label in range(field.cost.size):
                after = _soft_term(field, softening, weight, table, new, label)
                local[other, label] += after - _soft_term(field, softening, weight, table, old, label)


@kernel
def _sweep(
    task_counters: Array,
    worker: int,
    field: Field,
    softening: Softening,
    labels: Array,
    local: Array,
    heights: Array,
    n_changes: Array,
) -> None:
    """Make a sweep for each row of `heights`, which has each site's level above its energy."""
    n_labels = field.cost.size
    for sweep in range(len(heights)):
        for site in range(len(labels)):
            if labels[site] < 0:
                continue
            old = index(labels[site])
            level = local[site, old] + heights[sweep, site]
            steps = n_labels  # To the next label in the slice
            for label in range(n_labels):
                distance = label - old if label > old else label - old + n_labels
                steps = min(steps, distance if local[site, label] < level else n_labels)
            if steps < n_labels:
                if stopped(task_counters):
                    return
                _relabel(field, softening, labels, local, site, index((old + steps) % n_labels))
                n_changes[0] += 1


def slice_sweeps(
    model: Model,
    labels: Array,
    temperatures: Array,
    softening: Softening,
    random: np.random.Generator,
    pool: WorkerPool,
) -> float:
    """Make a sweep of `labels`, in place, at each temperature, or until time runs out. Return the work."""
    n_sites = len(labels)
    visit_work = _WORK_PER_VISIT + _WORK_PER_VISITED_LABEL * model.n_labels
    change_work = model.degree * (_WORK_PER_ARC + _WORK_PER_ARC_LABEL * model.n_labels)
    local = np.empty((n_sites, model.n_labels))
    state = (model.field, softening, labels, local)
    pool.run(_fill_local_energies, *state, work=n_sites * change_work, tasks=1)

    n_changes = np.zeros(1, np.int64)
    sweeps_per_call = max(_DRAWS_PER_CALL // n_sites, 1)
    for start in range(0, len(temperatures), sweeps_per_call):
        if pool.overdue():
            break
        some = temperatures[start : start + sweeps_per_call, None]
        heights = some * random.standard_exponential((len(some), n_sites))
        pool.run(_sweep, *state, heights, n_changes, work=heights.size * (visit_work + change_work), tasks=1)
    return n_sites * len(temperatures) * visit_work + (n_sites + int(n_changes[0])) * change_work
