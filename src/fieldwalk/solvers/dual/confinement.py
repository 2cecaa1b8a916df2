"""Proofs of optimality that search only where the linear relaxation fails.

Near the dual optimum, a good labelling takes the minimum of almost every reduced cost. The factors around those where
it does not are the *core*. Each connected part of the core is solved on its own, and what its optimum exceeds its
minima by is added to the bound. If every part's optimum agrees with the labelling where the part meets the rest, they
fit together and the gap is closed. Where one does not, the core grows.

This is CombiLP (Savchynskyy, Kappes, Swoboda and Schnörr, NIPS 2013), with the partition test of Haller, Swoboda and
Savchynskyy (AAAI 2018). Here each part is treated in the same way again. Its own gap is far smaller than the whole's,
and rules out most labels. What can be confined no further goes to variable elimination or, if it is too wide, to HiGHS.
"""

from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.solvers.dual.core import Core
from fieldwalk.solvers.dual.highs import Highs
from fieldwalk.solvers.dual.integer_program import solve_by_highs
from fieldwalk.solvers.dual.node import Node
from fieldwalk.solvers.dual.problem import Problem, cut_out, labelling_in
from fieldwalk.solvers.dual.tables import elimination_order, reduced_tables, solve_by_elimination
from fieldwalk.solvers.exact import MAX_ENTRIES
from fieldwalk.solvers.ordering import Order
from fieldwalk.solvers.rounding import SUM_ROUNDING, lower_sum

# Rounds of ascent double in length until one closes less than a share of the gap that it leaves.
_FIRST_PASSES = 8
_MAX_PASSES = 1024
_MAX_INFEASIBLE_PASSES = 64  # With no feasible labelling, there is no gap to judge by.
_MIN_CLOSED_SHARE = 0.1

_MAX_PART_SHARE = 0.5  # Of a problem's factors. A larger part is hardly easier than the whole.

# The entries that elimination may run through. Between rounds of ascent it is tried only if it takes a millisecond or
# two. In a part, whose relaxation is nearly tight, HiGHS takes about as long as the second limit.
_MAX_QUICK_SITES = 200
_QUICK_ENTRIES = 2**18
_PART_ENTRIES = 2**24
_WHOLE_ENTRIES = 2**27
_TRIAL_NODES = 10  # Where a longer elimination is possible, HiGHS has a short search first.

# HiGHS' accuracy is a share of the gap. If it narrows that by this factor and does not close it, it is asked again.
_RESCALING_FACTOR = 1e-3


class _PartResult(NamedTuple):
    sites: Array
    choices: Array
    gain: float
    """How far the part's optimum is, at least, above the sum of its terms' minima."""
    is_final: bool


