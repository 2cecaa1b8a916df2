"""An Ising model's couplings, and the local fields of sixteen replicas, in a layout for each density.

A spin's local field is its bias plus Σ coupling · neighbour, so flipping it changes the energy by −2 · spin · field.
The fields are updated when a spin flips, so a rejected flip costs the same at any degree.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fieldwalk.compute.aliases import Array, Lanes
from fieldwalk.compute.jit import generic
from fieldwalk.compute.lanes import WIDTH, absolute, any_lane, lane, lane_numbers
from fieldwalk.compute.masks import lowest_bit, mask_bits
from fieldwalk.compute.memory import aligned_zeros, buffer, gather
from fieldwalk.solvers.binary.spins import Ising
from fieldwalk.solvers.flow.network import index

Couplings: TypeAlias = Any
"""`SparseCouplings` or `DenseCouplings`."""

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


class CouplingMatrix:
    """The symmetric matrix of couplings: `exact` in float64, and in float32 for kernels."""

    def __init__(self, ising: Ising) -> None:
        self.n_sites = n_sites = len(ising.biases)
        degree = 2 * len(ising.pairs) / n_sites
        self.is_dense = degree >= max(_MIN_DENSE_SHARE * n_sites, _MIN_DENSE_DEGREE)
        first, second = ising.pairs.T
        self.exact: Any
        if self.is_dense:
            upper = sparse.coo_array((ising.couplings, (first, second)), shape=(n_sites, n_sites)).toarray()
            self.exact = upper + upper.T
            n_vectors = -(-n_sites // WIDTH) | 1  # Odd, so that the replicas' rows fall in different sets of the cache.
            self._values = aligned_zeros((n_sites, n_vectors * WIDTH))
            self._values[:, :n_sites] = self.exact
            self.square_sums = np.einsum("ij,ij->i", self.exact, self.exact)
        else:
            rows = np.concatenate([first, second])
            values = np.concatenate([ising.couplings, ising.couplings])
            self.exact = sparse.csr_array((values, (rows, np.concatenate([second, first]))), shape=(n_sites, n_sites))
            self._values = self.exact.data.astype(np.float32)
            self.square_sums = np.bincount(rows, values**2, n_sites)

    def for_replicas(self) -> tuple[Couplings, Array]:
        """The couplings with fields of their own, and a view of those whose shape is (sites, replicas)."""
        if self.is_dense:
            fields = aligned_zeros((WIDTH, self._values.shape[1]))
            return DenseCouplings(self._values, fields), fields.T[: self.n_sites]
        fields = aligned_zeros((self.n_sites, WIDTH))
        starts = self.exact.indptr.astype(np.int32, copy=False)
        return SparseCouplings(starts, self.exact.indices.astype(np.int32, copy=False), self._values, fields), fields


@generic
def local_fields(couplings: Couplings, site: int) -> Lanes:
    return buffer(couplings.fields, 0)[site]


@local_fields.register(DenseCouplings)
def _dense_local_fields(couplings: DenseCouplings, site: int) -> Lanes:
    return gather(couplings.fields, site, lane_numbers() * couplings.fields.shape[1])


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
