"""Which pixels are the lines of a drawing, or the edges of plain blocks, and whether a picture is either.

The paper's colour is the median along the picture's border. A pixel's contrast is its distance from that colour, and
ink is what has enough contrast. If the ink is too thick to be lines, it is shaded faces, and their edges are taken.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage import filters, measure, morphology

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import blurred
from fieldwalk.parsing.coverage import Coverage

# Blurs, in pixels. More suppresses noise, and less keeps close lines apart.
_CONTRAST_BLUR = 0.8
_GRADIENT_BLUR = 1.3
_MAX_SPECK_AREA = 24  # Pixels. A mark or a hole that is no larger is noise.
_LENGTH_PER_SKELETON_PIXEL = 1.1  # The mean over directions: 1 along an axis, and √2 along a diagonal.

# Most of a drawing is paper, so a low quantile of the contrast measures noise and a very high one measures ink.
_NOISE_QUANTILE = 0.3
_NOISE_PER_QUANTILE = 1.5
_INK_QUANTILE = 0.998

# The threshold is Otsu's, held between two shares of the ink's contrast, and clear of the noise.
_MIN_THRESHOLD_SHARE = 0.35
_MAX_THRESHOLD_SHARE = 0.5
_NOISE_MARGIN = 4
_MIN_THRESHOLD = 0.02

# Ink is a shaded face, and not a line, if it is deeper than both of these: pixels, and a part of the longer side.
_MAX_LINE_RADIUS = 8
_SIDE_PER_LINE_RADIUS = 40

# An edge's gradient is clear of the noise, and above these: a share of the steepest, and a floor.
_MIN_GRADIENT_SHARE = 0.04
_MIN_GRADIENT = 0.003
_MIN_SHARE_OF_NEIGHBOURS = 0.3  # Of the steepest gradient beside it, which trims the flanks of a strong edge

# What a plain picture may have. Looser limits accept rougher drawings, and mistake more photographs for them.
_MAX_NOISE_SHARE = 0.15  # Of the ink's contrast, as are the next two
_MAX_BORDER_SHARE_FOR_LINES = 0.3
_MAX_BORDER_SHARE_FOR_FACES = 0.1
_BORDER_QUANTILE = 0.9
_MAX_INK_COVER = 0.25
_MAX_STRAY_SHARE = 0.15  # Edge pixels with no ink in the window round them, for each pixel of ink
_STRAY_WINDOW = 9


class Ink(NamedTuple):
    """The lines in a picture."""

    mask: Array
    strength: Array
    """From −1 on paper to 1 on ink, and 0 where there is no data."""
    unseen: Array
    """The gaps in the data, behind which a line may run on."""
    width: float
    """Of a line, in pixels."""
    shaded: bool
    """Whether the lines are the edges between shaded faces."""
    plain: bool
    """Whether the rest of the picture is as blank as paper."""


def _without_specks(mask: Array) -> Array:
    parts = measure.label(mask)
    areas = np.bincount(parts.ravel())
    return mask & (areas[parts] > _MAX_SPECK_AREA)


def _without_specks_or_pinholes(mask: Array) -> Array:
    paper = ~_without_specks(mask)
    return ~_without_specks(paper)


def _contrasts(rgb: Array) -> tuple[Array, Array]:
    """The distance from the paper's colour of every pixel, and of those on the picture's border."""
    smooth = blurred(rgb, _CONTRAST_BLUR)
    border = np.vstack([smooth[0], smooth[-1], smooth[:, 0], smooth[:, -1]])
    paper = np.median(border, axis=0)
    return np.linalg.norm(smooth - paper, axis=-1), np.linalg.norm(border - paper, axis=-1)


def _threshold(contrast: Array, ink_contrast: float, noise: float) -> float:
    capped = min(filters.threshold_otsu(contrast), _MAX_THRESHOLD_SHARE * ink_contrast)
    return max(capped, _MIN_THRESHOLD_SHARE * ink_contrast, _NOISE_MARGIN * noise, _MIN_THRESHOLD)


def _gradient_magnitude(rgb: Array) -> Array:
    # The padding lets a picture that is one pixel wide have a gradient.
    padded = np.pad(blurred(rgb, _GRADIENT_BLUR), ((1, 1), (1, 1), (0, 0)), "edge")
    gradients = np.gradient(padded, axis=(0, 1))  # (direction, row, column, channel)
    return np.linalg.norm(gradients, axis=(0, 3))[1:-1, 1:-1]


def _is_blank_paper(border_contrast: Array, ink_contrast: float, noise: float, shaded: bool) -> bool:
    if shaded:
        max_border_contrast = _MAX_BORDER_SHARE_FOR_FACES * ink_contrast
    else:
        max_border_contrast = _MAX_BORDER_SHARE_FOR_LINES * ink_contrast + noise
    even_border = np.quantile(border_contrast, _BORDER_QUANTILE) < max_border_contrast
    return bool(even_border and noise < _MAX_NOISE_SHARE * ink_contrast)


def _explains_edges(mask: Array, is_edge: Array, coverage: Coverage) -> bool:
    """Whether the ink is sparse, and yet nearly all of the picture's edges are beside it."""
    stray = is_edge & coverage.valid & ~ndimage.maximum_filter(mask, _STRAY_WINDOW)
    return bool(
        mask.any() and coverage.listed(mask).mean() < _MAX_INK_COVER and stray.sum() < _MAX_STRAY_SHARE * mask.sum()
    )


def find_ink(rgb: Array, coverage: Coverage) -> Ink:
    """Whatever differs from the paper by about half as much as a line does. No-data has the nearest data's colour."""
    contrast, border_contrast = _contrasts(rgb)
    contrasts = coverage.listed(contrast)
    noise = _NOISE_PER_QUANTILE * np.quantile(contrasts, _NOISE_QUANTILE)
    ink_contrast = np.quantile(contrasts, _INK_QUANTILE)
    threshold = _threshold(contrasts, ink_contrast, noise)
    seen = coverage.bridged
    mask = _without_specks_or_pinholes(seen & (contrast > threshold))

    radius = ndimage.distance_transform_cdt(mask).max()
    shaded = bool(radius > max(_MAX_LINE_RADIUS, max(mask.shape) / _SIDE_PER_LINE_RADIUS))
    gradient = _gradient_magnitude(rgb)
    gradients = coverage.listed(gradient)
    min_gradient = max(_NOISE_MARGIN * np.median(gradients), _MIN_GRADIENT_SHARE * gradients.max(), _MIN_GRADIENT)
    if shaded:
        local_minimum = _MIN_SHARE_OF_NEIGHBOURS * ndimage.maximum_filter(gradient, size=3)
        mask = _without_specks_or_pinholes(seen & (gradient > np.maximum(min_gradient, local_minimum)))

    blank_paper = _is_blank_paper(border_contrast, ink_contrast, noise, shaded)
    length = morphology.skeletonize(mask).sum() * _LENGTH_PER_SKELETON_PIXEL
    strength = 2 * (contrast / threshold - 1)  # −1 at half the threshold, and 1 at one and a half
    return Ink(
        mask=mask,
        strength=np.where(seen, strength.clip(-1, 1), 0).astype(np.float32),
        unseen=~seen,
        width=mask.sum() / max(length, 1),
        shaded=shaded,
        plain=blank_paper and _explains_edges(mask, gradient > min_gradient, coverage),
    )
