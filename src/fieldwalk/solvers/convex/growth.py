"""The optimum of the edges alone, and a flow that proves it, by adding one site at a time.

Sites join along the heaviest edges first, each at the label that its edges vote for, and edges that disagree are mended
at once. So the labelled part stays optimal, errors cannot spread, and where few edges disagree, as in phase unwrapping,
all the work is local. The mending has a budget, and what it leaves undone is left to the cuts of `jumps`.
"""

from math import inf

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.workers import WorkerPool, stopped
from fieldwalk.models.field import arc_term, arcs, neighbour
from fieldwalk.models.model import Model
from fieldwalk.solvers.convex.bucket_queue import BucketQueue, bucket_queue, dequeue, enqueue
from fieldwalk.solvers.convex.edge_slopes import EdgeSlopes
from fieldwalk.solvers.convex.mending import JOINED, Mending, mend, start_mending
from fieldwalk.solvers.convex.unary_rows import NO_PREFERENCE, UnaryRows
from fieldwalk.solvers.flow.network import Arcs

_BUDGET_PER_ARC = 300  # Mending may scan this many arcs for each of the model's, about what cuts would take instead.
_MIN_ALLOWANCE = 256  # What one edge may take even when the budget is spent
_WORK_PER_ARC = 4000  # The most, in rough nanoseconds. A long call runs where Ctrl-C can stop it.

_DEAD, _UNSEEN, _WAITING = range(JOINED - 3, JOINED)  # The marks of sites that have not joined


@inline
def _vote(state: Mending, site: int, arc: int, other: int) -> int:
    """The label of a site for which one of its edges is cheapest."""
    _, table = arc_term(state.edges, site, arc)
    best = state.slopes.nearest[table >> 1]
    return state.sites[other].label + (-best if table & 1 else best)


@inline
def _join(state: Mending, waiting: BucketQueue, site: int, n_listed: int) -> tuple[int, bool]:
    """Label a site by Boyer and Moore's majority vote, and queue its unseen neighbours.

    Add those to `n_listed`, and return it, and whether the vote was unanimous.
    """
    sites = state.sites
    label = 0
    margin = 0.0
    is_unanimous = True
    first, stop = arcs(state.edges, site)
    for arc in range(first, stop):
        other = neighbour(state.edges, site, arc)
        weight, _ = arc_term(state.edges, site, arc)
        if weight == 0:
            continue
        if sites[other].mark == _UNSEEN:
            sites[other].mark = _WAITING
            enqueue(waiting, other, weight)
            n_listed += 1
        elif sites[other].mark >= JOINED:
            vote = _vote(state, site, arc, other)
            is_unanimous &= margin == 0 or vote == label
            margin += weight if vote == label else -weight
            if margin < 0:
                label = vote
                margin = -margin
    sites[site].label = label
    sites[site].mark = JOINED
    return n_listed, is_unanimous


@inline
def _place(state: Mending, members: Array, rows: UnaryRows) -> None:
    """Add one number to a component's labels, to suit its unary costs, and to fit its intervals if they allow."""
    min_offset = -inf
    max_offset = inf
    total = 0
    count = 0
    for site in members:
        label = state.sites[site].label
        min_offset = max(min_offset, rows.lowest[site] - label)
        max_offset = min(max_offset, rows.highest[site] - label)
        if rows.cheapest[site] != NO_PREFERENCE:
            total += rows.cheapest[site] - label
            count += 1
    offset = total / count if count else (min_offset + max_offset) // 2
    if min_offset <= max_offset:
        offset = min(max(offset, min_offset), max_offset)
    for site in members:
        state.sites[site].label += round(offset)


@kernel
def _grow(
    task_counters: Array,
    worker: int,
    state: Mending,
    waiting: BucketQueue,
    order: Array,
    rows: UnaryRows,
    budget: int,
    misfit: Array,
) -> None:
    """Grow each component in turn. `order` lists its sites, and the one entry of `misfit` gets the worst."""
    sites = state.sites
    clock = 1
    for seed in range(len(sites)):
        if sites[seed].mark != _UNSEEN or stopped(task_counters):
            continue
        enqueue(waiting, seed, 1.0)
        n_listed = 1
        n_joined = 0
        while n_joined < n_listed:
            if stopped(task_counters):
                return
            site = dequeue(waiting)
            order[n_joined] = site
            n_joined += 1
            n_listed, is_unanimous = _join(state, waiting, site, n_listed)
            if is_unanimous:
                continue
            first, stop = arcs(state.edges, site)
            for arc in range(first, stop):
                other = neighbour(state.edges, site, arc)
                if sites[other].mark >= JOINED:
                    deadline = max(budget, clock + _MIN_ALLOWANCE)
                    clock = mend(task_counters, state, site, arc, other, clock, deadline)
                    if clock >= deadline:
                        misfit[0] = max(misfit[0], abs(_vote(state, site, arc, other) - sites[site].label), 1)
        _place(state, order[:n_joined], rows)


def grow_labels(
    model: Model, slopes: EdgeSlopes, rows: UnaryRows, flows: Arcs, pool: WorkerPool, roughly: bool = False
) -> tuple[Array, int]:
    """A whole number for each of the field's sites, which may lie outside its interval, and the worst misfit.

    That is the most labels by which an edge that was not mended is off, or 0. `flows` must start at zero.
    `roughly` makes only the shortest searches.
    """
    n_sites = len(model.site_mask)
    n_arcs = n_sites * model.degree
    state = start_mending(model.joint_field.edges, slopes, flows, n_sites)
    state.sites["mark"] = np.where(model.site_mask < 0, _DEAD, _UNSEEN)
    workspace = (bucket_queue(n_sites), np.empty(n_sites, np.int32))
    budget = 0 if roughly else int(_BUDGET_PER_ARC * n_arcs)
    misfit = np.zeros(1, np.int64)
    if not pool.run(_grow, state, *workspace, rows, budget, misfit, work=_WORK_PER_ARC * n_arcs, tasks=1):
        raise OutOfTime
    return state.sites["label"], int(misfit[0])
