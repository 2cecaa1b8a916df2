"""First guesses at the bias field, from pixels scattered over the whole scene.

Coupled labels hold on to their mistakes, so EM must start near the right field. One guess uses no labels, and suits
large regions. The other alternates with k-means, and suits classes that are finely interleaved.
"""

import numpy as np
from scipy.cluster.vq import vq

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.classify.bands import Bands
from fieldwalk.tasks.classify.bias import Basis, Bias
from fieldwalk.tasks.classify.sites import Scene
from fieldwalk.tasks.classify.starts import k_means

_DEGREE = 3
_POINTS = 6000
_MIN_POINTS = 500
_DARK_SHARE = 0.1  # If more of the values are below 0, then 0 is not the origin.
_PRIOR_DEVIATION = 0.5  # Of the coefficients
_MIN_GAIN = 0.2

_REACHES = (0.02, 0.05)  # Of a pair, as shares of the scene. Longer ones see more of the field, and cross more borders.
_SLOPE_STEPS = 6
_CUTOFF = 4.0  # Of Tukey's biweight, in median absolute residuals
_CLUSTERING_DEGREES = (1,) * 5 + (2,) * 5 + (3,) * 6  # At each step
_CLEARLY_LESS = 0.8  # A field can lower the error a little by taking in some anatomy.


