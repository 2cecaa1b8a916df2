"""Rasters whose regions are known, and how pure other regions are."""

import numpy as np
from scipy import ndimage, sparse, spatial


def cells(shape, count, seed=0):
    """A map of Voronoi cells."""
    centres = np.random.default_rng(seed).random((count, len(shape))) * shape
    return spatial.KDTree(centres).query(np.indices(shape).reshape(len(shape), -1).T)[1].reshape(shape)


def noise(shape, bands, blur=0.0, seed=0):
    """Gaussian, of variance 1, and correlated over `blur` pixels."""
    values = np.random.default_rng(seed).standard_normal((*shape, bands), np.float32)
    values = ndimage.gaussian_filter(values, [blur] * len(shape) + [0], mode="wrap")
    return values / values.std()


def mosaic(truth, bands, contrast, blur=0.0, seed=0):
    """A mean for each region, whose standard deviation in each band is `contrast` times the noise's."""
    means = np.random.default_rng(seed + 1).normal(0, contrast, (truth.max() + 1, bands)).astype(np.float32)
    return means[truth] + noise(truth.shape, bands, blur, seed)


def purity(labels, truth):
    """The share of pixels whose region's commonest true label is their own. −1 is not scored."""
    scored = (truth >= 0) & (labels >= 0)
    counts = sparse.csr_array((np.ones(scored.sum()), (labels[scored], truth[scored])))
    return counts.max(axis=1).sum() / scored.sum()
