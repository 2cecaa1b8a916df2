"""The probability that each restored pixel is within a tolerance of its true value.

The field's prior knows nothing of texture, or of what a hole may hide, so its posterior is too sure. The errors are
measured on the picture itself instead:

- At known pixels, Stein's unbiased risk estimate gives the local mean squared error.
- In holes, known pixels nearby are predicted from as far away as the hole's pixel is from its data, and the confidence
  is how often that succeeds. Far from all data, that is the chance of a guess.
"""

import numpy as np
from scipy import ndimage, special

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.restore.estimate import Estimate, Planes
from fieldwalk.tasks.restore.levels import decorrelated, recombined

TOLERANCE = 0.05
"""The share of the range up to which a pixel's root mean square error over the channels counts as right."""

# The sides of the windows that average the risk estimate, which is very noisy at one pixel, and the leverage
_RISK_WINDOW = 15
_LEVERAGE_WINDOW = 3
_MIN_RISK = 0.5  # In units of σ² · leverage, which is the risk of a posterior mean under the right prior
_MIN_LEVERAGE = 1e-3

_TRIALS_PER_RADIUS = 4  # Along each axis. Closer trials would only repeat each other.
_MIN_TRIED_SHARE = 0.05  # If no more of the known pixels have data on their ring, the trials say too little.
_MIN_TRIALS = 2000  # In the whole picture, even if they are then closer
# The standard deviation of the window that averages trials: in radii, and at least in pixels
_BLUR_IN_RADII = 1.5
_MIN_BLUR = 3.0
_RING_REACH = 1.15  # The mean distance from the centre of a square to its border, over the least
_PRIOR_SHARE = 0.02  # Where fewer of a window's pixels have a trial, the whole picture's rate takes over.
_CHANCE_OF_NO_NOISE = 0.5  # Even odds, if there are too few pixels to tell
_TINY = 1e-12


def confidence_of(estimate: Estimate, planes: Planes) -> Array:
    """The float32 probability that each pixel of the `estimate` of the `planes` is right."""
    values = estimate.values
    if planes.clipping.ends:
        colours = recombined(values).clip(0, 1)
        planes.clipping.undo(colours)
        values = decorrelated(colours)
        variance_shares, slopes = (effect.mean(axis=-1) for effect in planes.clipping.effects(colours))
        # Undoing the bias divides an error by the slope of the clipped mean.
        variances = _error_variances(estimate, planes, variance_shares) / np.maximum(np.square(slopes), _TINY)
    else:
        variances = _error_variances(estimate, planes, variance_shares=1.0)
    confidence = _chance_within_tolerance(np.zeros_like(variances), variances)
    holes = planes.valid & ~planes.known
    if holes.any():
        confidence[holes] = _hole_confidence(values, variances, planes.known, holes)
    return confidence if planes.is_noise_known else _CHANCE_OF_NO_NOISE * confidence


def _chance_within_tolerance(means: Array, variances: Array) -> Array:
    """The probability that independent normal errors, one in each plane, have a root mean square within tolerance.

    Their sum of squares is taken to have the gamma distribution of its mean and variance, whose cube root is nearly
    normal (Wilson and Hilferty, 1931).
    """
    squares = np.square(means)
    mean = (squares + variances).sum(axis=0) + _TINY
    variance = (2 * variances * (variances + 2 * squares)).sum(axis=0)
    root_variance = variance / mean / mean / 9 + _TINY
    root = np.cbrt(len(means) * TOLERANCE**2 / mean)
    return special.ndtr((root - 1 + root_variance) / np.sqrt(root_variance))


class _KnownMean:
    """Averages a plane over the known pixels of the window round each pixel."""

    def __init__(self, known: Array, side: int) -> None:
        self._known = known
        self._side = side
        self._shares = np.maximum(ndimage.uniform_filter(known.astype(np.float32), side), 1 / side**2)

    def __call__(self, plane: Array) -> Array:
        sums = ndimage.uniform_filter(np.where(self._known, plane, np.float32(0)), self._side)
        return sums.clip(0) / self._shares


