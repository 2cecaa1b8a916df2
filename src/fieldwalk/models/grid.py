"""Fields on the pixels of an image, the voxels of a volume or the points of a line.

Sites are numbered in C order over a padded grid. A dead site follows each line, a dead line follows each sheet, and
there is a dead margin at both ends. So a step along any offset from a live site lands on its true neighbour or on a
dead site, and never wraps round or leaves the array. A 2 × 3 grid is stored like this, with a dot for a dead site::

    margin  a b c ·  d e f ·  margin

That is a *lattice*. A grid with periodic axes, longer offsets or shifts lists its edges instead, as a graph does.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf, prod
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.memory import QUAD, aligned_zeros
from fieldwalk.models.adjacency import N_DEAD_SITES
from fieldwalk.models.chains import Chains, Schedule
from fieldwalk.models.checks import real_array
from fieldwalk.models.contrast import Offset, edge_ends
from fieldwalk.models.convex import Convex
from fieldwalk.models.field import Lattice, joint_field
from fieldwalk.models.grid_edges import OffsetTerm, list_grid_terms
from fieldwalk.models.lines import grid_lines
from fieldwalk.models.model import Model
from fieldwalk.models.neighbours import (
    Weights,
    axis_offsets,
    edge_lengths,
    edge_values,
    edge_weights,
    grid_offsets,
    listed_offsets,
    periodic_axes,
    value_per_offset,
    with_forward_offsets,
)
from fieldwalk.models.pairwise import Pairwise, Potts, check_pairwise
from fieldwalk.models.paths import graph_paths
from fieldwalk.models.reduction import Signs, reduce_pairwise
from fieldwalk.models.sparse_unary import SparseUnary, check_unary_size, unary_argument
from fieldwalk.models.unary import fits_float32


class Grid(Model):
    """A Markov random field on a regular grid of one to three dimensions.

    The energy is Σ unary[i, xᵢ] + Σ weightᵢⱼ · pairwise(xᵢ, xⱼ), with each edge once and i before j in C order,
    unless the edge wraps round.

    Parameters
    ----------
    unary : array_like or SparseUnary, of shape (*shape, L)
        The cost of each label at each site. `inf` forbids a label.
    pairwise : Potts, Linear, Quadratic, array_like of shape (L, L), {offset: one of these}, or Convex
        The cost of the labels at the two ends of an edge.
    weights : optional
        A number; one number or array for each axis, shaped like `np.diff` along it; `{offset: number or array}`,
        where an array is shorter along each axis by the offset's steps on it; or `contrast(image)`.
        Along a periodic axis no array is shorter, and the edges that wrap come last. A weight of zero removes its edge.
    connectivity : int
        The largest number of axes that an edge may move along, as in scikit-image.
    offsets : sequence of offsets, optional
        In place of `connectivity`, the steps from a site to its neighbours, of any length, such as `[(0, 1), (2, -1)]`.
        Give each in one direction only.
    periodic : bool, or one for each axis
        Whether the axis wraps round, so that its last site is next to its first.
    mask : array_like of bool, optional
        Sites where it is False take no part, and come back as −1.
    spacing : sequence of float, optional
        The distance between sites along each axis. Each weight is divided by its edge's length, in units of the
        smallest spacing.
    label_axis : int
        The axis of `unary` that runs over labels.

    Raises
    ------
    ValueError
        If a shape is wrong, or an unmasked site has a NaN cost or no allowed label.

    See Also
    --------
    Model : The attributes and methods that all models have.

    Examples
    --------
    A border between the two rows of a 2 × 3 image cuts three edges.

    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> unary = np.zeros((2, 3, 4))
    >>> labels = [[0, 0, 0], [3, 3, 3]]
    >>> model = fw.Grid(unary, fw.Potts(0.5))
    >>> model
    <Grid of shape (2, 3) with 4 labels>
    >>> model.energy(labels)
    1.5

    Here the edges between rows count twice as much as those between columns.

    >>> fw.Grid(unary, fw.Potts(0.5), weights=[2, 1]).energy(labels)
    3.0

    On a torus, the border is there twice.

    >>> fw.Grid(unary, fw.Potts(0.5), periodic=True).energy(labels)
    3.0
    """

    # The layout of a lattice, for fieldwalk's own solvers and samplers.
    axes: list[int]
    """The axes that are longer than 1, or the last axis if there are none."""
    padded: tuple[int, ...]
    """The shape with its padding."""
    strides: list[int]
    """The difference in site number of a step along each axis."""
    margin: int
    """The number of dead sites before the padded grid, and after it."""
    offsets: list[Offset]
    """The offset of each direction of the lattice. Those along `axes` come first, from the last axis backward."""

    def __init__(
        self,
        unary: ArrayLike | SparseUnary,
        pairwise: Pairwise | Mapping[Offset, Pairwise] | Convex,
        *,
        weights: Weights = None,
        connectivity: int = 1,
        offsets: Sequence[Offset] | None = None,
        periodic: bool | Sequence[bool] = False,
        mask: ArrayLike | None = None,
        spacing: ArrayLike | None = None,
        label_axis: int = -1,
    ) -> None:
        costs = unary_argument(unary)
        ndim = len(costs.shape) - 1
        if not 1 <= ndim <= 3 or not all(costs.shape):
            raise ValueError(
                f"unary must have 1 to 3 spatial axes and a label axis, none empty, not shape {costs.shape}"
            )
        self._label_axis = label_axis
        costs = self._labels_last(costs)
        self.shape = costs.shape[:-1]
        self.n_labels = costs.shape[-1]
        self.shared = {}
        self._periodic = periodic_axes(periodic, ndim)
        self._spacing = None if spacing is None else np.array(real_array(spacing, "spacing"), float)
        given_offsets = None if offsets is None else listed_offsets(offsets, ndim, connectivity)
        reaches_further = given_offsets is not None and abs(np.array(given_offsets)).max() > 1
        self._is_lattice = not (self._periodic or reaches_further or isinstance(pairwise, Convex))
        n_sites = self._choose_padding() if self._is_lattice else prod(self.shape) + N_DEAD_SITES
        check_unary_size(costs, n_sites)
        self._mark_sites(n_sites, mask)

        contrast_dtype = np.float32 if isinstance(costs, np.ndarray) and costs.dtype == np.float32 else float
        terms = self._offset_terms(pairwise, weights, connectivity, given_offsets, contrast_dtype)
        if self._is_lattice:
            self._build_field(self._lattice_terms(terms))
        else:
            self._list_edges(terms)
        self._set_unary(costs)

    def _offset_terms(
        self, pairwise: Any, weights: Any, connectivity: int, offsets: list[Offset] | None, contrast_dtype: type
    ) -> dict[Offset, OffsetTerm]:
        """Check the arguments that describe the edges, and divide them by offset."""
        ndim = len(self.shape)
        live = self.live

        def facing_forward(given: Any, name: str) -> Any:
            if not isinstance(given, Mapping):
                return given
            return with_forward_offsets(given.items(), ndim, name, any_length=offsets is not None)

        weights = facing_forward(weights, "weights")
        pairwise = facing_forward(pairwise, "pairwise")
        shifts = facing_forward(pairwise.shifts, "shifts") if isinstance(pairwise, Convex) else None
        offsets = offsets or grid_offsets(ndim, connectivity, weights, pairwise, shifts)
        costs: list[Any]
        if isinstance(pairwise, Convex):
            offset_shifts = edge_values(shifts, "shifts", live, offsets, self._periodic)
            costs = [replace(pairwise, shifts=values) for values in offset_shifts]
        else:
            costs = [check_pairwise(cost, self.n_labels) for cost in value_per_offset(pairwise, offsets, "pairwise")]
        offset_weights = edge_weights(weights, live, offsets, contrast_dtype, self._periodic)
        lengths = edge_lengths(offsets, self._spacing, ndim)
        return dict(zip(offsets, map(OffsetTerm, costs, offset_weights, lengths)))

    def _list_edges(self, terms: dict[Offset, OffsetTerm]) -> None:
        """`_build_field`, for a grid that is no lattice."""
        listed = list_grid_terms(terms, self.live, self._periodic, self.n_labels)
        self.joint_field, self.constant, self.max_cost_range, self.max_edge_range = listed
        self.offsets = list(terms)
        pairwise: Any = {offset: term.pairwise for offset, term in terms.items()}
        if isinstance(first_cost := pairwise[self.offsets[0]], Convex):
            pairwise = replace(first_cost, shifts={offset: cost.shifts.copy() for offset, cost in pairwise.items()})
        self._listed_arguments = {
            "pairwise": pairwise,
            "weights": {offset: term.weights.copy() for offset, term in terms.items()},
            "offsets": tuple(terms),
            "periodic": tuple(axis in self._periodic for axis in range(len(self.shape))),
        }

    def _labels_last(self, unary: Array | SparseUnary) -> Array | SparseUnary:
        if not isinstance(unary, SparseUnary):
            return np.moveaxis(unary, self._label_axis, -1)
        if self._label_axis not in (-1, len(unary.shape) - 1):
            raise ValueError(f"a SparseUnary has its labels last, so label_axis cannot be {self._label_axis}")
        return unary

    def _choose_padding(self) -> int:
        """Lay out a lattice, and return the number of the field's sites."""
        ndim = len(self.shape)
        long_axes = [axis for axis in range(ndim) if self.shape[axis] > 1]
        self.axes = long_axes or [ndim - 1]
        padded_axes = self.axes[1:]  # The margins pad the first.
        self.padded = tuple(size + 1 if axis in padded_axes else size for axis, size in enumerate(self.shape))
        self.strides = [prod(self.padded[axis + 1 :]) for axis in range(ndim)]
        longest_step = sum(self.strides[axis] for axis in self.axes)
        self.margin = longest_step + QUAD  # A read of a site's costs may overrun by a quad.
        return prod(self.padded) + 2 * self.margin

    def _mark_sites(self, n_sites: int, mask: ArrayLike | None) -> None:
        self.site_mask = np.full(n_sites, -1, np.int16)
        live = real_array(True if mask is None else mask, "mask")
        if mask is not None and live.shape != self.shape:
            raise ValueError(f"mask must have shape {self.shape}, not {live.shape}")
        np.copyto(self.crop(self.site_mask), 0, where=live != 0)

    def _lattice_terms(self, terms: dict[Offset, OffsetTerm]) -> dict[Offset, OffsetTerm]:
        """The terms in the order of the lattice's directions, without offsets along which the grid is too thin."""
        grid = self.crop(self.site_mask)
        with_edges = {offset: term for offset, term in terms.items() if grid[edge_ends(offset)[0]].size}

        # Chains run along every axis, so an axis with no term gets a weightless one. It borrows another's cost, so
        # that it does not stand in the way of a fast kernel cost.
        borrowed_cost = next((term.pairwise for term in with_edges.values()), Potts(0))
        weightless = OffsetTerm(borrowed_cost, weights=np.zeros(()), length=1.0)
        along_axes = {axis_offsets(grid.ndim)[axis]: weightless for axis in reversed(self.axes)}
        return along_axes | with_edges  # The order is that of the left side, and the values are those of the right.

    def _build_field(self, terms: dict[Offset, OffsetTerm]) -> None:
        """Set the field, all but its unary costs, and the attributes that describe its edges."""
        self.offsets = list(terms)
        self._pairwise: list[Any] = [term.pairwise for term in terms.values()]
        weights = [term.weights for term in terms.values()]
        lengths = np.array([term.length for term in terms.values()])
        min_weights = np.array([values.min() for values in weights], float)
        max_weights = np.array([values.max() for values in weights], float)

        signs = [Signs(negative=low < 0, positive=high > 0) for low, high in zip(min_weights, max_weights)]
        reduced = reduce_pairwise(self._pairwise, signs, self.n_labels)
        scales = reduced.scales / lengths
        finite_edge_ranges = abs(scales) * np.maximum(max_weights, -min_weights) * reduced.ranges
        self.max_edge_range = float(np.where(reduced.forbids & (max_weights > 0), inf, finite_edge_ranges).max())
        self.max_cost_range = float(np.where(reduced.forbids, inf, reduced.ranges).max())
        self.constant = self._sum_of_floors(weights, reduced.floors / lengths)

        # If each offset has one weight for all of its edges, that goes into its scale, and no arrays are stored.
        no_weights = np.zeros((len(terms), 0))
        if (min_weights == max_weights).all():
            self._uniform_weights = min_weights.tolist()
            scales *= min_weights
            stored = no_weights
        else:
            self._uniform_weights = None
            stored = self._weights_at_first_sites(weights)
        edges = Lattice(
            steps=np.array(self.offsets) @ self.strides,
            tables=reduced.tables,
            scales=scales,
            weights32=stored.astype(np.float32, copy=False),
            weights64=stored if stored.dtype == np.float64 else no_weights,
        )
        self.joint_field = joint_field(edges, reduced.cost, dead=self.margin - 1)

    def _sum_of_floors(self, weights: Sequence[Array], floors: Array) -> float:
        """Σ weight · floor over the live edges, where `floors` has the constant taken out of each offset's cost."""
        live = self.live
        total = 0.0
        for offset, values, floor in zip(self.offsets, weights, floors):
            if floor:
                first, second = edge_ends(offset)
                live_weights = values * (live[first] & live[second])
                total += float(floor * live_weights.sum(dtype=float))
        return total

    def _weights_at_first_sites(self, weights: Sequence[Array]) -> Array:
        """(offsets, sites): each edge's weight at its first site, in float32 if that is exact."""
        dtype = np.float32 if all(map(fits_float32, weights)) else np.float64
        stored = np.zeros((len(weights), len(self.site_mask)), dtype)
        for row, offset, values in zip(stored, self.offsets, weights):
            first, _ = edge_ends(offset)
            self.crop(row)[first] = values
        return stored

    def _given_weights(self) -> dict[Offset, Any]:
        """The weights along each offset, in the form that the constructor takes."""
        if self._uniform_weights is not None:
            return dict(zip(self.offsets, self._uniform_weights))
        edges = self.joint_field.edges
        stored = edges.weights64 if edges.weights64.size else edges.weights32
        weights = {}
        for row, offset in zip(stored, self.offsets):
            first, _ = edge_ends(offset)
            weights[offset] = self.crop(row)[first]
        return weights

    def arguments(self) -> dict[str, Any]:
        if self._is_lattice:
            edges = {"pairwise": dict(zip(self.offsets, self._pairwise)), "weights": self._given_weights()}
        else:
            edges = self._listed_arguments
        return {
            "unary": self.listed_unary.given if self.listed_unary else np.moveaxis(self.unary, -1, self._label_axis),
            **edges,
            "mask": self.live,
            "spacing": self._spacing,
            "label_axis": int(self._label_axis),
        }

    def rows(self, first: int, stop: int) -> Grid:
        """The lattice of the rows from `first` up to `stop` alone, without the edges that lead out of them."""
        weights = {}
        for offset, values in self._given_weights().items():
            stop_of_edges = stop - abs(offset[0])  # There is one row fewer of the edges that join two rows.
            weights[offset] = values[first:stop_of_edges] if np.ndim(values) else values
        mask = self.crop(self.site_mask)[first:stop] == 0
        pairwise: dict[Offset, Any] = dict(zip(self.offsets, self._pairwise))
        return Grid(self.unary[first:stop], pairwise, weights=weights, mask=mask, spacing=self._spacing)

    def blank(self, shape: tuple[int, ...], scales: Array) -> Grid:
        """A lattice of the same offsets and pairwise cost, with every site dead and every unary cost and weight zero.

        The caller fills those in. The same axes must be longer than 1.
        """
        blank = copy.copy(self)
        blank.shape = shape
        blank.shared = {}
        blank.label_costs = None
        blank.floor = 0.0
        blank.listed_unary = None
        blank._mark_sites(blank._choose_padding(), mask=None)
        blank.site_mask.fill(-1)
        n_sites = len(blank.site_mask)
        edges = self.field.edges._replace(
            steps=np.array(self.offsets) @ blank.strides,
            scales=scales,
            weights32=np.zeros((len(scales), n_sites), np.float32),
            weights64=np.zeros((len(scales), 0)),
        )
        unary = aligned_zeros((n_sites, self.n_labels))
        blank.joint_field = joint_field(edges, self.field.cost, dead=blank.margin - 1)
        blank.field = blank.joint_field._replace(unary=unary)
        return blank

    def crop(self, array: Array) -> Array:
        if not self._is_lattice:
            return array[: prod(self.shape)].reshape(self.shape + array.shape[1:])
        padded_grid = array[self.margin : -self.margin].reshape(self.padded + array.shape[1:])
        return padded_grid[tuple(slice(size) for size in self.shape)]

    def chains(self) -> tuple[Chains, Schedule]:
        if "chains" not in self.shared:
            self.shared["chains"] = self._lines() if self._is_lattice else graph_paths(self.joint_field, self.site_mask)
        return self.shared["chains"]

    def _lines(self) -> tuple[Chains, Schedule]:
        sites = self.crop(np.arange(len(self.site_mask), dtype=np.int32))
        directions = [(axis, direction) for direction, axis in enumerate(reversed(self.axes))]
        return grid_lines(sites, directions, self.field)


def is_lattice(model: Model) -> TypeGuard[Grid]:
    """Whether a model is a grid with the layout of a lattice, and not one that lists its edges."""
    return isinstance(model.joint_field.edges, Lattice)
