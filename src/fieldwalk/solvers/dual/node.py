"""One problem in the course of a proof: its best labelling, its best bound, and the steps that narrow the gap."""

from math import inf

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.solvers.dual.ascent import Ascent
from fieldwalk.solvers.dual.problem import Problem, cut_out, labelling_in, merge, upper_energy
from fieldwalk.solvers.dual.tables import Optimum

_DIFFUSION_SWEEPS = 2
_MIN_PRUNED_SHARE = 0.2  # A copy without fewer choices than this would not repay its making.


class Node:
    """A problem, which shrinks as choices are ruled out. Every step may raise `OutOfTime`, and leaves it sound."""

    def __init__(self, problem: Problem, labelling: Array, pool: WorkerPool) -> None:
        self.problem = problem
        self.labelling = labelling
        self.energy = upper_energy(problem, labelling)
        self.bound = -inf
        self.pool = pool
        self.ascent = Ascent(problem, pool)
        self._original_choices = np.arange(len(problem.unary))

    @property
    def original_labelling(self) -> Array:
        """The best labelling, in the choices of the problem as it was given."""
        return self._original_choices[self.labelling]

    @property
    def gap(self) -> float:
        """It is 0 once the problem is known to have no feasible labelling."""
        return self.energy - self.bound if self.bound < inf else 0.0

    @property
    def dual_gap(self) -> float:
        """How far the energy is above the bound of the present duals, which exact solvers leave behind."""
        return self.energy - self.minima.bound

    def evaluate(self) -> None:
        self.minima = self.ascent.minima()
        self.bound = max(self.bound, self.minima.bound)

    def offer(self, rival: Array) -> None:
        self.labelling = merge(self.problem, self.labelling, rival)
        self.energy = upper_energy(self.problem, self.labelling)

    def adopt(self, optimum: Optimum) -> None:
        """Take what an exact solver found in the present reduced costs."""
        if optimum.labelling is not None:
            self.offer(optimum.labelling)
        self.bound = max(self.bound, min(self.minima.bound + optimum.excess, self.energy))

    def ascend(self, n_passes: int) -> None:
        """Make an even number of passes of TRW-S, offer their labelling, and spread the beliefs over all terms."""
        ascent = self.ascent
        if n_passes:
            forward = ascent.sequential_sweep(ascent.free_sites)
            backward = ascent.sequential_sweep(ascent.free_sites[::-1].copy())
            ascent.run(forward, backward, n_passes)
            self.offer(ascent.choose(forward.order))
        ascent.run(ascent.diffusion_sweep(), count=_DIFFUSION_SWEEPS)
        self.evaluate()

    def prune(self, min_share: float = _MIN_PRUNED_SHARE, by_gap: bool = True) -> bool:
        """Drop the choices that no better labelling can have, if they are over a share of those that could go.

        Without `by_gap`, only forbidden ones go, which leaves the linear relaxation as it is.
        """
        problem = self.problem
        excess = self.minima.star_excess
        is_dropped = (excess == inf) | (by_gap & (excess > self.dual_gap))
        if self.energy < inf:
            is_dropped[self.labelling] = False
        if np.count_nonzero(is_dropped) <= min_share * (len(excess) - len(self.labelling)):
            return False
        if np.logical_and.reduceat(is_dropped, problem.choice_starts[:-1]).any():
            self.bound = inf
            return False

        pruned = problem._replace(unary=np.where(is_dropped, inf, problem.unary))
        part = cut_out(pruned, np.arange(len(problem.origins)), np.arange(len(self.labelling)))
        self.problem = part.problem
        self.labelling = labelling_in(part, self.labelling)
        self.energy = upper_energy(self.problem, self.labelling)
        self._original_choices = self._original_choices[part.choices]
        self.ascent = Ascent(self.problem, self.pool)
        self.evaluate()
        return True
