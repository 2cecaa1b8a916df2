"""A proximal bundle method on the multipliers of a decomposition into trees.

Each tree keeps a bundle of its earlier optima, whose lowest energy is a model of the tree's own optimum. The next
multipliers y maximise the sum of these models less |y − centre|² / 2t. By duality, y = centre + t · (μ − mean of μ over
the copies), where μ mixes each tree's bundle so as to minimise

    the mixture's energy + centre · μ + t / 2 · |μ − mean|².

That is solved tree by tree, by pairwise Frank-Wolfe steps, much as Swoboda and Kolmogorov do (CVPR 2019).
"""

from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import add_in_any_order
from fieldwalk.compute.workers import stopped
from fieldwalk.solvers.dual.trees import TreeOptima, Trees

_BUNDLE_SIZE = 16
_MIXING_SWEEPS = 10
_WORK_PER_CHOICE = 10  # In one of those sweeps, in rough nanoseconds

# The centre moves every few steps. Then t grows if the models were mostly right about the gain, and shrinks if there
# was none. It shrinks slowly, since a small t is hard to tell from convergence.
_STEPS_PER_CENTRE = 5
_GOOD_GAIN_SHARE = 0.5
_T_GROWTH = 1.5
_T_DECAY = 0.9


class _Bundles(NamedTuple):
    """Arrays over choices are over those of the copies."""

    choice_starts: Array
    sources: Array
    shares: Array
    members: Array
    """(bundle size, choices): the indicator of a tree's labelling, or a mixture of such."""
    costs: Array
    """(trees, bundle size): each member's energy, without multipliers."""
    weights: Array
    mixture: Array
    """μ."""
    totals: Array
    """The sum of μ over the copies of each of the problem's choices."""
    centre: Array
    multipliers: Array


@inline
def _make_room(bundles: _Bundles, tree: int) -> int:
    """Fold a tree's lightest member into the next lightest, which leaves μ as it is, and return its place."""
    weights = bundles.weights[tree]
    lightest = 0
    for i in range(len(weights)):
        lightest = i if weights[i] < weights[lightest] else lightest
    if weights[lightest] > 0:
        other = 1 if lightest == 0 else 0
        for i in range(len(weights)):
            other = i if i != lightest and weights[i] < weights[other] else other
        weights[other] += weights[lightest]
        share = weights[lightest] / weights[other]
        weights[lightest] = 0
        bundles.costs[tree, other] += share * (bundles.costs[tree, lightest] - bundles.costs[tree, other])
        for choice in range(bundles.choice_starts[tree], bundles.choice_starts[tree + 1]):
            bundles.members[other, choice] += share * (
                bundles.members[lightest, choice] - bundles.members[other, choice]
            )
    return lightest


@inline
def _shift_weight(bundles: _Bundles, tree: int, t: float) -> None:
    """Move weight from a tree's worst member in use to its best, as far as that helps."""
    span = slice(bundles.choice_starts[tree], bundles.choice_starts[tree + 1])
    sources = bundles.sources[span]
    shares = bundles.shares[span]
    mixture = bundles.mixture[span]
    centre = bundles.centre[span]
    multipliers = bundles.multipliers[span]
    for k in range(len(sources)):
        multipliers[k] = centre[k] + t * (mixture[k] - bundles.totals[sources[k]] * shares[k])

    weights = bundles.weights[tree]
    best = worst = 0
    lowest = inf
    highest = -inf
    for i in range(len(weights)):
        member = bundles.members[i][span]
        energy = bundles.costs[tree, i]
        for k in range(len(member)):
            energy = add_in_any_order(energy, member[k] * multipliers[k])
        if energy < lowest:
            best = i
            lowest = energy
        if energy > highest and weights[i] > 0:
            worst = i
            highest = energy
    if highest <= lowest:
        return

    gaining = bundles.members[best][span]
    losing = bundles.members[worst][span]
    curvature = 0.0
    for k in range(len(sources)):
        curvature = add_in_any_order(curvature, t * (gaining[k] - losing[k]) ** 2 * (1 - shares[k]))
    moved = min((highest - lowest) / curvature, weights[worst])
    weights[best] += moved
    weights[worst] -= moved
    for k in range(len(sources)):
        change = moved * (gaining[k] - losing[k])
        mixture[k] += change
        bundles.totals[sources[k]] += change


@kernel
def _update(
    task_counters: Array, worker: int, bundles: _Bundles, indicator: Array, costs: Array, t: float, n_sweeps: int
) -> None:
    """Add each tree's latest optimum to its bundle, and mix the bundles again."""
    for sweep in range(n_sweeps):
        for tree in range(len(costs)):
            if stopped(task_counters):
                return
            if sweep == 0:
                place = _make_room(bundles, tree)
                bundles.costs[tree, place] = costs[tree]
                for choice in range(bundles.choice_starts[tree], bundles.choice_starts[tree + 1]):
                    bundles.members[place, choice] = indicator[choice]
            _shift_weight(bundles, tree, t)


class Bundle:
    """`gap` is roughly how far the value at the start may be below the optimum."""

    MAX_TREE_SIZE = 16
    """A few labellings can model only a small tree well."""
    BYTES_PER_CHOICE = 80 + 4 * _BUNDLE_SIZE

    def __init__(self, trees: Trees, gap: float) -> None:
        self.trees = trees
        self.best_multipliers = np.zeros(len(trees.sources))
        optima = trees.solve(self.best_multipliers)
        self.best_value = self._centre_value = optima.value
        indicator = trees.indicator(optima)
        disagreement = trees.centred(indicator)
        self._t = gap / max(float(disagreement @ disagreement), 1)
        self._n_steps = 0
        self.expected_gain = gap
        self._bundles = _Bundles(
            choice_starts=trees.choice_starts,
            sources=trees.sources,
            shares=trees.shares,
            members=np.tile(indicator.astype(np.float32), (_BUNDLE_SIZE, 1)),
            costs=np.repeat(optima.costs[:, None], _BUNDLE_SIZE, axis=1),
            weights=np.tile(np.eye(_BUNDLE_SIZE)[0], (len(optima.costs), 1)),
            mixture=indicator,
            totals=np.bincount(trees.sources, indicator),
            centre=self.best_multipliers.copy(),
            multipliers=self.best_multipliers.copy(),
        )

    def step(self) -> TreeOptima:
        trees = self.trees
        bundles = self._bundles
        multipliers = bundles.centre + self._t * trees.centred(bundles.mixture)
        optima = trees.solve(multipliers)
        if optima.value > self.best_value:
            self.best_value = optima.value
            self.best_multipliers = multipliers
        self._n_steps += 1
        if self._n_steps % _STEPS_PER_CENTRE == 0:
            self._move_centre(multipliers, optima.value)
        arguments = (bundles, trees.indicator(optima), optima.costs, self._t, _MIXING_SWEEPS)
        if not trees.pool.run(_update, *arguments, work=_WORK_PER_CHOICE * _MIXING_SWEEPS * len(multipliers), tasks=1):
            raise OutOfTime
        return optima

    def _move_centre(self, multipliers: Array, value: float) -> None:
        bundles = self._bundles
        model_value = (bundles.costs * bundles.weights).sum() + multipliers @ bundles.mixture
        promised_gain = model_value - self._centre_value
        gain = value - self._centre_value
        if gain > _GOOD_GAIN_SHARE * promised_gain:
            self._t *= _T_GROWTH
        elif gain < 0:
            self._t *= _T_DECAY
        bundles.centre[:] = multipliers
        self._centre_value = value
        self.expected_gain = max(promised_gain, model_value - value)
