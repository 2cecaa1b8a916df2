"""Which of two regions owns their border, and so hides the other. Things are mostly convex, and gaps between them not.

A small circle around a point of the border lies half in each region if the border is straight. Otherwise less of it
lies in the convex one. Fowlkes, Martin and Malik (2007) measure such local cues to figure and ground.
"""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.shape.photograph.regions import Regions

_RADIUS = 0.04  # Of the picture's side
_CIRCLE = np.exp(2j * np.pi * (np.arange(24) + 0.5) / 24)  # No point lies on a level or an upright border.
_MIN_SHARE = 0.9  # Of a circle, in the two regions. With less it is at a junction, where every region has a corner.
_CLEAR_BEND = 0.1  # A mean difference between the two regions' shares of the circles that leaves little doubt
_NO_REGION = -1


def _regions_around(regions: Regions) -> Array:
    """The region at each point of a circle around each border, shaped (samples, borders, points)."""
    coverage = regions.coverage
    offsets = _RADIUS * coverage.count**0.5 * np.column_stack([_CIRCLE.real, _CIRCLE.imag])
    points = regions.border_centres[:, None] + offsets
    pixels = coverage.pixels_under(points)
    return np.where(coverage.bridged[pixels], regions.samples[:, regions.atoms.map[pixels]], _NO_REGION)


def convexities(regions: Regions) -> Array:
    """From 1 if the region of a border's first atom bulges into the second's, to −1 for the reverse.

    It is shaped (samples, borders), and is the same all along the border between two regions.
    """
    first, second = (regions.samples[:, atoms] for atoms in regions.atoms.pairs.T)
    around = _regions_around(regions)
    in_first, in_second = (np.mean(around == side[..., None], axis=-1) for side in (first, second))
    bends = (in_second - in_first) * (in_first + in_second > _MIN_SHARE)

    # The bends are averaged over each pair of regions, as seen from the one with the lower number.
    signs = np.sign(second - first)
    codes = np.minimum(first, second) * (regions.samples.max() + 1) + np.maximum(first, second)
    pairs = np.unique(codes.ravel(), return_inverse=True)[1]
    lengths = np.tile(regions.atoms.lengths, len(first))
    means = np.bincount(pairs, lengths * (signs * bends).ravel()) / np.bincount(pairs, lengths)
    return signs * np.tanh(means[pairs].reshape(first.shape) / _CLEAR_BEND)
