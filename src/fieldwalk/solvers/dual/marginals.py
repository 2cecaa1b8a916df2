"""The one operation on a factor that the dual methods need: its minimum for each label of one of its sites."""

from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, routine
from fieldwalk.solvers.dual.problem import Problem
from fieldwalk.solvers.rounding import SUM_ROUNDING

UNDECIDED = -1
"""In a labelling, a site that may take any of its choices."""


class Workspace(NamedTuple):
    marginal: Array
    belief: Array
    cursors: Array
    """A choice for each site of a factor."""


def make_workspace(problem: Problem) -> Workspace:
    max_choices = np.diff(problem.choice_starts).max()
    max_order = np.diff(problem.slot_starts).max(initial=0)
    return Workspace(np.empty(max_choices), np.empty(max_choices), np.empty(max_order, np.int64))


@inline
def rounded_down(value: float) -> float:
    """Less the allowance for one sum that it takes part in. An infinite value stays as it is."""
    return min(value * (1 - SUM_ROUNDING), value * (1 + SUM_ROUNDING))


@inline
def _open_choices(problem: Problem, site: int, labelling: Array) -> tuple[int, int]:
    if len(labelling) and labelling[site] != UNDECIDED:
        return labelling[site], labelling[site] + 1
    return problem.choice_starts[site], problem.choice_starts[site + 1]


@inline
def _lower_to_row(problem: Problem, slot: int, origin: int, base: float, marginal: Array) -> float:
    """Lower `marginal` to `base` plus the row of the slot's table that starts at `origin`. Return its maximum."""
    site = problem.sites[slot]
    labels = problem.labels[problem.choice_starts[site] : problem.choice_starts[site + 1]]
    weight = problem.weights[problem.factors[slot]]
    stride = problem.strides[slot]
    highest = -inf
    for i in range(len(labels)):
        cost = base + weight * problem.values[np.uint64(origin + stride * labels[i])]
        lowest = cost if cost < marginal[i] else marginal[i]
        marginal[i] = lowest
        highest = lowest if lowest > highest else highest
    return highest


@inline
def _pair_marginal(problem: Problem, slot: int, other_slot: int, labelling: Array, marginal: Array) -> None:
    """The other site's best choice goes first. Unless the weight is negative, most of its others then cannot matter."""
    factor = problem.factors[slot]
    other = problem.sites[other_slot]
    first, stop = _open_choices(problem, other, labelling)
    dual_start = problem.dual_starts[other_slot] + first - problem.choice_starts[other]
    duals = problem.duals[dual_start : dual_start + stop - first]
    labels = problem.labels[first:stop]
    best = 0
    for i in range(len(duals)):
        best = i if duals[i] > duals[best] else best

    highest = inf
    for step in range(len(duals)):
        i = best if step == 0 else step - (step <= best)
        base = rounded_down(-duals[i])
        if base < highest or problem.weights[factor] < 0:
            origin = problem.origins[factor] + problem.strides[other_slot] * labels[i]
            highest = _lower_to_row(problem, slot, origin, base, marginal)


@routine
def _general_marginal(problem: Problem, slot: int, labelling: Array, workspace: Workspace) -> None:
    """Count through the choices of the factor's other sites."""
    factor = problem.factors[slot]
    first_slot = problem.slot_starts[factor]
    stop_slot = problem.slot_starts[factor + 1]
    cursors = workspace.cursors
    for other in range(first_slot, stop_slot):
        cursors[other - first_slot] = _open_choices(problem, problem.sites[other], labelling)[0]

    carries = False
    while not carries:
        origin = problem.origins[factor]
        base = 0.0
        carries = True
        for other in range(first_slot, stop_slot):
            if other == slot:
                continue
            site = problem.sites[other]
            choice = cursors[other - first_slot]
            origin += problem.strides[other] * problem.labels[choice]
            base += rounded_down(-problem.duals[problem.dual_starts[other] + choice - problem.choice_starts[site]])
            if carries:
                first, stop = _open_choices(problem, site, labelling)
                carries = choice + 1 == stop
                cursors[other - first_slot] = first if carries else choice + 1
        _lower_to_row(problem, slot, origin, base, workspace.marginal)


@inline
def min_marginal(problem: Problem, slot: int, labelling: Array, workspace: Workspace) -> None:
    """For each choice of the slot's site, put in `workspace.marginal` the least of θ_f − Σ λ over the other slots.

    The other sites keep to `labelling`, unless that is empty.
    """
    site = problem.sites[slot]
    for i in range(problem.choice_starts[site + 1] - problem.choice_starts[site]):
        workspace.marginal[i] = inf
    factor = problem.factors[slot]
    first_slot = problem.slot_starts[factor]
    if problem.slot_starts[factor + 1] == first_slot + 2:
        _pair_marginal(problem, slot, first_slot + (slot == first_slot), labelling, workspace.marginal)
    else:
        _general_marginal(problem, slot, labelling, workspace)
