"""The odds of each class that come from where its strokes lie.

Two cues are pooled, and neither pays for the length of a border, so neither shrinks to its seeds:

- The geodesic distance to a class's strokes, on paths that pay to cross borders and colours unlike the class. It does
  not depend on how large a stroke is, and follows an object of its own colour to the end. But it runs through any gap.
- The probability that a random walk first meets the class. That takes all paths into account, so a gap lets little
  through. But it fades with distance from a small stroke.

The better the colours tell the strokes apart, the more the first counts.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.tasks.cutout.colours import Appearance
from fieldwalk.tasks.cutout.cues import (
    CLASS_SIGMA,
    FIRST_BLUR,
    Prior,
    class_probabilities,
    colour_separation,
    path_lengths,
    walk_on,
)
from fieldwalk.tasks.cutout.geodesic import distances_from
from fieldwalk.tasks.cutout.lattice import Lattice
from fieldwalk.tasks.cutout.scene import Blocks
from fieldwalk.tasks.deadline import check_time


class _Powers(NamedTuple):
    """A class's odds are a product of cues, each to a power. A pair is for a separation of 0 and of 1."""

    distance: tuple[float, float]
    walk: tuple[float, float]
    breadth: tuple[float, float]
    breadth_on_frame: float
    strange_leak: float
    """How readily a walk ends in the background at a block that is like no object, though no stroke is near."""
    sigma: float
    """In blocks: the blur of the log odds."""


# By the number of axes. A volume has more gaps for a path to run through, its strokes cover less of it, and an object
# in it is mostly one tissue.
_POWERS = {
    2: _Powers(distance=(0.5, 2.2), walk=(1.2, -0.2), breadth=(0, 0.7), breadth_on_frame=15, strange_leak=0, sigma=0.5),
    3: _Powers(distance=(0.5, 1.5), walk=(2.0, 1.5), breadth=(0, 0), breadth_on_frame=2, strange_leak=0.01, sigma=1.0),
}
_STRANGE_NATS = 1.5  # A colour starts to be strange when it is this much less likely than a class's commonest.
_MIN_WALK_POWER = 0.15  # Below this, the walk is not worth its time.
_WALK_FLOOR = 0.01  # Added to its probabilities, which bounds their odds
_DISTANCE_OFFSET = {2: 0.04, 3: 0.1}  # The same for distances, as a share of the sum of the two least

# A path pays for each nat by which a block's colour is less like its class than like the likeliest, within limits.
_TOLL_PER_NAT = {2: 45, 3: 25}
_FREE_NATS = 1
_MAX_NATS = 4

# A small stroke shows too few colours, and a walk seldom meets it. So it is grown to a share of the blocks, by the
# number of axes; but not across a border, nor more than a share of the way to another class.
_CLICK_SHARE = {2: 0.002, 3: 0.003}
_MAX_CLICK_RADIUS = 14
_CLICK_REACH = 0.5

_OUTLIER_SHARE = {2: 0.015, 3: 0.04}  # The share of the broadest class that may have any colour
_MIN_OUTLIER_SHARE = 0.002
_OFF_CENTRE_WEIGHT = 0.3  # How much distance from the picture's centre counts as breadth, beside the strokes' variance
_FRAME_SHARE_FLOOR = 0.3
_LEAK_POWER = 4  # A walk that leaves the picture ends in each class with odds of its breadth to this power.
_TINY = np.float32(1e-3)


class Samples(NamedTuple):
    """The blocks under and near each class's strokes, and what they say of the colours."""

    members: Array
    """(classes, *shape)"""
    likelihoods: Array
    """The log likelihood of each block's colour under each class, blurred: (classes, *shape)."""
    appearance: Appearance


def stroke_prior(blocks: Blocks, seeds: Array, appearance: Appearance, run: Run) -> tuple[Prior, Samples]:
    """From `seeds` (classes, *shape), which is True where a block is marked as a class."""
    ndim = len(blocks.shape)
    powers = _POWERS[ndim]
    lengths = path_lengths(blocks)
    samples = np.array([_grown(own, seeds.any(axis=0) & ~own, lengths) for own in seeds])
    samples &= seeds | (samples.sum(axis=0) == 1)
    spreads = _spreads(seeds, blocks.spacing)
    likelihoods = appearance.log_likelihoods(samples, _outlier_shares(spreads, ndim), FIRST_BLUR)
    probabilities = class_probabilities(likelihoods)
    separation = colour_separation(probabilities, samples)
    check_time(run)

    likelihoods = blocks.blurred(likelihoods, CLASS_SIGMA)
    distances = _class_distances(lengths, seeds, likelihoods)
    offsets = _DISTANCE_OFFSET[ndim] * _sum_of_two_least(distances) + _TINY
    log_odds = -_between(powers.distance, separation) * np.log(distances + offsets)
    breadths = _breadths(spreads, distances, blocks.frame * blocks.live)
    # The more classes there are, the less likely it is that one is the background of all the others.
    breadth_powers = (_between(powers.breadth, separation) + powers.breadth_on_frame * blocks.frame) / (len(seeds) - 1)
    log_odds += np.multiply.outer(np.log(breadths), breadth_powers)
    check_time(run)

    walk_power = _between(powers.walk, separation)
    if walk_power > _MIN_WALK_POWER:
        log_odds += walk_power * np.log(
            _first_meetings(blocks, samples, probabilities, breadths, appearance, run) + _WALK_FLOOR
        )
    prior = Prior(blocks.blurred(log_odds, powers.sigma), _outlier_shares(breadths, ndim), int(breadths.argmax()))
    return prior, Samples(samples, likelihoods, appearance)


