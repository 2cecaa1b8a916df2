"""A first bias field, found without labels from the differences between nearby pixels.

Within a class, two pixels differ by (their value − origin) times the difference in log gain. Pairs that straddle a
border are outliers. So a robust regression finds the field, and does not mistake the layout of the classes for one.
"""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.classify.bias import Bias, BiasFitter
from fieldwalk.tasks.classify.sites import Sites

_DEGREE = 3
_PAIRS = 30_000
_MIN_PAIRS = 500
_LAGS = (3, 6)  # Longer ones see more of the field, and cross more borders.
_STEPS = 8
_PRIOR_DEVIATION = 0.5  # Of the log gain's coefficients
_CUTOFF = 4.0  # Of Tukey's biweight, in median absolute residuals
_DARK_SHARE = 0.1  # If more of the values are below 0, then 0 is not the origin.
_MAX_LOG_GAIN = 2.0


def bias_from_slopes(sites: Sites, fields: BiasFitter, n_fields: int, random: np.random.Generator) -> Bias:
    bias = fields.no_bias(n_fields)
    first, second = _nearby_pairs(sites, random)
    if len(first) < _MIN_PAIRS:
        return bias
    origins = bias.origins
    if n_fields == len(origins):
        dark, bright = np.quantile(sites.features[:, first], [_DARK_SHARE, 1 - _DARK_SHARE], axis=1)
        origins = np.where(origins <= dark, origins, dark - (bright - dark))

    used = fields.basis.degrees.sum(axis=1) <= _DEGREE
    design = fields.design[first][:, used].astype(float)
    rises = design - fields.design[second][:, used]
    for coefficients, group in zip(bias.coefficients, bias.groups):
        ends = sites.features[group][:, [first, second]]
        differences = ends[:, 0] - ends[:, 1]
        levers = ends.mean(axis=1) - origins[group, None]
        log_gains = design @ _robust_slopes(rises, levers, differences)
        gains = np.exp((log_gains - log_gains.mean()).clip(-_MAX_LOG_GAIN, _MAX_LOG_GAIN))
        coefficients[used] = np.linalg.lstsq(design, gains / gains.mean() - 1)[0]
    return bias._replace(origins=origins)


def _nearby_pairs(sites: Sites, random: np.random.Generator) -> tuple[Array, Array]:
    """The numbers of usable sites that are a few steps apart along an axis."""
    numbers = np.full(sites.live.shape, -1)
    numbers[sites.live] = np.where(sites.usable, np.arange(len(sites.usable)), -1)
    lines = [np.moveaxis(numbers, axis, 0) for axis in range(numbers.ndim)]
    first = np.concatenate([line[lag:].ravel() for line in lines for lag in _LAGS])
    second = np.concatenate([line[:-lag].ravel() for line in lines for lag in _LAGS])
    pairs = np.flatnonzero((first >= 0) & (second >= 0))
    if len(pairs) > _PAIRS:
        pairs = pairs[random.integers(len(pairs), size=_PAIRS)]
    return first[pairs], second[pairs]


def _robust_slopes(rises: Array, levers: Array, differences: Array) -> Array:
    """The c for which (features, pairs) `differences` ≈ `levers` · (`rises` c), by reweighted least squares."""
    strengths = np.square(levers).sum(axis=0)
    projections = (levers * differences).sum(axis=0)
    coefficients = np.zeros(rises.shape[1])
    for _ in range(_STEPS):
        squares = np.square(differences - levers * (rises @ coefficients)).sum(axis=0)
        typical = np.median(squares) + np.finfo(np.float32).eps
        weights = np.square(np.maximum(1 - squares / (_CUTOFF**2 * typical), 0)) / typical
        curvature = rises.T @ (rises * (weights * strengths)[:, None]) + np.eye(len(coefficients)) / _PRIOR_DEVIATION**2
        coefficients = np.linalg.solve(curvature, (weights * projections) @ rises)
    return coefficients
