"""An Ising model's couplings, and the local fields of sixteen replicas, in a layout for each density.

A spin's local field is its bias plus Σ coupling · neighbour, so flipping it changes the energy by −2 · spin · field.
The fields are updated when a spin flips, so a rejected flip costs the same at any degree.
"""

from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fieldwalk.compute.aliases import Array, Buffer, Lanes
from fieldwalk.compute.jit import generic, inline, kernel
from fieldwalk.compute.lanes import WIDTH, absolute, any_lane, lane, lane_numbers
from fieldwalk.compute.masks import lowest_bit, mask_bits
from fieldwalk.compute.memory import aligned_zeros, buffer, gather
from fieldwalk.solvers.binary.spins import Ising
from fieldwalk.solvers.flow.network import index

Couplings: TypeAlias = Any
"""`SparseCouplings`, `DenseCouplings` or `PreciseCouplings`."""

_MIN_DENSE_SHARE = 1 / 5  # Of all pairs. A row takes a sixteenth of the steps, but once for each replica that flips.
_MIN_DENSE_DEGREE = 48
_MAX_UNTESTED_ARCS = 12  # Updating so few neighbours is quicker than a mispredicted test for whether any spin flipped.


class SparseCouplings(NamedTuple):
    """Compressed rows. A vector holds one site's field in all of the replicas."""

    starts: Array
    others: Array
    values: Array
    fields: Array
    """(sites, replicas)"""


class DenseCouplings(NamedTuple):
    """A padded matrix. A vector holds sixteen sites' fields in one replica, so replicas that stay cost nothing."""

    values: Array
    fields: Array
    """(replicas, padded sites)"""


class PreciseCouplings(NamedTuple):
    """`SparseCouplings` in float64, for changes in energy that are small differences between large penalties."""

    starts: Array
    others: Array
    values: Array
    fields: Array
    energy_changes: Array
    """Workspace: one vector of float32."""


class Rows(NamedTuple):
    """Compressed rows in float64."""

    starts: Array
    others: Array
    values: Array


@kernel
def _fill_symmetric(pairs: Array, couplings: Array, matrix: Array) -> None:
    for edge in range(len(pairs)):
        i = index(pairs[edge, 0])
        j = index(pairs[edge, 1])
        matrix[i, j] += couplings[edge]
        matrix[j, i] += couplings[edge]


