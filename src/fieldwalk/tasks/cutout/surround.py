"""Seeds for the background, when the strokes are on objects only."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pyramids import Coarsening
from fieldwalk.tasks.cutout.cues import path_lengths
from fieldwalk.tasks.cutout.geodesic import distances_from
from fieldwalk.tasks.cutout.marks import UNMARKED
from fieldwalk.tasks.cutout.scene import Blocks, Scene

_FAR_SHARE = 0.6  # Of the frame


def seed_surround(scene: Scene, coarsening: Coarsening, seeds: Array, label: int) -> Array:
    """`seeds`, with `label` on the part of the frame that is furthest from the strokes, across borders.

    The rest of the frame is left free, since objects may touch it. A picture with no border gets no background.
    """
    blocks = Blocks(scene, coarsening, seeds)
    candidates = (blocks.frame == 1) & (seeds == UNMARKED)
    if not candidates.any() or not np.ptp(blocks.colours.reshape(len(blocks.colours), -1), axis=1).any():
        return seeds
    distances = distances_from(path_lengths(blocks), seeds != UNMARKED)
    is_far = distances >= np.quantile(distances[candidates], 1 - _FAR_SHARE)
    return np.where(candidates & is_far, np.int16(label), seeds)
