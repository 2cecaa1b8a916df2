"""The edges of a grid as a *lattice*, in which a step along an offset adds the same number to any site's.

Sites are numbered in C order over a padded grid. A dead site follows each line, a dead line follows each sheet, and
there is a dead margin at both ends. So a step along any offset from a live site lands on its true neighbour or on a
dead site, and never wraps round or leaves the array. A 2 × 3 grid is stored like this, with a dot for a dead site::

    margin  a b c ·  d e f ·  margin
"""

from math import inf, prod
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.memory import QUAD
from fieldwalk.models.adjacency import EdgeTerms
from fieldwalk.models.contrast import Offset, edge_ends
from fieldwalk.models.field import Lattice, joint_field
from fieldwalk.models.neighbours import OffsetTerm, axis_offsets
from fieldwalk.models.pairwise import Potts
from fieldwalk.models.reduction import Signs, reduce_pairwise
from fieldwalk.models.unary import fits_float32


class Padding(NamedTuple):
    """Where a grid's sites are among the field's. `Grid` describes each of these."""

    shape: tuple[int, ...]
    axes: list[int]
    padded: tuple[int, ...]
    strides: list[int]
    margin: int

    @property
    def n_sites(self) -> int:
        """The number of the field's sites, dead ones included."""
        return prod(self.padded) + 2 * self.margin

    def crop(self, array: Array) -> Array:
        padded_grid = array[self.margin : -self.margin].reshape(self.padded + array.shape[1:])
        return padded_grid[tuple(slice(size) for size in self.shape)]


def lattice_padding(shape: tuple[int, ...]) -> Padding:
    ndim = len(shape)
    axes = [axis for axis in range(ndim) if shape[axis] > 1] or [ndim - 1]
    padded_axes = axes[1:]  # The margins pad the first.
    padded = tuple(size + 1 if axis in padded_axes else size for axis, size in enumerate(shape))
    strides = [prod(padded[axis + 1 :]) for axis in range(ndim)]
    longest_step = sum(strides[axis] for axis in axes)
    return Padding(shape, axes, padded, strides, longest_step + QUAD)  # A read of a site's costs may overrun by a quad.


def terms_by_direction(terms: dict[Offset, OffsetTerm], padding: Padding) -> dict[Offset, OffsetTerm]:
    """The terms in the order of the lattice's directions, without offsets along which the grid is too thin."""
    with_edges = {offset: term for offset, term in terms.items() if (np.abs(offset) < padding.shape).all()}

    # Chains run along every axis, so an axis with no term gets a weightless one. It borrows another's cost, so
    # that it does not stand in the way of a fast kernel cost.
    borrowed_cost = next((term.pairwise for term in with_edges.values()), Potts(0))
    weightless = OffsetTerm(borrowed_cost, weights=np.zeros(()), length=1.0)
    along_axes = {axis_offsets(len(padding.shape))[axis]: weightless for axis in reversed(padding.axes)}
    return along_axes | with_edges  # The order is that of the left side, and the values are those of the right.


def lattice_terms(
    terms: dict[Offset, OffsetTerm], padding: Padding, live: Array, n_labels: int
) -> tuple[EdgeTerms, dict[Offset, float] | None]:
    """The terms of a lattice whose directions are those of `terms`, and each one's weight if none has several."""
    lengths = np.array([term.length for term in terms.values()])
    min_weights = np.array([term.weights.min() for term in terms.values()], float)
    max_weights = np.array([term.weights.max() for term in terms.values()], float)

    signs = [Signs(negative=low < 0, positive=high > 0) for low, high in zip(min_weights, max_weights)]
    reduced = reduce_pairwise([term.pairwise for term in terms.values()], signs, n_labels)  # type: ignore[misc]
    scales = reduced.scales / lengths
    finite_edge_ranges = abs(scales) * np.maximum(max_weights, -min_weights) * reduced.ranges

    # If each offset has one weight for all of its edges, that goes into its scale, and no arrays are stored.
    is_uniform = (min_weights == max_weights).all()
    no_weights = np.zeros((len(terms), 0))
    stored = no_weights if is_uniform else _weights_at_first_sites(terms, padding)
    edges = Lattice(
        steps=np.array(list(terms)) @ padding.strides,
        tables=reduced.tables,
        scales=scales * min_weights if is_uniform else scales,
        weights32=stored.astype(np.float32, copy=False),
        weights64=stored if stored.dtype == np.float64 else no_weights,
    )
    built = EdgeTerms(
        joint_field=joint_field(edges, reduced.cost, dead=padding.margin - 1),
        constant=_sum_of_floors(terms, reduced.floors / lengths, live),
        max_cost_range=float(np.where(reduced.forbids, inf, reduced.ranges).max()),
        max_edge_range=float(np.where(reduced.forbids & (max_weights > 0), inf, finite_edge_ranges).max()),
    )
    return built, dict(zip(terms, min_weights.tolist())) if is_uniform else None


def _sum_of_floors(terms: dict[Offset, OffsetTerm], floors: Array, live: Array) -> float:
    """Σ weight · floor over the live edges, where `floors` has the constant taken out of each offset's cost."""
    total = 0.0
    for (offset, term), floor in zip(terms.items(), floors):
        if floor:
            first, second = edge_ends(offset)
            live_weights = term.weights * (live[first] & live[second])
            total += float(floor * live_weights.sum(dtype=float))
    return total


def _weights_at_first_sites(terms: dict[Offset, OffsetTerm], padding: Padding) -> Array:
    """(offsets, sites): each edge's weight at its first site, in float32 if that is exact."""
    dtype = np.float32 if all(fits_float32(term.weights) for term in terms.values()) else np.float64
    stored = np.zeros((len(terms), padding.n_sites), dtype)
    for row, (offset, term) in zip(stored, terms.items()):
        first, _ = edge_ends(offset)
        padding.crop(row)[first] = term.weights
    return stored


def stored_weights(edges: Lattice, offsets: list[Offset], padding: Padding) -> dict[Offset, Array]:
    """The weights of a lattice that stores one for each edge, as `Grid` takes them."""
    stored = edges.weights64 if edges.weights64.size else edges.weights32
    return {offset: padding.crop(row)[edge_ends(offset)[0]] for row, offset in zip(stored, offsets)}
