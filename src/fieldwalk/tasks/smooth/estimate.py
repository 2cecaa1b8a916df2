"""Estimating the model of the errors from a sample of the scores, with no truth."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np
from scipy import special

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.imaging.planes import flat, softmax
from fieldwalk.tasks.smooth.borders import RawMap
from fieldwalk.tasks.smooth.errors import Calibration, ErrorModel
from fieldwalk.tasks.smooth.guide import measure_guide
from fieldwalk.tasks.smooth.mean_field import measure_classes, window_mean
from fieldwalk.tasks.smooth.patch import Patch
from fieldwalk.tasks.smooth.posterior import own_scores
from fieldwalk.tasks.smooth.window import STEADY, UNSTEADY, Shortfall, choose_window, whiteness

# The corners and junctions of a clean map give it about the first of these roughnesses.
_SMOOTH = 0.09
_ROUGH = 0.35
_GRADUAL = (2.0, 3.5)  # Over these blurs, a rough border comes to mean fine detail in smooth scores, not speckle.
_FULL_DISORDER = 0.3  # Under this, white speckle is sparse, and its strength falls as the square.
_FULL_NOISE = (STEADY + UNSTEADY) / 2
_MAX_REPEATS = 4  # Larger squares are taken to be true.
_MIN_REGION_SIZE = 3.0  # Of a map before its pixels were repeated. With no regions, there are only true squares.
_MIN_SPECKLE = 0.12  # Less would do nothing but round true corners.

# What it takes for a unanimous neighbourhood to overrule a speck, whose margin is over or under a share of its class's.
_CONFIDENT_MARGIN = 0.5
_SPECKLE_FOR_CONFIDENT_SPECKS = 0.9
_SPECKLE_FOR_DOUBTFUL_SPECKS = 0.3

# A network that works at full size has seen the guide, and its borders are within the first of these blurs.
_SHARP = 3.5
_BLURRED = 9.0
MAX_COLOUR_WEIGHT = 2.5  # Over 1, since the blurred scores mix the two sides' colours and so understate the ratio
_LIKENESS_SHARE = 0.5  # Of the colour weight. More would erode rare classes.

_ECHO = 0.06  # For each unit of colour weight
_MIN_DOUBT = 0.003  # At the median pixel, once white noise is averaged away
_PATCHY = (0.25, 0.35)  # The shortfalls over which errors go from having been averaged away to lying in patches
_DOUBT_PER_PIXEL = 0.012  # The wider a window that patches defeat, the more of them it hides.
_MAX_DOUBT = 0.15
_DISTRUSTED_SPECKLE = 0.25  # From this much speckle on, a pixel's own scores have no part in the calibration.
_MAX_PIXELS = 2000  # That the calibration is measured on
_WINDOW_WEIGHTS = 2 ** np.arange(0, 8, 0.125)  # Those that are tried


def _speckle(raw: RawMap, pool: WorkerPool) -> tuple[float, float, float]:
    """How much speckle there is, the window that it needs, and its patchiness."""
    roughness = float(np.interp(raw.roughness(), [_SMOOTH, _ROUGH], [0, 1])) if raw.is_soft() else 0.0
    roughness *= float(np.interp(raw.blur, _GRADUAL, [1, 0]))
    least = 0.0
    if raw.has_specks(_CONFIDENT_MARGIN):
        roughness = 1.0
        least = _SPECKLE_FOR_CONFIDENT_SPECKS
    elif raw.is_soft() and raw.has_specks():
        least = _SPECKLE_FOR_DOUBTFUL_SPECKS
    if max(roughness, least) < _MIN_SPECKLE:
        return 0.0, 1.0, 0.0
    # Fine true detail is rough too, so it takes noisy margins as well.
    shortfall = Shortfall(raw, pool)
    noise = float(np.clip(shortfall.at(1.0) / _FULL_NOISE, 0, 1))
    visible = min(raw.disorder() / _FULL_DISORDER, 1) ** (2 * whiteness(raw))
    speckle = max(roughness * noise * visible, least)
    if speckle < _MIN_SPECKLE:
        return 0.0, 1.0, 0.0
    window, remaining = choose_window(shortfall, raw, pool)
    return speckle, window, float(np.interp(remaining, _PATCHY, [0, 1]))


def _before_repetition(raw: RawMap, pool: WorkerPool) -> tuple[RawMap, int]:
    """A noisy map that was enlarged by repeating its pixels, at its own size, and the factor. Any other stays."""
    repeats = raw.repeats()
    if 1 < repeats <= _MAX_REPEATS:
        original = RawMap(raw.sample.thinned(repeats), pool)
        if original.border_edges and original.has_specks() and original.region_size() >= _MIN_REGION_SIZE:
            return original, repeats
    return raw, 1


def _window_weight(averaged: Array, valid: Array, doubt: float) -> float:
    """The weight at which the softmax of `averaged` is wrong at the median pixel with a probability of `doubt`."""
    pixels = np.flatnonzero(valid)
    values = flat(averaged)[:, pixels[:: len(pixels) // _MAX_PIXELS | 1]]
    values = values[:, np.ptp(values, axis=0) > 1e-3]  # Blank areas are at chance under any weight.
    if not values.size:
        return 1.0
    values -= values.max(axis=0)

    def median_confidence(weight: float) -> float:
        return float(np.median(special.softmax(weight * values, axis=0).max(axis=0)))

    strongest = len(_WINDOW_WEIGHTS) - 1
    return float(_WINDOW_WEIGHTS[bisect_left(_WINDOW_WEIGHTS, 1 - doubt, hi=strongest, key=median_confidence)])


def _own_weight(errors: ErrorModel) -> float:
    """The guide's terms come from the scores themselves, so the two together are surer than they should be."""
    return 1 / (1 + _ECHO * errors.colour_weight)


