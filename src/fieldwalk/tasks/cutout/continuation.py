"""Following a thin object in a volume beyond where the cues of a click fade.

A walk along a vessel soon leaks through the wall, so the first answer ends in the middle of it. Such an end can be
told from a real one: the object's own colour goes on, and is no thicker than where it was cut. A neighbour that only
touches, or a wide tissue of the same colour, is much thicker than the neck that joins it.

Only clicks are followed. Longer strokes show how far the object is meant to go.
"""

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.tiling import shape_of
from fieldwalk.tasks.cutout.cues import CLASS_SIGMA
from fieldwalk.tasks.cutout.marks import UNMARKED, extent_of
from fieldwalk.tasks.cutout.scene import Blocks, pieces_of

_MAX_CLICK_SIDE = 7  # In blocks
_CLEAR_NATS = 1.5  # By how much a colour must be more like the object than like the background
_MIN_DENSITY = 0.4  # Of such blocks, round one. It drops specks of noise, and fills holes.
_MIN_DEPTH_RATIO = 0.7  # Of the cut, over the continuation. Two balls that overlap by a fifth of a radius have 0.44.
_MIN_LENGTH = 5  # In the continuation's depths. What is shorter is a rim or a lump.
_MIN_SHARE = 0.05  # Of the object's volume


def continuations(blocks: Blocks, seeds: Array, labels: Array, likelihoods: Array, background: int) -> Array:
    """At the blocks of the background into which an object goes on, its class. The rest are `UNMARKED`."""
    found = np.full(labels.shape, UNMARKED, np.int16)
    clicked = [label for label in range(len(likelihoods)) if label != background and _are_clicks(seeds == label)]
    for label in clicked:
        is_clear = likelihoods[label] - likelihoods[background] > _CLEAR_NATS
        is_like = blocks.blurred(is_clear[None].astype(np.float32), CLASS_SIGMA)[0] > _MIN_DENSITY
        own = labels == label
        beyond = is_like & (labels == background)
        if not own.any() or beyond.sum() < _MIN_SHARE * own.sum():
            continue
        pieces = pieces_of(np.where(beyond, 0, UNMARKED))
        on_cut = beyond & ndimage.maximum_filter(own & is_like, 3)
        numbers = np.setdiff1d(pieces[on_cut], pieces[seeds != UNMARKED])
        for number in numbers[np.bincount(pieces.ravel())[numbers] >= _MIN_SHARE * own.sum()]:
            piece = pieces == number
            if _goes_on(piece, on_cut, is_like, blocks.spacing):
                found[piece] = label
    return found


def _are_clicks(marked: Array) -> bool:
    strokes = ndimage.find_objects(pieces_of(np.where(marked, 0, UNMARKED)))
    return all(max(shape_of(stroke)) <= _MAX_CLICK_SIDE for stroke in strokes)


def _goes_on(piece: Array, on_cut: Array, is_like: Array, spacing: list[float]) -> bool:
    """Whether a piece is about as thick at the cut as anywhere, and reaches well beyond it."""
    window = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in extent_of(piece))
    piece, on_cut = piece[window], (on_cut & piece)[window]
    depths = ndimage.distance_transform_edt(is_like[window], spacing)
    depth = depths[piece].max()
    if depths[on_cut].max() < _MIN_DEPTH_RATIO * depth:
        return False
    return bool(ndimage.distance_transform_edt(~on_cut, spacing)[piece].max() >= _MIN_LENGTH * depth)
