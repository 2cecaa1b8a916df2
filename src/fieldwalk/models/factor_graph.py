"""Fields with factors of any order, and sites with different numbers of labels.

Every site is padded to the largest number of labels, with labels that cost `inf`. Factors over one variable become the
unary costs. The others, called joint, become the edges of a `Graph` if all are pairs, and a `Hypergraph` otherwise.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import combinations
from math import inf
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.models.checks import check_size, real_array
from fieldwalk.models.costs import PottsCost
from fieldwalk.models.factors import Hypergraph, list_factors
from fieldwalk.models.graph import Graph
from fieldwalk.models.sparse_unary import SparseUnary

Scope: TypeAlias = tuple[int, ...]
"""The variables of a factor, in ascending order."""

# A model of pairs runs as a `Graph` only if its tables, once padded, have at most this many entries in all. That is
# 256 MB in float64. A hypergraph needs no padding, but fewer methods take it.
_MAX_PADDED_ENTRIES = 2**25
# What a factor adds to its strength if it forbids some combination, so that it couples its variables even if all of its
# finite costs are equal.
_CONSTRAINT_STRENGTH = 1


class FactorGraph(Graph):
    """A model whose energy is a sum of tables, each over any of the variables.

    A model of pairs alone runs as a `Graph`, with every method. Results are padded to the largest number of labels.

    Parameters
    ----------
    cardinalities : sequence of int
        The number of labels of each variable.
    factors : iterable of (variables, cost_table)
        The table has one axis for each variable, in the order given. `inf` forbids a combination.

    Attributes
    ----------
    cardinalities : ndarray of int
        The number of labels of each variable.

    Raises
    ------
    ValueError
        If a shape or a variable is wrong, a cost is NaN, or a variable has no allowed label.

    See Also
    --------
    Model : The attributes and methods that all models have.

    Examples
    --------
    Three bits must have an even sum, and it costs 0.5 to set the first.

    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> is_odd = np.indices((2, 2, 2)).sum(axis=0) % 2 == 1
    >>> parity = np.where(is_odd, np.inf, 0)
    >>> model = fw.FactorGraph([2, 2, 2], [((0,), [0, 0.5]), ((0, 1, 2), parity)])
    >>> model.energy([1, 1, 0]), model.energy([1, 0, 0])
    (0.5, inf)
    """

    def __init__(self, cardinalities: ArrayLike, factors: Iterable[tuple[Sequence[int], ArrayLike]]) -> None:
        sizes = real_array(cardinalities, "cardinalities")
        if sizes.ndim != 1 or not sizes.size or not ((sizes >= 1) & (sizes % 1 == 0)).all():
            raise ValueError("cardinalities must be one or more whole numbers, each at least 1")
        n_labels = int(sizes.max())
        check_size(len(sizes), n_labels)
        self.cardinalities = sizes.astype(int)

        unary, joint, constant = _sum_by_scope(factors, self.cardinalities)
        if constant == inf:
            raise ValueError("the model has no feasible labelling: a factor with no free variable is inf")
        only_pairs = all(len(scope) == 2 for scope in joint)
        if only_pairs and len(joint) * n_labels**2 <= _MAX_PADDED_ENTRIES:
            self._build_graph(unary, joint)
        else:
            self._build_hypergraph(unary, joint)
        self.constant += constant
        self.offset += constant

        self._non_unary_factors = list(joint.items())
        if constant:
            self._non_unary_factors.append(((), np.array(constant)))

    def _build_graph(self, unary: Array, joint: dict[Scope, Array]) -> None:
        n_labels = unary.shape[1]
        padded_tables = np.empty((len(joint), n_labels, n_labels))
        for padded, table in zip(padded_tables, joint.values()):
            padded[:] = table.min()  # The unary costs forbid the padding, so this need only keep the table's range.
            padded[: table.shape[0], : table.shape[1]] = table
        super().__init__(unary, np.array(list(joint)), padded_tables)

    def _build_hypergraph(self, unary: Array, joint: dict[Scope, Array]) -> None:
        scopes = list(joint)
        floors = [table.min() if table.min() < inf else 0.0 for table in joint.values()]
        tables = [table - floor for table, floor in zip(joint.values(), floors)]
        self.constant = float(sum(floors))
        self.max_cost_range = float(max(table.max() for table in tables))
        self.max_edge_range = self.max_cost_range

        # A Potts graph of the couplings gives the neighbours. The factors then take over its energy.
        couplings = _couplings(scopes, tables)
        self._build_field(
            unary,
            pairs=np.array(list(couplings)),
            weights=np.array(list(couplings.values())),
            tables=np.zeros(len(couplings), np.int32),
            cost=PottsCost(unary.shape[1]),
        )
        adjacency = self.field.edges

        factors = list_factors(scopes, tables)
        factor_of_entry = np.repeat(np.arange(len(scopes)), np.diff(factors.starts))
        by_site = np.argsort(factors.sites, kind="stable")
        hypergraph = Hypergraph(
            starts=adjacency.starts,
            others=adjacency.others,
            weights=adjacency.weights,
            tables=adjacency.tables,
            factors=factors,
            membership_starts=np.searchsorted(factors.sites[by_site], np.arange(len(self.site_mask) + 1)),
            memberships=np.column_stack([factor_of_entry, factors.strides])[by_site],
        )
        self.field = self.field._replace(edges=hypergraph)
        self.joint_field = self.joint_field._replace(edges=hypergraph)

    def arguments(self) -> dict[str, Any]:
        unary_factors = [((site,), row[:size]) for site, (row, size) in enumerate(zip(self.unary, self.cardinalities))]
        return {"cardinalities": self.cardinalities, "factors": [*unary_factors, *self._non_unary_factors]}

    def pack(self, labels: ArrayLike, name: str = "labels", free: bool = False) -> Array:
        packed = super().pack(labels, name, free)
        is_padding = self.crop(packed) >= self.cardinalities
        if is_padding.any():
            site = int(is_padding.argmax())
            raise ValueError(
                f"{name}: variable {site} has {self.cardinalities[site]} labels, so cannot be {packed[site]}"
            )
        return packed

    def _labels_last(self, unary: Array | SparseUnary) -> Array:
        """Labels are last already, but new costs must forbid the padding too."""
        if isinstance(unary, SparseUnary):
            raise ValueError("a FactorGraph's unary costs must be an array; only a Grid or a Graph takes a SparseUnary")
        if unary.shape != (*self.shape, self.n_labels):
            return unary  # The caller reports this.
        return np.where(_real_labels(self.cardinalities), unary, inf)


def _real_labels(cardinalities: Array) -> Array:
    """(variables, labels): True for the labels that are not padding."""
    return np.arange(cardinalities.max()) < cardinalities[:, None]


def _sum_by_scope(
    factors: Iterable[tuple[Sequence[int], ArrayLike]], cardinalities: Array
) -> tuple[Array, dict[Scope, Array], float]:
    """Check the factors, and add them up into padded unary costs, one table for each joint scope, and a constant."""
    unary = np.where(_real_labels(cardinalities), 0.0, inf)
    joint: dict[Scope, Array] = {}
    constant = 0.0
    sizes = cardinalities.tolist()
    for number, factor in enumerate(factors):
        variables, table = _check_factor(number, factor, sizes)
        scope, table = _canonical_factor(variables, table)
        if not scope:
            constant += float(table)
        elif len(scope) == 1:
            unary[scope[0], : len(table)] += table
        elif scope in joint:
            joint[scope] = joint[scope] + table
        else:
            joint[scope] = table
    return unary, joint, constant


def _check_factor(number: int, factor: tuple[Sequence[int], ArrayLike], sizes: list[int]) -> tuple[list[int], Array]:
    """A factor's variables, and a float64 copy of its table."""
    if len(factor) != 2:
        raise ValueError(f"factor {number} must be a pair, (variables, cost_table)")
    variables = np.atleast_1d(factor[0]).tolist()
    if not all(variable in range(len(sizes)) for variable in variables) or len(set(variables)) < len(variables):
        raise ValueError(
            f"factor {number} has the variables {variables}; they must differ, and be from 0 to {len(sizes) - 1}"
        )
    variables = [int(variable) for variable in variables]
    table = real_array(factor[1], f"factor {number}").astype(float)
    shape = tuple(sizes[variable] for variable in variables)
    if table.shape != shape:
        raise ValueError(
            f"factor {number}, over the variables {variables}, needs a table of shape {shape}, not {table.shape}"
        )
    if not table.min() > -inf:
        raise ValueError(f"factor {number}, over the variables {variables}, has NaN or -inf; use inf to forbid")
    return variables, table


def _canonical_factor(variables: list[int], table: Array) -> tuple[Scope, Array]:
    """The same factor without the variables that have only one label, and with the others in ascending order."""
    free_variables = [variable for variable, size in zip(variables, table.shape) if size > 1]
    scope = tuple(sorted(free_variables))
    axes = [free_variables.index(variable) for variable in scope]
    return scope, table.squeeze().transpose(axes)


def _couplings(scopes: Sequence[Scope], tables: Sequence[Array]) -> dict[tuple[int, int], float]:
    """Roughly how strongly each pair of variables is coupled, given tables whose minima are zero.

    A factor's strength is its largest finite cost. Each of its variables shares that equally among the others.
    """
    couplings: dict[tuple[int, int], float] = {}
    for scope, table in zip(scopes, tables):
        strength = table.max(where=table < inf, initial=0)
        if table.max() == inf:
            strength += _CONSTRAINT_STRENGTH
        for pair in combinations(scope, 2):
            couplings[pair] = couplings.get(pair, 0) + strength / (len(scope) - 1)
    return couplings
