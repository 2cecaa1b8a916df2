"""The search for a graph's best partition: the best so far, the best bound, and the steps that improve them."""

from collections.abc import Callable

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.run import Run
from fieldwalk.solvers.partition.core import Core
from fieldwalk.solvers.partition.crossover import crossover
from fieldwalk.solvers.partition.graph import Index, SignedGraph, components, cut_by, excess_of
from fieldwalk.solvers.partition.multilevel import contract_greedily, move_at_every_level
from fieldwalk.solvers.partition.packing import pack

# A gap is closed if it is within the bound's rounding, which is relative to the excess. It must also be small beside
# the median of the costs that are paid, or one huge cost that has to be paid would hide all others.
_CLOSED_GAP = 1e-8
_CLOSED_GAP_IN_COSTS = 1e-3

# A negative edge that outweighs the positive edges at one of its ends is cut in every optimum, and is still cut if its
# cost is capped at this multiple of them. So −inf becomes finite, and a huge cost cannot drown the others in a sum.
_MAX_REPULSION = 1024

_MAX_IDLE_ROUNDS = 4
# Gaps are shares of the excess. A narrow one is not worth a second round.
_NARROW_GAP = 5e-3
_WIDE_GAP = 0.1
# A wide gap earns further rounds on this many edges in all. A round on a tiny graph counts as one on so many.
_WIDE_GAP_VISITS = 50_000
_MIN_ROUND_VISITS = 1000
_ROUNDS_TIME_SHARE = 0.5  # Of a time limit. The rest is for HiGHS.


@kernel
def _cap_repulsion(pairs: Array, costs: Array, attractions: Array, capped: Array) -> int:
    """Cap `costs` in place, list in `capped` those that changed and are still negative, and return how many."""
    for edge in range(len(pairs)):
        attractions[pairs[edge, 0]] += max(costs[edge], 0.0)
        attractions[pairs[edge, 1]] += max(costs[edge], 0.0)
    n_capped = 0
    for edge in range(len(pairs)):
        lowest = -_MAX_REPULSION * min(attractions[pairs[edge, 0]], attractions[pairs[edge, 1]])
        if costs[edge] < lowest:
            costs[edge] = lowest
            capped[n_capped] = edge
            n_capped += lowest < 0
    return n_capped


def is_proof(excess: float, bound: float, paid_costs: Callable[[], Array]) -> bool:
    """`paid_costs` gives the terms of the excess, among any zeros."""
    gap = excess - bound
    if gap > _CLOSED_GAP * excess:
        return False
    if gap <= 0:
        return True
    paid = paid_costs()
    return bool(gap <= _CLOSED_GAP_IN_COSTS * np.quantile(paid[paid > 0], 0.5, method="lower"))


class PartitionSearch:
    """`labels` always cuts the edges of cost −inf, and its parts are connected and numbered from 0."""

    def __init__(self, graph: SignedGraph, run: Run) -> None:
        self.graph = graph._replace(costs=graph.costs.copy())
        self.run = run
        attractions = np.zeros(graph.n_nodes)
        capped = np.empty(len(graph.costs), Index)
        n_capped = _cap_repulsion(graph.pairs, self.graph.costs, attractions, capped)
        self._must_cut = graph.pairs[capped[:n_capped]]
        self._looser_ends = np.where(np.less(*attractions[self._must_cut.T]), *self._must_cut.T)

        self.labels = np.arange(graph.n_nodes, dtype=Index)
        self.excess = excess_of(graph.pairs, self.graph.costs, self.labels)
        self.bound = 0.0
        """On the excess."""
        self._core_is_small = True

    def _paid_costs(self) -> Array:
        costs = self.graph.costs
        return abs(costs[cut_by(self.graph.pairs, self.labels) == (costs > 0)])

    @property
    def is_optimal(self) -> bool:
        return is_proof(self.excess, self.bound, self._paid_costs)

    @property
    def is_over(self) -> bool:
        return self.is_optimal or self.run.overdue()

    def _gap_exceeds(self, share: float) -> bool:
        return self.excess - self.bound > share * self.excess

    @property
    def stopped(self) -> str:
        if self.is_optimal:
            return "optimal"
        if self.run.overdue():
            return "time_limit"
        return "stalled" if self._gap_exceeds(_WIDE_GAP) else "converged"

    def offer(self, labels: Array) -> bool:
        """Keep a partition if it is the best so far, and say whether it is. It may be changed."""
        if len(self._must_cut):
            isolated = self._looser_ends[np.equal(*labels[self._must_cut.T])]
            labels[isolated] = len(labels) + isolated
        labels, _ = components(self.graph.pairs, self.graph.costs, labels)
        excess = excess_of(self.graph.pairs, self.graph.costs, labels)
        is_better = excess < self.excess
        if is_better:
            self.labels = labels
            self.excess = excess
        self._report()
        return is_better

    def _raise_bound(self, bound: float) -> None:
        self.bound = max(self.bound, bound)
        self._report()

    def _report(self) -> None:
        self.run.report(f"gap {self.excess - self.bound:.4g}")

    def _improved(self, labels: Array) -> Array:
        return move_at_every_level(self.graph, labels, np.ones(len(labels), bool), self.run)

    def _round(self, min_gap: float = 0.0) -> bool:
        """Pack cycles, and search the core if they leave more than `min_gap`. Say whether that gained anything."""
        if self.is_over:
            return False
        packing = pack(self.graph, self.graph.costs, self.labels, self.run)
        self._raise_bound(packing.bound)
        if self.is_over or not self._gap_exceeds(min_gap):
            return False
        core = Core(self.graph, self.labels, packing.residuals)
        self._core_is_small = core.is_small
        return self.offer(core.search(self.run))

    def _rounds_while(self, is_worthwhile: Callable[[int], bool]) -> None:
        """Make rounds while that holds for the number made so far, until several in a row gain nothing."""
        n_made = 0
        n_idle = 0
        while n_idle < _MAX_IDLE_ROUNDS and is_worthwhile(n_made):
            n_idle = 0 if self._round() else n_idle + 1
            n_made += 1

    def _cross_with(self, labels: Array) -> None:
        """Improve another partition, and take from it wherever it is then the better."""
        self.offer(crossover(self.graph, self.labels, self._improved(labels)))

    def descend(self, start: Array | None = None) -> None:
        """The default search, whose work is linear in the graph's size."""
        self.offer(self._improved(contract_greedily(self.graph, self.run)))
        if start is not None:
            self._cross_with(start)
        if self._round() and self._core_is_small:
            self._round(min_gap=_NARROW_GAP)
        spare_rounds = _WIDE_GAP_VISITS // max(len(self.graph.costs), _MIN_ROUND_VISITS)
        self._rounds_while(lambda n_made: self._gap_exceeds(_WIDE_GAP) and n_made < spare_rounds)

    def close_gap(self) -> None:
        """Go on until there is a proof, or no time. It may raise `OutOfTime`."""
        from fieldwalk.solvers.partition.cutting_planes import cut_planes  # HiGHS is slow to import.

        self._rounds_while(lambda _: self.run.spent < _ROUNDS_TIME_SHARE * self.run.time_limit)
        if self.is_over:
            return
        for bound, labels in cut_planes(self.graph, self.labels, self.excess, self.run):
            self._raise_bound(bound)
            if not self.is_over:
                self._cross_with(labels)
            if self.is_over:
                return
