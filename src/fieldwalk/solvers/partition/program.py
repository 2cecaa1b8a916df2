"""A linear or integer program in HiGHS, over variables from 0 to 1, to which violated inequalities are added.

HiGHS stays in this process, so that each round starts from the last one's basis. `solvers.dual.highs` solves each
program once, and they can be far larger, so it uses a process that can be ended.
"""

from concurrent.futures import ThreadPoolExecutor, wait
from math import inf
from typing import Any

import highspy
import numpy as np
from scipy import sparse

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.punctuality import unless_overdue
from fieldwalk.compute.run import Run

TOLERANCE = 1e-6
"""A value this near to a whole number, or to a constraint, counts as on it."""

# The ceiling is scaled to this, so that HiGHS' absolute tolerances are far below the gap that counts as closed.
_SCALED_CEILING = 1e6
_BOUND_MARGIN = 1e-9  # Of the ceiling. It allows for rounding, and for the tolerances of branch and bound.
_POLL_SECONDS = 0.1
_MAX_COST = 2  # In ceilings. A lower cost only relaxes the program, and this one is too high to pay in full.


class Program:
    """It minimises costs that are not negative. The `ceiling` is the value of a known solution, and is above 0."""

    def __init__(self, ceiling: float, run: Run) -> None:
        self._run = run
        self._ceiling = ceiling
        self._costs = np.zeros(0)
        self._rows = sparse.csr_array((0, 0))
        self._lower = np.zeros(0)
        self._is_equation = np.zeros(0, bool)
        self.is_integer = False
        self.bound = 0.0
        """No solution of the program costs less."""

        def interrupt_if_overdue(event: Any) -> None:
            event.interrupt(run.overdue())

        self._highs = highspy.Highs()
        self._highs.silent()
        self._highs.setOptionValue("threads", 1)
        self._highs.setOptionValue("mip_rel_gap", 0.0)
        self._highs.cbSimplexInterrupt.subscribe(interrupt_if_overdue)
        self._highs.cbMipInterrupt.subscribe(interrupt_if_overdue)

    def add_variables(self, costs: Array) -> None:
        count = len(costs)
        scaled = np.minimum(costs, _MAX_COST * self._ceiling) / self._ceiling * _SCALED_CEILING
        self._highs.addCols(count, scaled, np.zeros(count), np.ones(count), 0, [], [], [])
        self._costs = np.append(self._costs, scaled)
        self._rows.resize(len(self._lower), len(self._costs))

    def require(self, rows: sparse.csr_array, lower: float, exactly: bool = False) -> None:
        """Add the constraints `rows @ values >= lower`, or make them equations."""
        count = rows.shape[0]
        uppers = np.full(count, lower if exactly else inf)
        self._highs.addRows(count, np.full(count, lower), uppers, rows.nnz, rows.indptr[:-1], rows.indices, rows.data)
        self._rows = sparse.vstack([self._rows, rows], format="csr")
        self._lower = np.append(self._lower, np.full(count, lower))
        self._is_equation = np.append(self._is_equation, np.full(count, exactly))

    def make_integer(self, count: int) -> None:
        """Require whole values of the first `count` variables."""
        self._highs.changeColsIntegrality(count, np.arange(count), np.full(count, highspy.HighsVarType.kInteger))
        self.is_integer = True

    def _run_highs(self) -> None:
        """It has a thread of its own, since it would swallow a `KeyboardInterrupt` that was raised in its callback."""
        with ThreadPoolExecutor(max_workers=1) as executor:
            running = executor.submit(self._highs.run)
            try:
                while not running.done():
                    wait([running], timeout=_POLL_SECONDS)
            except KeyboardInterrupt:
                self._run.give_up()
                raise
            running.result()

    def solve(self) -> Array | None:
        """Raise `bound`, and return the optimal values, or None if HiGHS stopped short. It may raise `OutOfTime`."""
        unless_overdue(self._run, self._run_highs, winds_up=True)
        solution = self._highs.getSolution()
        scaled_bound = 0.0
        if self.is_integer:
            branched_bound = self._highs.getInfo().mip_dual_bound
            scaled_bound = branched_bound if branched_bound < inf else 0.0  # The program is never infeasible.
        elif solution.dual_valid:
            scaled_bound = self._dual_value(np.array(solution.row_dual))
        self.bound = max(self.bound, (scaled_bound / _SCALED_CEILING - _BOUND_MARGIN) * self._ceiling)
        is_solved = self._highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
        return np.array(solution.col_value) if is_solved else None

    def _dual_value(self, multipliers: Array) -> float:
        """The minimum of the Lagrangian, which is a bound however inexact the multipliers are."""
        multipliers = np.where(self._is_equation, multipliers, multipliers.clip(0))
        reduced_costs = self._costs - multipliers @ self._rows
        return float(multipliers @ self._lower + reduced_costs.clip(max=0).sum())
