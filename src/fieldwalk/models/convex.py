"""`Convex`: the named cost that has a shift for each edge."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.models.checks import real_array

_MAX_SHIFT = 1e9  # So that the costs stay far from overflow in float32


@dataclass(frozen=True, eq=False, repr=False)
class Convex:
    """The cost weight · |a − b − shift|^power, where `a` is the label at an edge's first site and `b` at its second.

    It suits labels whose differences are measured: turns of a phase, heights from slopes, or offsets between tiles.

    Parameters
    ----------
    weight : float
        Finite and not negative, as the model's `weights` must be too.
    shifts : optional
        The best value of a − b, whole or fractional. For a `Graph`, a number or an array of shape (E,). For a `Grid`,
        a number, one number or array for each axis, or `{offset: number or array}`, shaped as its `weights` are.
        A shift may be NaN where an edge has a masked end or no weight.
    power : 1 or 2

    Notes
    -----
    If the unary costs are convex too, `minimize` finds the optimum and proves it, by moves of ±1 [1]_. For L labels,
    a message of the other methods takes O(L²).

    References
    ----------
    .. [1] V. Kolmogorov and A. Shioura, "New algorithms for convex cost tension problem with application to computer
       vision", Discrete Optimization 6, 2009.

    Examples
    --------
    Unwrap a phase. Each label is a number of turns, of which there may be up to 10.

    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> wrapped = np.array([0.5, 2.5, -1.8, 0.2, 2.2, -2.1])
    >>> cost = fw.Convex(1, shifts=np.diff(wrapped) / (2 * np.pi))
    >>> best = fw.minimize(fw.Grid(fw.SparseUnary((6, 10), [[0, 0]]), cost))
    >>> best.labels.tolist(), best.stopped
    ([0, 0, 1, 1, 1, 2], 'optimal')
    """

    weight: float
    shifts: Any = 0.0
    power: int = 1

    def __post_init__(self) -> None:
        if np.ndim(self.weight) or not 0 <= self.weight < inf:
            raise ValueError(
                f"a Convex weight is one finite number of 0 or more, not {self.weight!r}; "
                "give per-edge ones as weights="
            )
        if np.ndim(self.power) or self.power not in (1, 2):
            raise ValueError(f"power must be 1 or 2, not {self.power!r}; give any other convex cost as a table")

    def __repr__(self) -> str:
        return f"Convex({self.weight!r}, shifts=..., power={self.power!r})"


def shifts_of_edges(cost: Convex, n_edges: int) -> Array:
    """A graph's shifts, as an (E,) array of its own."""
    if isinstance(cost.shifts, Mapping):
        raise ValueError(f"a graph's shifts must be a number or have shape ({n_edges},); only a Grid has offsets")
    given = real_array(cost.shifts, "shifts")
    if given.shape not in ((), (n_edges,)):
        raise ValueError(f"shifts must be a number or have shape ({n_edges},), not {given.shape}")
    return np.full(n_edges, given, float)


def check_shifted_edges(pairs: Array, weights: Array, shifts: Array, shape: tuple[int, ...]) -> None:
    """Check the edges that have a weight, in a model of `shape`."""
    valid = (abs(shifts) <= _MAX_SHIFT) & (weights >= 0)
    if not valid.all():
        edge = int(valid.argmin())
        first, second = np.squeeze(np.transpose(np.unravel_index(pairs[edge], shape))).tolist()
        raise ValueError(
            f"a Convex cost needs shifts within ±{_MAX_SHIFT:g} and weights of 0 or more, but the edge from site "
            f"{first} to {second} has the shift {shifts[edge]} and the weight {weights[edge]}"
        )
