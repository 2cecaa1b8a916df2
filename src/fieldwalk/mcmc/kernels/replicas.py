"""Metropolis sweeps of sixteen replicas of an Ising model, one in each lane, and crossover between their results.

A sweep offers each site either a flip of its own spin, or a flip together with a random neighbour. The latter keeps a
penalised sum as it is, such as the number of items that are chosen.
"""

from math import log, nan
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array, Buffer, Lanes
from fieldwalk.compute.functions import log2
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import WIDTH, any_lane, floats, ints, lane_sum, maximum, where
from fieldwalk.compute.memory import aligned_zeros, buffer
from fieldwalk.compute.random import STATE_VECTORS, draw_key, scalar_uniform, scramble, seed_streams, uniform
from fieldwalk.mcmc.kernels.couplings import (
    CouplingMatrix,
    Couplings,
    Rows,
    choose_partner,
    energy_change,
    update_fields,
)
from fieldwalk.solvers.flow.network import index

_UNIFORM_BITS = 24  # A uniform number is at least 2⁻²⁴.
_WORD_BITS = 32
_MULTIPLIER = 747796405  # Modulo 2³², with any odd increment, this has the full period.
_INCREMENT = 1013904223
_LN_2 = log(2)
_BLOCK_SITES = 64  # Their random numbers are drawn together.
_VISIT_STRIDE = 4


class _State(NamedTuple):
    spins: Array
    """(sites, replicas), each −1 or 1"""
    best: Array
    """Each replica's lowest state at the end of any sweep."""
    above_best: Array
    """How far each replica's energy is above that state's."""
    order: Array
    """That of a sweep's visits"""
    max_rises: Array
    """Workspace for a block of sites"""
    streams: Array
    stream_words: Array
    """The same memory, as uint64."""


class Sweeps(NamedTuple):
    """What each of some sweeps did, summed over the replicas."""

    rises: Array
    """The energy that uphill moves added."""
    flips: Array


@inline
def _draw_max_rises(streams: Buffer, temperature: float, count: int, max_rises: Buffer) -> None:
    """−T · ln u. Metropolis' rule accepts a change in energy that is below this."""
    # A congruential generator stays in a register, and is good enough for so short a run from a fresh seed.
    words = ints(uniform(streams) * 2.0**_UNIFORM_BITS)
    for k in range(count):
        words = words * _MULTIPLIER + _INCREMENT
        scaled_uniforms = floats((words >> (_WORD_BITS - _UNIFORM_BITS)) | 1)
        max_rises[k] = (_UNIFORM_BITS - log2(scaled_uniforms)) * (_LN_2 * temperature)


@inline
def _flip(couplings: Couplings, spins: Buffer, site: int, accepted: Lanes) -> None:
    changes = where(accepted, spins[site] * -2.0, 0.0)
    spins[site] = spins[site] + changes
    update_fields(couplings, site, changes)


@inline
def _offer_flip(
    couplings: Couplings, spins: Buffer, site: int, partner: int, coupling: np.float32, max_rise: Lanes
) -> Lanes:
    """Flip a site and its partner, which may be itself. Return the change in energy, or NaN where that is refused."""
    delta_energy = energy_change(couplings, spins, site, partner, coupling)
    accepted = delta_energy < max_rise
    _flip(couplings, spins, site, accepted)
    if partner != site:
        _flip(couplings, spins, partner, accepted)
    return where(accepted, delta_energy, nan)


@kernel
def _sweep(
    couplings: Couplings, state: _State, temperatures: Array, in_pairs: Array, key: np.uint64, done: Sweeps
) -> None:
    n_sites = len(state.spins)
    spins = buffer(state.spins, 0)
    best = buffer(state.best, 0)
    above_best = buffer(state.above_best, 0)
    max_rises = buffer(state.max_rises, 0)
    seed_streams(state.stream_words, scramble(key, 0))
    for sweep in range(len(temperatures)):
        is_pair_sweep = in_pairs[sweep]
        partner_key = scramble(key, sweep + 1)
        total_change = floats(0)
        rises = floats(0)
        flips = floats(0)
        for start in range(0, n_sites, _BLOCK_SITES):
            count = min(_BLOCK_SITES, n_sites - start)
            _draw_max_rises(buffer(state.streams, 0), temperatures[sweep], count, max_rises)
            for turn in range(count):
                site = index(state.order[index(start + turn)])
                partner = site
                coupling = np.float32(0)
                if is_pair_sweep:
                    partner, coupling = choose_partner(couplings, site, scalar_uniform(partner_key, site))
                change = _offer_flip(couplings, spins, site, partner, coupling, max_rises[turn])
                accepted = change == change
                total_change += where(accepted, change, 0.0)
                rises += maximum(change, 0.0)
                flips += where(accepted, 1.0, 0.0)
        done.rises[sweep] = lane_sum(rises)
        done.flips[sweep] = lane_sum(flips) * (1 + is_pair_sweep)

        excess = above_best[0] + total_change
        above_best[0] = maximum(excess, 0.0)
        if any_lane(excess < 0.0):
            for site in range(n_sites):
                best[site] = where(excess < 0.0, spins[site], best[site])