class CouplingMatrix:
    """The symmetric matrix of couplings. `exact` has it in float64."""

    def __init__(self, ising: Ising) -> None:
        self.n_sites = n_sites = len(ising.biases)
        degree = 2 * len(ising.pairs) / n_sites
        self.is_dense = degree >= max(_MIN_DENSE_SHARE * n_sites, _MIN_DENSE_DEGREE)
        self.exact: Any
        if self.is_dense:
            self.exact = np.zeros((n_sites, n_sites))
            _fill_symmetric(ising.pairs, ising.couplings, self.exact)
            self.square_sums = np.einsum("ij,ij->i", self.exact, self.exact)
        else:
            first, second = ising.pairs.T
            rows = np.concatenate([first, second])
            values = np.concatenate([ising.couplings, ising.couplings])
            self.exact = sparse.csr_array((values, (rows, np.concatenate([second, first]))), shape=(n_sites, n_sites))
            self.square_sums = np.bincount(rows, values**2, n_sites)

    @cached_property
    def rows(self) -> Rows:
        matrix = sparse.csr_array(self.exact)
        return Rows(
            matrix.indptr.astype(np.int32, copy=False), matrix.indices.astype(np.int32, copy=False), matrix.data
        )

    def for_replicas(self, precise: bool) -> tuple[Couplings, Array]:
        """The couplings with fields of their own, and a view of those whose shape is (sites, replicas)."""
        n_sites = self.n_sites
        if precise:
            fields = aligned_zeros((n_sites, WIDTH), np.float64)
            return PreciseCouplings(*self.rows, fields, aligned_zeros(WIDTH)), fields
        if self.is_dense:
            n_vectors = -(-n_sites // WIDTH) | 1  # Odd, so that the replicas' rows fall in different sets of the cache.
            values = aligned_zeros((n_sites, n_vectors * WIDTH))
            values[:, :n_sites] = self.exact
            fields = aligned_zeros((WIDTH, n_vectors * WIDTH))
            return DenseCouplings(values, fields), fields.T[:n_sites]
        starts, others, values = self.rows
        fields = aligned_zeros((n_sites, WIDTH))
        return SparseCouplings(starts, others, values.astype(np.float32), fields), fields


@generic
def _local_fields(couplings: Couplings, site: int) -> Lanes:
    return buffer(couplings.fields, 0)[site]


@_local_fields.register(DenseCouplings)
def _dense_local_fields(couplings: DenseCouplings, site: int) -> Lanes:
    return gather(couplings.fields, site, lane_numbers() * couplings.fields.shape[1])


@inline
def _pair_change(spin: Any, field: Any, partner_spin: Any, partner_field: Any, coupling: Any) -> Any:
    """For lanes or numbers. Each field counts the edge between the two as changing, but it stays as it is."""
    return (spin * field + partner_spin * (partner_field - spin * (coupling + coupling))) * -2.0


@generic
def energy_change(couplings: Couplings, spins: Buffer, site: int, partner: int, coupling: float) -> Lanes:
    """That of flipping a site and its partner, which may be itself."""
    fields = _local_fields(couplings, site)
    if partner == site:
        return spins[site] * fields * -2.0
    return _pair_change(spins[site], fields, spins[partner], _local_fields(couplings, partner), coupling)


@energy_change.register(PreciseCouplings)
def _precise_energy_change(
    couplings: PreciseCouplings, spins: Buffer, site: int, partner: int, coupling: float
) -> Lanes:
    fields = couplings.fields
    own_spins = spins[site]
    partner_spins = spins[partner] * np.float32(partner != site)
    for k in range(WIDTH):
        couplings.energy_changes[k] = _pair_change(
            lane(own_spins, k), fields[site, k], lane(partner_spins, k), fields[partner, k], coupling
        )
    return buffer(couplings.energy_changes, 0)[0]


@generic
def update_fields(couplings: Couplings, site: int, changes: Lanes) -> None:
    """Account for `changes` to a site's spins."""
    first = index(couplings.starts[site])
    stop = index(couplings.starts[site + 1])
    if stop - first <= _MAX_UNTESTED_ARCS or any_lane(absolute(changes) > 0.0):
        fields = buffer(couplings.fields, 0)
        for arc in range(first, stop):
            other = index(couplings.others[index(arc)])
            fields[other] = fields[other] + changes * couplings.values[index(arc)]


@update_fields.register(DenseCouplings)
def _update_dense_fields(couplings: DenseCouplings, site: int, changes: Lanes) -> None:
    row_length = couplings.fields.shape[1]
    row = buffer(couplings.values, site * row_length)
    flipped = mask_bits(absolute(changes) > 0.0)
    while flipped:
        replica = lowest_bit(flipped)
        flipped &= flipped - 1
        change = lane(changes, replica)
        fields = buffer(couplings.fields, replica * row_length)
        for k in range(row_length // WIDTH):
            fields[k] = fields[k] + row[k] * change


@update_fields.register(PreciseCouplings)
def _update_precise_fields(couplings: PreciseCouplings, site: int, changes: Lanes) -> None:
    if any_lane(absolute(changes) > 0.0):
        for arc in range(couplings.starts[site], couplings.starts[site + 1]):
            other = index(couplings.others[index(arc)])
            value = couplings.values[index(arc)]
            for k in range(WIDTH):
                couplings.fields[other, k] += lane(changes, k) * value


@generic
def choose_partner(couplings: Couplings, site: int, position: float) -> tuple[int, np.float32]:
    """The neighbour at a `position` from 0 to 1 among a site's, and their coupling. With none, it is the site."""
    first = couplings.starts[site]
    degree = couplings.starts[site + 1] - first
    if degree == 0:
        return site, np.float32(0)
    arc = index(first + int(position * degree))
    return index(couplings.others[arc]), couplings.values[arc]


@choose_partner.register(DenseCouplings)
def _choose_dense_partner(couplings: DenseCouplings, site: int, position: float) -> tuple[int, np.float32]:
    partner = index(int(position * len(couplings.values)))
    return partner, couplings.values[site, partner]
