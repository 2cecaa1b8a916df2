"""Models of each class's colours, as smoothed histograms over the image's principal components."""

from math import prod

import numpy as np
from scipy.ndimage import gaussian_filter

from fieldwalk.compute.aliases import Array

# The bins along each component, by the number of components. More tell closer colours apart, and need more marks.
_HISTOGRAM_SHAPES = {1: (48,), 2: (24, 20), 3: (20, 14, 12)}
_SAMPLED_PIXELS = 20_000  # About how many the components and their ranges are found from
_MIN_RELATIVE_VARIANCE = 1e-6  # A component with less than this share of the first's is only rounding error.
_RANGE_QUANTILES = [0.001, 0.999]  # The bins cover these, so that a few extreme pixels do not widen them.
_MAX_STRETCH = 6  # Faint components are stretched no more than this, or their noise would pass for colour.
_IMAGE_BLUR = 1.0  # Of the whole image's histogram, in bins
_TINY = 1e-12


class ColourBins:
    """An image's valid pixels, sorted into the bins of a histogram over up to three principal components of colour."""

    def __init__(self, picture: Array, valid: Array) -> None:
        pixels = picture.reshape(-1, picture.shape[-1])
        self._no_data = np.flatnonzero(~valid)
        present = pixels[valid.ravel()] if len(self._no_data) else pixels
        stride = (len(present) // _SAMPLED_PIXELS) | 1  # Odd, so that an even width does not make it skip columns.
        sample = present[::stride]
        components = _principal_components(sample)
        starts, widths = _ranges(sample @ components)
        self._shape = _HISTOGRAM_SHAPES[components.shape[1]]

        self._pixel_bins = np.zeros(len(pixels), np.intp)
        """Each pixel's index into the flattened histogram."""
        for component, start, width, n_bins in zip(components.T, starts, widths, self._shape):
            positions = (pixels @ component - start) * (n_bins / width)
            self._pixel_bins *= n_bins
            self._pixel_bins += positions.clip(0, n_bins - 1).astype(np.intp)
        self._image_density = self._densities(np.zeros(len(pixels), np.intp), n_classes=1, blur=_IMAGE_BLUR)

    def costs(self, labels: Array, outlier_shares: Array, *, blur: float) -> Array:
        """Each pixel's −log likelihood under each class, relative to its likeliest: (*shape, classes).

        The classes' histograms are those of the pixels with each of the `labels`, where −1 is none, blurred by `blur`
        bins. Each is mixed with the whole image's, by the class's entry of `outlier_shares`.
        """
        n_classes = len(outlier_shares)
        class_densities = self._densities(labels.ravel().astype(np.intp), n_classes, blur)
        densities = class_densities + outlier_shares * self._image_density + _TINY
        bin_costs = np.log(densities.max(axis=1, keepdims=True) / densities).astype(np.float32, order="C")
        return bin_costs.take(self._pixel_bins, axis=0).reshape(*labels.shape, n_classes)

    def _densities(self, labels: Array, n_classes: int, blur: float) -> Array:
        """The share of each class's pixels in each bin: (bins, classes)."""
        n_bins = prod(self._shape)
        # All the histograms are counted at once. The first is that of the label −1, and is dropped.
        indices = (labels + 1) * n_bins + self._pixel_bins
        indices[self._no_data] = 0
        counts = np.bincount(indices, minlength=(n_classes + 1) * n_bins).reshape(-1, n_bins)[1:]
        histograms = counts.reshape(n_classes, *self._shape).astype(np.float32)
        smoothed = gaussian_filter(histograms, blur, axes=range(1, histograms.ndim))
        class_sizes = np.maximum(counts.sum(axis=1, keepdims=True), 1)
        return (smoothed.reshape(n_classes, n_bins) / class_sizes).T


def _principal_components(pixels: Array) -> Array:
    """One to three directions in which the pixels' colours vary, strongest first: (channels, components)."""
    covariance = np.atleast_2d(np.cov(pixels.T, bias=True))
    variances, directions = np.linalg.eigh(covariance)  # In ascending order
    significant = np.count_nonzero(variances > _MIN_RELATIVE_VARIANCE * variances[-1])
    count = int(np.clip(significant, 1, max(_HISTOGRAM_SHAPES)))
    return np.fliplr(directions)[:, :count].astype(np.float32)


def _ranges(coordinates: Array) -> tuple[Array, Array]:
    """The start and the width of the range that the bins cover, for each column of `coordinates`."""
    lows, highs = np.quantile(coordinates, _RANGE_QUANTILES, axis=0).astype(np.float32)
    min_width = max((highs - lows).max() / _MAX_STRETCH, _TINY)
    widths = np.maximum(highs - lows, min_width)
    return (lows + highs - widths) / 2, widths