class Prover:
    """Closes the gap of one node to within `tolerance`. Each step may raise `OutOfTime` or `MemoryError`.

    It stops early at an energy below `enough`, and calls `report` whenever it has made progress.
    """

    def __init__(
        self,
        node: Node,
        tolerance: float,
        highs: Highs,
        enough: float = -inf,
        max_entries: float = _WHOLE_ENTRIES,
        report: Callable[[], None] = lambda: None,
    ) -> None:
        self.node = node
        self.pool = node.pool
        self.tolerance = tolerance
        self.highs = highs
        self.enough = enough
        self.max_entries = max_entries
        self.report = report
        self._ordered_problem: Problem | None = None

    @property
    def is_done(self) -> bool:
        return self.node.gap <= self.tolerance or self.node.energy < self.enough

    def relax(self) -> None:
        """Raise the bound by ascent while that pays, and drop the choices that it rules out."""
        node = self.node
        n_passes = _FIRST_PASSES
        while not self.is_done:
            node.prune()
            self._drop_huge_duals()
            if self.is_done:
                return
            is_small = len(node.ascent.free_sites) <= _MAX_QUICK_SITES
            if is_small and self._eliminate_in(elimination_order(node.problem, _QUICK_ENTRIES, self.pool)):
                return
            gap_before = node.gap
            node.ascend(n_passes)
            self.report()
            n_passes *= 2
            if gap_before < (1 + _MIN_CLOSED_SHARE) * node.gap:
                return
            if n_passes > (_MAX_PASSES if node.gap < inf else _MAX_INFEASIBLE_PASSES):
                return

    def search(self, improve: Callable[[], None] = lambda: None) -> None:
        """Close what is left of the gap: in the core's parts if they are small, or else in the whole.

        Before HiGHS gets the whole, it calls `improve`, since a better labelling rules out more.
        """
        if not self.is_done:
            self.node.prune()
            if self._drop_huge_duals():
                self.node.ascend(_FIRST_PASSES)
                self._drop_huge_duals()
        if self.is_done or self._search_core() or self._eliminate(self.max_entries):
            return
        improve()
        while not self._eliminate(self.max_entries):
            gap_before = self.node.dual_gap
            if self._order.entries < inf:
                self._branch_and_cut(_TRIAL_NODES)
                with suppress(MemoryError):
                    if self._eliminate(MAX_ENTRIES):
                        return
            self._branch_and_cut(max_nodes=None)
            if self.node.dual_gap >= _RESCALING_FACTOR * gap_before:
                return

    def _drop_huge_duals(self) -> bool:
        """Penalties can leave duals whose rounding alone is over the tolerance. Prune by those, and then do without."""
        limit = self.tolerance / SUM_ROUNDING
        duals = self.node.problem.duals
        if limit <= 0 or max(duals.max(initial=0), -duals.min(initial=0, where=duals > -inf)) <= limit:
            return False
        self._prune_fully()
        duals = self.node.problem.duals
        duals[abs(duals) > limit] = 0
        self.node.evaluate()
        self._prune_fully()
        return not self.is_done

    def _prune_fully(self) -> None:
        while not self.is_done and self.node.prune(min_share=0):
            pass

    def _eliminate(self, max_entries: float) -> bool:
        """Prune, and eliminate what is left unless that needs over `max_entries`. True if that ends the work."""
        node = self.node
        self._prune_fully()
        self._drop_huge_duals()
        if self.is_done:
            return True
        if self._ordered_problem is not node.problem:
            self._order = elimination_order(node.problem, MAX_ENTRIES, self.pool)
            self._ordered_problem = node.problem
        return self._order.entries <= max_entries and self._eliminate_in(self._order)

    def _eliminate_in(self, order: Order) -> bool:
        node = self.node
        if order.entries < inf:
            tables = reduced_tables(node.problem, node.minima, node.dual_gap, self.pool)
            node.adopt(solve_by_elimination(node.problem, tables, order, self.pool))
        return order.entries < inf

    def _branch_and_cut(self, max_nodes: int | None) -> None:
        node = self.node
        tables = reduced_tables(node.problem, node.minima, node.dual_gap, self.pool)
        start = node.labelling if node.energy < inf else None
        for optimum in solve_by_highs(node.problem, tables, start, self.tolerance, max_nodes, self.highs):
            node.adopt(optimum)
            self.report()

    def _search_core(self) -> bool:
        """Solve and grow the core until its parts fit the rest. False if one of them grows too large first."""
        node = self.node
        core = Core(node, self.tolerance / 2)
        results: dict[tuple[int, int], _PartResult] = {}
        while parts := core.parts():
            if len(parts[-1]) > _MAX_PART_SHARE * core.n_open_factors:
                return False
            rival = node.labelling.copy()
            gains = [node.minima.bound]
            energy_before = node.energy
            try:
                for factors in parts:
                    name = (factors[0], len(factors))  # Parts only grow, so this tells them apart.
                    if name not in results or not results[name].is_final:
                        share = len(factors) / core.n_open_factors
                        results[name] = self._solve_part(factors, share * self.tolerance / 2)
                    rival[results[name].sites] = results[name].choices
                    gains.append(results[name].gain)
            finally:
                node.offer(rival)
                node.bound = max(node.bound, lower_sum(np.array(gains)))
            self.report()
            if self.is_done or not (core.grow(rival) or node.energy < energy_before):
                return True
        return False

    def _solve_part(self, factors: Array, tolerance: float) -> _PartResult:
        """A better labelling ends the work on a part. It improves the whole, or shows that the core must grow."""
        node = self.node
        part = cut_out(node.problem, factors)
        child = Node(part.problem, labelling_in(part, node.labelling), self.pool)
        prover = Prover(child, tolerance, self.highs, enough=child.energy - tolerance, max_entries=_PART_ENTRIES)
        child.evaluate()
        with suppress(OutOfTime):  # What it has found is still of use. The next step raises it again.
            prover.relax()
            prover.search()
        gain = lower_sum(np.array([child.bound]), -node.minima.sites[part.sites], -node.minima.factors[factors])
        is_final = child.gap <= tolerance or not prover.is_done
        return _PartResult(part.sites, part.choices[child.original_labelling], max(gain, 0.0), is_final)
