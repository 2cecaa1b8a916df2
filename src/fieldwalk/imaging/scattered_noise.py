"""The level of noise among pixels that are too scattered for a fixed stencil.

Across a gap, texture looks like noise, but its differences shrink with distance and those of noise do not. So each
patch of neighbouring pixels is modelled as a plane, a Brownian surface and white noise, with the variogram

    γ(h) = σ² + c h.

The patches share σ², the nugget, and each has its own roughness c. Both are found by restricted maximum likelihood.
"""

import numpy as np

from fieldwalk.compute.aliases import Array

_PATCH = 32  # Pixels. Smaller patches fit between more edges, and tell less of their roughness.
_MAX_PATCHES = 256  # Enough to tell the level to about 2%
_PIXELS_PER_PATCH = 16  # Patches that overlap more would only repeat each other.
_TREND_TERMS = 3  # Of a plane
_RATIOS = np.append(0, np.geomspace(1e-3, 1e4, 30))  # The values of c / σ² that are tried
_LEVELS = np.geomspace(1e-4, 2, 250)  # Those of σ², relative to the median patch's variance
_MAX_BLANK_SHARE = 0.75  # Blank margins say nothing of the noise, unless they are more of the picture than this.


def scattered_noise_levels(places: Array, values: Array, variance_shares: Array) -> Array:
    """The noise's standard deviation in each row of `values`, or NaN if the pixels are too few to tell.

    `places` is (pixels, 2) and `values` is (planes, pixels). Each pixel has its `variance_shares` of the noise's.
    """
    from scipy.spatial import KDTree

    count = len(places)
    if count < _PATCH:
        return np.full(len(values), np.nan)
    centres = np.random.default_rng(0).choice(count, min(count // _PIXELS_PER_PATCH, _MAX_PATCHES), replace=False)
    _, patches = KDTree(places, balanced_tree=False, compact_nodes=False).query(places[centres], _PATCH)
    gains, contrasts = _independent_contrasts(places[patches] - places[centres, None])
    differences = values[:, patches] - values[:, centres, None]  # Exactly 0 in a blank patch
    squares = np.square(np.einsum("vpi,pik->vpk", differences, contrasts))
    squares /= variance_shares[patches].mean(axis=1, keepdims=True)
    return np.sqrt([_nugget(plane, gains) for plane in squares])


def _independent_contrasts(offsets: Array) -> tuple[Array, Array]:
    """For each patch, gains g and orthonormal columns that remove any plane, and whose variances are σ² + c g."""
    trends = np.concatenate([np.ones((*offsets.shape[:2], 1)), offsets], axis=-1)
    basis = np.linalg.qr(trends, mode="complete").Q[..., _TREND_TERMS:]
    distances = np.sqrt(sum(np.square(axis[:, None] - axis[..., None]) for axis in np.moveaxis(offsets, -1, 0)))
    gains, rotations = np.linalg.eigh(basis.transpose(0, 2, 1) @ -distances @ basis)
    return gains, basis @ rotations


def _nugget(squares: Array, gains: Array) -> float:
    """The most likely σ², given each patch's squared contrasts."""
    is_blank = ~squares.any(axis=1)
    if is_blank.mean() > _MAX_BLANK_SHARE:
        return 0.0
    squares = squares[~is_blank]
    spreads = 1 + _RATIOS[:, None, None] * gains[~is_blank]  # (ratios, patches, contrasts)
    log_determinants = np.log(spreads).sum(axis=-1)
    misfits = (squares / spreads).sum(axis=-1)
    variances = _LEVELS * np.median(squares.mean(axis=1))
    # −2 log likelihood = Σ (log v + z² / v), over contrasts z of variance v, at each patch's best ratio
    deviances = [(log_determinants + misfits / variance).min(axis=0).sum() for variance in variances]
    return float(variances[np.argmin(deviances + squares.size * np.log(variances))])
