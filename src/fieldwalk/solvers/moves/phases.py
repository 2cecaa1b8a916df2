"""A series of moves as phases of tasks, which threads share.

Each task has a run of the candidate sites. The phases of a move are: select the members, add their edges, cut the parts
of each level, weigh the cut, and release the members. A cut is taken only if it is found to lower the energy.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.workers import await_tasks, first_task, next_task
from fieldwalk.models.field import Field
from fieldwalk.solvers.flow.cut import Division, count_parts, cut_part
from fieldwalk.solvers.flow.network import Network
from fieldwalk.solvers.moves.label_hubs import label_cost_change, link_hubs
from fieldwalk.solvers.moves.network import Move, add_edges, release_members, select_members, weigh_cut
from fieldwalk.solvers.rounding import SUM_ROUNDING

# The phases that are not cuts. Those of the cut are numbered by their level.
_SELECT, _ADD_EDGES = -2, -1
_WEIGH, _RELEASE = range(2)  # After the last level

TALLY = np.dtype(
    [
        ("n_members", "i8"),
        ("n_changed", "i8"),
        ("delta_forbidden", "i8"),
        ("delta_energy", "f8"),
        ("magnitude", "f8"),
        ("is_exact", "?"),
    ],
    align=True,
)
"""What one task has found in the current move."""

N_TOTALS = 3
N_CHANGED, N_INEXACT, N_MEMBERS = range(N_TOTALS)


class Series(NamedTuple):
    """The settings, scratch space and outputs of one call of `make_moves`."""

    alphas: Array
    """One for each move."""
    candidates: Array
    label_sets: Array
    """The labels that each site may be offered."""
    flows: Array
    """On a grid, the flow that starts along each direction from each site. It may be empty."""
    max_cost_range: float
    division: Division
    label_costs: Array
    """Empty if the model has none. Otherwise there must be only one task."""
    label_usage: Array
    sites: Array
    """Each task lists its members here, from the place at which its candidates start."""
    members: Array
    """The nodes of all those, end to end, and then the labels' hubs."""
    tallies: Array
    """One for each task."""
    totals: Array


@inline
def _first_candidate(series: Series, task: int) -> int:
    return len(series.candidates) * task // len(series.tallies)


@inline
def _own_entries(series: Series, task: int) -> slice:
    """Where a task's members are in `Series.sites`."""
    start = _first_candidate(series, task)
    return slice(start, start + series.tallies[task].n_members)


@inline
def _count_members(series: Series, stop_task: int) -> int:
    count = 0
    for task in range(stop_task):
        count += series.tallies[task].n_members
    return count


@inline
def _select(field: Field, move: Move, network: Network, series: Series, task: int) -> None:
    start = _first_candidate(series, task)
    candidates = series.candidates[start : _first_candidate(series, task + 1)]
    series.tallies[task].n_members = select_members(
        field,
        move,
        network,
        candidates,
        series.label_sets,
        series.max_cost_range,
        series.label_costs,
        series.sites[start:],
    )


@inline
def _add_edges(task_counters: Array, field: Field, move: Move, network: Network, series: Series, task: int) -> None:
    sites = series.sites[_own_entries(series, task)]
    members = series.members[_count_members(series, task) :]
    for i in range(len(sites)):
        members[i] = sites[i] - move.origin
    series.tallies[task].is_exact = add_edges(task_counters, field, move, network, sites, series.flows)
    if len(series.label_costs):
        link_hubs(network.arcs, move, network.nodes, sites, series.label_costs, series.label_usage)
        for label in range(len(series.label_costs)):
            members[len(sites) + label] = len(move.labels) + label


@inline
def _weigh(field: Field, move: Move, network: Network, series: Series, task: int) -> None:
    sites = series.sites[_own_entries(series, task)]
    change = weigh_cut(field, move, network, sites)
    tally = series.tallies[task]
    tally.n_changed = change.n_changed
    tally.delta_forbidden = change.delta_forbidden
    tally.delta_energy = change.delta_energy
    tally.magnitude = change.magnitude
    if len(series.label_costs):
        tally.delta_energy += label_cost_change(move, network, sites, series.label_costs, series.label_usage)


@inline
def _cut_improves(tallies: Array) -> bool:
    """Whether the cut's labelling has fewer forbidden pairs, or as many at a lower energy."""
    delta_forbidden = 0
    delta_energy = 0.0
    magnitude = 0.0
    for tally in tallies:
        delta_forbidden += tally.delta_forbidden
        delta_energy += tally.delta_energy
        magnitude += tally.magnitude
    if delta_forbidden != 0:
        return delta_forbidden < 0
    return delta_energy < -SUM_ROUNDING * magnitude


@inline
def _release(move: Move, network: Network, series: Series, task: int) -> None:
    takes_cut = _cut_improves(series.tallies)
    release_members(move, network, series.sites[_own_entries(series, task)], takes_cut)
    if task == 0:
        for tally in series.tallies:
            series.totals[N_CHANGED] += tally.n_changed * takes_cut
            series.totals[N_INEXACT] += not tally.is_exact
            series.totals[N_MEMBERS] += tally.n_members


@kernel
def make_moves(task_counters: Array, worker: int, field: Field, like: Move, network: Network, series: Series) -> None:
    """One worker's part in a move `like` this for each of the series' labels. It changes the move's labelling.

    An abandoned call may have taken only part of its last cut, and leaves the network unfit for another.
    """
    division = series.division
    ticket = first_task(task_counters)
    n_earlier_tasks = 0
    for alpha in series.alphas:
        move = Move(like.kind, alpha, like.beta, like.proposal, like.labels, like.offers, like.origin)
        for phase in range(_SELECT, division.n_levels + _RELEASE + 1):
            is_cut = 0 <= phase < division.n_levels
            n_tasks = count_parts(division, phase) if is_cut else len(series.tallies)
            while ticket < n_earlier_tasks + n_tasks:
                if not await_tasks(task_counters, n_earlier_tasks):
                    return
                task = ticket - n_earlier_tasks
                if phase == _SELECT:
                    _select(field, move, network, series, task)
                elif phase == _ADD_EDGES:
                    _add_edges(task_counters, field, move, network, series, task)
                elif is_cut:
                    n_members = _count_members(series, len(series.tallies)) + len(series.label_costs)
                    cut_part(task_counters, network, series.members[:n_members], division, phase, task)
                elif phase == division.n_levels + _WEIGH:
                    _weigh(field, move, network, series, task)
                else:
                    _release(move, network, series, task)
                ticket = next_task(task_counters)
            n_earlier_tasks += n_tasks
    await_tasks(task_counters, n_earlier_tasks)