class FirstFields:
    def __init__(self, scene: Scene, bands: Bands, basis: Basis, random: np.random.Generator) -> None:
        self._scene = scene
        self._bands = bands
        self._basis = basis
        self._random = random
        self._used = basis.degrees.sum(axis=1) <= _DEGREE
        pixels = np.flatnonzero(scene.usable)
        if len(pixels) > _POINTS:
            pixels = pixels[random.integers(len(pixels), size=_POINTS)]
        self._places = np.array(np.unravel_index(pixels, scene.live.shape))
        self._design = self._design_at(self._places)
        self._features, _ = self._features_at(self._places)

        origins = bands.zero
        if bands.n_fields == len(origins):
            dark, bright = np.quantile(self._features, [_DARK_SHARE, 1 - _DARK_SHARE], axis=1)
            origins = np.where(origins <= dark, origins, dark - (bright - dark))
        self._none = Bias(np.zeros((bands.n_fields, len(basis.degrees))), origins)

    def _design_at(self, places: Array) -> Array:
        return self._basis.at(places)[:, self._used].astype(float)

    def _features_at(self, places: Array) -> tuple[Array, Array]:
        """(features, places), and which of the places have any."""
        shape = self._scene.live.shape
        pixels = np.ravel_multi_index(tuple(places), shape, mode="clip")
        sites = self._scene.sites(self._bands, self._scene.live, pixels)
        return sites.features, sites.usable & ((places >= 0) & (places < np.array(shape)[:, None])).all(axis=0)

    def from_slopes(self) -> Bias:
        """Within a class, two nearby pixels differ by (their value − origin) times the difference in log gain.

        Pairs that straddle a border are outliers, so a robust regression does not take the classes' layout for a field.
        """
        if len(self._design) < _MIN_POINTS:
            return self._none
        extent = np.multiply(self._scene.live.shape, self._scene.spacing).max()
        pairs = []
        for axis, length in zip(np.eye(len(self._places), dtype=int), self._scene.spacing):
            for reach in _REACHES:
                places = self._places + axis[:, None] * max(round(reach * extent / length), 1)
                features, found = self._features_at(places)
                rises = self._design_at(places[:, found]) - self._design[found]
                pairs.append((rises.T, self._features[:, found], features[:, found]))
        rises, near, far = (np.hstack(parts) for parts in zip(*pairs))
        if rises.shape[1] < _MIN_POINTS:
            return self._none

        coefficients = self._none.coefficients.copy()
        levers = (near + far) / 2 - self._none.origins[:, None]
        for row, group in zip(coefficients, self._none.groups):
            log_gains = self._design @ _robust_slopes(rises.T, levers[group], (far - near)[group])
            gains = np.exp((log_gains - log_gains.mean()).clip(np.log(_MIN_GAIN), -np.log(_MIN_GAIN)))
            row[self._used] = np.linalg.lstsq(self._design, gains / gains.mean() - 1)[0]
        return self._none._replace(coefficients=coefficients)

    def from_clusters(self, n_classes: int, other: Bias) -> Bias:
        """The field under which k-means fits best, sought from no field and from an `other`."""
        if len(self._design) < _MIN_POINTS:
            return self._none
        # The mean with the next pixels along the axes has less noise.
        steps = np.eye(len(self._places), dtype=int)
        nearby = [self._features_at(self._places + step[:, None]) for step in (*steps, *-steps)]
        sums = self._features + sum(features * found for features, found in nearby)
        levers = sums / (1 + sum(found for _, found in nearby)) - self._none.origins[:, None]
        plain_error, plain = self._alternated(levers, n_classes, self._none)
        other_error, refined = self._alternated(levers, n_classes, other)
        return refined if other_error < _CLEARLY_LESS * plain_error else plain

    def _alternated(self, levers: Array, n_classes: int, start: Bias) -> tuple[float, Bias]:
        """The mean square error of `levers` ≈ gain · centre, and the field, after refitting each in turn."""
        coefficients = start.coefficients[:, self._used]
        degrees = self._basis.degrees[self._used].sum(axis=1)
        gains = np.maximum(1 + coefficients @ self._design.T, _MIN_GAIN)
        first_degree = degrees[coefficients.any(axis=0)].max(initial=0)
        centres = k_means((levers / gains).T, n_classes, self._random)
        for degree in _CLUSTERING_DEGREES:
            corrected = levers / gains
            labels = vq(corrected.T, centres, check_finite=False)[0]
            sizes = np.bincount(labels).clip(1)
            centres = np.column_stack([np.bincount(labels, feature) for feature in corrected]) / sizes[:, None]
            expected = centres.T[:, labels]
            error = float(np.square(levers - gains * expected).mean())
            free = degrees <= max(degree, first_degree)
            design = self._design[:, free]
            for row, group in zip(coefficients, start.groups):
                strengths = np.square(expected[group]).sum(axis=0)
                targets = (expected * (levers - expected))[group].sum(axis=0)
                row[free] = _ridge(design, strengths, targets, error)
            coefficients[:, 0] -= coefficients @ self._design.mean(axis=0)  # The mean gain stays 1.
            gains = np.maximum(1 + coefficients @ self._design.T, _MIN_GAIN)
        every = start.coefficients.copy()
        every[:, self._used] = coefficients
        return error, start._replace(coefficients=every)


def _ridge(design: Array, weights: Array, weighted_targets: Array, variance: float) -> Array:
    """Weighted least squares, under a weak prior."""
    prior = (variance + np.finfo(np.float32).eps) / _PRIOR_DEVIATION**2 * np.eye(design.shape[1])
    return np.linalg.lstsq(design.T @ (design * weights[:, None]) + prior, weighted_targets @ design)[0]


def _robust_slopes(rises: Array, levers: Array, differences: Array) -> Array:
    """The c for which (features, pairs) `differences` ≈ `levers` · (`rises` c), by reweighted least squares."""
    strengths = np.square(levers).sum(axis=0)
    projections = (levers * differences).sum(axis=0)
    coefficients = np.zeros(rises.shape[1])
    for _ in range(_SLOPE_STEPS):
        squares = np.square(differences - levers * (rises @ coefficients)).sum(axis=0)
        typical = float(np.median(squares) + np.finfo(np.float32).eps)
        weights = np.square(np.maximum(1 - squares / (_CUTOFF**2 * typical), 0))
        coefficients = _ridge(rises, weights * strengths, weights * projections, typical)
    return coefficients
