"""What the steps between neighbouring pixels say: which pixels are blends, and where a border would be unnatural."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.neighbours import axis_pairs
from fieldwalk.imaging.tiling import Window
from fieldwalk.parsing.rasters.likelihood import RasterPrices

_BLEND_STEPS = 2.0  # How many of its own steps a pixel on a blurred edge typically is from the nearer side
_CHANCE_COMPONENTS = 2  # In so few, a step on an edge is often small by chance, so they do not count against a border.
_MAX_ELONGATION = 8  # Slices that are further apart than this are as good as separate pictures.


class Pixels(NamedTuple):
    """Part of a raster, as its regions see it."""

    components: Array
    weights: Array
    faces: Array
    """For each axis, the length of border that counts between each pixel and the next."""
    mean_step: float

    def inside(self, window: Window) -> "Pixels":
        components = np.ascontiguousarray(self.components[window])
        return Pixels(components, np.ascontiguousarray(self.weights[window]), self.faces[:, *window], self.mean_step)


def weighed(
    components: Array, usable: Array, prices: RasterPrices, mean_step: float, spacing: Sequence[float]
) -> Pixels:
    """What each pixel counts for in its region; and for each axis, what a border before the next pixel counts for.

    A pixel counts for 1, or 0 if it is not `usable`, or less than 1 if it is a blend of the two sides of an edge, since
    otherwise edges would be regions. A blend's steps to its neighbours point the same way. Those of noise and of a thin
    line point opposite ways, and beside a sharp edge one is small.

    Correlated noise is smooth, so it cannot hide a step in the mean. In a Gaussian Markov random field, such a step
    costs about (k − d) / (2 ndim) nats for each pixel at which the data have none. A border pays that too, times a
    factor that is 1 where the data's squared step is `mean_step`, as is usual within a region, and 0 at an edge.
    """
    ndim = usable.ndim
    smoothness = (
        max(components.shape[-1] - prices.values_per_pixel - _CHANCE_COMPONENTS, 0) / (2 * ndim) / prices.border
    )
    # With a geometric mean of 1, the borders that are cheap do not let the noise through.
    pixel_lengths = np.minimum(spacing, _MAX_ELONGATION)
    face_areas = pixel_lengths.prod() ** (1 / ndim) / pixel_lengths
    slopes = np.zeros(usable.shape, np.float32)
    faces = np.ones((ndim, *usable.shape), np.float32)
    for axis in range(ndim):
        here, there = axis_pairs(ndim, axis)
        steps = components[there] - components[here]
        paired = usable[here] & usable[there]
        squares = np.einsum("...c,...c->...", steps, steps) * paired
        along = np.einsum("...c,...c->...", steps[here], steps[there])
        slopes[there][here] += np.minimum(along.clip(0), np.minimum(squares[here], squares[there]))
        faces[axis][here] += smoothness * paired * (2 / (1 + squares / mean_step)) ** 2
        faces[axis] *= face_areas[axis]
    weights = usable / np.maximum(_BLEND_STEPS**2 * slopes / prices.values_per_pixel, 1)
    return Pixels(components, weights, faces, mean_step)
