"""Dual decomposition into trees (Komodakis, Paragios and Tziritas, PAMI 2011), for factors of any order.

Every factor goes to one tree, and a site has a *copy* in each tree that it is in. Its unary costs are shared among the
copies, and *multipliers* that sum to zero over them move costs from one to another. The trees' optima add up to a lower
bound, which is concave in the multipliers, and whose maximum is that of the linear relaxation. Where the copies'
choices differ from their mean, that difference is a subgradient.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.solvers.dual.ascent import Ascent
from fieldwalk.solvers.dual.problem import Problem, assemble, count_choices, factor_costs, members, starts_of
from fieldwalk.solvers.rounding import EPSILON, lower_sum
from fieldwalk.solvers.union_find import find_root


class TreeOptima(NamedTuple):
    labelling: Array
    """A choice for each copy."""
    costs: Array
    """Each tree's energy, without the multipliers."""
    value: float
    """The sum of the trees' energies with them: the bound, but for rounding."""


@inline
def _fits(problem: Problem, sites: Array, parents: Array, sizes: Array, max_size: int) -> bool:
    """Whether a factor would join different trees, and not too large ones."""
    size = 0
    is_acyclic = True
    for i, site in enumerate(sites):
        root = find_root(parents, site)
        size += sizes[root]
        for earlier in sites[:i]:
            is_acyclic &= find_root(parents, earlier) != root
    return is_acyclic and size <= max(max_size, len(sites))


@kernel
def _grow_forest(problem: Problem, factors: Array, max_size: int, parents: Array, sizes: Array, taken: Array) -> None:
    """Take each of the `factors` that fits."""
    for i, factor in enumerate(factors):
        sites = problem.sites[problem.slot_starts[factor] : problem.slot_starts[factor + 1]]
        taken[i] = _fits(problem, sites, parents, sizes, max_size)
        if taken[i]:
            first_root = find_root(parents, sites[0])
            for site in sites[1:]:
                root = find_root(parents, site)
                parents[root] = first_root
                sizes[first_root] += sizes[root]


@kernel
def _search_breadth_first(forest: Problem, order: Array, trees: Array) -> None:
    """List the sites tree by tree, each after its parent, and fill in the number of each site's tree."""
    n_listed = 0
    n_trees = 0
    for root in range(len(trees)):
        if trees[root] >= 0:
            continue
        place = n_listed
        order[n_listed] = root
        trees[root] = n_trees
        n_listed += 1
        while place < n_listed:
            site = order[place]
            place += 1
            for slot in forest.site_slots[forest.site_slot_starts[site] : forest.site_slot_starts[site + 1]]:
                factor = forest.factors[slot]
                for other in forest.sites[forest.slot_starts[factor] : forest.slot_starts[factor + 1]]:
                    if trees[other] < 0:
                        trees[other] = n_trees
                        order[n_listed] = other
                        n_listed += 1
        n_trees += 1


def _assign_forests(problem: Problem, max_size: int, pool: WorkerPool) -> Array:
    """Each factor's forest. Factors that span the same distance go together, so that a grid falls into lines."""
    n_sites = len(problem.choice_starts) - 1
    spans = abs(problem.sites[problem.slot_starts[1:] - 1] - problem.sites[problem.slot_starts[:-1]])
    remaining = np.argsort(spans, kind="stable")
    forests = np.zeros(len(remaining), np.int64)
    while len(remaining):
        if pool.overdue():
            raise OutOfTime
        taken = np.empty(len(remaining), bool)
        _grow_forest(problem, remaining, max_size, np.arange(n_sites), np.ones(n_sites, np.int64), taken)
        remaining = remaining[~taken]
        forests[remaining] += 1
    return forests


def _on_copies(problem: Problem, copied_sites: Array, slot_copies: Array) -> Problem:
    choices = members(problem.choice_starts, copied_sites)
    return assemble(
        sizes=count_choices(problem)[copied_sites],
        labels=problem.labels[choices],
        unary=problem.unary[choices],
        orders=np.diff(problem.slot_starts),
        origins=problem.origins,
        weights=problem.weights,
        values=problem.values,
        sites=slot_copies,
        strides=problem.strides,
    )


