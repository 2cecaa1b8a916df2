"""Seeds for the background, when the strokes are on objects only."""

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pyramids import Coarsening
from fieldwalk.tasks.cutout.cues import CLASS_SIGMA, path_lengths
from fieldwalk.tasks.cutout.geodesic import nearest_seeds
from fieldwalk.tasks.cutout.marks import UNMARKED
from fieldwalk.tasks.cutout.scene import Blocks, Scene, pieces_of, sampled_steps, typical_step

_FAR_SHARE = 0.6  # Of the frame
_TOLERANCES = (4, 8, 16, 32)  # In typical steps
_MAX_GROWTH = 1.4
_MIN_SIDE = 4  # In blocks. A smaller region of even colour may be a spot on the object.
_RING_GAP = 2  # In blocks


def seed_surround(scene: Scene, coarsening: Coarsening, seeds: Array, label: int) -> Array:
    """`seeds`, with `label` on the part of the frame that is furthest from the strokes, across borders.

    The rest of the frame is left free, since objects may touch it. A picture with no border gets no background.
    The frame of a scan shows only air, so what lies round a plain object is marked too.
    """
    blocks = Blocks(scene, coarsening, seeds)
    candidates = (blocks.frame == 1) & (seeds == UNMARKED)
    if not candidates.any() or not np.ptp(blocks.colours.reshape(len(blocks.colours), -1), axis=1).any():
        return seeds
    strokes = pieces_of(seeds)
    if strokes.max() > np.iinfo(np.int16).max:  # Scattered marks, which are not one for each object
        strokes = strokes.clip(max=1)
    distances, nearest = nearest_seeds(path_lengths(blocks), np.where(strokes > 0, strokes, UNMARKED))
    is_far = distances >= np.quantile(distances[candidates], 1 - _FAR_SHARE)
    on_frame = candidates & is_far
    return np.where(on_frame | _round_plain_objects(blocks, strokes, nearest, on_frame), np.int16(label), seeds)


def _round_plain_objects(blocks: Blocks, strokes: Array, nearest: Array, on_frame: Array) -> Array:
    """A ring round each stroke's region of even colour, if that has a clear end.

    It has if it hardly grows when the tolerance is doubled (Matas, Chum, Urban and Pajdla, BMVC 2002). `strokes`
    numbers the strokes from 1, and `nearest` has the number of the nearest to each block.
    """
    colours = blocks.blurred(blocks.colours, CLASS_SIGMA)
    marked = strokes > 0
    sizes = np.bincount(strokes[marked]).clip(min=1)
    means = np.array([np.bincount(strokes[marked], plane[marked]) / sizes for plane in colours], np.float32)
    noise = typical_step(sampled_steps(blocks.squared_steps(colours)))
    departures = np.linalg.norm(colours - means.take(nearest, axis=1), axis=0) / noise

    def region(tolerance: float) -> Array:
        pieces = pieces_of(np.where(departures < tolerance, nearest, UNMARKED))
        return (pieces > 0) & np.isin(pieces, pieces[marked])

    def count(chosen: Array) -> Array:
        return np.bincount(nearest[chosen], minlength=len(sizes))

    rings = np.zeros(marked.shape, bool)
    is_open = np.ones(len(sizes), bool)
    inner = region(_TOLERANCES[0])
    for tolerance in _TOLERANCES[1:]:
        outer = region(tolerance)
        is_open &= count(outer & on_frame) == 0
        is_stable = (count(inner) >= _MIN_SIDE**marked.ndim) & (count(outer) <= _MAX_GROWTH * count(inner))
        is_plain = is_open & is_stable & (count(marked & ~inner) == 0)
        if is_plain.any():
            near = ndimage.maximum_filter(outer, 2 * _RING_GAP + 1)
            rings |= ndimage.maximum_filter(near, 3) & ~near & is_plain[nearest] & (departures > tolerance)
        is_open &= ~is_plain
        if not is_open[1:].any():
            break
        inner = outer
    return rings & ~marked
