"""Block-coordinate ascent on the duals, the bound that they give, and the labelling that they suggest.

A visit to a site moves the min-marginals of some of its factors into its belief, and then hands shares of that belief
to others. No visit lowers the bound. Which factors those are makes the method: TRW-S for factors of any order
(Kolmogorov's SRMP, PAMI 2015), min-sum diffusion, or dynamic programming on a forest.
"""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.workers import WorkerPool, stopped
from fieldwalk.solvers.dual.marginals import UNDECIDED, Workspace, make_workspace, min_marginal, rounded_down
from fieldwalk.solvers.dual.problem import Problem, count_choices
from fieldwalk.solvers.rounding import EPSILON, lower_sum

# The work of finding every min-marginal, in rough nanoseconds
_WORK_PER_SLOT = 50
_WORK_PER_ENTRY = 1


class Sweep(NamedTuple):
    """One visit to each site that is not fixed."""

    order: Array
    collects: Array
    """Whether each slot's min-marginal joins its site's belief."""
    shares: Array
    """The share of that belief which each slot then takes."""


class Minima(NamedTuple):
    """The minima of the reduced costs, all rounded down."""

    sites: Array
    factors: Array
    site_excess: Array
    """How far each choice's reduced cost is above its site's minimum."""
    star_excess: Array
    """The same with the site's factors included. Any labelling that has the choice is so far above the bound."""
    bound: float


@inline
def _collect(problem: Problem, slot: int, unary: Array, workspace: Workspace) -> None:
    """Set a slot's duals to its min-marginal, less a constant. A choice that the factor forbids is ruled out."""
    min_marginal(problem, slot, workspace.cursors[:0], workspace)
    marginal = workspace.marginal
    lowest = inf
    for i in range(len(unary)):
        if marginal[i] == inf:
            unary[i] = inf
        if unary[i] < inf:
            lowest = min(lowest, marginal[i])
    duals = problem.duals[problem.dual_starts[slot] :]
    for i in range(len(unary)):
        duals[i] = marginal[i] - lowest


@inline
def _visit(problem: Problem, sweep: Sweep, site: int, workspace: Workspace) -> None:
    unary = problem.unary[problem.choice_starts[site] : problem.choice_starts[site + 1]]
    slots = problem.site_slots[problem.site_slot_starts[site] : problem.site_slot_starts[site + 1]]
    belief = workspace.belief
    for i in range(len(unary)):
        belief[i] = unary[i]
    for slot in slots:
        if sweep.collects[slot]:
            _collect(problem, slot, unary, workspace)
        duals = problem.duals[problem.dual_starts[slot] :]
        for i in range(len(unary)):
            belief[i] += duals[i]

    lowest = inf
    for i in range(len(unary)):
        if unary[i] < inf:
            lowest = min(lowest, belief[i])
    for slot in slots:
        duals = problem.duals[problem.dual_starts[slot] :]
        for i in range(len(unary)):
            duals[i] = duals[i] - sweep.shares[slot] * (belief[i] - lowest) if unary[i] < inf else -inf


@kernel
def _run_sweeps(
    task_counters: Array, worker: int, problem: Problem, workspace: Workspace, even: Sweep, odd: Sweep, count: int
) -> None:
    for number in range(count):
        sweep = odd if number % 2 else even
        for site in sweep.order:
            if stopped(task_counters):
                return
            _visit(problem, sweep, site, workspace)


@kernel
def _choose(
    task_counters: Array, worker: int, problem: Problem, workspace: Workspace, order: Array, labelling: Array
) -> None:
    """Give each site in turn its best choice, given those of the sites that are decided."""
    belief = workspace.belief
    for site in order:
        if stopped(task_counters):
            return
        unary = problem.unary[problem.choice_starts[site] : problem.choice_starts[site + 1]]
        for i in range(len(unary)):
            belief[i] = unary[i]
        for slot in problem.site_slots[problem.site_slot_starts[site] : problem.site_slot_starts[site + 1]]:
            min_marginal(problem, slot, labelling, workspace)
            for i in range(len(unary)):
                belief[i] += workspace.marginal[i]
        best = 0
        for i in range(len(unary)):
            if belief[i] < belief[best] or unary[best] == inf:
                best = i
        labelling[site] = problem.choice_starts[site] + best


@inline
def _subtract_minimum(costs: Array) -> float:
    lowest = inf
    for cost in costs:
        lowest = min(lowest, cost)
    if lowest < inf:
        for i in range(len(costs)):
            costs[i] -= lowest
    return lowest


