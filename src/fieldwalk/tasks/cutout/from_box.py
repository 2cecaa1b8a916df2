"""The odds of the object that come from a box round it.

An object is a place that a random walk is slow to leave: it is far from the box's sides, and enclosed by borders. So
its odds go as powers of the expected time to leave the box (Grady and Schwartz, PAMI 2006) and of the geodesic
distance out of it. It also comes near each side of its box (Lempitsky, Kohli, Rother and Sharp, ICCV 2009), so the odds
are raised until it does.

In a volume, an object fills much less of its box, and the middle may be something else. But it is mostly one tissue.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_erosion

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.tiling import shape_of
from fieldwalk.tasks.cutout.colours import Appearance
from fieldwalk.tasks.cutout.cues import CLASS_SIGMA, FIRST_BLUR, Prior, class_probabilities, path_lengths, walk_on
from fieldwalk.tasks.cutout.geodesic import distances_from
from fieldwalk.tasks.cutout.marks import BACKGROUND, OBJECT, UNMARKED, extent_of
from fieldwalk.tasks.cutout.scene import Blocks, pieces_of
from fieldwalk.tasks.deadline import check_time


class _Powers(NamedTuple):
    """The object's odds are a product of cues, each to a power."""

    time: float
    distance: float
    colour: float
    tissue: float
    log_odds: float
    """Where every cue is 1."""
    span: float
    """The share of each side of its box that an object is expected to span."""


_POWERS = {
    2: _Powers(time=0.7, distance=1.2, colour=0.15, tissue=0, log_odds=1.1, span=0.8),
    3: _Powers(time=2.5, distance=0, colour=0.5, tissue=1.5, log_odds=0.6, span=0.65),
}
_CORE_RADIUS = 0.6  # The object's first colours are those within this share of the ellipse that fills the box.
_OUTLIER_SHARE = 0.04  # The share of each class that may have any colour
_UNIT_QUANTILE = 0.9  # Times and distances are measured in this quantile of those in the box.
_FLOOR = 0.03
# A stroke multiplies the other class's odds by (the probability that a walk misses the stroke + floor) ** power.
_STROKE_POWER = 2.5
_STROKE_FLOOR = 0.02

_RAISES = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5)  # In nats. They stop short, so that a clear object may have a loose box.

# A tissue has the values between one of these quantiles and the next but one. Small objects are often the extremes.
_TISSUE_QUANTILES = (0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98, 1)
_TISSUE_BLUR = 1.7  # Of its histogram, in units of the noise
_SOLIDITY_POWER = 0.3
_SOLIDITY_FLOOR = 0.02
_HALF_EDGE_CONTRAST = 4  # The squared step, in typical steps, that is as likely an edge as not
_SPILL_WEIGHT = 5  # Of the share of the box's surroundings that a tissue fills, beside its share of the box
_TINY = 1e-12


def box_prior(blocks: Blocks, in_box: Array, appearance: Appearance, run: Run) -> Prior:
    """The blocks outside the box are seeds of the background."""
    powers = _POWERS[len(blocks.shape)]
    outside = blocks.seeds == BACKGROUND
    strokes = blocks.seeds == OBJECT
    core = _core(in_box) & ~outside
    likelihoods = appearance.log_likelihoods(np.array([outside, core | strokes]), _OUTLIER_SHARE, FIRST_BLUR)
    probabilities = class_probabilities(likelihoods)
    check_time(run)

    times = _relative(walk_on(blocks, probabilities, absorbing=outside)[0].steps(), in_box)
    log_odds = powers.log_odds + powers.time * np.log(times + _FLOOR)
    log_odds += powers.colour * (likelihoods[OBJECT] - likelihoods[BACKGROUND])
    if powers.distance and outside.any():
        distances = distances_from(path_lengths(blocks), outside)
        log_odds += powers.distance * np.log(_relative(distances, in_box) + _FLOOR)
    if powers.tissue:
        tissue = strokes if strokes.any() else _likeliest_tissue(blocks, times, in_box, run)
        typicalities = appearance.log_typicalities(tissue, _TISSUE_BLUR)
        log_odds += powers.tissue * blocks.blurred(typicalities[None], CLASS_SIGMA)[0]
    enough = (rise for rise in _RAISES if _spans(log_odds + rise > 0, in_box).min() >= powers.span)
    log_odds += next(enough, _RAISES[-1])
    check_time(run)

    if strokes.any() or (outside & in_box).any():
        walk, _ = walk_on(blocks, probabilities, absorbing=outside | strokes)
        for sign, marked in ((-1, strokes), (1, outside & in_box)):
            log_odds += sign * _STROKE_POWER * np.log(1 + _STROKE_FLOOR - walk.ending_at(marked))
    return Prior(np.array([np.zeros_like(log_odds), log_odds]), np.full(2, _OUTLIER_SHARE), BACKGROUND)


def _relative(depths: Array, in_box: Array) -> Array:
    return depths / (float(np.quantile(depths[in_box], _UNIT_QUANTILE)) + _TINY)


def _core(in_box: Array) -> Array:
    """The blocks in the middle of the box."""
    squared_radii = np.zeros(in_box.shape, np.float32)
    coordinates: tuple[Array, ...] = np.indices(in_box.shape, sparse=True)
    for positions, side in zip(coordinates, extent_of(in_box)):
        centre = (side.start + side.stop - 1) / 2
        half_width = (side.stop - side.start) / 2
        squared_radii += np.square((positions - centre) / half_width)
    return squared_radii <= max(_CORE_RADIUS**2, squared_radii.min())


def _spans(chosen: Array, in_box: Array) -> Array:
    """The share of each side of the box over which the `chosen` blocks in it range."""
    inside = chosen[extent_of(in_box)]
    return np.divide(shape_of(extent_of(inside)), inside.shape) if inside.any() else np.zeros(inside.ndim)


def _edged_share(piece: Array, blocks: Blocks) -> float:
    """The share of a piece's border that lies on edges of the picture."""
    contrasts = blocks.contrasts_between(piece)
    return float(np.mean(contrasts / (contrasts + _HALF_EDGE_CONTRAST))) if len(contrasts) else 0.0


def _likeliest_tissue(blocks: Blocks, times: Array, in_box: Array, run: Run) -> Array:
    """The inner half of the piece of like values that best spans the box, stays in it, and is deep and solid.

    A piece that is not solid is the blurred border between two tissues. One with no edge round it is part of a tissue.
    """
    values = blocks.blurred(blocks.colours[:1], CLASS_SIGMA)[0]
    limits = np.quantile(values[in_box], _TISSUE_QUANTILES)
    best_score = 0.0
    best = in_box
    for low, high in zip(limits, limits[2:]):
        check_time(run)
        members = (low <= values) & (values <= high)
        pieces = pieces_of(np.where(members, 0, UNMARKED))
        piece = pieces == np.bincount(pieces[members], times[members], 1).argmax()
        inside = piece & members & in_box
        if not inside.any():
            continue
        share = inside[in_box].mean()
        spill = piece[~in_box].sum() / max(int(np.count_nonzero(~in_box)), 1)
        solidity = binary_erosion(inside)[inside].mean()
        score = _spans(inside, in_box).prod() * times[inside].mean() * share / (share + _SPILL_WEIGHT * spill)
        score *= (solidity + _SOLIDITY_FLOOR) ** _SOLIDITY_POWER
        score *= _edged_share(inside, blocks)
        if score > best_score:
            best_score = score
            best = inside
    return best & (times >= np.median(times[best]))
