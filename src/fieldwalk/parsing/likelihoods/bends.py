"""How a line of text tilts and sags within its box, as it does on a curled page or a bottle."""

from itertools import product

import numpy as np

from fieldwalk.compute.aliases import Array

_BLOCKS = 12  # Along the line. Each is shifted as a whole.
_MIN_ASPECT = 5  # A shorter line's ascenders and descenders would pass for a bend.
_MAX_SHIFT = 6  # In rows, of the tilt at either end, and of the sag between the ends and the middle
_MIN_IMPROVEMENT = 1.2  # Over a straight line


def shifts(bend: Array, along: Array) -> Array:
    """The rows by which a line is lower than its box, at places from 0 to 1 along it. `bend` is its tilt and sag."""
    tilt, sag = bend
    from_middle = 2 * along - 1
    return tilt * from_middle + sag * (1 / 3 - np.square(from_middle))  # Both terms have a mean of zero.


def find_bend(colours: Array) -> Array:
    """The tilt and sag that best line up the ends of a strip's upright strokes."""
    rows, columns = colours.shape[:2]
    if columns < _MIN_ASPECT * rows:
        return np.zeros(2)
    strokes = abs(np.diff(colours, axis=1)).sum(axis=2)
    profiles = np.array([block.mean(axis=1) for block in np.array_split(strokes, _BLOCKS, axis=1)])
    profiles = np.gradient(profiles, axis=1)  # Its peaks are the baseline and the tops of the letters.
    margin = 2 * _MAX_SHIFT
    padded = np.pad(profiles, ((0, 0), (margin, margin)))

    bends = np.array(list(product(range(-_MAX_SHIFT, _MAX_SHIFT + 1), repeat=2)))
    blocks = np.arange(_BLOCKS)
    offsets = np.rint(shifts(bends.T[..., None], (blocks + 0.5) / _BLOCKS)).astype(int)
    shifted = padded[blocks[:, None], margin + offsets[..., None] + np.arange(rows)]  # (bends, blocks, rows)
    sharpness = np.square(shifted.sum(axis=1)).sum(axis=1)
    straight = np.square(profiles.sum(axis=0)).sum()
    return bends[sharpness.argmax()] if sharpness.max() > _MIN_IMPROVEMENT * straight else np.zeros(2)
