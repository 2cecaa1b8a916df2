"""Projected subgradient ascent on the multipliers of a decomposition into trees.

The step is Polyak's, towards a level a little above the best value so far. The level rises when it is reached and
sinks when it is not. The direction is a running mean of the subgradients, which damps the zigzag across ridges.
"""

import numpy as np

from fieldwalk.solvers.dual.trees import TreeOptima, Trees

_FIRST_AIM = 0.1  # Of the gap
_AIM_GROWTH = 1.3
_AIM_DECAY = 0.5
# The aim shrinks after so many steps that fall short of half of it. Each time, the next wait is longer.
_FIRST_PATIENCE = 50
_PATIENCE_GROWTH = 1.08
_NEWEST_SHARE = 0.05  # Of the latest subgradient in the direction


class Subgradient:
    """`gap` is roughly how far the value at the start may be below the optimum."""

    MAX_TREE_SIZE = 2**31
    BYTES_PER_CHOICE = 60

    def __init__(self, trees: Trees, gap: float) -> None:
        self.trees = trees
        self._multipliers = np.zeros(len(trees.sources))
        self._direction = np.zeros(len(trees.sources))
        self._patience = float(_FIRST_PATIENCE)
        self._n_failures = 0
        self._reference = -np.inf
        """The best value when the level was last set. The level is `expected_gain` above it."""
        self.expected_gain = _FIRST_AIM * gap
        self.best_multipliers = self._multipliers
        self.best_value = -np.inf

    def step(self) -> TreeOptima:
        optima = self.trees.solve(self._multipliers)
        if optima.value > self.best_value:
            self.best_value = optima.value
            self.best_multipliers = self._multipliers
        level = self._update_level()

        subgradient = self.trees.centred(self.trees.indicator(optima))
        self._direction += _NEWEST_SHARE * (subgradient - self._direction)
        if subgradient.any():  # Otherwise the trees agree, and their labelling is optimal.
            length = _NEWEST_SHARE * (level - optima.value) / (self._direction @ self._direction)
            self._multipliers = self._multipliers + length * self._direction
        return optima

    def _update_level(self) -> float:
        has_succeeded = self.best_value >= self._reference + self.expected_gain / 2
        self._n_failures += 1
        if has_succeeded or self._n_failures >= self._patience:
            self.expected_gain *= _AIM_GROWTH if has_succeeded else _AIM_DECAY
            self._patience *= 1 if has_succeeded else _PATIENCE_GROWTH
            self._reference = self.best_value
            self._n_failures = 0
        return self._reference + self.expected_gain
