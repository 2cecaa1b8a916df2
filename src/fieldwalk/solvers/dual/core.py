"""The core of a problem: the factors around those terms where a labelling misses the minimum of the reduced costs."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.solvers.dual.node import Node
from fieldwalk.solvers.dual.problem import connected_pieces, count_choices, factor_costs

_FIRST_RADIUS = 2  # In factors. It rises by one whenever the core grows, so that a large core takes few steps.


class Core:
    """It only grows. Terms whose excess sums to no more than `tolerance` are left out of it."""

    def __init__(self, node: Node, tolerance: float) -> None:
        self._node = node
        self._problem = node.problem
        self._tolerance = tolerance
        self._is_free = count_choices(node.problem) > 1
        self._radius = _FIRST_RADIUS
        self.n_open_factors = np.count_nonzero(self._factors_around(self._is_free, 1))
        """How many of the problem's factors have a free site."""
        self._has_factor = self._factors_around(self._unsettled_sites(), self._radius)

    def parts(self) -> list[Array]:
        """The factors of each connected part, smallest first. Parts share only fixed sites."""
        factors = np.flatnonzero(self._has_factor)
        _, pieces = connected_pieces(self._problem, factors, self._is_free)
        order = np.argsort(pieces, kind="stable")
        parts = np.split(factors[order], np.flatnonzero(np.diff(pieces[order])) + 1)
        return sorted((part for part in parts if len(part)), key=len)

    def grow(self, rival: Array) -> bool:
        """Grow where `rival` differs from the node's labelling at the rim, and say whether that added anything."""
        is_on_rim = self._free_sites_of(~self._has_factor)
        additions = self._factors_around(is_on_rim & (rival != self._node.labelling), self._radius)
        additions |= self._factors_around(self._unsettled_sites(), 1)
        additions &= ~self._has_factor
        self._has_factor |= additions
        self._radius += 1
        return bool(additions.any())

    def _free_sites_of(self, has_factor: Array) -> Array:
        is_member = np.zeros(len(self._is_free), bool)
        is_member[self._problem.sites[has_factor[self._problem.factors]]] = True
        return is_member & self._is_free

    def _factors_around(self, has_site: Array, radius: int) -> Array:
        problem = self._problem
        is_near = np.zeros(len(problem.origins), bool)
        is_near[problem.factors[has_site[problem.sites]]] = True
        for _ in range(radius - 1):
            is_near[problem.factors[self._free_sites_of(is_near)[problem.sites]]] = True
        return is_near

    def _unsettled_sites(self) -> Array:
        """Each site answers for its own excess, and an even share of its factors'. The least are let off."""
        problem = self._problem
        labelling = self._node.labelling
        minima = self._node.minima
        positions = (labelling - problem.choice_starts[:-1])[problem.sites]
        duals = np.add.reduceat(problem.duals[problem.dual_starts[:-1] + positions], problem.slot_starts[:-1])
        factor_excess = factor_costs(problem, labelling) - duals - minima.factors
        n_free_sites = np.bincount(problem.factors, self._is_free[problem.sites])
        shares = (factor_excess / np.maximum(n_free_sites, 1))[problem.factors]
        excess = minima.site_excess[labelling] + np.bincount(problem.sites, shares, len(labelling))
        excess[~self._is_free] = 0

        order = np.argsort(excess)
        is_unsettled = np.empty(len(excess), bool)
        is_unsettled[order] = np.cumsum(excess[order]) > self._tolerance
        return is_unsettled
