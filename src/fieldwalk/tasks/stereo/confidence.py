"""The probability that each disparity is right, when any pixel, and the pair itself, may have no match.

    P(right) = P(pair) · P(repeat) · P(surface) · (m + (1 − m) · q) · P(|error| < tolerance)

- P(pair) is the posterior that the pictures show one scene.
- P(repeat) is that of the right repeat of a pattern: 1 / (1 + the odds of its rivals).
- P(surface) is that of no jump, either between the pixel and its like-coloured neighbours or on the way from the
  nearest pixel whose texture fixes its disparity.
- m is the posterior that the pixel's match is real. If it is not, the disparity that its neighbours lent it is still
  on the right surface with probability q.
- The error on the right surface is normal. Its variance sums those of the fit, of the relief, of the
  rectification, and of the drift from the nearest texture.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import erf, expit

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import pieces
from fieldwalk.tasks.stereo.alignment import remaining_offset, sampled_matches
from fieldwalk.tasks.stereo.coarse_to_fine import Match
from fieldwalk.tasks.stereo.cues import Cues, measure_cues
from fieldwalk.tasks.stereo.layout import unpadded
from fieldwalk.tasks.stereo.level import MIN_SIGNIFICANCE
from fieldwalk.tasks.stereo.pyramid import roll_stretch
from fieldwalk.tasks.stereo.repeats import rival_odds

_LOG_ODDS_PER_SIGNIFICANCE = 4.0  # Of being a pair. They are even where a pair is refused.
_PIXELS_PER_TASK = 2**15
# In pixels. What a mask hides may be any object, near or far, so a surface is only trusted this far into it.
_MASKED_REACH = 8.0
_SLOPE_ERROR = 0.012  # In pixels of disparity for each pixel that a surface is carried beyond its last texture
_MAX_DISTANCE = 1e6  # Stands for having no anchor at all.


class ErrorModel(NamedTuple):
    """The posterior's constants. `training/stereo_confidence.py` finds them by maximum likelihood."""

    # The log odds that a match is real: the prior, and the log likelihood ratio for a unit of each cue
    prior: float
    per_margin: float
    per_wide_margin: float
    per_unmatched: float
    per_wide_elsewhere: float
    lent_is_right: float
    """q"""
    # The variance, in squared pixels, for a unit of each cue
    per_fit_variance: float
    per_roughness: float
    per_wide_roughness: float
    per_tilt_variance: float
    # The rate of jumps, for a unit of each cue
    per_elsewhere: float
    per_width: float
    """The distance is a share of the width here, since a scene has as many objects at any resolution."""


ERRORS = ErrorModel(
    prior=2.1,
    per_margin=0.36,
    per_wide_margin=1.1,
    per_unmatched=-2.6,
    per_wide_elsewhere=-3.1,
    lent_is_right=0.28,
    per_fit_variance=0.24,
    per_roughness=3.5,
    per_wide_roughness=0.27,
    per_tilt_variance=1.8,
    per_elsewhere=1.2,
    per_width=0.74,
)


def probability_right(
    errors: ErrorModel, cues: Cues, fit_variance: Array, tilt_variance: Array, width: Any, tolerance: float
) -> Array:
    """Given that the pictures are a pair."""
    distance = np.minimum(cues.distance, _MAX_DISTANCE)
    log_odds = errors.prior + errors.per_margin * cues.margin + errors.per_wide_margin * cues.wide_margin
    log_odds += errors.per_unmatched * cues.unmatched + errors.per_wide_elsewhere * cues.wide_elsewhere
    real = expit(log_odds)

    variance = errors.per_fit_variance * fit_variance + errors.per_tilt_variance * tilt_variance
    variance += errors.per_roughness * cues.roughness + errors.per_wide_roughness * cues.wide_roughness
    variance += np.square(_SLOPE_ERROR * distance)
    precise = erf(tolerance / np.sqrt(2 * variance))

    jumps = errors.per_elsewhere * cues.elsewhere + errors.per_width * distance / width
    jumps += cues.masked * distance / _MASKED_REACH
    return np.exp(-jumps) * (real + (1 - real) * errors.lent_is_right) * precise


def observations(match: Match, run: Run) -> tuple[Cues, Array, Array]:
    """The cues, the variance of the sub-pixel fit, and that which a tilt between the views' rows implies.

    A roll or a zoom that moves rows by b·x + c·y also moves columns, by c·x − b·y, which looks like disparity. Only
    the roll is undone.
    """
    height, width = match.labelled.model.shape
    left, right = match.left, match.right
    cues = measure_cues(left.features, right.features, match.trusted, match.surface.disparity, width, run)
    _, per_column, per_row = remaining_offset(sampled_matches(left), left.features, right.features, width)
    per_row += match.offset[2] - roll_stretch(match.offset)
    from_roll = np.square(per_column * (np.arange(height) - height / 2), dtype=np.float32)
    from_zoom = np.square(per_row * (np.arange(width) - width / 2), dtype=np.float32)
    return cues, unpadded(match.surface.variance, width), from_roll[:, None] + from_zoom


def confidence_of(match: Match, tolerance: float, run: Run) -> Array:
    """The float32 probability that each disparity is within `tolerance` pixels. It means nothing at no-data."""
    cues, fit_variance, tilt_variance = observations(match, run)
    is_pair = float(expit(_LOG_ODDS_PER_SIGNIFICANCE * (match.significance - MIN_SIGNIFICANCE)))
    height, width = match.labelled.model.shape
    confidence = np.empty((height, width), np.float32)
    odds = rival_odds(match.left.features, match.right.features, match.surface.disparity, width, match.possible)

    def combine(rows: slice) -> None:
        part = Cues(*(cue[rows] for cue in cues))
        if_unique = probability_right(ERRORS, part, fit_variance[rows], tilt_variance[rows], width, tolerance)
        confidence[rows] = is_pair * if_unique / (1 + odds[rows])

    run.pool.map(combine, pieces(height, _PIXELS_PER_TASK // width + 1))
    return confidence