@kernel
def _find_minima(task_counters: Array, worker: int, problem: Problem, workspace: Workspace, minima: Minima) -> None:
    for site in range(len(minima.sites)):
        if stopped(task_counters):
            return
        first = problem.choice_starts[site]
        stop = problem.choice_starts[site + 1]
        unary = problem.unary[first:stop]
        excess = minima.site_excess[first:stop]
        star_excess = minima.star_excess[first:stop]
        marginal = workspace.marginal[: len(unary)]
        slots = problem.site_slots[problem.site_slot_starts[site] : problem.site_slot_starts[site + 1]]
        relative_error = (len(slots) + 2) * EPSILON
        for i in range(len(unary)):
            excess[i] = unary[i] - relative_error * abs(unary[i]) if unary[i] < inf else inf

        for slot in slots:
            min_marginal(problem, slot, workspace.cursors[:0], workspace)
            duals = problem.duals[problem.dual_starts[slot] :]
            for i in range(len(unary)):
                if unary[i] < inf:
                    excess[i] += duals[i] - relative_error * abs(duals[i])
                    marginal[i] = rounded_down(marginal[i] + rounded_down(-duals[i]))
                else:
                    marginal[i] = inf
            # Each of a factor's slots finds its minimum, but for rounding. The lowest is safe for all of them.
            factor = problem.factors[slot]
            minima.factors[factor] = min(minima.factors[factor], _subtract_minimum(marginal))
            for i in range(len(unary)):
                star_excess[i] += marginal[i]

        minima.sites[site] = _subtract_minimum(excess)
        for i in range(len(unary)):
            star_excess[i] = (star_excess[i] + excess[i]) * (1 - relative_error)


def table_sizes(problem: Problem) -> Array:
    """Each factor's number of entries."""
    return np.multiply.reduceat(count_choices(problem)[problem.sites], problem.slot_starts[:-1])


class Ascent:
    """The kernels on one problem, whose duals and unary costs they change. Each may raise `OutOfTime`."""

    def __init__(self, problem: Problem, pool: WorkerPool) -> None:
        self.problem = problem
        self.pool = pool
        self._workspace = make_workspace(problem)
        self._is_free = count_choices(problem) > 1
        self.free_sites = np.flatnonzero(self._is_free)
        self.effort = float((_WORK_PER_SLOT + _WORK_PER_ENTRY * table_sizes(problem)[problem.factors]).sum())
        """The work of finding every min-marginal."""

    def sequential_sweep(self, order: Array, on_forest: bool = False) -> Sweep:
        """A pass of TRW-S over the free sites in `order`.

        With `on_forest`, sites keep none of their beliefs. If each comes before its parent, the bound is then exact.
        """
        problem = self.problem
        ranks = np.full(len(self._is_free), np.nan)
        ranks[order] = np.arange(len(order))
        slot_ranks = ranks[problem.sites]
        has_earlier = np.fmin.reduceat(slot_ranks, problem.slot_starts[:-1])[problem.factors] < slot_ranks
        has_later = np.fmax.reduceat(slot_ranks, problem.slot_starts[:-1])[problem.factors] > slot_ranks
        n_chains = np.maximum(np.bincount(problem.sites, has_later), 1)
        if on_forest:
            return Sweep(order, ~has_later, has_later / n_chains[problem.sites])
        n_chains = np.maximum(np.bincount(problem.sites, has_earlier & ~has_later), n_chains)
        return Sweep(order, has_earlier | ~has_later, has_later / n_chains[problem.sites])

    def diffusion_sweep(self) -> Sweep:
        """Each site shares its belief evenly with all of its factors, so that every term tells of the best labels."""
        n_terms = np.diff(self.problem.site_slot_starts) + 1
        return Sweep(self.free_sites, np.ones(len(self.problem.sites), bool), 1 / n_terms[self.problem.sites])

    def run(self, even: Sweep, odd: Sweep | None = None, count: int = 1) -> None:
        """Make `count` sweeps, of two kinds in turn."""
        self._call(_run_sweeps, even, odd or even, count, repeats=count)

    def choose(self, order: Array, start: Array | None = None) -> Array:
        """Label the free sites in `order`, which should reverse the last sweep's. From a `start`, this is ICM."""
        labelling = (
            np.where(self._is_free, UNDECIDED, self.problem.choice_starts[:-1]) if start is None else start.copy()
        )
        self._call(_choose, order, labelling)
        return labelling

    def minima(self) -> Minima:
        problem = self.problem
        minima = Minima(
            sites=np.empty(len(self._is_free)),
            factors=np.full(len(problem.origins), inf),
            site_excess=np.empty(len(problem.unary)),
            star_excess=np.zeros(len(problem.unary)),
            bound=-inf,
        )
        self._call(_find_minima, minima)
        return minima._replace(bound=lower_sum(minima.sites, minima.factors))

    def _call(self, function: Callable[..., None], *arguments: Any, repeats: int = 1) -> None:
        work = repeats * self.effort
        if self.pool.overdue() or not self.pool.run(
            function, self.problem, self._workspace, *arguments, work=work, tasks=1
        ):
            raise OutOfTime
