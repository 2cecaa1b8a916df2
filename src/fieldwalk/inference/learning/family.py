"""The family of costs within which `fit` searches."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.inference.learning.examples import Example, typical_weight
from fieldwalk.models.pairwise import Linear, Potts, Quadratic

OnStep: TypeAlias = Callable[[Array], None]
"""What an estimator calls with its parameters after each step."""

# A Gaussian prior on each scaled parameter keeps the cost of a pair that is never seen finite.
PRIOR_PRECISION = 0.01
# Newton's method solves a system with one row for each entry of a table.
MAX_TABLE_LABELS = 64


class CostFamily:
    """The costs that are linear in some parameters: a named cost's weight, or every entry of a table.

    Attributes
    ----------
    basis : ndarray
        The derivative of each entry of the flattened table in the one parameter that it depends on.
    scale : float
        Parameters times this are *scaled*: a change of 1 moves a typical edge's cost by at most 1.
    """

    def __init__(self, examples: list[Example]) -> None:
        costs = [cost for example in examples for cost in example.costs]
        kinds = {(type(cost), getattr(cost, "cap", np.shape(cost))) for cost in costs}
        label_counts = {example.n_labels for example in examples}
        has_table_per_edge = np.ndim(costs[0]) == 3
        if len(kinds) > 1 or len(label_counts) > 1 or has_table_per_edge:
            raise ValueError(
                "the models must have the same number of labels and one kind of pairwise cost, with one cap"
            )
        self._template = costs[0]
        self.n_labels = examples[0].n_labels
        self.is_table = not isinstance(self._template, Potts | Linear | Quadratic)
        if self.is_table and self.n_labels > MAX_TABLE_LABELS:
            raise ValueError(f"a table can be learned for at most {MAX_TABLE_LABELS} labels; use a named cost")
        self.n_parameters = self.n_labels**2 if self.is_table else 1
        self.basis = np.ones(self.n_parameters) if self.is_table else self.cost(np.ones(1)).table(self.n_labels).ravel()
        self.scale = typical_weight(examples) * self.basis.max()

    def cost(self, parameters: Array) -> Any:
        """The cost as a user gives it to a model."""
        if self.is_table:
            return self.table(parameters) - parameters.min()
        weight = float(parameters[0])
        if isinstance(self._template, Potts):
            return Potts(weight)
        return type(self._template)(weight, self._template.cap)

    def table(self, parameters: Array) -> Array:
        return (parameters * self.basis).reshape(self.n_labels, self.n_labels)

    def project(self, entries: Array) -> Array:
        """The chain rule: from derivatives in a flattened table, on the last axis, to those in the parameters."""
        return entries if self.is_table else entries @ self.basis[:, None]
