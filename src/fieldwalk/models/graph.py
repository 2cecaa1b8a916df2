"""Fields on any graph."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.models.adjacency import N_DEAD_SITES, adjacency_field, list_terms
from fieldwalk.models.chains import Schedule
from fieldwalk.models.checks import real_array
from fieldwalk.models.convex import Convex, check_shifted_edges, shifts_of_edges
from fieldwalk.models.costs import Cost
from fieldwalk.models.edges import borders, check_edges
from fieldwalk.models.model import Model
from fieldwalk.models.neighbours import Weights
from fieldwalk.models.pairwise import NamedCost, Pairwise, check_pairwise, common_table
from fieldwalk.models.paths import Paths, graph_paths
from fieldwalk.models.reduction import Reduced, Signs, reduce_pairwise, reduce_shifts, reduce_tables
from fieldwalk.models.shifted_tables import shifted_form
from fieldwalk.models.sparse_unary import SparseUnary, check_unary_size, unary_argument


class Graph(Model):
    """A Markov random field on any graph.

    The energy is Σ unary[i, xᵢ] + Σ weightᵢⱼ · pairwise(xᵢ, xⱼ), where i is the first site of its edge.

    Parameters
    ----------
    unary : array_like or SparseUnary, of shape (N, L)
        The cost of each label at each site. `inf` forbids a label.
    edges : array_like of shape (E, 2), SciPy sparse matrix or NetworkX graph
        An edge that an array lists twice counts twice. A matrix's values are weights, and a symmetric pair of
        entries counts once. A NetworkX graph's sites are in the order of `G.nodes`, and its "weight" attributes
        are the weights unless `weights` is given.
    pairwise : Potts, Linear, Quadratic, Convex, or array_like of shape (L, L) or (E, L, L)
        The cost of the labels at the two ends of an edge.
    weights : number or array_like of shape (E,), optional
        A weight of zero removes its edge.

    Raises
    ------
    ValueError
        If a shape or an edge is wrong, or a site has a NaN cost or no allowed label.

    See Also
    --------
    Model : The attributes and methods that all models have.

    Examples
    --------
    On this triangle, giving site 2 its own label cuts the edges of weight 2 and 4.

    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> model = fw.Graph(np.zeros((3, 2)), [[0, 1], [1, 2], [0, 2]], fw.Potts(1), weights=[1, 2, 4])
    >>> model.energy([0, 0, 1])
    6.0
    """

    superpixels: Array
    """Each pixel's site. Only a graph from `from_superpixels` has this."""

    def __init__(
        self,
        unary: ArrayLike | SparseUnary,
        edges: Any,
        pairwise: Pairwise | Convex,
        *,
        weights: ArrayLike | None = None,
    ) -> None:
        costs = unary_argument(unary)
        if len(costs.shape) != 2 or not all(costs.shape):
            raise ValueError(f"unary must have shape (sites, labels), with at least one of each, not {costs.shape}")
        n_sites, n_labels = costs.shape
        check_unary_size(costs, n_sites)
        pairs, edge_weights = check_edges(edges, weights, n_sites)
        cost: NamedCost | Convex | Array
        if isinstance(pairwise, Convex):
            cost = replace(pairwise, shifts=shifts_of_edges(pairwise, len(pairs)))
        elif (form := shifted_form(pairwise, len(pairs), n_labels)) and (edge_weights >= 0).all():
            multiples, shifts, power = form
            cost = Convex(1.0, shifts, power)
            edge_weights = edge_weights * multiples
        else:
            cost = check_pairwise(pairwise, n_labels, count=len(pairs))
        self._given = {"edges": pairs, "pairwise": cost, "weights": edge_weights}

        kept = slice(None) if edge_weights.all() else edge_weights != 0
        pairs = pairs[kept]
        edge_weights = edge_weights[kept]
        constant = 0.0
        cost_of_edge: Array | slice
        if isinstance(cost, Convex):
            check_shifted_edges(pairs, edge_weights, cost.shifts[kept], (n_sites,))
            reduced = reduce_shifts(cost, cost.shifts[kept], n_labels)
            cost_of_edge = slice(len(pairs))
        else:
            if isinstance(cost, np.ndarray) and cost.ndim == 3:
                cost, edge_weights, constant = _merge_tables(cost[kept], edge_weights)
            reduced, cost_of_edge = _reduce(cost, edge_weights, n_labels)

        terms = list_terms(n_sites, pairs, edge_weights, reduced, cost_of_edge)
        self.joint_field, self.constant, self.max_cost_range, self.max_edge_range = terms
        self.constant += constant
        self._set_sites(costs)

    @classmethod
    def from_superpixels(
        cls, unary: ArrayLike, segments: ArrayLike, pairwise: Pairwise, *, weights: Weights = None
    ) -> Self:
        """The graph of a superpixel map, whose energy is that of a `Grid` labelled alike within each superpixel.

        Parameters
        ----------
        unary : array_like of shape (*segments.shape, L) or (sites, L)
            Costs for each pixel, which are summed, or for each superpixel.
        segments : array_like of int
            The map, in 1 to 3 dimensions.
        pairwise : Potts, Linear, Quadratic or array_like of shape (L, L)
            The cost of the labels on the two sides of a border.
        weights : optional
            The weights between neighbouring pixels, as for `Grid`. They are summed along each border.

        Returns
        -------
        Graph
            Its sites are the map's distinct values in ascending order, and the lower is an edge's first site. Its
            `superpixels` has each pixel's site, so `labels[graph.superpixels]` paints a result.

        Examples
        --------
        >>> import numpy as np
        >>> import fieldwalk as fw
        >>> segments = [[5, 5, 9], [7, 7, 9]]
        >>> graph = fw.Graph.from_superpixels(np.zeros((2, 3, 2)), segments, fw.Potts(1))
        >>> labels = np.array([0, 1, 1])
        >>> labels[graph.superpixels]
        array([[0, 0, 1],
               [1, 1, 1]])
        >>> graph.energy(labels)
        3.0
        """
        costs = real_array(unary, "unary")
        segment_map = real_array(segments, "segments")
        segment_ids, site_of_pixel = np.unique(segment_map, return_inverse=True)
        if costs.shape[:-1] == segment_map.shape:
            planes = np.moveaxis(costs, -1, 0)
            sums = [np.bincount(site_of_pixel.ravel(), weights=plane.ravel()) for plane in planes]
            costs = np.stack(sums, axis=-1)
        elif costs.shape[:-1] != segment_ids.shape:
            raise ValueError(
                f"unary must be for each of {segment_map.shape} pixels or {len(segment_ids)} superpixels, "
                f"not {costs.shape}"
            )
        pairs, border_weights = borders(site_of_pixel, weights)
        graph = cls(costs, pairs, pairwise, weights=border_weights)
        graph.superpixels = site_of_pixel
        return graph

    @classmethod
    def with_cost_of(cls, model: Model, unary: Array, pairs: Array, weights: Array, tables: Array) -> Self:
        """A graph that uses the kernel cost of `model`. `weights` and `tables` are as `arc_term` gives them."""
        graph = cls.__new__(cls)
        graph.constant = 0.0
        graph.max_cost_range = model.max_cost_range
        graph.max_edge_range = model.max_edge_range
        graph._build_field(unary, pairs, weights, tables, model.field.cost)
        return graph

    def _build_field(self, unary: Array, pairs: Array, weights: Array, tables: Array, cost: Cost) -> None:
        """Set the shape and the field, from edges with kernel weights and oriented tables."""
        self.joint_field = adjacency_field(len(unary), pairs, weights, tables, cost)
        self._set_sites(unary)

    def _set_sites(self, unary: Array | SparseUnary) -> None:
        n_sites, self.n_labels = unary.shape
        self.shape = (n_sites,)
        self.shared = {}
        self.site_mask = np.zeros(n_sites + N_DEAD_SITES, np.int16)
        self.site_mask[n_sites:] = -1
        self._set_unary(unary)

    def arguments(self) -> dict[str, Any]:
        return {"unary": self.listed_unary.given if self.listed_unary else self.unary, **self._given}

    def crop(self, array: Array) -> Array:
        return array[: self.shape[0]]

    def chains(self) -> tuple[Paths, Schedule]:
        if "chains" not in self.shared:
            self.shared["chains"] = graph_paths(self.joint_field, self.site_mask)
        return self.shared["chains"]


def _merge_tables(tables: Array, weights: Array) -> tuple[Array, Array, float]:
    """Replace a table for each edge by one table, if all are multiples of it up to constants.

    Return the table or tables, the edges' weights for them, and the constant that this takes out of the energy.
    """
    if not len(tables):
        return np.zeros(tables.shape[1:]), weights, 0.0
    common = common_table(tables)
    if common is None:
        return tables, weights, 0.0
    table, multiples, floors = common
    return table, weights * multiples, float(weights @ floors)


def _reduce(cost: NamedCost | Array, weights: Array, n_labels: int) -> tuple[Reduced, Array]:
    """The kernel cost for one pairwise cost or for a table on each edge, and each edge's index into its arrays."""
    if isinstance(cost, np.ndarray) and cost.ndim == 3:
        return reduce_tables(cost, negative=weights < 0), np.arange(len(weights))
    signs = Signs(negative=bool((weights < 0).any()), positive=bool((weights > 0).any()))
    return reduce_pairwise([cost], [signs], n_labels), np.zeros(len(weights), np.uint8)
