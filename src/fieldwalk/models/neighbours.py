"""From a grid's arguments to its edges: which offsets it has, and the weights and cost along each."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fieldwalk.compute.aliases import Array
from fieldwalk.models.checks import MAX_SITES, first_index, from_tensor, real_array
from fieldwalk.models.contrast import Contrast, Offset, wrapped_ends
from fieldwalk.models.convex import Convex
from fieldwalk.models.pairwise import NamedCost, check_pairwise

Weights: TypeAlias = Contrast | Mapping[Offset, ArrayLike] | Sequence[ArrayLike] | ArrayLike | None


class OffsetTerm(NamedTuple):
    """The edges along one offset. Each costs weight · pairwise / length."""

    pairwise: NamedCost | Convex | Array
    """A `Convex` cost has this offset's shifts: one number, or one for each edge."""
    weights: Array
    """One number, or one for each edge."""
    length: float


def offset_terms(
    pairwise: Any,
    weights: Any,
    *,
    live: Array,
    n_labels: int,
    connectivity: int,
    offsets: list[Offset] | None,
    periodic: Sequence[int],
    spacing: Array | None,
    contrast_dtype: DTypeLike,
) -> dict[Offset, OffsetTerm]:
    """Check the arguments of `Grid` that describe its edges, and divide them by offset."""

    def facing_forward(given: Any, name: str) -> Any:
        if not isinstance(given, Mapping):
            # A list is by axis, but beside these offsets it would look as if it were in their order.
            if offsets not in (None, axis_offsets(live.ndim)) and name != "pairwise" and _is_list(given):
                raise ValueError(f"with offsets=, give {name} as one number or as {{offset: {name}}}, not as a list")
            return given
        if not given:
            raise ValueError(f"{name} must have one or more offsets")
        return with_forward_offsets(given.items(), live.ndim, name, any_length=offsets is not None)

    weights = facing_forward(weights, "weights")
    pairwise = facing_forward(pairwise, "pairwise")
    shifts = facing_forward(pairwise.shifts, "shifts") if isinstance(pairwise, Convex) else None
    offsets = offsets or grid_offsets(live.ndim, connectivity, weights, pairwise, shifts)
    costs: list[Any]
    if isinstance(pairwise, Convex):
        costs = [replace(pairwise, shifts=values) for values in edge_values(shifts, "shifts", live, offsets, periodic)]
    else:
        costs = [check_pairwise(cost, n_labels) for cost in value_per_offset(pairwise, offsets, "pairwise")]
    offset_weights = edge_weights(weights, live, offsets, contrast_dtype, periodic)
    lengths = edge_lengths(offsets, spacing, live.ndim)
    return dict(zip(offsets, map(OffsetTerm, costs, offset_weights, lengths)))


def axis_offsets(ndim: int) -> list[Offset]:
    """One step along each axis: [(1, 0), (0, 1)] in two dimensions."""
    return [tuple(row) for row in np.eye(ndim, dtype=int).tolist()]


def _points_forward(offset: Offset) -> bool:
    """Whether an offset leads to a later site in C order, which is when its first nonzero step is positive."""
    return offset > (0,) * len(offset)


def _checked_offset(key: Any, ndim: int, name: str, any_length: bool) -> Offset:
    steps = np.atleast_1d(key)
    is_whole = steps.shape == (ndim,) and steps.dtype.kind in "biuf" and (abs(steps) <= MAX_SITES).all()
    if not is_whole or (steps % 1).any() or not steps.any():
        raise ValueError(f"{name} has the offset {key!r}; an offset is {ndim} whole numbers, not all 0")
    if abs(steps).max() > 1 and not any_length:
        raise ValueError(f"{name} has the offset {key!r}, which is longer than one step; list it in offsets= too")
    return tuple(int(step) for step in steps)


def _reversed(offset: Offset) -> Offset:
    return tuple(-step for step in offset)


def with_forward_offsets(items: Iterable[tuple[Any, Any]], ndim: int, name: str, any_length: bool) -> dict[Offset, Any]:
    """Check the offsets of (offset, value) pairs, and reverse those that point backward."""
    checked = {}
    for key, value in items:
        offset = _checked_offset(key, ndim, name, any_length)
        if not _points_forward(offset):
            if name == "shifts":  # Unlike a weight, a shift has a direction.
                raise ValueError(f"shifts has the offset {offset}, which points backward; give {_reversed(offset)}")
            offset = _reversed(offset)
        if offset in checked:
            raise ValueError(f"{name} gives the edges along {offset} twice")
        checked[offset] = value
    return checked


def listed_offsets(offsets: Any, ndim: int, connectivity: int) -> list[Offset]:
    """A grid's `offsets` argument, pointing forward."""
    if connectivity != 1:
        raise ValueError("give offsets or connectivity, not both")
    if not isinstance(offsets, Collection) or not len(offsets):
        raise ValueError(f"offsets must be a list of one or more offsets, not {offsets!r}")
    return list(with_forward_offsets(((key, None) for key in offsets), ndim, "offsets", any_length=True))


