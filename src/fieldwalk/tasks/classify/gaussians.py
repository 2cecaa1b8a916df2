"""Gaussians through their sufficient statistics, so that densities and sums are products of matrices."""

from functools import cache

import numpy as np

from fieldwalk.compute.aliases import Array

# How far a class's covariance is drawn towards the typical one. Then none can collapse on a repeated or clipped value.
_POOLING = 0.1
# The same for the part that neighbours share. If that were free, a class that is mostly rim would widen without end.
_SMOOTH_POOLING = 0.8
_MIN_SMOOTH_SHARE = 0.01  # Of the noise. It keeps the geometric mean of the smooth parts finite.
_PRIOR_SITES = 2.0  # For each feature: the weight of the typical covariance in a class that has few sites
_MIN_WEIGHT = 1e-9


@cache
def _upper_triangle(size: int) -> tuple[Array, Array]:
    rows, columns = np.triu_indices(size)
    return rows, columns


def outer(first: Array, second: Array) -> Array:
    return first[..., :, None] * second[..., None, :]


def monomials(features: Array) -> Array:
    """1, each feature, and each product of two: a Gaussian's log density is linear in these."""
    n_features, n_sites = features.shape
    rows, columns = _upper_triangle(n_features)
    terms = np.empty((1 + n_features + len(rows), n_sites))
    terms[0] = 1
    terms[1 : 1 + n_features] = features
    for term, row, column in zip(terms[1 + n_features :], rows, columns):
        np.multiply(features[row], features[column], out=term)
    return terms


def moments(sums: Array, n_features: int) -> tuple[Array, Array, Array]:
    """Counts, sums and sums of outer products, from sums of `monomials` along the last axis."""
    rows, columns = _upper_triangle(n_features)
    products = np.empty((*sums.shape[:-1], n_features, n_features))
    products[..., rows, columns] = products[..., columns, rows] = sums[..., 1 + n_features :]
    return sums[..., 0], sums[..., 1 : 1 + n_features], products


def log_density_coefficients(means: Array, covariances: Array) -> Array:
    """Of the `monomials` in log N(z; m, P⁻¹) = ½ log |P| − ½ mᵀPm + (Pm)ᵀz − ½ zᵀPz, less a constant."""
    precisions = np.linalg.inv(covariances)
    linear = np.einsum("cij,cj->ci", precisions, means)
    constant = (np.linalg.slogdet(precisions)[1] - (linear * means).sum(axis=1)) / 2
    rows, columns = _upper_triangle(means.shape[1])
    quadratic = precisions[:, rows, columns] * np.where(rows == columns, -0.5, -1)
    return np.column_stack([constant, linear, quadratic])


def class_moments(sums: Array, step_sums: Array, counts: Array, min_variances: Array) -> tuple[Array, Array]:
    """Means and covariances, from each class's weighted sums of the `monomials` of its values and of its steps.

    A step is the difference between two neighbours over √2, so its covariance is that of the noise. A class keeps its
    own noise. The rest of its covariance is smooth, is largely blur from other classes, and is mostly pooled.
    """
    n_features = len(min_variances)
    floor = np.diag(min_variances)
    counts = np.maximum(counts, _MIN_WEIGHT)
    weights, firsts, products = moments(sums, n_features)
    weights = np.maximum(weights, _MIN_WEIGHT)[:, None]
    means = firsts / weights
    totals = (products - outer(firsts, means)) / weights[..., None] + floor

    # With few neighbours of its own, a class is taken to be all noise.
    pairs, _, step_products = moments(step_sums, n_features)
    noises = (step_products + n_features * totals) / (pairs + n_features)[:, None, None] + floor
    factors = np.linalg.cholesky(noises)
    inverses = np.linalg.inv(factors)
    ratios, axes = np.linalg.eigh(inverses @ totals @ inverses.mT)
    axes = factors @ axes
    noises = _from_axes(axes, ratios.clip(_MIN_WEIGHT, 1))
    smooth = _from_axes(axes, np.maximum(ratios - 1, _MIN_SMOOTH_SHARE))

    covariances = noises + smooth + _SMOOTH_POOLING * (_geometric_mean(smooth, counts) - smooth)
    typical = _geometric_mean(covariances, counts)
    trust = (1 - _POOLING) * counts / (counts + _PRIOR_SITES * n_features)
    return means, typical + trust[:, None, None] * (covariances - typical)


def _from_axes(axes: Array, variances: Array) -> Array:
    return axes * variances[..., None, :] @ axes.mT


def _geometric_mean(covariances: Array, weights: Array) -> Array:
    """The exponential of the mean logarithm, which one very wide class cannot dominate."""
    variances, axes = np.linalg.eigh(covariances)
    logarithms = _from_axes(axes, np.log(np.maximum(variances, _MIN_WEIGHT)))
    log_variances, axes = np.linalg.eigh(np.average(logarithms, axis=0, weights=weights))
    return _from_axes(axes, np.exp(log_variances))
