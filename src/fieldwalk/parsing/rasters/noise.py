"""A raster's noise: its covariance between bands, and its correlation in space.

To second order, a mosaic of small fields looks just like correlated noise. So the noise is measured only within
regions, and the two are found in turn. The first regions assume white noise, and are too small if it is not. They still
show some of its correlation, so the next are larger, until they settle at the smallest that the data support.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.neighbours import axis_pairs
from fieldwalk.parsing.rasters.likelihood import RasterPrices
from fieldwalk.parsing.rasters.noise_sample import noisy_pixels, sample
from fieldwalk.parsing.rasters.pixels import MIN_AREA, tile_atoms
from fieldwalk.parsing.rasters.steps import weighed

MAX_COMPONENTS = 16
_MAX_LAG = 4  # Pixels. What varies more slowly than this is signal.
_MIN_PAIRS = 30  # With fewer, a lag says nothing.
_MIN_NOISE = 1e-6  # Of a component's whole variance, for data that have no noise
_MIN_VARIANCE = 1e-12  # Bands run from 0 to 1, so a blend of them that varies less is rounding error.
_PIXELS_PER_BAND = 10  # With fewer, some blend of the bands would be smooth by chance.
_ROUNDING_PIXELS = 4096
_CHUNK = 2**14
_MEASURING_SCALE = 0.5  # Regions that are too small hide less of the noise than those that are too large add to it.
_MIN_WEIGHT = 0.25  # A pixel with less is on an edge.
_MIN_CORRELATION = 0.1  # White noise shows nearly this much inside regions that were fitted to it.
_MAX_ROUNDS = 6
_SETTLED = 0.2  # The change in the logarithm of any component's noise at which the rounds end

_REGION_NATS = 4.0  # For where a region is, beyond what its border says
# For a pixel of border in 2D, and half of it in 3D. That is about the Ising model's critical coupling, 0.88 and 0.44.
# With less, noise could pay for its own outline.
_BORDER_NATS = 0.8
_MIN_REGION_VARIANCE = 0.01  # Of the raster's, if its values are not rounded


class Whitening(NamedTuple):
    """`(bands − centre) @ axes` gives the components of `likelihood`, the clearest first."""

    centre: Array
    axes: Array
    prices: RasterPrices
    mean_step: float
    """The mean squared distance between the components of neighbours in one region."""

    def components(self, bands: Array) -> Array:
        return (bands - self.centre.astype(np.float32)) @ self.axes.astype(np.float32)


def _principal_axes(bands: Array, usable: Array) -> tuple[Array, Array]:
    """The mean, and axes along which the pixels are uncorrelated with a variance of 1. There is at least one."""
    count = bands.shape[-1]
    listed = bands.reshape(-1, count)
    flags = usable.ravel()
    total = np.zeros(count)
    products = np.zeros((count, count))
    for start in range(0, len(listed), _CHUNK):
        part = listed[start : start + _CHUNK].compress(flags[start : start + _CHUNK], axis=0).astype(float)
        total += np.ones(len(part)) @ part
        products += part.T @ part
    pixels = np.count_nonzero(flags)
    centre = total / pixels
    variances, axes = np.linalg.eigh(products / pixels - np.outer(centre, centre))
    variances = variances.clip(_MIN_VARIANCE)
    varying = np.count_nonzero(variances > _MIN_VARIANCE)
    rank = int(np.clip(varying, 1, max(int(pixels) // _PIXELS_PER_BAND, MAX_COMPONENTS)))
    return centre, axes[:, -rank:] / variances[-rank:] ** 0.5


def _differences(values: Array, labels: Array, axis: int, lag: int) -> Array:
    """Between the pixels that are `lag` apart in one region, over √2 so that white noise keeps its variance."""
    here, there = axis_pairs(labels.ndim, axis, lag)
    paired = (labels[here] == labels[there]) & (labels[here] >= 0)
    return (values[here] - values[there])[paired] / np.float32(2**0.5)


def _step_covariance(values: Array, labels: Array, lag: int) -> Array:
    steps = np.concatenate([_differences(values, labels, axis, lag) for axis in range(labels.ndim)]).astype(float)
    return steps.T @ steps / max(len(steps), 1) + _MIN_NOISE * np.eye(values.shape[-1])


def _clearest_axes(values: Array, labels: Array) -> Array:
    """The maximum noise fraction transform (Green and others, 1988) of values whose covariance is the identity.

    Its noise is all steps between neighbours. Leaving out those between regions would favour bands that show clutter.
    """
    return np.linalg.eigh(_step_covariance(values, labels, 1))[1][:, :MAX_COMPONENTS]


def _separating_axes(values: Array, labels: Array) -> Array:
    """Unit axes along which the noise is uncorrelated at both a short lag and a long one. The clearest is first.

    They part noise that is smooth, such as haze, from noise that is not.
    """
    short, long = (_step_covariance(values, labels, lag) for lag in (1, _MAX_LAG - 1))
    axes = linalg.eigh(long, short)[1]
    norms = np.linalg.norm(axes, axis=0)  # Each axis has noise of 1, so the longest has the most signal.
    return (axes / norms)[:, np.argsort(-norms)]


def _variance_and_extent(values: Array, labels: Array, max_lag: int) -> tuple[Array, Array, Array]:
    """Each component's noise variance σ², the number of pixels τ that count as one, and its mean squared step.

    A mean has a variance of σ² τ / n. The variogram γ rises to σ², and τ is the
    product over the axes of 1 + 2 Σₕ (1 − γ(h) / σ²).
    """
    variograms = []
    for axis in range(labels.ndim):
        steps = [_differences(values, labels, axis, lag) for lag in range(1, max_lag + 1)]
        counts = np.array([len(step) for step in steps])
        squares = np.array([np.einsum("pc,pc->c", step, step) for step in steps], float)
        is_known = counts >= min(_MIN_PAIRS, max(counts.max(), 1))
        if is_known.any():
            variogram = np.where(is_known[:, None], squares / counts.clip(1)[:, None], 0)
            variogram[: is_known.argmax()] = variogram[is_known.argmax()]
            variograms.append(np.maximum.accumulate(variogram).clip(_MIN_NOISE))
    if not variograms:
        variograms.append(np.full((1, values.shape[-1]), _MIN_NOISE))
    variance = np.max(variograms, axis=(0, 1))
    correlations = 1 - np.array(variograms) / variance
    extent = (1 + 2 * correlations.sum(axis=1, where=correlations > _MIN_CORRELATION)).prod(axis=0)
    return variance, extent, 2 * np.mean(variograms, axis=0)[0]


def _rounding_variances(bands: Array, usable: Array) -> Array:
    """Each band's variance from rounding: a twelfth of the square of its least step between values."""
    steps = np.diff(np.sort(bands[usable][:_ROUNDING_PIXELS], axis=0), axis=0)
    return steps.min(axis=0, where=steps > 0, initial=1) ** 2 * steps.any(axis=0) / 12


