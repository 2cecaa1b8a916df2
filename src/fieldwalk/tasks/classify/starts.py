"""First labellings, from which the fit begins. They cluster values from which some of the noise is removed."""

from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.cluster.vq import vq

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.classify.gaussians import monomials
from fieldwalk.tasks.classify.jumps import Partitions, classes_of_atoms
from fieldwalk.tasks.classify.sites import Sites

_WINDOW = 3
_FLAT_REACH = 5
_MAX_FLAT_VARIANCE = 3.0  # A window is flat if its variance is at most this many times the least within reach.
_MIN_COHERENCE = 0.05  # The correlation of neighbours below which classes have no extent, and means would blur them
_MAX_POINTS = 6000  # That k-means works on
_RESTARTS = 3
_LLOYD_STEPS = 15
_ATOMS = 32
_JUMPS = 2000
_EFFECTIVE_SITES = 2000  # The most that the posterior counts. With more it would split any class that is not Gaussian.
_ISOLATION = 2.0  # A site is isolated if it is this many of its neighbours' deviations from their mean.
_MIN_VARIANCE = 1e-4


def k_means(points: Array, count: int, random: np.random.Generator, restarts: int = 1) -> Array:
    """At most `count` centres for (points, features), from the best of some k-means++ seedings."""
    if len(points) > _MAX_POINTS:
        points = points[random.integers(len(points), size=_MAX_POINTS)]
    fits = []
    for _ in range(restarts):
        seeds = [points[random.integers(len(points))]]
        distances = np.square(points - seeds[0]).sum(axis=1)
        while len(seeds) < count and distances.any():
            cumulative = distances.cumsum()
            seeds.append(points[cumulative.searchsorted(random.random() * cumulative[-1], "right")])
            distances = np.minimum(distances, np.square(points - seeds[-1]).sum(axis=1))
        centres = np.array(seeds)
        for _ in range(_LLOYD_STEPS):
            nearest, errors = vq(points, centres, check_finite=False)
            sizes = np.bincount(nearest)
            sums = np.column_stack([np.bincount(nearest, feature) for feature in points.T])
            centres = sums[sizes > 0] / sizes[sizes > 0, None]
        fits.append((np.square(errors).sum(), centres))
    return min(fits, key=lambda fit: fit[0])[1]


