"""The classic cues: edges and a description of each neighbourhood, from colour, saliency and texture alone."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import blurred
from fieldwalk.imaging.resizing import resized, scaled_shape
from fieldwalk.parsing.proposals.palette import GRAIN, Palette


def _slope(maps: Array) -> Array:
    """The squared length of the gradient, summed over the last axis."""
    padded = np.pad(maps, ((1, 1), (1, 1), (0, 0)), "edge")
    steps = padded[2:, 1:-1] - padded[:-2, 1:-1], padded[1:-1, 2:] - padded[1:-1, :-2]
    return np.add(*(np.einsum("ijk,ijk->ij", step, step) for step in steps)) / 4


def _activity(lightness: Array) -> Array:
    """The size of second differences in four directions."""
    padded = np.pad(lightness, 1, "edge")
    (rows, columns) = lightness.shape
    sides = [padded[y : y + rows, x : x + columns] for y in range(3) for x in range(3)]
    return np.dstack([abs(sides[i] + sides[8 - i] - 2 * lightness) for i in range(4)])


def classic_cues(colours: Array, palette: Palette) -> tuple[Array, Array]:
    """A boundary strength from 0 to 1, and the smoothed saliency maps and texture at a quarter of the size.

    An edge is strong if it stands out from those around it, and the mix of colours or the texture changes there too.
    """
    half = scaled_shape(colours.shape, 1 / 2)
    quarter = scaled_shape(colours.shape, 1 / 4)
    steps = _slope(blurred(colours * np.array([1, 2, 2], np.float32), 1.5)) ** 0.5
    odds = (steps / (resized(blurred(resized(steps, quarter), 2.5), steps.shape) + GRAIN / 4) + 0.7) ** 4
    votes = palette.saliency(resized(colours, half))
    near = np.sqrt(blurred(votes, 1.5))
    wide = np.sqrt(blurred(resized(votes, quarter), 2))
    texture = np.log(blurred(resized(_activity(colours[..., 0]), quarter), 1.2) + GRAIN)
    for maps in (near, wide, texture):
        odds *= resized(_slope(maps) ** 0.5, colours.shape) + 0.1
    return odds / (odds + 4), np.dstack([wide, texture / 4])
