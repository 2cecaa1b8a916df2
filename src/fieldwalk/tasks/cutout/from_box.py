"""The odds of the object that come from a box round it.

An object is a place that a random walk is slow to leave: it is far from the box's sides, and enclosed by borders. So
its odds go as a power of the expected time to leave the box (Grady and Schwartz, PAMI 2006). It also comes near each
side of its box (Lempitsky, Kohli, Rother and Sharp, ICCV 2009), so the odds are raised until it does.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.tiling import shape_of
from fieldwalk.tasks.cutout.colours import Appearance
from fieldwalk.tasks.cutout.cues import FIRST_BLUR, Prior, class_probabilities, walk_on
from fieldwalk.tasks.cutout.marks import BACKGROUND, OBJECT, extent_of
from fieldwalk.tasks.cutout.scene import Blocks
from fieldwalk.tasks.deadline import check_time


class _Powers(NamedTuple):
    """The object's odds are a product of cues, each to a power."""

    time: float
    colour: float
    log_scale: float


_POWERS = {2: _Powers(time=2, colour=0.2, log_scale=0.6), 3: _Powers(time=3.5, colour=0.5, log_scale=0)}
_CORE_RADIUS = 0.6  # The object's first colours are those within this share of the ellipse that fills the box.
_OUTLIER_SHARE = 0.04  # The share of each class that may have any colour
_TIME_QUANTILE = 0.9  # Times are measured in this quantile of those in the box.
_TIME_FLOOR = 0.03
_CENTRE_FALLOFF = 1.0  # A step counts as exp(−this · squared radius), since a box's corners are seldom the object.
_STROKE_FLOOR = 0.02  # Bounds the odds beside a stroke on the object
_MIN_SPAN = 0.75  # The share of each side of its box that an object is expected to span
_MAX_RAISE = 1.5  # In nats, so that a clear object in a loose box stays as it is
_RAISES = 7
_TINY = 1e-12


def box_prior(blocks: Blocks, in_box: Array, appearance: Appearance, run: Run) -> Prior:
    """The blocks outside the box are seeds of the background."""
    powers = _POWERS[len(blocks.shape)]
    outside = blocks.seeds == BACKGROUND
    strokes = blocks.seeds == OBJECT
    squared_radii = _squared_radii(in_box)
    core = (squared_radii <= max(_CORE_RADIUS**2, squared_radii.min())) & ~outside
    likelihoods = appearance.log_likelihoods(np.array([outside, core | strokes]), _OUTLIER_SHARE, FIRST_BLUR)
    probabilities = class_probabilities(likelihoods)
    check_time(run)

    times = walk_on(blocks, probabilities, outside)[0].steps(np.exp(-_CENTRE_FALLOFF * squared_radii))
    unit = float(np.quantile(times[in_box], _TIME_QUANTILE)) + _TINY
    log_odds = powers.time * np.log(times / unit + _TIME_FLOOR) + powers.log_scale
    log_odds += powers.colour * (likelihoods[OBJECT] - likelihoods[BACKGROUND])
    check_time(run)
    log_odds += _raise_to_span(log_odds, in_box)
    if strokes.any():
        meetings = walk_on(blocks, probabilities, outside | strokes)[0].ending_at(strokes)
        log_odds -= powers.time * np.log(1 + _STROKE_FLOOR - meetings)
    return Prior(np.array([np.zeros_like(log_odds), log_odds]), np.full(2, _OUTLIER_SHARE), BACKGROUND)


def _squared_radii(in_box: Array) -> Array:
    """From the box's centre. It is 1 on the ellipse that fills the box."""
    squared_radii = np.zeros(in_box.shape, np.float32)
    coordinates: tuple[Array, ...] = np.indices(in_box.shape, sparse=True)
    for positions, side in zip(coordinates, extent_of(in_box)):
        centre = (side.start + side.stop - 1) / 2
        half_width = (side.stop - side.start) / 2
        squared_radii += np.square((positions - centre) / half_width)
    return squared_radii


def _raise_to_span(log_odds: Array, in_box: Array) -> float:
    """The least that must be added to `log_odds` for the likely blocks to span the box, up to a limit."""
    inside = log_odds[extent_of(in_box)]
    for amount in np.linspace(0, _MAX_RAISE, _RAISES).tolist():
        likely = inside + amount > 0
        if likely.any() and (np.divide(shape_of(extent_of(likely)), inside.shape) >= _MIN_SPAN).all():
            return amount
    return _MAX_RAISE