def _between(ends: tuple[float, float], share: float) -> float:
    return ends[0] + share * (ends[1] - ends[0])


def _outlier_shares(breadths: Array, ndim: int) -> Array:
    return _OUTLIER_SHARE[ndim] * breadths**2 + _MIN_OUTLIER_SHARE


def _grown(own: Array, others: Array, lengths: Lattice) -> Array:
    """A class's seeds, with the blocks nearest to them if they are only clicks."""
    n_clicks = ndimage.label(own, np.ones((3,) * own.ndim))[1]
    wanted = min(int(n_clicks * _CLICK_SHARE[own.ndim] * own.size), own.size - 1)
    if np.count_nonzero(own) >= wanted:
        return own
    distances = distances_from(lengths, own)
    radius = min(np.partition(distances.ravel(), wanted)[wanted], _CLICK_REACH * distances[others].min())
    return distances <= min(radius, _MAX_CLICK_RADIUS)


def _class_distances(lengths: Lattice, seeds: Array, likelihoods: Array) -> Array:
    nats = (likelihoods.max(axis=0) - likelihoods - _FREE_NATS).clip(0, _MAX_NATS)
    tolls = _TOLL_PER_NAT[len(lengths.shape)] * nats
    return np.array([distances_from(lengths, own, own_tolls) for own, own_tolls in zip(seeds, tolls)])


def _sum_of_two_least(planes: Array) -> Array:
    least = second = np.full_like(planes[0], np.inf)
    for plane in planes:
        second = np.minimum(second, np.maximum(least, plane))
        least = np.minimum(least, plane)
    return least + second


def _spreads(seeds: Array, spacing: list[float]) -> Array:
    """How widely each class's strokes range, and how far from the centre, relative to the class with the most."""
    centre = (np.array(seeds.shape[1:]) - 1) / 2
    spreads = []
    for own in seeds:
        positions = (np.transpose(np.unravel_index(np.flatnonzero(own), own.shape)) - centre) * spacing
        variance = positions.var(axis=0).sum()
        mean_square_radius = np.square(positions).sum(axis=1).mean()
        # Even one marked block has the width of a block.
        spreads.append(np.sqrt(variance + _OFF_CENTRE_WEIGHT * mean_square_radius) + 1)
    return (np.array(spreads) / max(spreads)).astype(np.float32)


def _breadths(spreads: Array, distances: Array, frame: Array) -> Array:
    """How much each class is like a background: its strokes range widely, and it is nearest to much of the frame."""
    on_frame = frame > 0
    lengths = np.bincount(distances[:, on_frame].argmin(axis=0), frame[on_frame], len(spreads))
    breadths = spreads * (lengths / (lengths.sum() + _TINY) + _FRAME_SHARE_FLOOR)
    return (breadths / breadths.max()).astype(np.float32)


def _first_meetings(
    blocks: Blocks, samples: Array, probabilities: Array, breadths: Array, appearance: Appearance, run: Run
) -> Array:
    """For each class, the probability that a walk from each block meets it first."""
    background = int(breadths.argmax())
    rate = _POWERS[len(blocks.shape)].strange_leak
    strangeness = _strangeness(blocks, np.delete(samples, background, axis=0), appearance) if rate else 0.0
    walk, leaks = walk_on(blocks, probabilities, np.logical_or.reduce(samples), rate * strangeness)
    leak_shares = breadths**_LEAK_POWER / np.sum(breadths**_LEAK_POWER)

    def meetings(label: int) -> Array:
        check_time(run)
        return walk.ending_at(samples[label], leak_shares[label] * leaks)

    found = run.pool.map(meetings, [label for label in range(len(samples)) if label != background])
    found.insert(background, (1 - np.sum(found, axis=0)).clip(min=0))
    return np.array(found)


def _strangeness(blocks: Blocks, samples: Array, appearance: Appearance) -> Array:
    """From 0 to 1, how unlike all the `samples` each block is."""
    typicalities = np.array([appearance.log_typicalities(own, FIRST_BLUR) for own in samples])
    return (-_STRANGE_NATS - blocks.blurred(typicalities, CLASS_SIGMA).max(axis=0)).clip(0, 1)
