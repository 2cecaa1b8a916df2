"""Focused Metropolis search: a walk that changes only sites which pay a penalty, until none does.

Annealing leaves a few penalties in a hard colouring, and is too cold by then to move them far. This walk spends all of
its steps on them. It ignores ordinary costs, and keeps no distribution.

S. Seitz, M. Alava and P. Orponen, "Focused local search for random 3-satisfiability", Journal of Statistical Mechanics,
2005.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.random import draw_key, scalar_uniform
from fieldwalk.compute.run import Run
from fieldwalk.models.costs import FORBIDDEN, min_pair_term
from fieldwalk.models.field import Field, arc_term, arcs, edge_cost, neighbour
from fieldwalk.models.model import Model

# The chance of accepting one more penalty. The best value depends on the model, so it falls through this range.
_NOISE_RANGE = (0.25, 0.06)
_MIN_STAGES = 16
_MAX_STAGE_WORK = 2e7  # Work is very roughly nanoseconds.
_WORK_PER_STEP = 40
_WORK_PER_ARC = 12

# What each step draws from the random stream, in order.
_DRAWS_PER_STEP = 3
_SITE, _LABEL, _ACCEPTANCE = range(_DRAWS_PER_STEP)


class _Suspects(NamedTuple):
    """A list that has every site which pays a penalty. Others are dropped as they are met."""

    sites: Array
    is_listed: Array


@inline
def _pays_penalty(field: Field, labels: Array, least_penalty: float, site: int, label: int, arc: int) -> bool:
    """Whether an arc would, if its site had `label`."""
    other_label = labels[neighbour(field.edges, site, arc)]
    if other_label < 0:
        return False
    weight, table = arc_term(field.edges, site, arc)
    cost = edge_cost(field.cost, weight, table, label, other_label, FORBIDDEN)
    return cost - min_pair_term(field.cost, weight, table) >= least_penalty


@inline
def count_site_penalties(field: Field, labels: Array, least_penalty: float, site: int, label: int) -> int:
    count = 0
    first, stop = arcs(field.edges, site)
    for arc in range(first, stop):
        count += _pays_penalty(field, labels, least_penalty, site, label, arc)
    return count


@kernel
def _walk(
    field: Field,
    labels: Array,
    least_penalty: float,
    suspects: _Suspects,
    n_suspects: int,
    noise: float,
    n_steps: int,
    key: np.uint64,
) -> int:
    """Return the new number of suspects."""
    n_labels = field.cost.size
    for draw in range(0, _DRAWS_PER_STEP * n_steps, _DRAWS_PER_STEP):
        if n_suspects == 0:
            break
        position = int(scalar_uniform(key, draw + _SITE) * n_suspects)
        site = suspects.sites[position]
        n_paid = count_site_penalties(field, labels, least_penalty, site, labels[site])
        if n_paid == 0:
            n_suspects -= 1
            suspects.sites[position] = suspects.sites[n_suspects]
            suspects.is_listed[site] = False
            continue

        label = (labels[site] + 1 + int(scalar_uniform(key, draw + _LABEL) * (n_labels - 1))) % n_labels
        if field.unary[site, label] >= least_penalty:
            continue
        rise = count_site_penalties(field, labels, least_penalty, site, label) - n_paid
        if rise > 0 and scalar_uniform(key, draw + _ACCEPTANCE) >= noise**rise:
            continue
        labels[site] = label
        first, stop = arcs(field.edges, site)
        for arc in range(first, stop):
            other = neighbour(field.edges, site, arc)
            if not suspects.is_listed[other] and _pays_penalty(field, labels, least_penalty, site, label, arc):
                suspects.sites[n_suspects] = other
                suspects.is_listed[other] = True
                n_suspects += 1
    return n_suspects


def avoid_penalties(model: Model, labels: Array, least_penalty: float, max_work: float, run: Run) -> float:
    """Change `labels` until no edge pays a penalty, or the work or the time runs out. Return the work."""
    suspects = _Suspects(sites=np.flatnonzero(labels >= 0), is_listed=labels >= 0)
    n_suspects = len(suspects.sites)
    step_work = _WORK_PER_STEP + _WORK_PER_ARC * model.degree
    n_stages = max(_MIN_STAGES, int(max_work / _MAX_STAGE_WORK))
    n_steps = int(max_work / n_stages / step_work)
    work = 0.0
    for noise in np.geomspace(*_NOISE_RANGE, n_stages):
        if n_suspects == 0 or run.overdue():
            break
        key = draw_key(run.random)
        n_suspects = _walk(model.field, labels, least_penalty, suspects, n_suspects, noise, n_steps, key)
        work += n_steps * step_work
    return work
