"""The edge weights that a guide image gives `smooth`, from sums that add over the tiles of a raster."""

import numpy as np

from fieldwalk.compute.memory import Array
from fieldwalk.tasks.labelling import edge_aware

_LEAST_WEIGHT = 0.1  # Of an edge across a sharp change


def guide_moments(bands: Array, live: Array) -> Array:
    """For each band, from a sample: a count, a sum and a sum of squares; and a count and a sum of squared steps."""
    if bands.shape[:-1] != live.shape:
        raise ValueError(f"guide must have shape {live.shape}, bands apart, not {bands.shape[:-1]}")
    listed, known = bands.reshape(-1, bands.shape[-1]), (live & np.isfinite(bands).all(axis=-1)).ravel()
    sites, sums = np.flatnonzero(known), np.zeros((5, bands.shape[-1]))
    some = np.sort(np.random.default_rng(0).choice(sites, 200_000)) if len(sites) > 200_000 else sites
    values = listed[some].astype(float)
    sums[0], sums[1], sums[2] = len(some), values.sum(axis=0), np.square(values).sum(axis=0)
    for axis, size in enumerate(live.shape):
        step = live[(0,) * (axis + 1)].size
        paired = (some // step % size < size - 1) & known.take(some + step, mode="clip")
        sums[3] += paired.sum()
        sums[4] += np.square(listed[some[paired] + step] - values[paired]).sum(axis=0)
    return sums * len(sites) / max(len(some), 1)


def guide_scales(moments: Array) -> Array:
    """What to divide each band by. Bands may be in different units, so each counts relative to its own spread."""
    count, total, squares, pairs, steps = moments
    variances = squares / count.clip(1) - np.square(total / count.clip(1))
    variances = np.where(variances > 1e-14 * squares / count.clip(1), variances, 1)
    return np.sqrt(variances * ((steps / variances / pairs.clip(1)).sum() or 1)).astype(np.float32)


def guide_weights(bands: Array, live: Array, scales: Array) -> list[Array]:
    return edge_aware(bands / scales, live & np.isfinite(bands).all(axis=-1), _LEAST_WEIGHT, mean_square=1.0)
