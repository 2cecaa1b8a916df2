"""Fields on the pixels of an image, the voxels of a volume or the points of a line.

A grid is stored as a `lattice` if it can be. One with periodic axes, longer offsets or shifts lists its edges instead,
as a graph does, by `grid_edges`.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.memory import aligned_zeros
from fieldwalk.models.adjacency import N_DEAD_SITES
from fieldwalk.models.chains import Chains, Schedule
from fieldwalk.models.checks import real_array
from fieldwalk.models.contrast import Offset
from fieldwalk.models.convex import Convex
from fieldwalk.models.field import Lattice, joint_field
from fieldwalk.models.grid_edges import list_grid_terms, listed_arguments
from fieldwalk.models.lattice import Padding, lattice_padding, lattice_terms, stored_weights, terms_by_direction
from fieldwalk.models.lines import grid_lines
from fieldwalk.models.model import Model
from fieldwalk.models.neighbours import OffsetTerm, Weights, listed_offsets, offset_terms, periodic_axes
from fieldwalk.models.pairwise import Pairwise
from fieldwalk.models.paths import graph_paths
from fieldwalk.models.sparse_unary import SparseUnary, check_unary_size, unary_argument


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
        Give each in one direction only. One that points backward in C order stands for its reverse.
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

    _padding: Padding | None = None  # None if the grid lists its edges
    _edge_arguments: dict[str, Any]  # A lattice's leave out its weights, which its field holds.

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
        wrapping_axes = periodic_axes(periodic, ndim)
        self._spacing = None if spacing is None else np.array(real_array(spacing, "spacing"), float)
        given_offsets = None if offsets is None else listed_offsets(offsets, ndim, connectivity)
        reaches_further = given_offsets is not None and abs(np.array(given_offsets)).max() > 1
        lists_edges = wrapping_axes or reaches_further or isinstance(pairwise, Convex)
        n_sites = prod(self.shape) + N_DEAD_SITES if lists_edges else self._pad().n_sites
        check_unary_size(costs, n_sites)
        self._mark_sites(n_sites, mask)

        terms = offset_terms(
            pairwise,
            weights,
            live=self.live,
            n_labels=self.n_labels,
            connectivity=connectivity,
            offsets=given_offsets,
            periodic=wrapping_axes,
            spacing=self._spacing,
            contrast_dtype=np.float32 if isinstance(costs, np.ndarray) and costs.dtype == np.float32 else float,
        )
        if self._padding:
            self._build_lattice(terms_by_direction(terms, self._padding), self._padding)
        else:
            self._list_edges(terms, wrapping_axes)
        self._set_unary(costs)

    def _build_lattice(self, terms: dict[Offset, OffsetTerm], padding: Padding) -> None:
        built, weights = lattice_terms(terms, padding, self.live, self.n_labels)
        self.joint_field, self.constant, self.max_cost_range, self.max_edge_range = built
        self.offsets = list(terms)
        self._edge_arguments = {"pairwise": {offset: term.pairwise for offset, term in terms.items()}}
        self._uniform_weights = weights

    def _list_edges(self, terms: dict[Offset, OffsetTerm], periodic: Sequence[int]) -> None:
        listed = list_grid_terms(terms, self.live, periodic, self.n_labels)
        self.joint_field, self.constant, self.max_cost_range, self.max_edge_range = listed
        self.offsets = list(terms)
        self._edge_arguments = listed_arguments(terms, periodic, len(self.shape))

    def _labels_last(self, unary: Array | SparseUnary) -> Array | SparseUnary:
        if not isinstance(unary, SparseUnary):
            return np.moveaxis(unary, self._label_axis, -1)
        if self._label_axis not in (-1, len(unary.shape) - 1):
            raise ValueError(f"a SparseUnary has its labels last, so label_axis cannot be {self._label_axis}")
        return unary

    def _pad(self) -> Padding:
        """Lay the grid out as a lattice."""
        self._padding = lattice_padding(self.shape)
        _, self.axes, self.padded, self.strides, self.margin = self._padding
        return self._padding

    def _mark_sites(self, n_sites: int, mask: ArrayLike | None) -> None:
        self.site_mask = np.full(n_sites, -1, np.int16)
        live = real_array(True if mask is None else mask, "mask")
        if mask is not None and live.shape != self.shape:
            raise ValueError(f"mask must have shape {self.shape}, not {live.shape}")
        np.copyto(self.crop(self.site_mask), 0, where=live != 0)

    def _lattice_weights(self) -> dict[Offset, Any]:
        """The weights along each offset, in the form that the constructor takes."""
        assert self._padding
        return self._uniform_weights or stored_weights(self.joint_field.edges, self.offsets, self._padding)

    def arguments(self) -> dict[str, Any]:
        edges = self._edge_arguments | ({"weights": self._lattice_weights()} if self._padding else {})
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
        for offset, values in self._lattice_weights().items():
            stop_of_edges = stop - abs(offset[0])  # There is one row fewer of the edges that join two rows.
            weights[offset] = values[first:stop_of_edges] if np.ndim(values) else values
        mask = self.crop(self.site_mask)[first:stop] == 0
        pairwise = self._edge_arguments["pairwise"]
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
        blank._mark_sites(blank._pad().n_sites, mask=None)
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
        if self._padding:
            return self._padding.crop(array)
        return array[: prod(self.shape)].reshape(self.shape + array.shape[1:])

    def chains(self) -> tuple[Chains, Schedule]:
        if "chains" not in self.shared:
            self.shared["chains"] = self._lines() if self._padding else graph_paths(self.joint_field, self.site_mask)
        return self.shared["chains"]

    def _lines(self) -> tuple[Chains, Schedule]:
        sites = self.crop(np.arange(len(self.site_mask), dtype=np.int32))
        directions = [(axis, direction) for direction, axis in enumerate(reversed(self.axes))]
        return grid_lines(sites, directions, self.field)


def is_lattice(model: Model) -> TypeGuard[Grid]:
    """Whether a model is a grid with the layout of a lattice, and not one that lists its edges."""
    return isinstance(model.joint_field.edges, Lattice)