def periodic_axes(periodic: Any, ndim: int) -> list[int]:
    """The numbers of the axes that wrap round, from one boolean, or one for each axis."""
    flags = np.asarray(periodic)
    if flags.dtype != bool or flags.shape not in ((), (ndim,)):
        raise ValueError(f"periodic must be True, False, or one of them for each of the {ndim} axes, not {periodic!r}")
    return np.flatnonzero(np.broadcast_to(flags, ndim)).tolist()


def grid_offsets(ndim: int, connectivity: int, *arguments: Any) -> list[Offset]:
    """The offsets of a connectivity. At connectivity 1, the first of `arguments` that is a mapping gives them."""
    if connectivity not in range(1, ndim + 1):
        raise ValueError(f"connectivity must be from 1 to {ndim} on a {ndim}D grid, not {connectivity!r}")
    if connectivity == 1:
        for argument in arguments:
            if isinstance(argument, Mapping):
                return list(argument)
    forward_offsets = filter(_points_forward, product((1, 0, -1), repeat=ndim))
    diagonals = [offset for offset in forward_offsets if 1 < np.count_nonzero(offset) <= connectivity]
    return axis_offsets(ndim) + diagonals


def value_per_offset(given: Any, offsets: list[Offset], name: str) -> list[Any]:
    """One value for each offset, from a mapping or from one value for all."""
    if not isinstance(given, Mapping):
        return [given] * len(offsets)
    if set(given) != set(offsets):
        raise ValueError(f"{name} must have the grid's offsets, {offsets}, but has {list(given)}")
    return [given[offset] for offset in offsets]


def edge_lengths(offsets: list[Offset], spacing: ArrayLike | None, ndim: int) -> list[float]:
    """The length of each offset, in units of the smallest spacing."""
    distances = real_array(1.0 if spacing is None else spacing, "spacing").astype(float)
    if distances.shape not in ((), (ndim,)) or not (np.isfinite(distances) & (distances > 0)).all():
        raise ValueError(f"spacing must be {ndim} positive numbers, one for each axis, not {spacing!r}")
    return [float(np.linalg.norm(np.array(offset) * distances / distances.min())) for offset in offsets]


def edge_weights(
    weights: Any, live: Array, offsets: list[Offset], dtype: DTypeLike, periodic: Sequence[int] = ()
) -> list[Array]:
    """For each offset, a number, or an array over its edges that is 0 wherever an end is masked.

    `weights` is in any form that `Grid` takes. `dtype` is that of the weights that a `Contrast` gives.
    """
    if weights is None:
        weights = 1
    elif isinstance(weights, Contrast):
        weights = dict(zip(offsets, weights.weights(live, offsets, dtype, periodic)))
    given = edge_values(weights, "weights", live, offsets, periodic)
    return [_check_finite(values, offset) for values, offset in zip(given, offsets)]


def edge_values(given: Any, name: str, live: Array, offsets: list[Offset], periodic: Sequence[int]) -> list[Array]:
    """`edge_weights`, for any values that are given as one number, by axis or by offset. They may not be finite."""
    if _is_list(given):
        given = _by_axis(from_tensor(given), name, live.ndim, offsets)
    values = [real_array(each, name) for each in value_per_offset(given, offsets, name)]
    return [_on_live_edges(each, name, live, offset, periodic) for each, offset in zip(values, offsets)]


def _is_list(given: Any) -> bool:
    values = from_tensor(given)
    return isinstance(values, list | tuple | np.ndarray) and np.iterable(values)


def _by_axis(given: Any, name: str, ndim: int, offsets: list[Offset]) -> dict[Offset, Any]:
    """Values that are given for each axis, as a mapping from offsets."""
    if ndim == 1 and len(given) != 1:  # A line's one array need not be wrapped in a list.
        given = [given]
    if len(given) != ndim:
        raise ValueError(f"{name} must be one array or number for each of the {ndim} axes, not {len(given)}")
    if len(offsets) > ndim:
        raise ValueError(f"{name} for each axis leave out the diagonals: give {{offset: {name}}}")
    return dict(zip(axis_offsets(ndim), given))


def _on_live_edges(values: Array, name: str, live: Array, offset: Offset, periodic: Sequence[int]) -> Array:
    """Check the shape of the values along one offset, and zero those of the edges that have a masked end."""
    if not values.ndim:
        return values
    first, second = wrapped_ends(offset, live.shape, periodic)
    shape = live[first].shape
    if values.shape != shape:
        raise ValueError(f"{name} along {offset} must be a number or have shape {shape}, not {values.shape}")
    return values if live.all() else np.where(live[first] & live[second], values, values.dtype.type(0))


def _check_finite(values: Array, offset: Offset) -> Array:
    if not np.isfinite(values).all():
        index = first_index(~np.isfinite(values))
        raise ValueError(f"weights along {offset} must be finite, but are {values[index]} at {index}")
    return values