class Starts:
    """Ways to label `sites` whose features, less any bias, are `features`, given each one's `following` neighbour."""

    def __init__(self, sites: Sites, features: Array, following: Array, random: np.random.Generator) -> None:
        self._sites = sites
        self._following = following
        self._random = random
        # Windows do not reach across thick slices.
        in_plane = np.any([offset for offset in sites.offsets if np.count_nonzero(offset) > 1], axis=0)
        self._reaches = in_plane if in_plane.any() else np.ones(sites.live.ndim, bool)

        values, coherence = self._whitened(features)
        self._counts = np.maximum(self._window_sums(sites.usable.astype(float)), 1)
        local_means = np.array([self._window_sums(feature) for feature in values]) / self._counts
        local_squares = self._window_sums(np.square(values).sum(axis=0)) / self._counts
        self._variances = np.maximum(local_squares - np.square(local_means).sum(axis=0), _MIN_VARIANCE)
        self._is_coherent = coherence > _MIN_COHERENCE
        self._is_isolated = np.square(values - local_means).sum(axis=0) > _ISOLATION**2 * self._variances
        # Lee's filter: the local mean where a window holds only noise, and the pixel's own value on an edge.
        noise = np.median(self._variances[sites.usable])
        detail = np.maximum(1 - 2 * noise / self._variances, 0) if self._is_coherent else 1
        self._points = (local_means + detail * (values - local_means)).T.copy()
        self._noise = noise / len(values)

    def _whitened(self, features: Array) -> tuple[Array, float]:
        """The features in units of the differences between neighbours, and the neighbours' greatest correlation."""
        paired = self._following >= 0
        differences = features[:, self._following[paired]] - features[:, paired]
        covariance = differences @ differences.T / max(2 * differences.shape[1], 1)
        factor = np.linalg.cholesky(covariance + _MIN_VARIANCE * np.eye(len(features)))
        centred = features - features[:, self._sites.usable].mean(axis=1, keepdims=True)
        values = np.linalg.inv(factor) @ centred * self._sites.usable
        largest_variance = np.linalg.eigvalsh(values @ values.T / self._sites.usable.sum())[-1]
        return values, 1 - 1 / max(largest_variance, 1) if paired.any() else 0

    def _window(self, side: int) -> list[int]:
        return np.where(self._reaches, side, 1).tolist()

    def _window_sums(self, values: Array) -> Array:
        grid = np.zeros(self._sites.live.shape)
        grid[self._sites.live] = values
        window = self._window(_WINDOW)
        return ndimage.uniform_filter(grid, window, mode="constant")[self._sites.live] * np.prod(window)

    def by_k_means(self, n_classes: int) -> Array:
        """Labels that suit classes of like size and spread."""
        centres = k_means(self._points[self._sites.usable], n_classes, self._random, _RESTARTS)
        return vq(self._points, centres)[0]

    def by_merging(self, n_classes: int) -> Array:
        """Labels that suit rare classes and unequal spreads. Isolated outliers have no say."""
        chosen = self._sites.usable & ~self._is_isolated
        atoms, partitions = self._atoms(chosen, max(_ATOMS, 2 * n_classes))
        hierarchy = partitions.merged_greedily()
        return classes_of_atoms(hierarchy[min(n_classes, len(hierarchy)) - 1])[atoms]

    def with_outliers(self, pure: Array) -> Array:
        """Labels for classes with these (classes, sites) weights, and a last one for the flat patch least like them."""
        centres = pure @ self._points / pure.sum(axis=1, keepdims=True).clip(np.finfo(np.float32).tiny)
        labels, distances = vq(self._points, centres)
        candidates = self._flat & ~self._is_isolated
        seed = self._points[(distances * candidates).argmax()]
        return np.where(np.linalg.norm(self._points - seed, axis=1) < distances, len(centres), labels)

    def count_by_jumps(self) -> int:
        """The number of classes that the reversible jumps visit most. Borders, which blend, have no say."""
        _, partitions = self._atoms(self._flat, _ATOMS)
        start = max(partitions.merged_greedily(), key=partitions.log_density)
        return int(np.bincount([len(each) for each in partitions.walk(start, _JUMPS, self._random)]).argmax())

    @cached_property
    def _flat(self) -> Array:
        usable = self._sites.usable
        if not self._is_coherent:
            return usable
        is_whole = usable & (self._counts > np.median(self._counts) - 0.5)
        grid = np.full(self._sites.live.shape, np.inf)
        grid[self._sites.live] = np.where(is_whole, self._variances, np.inf)
        least = ndimage.minimum_filter(grid, self._window(_FLAT_REACH))[self._sites.live]
        return is_whole & (self._variances <= _MAX_FLAT_VARIANCE * least)

    def _atoms(self, chosen: Array, count: int) -> tuple[Array, Partitions]:
        """Each site's atom, and the posterior over partitions that the `chosen` sites give."""
        chosen = chosen if chosen.any() else self._sites.usable
        points = self._points[chosen]
        centres = k_means(points, count, self._random)
        centres = centres[np.unique(vq(points, centres)[0])]
        atoms = vq(self._points, centres)[0]
        sums: Array = np.column_stack([np.bincount(atoms[chosen], term) for term in monomials(points.T)])
        sums *= min(_EFFECTIVE_SITES / len(points), 1)
        noise = self._noise / np.median(self._counts) if self._is_coherent else _MIN_VARIANCE
        return atoms, Partitions(sums, max(noise, _MIN_VARIANCE) * np.eye(points.shape[1]))
