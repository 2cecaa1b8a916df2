"""Fields on the pixels of an image, the voxels of a volume or the points of a line.

Sites are numbered in C order over a padded grid. A dead site follows each line, a dead line follows each sheet, and
there is a dead margin at both ends. So a step along any offset from a live site lands on its true neighbour or on a
dead site, and never wraps round or leaves the array. A 2 × 3 grid is stored like this, with a dot for a dead site::

    margin  a b c ·  d e f ·  margin
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.memory import QUAD, aligned_zeros
from fieldwalk.models.chains import Schedule
from fieldwalk.models.checks import check_size, real_array
from fieldwalk.models.contrast import Offset, edge_ends
from fieldwalk.models.field import Field, Lattice
from fieldwalk.models.lines import Lines, grid_lines
from fieldwalk.models.model import Model
from fieldwalk.models.neighbours import (
    Weights,
    axis_offsets,
    edge_lengths,
    edge_weights,
    grid_offsets,
    value_per_offset,
    with_forward_offsets,
)
from fieldwalk.models.pairwise import NamedCost, Pairwise, Potts, check_pairwise
from fieldwalk.models.reduction import Signs, reduce_pairwise
from fieldwalk.models.unary import fits_float32


class _OffsetTerm(NamedTuple):
    """The edges along one offset. Each costs weight · pairwise / length."""

    pairwise: NamedCost | Array
    weights: Array
    """One number, or one for each edge."""
    length: float


class Grid(Model):
    """A Markov random field on a regular grid of one to three dimensions.

    The energy is Σ unary[i, xᵢ] + Σ weightᵢⱼ · pairwise(xᵢ, xⱼ), with each edge once and i before j in C order.

    Parameters
    ----------
    unary : array_like of shape (*shape, L)
        The cost of each label at each site. `inf` forbids a label.
    pairwise : Potts, Linear, Quadratic, array_like of shape (L, L), or {offset: one of these}
        The cost of the labels at the two ends of an edge.
    weights : optional
        A number; one number or array for each axis, shaped like `np.diff` along it; `{offset: number or array}`,
        where an array is shorter by one along each axis that the offset moves on; or `contrast(image)`.
        A weight of zero removes its edge.
    connectivity : int
        The largest number of axes that an edge may move along, as in scikit-image.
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
    """

    # The layout of the field, for fieldwalk's own solvers and samplers.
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
        unary: ArrayLike,
        pairwise: Pairwise | Mapping[Offset, Pairwise],
        *,
        weights: Weights = None,
        connectivity: int = 1,
        mask: ArrayLike | None = None,
        spacing: ArrayLike | None = None,
        label_axis: int = -1,
    ) -> None:
        costs = real_array(unary, "unary")
        ndim = costs.ndim - 1
        if not 1 <= ndim <= 3 or not costs.size:
            raise ValueError(
                f"unary must have 1 to 3 spatial axes and a label axis, none empty, not shape {costs.shape}"
            )
        self._label_axis = label_axis
        costs = self._labels_last(costs)
        self.shape = costs.shape[:-1]
        self.n_labels = costs.shape[-1]
        self.shared = {}
        self._number_sites(mask)

        if isinstance(weights, Mapping):
            weights = with_forward_offsets(weights, ndim, "weights")
        if isinstance(pairwise, Mapping):
            pairwise = with_forward_offsets(pairwise, ndim, "pairwise")
        offsets = grid_offsets(ndim, connectivity, weights, pairwise)
        offset_costs = [check_pairwise(cost, self.n_labels) for cost in value_per_offset(pairwise, offsets, "pairwise")]
        contrast_dtype = np.float32 if costs.dtype == np.float32 else float
        offset_weights = edge_weights(weights, self.live, offsets, contrast_dtype)
        lengths = edge_lengths(offsets, spacing, ndim)
        terms = dict(zip(offsets, map(_OffsetTerm, offset_costs, offset_weights, lengths)))

        self._spacing = None if spacing is None else np.array(spacing, float)
        self._build_field(self._lattice_terms(terms))
        self._set_unary(costs)

    def _labels_last(self, unary: Array) -> Array:
        return np.moveaxis(unary, self._label_axis, -1)

    def _number_sites(self, mask: ArrayLike | None) -> None:
        """Choose the padding and the margin, and mark the live sites."""
        ndim = len(self.shape)
        long_axes = [axis for axis in range(ndim) if self.shape[axis] > 1]
        self.axes = long_axes or [ndim - 1]
        padded_axes = self.axes[1:]  # The margins pad the first.
        self.padded = tuple(size + 1 if axis in padded_axes else size for axis, size in enumerate(self.shape))
        self.strides = [prod(self.padded[axis + 1 :]) for axis in range(ndim)]
        longest_step = sum(self.strides[axis] for axis in self.axes)
        self.margin = longest_step + QUAD  # A read of a site's costs may overrun by a quad.

        n_sites = prod(self.padded) + 2 * self.margin
        check_size(n_sites, self.n_labels)
        self.site_mask = np.full(n_sites, -1, np.int16)
        live = real_array(True if mask is None else mask, "mask")
        if mask is not None and live.shape != self.shape:
            raise ValueError(f"mask must have shape {self.shape}, not {live.shape}")
        np.copyto(self.crop(self.site_mask), 0, where=live != 0)

    def _lattice_terms(self, terms: dict[Offset, _OffsetTerm]) -> dict[Offset, _OffsetTerm]:
        """The terms in the order of the lattice's directions, without offsets along which the grid is too thin."""
        grid = self.crop(self.site_mask)
        with_edges = {offset: term for offset, term in terms.items() if grid[edge_ends(offset)[0]].size}

        # Chains run along every axis, so an axis with no term gets a weightless one. It borrows another's cost, so
        # that it does not stand in the way of a fast kernel cost.
        borrowed_cost = next((term.pairwise for term in with_edges.values()), Potts(0))
        weightless = _OffsetTerm(borrowed_cost, weights=np.zeros(()), length=1.0)
        along_axes = {axis_offsets(grid.ndim)[axis]: weightless for axis in reversed(self.axes)}
        return along_axes | with_edges  # The order is that of the left side, and the values are those of the right.

    def _build_field(self, terms: dict[Offset, _OffsetTerm]) -> None:
        """Set the field, all but its unary costs, and the attributes that describe its edges."""
        self.offsets = list(terms)
        self._pairwise = [term.pairwise for term in terms.values()]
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
        self.field = Field(unary=np.zeros(0), exact=np.zeros(0), edges=edges, cost=reduced.cost, dead=self.margin - 1)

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
        edges = self.field.edges
        stored = edges.weights64 if edges.weights64.size else edges.weights32
        weights = {}
        for row, offset in zip(stored, self.offsets):
            first, _ = edge_ends(offset)
            weights[offset] = self.crop(row)[first]
        return weights

    def arguments(self) -> dict[str, Any]:
        return {
            "unary": np.moveaxis(self.unary, -1, self._label_axis),
            "pairwise": dict(zip(self.offsets, self._pairwise)),
            "weights": self._given_weights(),
            "mask": self.live,
            "spacing": self._spacing,
            "label_axis": int(self._label_axis),
        }

    def rows(self, first: int, stop: int) -> Grid:
        """The grid of the rows from `first` up to `stop` alone, without the edges that lead out of them."""
        weights = {}
        for offset, values in self._given_weights().items():
            stop_of_edges = stop - abs(offset[0])  # There is one row fewer of the edges that join two rows.
            weights[offset] = values[first:stop_of_edges] if np.ndim(values) else values
        mask = self.crop(self.site_mask)[first:stop] == 0
        pairwise: dict[Offset, Any] = dict(zip(self.offsets, self._pairwise))
        return Grid(self.unary[first:stop], pairwise, weights=weights, mask=mask, spacing=self._spacing)

    def blank(self, shape: tuple[int, ...], scales: Array) -> Grid:
        """A grid of the same offsets and pairwise cost, with every site dead and every unary cost and weight zero.

        The caller fills those in. The same axes must be longer than 1.
        """
        blank = copy.copy(self)
        blank.shape = shape
        blank.shared = {}
        blank.label_costs = None
        blank.floor = 0.0
        blank._number_sites(mask=None)
        blank.site_mask.fill(-1)
        n_sites = len(blank.site_mask)
        edges = self.field.edges._replace(
            steps=np.array(self.offsets) @ blank.strides,
            scales=scales,
            weights32=np.zeros((len(scales), n_sites), np.float32),
            weights64=np.zeros((len(scales), 0)),
        )
        unary = aligned_zeros((n_sites, self.n_labels))
        blank.field = Field(unary, np.zeros((0, self.n_labels)), edges, self.field.cost, dead=blank.margin - 1)
        return blank

    def crop(self, array: Array) -> Array:
        padded_grid = array[self.margin : -self.margin].reshape(self.padded + array.shape[1:])
        return padded_grid[tuple(slice(size) for size in self.shape)]

    def chains(self) -> tuple[Lines, Schedule]:
        if "chains" not in self.shared:
            sites = self.crop(np.arange(len(self.site_mask), dtype=np.int32))
            directions = [(axis, direction) for direction, axis in enumerate(reversed(self.axes))]
            self.shared["chains"] = grid_lines(sites, directions, self.field)
        return self.shared["chains"]