def _calibration(averaged: Array, valid: Array, errors: ErrorModel) -> Calibration:
    """The scores' own scale is believed only as far as they have no speckle."""
    share = min(errors.speckle / _DISTRUSTED_SPECKLE, 1)
    doubt = min(_MIN_DOUBT + _DOUBT_PER_PIXEL * errors.patchiness * errors.window, _MAX_DOUBT)
    return Calibration((1 - share) * _own_weight(errors), share * _window_weight(averaged, valid, doubt), share * doubt)


def with_speckle(sample: Patch, errors: ErrorModel, speckle: float, window: float, pool: WorkerPool) -> ErrorModel:
    """`errors` with a given strength and window, and all that follows from them."""
    if not speckle or pool.overdue():
        return replace(errors, speckle=0.0, classes=None, calibration=Calibration(_own_weight(errors)))
    errors = replace(errors, speckle=speckle, window=window)
    probabilities = softmax(own_scores(sample, errors, pool), pool, 1 / errors.temperature)
    mean = window_mean(sample, errors, pool)
    averaged = mean(probabilities)
    return replace(
        errors,
        classes=measure_classes(sample, probabilities, averaged, mean, errors, pool),
        calibration=_calibration(averaged, sample.valid, errors),
    )


def estimate_errors(raw: RawMap, pool: WorkerPool) -> ErrorModel:
    sample = raw.sample
    if sample.classes < 2 or not raw.border_edges:
        return ErrorModel(raw.typical_margin)
    original, repeats = _before_repetition(raw, pool)
    speckle, window, patchiness = _speckle(original, pool)
    colour_weight = float(np.interp(raw.blur, [_SHARP, _BLURRED], [0, MAX_COLOUR_WEIGHT])) * (1 - speckle)
    errors = ErrorModel(
        margin=raw.typical_margin,
        guide=measure_guide(sample),
        blur=raw.blur,
        repeats=repeats,
        patchiness=patchiness,
        colour_weight=colour_weight,
        likeness_weight=_LIKENESS_SHARE * colour_weight,
    )
    return with_speckle(sample, errors, speckle, repeats * window, pool)
