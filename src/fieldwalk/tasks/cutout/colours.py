"""Models of each class's colours, as smoothed histograms over up to three components of the bands."""

from math import prod

import numpy as np
from scipy.ndimage import gaussian_filter

from fieldwalk.compute.aliases import Array

# The bins along each component, by the number of components. A scan's one band needs many: the tissues of a CT differ
# by a fiftieth of its range.
_HISTOGRAM_SHAPES = {1: (512,), 2: (48, 32), 3: (24, 16, 16)}
_SAMPLED_SITES = 6000  # About how many the components, ranges and noise are found from
_MIN_RELATIVE_VARIANCE = 1e-5  # A component with less than this share of the first's is only rounding error.
# A component is scaled by its variance to the power −_WHITENING, since faint ones, such as hue, tell objects apart.
_WHITENING = 0.35
_MAX_VARIANCE_RATIO = 36  # Fainter components are stretched no further, or their noise would pass for colour.
_RANGE_QUANTILES = [0.001, 0.999]  # The bins cover these, so that a few extreme pixels do not widen them.
_MIN_NOISE = 0.5  # In bins
# The smoothing kernel has a wider part, as a class has more colours than its strokes show.
_TAIL_SHARE = 0.1
_TAIL_WIDTH = 3
_MIN_TYPICALITY = 0.03
_TINY = 1e-12


def _sample(rows: Array) -> Array:
    return rows[:: (len(rows) // _SAMPLED_SITES) | 1]  # Odd, so that an even width does not make it skip columns.


def principal_axes(values: Array, live: Array, seeds: Array) -> Array:
    """One to three directions in which `values` vary, strongest first: (channels, components).

    Each band is first measured in its own mean step between neighbours, so its units do not matter, and a band of
    noise counts for little. With more than three, the differences between the classes of `seeds` count as variation
    too, however small those classes are.
    """
    n_channels = values.shape[-1]
    rows = values.reshape(-1, n_channels)
    sites = _sample(np.flatnonzero(live))
    steps = abs(rows[sites] - rows[sites - 1]).mean(axis=0, dtype=float)
    scales = np.divide(1, steps, out=np.zeros(n_channels), where=steps > 0)
    if not scales.any():  # The sample missed whatever there is to see.
        scales[:] = 1 / (np.ptp(values) or 1)
    covariance = np.atleast_2d(np.cov((rows[sites] * scales).T, bias=True))
    max_components = max(_HISTOGRAM_SHAPES)
    if n_channels > max_components:
        marked = np.flatnonzero(seeds >= 0)
        labels = seeds.ravel()[marked]
        means = np.array([rows[marked[labels == label]].mean(axis=0) for label in np.unique(labels)])
        covariance += np.cov((np.vstack([means, rows[sites].mean(axis=0)]) * scales).T, bias=True)

    variances, directions = np.linalg.eigh(covariance + _TINY * np.eye(n_channels))  # In ascending order
    shares = variances[::-1][:max_components] / variances[-1]
    shares = shares[shares > _MIN_RELATIVE_VARIANCE]
    stretches = np.maximum(shares, 1 / _MAX_VARIANCE_RATIO) ** -_WHITENING
    return (scales[:, None] * np.fliplr(directions)[:, : len(shares)] * stretches).astype(np.float32)


class ColourBins:
    """A histogram's bins, which suit some `colours` (components, sites) and their `neighbours` in the picture."""

    def __init__(self, colours: Array, neighbours: Array) -> None:
        self._shape = _HISTOGRAM_SHAPES[len(colours)]
        sample = _sample(colours.T)
        self._starts, stops = np.quantile(sample, _RANGE_QUANTILES, axis=0).astype(np.float32)
        # If nearly all are one colour, the few others are what there is to see.
        is_flat = stops == self._starts
        self._starts[is_flat] = colours[is_flat].min(axis=1)
        stops[is_flat] = colours[is_flat].max(axis=1)
        self._scales = np.array(self._shape, np.float32) / np.maximum(stops - self._starts, np.float32(_TINY))
        steps = np.median(abs(sample - _sample(neighbours.T)), axis=0)
        self._noise = (steps * self._scales).clip(_MIN_NOISE, self._shape)
        self._overall = self._densities([self.indices(sample.T)], blur=1)

    def indices(self, colours: Array) -> Array:
        """The bin of each of the `colours`, whose first axis runs over components."""
        indices = np.zeros(colours.shape[1:], np.intp)
        for component, start, scale, n_bins in zip(colours, self._starts, self._scales, self._shape):
            indices *= n_bins
            indices += ((component - start) * scale).clip(0, n_bins - 1).astype(np.intp)
        return indices

    def log_likelihoods(self, members: list[Array], outlier_shares: Array | float, blur: float) -> Array:
        """Each class's log likelihood of each bin, relative to the likeliest class's: (classes, bins).

        `members` has the bins of each class's sites. Their histogram is blurred by `blur` times the noise, and mixed
        with that of all the colours by the class's entry of `outlier_shares`.
        """
        densities = self._densities(members, blur) + np.reshape(outlier_shares, (-1, 1)) * self._overall + _TINY
        return np.log(densities / densities.max(axis=0)).astype(np.float32)

    def log_typicalities(self, members: Array, blur: float) -> Array:
        """The log density of the bins in `members` at each bin, relative to that at their mode."""
        density = self._densities([members], blur)[0] + _TINY
        return np.log(density / density.max() + _MIN_TYPICALITY).astype(np.float32)

    def _densities(self, members: list[Array], blur: float) -> Array:
        n_bins = prod(self._shape)
        shares = np.array([np.bincount(bins, minlength=n_bins) / max(len(bins), 1) for bins in members], np.float32)
        histograms = shares.reshape(-1, *self._shape)
        core = gaussian_filter(histograms, (0, *(blur * self._noise)))
        tail = gaussian_filter(histograms, (0, *(_TAIL_WIDTH * blur * self._noise)))
        return ((1 - _TAIL_SHARE) * core + _TAIL_SHARE * tail).reshape(-1, n_bins)


class Appearance:
    """The likelihood of the `colours` (components, *shape) of a grid's `live` sites, under classes that are refitted.

    The noise is measured between sites that are `lag` apart.
    """

    def __init__(self, colours: Array, live: Array, lag: int = 1) -> None:
        flat = colours.reshape(len(colours), -1)
        sites = np.flatnonzero(live)
        self._bins = ColourBins(flat.take(sites, axis=1), flat.take(sites - lag, axis=1, mode="wrap"))
        self._indices = self._bins.indices(colours)
        self._live = live

    def log_likelihoods(self, members: Array, outlier_shares: Array | float, blur: float) -> Array:
        """(classes, *shape), for the classes whose sites are True in `members`. It is 0 at no data."""
        bins = [self._indices[sites & self._live] for sites in members]
        return self._bins.log_likelihoods(bins, outlier_shares, blur).take(self._indices, axis=1) * self._live

    def log_typicalities(self, members: Array, blur: float) -> Array:
        """How usual each site's colour is among the sites that are True in `members`. It is 0 at no data."""
        return self._bins.log_typicalities(self._indices[members & self._live], blur).take(self._indices) * self._live
