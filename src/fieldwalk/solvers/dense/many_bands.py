"""Gaussian filtering by position and a guide that has too many bands for a lattice.

A lattice's cost grows as the square of its dimension, and its vertices lose their neighbours. So it is built on the
guide's leading principal components only. The rest of the guide, the residual r, still keeps pixels apart:

    k(i, j) = k_lattice(i, j) exp(−‖rᵢ − rⱼ‖² / 2)

Let sᵢ be rᵢ less its mean over the pixels near i in the lattice. In many dimensions the s of different pixels are
nearly orthogonal, so ‖rᵢ − rⱼ‖² ≈ ‖sᵢ‖² + ‖sⱼ‖² for j ≠ i. With aᵢ = exp(−‖sᵢ‖² / 2), the kernel factorises:

    k(i, j) ≈ aᵢ k_lattice(i, j) aⱼ + [i = j] (1 − aᵢ²)

This is good when the residual is noise. It blends regions that differ only in the residual.
"""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.lanes import WIDTH
from fieldwalk.compute.workers import WorkerPool, pieces
from fieldwalk.solvers.dense.permutohedral import PermutohedralLattice

MAX_COMPONENTS = 12  # A pixel then costs up to 5 kB, and the lattice is already losing accuracy.
MIN_VARIANCE = 0.1  # In squared sigmas. A component with less changes a typical weight by under a tenth.
FITTED_PIXELS = 2**14  # Enough for the leading components of some hundreds of bands.
MAX_FITTED_OFFSET = 100.0  # Sigmas from the median. Outliers are clipped to this, or they would swamp the covariance.
MAX_RESIDUAL = 1e6  # Sigmas. Clipping here keeps float32 sums finite.
VALUES_PER_STEP = 2**18  # NumPy's temporaries stay in the cache, and Python can see Ctrl-C.


def principal_axes(guide: Array, sigma: float, present: Array) -> tuple[Array, Array]:
    """The centre (bands,) of `guide / sigma`, and its leading orthonormal axes (bands, components)."""
    candidates = np.flatnonzero(present)
    if not len(candidates):
        return np.zeros(guide.shape[1]), np.eye(guide.shape[1], 1)
    if len(candidates) > FITTED_PIXELS:  # A regular stride could fall on the same few columns in every row.
        candidates = np.random.default_rng(0).choice(candidates, FITTED_PIXELS)
    sample = guide[candidates] / np.float64(sigma)
    centre = np.median(sample, axis=0)
    offsets = np.clip(sample - centre, -MAX_FITTED_OFFSET, MAX_FITTED_OFFSET)
    offsets -= offsets.mean(axis=0)
    variances, axes = np.linalg.eigh(offsets.T @ offsets / len(offsets))
    components = np.clip(np.count_nonzero(variances > MIN_VARIANCE), 1, MAX_COMPONENTS)
    return centre, axes[:, -components:][:, ::-1].copy()


class ManyBandFilter:
    """The Gaussian filter over `positions` (axes, pixels), in sigmas, and `guide` (pixels, bands) over `sigma`.

    A pixel whose position or guide is not finite takes no part.
    """

    def __init__(
        self, positions: Array, guide: Array, sigma: float, pool: WorkerPool, reserved_bytes: float = 0
    ) -> None:
        pixels, bands = guide.shape
        steps = pieces(pixels, max(1, VALUES_PER_STEP // bands))
        present = np.asarray(np.isfinite(positions).all(axis=0))
        for step in steps:
            present[step] &= np.isfinite(guide[step]).all(axis=1)
        centre, axes = principal_axes(guide, sigma, present)

        def centred(rows: slice, columns: slice) -> Array:
            return np.where(present[rows, None], guide[rows, columns] / np.float64(sigma) - centre[columns], 0)

        features = np.empty((len(positions) + axes.shape[1], pixels))
        features[: len(positions)] = np.where(present, positions, np.nan)
        components = features[len(positions) :].T
        for step in steps:
            components[step] = centred(step, slice(None)) @ axes
        self._lattice = PermutohedralLattice(features.T, pool, reserved_bytes + self.workspace_bytes(pixels))

        squared_norms = np.zeros(pixels, np.float32)
        if axes.shape[1] < bands:
            degrees = self._lattice.filter(np.ones((pixels, 1), np.float32))
            degrees[~present] = 1
            for group in pieces(bands, WIDTH):
                residual = np.empty((pixels, group.stop - group.start), np.float32)
                for step in pieces(pixels, VALUES_PER_STEP // WIDTH):
                    explained = components[step] @ axes[group].T
                    residual[step] = np.clip(centred(step, group) - explained, -MAX_RESIDUAL, MAX_RESIDUAL)
                local_mean = self._lattice.filter(residual)
                local_mean /= degrees
                residual -= local_mean
                squared_norms += np.einsum("ij,ij->i", residual, residual)
        self._attenuation = np.exp(-squared_norms / 2)[:, None]
        self._own_weight = present[:, None] * (1 - self._attenuation**2)

    @staticmethod
    def workspace_bytes(pixels: int) -> int:
        """The memory for sixteen bands of the residual, and their local means."""
        return 2 * 4 * WIDTH * pixels

    def filter_in_place(self, values: Array) -> None:
        """Filter a C-ordered float32 array (pixels, channels)."""
        for group in pieces(values.shape[1], WIDTH):
            channels = values[:, group]
            shared = self._lattice.filter(channels * self._attenuation)
            shared *= self._attenuation
            channels *= self._own_weight
            channels += shared
