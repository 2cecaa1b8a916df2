"""Rendered stereo pairs with known disparities: textured planes in front of one another."""

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage


class Layer(NamedTuple):
    """A plane whose disparity at the left view's (y, x) is `disparity` + `per_row` · y + `per_column` · x."""

    disparity: float
    where: Any = np.s_[:, :]
    per_row: float = 0.0
    per_column: float = 0.0
    contrast: float = 1.0
    """0 for a blank one."""
    tint: Any = 0.0


def texture(shape, rng):
    """Colours from about 0 to 1, with detail at every scale, as in a photograph."""
    total = np.zeros((*shape, 3), np.float32)
    for step in (1, 3, 9, 27):
        coarse = rng.standard_normal((shape[0] // step + 1, shape[1] // step + 1, 4), np.float32)
        coarse = coarse[..., :1] + 0.5 * coarse[..., 1:]
        fine = coarse.repeat(step, axis=0).repeat(step, axis=1)[: shape[0], : shape[1]]
        total += ndimage.uniform_filter(fine, (step + 1, step + 1, 1))
    return 0.5 + 0.12 * total


def render(shape, layers, noise=0.005, seed=0):
    """The left and right views as bytes, and the left one's disparities. Later layers hide earlier ones."""
    rng = np.random.default_rng(seed)
    height, width = shape
    rows, columns = np.arange(height, dtype=np.float32)[:, None], np.arange(width, dtype=np.float32)
    views = np.zeros((2, *shape, 3), np.float32)
    truth = np.zeros(shape, np.float32)
    for layer in layers:
        # A right pixel shows the layer's column x whose x − disparity is its own. That may be beyond the left view.
        seen = (columns + layer.disparity + layer.per_row * rows) / (1 - layer.per_column)
        first, stop = min(int(np.floor(seen.min())), 0), max(int(seen.max()) + 2, width)
        mean_colour = (rng.uniform(0.35, 0.65, 3) + layer.tint).astype(np.float32)
        colours = mean_colour + layer.contrast * (texture((height, stop - first), rng) - 0.5)
        covered = np.zeros(shape, bool)
        covered[layer.where] = True
        views[0][covered] = colours[:, -first : width - first][covered]
        truth[covered] = (layer.disparity + layer.per_row * rows + layer.per_column * columns)[covered]

        before = np.floor(seen).astype(np.int32)
        share = (seen - before).astype("f4")[..., None]
        pair = [np.take_along_axis(colours, (before + step - first)[..., None], axis=1) for step in (0, 1)]
        covered = np.take_along_axis(covered, np.rint(seen).astype(np.int32).clip(0, width - 1), axis=1)
        views[1][covered] = (pair[0] + share * (pair[1] - pair[0]))[covered]
    views += noise * rng.standard_normal(views.shape, np.float32)
    left, right = np.rint(255 * views.clip(0, 1)).astype(np.uint8)
    return left, right, truth
