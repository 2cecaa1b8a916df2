"""Bending each scene's depths towards a guess that the caller brings."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.shape.photograph.depths import SKY_DEPTH, Depths, Springs, solve
from fieldwalk.shape.photograph.regions import Regions

# Stiffnesses of the correction to an atom's log depth
_TO_HINT = 200  # In an atom that has any of the hint
_WITHIN_REGION = 5  # At each border, so that a hint at a few places moves their regions
_TO_ZERO = 0.05
_MIN_SPREAD = 0.3  # In log depth, so that a hint still has an effect where the cues see a flat scene.


def following(hint: Array, depths: Depths, regions: Regions, random: np.random.Generator) -> Depths:
    """The depths, given a `hint` in any units or NaN at each pixel.

    The hint is first given the mean and the spread of the scenes' own log depths at its pixels.
    """
    known = np.isfinite(hint) & regions.coverage.valid
    values = hint[known]
    if not len(values) or values.min() == values.max():
        return depths
    if values.min() > 0:
        values = np.log(values)
    values = values / abs(values).max()  # Their squares must neither overflow nor vanish.
    atoms = regions.atoms.map[known]
    count = len(regions.shares)
    known_areas = np.bincount(atoms, minlength=count)
    scores = np.bincount(atoms, (values - values.mean()) / values.std(), count) / known_areas.clip(1)
    own = depths.log_depths.mean(axis=0)[atoms]
    # Nothing is beyond the sky, so a hint that reached past it would lose the order of its far end.
    headroom = np.log(SKY_DEPTH) - own.mean()
    spread = max(own.std(), _MIN_SPREAD)
    if spread * scores.max() > headroom:
        spread = max(headroom / scores.max(), _MIN_SPREAD)
    targets = spread * scores + min(own.mean(), np.log(SKY_DEPTH) - spread * scores.max())

    shape = depths.log_depths.shape
    is_hinted = known_areas > 0
    to_hint = Springs(np.broadcast_to(_TO_HINT * is_hinted, shape), targets - depths.log_depths)
    to_zero = Springs(np.full(shape, _TO_ZERO), np.zeros(shape))
    links = Springs(_WITHIN_REGION * regions.joined.astype(float), np.zeros(regions.joined.shape))
    corrections = solve(regions.atoms.pairs, [to_hint, to_zero], links, random)
    return Depths(depths.log_depths + corrections.log_depths, np.where(is_hinted, corrections.errors, depths.errors))
