"""`CandidateGrid`: a grid whose labels stand for different values at each site."""

from __future__ import annotations

from math import inf

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.models.checks import check_size, first_index, real_array
from fieldwalk.models.contrast import edge_ends
from fieldwalk.models.neighbours import Weights, axis_offsets, edge_weights
from fieldwalk.models.pairwise import NamedCost, Potts

_OFFSETS = axis_offsets(2)
_MAX_MAGNITUDE = 1e15  # Of a cost, a value or a weight, so that their products stay finite in float32
_MAX_EDGE_COST = 1e30


class CandidateGrid:
    """A 2D Markov random field in which each site chooses among a few values of its own.

    The energy is Σ unary[i, xᵢ] + Σ weightᵢⱼ · pairwise(values[i, xᵢ], values[j, xⱼ]), over 4-connected neighbours.
    Time and memory depend on the number of candidates, and not on how many different values there are.

    Parameters
    ----------
    values : array_like of shape (rows, columns, K)
        What each label stands for at each site: whole or fractional, in any order, and perhaps repeated.
    unary : array_like of shape (rows, columns, K)
        The cost of each candidate. `inf` forbids it, which lets sites have fewer than K.
    pairwise : Linear, Quadratic or Potts
        The cost of the two values at an edge's ends. Its weight must be finite, and not negative.
    weights : optional
        A number; one number or array for each axis, shaped like `np.diff` along it; or `contrast(image)`. None may be
        negative.
    mask : array_like of bool, optional
        Sites where it is False take no part, and come back as −1.

    Attributes
    ----------
    shape : (int, int)
    n_labels : int
        K.
    live : ndarray of bool
        False at masked sites.

    Notes
    -----
    `minimize` takes it with the methods "auto", "trws" and "bp". A pass takes O(K²) at each site, and is quickest if
    `values` is int16 and `unary` is uint8.

    Examples
    --------
    The middle site would rather be 70, but not at the price of two jumps.

    >>> import fieldwalk as fw
    >>> values = [[[10, 500], [70, 11], [-3, 12]]]
    >>> unary = [[[0, 9], [0, 2], [9, 0]]]
    >>> model = fw.CandidateGrid(values, unary, fw.Linear(1, cap=5))
    >>> best = fw.minimize(model)
    >>> model.values_of(best.labels).tolist(), best.energy
    ([[10, 11, 12]], 4.0)
    """

    values: Array
    unary: Array
    pairwise: NamedCost
    live: Array
    weights: tuple[Array, Array]
    """Of the edges to the next row, and of those to the next column. They are 0 at masked sites."""
    max_weight: float
    max_distance: float
    """The pairwise cost's cap, or the most that it can be before its weight if that is less."""

    def __init__(
        self,
        values: ArrayLike,
        unary: ArrayLike,
        pairwise: NamedCost,
        *,
        weights: Weights = None,
        mask: ArrayLike | None = None,
    ) -> None:
        values = real_array(values, "values")
        unary = real_array(unary, "unary")
        values, unary = (array.astype(np.uint8) if array.dtype == bool else array for array in (values, unary))
        if values.ndim != 3 or not values.size or unary.shape != values.shape:
            raise ValueError(
                f"values and unary must both have the shape (rows, columns, candidates), with no empty axis, not "
                f"{values.shape} and {unary.shape}"
            )
        height, width, count = values.shape
        check_size(height * width, count)
        if not isinstance(pairwise, NamedCost) or not 0 <= pairwise.weight < inf:
            raise ValueError(
                f"pairwise must be Linear, Quadratic or Potts, with a finite weight of 0 or more, not {pairwise!r}"
            )
        live = np.ones((height, width), bool) if mask is None else real_array(mask, "mask") != 0
        if live.shape != (height, width):
            raise ValueError(f"mask must have shape {(height, width)}, not {live.shape}")

        self.pairwise = pairwise
        self.live = live
        self.unary = np.where(live[..., None], unary, unary.dtype.type(0))
        self.values = _checked_values(values, self.unary, live)
        down, across = (
            _checked_weights(given, live, offset)
            for given, offset in zip(edge_weights(weights, live, _OFFSETS, float), _OFFSETS)
        )
        self.weights = down, across
        self.max_weight = float(max(down.max(initial=0), across.max(initial=0)))
        span = float(self.values.max()) - float(self.values.min())
        self.max_distance = 1.0 if isinstance(pairwise, Potts) else min(span**pairwise.power, pairwise.cap)
        if pairwise.weight * self.max_weight * span**pairwise.power > _MAX_EDGE_COST:
            raise ValueError("the weights and the differences between values are too large for float32; rescale them")

    @classmethod
    def unchecked(
        cls, values: Array, unary: Array, pairwise: NamedCost, weights: tuple[Array, Array], live: Array
    ) -> CandidateGrid:
        """For fieldwalk's own tasks: arrays that are valid, and are not copied. Weights are at most 1, and capped."""
        model = cls.__new__(cls)
        model.values = values
        model.unary = unary
        model.pairwise = pairwise
        model.live = live
        model.weights = weights
        model.max_weight = 1.0
        model.max_distance = pairwise.cap
        return model

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    @property
    def n_labels(self) -> int:
        return self.values.shape[-1]

    def __repr__(self) -> str:
        return f"<CandidateGrid of shape {self.shape} with {self.n_labels} candidates>"

    def values_of(self, labels: ArrayLike) -> Array:
        """The value that each site's label stands for.

        Parameters
        ----------
        labels : array_like of int, of the grid's shape

        Returns
        -------
        ndarray
            Of the dtype of `values`. What it holds at masked sites means nothing.
        """
        return _at_labels(self.values, self.checked_labels(labels))

    def energy(self, labels: ArrayLike) -> float:
        """The energy of a labelling, in float64.

        Parameters
        ----------
        labels : array_like of int, of the grid's shape
            What it holds at masked sites is ignored.

        Returns
        -------
        float
        """
        indices = self.checked_labels(labels)
        total = _at_labels(self.unary, indices).sum(dtype=float)
        chosen = _at_labels(self.values, indices).astype(float)
        for axis, weights in enumerate(self.weights):
            steps = abs(np.diff(chosen, axis=axis))
            if isinstance(self.pairwise, Potts):
                distances = steps > 0
            else:
                distances = np.minimum(steps**self.pairwise.power, self.pairwise.cap)
            total += self.pairwise.weight * (weights * distances).sum(dtype=float)
        return float(total)

    def checked_labels(self, labels: ArrayLike, name: str = "labels") -> Array:
        """`labels` as indices, with 0 at masked sites."""
        given = real_array(labels, name)
        if given.shape != self.shape or given.dtype.kind == "f":
            raise ValueError(f"{name} must be integers of shape {self.shape}, not {given.dtype} of {given.shape}")
        indices = np.where(self.live, given, 0)
        if indices.min() < 0 or indices.max() >= self.n_labels:
            site = first_index((indices < 0) | (indices >= self.n_labels))
            raise ValueError(f"{name} has {given[site]} at site {site}, but labels run from 0 to {self.n_labels - 1}")
        return indices

    def ranks(self) -> Array:
        """`values` as small whole numbers that are equal where they are, which is all that a Potts cost sees."""
        return np.unique(self.values, return_inverse=True)[1].reshape(self.values.shape)