class Replicas:
    """Sixteen independent chains. They work in float32 unless `precise`. `refresh` them after cooling far."""

    def __init__(
        self, biases: Array, matrix: CouplingMatrix, random: np.random.Generator, precise: bool = False
    ) -> None:
        self._biases = biases[:, None]
        self._matrix = matrix
        self._random = random
        self._couplings, self._fields = matrix.for_replicas(precise)
        self.spins = aligned_zeros((len(biases), WIDTH))
        self.best = aligned_zeros((len(biases), WIDTH))
        streams = aligned_zeros((STATE_VECTORS, WIDTH))
        # Consecutive sites are often neighbours, and a visit to one would have to wait for the other's flips.
        sites = np.arange(len(biases))
        self._state = _State(
            spins=self.spins,
            best=self.best,
            above_best=aligned_zeros(WIDTH),
            order=np.lexsort((sites % _VISIT_STRIDE, sites // _BLOCK_SITES)).astype(np.int32),
            max_rises=aligned_zeros((_BLOCK_SITES, WIDTH)),
            streams=streams,
            stream_words=streams.view(np.uint64).ravel(),
        )

    def start(self, spins: Array | None = None) -> None:
        """Begin again from `spins`, or at random."""
        self.spins[:] = (
            2 * self._random.integers(2, size=self.spins.shape, dtype=np.int8) - 1 if spins is None else spins
        )
        self._fields[:] = self.exact_fields(self.spins)
        self.best[:] = self.spins
        self._state.above_best[:] = 0

    def refresh(self) -> None:
        """Remove the rounding that updates have left in the fields and the energies."""
        fields = self.exact_fields(self.spins)
        self._fields[:] = fields
        self._state.above_best[:] = self._energies(self.spins, fields) - self.energies(self.best)

    def advance(self, temperatures: Array, in_pairs: Array) -> Sweeps:
        """Make a sweep at each temperature. Those for which `in_pairs` is True flip two spins at a time."""
        done = Sweeps(np.empty(len(temperatures)), np.empty(len(temperatures)))
        _sweep(self._couplings, self._state, temperatures, in_pairs, draw_key(self._random), done)
        return done

    def energies(self, spins: Array) -> Array:
        """The energy of each column, in float64."""
        return self._energies(spins, self.exact_fields(spins))

    def _energies(self, spins: Array, fields: Array) -> Array:
        return np.einsum("ir,ir->r", fields + self._biases, spins) / 2

    def exact_fields(self, spins: Array) -> Array:
        """The local fields of each column, in float64."""
        return self._matrix.exact @ spins.astype(float) + self._biases


@kernel
def cross_over(couplings: Rows, biases: Array, spins: Array, other: Array, piece: Array, seen: Array) -> None:
    """Flip each connected piece in which `spins` equals `other`, or is its opposite, if that lowers the energy.

    Both kinds of piece count because a replica's mirror image is often as good. `piece` and `seen` are workspace.
    """
    for site in range(len(spins)):
        seen[site] = False
    for start in range(len(spins)):
        if seen[start]:
            continue
        # A flip changes `other` too, so that it moves no border between pieces.
        overlap = spins[start] * other[start]
        piece[0] = start
        seen[start] = True
        size = 1
        head = 0
        delta_energy = 0.0
        while head < size:
            site = piece[head]
            head += 1
            outside_field = biases[site]
            for arc in range(couplings.starts[site], couplings.starts[site + 1]):
                neighbour = couplings.others[arc]
                if spins[neighbour] * other[neighbour] != overlap:
                    outside_field += couplings.values[arc] * spins[neighbour]
                elif not seen[neighbour]:
                    seen[neighbour] = True
                    piece[size] = neighbour
                    size += 1
            delta_energy -= 2 * spins[site] * outside_field
        if delta_energy < 0:
            for site in piece[:size]:
                spins[site] = -spins[site]
                other[site] = -other[site]
