"""The pairwise costs that users name, and the checks of those that they give as tables."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.models.checks import check_memory, first_index, real_array
from fieldwalk.models.convex import Convex

_BYTES_PER_TABLE_ENTRY = 32  # A float64, and an allowance for the temporary arrays that build and reduce the table.
_ROUNDING_TOLERANCE = 1e-15  # A few units in the last place of a float64.
_N_TABLES_TRIED_FIRST = 16  # Most stacks whose tables differ do so at once, which saves comparing them all.


@dataclass(frozen=True)
class NamedCost:
    """weight · min(|a − b|^power, cap): the base class of `Linear`, `Quadratic` and `Potts`."""

    weight: float
    cap: float = inf

    power = 1

    def __post_init__(self) -> None:
        if np.ndim(self.weight) or np.isnan(self.weight) or self.weight == -inf:
            raise ValueError(f"a pairwise weight is one number, not {self.weight!r}; give per-edge ones as weights=")
        if not self.cap >= 0:
            raise ValueError(f"cap must be zero or more, not {self.cap!r}")

    def profile(self, labels: int) -> Array:
        """The cost of each difference between labels, before the weight.

        Parameters
        ----------
        labels : int
            The number of labels.

        Returns
        -------
        ndarray of shape (labels,)
            Entry d is for |a − b| = d.
        """
        return np.minimum(np.arange(labels, dtype=float) ** self.power, self.cap)

    def table(self, labels: int) -> Array:
        """The same cost as a table.

        Parameters
        ----------
        labels : int
            The number of labels.

        Returns
        -------
        ndarray of shape (labels, labels)
            The cost of each pair of labels, with the weight.
        """
        check_memory(_BYTES_PER_TABLE_ENTRY * labels**2, f"a table for {labels} labels")
        profile = self.profile(labels)
        # Zeros stay zero even if the weight is `inf`.
        weighted = np.multiply(profile, self.weight, out=np.zeros(labels), where=profile > 0)
        return table_from_profile(weighted)


class Linear(NamedCost):
    """The truncated linear cost, weight · min(|a − b|, cap), for ordered labels such as disparities.

    Parameters
    ----------
    weight : float
        The cost of each step between the two labels.
    cap : float, optional
        The number of steps beyond which the cost stops growing, so that it allows sharp jumps. By default there is
        none.

    Notes
    -----
    For L labels, a min-sum message takes O(L), by a distance transform [1]_. A sampler's message takes O(L) with no
    cap, and O(L · cap) with one. A model in which any edge's weight is negative runs as a table, in O(L²).

    References
    ----------
    .. [1] P. F. Felzenszwalb and D. P. Huttenlocher, "Distance transforms of sampled functions", Theory of Computing 8,
       2012.

    Examples
    --------
    >>> import fieldwalk as fw
    >>> fw.Linear(0.5, cap=2).table(4)
    array([[0. , 0.5, 1. , 1. ],
           [0.5, 0. , 0.5, 1. ],
           [1. , 0.5, 0. , 0.5],
           [1. , 1. , 0.5, 0. ]])
    """


class Quadratic(NamedCost):
    """The truncated quadratic cost, weight · min((a − b)², cap), for ordered labels such as grey levels.

    Parameters
    ----------
    weight : float
        The cost of two labels that are one apart.
    cap : float, optional
        The squared difference beyond which the cost stops growing, so that it allows sharp jumps. By default there is
        none.

    Notes
    -----
    For L labels, a message takes O(L · √cap). A model in which any edge's weight is negative runs as a table, in O(L²).

    Examples
    --------
    >>> import fieldwalk as fw
    >>> fw.Quadratic(1, cap=5).table(4)
    array([[0., 1., 4., 5.],
           [1., 0., 1., 4.],
           [4., 1., 0., 1.],
           [5., 4., 1., 0.]])
    """

    power = 2


class Potts(NamedCost):
    """The Potts cost, weight · [a ≠ b], for labels that have no order, such as classes.

    Parameters
    ----------
    weight : float
        The cost of an edge whose two labels differ. `inf` forbids that, and a negative weight favours it.

    Notes
    -----
    For L labels, a message takes O(L). A model in which any edge's weight is negative runs as a table, in O(L²).

    Examples
    --------
    >>> import fieldwalk as fw
    >>> fw.Potts(2).table(3)
    array([[0., 2., 2.],
           [2., 0., 2.],
           [2., 2., 0.]])
    """

    def __init__(self, weight: float) -> None:
        super().__init__(weight, cap=1)

    def __repr__(self) -> str:
        return f"Potts({self.weight!r})"


Pairwise: TypeAlias = Linear | Quadratic | Potts | ArrayLike


def table_from_profile(profile: Array) -> Array:
    """The table whose entry (a, b) is `profile[|a − b|]`."""
    labels = np.arange(len(profile))
    return profile[abs(labels[:, None] - labels)]


def check_pairwise(pairwise: Pairwise, labels: int, count: int | None = None) -> NamedCost | Array:
    """A named cost as it is, or a read-only float64 copy of a table. With `count`, a stack of so many is valid too."""
    if isinstance(pairwise, NamedCost):
        return pairwise
    if isinstance(pairwise, Convex):
        raise ValueError("a Convex cost must be the whole `pairwise` of a Grid or a Graph; its shifts may go by offset")
    table = np.array(real_array(pairwise, "pairwise"), float, order="C")
    valid_shapes: list[tuple[int, ...]] = [(labels, labels)]
    if count is not None:
        valid_shapes.append((count, labels, labels))
    if table.shape not in valid_shapes:
        raise ValueError(
            f"pairwise must be Potts, Linear, Quadratic or a table of shape {' or '.join(map(str, valid_shapes))} "
            f"for {labels} labels, not shape {table.shape}"
        )
    valid = table > -inf  # False for NaN too.
    if not valid.all():
        index = first_index(~valid)
        raise ValueError(f"pairwise is {table[index]} at {index}; use inf to forbid a pair")
    table.flags.writeable = False
    return table


def common_table(tables: Array) -> tuple[Array, Array, Array] | None:
    """Write a stack of tables as `floors[i] + weights[i] · table`, and return (table, weights, floors), or else None.

    Tables that forbid any pair have a common table only if they are all the same.
    """
    if not np.isfinite(tables).all():
        if (tables == tables[0]).all():
            return tables[0], np.ones(len(tables)), np.zeros(len(tables))
        return None

    floors = tables.min(axis=(1, 2))
    ranges = tables.max(axis=(1, 2)) - floors
    widest = int(ranges.argmax())
    table = tables[widest] - floors[widest]
    weights = ranges / ranges[widest] if ranges[widest] else ranges
    for part in (slice(_N_TABLES_TRIED_FIRST), slice(None)):
        rebuilt = floors[part, None, None] + weights[part, None, None] * table
        tolerances = _ROUNDING_TOLERANCE * ranges[part, None, None]
        if not np.allclose(rebuilt, tables[part], rtol=_ROUNDING_TOLERANCE, atol=tolerances):
            return None
    return table, weights, floors