class Trees:
    """A problem with no choice ruled out, as trees of at most `max_size` sites. Steps may raise `OutOfTime`.

    With no multipliers, the bound is at least that of the problem's own duals.
    """

    def __init__(self, problem: Problem, max_size: int, pool: WorkerPool) -> None:
        self._problem = problem
        self.pool = pool
        n_sites = len(problem.choice_starts) - 1
        slot_keys = _assign_forests(problem, max_size, pool)[problem.factors] * n_sites + problem.sites
        lone_sites = np.flatnonzero(np.diff(problem.site_slot_starts) == 0)
        keys, copies = np.unique(np.concatenate([slot_keys, lone_sites]), return_inverse=True)
        slot_copies = copies[: len(slot_keys)]

        # Copies are numbered again, so that each tree's are together.
        order = np.empty(len(keys), np.int64)
        trees = np.full(len(keys), -1)
        _search_breadth_first(_on_copies(problem, keys % n_sites, slot_copies), order, trees)
        self._copied_sites = keys[order] % n_sites
        self._copy_trees = trees[order]
        self._forest = forest = _on_copies(problem, self._copied_sites, np.argsort(order)[slot_copies])
        self._factor_trees = self._copy_trees[forest.sites[forest.slot_starts[:-1]]]
        self._ascent = Ascent(forest, pool)
        self._upward = self._ascent.sequential_sweep(self._ascent.free_sites[::-1].copy(), on_forest=True)

        self.choice_starts = forest.choice_starts[starts_of(np.bincount(trees))]
        """Entries i and i + 1 delimit the choices of the copies in tree i."""
        self.sources = members(problem.choice_starts, self._copied_sites)
        """The problem's choice that each of those is a copy of."""
        self.shares = 1 / np.bincount(self.sources)[self.sources]
        """One over the number of its copies."""

        # A copy takes an even share of the reduced cost, and gives back what its own factors have added to that.
        dual_choices = members(forest.choice_starts, forest.sites)
        own_duals = np.bincount(dual_choices, problem.duals, len(self.sources))
        self._unary = forest.unary * self.shares - self.centred(own_duals)

    def centred(self, values: Array) -> Array:
        """A value for each choice of each copy, less its mean over the copies."""
        return values - np.bincount(self.sources, values)[self.sources] * self.shares

    def indicator(self, optima: TreeOptima) -> Array:
        is_chosen = np.zeros(len(self.sources))
        is_chosen[optima.labelling] = 1
        return is_chosen

    def solve(self, multipliers: Array) -> TreeOptima:
        """Minimise every tree, by dynamic programming."""
        np.add(self._unary, multipliers, out=self._forest.unary)
        self._ascent.run(self._upward)
        labelling = self._ascent.choose(self._ascent.free_sites)
        costs = np.bincount(self._copy_trees, self._unary[labelling])
        costs += np.bincount(self._factor_trees, factor_costs(self._forest, labelling), len(costs))
        return TreeOptima(labelling, costs, float(costs.sum() + multipliers[labelling].sum()))

    def bound(self, multipliers: Array) -> float:
        """The bound of some multipliers, allowing for rounding, which keeps them from summing exactly to zero."""
        self.solve(multipliers)
        shared = self._unary + multipliers
        error = (np.bincount(self.sources) + 2) * EPSILON * np.bincount(self.sources, abs(shared))
        left_over = self._problem.unary - np.bincount(self.sources, shared) - error
        left_over[self.sources[self._forest.unary == inf]] = inf  # A tree has found that the choice is forbidden.
        site_minima = np.minimum.reduceat(left_over, self._problem.choice_starts[:-1])
        return lower_sum(np.array([self._ascent.minima().bound]), site_minima)

    def duals(self) -> Array:
        """The messages of the latest solution, as duals of the problem. Their bound is at least the trees'."""
        return np.nan_to_num(self._forest.duals, neginf=0.0)

    def labelling(self, optima: TreeOptima, random: np.random.Generator) -> Array:
        """A labelling of the problem, in which each site follows the highest of its trees in a random ranking."""
        ranks = random.permutation(len(self.choice_starts) - 1)[self._copy_trees]
        n_choices = len(self._problem.unary)
        keys = np.zeros(len(self._problem.choice_starts) - 1, np.int64)
        np.maximum.at(keys, self._copied_sites, ranks * n_choices + self.sources[optima.labelling])
        return keys % n_choices