def _at_labels(array: Array, indices: Array) -> Array:
    return np.take_along_axis(array, indices[..., None], axis=-1)[..., 0]


def _checked_values(values: Array, unary: Array, live: Array) -> Array:
    """A copy of `values`, in which those that cannot be chosen, and may be anything, are replaced by one that can."""
    allowed = unary != inf
    faulty = allowed & ~(abs(unary.astype(np.float32)) <= _MAX_MAGNITUDE)
    if faulty.any():
        index = first_index(faulty)
        raise ValueError(f"unary is {unary[index]} at {index}; a cost is inf, or within ±{_MAX_MAGNITUDE:g}")
    if not allowed.any(axis=-1).all():
        raise ValueError(f"unary forbids every candidate at site {first_index(~allowed.any(axis=-1))}")
    allowed &= live[..., None]
    faulty = allowed & ~(abs(values.astype(np.float32)) <= _MAX_MAGNITUDE)
    if faulty.any():
        index = first_index(faulty)
        raise ValueError(f"values is {values[index]} at {index}; a value is within ±{_MAX_MAGNITUDE:g}")
    stand_in = values.flat[allowed.argmax()] if allowed.any() else values.dtype.type(0)
    return np.where(allowed, values, stand_in)


def _checked_weights(weights: Array, live: Array, offset: tuple[int, ...]) -> Array:
    first, second = edge_ends(offset)
    on_edges = np.where(live[first] & live[second], weights, 0).astype(float)
    if not (on_edges >= 0).all():
        raise ValueError(f"the weights of a CandidateGrid must be 0 or more, not {on_edges.min()}")
    return on_edges
