"""A random walk on a grid: where it ends, and how long it takes (Grady, PAMI 2006).

Both are solutions of (D − W) x = b, where W holds the edges' conductances and D their sums at each site. It is solved
by conjugate gradients, preconditioned by a modified incomplete Cholesky factor (Gustafsson, BIT 1978).
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import dia_array
from scipy.sparse.linalg import LinearOperator, cg

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.tasks.cutout.lattice import Lattice

_TOLERANCE = 3e-3  # Of the residual, relative to b
_MAX_ITERATIONS = 150  # About 30 are usual.
_COMPENSATION = 0.97  # The share of the dropped fill that goes to the diagonal. At 1 a pivot can vanish.
_MIN_PIVOT = 0.02  # Relative to the diagonal
_NORMAL = np.float32(1e-20)  # Keeps values that decay along a scan from becoming subnormal, which is slow.


@kernel
def _factorise(diagonal: Array, couplings: Array, strides: Array, inverse_pivots: Array) -> None:
    for site in range(strides[0], len(diagonal) - strides[0]):
        pivot = diagonal[site]
        for axis in range(3):
            earlier = site - strides[axis]
            coupling = couplings[axis, earlier]
            fill = couplings[0, earlier] + couplings[1, earlier] + couplings[2, earlier] - coupling
            pivot -= coupling * inverse_pivots[earlier] * (coupling + _COMPENSATION * fill)
        inverse_pivots[site] = 1 / max(pivot, _MIN_PIVOT * diagonal[site])


@kernel
def _substitute(couplings: Array, strides: Array, inverse_pivots: Array, residual: Array, out: Array) -> None:
    """Solve with the factor and then its transpose. Each site waits for the last in one product and one sum only."""
    plane = strides[0]
    row = strides[1]
    previous = np.float32(0)
    for site in range(plane, len(out) - plane):
        known = residual[site] + _NORMAL
        known += couplings[0, site - plane] * out[site - plane] + couplings[1, site - row] * out[site - row]
        previous = inverse_pivots[site] * known + (inverse_pivots[site] * couplings[2, site - 1]) * previous
        out[site] = previous
    for site in range(len(out) - plane - 1, plane - 1, -1):
        known = couplings[0, site] * out[site + plane] + couplings[1, site] * out[site + row]
        previous = out[site] + inverse_pivots[site] * known + (inverse_pivots[site] * couplings[2, site]) * previous
        out[site] = previous


class Walk:
    """A walk along edges with given `conductances`, which ends at an `absorbing` site or by a site's `leaks`."""

    def __init__(self, conductances: Sequence[Array], absorbing: Array, leaks: Array) -> None:
        self._lattice = lattice = Lattice.of(conductances, absent=0)
        self._free = lattice.flat(~absorbing)
        self._degrees = self._neighbour_sums(np.ones(absorbing.shape, np.float32))
        diagonal = np.where(self._free, lattice.flat(self._degrees + leaks), np.float32(1))
        both_free = [self._free & np.roll(self._free, -stride) for stride in lattice.strides]
        self._couplings = lattice.edges * both_free

        bands = {0: diagonal}
        for coupling, stride in zip(self._couplings, lattice.strides):
            if coupling.any():
                bands[-stride] = -coupling
                bands[stride] = -np.roll(coupling, stride)
        self._matrix = dia_array((np.array([*bands.values()]), [*bands]), shape=(len(diagonal),) * 2)
        self._inverse_pivots = np.zeros_like(diagonal)
        _factorise(diagonal, self._couplings, lattice.strides, self._inverse_pivots)

    def ending_at(self, targets: Array, leaks: Array | float = 0) -> Array:
        """The probability, from each site, of ending at one of the absorbing `targets` or by the given `leaks`."""
        inflow = self._neighbour_sums(targets.astype(np.float32)) + leaks
        return (self._solve(inflow) + targets).clip(0, 1)

    def steps(self) -> Array:
        """The expected number of steps along edges, from each site, before the end."""
        return self._solve(self._degrees).clip(min=0)

    def _neighbour_sums(self, values: Array) -> Array:
        """W · `values`."""
        flat = self._lattice.flat(values)
        sums = np.zeros_like(flat)
        for conductances, stride in zip(self._lattice.edges, self._lattice.strides):
            sums[:-stride] += conductances[:-stride] * flat[stride:]
            sums[stride:] += conductances[:-stride] * flat[:-stride]
        return self._lattice.shaped(sums)

    def _solve(self, inflow: Array) -> Array:
        def precondition(residual: Array) -> Array:
            out = np.zeros_like(residual)
            _substitute(self._couplings, self._lattice.strides, self._inverse_pivots, residual, out)
            return out

        right_side = self._lattice.flat(inflow.astype(np.float32)) * self._free
        preconditioner = LinearOperator(self._matrix.shape, precondition, dtype=np.float32)
        solution, _ = cg(self._matrix, right_side, rtol=_TOLERANCE, maxiter=_MAX_ITERATIONS, M=preconditioner)
        return self._lattice.shaped(solution * self._free)