def _error_variances(estimate: Estimate, planes: Planes, variance_shares: Array | float) -> Array:
    """By Stein's lemma, the risk E(x̂ − x)² is E(x̂ − y)² − σ² + 2 σ² · E(leverage).

    That is measured over a wide window, and shared among its pixels in proportion to their leverages.
    `variance_shares` is what clipping has left of σ² at each pixel.
    """
    variances = np.zeros_like(planes.values)
    if not planes.sigmas.any():
        return variances
    wide_mean = _KnownMean(planes.known, _RISK_WINDOW)
    near_mean = _KnownMean(planes.known, _LEVERAGE_WINDOW)
    for plane, sigma in enumerate(planes.sigmas):
        leverages = wide_mean(estimate.leverages[plane])
        residual_squares = wide_mean(np.square(estimate.values[plane] - planes.values[plane]))
        noise_variances = sigma**2 * variance_shares
        risks = residual_squares + noise_variances * (2 * leverages - 1)
        risks_per_leverage = np.maximum(risks / np.maximum(leverages, _MIN_LEVERAGE), _MIN_RISK * noise_variances)
        variances[plane] = near_mean(estimate.leverages[plane]) * risks_per_leverage
    return variances


def _hole_confidence(estimates: Array, variances: Array, known: Array, holes: Array) -> Array:
    """For each pixel of `holes`, the success rate at its radius, interpolated between powers of 2."""
    places = np.array(np.nonzero(holes))
    octaves = np.log2(np.maximum(_radii(known)[holes] / _RING_REACH, 1))
    confidence = np.zeros(len(octaves))
    for octave in range(int(octaves.max()) + 2):
        weights = 1 - abs(octaves - octave)
        some = weights > 0
        if some.any():
            rates, stride = _success_rates(estimates, variances, known, radius=2**octave)
            found = ndimage.map_coordinates(rates, places[:, some] / stride, order=1, mode="nearest")
            confidence[some] += weights[some] * found
    return confidence


def _radii(known: Array) -> Array:
    """For each pixel, the radius of a round hole whose centre would be as hard to fill in.

    1 / r² is the mean of 1 / d² over the distances to known pixels in four directions. So r is 2 d beside a straight
    rim, and it is never taken to be more than twice the distance to the nearest known pixel.
    """
    inverse_squares = np.zeros(known.shape, np.float32)
    for axis, size in enumerate(known.shape):
        positions = np.expand_dims(np.arange(size, dtype=np.float32), 1 - axis)
        for lines, sums in ((known, inverse_squares), (np.flip(known, axis), np.flip(inverse_squares, axis))):
            last_known = np.maximum.accumulate(np.where(lines, positions, -np.inf), axis)
            sums += 1 / np.square(np.maximum(positions - last_known, 1))
    radii = (inverse_squares / 4 + _TINY) ** -0.5
    return np.minimum(radii, 2 * ndimage.distance_transform_edt(~known))


def _success_rates(estimates: Array, variances: Array, known: Array, radius: int) -> tuple[Array, int]:
    """How often a known pixel is right if it is predicted by the mean of the known ones on a ring of `radius`.

    The rates are local means, on a grid whose stride is returned too.
    """
    max_stride = int((np.count_nonzero(known) / _MIN_TRIALS) ** 0.5)
    stride = max(min(radius // _TRIALS_PER_RADIUS, max_stride), 1)
    grid = np.s_[..., ::stride, ::stride]
    values = estimates[grid]
    present = known[grid]
    step = radius // stride
    sums = _ring_sums(values * present, step)
    counts = np.rint(_ring_sums(present.astype(np.float32), step))
    tried = present & (counts > 0)
    if np.count_nonzero(tried) <= _MIN_TRIED_SHARE * np.count_nonzero(present):
        return np.full(present.shape, _chance_of_a_guess(estimates, variances, known)), stride

    misses = sums / np.maximum(counts, 1) - values
    successes = _chance_within_tolerance(misses, variances[grid])
    blur = max(_BLUR_IN_RADII * step, _MIN_BLUR)
    success_shares = ndimage.gaussian_filter(successes * tried, blur) + _PRIOR_SHARE * successes[tried].mean()
    trial_shares = ndimage.gaussian_filter(tried.astype(np.float32), blur) + _PRIOR_SHARE
    return success_shares / trial_shares, stride


def _ring_sums(planes: Array, radius: int) -> Array:
    """The sum over the border of the square that reaches `radius` from each pixel."""
    outer, inner = (
        side**2 * ndimage.uniform_filter(planes, side, mode="constant", axes=(-2, -1))
        for side in (2 * radius + 1, 2 * radius - 1)
    )
    return outer - inner


def _chance_of_a_guess(estimates: Array, variances: Array, known: Array) -> float:
    """The share of known pixels at which the picture's mean would be right."""
    values = estimates[:, known]
    misses = values.mean(axis=1, keepdims=True) - values
    return float(_chance_within_tolerance(misses, variances[:, known]).mean())