def _prices(noise: Array, extent: Array, rounding: Array, ndim: int) -> RasterPrices:
    """For components whose whole variance is 1, and whose means have a variance of `noise` / n."""
    # A mean is drawn from all the variance that there is. Stating it costs ½ + ½ log(n / noise) in each component.
    mean_nats = (1 + np.log(1 / noise).clip(0)).sum() / 2
    values_per_pixel = (1 / extent).sum()
    # A border is measured in the noise's own grains.
    grain = (len(extent) / values_per_pixel) ** ((ndim - 1) / ndim)
    return RasterPrices(
        region=float(_REGION_NATS + mean_nats),
        log_area=len(noise) / 2,
        border=float(_BORDER_NATS / (ndim - 1) / grain),
        values_per_pixel=float(values_per_pixel),
        min_variance=float(np.clip((rounding / noise).sum() / values_per_pixel, _MIN_REGION_VARIANCE, 1)),
    )


def estimate_noise(bands: Array, usable: Array, spacing: Sequence[float], run: Run) -> Whitening:
    """From float32 bands, which are last. Their units make no difference."""
    centre, principal = _principal_axes(bands, usable)
    bands, usable = sample(bands, usable)
    is_noisy = noisy_pixels(bands, usable)
    rounding = _rounding_variances(bands, is_noisy)
    labels = np.where(is_noisy, 0, -1)
    clearest = principal @ _clearest_axes(((bands - centre) @ principal).astype(np.float32), labels)
    reduced = ((bands - centre) @ clearest).astype(np.float32)
    last_noise = np.full(reduced.shape[-1], np.inf)
    for turn in range(_MAX_ROUNDS):
        separating = _separating_axes(reduced, labels) if turn else np.eye(reduced.shape[-1])
        axes = clearest @ separating
        values = reduced @ separating.astype(np.float32)
        variance, extent, steps = _variance_and_extent(values, labels, _MAX_LAG if turn else 1)
        noise = variance * extent
        prices = _prices(noise, extent, rounding @ axes**2, usable.ndim)
        mean_step = float((steps / noise).sum())
        is_settled = abs(np.log(np.sort(noise)) - np.log(last_noise)).max() < _SETTLED
        if is_settled or turn == _MAX_ROUNDS - 1 or run.overdue():
            break
        last_noise = np.sort(noise)
        pixels = weighed(values / np.sqrt(noise, dtype=np.float32), usable, prices, mean_step, spacing)
        labels, _ = tile_atoms(pixels, prices, spacing, _MEASURING_SCALE, MIN_AREA)
        labels[~is_noisy | (pixels.weights < _MIN_WEIGHT)] = -1
    return Whitening(centre, axes / noise**0.5, prices, mean_step)
